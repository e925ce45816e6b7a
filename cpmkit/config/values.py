"""Values of a TOML file that stand inline or come from the columns of a table."""

from typing import Any

import numpy as np

from cpmkit.config.sections import Section
from cpmkit.core.arrays import Floats, as_floats
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.io._rosters import listed_names
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import first_of, one_spelling
from cpmkit.io.tables import Table, read_table, scaled_numbers


def table_options(section: Section) -> dict[str, Any]:
    """Return the keys that say how to read a table, as keywords for `read_table`."""
    options = {key: section.get(key, str) for key in ("sheet", "encoding", "decimal") if key in section}
    return options | {"ignore": section.texts("ignore", ())}


def named_rows(source: Section, columns: ElementColumns, wanted: list[str], by: str | None) -> NamedRows:
    """Read the `file` of a table whose other keys have been asked for."""
    path, options = source.path("file"), table_options(source)
    source.finish()
    with source.blame():
        named = NamedRows(path, columns, wanted, by=by, **options)
        named.require_names()
    source.tables.append(named.table)
    return named


def is_reference(value: Any) -> bool:
    """Return whether a value is a table that points to a file, as opposed to one that maps names to numbers."""
    return isinstance(value, dict) and any(isinstance(each, str) for each in value.values())


def from_columns(source: Section, *, numeric: bool, distinct: bool) -> Any:
    """Return a list for `column`, a list of rows for `columns`, or a mapping for `column` with `by`."""
    path, options = source.path("file"), table_options(source)
    numeric, match_case = source.get("numbers", bool, numeric), source.get("match_case", bool, False)
    several = "columns" in source
    headings = source.texts("columns") if several else [source.get("column", str)]
    by = None if several else source.get("by", str, None)
    source.finish()
    with source.blame():
        table = read_table(path, [*headings, *([by] if by else [])], **options)
        source.tables.append(table)
        if not len(table):
            raise source.error("file", f"{path} has no rows below its header.")
        columns: list[list[Any]]
        if numeric:
            numbers = [scaled_numbers(table, [each])[:, 0].tolist() for each in headings]
            columns = [[int(x) if x.is_integer() else x for x in each] for each in numbers]
        else:
            texts = [text for each in headings for text in (table.text(each) if by else listed_names(table, each))]
            texts = texts if match_case else one_spelling(texts)
            columns = [texts[start : start + len(table)] for start in range(0, len(texts), len(table))]
        values = list(zip(*columns, strict=True)) if several else columns[0]
        if by:
            return _mapping(table, by, values, match_case)
    return list(dict.fromkeys(values)) if distinct else values


def _mapping(table: Table, by: str, values: list[Any], match_case: bool) -> dict[str, Any]:
    names = listed_names(table, by)
    names = names if match_case else one_spelling(names)
    mapping: dict[str, Any] = {}
    for row, (name, value) in enumerate(zip(names, values, strict=True)):
        if mapping.setdefault(name, value) != value:
            raise table.error(row, by, f"An earlier row gives {name!r} the value {mapping[name]!r}. Keep one of them.")
    return mapping


def per_element(
    section: Section, key: str, columns: ElementColumns, weights: Floats | None, scale: Outcomes | None = None
) -> float | Floats:
    """Return one number, or one per element from a list, a column of a file, or a multiple of the problem's weights.

    `scale` is given for values in the outcomes' units, and says what a percentage in a file means.
    """
    value = section.get(key, (float, list, dict))
    if not isinstance(value, dict):
        with section.blame(key):
            shape = (columns.problem.outcome_dim,) if isinstance(value, list) else ()
            numbers = as_floats(value, key, shape=shape)
        return numbers if shape else float(numbers)
    source = section.section(key)
    if "times_weights" in source:
        factor, constant = source.get("times_weights", float), source.get("plus", float, 0)
        source.finish()
        if weights is None:
            raise source.error(
                "times_weights", "The problem has no weights, as it was not read from a file with costs."
            )
        scaled: Floats = factor * weights + constant
        return scaled
    return element_table(source, [source.get("column", str)], columns, scale)[:, 0]


def amounts(section: Section, key: str, columns: ElementColumns, weights: Floats | None, unnamed: float = 0) -> Floats:
    """Like `per_element`, but a name stands for all its elements, in a file's row or inline: `{ana = 20}`."""
    given, dim = section.get(key, (float, list, dict)), columns.problem.dim
    if not isinstance(given, dict) or "times_weights" in given:
        return np.full(dim, per_element(section, key, columns, weights))
    source = section.section(key)
    if not is_reference(given):
        summed = np.full(dim, float(unnamed))
        for name in given:
            with source.blame(name):
                own = columns.involving(name)
                summed[own] = np.nan_to_num(summed[own]) + source.get(name, float)
        return summed
    return element_table(source, [source.get("column", str)], columns, by=source.get("by", str, None))[:, 0]


def element_table(
    source: Section, headings: list[str], columns: ElementColumns, scale: Outcomes | None = None, by: str | None = None
) -> Floats:
    """Return these columns of `file` in element order. `default` stands in for elements that it does not list."""
    default = source.get("default", (float, list), None)
    named = named_rows(source, columns, headings, by=by)
    with source.blame():
        values = np.column_stack([named.amounts(each, outcomes=scale) for each in headings])
    absent = np.flatnonzero(np.isnan(values[:, 0]))
    if default is not None:
        with source.blame("default"):
            values[absent] = as_floats(default, "default", shape=(len(headings),) if isinstance(default, list) else ())
    elif len(absent):
        labels = first_of(columns.problem.labels, absent)
        raise source.error(None, f"{named.table.path} has no row for {labels}. Add rows, or give a default.")
    return values

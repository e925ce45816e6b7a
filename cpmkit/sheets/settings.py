"""Changes to the problem for one round, as `--set` and its table give them."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core._arguments import keywords_of
from cpmkit.core.errors import InputError
from cpmkit.core.labels import Labels
from cpmkit.core.problem import Problem
from cpmkit.io.cells.numbers import readings, yes_or_no
from cpmkit.io.cells.text import blame
from cpmkit.io.contexts import typed_number
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import NameFinder, fold, label_text
from cpmkit.io.tables import name_unused
from cpmkit.problems.matching import Matching
from cpmkit.sheets.dated import Today, data_columns


class Setting(NamedTuple):
    """A keyword, or `keyword.name`, with its value as typed and its place for a message."""

    target: str
    text: str
    place: str


def read_settings(path: Path, columns: ElementColumns, today: Today) -> Iterator[Setting]:
    """Read the columns that are headed like a setting. Beside a column of names, `demand` is each one's own."""
    known = _keywords(columns.problem)

    def is_setting(heading: str) -> bool:
        return fold(heading).partition(".")[0] in known

    named = today.read(path, columns, recognise=is_setting, aliases=dict.fromkeys(columns.names, ()))
    table = named.table
    # A path's `source` is a setting, and names nothing.
    headings = [each for each in named.naming if is_setting(each)]
    rows = today.rows(table, needed=False)
    if not (headings := headings + data_columns(table)):
        raise InputError(f"{path} has no column headed like a setting: {', '.join(known)}.")
    named.name_by([each for each in named.naming if each not in headings])
    for heading in headings:
        cells = table.text(heading, blank=True)
        if all(readings(each) for each in cells if each) and any("," in each for each in cells):
            cells = ["" if np.isnan(each) else repr(each) for each in table.numbers(heading, blank=True).tolist()]
        for row in rows:
            if cells[row]:
                owner = "->".join(filter(None, named.names[row]))
                yield Setting(".".join(filter(None, (heading, owner))), cells[row], table.where(row, heading))
    name_unused(table)


def changes_of(problem: Problem, settings: Iterable[Setting]) -> dict[str, Any]:
    """Return the keywords for `replace`. Names that a setting leaves out keep their usual values."""
    finder, usual = NameFinder(_keywords(problem), "setting"), problem.constructor_arguments()
    changes: dict[str, Any] = {}
    given: dict[tuple[str, Any], Any] = {}
    # One value for all comes first, so that single names can differ from it.
    for target, text, place in sorted(settings, key=lambda each: "." in each.target):
        with blame(place):
            typed, dot, name = target.partition(".")
            keyword = str(finder.label(typed))
            value, before = _value(problem, keyword, text, usual.get(keyword)), (usual | changes).get(keyword)
            changes[keyword], member = _with_entry(problem, keyword, before, name, value) if dot else (value, None)
            if given.setdefault((keyword, member), value) != value:
                raise InputError(f"{target} is also set to {given[keyword, member]}. Keep one of the two.")
    return changes


def described(problem: Problem, changes: Mapping[str, Any]) -> Iterator[str]:
    """Word changes to a problem as `--set` takes them."""
    usual = problem.constructor_arguments()
    for keyword, value in changes.items():
        members = _members(problem, keyword, usual.get(keyword))
        if members is not None and np.shape(value) == (len(members),):
            for at in np.flatnonzero(np.asarray(value) != usual[keyword]).tolist():
                yield f"{keyword}.{label_text(members[at])}={_text(value[at])}"
        else:
            yield f"{keyword}={_text(value)}"


def _keywords(problem: Problem) -> list[str]:
    return [each for each in keywords_of(type(problem), Problem) if each[0] != "*"]


def _members(problem: Problem, keyword: str, usual: Any) -> Labels | None:
    """Return the names for which a keyword has one number each, or None."""
    if isinstance(problem, Matching):
        return {"demand": problem.left, "capacity": problem.right}.get(keyword)
    listed = isinstance(usual, list | np.ndarray) and len(usual) == problem.dim
    return problem.labels if listed and all(isinstance(each, int | float | np.number) for each in usual) else None


def _with_entry(problem: Problem, keyword: str, before: Any, name: str, value: Any) -> tuple[Any, Any]:
    """Return the keyword's value with one name's entry changed, and that name."""
    if isinstance(before, Mapping):
        key = NameFinder(list(before), f"{keyword} for").label(name)
        return {**before, key: value}, key
    if (members := _members(problem, keyword, before)) is None:
        raise InputError(f"{keyword} has no value for each name. Write {keyword}=VALUE.")
    entries = list(before) if np.ndim(before) else [before] * len(members)
    entries[at := NameFinder(members, f"{keyword} for").position(name)] = value
    return entries, at


def _value(problem: Any, keyword: str, text: str, usual: Any) -> Any:
    if hasattr(problem, "node_labels") and keyword in ("source", "target", "no_through"):
        node = NameFinder(problem.node_labels, "node").label
        return [node(each) for each in text.split(",") if each.strip()] if keyword == "no_through" else node(text)
    if isinstance(usual, bool):
        if (answer := yes_or_no(text)) is None:
            raise InputError(f"{keyword} is true or false, not {text!r}.")
        return answer
    if isinstance(usual, str):
        return text
    if readings(text) or (isinstance(usual, int | float) and not text.startswith(("[", "{"))):
        number = typed_number(text, keyword)
        return int(number) if number.is_integer() else number
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(f"value = {text}")["value"]
    return text


def _text(value: Any) -> str:
    if isinstance(value, list | np.ndarray):
        return ",".join(map(_text, value))
    return f"{value:.12g}" if isinstance(value, float) else label_text(value)

"""Groupings of elements in a TOML file."""

from collections import defaultdict
from typing import Any

import numpy as np

from cpmkit.config.sections import Section
from cpmkit.config.values import named_rows
from cpmkit.core.arrays import NO_INDICES, Indices, Label
from cpmkit.io.cells.numbers import is_missing
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import one_spelling


def read_groups(section: Section, key: str, columns: ElementColumns) -> list[dict[str, list[Label]] | str]:
    """Read one grouping or a list of them. Each is a side's name, a table of lists of names, or a file's column."""
    given = section.get(key, (list, dict, str))
    if given == []:
        return []
    listed, sources = (given, section.sections(key)) if isinstance(given, list) else ([given], [section.section(key)])
    return [
        each if isinstance(each, str) else read_grouping(source, columns)
        for each, source in zip(listed, sources, strict=True)
    ]


def read_grouping(source: Section, columns: ElementColumns) -> dict[str, list[Label]]:
    """Read a table of lists of names, or a file's column."""
    members = _from_file(source, columns) if isinstance(source.values.get("file"), str) else _inline(source, columns)
    labels = columns.problem.labels
    return {name: labels.take(np.unique(np.concatenate([NO_INDICES, *found]))) for name, found in members.items()}


def _inline(source: Section, columns: ElementColumns) -> dict[str, list[Indices]]:
    def named(member: Any) -> Indices:
        return np.array([columns.find(member)]) if isinstance(member, list) else columns.involving(str(member))

    members = {}
    for name in source.values:
        with source.blame(name):
            members[name] = [named(each) for each in source.get(name, list)]
    return members


def _from_file(source: Section, columns: ElementColumns) -> dict[str, list[Indices]]:
    """A cell without a value, such as a dash, means no group."""
    column = source.get("column", str)
    named, members = named_rows(source, columns, [column], by=source.get("by", str, None)), defaultdict(list)
    with source.blame():
        for row, name in enumerate(one_spelling(named.table.text(column, blank=True))):
            if name.casefold() == "na":
                raise named.table.error(
                    row, column, f"{name!r} may be a group, or none. Spell it out, or empty the cell."
                )
            if not is_missing(name):
                members[name].append(named.elements(row))
    # Sorted, so that a table in another order is no migration.
    return dict(sorted(members.items()))

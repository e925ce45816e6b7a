"""Groupings of elements in a TOML file."""

from collections import defaultdict
from typing import Any

import numpy as np

from cpmkit.config.sections import Section
from cpmkit.config.values import table_options
from cpmkit.core.arrays import NO_INDICES, Indices, Label
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import one_spelling
from cpmkit.io.tables import read_table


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
    """A row names one element or, as in a roster, someone who is part of several. An empty cell means no group."""
    path, options = source.path("file"), table_options(source)
    column, by = source.get("column", str), source.get("by", str, None)
    source.finish()
    members = defaultdict(list)
    with source.blame():
        table = read_table(
            path, [column, *filter(None, [by])], [] if by else columns.names, aliases=columns.aliases, **options
        )
        naming = [by] if by else [each for each in columns.names if each in table]
        if not naming:
            raise source.error(
                "by",
                f"{path} has no column {' or '.join(map(repr, columns.required))}. Say here which one has the names.",
            )
        cells = zip(*(table.text(each, blank=each in columns.optional) for each in naming), strict=True)
        for row, (name, names) in enumerate(zip(one_spelling(table.text(column, blank=True)), cells, strict=True)):
            with table.blame(row):
                if name and len(naming) > 1:
                    members[name].append(np.array([columns.find(names)]))
                elif name:
                    members[name].append(
                        columns.involving(f"{naming[0]}={names[0]}" if naming[0] in columns.names else names[0])
                    )
    # Sorted, so that a table in another order is no migration.
    return dict(sorted(members.items()))

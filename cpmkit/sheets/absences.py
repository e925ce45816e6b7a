"""Who or what is unavailable in a round, from options and from a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Indices, Label
from cpmkit.core.errors import InputError
from cpmkit.io.elements import ElementColumns
from cpmkit.io.tables import Table, read_table
from cpmkit.sheets import layout

_ANY_COLUMN = "absent"


@dataclass(frozen=True)
class Absences:
    """The values of `--absent`, the `--absent-file`, and the options for reading it."""

    names: Sequence[str]
    path: Path | None
    reading: dict[str, Any]

    def labels(self, columns: ElementColumns, *, since: ElementColumns | None = None) -> list[Label]:
        """Return the elements that are ruled out. A name that only the later problem `since` has rules out none."""
        found = [NO_INDICES]
        for lookup in self._lookups(since or columns):
            try:
                found.append(lookup(columns))
            except InputError:
                if since is None:
                    raise
                lookup(since)
        return columns.problem.labels.take(np.unique(np.concatenate(found)))

    def _lookups(self, columns: ElementColumns) -> Iterator[Callable[[ElementColumns], Indices]]:
        for name in self.names:
            yield partial(ElementColumns.involving, text=name)
        if self.path is not None:
            headings = [*columns.names, _ANY_COLUMN]
            table = read_table(self.path, optional=headings, aliases=columns.aliases, **self.reading)
            if not (present := [each for each in headings if each in table]):
                raise InputError(f"{self.path} needs a column headed {' or '.join(map(repr, headings))}.")
            for row, cells in enumerate(layout.name_cells(table, present)):
                if filled := {heading: cell for heading, cell in zip(present, cells, strict=True) if cell}:
                    yield partial(_in_row, table, row, filled)


def _in_row(table: Table, row: int, filled: dict[str, str], columns: ElementColumns) -> Indices:
    if len(filled) == 1:
        ((heading, cell),) = filled.items()
        with table.blame(row, heading):
            return columns.involving(cell if heading == _ANY_COLUMN else f"{heading}={cell}")
    if _ANY_COLUMN in filled:
        raise table.error(row, _ANY_COLUMN, "List only the absent, each named in one column.")
    return np.array([layout.locate(columns, [filled.get(each, "") for each in columns.names], table, row)])

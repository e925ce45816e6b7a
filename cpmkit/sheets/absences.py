"""Who or what is unavailable in a round, from options and from a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Indices
from cpmkit.core.errors import InputError
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, yes_or_no
from cpmkit.io.days import date_columns
from cpmkit.io.elements import ElementColumns
from cpmkit.io.tables import Table, read_table
from cpmkit.sheets import layout
from cpmkit.sheets.dated import AWAY, HERE, Today, heading_word

_ANY_COLUMN = "absent"


@dataclass(frozen=True)
class Absences:
    """The values of `--absent`, the `--absent-file`, and which of its rows count: all, if there is no day."""

    names: Sequence[str]
    path: Path | None
    today: Today

    def elements(self, columns: ElementColumns, *, since: ElementColumns | None = None) -> Indices:
        """Return the elements that are ruled out. A name that only the later problem `since` has rules out none."""
        found = [NO_INDICES]
        for lookup in self._lookups(since or columns):
            try:
                found.append(lookup(columns))
            except InputError:
                if since is None:
                    raise
                lookup(since)
        return np.unique(np.concatenate(found))

    def _lookups(self, columns: ElementColumns) -> Iterator[Callable[[ElementColumns], Indices]]:
        for name in self.names:
            yield partial(ElementColumns.involving, text=name)
        if self.path is not None:
            headings = [*columns.names, _ANY_COLUMN]
            table = read_table(self.path, optional=headings, aliases=columns.aliases, **self.today.reading)
            if not (present := [each for each in headings if each in table]):
                raise InputError(f"{self.path} needs a column headed {' or '.join(map(repr, headings))}.")
            if len(present) > 1 and _ANY_COLUMN in present and _holds_answers(table, present[:-1]):
                present.remove(_ANY_COLUMN)
            named = layout.name_cells(table, present)
            if self.today.day is None:
                rows = _absent_rows(table, named, present)
            else:
                listed = _absent_rows(table, named, present + date_columns(table, present))
                rows = sorted(set(listed).intersection(self.today.rows(table, present, needed=False)))
            for row in rows:
                filled = {heading: cell for heading, cell in zip(present, named[row], strict=True) if cell}
                yield partial(_in_row, table, row, filled)


def _holds_answers(table: Table, naming: list[str]) -> bool:
    """Return whether the column `absent` says yes or no of the names beside it, and holds no names itself."""
    pairs = zip(table.text(_ANY_COLUMN, blank=True), layout.name_cells(table, naming), strict=True)
    return any(yes_or_no(text) is not None and any(names) for text, names in pairs)


def _absent_rows(table: Table, named: list[tuple[str, ...]], naming: list[str]) -> list[int]:
    """Return all rows with a name, unless a column such as `away` or `present` says which. Refuse one that only may."""
    rows = [row for row, names in enumerate(named) if any(names)]
    verdicts, doubts = {}, []
    for heading, cells in [each for each in table._by_heading() if each[0] not in naming]:
        word = heading_word(heading)
        for row, names in enumerate(named if word in AWAY + HERE else ()):
            if not any(names) and yes_or_no(cells[row]) is (word in AWAY):
                raise table.error(row, naming[0], "The cell is empty. Say who is absent, or delete the row.")
        answers = {row: yes_or_no(cells[row]) for row in rows}
        if word in AWAY + HERE and rows and None not in answers.values():
            verdicts[heading] = [row for row in rows if answers[row] == (word in AWAY)]
            continue
        # A column of ticks, or one headed `away`, says no by a gap.
        gaps = word in AWAY or {answers[row] for row in rows if not is_missing(cells[row])} == {True}
        for row in rows:
            here = heading_key(cells[row]) in HERE or (word in HERE and answers[row])
            denied = word in AWAY and heading_key(cells[row]).startswith(("no ", "no,", "not "))
            if answers[row] is False or here or denied or (gaps and is_missing(cells[row])):
                doubts.append((row, heading, cells[row]))
    if len({tuple(each) for each in verdicts.values()}) > 1:
        raise InputError(f"{table.path}: the columns {list(verdicts)} disagree on who is absent. Keep one of them.")
    if doubts and not verdicts:
        row, heading, text = doubts[0]
        raise table.error(
            row,
            heading,
            f"{repr(text) if text else 'The empty cell'} may mean that this one is not absent. List only the absent, "
            "without this column, or give a column 'away' with yes or no in every row.",
        )
    return next(iter(verdicts.values()), rows)


def _in_row(table: Table, row: int, filled: dict[str, str], columns: ElementColumns) -> Indices:
    if len(filled) == 1:
        ((heading, cell),) = filled.items()
        with table.blame(row, heading):
            return columns.involving(cell if heading == _ANY_COLUMN else f"{heading}={cell}")
    if _ANY_COLUMN in filled:
        raise table.error(row, _ANY_COLUMN, "List only the absent, each named in one column.")
    return np.array([layout.locate(columns, [filled.get(each, "") for each in columns.names], table, row)])

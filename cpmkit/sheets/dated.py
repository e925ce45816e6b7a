"""The tables that describe a round, which may hold other days too."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import InputError
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, yes_or_no
from cpmkit.io.days import DATE_HEADINGS, column_of_day, date_columns, is_day, mentions, rows_of_day
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.tables import Table

AWAY = ("absent", "absence", "away", "off", "out", "sick", "leave", "on leave", "holiday", "unavailable", "closed")
HERE = ("present", "available", "here", "in", "working", "attending", "active", "open", "ok", "at work", "on duty")
_REMARKS = ("note", "remark", "comment", "reason")


@dataclass(frozen=True)
class Today:
    """The day whose rows count, and the options for reading tables."""

    day: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)

    def rows(self, table: Table, taken: Collection[str] = (), *, needed: bool = True) -> list[int]:
        """Return the day's rows, or all of a table without dates. Unless `needed`, there may be none."""
        dated = date_columns(table, taken)
        if not dated and self.day is not None and (heading := mentions(table, self.day, taken)):
            raise InputError(f"{table.path} has dates under {heading!r}. Head that column 'date', or delete it.")
        rows = rows_of_day(table, dated, self._day(table)) if dated else list(range(len(table)))
        if needed and not rows:
            fault = f"for {self.day}. Add one, or check --date" if dated else "below its header. Add one"
            raise InputError(f"{table.path} has no row {fault}.")
        return rows

    def off_roster(self, path: Path, columns: ElementColumns) -> Indices:
        """Return the elements that a roster does not offer today. It has a row or a column for each day."""
        named = NamedRows(path, columns, optional=DATE_HEADINGS, recognise=is_day, **self.reading)
        table = named.table
        own = None if self.day is None else column_of_day(table, self.day)
        if own is not None:
            rows = [row for row, cell in enumerate(table.text(own, blank=True)) if _is_ticked(table, row, own, cell)]
        elif any(map(is_day, table.columns)):
            raise InputError(f"{path} has no column for {self._day(table)}. Add one, or check --date.")
        else:
            rows = self.rows(table, named.naming)
            for heading, cells in table._by_heading():
                if heading not in named.naming + date_columns(table, named.naming):
                    rows = _on_duty(table, rows, heading, cells)
        return np.setdiff1d(np.arange(columns.problem.dim), named.all_of(rows))

    def _day(self, table: Table) -> str:
        if self.day is None:
            raise InputError(f"{table.path} is dated. Say which day counts, with --date.")
        return self.day


def data_columns(table: Table, naming: Collection[str] = ()) -> list[str]:
    """Return the headings that are left beside the names, the dates and any remarks."""
    taken = [*naming, *date_columns(table, naming)]
    return [each for each in table.columns if each not in taken and heading_key(each).removesuffix("s") not in _REMARKS]


def heading_word(heading: str) -> str:
    """Return `away` for `Is away today?`."""
    return heading_key(heading).rstrip("?").removeprefix("is ").removesuffix(" today")


def _is_ticked(table: Table, row: int, heading: str, cell: str) -> bool:
    if (answer := yes_or_no(cell)) is not None:
        return answer
    if is_missing(cell) or heading_key(cell) in AWAY + HERE:
        return heading_key(cell) in HERE
    raise table.error(row, heading, f"{cell!r} does not say whether this one is available. Write yes or no.")


def _on_duty(table: Table, rows: list[int], heading: str, cells: list[str]) -> list[int]:
    """A listed name is available, unless the cell beside it says otherwise."""
    word = heading_word(heading)
    if word in HERE or word == "status":
        return [row for row in rows if _is_ticked(table, row, heading, cells[row])]
    if word in AWAY:
        return [row for row in rows if is_missing(cells[row]) or yes_or_no(cells[row]) is False]
    # A column of ticks says no by a gap.
    ticks = {yes_or_no(each) for each in cells if not is_missing(each)} == {True}
    for row in rows:
        if (yes_or_no(cells[row]) is False and not cells[row][0].isdigit()) or (ticks and is_missing(cells[row])):
            raise table.error(row, heading, "This may mean away. If so, head the column 'available'; else delete it.")
    return [row for row in rows if heading_key(cells[row]) not in AWAY]

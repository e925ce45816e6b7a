"""The tables that describe a round, which may hold other days too."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.io._header import heading_key
from cpmkit.io.days import DATE_HEADINGS, column_of_day, date_columns, is_day, refuse_unread_dates, rows_of_day
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import is_summary
from cpmkit.io.tables import Table, name_unused
from cpmkit.io.unread import refuse_unread

_REMARKS = ("note", "remark", "comment", "reason")


@dataclass(frozen=True)
class Today:
    """The day that all of a round's tables go by, and the options for reading them."""

    day: str | None
    reading: dict[str, Any]

    def read(
        self, path: Path, columns: ElementColumns, wanted: Sequence[str] = (), optional: Sequence[str] = (), **more: Any
    ) -> NamedRows:
        """Read a table that may be dated."""
        return NamedRows(path, columns, wanted, [*optional, *DATE_HEADINGS], **self.reading, **more)

    def rows(self, table: Table, *, needed: bool = True) -> list[int]:
        """Return the day's rows, or all of a table without dates. Unless `needed`, there may be none."""
        refuse_unread_dates(table, dated := date_columns(table))
        rows = rows_of_day(table, dated, self.day_for(table)) if dated and len(table) else list(range(len(table)))
        if needed and not rows:
            fault = f"for {self.day}. Add one, or check --date" if dated else "below its header. Add one"
            raise InputError(f"{table.path} has no row {fault}.")
        return rows

    def column(self, table: Table) -> str | None:
        """Return the day's column of a table that has one for each day. All of those then count as read."""
        days = list(filter(is_day, table.unread()))
        own = None if self.day is None else column_of_day(table, self.day)
        if days and own is None:
            raise InputError(f"{table.path} has no column for {self.day_for(table)}. Add one, or check --date.")
        table.skip(*days, *filter(None, [own]))
        return own

    def amounts(
        self,
        path: Path,
        columns: ElementColumns,
        usual: Sequence[str],
        outcomes: Outcomes | None = None,
        *,
        needed: bool = False,
    ) -> Floats:
        """Return each element's number for the day, or NaN. The names are in rows, or else head the columns."""
        named = self.read(path, columns, optional=usual)
        if not named.naming:
            named = self.read(path, columns, optional=usual, recognise=columns.knows)
        table = named.table
        own = self.column(table) if named.naming and any(map(is_day, table.unread())) else None
        rows, others = self.rows(table, needed=needed), data_columns(table)
        if own:
            amounts = named.amounts(own, rows, outcomes)
        elif named.naming or not any(map(columns.knows, others)):
            named.require_names()
            amounts = named.amounts(others[0] if len(others) == 1 else named.value_column(usual), rows, outcomes)
        else:
            amounts = named.amounts_across([each for each in others if not is_summary(each)], rows, outcomes)
        refuse_unread(table, rows)
        name_unused(table)
        return amounts

    def day_for(self, table: Table) -> str:
        """Return the day, which a dated table cannot do without."""
        if self.day is None:
            raise InputError(f"{table.path} is dated. Say which day counts, with --date.")
        return self.day


def is_remark(heading: str) -> bool:
    """Return whether a column is for free text."""
    return heading_key(heading).removesuffix("s") in _REMARKS


def data_columns(table: Table) -> list[str]:
    """Return the headings that are left unread, beside any remarks."""
    return [each for each in table.unread() if not is_remark(each)]

"""Refuses the columns that nothing has read, and that are likely to change what the rows mean."""

from collections.abc import Collection, Sequence

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InputError
from cpmkit.evidence.records import MOST_CHANCE
from cpmkit.evidence.spare_columns import CHANCES, COUNTS, DATES, VERDICT, meaning
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, readings, yes_or_no
from cpmkit.io.days import are_dates
from cpmkit.io.tables import Table, or_ignore

_CURES = {
    VERDICT: "delete the rows that do not",
    COUNTS: "head it 'count'",
    CHANCES: "give them from 0 to 1, under 'chance'",
    DATES: "write them like 2027-03-01, under 'date'",
}


def refuse_unread(table: Table, rows: Sequence[int], lacking: Collection[str] = ()) -> None:
    """Refuse what may say that some of these rows do not count, or hold what is `lacking`."""
    columns, faults = table.by_heading(), {}
    for heading in table.unread():
        if found := _meaning(heading, [columns[heading][row] for row in rows], lacking):
            faults[heading] = f"{heading!r} may {found}. If it does, {_CURES[found]}"
    if faults:
        raise InputError(f"{table.origin}: {'. '.join(faults.values())}{or_ignore(*faults)}")


def first_denial(table: Table, rows: Sequence[int], heading: str) -> int | None:
    """Return the first row with a no, or with a gap among ticks."""
    cells = table.by_heading()[heading]
    ticks = {yes_or_no(each) for each in cells if not is_missing(each)} == {True}
    return next((row for row in rows if yes_or_no(cells[row]) is False or (ticks and is_missing(cells[row]))), None)


def refuse_denials(table: Table, rows: Sequence[int], state: str, known: Collection[str] = ()) -> None:
    """In a list whose rows are all to be in this `state`, refuse a no under any heading but the `known` ones."""
    for heading in table.unread():
        if heading_key(heading) not in known and (row := first_denial(table, rows, heading)) is not None:
            raise table.error(row, heading, f"This may mean not {state}. Delete the row{or_ignore(heading)}")


def _meaning(heading: str, cells: list[str], lacking: Collection[str]) -> str | None:
    if not (filled := [each for each in dict.fromkeys(cells) if not is_missing(each)]):
        return None
    if DATES in lacking and len(filled) > 1 and are_dates(filled):
        return DATES
    # Without its chances a loss can look like a gain, so their like is refused under any heading.
    shares = CHANCES in lacking and all(0 < _number(each) <= MOST_CHANCE for each in filled)
    if shares and min(map(_number, filled)) < 1:
        return CHANCES

    def read() -> Floats:
        numbers = {each: _number(each) for each in filled}
        return np.array([numbers.get(each, 0.0) for each in cells])

    return meaning(heading, read, lacking)


def _number(text: str) -> float:
    return min(readings(text).values(), default=np.nan) if (answer := yes_or_no(text)) is None else float(answer)

"""Refuses the columns that nothing has read, and that may change what the rows mean."""

from collections.abc import Collection, Sequence

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.evidence.spare_columns import CHANCES, COUNTS, DATES, SAMPLED, VERDICT, meanings
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, readings, yes_or_no
from cpmkit.io.days import is_date
from cpmkit.io.tables import Table, or_ignore

_CURES = {
    VERDICT: "delete the rows that do not",
    COUNTS: "head counts 'count'",
    CHANCES: "give chances from 0 to 1 under 'chance'",
    DATES: "write dates like 2027-03-01 under 'date'",
}


def refuse_unread(
    table: Table, rows: Sequence[int], lacking: Collection[str] = (), known: Collection[str] = ()
) -> None:
    """Refuse what may say that some of these rows do not count, or hold what is `lacking`.

    The `known` headings have a meaning in cpmkit's other tables, and so have none of these.
    """
    columns, faults = table.by_heading(), {}
    for heading in [each for each in table.unread() if heading_key(each) not in known]:
        if found := _meanings(heading, [columns[heading][row] for row in rows], lacking):
            faults[heading] = f"{heading!r} may {' or '.join(found)}. If so, {' or '.join(_CURES[at] for at in found)}"
    for place, cells in table.unheaded():
        # The first is a data frame's index.
        if place > 1 and (found := _meanings("", [cells[row] for row in rows], lacking)):
            raise without_heading(table, place, " or ".join(found))
    if faults:
        raise InputError(f"{table.origin}: {'. '.join(faults.values())}{or_ignore(*faults)}")


def without_heading(table: Table, place: int, meaning: str) -> InputError:
    """Return the refusal of a column that cannot be named, and so cannot be ignored."""
    return InputError(f"{table.origin}: column {place} lacks its own heading, and may {meaning}. Head or delete it.")


def _meanings(heading: str, cells: list[str], lacking: Collection[str]) -> list[str]:
    filled = [each for each in dict.fromkeys(cells) if not is_missing(each)]
    sample = filled[:SAMPLED]
    if any(yes_or_no(each) is False and not each[0].isdigit() for each in sample):
        return [VERDICT]
    if DATES in lacking and 2 * sum(map(is_date, sample)) > len(sample):
        return [DATES]
    # A stray word does not make a column of numbers harmless.
    if 2 * np.isnan(list(map(_number, sample))).sum() > len(sample):
        return []
    numbers = {each: _number(each) for each in filled}
    return meanings(heading, np.array([numbers.get(each, np.nan) for each in cells]), lacking)


def _number(text: str) -> float:
    return 1.0 if yes_or_no(text) else min(readings(text).values(), default=np.nan)

"""Columns that supply names, where nothing else would catch a row that is no name."""

import re
from itertools import groupby, pairwise

from cpmkit.io._numbers import readings, yes_or_no
from cpmkit.io.names import fold, is_summary
from cpmkit.io.tables import Table

_MARKS_OF_A_NOTE = re.compile(r"^(?:[#*†]+\s*\D|\(.*\)$|//|[-=_`]{3})|:(?:\s|$)|\b\d{1,4}([./-])\d\d?\1\d{2,4}\b")
_OPENING_OF_A_NOTE = re.compile(
    r"(?:notes?|nb|sources?|(?:last )?updated|as of|draft|confidential|exported|generated|printed|end|totals?)\b"
)
_MOST_LINES_OF_A_NOTE = 5
_MEMBERSHIP = ("active", "allowed", "eligible", "employed", "enabled", "include", "included", "qualified")


def listed_names(table: Table, column: str) -> list[str]:
    """Return a column of names. Refuse a row of totals, a note, and a row that says it does not belong."""
    names = table.text(column)
    if names and is_summary(names[-1]) and len(table.columns) > 1:
        fault = f"{names[-1]!r} looks like a row of totals. Delete it, or if it is a name, move the row up."
        raise table.error(len(table) - 1, column, fault)
    if len(names) > 1 and (row := _footnote(names) or _set_apart(table, column, names)):
        fault = f"{names[row][:80]!r} looks like a note. Delete it, or if it is a name, move it up among the others."
        raise table.error(row, column, fault)
    for heading, cells in table._by_heading():
        for row, text in enumerate(cells if fold(heading).rstrip("?") in _MEMBERSHIP else ()):
            if yes_or_no(text) is False:
                fault = f"This says {text!r}, but every row counts. Delete the row, or rename the column."
                raise table.error(row, heading, fault)
    return names


def _footnote(names: list[str]) -> int | None:
    """Return the first of the last rows, if they are punctuated as no name above is, or are far wordier."""
    start = len(names)
    while start and _MARKS_OF_A_NOTE.search(names[start - 1]):
        start -= 1
    if 0 < start < len(names) and not any(map(_MARKS_OF_A_NOTE.search, names[:start])):
        return start
    wordy = len(names[-1].split()) > 3 + max(len(each.split()) for each in names[:-1])
    return len(names) - 1 if wordy else None


def _set_apart(table: Table, column: str, names: list[str]) -> int | None:
    """Return a row that is unlike the others, and stands below a gap or is the only one without details."""
    steps = [below - above for above, below in pairwise(table.rows)]
    usual, last = min(steps) if len(steps) > 1 else 1, len(names) - 1
    apart = {row for row, step in enumerate(steps, 1) if step > usual}
    others = [cells for cells in table._cells if cells is not table._column(column)]
    bare = any(all(cells[:last]) for cells in others) and not any(cells[last] for cells in others)
    if bare or any(row > last - _MOST_LINES_OF_A_NOTE for row in apart):
        apart.add(last)
    if not apart:
        return None
    ordinary = {name for row, name in enumerate(names) if row not in apart}
    shapes = set(map(_shape, ordinary))
    for row in sorted(apart):
        if names[row] in ordinary or any(readings(cells[row]) for cells in others):
            continue
        if _shape(names[row]) not in shapes or _OPENING_OF_A_NOTE.match(fold(names[row])):
            return row
    return None


def _shape(text: str) -> tuple[object, ...]:
    """Return what the names of one list tend to share: how their words begin, and whether they end as a sentence."""
    starts = ["0" if word[0].isdigit() else word[0].isupper() for word in text.split()]
    return len(starts) > 1, text[-1] in ".!:", *(start for start, _ in groupby(starts))

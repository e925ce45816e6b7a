"""Columns that supply names, where nothing else would catch a row that is no name."""

import re
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

from cpmkit.io.cells.numbers import readings, yes_or_no
from cpmkit.io.names import fold, is_summary
from cpmkit.io.tables import Table

_MARKS_OF_A_NOTE = re.compile(
    r"^(?:[#*†]+\s*\D|\(.*\)$|//|[-=_`]{3}|©)|:(?:\s|$)|(?<![\w.])\d{1,4}([./-])\d\d?\1\d{2,4}\b(?!\.\d)"
    r"|(?i:^(?:(?:last )?updated|as of|please|page \d+ of)\b)"
    r"|(?i:^(?:confidential|provisional|(?:grand )?totals?)(?! ?\w*[^\W\d]))"
)
_OPENING_OF_A_NOTE = re.compile(
    r"(?:notes?|nb|sources?|draft|confidential|exported|generated|printed|checked|end|totals?|tb[acd])\b"
)
_VERB_OF_A_NOTE = re.compile(r" (?:is|are|was|were|has|have|will) ")
_PARTICLE = re.compile(r" (?:van|von|de[lnr]?|d[aiou]s?|l[aeo]s?|bin|al|y)(?= )| [JS]r\.$")
_MOST_LINES_OF_A_NOTE = 5
_MEMBERSHIP = ("active", "allowed", "eligible", "employed", "enabled", "include", "included", "qualified")


def listed_names(table: Table, column: str) -> list[str]:
    """Return a column of names. Refuse a row of totals, a note, and a row that says it does not belong."""
    names = table.text(column)
    if names and is_summary(names[-1]) and len(table.columns) > 1:
        fault = f"{names[-1]!r} looks like a row of totals. Delete it, or if it is a name, move the row up."
        raise table.error(len(table) - 1, column, fault)
    if len(names) > 1 and (row := _note(table, column, names)):
        fault = f"{names[row][:80]!r} looks like a note. Delete it, or if it is a name, move it up among the others."
        raise table.error(row, column, fault)
    for heading, cells in table.by_heading().items():
        for row, text in enumerate(cells if fold(heading).rstrip("?") in _MEMBERSHIP else ()):
            if yes_or_no(text) is False:
                fault = f"This says {text!r}, but every row counts. Delete the row, or rename the column."
                raise table.error(row, heading, fault)
    return names


def _note(table: Table, column: str, names: list[str]) -> int | None:
    """Return a row that looks like a note, and shares no text, such as a team or a node, with another row."""
    columns = table.by_heading()
    others = [cells for heading, cells in columns.items() if heading != column]
    first: dict[str, int] = {}
    for row in chain(_footnote(names), _set_apart(table, others, names)):
        first = first or {cells[at]: at for at in reversed(range(len(names))) for cells in columns.values()}
        if not any(cells[row] and not readings(cells[row]) and first[cells[row]] < row for cells in others):
            return row
    return None


def _footnote(names: list[str]) -> range:
    """Return the last rows, if they are punctuated or worded as no name above is."""
    start = len(names)
    while start and _MARKS_OF_A_NOTE.search(names[start - 1]):
        start -= 1
    if 0 < start < len(names) and not any(map(_MARKS_OF_A_NOTE.search, names[:start])):
        return range(start, len(names))
    *above, last = names
    wordy = len(_PARTICLE.sub("", last).split()) > 3 + max(len(each.split()) for each in above)
    worded = _OPENING_OF_A_NOTE.match(fold(last)) or _VERB_OF_A_NOTE.search(last) or last.startswith(f"{len(above)} ")
    proper = " " in last and last.istitle()
    unlike = worded and not proper and _shape(last) not in map(_shape, above)
    return range(len(above), len(names)) if wordy or unlike else range(0)


def _set_apart(table: Table, others: list[list[str]], names: list[str]) -> Iterator[int]:
    """Yield each row that is unlike the others, and stands below a gap or is the only one without details."""
    steps = [below - above for above, below in pairwise(table.rows)]
    usual, last = min(steps) if len(steps) > 1 else 1, len(names) - 1
    apart = {row for row, step in enumerate(steps, 1) if step > usual}
    bare = any(all(cells[:last]) for cells in others) and not any(cells[last] for cells in others)
    # A newcomer may have no details yet.
    if (bare and not (names[last].istitle() and names[0].istitle())) or any(
        row > last - _MOST_LINES_OF_A_NOTE for row in apart
    ):
        apart.add(last)
    if not apart:
        return
    ordinary = {name for row, name in enumerate(names) if row not in apart}
    shapes = set(map(_shape, ordinary))
    for row in sorted(apart):
        if names[row] in ordinary or any(readings(cells[row]) for cells in others):
            continue
        if _shape(names[row]) not in shapes or _OPENING_OF_A_NOTE.match(fold(names[row])):
            yield row


def _shape(text: str) -> tuple[object, ...]:
    """Return what the names of one list tend to share: how their words begin, and whether they end as a sentence."""
    text = _PARTICLE.sub("", text)
    starts = ["0" if word[0].isdigit() else word[0].isupper() for word in text.split()]
    return len(starts) > 1, text[-1] in ".!:", *(start for start, _ in groupby(starts))

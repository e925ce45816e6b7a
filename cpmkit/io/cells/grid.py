"""The cells of a CSV file, as rows of text."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from cpmkit.core.csv_cells import unguarded
from cpmkit.core.errors import InputError
from cpmkit.io.cells.text import split_lines

Row: TypeAlias = tuple[int, list[str]]
"""A row's number, as a spreadsheet shows it, and its cells. A CSV file's empty cells at the end are kept."""

# Ends up inside a cell only if a quotation is left open. The csv module's strict mode would also refuse `"a" ,b`.
_END = "\uffff"
_BLOCK = 1 << 20
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060"


def tidy(text: str) -> str:
    """Strip spaces, and the invisible marks that come with pasted text."""
    return text.strip() if text.isascii() else text.strip().strip(_INVISIBLE).strip()


def trimmed(cells: list[str]) -> list[str]:
    """Drop the empty cells at the end, in place."""
    while cells and not cells[-1]:
        cells.pop()
    return cells


def csv_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(chain(split_lines(text), [_END]), delimiter=delimiter, skipinitialspace=True)
    number = 0
    try:
        for number, raw in enumerate(reader, 1):
            if raw and _END in raw[-1]:
                if raw != [_END]:
                    raise InputError(f"{path}, row {number}: a quotation mark is never closed. Close or delete it.")
                return
            if any(cells := [unguarded(tidy(each)) for each in raw]):
                yield number, cells
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: {error}. Check its quotation marks.") from None


def count_rows(text: str, delimiter: str, most: int) -> int:
    """Return a little less than the number of filled rows, without parsing them. Stop counting once past `most`."""
    count, quoted, padding = 0, 0, dict.fromkeys(map(ord, delimiter + " \t"))
    for start in range(0, len(text), _BLOCK):
        parts = text[start : start + _BLOCK].split('"')
        lines = "x".join(parts[quoted::2]).translate(padding).splitlines()
        # One line may go on in the next block.
        count += max(len(lines) - lines.count("") - 1, 0)
        quoted = (quoted + len(parts) - 1) % 2
        if count > most:
            break
    return count

"""Writes CSV so that no spreadsheet runs a cell, and undoes that in reading."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

# A spreadsheet runs a cell that starts like this. Whatever the file's own delimiter, it may start a new cell at each
# semicolon, tab or line end. Apostrophes that are already there get one more, so that guarding can be undone.
_START, _FORMULA = r"(^|[;\t\r\n])", r"""(?='*+(?:[^\S\t\r\n]|")*+[=+\-@])"""
_RUNS, _GUARDED = re.compile(_START + _FORMULA), re.compile(f"{_START}'{_FORMULA}")


def write_csv(path: Path, rows: Iterable[Sequence[Any]], delimiter: str = ",") -> None:
    """Write UTF-8 with a byte-order mark, without which Excel garbles accents. None is an empty cell."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # A spreadsheet may also start a cell at a comma that is not in quotes.
        quoting: Any = csv.QUOTE_MINIMAL if delimiter == "," else csv.QUOTE_NONNUMERIC
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(
            [_RUNS.sub(r"\1'", each) if isinstance(each, str) else each for each in row] for row in rows
        )


def unguarded(cell: str) -> str:
    """Return a cell's text without the apostrophes that `write_csv` added."""
    return _GUARDED.sub(r"\1", cell) if "'" in cell else cell

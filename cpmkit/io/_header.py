"""Finds a table in a file: its sheet or delimiter, and its header row."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from cpmkit.core.errors import InputError
from cpmkit.io._grid import Row, csv_rows
from cpmkit.io._text import format_of, read_text
from cpmkit.io._workbook import workbook_rows
from cpmkit.io.names import NameFinder, fold

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED = 50
_OTHER_WORKBOOKS = ("xls", "xlsb", "ods", "numbers")
WORKBOOKS = ("xlsx", "xlsm")


def heading_key(text: str) -> str:
    """Fold a heading, so that `Task name`, `task_name` and `TASK-NAME` are one."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", fold(text))


@dataclass(frozen=True)
class Layout:
    """One way to read a file.

    Attributes:
        sheet: The workbook's sheet, or None for a text file.
        delimiter: The text file's delimiter, or None for a workbook.
        header: The header row.
        body: The rows below it.
    """

    sheet: str | None
    delimiter: str | None
    header: Row
    body: Iterator[Row]


def find_layout(path: Path, known: Callable[[str], bool], *, sheet: str | None, encoding: str | None) -> Layout:
    """Choose the reading under which one row holds the most `known` headings."""
    if format_of(path) in _OTHER_WORKBOOKS:
        raise InputError(f"{path} is a kind of workbook that cannot be read. Save it as .xlsx or .csv.")
    workbook = format_of(path) in WORKBOOKS
    readers: dict[str, Callable[[], Iterator[Row]]]
    if workbook:
        readers = {title: rows.__iter__ for title, rows in workbook_rows(path).items()}
        if sheet is not None:
            title = str(NameFinder(list(readers), f"sheet of {path} named").label(sheet))
            readers = {title: readers[title]}
    else:
        text = read_text(path, encoding)
        readers = {each: partial(csv_rows, text, each, path) for each in _DELIMITERS}
    fits = {name: fit for name, rows in readers.items() if (fit := _fit(rows(), known))}
    if not fits:
        for rows in readers.values():
            next(rows(), None)
        raise InputError(f"{path} is empty. It needs a header row, and the data below it.")
    name = max(fits, key=lambda each: fits[each][:1] if workbook else fits[each][:3])
    if workbook and len(alike := [each for each in fits if fits[each][0] == fits[name][0] > 0]) > 1:
        raise InputError(
            f"{path} has such a table on each of the sheets {alike}. Name the sheet, or delete the others."
        )
    body = islice(readers[name](), fits[name][3], None)
    return Layout(name if workbook else None, None if workbook else name, next(body), body)


def _fit(rows: Iterator[Row], known: Callable[[str], bool]) -> tuple[int, bool, int, int] | None:
    """Return the best header's known headings, whether the rows below fit under it, its width and its position."""
    top: list[list[str]] = []
    with suppress(InputError):  # A fault is reported later, if this reading is the one chosen.
        top.extend(cells for _, cells in islice(rows, _ROWS_SEARCHED))
    if not top:
        return None
    scores = [sum(map(known, set(cells) - {""})) for cells in top]
    widths = [sum(map(bool, cells)) for cells in top]
    at = max(range(len(top)), key=lambda each: (scores[each], widths[each] > 1 and scores[each] > 0))
    if not scores[at]:
        at = next(each for each, width in enumerate(widths) if 2 * width > max(widths))
    return scores[at], all(len(cells) <= len(top[at]) for cells in top[at:]), widths[at], at

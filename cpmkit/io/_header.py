"""Finds a table in a file: its sheet or delimiter, and its header row."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from cpmkit.core.errors import InputError
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.io.cells.grid import Row, count_rows, csv_rows, trimmed
from cpmkit.io.cells.text import format_of, read_text
from cpmkit.io.cells.workbook import workbook_rows
from cpmkit.io.names import NameFinder, fold

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED = 50
_WIDEST_SPREADSHEET = 16_384
_OTHER_WORKBOOKS = ("xls", "xlsb", "ods", "numbers")
WORKBOOKS = ("xlsx", "xlsm")


def heading_key(text: str) -> str:
    """Fold a heading, so that `Task name`, `task_name` and `TASK-NAME` are one."""
    return re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", fold(text))


@dataclass(frozen=True)
class TableLayout:
    """One way to read a file.

    Attributes:
        sheet: The workbook's sheet, or None for a text file.
        delimiter: The text file's delimiter, or None for a workbook.
        header: The header row.
        body: The rows below it.
        known: Tells the headings that were asked for.
    """

    sheet: str | None
    delimiter: str | None
    header: Row
    body: Iterator[Row]
    known: Callable[[str], bool]


def find_layout(path: Path, known: Callable[[str], bool], *, sheet: str | None, encoding: str | None) -> TableLayout:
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
        # The search for the header parses whole rows, which must not be the whole of a huge file.
        if len(text) > MAX_DENSE_CELLS:
            delimiters = max(map(text.count, _DELIMITERS))
            if delimiters > _WIDEST_SPREADSHEET * max(map(text.count, "\r\n")):
                check_cells(delimiters, path)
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
    header = next(body)
    if not workbook:
        width = len(trimmed(header[1][:]))
        above = fits[name][3] + 1
        check_cells(width * (count_rows(text, name, MAX_DENSE_CELLS // width + above) - above), path)
    return TableLayout(name if workbook else None, None if workbook else name, header, body, known)


def check_cells(count: int, path: Path) -> None:
    """Refuse a table that has at least this many cells, if that is too many."""
    check_size(count, MAX_DENSE_CELLS, f"cells in {path}", "Split the file.")


def _fit(rows: Iterator[Row], known: Callable[[str], bool]) -> tuple[int, bool, int, int] | None:
    """Return the best header's known headings, whether the rows below fit under it, its width and its position."""
    top: list[list[str]] = []
    with suppress(InputError):  # A fault is reported later, if this reading is the one chosen.
        top.extend(trimmed(cells) for _, cells in islice(rows, _ROWS_SEARCHED))
    if not top:
        return None
    scores = [sum(map(known, set(cells) - {""})) for cells in top]
    widths = [sum(map(bool, cells)) for cells in top]
    at = max(range(len(top)), key=lambda each: (scores[each], widths[each] > 1 and scores[each] > 0))
    if not scores[at]:
        at = next(each for each, width in enumerate(widths) if 2 * width > max(widths))
    return scores[at], all(len(cells) <= len(top[at]) for cells in top[at:]), widths[at], at

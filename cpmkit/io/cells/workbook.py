"""The cells of an xlsx workbook, as rows of text, in and out."""

import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.io.cells.grid import Row, tidy, trimmed
from cpmkit.io.cells.numbers import Exact, Percentage
from cpmkit.io.cells.text import check_bytes, read_bytes

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
UNSAVED_FORMULA = "(a formula that was never calculated: open the workbook and save it)"
_UNCALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)|calcOnSave=["'](0|false)""")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# A workbook spells those, a carriage return, and the underscore of text that looks like this, as in _x000D_.
_ESCAPE = re.compile(r"_x((?i:00[01][0-9a-f]|005f|fff[ef]))_")
_LIKE_AN_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")

_Sheet: TypeAlias = dict[int, list[str]]
_Area: TypeAlias = tuple[int, int, int, int]
"""The first column and row, and the last column and row, counted from 1."""


def workbook_rows(path: Path) -> dict[str, list[Row]]:
    """Return the rows that are not empty, for each sheet in order, with hidden sheets last."""
    content = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            check_bytes(sum(each.file_size for each in archive.infolist()), path)
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it drops, none of which matter here.
            warnings.simplefilter("ignore")
            sheets = _shown(content, path)
    except (CpmkitError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, the XML parser or openpyxl, each in its own way.
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it as .xlsx, without a password."
        ) from None
    return {
        title: [(number, cells) for number, cells in rows.items() if trimmed(cells)] for title, rows in sheets.items()
    }


def _shown(content: IO[bytes], path: Path) -> dict[str, _Sheet]:
    """Return the cells as a spreadsheet shows them: a formula's result, and a merged cell wherever it reaches."""
    from openpyxl.reader.excel import ExcelReader

    def opened(*, results: bool) -> Any:
        reader = ExcelReader(content, read_only=True, data_only=results)
        reader.read()
        return reader

    reader = opened(results=False)
    formulas: list[tuple[str, _Area]] = []
    sheets = _sheets(reader.wb, path, formulas)
    if formulas:
        results = _sheets(opened(results=True).wb, path, [])
        # A program that cannot calculate stores nothing or 0 for each formula, and leaves it to the spreadsheet.
        left_to_do = _UNCALCULATED.search(reader.archive.read(reader.parser.workbook_part_name))
        for title, (left, top, right, bottom) in formulas:
            rows, first = sheets[title], results[title][top][left - 1]
            if left_to_do and first == "0":
                for cells in (rows[each] for each in range(top, min(bottom, top + len(rows)) + 1) if each in rows):
                    cells[left - 1 : right] = [UNSAVED_FORMULA] * len(cells[left - 1 : right])
            else:
                rows[top][left - 1] = first
    # A workbook that is read as a stream does not list its merged cells.
    for sheet, part in reader.parser.find_sheets():
        if sheet.name in sheets and (merged := _MERGED.findall(reader.archive.read(part.target))):
            _spread(sheets[sheet.name], [_area(each.decode()) for each in merged], path)
    return sheets


def _area(reference: str) -> _Area:
    from openpyxl.utils import range_boundaries

    return cast("_Area", range_boundaries(reference))


def _sheets(book: Any, path: Path, formulas: list[tuple[str, _Area]]) -> dict[str, _Sheet]:
    """Return each sheet's cells, and add to `formulas` the area that each formula fills."""
    sheets: dict[str, _Sheet] = {}
    count = 0
    for sheet in sorted(book.worksheets, key=lambda each: each.sheet_state != "visible"):
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
        rows = sheets[sheet.title] = {}
        for number, cells in enumerate(sheet.iter_rows(), 1):
            count += len(cells) or 1
            check_size(count, MAX_DENSE_CELLS, f"cells in {path}", "Split the file.")
            for column, cell in enumerate(cells, 1):
                if cell.data_type == "f":
                    array = getattr(cell.value, "ref", None)
                    formulas.append((sheet.title, (column, number, *(_area(array)[2:] if array else (column, number)))))
            if cells:
                rows[number] = [_cell_text(cell, book.data_only) for cell in cells]
    return sheets


def _spread(rows: _Sheet, merged: list[_Area], path: Path) -> None:
    """Copy each merged cell into the rows and columns that hold something of their own. The others are only layout."""
    filled = {number: sum(map(bool, cells)) for number, cells in rows.items()}
    numbers = [number for number, count in filled.items() if count]
    columns = sorted({column for cells in rows.values() for column, cell in enumerate(cells, 1) if cell})
    count = 0
    for left, top, right, bottom in merged:
        text = cells[left - 1] if left <= len(cells := rows.get(top, [])) else ""
        if not text:
            continue
        # What is alone in its row is a title or a note, however wide.
        across = columns[bisect_left(columns, left) : bisect_right(columns, right if filled[top] > 1 else left)]
        down = numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]
        count += len(down) * across[-1]
        check_size(count, MAX_DENSE_CELLS, f"cells in {path}", "Split the file.")
        for number in down:
            rows[number] += [""] * (across[-1] - len(rows[number]))
            for column in across:
                rows[number][column - 1] = text


def _cell_text(cell: Any, results: bool) -> str:
    value = cell.value
    if cell.data_type == "f":
        return UNSAVED_FORMULA
    if value is None:
        # A formula whose result is empty text is stored with the type "str".
        return UNSAVED_FORMULA if results and cell.data_type == "n" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        # A percent sign in quotes or after a backslash is only text, and scales nothing.
        if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format or ""):
            return Percentage(repr(value))
        if value == int(value) and abs(value) < 1e15:
            padded = re.fullmatch("00+", cell.number_format or "")
            return Exact(str(int(value)).zfill(len(padded[0]) if padded else 0))
        return Exact(repr(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return tidy(_ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(value)))


def check_rows(count: int, path: Path) -> None:
    """Refuse more rows than a sheet holds."""
    check_size(count, _SHEET_ROWS, f"rows in {path}", "Write a .csv file.")


def workbook_bytes(rows: Iterable[Sequence[Any]], path: Path) -> bytes:
    """Return a workbook of one sheet, in which text is marked as text and the header stays in view."""
    import openpyxl
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    # Making cells is what takes time and memory, so every refusal comes first.
    listed = list(islice(rows, _SHEET_ROWS + 1))
    check_rows(len(listed), path)
    widths = _widths(listed, path)
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    for number, row in enumerate(listed, 1):
        for column, value in enumerate(row, 1):
            if isinstance(value, str):
                cell = sheet.cell(number, column, _LIKE_AN_ESCAPE.sub("_x005F_", value))
                cell.data_type, cell.number_format = "s", "@"
            elif value is not None:
                sheet.cell(number, column, value)
    for column, width in widths.items():
        sheet.column_dimensions[get_column_letter(column)].width = min(width, 60) + 2
        sheet.cell(1, column).font = Font(bold=True)
    sheet.freeze_panes = "A2"
    # A write that fails inside openpyxl leaves its archive open, to print a traceback when it is collected.
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _widths(rows: list[Sequence[Any]], path: Path) -> dict[int, int]:
    """Return the longest text of each column, refusing what a sheet cannot hold."""
    check_size(max(map(len, rows)), _SHEET_COLUMNS, f"columns in {path}", "Write a .csv file.")
    widths: dict[int, int] = {}
    for row in rows:
        for column, value in enumerate(row, 1):
            if value is not None:
                if _NOT_IN_XML.search(text := str(value)):
                    raise InputError(f"A workbook cannot hold the control character in {value!r}. Write .csv.")
                widths[column] = max(widths.get(column, 8), len(text))
    check_size(max(widths.values(), default=0), _CELL_LENGTH, f"characters in a cell of {path}", "Write a .csv file.")
    return widths

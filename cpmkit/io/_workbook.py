"""The cells of an xlsx workbook, as rows of text, in and out."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from pathlib import Path
from typing import IO, Any

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.io._grid import Row, tidy, trimmed
from cpmkit.io._numbers import Exact
from cpmkit.io._text import check_bytes, read_bytes

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
_UNSAVED_FORMULA = "(a formula that was never calculated: open the workbook and save it)"


def workbook_rows(path: Path) -> dict[str, list[Row]]:
    """Return the rows that are not empty, for each sheet in order, with hidden sheets last."""
    content = io.BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive:
            check_bytes(sum(each.file_size for each in archive.infolist()), path)
        with warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it drops, none of which matter here.
            warnings.simplefilter("ignore")
            formulas: list[tuple[str, int, int]] = []
            sheets = _sheets(content, path, formulas, results=False)
            if formulas:
                # A formula without a stored result reads as empty, which would pass for a missing value.
                results = _sheets(content, path, [], results=True)
                for title, number, column in formulas:
                    if column < len(cells := results[title].get(number, [])):
                        sheets[title][number][column] = cells[column]
    except (CpmkitError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook fails in zipfile, the XML parser or openpyxl, each in its own way.
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it as .xlsx, without a password."
        ) from None
    return {
        title: [(number, cells) for number, cells in rows.items() if trimmed(cells)] for title, rows in sheets.items()
    }


def _sheets(
    content: IO[bytes], path: Path, formulas: list[tuple[str, int, int]], *, results: bool
) -> dict[str, dict[int, list[str]]]:
    import openpyxl

    book = openpyxl.load_workbook(content, read_only=True, data_only=results)
    sheets: dict[str, dict[int, list[str]]] = {}
    count = 0
    for sheet in sorted(book.worksheets, key=lambda each: each.sheet_state != "visible"):
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
        rows = sheets[sheet.title] = {}
        for number, cells in enumerate(sheet.iter_rows(), 1):
            count += len(cells) or 1
            check_size(count, MAX_DENSE_CELLS, f"cells in {path}", "Split the file.")
            formulas += [(sheet.title, number, at) for at, cell in enumerate(cells) if cell.data_type == "f"]
            if cells:
                rows[number] = [_cell_text(cell, results) for cell in cells]
    return sheets


def _cell_text(cell: Any, results: bool) -> str:
    value = cell.value
    if cell.data_type == "f":
        return _UNSAVED_FORMULA
    if value is None:
        # A formula whose result is empty text is stored with the type "str".
        return _UNSAVED_FORMULA if results and cell.data_type == "n" else ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if value == int(value) and abs(value) < 1e15:
            padded = re.fullmatch("00+", cell.number_format or "")
            return Exact(str(int(value)).zfill(len(padded[0]) if padded else 0))
        return Exact(repr(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return tidy(str(value))


def write_workbook(stream: IO[bytes], rows: Iterable[Sequence[Any]], path: Path) -> None:
    """Write one sheet, in which text is marked as text and the header stays in view."""
    import openpyxl
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.exceptions import IllegalCharacterError

    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    widths: dict[int, int] = {}
    for number, row in enumerate(rows, 1):
        check_size(number, _SHEET_ROWS, f"rows in {path}", "Write a .csv file.")
        check_size(len(row), _SHEET_COLUMNS, f"columns in {path}", "Write a .csv file.")
        for column, value in enumerate(row, 1):
            if value is None:
                continue
            check_size(len(str(value)), _CELL_LENGTH, f"characters in a cell of {path}", "Write a .csv file.")
            try:
                cell = sheet.cell(number, column, value)
            except IllegalCharacterError:
                raise InputError(f"A workbook cannot hold the control character in {value!r}. Write .csv.") from None
            if isinstance(value, str):
                cell.data_type, cell.number_format = "s", "@"
            widths[column] = max(widths.get(column, 8), min(len(str(value)), 60))
    for column, width in widths.items():
        sheet.column_dimensions[get_column_letter(column)].width = width + 2
        sheet.cell(1, column).font = Font(bold=True)
    sheet.freeze_panes = "A2"
    # A write that fails inside openpyxl leaves its archive open, to print a traceback when it is collected.
    content = io.BytesIO()
    book.save(content)
    stream.write(content.getvalue())

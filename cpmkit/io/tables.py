"""Tables in CSV files and workbooks, as people save them."""

import math
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from datetime import date
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.csv_cells import write_csv
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location, as_path, check_folder, replacing
from cpmkit.core.labels import abridged
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.io._header import WORKBOOKS, TableLayout, find_layout, heading_key
from cpmkit.io.cells.grid import trimmed
from cpmkit.io.cells.numbers import Habits, is_missing, is_percentage, readings
from cpmkit.io.cells.spills import Spills
from cpmkit.io.cells.text import blame, existing, format_of
from cpmkit.io.cells.workbook import UNSAVED_FORMULA, check_rows, workbook_bytes
from cpmkit.io.names import label_text

_ROWS_SEARCHED_FOR_A_MARK = 1000


class Table:
    """Columns of text under a header, from `read_table`. Its methods count rows from 0; its messages, as the file does.

    Attributes:
        path: The file.
        origin: The file and its sheet, for a message.
        columns: The headings in order. One that was asked for is spelt as it was asked for.
        rows: Each row's number in the file.
    """

    def __init__(self, path: Path, layout: TableLayout, columns: Sequence[str], decimal: str | None) -> None:
        self.path = path
        self._read: set[str] = set()
        self.columns = [each for each in columns if each]
        self.rows: list[int] = []
        self.origin = str(path) if layout.sheet is None else f"{path}, sheet {layout.sheet!r}"
        self._decimal, self._delimiter = decimal, layout.delimiter
        self._header = layout.header[1][: len(columns)]
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(columns):
            self._positions.setdefault(name, []).append(position)
        self._cells: list[list[str]] = [[] for _ in columns]
        self._beyond: dict[int, dict[int, str]] = {}
        width, excess = len(columns), []
        wanted = {place: each for place, each in enumerate(self._header) if layout.known(each)}
        for number, cells in layout.body:
            extra = len(cells) - len(layout.header[1])
            if trimmed(cells) == self._header and width > 1:  # Files that were joined repeat their header.
                continue
            if not (self.rows or layout.delimiter) and len(wanted) > 1 and wanted.items() <= set(enumerate(cells)):
                continue  # Headings that are merged downwards, beside a group's subheadings.
            if len(cells) > width and layout.delimiter:
                raise InputError(
                    f"{path}, row {number}: {len(cells)} cells stand under {width} headings. Give every column a "
                    f"heading, and put quotation marks around a cell that holds {layout.delimiter!r}."
                )
            if not any(cells[:width]):
                continue
            for place in range(width, len(cells)):
                if cells[place]:
                    self._beyond.setdefault(place, {})[len(self.rows)] = cells[place]
            self.rows.append(number)
            excess.append(extra)
            if len(self.rows) * width > MAX_DENSE_CELLS:
                check_size(len(self.rows) * width, MAX_DENSE_CELLS, f"cells in {path}", "Split the file.")
            for column, cell in zip(self._cells, chain(cells, [""] * (width - len(cells))), strict=False):
                column.append(cell)
        self._spills = None
        if layout.delimiter == "," and decimal != ".":
            self._spills = Spills(self._header, [place not in wanted for place in range(width)], self._cells, excess)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self._positions

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows from {self.origin}: {abridged(self.columns)}>"

    def text(self, column: str, *, blank: bool = False) -> list[str]:
        """Return a column without the spaces around each cell. An empty cell is refused unless `blank`."""
        cells = self._column(column)
        if not blank and not all(cells):
            raise self.error(cells.index(""), column, "The cell is empty. Fill it in, or delete the row.")
        if not blank and UNSAVED_FORMULA in cells:
            raise self.error(cells.index(UNSAVED_FORMULA), column, f"The cell holds {UNSAVED_FORMULA[1:-1]}.")
        return list(map(str, cells))

    def numbers(self, column: str, *, blank: bool = False, counts: bool = False, skip: Container[int] = ()) -> Floats:
        """Return a column of finite numbers. With `blank`, an empty cell, `NA` or a dash is NaN.

        Among `counts`, 1,200 is a whole number if the table has decimal points elsewhere, and 1.200 likewise. The
        rows in `skip` are NaN.
        """
        self.require(column)
        self._refuse_spill(column)
        return self._numbers(column, blank, counts, skip)

    def _numbers(self, column: str, blank: bool, counts: bool = False, skip: Container[int] = ()) -> Floats:
        cells = self._column(column)
        numbers = np.full(len(cells), np.nan)
        habits, ambiguous = Habits(), []
        for row, text in enumerate(cells):
            options = readings(text)
            if not options:
                if not (blank and is_missing(text)) and row not in skip:
                    fault = f"{text[:80]!r} is not a number" if text else "The cell is empty"
                    raise self.error(row, column, f"{fault}. Write a plain number{', or nothing' if blank else ''}.")
            elif self._decimal:
                if self._decimal not in options:
                    raise self.error(row, column, f"{text!r} is not a number with the decimal mark {self._decimal!r}.")
                numbers[row] = options[self._decimal]
            elif len(options) == 2 and options["."] != options[","]:
                ambiguous.append(row)
            else:
                habits.note(text, options)
                numbers[row] = next(iter(options.values()))
        for row in ambiguous:
            numbers[row] = self._resolve(row, column, cells[row], habits, counts)
        return numbers

    def integers(self, column: str) -> Indices:
        """Return a column of whole numbers."""
        numbers = self._numbers(column, blank=False)
        wrong = np.flatnonzero((numbers != np.round(numbers)) | (np.abs(numbers) > 2**53))
        if len(wrong):
            raise self.error(int(wrong[0]), column, f"{self._column(column)[wrong[0]]!r} is not a whole number.")
        return numbers.astype(np.int64)

    def heading(self, column: str) -> str:
        """Return a column's heading as the file has it."""
        return self._header[self._positions[column][0]]

    def where(self, row: int, column: str | None = None) -> str:
        """Name the file, the row and the column, for a message."""
        heading = "" if column is None else f", column {self.heading(column)!r}"
        return f"{self.origin}, row {self.rows[row]}{heading}"

    def error(self, row: int, column: str | None, fault: str) -> InputError:
        """Return an error that says where `fault` is."""
        return InputError(f"{self.where(row, column)}: {fault}")

    def blame(self, row: int, column: str | None = None) -> AbstractContextManager[None]:
        """Put the file, the row and the column before the message of any `InputError` raised inside."""
        return blame(self.where(row, column))

    def require(self, *columns: str) -> None:
        """Refuse the table unless it has each of these columns once."""
        for column in columns:
            if column not in self._positions:
                spare = [each for each in self.columns if each not in columns]
                raise InputError(
                    f"{self.origin} has no column {column!r}.{did_you_mean(column, spare)} "
                    f"The row taken for its header holds {abridged([each for each in self._header if each])}."
                )
            if len(found := self._positions[column]) > 1:
                headings = [self._header[each] for each in found]
                raise InputError(f"{self.origin}: the columns {headings} could each be {column!r}. Rename all but one.")

    def by_heading(self) -> dict[str, list[str]]:
        """Return each heading's cells, to look at without reading them. Of a repeated heading, those of the first."""
        return {name: self._cells[positions[0]] for name, positions in self._positions.items() if name}

    def unread(self) -> list[str]:
        """Return the headings of the columns that were neither read nor skipped."""
        return [each for each in self.columns if each not in self._read]

    def unheaded(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the place, from 1, and the cells of each filled column that has no heading, or an earlier one's."""
        for name, places in self._positions.items():
            for place in places[1:] if name else [each for each in places if not self._header[each]]:
                if any(self._cells[place]):
                    yield place + 1, self._cells[place]
        for place, cells in self._beyond.items():
            yield place + 1, [cells.get(row, "") for row in range(len(self))]

    def skip(self, *columns: str) -> None:
        """Count these columns as read."""
        self._read.update(columns)

    def _column(self, column: str) -> list[str]:
        self.require(column)
        self._read.add(column)
        return self._cells[self._positions[column][0]]

    def _refuse_spill(self, column: str) -> None:
        if self._spills and (found := self._spills.first(self._positions[column][0])):
            row, place = found
            whole, rest = (cells[row] for cells in self._cells[place : place + 2])
            raise self.error(
                row,
                column,
                f"{whole},{rest} looks like one number that its comma split in two, with {rest} under "
                f"{self._header[place + 1]!r}. Write it with a decimal point and no comma. If they are two numbers, "
                'set decimal to ".".',
            )

    def _resolve(self, row: int, column: str, text: str, habits: Habits, counts: bool) -> float:
        """Read a number such as 1,234 as its column's other numbers are spelt, else as the table's."""
        options = readings(text)
        mark: str | None
        if counts and len(self._habits.marks) == 1:
            (mark,) = self._habits.marks
        elif habits.marks:
            mark = habits.mark_of(text)
        elif "." in text and (self._delimiter == "," or (self._delimiter != ";" and "," not in self._habits.marks)):
            mark = "."
        else:
            mark = self._habits.mark_of(text)
        if mark is None:
            small, large = sorted(options.values(), key=abs)
            raise self.error(
                row,
                column,
                f"{text!r} could mean {small:.12g} or {large:.12g}. Write it without a thousands separator or with "
                'a fourth decimal, or set decimal to "," or ".".',
            )
        return options[mark]

    @cached_property
    def _habits(self) -> Habits:
        """How the numbers are spelt in the columns that hold nothing else."""
        habits = Habits()
        for cells in self._cells:
            texts = [each for each in cells[:_ROWS_SEARCHED_FOR_A_MARK] if not is_missing(each)]
            if all(map(readings, texts)):
                for text in texts:
                    habits.note(text, readings(text))
        return habits


def read_table(
    path: Location,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    aliases: Mapping[str, Sequence[str]] | None = None,
    recognise: Callable[[str], bool] | None = None,
    ignore: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Read a CSV file or an xlsx workbook. Titles above the header and empty rows are skipped.

    Args:
        path: The file. Text may be separated by commas, semicolons, tabs or bars, and gzipped.
        columns: The headings that must be there, in any order and letter case. Other columns are kept too.
        optional: Headings that may be there.
        aliases: Other headings that serve for a column which is not there under its own.
        recognise: Tells further headings from other text, to help find the header row.
        ignore: Headings to leave out, where they are there.
        sheet: The workbook's sheet. By default, the one that has the columns.
        encoding: The text's encoding, if it has no byte-order mark and is neither UTF-8 nor Windows-1252.
        decimal: `"."` or `","`. By default, the mark that the numbers themselves show.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    file = existing(path)
    wanted = [*columns, *optional]
    spellings = {name: [heading_key(each) for each in (aliases or {}).get(name, ())] for name in wanted}
    keys = {*map(heading_key, wanted), *chain.from_iterable(spellings.values())}

    def known(text: str) -> bool:
        return heading_key(text) in keys or (recognise is not None and recognise(text))

    layout = find_layout(file, known, sheet=sheet, encoding=encoding)
    ignored = set(map(heading_key, [ignore] if isinstance(ignore, str) else ignore))
    header = ["" if heading_key(each) in ignored else each for each in trimmed(layout.header[1][:])]
    table = Table(file, layout, _renamed(header, spellings), decimal)
    table.require(*columns)
    return table


def or_ignore(*headings: str) -> str:
    """End a refusal with the way out, for columns that may not matter."""
    flags = " ".join(f"--ignore {each!r}" for each in headings)
    subject = "that column has" if len(headings) == 1 else "those columns have"
    return f". If {subject} no bearing, pass {flags}, or ignore={list(headings)} in Python."


def name_unused(*tables: Table, cure: str = "") -> None:
    """Name each filled column that was not read. A file may be among the tables several times."""
    for origin in dict.fromkeys(table.origin for table in tables):
        first, *others = (table for table in tables if table.origin == origin)
        cells, left = first.by_heading(), [set(map(heading_key, each.unread())) for each in others]
        unused = [
            each for each in first.unread() if any(cells[each]) and all(heading_key(each) in keys for keys in left)
        ]
        if names := [*map(repr, dict.fromkeys(unused)), *["cells without a heading"] * any(first.unheaded())]:
            warnings.warn(f"Not used in {origin}: {', '.join(names)}.{cure}", stacklevel=3)


def scaled_numbers(
    table: Table,
    columns: Sequence[str],
    outcomes: Outcomes | None = None,
    *,
    blank: bool = False,
    skip: Container[int] = (),
) -> Floats:
    """Return columns that share a scale, side by side, with their percentages read as `on_scale` does."""
    numbers = np.column_stack([table.numbers(each, blank=blank, skip=skip) for each in columns])
    cells = table.by_heading()
    marked = np.column_stack([np.fromiter(map(is_percentage, cells[each]), bool) for each in columns])
    if marked.any():
        row, place = np.argwhere(marked)[0].tolist()
        with table.blame(row, columns[place]):
            numbers[marked] = on_scale(numbers[marked], outcomes, numbers[~marked & ~np.isnan(numbers)])
    return numbers


def on_scale(shares: Any, outcomes: Outcomes | None, beside: Any = ()) -> Any:
    """Return what percentages mean: 85% is 0.85 on a scale to 1, and 85 on a scale to 100.

    On any other scale they are refused. Without `outcomes`, the plain numbers `beside` them must not be above 1.
    """
    tops = np.abs(beside) if outcomes is None else np.maximum(np.abs(outcomes.low), np.abs(outcomes.high))
    if outcomes is not None and np.all(tops == 100):
        return [float(f"{100 * each:.15g}") for each in shares]
    if np.any(tops > 1):
        raise InputError(
            f"{100 * shares[0]:g}% need not mean {shares[0]:g} among values that go up to {np.max(tops):g}. "
            "Write a plain number, without a percent sign or format."
        )
    return shares


def _renamed(header: list[str], aliases: dict[str, list[str]]) -> list[str]:
    """Give each wanted column its wanted name. An exact heading beats a loose one, which beats an alias."""
    names = list(map(str, header))
    free = {position: heading_key(each) for position, each in enumerate(header) if each not in aliases}
    missing = [name for name in aliases if name not in header]
    for by_alias in (False, True):
        for name in list(missing):
            keys = aliases[name] if by_alias else [heading_key(name)]
            for position in [position for position, key in free.items() if key in keys]:
                names[position] = name
                del free[position]
            if name in names:
                missing.remove(name)
    return names


def write_table(path: Location, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or a workbook if the name ends in `.xlsx`. A failure leaves any old file as it was.

    Text stays text: no spreadsheet runs `=1+1`, and `read_table` gives it back. None and NaN are empty cells.
    """
    file = as_path(path)
    kind = format_of(file)
    if file.suffix.lower() not in (".csv", ".tsv", ".txt", ".xlsx"):
        raise InputError(f"{file} must end in .csv or .xlsx.")
    check_folder(file)
    if not np.iterable(rows):
        raise InputError(f"rows must be a list of rows, not {rows!r}.")
    if kind in WORKBOOKS and isinstance(rows, Sized):
        check_rows(len(rows) + 1, file)
    cells = ([_plain(value) for value in _cells(row)] for row in chain([columns], rows))
    with replacing(file) as draft:
        if kind in WORKBOOKS:
            draft.write_bytes(workbook_bytes(cells, file))
        else:
            write_csv(draft, cells, "\t" if kind == "tsv" else ",")


def _cells(row: Any) -> Iterable[Any]:
    if isinstance(row, str | bytes | Mapping) or not np.iterable(row):
        raise InputError(
            f"The headings and each row must be a list of cells, not {row!r:.80}. "
            "For one column, pass [[value] for value in values]."
        )
    return row


def _plain(value: Any) -> str | float | date | None:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    # A spreadsheet keeps 15 digits, so a longer id must be text.
    if (
        value is None
        or isinstance(value, float)
        or type(value) is date
        or (isinstance(value, int) and abs(value) < 10**15)
    ):
        return value
    return label_text(value)

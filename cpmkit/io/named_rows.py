"""Tables in which a row names one element or, as in a roster, someone who is part of several."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import fold, label_text
from cpmkit.io.tables import read_table
from cpmkit.problems.slate import Slate


class NamedRows:
    """Reads a table that has some or all of an element's columns, or else the names in the column `by`.

    Attributes:
        table: The table.
        naming: The headings of the names.
    """

    def __init__(
        self,
        path: Location,
        columns: ElementColumns,
        wanted: Sequence[str] = (),
        optional: Sequence[str] = (),
        *,
        by: str | None = None,
        **options: Any,
    ) -> None:
        needed, possible = ([*wanted, by], optional) if by else (wanted, [*columns.names, *optional])
        self.table = table = read_table(path, needed, possible, aliases=columns.aliases, **options)
        self.naming = [by] if by else [each for each in columns.names if each in table]
        if not self.naming:
            raise InputError(f"{path} has no column {' or '.join(map(repr, columns.required))}. Head the names so.")
        self._columns = columns
        self._cells = list(zip(*(table.text(each, blank=True) for each in self.naming), strict=True))

    def elements(self, row: int) -> Indices:
        """Return the elements that a row stands for."""
        columns, cells = self._columns, self._cells[row]
        filled = [(heading, cell) for heading, cell in zip(self.naming, cells, strict=True) if cell]
        if not filled:
            raise self.table.error(row, self.naming[0], "The cell is empty. Fill it in, or delete the row.")
        with self.table.blame(row):
            if len(filled) > 1:
                return np.array([columns.find(cells)], dtype=np.int64)
            ((heading, cell),) = filled
            return columns.involving(f"{heading}={cell}" if heading in columns.names else cell)

    def all_of(self, rows: Iterable[int]) -> Indices:
        """Return the elements that any of these rows stands for."""
        return np.unique(np.concatenate([NO_INDICES, *map(self.elements, rows)]))

    def plan(self, rows: Iterable[int] | None = None) -> Indices:
        """Return the one element of each row, in the order of a column `position`, or else of the rows."""
        if rows is None and not len(self.table):
            raise InputError(f"{self.table.path} has no rows below its header. List the plan's elements.")
        found, listed = [], list(range(len(self.table)) if rows is None else rows)
        if isinstance(self._columns.problem, Slate):
            for heading in [each for each in self.table.columns if fold(each) == "position"]:
                listed.sort(key=self.table.integers(heading).__getitem__)
        for row in listed:
            if len(elements := self.elements(row)) != 1:
                raise self.table.error(row, None, f"Name one element, by its {' and '.join(self._columns.required)}.")
            found.append(int(elements[0]))
        return np.array(list(dict.fromkeys(found)), dtype=np.int64)

    def amounts(self, column: str, rows: Iterable[int] | None = None) -> Floats:
        """Return each element's number in this column, or NaN if no row gives it one."""
        table, labels = self.table, self._columns.problem.labels
        numbers, amounts = table.numbers(column, blank=True), np.full(len(labels), np.nan)
        for row in range(len(table)) if rows is None else rows:
            elements = self.elements(row)
            if np.isnan(numbers[row]):
                raise table.error(row, column, "There is no number here. Write one, such as 0, or delete the row.")
            if len(other := elements[~np.isnan(amounts[elements]) & (amounts[elements] != numbers[row])]):
                name, earlier = label_text(labels[int(other[0])]), amounts[other[0]]
                raise table.error(row, column, f"An earlier row gives {name!r} the value {earlier:g}. Keep one.")
            amounts[elements] = numbers[row]
        return amounts

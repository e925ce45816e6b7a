"""The one reader of tables whose rows name elements, with values: sheets, logs, rosters, costs, plans and groups."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.observations import MOST_COUNTED
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, readings
from cpmkit.io.days import is_day
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import fold, label_text
from cpmkit.io.tables import on_scale, or_ignore, read_table, scaled_numbers
from cpmkit.io.unread import refuse_denials
from cpmkit.problems.slate import Slate

VALUE_HEADINGS = ("value", "score", "outcome", "reward", "loss", "cost", "correct")
COUNT = "count"
NO_COUNT = "Other rows have a count, and this one has none. Fill it in, with 1 for a single outcome."
_COUNT_HEADINGS = (COUNT, "checked", "items checked", "out of")
# What a column counts among those that were checked, and whether more of it is better.
_TALLIES = {"correct": True, "right": True, "errors": False, "wrong": False}
_MORE_IS_BETTER = _TALLIES | {"reward": True, "loss": False, "cost": False}
_FRACTION = re.compile(r"(\d{1,12}) ?(?:/|of|out of) ?(\d{1,12})", re.IGNORECASE)
_EMPTY = "The cell is empty. Fill it in, or delete the row."


class NamedRows:
    """A table in which a row names one element or, unless it must be `whole`, someone who is part of several.

    Args:
        path: The file.
        columns: Those that name an element.
        wanted: Other headings that must be there.
        optional: Those that may be.
        whole: Whether all of an element's columns must be there.
        by: The heading of the names, in place of `columns`.
        aliases: As for `read_table`, as are the `options`.

    Attributes:
        table: The table.
        naming: The headings of the names.
        names: Each row's cells under those.
    """

    def __init__(
        self,
        path: Location,
        columns: ElementColumns,
        wanted: Sequence[str] = (),
        optional: Sequence[str] = (),
        *,
        whole: bool = False,
        by: str | None = None,
        aliases: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> None:
        # An earlier problem may have had parallel edges, and so a column more.
        headings = [by] if by else list(dict.fromkeys([*columns.names, *["key"] * columns.is_graph]))
        needed = [by] if by else columns.required if whole else ()
        possible = [each for each in (*headings, *optional) if each not in (*needed, *wanted)]
        self.table = read_table(
            path, [*needed, *wanted], possible, aliases={**columns.aliases, **(aliases or {})}, **options
        )
        self.columns = columns
        self._elements: dict[tuple[ElementColumns, tuple[str, ...]], int] = {}
        self.name_by([each for each in headings if each in self.table])

    def name_by(self, headings: list[str]) -> None:
        """Take the names from these columns."""
        cells = [self.table.text(each, blank=True) for each in headings]
        self.naming = headings
        self.names: list[tuple[str, ...]] = list(zip(*cells, strict=True)) if cells else [()] * len(self.table)

    def require_names(self) -> None:
        """Refuse a table that has no column of names."""
        if not self.naming:
            wanted, found = " or ".join(map(repr, self.columns.required)), abridged(self.table.columns)
            raise InputError(f"{self.table.path} has no column {wanted}, but only {found}. Head the names so.")

    def element(self, row: int, columns: ElementColumns | None = None) -> int:
        """Return the element that a row names in full. A sheet's row may be about an earlier problem's `columns`."""
        columns = columns or self.columns
        if (key := (columns, self.names[row])) not in self._elements:
            cells = dict(zip(self.naming, self.names[row], strict=True))
            for heading in cells.keys() - set(columns.names) - {"key"}:
                if cells[heading]:
                    raise self.table.error(row, heading, "This row has names in other columns too. Keep one kind.")
            for place, heading in enumerate(columns.required):
                if not cells.get(heading):
                    raise self.table.error(row, heading if heading in cells else None, _EMPTY)
                with self.table.blame(row, heading):
                    columns.finders[place].position(cells[heading])
            with self.table.blame(row):
                self._elements[key] = columns.find([cells.get(each, "") for each in columns.names])
        return self._elements[key]

    def each_element(self) -> Indices:
        """Return the `element` of every row."""
        return np.fromiter(map(self.element, range(len(self.table))), np.int64)

    def elements(self, row: int, columns: ElementColumns | None = None) -> Indices:
        """Return the elements that a row stands for."""
        self.require_names()
        columns = columns or self.columns
        filled = [(heading, cell) for heading, cell in zip(self.naming, self.names[row], strict=True) if cell]
        if not filled:
            raise self.table.error(row, self.naming[0], _EMPTY)
        if len(filled) > 1:
            if columns.match(cells := tuple(cell for _, cell in filled)) is None and columns.has_left(cells):
                return NO_INDICES
            return np.array([self.element(row, columns)], dtype=np.int64)
        ((heading, cell),) = filled
        with self.table.blame(row, heading):
            return columns.involving(f"{heading}={cell}" if heading in columns.names else cell)

    def all_of(self, rows: Iterable[int]) -> Indices:
        """Return the elements that any of these rows stands for."""
        return np.unique(np.concatenate([NO_INDICES, *map(self.elements, rows)]))

    def plan(self) -> Indices:
        """Return the one element of each row, in the order of a column `position`, or else of the rows."""
        self.require_names()
        if not len(self.table):
            raise InputError(f"{self.table.path} has no rows below its header. List the plan's elements.")
        found, listed = [], list(range(len(self.table)))
        if isinstance(self.columns.problem, Slate):
            for heading in [each for each in self.table.columns if fold(each) == "position"]:
                listed.sort(key=self.table.integers(heading).__getitem__)
        # A sheet may serve as a plan.
        refuse_denials(self.table, listed, "in the plan", ("round", "audit", "pinned", "known cost", *VALUE_HEADINGS))
        for row in listed:
            if len(elements := self.elements(row)) > 1:
                raise self.table.error(row, None, f"Name one element, by its {' and '.join(self.columns.required)}.")
            found += elements.tolist()
        return np.array(list(dict.fromkeys(found)), dtype=np.int64)

    def value_column(self, usual: Sequence[str] = VALUE_HEADINGS) -> str:
        """Return the one unread column that has a `usual` heading, or else the only one beside any counts."""
        others = self.table.unread()
        found = (
            [each for each in others if each in usual]
            or [each for each in others if heading_key(each) not in _COUNT_HEADINGS]
            or others
        )
        if len(found) != 1:
            fault = f"any of the columns {abridged(found)} could hold" if found else "no column holds"
            raise InputError(f"{self.table.path}: {fault} the {usual[0]}s. Head one column {usual[0]!r}.")
        return found[0]

    def values(self, column: str, outcomes: Outcomes | None) -> Floats:
        """Return each row's number on the outcomes' scale, or NaN."""
        return scaled_numbers(self.table, [column], outcomes, blank=True)[:, 0]

    def scores(
        self, column: str, outcomes: Outcomes | None, *, symbols: bool = False, chosen: bool = False
    ) -> tuple[Floats, str | None, Floats]:
        """Return each row's value, the heading of the counts, and each row's count. What is not given is NaN.

        A value may be a cell such as `47/50`, or stand in two columns such as `correct` and `checked`. `symbols`
        are no numbers, so only their counts are read. Unless the user has `chosen` the column, its heading must fit
        the outcomes' sense.
        """
        self.table.skip(column)
        if symbols:
            return np.full(len(self.table), np.nan), *self._counts()
        table, cells = self.table, self.table.by_heading()
        fractions = {row: found for row, text in enumerate(cells[column]) if (found := _FRACTION.fullmatch(text))}
        for text in set(cells[column]):
            if len(text) > 4 and ("-" in text[1:] or " " in text) and is_day(text) and not _FRACTION.fullmatch(text):
                fault = f"{text!r} is a date, which a spreadsheet may have made of a score such as 9/10. Write 9 of 10."
                raise table.error(cells[column].index(text), column, fault)
        counted, counts = self._counts()
        tally = next((each for each in (column, *table.unread()) if heading_key(table.heading(each)) in _TALLIES), None)
        # Beside a count, `correct` may be a share.
        if tally and counted and not (tally == column and (fractions or fold(counted) == COUNT)):
            hits = table.numbers(tally, blank=True)
            tally = None if tally == column and np.any(hits % 1 > 0) else tally
        else:
            tally = None
        values, shares = np.full((2, len(table)), np.nan)
        if tally != column:
            heading = table.heading(column)
            if outcomes and not chosen and _MORE_IS_BETTER.get(heading_key(heading)) == (outcomes.sign > 0):
                raise InputError(
                    f"{table.origin} has values headed {heading!r}, but its outcomes are {outcomes!r}. Convert them, "
                    "or if they are right as they stand, head the column 'value'."
                )
            values = scaled_numbers(table, [column], outcomes, blank=True, skip=fractions)[:, 0]
        if tally:
            self._refuse(~np.isnan(hits) & np.isnan(counts), counted, "The cell is empty. Say how many were checked.")
            self._refuse((hits < 0) | (hits > counts), tally, "This is not within the number checked. Correct it.")
            as_it_is = _TALLIES[heading_key(table.heading(tally))] == (outcomes is None or outcomes.sign < 0)
            np.divide(hits if as_it_is else counts - hits, counts, out=shares, where=counts > 0)
        for row, found in fractions.items():
            part, whole = int(found[1]), int(found[2])
            if part > whole or abs(counts[row] - whole) > 0:
                raise table.error(row, column, f"{found[0]!r} is more than all, or differs from the count. Correct it.")
            shares[row], counts[row] = part / whole if whole else np.nan, whole
        if (given := ~np.isnan(shares)).any():
            with table.blame(int(given.argmax()), tally or column):
                shares[given] = on_scale(shares[given], outcomes)
            self._refuse(
                np.abs(shares - values) > 0.01 * np.maximum(shares, 1),
                column,
                f"This disagrees with {tally!r}. Keep one.",
            )
            values[given] = shares[given]
        counts[(counts == 0) & np.isnan(values)] = np.nan
        self._refuse(
            (counts <= 0) | (counts > MOST_COUNTED),
            counted,
            f"A count says how many outcomes the value averages, so it is above 0 and at most {MOST_COUNTED:g}. "
            "Nothing was recorded. Correct it, or rename the column if it means something else.",
        )
        return values, counted, counts

    def _counts(self) -> tuple[str | None, Floats]:
        table, cells = self.table, self.table.by_heading()
        # `read_table` is not asked for these columns, and so stays wary of a decimal comma that spills into one.
        found = [
            each
            for each in table.unread()
            if fold(each) == COUNT
            or (
                heading_key(each) in _COUNT_HEADINGS
                and all(is_missing(text) or (readings(text) and text[0].isdigit()) for text in set(cells[each]))
            )
        ]
        if len(filled := [each for each in found if any(cells[each])]) > 1:
            raise InputError(f"{table.path}: the columns {filled} could each hold the counts. Keep one.")
        column = next(iter(filled or found), None)
        return column, np.full(len(table), np.nan) if column is None else table.numbers(column, blank=True, counts=True)

    def _refuse(self, wrong: Mask, column: str | None, fault: str) -> None:
        if wrong.any():
            raise self.table.error(int(wrong.argmax()), column, fault)

    def amounts(self, column: str, rows: Iterable[int] | None = None, outcomes: Outcomes | None = None) -> Floats:
        """Return each element's number in this column, or NaN if no row gives it one."""
        self.require_names()
        numbers, amounts = self.values(column, outcomes), np.full(self.columns.problem.dim, np.nan)
        for row in range(len(self.table)) if rows is None else rows:
            elements = self.elements(row)
            if np.isnan(numbers[row]):
                raise self.table.error(row, column, "There is no number here. Write one, such as 0, or delete the row.")
            self._enter(amounts, elements, numbers[row], row, column)
        return amounts

    def amounts_across(self, headings: Sequence[str], rows: Sequence[int], outcomes: Outcomes | None) -> Floats:
        """Do the same for a table whose headings are the names. An empty cell gives no number."""
        amounts = np.full(self.columns.problem.dim, np.nan)
        for heading in headings:
            try:
                elements = self.columns.involving(heading)
            except InputError as error:
                raise InputError(f"{self.table.origin}: {error} Correct the heading{or_ignore(heading)}") from None
            for row, number in zip(rows, self.values(heading, outcomes)[list(rows)], strict=True):
                if not np.isnan(number):
                    self._enter(amounts, elements, number, row, heading)
        return amounts

    def _enter(self, amounts: Floats, elements: Indices, number: float, row: int, column: str) -> None:
        if len(other := elements[~np.isnan(amounts[elements]) & (amounts[elements] != number)]):
            name, earlier = label_text(self.columns.problem.labels[int(other[0])]), amounts[other[0]]
            raise self.table.error(row, column, f"An earlier cell gives {name!r} the value {earlier:g}. Keep one.")
        amounts[elements] = number

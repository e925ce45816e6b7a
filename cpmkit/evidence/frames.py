"""Fills a log from a DataFrame, a column at a time."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_left
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.context import as_context, with_kinds
from cpmkit.core.errors import FeedbackError, InputError, did_you_mean
from cpmkit.core.feedback.observations import MOST_COUNTED, ObservationChecker
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import series_cells
from cpmkit.core.labels import abridged, as_label
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import check_situation
from cpmkit.evidence.policies import Play, stacked
from cpmkit.evidence.records import LEAST_CHANCE, MOST_CHANCE, Store
from cpmkit.evidence.spare_columns import CHANCES, COUNTS, VERDICT, meaning, says_when

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ANY_DATE = re.compile(r"(\w{3,9},? )?(\d{1,4}([./-])\w{1,9}\3\d{1,4}|\d\d?(,| \w{3,9}) \d{4})(?!\d)")
_SAMPLED = 20
_ANSWERS = {"yes": 1, "y": 1, "true": 1, "x": 1, "no": 0, "n": 0, "false": 0}
_CURES = {
    VERDICT: "keep only the rows that do",
    COUNTS: "name it with counts=",
    CHANCES: "make them run from 0 to 1, and name it with chances=",
}


class FrameReader:
    """Reads the rows and then the rounds into an empty store, which is of no use after a refusal."""

    def __init__(
        self, oracle: OracleSpec, checker: ObservationChecker, store: Store, frame: Any, rounds: Hashable
    ) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"frame must be a pandas DataFrame, not a {type(frame).__name__}.")
        if not len(frame):
            raise InputError("The frame has no rows. Give it one for each value that was seen.")
        self._oracle, self._checker, self._store, self._frame = oracle, checker, store, frame
        self._read: set[Hashable] = set()
        self._round_of: Indices = np.arange(len(frame))
        ordered = False
        if rounds is not None:
            self._round_of, ordered = _ranks(self._column(rounds))
            self._refuse(self._round_of < 0, f"{rounds!r} is empty. Give each row its round.")
        # Numbers that the rows do not follow may be mere ids.
        if (
            not (ordered and (np.diff(self._round_of) >= 0).all())
            and (times := self._times(needed=not ordered)) is not None
        ):
            # A row without a date stays with the one above it.
            starts = times.ffill().bfill().groupby(self._round_of).min()
            self._round_of = starts.rank(method="first").to_numpy(np.int64)[self._round_of] - 1
        order = np.argsort(self._round_of, kind="stable")
        self._frame, self._round_of = frame.iloc[order], self._round_of[order]

    def read_rows(self, probes: Any, values: Hashable, counts: Hashable, chances: Hashable, totals: bool) -> None:
        """Store each value with its elements, its count and its chance."""
        from scipy.sparse import csr_array

        matrix, numbers, size = self._probes(probes), self._numbers(values), len(self._frame)
        counted = np.ones(size) if counts is None else self._numbers(counts)
        wrong = (counted <= 0) | (counted > MOST_COUNTED)
        self._refuse(wrong & ~np.isnan(numbers), f"{counts!r} must be a count above 0.")
        own = np.full(size, np.nan) if chances is None else self._chances(chances, ~np.isnan(numbers))
        rows: Indices = np.arange(size)
        if totals:
            rows = self._agreed(pd.Series(numbers), values)
            matrix = csr_array((np.ones(size), (self._round_of, np.arange(size)))) @ matrix
            self._refuse((matrix.max(axis=1).toarray().ravel() > 1)[self._round_of], "Its round has an element twice.")
        lengths = np.diff(matrix.indptr).astype(np.int64)
        answered = ~np.isnan(numbers[rows])
        unanswered = matrix[np.flatnonzero(~answered & (lengths == 1))].indices.astype(np.int64)
        matrix, lengths, rows = matrix[np.flatnonzero(answered)], lengths[answered], rows[answered]
        seen = Rows(matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64))
        self._check_values(seen, numbers[rows], rows)
        if totals and counts is not None:
            counted = counted[self._agreed(pd.Series(counted), counts)][self._round_of]
        self._refuse_gaps(counted, rows, counts)
        self._refuse_gaps(own, rows[lengths == 1], chances)
        own = np.where(lengths == 1, own[rows], np.nan)
        if len(weighted := np.flatnonzero(own > 0)):
            twice = np.zeros(size, dtype=bool)
            cells = self._round_of[rows[weighted]] * matrix.shape[1] + matrix.indices[matrix.indptr[weighted]]
            twice[rows[weighted]] = pd.Index(cells).duplicated()
            self._refuse(twice, "An element with a chance is seen once a round. Give its values' average, and counts=.")
        self._store.extend(
            elements=seen.elements,
            lengths=lengths,
            round_of_row=self._round_of[rows],
            values=numbers[rows],
            counts=np.nan_to_num(counted[rows], nan=1.0),
            chances=own,
            unanswered=unanswered,
        )

    def read_rounds(self, context: Any, situation: dict[str, Hashable | None]) -> dict[str | None, str]:
        """Store each round's context and situation, and return the kinds of the contexts' fields."""
        count, kinds = int(self._round_of[-1]) + 1, dict[str | None, str]()
        contexts, situations = np.zeros((2, count), dtype=np.int64)
        if names := list(context) if isinstance(context, list | tuple | pd.Index) else [context]:
            fields, keys = zip(*map(self._field, names), strict=True)
            places = dict[Hashable, int]()
            for number, key in enumerate(zip(*keys, strict=True)):
                if key not in places:
                    cells = [each[number] for each in fields]
                    whole = len(cells) == 1 and not pd.api.types.is_scalar(cells[0])
                    checked = self._in_round(
                        number, as_context, cells[0] if whole else dict(zip(map(str, names), cells, strict=True))
                    )
                    kinds = self._in_round(number, with_kinds, kinds, checked)
                    places[key] = self._store.place_context(checked)
                contexts[number] = places[key]
        given: dict[int, dict[str, Any]] = {}
        for keyword, name in situation.items():
            if name is not None:
                for number, cell in zip(self._round_of.tolist(), self._column(name).tolist(), strict=True):
                    if not (pd.api.types.is_scalar(cell) and (pd.isna(cell) or cell == "")):
                        single = keyword in ("exclude", "include") and self._is_label(cell)
                        given.setdefault(number, {}).setdefault(keyword, [cell] if single else cell)
        for number, keywords in given.items():
            situations[number] = self._store.place_situation(
                self._in_round(number, check_situation, self._oracle, **keywords)
            )
        self._store.extend(context_of=contexts, situation_of=situations, table_of=np.full(count, -1))
        return kinds

    def check_unread(self, values: Hashable, lacking: Collection[str]) -> None:
        """Refuse the unused columns that could change what the log says, and name the others."""
        valued = self._frame[self._frame[values].notna().to_numpy()]
        unused = [(name, cells) for name, cells in valued.items() if name not in self._read and cells.notna().any()]
        faults = [
            f"{name!r} may {found}. If it does, {_CURES[found]}."
            for name, cells in unused
            if (found := _meaning(str(name), cells, lacking))
        ]
        if faults:
            raise InputError(f"The frame's column {' '.join(faults)} Drop a column that has no bearing.")
        if unused:
            names = ", ".join(repr(name) for name, _ in unused)
            warnings.warn(f"Not used in the frame: {names}. To learn from one, name it in context=.", stacklevel=3)

    def _times(self, *, needed: bool) -> Any:
        """Return the rows' dates, from the first column that is headed as such, or else the index."""
        for name, cells in self._frame.items():
            if says_when(str(name)) and cells.notna().any():
                since_1970 = cells.dtype.kind in "iuf" and cells.min() > 1e9
                if (times := cells if since_1970 else _as_dates(cells, needed=needed)) is not None:
                    self._read.add(name)
                    return times
        return self._frame.index.to_series() if self._frame.index.dtype.kind == "M" else None

    def _column(self, name: Hashable) -> Any:
        columns: list[Any] = self._frame.columns.tolist()
        if columns.count(name) != 1:
            fault = "more than one" if name in columns else "no"
            hint = "" if name in columns else did_you_mean(name, columns)
            raise InputError(f"The frame has {fault} column {name!r}.{hint} Its columns are {abridged(columns)}.")
        self._read.add(name)
        return self._frame[name]

    def _numbers(self, name: Hashable) -> Floats:
        column = self._column(name)
        if column.dtype.kind in "mMc":
            cure = "Give plain numbers, such as a duration's .dt.total_seconds() / 60."
            self._refuse(column.notna().to_numpy(), f"{name!r} holds {column.dtype}. {cure}")
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
        self._refuse(np.isnan(numbers) & column.notna().to_numpy(), f"{name!r} is not a number. Correct or empty it.")
        return np.asarray(numbers)

    def _refuse_gaps(self, numbers: Floats, rows: Indices, name: Hashable) -> None:
        """A column that some of these rows fill must be filled in all, since no stand-in is safe."""
        if (empty := np.isnan(numbers[rows])).any() and not empty.all():
            raise self._refusal(int(rows[empty.argmax()]), f"{name!r} is empty, unlike in other rows. Fill it in.")

    def _chances(self, name: Hashable, answered: Mask) -> Floats:
        chances = self._numbers(name)
        wrong = (chances < LEAST_CHANCE) | (chances > MOST_CHANCE)
        self._refuse(wrong & answered, f"{name!r} must be above 0 and at most 1, since the element was seen.")
        return chances

    def _probes(self, names: Any) -> Any:
        """Return a sparse row of 0 and 1 for each of the frame's rows."""
        if isinstance(names, list | tuple) and len(names) > 1:
            cells: Any = zip(*(self._column(name).tolist() for name in names), strict=True)
        else:
            cells = self._column(names[0] if isinstance(names, list | tuple) and names else names).tolist()
        places, distinct, codes = dict[Hashable, int](), list[Indices](), np.empty(len(self._frame), dtype=np.int64)
        for row, cell in enumerate(cells):
            key = cell if type(cell) in (str, int) else self._hashable(cell)
            if key not in places:
                places[key] = len(distinct)
                distinct.append(self._elements(key, row))
            codes[row] = places[key]
        return stacked(self._oracle.dim, list(map(Play, distinct)))[codes]

    def _hashable(self, cell: Any) -> Hashable:
        if isinstance(cell, list | tuple | set | np.ndarray):
            return tuple(each if type(each) in (str, int) else self._hashable(each) for each in cell)
        # A column of integers turns into floats once it has had a gap.
        return int(cell) if isinstance(cell, float) and cell.is_integer() else as_label(cell)

    def _is_label(self, cell: Any) -> bool:
        with suppress(TypeError):
            return not isinstance(cell, list) and cell in self._oracle.labels
        return False

    def _elements(self, key: Any, row: int) -> Indices:
        listed = isinstance(key, tuple) and not self._is_label(key) and any(map(self._is_label, key))
        try:
            elements: Indices = self._oracle.labels.locate(key if listed else [key])
        except InputError as error:
            raise self._refusal(row, str(error)) from None
        if len(set(elements.tolist())) < len(elements):
            raise self._refusal(row, "It names an element twice. List each summed element once.")
        return elements

    def _check_values(self, seen: Rows, numbers: Floats, rows: Indices) -> None:
        def check(keep: Mask, source: str) -> None:
            self._checker.rows(seen.select(keep), numbers[keep], None, source)

        def fails(last: int) -> bool:
            with suppress(FeedbackError):
                check(rows <= last, "")
                return False
            return True

        if fails(len(self._frame)):
            first = bisect_left(range(len(self._frame)), True, key=fails)
            check(rows == first, self._name(first))

    def _field(self, name: Hashable) -> tuple[list[Any], list[Hashable]]:
        """Return a context column's entry for each round, and keys that are equal where those are."""
        column = self._column(name)
        keys = column.map(_as_key) if column.dtype == object else column
        rows = self._agreed(keys, name)
        return series_cells(column.iloc[rows]), pd.factorize(keys)[0][rows].tolist()

    def _agreed(self, column: Any, name: Hashable) -> Indices:
        """Return each round's first row with an entry, or else its first. A round's entries must agree."""
        codes = pd.factorize(column)[0]
        firsts = np.flatnonzero(np.diff(self._round_of, prepend=-1))
        filled = np.flatnonzero(codes >= 0)
        earliest = filled[np.diff(self._round_of[filled], prepend=-1) > 0]
        firsts[self._round_of[earliest]] = earliest
        differs = (codes >= 0) & (codes != codes[firsts][self._round_of])
        self._refuse(differs, f"{name!r} differs from an earlier row of its round. Give a round one entry there.")
        return firsts

    def _in_round(self, number: int, check: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return check(*arguments, **keywords)
        except InputError as error:
            raise self._refusal(int(np.searchsorted(self._round_of, number)), str(error)) from None

    def _refuse(self, wrong: Mask, fault: str) -> None:
        if wrong.any():
            raise self._refusal(int(wrong.argmax()), fault)

    def _refusal(self, row: int, fault: str) -> FeedbackError:
        return FeedbackError(f"{self._name(row)}: {fault} Nothing was recorded.")

    def _name(self, row: int) -> str:
        return f"Row {self._frame.index[row]} of the frame"


def _ranks(rounds: Any) -> tuple[Indices, bool]:
    """Number the rounds, and say if dates or numbers gave their order. Others go as they first appear."""
    if isinstance(rounds.dtype, pd.CategoricalDtype) and not rounds.dtype.ordered:
        rounds = rounds.astype(object)
    kind = pd.api.types.infer_dtype(rounds)
    if kind == "string" and all(each.isdecimal() for each in rounds.dropna().unique()):
        rounds, kind = pd.to_numeric(rounds), "integer"
    elif kind == "string" and (dates := _as_dates(rounds)) is not None and dates.nunique() == rounds.nunique():
        rounds, kind = dates, "date"
    ordered = kind != "string" and not kind.startswith("mixed")
    return np.asarray(pd.factorize(rounds, sort=ordered)[0], dtype=np.int64), ordered


def _as_dates(column: Any, *, needed: bool = True) -> Any:
    """Return a column as dates, or None if it holds none. Text whose order is in doubt is refused if needed."""
    filled = column.dropna()
    if column.dtype.kind == "M" or not len(filled):
        return column if len(filled) else None
    if not all(_ANY_DATE.match(str(each)) for each in filled.head(_SAMPLED)):
        return None
    texts = column.astype(str).where(column.notna())
    forms = [{"format": "ISO8601"}] if _ISO_DATE.match(str(filled.iloc[0])) else [{}, {"dayfirst": True}]
    with warnings.catch_warnings(action="ignore"):  # pandas warns where `dayfirst` does not fit.
        readings = [pd.to_datetime(texts, utc=True, errors="coerce", **each) for each in forms]
    readings = [each for each in readings if each.count() == len(filled)]
    # Rows that are in order by one reading were not sorted so by chance.
    readings = [each for each in readings if each.dropna().is_monotonic_increasing][:1] or readings
    if readings and not readings[0].rank().equals(readings[-1].rank()):
        if not needed:
            return None
        raise InputError(
            f"The order of the dates in {column.name!r}, such as {filled.iloc[0]!r}, depends on whether the day comes "
            "first. Convert them with pd.to_datetime."
        )
    return readings[0] if readings else None


def _meaning(heading: str, column: Any, lacking: Collection[str]) -> str | None:
    def read() -> Floats:
        codes, texts = pd.factorize(column.astype(str).where(column.notna()))
        numbers = pd.to_numeric([_ANSWERS.get(each.casefold(), each.rstrip("%")) for each in texts], errors="coerce")
        return np.asarray(np.append(numbers, 0.0)[codes])

    return meaning(heading, read, lacking)


def _as_key(cell: Any) -> Any:
    """Return a vector or a mapping in a form that can be hashed."""
    if pd.api.types.is_scalar(cell):
        return cell
    if hasattr(cell, "items"):
        return frozenset((name, _as_key(each)) for name, each in cell.items())
    return tuple(map(_as_key, cell)) if np.iterable(cell) else id(cell)

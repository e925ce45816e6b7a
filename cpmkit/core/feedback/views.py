"""What one decision gets to see: the rows of a feedback matrix, without the cost of building it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class View(ABC):
    """A few linear functions of the outcome vector. Each gives one value of an observation.

    Attributes:
        size: The number of rows.
        elements: The outcomes that the rows involve, row after row.
    """

    __slots__ = ("elements", "size")
    size: int
    elements: Indices

    @abstractmethod
    def compressed(self) -> tuple[Floats, Indices, Indices]:
        """Return the coefficients, their elements and where each row starts, as in a CSR matrix. Do not change them."""

    @abstractmethod
    def apply(self, outcome: Floats) -> Floats:
        """Return the observation for this outcome vector."""

    def matrix(self, dim: int) -> csr_array[np.float64]:
        """Return the rows as a sparse matrix of the caller's own."""
        # SciPy's constructor checks for several times as long as a whole round takes.
        empty, (coefficients, elements, starts) = _empty_matrix(self.size, dim), self.compressed()
        matrix: Any = object.__new__(type(empty))
        matrix.__dict__ = empty.__dict__.copy()
        matrix.data, matrix.indices, matrix.indptr = coefficients.copy(), elements.astype(np.int64), starts.copy()
        return matrix  # type: ignore[no-any-return]

    def rows(self) -> Iterator[tuple[Indices, Floats]]:
        """Yield each row's elements and coefficients. Do not change them."""
        coefficients, elements, starts = self.compressed()
        for start, end in pairwise(starts.tolist()):
            yield elements[start:end], coefficients[start:end]

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Return the least and the greatest value of each row."""
        return self.apply(low), self.apply(high)

    def fault(self, values: Floats) -> str | None:
        """Return why these values cannot occur together, their ranges aside, or None."""
        return None

    def select(self, keep: Mask) -> View:
        """Return the view of some of the rows."""
        coefficients, elements, starts = self.compressed()
        lengths = np.diff(starts)
        entries = np.repeat(keep, lengths)
        return Rows(coefficients[entries], elements[entries], np.concatenate([[0], np.cumsum(lengths[keep])]))


class Singles(View):
    """One row per element, each showing that outcome alone. No element comes twice."""

    __slots__ = ()

    def __init__(self, elements: Indices) -> None:
        self.elements = elements
        self.size = len(elements)

    def compressed(self) -> tuple[Floats, Indices, Indices]:
        ones, starts = _plain_rows(self.size, 1)
        return ones, self.elements, starts

    def apply(self, outcome: Floats) -> Floats:
        return outcome[self.elements]

    def select(self, keep: Mask) -> View:
        return Singles(self.elements[keep])


class Total(View):
    """One row: the sum of some outcomes."""

    __slots__ = ()

    def __init__(self, elements: Indices) -> None:
        self.elements = elements
        self.size = 1

    def compressed(self) -> tuple[Floats, Indices, Indices]:
        ones, starts = _plain_rows(1, len(self.elements))
        return ones, self.elements, starts

    def apply(self, outcome: Floats) -> Floats:
        return np.add.reduce(outcome[self.elements], keepdims=True)

    def select(self, keep: Mask) -> View:
        return self if keep[0] else NOTHING


class Rows(View):
    """Any rows, in compressed form. No element comes twice in a row."""

    __slots__ = ("_coefficients", "_row_of_entry", "_starts")

    def __init__(self, coefficients: Floats, elements: Indices, starts: Indices) -> None:
        self._coefficients = np.asarray(coefficients, np.float64)
        self.elements, self._starts = np.asarray(elements, np.int64), np.asarray(starts, np.int64)
        self.size = len(starts) - 1
        self._row_of_entry = np.arange(self.size).repeat(starts[1:] - starts[:-1])

    def compressed(self) -> tuple[Floats, Indices, Indices]:
        return self._coefficients, self.elements, self._starts

    def apply(self, outcome: Floats) -> Floats:
        return self._row_sums(self._coefficients * outcome[self.elements])

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        ends = self._coefficients * low[self.elements], self._coefficients * high[self.elements]
        return self._row_sums(np.minimum(*ends)), self._row_sums(np.maximum(*ends))

    def spread(self, values: Floats, dim: int) -> Floats:
        """Return the rows added up, each times its value."""
        return np.asarray(np.bincount(self.elements, self._coefficients * values[self._row_of_entry], dim), dtype=float)

    def _row_sums(self, entries: Floats) -> Floats:
        return np.bincount(self._row_of_entry, entries, self.size).astype(np.float64, copy=False)


NOTHING = Singles(NO_INDICES)


@lru_cache(maxsize=32)
def _plain_rows(count: int, length: int) -> tuple[Floats, Indices]:
    """Return the coefficients and the starts of so many sums of this length."""
    return np.ones(count * length), np.arange(count + 1) * length


@lru_cache(maxsize=64)
def _empty_matrix(rows: int, columns: int) -> csr_array[np.float64]:
    from scipy.sparse import csr_array

    return csr_array((rows, columns))


def stack(views: list[View]) -> Rows:
    """Return the rows of all these views, one after another."""
    parts = [view.compressed() for view in views]
    coefficients = np.concatenate([np.empty(0), *(part[0] for part in parts)])
    elements = np.concatenate([np.empty(0, dtype=np.int64), *(part[1] for part in parts)])
    lengths = np.concatenate([np.zeros(1, dtype=np.int64), *(np.diff(part[2]) for part in parts)])
    return Rows(coefficients, elements, np.cumsum(lengths))

"""Plain averages of a fixed list of feedback rows."""

from typing import Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.feedback.views import View
from cpmkit.core.observers import ObserverSet
from cpmkit.core.state import Format, Stateful

_Key = frozenset[tuple[int, float]]


class Tally(Stateful):
    """Counts and sums the values seen for each row of `stacked`, whoever asked for them. Equal rows share them."""

    _format = Format("tally", {"counts": "_counts", "sums": "_sums"})

    def __init__(self, stacked: View) -> None:
        self._slots: dict[_Key, int] = {}
        slots = [self._slots.setdefault(key, len(self._slots)) for key in _keys(stacked)]
        self._slot_of_row = np.array(slots, dtype=np.int64)
        self._repeats = np.bincount(self._slot_of_row)
        self._counts, self._sums = np.zeros(len(self._slots)), np.zeros(len(self._slots))

    def add(self, seen: View, values: Floats) -> None:
        """Record the values of those rows that are in the list."""
        for key, value in zip(_keys(seen), values.tolist(), strict=True):
            if (slot := self._slots.get(key)) is not None:
                self._counts[slot] += 1
                self._sums[slot] += value

    @property
    def counts(self) -> Floats:
        """How often each row was seen. Equal rows split their count."""
        return np.asarray((self._counts / self._repeats)[self._slot_of_row])

    def estimate(self, observers: ObserverSet, low: Floats, high: Floats, *, nonnegative: bool) -> Floats:
        """Invert the averages of the observers' rows. What they leave open stays in the middle of its range.

        With `nonnegative`, it moves instead, where it must, so that no outcome changes sign: sums stay as measured.
        """
        middle, counts = (low + high) / 2, self._counts[self._slot_of_row]
        expected = observers.stacked.apply(middle)
        averages = np.divide(self._sums[self._slot_of_row], counts, out=expected.copy(), where=counts > 0)
        estimate: Floats = middle + observers.inverse @ (averages - expected)
        signs = np.where(high > 0, 1.0, -1.0)
        if not nonnegative or observers.identifies_all or (signs * estimate).min() >= 0:
            return estimate
        from scipy.optimize import nnls

        return np.asarray(signs * nnls(observers.stacked.matrix(len(low)).toarray() * signs, averages)[0])

    def inherit(self, previous: Self, source: Indices) -> None:
        """Take over the rows that another problem had too. `source` has each element's old index, or -1."""
        for key, slot in self._slots.items():
            old = previous._slots.get(frozenset((int(source[element]), weight) for element, weight in key))
            if old is not None:
                self._counts[slot], self._sums[slot] = previous._counts[old], previous._sums[old]


def _keys(view: View) -> list[_Key]:
    return [frozenset(zip(elements.tolist(), weights.tolist(), strict=True)) for elements, weights in view.rows()]

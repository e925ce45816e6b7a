"""How likely each slot of a list is to be looked at."""

from typing import Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.feedback.clicks import PositionBias
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.state import Format, Stateful

# Until the data show it, attention falls with this power of the place. That guess counts for this many clicks a slot.
_FALL, _WEIGHT = 0.6, 10.0
_STEPS, _REFIT_GROWTH = 30, 1.1


class Positions(Stateful):
    """The given chances, or those that explain the values best as an item's appeal times its slot's chance.

    Attributes:
        chances: For each slot.
    """

    _format = Format("positions", {"chances": "chances", "table": "_table", "seen": "_seen", "due": "_due"})

    def __init__(self, feedback: PositionBias, dim: int, slots: int) -> None:
        self._learns = feedback.examination is None or feedback.hidden
        self._guess = (1.0 + np.arange(slots)) ** -_FALL
        self.chances: Floats = self._guess if self._learns else np.array(feedback.examination)
        check_size(dim * slots * self._learns, MAX_DENSE_CELLS, "pairs of item and slot", "Give the examination.")
        # For each item and slot, the number of values and their sum.
        self._table = np.zeros((2, dim if self._learns else 0, slots))
        self._seen = self._due = 0.0

    def note(self, elements: Indices, slots: Indices, values: Floats, counts: Floats | float) -> None:
        """Count values. A negative count takes one back."""
        if self._learns:
            self._table[0, elements, slots] += counts
            self._table[1, elements, slots] += counts * values
            self._seen += 1
            if self._seen > self._due:
                self._fit()

    def inherit(self, previous: Self, source: Indices) -> None:
        """Take over the counts of the items and slots that stay."""
        if self._learns and previous._learns:
            slots = min(len(self._guess), len(previous._guess))
            self._table[:, source >= 0, :slots] = previous._table[:, source[source >= 0], :slots]
            self._table[:, source < 0], self._seen = 0.0, previous._seen
            self._fit()

    def _fit(self) -> None:
        from scipy.optimize import isotonic_regression

        self._due, (shown, sums), chances = _REFIT_GROWTH * self._seen + 20, self._table, self._guess
        if sums.sum() <= 0:
            return
        for _ in range(_STEPS):
            usual = sums.sum() / (shown @ chances).sum()
            # Half a click's pull to the usual appeal keeps rare items from setting their slots' chances.
            expected = (sums.sum(axis=1) + 0.5) / (shown @ chances + 0.5 / usual) @ shown + _WEIGHT / self._guess
            chances = isotonic_regression((sums.sum(axis=0) + _WEIGHT) / expected, weights=expected, increasing=False).x
            chances = chances / chances[0]
        self.chances = chances

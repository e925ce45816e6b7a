"""What elements cost, where that is known only after they were used."""

from typing import Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import Format, Stateful

# A price is the mean of about this many of its latest bills, so it follows a change of tariff.
_BILLS_IN_A_MEAN = 200
# The cheapest action stays within reach until its bills have passed their share by this many rounds' worth.
_ROUNDS_OF_DOUBT = 20
_ARRAYS = ("hopes", "means", "bills", "unbilled", "charged")


class Meter(Stateful):
    """Estimates each element's spend, and remembers what was charged for the bills that are still to come.

    The arrays other than `hopes` have a last entry, at -1, for all the elements that have left.

    Attributes:
        hopes: The estimates, lowered while they rest on few bills, so that one dear call rules nothing out.
    """

    _format = Format("meter", {name: name for name in _ARRAYS})

    def __init__(self, first_guess: Floats) -> None:
        self.hopes, self.means = first_guess.copy(), np.append(first_guess, first_guess[0])
        self.bills, self.unbilled, self.charged = np.zeros((3, len(self.means)))

    def hopes_within(self, most: float, cheapest: Indices) -> Floats:
        """Return the hopes, with those of the cheapest action cut to fit into `most` if only a few dear bills bar it.

        Where nothing can be chosen, no further bill could put the estimates right.
        """
        total, bills = self.hopes[cheapest].sum(), self.bills[cheapest]
        if total <= most or self.means[cheapest] @ (bills / (bills + _ROUNDS_OF_DOUBT)) > most:
            return self.hopes
        hopes = self.hopes.copy()
        hopes[cheapest] *= most / total
        return hopes

    def charge(self, elements: Indices) -> float:
        """Return what a decision is expected to spend, and await its bill."""
        self.unbilled[elements] += 1
        self.charged[elements] += (expected := self.means[elements])
        return float(expected.sum())

    def release(self, elements: Indices) -> float:
        """Stop awaiting a bill, and return what was charged. Once all have come, all has been returned exactly."""
        released = 0.0
        for each in elements.tolist():
            if self.unbilled[each] < 1:
                released += self.means[each]
                continue
            released += (average := self.charged[each] / self.unbilled[each])
            self.unbilled[each] -= 1
            self.charged[each] -= average
        return float(released)

    def learn(self, elements: Indices, spent: Floats) -> None:
        """Take in a bill. A total is split in proportion to the estimates."""
        if len(spent) != len(elements):
            parts = self.means[elements] + 1e-300
            spent = spent.sum() * (parts / parts.sum())
        for each, amount in zip(elements.tolist(), spent.tolist(), strict=True):
            if each >= 0:
                self.bills[each] = bills = self.bills[each] + 1
                self.means[each] += (amount - self.means[each]) / min(bills, _BILLS_IN_A_MEAN)
                self.hopes[each] = self.means[each] * bills / (bills + 1)

    def inherit(self, previous: Self, source: Indices) -> None:
        """Go on from another problem's meter. `source` has each element's old index, or -1."""
        stay = np.flatnonzero(source >= 0)
        for name in _ARRAYS:
            getattr(self, name)[stay] = getattr(previous, name)[source[stay]]
        gone = np.setdiff1d(np.arange(len(previous.means)), source)
        self.unbilled[-1], self.charged[-1] = previous.unbilled[gone].sum(), previous.charged[gone].sum()

"""Steps in the recent single values, read without the filter: a fit may have put one down to drift or noise."""

import math
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.compression import selected
from cpmkit.beliefs.records import DATED, kernels
from cpmkit.core.arrays import Floats, Indices

# A step needs this many values on either side to be found, and this many of their standard deviations to be clear.
SIDE, _CLEAR = 4, 3.0
# A step is measured on this many values on either side, so that slow drift hardly enters.
_NEAR = 10
# The model's own figure gives way to one that is this many standard errors from it.
_REFUTING = 2.5


class Step(NamedTuple):
    """The round of a step's first value, and the means on either side."""

    round: float
    before: float
    after: float


class RecentValues:
    """The single values that have not been summarised, in order.

    Attributes:
        units: The element of each.
    """

    def __init__(self, belief: Belief) -> None:
        self._posterior, log = belief.posterior, belief.evidence.in_order()
        single = (np.diff(log.starts) == 1) & (log.units[log.starts[:-1]] < belief.dim)
        log = selected(log, np.flatnonzero(single & (log.rows["kind"] == DATED) & (log.loads[log.starts[:-1], 0] == 1)))
        self._rows, self.units, values = log.rows, log.units, log.rows["value"]
        self._rows["steady"], self._away = values, np.empty(len(values))
        kernels().residuals(self._posterior.filter.handle, log.handle, self._away)
        sums, counts = np.bincount(self.units, self._away), np.bincount(self.units)
        self._swings = self._away - (sums / np.maximum(counts, 1))[self.units]
        self._rounds = np.unique(self._rows["round"], return_inverse=True)[1]
        self._totals, self._counts = np.bincount(self._rounds, self._swings), np.bincount(self._rounds)

    def clearest_step(self, elements: Indices, level: float) -> Step | None:
        """Return the clearest step of these elements, if still values would show one with a chance below `level`."""
        from scipy.special import stdtr

        own, hardness = self._of(elements)
        if (size := len(own)) < 2 * SIDE:
            return None
        values = self._rows["value"][own] - hardness
        firsts, away = np.arange(SIDE, size - SIDE + 1), values - values.mean()
        explained = away.cumsum()[firsts - 1] ** 2 * size / (firsts * (size - firsts))
        first = firsts[explained.argmax()]
        noise = max((away @ away - explained.max()) / (size - 2), self._noise(own))
        step = np.median(values[first:]) - np.median(values[:first])
        if 2 * stdtr(size - 2, -math.sqrt(explained.max() / noise)) > level or step**2 < _CLEAR**2 * noise:
            return None
        steps = _own_steps(self.units[own], values, first)[0]
        if np.count_nonzero(steps / step > 0.5) < max(min(len(elements), 2), len(steps) * 0.75):
            return None
        return Step(self._rows["round"][own[first]], float(values[:first].mean()), float(values[first:].mean()))

    def corrected(self, elements: Indices, onset: float, size: float) -> tuple[float, float]:
        """Return the onset and size of a jump: as given, unless the values show a larger step about then.

        Drift can take over a part of a jump, and Page's test then dates the rest too early.
        """
        own, hardness = self._of(elements)
        rounds, values = self._rows["round"][own], self._away[own] - hardness
        found, most, given = (onset, size), 0.0, int(np.searchsorted(rounds, onset))
        for first in range(max(given, 1), min(given + _NEAR, len(own))):
            near = slice(start := max(first - _NEAR, 0), first + _NEAR)
            steps, weights = _own_steps(self.units[own[near]], values[near], first - start)
            if not len(steps):
                continue
            step, precision = float(np.average(steps, weights=weights)), weights.sum() / self._noise(own[near])
            if step / size > 1 and (step - size) ** 2 * precision > _REFUTING**2 and step**2 * precision > most:
                found, most = (rounds[first], step), step**2 * precision
        return found

    def _of(self, elements: Indices) -> tuple[Indices, Floats]:
        """Return the places of these elements' values, and how hard the round's others show it to have been for all."""
        own, motion = np.flatnonzero(np.isin(self.units, elements)), self._posterior.parameters.motion
        if not (motion.level or motion.shock):
            return own, np.zeros(len(own))
        at = self._rounds[own]
        others = self._counts[at] - np.bincount(at)[at]
        hardness = (self._totals[at] - np.bincount(at, self._swings[own])[at]) / np.maximum(others, 1)
        return own[others > 0], hardness[others > 0]

    def _noise(self, own: Indices) -> float:
        return float(self._posterior.parameters.noise * np.mean(1 / self._rows["precision"][own]))


def _own_steps(units: Indices, values: Floats, first: int) -> tuple[Floats, Floats]:
    """Return the step of each element that has values on both sides, and how many values' worth that is.

    A worker who was moved to harder tasks has not changed, so only the same pairs are compared.
    """
    early, late = units[:first], units[first:]
    sides = [(values[:first][early == each], values[first:][late == each]) for each in np.intersect1d(early, late)]
    steps = [after.mean() - before.mean() for before, after in sides]
    return np.array(steps), np.array([1 / (1 / len(before) + 1 / len(after)) for before, after in sides])

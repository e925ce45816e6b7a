"""Steps in the recent single values, read without the filter: a fit may have put one down to drift or noise."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.compression import selected
from cpmkit.beliefs.records import DATED
from cpmkit.core.arrays import Floats, Indices

# A step needs this many values on either side to be found, and this many of their standard deviations to be clear.
SIDE, _CLEAR = 4, 3.0
# A step is measured on so many values on either side that a median can pass over a wild one, and slow drift hardly
# enters.
_FEWEST, _NEAR = 3, 10
# The model's own figure gives way to one that is this many standard errors from it.
_REFUTING = 2.5


class Step(NamedTuple):
    """The round of a step's first value, and the means on either side."""

    round: float
    before: float
    after: float


class RecentValues:
    """The single values that have not been summarised, in order.

    Args:
        belief: Which has them.
        jumps: The elements, the onset and the size in spreads of each jump that is known already.

    Attributes:
        units: The element of each.
    """

    def __init__(self, belief: Belief, jumps: Iterable[tuple[Indices, float, float]]) -> None:
        self._posterior, log = belief.posterior, belief.evidence.in_order()
        single = (np.diff(log.starts) == 1) & (log.units[log.starts[:-1]] < belief.dim)
        log = selected(log, np.flatnonzero(single & (log.rows["kind"] == DATED) & (log.loads[log.starts[:-1], 0] == 1)))
        log.rows["steady"] = log.rows["value"]
        self._rows, self.units, self._away = log.rows, log.units, self._posterior.residuals(log)
        for elements, onset, size in jumps:
            moved = np.isin(self.units, elements) & (self._rows["round"] >= onset)
            self._away[moved] -= size * self._posterior.design.spread[self.units[moved]]
        sums, counts = np.bincount(self.units, self._away), np.bincount(self.units)
        self._swings = self._away - (sums / np.maximum(counts, 1))[self.units]
        self._rounds = np.unique(self._rows["round"], return_inverse=True)[1]
        self._totals, self._counts = np.bincount(self._rounds, self._swings), np.bincount(self._rounds)

    def clearest_step(self, elements: Indices, significance: float) -> Step | None:
        """Return the clearest step of these elements, if it passes a test at this level of significance."""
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
        if 2 * stdtr(size - 2, -math.sqrt(explained.max() / noise)) > significance or step**2 < _CLEAR**2 * noise:
            return None
        shown = [np.mean(late) - np.mean(early) for early, late in _on_both_sides(self.units[own], values, first)]
        if sum(each / step > 0.5 for each in shown) < max(min(len(elements), 2), len(shown) * 0.75):
            return None
        return Step(self._rows["round"][own[first]], float(values[:first].mean()), float(values[first:].mean()))

    def larger_step(self, elements: Indices, onset: float, size: float) -> Step | None:
        """Return a step that the values show about the time of this jump, if it is clearly the larger.

        Drift can take over a part of a jump, and Page's test then dates the rest too early.
        """
        own, hardness = self._of(elements)
        rounds = self._rows["round"][own]
        values = self._away[own] - hardness + size * (rounds >= onset)
        found, most, given = None, 0.0, int(np.searchsorted(rounds, onset))
        for first in range(max(given, 1), min(given + _NEAR, len(own))):
            near = slice(start := max(first - _NEAR, 0), first + _NEAR)
            sides = _on_both_sides(self.units[own[near]], values[near], first - start)
            counts = np.array([(len(early), len(late)) for early, late in sides]).reshape(-1, 2)
            if counts.sum(axis=0).min() < _FEWEST:
                continue
            # Medians, so that a wild value makes no step.
            moves = np.concatenate([late - np.median(early) for early, late in sides])
            step, precision = float(np.median(moves)), (1 / (1 / counts).sum(axis=1)).sum() / self._noise(own[near])
            # The means tell better where it is, since one value on the wrong side moves no median.
            fit = abs(sum(np.mean(late) - np.mean(early) for early, late in sides) / len(sides))
            fit = min(fit, abs(step)) ** 2 * precision
            if step / size > 1 and (step - size) ** 2 * precision > _REFUTING**2 and fit > most:
                before = float(np.median(self._rows["value"][own[start:first]]))
                found, most = Step(rounds[first], before, before + step), fit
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


def _on_both_sides(units: Indices, values: Floats, first: int) -> list[tuple[Floats, Floats]]:
    """Return the values before and from a place, of each element that has both.

    A worker who was moved to harder tasks has not changed, so only the same pairs are compared.
    """
    early, late = units[:first], units[first:]
    return [(values[:first][early == each], values[first:][late == each]) for each in np.intersect1d(early, late)]

"""Bounds that hold whatever the means are within their ranges.

The usual posterior expects an untried element to be like the tried ones. A promise cannot, since those were picked.
So here each estimate rests on its own data, and is allowed the whole error that its range leaves possible.
"""

from typing import TYPE_CHECKING

import numpy as np

from cpmkit.beliefs.running import Independent
from cpmkit.beliefs.tables import AVERAGE, COUNT, MEAN, REPORTS, SD
from cpmkit.core.arrays import Floats
from cpmkit.core.limits import check_size
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format, Stateful

if TYPE_CHECKING:
    from cpmkit.beliefs.belief import Belief

_MOST_SUMMED = 1200
# Noise that few values have shown may be this many values' worth larger.
_DOUBT = 8.0


class Bounds:
    """A ridge estimate of the losses, pulled to the middle of the ranges, with its worst bias and its variance.

    Args:
        belief: Gives the ranges.
        mean: The estimates.
        kept: Under sums, the matrix that gives what stays in them of the ranges' middle, in half ranges. Else None.
        errors: For each estimate, its worst bias and its variance.
    """

    def __init__(self, belief: "Belief", mean: Floats, kept: Floats | None, errors: Floats) -> None:
        self._belief, self.mean, self._kept, (self._bias, self._variance) = belief, mean, kept, errors

    def most(self, function: Floats, z: float) -> float:
        """Return what `function @ losses` is at most, `z` standard errors up."""
        if self._kept is None:
            bias, variance = np.abs(function) @ self._bias, (function * function) @ self._variance
        else:
            scaled = function * self._belief.assumed.span / 2
            left = self._kept @ scaled
            bias, variance = np.abs(left).sum(), max(left @ (scaled - left), 0.0)
        return float(function @ self.mean + bias + z * variance**0.5)

    def each(self, z: float) -> tuple[Floats, Floats]:
        """Return what each loss is at least and at most."""
        return self._ends(self.mean, self._bias + z * np.sqrt(self._variance))

    def within(self, situation: Situation, z: float) -> tuple[Floats, Floats, Floats] | None:
        """Return each loss's estimate, least and most under a round's context or features, or None without any."""
        belief, assumed = self._belief, self._belief.assumed
        if situation.context is not None:
            noise = np.maximum(belief.running.noise() / (assumed.width**2 + 1e-300), belief.running.level)
            mean, bias, variance = belief.responses.cautious(situation.context, noise)
            stretch = 1 + _DOUBT / max(float(np.maximum(belief.tally[REPORTS] - 1, 0).sum()), 0.5)
            radius = bias + z * np.sqrt(stretch * variance)
        elif situation.shift is not None:
            table = belief.running.marginals(situation.shift)
            mean, radius = (table[MEAN], z * table[SD]) if belief.fits else (assumed.sign * self.mean, assumed.span)
        else:
            return None
        return assumed.sign * mean, *self._ends(assumed.sign * mean, radius)

    def _ends(self, losses: Floats, radius: Floats) -> tuple[Floats, Floats]:
        assumed = self._belief.assumed
        least, most = (assumed.low, assumed.high) if assumed.sign > 0 else (-assumed.high, -assumed.low)
        lower, upper = losses - radius, losses + radius
        # A range that the estimate itself has passed is no bound.
        np.maximum(lower, least, out=lower, where=losses >= least)
        np.minimum(upper, most, out=upper, where=losses <= most)
        return lower, upper


class Caution(Stateful):
    """Gives the bounds. Those from sums take a matrix's inverse, and are renewed only with the belief's fit."""

    _format = Format("caution", {"mean": "_mean", "kept": "_kept", "errors": "_errors"})
    _keeps_shapes = False

    def __init__(self, belief: "Belief") -> None:
        self._belief, assumed = belief, belief.assumed
        self._summed = not isinstance(belief.running, Independent)
        if self._summed:
            check_size(belief.dim, _MOST_SUMMED, "elements under sums and a Baseline", "Report single outcomes.")
        self._middle, self._half = (assumed.low + assumed.high) / 2, assumed.span / 2
        self._mean, self._errors = np.zeros(0), np.zeros((2, 0))
        self._kept: Floats | None = None

    def __call__(self) -> Bounds:
        belief = self._belief
        if self._kept is not None:
            return Bounds(belief, self._mean, self._kept, self._errors)
        from cpmkit.beliefs.kernels import cautious

        noise = np.maximum(belief.running.noise(), belief.running.level * belief.assumed.width**2)
        table = cautious(belief.tally, noise, self._middle, self._half, _DOUBT)
        return Bounds(belief, belief.assumed.sign * table[0], None, table[1:])

    def renew(self, level: float) -> None:
        """Take in the sums so far, at this noise level. Those that involve anything but the elements are left out."""
        belief, half = self._belief, self._half
        if not self._summed:
            return
        matrix, tally = belief.sums.matrix(), belief.tally
        own = abs(matrix[:, belief.dim :]).sum(axis=1) == 0
        rows, values, precision = matrix[own][:, : belief.dim], belief.sums.values[own], belief.sums.precision[own]
        freedom = belief.sums.count + tally[REPORTS].sum()
        noise, single = level * (1 + _DOUBT / max(freedom, 0.5)), tally[COUNT] / (belief.assumed.width**2 + 1e-300)
        gram = ((rows.T * precision) @ rows).toarray() + np.diag(single)
        pulls = (precision * (values - rows @ self._middle)) @ rows + single * (tally[AVERAGE] - self._middle)
        self._kept = kept = np.linalg.inv(np.eye(belief.dim) + half[:, None] * gram * half / noise)
        self._mean = belief.assumed.sign * (self._middle + half * (kept @ (half * pulls / noise)))
        variance = half**2 * np.maximum(kept.diagonal() - (kept**2).sum(axis=1), 0.0)
        self._errors = np.array([half * np.abs(kept).sum(axis=1), variance])

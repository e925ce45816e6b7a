"""Bounds that hold whatever the means are within their ranges.

The usual posterior expects an untried element to be like the tried ones. A promise cannot, since those were picked.
So here each estimate rests on its own data, and is allowed the whole error that its range leaves possible.
"""

from dataclasses import replace

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.compression import by_row, selected
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.fit import MOST_TIED
from cpmkit.beliefs.model import Motion
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats
from cpmkit.core.limits import check_size
from cpmkit.core.situation import Situation
from cpmkit.core.state import State, Stateful

# Noise that few values have shown may be this many values' worth larger.
_DOUBT = 8.0


class CautiousBounds:
    """A ridge estimate of the losses, pulled to the middle of the ranges, with its worst bias and its variance."""

    def __init__(self, belief: Belief, ridge: Posterior | None) -> None:
        self._belief, self._ridge, assumed = belief, ridge, belief.assumed
        self._half = half = assumed.span / 2
        self._summed = belief.given(None, None, ridge) if ridge is not None and belief.sums else None
        if self._summed is not None:
            self.mean, (self._bias, self._variance) = assumed.sign * self._summed.mean, self._errors(self._summed)
            return
        tally, noise = belief.tally, _noise(belief) * assumed.width**2 + 1e-300
        kept = noise / (noise + tally["count"] * half**2)
        self.mean = assumed.sign * (kept * (assumed.low + half) + (1 - kept) * tally["average"])
        self._bias, self._variance = kept * half, kept * (1 - kept) * half**2

    def most(self, function: Floats, z: float) -> float:
        """Return what `function @ losses` is at most, `z` standard errors up."""
        if self._summed is None:
            bias, variance = np.abs(function) @ self._bias, (function * function) @ self._variance
        else:
            covariance = self._summed.covariance(function)
            left = covariance / (self._half + 1e-300)
            bias, variance = np.abs(left).sum(), np.maximum(function @ covariance - left @ left, 0.0)
        return float(function @ self.mean + bias + z * variance**0.5)

    def each(self, z: float) -> tuple[Floats, Floats]:
        """Return what each loss is at least and at most."""
        return self._ends(self.mean, self._bias + z * np.sqrt(self._variance))

    def within(self, situation: Situation, z: float) -> tuple[Floats, Floats, Floats] | None:
        """Return each loss's estimate, least and most under a round's context or features, or None without any."""
        belief, assumed = self._belief, self._belief.assumed
        if situation.context is None and situation.shift is None:
            return None
        ridge = self._ridge if situation.shift is None else belief.posterior if belief.fits else None
        if ridge is None or len(ridge.shape.columns) < len(belief.columns):
            mean, radius = assumed.low + self._half, assumed.span
        else:
            given = belief.given(situation.context, situation.shift, ridge)
            bias, variance = self._errors(given) if situation.shift is None else (0.0, given.table["lasting"])
            mean, radius = given.mean, bias + z * np.sqrt(variance)
            if situation.context is not None and not belief.columns.encode(situation.context)[1]:
                radius = radius + assumed.span
        return assumed.sign * mean, *self._ends(assumed.sign * mean, radius)

    def _errors(self, given: Predictive) -> tuple[Floats, Floats]:
        variance = given.sd() ** 2
        bias = np.sqrt(variance) if self._belief.sums else variance / (self._half + 1e-300)
        return bias, variance

    def _ends(self, losses: Floats, radius: Floats) -> tuple[Floats, Floats]:
        assumed = self._belief.assumed
        least, most = (assumed.low, assumed.high) if assumed.sign > 0 else (-assumed.high, -assumed.low)
        lower, upper = losses - radius, losses + radius
        # A range that the estimate itself has passed is no bound.
        np.maximum(lower, least, out=lower, where=losses >= least)
        np.minimum(upper, most, out=upper, where=losses <= most)
        return lower, upper


class Caution(Stateful):
    """Gives the bounds. Those under sums or contexts take the solver, and are renewed only with the belief's fit."""

    def __init__(self, belief: Belief) -> None:
        self._belief, assumed = belief, belief.assumed
        if belief.sums:
            check_size(belief.dim, MOST_TIED, "elements under sums and a Baseline", "Report single outcomes.")
        prior = (assumed.low + assumed.high) / 2, assumed.span / 2
        self._layout = Layout(replace(assumed, prior=prior, features=None, groupings=[], literal=True))
        self._ridge: Posterior | None = None

    def __call__(self) -> CautiousBounds:
        return CautiousBounds(self._belief, self._ridge)

    def renew(self) -> None:
        """Take in the rows so far. Those that involve anything but the elements are left out."""
        belief, fitted = self._belief, self._belief.running().posterior
        if not belief.sums and len(belief.columns) == 1:
            return
        shape = fitted.shape._replace(departed=0, tied=fitted.shape.tied[fitted.shape.tied < belief.dim], whole=True)
        parameters = replace(fitted.parameters, noise=_noise(belief), variances={}, motion=Motion())
        log = belief.evidence.in_order()
        self._ridge = Posterior(self._layout, shape, parameters, History())
        self._ridge.absorb(selected(log, np.flatnonzero(by_row(log, 1 * (log.units >= belief.dim)) == 0)))

    def snapshot(self) -> State:
        return {"ridge": self._ridge and self._ridge.to_state()}

    def restore(self, state: State) -> None:
        self._ridge = state["ridge"] and Posterior.from_state(self._layout, state["ridge"])


def _noise(belief: Belief) -> float:
    """Return the noise level, with all that moves, and more while few values have shown it."""
    posterior = belief.running().posterior
    repeats = float(posterior.filter.settings["seen"][0]) - np.count_nonzero(belief.tally["count"])
    return posterior.parameters.noise * posterior.parameters.movement * (1 + _DOUBT / max(repeats, 0.5))

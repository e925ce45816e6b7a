"""Bounds that hold whatever the means are within their ranges.

The usual posterior expects an untried element to be like the tried ones. A promise cannot, since those were picked.
So here each estimate rests on its own data, and is allowed the whole error that its range leaves possible.
"""

from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.compression import by_row, selected
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.fit import MOST_TIED
from cpmkit.beliefs.model import Motion
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.records import SUMMARY, RowArrays
from cpmkit.beliefs.residuals import unexplained
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats
from cpmkit.core.limits import check_size
from cpmkit.core.situation import Situation
from cpmkit.core.state import State, Stateful

# Noise that few values have shown may be this many values' worth larger.
_DOUBT = 8.0


class CautiousBounds:
    """Bounds on the losses from their plain averages or, under sums and contexts, from a ridge estimate.

    That is pulled to the middle of the ranges, so its worst bias is known.
    """

    def __init__(self, belief: Belief, ridge: Posterior | None, unseen: Floats, per_round: int) -> None:
        self._belief, self._ridge, self._unseen, self._kernels = belief, ridge, unseen, _kernels()
        self._width, fitted = belief.assumed.width, belief.running().posterior
        noise, motion = fitted.parameters.noise, fitted.parameters.motion
        together = per_round * (2 * motion.level_time if motion.level else 1.0)
        sizes = noise * motion.shock, noise * (motion.own + motion.groups), noise * motion.level
        self._moving = np.array([*sizes, motion.time, motion.level_time, together, belief.clock + 1])
        self._summed = belief.given(None, None, ridge) if ridge is not None and belief.sums else None
        if self._summed is None:
            self._table = unseen.copy()
            self._kernels.averages(self._table, belief.tally, self._width, belief.assumed.sign, _noise(belief, fitted))
        else:
            self._table = self._of_ridge(self._summed)
        self.mean: Floats = self._table[0]

    def most(self, function: Floats, z: float) -> float:
        """Return what `function @ losses` is at most, `z` standard errors up."""
        bias = variance = -1.0
        if self._summed is not None:
            covariance = self._summed.covariance(function)
            left = covariance / (self._belief.assumed.span / 2 + 1e-300)
            bias, variance = float(np.abs(left).sum()), max(float(function @ covariance - left @ left), 0.0)
        return float(self._kernels.most(self._table, self._width, self._moving, z, function, bias, variance))

    def each(self, z: float) -> tuple[Floats, Floats]:
        """Return what each loss is at least and at most."""
        return self._ends(self._table, z)

    def within(self, situation: Situation, z: float) -> tuple[Floats, Floats, Floats] | None:
        """Return each loss's estimate, least and most under a round's context or features, or None without any."""
        belief, context, shift, table = self._belief, situation.context, situation.shift, self._unseen
        if context is None and shift is None:
            return None
        ridge = self._ridge if shift is None else belief.posterior if belief.fits else None
        if ridge is not None and len(ridge.shape.columns) == len(belief.columns):
            given = belief.given(context, shift, ridge)
            table = self._of_ridge(given) if shift is None else self._tabled(given, 0.0, given.table["lasting"])
            if context is not None and not belief.columns.encode(context)[1]:
                table[self._kernels.BIAS] = belief.assumed.span
        return table[0], *self._ends(table, z)

    def _of_ridge(self, given: Predictive) -> Floats:
        variance, half = given.sd() ** 2, self._belief.assumed.span / 2 + 1e-300
        return self._tabled(given, np.sqrt(variance) if self._belief.sums else variance / half, variance)

    def _tabled(self, given: Predictive, bias: Floats | float, variance: Floats) -> Floats:
        belief, table = self._belief, self._unseen.copy()
        weight = np.minimum(variance / (given.table["noise"] + 1e-300), 1.0)
        weight = np.divide(1, belief.exposure, out=0 * weight, where=belief.exposure > 0) if belief.sums else weight
        rounds = np.minimum(weight * given.posterior.parameters.count, 1.0)
        table[:5] = np.broadcast_arrays(belief.assumed.sign * given.mean, bias, variance, weight, rounds)
        return table

    def _ends(self, table: Floats, z: float) -> tuple[Floats, Floats]:
        self._kernels.ends(table, self._width, self._moving, z, found := np.empty((2, len(self._width))))
        return found[0], found[1]


class Caution(Stateful):
    """Gives the bounds. Under sums or contexts they take the model's solver, with the ranges for a prior."""

    def __init__(self, belief: Belief, per_round: int) -> None:
        self._belief, self._per_round, assumed = belief, per_round, belief.assumed
        if belief.sums:
            check_size(belief.dim, MOST_TIED, "elements under sums and a Baseline", "Report single outcomes.")
        prior = (assumed.low + assumed.high) / 2, assumed.span / 2
        self._layout = Layout(replace(assumed, prior=prior, features=None, groupings=[], literal=True))
        self._ridge: Posterior | None = None
        # The numbers of summarised rows and of all rows, when the ridge estimate last took any in.
        self._taken: tuple[int, ...] = (0, 0)
        ends = np.sort([assumed.sign * assumed.low, assumed.sign * assumed.high], axis=0)
        self._unseen = np.vstack([ends.mean(axis=0), assumed.span / 2, np.zeros((3, belief.dim)), ends])

    def __call__(self) -> CautiousBounds:
        return CautiousBounds(self._belief, self._ridge, self._unseen, self._per_round)

    def keep_up(self, *, fitted: bool) -> None:
        """Take in the new rows, or all after a fit. Those that involve anything but the elements are left out."""
        belief, evidence = self._belief, self._belief.evidence
        if not belief.sums and len(belief.columns) == 1:
            return
        (summarised, taken), self._taken = self._taken, (evidence.summarised, evidence.size)
        if self._ridge is None or fitted or summarised != evidence.summarised or taken > evidence.size:
            log, earlier = self._of_elements(evidence.in_order()), self._ridge
            self._ridge = ridge = self._solved(log, noise := _noise(belief, belief.running().posterior))
            # The model leaves wild values out of its noise. Among near-perfect totals, each failure is one.
            recent = log.rows["kind"] != SUMMARY
            squares, freedom = log.rows["precision"][recent] @ unexplained(ridge, log)[recent] ** 2, recent.sum()
            before = earlier.parameters.noise if earlier and evidence.summarised else 0.0
            shown = (squares + _DOUBT * before) / (max(freedom - belief.dim, freedom / 2) + _DOUBT * bool(before) or 1)
            if shown > noise:
                self._ridge = self._solved(log, float(shown))
        elif taken < evidence.size:
            log = self._of_elements(selected(evidence.log, np.arange(taken, evidence.size)))
            self._ridge.follow(log, 0, len(log.rows), len(log.units))

    def snapshot(self) -> State:
        return {"ridge": self._ridge and self._ridge.to_state(), "taken": list(self._taken)}

    def restore(self, state: State) -> None:
        self._ridge = state["ridge"] and Posterior.from_state(self._layout, state["ridge"])
        self._taken = tuple(state["taken"])

    def _solved(self, log: RowArrays, noise: float) -> Posterior:
        like = self._belief.running().posterior
        shape = like.shape._replace(departed=0, tied=like.shape.tied[like.shape.tied < self._belief.dim], whole=True)
        parameters = replace(like.parameters, noise=noise, variances={}, motion=Motion())
        (ridge := Posterior(self._layout, shape, parameters, History())).absorb(log)
        return ridge

    def _of_elements(self, log: RowArrays) -> RowArrays:
        if log.units.max(initial=0) < self._belief.dim:
            return log
        return selected(log, np.flatnonzero(by_row(log, 1 * (log.units >= self._belief.dim)) == 0))


def _noise(belief: Belief, posterior: Posterior) -> float:
    """Return the noise level, with all that moves, and more while few values have shown it."""
    repeats = float(posterior.filter.settings["seen"][0]) - np.count_nonzero(belief.tally["count"])
    return posterior.parameters.noise * posterior.parameters.movement * (1 + _DOUBT / max(repeats, 0.5))


@cache
def _kernels() -> Any:
    return import_module("cpmkit.beliefs.caution_kernels")

"""Learns the noise and the model's variances from the data, by MacKay's iteration."""

import copy
from dataclasses import dataclass

import numpy as np

from cpmkit.beliefs.data import Data
from cpmkit.beliefs.systems import DenseSystem, SparseSystem, System
from cpmkit.beliefs.tables import (
    BAD_LUCK,
    CONTRADICTION,
    NOISE,
    PRIOR_MEAN,
    PRIOR_VARIANCE,
    SHARED_VARIANCE,
    TABLE_ROWS,
    USUAL_NOISE,
    WIDENED,
)
from cpmkit.core.arrays import Floats

_MOST_STEPS = 12
# Variances this close, as a ratio, give much the same posterior.
_SETTLED = 1.15
# A sum that is this many standard deviations worse than its fit shows that the tails are heavy.
_WILD_SUM = 4.0


@dataclass(frozen=True, eq=False)
class Levels:
    """The learnt sizes of things.

    Attributes:
        noise: The usual variance of an outcome, over its squared width.
        variances: Those that the model lists.
    """

    noise: float
    variances: Floats


class Fit:
    """The Gaussian posterior of the coordinates that the data involve, for given levels.

    Given the effects, an element's own values make it `base + kept * shared` with standard deviation `own`. That
    leaves a system in the effects and the tied residuals only.

    Args:
        data: The evidence.
        levels: The noise and the variances.
        is_dense: Whether to solve the system by factoring it.
        previous: An earlier step of the iteration, which says what each element's values are to be compared with.
    """

    def __init__(self, data: Data, levels: Levels, is_dense: bool, previous: "Fit | None" = None) -> None:
        from cpmkit.beliefs.kernels import shrink, weigh

        self.data, self.levels = data, levels
        assumed, model, tied = data.assumed, data.model, data.tied
        self.offset = data.offset if model.free_level is None else data.offset + data.centre * data.level
        self.residual = levels.variances[0] * data.spread2
        self.lumpiness = 0.0 if assumed.noise_known else data.jump / levels.noise

        table = np.empty((TABLE_ROWS, data.size))
        table[PRIOR_VARIANCE], table[USUAL_NOISE] = self.residual, levels.noise * data.width2 + 1e-300
        if previous is None:
            table[PRIOR_MEAN], table[SHARED_VARIANCE] = self.offset, data.variance * data.span**2
        else:
            table[PRIOR_MEAN], table[SHARED_VARIANCE] = previous.without_own()
        shrink(data.tally, table, np.arange(data.size), self.lumpiness, not assumed.literal, assumed.noise_known)
        self._widened, self.noise = table[WIDENED], table[NOISE]
        if previous is not None and len(tied) and not assumed.literal:
            self._widened[tied] = np.maximum(self._widened[tied], previous.widening_by_sums())

        weigh(data.tally, table, self.offset, weighed := np.empty((6, data.size)))
        self.kept, self.own, self.trust, self.weight, self.away, self.base = weighed

        kind = DenseSystem if is_dense else SparseSystem
        scale = np.sqrt(levels.variances)[model.blocks]
        self.system: System = kind(data, scale, self.weight, self.kept, self.own[tied], levels.noise)
        surprises = None if data.rows is None else data.values - data.rows @ self.base
        self.parameters = self.system.solve(self.system.pull(self.weight * self.away, surprises))
        self.effects = scale * self.parameters[: len(scale)]
        self.shared = data.design @ self.effects
        self.shared_variance = self.system.shared_variance(data.design)

    def at(self, levels: Levels) -> "Fit":
        """Return the posterior for other levels."""
        return Fit(self.data, levels, isinstance(self.system, DenseSystem), self)

    def mean(self) -> Floats:
        """Return each coordinate's posterior mean."""
        return np.asarray(self.base + self.system.lift(self.parameters))

    def without_own(self) -> tuple[Floats, Floats]:
        """Return what each element would be expected to be, and the variance of that, had its own values not come."""
        others = np.maximum(1 - self.weight * self.shared_variance, 1e-3)
        return self.offset + (self.shared - (1 - others) * self.away) / others, self.shared_variance / others

    def told_by_sums(self) -> tuple[Floats, Floats]:
        """Return, for each tied residual, how far off the sums alone put it, and the precision of that."""
        system = self.system
        explained = np.clip(1 - system.variances[system.shared :], 1e-9, 1 - 1e-12)
        variance = system.own**2 + 1e-300
        return system.own * self.parameters[system.shared :] / explained, explained / (1 - explained) / variance

    def widening_by_sums(self) -> Floats:
        """Return for each tied residual the least variance that the sums do not contradict."""
        away, precision = self.told_by_sums()
        return (away / CONTRADICTION) ** 2 - 1 / precision

    def evidence_on_variances(self) -> tuple[Floats, Floats]:
        """Return for each variance the squares of its effects, and how many of them the data have determined."""
        data, system, tied, count = self.data, self.system, self.data.tied, len(self.levels.variances)
        determined = np.maximum(1 - system.variances, 0)
        squares = np.bincount(data.model.blocks, self.effects**2, count).astype(np.float64)
        freedom = np.bincount(data.model.blocks, determined[: system.shared], count).astype(np.float64)
        own_share, counted = 1 - self.kept, self.trust * (data.spread2 > 0)
        residuals = own_share * (self.away - self.shared)
        own_freedom = own_share * np.maximum(1 - self.weight * self.shared_variance, 0)
        if len(tied):
            residuals[tied] += system.own * self.parameters[system.shared :]
            own_freedom[tied] += self.kept[tied] * determined[system.shared :]
            counted[tied] = np.minimum(counted[tied], self.residual[tied] / (self._widened[tied] + 1e-300))
        squares[0], freedom[0] = counted**2 @ (residuals**2 / (data.spread2 + 1e-300)), counted @ own_freedom
        return squares, freedom

    def evidence_on_noise(self) -> tuple[float, float]:
        """Return the squared residuals of the rows, and their degrees of freedom."""
        data, system = self.data, self.system
        if not data.rows_set_scale:
            return 0.0, 0.0
        determined = np.maximum(1 - system.variances, 0)
        by_rows = data.row_count / (data.row_count + np.count_nonzero(self.weight) + 1e-300)
        used = by_rows * determined[: system.shared].sum() + determined[system.shared :].sum()
        misfit = data.values - data.rows @ self.mean()
        return data.scatter + float(misfit @ misfit), max(data.row_count - float(used), 0.0)


def fit(data: Data, is_dense: bool, conviction: float = 1.0) -> Fit:
    """Return the posterior at the levels that best explain the data. It does not depend on their order.

    `conviction` scales the weight of what the model expects of each variance.
    """
    model = data.model
    stated = np.array([each.stated for each in model.variances])
    weight = np.array([each.weight for each in model.variances])
    expected = np.array([each.expected for each in model.variances])
    learnt = np.isfinite(weight)
    if not data.size:
        # Nothing is added to a user's prior until there are data.
        alone = stated & (expected == 1)
        return Fit(data, Levels(_noise(data, 0, 0), alone * 1.0 if alone.any() else _from_ranges(expected)), is_dense)
    expected = np.where(stated, expected, expected * data.variance)
    start = expected.copy()
    if model.free_level is None and (spread2 := data.spread2[: len(data.active)].sum()):
        # Coming from below, the data would look like so many outliers.
        off = data.centre**2 + data.varied * data.variance
        in_prior = (data.span**2).sum() / spread2
        start[:2] = np.where(learnt, np.maximum(expected, off * np.where(stated, in_prior, 1)), expected)[:2]
    weight = np.where(learnt, conviction * weight, 1.0)
    current = Fit(data, Levels(_noise(data, 0, 0), start), is_dense)
    for step in range(_MOST_STEPS):
        squares, freedom = current.evidence_on_variances()
        variances = np.where(learnt, (squares + weight * expected) / (freedom + weight), expected)
        levels, before = Levels(_noise(data, *current.evidence_on_noise()), variances), current.levels
        ratios = [*(levels.variances / before.variances).tolist(), levels.noise / before.noise]
        if step and min(ratios) > 1 / _SETTLED and max(ratios) < _SETTLED:
            break
        current = current.at(levels)
    return current


def forgiving(fitted: Fit) -> Fit | None:
    """Return the fit with each wild sum cut down to ordinary bad luck, or None if there is no such sum.

    One jam would otherwise be blamed on its elements for a long time. Sums that come again are averaged before this, so
    jams that recur still count in full.
    """
    data, sign, noise = fitted.data, fitted.data.assumed.sign, fitted.levels.noise
    if not data.rows_set_scale or data.assumed.literal or data.assumed.noise_known:
        return None
    misfit, freedom = sign * (data.values - data.rows @ fitted.mean()), fitted.evidence_on_noise()[1]
    if misfit.max() < _WILD_SUM * noise**0.5 or freedom < _MOST_STEPS:
        return None
    for _ in range(2):
        expected = data.values - sign * misfit
        for _ in range(_MOST_STEPS):
            kept = np.minimum(misfit, BAD_LUCK * (noise * freedom / data.row_count) ** 0.5)
            noise = _noise(data, data.scatter + float(kept @ kept), freedom)
        cut = copy.copy(data)
        cut.values = expected + sign * kept
        fitted = Fit(cut, Levels(noise, fitted.levels.variances), isinstance(fitted.system, DenseSystem))
        misfit = sign * (data.values - data.rows @ fitted.mean())
    return fitted


def _from_ranges(shares: Floats) -> Floats:
    return np.minimum(shares / 4, 1 / 12)


def _noise(data: Data, squares: float, freedom: float) -> float:
    """Pool the single values' noise with the rows'. Until they show it, all variation may be noise."""
    if data.assumed.noise_known:
        return 1.0
    squares, freedom = squares + data.within, freedom + data.freedom
    # That guess soon fades, or it would swamp a small noise. But values that have never varied may yet jump.
    guesses = 4 / (2 + freedom) if squares > 1e-24 * data.variance else 2.0
    return max((squares + guesses * data.variance) / (freedom + guesses), 1e-10 * data.variance)

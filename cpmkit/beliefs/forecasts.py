"""The figures that users are shown."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cpmkit.beliefs import model
from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.changes import doubt_of_jumps
from cpmkit.beliefs.identified import Identified
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.records import DATED, Records
from cpmkit.beliefs.residuals import SCORES, Residuals
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats
from cpmkit.core.context import Context
from cpmkit.core.decision import Estimate, Quantiles

# Own parts that may be this many times as varied as the data are all but free.
_UNPOOLED = 10.0
# A sceptic gives this share of the usual weight to what the model expects, and so believes in near ties.
_SCEPTICAL = 0.05
# Until about this many values have shown the noise, all their variation may as well lie between the elements.
_SHOWS_NOISE = 8
# A drift that is less likely than this is left out.
_NEGLIGIBLE = 0.01


class Forecasts:
    """What a belief says of the coming round, in this context and under these features. It changes nothing."""

    def __init__(self, belief: Belief, context: Context | None = None, shift: Matrix = None) -> None:
        self._belief, self._context, self._shift = belief, context, shift

    @cached_property
    def given(self) -> Predictive:
        """The distribution of the round's means, at the fitted variances."""
        return self._belief.given(self._context, self._shift)

    def measured(self, function: Floats) -> bool:
        """Return whether the data alone identify `function @ means`."""
        return self._identified.function(self.given.on_units(function))

    def of(self, function: Floats, *, faint_drift: bool = True) -> tuple[float, float]:
        """Return the mean of `function @ means`, and a variance that allows for the fit's own errors."""

        def figures(given: Predictive) -> tuple[float, float]:
            steady = max(given.variance(function) - function**2 @ given.table["jumps"], 0.0)
            return float(function @ given.mean), steady + doubt_of_jumps(given.posterior, function, given.now)

        mean, variance = self._allowing(figures, self.measured(function), faint_drift=faint_drift)
        variance, width = max(variance - self._fresh_drift(function), variance / 100), self._belief.assumed.width
        missed = self._residuals.missed
        mean += function @ (self._into_range + missed.mean * width)
        return float(mean), float(variance + missed.variance * (function @ width) ** 2)

    def lean(self, function: Floats, variance: float) -> float:
        """Return how far one more large value would move an estimate of this variance, and which way."""
        shares = function**2 * self.given.noise + 1e-300
        # A value's weight in the estimate, which is 1/n for an average.
        weight = min(variance / shares.sum(), np.average(1 / (1 + self._belief.exposure), weights=shares))
        # With long tails, the largest values are still to come: up to twice as large as those that were seen.
        return self._residuals.skew(function) * float(weight) * (1 + 4 * self.given.posterior.parameters.tails)

    def quantiles(self, function: Floats) -> Quantiles:
        """Return those of one round's payoff."""
        # The past errors that they rest on already show any drift that the fit has left out.
        mean, variance = self.of(function, faint_drift=False)
        table, noise = self.given.table, self.noise(function)
        tame = noise - function**2 @ table["wild_noise"] / self._residuals.count
        # Past rounds played elements that were known about as well as this. Any further doubt is normal.
        usual = min(max(variance - function**2 @ table["wild_variance"], 0.0), tame)
        centre = mean - function @ (table["wild"] + self._residuals.missed.mean * self._belief.assumed.width)
        found = centre + self._residuals.quantiles(self.given, function, (tame + usual) ** 0.5, (noise + usual) ** 0.5)
        middle = found[len(found) // 2]
        found = middle + np.sign(SCORES) * np.sqrt((found - middle) ** 2 + SCORES**2 * (variance - usual))
        return Quantiles(SCORES, found, whole=self._residuals.whole and bool((function == function.round()).all()))

    def noise(self, function: Floats) -> float:
        """Return the variance of `function @ outcomes` in one round about that mean, with the shock that they share."""
        posterior = self.given.posterior
        shock = posterior.parameters.motion.shock * posterior.parameters.noise
        shared = shock * (function @ self._belief.assumed.width) ** 2 + self._fresh_drift(function)
        return float(function**2 @ self.given.noise / self._residuals.count + shared)

    def freedom(self, measured: bool) -> float:
        """Return the degrees of freedom of the scale that a forecast rests on, for Student's t."""
        belief, assumed = self._belief, self._belief.assumed
        stated = assumed.literal or assumed.prior is not None or (measured and assumed.noise_known)
        if stated or not self.given.posterior.parameters.varied:
            return np.inf
        values = float(self.given.posterior.filter.settings["seen"][0])
        return max((values if measured else min(values, float(np.count_nonzero(belief.exposure)))) - 1, 1.0)

    def expected(self) -> Estimate:
        """Return each mean and its standard deviation under the model, whether or not it was measured."""
        mean, variance = self._allowing(
            lambda given: (given.mean, given.sd() ** 2), self._identified.outcomes(self._shift)
        )
        missed, width = self._residuals.missed, self._belief.assumed.width
        return Estimate(mean + self._into_range + missed.mean * width, np.sqrt(variance + missed.variance * width**2))

    def estimate(self) -> Estimate:
        """Return each mean and its standard error: NaN and infinity where the data alone do not identify it."""
        belief, assumed, known = self._belief, self._belief.assumed, self._identified.outcomes(self._shift)
        mean, sd = np.full(belief.dim, np.nan), np.full(belief.dim, np.inf)
        # What an element shares with others has no place in its own measurement.
        plain = (
            assumed.prior is None and assumed.features is None and (self._context is None or len(belief.columns) == 1)
        )
        if plain and not belief.evidence.has_sums:
            mean[known], sd[known] = assumed.low[known], 0.0
            tally = belief.tally[seen := belief.tally["count"] > 1e-9]
            noise = 1.0 if assumed.noise_known else _plain_noise(tally, assumed.width[seen])
            mean[seen], sd[seen] = tally["average"], assumed.width[seen] * np.sqrt(noise / tally["count"])
        elif known.any():
            posterior = belief.afresh()
            if plain and not assumed.literal:
                own = max(_UNPOOLED / belief.layout.own.size, posterior.parameters.variances.get("own", 1.0))
                posterior = belief.solved(posterior, {"own": own})
            given = belief.given(self._context, self._shift, posterior)
            mean[known], sd[known] = given.mean[known], given.sd()[known]
        return Estimate(mean, sd)

    def _allowing(
        self, figures: Callable[[Predictive], tuple[Any, Any]], measured: Any, *, faint_drift: bool = True
    ) -> tuple[Any, Any]:
        """Compare the posterior's means and variances with those at other variances that the data would also bear."""
        belief, (mean, variance) = self._belief, figures(self.given)
        if belief.assumed.literal or not belief.evidence.size:
            return mean + 0.0, variance

        def rival(name: str, posterior: Callable[[], Posterior]) -> tuple[Any, Any]:
            return figures(belief.given(self._context, self._shift, belief.remembered(name, posterior)))

        sceptical, generous = figures(self.sceptical), rival("generous", self._generous)
        variance = variance + self._unsure * np.maximum(generous[1] - variance, 0)
        if not np.all(measured) and belief.evidence.has_sums and belief.layout.free_level and belief.layout.watched > 1:
            variance = np.where(measured, variance, np.maximum(variance, rival("hidden", self._hidden)[1]))
        # How far the best-looking elements are pulled back differs between the rivals.
        centre, apart = (mean + sceptical[0]) / 2, ((sceptical[0] - mean) ** 2 + (generous[0] - mean) ** 2) / 2
        chance, drifting = belief.remembered("drifting", self._drifting) if faint_drift else (0.0, None)
        if chance > _NEGLIGIBLE:
            moved, wider = figures(belief.given(self._context, self._shift, drifting))
            centre = centre + chance * (moved - mean)
            apart = apart + chance * (np.maximum(wider - variance, 0) + (1 - chance) * (moved - mean) ** 2)
        return centre, variance + apart

    def _drifting(self) -> tuple[float, Posterior]:
        """Return the chance of a drift that the fit has left out, and the posterior under it.

        It may have been too faint to earn its place, or have shown only since the last fit. Beforehand it is as likely
        as not, since a forecast loses less by allowing for it in vain than a choice does.
        """
        from scipy.special import expit

        belief, posterior, rows = self._belief, self.given.posterior, self._belief.evidence.rows.rows
        fitted, rounds = posterior.parameters, rows["round"][rows["kind"] == DATED]
        if fitted.motion.own or belief.assumed.half_life or not (fitted.varied and len(rounds) and np.ptp(rounds)):
            return 0.0, posterior
        time = fitted.motion.time if fitted.motion.groups else float(np.ptp(rounds)) / 3
        drifting = belief.solved(posterior, {}, own=model.DRIFT_SIZE / fitted.count, time=time)
        gain = drifting.likelihood()[0] - belief.solved(posterior, {}).likelihood()[0]
        return float(expit(gain)), drifting

    @cached_property
    def sceptical(self) -> Predictive:
        """The distribution if the elements differ no more than the data insist."""
        posterior = self._belief.remembered("sceptical", lambda: self._belief.sceptical(_SCEPTICAL))
        return self._belief.given(self._context, self._shift, posterior)

    @cached_property
    def _unsure(self) -> float:
        """How little the values have shown the noise, from 0 to 1."""
        if self._belief.assumed.noise_known:
            return 0.0
        posterior = self.given.posterior
        repeats = posterior.filter.settings["seen"][0] - np.count_nonzero(self._belief.exposure)
        return float(_SHOWS_NOISE / (_SHOWS_NOISE + max(repeats, 0)))

    def _generous(self) -> Posterior:
        posterior, expected = self.given.posterior, self._belief.layout.own
        variances = {name: 2 * size for name, size in posterior.parameters.variances.items()}
        if not expected.stated:
            variances["own"] = max(variances.get("own", 2.0), self._unsure / expected.size)
        return self._belief.solved(posterior, variances)

    def _hidden(self) -> Posterior:
        """Return the posterior if groups' effects may be as large as the level. Totals can hide them altogether."""
        posterior, assumed, level = self.given.posterior, self._belief.assumed, float(self.given.mean.mean())
        room = min(abs(level), abs(level - assumed.low.mean()), abs(assumed.high.mean() - level)) / assumed.span.mean()
        variances = {
            block.name: max(
                posterior.parameters.variances.get(block.name, 1.0),
                room**2 / 3 / posterior.components[block.name].expected,
            )
            for block in posterior.layout.blocks
            if block.groups
        }
        return self._belief.solved(posterior, variances)

    @cached_property
    def _into_range(self) -> Floats:
        """What moves each mean into its range. Effects that add up may carry the best elements to its end, or past."""
        from scipy.special import erfcx

        belief, assumed, table = self._belief, self._belief.assumed, self.given.table
        if not assumed.strict or assumed.literal or belief.evidence.has_sums:
            return np.zeros(belief.dim)
        room = assumed.sign * (table["mean"] - (assumed.low if assumed.sign > 0 else assumed.high))
        sd = np.sqrt(table["lasting"]) + 1e-100
        # The mean of a normal distribution that is cut off there. Where the data say nothing, the prior stands.
        step = assumed.sign * sd * (2 / np.pi) ** 0.5 / erfcx(-room / sd / 2**0.5) * (belief.exposure > 0)
        return np.asarray(np.clip(table["mean"] + step * (1 - self._unsure), assumed.low, assumed.high) - table["mean"])

    @cached_property
    def _residuals(self) -> Residuals:
        return self._belief.remembered("residuals", lambda: Residuals(self._belief))

    def _fresh_drift(self, function: Floats) -> float:
        """Return the variance of what drift adds in the coming round itself, which is noise to a forecast."""
        posterior = self.given.posterior
        return posterior.fresh_drift(function * self._belief.assumed.width, self.given.table["noise"])

    @cached_property
    def _identified(self) -> Identified:
        return self._belief.remembered("identified", lambda: Identified(self._belief.layout, self._belief.evidence))


def _plain_noise(tally: Records, width: Floats) -> Floats:
    """Return each element's variance in widths, from its own values and the others'. Their order plays no part."""
    squares, freedom = tally["squares"] / (width**2 + 1e-300), np.maximum(tally["reports"] - 1, 0) * (width > 0)
    usual, each = 0.25, squares / np.maximum(freedom, 1)
    if (varied := each[each > 0]).size:
        tame = each <= 4 * model.WILD**2 * np.median(varied)
        usual = squares[tame].sum() / max(freedom[tame].sum(), 1)
    elif freedom.any():
        # Values that have never varied may yet do so.
        usual *= 4 / (4 + freedom.sum())
    elif np.ptp(averages := tally["average"][width > 0] / width[width > 0] if width.any() else [0]):
        usual = np.var(averages, ddof=1) * np.median(tally["count"])
    # A calm spell is weaker evidence than a lively one.
    pooled = np.where(each > usual, _SHOWS_NOISE / 2, 8 * _SHOWS_NOISE)
    return np.asarray((squares + pooled * usual) / (freedom + pooled))

"""What the Gaussian model leaves out, read from its errors on the recent values: wild values, skew and quantiles."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.changes import lasting_jumps, members
from cpmkit.beliefs.compression import by_row, selected
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.records import DATED, ROW, SUMMARY, Records, RowArrays
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Mask

# Quantiles are worked out at these normal scores. Beyond the second, a blend must not hide errors that did occur.
SCORES, _TAIL = np.linspace(-3.5, 3.5, 43), 2.0
# A past round's error counts half after this many rounds, and the normal distribution counts for this many rounds.
_HALF_LIFE, _NORMAL_ROUNDS = 50.0, 20.0
# The shares of a forecast's passing part that may carry over to a quantile. One that had a fifth more loss than the
# best has 1/e of its weight.
_CARRIED, _CHOOSINESS = np.linspace(0, 1, 5), 5.0
# A few wild values cannot show that they belong to some elements only.
_LEAST_SHARE = 0.25
# A wild value of up to this many typical ones is not absurd.
_MODEST = 10.0


class Missed(NamedTuple):
    """What the model's mean lacks for any outcome, in widths."""

    mean: float
    variance: float


class Residuals:
    """One more pass of the filter over the rows, since a saved belief keeps none of its judgements on them."""

    def __init__(self, belief: Belief) -> None:
        like, self._belief = belief.posterior, belief
        self._posterior = Posterior(belief.layout, like.shape, like.parameters, belief.evidence.history)
        self._posterior.absorb(log := belief.evidence.in_order())
        self._log = log = selected(log, np.flatnonzero(log.rows["kind"] != SUMMARY))
        self._widths = log.loads[:, 0] * self._posterior.design.width[log.units]
        self._table = belief.given(None, None, self._posterior).table
        self._still = self._before_jumps()
        self._excess = (log.rows["value"] - log.rows["steady"]) * (self._still & ~self._is_usual_sum())

    @cached_property
    def count(self) -> float:
        """How many outcomes a round's value usually averages."""
        counts = self._log.rows["count"][self._log.rows["kind"] == DATED]
        return max(float(np.median(counts)), 1.0) if len(counts) else 1.0

    @cached_property
    def whole(self) -> bool:
        """Whether the values have all been whole numbers, as with clicks."""
        values = self._log.rows["value"]
        return bool(len(values) and self.count == 1 and (values == values.round()).all())

    @cached_property
    def missed(self) -> Missed:
        """What wild values and a trend add."""
        return Missed(*np.add(self._unblamed(), self._lag()).tolist())

    def _lag(self) -> Missed:
        """Return how far a drifting level trails a trend, if the latest errors clearly lean one way."""
        log, posterior, dated = self._log, self._posterior, self._log.rows["kind"] == DATED
        if not (posterior.parameters.motion.level and dated.any()):
            return Missed(0.0, 0.0)
        errors = posterior.history(History()).errors.clip(-3, 3)
        weights = 0.5 ** (np.arange(len(errors))[::-1] / (_HALF_LIFE / 2))
        mean, variance = weights @ errors / weights.sum(), weights**2 @ errors**2 / weights.sum() ** 2
        rounds, widths = len(np.unique(log.rows["round"][dated])), by_row(log, self._widths)[dated].sum()
        unit = np.sqrt(rounds * (log.rows["noise"] * self._noisier)[dated].sum()) / (widths + 1e-300)
        clear = max(1 - 2 * variance / (mean**2 + 1e-300), 0.0)
        return Missed(clear * mean * unit, clear * variance * unit**2)

    def _unblamed(self) -> Missed:
        """Make up for wild sums that were blamed on nobody, and for calm elements that were only lucky."""
        log, rows, belief, watches = self._log, self._log.rows, self._belief, self._own_watches
        weights = rows["count"] * np.exp(-belief.assumed.fading * np.maximum(belief.clock - rows["round"], 0))
        visits = watches["visits"] @ self._posterior.design.width[watches["unit"].astype(np.int64)]
        if not visits:
            return Missed(0.0, 0.0)
        # A lone wild sum is in no element's mean, but may have been a jam.
        lone = weights * self._excess.clip(-self._modest, self._modest) * (self._shares == 0) * belief.sums / visits
        if not (excess := weights * self._excess * (self._shares > 0)).any():
            return Missed(0.0, float(lone @ lone))
        counted = (weights * self._still) @ by_row(log, log.loads[:, 0] * self._of_units(self._table["wild"]))
        mean = np.clip((total := excess.sum()) - counted, min(total, 0.0), max(total, 0.0))
        # An element's own wild values are uncertain each by itself. What it takes from the others' is so for all.
        return Missed(float(mean / visits), float(((self._shares * excess / visits) ** 2).sum() + lone @ lone))

    def skew(self, function: Floats) -> float:
        """Return how far, and which way, one large error moves a single round's `function @ outcomes`.

        That is the errors' third moment over their second. Other elements' count as far as they speak for these.
        """
        log, rows = self._log, self._log.rows
        # A row of elements that have left has no width.
        sizes, widths = by_row(log, np.abs(self._widths)) + 1e-300, function * self._belief.assumed.width
        own = by_row(log, self._widths * self._of_units(function))
        usual = widths @ np.abs(widths) / (np.abs(widths).sum() + 1e-300) * np.diff(log.starts)
        errors = rows["count"] * (rows["score"] * np.sqrt(rows["noise"] * self._noisier) + self._excess)
        # A lone wild value may be a jam that others can have too, or a slip. So they get room for a modest one.
        errors = np.where((own != 0) | (self._shares > 0), errors, errors.clip(-self._modest, self._modest))
        errors *= np.where(own != 0, own, usual * (sizes > 1e-200)) / sizes
        weights = errors**2 * np.where(own != 0, 1.0, np.maximum(self._shares, _LEAST_SHARE))
        return float(np.average(errors, weights=weights)) if weights.any() else 0.0

    def quantiles(self, given: Predictive, function: Floats, sd: float, normal_sd: float) -> Floats:
        """Return a round's payoff at each of `SCORES`, less its Gaussian mean.

        Past errors are scaled to `sd`. A drift that moves the mean may move the worst case by less, as when prices fall
        for a day, so this is a quantile regression on the forecast's passing part.
        """
        from scipy.special import ndtr

        wild = float(function @ given.table["wild"])
        missed = self.missed.mean * float(function @ self._belief.assumed.width)
        normal, errors = wild + missed + normal_sd * SCORES, sd * self._posterior.history(History()).errors
        if len(errors) < 2:
            return normal
        swings, carried, passing = errors, _CARRIED[-1:], 0.0
        if len(recent := self._swings[-len(errors) :]) >= min(len(errors), _HALF_LIFE) and given.shift is None:
            swings, errors, carried = recent * self._scale(given, function), errors[-len(recent) :], _CARRIED
            passing = float(function @ given.mean) - wild - self._lasting(given, function)
            # How far it carries over is known only where it has been before.
            passing = float(np.clip(passing, *np.quantile(swings - errors, [0.2, 0.8])))
        rivals = swings - carried[:, None] * (swings - errors)
        weights, chances = 0.5 ** (np.arange(len(errors))[::-1] / _HALF_LIFE), ndtr(SCORES)
        found = np.array([_weighted_quantiles(each, weights, normal_sd) for each in rivals])
        beyond = rivals[:, None] - found[:, :, None]
        losses = np.maximum(chances[:, None] * beyond, (chances[:, None] - 1) * beyond) @ weights + 1e-300
        trust = np.exp(-_CHOOSINESS * np.minimum(losses / losses.min(axis=0) - 1, 100))
        own = np.average(found - (1 - carried[:, None]) * passing, axis=0, weights=trust)
        blend = own + (normal - own) * _NORMAL_ROUNDS / (_NORMAL_ROUNDS + len(errors))
        return np.sort(np.where((np.abs(SCORES) > _TAIL) & (SCORES * (own - blend) > 0), own, blend))

    @cached_property
    def _shares(self) -> Floats:
        """How far each row speaks for the elements that it lacks, from 0 to 1. One absurd value does not."""
        pooled, squares = float(self._posterior.filter.settings["pool_weight"][0]), self._excess**2
        visits = self._own_watches["visits"].sum() / max(len(self._own_watches), 1)
        share = 1.0 if self._belief.sums else max(pooled / (pooled + visits + 1e-300), _LEAST_SHARE)
        return np.asarray(share * (squares <= 0.9 * squares.sum()))

    @cached_property
    def _modest(self) -> float:
        rows = self._log.rows
        return _MODEST * float(np.median(np.abs(rows["value"] * rows["count"]))) if len(rows) else 0.0

    @cached_property
    def _own_watches(self) -> Records:
        return self._posterior.watches[self._posterior.watches["unit"] >= 0]

    @cached_property
    def _swings(self) -> Floats:
        """How far each round's total lay from the parts that stay, in units of its noise."""
        log, posterior = self._log, self._posterior
        if not (dated := log.rows["kind"] == DATED).any():
            return np.zeros(0)
        away = unexplained(self._posterior, log) + log.rows["value"] - log.rows["steady"]
        columns, pooling = posterior.filter.columns, posterior.filter.settings["pooling"][0]
        by_category = np.where(columns["category"], (columns["squares"] + pooling) / (columns["freedom"] + pooling), 1)
        noise = posterior.parameters.noise * self._noisier / log.rows["precision"]
        noise *= np.where(log.loads[log.starts[:-1]] != 0, by_category, 1.0).prod(axis=1)
        firsts = np.flatnonzero(np.diff(log.rows["round"][dated], prepend=-np.inf))
        parts = away, noise, by_row(log, self._widths), by_row(log, self._widths**2)
        away, noise, width, squares = (np.add.reduceat(each[dated], firsts) for each in parts)
        return np.asarray(away / np.sqrt(noise + self._moving(width, squares)))

    def _scale(self, given: Predictive, function: Floats) -> float:
        """Return the unit of `_swings` for the coming round."""
        widths = function * self._belief.assumed.width
        return float(
            np.sqrt(function**2 @ given.table["noise"] / self.count + self._moving(widths.sum(), widths @ widths))
        )

    def _moving(self, width: Floats, squares: Floats) -> Floats:
        """Return the variance that shocks and drifts give a total, from the sum of its widths and of their squares."""
        noise, motion = self._posterior.parameters.noise, self._posterior.parameters.motion
        return noise * ((motion.shock + motion.level) * width**2 + (motion.own + motion.groups) * squares)

    def _lasting(self, given: Predictive, function: Floats) -> float:
        units = np.flatnonzero(function)
        loads = np.outer(function[units], given.context)
        return -float(
            unexplained(self._posterior, RowArrays(np.zeros(1, ROW), np.array([0, len(units)]), units, loads))[0]
        )

    @cached_property
    def _noisier(self) -> Floats:
        """How many times the usual noise each row has."""
        ratios = np.append(1.0, self._posterior.noise_ratios)[self._posterior.filter.slot[self._log.units]]
        shares = self._widths**2 + 1e-300
        return np.asarray(by_row(self._log, ratios * shares) / by_row(self._log, shares))

    def _of_units(self, of_elements: Floats) -> Floats:
        return np.append(of_elements, 0.0)[np.minimum(self._log.units, len(of_elements))]

    def _is_usual_sum(self) -> Mask:
        """Return the sums that are nearer to the usual than was expected. It was an earlier one that was wild."""
        log, design, rows = self._log, self._posterior.design, self._log.rows
        usual = design.offset + design.level * self._posterior.parameters.centre
        usual = by_row(log, log.loads[:, 0] * usual[log.units])
        return np.asarray((np.diff(log.starts) > 1) & (np.abs(rows["value"] - usual) < np.abs(rows["steady"] - usual)))

    def _before_jumps(self) -> Mask:
        """Return the rows from before any jump that still counts, or that lasted, in any of their parts."""
        posterior, log = self._posterior, self._log
        watches, since = posterior.watches, np.full(len(posterior.design.offset), np.inf)
        holds = (watches["chance"] > 0.5) & (watches["sightings"] > 1)
        onsets = dict(watches[["unit", "onset"]][holds].tolist())
        onsets |= dict.fromkeys(watches["unit"][watches["earlier_jumps"] != 0].tolist(), -np.inf)
        for unit, onset in [*onsets.items(), *((each.unit, each.round) for each in lasting_jumps(posterior))]:
            elements = members(posterior, int(unit))
            since[elements] = np.minimum(since[elements], onset)
        return np.asarray(by_row(log, 1 * (np.repeat(log.rows["round"], np.diff(log.starts)) >= since[log.units])) == 0)


def unexplained(posterior: Posterior, log: RowArrays) -> Floats:
    """Return each row's steady value, less the offsets and the parts that stay."""
    return np.asarray(posterior.residuals(log) - by_row(log, log.loads[:, 0] * posterior.design.offset[log.units]))


def _weighted_quantiles(values: Floats, weights: Floats, sd: float) -> Floats:
    """Return the quantiles at `SCORES`. Past the values that were seen, they go on as normal ones of this `sd`."""
    from scipy.special import ndtri

    order = values.argsort()
    # A new value falls into any of the gaps between the old ones, or beyond them.
    scores = ndtri(
        (np.cumsum(weights[order]) + (weights.mean() - weights[order]) / 2) / (weights.sum() + weights.mean())
    )
    return np.asarray(np.interp(SCORES, scores, values[order]) + sd * (SCORES - SCORES.clip(scores[0], scores[-1])))

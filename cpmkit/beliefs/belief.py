"""What stochastic learners believe about the mean outcomes: a Gaussian, in the user's units."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from cpmkit.beliefs import rows as row_algebra
from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.beliefs.caution import Caution
from cpmkit.beliefs.contexts.figures import Given
from cpmkit.beliefs.contexts.fitting import Fit, Variances
from cpmkit.beliefs.contexts.responses import Responses
from cpmkit.beliefs.data import Data
from cpmkit.beliefs.fitting import fit
from cpmkit.beliefs.forecasts import Forecasts
from cpmkit.beliefs.identified import Identified
from cpmkit.beliefs.inheritance import inherit
from cpmkit.beliefs.model import build_model
from cpmkit.beliefs.posterior import Posterior, in_context
from cpmkit.beliefs.running import Evidence, Follower, Independent, Joint, Running, Solved, on_coordinates
from cpmkit.beliefs.sums import Sums
from cpmkit.beliefs.tables import AVERAGE, COUNT, REPORTS, SQUARES, TALLY_ROWS
from cpmkit.beliefs.upgrades import from_three_kinds
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.context import Context
from cpmkit.core.decision import Estimate
from cpmkit.core.feedback.views import Rows, Singles, View
from cpmkit.core.state import Format, State, Stateful

Derived = TypeVar("Derived")

MOST_DENSE = 1200
# More shared effects than this are quicker to solve for than to factor, unless sums need the factor anyway.
_MOST_FACTORED_EFFECTS = 300
# Residuals that may be this many times as varied as the data are all but free.
_UNPOOLED = 10
# The data grow by these factors between fits: at first, and once elements have this many values each.
_REFIT_GROWTH, _LATE_GROWTH, _SETTLED = 1.4, 2.0, 40
# A fit costs several rounds of so large a problem, which must therefore wait as many.
_ELEMENTS_PER_WAIT = 250_000
_REFITS_PER_HALF_LIFE = 8
# Reported figures allow for responses with this many times the variance that they seem to have.
_GENEROUS = 2.0


class Doubt(NamedTuple):
    """How much less than the fit the running posterior is to presume.

    Attributes:
        widening: Multiplies the variance between elements, so that each is pulled less towards the others.
        rows: Until about this many values have come, their noise may be as large as all their variation.
    """

    widening: float = 1.0
    rows: float = 0.0


class Belief(Stateful):
    """The evidence so far, and what follows from it under the hierarchical model.

    The evidence is a weighted sum over observations, so their order does not matter. Queries fit the model afresh,
    and change nothing. For a round's decision call `prepare` and consult `running`, which is fitted again only when
    the data have grown or aged. Everywhere, `shift` is how far a round's features are from the usual ones.

    Args:
        assumed: What is taken as given.
        singles: Whether rounds mostly show single outcomes.

    Attributes:
        clock: The current round, from which ages are counted.
        tally: Each element's single values.
        sums: All other evidence.
        fits: How often `running` has been fitted.
        fitted_at: The clock at the last fit of `running`.
        information: At the last fit, how many times over the data would pin down the differences between elements.
        stakes: At the last fit, the typical difference between two elements' means.
        responses: How the means move with a round's context.
        caution: Bounds for a promise, if a learner has asked for them.
    """

    _format = Format(
        "belief",
        {
            "clock": "clock",
            "tally": "tally",
            "sums": "sums",
            "running": "running",
            "information": "information",
            "rows_to_refit": "_rows_to_refit",
            "fits": "fits",
            "fitted_at": "fitted_at",
            "responses": "responses",
            "stakes": "stakes",
            "caution": "caution",
        },
        from_three_kinds,
        lambda state: state | {"responses": None, "stakes": 0.0, "caution": None},
    )

    def __init__(self, assumed: Assumptions, *, singles: bool) -> None:
        self.assumed, self.model, self.dim = assumed, build_model(assumed), len(assumed.width)
        self.tally = np.zeros((TALLY_ROWS, self.dim))
        self.sums = Sums(assumed.width**2, len(self.model.offset) - self.dim)
        self.clock = self.fitted_at = self.fits = 0
        self.information = self._rows_to_refit = self.stakes = 0.0
        # Without residuals, a single value is evidence on the weights, like any other row.
        self._tallies = bool(self.model.spread.any())
        weights = 0 if assumed.features is None else assumed.features.shape[1]
        self._groups = self.model.design.shape[1] - weights if self._tallies else 0
        fits = np.count_nonzero(self.model.spread) <= MOST_DENSE and self._groups <= 2 * MOST_DENSE
        kind = Independent if singles and self._tallies else Joint if fits else Solved
        self.running: Follower = kind(self._evidence)
        self.caution: Caution | None = None
        self.responses = Responses(self._evidence, singles=singles)

    @property
    def exposure(self) -> Floats:
        """For each outcome, the weighted number of observations that involved it."""
        return np.asarray(self.tally[COUNT] + self.sums.exposure)

    def untried(self) -> Mask | None:
        """Return which outcomes no observation has involved, or None if there are none."""
        if not self._all_tried:
            untried: Mask = (self.tally[COUNT] if not len(self.sums) else self.exposure) <= 0
            if np.count_nonzero(untried):
                return untried
            self._all_tried = self.assumed.half_life is None
        return None

    # Learning.

    def absorb(
        self,
        view: View,
        values: Floats,
        when: int | Indices | None = None,
        counts: Floats | None = None,
        shift: Matrix = None,
        context: Context | None = None,
        weight: float = 1.0,
    ) -> None:
        """Learn from round `when` (by default, now), seen through `view`. Each value averages `counts` outcomes.

        A `weight` of -1 takes single values back.
        """
        fresher = 1.0
        if self.assumed.half_life is not None:
            # The running posterior is as of its last fit, when these values would have counted for more.
            weight, fresher = weight * self._weight_of(when), 1 / max(self._weight_of(self.fitted_at), 0.5)
        if (context is not None or self.responses.active) and shift is None:
            self.respond(view, values, counts, weight, context, self.running.noise())
        self._rows_to_refit -= view.size
        self._all_tried = self._all_tried and weight > 0
        if type(view) is Singles and shift is None and self._tallies:
            if counts is None:
                self._kernels.add(self.tally, view.elements, values, weight)
            else:
                self._kernels.add_weighted(self.tally, view.elements, values, np.full(view.size, weight), counts)
            if self.fits:
                self.running.follow_tally(view.elements, values, fresher * weight * (1 if counts is None else counts))
        else:
            rows, values, precision = row_algebra.independent_rows(view, values, counts, self.assumed)
            self._add_rows(rows := row_algebra.with_weights(rows, shift, self.dim), values, weight * precision, weight)
            if self.fits and rows.size:
                self.running.follow(rows, values, fresher * weight * precision)
        self._derived = None

    def absorb_log(
        self,
        view: View,
        values: Floats,
        weights: Floats,
        counts: Floats,
        shift: Matrix = None,
        context: Context | None = None,
    ) -> None:
        """Learn from rows that each saw a round of their own, and have these weights for their ages."""
        coefficients, elements, starts = view.compressed()
        if (context is not None or self.responses.active) and shift is None:
            self._admit(context, sums=len(elements) > view.size)
            precision = weights * counts * row_algebra.precisions(view, self.assumed)
            # The next fit cannot wait, so nothing need be followed.
            self.responses.stale = True
            self.responses.add(view, values, precision, weights, context)
        single = (np.diff(starts) == 1) & (shift is None and self._tallies)
        single[single] = coefficients[starts[:-1][single]] == 1
        self._kernels.add_weighted(
            self.tally, elements[starts[:-1][single]], values[single], weights[single], counts[single]
        )
        if not single.all():
            rows, rest = Rows(coefficients, elements, starts).select(~single), ~single
            precision = (weights * counts)[rest] * row_algebra.precisions(rows, self.assumed)
            self._add_rows(row_algebra.with_weights(rows, shift, self.dim), values[rest], precision, weights[rest])
        # A log is not followed row by row, so the next fit cannot wait.
        self._rows_to_refit, self.information, self._derived = 0.0, 0.0, None

    def inherit(self, previous: Self, source: Indices) -> None:
        """Take over the evidence about another problem. `source` has each outcome's old index, or -1."""
        inherit(self._evidence, previous._evidence, lambda: previous.posterior, source)
        self.responses.inherit(previous.responses, lambda: previous.posterior, source)
        self.clock, self._rows_to_refit, self._derived = previous.clock, 0.0, None

    def advance(self, now: int) -> None:
        """Let the evidence age until round `now`."""
        if now > self.clock:
            if self.assumed.half_life is not None:
                factor = 0.5 ** ((now - self.clock) / self.assumed.half_life)
                self.tally[[COUNT, REPORTS, SQUARES]] *= factor
                self.sums.fade(factor)
                self.running.aged()
                self.responses.fade(factor)
                self._derived = None
            self.clock = now

    def prepare(self, doubt: Callable[["Belief"], Doubt] = lambda _: Doubt(), context: Context | None = None) -> bool:
        """Fit `running` again if that is due, and return whether it was. `doubt` may consult `information`.

        With a context, `running_in` then covers it.
        """
        if context is None:
            return self._refit(doubt)
        self.responses.admit(context, lambda: self.posterior)
        if self.responses.stale and self._derived:
            # Its columns may have changed.
            self._derived.pop("_responded", None)
        due = self._refit(doubt)
        self.responses.moved_on()
        if self.responses.stale:
            self.responses.refit(self.posterior, doubt(self).widening)
        return due

    def _refit(self, doubt: Callable[["Belief"], Doubt]) -> bool:
        half_life = self.assumed.half_life
        if self._rows_to_refit > 0 and (
            half_life is None or (self.clock - self.fitted_at) * _REFITS_PER_HALF_LIFE < half_life
        ):
            return False
        if self.information and self.clock - self.fitted_at < self.dim // _ELEMENTS_PER_WAIT:
            return False
        posterior = self.posterior
        fitted, rows = posterior.fit, float(self.tally[REPORTS].sum() + self.sums.count)
        self.information, self.fitted_at, self.fits = posterior.information(), self.clock, self.fits + 1
        widening, doubted = doubt(self)
        least = fitted.data.variance * doubted / (doubted + rows + 1e-300)
        if least > fitted.levels.noise and not self.assumed.noise_known:
            posterior = posterior.with_levels(noise=least)
        self.running.restart(posterior, widening)
        self.responses.outdated()
        if self.caution is not None:
            self.caution.renew(posterior.levels.noise)
        self.stakes = float(np.sqrt(posterior.mean[: self.dim].var() + (posterior.own[: self.dim] ** 2).mean()))
        growth = _REFIT_GROWTH if rows < _SETTLED * self.dim or self.information < _SETTLED else _LATE_GROWTH
        self._rows_to_refit, self._derived = max((growth - 1) * rows, 1.0), None
        return True

    def running_in(self, context: Context) -> Running:
        """Return the running posterior for a round with this context."""
        return self.responses.running(self.running, context)

    # Queries.

    def given(self, context: Context | None) -> "Belief | Given":
        """Return what answers queries about a round with this context. Without any, contexts are averaged over."""
        if context is None or not self.responses.active:
            return self
        vector, covered = self.responses.vector_of(context)
        return Given(self, *(self._remembered(self._responded) if covered else self._responded(context)), vector)

    @property
    def posterior(self) -> Posterior:
        """The posterior at the levels that best explain all the evidence."""
        return self._remembered(self._fitted)

    @property
    def forecasts(self) -> Forecasts:
        """The figures to report."""
        return self._remembered(self._compared)

    def mean(self, shift: Matrix = None) -> Floats:
        """Return the posterior mean."""
        return in_context(self.posterior.mean, self.dim, shift).copy()

    def sample(self, rng: np.random.Generator, count: int, shift: Matrix = None) -> Floats:
        """Return `count` posterior draws, one a row."""
        posterior = self.posterior
        return np.array([in_context(posterior.mean + posterior.deviation(rng), self.dim, shift) for _ in range(count)])

    def covariance(self, function: Floats, shift: Matrix = None) -> Floats:
        """Return each mean's posterior covariance with `function @ means`."""
        whole = on_coordinates(function, len(self.model.offset), shift)
        return in_context(self.posterior.covariance(whole), self.dim, shift)

    def variance(self, function: Floats, shift: Matrix = None) -> float:
        """Return the posterior variance of `function @ means`."""
        return max(float(function @ self.covariance(function, shift)), 0.0)

    def forecast(self, function: Floats, measured: bool, shift: Matrix = None) -> tuple[float, float]:
        """Return `function @ means` as it is to be reported, and a variance that allows for the fit's own errors."""
        return self.forecasts.of(on_coordinates(function, len(self.model.offset), shift), measured)

    def noise(self) -> Floats:
        """Return the variance of each outcome about its mean."""
        return self.posterior.noise

    def measured(self, function: Floats, shift: Matrix = None) -> bool:
        """Return whether the data alone identify `function @ means`."""
        return self._identified.function(on_coordinates(function, len(self.model.offset), shift))

    def expected(self, shift: Matrix = None) -> Estimate:
        """Return each mean and its standard deviation under the model, whether or not it was measured."""
        return self.forecasts.of_each(self._identified.outcomes(shift), shift)

    def estimate(self, shift: Matrix = None) -> Estimate:
        """Return each mean and its standard error: NaN and infinity where the data alone do not identify it."""
        known = self._identified.outcomes(shift)
        mean, sd = np.full(self.dim, np.nan), np.full(self.dim, np.inf)
        # What an element shares with others has no place in its own measurement.
        plain = self.assumed.prior is None and self.assumed.features is None
        if plain and not len(self.sums):
            seen = self.tally[COUNT] > 1e-9
            mean[known], sd[known] = self.assumed.low[known], 0.0
            mean[seen], sd[seen] = self.tally[AVERAGE, seen], np.sqrt(self.noise()[seen] / self.tally[COUNT, seen])
        elif known.any():
            posterior = self.posterior
            if plain and not self.assumed.literal:
                largest = max(posterior.levels.variances[0], posterior.fit.data.variance)
                posterior = posterior.with_levels(residuals=_UNPOOLED * largest)
            mean[known], sd[known] = in_context(posterior.mean, self.dim, shift)[known], posterior.sd(shift)[known]
        return Estimate(mean, sd)

    # Bookkeeping.

    _derived: dict[str, Any] | None = None
    _all_tried = False

    @property
    def _evidence(self) -> Evidence:
        return Evidence(self.assumed, self.model, self.tally, self.sums)

    @property
    def _identified(self) -> Identified:
        return self._remembered(self._searched)

    def _remembered(self, compute: Callable[[], Derived]) -> Derived:
        """Compute something once for each state of the evidence."""
        if self._derived is None:
            self._derived = {}
        if compute.__name__ not in self._derived:
            self._derived[compute.__name__] = compute()
        return cast("Derived", self._derived[compute.__name__])

    def _fitted(self) -> Posterior:
        data = Data(*self._evidence)
        few = len(data.tied) <= MOST_DENSE and self._groups <= _MOST_FACTORED_EFFECTS + len(data.tied)
        return Posterior(fit(data, few or isinstance(self.running, Joint)))

    def _responded(self, context: Context | None = None) -> tuple[Fit, Fit]:
        found = self.responses.fitted(self.posterior, context)
        own, shared, noise = found.variances
        return found, Fit(found.regression, Variances(_GENEROUS * own, _GENEROUS * shared, noise))

    def _admit(self, context: Context | None, *, sums: bool) -> None:
        if context is not None:
            self.responses.check(context, sums=sums)
            self.responses.admit(context, lambda: self.posterior, sums=sums)

    def respond(
        self, view: View, values: Floats, counts: Floats | None, weight: float, context: Context | None, noise: Floats
    ) -> None:
        """Do the responses' part of `absorb`. `noise` is the running posterior's, before these values."""
        quick = type(view) is Singles and counts is None and context is not None
        if quick and self.responses.add_singles(view.elements, values, weight, context, noise):  # type: ignore[arg-type]
            return
        view, values, precision = row_algebra.independent_rows(view, values, counts, self.assumed)
        self._admit(context, sums=len(view.elements) > view.size)
        self.responses.add(view, values, weight * precision, np.full(view.size, weight), context)

    def _compared(self) -> Forecasts:
        return Forecasts(self.posterior)

    def _searched(self) -> Identified:
        return Identified(self.assumed, self.model, self.tally[COUNT] > 1e-9, self.sums)

    def _add_rows(self, rows: Rows, values: Floats, precision: Floats, weights: Floats | float) -> None:
        coefficients, columns, starts = rows.compressed()
        lengths, outcomes = starts[1:] - starts[:-1], columns < self.dim
        each = weights if isinstance(weights, float) else np.repeat(weights, lengths)[outcomes]
        np.add.at(self.sums.exposure, columns[outcomes], each)
        self.sums.count += float(((precision > 0) * weights).sum())
        self.sums.add(coefficients, columns, lengths, values, precision)

    def _weight_of(self, when: Any) -> float:
        assert self.assumed.half_life is not None
        return 1.0 if when is None else float(0.5 ** (max(self.clock - when, 0) / self.assumed.half_life))

    @cached_property
    def _kernels(self) -> Any:
        from cpmkit.beliefs import kernels

        return kernels

    def restore(self, state: State) -> None:
        tally = self.tally
        # The first format kept its evidence relative to the assumptions.
        super().restore(state | {"assumed": self.assumed})
        tally[:], self.tally, self._derived, self._all_tried = self.tally, tally, None, False
        self.running.aged()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_kernels", "_derived")}

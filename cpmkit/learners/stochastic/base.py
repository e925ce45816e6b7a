"""The base of the learners that assume fixed mean outcomes: past logs, estimates and predictions."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import Assumptions, assume
from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.caution import Caution
from cpmkit.beliefs.changes import changes
from cpmkit.beliefs.forecasts import Forecasts
from cpmkit.beliefs.positions import Positions
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.rows import ONE
from cpmkit.core.arrays import Floats, Indices, Label, Mask, Seed, as_confidence, as_floats
from cpmkit.core.context import Context
from cpmkit.core.decision import Change, Decision, Estimate, Prediction, Quantiles
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.feedback.clicks import Cascade, PositionBias
from cpmkit.core.feedback.views import Rows, Singles
from cpmkit.core.labelled import by_probe
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format

_DRAWS_FOR_NONLINEAR = 400
_LIFTS = 12


class StochasticLearner(Learner):
    """A learner for outcomes that are drawn each round around means, which may drift or jump.

    A subclass need only choose: every observation goes into `belief`.

    Attributes:
        belief: A Gaussian posterior over the mean outcomes, with `absorb`, `mean`, `sample` and `variance`.
    """

    _format = Format(
        "stochastic learner",
        {"belief": "belief", "the positions": "positions", "the caution": "_caution"},
        lambda state: state | {"the positions": None},
        lambda state: state | {"the caution": None},
    )
    _caution: Caution | None = None
    takes = frozenset({"counts", "sums"})

    _only_believes = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A learner with an update of its own keeps more than the belief.
        cls._only_believes = cls._update is StochasticLearner.__dict__["_update"]

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        assumed = self._assumptions()
        singles = self.traits.singles or (self.traits.shows == "total" and oracle.min_size == oracle.max_size == 1)
        terms = oracle.outcome_dim if self.traits.shows == "all" else self.traits.probe_size or oracle.max_size
        self.belief = Belief(assumed, sums=not singles, per_round=max(terms, 1) if singles else 1, terms=terms)
        self.positions = None
        if isinstance(oracle.feedback, PositionBias):
            self.positions = Positions(oracle.feedback, oracle.dim, oracle.max_size)
        assert oracle.outcomes is not None
        self._strict = oracle.outcomes.out_of_range == "raise"
        self._nonnegative = bool(oracle.wants_nonnegative and oracle.outcomes.never_gains and oracle.payoffs is None)

    # What a subclass may change.

    def _assumptions(self) -> Assumptions:
        """Return what the belief starts from. It is called during construction, once `oracle` is set."""
        return assume(self.oracle)

    def _update(self, report: Report) -> None:
        decision, seen, values, counts = report.decision, report.seen, report.values, report.counts
        if self.positions is not None:
            # A slot that is seldom looked at shows only a part of an outcome.
            looks, counted = self._looks(decision, seen.elements, values, 1.0 if counts is None else counts)
            values, counts = values / looks, looks * counted
        shift = None if decision.memo is None else self._shift_of(decision)
        self.belief.absorb(seen, values, decision.id, counts, shift, decision.circumstances.context)

    def _looks(
        self, decision: Decision, elements: Indices, values: Floats, counts: Floats | float
    ) -> tuple[Floats, Any]:
        """Return the chances that these elements' slots were looked at, and count the values towards those."""
        assert self.positions is not None
        slots = (elements[:, None] == decision.action).argmax(axis=1)
        looks = self.positions.chances[slots]
        self.positions.note(elements, slots, values, counts)
        return looks, counts

    def _opened(self, decision: Decision) -> None:
        self.belief.advance(decision.id)

    @property
    def amends(self) -> bool:
        """Whether `amend` can swap one report for another."""
        return self.traits.singles and self._only_believes

    def amend(self, decision: Decision, before: list[Any], after: list[Any]) -> None:
        """Take back what was told of a closed decision, and learn these values instead. Both may hold None."""
        (old, new), elements = np.array([before, after], dtype=np.float64), decision.view.elements
        if (changed := ~np.isnan(old) & (old != new)).any():
            seen, was, now = Singles(elements[changed]), old[changed], new[changed]
            looks = np.ones(seen.size)
            if self.positions is not None:
                looks = self._looks(decision, seen.elements, was, -1.0)[0]
                self._looks(decision, seen.elements[~np.isnan(now)], now[~np.isnan(now)], 1.0)
            shift = None if decision.memo is None else self._shift_of(decision)
            self.belief.amend(seen, was / looks, now / looks, decision.id, looks, shift, decision.circumstances.context)
        if (added := np.isnan(old) & ~np.isnan(new)).any():
            self._update(Report(decision, Singles(elements[added]), new[added]))
        self._learnt_at = self.rounds

    def postpone_fits(self) -> None:
        """Get ready for rounds now, and let none of them wait for a fit from here on."""
        self.belief.postponed = True
        self._get_ready(USUAL)

    def _payoff(self, action: Indices, means: Floats) -> float:
        if self.positions is not None:
            return float(self._function_of(action) @ means)
        return super()._payoff(action, means)

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        belief = self.belief
        untried = belief.untried()
        if untried is not None and not (belief.evidence.size or self._has_basis()):
            return np.full(belief.dim, np.nan), untried
        consulted = belief.given if self._bases is None else belief.running
        return consulted(situation.context, situation.shift).mean, untried

    def _shift_of(self, decision: Decision) -> Floats | None:
        """Return how a decision's features differed from the usual ones, for the elements that it can show."""
        return None

    def _believed_means(self, situation: Situation) -> Floats:
        return self._solvable(
            self._untied((given := self.belief.given(situation.context, situation.shift)).mean), given
        )

    def _believed_best(self, exclude: Indices) -> Indices:
        return self.oracle.best(self._believed_means(USUAL), exclude=exclude)[0].action

    def _inherit(self, previous: Self, source: Indices) -> None:
        if self.positions is not None and previous.positions is not None:
            self.positions.inherit(previous.positions, source)
        if self.oracle.payoffs is not None:
            if previous.oracle.outcome_dim != self.oracle.outcome_dim:
                raise IncompatibleError("The new game has other outcomes, so nothing carries over. Start a new study.")
            source = np.arange(self.oracle.outcome_dim)
        ours, theirs = (each.layout.units - each.dim for each in (self.belief, previous.belief))
        if theirs not in (0, ours):
            raise IncompatibleError("The features must keep their columns for what was learnt to carry over.")
        self.belief.inherit(previous.belief, source)

    def _forget(self, source: Indices) -> None:
        if not self._only_believes or self.oracle.payoffs is not None:
            super()._forget(source)
        for account in self.rulebook.accounts if self.rulebook else ():
            account.forget(source)
        if self.positions is not None:
            self.positions.inherit(self.positions, source)
        self.belief.forget(np.flatnonzero(source < 0))

    # What a subclass may call.

    def _fit(self, situation: Situation) -> bool:
        """Get the belief ready for the coming round, and return whether that took a fit."""
        fitted = self.belief.prepare(situation.context)
        if self._caution is not None:
            self._caution.keep_up(fitted=fitted)
        return fitted

    def _observe(self, probes: Any, values: Any, ages: Any, counts: Any, situation: Situation) -> None:
        logged = self._as_rows(probes)
        ages = None if ages is None else _as_ages(by_probe(ages, logged, self.outcome_labels, "ages"), logged.size)
        seen, numbers, counts, came = self.checker.rows(logged, values, counts, "The log")
        if not seen.size:
            return
        ages, counted = ages if came is None or ages is None else ages[came], ONE if counts is None else counts
        if len(seen.elements) > seen.size and "sums" not in self.takes:
            raise FeedbackError(
                f"{self.name} learns from single outcomes, but a probe has several elements. Nothing was recorded. "
                "Use Thompson."
            )
        self.belief.absorb_log(seen, numbers, ages, counted, situation.shift, situation.context)
        self._learnt_at = self.rounds

    def _check_context(self, context: Context) -> None:
        self.belief.check(context)

    def _cautious_bounds(self) -> Caution:
        self._caution = self._caution or Caution(self.belief, self.oracle.max_size)
        return self._caution

    def _stakes(self) -> float:
        return self.belief.stakes or super()._stakes()

    def _estimate(self, situation: Situation) -> Estimate:
        return self._in_range(Forecasts(self.belief, situation.context, situation.shift).estimate())

    def _changes(self) -> list[Change]:
        return changes(self.belief, self.outcome_labels)

    def expected(self) -> Estimate:
        """Return the model's figure for each element, measured or not: NaN only if there is nothing to go by."""
        if not self._has_basis():
            return self.estimate()
        return self._in_range(Forecasts(self.belief).expected())

    def _has_basis(self) -> bool:
        """Return whether the model's figures rest on data or a user's prior, and not on the ranges alone."""
        return self.belief.assumed.prior is not None or bool(self.belief.exposure.any())

    def _in_range(self, estimate: Estimate) -> Estimate:
        return Estimate(np.clip(estimate.mean, self.low, self.high), estimate.sd) if self._strict else estimate

    def _predict(self, items: Iterable[Label], confidence: float, situation: Situation) -> Prediction:
        from scipy.special import stdtrit

        as_confidence(confidence)
        elements, belief = self.oracle.index(items), self.belief
        if len(np.unique(elements)) < len(elements):
            raise InputError("items holds an element twice. List each once.")
        forecasts = Forecasts(belief, situation.context, situation.shift)
        least, most, noise, lean, quantiles = -math.inf, math.inf, math.nan, 0.0, None
        if isinstance(self.oracle.feedback, Cascade):
            measured, mean, sd = self._predict_cascade(elements, forecasts)
            least, most, noise = 0.0, 1.0, math.sqrt(max(mean * (1 - mean), 0.0))
            quantiles = Quantiles.of_a_coin(mean)
        elif self.oracle.linear:
            function = situation.weighted(self._function_of(elements))
            measured, (mean, variance) = forecasts.measured(function), forecasts.of(function)
            sd, noise = math.sqrt(variance), math.sqrt(forecasts.noise(function))
            lean, quantiles = forecasts.lean(function, variance), forecasts.quantiles(function)
            if belief.assumed.one_hot:
                least, most = float(function.min()), float(function.max())
                chances = np.clip(belief.mean(), 1e-12, None)
                noise = math.sqrt(np.cov(function, aweights=chances, ddof=0))
            elif self._strict:
                ends = function * self.low, function * self.high
                least, most = float(np.minimum(*ends).sum()), float(np.maximum(*ends).sum())
        else:
            measured, mean, sd = self._predict_nonlinear(elements)
        if measured or self._has_basis():
            score = -float(stdtrit(forecasts.freedom(measured), (1 - confidence) / 2))
            # As in Wilson's interval: were the mean further out on the long side, the variance would be larger too.
            down, up = (each + math.hypot(each, score * sd) for each in score**2 * np.maximum([-lean, lean], 0) / 2)
            mean, quantiles = min(max(mean, least), most), quantiles and quantiles._replace(least=least, most=most)
            least, most = max(mean - float(down), least), min(mean + float(up), most)
        else:
            mean, sd, quantiles = math.nan, math.inf, None
        figures = {"mean": mean, "sd": sd, "low": least, "high": most, "noise": noise, "confidence": confidence}
        return Prediction(**figures, measured=measured, quantiles=quantiles)

    def _solvable(self, means: Floats, given: Predictive | None = None) -> Floats:
        """Return means that the oracle takes: in range for a nonlinear payoff, and no negative loss on a cycle.

        Under sums, clipping alone would add to the cost of routes whose totals are well known, and for ever. So the
        means first move towards zero in the directions that the data leave free.
        """
        if not self.oracle.linear:
            return np.clip(means, self.low, self.high)
        if not self._nonnegative:
            return means
        losses = self.sign * means
        for _ in range(_LIFTS if self.belief.sums else 0):
            lacking = np.maximum(-losses, 0) * (self.belief.exposure > 0)
            if not lacking.any():
                break
            direction = (given or self.belief.given()).covariance(lacking)
            losses = losses + direction * (lacking @ lacking) / (lacking @ direction + 1e-300)
        return self.sign * np.maximum(losses, 0.0)

    def _function_of(self, elements: Indices) -> Floats:
        """Return the coefficients that turn mean outcomes into these elements' linear payoff."""
        if self.oracle.payoffs is not None:
            return np.asarray(self.oracle.payoffs[elements].sum(axis=0), dtype=np.float64)
        function = np.zeros(self.oracle.dim)
        if self.positions is not None and len(elements) > len(self.positions.chances):
            raise InputError(f"items has more than the {len(self.positions.chances)} that there are slots for.")
        function[elements] = 1.0 if self.positions is None else self.positions.chances[: len(elements)]
        return function

    def _predict_cascade(self, elements: Indices, forecasts: Forecasts) -> tuple[bool, float, float]:
        """Linearise the chance of a 1 about the estimates."""
        slopes, estimates = np.zeros(self.oracle.dim), np.clip(forecasts.given.mean, 0.0, 1.0)
        means = np.minimum(estimates[elements], 1 - 1e-9)
        slopes[elements] = np.prod(1 - means) / (1 - means)
        return forecasts.measured(slopes), self.oracle.value(elements, estimates), math.sqrt(forecasts.of(slopes)[1])

    def _predict_nonlinear(self, elements: Indices) -> tuple[bool, float, float]:
        draws = self.belief.sample(np.random.default_rng(self._tie_seed), _DRAWS_FOR_NONLINEAR)
        value, centre = self.oracle.problem.value, self._solvable(self.belief.mean())
        payoffs = np.array([value(elements, self._solvable(draw)) for draw in draws])
        # The payoff counts as measured if the unidentified means make no difference to it.
        unknown = np.isnan(Forecasts(self.belief).estimate().mean)
        others = [value(elements, np.where(unknown, self._solvable(draw), centre)) for draw in draws[:20]]
        return bool(np.ptp(others) == 0), float(payoffs.mean()), float(payoffs.std())

    def _as_rows(self, probes: Iterable[Iterable[Label]]) -> Rows:
        if isinstance(probes, str | bytes) or not isinstance(probes, Iterable):
            raise FeedbackError(f"probes must be a list of lists of labels, not {probes!r}. Nothing was recorded.")
        rows = []
        for number, probe in enumerate(probes):
            try:
                row = self.outcome_labels.locate(probe)
            except InputError as error:
                hint = " Each probe is a list of labels, even one of a single element." if number == 0 else ""
                raise FeedbackError(f"probes[{number}]: {error}{hint} Nothing was recorded.") from None
            if not len(row) or len(set(row.tolist())) < len(row):
                fault = "names an element twice" if len(row) else "is empty"
                raise FeedbackError(f"probes[{number}] {fault}. Nothing was recorded. List each summed element once.")
            rows.append(row)
        starts = np.cumsum([0, *map(len, rows)])
        return Rows(np.ones(starts[-1]), np.concatenate([starts[:0], *rows]), starts)


def _as_ages(ages: ArrayLike, count: int) -> Floats:
    checked = as_floats(ages, "ages")
    if checked.shape not in ((), (count,)) or (checked < 0).any():
        raise InputError(f"ages must be one number of rounds, or one per probe ({count:,}), and not negative.")
    return np.full(count, checked)

"""The base of the learners that assume fixed mean outcomes: past logs, estimates and predictions."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import assume
from cpmkit.beliefs.belief import Assumptions, Belief
from cpmkit.beliefs.dense import DenseBelief
from cpmkit.beliefs.independent import IndependentBelief
from cpmkit.beliefs.joint import JointBelief
from cpmkit.beliefs.sparse import SparseBelief
from cpmkit.core.arrays import Floats, Indices, Label, Seed, as_floats, as_positive
from cpmkit.core.decision import Decision, Estimate, Prediction
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.labelled import by_probe
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.state import Format, State
from cpmkit.core.views import Rows, View

_MOST_DENSE = 1200
_DRAWS_FOR_NONLINEAR = 400
_KINDS: dict[str, type[Belief]] = {each.kind: each for each in (IndependentBelief, DenseBelief, SparseBelief)}


class StochasticLearner(Learner):
    """A learner for outcomes that are drawn afresh each round around fixed means.

    A subclass need only write `_choose`: every observation goes into `belief`.

    Attributes:
        belief: A Gaussian posterior over the mean outcomes, with `absorb`, `mean`, `sample` and `variance`.
    """

    _format = Format("stochastic learner", {"belief": "belief"})

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        assumed = self._assumptions()
        singles = self._traits.singles or (self._traits.shows == "total" and oracle.min_size == oracle.max_size == 1)
        plain = assumed.features is None and not assumed.one_hot
        self.belief: Belief = IndependentBelief(assumed) if singles and plain else _joint_belief(assumed)
        self._strict = oracle.outcomes is not None and oracle.outcomes.out_of_range == "raise"
        never_gains = (self.low if self.sign > 0 else -self.high).min() >= 0
        self._nonnegative = bool(oracle.wants_nonnegative and never_gains and oracle.payoffs is None)

    def observe(self, probes: Iterable[Iterable[Label]], values: Any, *, ages: ArrayLike | None = None) -> None:
        """Learn from data that was not asked for: past logs, or what really happened. A refusal changes nothing.

        Args:
            probes: For each value, the labels of the outcomes that it sums. Any sums will do, whatever the feedback.
            values: One number per probe, or None for one that is missing.
            ages: How many rounds ago each was seen, or all were. It matters only with a `half_life`.
        """
        logged = self._as_rows(probes)
        weights = self._weights_at(by_probe(ages, logged, self._outcome_labels, "ages"), logged.size)
        values = self._checker.in_order(logged, values, "The log")
        if isinstance(values, Iterable) and not isinstance(values, str | bytes | np.ndarray | set | frozenset):
            values = list(values)
        seen, numbers = self._checker.check(logged, values, "The log")
        if not seen.size:
            return
        if seen.size < logged.size:
            weights = weights[[value is not None for value in values]]
        if isinstance(self.belief, IndependentBelief) and len(seen.elements) > seen.size:
            self._observe_sums()
        self.belief.absorb_log(seen, numbers, weights)

    def estimate(self) -> Estimate:
        """Return each element's estimated mean outcome and its standard error. This changes nothing."""
        estimate = self.belief.estimate()
        return Estimate(np.clip(estimate.mean, self.low, self.high), estimate.sd) if self._strict else estimate

    def predict(self, items: Iterable[Label], *, confidence: float = 0.95) -> Prediction:
        """Return the expected payoff of these elements, which need not form an action, with an interval.

        A total may be known well even where its parts are not. This changes nothing.
        """
        if as_positive(confidence, "confidence") >= 1:
            raise InputError(f"confidence must be below 1, such as 0.95, not {confidence!r}.")
        elements = self.oracle.index(items)
        if len(np.unique(elements)) < len(elements):
            raise InputError("items holds an element twice. List each once.")
        least, most, noise = -math.inf, math.inf, math.nan
        if self.oracle.linear:
            function = self._function_of(elements)
            measured = self.belief.measured(function)
            mean, sd = self.belief.estimate_of(function)
            noise = math.sqrt(function**2 @ self.belief.noise())
            if self.belief.assumed.one_hot:
                least, most = float(function.min()), float(function.max())
                chances = np.clip(self.belief.mean(), 1e-12, None)
                noise = math.sqrt(np.cov(function, aweights=chances, ddof=0))
            elif self._strict:
                ends = function * self.low, function * self.high
                least, most = float(np.minimum(*ends).sum()), float(np.maximum(*ends).sum())
        else:
            measured, mean, sd = self._predict_nonlinear(elements)
        if measured or self.belief.assumed.informed:
            radius = -NormalDist().inv_cdf((1 - confidence) / 2) * sd
            mean = min(max(mean, least), most)
            least, most = max(mean - radius, least), min(mean + radius, most)
        else:
            mean, sd = math.nan, math.inf
        return Prediction(mean=mean, sd=sd, low=least, high=most, noise=noise, confidence=confidence, measured=measured)

    # What a subclass may change.

    def _assumptions(self) -> Assumptions:
        """Return what the belief starts from. It is called during construction, once `oracle` is set."""
        return assume(self.oracle)

    def _observe_sums(self) -> None:
        """Make room for logged sums in a belief that has so far seen single outcomes."""
        assert isinstance(self.belief, IndependentBelief)
        joint = _joint_belief(self.belief.assumed)
        joint.take_over(self.belief)
        self.belief = joint

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        self.belief.absorb(seen, values, decision.id)

    def _believed_best(self, exclude: Indices) -> Indices:
        return self.oracle.best(self._solvable(self._untied(self.belief.mean())), exclude=exclude)[0].action

    def _inherit(self, previous: Self, source: Indices) -> None:
        if self.oracle.payoffs is not None:
            if previous.oracle.outcome_dim != self.oracle.outcome_dim:
                raise IncompatibleError("The new game has other outcomes, so nothing carries over. Start a new study.")
            source = np.arange(self.oracle.outcome_dim)
        assumed, earlier = self.belief.assumed, previous.belief
        if len(assumed.mean) != len(earlier.assumed.mean) and assumed.features is not None:
            raise IncompatibleError("The features must keep their columns for what was learnt to carry over.")
        inherited = type(earlier)(assumed)
        inherited.inherit(earlier, source)
        if isinstance(inherited, IndependentBelief) and isinstance(self.belief, JointBelief):
            self.belief.take_over(inherited)
        else:
            self.belief = inherited

    # What a subclass may call.

    def _solvable(self, means: Floats, *, quick: bool = False) -> Floats:
        """Return means that the oracle takes: in range for a nonlinear payoff, and no negative loss on a cycle."""
        if not self.oracle.linear:
            return np.clip(means, self.low, self.high)
        return self.belief.lifted(means, self.sign, quick=quick) if self._nonnegative else means

    def _function_of(self, elements: Indices) -> Floats:
        """Return the coefficients that turn mean outcomes into these elements' linear payoff."""
        if self.oracle.payoffs is not None:
            return np.asarray(self.oracle.payoffs[elements].sum(axis=0), dtype=np.float64)
        function = np.zeros(self.oracle.dim)
        function[elements] = 1.0
        return function

    def _predict_nonlinear(self, elements: Indices) -> tuple[bool, float, float]:
        draws = self.belief.sample(np.random.default_rng(self._tie_seed), _DRAWS_FOR_NONLINEAR)
        value, centre = self.oracle.problem.value, self._solvable(self.belief.mean())
        payoffs = np.array([value(elements, self._solvable(draw)) for draw in draws])
        # The payoff counts as measured if the unidentified means make no difference to it.
        unknown = np.isnan(self.belief.estimate().mean)
        others = [value(elements, np.where(unknown, self._solvable(draw), centre)) for draw in draws[:20]]
        return bool(np.ptp(others) == 0), float(payoffs.mean()), float(payoffs.std())

    def _as_rows(self, probes: Iterable[Iterable[Label]]) -> Rows:
        if isinstance(probes, str | bytes) or not isinstance(probes, Iterable):
            raise FeedbackError(f"probes must be a list of lists of labels, not {probes!r}. Nothing was recorded.")
        rows = []
        for number, probe in enumerate(probes):
            try:
                row = self._outcome_labels.locate(probe)
            except InputError as error:
                hint = " Each probe is a list of labels, even one of a single element." if number == 0 else ""
                raise FeedbackError(f"probes[{number}]: {error}{hint} Nothing was recorded.") from None
            if not len(row) or len(set(row.tolist())) < len(row):
                fault = "names an element twice" if len(row) else "is empty"
                raise FeedbackError(f"probes[{number}] {fault}. Nothing was recorded. List each summed element once.")
            rows.append(row)
        starts = np.cumsum([0, *map(len, rows)])
        return Rows(np.ones(starts[-1]), np.concatenate([starts[:0], *rows]), starts)

    def _weights_at(self, ages: ArrayLike | None, count: int) -> Floats:
        checked = as_floats(0 if ages is None else ages, "ages")
        if checked.shape not in ((), (count,)) or (checked < 0).any():
            raise InputError(f"ages must be one number of rounds, or one per probe ({count:,}), and not negative.")
        return np.full(count, 0.5 ** (checked / (self.belief.assumed.half_life or math.inf)))

    def _snapshot(self) -> State:
        return {**super()._snapshot(), "belief_kind": self.belief.kind}

    def _restore(self, state: State) -> None:
        if state["belief_kind"] != self.belief.kind:
            self.belief = _KINDS[state["belief_kind"]](self.belief.assumed)
        super()._restore(state)


def _joint_belief(assumed: Assumptions) -> JointBelief:
    dense = assumed.features is not None or assumed.one_hot or len(assumed.width) <= _MOST_DENSE
    return DenseBelief(assumed) if dense else SparseBelief(assumed)

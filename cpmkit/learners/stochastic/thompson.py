"""Thompson sampling for any linear feedback."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import Prior, as_features, assume
from cpmkit.beliefs.belief import Assumptions, Belief, Boldness
from cpmkit.beliefs.dense import DenseBelief
from cpmkit.core.arrays import Floats, Indices, Label, Seed, as_option
from cpmkit.core.decision import Choice, Decision, Estimate, Prediction
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.state import Format
from cpmkit.core.views import View
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.learners.stochastic.guide import Guide

_PLAIN = Boldness(1.0)
_MOST_CHECKED_AT_ONCE = 200
_LONGEST_BURST = 256
# Round t is wary with this chance over √t.
_WARINESS = 0.15
_GOLDEN = (5**0.5 - 1) / 2


class Thompson(StochasticLearner):
    """Play the action that is best for one plausible guess of the means.

    Needs a linear payoff, and takes any feedback. It keeps a Gaussian posterior and learns the noise from the data.
    Under `Aggregate` it probes the least known sum. One oracle call a round, or up to three where an action may not
    show its own payoff.

    Wen, Kveton and Ashkan, ICML 2015.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: Not needed.
        tuning: `"paper"` draws from the posterior as it is: with `features`, `prior` and `noise`, that is CombLinTS.
            The default shapes the draws to explore less, and is backed by measurement only.
        prior: A pair `(mean, sd)` for the mean outcomes or, with `features`, for their weights. Each is one number or
            one per element or feature. By default it comes from the ranges and adapts to the data.
        features: One row per element, if the means are `features @ weights` for unknown weights.
        noise: The standard deviation of a single outcome, if it is known: one number, or one per element.
        half_life: The age in rounds at which an observation counts half, for means that drift.
        feedback_budget: The share of rounds that may ask for feedback. The others play the best action so far.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 2), feedback=ck.FullBandit(), outcomes=ck.Rewards())
        >>> learner = Thompson(oracle, seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.6]), 300, seed=0)
        >>> learner.recommend()
        ['b', 'c']
    """

    _format = Format("Thompson", {"asked": "_asked"})

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        prior: Prior | None = None,
        features: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        half_life: float | None = None,
        feedback_budget: float = 1.0,
    ) -> None:
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        self.feedback_budget = _as_share(feedback_budget)
        self.prior, self.features, self.noise, self.half_life = prior, features, noise, half_life
        super().__init__(oracle, seed=seed, horizon=horizon)
        if not oracle.linear:
            raise IncompatibleError(f"Thompson needs a linear payoff, which {oracle.problem.name}'s is not. Use GCB.")
        assumed, traits = self.belief.assumed, self._traits
        # Keep the checked copies, which can be saved and which the caller cannot change.
        self.prior = None if prior is None else (assumed.mean, assumed.sd)
        self.noise = None if noise is None else assumed.width
        self.features, self.half_life = assumed.features, assumed.half_life
        if assumed.features is not None:
            seen = oracle.max_size if traits.shows in ("chosen", "total", "probe") else oracle.outcome_dim
            self._keep_memos(seen * (assumed.features.shape[1] + 1))
        self._asked = 0
        self._never_best = oracle.problem.never_best
        self._probe_size = traits.probe_size
        self._any_probe = not traits.observers_only
        self._guided = assumed.indirect
        self._plain = not self._guided and not self._probe_size and self.feedback_budget == 1
        may_fall_short = oracle.min_size < self._probe_size and oracle.dim <= _MOST_CHECKED_AT_ONCE
        if self._guided or may_fall_short or oracle.max_size < self._probe_size:
            oracle.observer_set()
        self._round_features: Floats | None = None

    def ask(self, *, exclude: Iterable[Label] = (), features: ArrayLike | None = None) -> Decision:
        """Return the next decision. `features` replaces the constructor's for this round: its context."""
        if features is None:
            return StochasticLearner.ask(self, exclude=exclude)
        with self._in_context(features):
            return super().ask(exclude=exclude)

    def recommend(self, *, exclude: Iterable[Label] = (), features: ArrayLike | None = None) -> list[Label]:
        """Return the labels of the best action so far, under `features` if they are given."""
        with self._in_context(features):
            return super().recommend(exclude=exclude)

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        ages: ArrayLike | None = None,
        features: ArrayLike | None = None,
    ) -> None:
        """Learn from data that was not asked for, seen `ages` rounds ago and under `features`, if they are given."""
        with self._in_context(features):
            super().observe(probes, values, ages=ages)

    def estimate(self, *, features: ArrayLike | None = None) -> Estimate:
        """Return each element's estimated mean and its standard error, under `features` if they are given."""
        with self._in_context(features):
            return super().estimate()

    def predict(
        self, items: Iterable[Label], *, confidence: float = 0.95, features: ArrayLike | None = None
    ) -> Prediction:
        """Return these elements' expected payoff with an interval, under `features` if they are given."""
        with self._in_context(features):
            return super().predict(items, confidence=confidence)

    def _choose(self, exclude: Indices) -> Indices | Choice:
        belief = self.belief
        belief.prepare()
        if not self._plain and self._asked + 1 > self.feedback_budget * (self.rounds + 1) + 1e-9:
            # Exploring is of no use in a round that will not be seen.
            return Choice(self._best_for(self._untied(belief.centre(), self.rng), exclude), silent=True)
        drawn = belief.draw(self.rng, self._boldness())
        action = self._best_for(drawn, exclude)
        if self._plain and self._round_features is None:
            return action
        choice = self._with_probe(action, drawn)
        if self._guided or len(action) < self._probe_size:
            choice = self._most_useful(choice, drawn, exclude)
        if self._round_features is None:
            return choice
        seen = np.unique(self.oracle.view(choice.action, choice.probe).elements)
        return choice._replace(memo={"elements": seen, "features": self._round_features[seen]})

    def _boldness(self) -> Boldness:
        if self.tuning == "paper":
            return _PLAIN
        rng, hope, rounds = self.rng, -self.sign, self.rounds + 1
        # Steps of the golden ratio are uniform like random draws, but cheaper, and leave no long gaps.
        if (self._tie_seed * 2.0**-63 + rounds * _GOLDEN) % 1.0 * math.sqrt(rounds) < _WARINESS:
            # An independent draw for each of many elements averages out, so this one also moves them all together.
            return Boldness(0.5, hope, rng.standard_exponential(), wary=True)
        if self._guided:
            # The guide weighs what each doubt is worth, so the draw need not hold back.
            return _PLAIN
        if self.belief.kind != "independent":
            if self.features is not None or self.prior is not None:
                # How seldom an element was seen then says little of how well it is known.
                return Boldness(0.5 + 0.1 * rng.standard_exponential())
            if not self._probe_size:
                return Boldness(0.4, hope, -0.7, 0.5)
            # Where the probe does the exploring, timid draws teach much at first. Later, mistakes need bolder ones.
            return Boldness(0.2 + 0.04 * math.log1p(rounds / self.oracle.dim), hope, -2.0, 0.7)
        if self._probe_size:
            # A round shows one element, however many it gambles on, so few get more than a nudge.
            return Boldness(0.85, hope, -0.5, 0.4)
        # Doubting a leader teaches little, so draws err only towards better. What is found early pays for longest.
        return Boldness(0.6 + 0.3 / math.sqrt(1 + 0.2 * rounds / self.oracle.dim), hope)

    def _best_for(self, means: Floats, exclude: Indices) -> Indices:
        if self._nonnegative:
            means = self._untied(self._solvable(means, quick=True), self.rng)
        return self.oracle.minimiser(self._losses(means), exclude if len(exclude) else self._never_best)

    def _losses(self, means: Floats) -> Floats:
        if self.oracle.payoffs is not None:
            means = self.oracle.payoffs @ means
        return means if self.sign > 0 else -means

    def _with_probe(self, action: Indices, drawn: Floats) -> Choice:
        if not 0 < self._probe_size <= len(action):
            return Choice(action)
        if self._any_probe:
            return Choice(action, np.sort(self.belief.best_probe(self._least_awaited(action), self._probe_size, drawn)))
        return Choice(action, self._guide.probe_within(action, self.belief))

    def _least_awaited(self, action: Indices) -> Indices:
        """Return enough of the action for a probe, without what the current burst of asks has probed most.

        Only the latest unbroken run of open decisions counts, so one that is never told holds nothing back for good.
        """
        latest = range(self.rounds, self.rounds - _LONGEST_BURST, -1)
        burst = [self._open[number].view.elements for number in takewhile(self._open.__contains__, latest)]
        if not burst:
            return action
        awaited = np.bincount(np.concatenate(burst), minlength=self.oracle.dim)[action]
        return np.compress(awaited <= np.sort(awaited)[self._probe_size - 1], action)

    def _most_useful(self, rival: Choice, drawn: Floats, exclude: Indices) -> Choice:
        """Where an action may not show its own payoff, find out about it in the cheapest way, if that pays at all."""
        centre = self._untied(self.belief.centre())
        favourite = self._best_for(centre, exclude)
        difference = self._function_of(favourite) - self._function_of(rival.action)
        if not difference.any():
            return rival
        to_come = self.rounds + 1.0 if self.half_life is None else min(self.rounds + 1.0, 2 * self.half_life)
        stake = to_come * abs(float(difference @ drawn))
        own = [self._with_probe(favourite, drawn), rival]
        return self._guide.choose(own, difference, stake, self._losses(centre), self.belief, exclude)

    @cached_property
    def _guide(self) -> Guide:
        return Guide(self.oracle)

    def _opened(self, decision: Decision) -> None:
        if decision.view.size:
            self._asked += 1
        # `_choose` has done this already, unless history is being replayed.
        self.belief.prepare()
        self.belief.advance(decision.id)

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        if decision.memo is None:
            self.belief.absorb(seen, values, decision.id)
            return
        features = np.zeros(np.shape(self.features))  # type: ignore[arg-type]
        features[decision.memo["elements"]] = decision.memo["features"]
        with self._in_context(features):
            self.belief.absorb(seen, values, decision.id)

    def _assumptions(self) -> Assumptions:
        return assume(self.oracle, prior=self.prior, features=self.features, noise=self.noise, half_life=self.half_life)

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        self._asked = previous._asked

    @contextmanager
    def _in_context(self, features: ArrayLike | None) -> Iterator[None]:
        belief: Belief = self.belief
        if features is None:
            yield
            return
        usual = belief.assumed.features
        if usual is None or not isinstance(belief, DenseBelief):
            raise InputError(
                "This learner was built without features. Pass a typical round's as Thompson(oracle, features=...)."
            )
        belief.features = self._round_features = as_features(features, self._outcome_labels, usual.shape[1])
        try:
            yield
        finally:
            belief.features, self._round_features = usual, None


def _as_share(value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"feedback_budget is the share of rounds that may ask for feedback, from 0 to 1, not {value!r}.")

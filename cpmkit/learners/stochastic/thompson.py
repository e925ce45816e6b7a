"""Thompson sampling for any linear feedback."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import Assumptions, Groups, Prior, as_features, as_groups, assume, dense
from cpmkit.beliefs.belief import Doubt
from cpmkit.beliefs.running import Independent
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, Seed, as_count, as_option
from cpmkit.core.decision import Choice, Decision, Estimate, Prediction
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.feedback.views import View
from cpmkit.core.labelled import by_column, column_names
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format, State
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.learners.stochastic.exploring import PLENTIFUL, SCARCE, Explorer, Hope, PosteriorDraw
from cpmkit.learners.stochastic.guide import Guide
from cpmkit.learners.stochastic.probing import Awaited, FreeProbe, Prober, Round

# A few equal values look like no noise at all. Where no more may come unless they are bought, that would end it.
_INDIRECT = Doubt(rows=20)
_MOST_CHECKED_AT_ONCE = 200
_PASSING: ContextVar[tuple[object, Situation]] = ContextVar("situation", default=(None, USUAL))

Answer = TypeVar("Answer")


def _from_version_1(state: State) -> State:
    return state | {"awaited": None, "feature_names": []}


class Thompson(StochasticLearner):
    """Play the action that is best for one hopeful guess at the means.

    Needs a linear payoff, and takes any feedback. It learns from the data how noisy outcomes are, and how alike the
    elements are, overall and within groups. One oracle call a round, two where it picks a probe, and up to three where
    an action may not show its own payoff.

    Wen, Kveton and Ashkan, ICML 2015.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds, if it is known. Exploring then fits the rounds that are left.
        tuning: `"paper"` takes the prior at its word and draws from the posterior as it is: with `features`, `prior`
            and `noise`, that is CombLinTS.
        prior: A pair `(mean, sd)` for the mean outcomes or, with `features`, for their weights. Each is one number or
            one per element or feature. It gives way if the data contradict it, except where `sd` is 0.
        features: One row per element, dense or sparse, if the means are about `features @ weights`.
        noise: The standard deviation of a single outcome, if it is known: one number, or one per element.
        half_life: The age in rounds at which an observation counts half, for means that drift.
        feedback_budget: The share of rounds that may ask for feedback. The others play the best action so far.
        groups: Groupings of elements that may be alike, each a dict from a group's name to its labels. The two sides
            of a `Matching` or a `Ranking` count without asking.
        explore: Scales the exploring. 0 always plays the best action so far.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 2), feedback=ck.FullBandit(), outcomes=ck.Rewards())
        >>> learner = Thompson(oracle, seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.6]), 300, seed=0)
        >>> learner.recommend()
        ['b', 'c']
    """

    _format = Format(
        "Thompson",
        {"asked": "_asked", "awaited": "_awaited", "feature_names": "_feature_names"},
        _from_version_1,
    )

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
        groups: Groups | None = None,
        explore: float = 1.0,
    ) -> None:
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        self.feedback_budget = _as_number(
            feedback_budget, 1, "feedback_budget is the share of rounds that may ask for feedback"
        )
        self._explore_option = _as_number(explore, 100, "explore scales the exploring: 1 is the default")
        if groups is not None and tuning == "paper":
            raise InputError('tuning="paper" adds nothing to the prior. Leave groups= out, or use the default tuning.')
        self.prior, self.features, self.noise, self.half_life = prior, features, noise, half_life
        self._groups_option: Any = groups
        self._feature_names = column_names(features)
        super().__init__(oracle, seed=seed, horizon=horizon)
        if not oracle.linear:
            raise IncompatibleError(f"Thompson needs a linear payoff, which {oracle.problem.name}'s is not. Use GCB.")
        # Keep the checked copies, which can be saved and which the caller cannot change.
        assumed = self.belief.assumed
        self.prior, self.features, self.half_life = assumed.prior, assumed.features, assumed.half_life
        self.noise = None if noise is None else assumed.width
        if assumed.features is not None:
            seen = oracle.max_size if self._traits.shows in ("chosen", "total", "probe") else oracle.outcome_dim
            self._keep_memos(seen * (assumed.features.shape[1] + 1))
        self._asked, self._awaited = 0, Awaited(oracle.outcome_dim)
        self._never_best = oracle.problem.never_best
        self._explorer, self._prober = self._parts()

    def ask(
        self, *, exclude: Iterable[Label] = (), features: ArrayLike | None = None, audits: int | None = None
    ) -> Decision:
        """Return the next decision.

        Args:
            exclude: The labels of the elements that are unavailable this round.
            features: Replaces the constructor's for this round.
            audits: Under `Audit` feedback, how many elements to check this round. It may be 0, and is in a round that
                `feedback_budget` leaves unseen.
        """
        if features is None and audits is None:
            return StochasticLearner.ask(self, exclude=exclude)
        choice = self._through(self._choose, situation := self._situation(exclude, features, audits))
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        if situation.shift is not None:
            seen = np.union1d(self.oracle.view(choice.action, choice.probe).elements, choice.action)
            choice = choice._replace(
                memo={"elements": seen, "features": dense(situation.shift[seen] + self.belief.assumed.features[seen])}
            )
        return self._issue(self.rounds + 1, *choice)

    def recommend(self, *, exclude: Iterable[Label] = (), features: ArrayLike | None = None) -> list[Label]:
        """Return the labels of the best action so far, under `features` if they are given."""
        if features is None:
            return super().recommend(exclude=exclude)
        return self.oracle.labels.take(self._through(self._believed_best, self._situation(exclude, features)))

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        ages: ArrayLike | None = None,
        features: ArrayLike | None = None,
        counts: Any = None,
    ) -> None:
        """Learn from data that was not asked for, seen `ages` rounds ago and under `features`, if they are given."""
        self._observe(probes, values, ages, counts, self._situation((), features))

    def estimate(self, *, features: ArrayLike | None = None) -> Estimate:
        """Return each element's estimated mean and its standard error, under `features` if they are given."""
        return self._in_range(self.belief.estimate(self._situation((), features).shift))

    def predict(
        self, items: Iterable[Label], *, confidence: float = 0.95, features: ArrayLike | None = None
    ) -> Prediction:
        """Return these elements' expected payoff with an interval, under `features` if they are given."""
        return self._predict(items, confidence, self._situation((), features))

    def _choose(self, exclude: Indices) -> Indices | Choice:
        belief, now, situation = self.belief, self.rounds + 1, self._situation_of(exclude)
        self._prepare()
        if self._asked + 1 > self.feedback_budget * now + 1e-9 or situation.audits == 0:
            # Exploring is of no use in a round that will not be seen.
            means = self._untied(belief.running.mean(situation.shift), self.rng)
            return Choice(self._best_for(means, situation), silent=True)
        guess = self._explorer.guess(belief, self.rng, now, self._awaited.counts, situation.shift)
        action = self._best_for(guess, situation)
        if self._prober is None:
            return action
        consulted = Round(belief, self.rng, self._awaited.counts, situation, self._best_for)
        return self._prober.choose(action, guess, consulted)

    def _believed_best(self, exclude: Indices) -> Indices:
        return self._best_in(self._situation_of(exclude))

    def _through(self, hook: Callable[[Indices], Answer], situation: Situation) -> Answer:
        """Call a hook that subclasses may override. It takes only the exclusions, so the rest goes round it."""
        token = _PASSING.set((self, situation))
        try:
            return hook(situation.exclude)
        finally:
            _PASSING.reset(token)

    def _situation_of(self, exclude: Indices) -> Situation:
        owner, situation = _PASSING.get()
        situation = situation if owner is self else USUAL
        return situation if exclude is situation.exclude else situation._replace(exclude=exclude)

    def _best_for(self, means: Floats, situation: Situation, wanted: Indices = NO_INDICES) -> Indices:
        if self._nonnegative:
            covariance = partial(self.belief.running.covariance, shift=situation.shift)
            means = self._untied(self._solvable(means, covariance), self.rng)
        if self.oracle.payoffs is not None:
            means = self.oracle.payoffs @ means
        losses = means if self.sign > 0 else -means
        exclude = situation.exclude if len(situation.exclude) else self._never_best
        if len(wanted):
            # A prize that outweighs any action is quicker than forcing them in.
            losses = losses.copy()
            losses[wanted] -= 4 * self.oracle.max_size * np.abs(losses).max() + 1e-300
        return self.oracle.minimiser(losses, exclude)

    def _parts(self) -> tuple[Explorer, Prober | None]:
        """Return how to explore under this feedback, and how to pick a probe."""
        oracle, traits, paper = self.oracle, self._traits, self.tuning == "paper"
        if not traits.shows_payoff or oracle.payoffs is not None:
            oracle.observer_set()  # Refuses what cannot be learnt.
            # The guide weighs what each doubt is worth, so the draw need not hold back.
            return PosteriorDraw(self._explore_option, Doubt() if paper else _INDIRECT), Guide(
                oracle, self._explore_option, self.horizon
            )
        pace = PLENTIFUL if isinstance(self.belief.running, Independent) and not traits.probe_size else SCARCE
        explorer = (
            PosteriorDraw(self._explore_option, Doubt())
            if paper
            else Hope(self.belief, self.sign, self._strict, self._explore_option, self.horizon, pace)
        )
        if not traits.probe_size:
            return explorer, None
        if traits.singles or oracle.min_size >= traits.probe_size:
            return explorer, FreeProbe(oracle, sparing=not paper)
        # An action that is too small for a probe shows nothing.
        if oracle.dim <= _MOST_CHECKED_AT_ONCE or oracle.max_size < traits.probe_size:
            oracle.observer_set()
        return explorer, Guide(oracle, self._explore_option, self.horizon)

    def _prepare(self) -> None:
        self._awaited.update(self.belief.prepare(self._explorer.doubt))

    def _reissue(self, state: State) -> Decision:
        self._prepare()
        return super()._reissue(state)

    def _opened(self, decision: Decision) -> None:
        self.belief.advance(decision.id)
        self._awaited.opened(decision.id, decision.view.elements)
        self._asked += decision.view.size > 0

    def _closed(self, decision: Decision) -> None:
        self._awaited.closed(decision.id, decision.view.elements)

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        self.belief.absorb(seen, values, decision.id, None, None if decision.memo is None else self._shift_of(decision))

    def _learn_counted(self, decision: Decision, seen: View, values: Floats, counts: Floats) -> None:
        self.belief.absorb(
            seen, values, decision.id, counts, None if decision.memo is None else self._shift_of(decision)
        )

    def _shift_of(self, decision: Decision) -> Floats:
        """Return how a decision's features differed from the usual ones, for the elements that it can show."""
        usual, elements = self.belief.assumed.features, decision.memo["elements"]
        shift = np.zeros(usual.shape)
        shift[elements] = decision.memo["features"] - dense(usual[elements])
        return shift

    def _situation(self, exclude: Iterable[Label], features: ArrayLike | None, audits: int | None = None) -> Situation:
        usual, shift = self.belief.assumed.features, None
        if features is not None:
            if usual is None:
                raise InputError(
                    "This learner was built without features. Pass a typical round's as Thompson(oracle, features=...)."
                )
            features = by_column(features, self._feature_names, "features")
            shift = as_features(features, self._outcome_labels, usual.shape[1]) - usual
        if audits is not None:
            if not (self._traits.probe_size and self._traits.singles) or self._traits.observers_only:
                raise InputError(f"audits= needs Audit feedback, not {self.oracle.feedback!r}. Leave it out.")
            audits = as_count(audits, "audits", least=0)
        return Situation(self._available(exclude), shift, audits)

    def _assumptions(self) -> Assumptions:
        self._groups_option = as_groups(self._groups_option, self._outcome_labels)
        return assume(
            self.oracle,
            prior=self.prior,
            features=self.features,
            noise=self.noise,
            half_life=self.half_life,
            groups=self._groups_option,
            literal=self.tuning == "paper",
        )

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        self._asked = previous._asked
        self._feature_names = previous._feature_names or self._feature_names


def _as_number(value: object, most: float, meaning: str) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= most:
        return float(value)
    raise InputError(f"{meaning}. Give a number from 0 to {most:g}, not {value!r}.")

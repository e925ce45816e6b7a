"""Thompson sampling for any linear feedback."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import Assumptions, Groups, Prior, as_features, as_groups, assume, dense
from cpmkit.beliefs.belief import Doubt
from cpmkit.beliefs.running import Independent
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, Seed, as_option, as_within
from cpmkit.core.decision import Choice, Decision, Estimate, Prediction
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.labelled import by_column, column_names
from cpmkit.core.learning.batches import batch_situations
from cpmkit.core.learning.explanation import Memory
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.rules.rule import Rule
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format, State
from cpmkit.learners.stochastic import serving
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.learners.stochastic.exploring import ENTANGLED, PLENTIFUL, SCARCE, Explorer, Hope, PosteriorDraw, TripCounts
from cpmkit.learners.stochastic.guide import Guide
from cpmkit.learners.stochastic.lane import Lane
from cpmkit.learners.stochastic.probing import Awaited, FreeProbe, Prober, Round

# A few equal values look like no noise at all. Where no more may come unless they are bought, that would end it.
_INDIRECT = Doubt(rows=20)
_MOST_CHECKED_AT_ONCE = 200
_NONE = ()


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
        rules: Promises to keep over many rounds: `Budget`, `Quota`, `Switching` and `Baseline`.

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
        {"asked": "_asked", "awaited": "_awaited", "feature_names": "_feature_names", "trips": "_trips"},
        _from_version_1,
        lambda state: state | {"trips": None},
    )
    _honours = frozenset({"include", "problem", "costs", "context", "audits"})
    _takes_clicks = True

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
        rules: Iterable[Rule] | None = None,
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
        self._trips = TripCounts()
        self._never_best = oracle.problem.never_best
        self._adopt_rules(rules)
        self._explorer, self._prober = self._parts()
        self._memory = Memory(self)
        self._lane = Lane(self) if Lane.suits(self) else None

    def ask(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        features: ArrayLike | None = None,
        audits: int | None = None,
    ) -> Decision:
        """Return the next decision, as `Learner.ask` does. `features` replaces the constructor's for this round."""
        if exclude is include is _NONE and problem is costs is context is audits is None:
            situation = USUAL
        else:
            situation = self._checked_situation(exclude, include, problem, costs, context, audits)
        if features is None:
            return self._lane.ask(situation) if self._lane and self.feedback_budget == 1 else self._decide(situation)
        choice = self._through(self._choose, situation := self._ruled(self._with_features(situation, features)))
        choice = choice if isinstance(choice, Choice) else Choice(choice)
        seen = np.union1d(self.oracle.view(choice.action, choice.probe).elements, choice.action)
        memo = {"elements": seen, "features": dense(situation.shift[seen] + self.belief.assumed.features[seen])}
        return self._issue(self.rounds + 1, *choice._replace(memo=memo), situation=situation)

    def ask_many(self, count: int, *, contexts: Iterable[Any] | None = None, **situation: Any) -> list[Decision]:
        """Return `count` decisions from one posterior, as `Learner.ask_many` does."""
        if contexts is not None or not (each := batch_situations(self, count, None, situation)):
            return super().ask_many(count, contexts=contexts, **situation)
        checked = self._situation_from(**each[0])
        if not serving.can_batch(self, checked):
            return super().ask_many(count, **each[0])
        return serving.ask_many(self, checked, len(each))

    def tell(
        self,
        decision: Decision | int,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Iterable[Label] | None = None,
    ) -> None:
        """Report what was seen, as `Learner.tell` does."""
        plain = self._lane is not None and type(decision) is Decision and counts is total is clicked is None
        if not (plain and self._lane.tell(decision, observation)):  # type: ignore[union-attr, arg-type]
            super().tell(decision, observation, counts=counts, total=total, clicked=clicked)

    def tell_many(self, reports: Mapping[Any, Any] | Iterable[tuple[Any, ...]]) -> None:
        """Tell all of these pairs or none, as `Learner.tell_many` does."""
        if isinstance(reports, Iterable):
            reports = list(reports.items() if isinstance(reports, Mapping) else reports)
        if not (isinstance(reports, list) and serving.tell_many(self, reports)):
            super().tell_many(reports)

    def recommend(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        features: ArrayLike | None = None,
    ) -> list[Label]:
        """Return the labels of the best action so far in this situation, within any rules. This changes nothing."""
        situation = self._checked_situation(exclude, include, problem, costs, context)
        return self._recommended(self._with_features(situation, features))

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        ages: ArrayLike | None = None,
        features: ArrayLike | None = None,
        counts: Any = None,
        context: Any = None,
    ) -> None:
        """Learn from data that was not asked for, seen `ages` rounds ago under this context or these features."""
        self._observe(probes, values, ages, counts, self._with_features(self._in_context(context), features))

    def estimate(self, *, features: ArrayLike | None = None, context: Any = None) -> Estimate:
        """Return each element's estimated mean and its standard error, under this context or these features."""
        return self._estimate(self._with_features(self._in_context(context), features))

    def predict(
        self,
        items: Iterable[Label],
        *,
        confidence: float = 0.95,
        features: ArrayLike | None = None,
        context: Any = None,
    ) -> Prediction:
        """Return these elements' expected payoff with an interval, under this context or these features."""
        return self._predict(items, confidence, self._with_features(self._in_context(context), features))

    def _choose(self, exclude: Indices) -> Indices | Choice:
        belief, now, situation = self.belief, self.rounds + 1, self._situation_of(exclude)
        self._before_choice(situation)
        running = belief.running if situation.context is None else belief.running_in(situation.context)
        if self._asked + 1 > self.feedback_budget * now + 1e-9 or situation.audits == 0:
            # Exploring is of no use in a round that will not be seen.
            means = self._untied(running.mean(situation.shift), self.rng)
            return Choice(self._best_for(means, situation), silent=True)
        reach = 1.0 if situation.variant is None else self._trips.reach(situation.variant.problem, now)
        guess = self._explorer.guess(belief, running, self.rng, now, self._awaited.counts, situation.shift, reach)
        action = self._best_for(guess, situation)
        if self._prober is None:
            return action
        consulted = Round(belief, running, self.rng, self._awaited.counts, situation, self._best_for)
        return self._prober.choose(action, guess, consulted)

    def _play_valid(self, outcomes: Floats) -> tuple[list[Indices], int]:
        quick = self.feedback_budget == 1 and self._traits.shows == "chosen" and not self.belief.responses.active
        return self._lane.play(outcomes) if self._lane and quick and not self._open else super()._play_valid(outcomes)

    def _best_for(self, means: Floats, situation: Situation, wanted: Indices = NO_INDICES) -> Indices:
        if self._nonnegative and isinstance(self.belief.running, Independent):
            # A guess has no ties, and this keeps it so below zero.
            means = np.maximum(means, -1e-9 * means) if self.sign > 0 else np.minimum(means, -1e-9 * means)
        elif self._nonnegative:
            covariance = partial(self.belief.running.covariance, shift=situation.shift)
            means = self._untied(self._solvable(means, covariance), self.rng)
        losses = self.oracle.losses(means)
        if len(wanted):
            # A prize that outweighs any action is quicker than forcing them in.
            largest = np.abs(losses).max() + (0 if situation.costs is None else np.abs(situation.costs).max())
            losses = losses.copy()
            losses[wanted] -= 4 * self.oracle.max_size * largest + 1e-300
        if situation is USUAL or situation.is_plain:
            return self.oracle.minimiser(losses, situation.exclude if len(situation.exclude) else self._never_best)
        return self._solve(losses, situation)

    def _parts(self) -> tuple[Explorer, Prober | None]:
        """Return how to explore under this feedback, and how to pick a probe."""
        oracle, traits, paper = self.oracle, self._traits, self.tuning == "paper"
        if not traits.shows_payoff or oracle.payoffs is not None:
            oracle.observer_set()  # Refuses what cannot be learnt.
            # The guide weighs what each doubt is worth, so the draw need not hold back.
            return PosteriorDraw(self._explore_option, Doubt() if paper else _INDIRECT), Guide(
                oracle, self._explore_option, self.horizon
            )
        plentiful = isinstance(self.belief.running, Independent) and not traits.probe_size
        picks_freely = traits.singles or 0 < traits.probe_size <= oracle.min_size
        pace = PLENTIFUL if plentiful else SCARCE if picks_freely else ENTANGLED
        sticky = self._rulebook is not None and any(each.resists_change for each in self._rulebook.accounts)
        explorer = (
            PosteriorDraw(self._explore_option, Doubt())
            if paper
            else Hope(
                self.belief,
                self.sign,
                self._strict,
                self._explore_option,
                self.horizon,
                pace,
                self._trips,
                sticky=sticky,
            )
        )
        if not traits.probe_size:
            return explorer, None
        if picks_freely:
            return explorer, FreeProbe(oracle, sparing=not paper)
        # An action that is too small for a probe shows nothing.
        if oracle.dim <= _MOST_CHECKED_AT_ONCE or oracle.max_size < traits.probe_size:
            oracle.observer_set()
        return explorer, Guide(oracle, self._explore_option, self.horizon)

    def _before_choice(self, situation: Situation) -> None:
        self._awaited.update(refitted := self.belief.prepare(self._explorer.doubt, situation.context))
        if refitted:
            self._trips.settle(self.belief.clock)

    def _opened(self, decision: Decision) -> None:
        self.belief.advance(decision.id)
        self._awaited.opened(decision.id, decision.view.elements)
        self._asked += decision.view.size > 0
        if (variant := decision._situation.variant) is not None:
            self._trips.count(variant.problem)

    def _closed(self, decision: Decision) -> None:
        self._awaited.closed(decision.id, decision.view.elements)

    def _shift_of(self, decision: Decision) -> Floats | None:
        if decision.memo is None:
            return None
        usual, elements = self.belief.assumed.features, decision.memo["elements"]
        shift = np.zeros(usual.shape)
        shift[elements] = decision.memo["features"] - dense(usual[elements])
        return shift

    def _situation_from(self, features: ArrayLike | None = None, **keywords: Any) -> Situation:
        return self._with_features(super()._situation_from(**keywords), features)

    def _chances(self, situation: Situation, draws: int) -> Floats:
        if not serving.can_batch(self, situation):
            return super()._chances(situation, draws)
        twin, hits, size = self._twin(), np.zeros(self.oracle.dim), max(100_000 // self.oracle.dim, 1)
        twin._before_choice(situation)
        for done in range(0, draws, size):
            hits += serving.chosen(twin, situation, twin._awaited.counts, min(size, draws - done))[0].sum(axis=0)
        return hits / draws

    def _with_features(self, situation: Situation, features: ArrayLike | None) -> Situation:
        if features is None:
            return situation
        if (usual := self.belief.assumed.features) is None:
            raise InputError(
                "This learner was built without features. Pass a typical round's as Thompson(oracle, features=...)."
            )
        if situation.context is not None:
            raise IncompatibleError(
                "A round takes features= or context=, not both. Put what the context tells into the round's features."
            )
        features = by_column(features, self._feature_names, "features")
        return situation._replace(shift=as_features(features, self._outcome_labels, usual.shape[1]) - usual)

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
        self._trips._restore(previous._trips._snapshot())
        self._feature_names = previous._feature_names or self._feature_names


def _as_number(value: object, most: float, meaning: str) -> float:
    return as_within(value, most, f"{meaning}. Give a number from 0 to {most:g}")

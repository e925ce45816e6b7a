"""Thompson sampling for any linear feedback."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.assumptions import Assumptions, Groups, Prior, as_features, as_groups, assume, dense
from cpmkit.core.arrays import Floats, Indices, Mask, Seed, as_option, as_within
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.explanation import Bases
from cpmkit.core.feedback.views import Singles
from cpmkit.core.labelled import by_column, column_names
from cpmkit.core.open_decisions import with_awaited
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Batch
from cpmkit.core.rules.rule import Rule
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format, State
from cpmkit.learners.guessing import SMALLEST_BATCH, GuessingLearner
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.learners.stochastic.thompson.guide import Guide
from cpmkit.learners.stochastic.thompson.index import Index, TripCounts
from cpmkit.learners.stochastic.thompson.probes import FreeProbe, Prober, ProbingRound

_MOST_CHECKED_AT_ONCE = 200


def _from_version_1(state: State) -> State:
    return state | {"awaited": None, "feature_names": []}


def _from_version_3(state: State) -> State:
    state, awaited = state | {"index": None}, state["awaited"]
    return state if awaited is None else with_awaited(state, awaited["counts"], awaited["latest"])


class Thompson(StochasticLearner, GuessingLearner):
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
        half_life: The age in rounds at which an observation counts half. It takes the place of the drift and jumps
            that are otherwise learnt, so `math.inf` says that nothing moves.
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
        {"asked": "_asked", "feature_names": "feature_names", "trips": "_trips", "index": "_index"},
        _from_version_1,
        lambda state: state | {"trips": None},
        _from_version_3,
    )
    takes = GuessingLearner.takes | {"context", "features", "counts", "sums", "clicks"}
    pure_choice = _sound_guesses = True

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
        self.explore = _as_number(explore, 100, "explore scales the exploring: 1 is the default")
        if groups is not None and tuning == "paper":
            raise InputError('tuning="paper" adds nothing to the prior. Leave groups= out, or use the default tuning.')
        self.prior, self.features, self.noise, self.half_life = prior, features, noise, half_life
        self.groups: Any = groups
        self.feature_names = column_names(features)
        super().__init__(oracle, seed=seed, horizon=horizon)
        if not oracle.linear:
            raise IncompatibleError(f"Thompson needs a linear payoff, which {oracle.problem.name}'s is not. Use GCB.")
        # Keep the checked copies, which can be saved and which the caller cannot change.
        assumed = self.belief.assumed
        self.prior, self.features, self.half_life = assumed.prior, assumed.features, assumed.half_life
        self.noise = None if noise is None else assumed.width
        if assumed.features is not None:
            seen = oracle.max_size if self.traits.shows in ("chosen", "total", "probe") else oracle.outcome_dim
            self._keep_memos(seen * (assumed.features.shape[1] + 1))
        self._asked, self._trips, self._clips = 0, TripCounts(), self._nonnegative
        self._adopt_rules(rules)
        self._index, self._prober = self._parts()
        self._bases = Bases(oracle)

    def _prepare(self, situation: Situation) -> None:
        if self._fit(situation):
            # A decision that much other data have outrun may never be told.
            self.open_decisions.awaited //= 2
        if self._index.draws:
            if self.tuning == "default":
                self.belief.sketch(self._tie_seed)
        elif (
            situation.context is situation.shift is situation.variant is None
            # A replay opens a batch one by one, and must end as the batch did: without a hold.
            and self.rounds + 1 - self._learnt_at < SMALLEST_BATCH
            and not self._is_silent(situation)
        ):
            self._index.hold(self.open_decisions.awaited)
        else:
            self._index.release()

    def _guess(self, situation: Situation) -> Floats:
        if self._is_silent(situation):
            # Exploring is of no use in a round that will not be seen.
            return self._untied(self.belief.running(situation.context, situation.shift).mean, self.rng)
        guess: Floats = self._hopeful(situation, 1, self.open_decisions.awaited)[0]
        return guess

    def _guesses(self, situation: Situation, count: int, awaited: Floats) -> Floats | None:
        if awaited is not self.open_decisions.awaited:
            # Each part of a batch must allow for those before it.
            self._index.release()
        return (
            self._hopeful(situation, count, awaited) if self.feedback_budget == 1 and situation.shift is None else None
        )

    def _hopeful(self, situation: Situation, count: int, awaited: Floats) -> Floats:
        share = 1.0 if situation.variant is None else self._trips.share(situation.variant.problem, self.rounds + 1)
        return self._index.guesses(situation, self.rng, awaited, share, count)

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        return held.known if (held := self._index.held) else super()._known_now(situation)

    def _probe(self, action: Indices, guess: Floats, situation: Situation) -> Indices | Choice:
        belief = self.belief
        if self._is_silent(situation):
            choice = Choice(action, silent=True)
        elif self._prober is not None:
            running = belief.running(situation.context, situation.shift)
            consulted = ProbingRound(belief, running, self.rng, self.open_decisions.awaited, situation, self._best_for)
            choice = self._prober.choose(action, guess, consulted)
        elif situation.shift is None:
            return action
        else:
            choice = Choice(action)
        if situation.shift is None:
            return choice
        seen = np.union1d(self.oracle.view(choice.action, choice.probe).elements, choice.action)
        features = dense(situation.shift[seen] + belief.assumed.features[seen])
        return choice._replace(memo={"elements": seen, "features": features})

    def _update_many(self, batch: Batch) -> bool:
        if self.positions is not None:
            return False
        if any(each.memo is not None or each.circumstances.context is not None for each in batch.decisions):
            return False
        # Elements come more than once here, which a tally takes one after another.
        self.belief.absorb(Singles(batch.elements), batch.values, batch.rounds.astype(np.float64))
        return True

    def _is_silent(self, situation: Situation) -> bool:
        budget = self.feedback_budget
        return (budget < 1 and self._asked + 1 > budget * (self.rounds + 1) + 1e-9) or situation.audits == 0

    def _clipped(self, guess: Floats, situation: Situation) -> Floats:
        if not self.belief.sums:
            return super()._clipped(guess, situation)
        return self._untied(self._solvable(guess, self.belief.running(situation.context, situation.shift)), self.rng)

    def _parts(self) -> tuple[Index, Prober | None]:
        """Return how to explore under this feedback, and how to pick a probe."""
        oracle, traits, paper = self.oracle, self.traits, self.tuning == "paper"
        indirect = not traits.shows_payoff or oracle.payoffs is not None
        steady = self.rulebook is not None and any(each.resists_change for each in self.rulebook.accounts)
        # The guide weighs what each doubt is worth, so the draw need not hold back.
        explorer = Index(self.belief, oracle, self.explore, self.horizon, plain=paper or indirect, steady=steady)
        if indirect:
            oracle.observer_set()  # Refuses what cannot be learnt.
            return explorer, Guide(oracle, self.explore, self.horizon)
        picks_freely = traits.singles or 0 < traits.probe_size <= oracle.min_size
        if not traits.probe_size:
            return explorer, None
        if picks_freely:
            return explorer, FreeProbe(oracle, sparing=not paper)
        # An action that is too small for a probe shows nothing.
        if oracle.dim <= _MOST_CHECKED_AT_ONCE or oracle.max_size < traits.probe_size:
            oracle.observer_set()
        return explorer, Guide(oracle, self.explore, self.horizon)

    def _opened(self, decision: Decision) -> None:
        super()._opened(decision)
        self._asked += decision.view.size > 0
        if (variant := decision.circumstances.variant) is not None:
            self._trips.count(variant.problem)

    def _shift_of(self, decision: Decision) -> Floats | None:
        usual, elements = self.belief.assumed.features, decision.memo["elements"]
        shift = np.zeros(usual.shape)
        shift[elements] = decision.memo["features"] - dense(usual[elements])
        return shift

    def _with_features(self, situation: Situation, features: ArrayLike) -> Situation:
        if (usual := self.belief.assumed.features) is None:
            raise InputError(
                "This learner was built without features. Pass a typical round's as Thompson(oracle, features=...)."
            )
        features = by_column(features, self.feature_names, "features")
        return situation._replace(shift=as_features(features, self.outcome_labels, usual.shape[1]) - usual)

    def _assumptions(self) -> Assumptions:
        self.groups = as_groups(self.groups, self.outcome_labels)
        return assume(
            self.oracle,
            prior=self.prior,
            features=self.features,
            noise=self.noise,
            half_life=self.half_life,
            groups=self.groups,
            literal=self.tuning == "paper",
        )

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        self._asked = previous._asked
        self._trips.restore(previous._trips.snapshot())
        self.feature_names = previous.feature_names or self.feature_names


def _as_number(value: object, most: float, meaning: str) -> float:
    return as_within(value, most, f"{meaning}. Give a number from 0 to {most:g}")

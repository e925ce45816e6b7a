"""The base class of all learners: ids, validation and saving, so that a subclass writes only the mathematics."""

import copy
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, Mask, Seed, as_count, as_generator, as_indices
from cpmkit.core.decision import Choice, Decision, Estimate, Prediction, Stretch
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.feedback.models import Feedback, traits_of
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.views import NOTHING, View
from cpmkit.core.learning.batches import batch_situations, checked_reports, undone_on_error
from cpmkit.core.learning.explanation import Basis, Explanation, Memory, explain
from cpmkit.core.learning.reports import learn_unusual, open_decision, total_of
from cpmkit.core.learning.situated import SituationMixin
from cpmkit.core.limits import MAX_OPEN_DECISIONS, MAX_OPEN_NUMBERS
from cpmkit.core.oracle import OracleSpec, other_backends
from cpmkit.core.problem import Problem
from cpmkit.core.rules.rule import Standing
from cpmkit.core.situation import USUAL, Situation, situation_from_state
from cpmkit.core.state import Format, State, Stateful, constructor_arguments

_TIE_BREAK = 1e-9
_DRAWS = 1000


class Learner(SituationMixin, Stateful, ABC):
    """Chooses an action each round with `ask`, and learns from what `tell` reports.

    A subclass writes `_choose`, `_learn` and `_believed_best`. It keeps each constructor option in an attribute of the
    same name, lists the attributes that change in `saved`, and draws all its randomness from `self.rng`.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds, if it is known. Thompson explores to suit it. Some `"paper"` tunings need it.

    Attributes:
        name: The name under which it is registered and saved. By default, the class's.
        rounds: How many decisions it has made.
        sign: Multiplying an outcome by this gives a loss: 1 for `Losses`, -1 for `Rewards`.
        low: Each outcome's lower bound, in the user's units.
        high: Each outcome's upper bound.
        max_open: How many decisions may wait for feedback. Past it, the oldest expires.
    """

    name: ClassVar[str]
    _format = Format(
        "learner",
        {
            "rounds": "rounds",
            "tie_seed": "_tie_seed",
            "last_expired": "_last_expired",
            "the rules": "_rulebook",
            "the bases": "_memory",
            "learnt at": "_learnt_at",
        },
        lambda state: state | {"the rules": None, "the bases": None, "learnt at": state["rounds"]},
    )
    _keeps_shapes = False
    # Whether `_learn` takes a total in place of the values that were asked for.
    _takes_sums = False
    _takes_clicks = False
    # What the latest decisions rested on, if the learner keeps that; and `rounds` when it last learnt anything.
    _memory: Memory | None = None
    _learnt_at = 0
    _last_terms: Situation | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__)
        if (
            {"_choose", "_believed_best"} & vars(cls).keys()
            and not cls.__module__.startswith("cpmkit.")
            and "_honours" not in vars(cls)
        ):
            # Its own choice may pass over the pins, the problem and the costs, and nothing would show that.
            cls._honours = cls._honours & {"audits"}

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None) -> None:
        if not isinstance(oracle, OracleSpec):
            raise InputError(f"{self.name} needs an oracle, not a {type(oracle).__name__}. Build one with make_oracle.")
        if oracle.outcomes is None:
            raise IncompatibleError(
                f"{self.name} must know whether more is better. "
                "Pass outcomes=Rewards(low, high) or Losses(low, high) to make_oracle."
            )
        self.oracle = oracle
        self._traits = traits_of(oracle.feedback)
        if self._traits.shows == "clicks" and not self._takes_clicks:
            raise IncompatibleError(f"{self.name} cannot learn from {oracle.feedback!r}. Use Thompson or CombUCB.")
        self.horizon = None if horizon is None else as_count(horizon, "horizon")
        self.rng = as_generator(seed)
        self.rounds = 0
        self.sign = oracle.outcomes.sign
        self.low, self.high = oracle.outcomes.bounds(oracle.outcome_dim)
        if oracle.linear and (self.low if self.sign > 0 else -self.high).min() < 0:
            self._require_negative_weights(f"{oracle.outcomes!r} gives")
        self._outcome_labels = oracle.problem.outcome_labels
        self._checker = ObservationChecker(oracle.outcomes, self._outcome_labels, oracle.feedback)
        self._open: OrderedDict[int, Decision] = OrderedDict()
        self._last_expired = 0
        self._tie_seed = int(self.rng.integers(2**63))
        self._keep_memos(0)

    def ask(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        audits: int | None = None,
    ) -> Decision:
        """Return the next decision. A refused call changes nothing.

        Args:
            exclude: The labels of the elements that are unavailable this round.
            include: The labels of those that must be chosen.
            problem: The same elements under other constraints, from `replace` or `subject_to`.
            costs: Known costs in the outcomes' units, one per element or some by label. They only steer the choice.
            context: What is known of the round: a vector, or a mapping of numbers and strings.
            audits: Under `Audit` feedback, how many elements to check this round. It may be 0.
        """
        return self._decide(self._checked_situation(exclude, include, problem, costs, context, audits))

    def ask_many(self, count: int, *, contexts: Iterable[Any] | None = None, **situation: Any) -> list[Decision]:
        """Return `count` decisions from what is known now, spread as a burst of asks would be.

        Args:
            count: How many.
            contexts: One context for each, or a table with a row for each.
            **situation: The keywords of `ask`, which hold for all of them.
        """
        each = batch_situations(self, count, contexts, situation)
        with undone_on_error(self, needed=self._rulebook is not None or contexts is not None or not self._is_ours()):
            return [self.ask(**keywords) for keywords in each]

    def tell(
        self,
        decision: Decision | int,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Iterable[Label] | None = None,
    ) -> None:
        """Report what was seen. Decisions may be told in any order, each once. A refused call changes nothing.

        Args:
            decision: The decision, or its id.
            observation: One value per probe of the decision, and None for one that never came. A mapping or a Series
                goes by label, and what it leaves out never came.
            counts: How many outcomes each value is the average of: one number, or one per probe.
            total: In place of the observation, if only the total over the chosen elements came this time.
            clicked: In place of the observation, the labels that got a 1. The others that were looked at got a 0.
        """
        own = self._open.get(decision.id) if type(decision) is Decision else None
        if own is not decision or own is None:
            own = self._find(decision)
        if clicked is not None:
            if observation is not ... or total is not None:
                raise FeedbackError(f"Decision {own.id} has clicked= and values. Nothing was recorded. Give only one.")
            observation = self._clicks(own, clicked)
        if counts is None and total is None:
            seen, values = self._checker.check(own.view, observation, own.id)
            if seen.size:
                self._learn(own, seen, values)
        else:
            learn_unusual(self, own, observation, counts, total)
        del self._open[own.id]
        self._learnt_at = self.rounds
        self._closed(own)

    def tell_many(self, reports: Mapping[Any, Any] | Iterable[tuple[Any, ...]]) -> None:
        """Tell all of these `(decision, observation)` pairs, or none. A pair may have its `counts` as a third part."""
        for decision, observation, counts in checked_reports(self, reports):
            self.tell(decision, observation, **({} if counts is None else {"counts": counts}))

    def pending(self) -> list[Decision]:
        """Return the decisions that have not been told, oldest first."""
        return list(self._open.values())

    def recommend(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
    ) -> list[Label]:
        """Return the labels of the best action so far in this situation, within any rules. This changes nothing."""
        return self._recommended(self._checked_situation(exclude, include, problem, costs, context))

    def chances(self, **situation: Any) -> Floats:
        """Return each outcome's chance of being seen in the next decision, given these keywords of `ask`.

        This changes nothing. Where the chances have no formula, they are the shares of 1,000 draws, the first of which
        is the next decision itself: what that shows never has chance 0.
        """
        if self._traits.shows == "clicks":
            raise IncompatibleError(
                f"Under {self.oracle.feedback!r}, what is seen depends on the visitor, so it has no known chance. "
                "To measure a gain, give a study a live control."
            )
        calls = self.oracle.calls
        try:
            return self._chances(self._ruled(self._situation_from(**situation)), _DRAWS)
        finally:
            self.oracle.calls = calls

    def explain(self, decision: Decision | int) -> Explanation:
        """Say why a decision was made, from what was known then. This changes nothing.

        `Thompson` and `CombUCB` remember up to 31 decisions, and other learners only the last one, until they next
        learn anything. A `Study` explains older ones too.
        """
        number = decision.id if isinstance(decision, Decision) else as_count(decision, "A decision's id")
        basis = None if self._memory is None else self._memory.find(number)
        if basis is None and self._learnt_at < number == self.rounds and (own := self._open.get(number)) is not None:
            basis = Basis(number, own.action, *self._known_now(own._situation), self._last_terms or own._situation)
        if basis is None or (isinstance(decision, Decision) and not np.array_equal(decision.action, basis.action)):
            raise InputError(
                f"{self.name} does not remember what decision {number} rested on, or never made it. Call explain "
                "sooner, or keep the learner in a Study, which can explain older ones."
            )
        return explain(self, basis)

    def standing(self) -> list[Standing]:
        """Return where each of the rules stands."""
        return [] if self._rulebook is None else self._rulebook.standing()

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        ages: ArrayLike | None = None,
        counts: Any = None,
        context: Any = None,
    ) -> None:
        """Learn from data that was not asked for. Only stochastic learners can."""
        raise IncompatibleError(
            f"{self.name} learns only from its own decisions. To use past logs, choose a stochastic learner: Thompson."
        )

    def estimate(self, *, context: Any = None) -> Estimate:
        """Return each element's estimated mean outcome and its uncertainty. Only stochastic learners can."""
        raise self._no_means()

    def predict(self, items: Iterable[Label], *, confidence: float = 0.95, context: Any = None) -> Prediction:
        """Return the expected payoff of these elements, with an interval. Only stochastic learners can."""
        raise self._no_means()

    def to_state(self) -> State:
        """Return, as plain data, all that `from_state` needs beside the oracle."""
        return {
            "options": self._options(),
            "learnt": self._snapshot(),
            "random": dict(self.rng.bit_generator.state),
            "open": [decision_state(each) for each in self._open.values()],
        }

    @classmethod
    def from_state(cls, state: State, oracle: OracleSpec) -> Self:
        """Rebuild a learner that goes on exactly as the one that `to_state` described."""
        learner = cls(oracle, **state["options"])
        for each in state["open"]:
            learner._reissue(each)
        learner._restore(state["learnt"])
        learner.rng.bit_generator.state = state["random"]
        return learner

    def __repr__(self) -> str:
        return f"<{self.name} after {self.rounds:,} rounds, {len(self._open):,} open, on {self.oracle.problem!r}>"

    # What a subclass writes.

    @abstractmethod
    def _choose(self, exclude: Indices) -> Indices | Choice:
        """Pick the action of round `self.rounds + 1`. Some action avoids `exclude`."""

    @abstractmethod
    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        """Learn from checked values in the user's units, one per row of `seen`, which leaves out the missing ones.

        Do not change or keep `values`, and change no state before the last call that may fail.
        """

    @abstractmethod
    def _believed_best(self, exclude: Indices) -> Indices:
        """Return the best action so far, changing nothing."""

    def _learn_counted(self, decision: Decision, seen: View, values: Floats, counts: Floats) -> None:
        """Like `_learn`, for values that each average `counts` outcomes."""
        raise self._no_counts()

    def _opened(self, decision: Decision) -> None:
        """Note that a decision is waiting. Count it here, not in `_choose`, so that history can be replayed."""

    def _closed(self, decision: Decision) -> None:
        """Note that a decision was told or has expired."""

    def _made(self, decision: Decision, situation: Situation) -> None:
        """Like `_opened`, for cpmkit's own learners, with the whole situation."""

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        """Return the estimates that the next choice rests on, or NaN; and which outcomes were never seen, if any."""
        raise IncompatibleError(f"{self.name} keeps no estimates to explain a decision by. Use Thompson.")

    def _chances(self, situation: Situation, draws: int) -> Floats:
        """Return what `chances` does, from this many draws. Override it where there is a quicker or exact way."""
        twin, seen = self._twin(), np.zeros(self.oracle.outcome_dim)
        # A subclass's own choice may change its state.
        before = None if self._is_ours() else twin._snapshot()
        for _ in range(draws):
            choice = twin._through(twin._choose, situation)
            action, probe, silent, _ = choice if isinstance(choice, Choice) else Choice(choice)
            seen[NO_INDICES if silent else self.oracle.view(action, probe).elements] += 1
            if before is not None:
                twin._restore(before)
        return seen / draws

    def _before_choice(self, situation: Situation) -> None:
        """Bring up to date what `_choose` would have, when history is replayed without it."""

    def _stretch(self, most: int) -> Stretch | None:
        """Return up to `most` coming rounds that are sure to play one action and want no feedback, or None.

        A simulation may then add them to `rounds` at once, in place of as many calls to `ask`.
        """
        return None

    @property
    def _is_stock(self) -> bool:
        """Whether the learner and its feedback are of cpmkit's own classes, so that a shortcut skips no override."""
        return all(type(each).__module__.startswith("cpmkit.") for each in (self, self.oracle.feedback))

    def _play_valid(self, outcomes: Floats) -> tuple[list[Indices], int]:
        """Do as `ask` and `tell` for each row of valid outcomes. Return the actions, and how many values were seen.

        A quicker way must end in the same state, except that `explain` need not know these rounds.
        """
        actions, seen = [], 0
        for outcome in outcomes:
            decision = self._decide(USUAL)
            if (view := decision.view).size:
                self._learn(decision, view, view.apply(outcome))
                seen += view.size
            del self._open[decision.id]
            self._learnt_at = self.rounds
            self._closed(decision)
            actions.append(decision.action)
        return actions, seen

    def _inherit(self, previous: Self, source: Indices) -> None:
        """Take over what `previous` learnt on another problem. `source` has each element's old index, or -1 if new."""
        raise IncompatibleError(f"{self.name} cannot carry what it learnt over to another problem. Start a new study.")

    def _options(self) -> State:
        """Return the keyword arguments that build this learner anew."""
        return constructor_arguments(self, skip=("oracle", "seed"))

    # What a subclass may call.

    def _require(self, *feedbacks: type[Feedback], instead: str = "Thompson or GCB") -> None:
        """Refuse the oracle unless its payoff is a plain sum and its feedback like one of these."""
        if not self.oracle.linear or self.oracle.payoffs is not None:
            raise IncompatibleError(
                f"{self.name} needs a payoff that is the sum of the chosen elements' outcomes, which "
                f"{self.oracle.problem.name}'s is not. Use GCB."
            )
        if not isinstance(self.oracle.feedback, feedbacks) and self._traits not in [
            vars(each).get("traits") for each in feedbacks
        ]:
            usable = " or ".join(kind.__name__ for kind in feedbacks)
            raise IncompatibleError(
                f"{self.name} needs {usable} feedback, not {self.oracle.feedback!r}. Use {instead}."
            )

    def _require_negative_weights(self, cause: str, cure: str = "") -> None:
        """Refuse an oracle that cannot take negative weights. `cause` completes "... negative weights"."""
        if not self.oracle.guarantee.negative_weights:
            raise IncompatibleError(
                f"{cause} negative weights, which the {self.oracle.backend} backend cannot take for "
                f"{self.oracle.problem!r}. {other_backends(self.oracle.problem)} {cure}".strip()
            )

    def _keep_memos(self, numbers: int) -> None:
        """Declare how many numbers a memo holds, so that untold decisions take bounded memory."""
        self.max_open = max(2, min(MAX_OPEN_DECISIONS, MAX_OPEN_NUMBERS // (numbers + self.oracle.max_size + 1)))

    def _untied(self, means: Floats, rng: np.random.Generator | None = None) -> Floats:
        """Move outcomes a hair towards worse, at random, so that tied actions of one size win equally often.

        Without `rng` the amounts are fixed by the learner's seed, and no state changes.
        """
        noise = (rng or np.random.default_rng(self._tie_seed)).random(len(means))
        least, greatest = float(means.min()), float(means.max())
        # The range may be far wider than the outcomes. The second term outweighs rounding errors.
        size = greatest - least + 1e-4 * max(greatest, -least) or float((self.high - self.low).max())
        return means + self.sign * _TIE_BREAK * size * noise

    # Bookkeeping.

    def _check_counts(self, counts: Floats) -> None:
        """Refuse values that average several outcomes, unless this learner can weigh them."""
        # A subclass's own `_learn` must not be passed over.
        hooks = next(each for each in map(vars, type(self).__mro__) if {"_learn", "_learn_counted"} & each.keys())
        if "_learn_counted" not in hooks and (counts != 1).any():
            raise self._no_counts()

    def _no_counts(self) -> IncompatibleError:
        return IncompatibleError(f"{self.name} weighs all values alike. Leave counts= out, or use Thompson.")

    def _no_means(self) -> IncompatibleError:
        return IncompatibleError(
            f"{self.name} assumes no fixed means. Use recommend(), or a stochastic learner such as Thompson."
        )

    def _twin(self) -> Self:
        """Return a copy with the same oracle, and without the open decisions."""
        shared = {id(self.oracle): self.oracle, id(self._open): OrderedDict(), id(self._memory): None}
        return copy.deepcopy(self, shared | {id(each): each for each in (self._checker, self._outcome_labels)})

    def _losses(self, means: Floats) -> Floats:
        return self.oracle.losses(means)

    def _payoff(self, action: Indices, means: Floats) -> float:
        return self.oracle.value(action, means)

    def _clicks(self, decision: Decision, labels: Any) -> list[float | None]:
        return self._checker.clicked(decision.view, labels, decision.id)

    def _decide(self, situation: Situation) -> Decision:
        if situation is USUAL and self._rulebook is None:
            choice = self._choose(NO_INDICES)
        else:
            choice = self._through(self._choose, situation := self._ruled(situation))
        if isinstance(choice, Choice):
            return self._issue(self.rounds + 1, *choice, situation=situation)
        return self._issue(self.rounds + 1, choice, None, False, None, situation)

    def _recommended(self, situation: Situation) -> list[Label]:
        return self.oracle.labels.take(self._through(self._believed_best, self._ruled(situation, exact=True)))

    def _issue(
        self,
        number: int,
        action: Indices,
        probe: Indices | None = None,
        silent: bool = False,
        memo: Any = None,
        situation: Situation = USUAL,
    ) -> Decision:
        action.setflags(write=False)
        oracle = self.oracle
        view = NOTHING if silent else oracle.view(action, probe)
        if self._rulebook is not None:
            self._rulebook.count(action, situation := self._ruled(situation, check=False))
            self._last_terms = situation
        kept = situation if situation is USUAL else situation.remembered()
        decision = Decision(number, action, probe, view, memo, oracle.labels, self._outcome_labels, kept)
        self._open[number] = decision
        if number > self.rounds:
            self.rounds = number
        self._made(decision, situation)
        self._opened(decision)
        if len(self._open) > self.max_open:
            self._expire(next(iter(self._open)))
        return decision

    def _reissue(self, state: State) -> Decision:
        """Open a decision that `decision_state` described, without choosing anything."""
        action = as_indices(state["action"], self.oracle.dim, "action").copy()
        probe = None if state["probe"] is None else as_indices(state["probe"], self.oracle.dim, "probe").copy()
        situation = self._ruled(situation_from_state(state.get("situation"), self.oracle.problem), check=False)
        self._before_choice(situation)
        return self._issue(state["id"], action, probe, state["silent"], state["memo"], situation)

    def _find(self, decision: object) -> Decision:
        return open_decision(self, decision)

    def _total_of(self, decision: Decision, observation: Any) -> View:
        return total_of(self, decision, observation)

    def _expire(self, number: int) -> None:
        self._last_expired = max(self._last_expired, number)
        self._closed(self._open.pop(number))


def decision_state(decision: Decision) -> State:
    """Describe an open decision as plain data."""
    silent, situation = decision.view.size == 0, decision._situation
    return ({} if situation is USUAL else {"situation": situation.to_state()}) | {
        "id": decision.id,
        "action": decision.action,
        "probe": decision.probe,
        "silent": silent,
        "memo": decision.memo,
    }

"""The base class of all learners: ids, validation and saving, so that a subclass writes only the mathematics."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, Seed, as_count, as_generator, as_indices
from cpmkit.core.decision import Choice, Decision, Estimate, Prediction, Stretch
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.feedback.models import Feedback, traits_of
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.views import NOTHING, Singles, Total, View
from cpmkit.core.limits import MAX_OPEN_DECISIONS, MAX_OPEN_NUMBERS
from cpmkit.core.oracle import OracleSpec, other_backends
from cpmkit.core.state import Format, State, Stateful, constructor_arguments

_TIE_BREAK = 1e-9


class Learner(Stateful, ABC):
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
    _format = Format("learner", {"rounds": "rounds", "tie_seed": "_tie_seed", "last_expired": "_last_expired"})
    _keeps_shapes = False
    # Whether `_learn` takes a total in place of the values that were asked for.
    _takes_sums = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__)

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
        self.horizon = None if horizon is None else as_count(horizon, "horizon")
        self.rng = as_generator(seed)
        self.rounds = 0
        self.sign = oracle.outcomes.sign
        self.low, self.high = oracle.outcomes.bounds(oracle.outcome_dim)
        if oracle.linear and (self.low if self.sign > 0 else -self.high).min() < 0:
            self._require_negative_weights(f"{oracle.outcomes!r} gives")
        self._outcome_labels = oracle.problem._outcome_labels
        self._checker = ObservationChecker(oracle.outcomes, self._outcome_labels)
        self._open: OrderedDict[int, Decision] = OrderedDict()
        self._last_expired = 0
        self._tie_seed = int(self.rng.integers(2**63))
        self._keep_memos(0)

    def ask(self, *, exclude: Iterable[Label] = (), audits: int | None = None) -> Decision:
        """Return the next decision. `exclude` lists the labels of the elements that are unavailable this round."""
        if audits is not None:
            raise IncompatibleError(
                f"{self.name} cannot change its number of audits. Leave audits= out, or use Thompson."
            )
        banned = NO_INDICES if type(exclude) is tuple and not exclude else self._available(exclude)
        choice = self._choose(banned)
        if isinstance(choice, Choice):
            return self._issue(self.rounds + 1, *choice)
        return self._issue(self.rounds + 1, choice)

    def tell(self, decision: Decision | int, observation: Any = ..., *, counts: Any = None, total: Any = None) -> None:
        """Report what was seen. Decisions may be told in any order, each once. A refused call changes nothing.

        Args:
            decision: The decision, or its id.
            observation: One value per probe of the decision, and None for one that never came. A mapping or a Series
                goes by label, and what it leaves out never came.
            counts: How many outcomes each value is the average of: one number, or one per probe.
            total: In place of the observation, if only the total over the chosen elements came this time.
        """
        own = self._open.get(decision.id) if type(decision) is Decision else None
        if own is not decision or own is None:
            own = self._find(decision)
        if counts is None and total is None:
            seen, values = self._checker.check(own.view, observation, own.id)
            if seen.size:
                self._learn(own, seen, values)
        else:
            self._learn_unusual(own, observation, counts, total)
        del self._open[own.id]
        self._closed(own)

    def pending(self) -> list[Decision]:
        """Return the decisions that have not been told, oldest first."""
        return list(self._open.values())

    def recommend(self, *, exclude: Iterable[Label] = ()) -> list[Label]:
        """Return the labels of the best action so far. This changes nothing."""
        return self.oracle.labels.take(self._believed_best(self._available(exclude)))

    def observe(
        self, probes: Iterable[Iterable[Label]], values: Any, *, ages: ArrayLike | None = None, counts: Any = None
    ) -> None:
        """Learn from data that was not asked for. Only stochastic learners can."""
        raise IncompatibleError(
            f"{self.name} learns only from its own decisions. To use past logs, choose a stochastic learner: Thompson."
        )

    def estimate(self) -> Estimate:
        """Return each element's estimated mean outcome and its uncertainty. Only stochastic learners can."""
        raise self._no_means()

    def predict(self, items: Iterable[Label], *, confidence: float = 0.95) -> Prediction:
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
        raise IncompatibleError(f"{self.name} weighs all values alike. Leave counts= out, or use Thompson.")

    def _opened(self, decision: Decision) -> None:
        """Note that a decision is waiting. Count it here, not in `_choose`, so that history can be replayed."""

    def _closed(self, decision: Decision) -> None:
        """Note that a decision was told or has expired."""

    def _stretch(self, most: int) -> Stretch | None:
        """Return up to `most` coming rounds that are sure to play one action and want no feedback, or None.

        A simulation may then add them to `rounds` at once, in place of as many calls to `ask`.
        """
        return None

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

    def _learn_unusual(self, decision: Decision, observation: Any, counts: Any, total: Any) -> None:
        view = decision.view
        if total is not None:
            view, observation = self._total_of(decision, observation), [total]
        seen, values, counted = self._checker.check_counted(view, observation, counts, decision.id)
        if seen.size and (counted != 1).any():
            # A subclass's own `_learn` must not be passed over.
            hooks = next(each for each in map(vars, type(self).__mro__) if {"_learn", "_learn_counted"} & each.keys())
            if "_learn_counted" not in hooks:
                Learner._learn_counted(self, decision, seen, values, counted)
            self._learn_counted(decision, seen, values, counted)
        elif seen.size:
            self._learn(decision, seen, values)

    def _total_of(self, decision: Decision, observation: Any) -> View:
        """Return the view of a decision's total, if this learner can use it."""
        view = decision.view
        if observation is not ... and observation is not None:
            fault, cure = "has both an observation and a total", "Give one of the two."
        elif not len(decision.action):
            fault, cure = "chose nothing, so it has no total", "Tell it an empty list."
        elif view.size == 1 and isinstance(view, Singles | Total) and set(view.elements) == set(decision.action):
            return view
        elif isinstance(view, Total):
            fault, cure = "wants the sum of its probe, and a total is that of all its items", "Tell that sum by itself."
        elif not (self._takes_sums and self.oracle.linear and self.oracle.payoffs is None):
            fault, cure = f"was made by {self.name}, which cannot learn from its total", "Use Thompson."
        else:
            return Total(decision.action)
        raise FeedbackError(f"Decision {decision.id} {fault}. Nothing was recorded. {cure}")

    def _no_means(self) -> IncompatibleError:
        return IncompatibleError(
            f"{self.name} assumes no fixed means. Use recommend(), or a stochastic learner such as Thompson."
        )

    def _available(self, exclude: Iterable[Label]) -> Indices:
        banned = np.unique(self.oracle.index(exclude))
        if len(banned):
            # Fails, if nothing is left, before the learner has drawn or changed anything.
            self.oracle.best(self.high if self.sign > 0 else self.low, exclude=banned)
        return banned

    def _issue(
        self, number: int, action: Indices, probe: Indices | None = None, silent: bool = False, memo: Any = None
    ) -> Decision:
        action.setflags(write=False)
        oracle = self.oracle
        view = NOTHING if silent else oracle.view(action, probe)
        decision = Decision(number, action, probe, view, memo, oracle.labels, self._outcome_labels)
        self._open[number] = decision
        if number > self.rounds:
            self.rounds = number
        self._opened(decision)
        if len(self._open) > self.max_open:
            self._expire(next(iter(self._open)))
        return decision

    def _reissue(self, state: State) -> Decision:
        """Open a decision that `decision_state` described, without choosing anything."""
        action = as_indices(state["action"], self.oracle.dim, "action").copy()
        probe = None if state["probe"] is None else as_indices(state["probe"], self.oracle.dim, "probe").copy()
        return self._issue(state["id"], action, probe, state["silent"], state["memo"])

    def _expire(self, number: int) -> None:
        self._last_expired = max(self._last_expired, number)
        self._closed(self._open.pop(number))

    def _find(self, decision: object) -> Decision:
        number = decision.id if isinstance(decision, Decision) else decision
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise FeedbackError(f"tell takes a Decision or its id first, not {decision!r}. Nothing was recorded.")
        own = self._open.get(int(number))
        if own is not None and (not isinstance(decision, Decision) or own == decision):
            return own
        if own is not None:
            fault = "was made by another learner"
        elif not 1 <= int(number) <= self.rounds:
            fault = "is unknown: this learner never made it"
        elif int(number) <= self._last_expired:
            fault = f"was already told, or has expired (at most {self.max_open:,} stay open)"
        else:
            fault = "was already told"
        raise FeedbackError(f"Decision {number} {fault}. Nothing was recorded. pending() lists the open decisions.")


def decision_state(decision: Decision) -> State:
    """Describe an open decision as plain data."""
    silent = decision.view.size == 0
    return {
        "id": decision.id,
        "action": decision.action,
        "probe": decision.probe,
        "silent": silent,
        "memo": decision.memo,
    }

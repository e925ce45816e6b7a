"""The round, written once: `Learner` has its steps and its bookkeeping, so that a subclass writes only mathematics."""

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, Mask, Seed, as_count, as_generator, as_indices
from cpmkit.core.context import Context
from cpmkit.core.decision import Change, Choice, Decision, Estimate, Prediction, Stretch, new_decision
from cpmkit.core.errors import IncompatibleError, InputError, did_you_mean
from cpmkit.core.explanation import Bases, Basis, Explanation, explain
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import NOTHING, View
from cpmkit.core.labelled import by_column
from cpmkit.core.limits import MAX_OPEN_DECISIONS, MAX_OPEN_NUMBERS
from cpmkit.core.locks import ForkSafeLock
from cpmkit.core.migration import Lineage, Origin, carried_options, lapses, next_oracle, positions
from cpmkit.core.open_decisions import OpenDecisions
from cpmkit.core.oracle import OracleSpec, other_backends
from cpmkit.core.problem import Problem, check_problem
from cpmkit.core.report import Batch, Report, ReportChecker, as_spent
from cpmkit.core.rules.rule import Account, Standing
from cpmkit.core.rules.rulebook import Rulebook
from cpmkit.core.situation import USUAL, Situation, as_elements, batch_keywords, check_situation, situation_from_state
from cpmkit.core.state import Format, State, Stateful, constructor_arguments

_TIE_BREAK = 1e-9
_DRAWS = 1000
_NONE = ()
_KEYWORDS = ("include", "problem", "costs", "context", "audits", "features", "volumes")
# The hooks that make a choice, and what holds only for the class that wrote them.
_CHOOSING = frozenset({"_choose", "_guess", "_probe"})
_SHORTCUTS = ("pure_choice", "_sound_guesses", "_chances", "_guesses")

Hook = TypeVar("Hook", bound=Callable[..., Any])


def _required(hook: Hook) -> Hook:
    """Make a hook abstract, except in the classes that replace the step which calls it."""
    return abstractmethod(hook)


def _gather_open_decisions(state: State) -> State:
    return state | {"the open decisions": {"last_expired": state["last_expired"], "limit": None}}


class Learner(Stateful, ABC):
    """Chooses an action each round with `ask`, and learns from what `tell` reports. Threads may share it.

    A subclass writes `_choose`, `_learn` and `_believed_best`, or builds on `GuessingLearner`. It keeps each
    constructor option in an attribute of the same name, lists the attributes that change in `saved`, and draws all its
    randomness from `self.rng`.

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
        takes: What it can use beside `exclude` and plain values: other keywords of `ask`, and `"counts"`, `"sums"`,
            `"clicks"` and `"played"` in reports. With `"objective"` it takes a model's known objective, and must then
            give the oracle one round's losses in the outcomes' units. All else is refused.
    """

    name: ClassVar[str]
    takes: frozenset[str] = frozenset()
    # Whether choosing changes nothing but `rng`, so that `reopen` leaves the learner as `ask` did.
    pure_choice: ClassVar[bool] = False
    # Whether `_guess` is sure to return one finite float for each outcome, so that it need not be checked.
    _sound_guesses: ClassVar[bool] = False
    # The rules as plain data, which is how that option is saved.
    rules: list[State] | None = None
    _format = Format(
        "learner",
        {
            "rounds": "rounds",
            "tie_seed": "_tie_seed",
            "the open decisions": "open_decisions",
            "the rules": "rulebook",
            "the bases": "_bases",
            "learnt at": "_learnt_at",
        },
        lambda state: state | {"the rules": None, "the bases": None, "learnt at": state["rounds"]},
        _gather_open_decisions,
    )
    _keeps_shapes = False
    _last_ruled: Situation | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = vars(cls)
        cls.name = own.get("name", cls.__name__)
        for hook, step, instead in (
            ("_choose", "_decide", "_guess(situation)"),
            ("_believed_best", "_recommend", "_believed_means(situation)"),
            ("_learn", "_update", "_update(report)"),
        ):
            if getattr(cls, step) is getattr(Learner, step):
                continue
            if hook in own and step not in own:
                raise TypeError(f"{cls.__name__}.{hook} would never be called. Override {instead} in its place.")
            if getattr(cls, hook) is getattr(Learner, hook):
                setattr(cls, hook, None)
        for name in _SHORTCUTS if _CHOOSING & own.keys() else ():
            setattr(cls, name, own.get(name, vars(Learner)[name]))
        if "_update" in own and "_update_many" not in own:
            cls._update_many = Learner._update_many  # type: ignore[method-assign]

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None) -> None:
        if not isinstance(oracle, OracleSpec):
            raise InputError(f"{self.name} needs an oracle, not a {type(oracle).__name__}. Build one with make_oracle.")
        if oracle.outcomes is None:
            raise IncompatibleError(
                f"{self.name} must know whether more is better. "
                "Pass outcomes=Rewards(low, high) or Losses(low, high) to make_oracle."
            )
        self.oracle, self.traits, self.outcome_labels = oracle, oracle.traits, oracle.problem.outcome_labels
        if self.traits.shows == "clicks" and "clicks" not in self.takes:
            raise IncompatibleError(f"{self.name} cannot learn from {oracle.feedback!r}. Use Thompson or CombUCB.")
        if "objective" not in self.takes and oracle.has_objective:
            raise IncompatibleError(
                f"{self.name} cannot count the known objective of {oracle.problem!r}. Use Thompson, GCB or FPL."
            )
        self.horizon = None if horizon is None else as_count(horizon, "horizon")
        self.rng = as_generator(seed)
        self.rounds = 0
        self.rulebook: Rulebook | None = None
        # What the latest decisions rested on, if the learner keeps that; and `rounds` when it last learnt anything.
        self._bases: Bases | None = None
        self._learnt_at = 0
        # Without a click model, many ones at once are outcomes that seldom fail.
        self._most_clicks = oracle.max_size if self.traits.shows == "clicks" else 3
        self.sign = oracle.outcomes.sign
        self.low, self.high = oracle.outcomes.bounds(oracle.outcome_dim)
        if oracle.linear and not oracle.outcomes.never_gains:
            self._require_negative_weights(f"{oracle.outcomes!r} gives")
        takes = self.takes if oracle.linear and oracle.payoffs is None else self.takes - {"sums"}
        self.checker = ReportChecker(oracle.outcomes, self.outcome_labels, oracle.feedback, self.name, takes)
        self.open_decisions = OpenDecisions(oracle.outcome_dim)
        self._tie_seed = int(self.rng.integers(2**63))
        self._lock = ForkSafeLock()
        self._keep_memos(0)

    @property
    def max_open(self) -> int:
        """How many decisions may wait for feedback. It can be set.

        Past it, the oldest expires. Where that could skew what is learnt, because many wait and only clicks have been
        told ahead of them, `ask` is refused instead.
        """
        return self.open_decisions.limit

    @max_open.setter
    def max_open(self, limit: int) -> None:
        self.open_decisions.chosen_limit = as_count(limit, "max_open")

    def ask(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        features: ArrayLike | None = None,
        audits: int | Iterable[Label] | None = None,
        volumes: Any = None,
        extra_budget: float | None = None,
        spend: Any = None,
    ) -> Decision:
        """Return the next decision. A refused call changes nothing.

        Args:
            exclude: The labels of the elements that are unavailable this round.
            include: The labels of those that must be chosen. One side of a pair, such as a worker, is pinned where
                it is known to do best.
            problem: The same elements under other constraints, from `replace` or `subject_to`.
            costs: Known costs in the outcomes' units, one per element or some by label. They only steer the choice.
            context: What is known of the round: a vector, or a mapping of numbers and strings.
            features: This round's, in place of those that `Thompson` was built with.
            audits: Under `Audit` feedback, how many elements to check this round. It may be 0. Or labels, as in
                `include`: these are chosen and audited, and the learner picks any further ones.
            volumes: How many times each element's outcome counts in this round's payoff: one number per element, some
                by label, or one for each left member of a `Matching`, which its partners share. They never enter the
                estimates.
            extra_budget: An amount to add to the `Budget`, this once.
            spend: What each element is expected to spend in this round, in place of the `Budget`'s own figures.
        """
        with self._lock:
            if (
                exclude is include is _NONE
                and problem is costs is context is features is audits is volumes is extra_budget is spend is None
            ):
                situation = USUAL
            else:
                situation = self._situation(
                    exclude, include, problem, costs, context, audits, features, volumes, extra_budget, spend
                )
            surplus = self.open_decisions.surplus(1, self.rounds)
            decision = self._next(situation)
            for each in surplus:
                self.give_up(each)
            return decision

    def ask_many(self, count: int, *, contexts: Iterable[Any] | None = None, **situation: Any) -> list[Decision]:
        """Return `count` decisions from what is known now, spread as a burst of asks would be.

        Args:
            count: How many.
            contexts: One context for each, or a table with a row for each.
            **situation: The keywords of `ask`, which hold for all of them.
        """
        with self._lock:
            if not (each := batch_keywords(count, self.max_open, contexts, situation)):
                return []
            surplus = self.open_decisions.surplus(len(each), self.rounds)
            # Only rules, and contexts that do not fit each other, can refuse a decision after the first.
            if contexts is None and self.rulebook is None:
                decisions = self._next_many(self.check_situation(**each[0]), len(each))
            else:
                with self._undone_on_error():
                    decisions = [self._next(self.check_situation(**keywords)) for keywords in each]
            for decision in surplus:
                self.give_up(decision)
            if len(decisions) > 1:
                self.open_decisions.note_burst(decisions[0].id, decisions[-1].id)
            return decisions

    def tell(
        self,
        decision: Decision | int,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Iterable[Label] | None = None,
        played: Iterable[Label] | None = None,
        spent: Any = None,
    ) -> None:
        """Report what was seen. Decisions may be told in any order, each once. A refused call changes nothing.

        Args:
            decision: The decision, or its id.
            observation: One value per probe of the decision, and None for one that never came. A mapping or a Series
                goes by label, and what it leaves out never came. Under `Audit`, it may name any chosen element.
            counts: How many outcomes each value is the average of: one number, or one per probe.
            total: In place of the observation, if only the total over the chosen elements came this time.
            clicked: In place of the observation, the labels that got a 1. The others that were looked at got a 0.
            played: The labels of all that was really done, if that was something else. The values and the rules'
                accounts follow it.
            spent: What each item really spent, or all together. The `Budget` then goes by that.
        """
        with self._lock:
            own = self.open_decisions.find(self.rounds, decision)
            if self.open_decisions.earlier and played is None:
                observation, counts, clicked = self.open_decisions.retold(
                    own, self.oracle, observation, counts, clicked
                )
            report = self.checker.report(own, observation, counts, total, clicked, played)
            if spent is None:
                self.learn(report)
                return
            meter, amounts, done = self.meter("spent"), as_spent(report.decision, spent), report.decision
            self.learn(report)
            meter.settle(done.action, amounts, done.expected_spend)

    def cancel(self, decision: Decision | int) -> None:
        """Close a decision that was never carried out, so that no rule counts it or its round."""
        with self._lock:
            own = self.open_decisions.find(self.rounds, decision)
            self._recount(own, None)
            self.open_decisions.remove(own)
            self._closed(own)

    def tell_many(self, reports: Mapping[Any, Any] | Iterable[tuple[Any, ...]]) -> None:
        """Tell all of these `(decision, observation)` pairs, or none. A pair may have its `counts` as a third part."""
        with self._lock:
            find = partial(self.open_decisions.find, self.rounds)
            if self.open_decisions.earlier and isinstance(reports, Iterable):
                pairs = reports.items() if isinstance(reports, Mapping) else reports
                retold = self.open_decisions.retold
                reports = [(own := find(each), *retold(own, self.oracle, *told)[:2]) for each, *told in pairs]
            self.learn_many(self.checker.reports(reports, find))

    def migrate(
        self, problem: Problem | OracleSpec | None = None, *, outcomes: Outcomes | None = None, **options: Any
    ) -> Self:
        """Return a learner for another problem, which knows what this one does of each element whose label stays.

        The arguments are those of `Study.migrate`, but an element that has left is forgotten. Open decisions stay open
        without such elements, and are told the values of the probes that they had. This learner stays as it is.
        """
        with self._lock:
            old, own = self.oracle, self.options()
            target = problem if problem is not None else old if outcomes is None else old.problem
            new = target.problem if isinstance(target, OracleSpec) else check_problem(target)
            source = positions(new, old.problem)
            if not all(self.pure_choice and each.memo is None for each in self.open_decisions):
                raise IncompatibleError(
                    f"{self.name} cannot take these open decisions along. Tell them first, or migrate in a Study."
                )
            stay = np.flatnonzero(source >= 0)
            assert old.outcomes is not None
            lineage = Lineage(new, [Origin(old.problem, old.outcomes, own, source[stay], stay)])
            heir = self.successor(*self.planned(lineage, target, outcomes, options), source)
            heir.open_decisions.carry_over(self.open_decisions, heir.oracle, positions(old.problem, new))
            for lapse in lapses(old.problem, self.standing(), heir, new.labels.take(np.flatnonzero(source < 0))):
                warnings.warn(lapse, stacklevel=2)
            return heir

    def pending(self) -> list[Decision]:
        """Return the decisions that have not been told, oldest first."""
        with self._lock:
            return list(self.open_decisions)

    def recommend(
        self,
        *,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        features: ArrayLike | None = None,
        volumes: Any = None,
        extra_budget: float | None = None,
        spend: Any = None,
    ) -> list[Label]:
        """Return the labels of the best action so far in this situation, within any rules. This changes nothing."""
        with self._lock:
            situation = self._situation(
                exclude, include, problem, costs, context, None, features, volumes, extra_budget, spend
            )
            return self.oracle.labels.take(self._recommend(self.under_rules(situation, exact=True)))

    def chances(self, **situation: Any) -> Floats:
        """Return each outcome's chance of being seen in the next decision, given these keywords of `ask`.

        This changes nothing. Where the chances have no formula, they are the shares of 1,000 draws, the first of which
        is the next decision itself: what that shows never has chance 0.
        """
        if self.traits.shows == "clicks":
            raise IncompatibleError(
                f"Under {self.oracle.feedback!r}, what is seen depends on the visitor, so it has no known chance. "
                "To measure a gain, give a study a live control."
            )
        with self._lock:
            calls = self.oracle.calls
            try:
                return self._chances(self.under_rules(self.check_situation(**situation)), _DRAWS)
            finally:
                self.oracle.calls = calls

    def explain(self, decision: Decision | int) -> Explanation:
        """Say why a decision was made, from what was known then. This changes nothing.

        `Thompson` and `CombUCB` remember up to 31 decisions, and other learners only the last one, until they next
        learn anything. A `Study` explains older ones too.
        """
        number = decision.id if isinstance(decision, Decision) else as_count(decision, "A decision's id")
        with self._lock:
            basis = None if self._bases is None else self._bases.find(number)
            if basis is None and self._learnt_at < number == self.rounds and (own := self.open_decisions.get(number)):
                situation = own.circumstances
                basis = Basis(number, own.action, *self._known_now(situation), self._last_ruled or situation)
            if basis is None or (isinstance(decision, Decision) and not np.array_equal(decision.action, basis.action)):
                raise InputError(
                    f"{self.name} does not remember what decision {number} rested on, or never made it. Call explain "
                    "sooner, or keep the learner in a Study, which can explain older ones."
                )
            return explain(self.oracle, basis, self._payoff)

    def standing(self) -> list[Standing]:
        """Return where each of the rules stands."""
        with self._lock:
            return [] if self.rulebook is None else self.rulebook.standing()

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        ages: ArrayLike | None = None,
        counts: Any = None,
        context: Any = None,
        features: ArrayLike | None = None,
    ) -> None:
        """Learn from data that was not asked for: past logs, or what really happened. Only stochastic learners can.

        A refusal changes nothing.

        Args:
            probes: For each value, the labels of the outcomes that it sums. Any sums will do, whatever the feedback.
            values: One number per probe, or None for one that is missing.
            ages: How many rounds ago each was seen, or all were. Equal ages mean one round.
            counts: How many outcomes each value is the average of, or all are.
            context: The context in which all of them were seen.
            features: The features under which they were.
        """
        with self._lock:
            self._observe(probes, values, ages, counts, self._situation(context=context, features=features))

    def estimate(self, *, context: Any = None, features: ArrayLike | None = None) -> Estimate:
        """Return each element's estimated mean outcome and its standard error. Only stochastic learners can."""
        with self._lock:
            return self._estimate(self._situation(context=context, features=features))

    def predict(
        self,
        items: Iterable[Label],
        *,
        confidence: float = 0.95,
        context: Any = None,
        features: ArrayLike | None = None,
        volumes: Any = None,
    ) -> Prediction:
        """Return the expected payoff of these elements, which need not form an action. Only stochastic learners can.

        The interval allows for elements having been picked because they looked good. A total may be known well even
        where its parts are not.
        """
        with self._lock:
            return self._predict(
                items, confidence, self._situation(context=context, features=features, volumes=volumes)
            )

    def changes(self) -> list[Change]:
        """Return the lasting changes that the data show, the latest first. Only stochastic learners can.

        A single wild value is none, and nor is slow drift. Under a `half_life`, none are looked for.
        """
        with self._lock:
            return self._changes()

    def forget(self, items: Iterable[Label]) -> None:
        """Say that these elements have changed, as after training, so that what was told of them no longer counts.

        One side of a pair, such as a worker, stands for all its pairs. Only stochastic learners can.
        """
        with self._lock:
            self.forget_elements(as_elements(self.oracle, items))

    def to_state(self) -> State:
        """Return, as plain data, all that `from_state` needs beside the oracle."""
        with self._lock:
            return {
                "options": self.options(),
                "learnt": self.snapshot(),
                "random": dict(self.rng.bit_generator.state),
                "open": self.open_decisions.to_state(),
            }

    @classmethod
    def from_state(cls, state: State, oracle: OracleSpec) -> Self:
        """Rebuild a learner that goes on exactly as the one that `to_state` described."""
        learner = cls(oracle, **state["options"])
        for each in state["open"]:
            learner.reopen(each)
            if "burst" in each:
                learner.open_decisions.note_burst(*each["burst"])
        learner.restore(state["learnt"])
        learner.rng.bit_generator.state = state["random"]
        return learner

    def __getstate__(self) -> dict[str, Any]:
        # Pickling goes on after the lock is released, so it gets a copy that no other thread can change.
        with self._lock:
            return self._copied({id(self): self})

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Through `vars(self)`, each later use of an attribute would be slower.
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        waiting = len(self.open_decisions)
        return f"<{self.name} after {self.rounds:,} rounds, {waiting:,} open, on {self.oracle.problem!r}>"

    # The steps of a round, for studies and simulations, which see to it that one thread calls them at a time.

    def check_situation(self, **keywords: Any) -> Situation:
        """Check any keywords of `ask`, and that some action is left."""
        if unknown := keywords.keys() - {"exclude", "extra_budget", "spend", *_KEYWORDS}:
            raise InputError(f"{self.name}'s ask takes no {min(unknown)}=. Leave it out, or correct its spelling.")
        return self._situation(**keywords)

    def under_rules(self, situation: Situation, *, check: bool = True, exact: bool = False) -> Situation:
        """Return the situation with the rules' terms for the next round. `check` refuses one that has no action."""
        if self.rulebook is None:
            return situation
        stakes = self._stakes() * (1.0 if situation.volumes is None else float(situation.volumes.mean()) or 1.0)
        return self.rulebook.applied(situation, stakes, self.rounds, check=check, exact=exact)

    def reopen(self, state: State) -> Decision:
        """Open a decision that `Decision.to_state` described, without choosing anything."""
        action = as_indices(state["action"], self.oracle.dim, "action").copy()
        probe = None if state["probe"] is None else as_indices(state["probe"], self.oracle.dim, "probe").copy()
        situation = self.under_rules(situation_from_state(state.get("situation"), self.oracle.problem), check=False)
        self._get_ready(situation)
        # What a local copy knew is not known here.
        return self._open(state["id"], situation, action, probe, state["silent"], state["memo"], "local" not in state)

    def learn(self, report: Report) -> None:
        """Learn from the checked report on an open decision, and close that."""
        if report.seen.size:
            self._update(report)
        if (own := report.planned) is None:
            own = report.decision
        else:
            self._recount(own, report.decision.action)
        self.open_decisions.remove(own)
        if self.open_decisions.held:
            self.open_decisions.note_told((report,), self._most_clicks)
        self._learnt_at = self.rounds
        self._closed(own)

    def learn_many(self, reports: Batch | Iterable[Report]) -> None:
        """Do as `learn` for each."""
        if isinstance(reports, Batch) and len(reports.values) and self._update_many(reports):
            self.open_decisions.remove_many(reports.decisions, reports.elements)
            self.open_decisions.note_told(reports, self._most_clicks)
            self._learnt_at = self.rounds
            for decision in reports.decisions:
                self._closed(decision)
        else:
            for report in reports:
                self.learn(report)

    def forget_elements(self, elements: Indices) -> None:
        """Do as `forget`, by index."""
        source = np.arange(self.oracle.dim)
        source[elements] = -1
        self._forget(source)
        self._learnt_at = self.rounds

    def give_up(self, decision: Decision) -> None:
        """Close an open decision without a report."""
        self.open_decisions.last_expired = max(self.open_decisions.last_expired, decision.id)
        self.open_decisions.remove(decision)
        self._closed(decision)

    @property
    def skips(self) -> bool:
        """Whether `skip` is worth calling."""
        return getattr(self._stretch, "__func__", None) is not Learner._stretch

    def skip(self, most: int) -> Stretch | None:
        """Count up to `most` rounds at once, if they are sure to play one action and want no feedback."""
        if stretch := self._stretch(most):
            self.rounds += stretch.rounds
        return stretch

    def keep_open_in(self, keeper: OpenDecisions) -> None:
        """Leave the open decisions to another keeper, which has them already."""
        keeper.restore(self.open_decisions.snapshot())
        keeper.usual_limit, self.open_decisions = self.open_decisions.usual_limit, keeper

    def options(self) -> State:
        """Return the keyword arguments that build this learner anew."""
        return constructor_arguments(self, skip=("oracle", "seed"))

    def meter(self, keyword: str) -> Account:
        """Return the account that `spend=` and `spent=` are about."""
        if self.rulebook is None or self.rulebook.meter is None:
            raise InputError(f"{keyword}= needs just one Budget among the rules, or one Budget(None, ...).")
        return self.rulebook.meter

    def planned(
        self, lineage: Lineage, target: Problem | OracleSpec, outcomes: Outcomes | None, changes: State
    ) -> tuple[OracleSpec, State]:
        """Check a migration, and return the oracle and the options of the `successor`."""
        oracle = next_oracle(self.oracle, lineage, target, outcomes)
        known = [name for name in inspect.signature(type(self)).parameters if name not in ("oracle", "seed")]
        for name in changes.keys() - known:
            raise InputError(f"{self.name} has no option {name!r} that can be changed.{did_you_mean(name, known)}")
        if "features" in changes:
            names = getattr(self, "feature_names", [])
            changes = changes | {"features": by_column(changes["features"], names, "features")}
        options = carried_options(self.oracle.problem, self.options(), lineage, oracle, changes)
        # The constructor checks the options, and turns them into plain data.
        return oracle, self.untrained(oracle, options).options()

    def untrained(self, oracle: OracleSpec, options: State) -> Self:
        """Return a new learner of this class that breaks ties as this one does."""
        learner: Self = type(self)(oracle, seed=self._tie_seed, **options)
        learner._tie_seed = self._tie_seed
        return learner

    def successor(self, oracle: OracleSpec, options: State, source: Indices) -> Self:
        """Return a learner that goes on from here on another problem. `source` has each element's old index, or -1."""
        heir: Self = self.untrained(oracle, options)
        heir.rounds, heir.rng.bit_generator.state = self.rounds, self.rng.bit_generator.state
        ours, theirs = self.open_decisions, heir.open_decisions
        theirs.last_expired, theirs.chosen_limit = ours.last_expired, ours.chosen_limit
        if heir.rulebook is not None and self.rulebook is not None:
            heir.rulebook.inherit(self.rulebook, source)
        heir._inherit(self, source)
        return heir

    # What a subclass writes.

    @_required
    def _choose(self, exclude: Indices) -> Indices | Choice:
        """Pick the action of round `self.rounds + 1`. Some action avoids `exclude`."""
        raise NotImplementedError

    @_required
    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        """Learn from checked values in the user's units, one per row of `seen`, which leaves out the missing ones.

        Do not change or keep `values`, and change no state before the last call that may fail.
        """
        raise NotImplementedError

    @_required
    def _believed_best(self, exclude: Indices) -> Indices:
        """Return the best action so far, changing nothing."""
        raise NotImplementedError

    # What it may write.

    def _update(self, report: Report) -> None:
        """Take the place of `_learn`, to see the whole report. At least one value has come."""
        self._learn(report.decision, report.seen, report.values)

    def _update_many(self, batch: Batch) -> bool:
        """Do at once what `_update` would for each report, and return True; or change nothing and return False."""
        return False

    def _prepare(self, situation: Situation) -> None:
        """Bring up to date what the next choice rests on. Unlike the choice, this is repeated in a replay."""

    def _opened(self, decision: Decision) -> None:
        """Note that a decision is waiting. Count it here, not in `_choose`, so that history can be replayed."""

    def _closed(self, decision: Decision) -> None:
        """Note that a decision was told or has expired."""

    def _stretch(self, most: int) -> Stretch | None:
        """Return up to `most` coming rounds that are sure to play one action and want no feedback, or None."""
        return None

    def _inherit(self, previous: Self, source: Indices) -> None:
        """Take over what `previous` learnt on another problem. `source` has each element's old index, or -1 if new."""
        raise IncompatibleError(f"{self.name} cannot carry what it learnt over to another problem. Start a new study.")

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        """Return the estimates that the next choice rests on, or NaN; and which outcomes were never seen, if any."""
        raise IncompatibleError(f"{self.name} keeps no estimates to explain a decision by. Use Thompson.")

    def _payoff(self, action: Indices, means: Floats) -> float:
        return self.oracle.without_objective.value(action, means)

    def _chances(self, situation: Situation, draws: int) -> Floats:
        """Return what `chances` does, from this many draws. Override it where there is an exact way."""
        twin: Learner = self._twin()
        twin._get_ready(situation)
        return twin._seen_in(situation, draws) / draws

    def _guesses(self, situation: Situation, count: int, awaited: Floats) -> Floats | None:
        """Return a row of means for each of `count` independent choices, or None to have them made one by one."""
        return None

    def _stakes(self) -> float:
        """Return the typical difference between two elements' losses in a round, by which rules set their prices."""
        return float((self.high - self.low).mean()) / 4

    def _best_with(self, situation: Situation, wanted: Indices) -> Indices:
        """Return the best action so far that has as many of these elements as can be."""
        raise IncompatibleError(f"{self.name} takes only whole labels as pins. Give those, or use Thompson.")

    def _check_context(self, context: Context) -> None:
        """Refuse a context that does not fit the earlier ones."""

    def _with_features(self, situation: Situation, features: ArrayLike) -> Situation:
        raise NotImplementedError

    def _alternative(self, keyword: str) -> str:
        """Name a learner like this one that takes this keyword."""
        return "Thompson"

    def _observe(self, probes: Any, values: Any, ages: Any, counts: Any, situation: Situation) -> None:
        raise IncompatibleError(
            f"{self.name} learns only from its own decisions. To use past logs, choose a stochastic learner: Thompson."
        )

    def _estimate(self, situation: Situation) -> Estimate:
        raise self._no_means()

    def _predict(self, items: Iterable[Label], confidence: float, situation: Situation) -> Prediction:
        raise self._no_means()

    def _changes(self) -> list[Change]:
        raise self._no_means()

    def _forget(self, source: Indices) -> None:
        """Treat as new the elements for which `source` is -1."""
        raise IncompatibleError(f"{self.name} cannot forget single elements. Use Thompson or CombUCB.")

    # What it may call.

    def _require(self, *feedbacks: type[Feedback], instead: str = "Thompson or GCB") -> None:
        """Refuse the oracle unless its payoff is a plain sum and its feedback like one of these."""
        if not self.oracle.linear or self.oracle.payoffs is not None:
            raise IncompatibleError(
                f"{self.name} needs a payoff that is the sum of the chosen elements' outcomes, which "
                f"{self.oracle.problem.name}'s is not. Use GCB."
            )
        if not isinstance(self.oracle.feedback, feedbacks) and self.traits not in [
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
        room = MAX_OPEN_NUMBERS // (numbers + self.oracle.max_size + 1)
        self.open_decisions.usual_limit = max(2, min(MAX_OPEN_DECISIONS, room))

    def _untied(self, means: Floats, rng: np.random.Generator | None = None) -> Floats:
        """Move outcomes a hair towards worse, at random, so that tied actions of one size win equally often.

        Without `rng` the amounts are fixed by the learner's seed, and no state changes.
        """
        noise = (rng or np.random.default_rng(self._tie_seed)).random(len(means))
        least, greatest = float(means.min()), float(means.max())
        # The range may be far wider than the outcomes. The second term outweighs rounding errors.
        size = greatest - least + 1e-4 * max(greatest, -least) or float((self.high - self.low).max())
        return means + self.sign * _TIE_BREAK * size * noise

    # The steps of `ask`.

    def _situation(
        self,
        exclude: Any = (),
        include: Any = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        audits: Any = None,
        features: ArrayLike | None = None,
        volumes: Any = None,
        extra_budget: float | None = None,
        spend: Any = None,
    ) -> Situation:
        if include is not _NONE and isinstance(include, Iterable) and not isinstance(include, str):
            include = tuple(include)
        if not self.takes.issuperset(_KEYWORDS):
            given = (None if include is _NONE else include, problem, costs, context, audits, features, volumes)
            for name, value in zip(_KEYWORDS, given, strict=True):
                if value is not None and name not in self.takes:
                    other = self._alternative(name)
                    raise IncompatibleError(f"{self.name} takes no {name}=. Leave it out, or use {other}.")
        if extra_budget is not None and [each["rule"] for each in self.rules or ()].count("Budget") != 1:
            raise InputError("extra_budget= needs exactly one Budget among the rules. Leave it out.")
        situation = check_situation(
            self.oracle, exclude, include, problem, costs, context, audits, volumes, extra_budget, best=self._best_with
        )
        if situation.context is not None:
            self._check_context(situation.context)
        if spend is not None:
            situation = situation._replace(spend=self.meter("spend").expected_spend(spend))
        return situation if features is None else self._with_features(situation, features)

    def _next(self, situation: Situation) -> Decision:
        if self.rulebook is not None:
            situation = self.under_rules(situation)
        self.open_decisions.count_latest()
        self._prepare(situation)
        if type(choice := self._decide(situation)) is not Choice:
            return self._open(self.rounds + 1, situation, choice)  # type: ignore[arg-type]
        action, probe, silent, memo = choice
        return self._open(self.rounds + 1, situation, action, probe, silent, memo)

    def _next_many(self, situation: Situation, count: int) -> list[Decision]:
        return [self._next(situation) for _ in range(count)]

    def _get_ready(self, situation: Situation) -> None:
        self.open_decisions.count_latest()
        self._prepare(situation)

    def _decide(self, situation: Situation) -> Indices | Choice:
        return self._choose(situation.exclude)

    def _recommend(self, situation: Situation) -> Indices:
        return self._believed_best(situation.exclude)

    def _open(
        self,
        number: int,
        situation: Situation,
        action: Indices,
        probe: Indices | None = None,
        silent: bool = False,
        memo: Any = None,
        explicable: bool = True,
    ) -> Decision:
        action.setflags(False)  # type: ignore[call-arg]  # Read-only. The keyword would take twice as long.
        oracle = self.oracle
        view = NOTHING if silent else oracle.view(action, probe)
        kept = situation if situation is USUAL else situation.remembered()
        decision = new_decision(number, action, probe, view, memo, oracle.labels, self.outcome_labels, kept)
        if self.rulebook is not None:
            self.rulebook.count(action, situation)
            self._last_ruled = situation
        self.open_decisions.add(decision)
        if number > self.rounds:
            self.rounds = number
        if self._bases is not None and explicable:
            self._bases.add(decision, self._known_now(situation), situation)
        self._opened(decision)
        return decision

    def _recount(self, decision: Decision, played: Indices | None) -> None:
        if self.rulebook is not None:
            self.rulebook.recount(decision, played, self.rounds - decision.id)

    def _open_many(self, situation: Situation, actions: Sequence[Indices]) -> list[Decision]:
        """Do as `_open` for read-only actions without probes or memos, where there are no rules."""
        oracle, kept, outcome_labels = self.oracle, situation.remembered(), self.outcome_labels
        view, dim, labels = oracle.feedback.view, oracle.outcome_dim, oracle.labels
        decisions = [
            new_decision(number, action, None, view(action, None, dim), None, labels, outcome_labels, kept)
            for number, action in enumerate(actions, self.rounds + 1)
        ]
        self.open_decisions.add_many(decisions)
        self.rounds += len(decisions)
        if self._bases is not None:
            self._bases.add_many(decisions, self._known_now(situation), situation)
        for decision in decisions:
            self._opened(decision)
        return decisions

    def _seen_in(self, situation: Situation, draws: int) -> Floats:
        """Return how many of so many choices show each outcome."""
        seen, before = np.zeros(self.oracle.outcome_dim), None if self.pure_choice else self.snapshot()
        for _ in range(draws):
            choice = self._decide(situation)
            action, probe, silent, _ = choice if isinstance(choice, Choice) else Choice(choice)
            seen[NO_INDICES if silent else self.oracle.view(action, probe).elements] += 1
            if before is not None:
                self.restore(before)
        return seen

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """Take back the decisions made in a block if it fails half way."""
        # Describing the bases would take a solve for each, so they are set aside as they are.
        bases, self._bases = self._bases, None
        learnt, random, rounds = self.snapshot(), self.rng.bit_generator.state, self.rounds
        self._bases = None if bases is None else bases.copy()
        try:
            yield
        except BaseException:
            if self.rounds > rounds:
                for decision in filter(None, map(self.open_decisions.get, range(rounds + 1, self.rounds + 1))):
                    self.open_decisions.remove(decision)
                self.restore(learnt)
                self.rng.bit_generator.state, self._bases = random, bases
            raise

    def _twin(self) -> Self:
        """Return a copy with the same oracle, and without the open decisions."""
        twin, waiting = object.__new__(type(self)), OpenDecisions(self.oracle.outcome_dim)
        waiting.restore(self.open_decisions.snapshot())
        twin.__setstate__(self._copied({id(self): twin, id(self.open_decisions): waiting, id(self._bases): None}))
        return twin

    def _copied(self, replaced: dict[int, Any]) -> dict[str, Any]:
        """Return the attributes, with a deep copy of all that can change."""
        fixed: dict[int, Any] = {
            id(each): each for each in (self.oracle, self.oracle.labels, self.outcome_labels, self.checker)
        }
        fixed |= {id(each): each for each in self.open_decisions.held.values()}
        return copy.deepcopy(vars(self), fixed | replaced)

    def _no_means(self) -> IncompatibleError:
        return IncompatibleError(
            f"{self.name} assumes no fixed means. Use recommend(), or a stochastic learner such as Thompson."
        )

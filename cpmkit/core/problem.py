"""The base class of all problems."""

import copy
import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cpmkit.core._arguments import keywords_of, plain_copy, same
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, as_floats, as_indices
from cpmkit.core.errors import InfeasibleError, InputError, UnsupportedError, did_you_mean
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.labels import Labels, Names, abridged
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.questions import Completer, in_highs, satisfies
from cpmkit.core.milp.search import LoadedModel
from cpmkit.core.solution import Solution
from cpmkit.core.state import Described, State
from cpmkit.core.sums import Limit, chosen_mask, one_row, per_element

# No keyword can have this name.
_LIMITS = "subject to"


class Problem(Described):
    """Immutable data that says which subsets of `dim` elements are allowed.

    A subclass calls this constructor and gives either `formulation()` or a backend of its own. It can be saved and
    replaced without more code if it keeps each constructor argument in an attribute of the same name.

    Args:
        labels: The number of elements, or their unique names.
        max_size: The most elements in an action, or an upper bound. By default, all.
        min_size: The fewest, or a lower bound.
        log_count: The natural log of the number of actions, or an upper bound. By default, one from `max_size`.

    Attributes:
        name: The name under which it is registered and saved. By default, the class's.
        nested: Whether one action may contain another. Where none does, edge exclusion finds the second best.
        hard_when_negative: Whether negative weights make it much harder, as for paths on graphs with cycles.
        linear: Whether the payoff is linear in the outcomes. If not, override `value` and `best`, and set `lipschitz`.
        payoffs: For a linear payoff, a matrix that turns outcomes into one value per element. None means that each
            element has its own outcome.
        never_best: Elements that no best action needs, whatever the outcomes. `best` passes over them.
        max_gap: The most by which the best action can beat the second when outcomes lie between 0 and 1, if known.
        feedback: The feedback model, for a problem that brings its own.
        outcomes: The outcomes, for a problem that brings its own.
    """

    name: ClassVar[str]
    nested: bool = True
    hard_when_negative: bool = False
    linear: bool = True
    payoffs: Floats | None = None
    never_best: Indices = NO_INDICES
    max_gap: float | None = None
    feedback: Feedback | None = None
    outcomes: Outcomes | None = None
    # Those of `subject_to`. Only the oracle and `contains` enforce them, so no subclass need know.
    sum_limits: tuple[Limit, ...] = ()
    # The backend that "auto" tries first, and takes even if it is not exact.
    preferred_backend: str | None = None
    # Whether an action lists its elements from the best to the worst.
    in_order_of_merit = False
    # Whether `from_state` is known to undo `to_state`. Otherwise that is tried before each saving.
    state_is_proven: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(
        self, labels: Names, *, max_size: int | None = None, min_size: int = 0, log_count: float | None = None
    ) -> None:
        self.labels = labels if isinstance(labels, Labels) else Labels(labels)
        self.dim = len(self.labels)
        self.max_size = self.dim if max_size is None else min(int(max_size), self.dim)
        self.min_size = int(min_size)
        self.log_count = _log_subsets(self.dim, self.max_size) if log_count is None else float(log_count)
        if self.min_size == self.max_size:
            self.nested = False
        if not hasattr(self, "lipschitz") and self.linear:
            self.lipschitz: float = math.sqrt(self.max_size)

    @property
    def outcome_dim(self) -> int:
        """The length of an outcome vector."""
        return self.dim if self.payoffs is None else self.payoffs.shape[1]

    @property
    def outcome_labels(self) -> Labels:
        return self.labels if self.payoffs is None else Labels(self.outcome_dim)

    @property
    def trip_number(self) -> int | None:
        """A number for the part of the elements that this problem is about, where replacements differ in that."""
        return None

    def index(self, labels: Iterable[Label]) -> Indices:
        """Return the indices of these labels, in the order given."""
        return self.labels.locate(labels)

    def formulation(self) -> Formulation | None:
        """Return a new `Formulation` whose solutions are exactly the actions, or None if there is none."""
        return None

    def contains(self, action: Iterable[int]) -> bool:
        """Return whether these element indices, in any order, form an action."""
        given = as_indices(action, 2**62, "action")
        elements = np.unique(given)
        if len(elements) != len(given) or not self.min_size <= len(elements) <= self.max_size:
            return False
        if not (elements < self.dim).all():
            return False
        return all(each.holds(chosen_mask(elements, self.dim)) for each in self.sum_limits) and bool(
            self.allows(elements)
        )

    def allows(self, elements: Indices) -> bool:
        """Decide `contains` for valid, distinct, ascending indices. By default, the formulation does."""
        formulation = self.formulation()
        if formulation is None:
            raise UnsupportedError(f"{self.name} cannot check an action. Give it formulation() or allows(elements).")
        return satisfies(formulation, elements)

    def arrange(self, elements: Indices) -> Indices:
        """Put an action's elements in their natural order."""
        return np.sort(elements)

    def action_through(self, element: int) -> Indices | None:
        """Return an action that holds this element, or None if none does.

        A shortcut for problems that are `hard_when_negative`. `NotImplementedError` leaves it to the exact solver.
        """
        raise NotImplementedError

    def value(self, action: Indices, means: Floats) -> float:
        """Return the action's expected payoff, given the mean outcomes."""
        return float(means[action].sum() if self.payoffs is None else (self.payoffs[action] @ means).sum())

    def best(self, means: Floats, *, k: int, exclude: Indices) -> list[Solution]:
        """For a nonlinear payoff: return the best `k` actions, best first, each with its payoff as `cost`."""
        raise UnsupportedError(f"{self.name} has a nonlinear payoff, so it or its solver must define best().")

    def replace(self, /, **keywords: Any) -> Self:
        """Return a problem like this one, built with these of the constructor's arguments changed.

        Examples:
            >>> import cpmkit as ck
            >>> ck.TopK(["soup", "salad", "pie"], 2).replace(k=1)
            <TopK: 1 of 3 items>
        """
        kind, known, arguments = type(self), keywords_of(type(self), Problem), self.constructor_arguments()
        for name in keywords:
            if name not in known and name not in arguments:
                hint = did_you_mean(name, known)
                raise InputError(f"{self.name} takes no {name!r}.{hint} Its keywords are {', '.join(known)}.")
        lost = self._lost_arguments(arguments | keywords)
        if lost and not (_has_own_state(kind) and keywords.keys() <= arguments.keys()):
            raise self._keeps_no(lost[0])
        through_state = bool(lost) or (_has_own_state(kind) and not keywords.keys() <= set(known))
        if _has_own_state(kind):
            arguments = {name: each for name, each in arguments.items() if name in known}
        try:
            twin = kind.from_state(self.to_state() | keywords) if through_state else kind(**(arguments | keywords))
        except TypeError as error:
            raise InputError(f"{self.name} cannot be built again with these keywords: {error}.") from error
        # The same object tells an oracle at a glance that the elements are the same.
        if type(twin.labels) is type(self.labels) and same_labels(twin.labels, self.labels):
            twin.labels = self.labels
        return self._limiting(twin)

    def subject_to(self, weights: Any, *, at_most: float | None = None, at_least: float | None = None) -> Self:
        """Return this problem with a limit on a sum over the chosen elements, beside any that it has.

        Args:
            weights: What each element adds to the sum: one number each, or some by label, where the rest add 0.
            at_most: The sum's upper limit.
            at_least: Its lower limit.

        Examples:
            >>> import cpmkit as ck
            >>> lunch = ck.TopK(["soup", "salad", "pie"], 2).subject_to({"soup": 3, "salad": 4, "pie": 6}, at_most=9)
            >>> lunch.labels.take(ck.make_oracle(lunch).argmin([-1, -2, -4]).action)
            ['soup', 'pie']
        """
        if not self.linear:
            raise UnsupportedError(f"{self.name} has a nonlinear payoff, so state the limit in its own best().")
        if at_most is None and at_least is None:
            raise InputError("subject_to needs at_most=, at_least= or both.")
        row, added = per_element(weights, self.labels, "weights"), []
        for sign, name, bound in ((1, "at_most", at_most), (-1, "at_least", at_least)):
            if bound is not None:
                most = sign * float(as_floats(bound, name, shape=()))
                # A sum that meets its limit on paper must not miss it by a rounding error.
                added.append([sign * row, most + 1e-12 * max(abs(most), float(np.abs(row).max()))])
        return self.with_sum_limits(self.sum_limits_state() + added)

    def sum_limits_state(self) -> list[Any]:
        """Return each limit as plain data: its coefficients, and the most that their sum may be."""
        return [[limit.rows.compressed()[0], float(limit.most[0])] for limit in self.sum_limits]

    def with_sum_limits(self, state: list[Any]) -> Self:
        """Return this problem with exactly the limits that `sum_limits_state` described."""
        if not state and not self.sum_limits:
            return self
        twin = copy.copy(self)
        rows = [(one_row(as_floats(row, "weights", shape=(self.dim,))), np.array([most])) for row, most in state]
        twin.sum_limits = tuple(Limit(*each) for each in rows)
        twin.never_best = NO_INDICES if state else self.never_best
        return twin

    def _limiting(self, twin: Self) -> Self:
        """Return a replacement of this problem with the same limits."""
        if self.sum_limits and not same_labels(twin.labels, self.labels):
            raise InputError("The limits of subject_to hold for these elements only. Replace first, and then limit.")
        return twin.with_sum_limits(self.sum_limits_state()) if self.sum_limits else twin

    @property
    def ascends(self) -> bool:
        """Whether the natural order of an action's elements is that of their indices."""
        return type(self).arrange is Problem.arrange

    @property
    def has_formulation(self) -> bool:
        """Whether `formulation` states the actions. One that is inherited by a class with a new `allows` does not."""
        kind = type(self)
        if kind.formulation is Problem.formulation or kind.allows is Problem.allows:
            return kind.formulation is not Problem.formulation
        return "formulation" in next(
            each for each in map(vars, kind.__mro__) if {"allows", "formulation"} & each.keys()
        )

    @property
    def has_best(self) -> bool:
        """Whether the problem finds its own best actions, as one with a nonlinear payoff may."""
        return type(self).best is not Problem.best

    @cached_property
    def has_objective(self) -> bool:
        """Whether the formulation has known costs."""
        return self.linear and isinstance(model := self.whole_formulation(), Formulation) and model.has_objective

    def objective_of(self, action: Indices, time_limit: float | None = None) -> float:
        """Return the least that the formulation's known costs can be with these elements, as far as time allows."""
        if not self.has_objective:
            return 0.0
        if (cost := self._completer.cost(action, time_limit)) is None:
            raise InfeasibleError(f"{abridged(self.labels.take(np.asarray(action)))} is not an action of {self!r}.")
        return cost

    @cached_property
    def _completer(self) -> Completer:
        return Completer(self.loaded_model)

    def loaded_model(self) -> LoadedModel:
        """Return the model on which actions are completed."""
        formulation = self.formulation()
        assert formulation is not None
        return in_highs(formulation)

    def whole_formulation(self) -> Formulation | None:
        """Return `formulation()` with the limits of `subject_to`."""
        formulation = self.formulation() if self.has_formulation else None
        if isinstance(formulation, Formulation):
            vars(self).setdefault("has_objective", self.linear and formulation.has_objective)
            for limit in self.sum_limits:
                formulation.add_rows(limit.rows.matrix(self.dim), upper=limit.most)
        return formulation

    def with_changes(self, changes: State) -> Self:
        """Return the problem that `changes_from` described."""
        keywords = {name: each for name, each in changes.items() if name != _LIMITS}
        problem = self.replace(**keywords) if keywords else self
        return problem.with_sum_limits(changes[_LIMITS]) if _LIMITS in changes else problem

    def constructor_arguments(self) -> State:
        """Return the arguments as far as they can be told, or else the state that `from_state` takes."""
        known, state = keywords_of(type(self), Problem), {}
        with suppress(InputError):
            state = self.to_state()
        kept = {name: getattr(self, name) for name in known if hasattr(self, name)}
        kept = {name: each.to_state() if isinstance(each, Labels) else each for name, each in kept.items()}
        if _has_own_state(type(self)):
            return kept if len(kept) == len(known) else state
        # An inherited to_state may describe a base class's arguments, which this constructor does not take.
        takes_any = any(name[0] == "*" for name in known)
        return kept | {name: each for name, each in state.items() if name in known or takes_any}

    def changes_from(self, base: "Problem") -> State:
        """Return the plain data with which `base.with_changes` builds this problem."""
        if type(self) is not type(base):
            raise InputError(
                f"{self!r} cannot be stored as a change to {base!r}, which is of another class. Make it with replace()."
            )
        ours, theirs = self.arguments_beside(base), base.arguments_beside(self)
        changed = [name for name, each in ours.items() if name not in theirs or not same(each, theirs[name])]
        changes = {name: plain_copy(ours[name], f"{self.name}'s {name}") for name in changed}
        limits = self.sum_limits_state()
        return changes if same(limits, base.sum_limits_state()) else changes | {_LIMITS: limits}

    def arguments_beside(self, beside: "Problem") -> State:
        """Return all arguments in which this problem may differ from that one, or refuse if one is not known."""
        arguments = self.constructor_arguments()
        lost = self._lost_arguments(arguments)
        if lost and not (arguments and _has_own_state(type(self))):
            raise self._keeps_no(lost[0])
        return arguments

    def _lost_arguments(self, arguments: State) -> list[str]:
        lost = [name for name in keywords_of(type(self), Problem) if name not in arguments]
        # Only the author's own to_state can say what went into a **keywords.
        return lost if type(self).to_state is Problem.to_state else [name for name in lost if name[0] != "*"]

    def _keeps_no(self, name: str) -> InputError:
        cure = "Name each keyword" if name[0] == "*" else f"Store it as self.{name}"
        return InputError(f"{self.name} keeps no attribute for its argument {name!r}. {cure}, or define to_state.")

    def places(self, side: str) -> Indices | int:
        """Return among how many chosen elements each name on this side of the labels shares its work."""
        return 1

    def why_infeasible(self, include: Indices, exclude: Indices) -> str:
        """Return sentences, with a leading space, on why no action is left, or an empty string."""
        return ""

    def to_state(self) -> State:
        """Return the constructor's arguments as plain data."""
        state = super().to_state()
        return {key: value.to_state() if isinstance(value, Labels) else value for key, value in state.items()}

    def __repr__(self) -> str:
        return f"<{self.name}: up to {self.max_size:,} of {self.dim:,} elements>"


def same_labels(ours: Labels, theirs: Labels) -> bool:
    """Return whether these are the same elements in the same order."""
    return ours is theirs or (len(ours) == len(theirs) and ((ours.is_count and theirs.is_count) or ours == theirs))


def _has_own_state(kind: type[Problem]) -> bool:
    """Return whether the class's state need not be its constructor's arguments."""
    return next(each for each in kind.__mro__ if "from_state" in vars(each)) is not Described


def _log_subsets(dim: int, most: int) -> float:
    """Bound the log of the number of subsets of at most `most` elements."""
    if most == 0:
        return 0.0
    return min(dim * math.log(2), most * math.log(math.e * dim / most))


def check_problem(problem: object) -> Problem:
    """Refuse what is not a fully built problem."""
    if not isinstance(problem, Problem):
        hint = " Pass its .problem." if hasattr(problem, "problem") else ""
        raise InputError(f"Expected a Problem, such as Matching(3, 3), not a {type(problem).__name__}.{hint}")
    if not hasattr(problem, "dim"):
        raise InputError(f"{problem.name}.__init__ must call super().__init__(labels).")
    if not hasattr(problem, "lipschitz"):
        raise InputError(f"{problem.name} has a nonlinear payoff, so it must set lipschitz.")
    return problem

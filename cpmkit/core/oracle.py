"""`OracleSpec`: all that a learner knows of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core._arguments import plain_copy, same
from cpmkit.core.arrays import (
    NO_INDICES,
    Floats,
    Indices,
    Label,
    Mask,
    as_count,
    as_floats,
    as_indices,
    distinct,
    overlap,
)
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError, InfeasibleError, InputError, UnsupportedError
from cpmkit.core.feedback.clicks import Cascade, Clicks, PositionBias
from cpmkit.core.feedback.models import Feedback, SemiBandit, traits_of
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import NOTHING, View
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Labels
from cpmkit.core.limited import LimitedSolver
from cpmkit.core.limits import MAX_RANKED_ACTIONS, check_size
from cpmkit.core.observers import ObserverSet, find_observers
from cpmkit.core.problem import Problem, check_problem, same_labels
from cpmkit.core.solution import Guarantee, Solution
from cpmkit.core.sums import Limit
from cpmkit.core.wrappers import CheckedSolver, OrderedSolver

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Ability = TypeVar("Ability")

_MOST_RECENT_ORACLES = 8
# These hold solvers, which need not pickle.
_REBUILT = ("solver", "_own_solver", "_limited", "_without_objective", "_recent_oracles")


class OracleSpec(ABC):
    """A problem, its feedback, its outcomes and a solver, behind one interface. `make_oracle` builds one.

    Oracles speak element indices. Weights are one round's losses in the outcomes' units, to which every solve adds
    the known objective of a model that has one. A subclass supplies `backend` and `_build_solver`.

    Attributes:
        backend: The backend's name.
        calls: How many solves have been asked of it.
    """

    backend: str
    # Whether "auto" picked the backend, which may then change with the problem.
    automatic = False
    # The seconds that the backend may take for an action, which also hold for solves under limits.
    time_limit: float | None = None

    def __init__(self, problem: Problem, *, feedback: Feedback | None = None, outcomes: Outcomes | None = None) -> None:
        self.problem = check_problem(problem)
        self.feedback = _feedback_for(problem, feedback)
        self.traits = traits_of(self.feedback)
        self.outcomes = _outcomes_for(problem, outcomes)
        self.dim, self.outcome_dim, self.labels = problem.dim, problem.outcome_dim, problem.labels
        self.linear, self.payoffs = problem.linear, problem.payoffs
        self.calls = 0
        # The oracle that `under` made this one from.
        self._parent_oracle: OracleSpec | None = None
        if isinstance(self.feedback, Clicks):
            _check_clicks(self)

    @abstractmethod
    def _build_solver(self) -> Solver: ...

    @cached_property
    def solver(self) -> Solver:
        """The backend's solver, which trusts its input. It is rebuilt after unpickling."""
        solver = self._limited if self.problem.sum_limits else self._own_solver
        return OrderedSolver(solver, self.in_order) if self.problem.in_order_of_merit else solver

    @cached_property
    def _own_solver(self) -> Solver:
        solver, problem = self._build_solver(), self.problem
        if not isinstance(solver, Solver):
            raise BackendError(
                f"The {self.backend} backend's build returned a {type(solver).__name__}. Return a cpmkit.Solver."
            )
        if not problem.linear and type(solver).best is Solver.best and not problem.has_best:
            raise UnsupportedError(
                f"{problem.name} has a nonlinear payoff, which the {self.backend} backend cannot optimise. "
                "Give the problem a best(), or choose a backend that has one."
            )
        if not solver.guarantee.objective and problem.has_objective:
            raise self.unsupported("count the known objective")
        # The answers for a nonlinear payoff may come from the problem's own best().
        return solver if solver.checks_answers and problem.linear else CheckedSolver(solver)

    @cached_property
    def _limited(self) -> LimitedSolver:
        return LimitedSolver(self._own_solver, self.time_limit)

    @cached_property
    def has_objective(self) -> bool:
        """Whether the payoff has a known part, from a model's objective or a formulation's costs."""
        return self.problem.has_objective

    def objective(self, action: Indices) -> float:
        """Return the known part of an action's payoff, as a loss. For a new action this may take a solve."""
        return self.problem.objective_of(action, self.time_limit) if self.has_objective else 0.0

    @property
    def without_objective(self) -> OracleSpec:
        """The oracle that goes by the weights alone, for weights that are not losses."""
        return self._without_objective if self.has_objective else self

    @cached_property
    def _without_objective(self) -> OracleSpec:
        assert self._limited.milp is not None
        twin = self._copied_for(self.problem, self._limited.milp.without_objective())
        twin.has_objective = False
        return twin

    @cached_property
    def max_size(self) -> int:
        """The most elements in an action, or an upper bound."""
        return self.problem.max_size

    @cached_property
    def min_size(self) -> int:
        """The fewest, or a lower bound."""
        return self.problem.min_size

    @cached_property
    def log_count(self) -> float:
        """The natural log of the number of actions, or an upper bound."""
        return self.problem.log_count

    @cached_property
    def lipschitz(self) -> float:
        """The most that a payoff moves for each unit of distance between two vectors of means."""
        return self.problem.lipschitz

    @property
    def guarantee(self) -> Guarantee:
        """Whether the solver is exact, takes negative weights, and can force elements in."""
        return self.solver.guarantee

    @property
    def wants_nonnegative(self) -> bool:
        """Whether negative weights are refused or much slower, so that a learner should avoid them."""
        return self.problem.hard_when_negative or not self.guarantee.negative_weights

    def ability(self, protocol: type[Ability]) -> Ability | None:
        """Return the solver or the problem, whichever follows this runtime-checkable protocol, or None."""
        if self.problem.sum_limits:
            return None
        solver = self.solver.inner if isinstance(self.solver, CheckedSolver) else self.solver
        return next((each for each in (solver, self.problem) if isinstance(each, protocol)), None)

    def index(self, labels: Iterable[Label]) -> Indices:
        """Return the indices of these labels."""
        return self.problem.index(labels)

    def argmin(self, weights: ArrayLike, *, include: Iterable[int] = (), exclude: Iterable[int] = ()) -> Solution:
        """Return the action of least total weight that holds all of `include` and none of `exclude`."""
        checked = self._as_weights(weights, (self.dim,))
        forced, banned = self._as_set(include, "include"), self._as_set(exclude, "exclude")
        if len(forced):
            if overlap(forced, banned):
                raise self.solver.infeasible(forced, banned)
            if not self.guarantee.include:
                raise self.unsupported("force elements into an action")
        self.count_solves(1)
        return self.solver.argmin(checked, forced, banned)

    def argmin_batch(self, weights: ArrayLike, *, exclude: Iterable[int] = ()) -> Mask:
        """Solve each row of weights. Returns a boolean array of the same shape that marks the chosen elements."""
        checked = self._as_weights(weights, (None, self.dim))
        self.count_solves(len(checked))
        return self.solver.argmin_batch(checked, self._as_set(exclude, "exclude"))

    def second_best(self, weights: ArrayLike, *, exclude: Iterable[int] = ()) -> Solution | None:
        """Return the action of second least weight, or None if there is only one action."""
        ranked = self.k_best(weights, 2, exclude=exclude)
        return ranked[1] if len(ranked) > 1 else None

    def k_best(self, weights: ArrayLike, k: int, *, exclude: Iterable[int] = ()) -> list[Solution]:
        """Return the `k` actions of least weight in order, or all if there are fewer."""
        checked, k, banned = self._as_weights(weights, (self.dim,)), _as_k(k), self._as_set(exclude, "exclude")
        self.count_solves(k)
        return [self.solver.argmin(checked, NO_INDICES, banned)] if k == 1 else self.solver.k_best(checked, k, banned)

    def value(self, action: Iterable[int], means: ArrayLike) -> float:
        """Return the action's expected payoff in the user's units."""
        checked = self.as_means(means)
        elements = as_indices(action, self.dim, "action")
        if isinstance(self.feedback, Clicks):
            return self.feedback.payoff(checked[elements])
        if not self.has_objective:
            return self.problem.value(elements, checked)
        return self.problem.value(elements, checked) + self._sign("value") * self.objective(elements)

    def best(self, means: ArrayLike, *, k: int = 1, exclude: Iterable[int] = ()) -> list[Solution]:
        """Return the `k` actions of best expected payoff, best first. Each `cost` is that payoff, in user units."""
        checked = self.as_means(means)
        if not self.linear:
            k = _as_k(k)
            self.count_solves(k)
            return self.solver.best(checked, k, self._as_set(exclude, "exclude"))
        sign = self._sign("best")
        banned = self._as_set(exclude, "exclude")
        exclude = banned if len(banned) else self.problem.never_best
        ranked = self.k_best(self.losses(checked), k, exclude=exclude)
        if isinstance(self.feedback, Clicks):
            return [replace(each, cost=self.feedback.payoff(checked[each.action])) for each in ranked]
        return [replace(each, cost=sign * each.cost + 0.0) for each in ranked]

    def _sign(self, call: str) -> float:
        if self.outcomes is None:
            raise InputError(
                f"{call}() must know whether more is better. Pass outcomes=Rewards() or Losses() to make_oracle."
            )
        return self.outcomes.sign

    def least_within(
        self, limits: Sequence[Limit], weights: Floats, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES
    ) -> Indices | None:
        """Return the action of least weight that keeps these limits, or None, without checking the input."""
        try:
            return self._limited.least_within(limits, weights, include, exclude).action
        except InfeasibleError:
            return None

    def minimiser(self, weights: Floats, exclude: Indices = NO_INDICES) -> Indices:
        """Return the action of `argmin` without checking the input: for weights that a learner computed itself."""
        self.calls += 1
        if self._parent_oracle is not None:
            self._parent_oracle.calls += 1
        return self.solver.minimiser(weights, exclude)

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices = NO_INDICES
    ) -> tuple[Indices, int]:
        """Resample without checking the input: see `Solver.first_hits`."""
        hits, used = self.solver.first_hits(base, scale, noise, elements, exclude)
        self.count_solves(used)
        return hits, used

    def feedback_matrix(self, action: Iterable[int], probe: Iterable[int] | None = None) -> csr_array[np.float64]:
        """Return the matrix that turns an outcome vector into this action's observation."""
        elements = as_indices(action, self.dim, "action")
        summed = None if probe is None else self._as_probe(probe, elements)
        return self.view(elements, summed).matrix(self.outcome_dim)

    def view(self, action: Indices, probe: Indices | None = None) -> View:
        """Return the rows of `feedback_matrix` in a cheaper form, without checking the input."""
        if probe is not None and self.traits.observers_only and frozenset(probe.tolist()) not in self._observer_probes:
            return NOTHING
        return self.feedback.view(action, probe, self.outcome_dim)

    def observer_set(self) -> ObserverSet:
        """Return a few actions whose feedback, taken together, tells all actions apart.

        Raises:
            UnobservableError: If there are none. The message names what stays hidden.
        """
        return self._observer_set

    @cached_property
    def _observer_set(self) -> ObserverSet:
        return find_observers(self)

    @cached_property
    def _observer_probes(self) -> set[frozenset[int]]:
        return {frozenset(each.probe.tolist()) for each in self.observer_set().observers if each.probe is not None}

    def losses(self, means: Floats) -> Floats:
        """Turn mean outcomes, or rows of them, into weights whose least sum marks the best action."""
        assert self.outcomes is not None
        if self.payoffs is not None:
            means = means @ self.payoffs.T
        elif self.traits.shows == "clicks":
            means = self.feedback.additive(means)  # type: ignore[attr-defined]
        return means if self.outcomes.sign > 0 else -means

    def in_order(self, action: Indices, losses: Floats) -> Indices:
        """Return an action, or rows of them, in display order if the problem has one: the best where most look."""
        if not self.problem.in_order_of_merit:
            return action
        if action.ndim == 1:
            ordered: Indices = action[losses[action].argsort(kind="stable")]
        else:
            ordered = np.take_along_axis(action, np.take_along_axis(losses, action, 1).argsort(kind="stable"), 1)
        if isinstance(self.feedback, PositionBias) and self.feedback.examination and not self.feedback.hidden:
            places = np.argsort(-self.feedback.true_chances(action.shape[-1]), kind="stable")
            return np.ascontiguousarray(ordered[..., places.argsort()])
        return ordered

    def remade(self, problem: Problem, feedback: Feedback | None, outcomes: Outcomes | None) -> OracleSpec | None:
        """Return an oracle like this one for other elements, or None if only its author could build that."""
        return None

    def under(self, problem: Problem) -> OracleSpec:
        """Return the oracle for the same elements under other constraints. Its solves count in this one's `calls`.

        Its bounds, `guarantee` and `wants_nonnegative` are its own, and the bounds may be dear to read.
        """
        if self._parent_oracle is not None:
            return self._parent_oracle.under(problem)
        self._check_same_elements(problem)
        if isinstance(self.feedback, PositionBias) and problem.max_size > self.max_size:
            raise self._needs_migration(problem, "more slots")
        if not problem.sum_limits and (quick := self._solver_on_shared(problem)) is not None:
            return self._copied_for(problem, quick)
        # Each round brings a new object, so recent problems are known by their arguments.
        key: object = problem
        with suppress(InputError):
            arguments = check_problem(problem).arguments_beside(self.problem)
            key = type(problem), plain_copy(arguments, "arguments"), problem.sum_limits_state()
        for earlier, oracle in tuple(self._recent_oracles):
            if same(earlier, key):
                return oracle
        oracle = self._built_for(check_problem(problem))
        vars(oracle).update(_parent_oracle=self)
        self._recent_oracles.appendleft((key, oracle))
        return oracle

    @cached_property
    def _recent_oracles(self) -> deque[tuple[object, OracleSpec]]:
        return deque(maxlen=_MOST_RECENT_ORACLES)

    @cached_property
    def _equal_labels(self) -> Labels:
        """The labels last found equal to ours. A loaded oracle has its own copy of those that a program replaces."""
        return self.labels

    def _check_same_elements(self, problem: Problem) -> None:
        if not isinstance(problem, Problem) or not hasattr(problem, "dim"):
            check_problem(problem)
        if problem.labels is not self.labels and problem.labels is not self._equal_labels:
            if not same_labels(problem.labels, self.labels):
                raise self._needs_migration(problem, "other elements, or another order of them,")
            self._equal_labels = problem.labels
        ours = self.problem
        if (
            problem.linear != ours.linear
            or type(problem).value is not type(ours).value
            or not same(problem.payoffs, ours.payoffs)
            or (problem.outcomes and self.outcomes and problem.outcomes.sign != self.outcomes.sign)
            or (problem.payoffs is not None and problem.feedback != ours.feedback)
        ):
            raise self._needs_migration(problem, "another kind of payoff or feedback")

    def _needs_migration(self, problem: Problem, fault: str) -> InputError:
        return InputError(
            f"{problem!r} has {fault} than {self.problem!r}. One round may change only the constraints, with "
            "problem.replace(). To change more, use Study.migrate."
        )

    def _solver_on_shared(self, problem: Problem) -> Solver | None:
        """Return a solver of this problem if it can be had without building one anew."""
        return None

    def _built_for(self, problem: Problem) -> OracleSpec:
        oracle = self._copied_for(problem)
        if oracle.solver.problem is self.problem and problem is not self.problem:
            raise UnsupportedError(f"{type(self).__name__}._build_solver must build a solver of self.problem.")
        return oracle

    def _copied_for(self, problem: Problem, solver: Solver | None = None) -> Self:
        oracle, cached = object.__new__(type(self)), _cached_attributes(type(self))
        state = {name: value for name, value in vars(self).items() if name not in cached}
        state.update(problem=problem, calls=0, _parent_oracle=self._parent_oracle or self)
        if solver is not None:
            state["solver"] = state["_own_solver"] = solver
        oracle.__dict__ = state
        return oracle

    def count_solves(self, solves: int) -> None:
        self.calls += solves
        if self._parent_oracle is not None:
            self._parent_oracle.calls += solves

    def as_means(self, means: ArrayLike, name: str = "means") -> Floats:
        if type(means) is not np.ndarray:
            means = by_label(means, self.problem.outcome_labels, name)
        return as_floats(means, name, shape=(self.outcome_dim,))

    def _as_weights(self, weights: ArrayLike, shape: tuple[int | None, ...]) -> Floats:
        if type(weights) is not np.ndarray:
            weights = by_label(weights, self.labels, "weights", axis=1 if len(shape) == 2 else None)
        checked = as_floats(weights, "weights", shape=shape)
        if not self.solver.guarantee.negative_weights and checked.size and checked.min() < 0:
            raise self.unsupported("take negative weights")
        # numba would compile each solver a second time for an array that is read-only.
        return checked if checked.flags.writeable else checked.copy()

    def _as_set(self, indices: Iterable[int], name: str) -> Indices:
        if type(indices) is tuple and not indices:
            return NO_INDICES
        checked = as_indices(indices, self.dim, name)
        return distinct(checked) if len(checked) > 1 else checked

    def _as_probe(self, probe: Iterable[int], action: Indices) -> Indices:
        if not (size := self.traits.probe_size):
            raise InputError(f"{self.feedback!r} takes no probe. Leave it out, or use Aggregate or Audit feedback.")
        summed = as_indices(probe, self.dim, "probe")
        size = len(summed) if self.traits.singles and size > 1 else size
        if len(summed) != size or len(np.intersect1d(summed, action)) != len(summed):
            raise InputError(f"A probe is {size} different elements of the action, not {summed.tolist()}.")
        return summed

    def unsupported(self, request: str) -> UnsupportedError:
        return UnsupportedError(
            f"The {self.backend} backend cannot {request} for {self.problem!r}. {other_backends(self.problem)}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _REBUILT}

    def __repr__(self) -> str:
        return f"<oracle for {self.problem!r}, {self.feedback!r}, {self.outcomes!r}, backend={self.backend!r}>"


def other_backends(problem: Problem) -> str:
    """Return a sentence that names the backends which take any weights and any forced elements."""
    if not problem.has_formulation:
        return "Choose another backend, or give the problem a formulation()."
    return 'Use backend="ortools" or backend="pulp", which solve it exactly as an integer program.'


@lru_cache(maxsize=64)
def _cached_attributes(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if isinstance(getattr(kind, name, None), cached_property))


def _as_k(k: int) -> int:
    k = as_count(k, "k")
    check_size(k, MAX_RANKED_ACTIONS, "ranked actions", "Ask for fewer.")
    return k


def _check_clicks(oracle: OracleSpec) -> None:
    feedback, problem, outcomes = oracle.feedback, oracle.problem, oracle.outcomes
    if not problem.linear or problem.has_objective:
        raise InputError(f"{feedback!r} sets the payoff, and {problem.name} has one of its own. Use other feedback.")
    if outcomes is not None and (
        np.min(outcomes.low) < 0 or (isinstance(feedback, Cascade) and np.max(outcomes.high) > 1)
    ):
        raise InputError(f"{feedback!r} needs outcomes from 0 to 1, not {outcomes!r}. Use Rewards() or Losses().")
    if isinstance(feedback, PositionBias):
        if not problem.in_order_of_merit:
            raise InputError(f"PositionBias needs slots, which {problem!r} has not. Use Slate(items, slots).")
        if feedback.examination is not None and len(feedback.examination) < problem.max_size:
            raise InputError(
                f"examination has {len(feedback.examination)} chances for {problem.max_size} slots. Give one for each."
            )


def _feedback_for(problem: Problem, feedback: Feedback | None) -> Feedback:
    if feedback is None:
        return problem.feedback or SemiBandit()
    if not isinstance(feedback, Feedback):
        raise InputError(f"feedback must be a feedback model such as SemiBandit() or Aggregate(2), not {feedback!r}.")
    if problem.payoffs is not None and feedback != problem.feedback:
        raise InputError(f"{problem.name} brings its own feedback. Leave feedback= out.")
    return feedback


def _outcomes_for(problem: Problem, outcomes: Outcomes | None) -> Outcomes | None:
    if outcomes is None:
        return problem.outcomes and problem.outcomes.ordered_by(problem.outcome_labels)
    if not isinstance(outcomes, Outcomes) or type(outcomes) is Outcomes:
        raise InputError(f"outcomes must be Rewards(low, high) or Losses(low, high), not {outcomes!r}.")
    if problem.outcomes is not None and outcomes.sign != problem.outcomes.sign:
        raise InputError(f"{problem.name}'s outcomes are {problem.outcomes!r}, not {outcomes!r}. Leave outcomes= out.")
    outcomes = outcomes.ordered_by(problem.outcome_labels)
    outcomes.bounds(problem.outcome_dim)
    return outcomes

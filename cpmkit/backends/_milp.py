"""The base of the solvers that work from a problem's formulation."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, as_positive
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError, InfeasibleError, InputError, UnsupportedError
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.milp.questions import in_highs
from cpmkit.core.milp.search import Program, Search, extremes, no_good
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Solution

_WIDEST_SPREAD = 1e4

Found = tuple[Indices, bool]


def has_formulation(problem: Problem) -> bool:
    """Return whether the problem states a formulation, without the cost of building it."""
    return type(problem).formulation is not Problem.formulation


def sharpened(find: Callable[[Floats], Found | None], weights: Floats, fixed: Indices) -> Found | None:
    """Call `find(weights)` so that a few huge weights, such as 1e15 for "never", do not blur the others.

    `find` rounds weights relative to the largest. It returns the chosen elements and whether they are proven best, or
    None if time ran out. The weights of the `fixed` elements are the same to every answer, and are left out.
    """
    if len(fixed):
        weights = weights.copy()
        weights[fixed] = 0
    found = find(weights)
    while found is not None and found[1] and (excess := _small_excess(weights, found[0])):
        # No better action goes against a weight that is larger than the excess, so it may be cut down.
        weights = np.clip(weights, -2 * excess, 2 * excess)
        sharper = find(weights)
        found = sharper if sharper is not None and sharper[1] else (found[0], False)
    return found


def _small_excess(weights: Floats, chosen: Indices) -> float:
    """Return how much more `chosen` costs than all negative weights together, or 0 unless some weight dwarfs that."""
    least, greatest = extremes(weights)
    small = max(greatest, -least) / _WIDEST_SPREAD
    taken = weights[chosen]
    if len(taken) and taken.item(taken.argmax()) >= small:
        return 0.0
    forgone = np.minimum(weights, 0)
    forgone[chosen] = 0
    if forgone.item(forgone.argmin()) <= -small:
        return 0.0
    excess = float(np.maximum(taken, 0).sum() - forgone.sum())
    return excess if excess < small else 0.0


class FormulationSolver(Solver):
    """Solves any problem from its formulation. A subclass says which MILP solver does the work."""

    def __init__(self, problem: Problem, *, time_limit: float | None = None) -> None:
        super().__init__(problem)
        self.time_limit = math.inf if time_limit is None else as_positive(time_limit, "time_limit")
        # Every call writes its costs and bounds into the one model.
        self._lock = threading.Lock()

    @abstractmethod
    def _load(self, formulation: Formulation) -> Program: ...

    @cached_property
    def program(self) -> Program:
        """The solver's model, built on first use."""
        formulation = self.problem.whole_formulation()
        if not isinstance(formulation, Formulation) or formulation.dim != self.problem.dim:
            raise UnsupportedError(
                f"{self.problem.name}.formulation() must return a Formulation({self.problem.dim}), with one column for "
                "each element. Append any others with add_columns."
            )
        return self._load(formulation)

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        with self._lock:
            return self._next(Search(self.program, self.time_limit), weights, include, exclude)

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Solve `k` times, forbidding each answer by a no-good cut."""
        ranked = [self.argmin(weights, NO_INDICES, exclude)]
        with self._lock:
            search = Search(self.program, self.time_limit)
            while len(ranked) < k:
                search.add([self._cut_off(ranked[-1].action)])
                search.restart_clock()
                try:
                    found = self._next(search, weights, NO_INDICES, exclude)
                except InfeasibleError:
                    break
                ranked.append(replace(found, optimal=found.optimal and ranked[-1].optimal))
        # After a time-out, a later answer may be the better one.
        return sorted(ranked, key=lambda each: (not each.optimal, 0 if each.optimal else each.cost))

    def _cut_off(self, action: Indices) -> Cut:
        if not self.problem.nested:
            return Cut(action, upper=len(action) - 1)
        elements = np.arange(self.problem.dim)
        return no_good(elements, np.isin(elements, action).astype(np.float64))

    def _next(self, search: Search, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        def find(costs: Floats) -> Found | None:
            answer = search.find(costs, include, exclude)
            if answer.values is not None:
                return answer.values[: self.problem.dim].nonzero()[0], answer.proven
            if answer.proven:
                raise self.infeasible(include, exclude)
            return None

        found = sharpened(find, weights, np.concatenate([include, exclude]))
        if found is None:
            limit = "its own limit" if self.time_limit == math.inf else f"time_limit={self.time_limit:g}"
            raise BackendError(
                f"The solver stopped at {limit} before it found any action of {self.problem!r}. Allow it more time."
            )
        problem, size = self.problem, len(found[0])
        if not problem.min_size <= size <= problem.max_size:
            bound = "max_size" if size > problem.max_size else "min_size"
            raise InputError(
                f"{problem.name}.formulation() admits an action of {size:,} elements, but {bound} is "
                f"{getattr(problem, bound):,}. Add that constraint to the formulation, or correct {bound}."
            )
        return self.solution(found[0], weights, optimal=found[1])


class HighsMilp(FormulationSolver):
    """Solves any formulation with HiGHS."""

    def _load(self, formulation: Formulation) -> Program:
        return in_highs(formulation)

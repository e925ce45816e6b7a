"""The base of the solvers that work from a problem's formulation."""

import copy
import math
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, as_positive
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError, InfeasibleError, InputError, UnsupportedError
from cpmkit.core.milp.constraints import Constraints
from cpmkit.core.milp.engine import extremes
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.milp.questions import in_highs
from cpmkit.core.milp.search import LoadedModel, Search, no_good
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Guarantee, Solution
from cpmkit.core.sums import Limit, chosen_mask

_WIDEST_SPREAD = 1e4


class Found(NamedTuple):
    """The chosen elements, and whether they are proven best.

    Attributes:
        auxiliary_cost: What the auxiliary columns cost.
        leeway: For each of them, about how far it could move to cost less. Zero only at its cheapest bound.
    """

    elements: Indices
    proven: bool
    auxiliary_cost: float = 0.0
    leeway: Floats = np.zeros(0)


def sharpened(find: Callable[[Floats], Found | None], weights: Floats, fixed: Indices) -> Found | None:
    """Call `find(weights)` so that a few huge weights, such as 1e15 for "never", do not blur the others.

    `find` rounds weights relative to the largest, and returns None if time ran out. The weights of the `fixed`
    elements are the same to every answer, and are left out. The costs of any auxiliary columns follow the elements'.
    """
    if len(fixed):
        weights = weights.copy()
        weights[fixed] = 0
    found, cap = find(weights), math.inf
    while found is not None and found.proven and (excess := _small_excess(weights, found)) and 2 * excess < cap:
        # Cutting a weight down favours only the actions that go against it. If the best still does not, it is the best.
        cap = wider = 2 * excess
        while (sharper := find(clipped := np.clip(weights, -wider, wider))) is not None and sharper.proven:
            if not _excess(weights - clipped, sharper):
                break
            wider *= _WIDEST_SPREAD
        else:
            return found._replace(proven=False)
        weights, found = clipped, sharper
    return found


def _excess(weights: Floats, found: Found) -> float:
    """Return how much more an answer costs than if each column had its cheapest value."""
    dim, chosen = len(weights) - len(found.leeway), found.elements
    forgone = np.minimum(weights[:dim], 0)
    forgone[chosen] = 0
    return float(np.maximum(weights[chosen], 0).sum() - forgone.sum() + np.abs(weights[dim:]) @ found.leeway)


def _small_excess(weights: Floats, found: Found) -> float:
    """Return the most that a better answer is likely to save, or 0 unless some weight dwarfs that."""
    least, greatest = extremes(weights)
    small, taken = max(greatest, -least) / _WIDEST_SPREAD, weights[found.elements]
    if len(taken) and taken.item(taken.argmax()) >= small:
        return 0.0
    excess = _excess(weights, found)
    return excess if excess < small else 0.0


class FormulationSolver(Solver):
    """Solves any problem from its formulation. A subclass says which MILP solver does the work."""

    guarantee = Guarantee(objective=True)
    checks_answers = True

    def __init__(self, problem: Problem, *, time_limit: float | None = None) -> None:
        super().__init__(problem)
        self.time_limit = math.inf if time_limit is None else as_positive(time_limit, "time_limit")
        # Every call writes its costs and bounds into the one model.
        self._lock = threading.Lock()

    @abstractmethod
    def _load(self, formulation: Formulation) -> LoadedModel: ...

    @cached_property
    def model(self) -> LoadedModel:
        """The solver's model, built on first use."""
        formulation = self.problem.whole_formulation()
        if not isinstance(formulation, Formulation) or formulation.dim != self.problem.dim:
            raise UnsupportedError(
                f"{self.problem.name}.formulation() must return a Formulation({self.problem.dim}), with one column for "
                "each element. Append any others with add_columns."
            )
        return self._load(formulation)

    def without_objective(self) -> Self:
        """Return a solver on the same model that goes by the weights alone."""
        model, twin = copy.copy(self.model), copy.copy(self)
        model.costs, model.constant = np.zeros(len(model.costs)), 0.0
        twin.model, twin.guarantee = model, replace(self.guarantee, objective=False)
        return twin

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        return self.least_within((), weights, include, exclude)

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return self.ranked_after(self.argmin(weights, NO_INDICES, exclude), weights, k, exclude)

    def least_within(self, limits: Sequence[Limit], weights: Floats, include: Indices, exclude: Indices) -> Solution:
        """Solve the whole formulation with these limits added."""
        with self._lock:
            search = Search(self.model, self.time_limit)
            if limits:
                search.require(Constraints.of_limits(limits, self.model.columns, self.model.costs, self.model.constant))
            return self._next(search, weights, include, exclude)

    def ranked_after(self, best: Solution, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Return the best `k` actions, given the first, by forbidding each answer with a no-good cut."""
        ranked = [best]
        with self._lock:
            search = Search(self.model, self.time_limit)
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
        return no_good(np.arange(self.problem.dim), chosen_mask(action, self.problem.dim))

    def _next(self, search: Search, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        problem, dim = self.problem, self.problem.dim
        weights, auxiliary, columns = weights + self.model.costs[:dim], self.model.costs[dim:], self.model.columns
        cheapest = np.where(auxiliary > 0, columns.lower[dim:], columns.upper[dim:])

        def find(costs: Floats) -> Found | None:
            try:
                verdict = search.find(costs, include, exclude)
            except (BackendError, InputError):
                if np.array_equal(costs[dim:], auxiliary):
                    raise
                # With a penalty cut down, the model may be unbounded.
                return find(np.concatenate([costs[:dim], auxiliary]))
            if verdict.values is not None:
                chosen, rest = verdict.values[:dim].nonzero()[0], verdict.values[dim:]
                leeway = np.minimum(np.abs(rest - cheapest), 1 + np.abs(rest))
                return Found(chosen, verdict.proven, float(auxiliary @ rest), leeway)
            if verdict.proven:
                raise self.infeasible(include, exclude)
            return None

        found = sharpened(find, np.concatenate([weights, auxiliary]), np.concatenate([include, exclude]))
        if found is None:
            limit = "its own limit" if self.time_limit == math.inf else f"time_limit={self.time_limit:g}"
            raise BackendError(
                f"The solver stopped at {limit} before it found any action of {problem!r}. Allow it more time."
            )
        if not problem.min_size <= (size := len(found.elements)) <= problem.max_size:
            bound = "max_size" if size > problem.max_size else "min_size"
            raise InputError(
                f"{problem.name}.formulation() admits an action of {size:,} elements, but {bound} is "
                f"{getattr(problem, bound):,}. Add that constraint to the formulation, or correct {bound}."
            )
        action = problem.arrange(found.elements)
        return Solution(action, float(weights[action].sum() + found.auxiliary_cost + self.model.constant), found.proven)


class HighsMilp(FormulationSolver):
    """Solves any formulation with HiGHS."""

    def _load(self, formulation: Formulation) -> LoadedModel:
        return in_highs(formulation)

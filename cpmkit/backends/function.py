"""The backend of `from_function`, which asks for pins and exclusions through the costs."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from cpmkit.core.answers import check_order
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.problem import Problem
from cpmkit.core.ranking import by_edge_exclusion, rank_actions
from cpmkit.core.solution import Guarantee, Solution
from cpmkit.problems.models.function import FunctionProblem

# Twice all weights together outweighs any choice. A heuristic that is not moved by that gets a harder push.
_PUSHES = (2.0, 2000.0)


class FunctionBackend(Backend):
    """Calls the problem's own function."""

    name = "function"

    def supports(self, problem: Problem) -> bool:
        return isinstance(problem, FunctionProblem)

    def build(self, problem: Problem) -> Solver:  # type: ignore[override]
        assert isinstance(problem, FunctionProblem)
        return _FunctionSolver(problem)


class _FunctionSolver(Solver):
    problem: FunctionProblem
    checks_answers = True

    def __init__(self, problem: FunctionProblem) -> None:
        super().__init__(problem)
        self.guarantee = Guarantee(ratio=float(problem.exact))

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        for costs in self._steered(weights, include, exclude):
            if (found := self.problem.answer(costs)) is None:
                break
            if not len(include) + len(exclude) or (np.isin(include, found).all() and not np.isin(exclude, found).any()):
                return self.solution(found, weights, optimal=self.problem.exact)
        error = self.infeasible(include, exclude)
        raise error if self.problem.exact else InfeasibleError(f"As far as its function finds, {error}")

    def _steered(self, weights: Floats, include: Indices, exclude: Indices) -> Iterator[Floats]:
        """Yield costs that press ever harder for the pins and against the exclusions."""
        if not len(include) + len(exclude):
            yield weights
            return
        costs = weights.copy()
        costs[include] = costs[exclude] = 0
        total = float(np.abs(costs).sum()) or 1.0
        for push in _PUSHES[: 1 if self.problem.exact else None]:
            costs[exclude] = push * total
            if len(include) and push == _PUSHES[0]:
                # All actions that hold the pins gain alike, so a cost of zero may do, and suits more functions.
                yield costs
            costs[include] = -push * total
            yield costs

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """A heuristic's runners-up come from exclusions alone, and one of them may beat its first answer."""
        if self.problem.exact:
            ranked = super().k_best(weights, k, exclude)
            check_order(self.problem, ranked, weights, "Its function misses the cheapest action, so pass exact=False.")
            return ranked
        ranked = rank_actions(self.problem, partial(self.argmin, weights), by_edge_exclusion, k, exclude)
        return sorted(ranked, key=lambda each: each.cost)

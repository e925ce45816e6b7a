"""The cheapest of the listed actions, by adding each one up."""

import numpy as np

from cpmkit.backends._priced import PricedSolver, priced_out
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.solution import Solution
from cpmkit.problems.explicit import Explicit


class ExplicitSolver(PricedSolver):
    """Time linear in the length of the list. Ties go to the action listed first."""

    problem: Explicit

    def __init__(self, problem: Explicit) -> None:
        super().__init__(problem)
        self._members = np.concatenate(problem.actions)
        self._owners = np.repeat(np.arange(len(problem.actions)), [len(action) for action in problem.actions])

    def _totals(self, values: Floats) -> Floats:
        totals = np.bincount(self._owners, values[self._members], len(self.problem.actions))
        return totals.astype(np.float64, copy=False)

    def _cheapest(self, totals: Floats) -> Indices | None:
        best = totals.argmin()
        return self.problem.actions[best].copy() if totals[best] < np.inf else None

    def _solve(self, prices: Floats) -> Indices | None:
        return self._cheapest(self._totals(prices))

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        forced = np.zeros(len(prices))
        forced[include] = 1
        return self._cheapest(np.where(self._totals(forced) == len(include), self._totals(prices), np.inf))

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        totals = self._totals(priced_out(weights, exclude))
        order = [each for each in np.argsort(totals, kind="stable")[:k] if totals[each] < np.inf]
        if not order:
            raise self.infeasible(NO_INDICES, exclude)
        return [Solution(self.problem.actions[each].copy(), float(totals[each])) for each in order]

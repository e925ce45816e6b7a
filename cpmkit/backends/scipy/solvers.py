"""SciPy's two solvers that need no graph."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from cpmkit.backends._matchings import solve_table_with, table_of
from cpmkit.backends._priced import PricedSolver
from cpmkit.core.arrays import Floats, Indices
from cpmkit.problems.matching import Matching


class ScipyTopKSolver(PricedSolver):
    """A partial sort."""

    def _solve(self, prices: Floats) -> Indices | None:
        k = self.problem.max_size
        order = prices.argpartition(k - 1)
        return np.sort(order[:k]) if prices[order[k - 1]] < np.inf else None


class ScipyAssignmentSolver(PricedSolver):
    """One-to-one matchings by `linear_sum_assignment`."""

    problem: Matching

    def __init__(self, problem: Matching) -> None:
        super().__init__(problem)
        self._shape = len(problem.left), len(problem.right)
        self._table = None if problem.complete else table_of(problem)

    def _solve(self, prices: Floats) -> Indices | None:
        # The table's -1, for a pair that is not allowed, picks the appended infinity.
        costs = prices.reshape(self._shape) if self._table is None else np.append(prices, np.inf)[self._table]
        if self.problem.partial:
            # A pair that costs nothing stands for no pair.
            rows, columns = linear_sum_assignment(np.minimum(costs, 0))
            gains = costs[rows, columns] < 0
            rows, columns = rows[gains], columns[gains]
        else:
            try:
                rows, columns = linear_sum_assignment(costs)
            except ValueError as error:
                if "infeasible" in str(error):
                    return None
                raise
        action: Indices = rows * self._shape[1] + columns if self._table is None else self._table[rows, columns]
        return action

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        return solve_table_with(self.problem, self._solve, prices, include)

"""The cheapest of the listed actions, by adding each one up."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cpmkit.backends._priced import PricedSolver, priced_out
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Solution


class ListSolver(PricedSolver):
    """Time linear in the length of the list, which is made when first needed. Ties go to the action listed first."""

    def __init__(self, problem: Problem, list_actions: Callable[[], list[Indices]]) -> None:
        super().__init__(problem)
        self._list_actions = list_actions

    @cached_property
    def _listed(self) -> tuple[list[Indices], Indices, Indices]:
        """The actions, their elements one after another, and the number of the action that each belongs to."""
        actions = self._list_actions()
        owners = np.repeat(np.arange(len(actions)), [len(action) for action in actions])
        return actions, np.concatenate([NO_INDICES, *actions]), owners

    def _totals(self, values: Floats) -> Floats:
        actions, members, owners = self._listed
        return np.bincount(owners, values[members], len(actions)).astype(np.float64, copy=False)

    def _action(self, number: int) -> Indices:
        return self.problem.arrange(self._listed[0][number].copy())

    def _cheapest(self, totals: Floats) -> Indices | None:
        return self._action(best) if len(totals) and totals[best := int(totals.argmin())] < np.inf else None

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
        return [Solution(self._action(each), float(totals[each])) for each in order]

"""The base of the special solvers, which rule an element out by giving it an infinite price."""

from abc import abstractmethod

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.backend import Solver
from cpmkit.core.errors import InputError
from cpmkit.core.solution import Solution

_SHORT_LIST = 300


def priced_out(weights: Floats, exclude: Indices) -> Floats:
    """Return a copy of the weights, infinite at `exclude`."""
    prices = weights.copy()
    prices[exclude] = np.inf
    return prices


def cheapest_first(prices: Floats) -> Indices:
    """Sort the elements by price, and ties by index. The quickest sort orders ties by the kind of processor."""
    if len(prices) > _SHORT_LIST:
        order = prices.argsort()
        ascending = prices[order]
        if not np.count_nonzero(ascending[1:] == ascending[:-1]):
            return order
    return prices.argsort(kind="stable")


class PricedSolver(Solver):
    """A solver whose algorithm never chooses an element of infinite price."""

    checks_answers = True

    @abstractmethod
    def _solve(self, prices: Floats) -> Indices | None:
        """Return the cheapest action in its natural order, or None. The prices must not be changed."""

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        """Do the same with elements forced in. The prices may be changed. This default suits greedy algorithms."""
        prices[include] = -np.inf
        action = self._solve(prices)
        return action if action is not None and set(action.tolist()).issuperset(include.tolist()) else None

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        if len(include):
            action = self._solve_with(priced_out(weights, exclude), include)
        else:
            action = self.minimiser(weights, exclude)
        if action is None:
            raise self.infeasible(include, exclude)
        return Solution(action, float(np.add.reduce(weights[action])))

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        action = self._solve(priced_out(weights, exclude) if len(exclude) else weights)
        if action is None:
            self._check_magnitude(weights)
            raise self.infeasible(NO_INDICES, exclude)
        return action

    def _check_magnitude(self, weights: Floats) -> None:
        """A total that overflows looks like a ban, and must not be reported as one."""
        if not (largest := float(np.abs(weights).max())) * self.problem.max_size < np.inf:
            raise InputError(
                f"Weights as large as {largest:g} cannot be added up. To rule an element out, pass it in exclude."
            )

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude), np.zeros(len(elements), dtype=np.int64)
        first = np.zeros(len(base), dtype=np.int64)
        used = 0
        while used < len(noise) and np.count_nonzero(hits) < len(hits):
            if (action := self._solve(prices + scale * noise[used])) is None:
                raise self.infeasible(NO_INDICES, exclude)
            used += 1
            first[action[first[action] == 0]] = used
            hits = first[elements]
        return hits, used

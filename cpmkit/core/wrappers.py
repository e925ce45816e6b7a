"""Solvers around a backend's, for what any problem may ask beyond it: extra limits, and an order of merit."""

from collections.abc import Callable
from dataclasses import replace

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.backend import Solver
from cpmkit.core.rules.sums import chosen_mask, least_within
from cpmkit.core.solution import Solution


class _Around(Solver):
    def __init__(self, inner: Solver) -> None:
        super().__init__(inner.problem)
        self._inner, self.guarantee = inner, inner.guarantee

    @property
    def _unlimited(self) -> Solver:
        return self._inner._unlimited


class LimitedSolver(_Around):
    """Takes the backend's answer if it is within the limits of `subject_to`, and otherwise solves with them added."""

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        found = self._inner.argmin(weights, include, exclude)
        chosen = chosen_mask(found.action, self.problem.dim)
        if all(limit.holds(chosen) for limit in self.problem.sum_limits):
            return found
        if (action := least_within(self, [], weights, include, exclude)) is None:
            raise self.infeasible(include, exclude)
        return self.solution(action, weights)


class OrderedSolver(_Around):
    """Puts each answer in the order that `order(action, weights)` gives."""

    def __init__(self, inner: Solver, order: Callable[[Indices, Floats], Indices]) -> None:
        super().__init__(inner)
        self._order = order

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        return self._ordered(self._inner.argmin(weights, include, exclude), weights)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        return self._order(self._inner.minimiser(weights, exclude), weights)

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        return self._inner.argmin_batch(weights, exclude)

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return [self._ordered(each, weights) for each in self._inner.k_best(weights, k, exclude)]

    def _ordered(self, found: Solution, weights: Floats) -> Solution:
        return replace(found, action=self._order(found.action, weights))

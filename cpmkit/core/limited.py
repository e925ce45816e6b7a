"""A solver for a problem that has taken extra limits from `Problem.subject_to`."""

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.backend import Solver
from cpmkit.core.rules.sums import chosen_mask, least_within
from cpmkit.core.solution import Solution


class LimitedSolver(Solver):
    """Takes the backend's answer if it is within the limits, and otherwise solves exactly with the limits added."""

    def __init__(self, inner: Solver) -> None:
        super().__init__(inner.problem)
        self._inner, self.guarantee = inner, inner.guarantee

    @property
    def _unlimited(self) -> Solver:
        return self._inner

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        found = self._inner.argmin(weights, include, exclude)
        chosen = chosen_mask(found.action, self.problem.dim)
        if all(limit.holds(chosen) for limit in self.problem._limits):
            return found
        if (action := least_within(self, [], weights, include, exclude)) is None:
            raise self.infeasible(include, exclude)
        return self.solution(action, weights)

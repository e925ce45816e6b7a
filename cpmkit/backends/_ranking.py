"""Solve a `Ranking` with any solver of matchings."""

from dataclasses import replace

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.backend import Solver
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.solution import Solution
from cpmkit.problems.ranking import Ranking


class RankingSolver(Solver):
    """Renumber the elements for `inner`, a solver of `problem.matching`, and its answers back again."""

    checks_answers = True

    def __init__(self, problem: Ranking, inner: Solver) -> None:
        super().__init__(problem)
        self.guarantee, self._inner = inner.guarantee, inner
        self._ours = np.arange(problem.dim).reshape(len(problem.items), len(problem.slots)).T.ravel()
        self._theirs = np.argsort(self._ours)

    def _translated(self, solution: Solution) -> Solution:
        return replace(solution, action=np.sort(self._ours[solution.action]))

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        try:
            solution = self._inner.argmin(weights[self._ours], self._renumbered(include), self._renumbered(exclude))
        except InfeasibleError:
            raise self.infeasible(include, exclude) from None
        return self._translated(solution)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        try:
            return np.sort(self._ours[self._inner.minimiser(weights[self._ours], self._renumbered(exclude))])
        except InfeasibleError:
            raise self.infeasible(NO_INDICES, exclude) from None

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        try:
            chosen = self._inner.argmin_batch(weights.take(self._ours, axis=1), self._renumbered(exclude))
        except InfeasibleError:
            raise self.infeasible(NO_INDICES, exclude) from None
        return chosen.take(self._theirs, axis=1)

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        ours = self._ours
        try:
            return self._inner.first_hits(
                base[ours], scale[ours], noise.take(ours, axis=1), self._theirs[elements], self._renumbered(exclude)
            )
        except InfeasibleError:
            raise self.infeasible(NO_INDICES, exclude) from None

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        try:
            ranked = self._inner.k_best(weights[self._ours], k, self._renumbered(exclude))
        except InfeasibleError:
            raise self.infeasible(NO_INDICES, exclude) from None
        return [self._translated(each) for each in ranked]

    def _renumbered(self, elements: Indices) -> Indices:
        return np.sort(self._theirs[elements]) if len(elements) else elements

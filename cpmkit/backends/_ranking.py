"""Solve a `Ranking` with any solver of matchings."""

from dataclasses import replace

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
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
        # A refusal must name the ranking's own elements.
        vars(inner)["infeasible"] = self._infeasible_there

    def _translated(self, solution: Solution) -> Solution:
        return replace(solution, action=np.sort(self._ours[solution.action]))

    def _infeasible_there(self, include: Indices, exclude: Indices) -> InfeasibleError:
        return self.infeasible(np.sort(self._ours[include]), np.sort(self._ours[exclude]))

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        found = self._inner.argmin(weights[self._ours], self._renumbered(include), self._renumbered(exclude))
        return self._translated(found)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        return np.sort(self._ours[self._inner.minimiser(weights[self._ours], self._renumbered(exclude))])

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        chosen = self._inner.argmin_batch(weights.take(self._ours, axis=1), self._renumbered(exclude))
        return chosen.take(self._theirs, axis=1)

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        ours = self._ours
        return self._inner.first_hits(
            base[ours], scale[ours], noise.take(ours, axis=1), self._theirs[elements], self._renumbered(exclude)
        )

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return list(map(self._translated, self._inner.k_best(weights[self._ours], k, self._renumbered(exclude))))

    def _renumbered(self, elements: Indices) -> Indices:
        return np.sort(self._theirs[elements]) if len(elements) else elements

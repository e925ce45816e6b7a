"""The base of the solvers whose loops over rows are compiled too.

Each module repeats those two short loops around its own algorithm, since numba cannot cache a kernel that takes
another as an argument. Kernels fill arrays that they are given: returning a new one takes longer than a small solve.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cpmkit.backends._priced import PricedSolver, priced_out
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask

FAILED = -1


class KernelSolver(PricedSolver):
    """A subclass supplies two kernels, which take `_structure` after their own arguments.

    `_mark_rows(bans, weights, chosen)` solves `bans + row` for each row, and `_count_rows(base, scale, noise, elements,
    hits)` fills in `hits`. Both return the number of rows solved, or `FAILED`.
    """

    _structure: tuple[Any, ...]
    _mark_rows: Callable[..., int]
    _count_rows: Callable[..., int]

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        bans, chosen = priced_out(np.zeros(self.problem.dim), exclude), np.zeros(weights.shape, dtype=bool)
        if self._mark_rows(bans, weights, chosen, *self._structure) == FAILED:
            raise self.infeasible(NO_INDICES, exclude)
        return chosen

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude) if len(exclude) else base, np.zeros(len(elements), np.int64)
        used = self._count_rows(prices, scale, noise, elements, hits, *self._structure)
        if used == FAILED:
            raise self.infeasible(NO_INDICES, exclude)
        return hits, used

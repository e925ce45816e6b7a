"""The base of the solvers whose loops over rows are compiled too.

Each module repeats that short loop around its own algorithm, since numba cannot cache a kernel that takes another as
an argument. A single solve fills arrays that it is given: making them there takes longer, and far longer to compile.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import zeros

from cpmkit.backends._priced import PricedSolver, priced_out
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask

FAILED = -1
INDEX = np.dtype(np.int64)
_NO_MARKS = np.zeros((0, 0), dtype=bool)


class KernelSolver(PricedSolver):
    """A subclass supplies the kernel `_solve_rows(base, scale, noise, chosen, elements, hits, *_structure)`.

    It solves `base + scale * row` for the rows of `noise`. It marks each action in `chosen` or, if that is empty, fills
    in `hits` as `first_hits` does. It returns the number of rows solved, or `FAILED`.
    """

    _structure: tuple[Any, ...]
    _solve_rows: Callable[..., int]

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        bans, chosen = zeros(weights.shape[1]), zeros(weights.shape, dtype=bool)
        ones, bans[exclude] = bans + 1.0, np.inf
        if self._solve_rows(bans, ones, weights, chosen, NO_INDICES, NO_INDICES, *self._structure) < 0:
            raise self.infeasible(NO_INDICES, exclude)
        return chosen

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude) if len(exclude) else base, zeros(len(elements), INDEX)
        used = self._solve_rows(prices, scale, noise, _NO_MARKS, elements, hits, *self._structure)
        if used == FAILED:
            raise self.infeasible(NO_INDICES, exclude)
        return hits, used

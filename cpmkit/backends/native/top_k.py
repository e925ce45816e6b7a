"""The k cheapest items. Ties go to the lower index."""

import numpy as np
from numpy import empty

from cpmkit.backends.native._kernel_solver import FAILED, INDEX, KernelSolver
from cpmkit.backends.native._runners_up import rank_by_runners_up
from cpmkit.backends.native.hulls import BipartiteHull
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled, in_place, inlined
from cpmkit.core.solution import Solution
from cpmkit.problems.top_k import TopK

# Counting the items ahead of one is vectorised, so this many counts cost about as much as one selection.
_MOST_RANKED_ONE_BY_ONE = 16


@inlined
def _kth_smallest(prices: Floats, k: int, scratch: Floats) -> float:
    """Quickselect without branches, which random prices would mispredict half of the time."""
    count = len(prices)
    for i in range(count):
        scratch[i] = prices[i]
    stride = 0
    while True:
        # The pivot's place wanders, so that no ordinary pattern in the prices makes it bad every time.
        stride = (stride * 1103515245 + 12345) & 0x7FFFFFFF
        pivot = scratch[(stride * count) >> 31]
        below, up_to = 0, 0
        for i in range(count):
            below += scratch[i] < pivot
            up_to += scratch[i] <= pivot
        if below < k <= up_to or count < k:
            return float(pivot)
        kept = np.uint64(0)
        if k <= below:
            for i in range(count):
                price = scratch[i]
                scratch[kept] = price
                kept += np.uint64(price < pivot)
        else:
            k -= up_to
            for i in range(count):
                price = scratch[i]
                scratch[kept] = price
                kept += np.uint64(price > pivot)
        count = int(np.int64(kept))


@in_place
def _cheapest(prices: Floats, action: Indices, scratch: Floats) -> bool:
    """Fill `action` with the cheapest items, ascending. Return False if too few have a finite price."""
    k = len(action)
    cutoff = _kth_smallest(prices, k, scratch)
    below, up_to = 0, 0
    for i in range(len(prices)):
        below += prices[i] < cutoff
        up_to += prices[i] <= cutoff
    if not (cutoff < np.inf and below < k <= up_to):
        return False
    filled, at, ties = np.uint64(0), np.uint64(0), k - below
    while filled < np.uint64(k):
        action[filled], taken = at, prices[at] <= cutoff
        if up_to > k and prices[at] == cutoff:
            taken, ties = ties > 0, ties - 1
        filled, at = filled + np.uint64(taken), at + np.uint64(1)
    return True


@compiled
def _solve_rows(
    base: Floats, scale: Floats, noise: Floats, chosen: Mask, elements: Indices, hits: Indices, k: int
) -> int:
    dim = len(base)
    available = 0
    for i in range(dim):
        available += base[i] < np.inf
    if available < k:
        return FAILED
    room, waiting = np.empty((2, dim)), len(elements)
    prices, scratch, action = room[0], room[1], np.empty(k, np.int64) if len(chosen) else hits
    for row in range(len(noise)):
        if not (waiting or len(chosen)):
            return row
        for i in range(dim):
            prices[i] = base[i] + scale[i] * noise[row, i]
        if len(chosen):
            if not _cheapest(prices, action, scratch):
                return FAILED
            for position in range(k):
                chosen[row, action[position]] = True
        # A price below `sure` is chosen and one above `hopeless` is not. Only the rest need their rank counted.
        sure, hopeless = -np.inf, np.inf
        if waiting > _MOST_RANKED_ONE_BY_ONE:
            sure = hopeless = _kth_smallest(prices, k, scratch)
        for place in range(len(elements)):
            element = elements[place]
            price = prices[element]
            if hits[place] or price > hopeless:
                continue
            ahead = 0
            if price >= sure:
                for i in range(dim):
                    ahead += (prices[i] < price) | ((prices[i] == price) & (i < element))
            if ahead < k:
                hits[place] = row + 1
                waiting -= 1
            else:
                hopeless = price
    return len(noise)


def _runner_up(weights: Floats, action: Indices, free: Mask) -> Indices | None:
    """Swap the dearest chosen item for the cheapest other one."""
    chosen = np.zeros(len(weights), dtype=bool)
    chosen[action] = True
    inside, outside = np.flatnonzero(free & chosen), np.flatnonzero(free & ~chosen)
    if not len(inside) or not len(outside):
        return None
    chosen[inside[weights[inside].argmax()]] = False
    chosen[outside[weights[outside].argmin()]] = True
    return np.flatnonzero(chosen)


class TopKSolver(KernelSolver):
    """Selection in linear time."""

    problem: TopK

    def __init__(self, problem: TopK) -> None:
        super().__init__(problem)
        self._k = problem.k
        self._solve_rows, self._structure = _solve_rows, (problem.k,)

    def _solve(self, prices: Floats) -> Indices | None:
        action = empty(self._k, INDEX)
        return action if _cheapest(prices, action, empty(len(prices))) else None

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return rank_by_runners_up(weights, self.minimiser(weights, exclude), _runner_up, k, exclude)

    def hull(self) -> BipartiteHull:
        """Return the hull of a matching with one left member, who takes k of the right ones."""
        items = np.arange(self.problem.dim)
        return BipartiteHull(np.zeros_like(items), items, np.array([self._k]), np.ones(len(items)), partial=False)

"""The k best actions, for a solver that can find the runner-up to a best action directly.

Chegireddy and Hamacher, Discrete Applied Mathematics 18, 1987. Each further action costs two such searches.
"""

import heapq
from collections.abc import Callable
from itertools import count

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.solution import Solution

RunnerUp = Callable[[Floats, Indices, Mask], Indices | None]


def rank_by_runners_up(weights: Floats, best: Indices, runner_up: RunnerUp, k: int, exclude: Indices) -> list[Solution]:
    """Return the best `k` actions in order.

    `runner_up(weights, action, free)` returns the cheapest other action that differs from `action` only in free
    elements, or None. `action` is always the cheapest of those.
    """
    queue: list[tuple[float, int, Indices, Indices, Indices]] = []
    order = count()

    def consider(action: Indices, fixed: Indices) -> None:
        free = np.ones(len(weights), dtype=bool)
        free[exclude] = free[fixed] = False
        if (other := runner_up(weights, action, free)) is not None:
            heapq.heappush(queue, (float(weights[other].sum()), next(order), other, action, fixed))

    ranked = [Solution(best, float(weights[best].sum()))]
    consider(best, exclude[:0])
    while queue and len(ranked) < k:
        cost, _, other, action, fixed = heapq.heappop(queue)
        ranked.append(Solution(other, cost))
        if len(ranked) < k:
            # Fixing an element on which the two differ splits their class in two, and each is the best of its half.
            fixed = np.append(fixed, np.setxor1d(action, other, assume_unique=True)[0])
            consider(action, fixed)
            consider(other, fixed)
    # Rounding can leave tied actions a last digit out of order.
    return sorted(ranked, key=lambda each: each.cost)

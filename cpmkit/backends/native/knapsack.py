"""The best knapsack, for any sizes: dynamic programming over a core of items that grows from the greedy answer.

After Pisinger, Operations Research 45, 1997. A state is a total size and gain. Only those states are kept that no
smaller one beats, and that could still beat the best packing so far.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cpmkit.backends._priced import PricedSolver
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.compiled import compiled
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import rounding_slack
from cpmkit.core.oracle import other_backends
from cpmkit.problems.knapsack import Knapsack

MAX_STATES = 4_000_000
MAX_STATES_IN_ALL = 50_000_000
_MOST_DECIMALS = 6
# A hope this small beside its terms is rounding error, and would keep every tied state alive.
_ROUNDING = 1e-14

# For each state: twice the index of the state that it came from, plus 1 if the item was switched.
Origins = NDArray[np.int32]


@compiled
def _extend(
    states: Floats, size: float, gain: float, room: float, best: float, fill_rate: float, shed_rate: float
) -> tuple[Floats, Origins, float, int]:
    """Merge the states, sorted by size, with their copies in which one more item is switched.

    No later item gains more than `fill_rate` for its size when added, or loses less than `shed_rate` when removed.

    Returns:
        The new states, their origins, the best gain that fits, and its origin if it is new, else -1.
    """
    count = len(states)
    merged, origins = np.empty((2 * count, 2)), np.empty(2 * count, np.int32)
    plain, switched, kept, to_beat, best_origin = 0, 0, 0, -np.inf, -1
    while plain < count or switched < count:
        if switched == count or (plain < count and states[plain, 0] <= states[switched, 0] + size):
            total, value, origin = states[plain, 0], states[plain, 1], 2 * plain
            plain += 1
        else:
            total, value, origin = states[switched, 0] + size, states[switched, 1] + gain, 2 * switched + 1
            switched += 1
        if value <= to_beat:
            continue
        to_beat = value
        if total <= room and value > best:
            best, best_origin = value, origin
        prospect = (room - total) * (fill_rate if total <= room else shed_rate)
        if value + prospect - best > _ROUNDING * (abs(value) + abs(prospect)):
            merged[kept, 0], merged[kept, 1], origins[kept] = total, value, origin
            kept += 1
    return merged[:kept], origins[:kept], best, best_origin


def _in_whole_units(sizes: Floats, room: float) -> tuple[Floats, float]:
    """Restate sizes with few decimals as multiples of their common divisor, and round the room down to one.

    Equal sums then merge, and no state stays alive in the hope of filling room that no packing can use.
    """
    finite = sizes[sizes < np.inf]
    for factor in 10.0 ** np.arange(_MOST_DECIMALS + 1):
        if room >= 2**52 / factor:
            break
        whole = np.round(finite * factor)
        if np.array_equal(whole / factor, finite):
            unit = max(int(np.gcd.reduce(whole.astype(np.int64))), 1)
            return np.round(sizes * factor) / unit, float(room * factor // unit)
    return sizes, room


class KnapsackSolver(PricedSolver):
    """Pseudo-polynomial for sizes with few decimals. Memory is bounded: past the limit on states, it refuses."""

    problem: Knapsack

    def __init__(self, problem: Knapsack) -> None:
        super().__init__(problem)
        room = problem.capacity + float(rounding_slack(problem.capacity))
        self._sizes, self._room = _in_whole_units(np.where(problem.fits(problem.sizes), problem.sizes, np.inf), room)

    def _solve(self, prices: Floats) -> Indices | None:
        return self._fitting(prices, NO_INDICES)

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        include = np.sort(include)
        prices[include] = np.inf
        return self._fitting(prices, include) if self.problem.allows(include) else None

    def _fitting(self, prices: Floats, include: Indices) -> Indices:
        """Add the best packing to `include`, which must fit."""
        room = self._room - float(self._sizes[include].sum()) if len(include) else self._room
        margin = math.ulp(self._room)
        while room >= 0:
            packed = self._pack(prices, room)
            action = np.union1d(packed, include) if len(include) else packed
            # The search adds sizes in another order than the problem, which has the last word on the final digit.
            if self.problem.allows(action):
                return action
            room, margin = room - margin, 2 * margin
        return include

    def _pack(self, prices: Floats, room: float) -> Indices:
        sizes = self._sizes
        chosen: Mask = (prices < 0) & (sizes == 0)
        items = ((prices < 0) & (sizes > 0) & (sizes <= room)).nonzero()[0]
        items = items[(prices[items] / sizes[items]).argsort(kind="stable")]
        chosen[items] = self._search(sizes[items], -prices[items], room)
        return chosen.nonzero()[0]

    def _search(self, sizes: Floats, gains: Floats, room: float) -> Mask:
        """Mark the best packing of items sorted by falling gain for their size."""
        count, filled = len(sizes), sizes.cumsum()
        greedy = int(filled.searchsorted(room, side="right"))
        packed = np.arange(count) < greedy
        if greedy == count:
            return packed
        # Index -1 gives the rate when nothing is left to remove, and index `count` when nothing is left to add.
        rates = [*(gains / sizes).tolist(), 0.0, np.inf]
        # Gains count from the greedy packing's, which keeps small differences from being rounded away.
        states, best, last_step, origin = np.array([[filled[greedy - 1], 0.0]]), 0.0, -1, 0
        steps: list[tuple[int, Origins]] = []
        low, high, stored = greedy - 1, greedy, 0
        while len(states) and (low >= 0 or high < count):
            if high < count and (low < 0 or len(steps) % 2 == 0):
                item, sign, high = high, 1, high + 1
            else:
                item, sign, low = low, -1, low - 1
            stored += len(states)
            if len(states) > MAX_STATES or stored > MAX_STATES_IN_ALL:
                raise self._too_hard()
            change = sign * sizes.item(item), sign * gains.item(item)
            states, origins, best, best_origin = _extend(states, *change, room, best, rates[high], rates[low])
            if best_origin >= 0:
                last_step, origin = len(steps), best_origin
            steps.append((item, origins.copy()))
        for step in range(last_step, -1, -1):
            packed[steps[step][0]] ^= bool(origin % 2)
            if step:
                origin = steps[step - 1][1].item(origin // 2)
        return packed

    def _too_hard(self) -> BackendError:
        return BackendError(
            f"These weights leave more packings of {self.problem!r} in doubt than the native backend may hold "
            f"({MAX_STATES:,} at once, {MAX_STATES_IN_ALL:,} in all). "
            f"{other_backends(self.problem)}"
        )

"""One-to-one matchings as a table of costs, by shortest augmenting paths (Jonker and Volgenant, Computing 38, 1987)."""

import numpy as np

from cpmkit.backends._matchings import solve_table_with, table_of
from cpmkit.backends.native._kernel_solver import FAILED, KernelSolver
from cpmkit.backends.native.matching import MatchingSolver
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.compiled import compiled, in_place, inlined
from cpmkit.problems.matching import Matching

_LARGEST = np.iinfo(np.int64).max
# A row that is outbid bids in its turn, up to this many times. Longer chains are quicker as shortest paths.
_MOST_BIDS = 4


@inlined
def _ordinal(value: float) -> int:
    """Return an integer that sorts as the float does. A minimum of integers is vectorised, and one of floats is not."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & _LARGEST)  # type: ignore[return-value]


@inlined
def _value(ordinal: int) -> float:
    return np.int64(ordinal ^ ((ordinal >> 63) & _LARGEST)).view(np.float64)


@inlined
def _level_columns(costs: Floats, duals: Floats, least: Floats, second: Floats) -> bool:
    """Start each column's dual at its third least cost, which varies less by chance than the least.

    This is sound only if every column will be taken. Return False if one cannot be.
    """
    for column in range(len(duals)):
        least[column] = second[column] = duals[column] = np.inf
    for row in range(len(costs)):
        for column in range(len(duals)):
            cost, first, next_one = costs[row, column], least[column], second[column]
            least[column], cost = cost if cost < first else first, cost if cost > first else first
            second[column], cost = cost if cost < next_one else next_one, cost if cost > next_one else next_one
            duals[column] = cost if cost < duals[column] else duals[column]
    # A huge cost that need not be paid must not become a dual, or it would round the small ones away.
    cap = -np.inf
    for column in range(len(duals)):
        cap = least[column] if least[column] > cap else cap
    for column in range(len(duals)):
        duals[column] = cap if cap < duals[column] else duals[column]
    return cap < np.inf


@inlined
def _bid(costs: Floats, duals: Floats, owners: Indices, columns_of: Indices) -> None:
    """Let each row take its best column, at the price that makes its second best as good. That places most of them."""
    for newcomer in range(len(costs)):
        row = newcomer
        for _ in range(_MOST_BIDS):
            lowest, next_one, best, own = _LARGEST, _LARGEST, 0, costs[row]
            for column in range(len(duals)):
                cost = _ordinal(own[column] - duals[column])
                best = column if cost < lowest else best
                lowest, next_one = min(lowest, cost), min(next_one, max(lowest, cost))
            least, second = _value(lowest), _value(next_one)
            if not least < second < np.inf:
                break
            duals[best] -= second - least
            columns_of[row] = best
            row, owners[best] = owners[best], row
            if row < 0:
                break
            columns_of[row] = -1


# Inlined before it is optimised, its loops would not be vectorised.
@in_place
def _augment(costs: Floats, columns_of: Indices, reals: Floats, whole: Indices) -> bool:
    """Give each row that has none a column, at the least total cost. Return False if infinite costs forbid it."""
    height, width = costs.shape
    duals, open_duals, distances, final = reals[0], reals[1], reals[2], reals[3]
    owners, via, scanned = whole[0], whole[1], whole[2]
    for start in range(height):
        if columns_of[start] >= 0:
            continue
        for column in range(width):
            open_duals[column], distances[column] = duals[column], np.inf
        row, offset, count = start, 0.0, 0
        while True:
            lowest, own = _LARGEST, costs[row]
            for column in range(len(distances)):
                known, offered = distances[column], offset + own[column] - open_duals[column]
                via[column] = row if offered < known else via[column]
                known = offered if offered < known else known
                distances[column] = known
                lowest = min(lowest, _ordinal(known))
            # Of the nearest columns a free one is best, since it ends the search.
            nearest = _LARGEST
            for column in range(len(distances)):
                rank = column + (width if owners[column] >= 0 else 0)
                nearest = min(nearest, rank if _ordinal(distances[column]) == lowest else _LARGEST)
            end = nearest - width if nearest >= width else nearest
            reach = distances[end]
            if not reach < np.inf:
                return False
            if nearest < width:
                break
            # Infinities keep a scanned column out of both loops above without a branch.
            scanned[count], final[count], distances[end], open_duals[end] = end, reach, np.inf, -np.inf
            row, count = owners[end], count + 1
            offset = reach - (costs[row, end] - duals[end])
        for place in range(count):
            duals[scanned[place]] += final[place] - reach
        while end >= 0:
            row = via[end]
            owners[end] = row
            columns_of[row], end = end, columns_of[row]
    return True


@in_place
def _cheapest(prices: Floats, action: Indices, cells: Indices, partial: bool, reals: Floats, whole: Indices) -> int:
    """Write the cheapest matching's elements to `action`, and return their number, or `FAILED`.

    `cells` holds the element in each cell of the table, or -1, and `prices` is one row. Or else it is empty, and the
    prices are the table itself. `reals` has four rows of room and then any for the table, and `whole` has three.
    """
    costs, duals, owners = reals[4:] if len(cells) else prices, reals[0], whole[0]
    height, width = costs.shape
    for row in range(height):
        action[row] = -1
        for column in range(width if len(cells) else 0):
            element = cells[row * width + column]
            cost = prices[0, element] if element >= 0 else np.inf
            # In a partial matching, a pair that costs nothing stands for no pair.
            costs[row, column] = 0.0 if partial and cost > 0 else cost
    for column in range(width):
        owners[column], duals[column] = -1, 0.0
    if height == width and not _level_columns(costs, duals, reals[2], reals[3]):
        return FAILED
    _bid(costs, duals, owners, action)
    if not _augment(costs, action, reals, whole):
        return FAILED
    size = 0
    for row in range(height):
        column = action[row]
        action[size] = cells[row * width + column] if len(cells) else row * width + column
        size += costs[row, column] < 0 or not partial
    return size


@compiled
def _solve_rows(
    base: Floats,
    scale: Floats,
    noise: Floats,
    chosen: Mask,
    elements: Indices,
    hits: Indices,
    cells: Indices,
    partial: bool,
    height: int,
    width: int,
) -> int:
    prices, ever_chosen, waiting = np.empty(len(base)), np.zeros(len(base), np.bool_), len(elements)
    action, reals, whole = np.empty(height, np.int64), np.empty((4 + height, width)), np.empty((3, width), np.int64)
    table = prices.reshape(1 if len(cells) else height, -1)
    for row in range(len(noise)):
        if not (waiting or len(chosen)):
            return row
        for i in range(len(prices)):
            prices[i] = base[i] + scale[i] * noise[row, i]
        size = _cheapest(table, action, cells, partial, reals, whole)
        if size == FAILED:
            return FAILED
        marks = chosen[row] if len(chosen) else ever_chosen
        for position in range(size):
            marks[action[position]] = True
        for place in range(len(elements)):
            if not hits[place] and ever_chosen[elements[place]]:
                hits[place] = row + 1
                waiting -= 1
    return len(noise)


class AssignmentSolver(MatchingSolver, KernelSolver):
    """The table's rows are the smaller group."""

    def __init__(self, problem: Matching) -> None:
        super().__init__(problem)
        shape = len(problem.left), len(problem.right)
        self._transposed = shape[0] > shape[1]
        cells = NO_INDICES
        if problem.partial or not problem.complete:
            table = table_of(problem)
            cells = (table.T if self._transposed else table).ravel()
        self._solve_rows, self._structure = _solve_rows, (cells, problem.partial, min(shape), max(shape))

    def _solve(self, prices: Floats) -> Indices | None:
        cells, partial, height, width = self._structure
        action, reals, whole = np.empty(height, np.int64), np.empty((4 + height, width)), np.empty((3, width), np.int64)
        size = _cheapest(prices.reshape(1 if len(cells) else height, -1), action, cells, partial, reals, whole)
        if size == FAILED:
            return None
        if size < height:
            action = action[:size]
        if self._transposed:
            action.sort()
        return action

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        return solve_table_with(self.problem, self._solve, prices, include)

"""One-to-one matchings as a table of costs, by shortest augmenting paths (Jonker and Volgenant, Computing 38, 1987)."""

import numpy as np

from cpmkit.backends._matchings import solve_table_with, table_of
from cpmkit.backends.native._kernel_solver import FAILED, KernelSolver
from cpmkit.backends.native.matching import MatchingSolver
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.compiled import compiled
from cpmkit.problems.matching import Matching

_LARGEST = np.iinfo(np.int64).max
# A row that is outbid bids in its turn, up to this many times. Longer chains are quicker as shortest paths.
_MOST_BIDS = 4

Workspace = tuple[Floats, Floats, Floats, Floats, Indices, Indices, Indices]


@compiled
def _ordinal(value: float) -> int:
    """Return an integer that sorts as the float does. A minimum of integers is vectorised, and one of floats is not."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & _LARGEST)  # type: ignore[return-value]


@compiled
def _value(ordinal: int) -> float:
    return np.int64(ordinal ^ ((ordinal >> 63) & _LARGEST)).view(np.float64)


@compiled
def _workspace(width: int) -> Workspace:
    reals, whole = np.empty((4, width)), np.zeros((3, width), np.int64)
    return reals[0], reals[1], reals[2], reals[3], whole[0], whole[1], whole[2]


@compiled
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
    cap = max(least)
    for column in range(len(duals)):
        duals[column] = min(duals[column], cap)
    return bool(cap < np.inf)


@compiled
def _bid(costs: Floats, duals: Floats, owners: Indices, columns_of: Indices) -> None:
    """Let each row take its best column, at the price that makes its second best as good. That places most of them."""
    for newcomer in range(len(costs)):
        row = newcomer
        for _ in range(_MOST_BIDS):
            lowest, next_one, best = _LARGEST, _LARGEST, 0
            for column in range(len(duals)):
                cost = _ordinal(costs[row, column] - duals[column])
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


@compiled
def _assign(costs: Floats, columns_of: Indices, space: Workspace) -> bool:
    """Give each row a column of its own at the least total cost. Return False if infinite costs forbid it."""
    height, width = costs.shape
    duals, open_duals, distances, final, owners, via, scanned = space
    for column in range(width):
        owners[column], duals[column] = -1, 0.0
    for row in range(height):
        columns_of[row] = -1
    if height == width and not _level_columns(costs, duals, distances, final):
        return False
    _bid(costs, duals, owners, columns_of)
    for start in range(height):
        if columns_of[start] >= 0:
            continue
        for column in range(width):
            open_duals[column], distances[column] = duals[column], np.inf
        row, offset, count = start, 0.0, 0
        while True:
            lowest = _LARGEST
            for column in range(width):
                known, offered = distances[column], offset + costs[row, column] - open_duals[column]
                via[column] = row if offered < known else via[column]
                known = offered if offered < known else known
                distances[column] = known
                lowest = min(lowest, _ordinal(known))
            # Of the nearest columns a free one is best, since it ends the search.
            nearest = _LARGEST
            for column in range(width):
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


@compiled
def _cheapest_in(
    space: Workspace, prices: Floats, action: Indices, cells: Indices, height: int, width: int, partial: bool
) -> int:
    """Write the cheapest matching's elements to `action`, and return their number, or `FAILED`.

    `cells` holds the element in each cell of the table, or -1. It is empty if the prices are the table itself.
    """
    costs = prices
    if len(cells):
        costs = np.empty(len(cells))
        for cell in range(len(cells)):
            cost = prices[cells[cell]] if cells[cell] >= 0 else np.inf
            # In a partial matching, a pair that costs nothing stands for no pair.
            costs[cell] = min(cost, 0.0) if partial else cost
    if not _assign(costs.reshape(height, width), action, space):
        return FAILED
    size = 0
    for row in range(height):
        cell = row * width + action[row]
        action[size] = cells[cell] if len(cells) else cell
        size += costs[cell] < 0 or not partial
    return size


@compiled
def _cheapest(prices: Floats, action: Indices, cells: Indices, height: int, width: int, partial: bool) -> int:
    return _cheapest_in(_workspace(width), prices, action, cells, height, width, partial)


@compiled
def _mark_rows(
    bans: Floats, weights: Floats, chosen: Mask, cells: Indices, height: int, width: int, partial: bool
) -> int:
    prices, action, space = np.empty(len(bans)), np.empty(height, np.int64), _workspace(width)
    for row in range(len(weights)):
        for i in range(len(prices)):
            prices[i] = bans[i] + weights[row, i]
        size = _cheapest_in(space, prices, action, cells, height, width, partial)
        if size == FAILED:
            return FAILED
        for position in range(size):
            chosen[row, action[position]] = True
    return len(weights)


@compiled
def _count_rows(
    base: Floats,
    scale: Floats,
    noise: Floats,
    elements: Indices,
    hits: Indices,
    cells: Indices,
    height: int,
    width: int,
    partial: bool,
) -> int:
    prices, ever_chosen, waiting = np.empty(len(base)), np.zeros(len(base), np.bool_), len(elements)
    action, space = np.empty(height, np.int64), _workspace(width)
    for row in range(len(noise)):
        if not waiting:
            return row
        for i in range(len(prices)):
            prices[i] = base[i] + scale[i] * noise[row, i]
        size = _cheapest_in(space, prices, action, cells, height, width, partial)
        if size == FAILED:
            return FAILED
        for position in range(size):
            ever_chosen[action[position]] = True
        for place in range(len(elements)):
            if not hits[place] and ever_chosen[elements[place]]:
                hits[place] = row + 1
                waiting -= 1
    return len(noise)


class AssignmentSolver(MatchingSolver, KernelSolver):
    """The table's rows are the smaller group."""

    _mark_rows, _count_rows = staticmethod(_mark_rows), staticmethod(_count_rows)

    def __init__(self, problem: Matching) -> None:
        super().__init__(problem)
        shape = len(problem.left), len(problem.right)
        self._height, self._transposed = min(shape), shape[0] > shape[1]
        cells = NO_INDICES
        if problem.partial or not problem.complete:
            table = table_of(problem)
            cells = (table.T if self._transposed else table).ravel()
        self._structure = (cells, min(shape), max(shape), problem.partial)

    def _solve(self, prices: Floats) -> Indices | None:
        action = np.empty(self._height, np.int64)
        size = _cheapest(prices, action, *self._structure)
        if size == FAILED:
            return None
        if size < self._height:
            action = action[:size]
        if self._transposed:
            action.sort()
        return action

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        return solve_table_with(self.problem, self._solve, prices, include)

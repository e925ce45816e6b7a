"""One-to-one matchings as a table of costs, by shortest augmenting paths (Jonker and Volgenant, Computing 38, 1987)."""

import numpy as np

from cpmkit.backends._matchings import solve_table_with, table_of
from cpmkit.backends.native._kernel_solver import FAILED, KernelSolver
from cpmkit.backends.native.matching import MatchingSolver
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.compiled import compiled
from cpmkit.problems.matching import Matching

_LARGEST = np.iinfo(np.int64).max


@compiled
def _ordinal(value: float) -> int:
    """Return an integer that sorts as the float does. A minimum of integers is vectorised, and one of floats is not."""
    bits = np.float64(value).view(np.int64)
    return bits ^ ((bits >> 63) & _LARGEST)  # type: ignore[return-value]


@compiled
def _reduce_columns(costs: Floats, duals: Floats, cheapest_rows: Indices, owners: Indices, columns_of: Indices) -> None:
    """Start each column with its cheapest row, if that is free. This is sound only if every column will be taken."""
    for column in range(len(duals)):
        duals[column] = np.inf
    for row in range(len(costs)):
        for column in range(len(duals)):
            cost, least = costs[row, column], duals[column]
            cheapest_rows[column] = row if cost < least else cheapest_rows[column]
            duals[column] = cost if cost < least else least
    for column in range(len(duals)):
        row = cheapest_rows[column]
        if columns_of[row] < 0 and duals[column] < np.inf:
            columns_of[row], owners[column] = column, row


@compiled
def _assign(costs: Floats, columns_of: Indices) -> bool:
    """Give each row a column of its own at the least total cost. Return False if infinite costs forbid it."""
    height, width = costs.shape
    duals, open_duals, distances, final = np.zeros(width), np.empty(width), np.empty(width), np.empty(width)
    owners, via, scanned = np.empty(width, np.int64), np.zeros(width, np.int64), np.empty(width, np.int64)
    for column in range(width):
        owners[column] = -1
    for row in range(height):
        columns_of[row] = -1
    if height == width:
        _reduce_columns(costs, duals, via, owners, columns_of)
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
def _cheapest(prices: Floats, action: Indices, cells: Indices, height: int, width: int, partial: bool) -> int:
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
    if not _assign(costs.reshape(height, width), action):
        return FAILED
    size = 0
    for row in range(height):
        cell = row * width + action[row]
        action[size] = cells[cell] if len(cells) else cell
        size += costs[cell] < 0 or not partial
    return size


@compiled
def _mark_rows(
    bans: Floats, weights: Floats, chosen: Mask, cells: Indices, height: int, width: int, partial: bool
) -> int:
    prices, action = np.empty(len(bans)), np.empty(height, np.int64)
    for row in range(len(weights)):
        for i in range(len(prices)):
            prices[i] = bans[i] + weights[row, i]
        size = _cheapest(prices, action, cells, height, width, partial)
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
    action = np.empty(height, np.int64)
    for row in range(len(noise)):
        if not waiting:
            return row
        for i in range(len(prices)):
            prices[i] = base[i] + scale[i] * noise[row, i]
        size = _cheapest(prices, action, cells, height, width, partial)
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

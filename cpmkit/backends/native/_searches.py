"""Dijkstra's search and the kernels built on it or on its heap.

A graph is `starts` and `heads`: the arcs out of node v are those from `starts[v]` up to `starts[v + 1]`.
"""

from typing import Any

import numpy as np

from cpmkit.backends.native._kernel_solver import FAILED
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled

NEGATIVE = -2
# Given a plain 1, numba would compile a second copy of the kernel for just that value.
_ONE: Any = np.int64(1)
_ROUNDING = 4 * float(np.finfo(float).eps)

# Per node: its distance, the arc that reached it, and the search that last did, so that no search clears the arrays.
# Then the heap's keys and nodes.
Workspace = tuple[Floats, Indices, Indices, Floats, Indices]


@compiled
def _workspace(nodes: int, arcs: int) -> Workspace:
    return (
        np.empty(nodes),
        np.empty(nodes, np.int64),
        np.zeros(nodes, np.int64),
        np.empty(arcs + 2),
        np.empty(arcs + 2, np.int64),
    )


@compiled
def _push(keys: Floats, nodes: Indices, size: int, key: float, node: int) -> int:
    place = size
    while place and key < keys[(place - 1) >> 1]:
        parent = (place - 1) >> 1
        keys[place], nodes[place] = keys[parent], nodes[parent]
        place = parent
    keys[place], nodes[place] = key, node
    return size + 1


@compiled
def _drop_least(keys: Floats, nodes: Indices, size: int) -> int:
    size -= 1
    key, node, place = keys[size], nodes[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += keys[child + 1] < keys[child]
        if not keys[child] < key:
            break
        keys[place], nodes[place] = keys[child], nodes[child]
        place = child
    keys[place], nodes[place] = key, node
    return size


@compiled
def _search(
    starts: Indices, heads: Indices, costs: Floats, source: int, target: int, bound: float, work: Workspace, stamp: int
) -> float:
    """Return the distance to `target`, or `bound` if it is no less. Each search of one workspace needs a new stamp."""
    distances, via, stamps, keys, queued = work
    distances[source], stamps[source] = 0.0, stamp
    keys[0], queued[0], size = 0.0, source, _ONE
    while size and keys[0] < bound:
        reached, node = keys[0], queued[0]
        size = _drop_least(keys, queued, size)
        if reached > distances[node]:
            continue
        for arc in range(starts[node], starts[node + 1]):
            distance, head = reached + costs[arc], heads[arc]
            if distance < bound and (stamps[head] != stamp or distance < distances[head]):
                distances[head], via[head], stamps[head] = distance, arc, stamp
                if head == target:
                    bound = distance
                else:
                    size = _push(keys, queued, size, distance, head)
    return bound


@compiled
def _route(
    prices: Floats,
    graph: Indices,
    starts: Indices,
    source: int,
    target: int,
    costs: Floats,
    work: Workspace,
    stamp: int,
) -> int:
    """Search a graph whose rows are the arcs' tails, heads and elements. Return the route's length, or why it fails."""
    negatives = 0
    for arc in range(len(costs)):
        costs[arc] = prices[graph[2, arc]]
        negatives += costs[arc] < 0
    if negatives:
        return NEGATIVE
    if _search(starts, graph[1], costs, source, target, np.inf, work, stamp) == np.inf:
        return FAILED
    # The search is over, so its heap's room can hold the route's elements, from the target back.
    via, backwards, length, node = work[1], work[4], 0, target
    while node != source:
        backwards[length], node = graph[2, via[node]], graph[0, via[node]]
        length += 1
    return length


@compiled
def cheapest_route(prices: Floats, route: Indices, graph: Indices, starts: Indices, source: int, target: int) -> int:
    """Write the route's elements to the start of `route`, and return their number, or why it fails."""
    work = _workspace(len(starts), graph.shape[1])
    length = _route(prices, graph, starts, source, target, np.empty(graph.shape[1]), work, _ONE)
    for position in range(length):
        route[position] = work[4][length - 1 - position]
    return length


@compiled
def count_routes(
    base: Floats,
    scale: Floats,
    noise: Floats,
    elements: Indices,
    hits: Indices,
    graph: Indices,
    starts: Indices,
    source: int,
    target: int,
) -> int:
    """Fill in the first row whose route holds each element. Return the number of rows solved, or why one fails."""
    work, prices, costs = _workspace(len(starts), graph.shape[1]), np.empty(len(base)), np.empty(graph.shape[1])
    last_chosen, waiting = np.zeros(len(base), np.int64), len(elements)
    for row in range(len(noise)):
        if not waiting:
            return row
        for i in range(len(prices)):
            prices[i] = base[i] + scale[i] * noise[row, i]
        length = _route(prices, graph, starts, source, target, costs, work, row + 1)
        if length < 0:
            return length
        for position in range(length):
            last_chosen[work[4][position]] = row + 1
        for place in range(len(elements)):
            if not hits[place] and last_chosen[elements[place]]:
                hits[place] = row + 1
                waiting -= 1
    return len(noise)


@compiled
def reduce_costs(starts: Indices, heads: Indices, costs: Floats) -> None:
    """Make all costs non-negative and keep each cycle's total, by Bellman-Ford potentials. No cycle may be negative."""
    nodes = len(starts) - 1
    potentials, settled = np.zeros(nodes), np.zeros(nodes, np.bool_)
    for _ in range(nodes):
        changed = False
        for node in range(nodes):
            if settled[node]:
                continue
            settled[node], own = True, potentials[node]
            for arc in range(starts[node], starts[node + 1]):
                # Without the margin, rounding would turn a tie into a cycle that goes on gaining.
                if own + costs[arc] - _ROUNDING * own < potentials[heads[arc]] * (1 + _ROUNDING):
                    potentials[heads[arc]], settled[heads[arc]], changed = own + costs[arc], False, True
        if not changed:
            break
    for node in range(nodes):
        for arc in range(starts[node], starts[node + 1]):
            costs[arc] = max(0.0, costs[arc] + potentials[node] - potentials[heads[arc]])


@compiled
def cheapest_cycle(
    tails: Indices, heads: Indices, starts: Indices, costs: Floats, through: Indices, bound: float
) -> Mask:
    """Mark the arcs of the cheapest cycle that uses an arc of `through`, if it costs less than `bound`."""
    work = _workspace(len(starts), len(heads))
    cycle, length = np.empty(len(starts), np.int64), 0
    for place in range(len(through)):
        arc = through[place]
        room = bound - costs[arc]
        back = _search(starts, heads, costs, heads[arc], tails[arc], room, work, place + 1)
        if back < room:
            bound, cycle[0], length = back + costs[arc], arc, 1
            while tails[cycle[length - 1]] != heads[arc]:
                cycle[length] = work[1][tails[cycle[length - 1]]]
                length += 1
        # Every cycle through this arc is now accounted for.
        costs[arc] = np.inf
    marks = np.zeros(len(heads), np.bool_)
    for place in range(length):
        marks[cycle[place]] = True
    return marks


@compiled
def cheapest_matching(  # noqa: C901
    prices: Floats,
    rows: Indices,
    columns: Indices,
    starts: Indices,
    seat_starts: Indices,
    demands: Indices,
    capacities: Indices,
    partial: bool,
    chosen: Mask,
) -> bool:
    """Mark the cheapest matching with these quotas, by one shortest augmenting path for each partner. False if none.

    The left members are nodes 0 to `lefts - 1` and the right members follow. Right member c has the seats from
    `seat_starts[c]`, which hold its chosen pairs. A path ends at a right member with room or, in a partial matching,
    at a left member who gives up a partner. Reduced costs are `price + potential[left] - potential[right]`.
    """
    lefts, rights = len(demands), len(capacities)
    distances, via, stamps, keys, queued = _workspace(lefts + rights, len(prices))
    potentials, finished = np.zeros(lefts + rights), np.empty(lefts + rights, np.int64)
    seats, loads = np.empty(seat_starts[rights], np.int64), np.zeros(rights, np.int64)
    stamp = 0
    for start in range(lefts):
        for _ in range(demands[start]):
            stamp += 1
            distances[start], stamps[start] = 0.0, stamp
            keys[0], queued[0], size = 0.0, start, _ONE
            bound, end, count = np.inf, -1, 0
            # Only the arcs out of `start` can be negative, and it is always the first to leave the heap.
            while size and keys[0] < bound:
                reached, node = keys[0], queued[0]
                size = _drop_least(keys, queued, size)
                if stamps[node] != stamp:
                    continue
                stamps[node], finished[count], count = -stamp, node, count + 1
                reached += potentials[node]
                if node < lefts and partial and reached < bound:
                    bound, end = reached, node
                first = starts[node] if node < lefts else seat_starts[node - lefts]
                last = starts[node + 1] if node < lefts else first + loads[node - lefts]
                for place in range(first, last):
                    if node >= lefts:
                        pair = seats[place]
                        head, distance = rows[pair], reached - prices[pair]
                    elif chosen[place]:
                        continue
                    else:
                        pair, head, distance = place, lefts + columns[place], reached + prices[place]
                    distance -= potentials[head]
                    if distance < bound and (
                        abs(stamps[head]) != stamp or (stamps[head] > 0 and distance < distances[head])
                    ):
                        distances[head], via[head], stamps[head] = distance, pair, stamp
                        if head >= lefts and loads[head - lefts] < capacities[head - lefts]:
                            bound, end = distance, head
                        else:
                            size = _push(keys, queued, size, distance, head)
            if end < 0:
                return False
            for place in range(count):
                potentials[finished[place]] += distances[finished[place]] - bound
            if end == start:
                break
            while end != start:
                pair = via[end]
                column = columns[pair]
                if end < lefts:
                    seat = seat_starts[column]
                    while seats[seat] != pair:
                        seat += 1
                    loads[column] -= 1
                    seats[seat], chosen[pair], end = seats[seat_starts[column] + loads[column]], False, lefts + column
                else:
                    seats[seat_starts[column] + loads[column]], chosen[pair], end = pair, True, rows[pair]
                    loads[column] += 1
    return True

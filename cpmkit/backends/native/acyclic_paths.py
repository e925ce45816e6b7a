"""The cheapest path in a graph without cycles, for weights of any sign: one sweep in topological order."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cpmkit.backends._priced import PricedSolver
from cpmkit.backends._routes import AcyclicSolver
from cpmkit.backends.native._kernel_solver import FAILED, KernelSolver
from cpmkit.backends.native.cyclic_paths import network_by_tail
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled
from cpmkit.core.solution import Solution
from cpmkit.problems.paths import Paths

# One row an arc: tail, head, element. Nodes are numbered in topological order, and the rows are sorted by head.
# They are unsigned, since numba tests every signed index for counting from the end.
Arcs = NDArray[np.uint32]


@compiled
def _sweep(prices: Floats, arcs: Arcs, distances: Floats, via: NDArray[np.uint32]) -> bool:
    """Leave in `via` the last arc of the cheapest path to each node. Return whether the target is in reach."""
    distances[0] = 0.0
    node, least, best_arc = arcs[0, 0], np.inf, 0
    for arc in range(len(arcs)):
        head = arcs[arc, 1]
        distance = distances[arcs[arc, 0]] + prices[arcs[arc, 2]]
        if head != node:
            node, least, best_arc = head, distance, arc
        else:
            best_arc = arc if distance < least else best_arc
            least = min(least, distance)
        distances[head], via[head] = least, best_arc
    return bool(least < np.inf)


@compiled
def _cheapest(prices: Floats, path: Indices, arcs: Arcs) -> int:
    """Write the cheapest path to the end of `path`, and return the position where it starts, or `FAILED`."""
    node = arcs[-1, 1]
    via = np.empty(node + 1, np.uint32)
    if not _sweep(prices, arcs, np.empty(node + 1), via):
        return FAILED
    start = len(path)
    while node:
        start -= 1
        path[start], node = arcs[via[node], 2], arcs[via[node], 0]
    return start


@compiled
def _mark_rows(bans: Floats, weights: Floats, chosen: Mask, arcs: Arcs) -> int:
    target = arcs[-1, 1]
    prices, distances, via = np.empty(len(bans)), np.empty(target + 1), np.empty(target + 1, np.uint32)
    for row in range(len(weights)):
        for i in range(len(prices)):
            prices[i] = bans[i] + weights[row, i]
        if not _sweep(prices, arcs, distances, via):
            return FAILED
        node = target
        while node:
            chosen[row, arcs[via[node], 2]] = True
            node = arcs[via[node], 0]
    return len(weights)


@compiled
def _count_rows(base: Floats, scale: Floats, noise: Floats, elements: Indices, hits: Indices, arcs: Arcs) -> int:
    target = arcs[-1, 1]
    prices, distances, via = np.empty(len(base)), np.empty(target + 1), np.empty(target + 1, np.uint32)
    last_chosen, waiting = np.zeros(len(base), np.int64), len(elements)
    for row in range(len(noise)):
        if not waiting:
            return row
        for i in range(len(prices)):
            prices[i] = base[i] + scale[i] * noise[row, i]
        if not _sweep(prices, arcs, distances, via):
            return FAILED
        node = target
        while node:
            last_chosen[arcs[via[node], 2]] = row + 1
            node = arcs[via[node], 0]
        waiting = 0
        for place in range(len(elements)):
            first = last_chosen[np.uint64(elements[place])]
            hits[place] = hits[place] if hits[place] else first
            waiting += hits[place] == 0
    return len(noise)


@compiled
def _cheapest_trip(
    prices: Floats, path: Indices, graph: Indices, starts: Indices, order: Indices, source: int, target: int
) -> int:
    """Do as `_cheapest`, between any two nodes of a graph as `network_by_tail` gives it."""
    distances, via = np.full(len(order), np.inf), np.empty(len(order), np.int64)
    distances[source] = 0.0
    for node in order:
        if node == target:
            break
        if distances[node] < np.inf:
            for arc in range(starts[node], starts[node + 1]):
                distance, head = distances[node] + prices[graph[2, arc]], graph[1, arc]
                if distance < distances[head]:
                    distances[head], via[head] = distance, arc
    if distances[target] == np.inf:
        return FAILED
    start, node = len(path), target
    while node != source:
        start -= 1
        path[start], node = graph[2, via[node]], graph[0, via[node]]
    return start


class AcyclicPathSolver(AcyclicSolver, KernelSolver):
    """Dynamic programming in time linear in the edges."""

    _mark_rows, _count_rows = staticmethod(_mark_rows), staticmethod(_count_rows)

    def __init__(self, problem: Paths) -> None:
        super().__init__(problem)
        arcs = np.column_stack([self._tail_ranks, self._head_ranks, problem.arc_elements])
        self._arcs: Arcs = arcs[np.argsort(self._head_ranks, kind="stable")].astype(np.uint32)
        self._structure = (self._arcs,)

    def _solve(self, prices: Floats) -> Indices | None:
        path = np.empty(self.problem.max_size, np.int64)
        start = _cheapest(prices, path, self._arcs)
        if start == FAILED:
            return None
        return path[start:].copy() if start else path


class AcyclicTripSolver(PricedSolver):
    """The same over a whole network without cycles, which is laid out once for all trips."""

    problem: Paths

    def _solve(self, prices: Floats) -> Indices | None:
        problem, network = self.problem, self.problem.network
        assert network.order is not None
        path, ends = (
            np.empty(network.size, np.int64),
            (problem.source_index, network.entries.item(problem.target_index)),
        )
        start = _cheapest_trip(prices, path, *network.laid_out(network_by_tail), network.order, *ends)
        return None if start == FAILED else path[start:].copy()

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        solve = self._on_usable_arcs.argmin if len(include) else super().argmin
        return solve(weights, include, exclude)

    @cached_property
    def _on_usable_arcs(self) -> AcyclicPathSolver:
        return AcyclicPathSolver(self.problem)

"""The cheapest path in a graph without cycles, for weights of any sign: one sweep in topological order."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cpmkit.backends._priced import PricedSolver
from cpmkit.backends._routes import AcyclicSolver
from cpmkit.backends.native._kernel_solver import FAILED, KernelSolver
from cpmkit.backends.native.cyclic_paths import network_by_tail
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled, inlined
from cpmkit.core.solution import Solution
from cpmkit.problems.paths import Paths

# A fork is the cheaper of two ways into a node, so that the sweep has no branch. A way holds its element in the upper
# half and the fork that it comes from in the lower. Fork 0 is the source, the last is the target, and a node with more
# ways in has a chain of forks, linked by an extra element of price 0. They are unsigned, since numba tests every signed
# index for counting from the end.
Forks = NDArray[np.uint64]
_HALF, _LOWER = np.uint64(32), np.uint64(2**32 - 1)


@inlined
def _trace(prices: Floats, path: Indices, forks: Forks, distances: Floats, via: Forks) -> int:
    """Write the cheapest path to the end of `path`, and return the position where it starts, or `FAILED`."""
    distances[0] = 0.0
    for fork in range(len(forks) // 2):
        one, other = forks[2 * fork], forks[2 * fork + 1]
        first = distances[one & _LOWER] + prices[one >> _HALF]
        second = distances[other & _LOWER] + prices[other >> _HALF]
        distances[fork + 1], via[fork + 1] = second if second < first else first, forks[2 * fork + (second < first)]
    at, start = np.uint64(len(forks) // 2), len(path)
    if not distances[at] < np.inf:
        return FAILED
    while at:
        at, element = via[at] & _LOWER, np.int64(via[at] >> _HALF)
        if element < len(prices) - 1:
            start -= 1
            path[start] = element
    return start


@compiled
def _cheapest(prices: Floats, path: Indices, forks: Forks) -> int:
    padded, size = np.empty(len(prices) + 1), len(forks) // 2 + 1
    for i in range(len(prices)):
        padded[i] = prices[i]
    padded[-1] = 0.0
    return _trace(padded, path, forks, np.empty(size), np.empty(size, np.uint64))


@compiled
def _solve_rows(
    base: Floats, scale: Floats, noise: Floats, chosen: Mask, elements: Indices, hits: Indices, forks: Forks
) -> int:
    dim, size, waiting = len(base), len(forks) // 2 + 1, len(elements)
    reals, whole, via = np.zeros(dim + 1 + size), np.zeros(dim + size, np.int64), np.empty(size, np.uint64)
    prices, distances, last_chosen, path = reals[: dim + 1], reals[dim + 1 :], whole[:dim], whole[dim:]
    for row in range(len(noise)):
        if not (waiting or len(chosen)):
            return row
        for i in range(dim):
            prices[i] = base[i] + scale[i] * noise[row, i]
        start = _trace(prices, path, forks, distances, via)
        if start == FAILED:
            return FAILED
        for position in range(start, size):
            last_chosen[np.uint64(path[position])] = row + 1
            if len(chosen):
                chosen[row, path[position]] = True
        waiting = 0
        for place in range(len(elements)):
            first = last_chosen[np.uint64(elements[place])]
            hits[place] = hits[place] if hits[place] else first
            waiting += hits[place] == 0
    return len(noise)


def _forks(tails: Indices, heads: Indices, elements: Indices, link: int) -> Forks:
    """Lay out arcs whose nodes are numbered in topological order. Of tied ways into a node, the first listed wins."""
    order = np.argsort(heads, kind="stable")
    tails, heads, elements, degrees = tails[order], heads[order], elements[order], np.bincount(heads)
    rank = np.arange(len(heads)) - np.searchsorted(heads, heads)
    last_forks = np.cumsum(degrees - (degrees > 1))
    ways = last_forks[tails] + (elements << 32)
    seconds = np.flatnonzero((rank > 0) | (degrees[heads] == 1))
    firsts, chained = ways[seconds - (rank[seconds] > 0)], np.flatnonzero(rank[seconds] > 1)
    firsts[chained] = chained + (link << 32)
    return np.column_stack([firsts, ways[seconds]]).astype(np.uint64).ravel()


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

    def __init__(self, problem: Paths) -> None:
        super().__init__(problem)
        self._forks = _forks(self._tail_ranks, self._head_ranks, problem.arc_elements, problem.dim)
        self._solve_rows, self._structure, self._longest = _solve_rows, (self._forks,), problem.max_size

    def _solve(self, prices: Floats) -> Indices | None:
        path = np.empty(self._longest, np.int64)
        start = _cheapest(prices, path, self._forks)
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

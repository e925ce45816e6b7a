"""Paths and trees by `scipy.sparse.csgraph`, which drops the zeros of a dense matrix and adds up parallel edges."""

import threading

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from cpmkit.backends._priced import PricedSolver, cheapest_first
from cpmkit.backends._routes import AcyclicSolver, DijkstraSolver
from cpmkit.core.arrays import Floats, Indices
from cpmkit.problems._network import Network
from cpmkit.problems.paths import Paths
from cpmkit.problems.spanning_trees import SpanningTrees


class _Links:
    """The distinct `(tail, head)` pairs of some arcs. Each stands for the cheapest of its parallel arcs."""

    def __init__(self, tails: Indices, heads: Indices, nodes: int) -> None:
        self._nodes = nodes
        self._cells, self._link_of = np.unique(tails * nodes + heads, return_inverse=True)
        self._order = np.argsort(self._link_of, kind="stable")
        self._firsts = np.searchsorted(self._link_of[self._order], np.arange(len(self._cells)))
        starts = np.searchsorted(self._cells, np.arange(nodes + 1) * nodes)
        layout = (self._cells % nodes).astype(np.int32), starts.astype(np.int32)
        self._matrix = csr_array((np.ones(len(self._cells)), *layout), shape=(nodes, nodes))
        # Every call writes its costs into the one matrix.
        self._lock = threading.Lock()

    def cheapest_arcs(self, costs: Floats) -> Indices:
        """Return each link's cheapest arc."""
        if len(self._cells) == len(costs):
            return self._order
        return np.lexsort((costs, self._link_of))[self._firsts]

    def tree(self, costs: Floats) -> Floats:
        """Return the costs of the arcs in the cheapest spanning tree. No cost may be zero."""
        with self._lock:
            self._matrix.data = costs[self.cheapest_arcs(costs)]
            return np.asarray(minimum_spanning_tree(self._matrix).data)

    def route(self, costs: Floats, start: int, end: int) -> Indices | None:
        """Return the arcs of the cheapest route, or None. No cost may be negative."""
        arcs = self.cheapest_arcs(costs)
        with self._lock:
            self._matrix.data = costs[arcs]
            distances, before = dijkstra(self._matrix, indices=[start], return_predecessors=True)
        if distances.item(end) == np.inf:
            return None
        cells, nodes, previous = [], self._nodes, before.item
        while end != start:
            tail = previous(end)
            cells.append(tail * nodes + end)
            end = tail
        return arcs[self._cells.searchsorted(np.array(cells[::-1], dtype=np.int64))]


def _links_of(network: Network) -> _Links:
    return _Links(network.tails, network.heads, network.size)


class ScipyCyclicPathSolver(DijkstraSolver):
    """SciPy's own Dijkstra."""

    def _route_from(self, start: int, prices: Floats) -> Indices | None:
        costs = prices[self._network.elements]
        # SciPy only warns, and then never returns from a negative cycle.
        if costs.item(costs.argmin()) < 0:
            raise self._negative()
        arcs = self._network.laid_out(_links_of).route(costs, start, self._end)
        return None if arcs is None else self._network.elements[arcs]


class ScipyAcyclicPathSolver(AcyclicSolver):
    """Dijkstra's algorithm, after a toll for each step along the topological order, which all routes pay alike."""

    def __init__(self, problem: Paths) -> None:
        super().__init__(problem)
        self._links = _Links(problem.arc_tails, problem.arc_heads, len(problem.node_labels))
        self._steps = self._head_ranks - self._tail_ranks

    def _solve(self, prices: Floats) -> Indices | None:
        problem = self.problem
        costs = prices[problem.arc_elements]
        if costs.item(costs.argmin()) < 0:
            costs = np.maximum(costs - (costs / self._steps).min() * self._steps, 0)
        arcs = self._links.route(costs, problem.source_index, problem.target_index)
        return None if arcs is None else problem.arc_elements[arcs]


class ScipyTreeSolver(PricedSolver):
    """`minimum_spanning_tree` on the weights' ranks: it would drop a weight of zero, and a rank names its edge."""

    def __init__(self, problem: SpanningTrees) -> None:
        super().__init__(problem)
        ends = np.minimum(problem.tails, problem.heads), np.maximum(problem.tails, problem.heads)
        self._links = _Links(*ends, len(problem.node_labels))

    def _solve(self, prices: Floats) -> Indices | None:
        order, ranks = cheapest_first(prices), np.empty(len(prices))
        ranks[order] = np.arange(1, len(prices) + 1)
        action = np.sort(order[self._links.tree(ranks).astype(np.int64) - 1])
        return action if prices[action].max() < np.inf else None

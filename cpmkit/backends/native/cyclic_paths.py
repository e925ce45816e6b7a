"""The cheapest path in a graph with cycles, for weights of at least zero."""

import numpy as np

from cpmkit.backends._priced import priced_out
from cpmkit.backends._routes import DijkstraSolver
from cpmkit.backends.native._searches import NEGATIVE, cheapest_route, count_routes
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.problems._network import Network
from cpmkit.problems.paths import Paths


def _by_tail(tails: Indices, heads: Indices, elements: Indices, nodes: int) -> tuple[Indices, Indices]:
    order = np.argsort(tails, kind="stable")
    graph = np.array([tails[order], heads[order], elements[order]])
    return graph, np.searchsorted(graph[0], np.arange(nodes + 1))


def network_by_tail(network: Network) -> tuple[Indices, Indices]:
    """Return rows of the arcs' tails, heads and elements, and where each node's arcs start."""
    return _by_tail(network.tails, network.heads, network.elements, network.size)


class CyclicPathSolver(DijkstraSolver):
    """Dijkstra's algorithm, which stops at the target. It searches the usable arcs, or else all of `network`."""

    def __init__(self, problem: Paths, network: Network | None = None) -> None:
        super().__init__(problem)
        if network is None:
            arcs = problem.arc_tails, problem.arc_heads, problem.arc_elements
            (self._graph, self._starts), self._end = _by_tail(*arcs, len(problem.node_labels)), problem.target_index
        else:
            self._graph, self._starts = network.laid_out(network_by_tail)
            self._end = network.entries.item(problem.target_index)

    def _route_from(self, start: int, prices: Floats) -> Indices | None:
        route = np.empty(len(self._starts), np.int64)
        length = cheapest_route(prices, route, self._graph, self._starts, start, self._end)
        if length == NEGATIVE:
            raise self._negative()
        return route[:length].copy() if length > 0 else None

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude) if len(exclude) else base, np.zeros(len(elements), np.int64)
        ends = self.problem.source_index, self._end
        used = count_routes(prices, scale, noise, elements, hits, self._graph, self._starts, *ends)
        if used < 0:
            raise self._negative() if used == NEGATIVE else self.infeasible(NO_INDICES, exclude)
        return hits, used

"""The cheapest path in a graph with cycles, for weights of at least zero."""

import numpy as np

from cpmkit.backends._priced import priced_out
from cpmkit.backends._routes import DijkstraSolver
from cpmkit.backends.native._searches import NEGATIVE, cheapest_route, count_routes
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.problems._network import Network


def network_by_tail(network: Network) -> tuple[Indices, Indices]:
    """Return rows of the arcs' tails, heads and elements, and where each node's arcs start."""
    order = np.argsort(network.tails, kind="stable")
    graph = np.array([network.tails[order], network.heads[order], network.elements[order]])
    return graph, np.searchsorted(graph[0], np.arange(network.size + 1))


class CyclicPathSolver(DijkstraSolver):
    """Dijkstra's algorithm, which stops at the target."""

    def _route_from(self, start: int, prices: Floats) -> Indices | None:
        graph, starts = self._network.laid_out(network_by_tail)
        route = np.empty(len(starts), np.int64)
        length = cheapest_route(prices, route, graph, starts, start, self._end)
        if length == NEGATIVE:
            raise self._negative()
        return route[:length].copy() if length > 0 else None

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude) if len(exclude) else base, np.zeros(len(elements), np.int64)
        graph, starts = self._network.laid_out(network_by_tail)
        used = count_routes(prices, scale, noise, elements, hits, graph, starts, self.problem.source_index, self._end)
        if used < 0:
            raise self._negative() if used == NEGATIVE else self.infeasible(NO_INDICES, exclude)
        return hits, used

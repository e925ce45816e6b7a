"""The cheapest path in a graph with cycles, for weights of at least zero."""

import numpy as np

from cpmkit.backends._priced import priced_out
from cpmkit.backends._routes import DijkstraSolver
from cpmkit.backends.native._searches import NEGATIVE, cheapest_route, count_routes
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.problems.paths import Paths


class CyclicPathSolver(DijkstraSolver):
    """Dijkstra's algorithm, which stops at the target."""

    def __init__(self, problem: Paths) -> None:
        super().__init__(problem)
        order = np.argsort(problem.arc_tails, kind="stable")
        self._graph = np.array([problem.arc_tails[order], problem.arc_heads[order], problem.arc_elements[order]])
        self._starts = np.searchsorted(self._graph[0], np.arange(len(problem.node_labels) + 1))

    def _route_from(self, start: int, prices: Floats) -> Indices | None:
        route = np.empty(self.problem.max_size, np.int64)
        length = cheapest_route(prices, route, self._graph, self._starts, start, self.problem.target_index)
        if length == NEGATIVE:
            raise self._negative()
        return route[:length].copy() if length > 0 else None

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        prices, hits = priced_out(base, exclude) if len(exclude) else base, np.zeros(len(elements), np.int64)
        ends = self.problem.source_index, self.problem.target_index
        used = count_routes(prices, scale, noise, elements, hits, self._graph, self._starts, *ends)
        if used < 0:
            raise self._negative() if used == NEGATIVE else self.infeasible(NO_INDICES, exclude)
        return hits, used

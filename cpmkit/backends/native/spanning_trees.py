"""The cheapest spanning tree, by Kruskal's algorithm."""

import numpy as np

from cpmkit.backends._priced import PricedSolver, cheapest_first
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled
from cpmkit.problems.spanning_trees import SpanningTrees


@compiled
def _root(parents: Indices, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def _join(prices: Floats, order: Indices, tails: Indices, heads: Indices, parents: Indices, chosen: Mask) -> bool:
    """Mark each edge, cheapest first, that joins two components. Return whether only one is left."""
    components = len(parents)
    for edge in order:
        if components == 1 or prices[edge] == np.inf:
            break
        first, second = _root(parents, tails[edge]), _root(parents, heads[edge])
        if first != second:
            parents[max(first, second)], chosen[edge] = min(first, second), True
            components -= 1
    return components == 1


class TreeSolver(PricedSolver):
    """One sort of the edges."""

    problem: SpanningTrees

    def _solve(self, prices: Floats) -> Indices | None:
        problem, order, chosen = self.problem, cheapest_first(prices), np.zeros(len(prices), dtype=bool)
        spans = _join(prices, order, problem.tails, problem.heads, np.arange(problem.max_size + 1), chosen)
        return chosen.nonzero()[0] if spans else None

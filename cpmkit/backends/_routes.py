"""What the special solvers of paths share."""

from abc import abstractmethod
from typing import TypeGuard

import numpy as np

from cpmkit.backends._priced import PricedSolver
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import UnsupportedError
from cpmkit.core.oracle import other_backends
from cpmkit.core.problem import Problem
from cpmkit.core.ranking import by_lawler, rank_actions
from cpmkit.core.solution import Guarantee, Solution
from cpmkit.problems._built_in import is_unaltered
from cpmkit.problems._network import Network
from cpmkit.problems.paths import Paths


def is_trip(problem: Problem) -> TypeGuard[Paths]:
    """Return whether a search of the problem's whole network solves it."""
    return problem.linear and is_unaltered(problem, Paths)


class AcyclicSolver(PricedSolver):
    """Takes any weights and any forced edges, on a graph without cycles."""

    problem: Paths

    def __init__(self, problem: Paths) -> None:
        super().__init__(problem)
        assert problem.node_order is not None
        ranks = np.zeros(len(problem.node_labels), dtype=np.int64)
        ranks[problem.node_order] = np.arange(len(problem.node_order))
        self._tail_ranks, self._head_ranks = ranks[problem.arc_tails], ranks[problem.arc_heads]

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        """A path crosses each gap between consecutive nodes once. So ban whatever shares a gap with a forced arc."""
        tails, heads, elements = self._tail_ranks, self._head_ranks, self.problem.arc_elements
        is_forced = np.zeros(len(prices), dtype=bool)
        is_forced[include] = True
        forced, nodes = is_forced[elements], len(self.problem.node_labels)
        crossings = np.cumsum(np.bincount(tails[forced], minlength=nodes) - np.bincount(heads[forced], minlength=nodes))
        if np.count_nonzero(forced) < len(include) or crossings.max() > 1:
            return None
        crossed_before = np.cumsum(crossings) - crossings
        prices[elements[~forced & (crossed_before[heads] > crossed_before[tails])]] = np.inf
        return self._solve(prices)


class DijkstraSolver(PricedSolver):
    """Takes no negative weight and no forced edge, since either makes the problem NP-hard on a graph with cycles.

    It searches the usable arcs, or else all of `network`.
    """

    problem: Paths
    guarantee = Guarantee(negative_weights=False, include=False)

    def __init__(self, problem: Paths, network: Network | None = None) -> None:
        super().__init__(problem)
        self._network = network or Network(
            problem.arc_tails, problem.arc_heads, problem.arc_elements, len(problem.node_labels), NO_INDICES
        )
        self._end = self._network.entries.item(problem.target_index)

    @abstractmethod
    def _route_from(self, start: int, prices: Floats) -> Indices | None:
        """Return the cheapest route from this node to the target, or None."""

    def _solve(self, prices: Floats) -> Indices | None:
        return self._route_from(self.problem.source_index, prices)

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        """Complete a route whose first edges are `include`. Only `k_best` forces edges, and only such."""
        tails, heads, node = self.problem.tails, self.problem.heads, self.problem.source_index
        passed = np.zeros(len(self.problem.node_labels), dtype=bool)
        for tail, head in zip(tails[include].tolist(), heads[include].tolist(), strict=True):
            passed[node] = True
            node = head if tail == node else tail
        prices[passed[tails] | passed[heads]] = np.inf
        rest = self._route_from(node, prices)
        return None if rest is None else np.concatenate([include, rest])

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Yen's algorithm, which is Lawler's partition along the route."""
        return rank_actions(
            self.problem, lambda first, banned: self.argmin(weights, first, banned), by_lawler, k, exclude
        )

    def _negative(self) -> UnsupportedError:
        return UnsupportedError(
            f"Dijkstra's algorithm cannot take negative weights for {self.problem!r}. {other_backends(self.problem)}"
        )

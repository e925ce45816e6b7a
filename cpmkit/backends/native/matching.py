"""Any matching, as a least-cost flow; and the runner-up to a matching, as the cheapest alternating cycle."""

import numpy as np

from cpmkit.backends._matchings import settle_forced
from cpmkit.backends._priced import PricedSolver
from cpmkit.backends._ranking import RankingSolver
from cpmkit.backends.native._runners_up import rank_by_runners_up
from cpmkit.backends.native._searches import cheapest_cycle, cheapest_matching, reduce_costs
from cpmkit.backends.native.hulls import BipartiteHull
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.solution import Solution
from cpmkit.problems.matching import Matching


class RankingWithHull(RankingSolver):
    """Solves the ranking as a matching, and offers the hull of the ranking itself."""

    def hull(self) -> BipartiteHull:
        slots = self.problem.max_size
        columns, rows = np.divmod(np.arange(self.problem.dim), slots)
        return BipartiteHull(rows, columns, np.ones(slots), np.ones(self.problem.dim // slots), partial=False)


class MatchingSolver(PricedSolver):
    """What does not depend on how the best matching is found."""

    problem: Matching

    def hull(self) -> BipartiteHull:
        problem = self.problem
        quotas = problem.demands, problem.capacities
        return BipartiteHull(problem.rows, problem.columns, *quotas, partial=problem.partial)

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return rank_by_runners_up(weights, self.minimiser(weights, exclude), self._runner_up, k, exclude)

    def _runner_up(self, weights: Floats, action: Indices, free: Mask) -> Indices | None:
        """Switch the pairs on the cheapest cycle of the residual graph.

        There an unchosen pair points from left to right, and a chosen one back at minus its weight. One more node, the
        hub, has arcs to and from the members who can gain or lose a partner.
        """
        problem = self.problem
        rows, columns, lefts = problem.rows, problem.columns, len(problem.left)
        hub = lefts + len(problem.right)
        loads = np.bincount(np.concatenate([rows[action], lefts + columns[action]]), minlength=hub)
        has_room = loads < np.concatenate([problem.demands, problem.capacities])
        chosen = np.zeros(len(weights), dtype=bool)
        chosen[action] = True
        adds, drops = np.flatnonzero(free & ~chosen), action[free[action]]
        to_hub = np.flatnonzero(np.concatenate([(loads[:lefts] > 0) & problem.partial, has_room[lefts:]]))
        from_hub = np.flatnonzero(np.concatenate([has_room[:lefts], loads[lefts:] > 0]))

        pairs = np.concatenate([adds, drops])
        tails = np.concatenate([rows[adds], lefts + columns[drops], to_hub, np.full(len(from_hub), hub)])
        heads = np.concatenate([lefts + columns[adds], rows[drops], np.full(len(to_hub), hub), from_hub])
        costs = np.concatenate([weights[adds], -weights[drops], np.zeros(len(to_hub) + len(from_hub))])
        order = np.argsort(tails, kind="stable")
        tails, heads, costs = tails[order], heads[order], costs[order]
        starts = np.searchsorted(tails, np.arange(hub + 2))
        reduce_costs(starts, heads, costs)

        # A cycle either drops a pair, or only adds one between two members with room.
        extras = adds[has_room[rows[adds]] & has_room[lefts + columns[adds]]] if problem.partial else adds[:0]
        bound = float(weights[extras].min(initial=np.inf))
        dropping = np.flatnonzero((order >= len(adds)) & (order < len(pairs)))
        cycle = order[cheapest_cycle(tails, heads, starts, costs, dropping, bound)]
        if len(cycle):
            chosen[pairs[cycle[cycle < len(pairs)]]] ^= True
        elif len(extras):
            chosen[extras[weights[extras].argmin()]] = True
        else:
            return None
        return np.flatnonzero(chosen)


class FlowSolver(MatchingSolver):
    """Shortest augmenting paths over the allowed pairs, for any demands and capacities."""

    def __init__(self, problem: Matching) -> None:
        super().__init__(problem)
        starts = np.searchsorted(problem.rows, np.arange(len(problem.left) + 1))
        seats = np.minimum(problem.capacities, np.bincount(problem.columns, minlength=len(problem.right)))
        self._graph = problem.rows, problem.columns, starts, np.concatenate([[0], np.cumsum(seats)])

    def _solve(self, prices: Floats) -> Indices | None:
        return self._fill(prices, self.problem.demands, self.problem.capacities)

    def _solve_with(self, prices: Floats, include: Indices) -> Indices | None:
        quotas = settle_forced(self.problem, prices, include)
        rest = None if quotas is None else self._fill(prices, *quotas)
        return None if rest is None else np.union1d(rest, include)

    def _fill(self, prices: Floats, demands: Indices, capacities: Indices) -> Indices | None:
        chosen = np.zeros(len(prices), dtype=bool)
        found = cheapest_matching(prices, *self._graph, demands, capacities, self.problem.partial, chosen)
        return chosen.nonzero()[0] if found else None

"""Dynamic programming over sets of visited cities (Held and Karp, 1962): n² 2ⁿ steps, and no solver to load."""

import numpy as np

import cpmkit as ck
from cpmkit_tsp.problem import Tours


class HeldKarp(ck.Solver):
    """The last city is home. A state is a set of the other cities, as bits, and the one of them that came last."""

    def __init__(self, problem: Tours) -> None:
        super().__init__(problem)
        self._home = home = len(problem.cities) - 1
        self._leg = np.zeros((home + 1, home + 1), dtype=np.int64)
        self._leg[problem.heads, problem.tails] = np.arange(problem.dim)
        self._leg[problem.tails, problem.heads] = np.arange(problem.dim)
        visited, last = np.nonzero(np.arange(1 << home)[:, None] >> np.arange(home) & 1)
        sizes = np.bitwise_count(visited)
        self._layers = [(visited[sizes == size], last[sizes == size]) for size in range(2, home + 1)]

    def argmin(self, weights: ck.Floats, include: ck.Indices, exclude: ck.Indices) -> ck.Solution:
        # Complex numbers compare by their real part first. Counting forced legs there outranks any weight, without the
        # huge bonus that would round the weights away.
        costs = weights * 1j if len(include) else weights.copy()
        costs[include] -= 1
        costs[exclude] = np.inf
        home, matrix = self._home, costs[self._leg]
        cities, into = np.arange(home), matrix[:home, :home].T
        least = np.full((1 << home, home), np.inf, dtype=costs.dtype)
        least[1 << cities, cities] = matrix[home, :home]
        for visited, last in self._layers:
            least[visited, last] = (least[visited ^ (1 << last)] + into[last]).min(axis=1)

        left, route = (1 << home) - 1, [home]
        while left:
            totals = least[left] + matrix[:home, route[-1]]
            route.append(int(totals.argmin()))
            if np.isinf(totals[route[-1]]):
                raise self.infeasible(include, exclude)
            left ^= 1 << route[-1]
        legs = self._leg[np.roll(route, -1), route]
        if not np.isin(include, legs).all():
            raise self.infeasible(include, exclude)
        return self.solution(legs, weights)

"""Two ways to the best sites: try every choice, or add the most useful site, one at a time."""

import heapq
import math
from itertools import chain, combinations, count

import numpy as np

import cpmkit as ck
from cpmkit_coverage.problem import Coverage

# Choices × sites in a choice × targets: the multiplications in one exact solve.
MAX_EXACT_STEPS = 50_000_000
_CELLS_AT_ONCE = 1_000_000


class ExactBackend(ck.Backend):
    """Tries every choice of sites, where they are few enough."""

    name = "coverage-exact"

    def supports(self, problem: ck.Problem) -> bool:
        return _is_plain_coverage(problem)

    def build(self, problem: ck.Problem) -> ck.Solver:  # type: ignore[override]
        assert isinstance(problem, Coverage)
        if problem.log_count + math.log(problem.k * len(problem.targets)) > math.log(MAX_EXACT_STEPS):
            raise ck.UnsupportedError(
                f"Trying every choice of {problem!r} takes more than the limit of {MAX_EXACT_STEPS:,} steps. "
                'Use backend="coverage-greedy".'
            )
        return _ExhaustiveSolver(problem)


class GreedyBackend(ck.Backend):
    """Reaches at least 1 - 1/e of the best payoff, which is submodular (Nemhauser, Wolsey and Fisher, 1978)."""

    name = "coverage-greedy"

    def supports(self, problem: ck.Problem) -> bool:
        return _is_plain_coverage(problem)

    def build(self, problem: ck.Problem) -> ck.Solver:  # type: ignore[override]
        return _GreedySolver(problem)


def _is_plain_coverage(problem: ck.Problem) -> bool:
    kind = type(problem)
    return isinstance(problem, Coverage) and (kind.allows, kind.value) == (Coverage.allows, Coverage.value)


class _SiteSolver(ck.Solver):
    """Linear weights, which the search for observers uses, need only the `k` lightest sites."""

    problem: Coverage

    def argmin(self, weights: ck.Floats, include: ck.Indices, exclude: ck.Indices) -> ck.Solution:
        problem = self.problem
        forced, available = np.unique(problem.site_of[include]), self._available(exclude)
        if len(forced) > problem.k or not np.isin(forced, available).all():
            raise self.infeasible(include, exclude)
        totals = np.bincount(problem.site_of, weights)
        totals[forced] = -np.inf
        lightest = available[np.argsort(totals[available], kind="stable")[: problem.k]]
        return self.solution(problem.action_of(lightest), weights)

    def _available(self, exclude: ck.Indices) -> ck.Indices:
        """Return the sites that have no excluded edge."""
        available = np.delete(np.arange(len(self.problem.sites)), self.problem.site_of[exclude])
        if len(available) < self.problem.k:
            raise self.infeasible(exclude[:0], exclude)
        return available

    def _answer(self, sites: ck.Indices, means: ck.Floats) -> ck.Solution:
        action = self.problem.action_of(sites)
        return ck.Solution(action, self.problem.value(action, means), self.guarantee.exact)


class _ExhaustiveSolver(_SiteSolver):
    def __init__(self, problem: Coverage) -> None:
        super().__init__(problem)
        choices = chain.from_iterable(combinations(range(len(problem.sites)), problem.k))
        self._choices = np.fromiter(choices, dtype=np.int32).reshape(-1, problem.k)

    def best(self, means: ck.Floats, k: int, exclude: ck.Indices) -> list[ck.Solution]:
        problem, choices = self.problem, self._choices
        if len(exclude):
            choices = choices[np.isin(choices, self._available(exclude)).all(axis=1)]
        misses = np.ones((len(problem.sites), len(problem.targets)))
        misses[problem.site_of, problem.target_of] = 1 - means.clip(0, 1)
        step = max(1, _CELLS_AT_ONCE // (problem.k * len(problem.targets)))
        blocks = (choices[start : start + step] for start in range(0, len(choices), step))
        lost = np.concatenate([misses[block].prod(axis=1) @ problem.target_worth for block in blocks])
        order = [lost.argmin()] if k == 1 else np.argsort(lost, kind="stable")[:k]
        return [self._answer(choices[row], means) for row in order]


class _GreedySolver(_SiteSolver):
    guarantee = ck.Guarantee(ratio=1 - 1 / math.e)

    def best(self, means: ck.Floats, k: int, exclude: ck.Indices) -> list[ck.Solution]:
        """Runners-up come from Lawler's partition: keep the first few sites of an answer, and ban the next."""
        means, order = means.clip(0, 1), count()
        queue: list[tuple[float, int, ck.Solution, list[int], int, ck.Indices]] = []

        def complete(kept: list[int], available: ck.Indices) -> None:
            sites = self._fill(kept, available, means)
            answer = self._answer(np.array(sites), means)
            heapq.heappush(queue, (-answer.cost, next(order), answer, sites, len(kept), available))

        complete([], self._available(exclude))
        found: list[ck.Solution] = []
        while queue and len(found) < k:
            *_, answer, sites, fixed, available = heapq.heappop(queue)
            found.append(answer)
            if len(found) < k and len(available) > len(sites):
                for position in range(fixed, len(sites)):
                    complete(sites[:position], available[available != sites[position]])
        return sorted(found, key=lambda each: -each.cost)

    def _fill(self, kept: list[int], available: ck.Indices, probabilities: ck.Floats) -> list[int]:
        problem, sites = self.problem, list(kept)
        at_stake = problem.target_worth.copy()
        for position in range(problem.k):
            if position == len(sites):
                gains = np.bincount(problem.site_of, probabilities * at_stake[problem.target_of])
                gains[sites] = -1
                sites.append(int(available[gains[available].argmax()]))
            at_stake *= problem.missed(np.flatnonzero(problem.site_of == sites[position]), probabilities)
        return sites

"""The second best and the k best actions, from nothing but `argmin`."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Indices
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Solution

Restriction = tuple[Indices, Indices]
Split = Callable[[Problem, Indices, Indices, Indices], Iterator[Restriction]]


def by_edge_exclusion(problem: Problem, action: Indices, include: Indices, exclude: Indices) -> Iterator[Restriction]:
    """Cover the other actions by leaving out one element at a time. This misses supersets of `action`."""
    for element in action:
        yield include, np.append(exclude, element)


def by_lawler(problem: Problem, action: Indices, include: Indices, exclude: Indices) -> Iterator[Restriction]:
    """Partition the other actions by the first free element on which they differ from `action`."""
    free = action[~np.isin(action, include)]
    for position, element in enumerate(free):
        yield np.concatenate([include, free[:position]]), np.append(exclude, element)
    if problem.nested and len(action) < problem.max_size:
        others = np.setdiff1d(np.arange(problem.dim), np.concatenate([action, exclude]))
        for position, element in enumerate(others):
            yield np.append(action, element), np.concatenate([exclude, others[:position]])


def rank_actions(
    problem: Problem, solve: Callable[[Indices, Indices], Solution], split: Split, k: int, exclude: Indices
) -> list[Solution]:
    """Return the best `k` actions by best-first search over restrictions, solved by `solve(include, exclude)`."""
    order = count()
    first = solve(NO_INDICES, exclude)
    queue = [(first.cost, next(order), first, NO_INDICES, exclude)]
    found: dict[bytes, Solution] = {}
    tried: set[tuple[frozenset[int], frozenset[int]]] = set()
    # An answer is only as sure as every solve that it was compared with.
    proven = first.optimal
    while queue:
        _, _, solution, *restriction = heapq.heappop(queue)
        found.setdefault(np.sort(solution.action).tobytes(), replace(solution, optimal=proven))
        if len(found) == k:
            break
        for forced, banned in split(problem, solution.action, *restriction):
            # Edge exclusion reaches one restriction by many routes; a partition never does.
            if split is by_edge_exclusion:
                key = (frozenset(forced.tolist()), frozenset(banned.tolist()))
                if key in tried:
                    continue
                tried.add(key)
            try:
                child = solve(forced, banned)
            except InfeasibleError:
                continue
            proven &= child.optimal
            heapq.heappush(queue, (child.cost, next(order), child, forced, banned))
    return list(found.values())

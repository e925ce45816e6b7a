"""The last resort for a user's own problem that no solver knows: list its actions and try them all."""

import math
from itertools import combinations

import numpy as np

from cpmkit.backends.listed import ListSolver
from cpmkit.core.arrays import NO_INDICES, Indices
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.errors import UnsupportedError
from cpmkit.core.problem import Problem

MAX_LISTED = 100_000


class EnumerationBackend(Backend):
    """Serves a problem that has only `allows`, or a nonlinear payoff, so that its author needs no backend."""

    name = "enumeration"

    def supports(self, problem: Problem) -> bool:
        if problem.linear:
            return not (problem.has_formulation or problem.preferred_backend) and can_try_all_subsets(problem)
        return problem.has_best

    def build(self, problem: Problem) -> Solver:  # type: ignore[override]
        return ListSolver(problem, lambda: _all_actions(problem))


def can_try_all_subsets(problem: Problem) -> bool:
    """Return whether the problem can judge a subset, and has at most `MAX_LISTED` of a size that it may allow."""
    total = 0
    for size in range(problem.min_size, problem.max_size + 1):
        # Spares computing a huge binomial: n choose k is at least 2 ** min(k, n - k).
        total += math.comb(problem.dim, size) if min(size, problem.dim - size) < 64 else MAX_LISTED + 1
        if total > MAX_LISTED:
            return False
    return type(problem).allows is not Problem.allows or problem.has_formulation


def allowed_subsets(problem: Problem) -> list[Indices]:
    """Return every action, as ascending indices, by trying each subset."""
    sizes = range(problem.min_size, problem.max_size + 1)
    subsets = (np.array(each, dtype=np.int64) for size in sizes for each in combinations(range(problem.dim), size))
    return [each for each in subsets if problem.allows(each)]


def _all_actions(problem: Problem) -> list[Indices]:
    if can_try_all_subsets(problem):
        return allowed_subsets(problem)
    # Asked for more actions than there are, best() returns them all, whatever the means.
    if problem.log_count <= math.log(10 * MAX_LISTED):
        low, high = problem.outcomes.bounds(problem.outcome_dim) if problem.outcomes else (0.0, 1.0)
        ranked = problem.best(np.full(problem.outcome_dim, (low + high) / 2), k=MAX_LISTED + 1, exclude=NO_INDICES)
        if len(ranked) <= MAX_LISTED and all(each.optimal for each in ranked):
            return [np.array(each.action, dtype=np.int64) for each in ranked]
    raise UnsupportedError(
        f"The actions of {problem!r} cannot be listed: there may be over {MAX_LISTED:,}, or its best() is "
        "approximate. Give it a formulation(), or derive it from a built-in problem such as TopK."
    )

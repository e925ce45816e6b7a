"""What the special solvers of matchings share."""

from collections.abc import Callable

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.problems.matching import Matching

_SMALL_TABLE = 2_500
_MOST_CELLS_PER_ELEMENT = 8


def fits_a_table(problem: Matching) -> bool:
    """Return whether the matching is one to one, and dense enough to solve as a table of left by right."""
    cells = len(problem.left) * len(problem.right)
    one_to_one = (problem.demands == 1).all() and (problem.capacities == 1).all()
    return bool(one_to_one) and cells <= max(_SMALL_TABLE, _MOST_CELLS_PER_ELEMENT * problem.dim)


def table_of(problem: Matching) -> Indices:
    """Return the element for each left and right member, or -1 where the pair is not allowed."""
    table = np.full((len(problem.left), len(problem.right)), -1)
    table[problem.rows, problem.columns] = np.arange(problem.dim)
    return table


def settle_forced(problem: Matching, prices: Floats, include: Indices) -> tuple[Indices, Indices] | None:
    """Price the forced pairs out, and return the demands and capacities that they leave, or None if they overdraw."""
    demands = problem.demands - np.bincount(problem.rows[include], minlength=len(problem.left))
    capacities = problem.capacities - np.bincount(problem.columns[include], minlength=len(problem.right))
    prices[include] = np.inf
    return (demands, capacities) if demands.min() >= 0 and capacities.min() >= 0 else None


def solve_table_with(
    problem: Matching, solve: Callable[[Floats], Indices | None], prices: Floats, include: Indices
) -> Indices | None:
    """Return the cheapest one-to-one matching that holds `include`, by pricing out their rivals."""
    quotas = settle_forced(problem, prices, include)
    if quotas is None:
        return None
    prices[(quotas[0][problem.rows] == 0) | (quotas[1][problem.columns] == 0)] = np.inf
    prices[include] = 0
    action = solve(prices)
    # A partial matching may leave out what costs nothing.
    return None if action is None else np.union1d(action, include)

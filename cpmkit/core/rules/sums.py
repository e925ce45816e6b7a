"""Limits on sums over the chosen elements, and the exact search for the best action within them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import UnsupportedError
from cpmkit.core.feedback.views import Rows

if TYPE_CHECKING:
    from cpmkit.core.backend import Solver

# A problem without a formulation is searched in the order of its actions, this far at most.
_RANKED = (8, 128, 4096)


class Limit(NamedTuple):
    """Requires `rows @ chosen <= most`.

    Attributes:
        rows: Sums over the elements.
        most: The bound of each.
        unit: By how much a sum typically changes when one element is swapped.
        blame: Says in a sentence that a row, by its number, is over its bound by so much.
    """

    rows: Rows
    most: Floats
    unit: float = 1.0
    blame: Callable[[int, float], str] = lambda row, excess: f"A sum is {excess:g} over its limit."

    def holds(self, chosen: Floats) -> bool:
        """Return whether an action, as a vector of 0 and 1, is within the limit."""
        return not np.count_nonzero(self.rows.apply(chosen) > self.most)

    def priced(self, prices: Floats, dim: int) -> Floats:
        """Return what each element costs if a unit of each sum has these prices."""
        return self.rows.spread(prices, dim)

    def fault(self, chosen: Floats) -> str:
        """Describe the row that is furthest over its bound."""
        excess = self.rows.apply(chosen) - self.most
        return self.blame(row := int(excess.argmax()), float(excess[row]))


def one_row(coefficients: Floats) -> Rows:
    """Return the sum with these coefficients."""
    return Rows(coefficients, np.arange(len(coefficients)), np.array([0, len(coefficients)]))


def chosen_mask(action: Indices, dim: int) -> Floats:
    """Return an action as a vector of 0 and 1."""
    chosen = np.zeros(dim)
    chosen[action] = 1.0
    return chosen


def least_within(
    solver: Solver, limits: Sequence[Limit], weights: Floats, include: Indices, exclude: Indices
) -> Indices | None:
    """Return exactly the action of least weight within the limits, or None if there is none."""
    from cpmkit.core.milp.questions import solve

    problem = solver.problem
    if (formulation := problem.whole_formulation()) is None:
        return _first_ranked(solver, [*limits, *problem.sum_limits], weights, include, exclude)
    for limit in limits:
        formulation.add_rows(limit.rows.matrix(problem.dim), upper=limit.most)
    elements = solve(formulation, weights, include, exclude)
    return None if elements is None else problem.arrange(elements)


def _first_ranked(
    solver: Solver, limits: Sequence[Limit], weights: Floats, include: Indices, exclude: Indices
) -> Indices | None:
    for count in _RANKED:
        ranked = solver._unlimited.k_best(weights, count, exclude)
        for each in ranked:
            chosen = chosen_mask(each.action, len(weights))
            if chosen[include].all() and all(limit.holds(chosen) for limit in limits):
                return np.array(each.action)
        if len(ranked) < count:
            return None
    raise UnsupportedError(
        f"None of the best {count:,} actions of {solver.problem!r} is within the limits, and it has no formulation to "
        "search further with. Give it a formulation(), or relax the limits."
    )

"""Questions about a formulation that core must answer whatever the backend: SciPy's MILP solver does."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.formulation import Formulation

_INFEASIBLE = 2
_ROUNDING = 1e-12


def satisfies(formulation: Formulation, elements: Indices) -> bool:
    """Return whether exactly these elements, with some values of the auxiliary columns, meet the constraints."""
    if formulation.width > formulation.dim:
        others = np.setdiff1d(np.arange(formulation.dim), elements)
        return solve(formulation, np.zeros(formulation.dim), elements, others) is not None
    chosen = np.zeros(formulation.dim)
    chosen[elements] = 1
    matrix = formulation.matrix
    totals, slack = matrix @ chosen, _ROUNDING * (abs(matrix) @ chosen)
    if (totals < formulation.lower - slack).any() or (totals > formulation.upper + slack).any():
        return False
    return formulation.cuts is None or not list(formulation.cuts(chosen))


def solve(
    formulation: Formulation, weights: Floats, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES
) -> Indices | None:
    """Return the elements of a least-weight solution, or None. The lazy cuts that it needed stay in the formulation."""
    costs = np.zeros(formulation.width)
    # Near ties are lost unless the costs are large beside the solver's absolute tolerances.
    costs[: formulation.dim] = weights / (np.abs(weights).max() or 1) * 1e6
    lower, upper = formulation.column_lower.copy(), formulation.column_upper.copy()
    lower[include], upper[exclude] = 1, 0
    while True:
        result = milp(
            costs,
            constraints=LinearConstraint(formulation.matrix, formulation.lower, formulation.upper),
            integrality=formulation.integer.astype(int),
            bounds=Bounds(lower, upper),
            options={"mip_rel_gap": 0},
        )
        if result.status == _INFEASIBLE:
            return None
        if not result.success or result.x is None:
            raise BackendError(f"SciPy's MILP solver failed: {result.message}")
        values = np.where(formulation.integer, np.round(result.x), result.x)
        broken = list(formulation.cuts(values)) if formulation.cuts else []
        if not broken:
            return np.flatnonzero(values[: formulation.dim])
        for cut in broken:
            formulation.add_cut(cut)

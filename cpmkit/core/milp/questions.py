"""The questions about a formulation that core must answer, whatever the backend."""

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.milp.constraints import Constraints
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.search import FLOAT_LARGEST_COEFFICIENT, Program, Search, cuts_against


def in_highs(formulation: Formulation) -> Program:
    """Load the formulation into HiGHS, which is always installed."""
    from cpmkit.core.milp.highs import Highs

    return Program(formulation, Highs, FLOAT_LARGEST_COEFFICIENT)


def satisfies(formulation: Formulation, elements: Indices) -> bool:
    """Return whether exactly these elements, with some values of the auxiliary columns, meet the constraints."""
    if formulation.width > formulation.dim:
        others = np.setdiff1d(np.arange(formulation.dim), elements)
        return solve(formulation, np.zeros(formulation.dim), elements, others) is not None
    chosen = np.zeros(formulation.dim)
    chosen[elements] = 1
    if len(Constraints.of(formulation).broken(chosen)):
        return False
    return formulation.cuts is None or not cuts_against(formulation.cuts, chosen)


def solve(
    formulation: Formulation, weights: Floats, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES
) -> Indices | None:
    """Return the elements of a least-weight solution, or None. The lazy cuts that it needed stay in the formulation."""
    search = Search(in_highs(formulation))
    values = search.find(weights, include, exclude).values
    for cut in search.lazy_cuts:
        formulation.add_cut(cut)
    return None if values is None else np.flatnonzero(values[: formulation.dim])

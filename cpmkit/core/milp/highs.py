"""HiGHS, called through highspy.

`scipy.optimize.milp` wraps the same solver, but its copy cannot be stopped and prints debugging lines on ordinary
knapsacks, whatever the options.
"""

from typing import Any

import highspy
import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.interrupt import interruptibly
from cpmkit.core.milp.search import FLOAT_COST_BITS, Answer, Engine, scaled

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 0.0,
    # On the small models that are solved round after round, these two take longer than the search.
    "presolve": "off",
    "mip_heuristic_run_feasibility_jump": False,
}


def run(highs: Any, *, stoppable: bool = True) -> None:
    """Solve a loaded model on a new thread.

    HiGHS keeps its pool of workers per calling thread. So it neither meets a pool that the program set up with another
    size, nor leaves one that would hang a forked child.
    """
    highs.HandleUserInterrupt = stoppable
    try:
        interruptibly(highs.run, highs.cancelSolve)
    finally:
        # The callback refers to its own model, which would then outlive the call.
        highs.HandleUserInterrupt = False


def has_values(highs: Any) -> bool:
    """Return whether the solve found any feasible point."""
    return bool(highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible)


class Highs(Engine):
    """Rows that a new HiGHS reads for each solve, since an old one would start from its last answer."""

    def __init__(self, columns: Columns) -> None:
        self._integer = np.flatnonzero(columns.integer)
        self._rows: list[Constraints] = []

    def add(self, rows: Constraints) -> None:
        """Add rows for good."""
        self._rows.append(rows)

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Answer:
        """Minimise within these column bounds."""
        highs, width, integers = highspy.Highs(), len(costs), len(self._integer)
        for name, value in (*_OPTIONS.items(), ("time_limit", seconds)):
            highs.setOptionValue(name, value)
        highs.addVars(width, lower, upper)
        highs.changeColsCost(width, np.arange(width), scaled(costs, FLOAT_COST_BITS))
        highs.changeColsIntegrality(integers, self._integer, np.ones(integers, dtype=np.uint8))
        for rows in self._rows:
            matrix = rows.matrix
            entries = matrix.nnz, matrix.indptr, matrix.indices, matrix.data
            if highs.addRows(len(rows), rows.lower, rows.upper, *entries) == highspy.HighsStatus.kError:
                raise BackendError("HiGHS refused the model. Rescale its coefficients.")
        run(highs)
        status, statuses = highs.getModelStatus(), highspy.HighsModelStatus
        if status not in (statuses.kOptimal, statuses.kInfeasible, statuses.kTimeLimit):
            raise BackendError(f'HiGHS failed: {highs.modelStatusToString(status)}. Try backend="ortools".')
        found = has_values(highs) or status == statuses.kOptimal
        values = np.array(highs.getSolution().col_value) if found else None
        return Answer(values, proven=status != statuses.kTimeLimit)

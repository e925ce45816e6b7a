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
from cpmkit.core.milp.engine import FLOAT_COST_BITS, Engine, Verdict, scaled
from cpmkit.core.milp.interrupt import interruptibly

STATUS = highspy.HighsModelStatus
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
    if not stoppable:
        interruptibly(highs.run, lambda: None)
        return
    highs.HandleUserInterrupt = True
    try:
        interruptibly(highs.run, highs.cancelSolve)
    finally:
        # The callback refers to its own model, which would then outlive the call.
        highs.HandleUserInterrupt = False


def new_highs(lower: Floats, upper: Floats) -> Any:
    """Return a quiet and exact HiGHS that has columns with these bounds."""
    highs = highspy.Highs()
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.addVars(len(lower), lower, upper)
    return highs


def add_rows(highs: Any, rows: Constraints) -> None:
    """Append rows to a model."""
    entries = rows.matrix.nnz, rows.matrix.indptr, rows.matrix.indices, rows.matrix.data
    if highs.addRows(len(rows), rows.lower, rows.upper, *entries) == highspy.HighsStatus.kError:
        raise BackendError("HiGHS refused the model. Rescale its coefficients.")


def has_values(highs: Any) -> bool:
    """Return whether the solve found any feasible point."""
    return bool(highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible)


class HighsEngine(Engine):
    """Rows that a new HiGHS reads for each solve, since an old one would start from its last answer."""

    def __init__(self, columns: Columns) -> None:
        self._integer, self._countable = np.flatnonzero(columns.integer), columns.countable.all()
        self._rows: list[Constraints] = []

    def add(self, rows: Constraints) -> None:
        """Add rows for good."""
        self._rows.append(rows)

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Verdict:
        """Minimise within these column bounds."""
        highs, width, integers = new_highs(lower, upper), len(costs), len(self._integer)
        highs.setOptionValue("time_limit", seconds)
        highs.changeColsCost(width, np.arange(width), scaled(costs, FLOAT_COST_BITS))
        highs.changeColsIntegrality(integers, self._integer, np.ones(integers, dtype=np.uint8))
        for rows in self._rows:
            add_rows(highs, rows)
        run(highs)
        if highs.getModelStatus() == STATUS.kInfeasible and not self._countable:
            # Without presolve, its cuts on far-reaching columns now and then lose every solution.
            highs.clearSolver()
            highs.setOptionValue("presolve", "on")
            highs.setOptionValue("time_limit", max(seconds - highs.getRunTime(), 0.0))
            run(highs)
        status = highs.getModelStatus()
        if status not in (STATUS.kOptimal, STATUS.kInfeasible, STATUS.kTimeLimit):
            raise BackendError(f'HiGHS failed: {highs.modelStatusToString(status)}. Try backend="ortools".')
        found = has_values(highs) or status == STATUS.kOptimal
        values = np.array(highs.getSolution().col_value) if found else None
        return Verdict(values, proven=status != STATUS.kTimeLimit)

"""SCIP, which OR-Tools ships, for formulations with continuous columns."""

import math

import numpy as np
from ortools.linear_solver import linear_solver_pb2, pywraplp

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.engine import FLOAT_COST_BITS, Engine, Verdict, scaled
from cpmkit.core.milp.interrupt import interruptibly

_LONGEST_LIMIT = 1e9


class Scip(Engine):
    """A model that a new SCIP reads for each solve, since an old one would remember its solutions."""

    def __init__(self, columns: Columns) -> None:
        self._model = linear_solver_pb2.MPModelProto()
        for integer in columns.integer.tolist():
            self._model.variable.add(is_integer=integer)

    def add(self, rows: Constraints) -> None:
        """Add rows for good."""
        for index, (lower, upper) in enumerate(zip(rows.lower.tolist(), rows.upper.tolist(), strict=True)):
            columns, coefficients = (each.tolist() for each in rows.row(index))
            self._model.constraint.add(
                var_index=columns, coefficient=coefficients, lower_bound=lower, upper_bound=upper
            )

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Verdict:
        """Minimise within these column bounds."""
        settings = np.column_stack([scaled(costs, FLOAT_COST_BITS), lower, upper]).tolist()
        for variable, setting in zip(self._model.variable, settings, strict=True):
            variable.objective_coefficient, variable.lower_bound, variable.upper_bound = setting
        solver = pywraplp.Solver.CreateSolver("SCIP")
        if refusal := solver.LoadModelFromProto(self._model):
            raise BackendError(f"SCIP refused the model: {refusal}. Rescale its coefficients.")
        solver.SetSolverSpecificParametersAsString("misc/catchctrlc = FALSE")
        if math.isfinite(seconds):
            solver.SetTimeLimit(math.ceil(1000 * min(seconds, _LONGEST_LIMIT)))
        parameters = pywraplp.MPSolverParameters()
        parameters.SetDoubleParam(parameters.RELATIVE_MIP_GAP, 0)
        status = interruptibly(lambda: solver.Solve(parameters), solver.InterruptSolve)
        if status in (solver.OPTIMAL, solver.FEASIBLE):
            values = np.array([variable.solution_value() for variable in solver.variables()])
            return Verdict(values, proven=status == solver.OPTIMAL)
        if status != solver.INFEASIBLE and (status != solver.NOT_SOLVED or math.isinf(seconds)):
            raise BackendError(f'SCIP failed with status {status}. Try backend="pulp".')
        return Verdict(None, proven=status == solver.INFEASIBLE)

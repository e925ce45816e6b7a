"""SCIP, which OR-Tools ships, for formulations with continuous columns."""

import math
from datetime import timedelta

import numpy as np
from ortools.math_opt.python import mathopt
from ortools.util.python.solve_interrupter import SolveInterrupter

from cpmkit.backends._interrupt import interruptibly
from cpmkit.core.arrays import Floats
from cpmkit.core.constraints import Columns, Constraints
from cpmkit.core.errors import BackendError
from cpmkit.core.milp import FLOAT_COST_BITS
from cpmkit.core.search import Answer, Engine, scaled

_REASON = mathopt.TerminationReason
# Every column is bounded, so "or unbounded" is infeasible too.
_PROVEN = (_REASON.OPTIMAL, _REASON.INFEASIBLE, _REASON.INFEASIBLE_OR_UNBOUNDED)
_STOPPED = (_REASON.FEASIBLE, _REASON.NO_SOLUTION_FOUND)
_LONGEST_LIMIT = 1e9


class Scip(Engine):
    """A MathOpt model, solved by SCIP."""

    def __init__(self, columns: Columns) -> None:
        self._model = mathopt.Model()
        self._variables = [self._model.add_variable(is_integer=integer) for integer in columns.integer.tolist()]

    def add(self, rows: Constraints) -> None:
        """Add rows for good."""
        for index in range(len(rows)):
            constraint = self._model.add_linear_constraint(lb=float(rows.lower[index]), ub=float(rows.upper[index]))
            for column, coefficient in zip(*rows.row(index), strict=True):
                constraint.set_coefficient(self._variables[column], float(coefficient))

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Answer:
        """Minimise within these column bounds."""
        settings = np.column_stack([scaled(costs, FLOAT_COST_BITS), lower, upper]).tolist()
        for variable, (cost, low, high) in zip(self._variables, settings, strict=True):
            self._model.objective.set_linear_coefficient(variable, cost)
            variable.lower_bound, variable.upper_bound = low, high
        parameters = mathopt.SolveParameters(relative_gap_tolerance=0, absolute_gap_tolerance=0)
        if math.isfinite(seconds):
            parameters.time_limit = timedelta(seconds=min(seconds, _LONGEST_LIMIT))
        parameters.gscip.bool_params["misc/catchctrlc"] = False
        stopper = SolveInterrupter()
        result = interruptibly(
            lambda: mathopt.solve(self._model, mathopt.SolverType.GSCIP, params=parameters, interrupter=stopper),
            stopper.interrupt,
        )
        reason = result.termination.reason
        if reason not in _PROVEN + _STOPPED:
            raise BackendError(f'SCIP failed: {reason.name} ({result.termination.detail}). Try backend="pulp".')
        found = result.has_primal_feasible_solution()
        return Answer(np.array(result.variable_values(self._variables)) if found else None, reason in _PROVEN)

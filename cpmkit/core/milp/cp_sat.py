"""Formulations in whole numbers on CP-SAT, alone or on top of a model that a user wrote for it."""

import math

import numpy as np
from ortools.sat.python import cp_model_helper as sat

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.engine import Engine, Verdict, scaled
from cpmkit.core.milp.interrupt import interruptibly

LARGEST_COEFFICIENT = 1e12
_COST_BITS = 40
_NO_BOUND = 2.0**61

TUNING = {
    # With more workers, ties are broken differently on each run.
    "num_workers": 1,
    "catch_sigint_signal": False,
    "absolute_gap_limit": 0.0,
    # The same model is solved again and again, and its LP relaxation is mostly tight: go straight to that.
    "linearization_level": 2,
    "add_lp_constraints_lazily": False,
    "cp_model_presolve": False,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
}


class CpSatEngine(Engine):
    """A model whose objective and bounds are written anew for each solve."""

    def __init__(self, columns: Columns) -> None:
        self._model = sat.CpModelProto()
        self._lower, self._upper, self._reach = columns.lower, columns.upper, np.maximum(columns.reach, 1)
        for domain in np.column_stack([columns.lower, columns.upper]).astype(np.int64).tolist():
            self._model.variables.add().domain.extend(domain)
        self._parameters = sat.SatParameters()
        for name, value in TUNING.items():
            setattr(self._parameters, name, value)

    def add(self, rows: Constraints) -> None:
        domains = np.column_stack([rows.lower, rows.upper]).clip(-_NO_BOUND, _NO_BOUND).astype(np.int64).tolist()
        for index, domain in enumerate(domains):
            columns, coefficients = rows.row(index)
            linear = self._model.constraints.add().linear
            linear.vars.extend(columns.tolist())
            linear.coeffs.extend(coefficients.astype(np.int64).tolist())
            linear.domain.extend(domain)

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Verdict:
        self._set_costs(costs)
        self._set_bounds(lower, upper)
        self._parameters.max_time_in_seconds = seconds
        solver = sat.SolveWrapper()
        solver.set_parameters(self._parameters)
        response = interruptibly(lambda: solver.solve(self._model), solver.stop_search)
        status, statuses = response.status, sat.CpSolverStatus
        if status == statuses.MODEL_INVALID:
            raise BackendError(f"CP-SAT refused the model: {response.solution_info[:200]}. Narrow its columns' bounds.")
        found = status in (statuses.OPTIMAL, statuses.FEASIBLE)
        values = np.fromiter(map(response.solution.__getitem__, range(len(costs))), np.float64) if found else None
        return Verdict(values, proven=status in (statuses.OPTIMAL, statuses.INFEASIBLE))

    def _set_costs(self, costs: Floats) -> None:
        # No total may overflow, however far the costed columns go.
        bits = min(_COST_BITS, 61 - math.frexp(self._reach[costs != 0].sum())[1])
        whole = np.rint(scaled(costs, bits)).astype(np.int64)
        costly = whole.nonzero()[0]
        self._model.clear_objective()
        if len(costly):
            self._model.objective.vars.extend(costly.tolist())
            # Small whole costs let the search round its bounds up.
            self._model.objective.coeffs.extend((whole[costly] // np.gcd.reduce(np.abs(whole))).tolist())

    def _set_bounds(self, lower: Floats, upper: Floats) -> None:
        changed = ((lower != self._lower) | (upper != self._upper)).nonzero()[0].tolist()
        # Should Ctrl-C land in this loop, the next call finds every column changed.
        self._lower = self._upper = np.full(len(lower), np.nan)
        for column in changed:
            domain = self._model.variables[column].domain
            domain[0], domain[1] = int(lower[column]), int(upper[column])
        self._lower, self._upper = lower, upper

"""Formulations in whole numbers on CP-SAT, alone or on top of a model that a user wrote for it."""

import math

import numpy as np
from ortools.sat.python import cp_model_helper as sat

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.engine import Engine, Verdict, scaled
from cpmkit.core.milp.interrupt import interruptibly

LARGEST_COEFFICIENT = 1e12
_COST_BITS, _FEWEST_COST_BITS = 40, 24
_NO_BOUND = 2.0**61

_EXACT = {
    # With more workers, ties are broken differently on each run.
    "num_workers": 1,
    "catch_sigint_signal": False,
    "absolute_gap_limit": 0.0,
    "linearization_level": 2,
}
TUNING = _EXACT | {
    # The same model is solved again and again, and its LP relaxation is mostly tight: go straight to that.
    "add_lp_constraints_lazily": False,
    "cp_model_presolve": False,
    "cp_model_probing_level": 0,
    "symmetry_level": 0,
}


class CpSatEngine(Engine):
    """A model whose objective and bounds are written anew for each solve.

    Args:
        columns: Those of the formulation.
        base: A model to start from, in CP-SAT's text format.
        order: For each column, its variable in `base`.
    """

    def __init__(self, columns: Columns, base: str = "", order: Indices | None = None) -> None:
        self._model = sat.CpModelProto()
        self._lower, self._upper, self._reach = columns.lower, columns.upper, np.maximum(columns.reach, 1)
        self._variables = np.arange(len(columns.lower)) if order is None else order
        if base:
            if not self._model.parse_text_format(base) or len(self._model.variables) != len(self._variables):
                raise BackendError("The stored CP-SAT model cannot be read. Build it again with from_model.")
        else:
            for domain in np.column_stack([columns.lower, columns.upper]).astype(np.int64).tolist():
                self._model.variables.add().domain.extend(domain)
        self._parameters = sat.SatParameters()
        for name, value in (_EXACT if base else TUNING).items():
            setattr(self._parameters, name, value)

    def add(self, rows: Constraints) -> None:
        domains = np.column_stack([rows.lower, rows.upper]).clip(-_NO_BOUND, _NO_BOUND).astype(np.int64).tolist()
        for index, domain in enumerate(domains):
            columns, coefficients = rows.row(index)
            linear = self._model.constraints.add().linear
            linear.vars.extend(self._variables[columns].tolist())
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
        values = np.fromiter(map(response.solution.__getitem__, self._variables.tolist()), float) if found else None
        return Verdict(values, proven=status in (statuses.OPTIMAL, statuses.INFEASIBLE))

    def _set_costs(self, costs: Floats) -> None:
        # No total may overflow, however far the costed columns go.
        if (reach := np.abs(scaled(costs, 0)[costs != 0]) @ self._reach[costs != 0]) > 2.0 ** (61 - _FEWEST_COST_BITS):
            raise BackendError("The objective's variables range too far for CP-SAT's 64 bits. Narrow their bounds.")
        bits = min(_COST_BITS, 61 - math.frexp(reach)[1])
        whole = np.rint(scaled(costs, bits)).astype(np.int64)
        costly = whole.nonzero()[0]
        self._model.clear_objective()
        if len(costly):
            self._model.objective.vars.extend(self._variables[costly].tolist())
            # Small whole costs let the search round its bounds up.
            self._model.objective.coeffs.extend((whole[costly] // np.gcd.reduce(np.abs(whole))).tolist())

    def _set_bounds(self, lower: Floats, upper: Floats) -> None:
        changed = ((lower != self._lower) | (upper != self._upper)).nonzero()[0].tolist()
        # Should Ctrl-C land in this loop, the next call finds these columns changed.
        self._lower = self._lower.copy()
        self._lower[changed] = np.nan
        for column in changed:
            domain = self._model.variables[int(self._variables[column])].domain
            domain[0], domain[1] = int(lower[column]), int(upper[column])
        self._lower, self._upper = lower, upper

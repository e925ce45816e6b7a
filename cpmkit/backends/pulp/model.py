"""A formulation as a PuLP model, under PuLP 3 and PuLP 4, whose interfaces differ."""

import contextlib
import copy
import math
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pulp

from cpmkit.backends.pulp.solvers import configured
from cpmkit.core.arrays import Floats
from cpmkit.core.errors import BackendError, UnsupportedError
from cpmkit.core.milp import highs
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.engine import FLOAT_COST_BITS, FLOAT_LARGEST_COEFFICIENT, Engine, Verdict, scaled
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.search import LoadedModel
from cpmkit.core.milp_solver import FormulationSolver
from cpmkit.core.problem import Problem

_PULP_4 = hasattr(pulp, "LpSolveStatus")
_LARGEST_FOR_CBC_PREPROCESSING = 1000
_MOST_OFF_A_WHOLE_NUMBER = 1e-3


class PulpSolver(FormulationSolver):
    """Solves any problem from its formulation."""

    def __init__(self, problem: Problem, *, solver: Any, time_limit: float | None) -> None:
        self._solver = configured(solver)
        # A solver object has settings of its own, such as a log, so it gets every solve.
        self._relax = isinstance(solver, str)
        super().__init__(problem, time_limit=self._solver.timeLimit if time_limit is None else time_limit)

    def _load(self, formulation: Formulation) -> LoadedModel:
        if self._solver.name == "CPSAT" and not Columns.of(formulation).countable.all():
            raise UnsupportedError(
                f'PuLP\'s CPSAT takes only bounded integers, unlike {self.problem!r}. Use solver="HiGHS".'
            )
        return LoadedModel(
            formulation, partial(_PulpEngine, self._solver), FLOAT_LARGEST_COEFFICIENT, relax=self._relax
        )


def _expression(terms: Iterable[tuple[Any, float]]) -> Any:
    # Unlike lpDot, this keeps terms of zero, whose variables would otherwise be left without a value.
    return (pulp.LpAffineExpression.from_list if _PULP_4 else pulp.LpAffineExpression)(list(terms))


class _PulpEngine(Engine):
    def __init__(self, solver: Any, columns: Columns) -> None:
        self._solver = solver
        self._largest, self._integer = 0.0, columns.integer
        self._model = pulp.LpProblem("cpmkit", pulp.LpMinimize)
        # PuLP 3 ignores the bounds of a "Binary" variable, and orders variables by name.
        kinds = np.where(columns.integer, pulp.LpInteger, pulp.LpContinuous).tolist()
        self._variables = [self._model.add_variable(f"x{index:08}", cat=kind) for index, kind in enumerate(kinds)]

    def add(self, rows: Constraints) -> None:
        self._largest = np.abs(rows.matrix.data).max(initial=self._largest)
        for index, (lower, upper) in enumerate(zip(rows.lower.tolist(), rows.upper.tolist(), strict=True)):
            columns, coefficients = rows.row(index)
            total = _expression(zip([self._variables[each] for each in columns], coefficients.tolist(), strict=True))
            if lower == upper:
                self._model += total == lower
                continue
            if lower > -math.inf:
                self._model += total >= lower
            if upper < math.inf:
                self._model += total <= upper

    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Verdict:
        prices = scaled(costs, FLOAT_COST_BITS).tolist()
        if not costs.any():
            # PuLP meets an empty objective with a dummy variable that stays in the model. Any other will do here.
            prices[0] = 1.0
        self._model.setObjective(_expression(zip(self._variables, prices, strict=True)))
        for variable, low, high in zip(self._variables, lower.tolist(), upper.tolist(), strict=True):
            variable.lowBound, variable.upBound = (each if math.isfinite(each) else None for each in (low, high))
            variable.varValue = None
        self._solver.timeLimit = seconds if math.isfinite(seconds) else None
        start = time.monotonic()
        try:
            found, proven = _verdict(self._model, self._run())
        except KeyError as error:
            # PuLP 3 reads a solver's values, and then finds no word for its status, such as a limit on nodes.
            if not isinstance(self._solver, pulp.HiGHS):
                raise BackendError(f"{self._solver.name} stopped at {error}. Leave out its own limits.") from error
            found, proven = highs.has_values(self._model.solverModel), False
        except pulp.PulpError as error:
            raise BackendError(f"{self._solver.name} failed: {error}. Try another solver=.") from error
        if not found:
            if not proven and math.isinf(seconds):
                raise BackendError(
                    f"{self._solver.name} stopped without an answer. Raise its own limits, or try another solver=."
                )
            # CBC calls a model infeasible when time runs out in its preprocessing.
            return Verdict(None, proven and time.monotonic() - start < seconds)
        values = np.array([variable.varValue for variable in self._variables], dtype=np.float64)
        # Some solvers never see a column that is in no row and costs nothing.
        values = np.where(np.isnan(values), np.clip(0, lower, upper), values)
        # An option may have loosened integrality, and the rounded optimum of another problem proves nothing.
        whole = np.abs(values - np.rint(values))[self._integer].max(initial=0) < _MOST_OFF_A_WHOLE_NUMBER
        return Verdict(values, proven and bool(whole))

    def _run(self) -> Any:
        if isinstance(self._solver, pulp.COIN_CMD) and self._largest > _LARGEST_FOR_CBC_PREPROCESSING:
            # On such rows CBC's preprocessing loses solutions. Without it, CBC crashes if the bounds alone show the
            # model to be infeasible, and the usual run then says so.
            plain = copy.copy(self._solver)
            plain.options = ["preprocess off", *plain.options]
            with contextlib.suppress(pulp.PulpSolverError):
                return self._model.solve(plain)
        return self._model.solve(self._solver)


def _verdict(model: Any, outcome: Any) -> tuple[bool, bool]:
    """Return whether there are values, and whether they are proven best or proven not to exist."""
    if _PULP_4:
        infeasible = outcome.status == pulp.LpSolveStatus.Infeasible
        return outcome.has_solution and not infeasible, infeasible or outcome.status == pulp.LpSolveStatus.Optimal
    # PuLP 3's status says "Optimal" after a time-out too, and it fills in values when there are none.
    found = model.sol_status in (pulp.LpSolutionOptimal, pulp.LpSolutionIntegerFeasible)
    return found, model.sol_status == pulp.LpSolutionOptimal or outcome == pulp.LpStatusInfeasible

"""Reads a model of OR-Tools' `pywraplp`."""

from collections.abc import Mapping
from typing import Any

from ortools.linear_solver import linear_solver_pb2, pywraplp

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.problems.models.mixed_program import MixedProgram
from cpmkit.problems.models.reading import SparseRows, located


def read_pywraplp(solver: Any, variables: Mapping[Label, Any]) -> MixedProgram:
    """Copy a `pywraplp.Solver`'s model."""
    model, rows = linear_solver_pb2.MPModelProto(), SparseRows()
    solver.ExportModelToProto(model)
    if model.general_constraint:
        raise InputError("The model has indicator constraints. State them as linear ones, or in a CP-SAT model.")
    for each in model.constraint:
        rows.add(each.var_index, each.coefficient, each.lower_bound, each.upper_bound, each.name)
    columns = model.variable

    def find(variable: Any) -> int | None:
        if not isinstance(variable, pywraplp.Variable) or (place := int(variable.index())) >= len(columns):
            return None
        return place if solver.variable(place).this == variable.this else None

    return MixedProgram(
        **located(variables, find),
        **rows.arguments(len(columns)),
        names=[each.name for each in columns],
        bounds=([each.lower_bound for each in columns], [each.upper_bound for each in columns]),
        integer=[each.is_integer for each in columns],
        objective=[each.objective_coefficient for each in columns],
        constant=model.objective_offset,
        maximise=model.maximize,
        title=model.name,
    )

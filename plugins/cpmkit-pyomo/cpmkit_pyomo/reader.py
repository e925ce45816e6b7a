"""A Pyomo model as a `MixedProgram`."""

from typing import Any

import pyomo.environ as pyo
from pyomo.common.collections import ComponentMap
from pyomo.repn import generate_standard_repn
from scipy.sparse import coo_array

import cpmkit as ck

# An active component of any other kind, such as a disjunction, constrains the model in a way that would be lost.
_UNDERSTOOD = (pyo.Block, pyo.Constraint, pyo.Objective, pyo.Var, pyo.Param, pyo.Expression, pyo.Suffix)
_HARMLESS = (pyo.Set, pyo.SetOf, pyo.RangeSet, pyo.BuildAction, pyo.BuildCheck)


def read(model: Any, variables: dict[Any, Any]) -> ck.MixedProgram:
    """Copy the active part of a model, with its parameters at their present values."""
    if not model.is_constructed():
        raise ck.InputError(f"The model {model.name!r} is abstract. Pass what its create_instance() returns.")
    for component in model.component_objects(active=True):
        if component.ctype not in _UNDERSTOOD + _HARMLESS:
            raise ck.InputError(
                f"{component.name!r} is a {component.ctype.__name__}, and only linear constraints can be read. "
                "Apply the Pyomo transformation that makes it linear."
            )
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) > 1:
        raise ck.InputError(f"The model has {len(objectives)} active objectives. Deactivate all but one.")
    places = ComponentMap((each, place) for place, each in enumerate(model.component_data_objects(pyo.Var)))
    for label, variable in variables.items():
        if not getattr(variable, "is_variable_type", bool)() or variable not in places:
            raise ck.InputError(f"'{variable}', given for {label!r}, is not a variable of this model. Give its own.")

    constraints = list(model.component_data_objects(pyo.Constraint, active=True))
    rows = [_linear(each.name, each.body, places) for each in constraints]
    known, constant = _linear(objectives[0].name, objectives[0].expr, places) if objectives else ({}, 0.0)
    cells = [(row, column, each) for row, (terms, _) in enumerate(rows) for column, each in terms.items()]
    at_rows, at_columns, coefficients = ([cell[part] for cell in cells] for part in range(3))
    lower, upper, integer = zip(*map(_domain, places), strict=True)
    return ck.MixedProgram(
        coo_array((coefficients, (at_rows, at_columns)), shape=(len(rows), len(places)), dtype=float),
        [None if each.lb is None else each.lb - row[1] for each, row in zip(constraints, rows, strict=True)],
        [None if each.ub is None else each.ub - row[1] for each, row in zip(constraints, rows, strict=True)],
        learnt=[places[each] for each in variables.values()],
        labels=list(variables),
        names=[each.name for each in places],
        bounds=(lower, upper),
        integer=integer,
        objective=[known.get(column, 0.0) for column in range(len(places))],
        constant=constant,
        maximise=bool(objectives) and objectives[0].sense == pyo.maximize,
        title=model.name,
        row_names=[each.name for each in constraints],
    )


def _linear(name: str, expression: Any, places: Any) -> tuple[dict[int, float], float]:
    """Return the coefficients by column, and the constant. A variable from outside the block gets a new column."""
    form = generate_standard_repn(expression, quadratic=False)
    if not form.is_linear():
        raise ck.InputError(f"{name!r} is not linear. Restate it with helper variables.")
    columns = [places.setdefault(each, len(places)) for each in form.linear_vars]
    return dict(zip(columns, map(float, form.linear_coefs), strict=True)), float(form.constant)


def _domain(variable: Any) -> tuple[float | None, float | None, bool]:
    if variable.fixed:
        return variable.value, variable.value, variable.is_integer()
    if not (variable.is_integer() or variable.is_continuous()):
        raise ck.InputError(f"The domain of {variable.name!r} has gaps. State it with binary variables.")
    return variable.lb, variable.ub, variable.is_integer()

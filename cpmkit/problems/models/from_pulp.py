"""Reads a model of PuLP 3 or PuLP 4."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pulp

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.problems.models.mixed_program import MixedProgram
from cpmkit.problems.models.reading import SparseRows, located


def read_pulp(model: Any, variables: Mapping[Label, Any]) -> MixedProgram:
    """Copy an `LpProblem`."""
    if model.has_sos() if hasattr(model, "has_sos") else model.sos1 or model.sos2:
        raise InputError(f"The model {model.name!r} has special ordered sets. State them with binary variables.")
    columns = list(model.variables())
    # Comparing variables makes a constraint, so they are known by their hashes, which are distinct within a model.
    places, rows = {hash(each): place for place, each in enumerate(columns)}, SparseRows()
    for each in model.constraints():
        terms = list(each.items())
        at = [places[hash(variable)] for variable, _ in terms]
        rows.add(at, [coefficient for _, coefficient in terms], each.getLb(), each.getUb(), each.name)
    objective, known = np.zeros(len(columns)), model.objective
    for variable, coefficient in () if known is None else known.items():
        objective[places[hash(variable)]] += coefficient

    def find(variable: Any) -> int | None:
        if not isinstance(variable, pulp.LpVariable) or (place := places.get(hash(variable))) is None:
            return None
        try:
            # PuLP 4 numbers the variables of every model from 0, but refuses to mix two models.
            _ = variable is columns[place] or 1 * variable + 1 * columns[place]
        except (pulp.PulpError, ValueError):
            return None
        return place

    return MixedProgram(
        **located(variables, find),
        **rows.arguments(len(columns)),
        names=[each.name for each in columns],
        bounds=([each.lowBound for each in columns], [each.upBound for each in columns]),
        integer=[each.cat != pulp.LpContinuous for each in columns],
        objective=objective,
        constant=0 if known is None else known.constant,
        maximise=model.sense == pulp.LpMaximize,
        title=model.name,
    )

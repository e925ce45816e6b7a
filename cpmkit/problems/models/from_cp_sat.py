"""Reads a CP-SAT model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.problems.models.cp_sat_program import CpSatProgram
from cpmkit.problems.models.mixed_program import MixedProgram
from cpmkit.problems.models.reading import SparseRows, located

# A model with larger numbers stays with CP-SAT, which alone keeps them exact.
_LARGEST = 10**9
_NO_BOUND = 2**62
# How many of its literals each kind of constraint wants true.
_COUNTS = {"bool_or": (1, None), "at_most_one": (None, 1), "exactly_one": (1, 1)}


def read_cp_sat(model: Any, variables: Mapping[Label, Any]) -> MixedProgram:
    """Copy a `CpModel`. One that is linear throughout can then go to any MILP solver."""
    if fault := model.validate():
        raise InputError(f"CP-SAT finds the model invalid: {fault[:300]}")
    proto, rows = model.clone().proto, SparseRows()
    domains = [list(each.domain) for each in proto.variables]
    linear = [_add_rows(rows, each) for each in proto.constraints]
    plain = not len(proto.assumptions) and all(len(each) == 2 and max(map(abs, each)) < _LARGEST for each in domains)

    def find(variable: Any) -> int | None:
        ours = isinstance(variable, cp_model.IntVar) and variable.model_proto is model.proto
        return int(variable.index) if ours else None

    arguments = located(variables, find) | rows.arguments(len(domains)) | _taken_objective(proto)
    arguments |= {
        "names": [each.name for each in proto.variables],
        "bounds": ([each[0] for each in domains], [each[-1] for each in domains]),
        "title": proto.name,
    }
    return MixedProgram(**arguments) if plain and all(linear) else CpSatProgram(str(proto), **arguments)


def _taken_objective(proto: Any) -> dict[str, Any]:
    """Remove the objective from the model, and return it as `MixedProgram` takes it."""
    if proto.has_floating_point_objective():
        stated, factor, maximise = proto.floating_point_objective, 1.0, proto.floating_point_objective.maximize
    else:
        stated, factor = proto.objective, proto.objective.scaling_factor or 1.0
        maximise = factor < 0
    objective, constant = np.zeros(len(proto.variables)), factor * stated.offset
    for reference, coefficient in zip(stated.vars, stated.coeffs, strict=True):
        objective[max(reference, ~reference)] += factor * (coefficient if reference >= 0 else -coefficient)
    proto.clear_objective()
    proto.clear_floating_point_objective()
    return {"objective": objective, "constant": constant, "maximise": maximise}


def _add_rows(rows: SparseRows, constraint: Any) -> bool:
    """Add the rows that a constraint implies, and return whether they say all that it does."""
    if len(constraint.enforcement_literal):
        return False
    if constraint.has_linear():
        columns, coefficients, domain = map(
            list, (constraint.linear.vars, constraint.linear.coeffs, constraint.linear.domain)
        )
        ends = [None if abs(each) >= _NO_BOUND else each for each in domain]
        if not domain or min(columns, default=0) < 0 or any(abs(each or 0) >= _LARGEST for each in coefficients + ends):
            return False
        rows.add(columns, coefficients, ends[0], ends[-1], constraint.name)
        return len(domain) == 2
    for kind, (least, most) in _COUNTS.items():
        if getattr(constraint, f"has_{kind}")():
            _add_count(rows, list(getattr(constraint, kind).literals), least, most, constraint.name)
            return True
    if constraint.has_circuit():
        exits = defaultdict(list)
        for tail, literal in zip(constraint.circuit.tails, constraint.circuit.literals, strict=True):
            exits[tail].append(literal)
        for literals in exits.values():
            _add_count(rows, literals, 1, 1, constraint.name)
    return False


def _add_count(rows: SparseRows, literals: Sequence[int], least: int | None, most: int | None, name: str) -> None:
    """Bound how many literals are true. A negated one, written `~column`, counts `1 - x`."""
    negated = sum(each < 0 for each in literals)
    lower, upper = (None if bound is None else bound - negated for bound in (least, most))
    rows.add([max(each, ~each) for each in literals], [-1 if each < 0 else 1 for each in literals], lower, upper, name)

"""`from_model`: hands a user's model to the first plugin that can read it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.core.labels import as_label
from cpmkit.core.problem import Problem, check_problem
from cpmkit.registry.catalogue import broken_plugins, plugins


def from_model(model: Any, variables: Any) -> Problem:
    """Return the problem of choosing these variables' values within a model. The model is copied, and not changed.

    Its objective is the known part of the payoff, in the outcomes' units and in its own sense. Leave out of it what
    is to be learnt. For the other variables' values, call `complete` on the [`MixedProgram`][cpmkit.MixedProgram].

    Args:
        model: A PuLP `LpProblem`, a CP-SAT `CpModel`, a `pywraplp.Solver`, or a kind that a plugin reads.
        variables: The binary variables whose outcomes are to be learnt: a mapping from labels, or a list, which is
            labelled by the variables' names, or by position if those repeat. Nested ones are labelled by tuples.

    Examples:
        >>> import pulp
        >>> import cpmkit as ck
        >>> model = pulp.LpProblem("lunch")
        >>> serves = {dish: model.add_variable(dish, cat="Binary") for dish in ("soup", "pie")}
        >>> model += pulp.lpSum(serves.values()) == 1
        >>> model += 3 * serves["soup"]
        >>> ck.make_oracle(ck.from_model(model, serves)).argmin({"soup": 1, "pie": 5}).cost
        4.0
    """
    labelled = _labelled(variables)
    for plugin in plugins():
        if (problem := plugin.from_model(model, labelled)) is not None:
            return check_problem(problem)
    raise InputError(
        f"from_model cannot read a {type(model).__name__}. It takes a PuLP LpProblem, a CP-SAT CpModel or a "
        "pywraplp.Solver, and with cpmkit-pyomo a Pyomo model. For any other, write an MPS file and use read_mps, or "
        f"use from_function.{broken_plugins('problem')}"
    )


def _labelled(variables: Any) -> dict[Label, Any]:
    if (members := _members(variables)) is None:
        raise InputError(f"variables must be a list of variables or a mapping from labels, not {variables!r:.60}.")
    pairs = list(_flattened(members))
    if not pairs:
        raise InputError("variables is empty. Give the binary variables whose outcomes are to be learnt.")
    if not hasattr(variables, "items") and not any(isinstance(label, tuple) for label, _ in pairs):
        names = [name() if callable(name := getattr(each, "name", "")) else name for _, each in pairs]
        if all(names) and len(set(names)) == len(names):
            return {name: each for name, (_, each) in zip(names, pairs, strict=True)}
    if len(labelled := dict(pairs)) < len(pairs):
        raise InputError("variables has one label more than once. Give each variable its own.")
    return labelled


def _members(given: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return a collection's keys or positions with their members, or None for anything else."""
    # PuLP's expressions are mappings too.
    if hasattr(given, "items") and not hasattr(given, "constant"):
        return list(given.items())
    ordered = isinstance(given, Iterable) and not isinstance(given, str | Mapping | set | frozenset)
    return enumerate(given) if ordered and not hasattr(given, "constant") else None


def _flattened(members: Iterable[tuple[Any, Any]], path: tuple[Any, ...] = ()) -> Iterator[tuple[Label, Any]]:
    for key, each in members:
        if isinstance(each, dict | list | tuple | np.ndarray) and (inner := _members(each)) is not None:
            yield from _flattened(inner, (*path, key))
        else:
            yield as_label((*path, key) if path else key), each

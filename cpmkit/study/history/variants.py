"""A past round's own problem, restated for the elements that a study has now."""

from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import InputError
from cpmkit.core.problem import Problem, same_labels
from cpmkit.core.situation import Variant

# The arguments of a matching that have a number for each member of a side.
_SIDES = {"demand": "left", "capacity": "right"}


def restated(variant: Variant, then: Problem, now: Problem, places: Indices) -> Problem:
    """Return `now` with the changes that a round made to `then`, whose elements now have these places, or -1.

    A newcomer has its usual numbers, and adds nothing to a limit that was the round's own.
    """
    if same_labels(then.labels, now.labels):
        return variant.problem
    usual, arguments = now.constructor_arguments(), then.constructor_arguments()
    changes = {name: each for name, each in variant.changes.items() if name in arguments}
    for name, value in changes.items():
        if (side := _SIDES.get(name)) and hasattr(now, side):
            before, after = getattr(then, side), getattr(now, side)
            moves = np.array([-1 if (place := after.find(each)) is None else place for each in before])
            changes[name] = _moved(value, moves, usual[name], len(after)).tolist() if np.ndim(value) else value
        elif hasattr(value, "shape") and np.ndim(value) and np.shape(usual.get(name, 0))[-1:] == (now.dim,):
            changes[name] = _moved(value, places, usual[name], now.dim)
        elif name == "actions":
            changes[name] = [places[each].tolist() for each in map(list, value) if (places[each] >= 0).all()]
    own_limits = [
        [_moved(row, places, 0.0, now.dim), most]
        for row, most in variant.problem.sum_limits_state()[len(then.sum_limits) :]
    ]
    return (now.replace(**changes) if changes else now).with_sum_limits(now.sum_limits_state() + own_limits)


def _moved(values: Any, places: Indices, usual: Any, size: int) -> Any:
    """Move the last axis of an array to these places."""
    values, usual = _dense(values), _dense(usual)
    if values.shape[-1] != len(places):
        raise InputError("Its own problem cannot be restated for the present elements.")
    shape = (*values.shape[:-1], size)
    moved = np.zeros(shape, np.result_type(values, usual))
    moved += usual if usual.shape in ((), shape) else 0
    moved[..., places[places >= 0]] = values[..., places >= 0]
    return moved


def _dense(values: Any) -> Any:
    return values.toarray() if hasattr(values, "toarray") else np.asarray(values)

"""A problem's constructor arguments: their names, and how their values are copied and compared."""

import inspect
from datetime import date
from typing import Any

import numpy as np

from cpmkit.core.errors import InputError


def keywords_of(kind: type, root: type) -> tuple[str, ...]:
    """Return the constructor's keywords, and those that its `**keywords` pass on to base classes below `root`.

    A `**keywords` that no such class explains is listed as it is written.
    """
    names: list[str] = []
    rest = None
    for constructor in (vars(each)["__init__"] for each in kind.__mro__ if "__init__" in vars(each)):
        if constructor is vars(root)["__init__"] and names:
            break
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        names += [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        if not (rest := next((f"**{each.name}" for each in parameters if each.kind is each.VAR_KEYWORD), None)):
            break
    return tuple(dict.fromkeys([*names, rest] if rest else names))


def plain_copy(value: Any, name: str) -> Any:
    """Return a copy of plain data, and refuse anything else."""
    if value is None or isinstance(value, str | int | float | bytes | date | range):
        return value
    if isinstance(value, dict):
        return {plain_copy(key, name): plain_copy(each, name) for key, each in value.items()}
    for kind in (list, tuple, set, frozenset):
        if isinstance(value, kind):
            return kind(plain_copy(each, name) for each in value)
    if (isinstance(value, np.ndarray | np.generic) or _is_sparse(value)) and value.dtype.kind in "biuf":
        return value.copy()
    raise InputError(
        f"{name} cannot be stored, since it holds a {type(value).__name__}. "
        "Keep it as numbers, strings, arrays of numbers, or lists, tuples and dicts of these."
    )


def same(one: Any, other: Any) -> bool:
    """Return whether two arguments are surely equal."""
    if one is other:
        return True
    if isinstance(one, np.ndarray) or isinstance(other, np.ndarray):
        return type(one) is type(other) and np.array_equal(one, other, equal_nan=one.dtype == other.dtype == float)
    if _is_sparse(one) or _is_sparse(other):
        return type(one) is type(other) and one.shape == other.shape and not (one != other).nnz
    if isinstance(one, dict) and isinstance(other, dict):
        # The order of keys may be what numbers the elements.
        return list(one) == list(other) and all(map(same, one.values(), other.values()))
    if isinstance(one, list | tuple) and type(one) is type(other) and not _hashes(one):
        return len(one) == len(other) and all(map(same, one, other))
    try:
        return bool(one == other)
    except ValueError:
        # A table compares cell by cell, and has no truth value.
        return False


def _hashes(values: list[Any] | tuple[Any, ...]) -> bool:
    """Return whether these hold no array at any depth, and so can be compared in one step."""
    try:
        hash(tuple(values))
    except TypeError:
        return False
    return True


def _is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")

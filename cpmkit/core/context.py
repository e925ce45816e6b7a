"""What is known of a round before it is played, in checked form."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from cpmkit.core.arrays import Floats, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, column_names, frame_rows, keyed, series_cells
from cpmkit.core.limits import MAX_CONTEXT_COLUMNS, check_size

# A vector, or fields by name: a float is a quantity, and a string a category.
Context: TypeAlias = Floats | dict[str, float | str]

# Beyond this, sums of squares leave the range of floats.
_LARGEST = 1e100
_FLOAT = np.dtype(np.float64)


def as_context(given: Any) -> Context | None:
    """Return a checked copy, without the fields that are None. An empty context is none at all."""
    if given is None:
        return None
    plain = type(given) is np.ndarray and given.dtype is _FLOAT and given.ndim == 1
    # One product finds NaN, infinity and huge values alike.
    if plain and len(given) <= MAX_CONTEXT_COLUMNS and np.vdot(given, given) <= _LARGEST**2:
        return given.copy() if len(given) else None
    if isinstance(given, Mapping):
        return _fields(given)
    if hasattr(given, "iterrows") and 1 in given.shape:
        by_name = len(given) == 1 and column_names(given)
        return as_context(frame_rows(given)[0] if by_name else given.squeeze(axis=int(given.shape[1] == 1)))
    if type(given) is not np.ndarray and isinstance(found := keyed(given), Keyed):
        if not all(isinstance(key, str) for key in found.keys):
            return as_context(found.values)
        if len(set(found.keys)) < len(found.keys):
            raise InputError("context names a field twice. Give each field a name of its own.")
        return _fields(dict(zip(found.keys, series_cells(given), strict=True)))
    if isinstance(given, str | Real):
        raise InputError(f"context must be a vector or a mapping. Give {given!r} a name: {{'kind': {given!r}}}.")
    vector = as_floats(given, "context", shape=(None,))
    _check_width(len(vector))
    if np.abs(vector).max(initial=0) > _LARGEST:
        raise InputError(f"context holds a number above {_LARGEST:g}. Check its units.")
    return vector.copy() if len(vector) else None


def with_kinds(kinds: dict[str | None, str], context: Context | None) -> dict[str | None, str]:
    """Add what a context and each of its fields are to what earlier ones were, refusing one that differs."""
    if context is None:
        return kinds
    own: dict[str | None, str] = {None: f"a vector of {len(context)}"}
    if isinstance(context, dict):
        own = {name: "a category" if isinstance(each, str) else "a number" for name, each in context.items()}
        own[None] = "a mapping"
    for name, kind in own.items():
        if (earlier := kinds.get(name, kind)) != kind:
            place = "context" if name is None else f"context[{name!r}]"
            raise InputError(f"{place} is {kind}, but was {earlier} before. Keep to one of the two.")
    return kinds | own


def _fields(given: Mapping[Any, Any]) -> Context | None:
    _check_width(len(given))
    fields: dict[str, float | str] = {}
    for name, value in given.items():
        if not isinstance(name, str):
            raise InputError(f"context's fields need names that are strings, not {name!r}.")
        if isinstance(value, str):
            fields[name] = str(value)
        elif isinstance(value, Real | np.bool_ | Decimal) and _is_usable(value):
            fields[name] = float(value)
        elif value is not None:
            raise InputError(
                f"context[{name!r}] is {value!r:.40}. Give a finite number for a quantity, a string for a category, "
                "or None if it is not known."
            )
    return fields or None


def _is_usable(number: Any) -> bool:
    if isinstance(number, np.timedelta64):
        return False
    # A huge integer does not fit a float, and the limit does not fit a narrow one.
    return bool(abs(number if isinstance(number, int) else float(number)) <= _LARGEST)


def _check_width(count: int) -> None:
    cure = "Keep the most useful ones, or their leading principal components."
    check_size(count, MAX_CONTEXT_COLUMNS, "values in a context", cure)

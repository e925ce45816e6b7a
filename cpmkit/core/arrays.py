"""Array types, and the checks that turn users' numbers into them."""

from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmkit.core.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Label: TypeAlias = Hashable
Seed: TypeAlias = int | np.random.SeedSequence | np.random.Generator | None

# Shared and never written to. It stays writable because numba compiles anew for read-only arrays.
NO_INDICES: Indices = np.empty(0, dtype=np.int64)
_FEW = 50


def as_floats(values: ArrayLike, name: str, *, shape: tuple[int | None, ...] | None = None) -> Floats:
    """Return finite, contiguous floats, without a copy where none is needed. `None` in `shape` is any length."""
    try:
        given = np.asarray(values)
        if given.dtype.kind not in "fiubO":
            raise TypeError(f"got {given.dtype.name}")
        array = np.asarray(given, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error}).") from None
    if shape is not None and array.shape != shape and not _fits(array.shape, shape):
        wanted = str(shape).replace("None", "any")
        raise InputError(f"{name} must have shape {wanted}, but has shape {array.shape}.")
    finite = np.isfinite(array)
    if np.count_nonzero(finite) != array.size:
        where = tuple(np.argwhere(np.atleast_1d(~finite))[0].tolist())
        place = f"{name}{list(where)}" if array.ndim else name
        raise InputError(f"{place} is {np.atleast_1d(array)[where]}. Every value must be a finite number.")
    return array


def _fits(actual: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(actual) == len(wanted) and all(w in (None, a) for a, w in zip(actual, wanted, strict=True))


def as_indices(values: Any, dim: int, name: str) -> Indices:
    """Return the element indices in a new array, in the order given."""
    if isinstance(values, tuple) and not values:
        return NO_INDICES
    try:
        array = values if isinstance(values, np.ndarray) else np.array(list(values))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a list of element indices, not {values!r}.") from None
    if array.size == 0:
        return NO_INDICES
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"{name} must be a list of element indices. Turn labels into indices with index(labels).")
    if array[array.argmin()] < 0 or array[array.argmax()] >= dim:
        wrong = array[(array < 0) | (array >= dim)][0]
        raise InputError(f"{name} holds index {wrong}, but the elements are numbered 0 to {dim - 1}.")
    return array.astype(np.int64)


def distinct(indices: Indices) -> Indices:
    """Return `np.unique(indices)`, which is slow for the few that a round has."""
    return np.unique(indices) if len(indices) > _FEW else np.array(sorted(set(indices.tolist())), dtype=np.int64)


def overlap(some: Indices, others: Indices) -> bool:
    """Return whether any index is among both."""
    return not set(some.tolist()).isdisjoint(others.tolist())


def as_count(value: object, name: str, *, least: int = 1) -> int:
    """Return a whole number of at least `least`. A float such as 1e5 counts as one."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and not isinstance(value, bool) and (count := int(value)) >= least:  # type: ignore[call-overload]
        return int(count)
    raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def as_positive(value: object, name: str) -> float:
    """Return a finite number above zero."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf:
        return float(value)
    raise InputError(f"{name} must be a number above zero, not {value!r}.")


def as_confidence(confidence: object) -> float:
    """Return a number between 0 and 1."""
    if (level := as_positive(confidence, "confidence")) >= 1:
        raise InputError(f"confidence must be below 1, such as 0.95, not {confidence!r}.")
    return level


def as_within(value: object, most: float, demand: str) -> float:
    """Return a number from 0 to `most`. `demand` is the sentence that a refusal ends with ", not ..."."""
    # A huge integer does not fit a float, and `most` may not fit a narrow one.
    if (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and 0 <= (value if isinstance(value, int) else float(value)) <= most
    ):
        return float(value)
    raise InputError(f"{demand}, not {value!r:.40}.")


def as_option(value: object, name: str, options: tuple[str, ...]) -> str:
    """Return `value`, which must be one of `options`."""
    if isinstance(value, str) and value in options:
        return value
    raise InputError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}.")


def as_generator(seed: Seed) -> np.random.Generator:
    """Return a random stream of the caller's own: a generator that is passed in is spawned from, not shared."""
    if isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed.spawn(1)[0].integers(2**63, size=2))
    if isinstance(seed, np.random.RandomState | np.random.BitGenerator):
        # A stream of any other algorithm could not be restored from a saved state.
        return np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=2))
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number of at least 0, or None, not {seed!r}.") from None

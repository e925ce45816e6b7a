"""Checks on the numbers that rules are given."""

import math
from numbers import Real

from cpmkit.core.errors import InputError


def as_amount(value: object, name: str, *, most: float = 1e100) -> float:
    """Return a finite number from 0 to `most`."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= value <= most:  # type: ignore[operator]
        return float(value)
    wanted = "that is not negative" if math.log10(most) > 15 else f"from 0 to {most:g}"
    raise InputError(f"{name} must be a finite number {wanted}, not {value!r:.40}.")

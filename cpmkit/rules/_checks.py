"""Checks on the numbers that rules are given."""

import math

from cpmkit.core.arrays import as_within


def as_amount(value: object, name: str, *, most: float = 1e100) -> float:
    """Return a finite number from 0 to `most`."""
    wanted = "that is not negative" if math.log10(most) > 15 else f"from 0 to {most:g}"
    return as_within(value, most, f"{name} must be a finite number {wanted}")

"""Whether outcomes are rewards or losses, and their range."""

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, as_floats, as_option
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, as_given, by_label, keyed
from cpmkit.core.labels import Labels
from cpmkit.core.state import Described

# Learners take powers of the range, which must not overflow.
_LARGEST_BOUND = 1e50


class Outcomes(Described):
    """The sense and range of each element's outcome: `Rewards` or `Losses`.

    Args:
        low: The smallest outcome: one number, or one per element, in the problem's order or by label.
        high: The largest, likewise. Ranges that differ between elements tell learners how their scales compare.
        out_of_range: `"raise"` refuses an observation outside the range; `"accept"` takes it, for jams and
            Gaussian noise. NaN and infinity are always refused.
    """

    sign: ClassVar[float]
    """Multiplying an outcome by this gives a loss."""

    keyed_bounds: tuple[Any, Any] | None = None

    def __init__(self, low: ArrayLike = 0, high: ArrayLike = 1, *, out_of_range: str = "raise") -> None:
        self.low, self.high = _as_bound(low, "low"), _as_bound(high, "high")
        self.out_of_range = as_option(out_of_range, "out_of_range", ("raise", "accept"))
        if np.ndim(self.low) and np.ndim(self.high) and np.shape(self.low) != np.shape(self.high):
            raise InputError(f"low has {np.size(self.low)} values and high {np.size(self.high)}. Give one per element.")
        if any(isinstance(keyed(each), Keyed) for each in (low, high)):
            self.keyed_bounds = copy.deepcopy((keyed(low), keyed(high)))
        # Which low goes with which high may not be known before the problem is.
        if self.keyed_bounds is None or not (np.ndim(self.low) and np.ndim(self.high)):
            _check_widths(self)

    def ordered_by(self, labels: Labels) -> Self:
        """Return these outcomes with their ranges in the order of `labels`."""
        if self.keyed_bounds is None:
            return self
        ordered = copy.copy(self)
        ordered.low, ordered.high = (
            _as_bound(by_label(each, labels, name), name)
            for each, name in zip(self.keyed_bounds, ("low", "high"), strict=True)
        )
        del ordered.keyed_bounds
        ordered.bounds(len(labels))
        _check_widths(ordered)
        return ordered

    @property
    def never_gains(self) -> bool:
        """Whether no outcome, as a loss, is below zero."""
        return bool(np.min(self.low) >= 0 if self.sign > 0 else np.max(self.high) <= 0)

    def bounds(self, dim: int) -> tuple[Floats, Floats]:
        """Return `low` and `high` with one value per element."""
        for bound in (self.low, self.high):
            if np.ndim(bound) and np.size(bound) != dim:
                raise InputError(
                    f"{type(self).__name__} gives ranges for {np.size(bound)} elements, but the problem has {dim}. "
                    "Give one value per element, or a single number."
                )
        return np.full(dim, self.low), np.full(dim, self.high)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and isinstance(other, Outcomes)
            and np.array_equal(self.low, other.low)
            and np.array_equal(self.high, other.high)
            and self.out_of_range == other.out_of_range
            and _keys(self) == _keys(other)
        )

    def __hash__(self) -> int:
        return hash((self.sign, self.out_of_range))

    def __repr__(self) -> str:
        low, high = (f"<{np.size(b)} values>" if np.ndim(b) else f"{b:g}" for b in (self.low, self.high))
        accept = ', out_of_range="accept"' if self.out_of_range == "accept" else ""
        return f"{type(self).__name__}({low}, {high}{accept})"


class Rewards(Outcomes):
    """Outcomes of which more is better."""

    sign = -1.0


class Losses(Outcomes):
    """Outcomes of which less is better."""

    sign = 1.0


def _keys(outcomes: Outcomes) -> list[Any]:
    return [
        list(each.keys)
        for each in outcomes.keyed_bounds or ()
        if isinstance(each, Keyed) and each.keys != range(len(each.keys))
    ]


def _as_bound(value: ArrayLike, name: str) -> float | Floats:
    bound = as_floats(as_given(value, name), name).copy()
    if bound.ndim > 1 or bound.size == 0:
        raise InputError(
            f"{name} must be one number, or a flat list with one per element, but has shape {bound.shape}."
        )
    if np.abs(bound).max() > _LARGEST_BOUND:
        raise InputError(
            f"{name} must lie within ±{_LARGEST_BOUND:g}. If outcomes have no bound, give their usual range and "
            'out_of_range="accept".'
        )
    bound.flags.writeable = False
    return bound if bound.ndim else float(bound)


def _check_widths(outcomes: Outcomes) -> None:
    widths = np.atleast_1d(outcomes.high - outcomes.low)
    if widths.min() < 0:
        where = f" for element {widths.argmin()}" if len(widths) > 1 else ""
        raise InputError(f"low is above high{where}. Give the smallest outcome first.")
    if widths.max() == 0:
        raise InputError("low equals high, so there is nothing to learn. Widen the range.")

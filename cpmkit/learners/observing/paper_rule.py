"""Line 8 of GCB's Algorithm 1, which both the learner and its bounds need."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TypeAlias

from cpmkit.core.arrays import as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.observers import ObserverSet
from cpmkit.core.oracle import OracleSpec

NEVER = 2**62

# f(t) itself, or the a and b of a ln t + b.
Frequency: TypeAlias = Callable[[int], float] | Sequence[float]


def as_frequency(given: Frequency) -> Frequency:
    """Return a function that is finite, not negative and never falls where it is tried, or a pair that gives one."""
    if not callable(given):
        pair = as_floats(given, "frequency")
        if pair.shape != (2,) or pair.min() < 0 or not pair.any():
            raise InputError(
                f"frequency must be a function of the round, or the pair (a, b) of a ln t + b, not {given!r}. "
                "Neither may be negative, and one must be above zero."
            )
        return tuple(pair.tolist())
    least = 0.0
    for rounds in (1, 2, 10, 10**3, 10**6, 10**9):
        value = given(rounds)
        if not isinstance(value, Real) or not least <= float(value) < math.inf:
            raise InputError(f"frequency({rounds}) is {value!r}. It must be a finite number from 0 that never falls.")
        least = float(value)
    return given


class PaperRule:
    """Decides whether to exploit. The theorems have α = 24L²β² and f(t) = ln t + 2 ln|X|."""

    def __init__(
        self, oracle: OracleSpec, observers: ObserverSet, alpha: float | None = None, frequency: Frequency | None = None
    ) -> None:
        self._alpha = 24 * (oracle.lipschitz * observers.beta) ** 2 if alpha is None else alpha
        self._frequency = (1, 2 * oracle.log_count) if frequency is None else frequency

    def frequency(self, rounds: int) -> float:
        """Return f(t)."""
        if callable(self._frequency):
            return self._frequency(rounds)
        slope, offset = self._frequency
        return slope * math.log(rounds) + offset

    def exploits(self, rounds: int, passes: float, gap: float) -> bool:
        """Return whether the gap is beyond doubt, or exploration has had its share. More rounds never make it true."""
        frequency = self.frequency(rounds)
        return bool(gap > math.sqrt(self._alpha * frequency / passes) or passes > rounds ** (2 / 3) * frequency)


def first_round(holds: Callable[[int], bool], start: int) -> int:
    """Return the least number from `start` for which a condition holds that, once true, stays true; or `NEVER`."""
    step = 1
    while not holds(start + step - 1):
        start, step = start + step, 2 * step
        if start >= NEVER:
            return NEVER
    return start + bisect_left(range(start, start + step - 1), True, key=holds)

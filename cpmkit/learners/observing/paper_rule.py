"""Line 8 of GCB's Algorithm 1, which both the learner and its bounds need."""

import math
from collections.abc import Callable

from cpmkit.core.oracle import OracleSpec

NEVER = 2**62


class PaperRule:
    """Decides whether to exploit. `alpha` defaults to the theorems' 24L²β²."""

    def __init__(self, oracle: OracleSpec, alpha: float | None = None) -> None:
        self._alpha = 24 * (oracle.lipschitz * oracle.observer_set().beta) ** 2 if alpha is None else alpha
        self._log_count = oracle.log_count

    def frequency(self, rounds: int) -> float:
        """Return f(t) = ln t + 2 ln|X|."""
        return math.log(rounds) + 2 * self._log_count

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
    last = start + step - 1
    while start < last:
        middle = (start + last) // 2
        start, last = (start, middle) if holds(middle) else (middle + 1, last)
    return start

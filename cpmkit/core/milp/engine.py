"""What `Search` asks of a MILP solver."""

import math
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.milp.constraints import Constraints

# Solvers in floating point lose near ties unless the costs are large beside their absolute tolerances.
FLOAT_COST_BITS = 20
FLOAT_LARGEST_COEFFICIENT = 1e6


@dataclass(frozen=True, eq=False)
class Verdict:
    """The values of all columns, if any were found, and whether the solver proved them optimal or that none exist."""

    values: Floats | None
    proven: bool


class Engine(ABC):
    """One solver's model of some columns and rows. A solve leaves nothing behind that could sway the next."""

    @abstractmethod
    def add(self, rows: Constraints) -> None:
        """Add rows for good."""

    @abstractmethod
    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Verdict:
        """Minimise within these column bounds. `costs` has any scale, and `seconds` may be infinite."""


def extremes(values: Floats) -> tuple[float, float]:
    """Return the least value and the greatest, in a third of the time that `min` and `max` take on a short array."""
    return values.item(values.argmin()), values.item(values.argmax())


def scaled(costs: Floats, bits: int) -> Floats:
    """Multiply by the power of two, which keeps ties, that brings the largest magnitude just under `2 ** bits`."""
    least, greatest = extremes(costs)
    shift = bits - math.frexp(max(greatest, -least))[1]
    return costs * 2.0**shift if shift < sys.float_info.max_exp else np.ldexp(costs, shift)

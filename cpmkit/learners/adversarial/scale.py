"""Where the values seen so far lie, and how far they spread. The default tunings use this for the declared range."""

import math

from cpmkit.core.arrays import Floats
from cpmkit.core.state import Format, Stateful

# A spread below this share of the level is rounding error.
_ROUNDING = 1e-12


class Scale(Stateful):
    """Statistics of the values seen, each divided by its element's range relative to the widest.

    Attributes:
        level: Their mean.
        least: The smallest.
        most: The largest.
        weight: The sum of their relative ranges: zero until a value comes.
    """

    _format = Format(
        "scale", {name: name for name in ("level", "least", "most", "weight", "squares", "squared_weight")}
    )

    def __init__(self) -> None:
        self.level = self.least = self.most = self.weight = self.squares = self.squared_weight = 0.0

    @property
    def spread(self) -> float:
        """Return their root mean square distance from the level, or from zero where `add` was given the losses."""
        spread = math.sqrt(self.squares / self.squared_weight) if self.weight else 0.0
        return spread if spread > _ROUNDING * abs(self.level) else 0.0

    def add(self, excess: Floats, ranges: Floats, losses: Floats | None) -> None:
        """Count these values, whose elements have these relative ranges."""
        relative, weight = excess / ranges, float(ranges.sum())
        if not self.weight:
            self.least = self.most = float(relative[0])
        self.cover(float(relative.min()), float(relative.max()))
        self.weight += weight
        self.level += (float(excess.sum()) - self.level * weight) / self.weight
        distances = excess - self.level * ranges if losses is None else losses
        self.squares += float(distances @ distances)
        self.squared_weight += float(ranges @ ranges)

    def cover(self, least: float, most: float) -> None:
        """Widen the range of values to hold these."""
        self.least, self.most = min(self.least, least), max(self.most, most)

    def converted(self, factor: float, shift: float) -> "Scale":
        """Return the statistics of the same values, multiplied and then shifted."""
        other = Scale()
        other.level, other.least, other.most = (factor * each + shift for each in (self.level, self.least, self.most))
        other.weight, other.squares, other.squared_weight = self.weight, factor**2 * self.squares, self.squared_weight
        return other

"""What becomes of one learner with one seed in a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cpmkit.core.arrays import Indices
from cpmkit.core.decision import Estimate
from cpmkit.experiments.simulation import Run


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComparedRun(Run):
    """A `Run`, with what is left of its learner.

    Attributes:
        seed: The seed of the learner and of the draws.
        recommended: The element indices of the learner's last recommendation.
        estimate: Its last estimate. None for a learner without one, and above 2,500 elements.
        reused: Whether it came from the store.
    """

    seed: int
    recommended: Indices
    estimate: Estimate | None
    reused: bool = False


@dataclass(frozen=True)
class Failure:
    """A run that raised an error, or whose process died.

    Attributes:
        learner: The learner's name.
        seed: The seed.
        error: The error's type and message.
        traceback: Where it was raised, as Python prints it.
        point: In a sweep, the parameters' values, as in `Sweep.points`.
    """

    learner: str
    seed: int
    error: str
    traceback: str = field(default="", repr=False)
    point: dict[str, Any] = field(default_factory=dict, kw_only=True, hash=False)

    def __str__(self) -> str:
        where = f" at {point_text(self.point)}" if self.point else ""
        return f"{self.learner!r} failed with seed {self.seed}{where}: {self.error}"


def value_text(value: object) -> str:
    """Return a parameter's value as tables and plots show it."""
    if isinstance(value, Mapping):
        return f"({point_text(value)})"
    return f"{value:.12g}" if isinstance(value, float) else str(getattr(value, "__name__", value))


def point_text(point: Mapping[str, object]) -> str:
    """Return a sweep's point as text."""
    return ", ".join(f"{name} = {value_text(value)}" for name, value in point.items())

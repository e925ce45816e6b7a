"""Feedback from lists that people read from the top."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, as_floats
from cpmkit.core.errors import InputError, UnsupportedError
from cpmkit.core.feedback.models import Feedback, FeedbackTraits
from cpmkit.core.feedback.views import Singles, View

# Above this chance, a cascade's weights go on in a straight line, so that hopes beyond 1 keep their order.
_NEARLY_SURE = 0.999


class Clicks(Feedback):
    """A value for each place of the action, and a payoff that is not the plain sum of its means."""

    traits = FeedbackTraits(shows="clicks", singles=True, shows_payoff=True)

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Singles(action)

    @abstractmethod
    def shown(self, view: View, outcome: Floats, rng: np.random.Generator) -> list[float | None]:
        """Return what a simulated visitor with these outcomes would show."""

    @abstractmethod
    def payoff(self, means: Floats) -> float:
        """Return the expected payoff of an action whose elements, in its order, have these means."""

    def additive(self, means: Floats) -> Floats:
        """Return numbers whose sum orders the actions as their payoffs do."""
        return means

    def fault(self, values: Floats) -> tuple[str, str] | None:
        """Return why these values, without the missing ones, cannot be, and the cure; or None."""
        return None


@dataclass(frozen=True)
class Cascade(Clicks):
    """The elements are tried in order until the first 1: tell 0 above it, 1 for it, and None below.

    The payoff is the chance of a 1. With `Rewards` that is a click on a `Slate`. With `Losses` it is a failure, such as
    a route's first broken link.
    """

    def shown(self, view: View, outcome: Floats, rng: np.random.Generator) -> list[float | None]:
        """Return what a simulated visitor would show. An outcome between 0 and 1 is the chance of a 1."""
        hits = (rng.random(view.size) < view.apply(outcome)).tolist()
        return cascade_to(hits.index(True) if True in hits else None, view.size)

    def payoff(self, means: Floats) -> float:
        return float(1 - np.prod(1 - means))

    def additive(self, means: Floats) -> Floats:
        chances = np.minimum(means, _NEARLY_SURE)
        return np.asarray((means - chances) / (1 - _NEARLY_SURE) - np.log1p(-chances))

    def fault(self, values: Floats) -> tuple[str, str] | None:
        listed = values.tolist()
        if not set(listed) <= {0.0, 1.0}:
            return "a cascade's values are 0 or 1", "Give 0 above the first click, 1 for it, and None below."
        if 1.0 in listed[:-1]:
            return (
                "there is a value below the first 1, where nothing was looked at",
                "Give None there, or use clicked=.",
            )
        return None


@dataclass(frozen=True)
class PositionBias(Clicks):
    """Each slot of a `Slate` shows a value, whose mean is its item's appeal times the slot's chance of being looked at.

    The payoff is the sum of those means.

    Args:
        examination: Each slot's chance. By default it is learnt, taken to fall down the list, with 1 for the top.
        hidden: Whether `examination` is only for `simulate`, so that learners must still learn it.
    """

    examination: Sequence[float] | None = None
    _: KW_ONLY
    hidden: bool = False

    def __post_init__(self) -> None:
        if self.examination is not None:
            chances = as_floats(self.examination, "examination", shape=(None,))
            if not len(chances) or chances.min() < 1e-6 or chances.max() > 1:
                raise InputError("examination has each slot's chance of being looked at, above 0 and at most 1.")
            object.__setattr__(self, "examination", tuple(chances.tolist()))

    def shown(self, view: View, outcome: Floats, rng: np.random.Generator) -> list[float | None]:
        """Return what a simulated visitor would show: the outcome of each slot that was looked at, and else 0."""
        values: list[Any] = (view.apply(outcome) * (rng.random(view.size) < self.true_chances(view.size))).tolist()
        return values

    def payoff(self, means: Floats) -> float:
        return float(means @ self.true_chances(len(means)))

    def true_chances(self, slots: int) -> Floats:
        if self.examination is None:
            raise UnsupportedError(
                "A payoff needs each slot's chance of being looked at. Give PositionBias(examination), with "
                "hidden=True if learners are not to know it."
            )
        return np.array(self.examination[:slots])


def cascade_to(first: int | None, size: int) -> list[float | None]:
    """Return the observation of a cascade whose first 1 is at this place, or nowhere."""
    return [0.0] * size if first is None else [*[0.0] * first, 1.0, *[None] * (size - first - 1)]

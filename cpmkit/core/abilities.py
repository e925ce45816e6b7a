"""What a solver or a problem may offer beyond `argmin`. A learner asks with `oracle.ability(protocol)`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from cpmkit.core.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Projection:
    """A point in the convex hull of the actions.

    Attributes:
        marginals: Each element's chance of being played.
        hint: Arrays from which the hull that made this point finds a nearby one quickly, and draws actions.
    """

    marginals: Floats
    hint: list[Floats]


class Hull(Protocol):
    """The convex hull of the actions. It keeps no state: equal input gives equal answers."""

    def project(self, costs: Floats, potential: str, exclude: Indices, hint: list[Floats]) -> Projection:
        """Return the point w, zero on `exclude`, that minimises `costs @ w` plus the potential.

        `"negentropy"` is the sum of w ln w - w, and `"hybrid"` the sum of (1 - w) ln(1 - w) - √w. `hint` is that of
        an earlier projection, or empty.
        """

    def sample(self, point: Projection, rng: np.random.Generator) -> Indices:
        """Draw an action that holds each element with the chance that `point` gives."""


@runtime_checkable
class HasHull(Protocol):
    """Projects onto the convex hull of the actions faster than oracle calls can."""

    def hull(self) -> Hull | None:
        """Return the hull, or None if there is no fast one for this problem."""


@runtime_checkable
class ListsActions(Protocol):
    """Holds all its actions, each as ascending element indices."""

    @property
    def actions(self) -> Sequence[Indices]: ...


@runtime_checkable
class CountsActions(Protocol):
    """Knows whether `log_count` is exact, and not just an upper bound."""

    @property
    def log_count_is_exact(self) -> bool: ...


@runtime_checkable
class TakesAnySubset(Protocol):
    """Knows whether every set of `max_size` elements is an action, and nothing else is."""

    @property
    def any_subset(self) -> bool: ...

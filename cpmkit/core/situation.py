"""One round's inputs."""

from typing import Any, NamedTuple

from cpmkit.core.arrays import NO_INDICES, Indices


class Situation(NamedTuple):
    """What a caller said of this round, checked. It is passed along, and never stored in the learner.

    Attributes:
        exclude: The unavailable elements. Some action avoids them.
        shift: How far the round's features are from the usual ones, or None.
        audits: How many elements to audit, or None for the feedback model's own number.
    """

    exclude: Indices = NO_INDICES
    shift: Any = None
    audits: int | None = None


USUAL = Situation()

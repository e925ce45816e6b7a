"""What a decision was told, as a study stores it."""

from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Total, View
from cpmkit.core.labels import abridged
from cpmkit.core.learner import Learner
from cpmkit.core.state import State


class Report(NamedTuple):
    """One tell.

    Attributes:
        values: One per row of `view`, with NaN for one that never came.
        counts: How many outcomes each averages, or None if all are single.
        summed: Whether the only value is the decision's total, in place of what it asked for.
    """

    values: Floats
    counts: Floats | None = None
    summed: bool = False

    @staticmethod
    def of(payload: Any) -> "Report":
        """Read a tell's payload."""
        return Report(**payload) if isinstance(payload, dict) else Report(payload)

    @property
    def payload(self) -> Any:
        """The usual tell is stored as its bare values, as every tell was in format 1."""
        return self.values if self.counts is None and not self.summed else self._asdict()

    def view(self, decision: Decision) -> View:
        """Return the rows that the values belong to."""
        return Total(decision.action) if self.summed else decision.view

    def same_as(self, other: "Report") -> bool:
        """Return whether both say the same."""
        return self.keywords() == other.keywords()

    def keywords(self) -> State:
        """Return the arguments of `tell` that say this."""
        said: State = {"total": float(self.values[0])} if self.summed else {"observation": as_observation(self.values)}
        return said if self.counts is None else said | {"counts": self.counts.tolist()}

    def teach(self, learner: Learner, number: int) -> None:
        """Tell it to a learner. A plugin's own `tell` may take no keywords."""
        keywords = self.keywords()
        learner.tell(number, keywords.pop("observation", None), **keywords)

    def __str__(self) -> str:
        said = f"the total {self.values[0]:.12g}" if self.summed else abridged(as_observation(self.values))
        return said if self.counts is None else f"{said} with counts {abridged(self.counts.tolist())}"


def as_observation(values: Floats) -> list[float | None]:
    """Turn stored values, in which NaN marks one that never came, into what `tell` takes."""
    return [None if missing else value for value, missing in zip(values.tolist(), np.isnan(values), strict=True)]

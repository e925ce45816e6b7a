"""What a decision was told, as a study stores it."""

from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Mask
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Total, View
from cpmkit.core.labels import abridged
from cpmkit.core.report import Report, ReportChecker
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study.history.records import pack_values


class StoredReport(NamedTuple):
    """All that one decision was told.

    Attributes:
        values: One per row of `view`, with NaN for one that never came.
        counts: How many outcomes each averages, or None if all are single.
        summed: Whether the only value is the decision's total, in place of what it asked for.
        assumed: Which values only stand in for silence, or None if none does.
        first: The values that the learner was taught at this tell's step, if adjustments brought the rest.
        since: The step of the first of those adjustments. Any earlier ones belong to a report that was replaced.
        clicks: Whether it has just come as a list of clicks. That is not stored.
    """

    values: Floats
    counts: Floats | None = None
    summed: bool = False
    assumed: Mask | None = None
    first: Floats | None = None
    since: int = 0
    clicks: bool = False

    @staticmethod
    def of(payload: Any) -> "StoredReport":
        """Read a tell's payload."""
        return StoredReport(**payload) if isinstance(payload, dict) else StoredReport(payload)

    @staticmethod
    def checked(checker: ReportChecker, own: Decision, said: State) -> "StoredReport":
        """Check the arguments of a `tell`, and give them the one form in which they are stored and compared."""
        report = checker.report(own, **said)
        clicks = said.get("clicked") is not None and said.get("counts") is None
        return StoredReport(*report.padded(), report.summed, clicks=clicks)

    @property
    def is_plain(self) -> bool:
        """Whether each value is a single outcome of the row that was asked for."""
        return self.counts is None and not self.summed

    def packed(self) -> bytes:
        """Return the payload. The usual tell is stored as its bare values, as every tell was in format 1."""
        if self.counts is None and not self.summed and self.assumed is None and self.first is None:
            return pack_values(self.values)
        return pack({name: each for name, each in self._asdict().items() if each is not None and name != "clicks"})

    def view(self, decision: Decision) -> View:
        """Return the rows that the values belong to."""
        return Total(decision.action) if self.summed else decision.view

    def same_as(self, other: "StoredReport") -> bool:
        """Return whether both say the same."""
        return self.keywords() == other.keywords() and np.array_equal(self.said, other.said)

    def joined(self, part: "StoredReport") -> "StoredReport | None":
        """Return this report with the gaps and assumptions that `part` fills, or None if the two disagree."""
        came, said = ~np.isnan(part.values), self.said
        if self.summed != part.summed:
            return None if said.any() else part
        ours, theirs = (np.ones(len(came)) if each.counts is None else each.counts for each in (self, part))
        if (came & said & ((part.values != self.values) | (ours != theirs))).any():
            return None
        counts, assumed = np.where(came, theirs, ours), None if self.assumed is None else self.assumed & ~came
        return StoredReport(
            np.where(came, part.values, self.values),
            counts if (counts != 1).any() else None,
            self.summed,
            assumed if assumed is not None and assumed.any() else None,
        )

    def keywords(self) -> State:
        """Return the arguments of `tell` that say this."""
        said: State = {"total": float(self.values[0])} if self.summed else {"observation": as_observation(self.values)}
        return said if self.counts is None else said | {"counts": self.counts.tolist()}

    def taught(self, decision: Decision) -> Report:
        """Return what the learner was told at this tell's step."""
        values = self.values if self.first is None else self.first
        return Report.from_padded(decision, values, self.counts, self.summed)

    def __str__(self) -> str:
        said = f"the total {self.values[0]:.12g}" if self.summed else abridged(as_observation(self.values))
        return said if self.counts is None else f"{said} with counts {abridged(self.counts.tolist())}"

    @property
    def said(self) -> Mask:
        """Which values were really told."""
        came: Mask = ~np.isnan(self.values)
        return came if self.assumed is None else came & ~self.assumed


def as_observation(values: Floats) -> list[float | None]:
    """Turn stored values, in which NaN marks one that never came, into what `tell` takes."""
    return [value if value == value else None for value in values.tolist()]  # noqa: PLR0124

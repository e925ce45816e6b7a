"""What a decision was told, as a study stores it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Mask
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Singles, Total, View
from cpmkit.core.labels import abridged
from cpmkit.core.report import Report, ReportChecker
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study.history.records import build_view, pack_values, view_state


class StoredReport(NamedTuple):
    """All that one decision was told.

    Attributes:
        values: One per row of `view`, with NaN for one that never came.
        counts: How many outcomes each averages, or None if all are single.
        summed: Whether the only value is the decision's total, in place of what it asked for.
        assumed: Which values only stand in for silence, or None if none does.
        first: The values that the learner was taught at this tell's step, if adjustments brought the rest.
        since: The step of the first of those adjustments. Any earlier ones belong to a report that was replaced.
        crossed: The values at the end of its epoch, if adjustments in later ones brought the rest.
        clicks: Whether it has just come as a list of clicks. That is not stored.
        played: The action, probe and view that the values belong to, if they are not the decision's own.
    """

    values: Floats
    counts: Floats | None = None
    summed: bool = False
    assumed: Mask | None = None
    first: Floats | None = None
    since: int = 0
    clicks: bool = False
    played: State | None = None
    crossed: Floats | None = None

    @staticmethod
    def of(payload: Any) -> "StoredReport":
        """Read a tell's payload."""
        return StoredReport(**payload) if isinstance(payload, dict) else StoredReport(payload)

    @staticmethod
    def checked(checker: ReportChecker, own: Decision, said: State, so_far: Decision | None = None) -> "StoredReport":
        """Check the arguments of a `tell`. `so_far` is the decision as an earlier one said that it was played."""
        clicks = said.get("clicked") is not None and said.get("counts") is None
        return StoredReport.keeping(checker.report(so_far or own, **said), own, clicks)

    @staticmethod
    def keeping(report: Report, own: Decision | None = None, clicks: bool = False) -> "StoredReport":
        """Return the one form in which a checked report is stored and compared."""
        done, own, played = report.decision, own or report.planned or report.decision, None
        if done is not own and done != own:
            played = {"action": done.action, "probe": done.probe, "view": view_state(done.view)}
        return StoredReport(*report.padded(), report.summed, clicks=clicks, played=played)

    @property
    def is_plain(self) -> bool:
        """Whether each value is a single outcome of the row that was asked for."""
        return self.counts is None and self.played is None and not self.summed

    def payload(self) -> Any:
        """Undo `of`. The usual tell is stored as its bare values, as every tell was in format 1."""
        if self.is_plain and self.assumed is None and self.first is None:
            return self.values
        return {name: each for name, each in self._asdict().items() if each is not None and name != "clicks"}

    def packed(self) -> bytes:
        """Return `pack(payload())`."""
        return pack_values(self.values) if (payload := self.payload()) is self.values else pack(payload)

    def as_played(self, decision: Decision) -> Decision:
        """Return the decision as it was carried out."""
        if (played := self.played) is None:
            return decision
        return replace(decision, action=played["action"], probe=played["probe"], view=build_view(played["view"]))

    def view(self, decision: Decision) -> View:
        """Return the rows that the values belong to."""
        decision = self.as_played(decision)
        return Total(decision.action) if self.summed else decision.view

    def same_as(self, other: "StoredReport") -> bool:
        """Return whether both say the same."""
        alike = self.played is other.played or pack(self.played) == pack(other.played)
        return alike and self.keywords() == other.keywords() and np.array_equal(self.said, other.said)

    def in_rows_of(self, other: "StoredReport", own: Decision) -> "StoredReport | None":
        """Return this report for what the other says was played, or None if that has no row for one of its values."""
        if self.as_played(own) == other.as_played(own):
            return self
        ours, theirs = self.view(own), other.view(own)
        values, counts = np.full(theirs.size, np.nan), np.ones(theirs.size)
        if self.said.any():
            if (
                not type(ours) is type(theirs) is Singles
                or not np.isin(told := ours.elements[self.said], theirs.elements).all()
            ):
                return None
            rows = (told[:, None] == theirs.elements).argmax(axis=1)
            values[rows], counts[rows] = self.values[self.said], 1.0 if self.counts is None else self.counts[self.said]
        return StoredReport(values, counts, other.summed, played=other.played)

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
            played=part.played,
        )

    def keywords(self) -> State:
        """Return the arguments of `tell` that say this."""
        said: State = {"total": float(self.values[0])} if self.summed else {"observation": as_observation(self.values)}
        return said if self.counts is None else said | {"counts": self.counts.tolist()}

    def taught(self, decision: Decision) -> Report:
        """Return what the learner was told at this tell's step."""
        values = self.values if self.first is None else self.first
        report = Report.from_padded(self.as_played(decision), values, self.counts, self.summed)
        report.planned = None if self.played is None else decision
        return report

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

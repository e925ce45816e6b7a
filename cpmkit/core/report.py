"""What a decision was told. It is checked once, here, and trusted by all that learns from it or stores it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, IncompatibleError
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import Singles, Total, View
from cpmkit.core.labels import Labels
from cpmkit.core.situation import Situation


# A frozen one would cost several times as much, every round.
@dataclass(slots=True, eq=False)
class Report:
    """The checked feedback on one decision. Do not change or keep its arrays.

    Attributes:
        decision: The learner's own.
        seen: The rows that came. Where each is a single outcome, `seen.elements` says which.
        values: One for each of those rows, in the user's units.
        counts: How many outcomes each value averages, or None if all are single.
        came: Which of the rows that were asked for came, or None if all did.
        summed: Whether the only row is the decision's total, in place of those that it asked for.
    """

    decision: Decision
    seen: View
    values: Floats
    counts: Floats | None = None
    came: Mask | None = None
    summed: bool = False

    @property
    def round(self) -> int:
        """The round in which the values arose, however late they were told."""
        return self.decision.id

    @property
    def situation(self) -> Situation:
        """That round's situation."""
        return self.decision.circumstances

    def padded(self) -> tuple[Floats, Floats | None]:
        """Return new values and counts for all rows, with NaN and 1 for those that never came."""
        if self.came is None:
            return self.values.copy(), self.counts
        values, counts = np.full(len(self.came), np.nan), np.ones(len(self.came))
        values[self.came], counts[self.came] = self.values, 1.0 if self.counts is None else self.counts
        return values, None if self.counts is None else counts

    @staticmethod
    def from_padded(decision: Decision, values: Floats, counts: Floats | None = None, summed: bool = False) -> "Report":
        """Undo `padded`, for values that were checked before they were stored."""
        view = Total(decision.action) if summed else decision.view
        if not np.count_nonzero(missing := np.isnan(values)):
            return Report(decision, view, values, counts, None, summed)
        came = ~missing
        return Report(decision, view.select(came), values[came], None if counts is None else counts[came], came, summed)


@dataclass(frozen=True, eq=False)
class Batch:
    """Reports that each bring all the single outcomes that were asked for, one after another in two arrays."""

    decisions: Sequence[Decision]
    sizes: list[int]
    elements: Indices
    values: Floats

    @property
    def rounds(self) -> Indices:
        """The round of each value."""
        return np.array([each.id for each in self.decisions], dtype=np.int64).repeat(self.sizes)

    def __iter__(self) -> Iterator[Report]:
        for decision, size, end in zip(self.decisions, self.sizes, accumulate(self.sizes), strict=True):
            yield Report(decision, decision.view, self.values[end - size : end])

    @staticmethod
    def of(decisions: Sequence[Decision], observations: Sequence[Any]) -> "Batch | None":
        """Join lists or arrays of numbers without looking at their values. Return None for anything else."""
        views, kinds = [each.view for each in decisions], set(map(type, observations))
        if set(map(type, views)) != {Singles} or not kinds <= {np.ndarray, list, tuple}:
            return None
        try:
            sizes = list(map(len, observations))
            values = np.concatenate(observations) if kinds == {np.ndarray} else np.array(list(chain(*observations)))
        except (TypeError, ValueError):
            return None
        if sizes != [each.size for each in views] or values.ndim != 1 or values.dtype.kind not in "fiub":
            return None
        elements = np.concatenate([each.elements for each in views])
        return Batch(decisions, sizes, elements, values.astype(np.float64, copy=False))


class ReportChecker(ObservationChecker):
    """Turns the arguments of `tell` into a `Report` that a learner can use, or refuses them.

    Args:
        outcomes: The ranges.
        labels: The outcomes'.
        feedback: The feedback model.
        learner: Its name.
        takes: Whether it takes `"counts"`, and `"sums"` in place of what it asked for.
    """

    def __init__(
        self, outcomes: Outcomes, labels: Labels, feedback: Feedback, learner: str, takes: frozenset[str]
    ) -> None:
        super().__init__(outcomes, labels, feedback)
        self._learner, self._takes = learner, takes

    def under(self, outcomes: Outcomes, labels: Labels, feedback: Feedback) -> "ReportChecker":
        """Return the same learner's checker for another problem."""
        return ReportChecker(outcomes, labels, feedback, self._learner, self._takes)

    def report(
        self, decision: Decision, observation: Any = ..., counts: Any = None, total: Any = None, clicked: Any = None
    ) -> Report:
        """Check what one decision is told."""
        view = decision.view
        if counts is total is clicked is None and (values := self.plain_values(view, observation)) is not None:
            return Report(decision, view, values)
        if clicked is not None:
            if (observation is not ... and observation is not None) or total is not None:
                raise FeedbackError(
                    f"Decision {decision.id} has both clicked= and values. Nothing was recorded. Give only one."
                )
            observation = self.clicked(view, clicked, decision.id)
        elif total is not None:
            view, observation = self._total_of(decision, observation), [total]
        rows = self.rows(view, observation, counts, decision.id)
        if rows.counts is not None and "counts" not in self._takes:
            raise IncompatibleError(f"{self._learner} weighs all values alike. Leave counts= out, or use Thompson.")
        return Report(decision, *rows, summed=view is not decision.view)

    def reports(self, told: Any, find: Callable[[object], Decision] | None = None) -> Batch | list[Report]:
        """Check the argument of `tell_many`. `find` returns the open decision that a caller means, if need be."""
        if not isinstance(told, Iterable):
            raise FeedbackError("tell_many takes (decision, observation) pairs. Nothing was recorded.")
        listed = list(told.items() if isinstance(told, Mapping) else told)
        if not (set(map(type, listed)) <= {tuple, list} and set(map(len, listed)) <= {2, 3}):
            for each in listed:
                if not isinstance(each, tuple | list) or len(each) not in (2, 3):
                    raise FeedbackError(
                        f"tell_many takes (decision, observation) pairs, not {each!r:.60}. Nothing was recorded."
                    )
        decisions = [each[0] for each in listed] if find is None else [find(each[0]) for each in listed]
        if len(set(numbers := [each.id for each in decisions])) < len(numbers):
            twice = Counter(numbers).most_common(1)[0][0]
            raise FeedbackError(f"Decision {twice} is listed twice. Nothing was recorded. Tell each once.")
        if self._clicks is None and set(map(len, listed)) == {2}:
            batch = Batch.of(decisions, [each[1] for each in listed])
            if batch is not None and self.all_within(batch.elements, batch.values):
                return batch
        return [self.report(decision, *each[1:]) for decision, each in zip(decisions, listed, strict=True)]

    def _total_of(self, decision: Decision, observation: Any) -> View:
        view = decision.view
        if observation is not ... and observation is not None:
            fault, cure = "has both an observation and a total", "Give one of the two."
        elif not len(decision.action):
            fault, cure = "chose nothing, so it has no total", "Tell it an empty list."
        elif view.size == 1 and isinstance(view, Singles | Total) and set(view.elements) == set(decision.action):
            return view
        elif isinstance(view, Total):
            fault, cure = "wants the sum of its probe, and a total is that of all its items", "Tell that sum by itself."
        elif "sums" not in self._takes or self._clicks is not None:
            fault, cure = f"was made by {self._learner}, which cannot learn from its total", "Use Thompson."
        else:
            return Total(decision.action)
        raise FeedbackError(f"Decision {decision.id} {fault}. Nothing was recorded. {cure}")

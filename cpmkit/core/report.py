"""What a decision was told. It is checked once, here, and trusted by all that learns from it or stores it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask, as_floats
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, IncompatibleError, InputError
from cpmkit.core.feedback.models import Feedback, traits_of
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import Singles, Total, View
from cpmkit.core.labelled import Keyed, by_probe, keyed
from cpmkit.core.labels import Labels
from cpmkit.core.situation import Situation


# A frozen one would cost several times as much, every round.
@dataclass(slots=True, eq=False)
class Report:
    """The checked feedback on one decision. Do not change or keep its arrays.

    Attributes:
        decision: The learner's own or, if something else was played or audited, one that says what.
        seen: The rows that came. Where each is a single outcome, `seen.elements` says which.
        values: One for each of those rows, in the user's units.
        counts: How many outcomes each value averages, or None if all are single.
        came: Which of the rows that were asked for came, or None if all did.
        summed: Whether the only row is the decision's total, in place of those that it asked for.
        planned: The learner's own decision, if `decision` is not that.
    """

    decision: Decision
    seen: View
    values: Floats
    counts: Floats | None = None
    came: Mask | None = None
    summed: bool = False
    planned: Decision | None = None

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
        self._learner, self._takes, self._feedback = learner, takes, feedback
        self._traits = traits_of(feedback)

    def under(self, outcomes: Outcomes, labels: Labels, feedback: Feedback) -> "ReportChecker":
        """Return the same learner's checker for another problem."""
        return ReportChecker(outcomes, labels, feedback, self._learner, self._takes)

    def report(
        self,
        decision: Decision,
        observation: Any = ...,
        counts: Any = None,
        total: Any = None,
        clicked: Any = None,
        played: Any = None,
    ) -> Report:
        """Check what one decision is told."""
        view = decision.view
        if (
            counts is total is clicked is played is None
            and (values := self.plain_values(view, observation)) is not None
        ):
            return Report(decision, view, values)
        planned = decision
        if played is not None or self._traits.probe_size:
            decision = self._as_played(decision, played, observation)
            view = decision.view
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
        return Report(decision, *rows, view is not decision.view, None if decision is planned else planned)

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

    def _as_played(self, decision: Decision, played: Any, observation: Any) -> Decision:
        """Return the decision as it was carried out: with other elements, or with audits that nobody asked for."""
        action, probe, traits, labels = decision.action, decision.probe, self._traits, decision.labels
        if played is not None:
            try:
                action = labels.locate(played)
            except InputError as error:
                raise FeedbackError(f"Decision {decision.id}, played: {error} Nothing was recorded.") from None
            if len(np.unique(action)) < len(action):
                raise FeedbackError(f"Decision {decision.id}: played names an element twice. Nothing was recorded.")
            by_position = traits.shows == "chosen" and not isinstance(keyed(observation), Keyed)
            if not by_position and set(action.tolist()) == set(decision.action.tolist()):
                action = decision.action
        if probe is not None and not (kept := np.isin(probe, action)).all():
            probe = probe[kept] if traits.singles and kept.any() else None
        if (
            traits.probe_size
            and traits.singles
            and not traits.observers_only
            and isinstance(told := keyed(observation), Keyed)
            and told.binding
        ):
            named = {labels.find(key) for key, value in zip(told.keys, told.values, strict=True) if value is not None}
            if more := named.intersection(action.tolist()).difference(() if probe is None else probe.tolist()):
                probe = np.union1d(NO_INDICES if probe is None else probe, list(more))
        if probe is decision.probe and np.array_equal(action, decision.action):
            return decision
        if "played" not in self._takes or traits.shows in ("clicks", "other") or decision.memo is not None:
            raise IncompatibleError(
                f"Here {self._learner} learns only from what decision {decision.id} asked for. Nothing was recorded. "
                "Cancel the decision, or tell it None; and give the values to observe."
            )
        action.setflags(write=False)
        silent = probe is None and not decision.view.size
        view = decision.view if silent else self._feedback.view(action, probe, len(self._labels))
        return replace(decision, action=action, probe=probe, view=view)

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


def as_spent(decision: Decision, spent: Any) -> Floats:
    """Check what a decision spent, and return an amount for each of its elements, or one for them all."""
    try:
        amounts = as_floats(by_probe(spent, Singles(decision.action), decision.labels, "spent"), "spent")
        if amounts.shape not in ((), (1,), decision.action.shape) or not ((amounts >= 0) & (amounts <= 1e100)).all():
            raise InputError(
                f"spent is an amount from 0 up for each of the {len(decision.action)} items, or their total."
            )
    except InputError as error:
        raise FeedbackError(f"Decision {decision.id}: {error} Nothing was recorded.") from None
    return np.array(amounts, ndmin=1)

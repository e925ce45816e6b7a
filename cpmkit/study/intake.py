"""Feedback on its way into a study: new, repeated, added to, corrected or given up on."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Integral, Real
from typing import Any

import numpy as np

from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.labelled import Keyed, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.limits import check_size
from cpmkit.learners.observing.base import ObservingLearner
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.saving.packing import pack
from cpmkit.study.history.epochs import accepted_outcomes
from cpmkit.study.history.ledger import ADJUST, EXPIRE, NO_PAYLOAD, TELL, Entry, Event, Ledger
from cpmkit.study.history.records import pack_values
from cpmkit.study.history.reports import Report, as_observation, as_report
from cpmkit.study.replay.timeline import Timeline
from cpmkit.study.storage.base import NEVER

# PostgreSQL cannot index a much longer one.
_LONGEST_KEY = 2000
# A local copy marks each of its decisions with its key, under this attribute.
LOCAL_KEY = "_local_key"
_FLOAT = np.dtype(np.float64)
_CLOSED_AT_ONCE = 4096


class Intake:
    """Checks feedback, and puts it in the ledger and the learner. It must be used inside a transaction."""

    def __init__(self, ledger: Ledger, timeline: Timeline) -> None:
        self.ledger, self.timeline = ledger, timeline

    def entry(self, decision: object) -> Entry:
        """Find a decision or an id in the ledger."""
        number = decision.id if isinstance(decision, Decision) else decision
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise FeedbackError(f"Expected a Decision or its id, not {decision!r}. Nothing was recorded.")
        rounds = self.timeline.present.learner.rounds
        if isinstance(decision, Decision) and LOCAL_KEY in vars(decision):
            fault = "was made by a local copy, whose ids are its own: tell that copy, or find it here by its key"
        elif not 1 <= int(number) <= rounds:
            fault = f"is unknown: this study has made {rounds:,}"
        elif (entry := self.ledger.entry(int(number))) is None:
            fault = "was closed before this study was created"
        elif isinstance(decision, Decision) and entry.decision != decision:
            fault = "was made by another learner or study"
        else:
            return entry
        raise FeedbackError(f"Decision {number} {fault}. Nothing was recorded.")

    def checker(self, epoch: int) -> ObservationChecker:
        """Return what checks the values of this epoch's decisions."""
        moment, epochs = self.timeline.present, self.ledger.epochs
        if epoch == moment.epoch:
            return moment.learner._checker
        labels = epochs[epoch].problem.outcome_labels
        return ObservationChecker(accepted_outcomes(epochs, epoch), labels, moment.learner.oracle.feedback)

    def report(self, own: Decision, epoch: int, *told: Any) -> Report:
        """Check a decision's observation, counts, total and clicks."""
        return as_report(self.timeline.present.learner, self.checker(epoch), own, *told)

    def tell(self, decision: object, *told: Any, replace: bool) -> bool:
        """Record a decision's values, and return whether they were news."""
        moment = self.timeline.present
        if (own := self._waiting(decision)) is not None:
            self.close([own], [self.report(own, moment.epoch, *told)])
            return True
        entry = self.entry(decision)
        return self.take(entry, self.report(entry.decision, entry.epoch, *told), replace=replace)

    def tell_many(self, reports: Any, *, replace: bool) -> list[int]:
        """Record several decisions' values, and return the ids of those that were news."""
        told, moment = _as_triples(reports), self.timeline.present
        numbers = [each.id if type(each) is Decision else each for each, _, _ in told]
        moment.open.load(number for number in numbers if type(number) is int and 0 < number < NEVER)
        fresh: dict[int, tuple[Decision, Any, Any]] = {}
        later = []
        for place, (decision, observation, counts) in enumerate(told):
            if (own := self._waiting(decision)) is None or own.id in fresh:
                later.append(place)
            else:
                fresh[own.id] = own, observation, counts
        owns = [own for own, _, _ in fresh.values()]
        if all(
            counts is None and type(each) is np.ndarray and each.dtype is _FLOAT for _, each, counts in fresh.values()
        ):
            # The learner's own check is all that such arrays need.
            moment.learner.tell_many([each[:2] for each in fresh.values()])
            self.timeline.record(TELL, [pack_values(each.ravel()) for _, each, _ in fresh.values()], list(fresh))
        else:
            self.close(owns, [self.report(own, moment.epoch, *rest) for own, *rest in fresh.values()])
        stale = {place for place in later if not self.tell(*told[place], replace=replace)}
        return [int(getattr(number, "id", number)) for place, number in enumerate(numbers) if place not in stale]

    def close(self, owns: Sequence[Decision], reports: Sequence[Report]) -> None:
        """Record the checked reports of decisions that the present learner is waiting for."""
        learner = self.timeline.present.learner
        if len(owns) > 1 and all(each.is_plain for each in reports):
            learner.tell_many([(own, report.observation()) for own, report in zip(owns, reports, strict=True)])
        else:
            for own, report in zip(owns, reports, strict=True):
                report.teach(learner, own.id)
        self.timeline.record(TELL, [each.packed() for each in reports], [own.id for own in owns])

    def take(self, entry: Entry, report: Report, *, replace: bool) -> bool:
        """Record a checked report, whatever has become of its decision. A refusal comes before any change."""
        own, epoch, closed, *_ = entry
        if closed is None and epoch == self.timeline.present.epoch:
            self.close([own], [report])
            return True
        if closed is None:
            closed = self.timeline.record(TELL, [report.packed()], [own.id], epoch=epoch)
        elif (event := self.ledger.event(closed)).kind == TELL:
            return self._revise(entry, event, report, replace)
        elif replace:
            self.ledger.amend(event, TELL, report.packed(), corrected=False)
        else:
            raise conflict(f"Decision {own.id} has expired.", "tell it all the same")
        self.timeline.replay_from(epoch, closed)
        return True

    def expire(self, decisions: Iterable[object], value: Any = None) -> list[int]:
        """Give up on decisions, with `value` for each of their probes if it is given. Return those that were open."""
        if value is not None and (not isinstance(value, Real) or isinstance(value, bool)):
            raise InputError(f"value is the number that silence stands for, such as 0, not {value!r}.")
        listed, expired = list(decisions), []
        for start in range(0, len(listed), _CLOSED_AT_ONCE):
            expired += self._expire_some(listed[start : start + _CLOSED_AT_ONCE], value)
        return expired

    def expire_surplus(self, most: int) -> None:
        """Give up on the oldest decisions, so that only `most` wait."""
        moment = self.timeline.present
        if len(moment.open) > most:
            self.expire(self.ledger.storage.oldest_pending(moment.epoch, len(moment.open) - most))

    def _waiting(self, decision: object) -> Decision | None:
        """Return the decision, if it is open and in memory."""
        held = self.timeline.present.open.held
        if type(decision) is int:
            return held.get(decision)
        if type(decision) is not Decision or (own := held.get(decision.id)) is None:
            return None
        return own if own is decision or (own == decision and LOCAL_KEY not in vars(decision)) else None

    def _expire_some(self, decisions: list[object], value: Any) -> list[int]:
        moment, found = self.timeline.present, {}
        moment.open.load(each for each in decisions if type(each) is int and 0 < each < NEVER)
        for each in decisions:
            if (own := self._waiting(each)) is not None:
                found[own.id] = own, moment.epoch
            elif (entry := self.entry(each)).closed is None:
                found[entry.decision.id] = entry.decision, entry.epoch
        for epoch in sorted({epoch for _, epoch in found.values()}):
            owns = [own for own, its in found.values() if its == epoch]
            if value is not None:
                self._assume([own for own in owns if own.view.size], epoch, value)
                owns = [own for own in owns if not own.view.size]
            # The learner gave up on those of earlier epochs at the migration, so there is nothing to replay.
            for own in owns if epoch == moment.epoch else ():
                moment.learner._expire(own.id)
            self.timeline.record(EXPIRE, [NO_PAYLOAD] * len(owns), [own.id for own in owns], epoch=epoch)
        return list(found)

    def _assume(self, owns: list[Decision], epoch: int, value: Any) -> None:
        checker, sizes = self.checker(epoch), {own.view.size for own in owns}
        reports = {size: Report(np.full(size, float(value)), assumed=np.ones(size, dtype=bool)) for size in sizes}
        packed = {size: report.packed() for size, report in reports.items()}
        pairs = [(own, reports[own.view.size].values) for own in owns]
        if present := epoch == self.timeline.present.epoch:
            self.timeline.present.learner.tell_many(pairs)
        for own, values in () if present else pairs:
            checker.check(own.view, values, own.id)
        step = self.timeline.record(
            TELL, [packed[own.view.size] for own in owns], [own.id for own in owns], epoch=epoch
        )
        if owns and not present:
            self.timeline.replay_from(epoch, step)

    def _revise(self, entry: Entry, event: Event, report: Report, replace: bool) -> bool:
        """Record more values of a decision that has some, or other ones."""
        own, before = entry.decision, Report.of(event.payload)
        if report.clicks and not replace and before.is_plain and np.isin(np.nan_to_num(before.values), (0, 1)).all():
            # Clicks come one at a time, and add up.
            clicked = own._outcome_labels.take(own.view.elements[(before.values == 1) | (report.values == 1)])
            after: Report | None = self.report(own, entry.epoch, ..., None, None, clicked)
        else:
            after = before.joined(report) if not replace or before.assumed is not None else None
        if after is None and not replace:
            raise conflict(f"Decision {own.id} was told {before}, not {report}.")
        added = after is not None
        after = report if after is None else self._possible(entry, before, after, report)
        if after.same_as(before):
            return False
        learner = self.timeline.present.learner
        simple = added and entry.epoch == self.timeline.present.epoch and before.is_plain and after.is_plain
        if simple and isinstance(learner, StochasticLearner) and learner._amends:
            learner._amend(own, as_observation(before.values), as_observation(after.values))
            change = pack({"of": event.step, "before": before.values, "after": after.values})
            step = self.timeline.record(ADJUST, [change], [own.id])
            after = after._replace(
                first=before.values if before.first is None else before.first, since=before.since or step
            )
            self.ledger.storage.amend_event(event.step, TELL, time.time(), after.packed())
        else:
            self.ledger.amend(event, TELL, after.packed(), corrected=not added)
            self.timeline.replay_from(entry.epoch, event.step)
        return True

    def _possible(self, entry: Entry, before: Report, joined: Report, part: Report) -> Report:
        """Check that the parts can have come together. If not, what was only assumed gives way."""
        own = entry.decision
        try:
            self.checker(entry.epoch).check(joined.view(own), as_observation(joined.values), own.id)
        except FeedbackError:
            # A late click in a cascade shows that nothing below it was looked at.
            if before.assumed is None or not before.assumed.all():
                raise
            return part
        return joined


def takes_any_decision(learner: Learner) -> bool:
    """Return whether a learner can learn from a decision that it did not choose in that round."""
    return isinstance(learner, StochasticLearner) and not isinstance(learner, ObservingLearner)


def as_key(key: object) -> str | None:
    """Return a key as text. A number or a date is the same key as its text."""
    if key is None:
        return None
    if not isinstance(key, str | Integral | date) or not (text := str(key)) or not text.isprintable():
        raise InputError(f"key must be a line of text, a whole number or a date, not {key!r}.")
    return text


def as_new_key(key: object) -> str | None:
    """Return a key that any storage can index."""
    if (text := as_key(key)) is not None:
        check_size(len(text.encode()), _LONGEST_KEY, "bytes in a key", "Use a shorter name, or a hash of it.")
    return text


def conflict(fault: str, aim: str = "correct it") -> FeedbackError:
    """Return the error for a call that needs `replace`."""
    return FeedbackError(f"{fault} Nothing was recorded. To {aim}, pass replace=True.")


def _as_triples(reports: Any) -> list[tuple[Any, Any, Any]]:
    if not isinstance(reports, Mapping | list) and isinstance(keyed(reports), Keyed):
        raise InputError("tell_many takes no pandas object. For a Series by decision id, pass its .to_dict().")
    try:
        return [_with_counts(*each) for each in (reports.items() if isinstance(reports, Mapping) else reports)]
    except TypeError as error:
        raise InputError(
            "tell_many takes a dict, or a list of (decision, observation) pairs, each of which may have its "
            "counts as a third part."
        ) from error


def _with_counts(decision: Any, observation: Any, counts: Any = None) -> tuple[Any, Any, Any]:
    return decision, observation, counts

"""Feedback on its way into a study: new, repeated, added to or corrected."""

import time
from collections.abc import Mapping, Sequence
from datetime import date
from numbers import Integral
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.labelled import Keyed, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.report import Batch, ReportChecker
from cpmkit.core.state import State
from cpmkit.learners.observing.base import ObservingLearner
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.saving.packing import pack
from cpmkit.study.history.ledger import (
    ADJUST,
    CANCELLED,
    EXPIRE,
    OVERFLOW,
    TELL,
    DecisionEntry,
    Event,
    Ledger,
    is_cancellation,
)
from cpmkit.study.history.reports import StoredReport, as_observation
from cpmkit.study.replay.timeline import Timeline
from cpmkit.study.storage.schema import NEVER

# PostgreSQL cannot index a much longer one.
LONGEST_KEY = 2000
# A local copy marks each of its decisions with its key and time, under this attribute.
LOCAL_KEY = "_local_key"


class Intake:
    """Checks feedback, and puts it in the ledger and the learner. It must be used inside a transaction."""

    def __init__(self, ledger: Ledger, timeline: Timeline) -> None:
        self.ledger, self.timeline = ledger, timeline
        self._unwritten: list[tuple[int, int, bytes]] = []

    def forget(self) -> None:
        """Forget what a call that failed has left."""
        self._unwritten = []

    def entry(self, decision: object) -> DecisionEntry:
        """Find a decision, an id or a key in the ledger."""
        if isinstance(decision, str | date):
            return self._entry_with_key(str(as_key(decision)))
        number = decision.id if isinstance(decision, Decision) else decision
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise FeedbackError(f"Expected a Decision, its id or its key, not {decision!r}. Nothing was recorded.")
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

    def checker(self, epoch: int) -> ReportChecker:
        """Return what checks the values of this epoch's decisions."""
        moment, epochs = self.timeline.present, self.ledger.epochs
        return moment.learner.checker if epoch == moment.epoch else epochs.checker(epoch, moment.learner)

    def tell(self, decision: object, said: State, *, replace: bool) -> bool:
        """Record a decision's values, and return whether they were news."""
        learner = self.timeline.present.learner
        if said.get("played") is not None and (found := self.entry(decision)).closed is None:
            self._check_unbilled(found.decision.id)
        if (own := self.waiting(decision)) is not None:
            stored = StoredReport.keeping(checked := learner.checker.report(own, **said), own)
            # A replay cannot tell that the plan itself was given as `played`.
            learner.learn(checked if checked.planned is None else stored.taught(own))
            self.timeline.record(TELL, [stored.packed()], [own.id])
            return True
        entry = self.entry(decision)
        end = None if replace else self.ledger.end(entry)
        report = StoredReport.checked(self.checker(entry.epoch), entry.decision, said, entry.as_played(end))
        return self.take(entry, report, replace=replace)

    def cancel(self, decision: object) -> bool:
        """Record that a decision was never carried out, free its key, and return whether that was news."""
        entry, payload = self.entry(decision), pack(CANCELLED)
        own, epoch, step = entry.decision, entry.epoch, entry.closed
        self._check_unbilled(own.id)
        if step is None:
            if epoch == self.timeline.present.epoch:
                self.timeline.present.learner.cancel(own.id)
            step = self.timeline.record(EXPIRE, [payload], [own.id], epoch=epoch)
        elif is_cancellation(event := self.ledger.event(step)):
            return False
        elif event.kind == TELL and StoredReport.of(event.payload).said.any():
            raise FeedbackError(
                f"Decision {own.id} has values, so it was carried out. Nothing was changed. To correct it, tell it "
                "again with played= and replace=True."
            )
        else:
            self.ledger.amend(event, EXPIRE, payload, corrected=False)
        if entry.closed is not None or epoch != self.timeline.present.epoch:
            self.timeline.replay_from(epoch, step)
        if entry.key is not None:
            self.ledger.storage.set_key(own.id, f"{entry.key} (cancelled {own.id})")
        return True

    def tell_many(self, reports: Any, *, replace: bool) -> list[int]:
        """Record several decisions' values, and return the ids of those that were news."""
        moment, told = self.timeline.present, _as_triples(reports)
        told = [(self.entry(each).decision.id if isinstance(each, str | date) else each, *rest) for each, *rest in told]
        numbers = [each.id if type(each) is Decision else each for each, _, _ in told]
        moment.open.load(number for number in numbers if type(number) is int and 0 < number < NEVER)
        fresh: dict[int, tuple[Any, ...]] = {}
        later = {}
        for place, (decision, observation, counts) in enumerate(told):
            if (own := self.waiting(decision)) is None or own.id in fresh:
                later[place] = decision, {"observation": observation, "counts": counts}
            else:
                fresh[own.id] = (own, observation) if counts is None else (own, observation, counts)
        checked = moment.learner.checker.reports(fresh.values())
        moment.learner.learn_many(checked)
        payloads = [StoredReport.keeping(each).packed() for each in checked]
        self.timeline.record(TELL, payloads, list(fresh))
        stale = {place for place in later if not self.tell(*later[place], replace=replace)}
        return [int(getattr(number, "id", number)) for place, number in enumerate(numbers) if place not in stale]

    def close(
        self, owns: Sequence[Decision], reports: Sequence[StoredReport], epoch: int, *, quickly: bool = False
    ) -> None:
        """Record the checked reports of an epoch's open decisions.

        Those of an earlier epoch are learnt by a replay or, `quickly` and if the learner can, as additions to nothing.
        """
        learner, late = self.timeline.present.learner, epoch != self.timeline.present.epoch
        if late and quickly and all(self._amends(own, epoch, each) for own, each in zip(owns, reports, strict=True)):
            first, count = self.timeline.next_step, len(owns)
            gaps = [np.full(len(each.values), np.nan) for each in reports]
            stored = [
                each._replace(first=gap, since=first + count, crossed=gap).packed()
                for each, gap in zip(reports, gaps, strict=True)
            ]
            self.timeline.record(TELL, stored, [own.id for own in owns], epoch=epoch)
            for step, own, gap, report in zip(range(first, first + count), owns, gaps, reports, strict=True):
                self._adjust(own, epoch, step, gap, report.values)
            self._write_adjustments({})
            return
        if not late:
            whole = len(owns) > 1 and all(each.is_plain for each in reports)
            batch = Batch.of(owns, [each.values for each in reports]) if whole else None
            if batch is None or np.isnan(batch.values).any():
                learner.learn_many(map(StoredReport.taught, reports, owns))
            else:
                learner.learn_many(batch)
        step = self.timeline.record(TELL, [each.packed() for each in reports], [own.id for own in owns], epoch=epoch)
        if late and owns:
            self.timeline.replay_from(epoch, step)

    def take(self, entry: DecisionEntry, report: StoredReport, *, replace: bool) -> bool:
        """Record a checked report, whatever has become of its decision. A refusal comes before any change."""
        if entry.closed is None:
            self.close([entry.decision], [report], entry.epoch)
            return True
        ends = self.ledger.events_at([entry.closed])
        news = self._revise(entry, ends, report, replace)
        self._write_adjustments(ends)
        return news

    def take_late(self, told: Sequence[tuple[DecisionEntry, StoredReport]]) -> list[FeedbackError]:
        """Do as `take` for closed decisions, also those that the study gave up on, in few queries. Return refusals."""
        ends, faults = self.ledger.events_at([entry.closed or 0 for entry, _ in told]), []
        for entry, report in told:
            end = ends[entry.closed or 0]
            try:
                self._revise(entry, ends, report, end.kind == EXPIRE and end.payload == OVERFLOW)
            except FeedbackError as error:
                faults.append(error)
        self._write_adjustments(ends)
        return faults

    def waiting(self, decision: object) -> Decision | None:
        """Return the decision, if it is open and in memory."""
        held = self.timeline.present.open.held
        if type(decision) is int:
            return held.get(decision)
        if type(decision) is not Decision or (own := held.get(decision.id)) is None:
            return None
        return own if own is decision or (own == decision and LOCAL_KEY not in vars(decision)) else None

    def _check_unbilled(self, number: int) -> None:
        if self.ledger.spends([number]):
            raise FeedbackError(f"Decision {number} has a bill, so it was carried out as asked. Nothing was changed.")

    def _amends(self, own: Decision, epoch: int, *reports: StoredReport) -> bool:
        """Return whether the present learner can take other values for a decision without a replay."""
        moment = self.timeline.present
        able = isinstance(moment.learner, StochasticLearner) and moment.learner.amends
        return able and all(each.is_plain for each in reports) and (epoch == moment.epoch or own.memo is None)

    def _adjust(self, own: Decision, epoch: int, told_at: int, before: Floats, after: Floats) -> int:
        """Let the learner swap values, and return the step of the event that `_write_adjustments` must then record."""
        self.timeline.present.adjust(own, epoch, before, after)
        self._unwritten.append((own.id, told_at, pack({"of": told_at, "before": before, "after": after})))
        return self.timeline.next_step + len(self._unwritten) - 1

    def _write_adjustments(self, tells: dict[int, Event]) -> None:
        """Record the adjustments, and what those of these tells that they concern say now."""
        if self._unwritten:
            (numbers, steps, payloads), self._unwritten = zip(*self._unwritten, strict=True), []
            self.timeline.record(ADJUST, payloads, numbers)
            changed = [(step, TELL, pack(tells[step].payload)) for step in tells.keys() & steps]
            self.ledger.storage.amend_events(changed, time.time())

    def _entry_with_key(self, key: str) -> DecisionEntry:
        if not (rows := self.ledger.storage.decisions_with_keys([key])):
            raise FeedbackError(f"No decision has the key {key!r}. Nothing was recorded. For an id, give a number.")
        if (entry := self.ledger.as_entry(rows[0])).record.get("batch", 1) > 1:
            raise FeedbackError(f"The key {key!r} names a whole batch. Nothing was recorded. Give a decision's id.")
        return entry

    def _revise(self, entry: DecisionEntry, ends: dict[int, Event], report: StoredReport, replace: bool) -> bool:
        """Record more values of a closed decision, or other ones, and keep its event in `ends` up to date."""
        if (event := ends[entry.closed or 0]).kind != TELL:
            if not replace:
                fate = "was cancelled" if is_cancellation(event) else "has expired"
                raise conflict(f"Decision {entry.decision.id} {fate}.", "tell it all the same")
            self._rewrite(event, ends, report, corrected=False)
            return True
        own, before = entry.decision, StoredReport.of(event.payload)
        if report.clicks and not replace and before.is_plain and np.isin(np.nan_to_num(before.values), (0, 1)).all():
            # Clicks come one at a time, and add up.
            clicked = own.outcome_labels.take(own.view.elements[(before.values == 1) | (report.values == 1)])
            after: StoredReport | None = StoredReport.checked(self.checker(entry.epoch), own, {"clicked": clicked})
        else:
            moved = before.in_rows_of(report, own) if not replace or before.assumed is not None else None
            after = moved and moved.joined(report)
        if after is None and not replace:
            raise conflict(f"Decision {own.id} was told {before}, not {report}.")
        added = after is not None
        after = report if after is None else self._possible(entry, before, after, report)
        if after.same_as(before):
            return False
        if added and self._amends(own, entry.epoch, before, after):
            step = self._adjust(own, entry.epoch, event.step, before.values, after.values)
            first, crossed = before.values if before.first is None else before.first, before.crossed
            if crossed is None and entry.epoch != self.timeline.present.epoch:
                crossed = before.values
            after = after._replace(first=first, since=before.since or step, crossed=crossed)
            ends[event.step] = event._replace(payload=after.payload())
        else:
            self._rewrite(event, ends, after, corrected=not added)
        return True

    def _rewrite(self, event: Event, ends: dict[int, Event], report: StoredReport, *, corrected: bool) -> None:
        self._write_adjustments(ends)
        self.ledger.amend(event, TELL, report.packed(), corrected=corrected)
        self.timeline.replay_from(event.epoch, event.step)
        ends[event.step] = event._replace(kind=TELL, payload=report.payload())

    def _possible(
        self, entry: DecisionEntry, before: StoredReport, joined: StoredReport, part: StoredReport
    ) -> StoredReport:
        """Check that the parts can have come together. If not, what was only assumed gives way."""
        own = entry.decision
        try:
            self.checker(entry.epoch).rows(joined.view(own), as_observation(joined.values), None, own.id)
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

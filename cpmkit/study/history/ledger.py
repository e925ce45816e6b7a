"""What happened in a study: its decisions, and the events that taught its learner."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.context import Context
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Rows, View
from cpmkit.core.state import State
from cpmkit.saving.packing import damaged, pack, unpack
from cpmkit.study.history.epochs import Epoch, Epochs
from cpmkit.study.history.records import build_decision, unpack_record
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.storage.schema import DecisionRow, EventRow
from cpmkit.study.storage.tables import Storage

# The kinds of event, with their payloads.
ASK = "ask"  # The random state afterwards, or None if a later ask has it.
TELL = "tell"  # A `StoredReport`'s.
EXPIRE = "expire"  # None, or OVERFLOW if the study gave up by itself, or CANCELLED.
OBSERVE = "observe"  # A log.
ADJUST = "adjust"  # The step of a tell that was added to, and its values before and after.
SET = "set"  # The study's settings that change.
SPEND = "spend"  # The arguments of an account's `settle`. Its key comes from `spend_key`.
LEND = "lend"  # A local copy's name, and what it now holds of each rule's reserve, or None.
FORGET = "forget"  # The elements whose past no longer counts.
_KINDS = (ASK, TELL, EXPIRE, OBSERVE, ADJUST, SET, SPEND, LEND, FORGET)
NO_PAYLOAD = pack(None)
OVERFLOW, CANCELLED = "overflow", "cancelled"

# Begins a transaction that reads.
Turn: TypeAlias = Callable[[], AbstractContextManager[object]]

_EVENTS_AT_ONCE = 256


class Event(NamedTuple):
    """One thing that happened."""

    step: int
    epoch: int
    kind: str
    decision: Any
    key: str | None
    at: float
    payload: Any


def spend_key(number: int) -> str:
    """Return the key of a decision's SPEND event. No user's key has a control character."""
    return f"\t{number}"


def is_cancellation(end: Event | None) -> bool:
    """Return whether this event says that a decision was never carried out."""
    return end is not None and end.kind == EXPIRE and end.payload == CANCELLED


class DecisionEntry(NamedTuple):
    """A decision, with the steps that closed it, if any, and opened it, and the record and epoch behind it."""

    decision: Decision
    epoch: int
    closed: int | None
    key: str | None
    at: float
    opened: int
    record: State
    terms: Epoch

    def as_played(self, end: Event | None) -> Decision:
        """Return the decision as it was carried out, given the closing event."""
        return StoredReport.of(end.payload).as_played(self.decision) if end and end.kind == TELL else self.decision

    def report(self, end: Event) -> StoredReport:
        """Return what is known of the values, given the closing event: those told, and those that cannot vary."""
        told = (
            StoredReport.of(end.payload) if end.kind == TELL else StoredReport(np.full(self.decision.view.size, np.nan))
        )
        return told._replace(values=self.terms.with_known(told.view(self.decision), told.values))


class Superseded(NamedTuple):
    """What an event said until the study had reached the step `until`. `corrected` is false if it was only added to."""

    step: int
    kind: str
    payload: Any
    until: int
    corrected: bool


class Ledger:
    """Reads and writes decisions and events. It must be used inside a transaction."""

    def __init__(self, storage: Storage, epochs: Epochs) -> None:
        self.storage, self.epochs = storage, epochs

    def append(
        self, first: int, epoch: int, kind: str, payloads: Sequence[bytes], numbers: Sequence[Any], key: str | None
    ) -> None:
        """Record events from the step `first` on. A tell belongs to its decision's epoch however late it comes."""
        now, steps = time.time(), range(first, first + len(payloads))
        rows: Any = [
            (step, epoch, kind, number, spend_key(number) if kind == SPEND else key, now, each)
            for step, number, each in zip(steps, numbers, payloads, strict=True)
        ]
        self.storage.add_events(rows)
        if kind in (TELL, EXPIRE):
            self.storage.connection.close_decisions(numbers, first)

    def amend(self, before: Event, kind: str, payload: bytes, *, corrected: bool = True) -> None:
        """Change an event where it stands, and keep what it said before."""
        kept = {"was": before.payload, "kind": before.kind, "until": self.storage.last_step(), "corrected": corrected}
        self.storage.add_replaced(before.step, before.at, pack(kept))
        self.storage.amend_events([(before.step, kind, payload)], time.time())

    def superseded(self, *, skip: int = 0) -> Iterator[Superseded]:
        """Yield what `amend` kept, oldest first, without the first `skip`."""
        for step, packed in self.storage.replaced(skip=skip):
            kept = unpack(packed, self.storage.location)
            if isinstance(kept, dict) and "was" in kept:
                yield Superseded(step, kept["kind"], kept["was"], kept["until"], kept["corrected"])
            else:
                # Format 1 kept only the payload.
                yield Superseded(step, OBSERVE if isinstance(kept, dict) and "starts" in kept else TELL, kept, 0, True)

    def pages(self, epoch: int, *, after: int = 0) -> Iterator[list[Event]]:
        """Yield an epoch's events in order, some at a time."""
        while rows := self.storage.events(epoch, after=after, limit=_EVENTS_AT_ONCE):
            yield [self.as_event(row) for row in rows]
            if len(rows) < _EVENTS_AT_ONCE:
                return
            after = rows[-1].step

    def event(self, step: int) -> Event:
        """Return the event of this step."""
        return self.as_event(self.storage.event(step))

    def end(self, entry: DecisionEntry) -> Event | None:
        """Return the event that closed a decision, if any has."""
        return None if entry.closed is None else self.event(entry.closed)

    def events_at(self, steps: Sequence[int]) -> dict[int, Event]:
        """Return the events of these steps."""
        found = {row.step: self.as_event(row) for row in self.storage.events_at(steps)}
        return {step: found.get(step) or self.event(step) for step in steps}

    def log(self, key: str) -> Event | None:
        """Return what was observed under this key."""
        return next(map(self.as_event, self.storage.events_with_keys([key])), None)

    def spends(self, numbers: Sequence[int]) -> dict[int, Event]:
        """Return the SPEND events of those of these decisions that have one."""
        rows = self.storage.events_with_keys([spend_key(number) for number in numbers])
        return {event.decision: event for event in map(self.as_event, rows)}

    def adjusted(self, events: Sequence[Event]) -> dict[int, DecisionEntry]:
        """Return by step the decisions of the ADJUST events that count, as each does until its tell is replaced."""
        events = [each for each in events if each.kind == ADJUST]
        tells = self.events_at([each.payload["of"] for each in events])
        told = (StoredReport.of(tells[each.payload["of"]].payload) for each in events)
        events = [
            each for each, its in zip(events, told, strict=True) if its.first is not None and its.since <= each.step
        ]
        rows = self.rows([each.decision for each in events])
        return {each.step: self.as_entry(row) for each, row in zip(events, rows, strict=True)}

    def as_event(self, row: EventRow) -> Event:
        """Unpack a stored event."""
        if row.kind not in _KINDS:
            raise damaged(self.storage.location, f"event {row.step} is garbled")
        return Event(*row[:-1], None if row.payload == NO_PAYLOAD else unpack(row.payload, self.storage.location))

    def entry(self, number: int) -> DecisionEntry | None:
        """Return a decision that the learner has made, or None if it was closed before the study began."""
        if (row := self.storage.decision(number)) is not None:
            return self.as_entry(row)
        if number > self.inherited_rounds():
            raise self.missing(number)
        return None

    def inherited_rounds(self) -> float:
        """Return how many decisions the learner had made before the study began, or infinity if it made none since."""
        steps = range(1, self.storage.last_step() + 1)
        asked = (row.decision for row in map(self.storage.event, steps) if row.kind == ASK)
        return (next(asked, None) or np.inf) - 1

    def as_entry(self, row: DecisionRow) -> DecisionEntry:
        """Unpack a stored decision."""
        record = unpack_record(row.record, self.storage.location)
        terms = self.epochs[row.epoch]
        return DecisionEntry(
            build_decision(record, terms), row.epoch, row.closed, row.key, row.at, row.opened, record, terms
        )

    def rows(self, numbers: Sequence[int]) -> list[DecisionRow]:
        """Return the rows of decisions that must exist, in this order."""
        found = {row.id: row for row in self.storage.decisions_with_ids(numbers)}
        for number in numbers:
            if number not in found:
                raise self.missing(number)
        return [found[number] for number in numbers]

    def known(self, number: int) -> DecisionEntry:
        """Return a decision that must exist."""
        return self.as_entry(self.rows([number])[0])

    def missing(self, number: int) -> Exception:
        """Return the error for a decision that should be there."""
        return damaged(self.storage.location, f"decision {number} is missing")


def rows_of(event: Event, ledger: Ledger) -> tuple[View, Floats, Floats]:
    """Return what a tell or a log showed, its values, with NaN for one that never came, and their counts."""
    view: View
    if event.kind == TELL:
        report = StoredReport.of(event.payload)
        view, values, counts = report.view(ledger.known(event.decision).decision), report.values, report.counts
    else:
        log = event.payload
        view = Rows(np.ones(len(log["elements"])), log["elements"], log["starts"])
        values, counts = log["values"], log["options"].get("counts")
    return view, values, np.ones(len(values)) if counts is None else counts


def by_context(log: State) -> list[tuple[Indices, Context | None]]:
    """Return a log's rows in groups that were seen in one context."""
    if "contexts" not in log:
        return [(np.arange(len(log["values"])), log["options"].get("context"))]
    ends = np.cumsum(np.bincount(log["context_of"]))
    return list(zip(np.split(np.argsort(log["context_of"], kind="stable"), ends[:-1]), log["contexts"], strict=True))

"""What happened in a study: its decisions, and the events that taught its learner."""

import time
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Rows, Singles, Total, View
from cpmkit.core.learner import decision_state
from cpmkit.core.state import State
from cpmkit.saving.packing import damaged, pack, unpack
from cpmkit.study._epochs import Epochs
from cpmkit.study._reports import Report
from cpmkit.study.storage.base import DecisionRow, EventRow, Storage

ASK, TELL, EXPIRE, OBSERVE = "ask", "tell", "expire", "observe"

# Begins a transaction that reads.
Turn: TypeAlias = Callable[[], AbstractContextManager[object]]

_EVENTS_AT_ONCE = 64


class Event(NamedTuple):
    """One thing that happened. The payload is the random state after an ask, a `Report`'s, or a log."""

    step: int
    epoch: int
    kind: str
    decision: Any
    key: str | None
    at: float
    payload: Any


class Entry(NamedTuple):
    """A decision, with the step that closed it, if any."""

    decision: Decision
    epoch: int
    closed: int | None
    key: str | None
    at: float


class Ledger:
    """Reads and writes decisions and events. It must be used inside a transaction."""

    def __init__(self, storage: Storage, epochs: Epochs) -> None:
        self.storage, self.epochs = storage, epochs

    def append(
        self, epoch: int, kind: str, payload: Any, *, decision: int | None = None, key: str | None = None
    ) -> int:
        """Record an event, and return its step. A tell belongs to its decision's epoch however late it comes."""
        step = self.storage.last_step() + 1
        self.storage.add_event(EventRow(step, epoch, kind, decision, key, time.time(), pack(payload)))
        if decision is not None and kind != ASK:
            self.storage.close_decision(decision, step)
        return step

    def amend(self, step: int, kind: str, payload: Any) -> None:
        """Change an event where it stands, and keep what it said before."""
        if (before := self.storage.event(step)).kind != EXPIRE:
            self.storage.add_replaced(before)
        self.storage.amend_event(step, kind, time.time(), pack(payload))

    def events(self, epoch: int, *, after: int = 0) -> Iterator[Event]:
        """Yield an epoch's events in order."""
        while rows := self.storage.events(epoch, after=after, limit=_EVENTS_AT_ONCE):
            yield from map(self.as_event, rows)
            after = rows[-1].step

    def event(self, step: int) -> Event:
        """Return the event of this step."""
        return self.as_event(self.storage.event(step))

    def log(self, key: str) -> Event | None:
        """Return what was observed under this key."""
        row = self.storage.event_with_key(key)
        return None if row is None else self.as_event(row)

    def as_event(self, row: EventRow) -> Event:
        """Unpack a stored event."""
        if row.kind not in (ASK, TELL, EXPIRE, OBSERVE):
            raise damaged(self.storage.location, f"event {row.step} is garbled")
        return Event(*row[:-1], unpack(row.payload, self.storage.location))

    def add_decision(self, decision: Decision, epoch: int, step: int, key: str | None) -> None:
        """Record a decision that was opened at this step."""
        record = pack(decision_state(decision) | {"view": view_state(decision.view)})
        self.storage.add_decision(DecisionRow(decision.id, epoch, key, time.time(), step, None, record))

    def entry(self, number: int) -> Entry | None:
        """Return a decision that the learner has made, or None if it was closed before the study began."""
        if (row := self.storage.decision(number)) is not None:
            return self.as_entry(row)
        if number > self.inherited_rounds():
            raise damaged(self.storage.location, f"decision {number} is missing")
        return None

    def inherited_rounds(self) -> float:
        """Return how many decisions the learner had made before the study began, or infinity if it made none since."""
        steps = range(1, self.storage.last_step() + 1)
        asked = (row.decision for row in map(self.storage.event, steps) if row.kind == ASK)
        return (next(asked, None) or np.inf) - 1

    def as_entry(self, row: DecisionRow) -> Entry:
        """Unpack a stored decision, in the terms of the problem that it was made for."""
        epoch, record = self.epochs[row.epoch], unpack(row.record, self.storage.location)
        action = np.asarray(record["action"], dtype=np.int64)
        action.setflags(write=False)
        view = epoch.oracle.view(action, record["probe"]) if record["view"] is None else build_view(record["view"])
        labels, outcome_labels = epoch.problem.labels, epoch.problem._outcome_labels
        decision = Decision(row.id, action, record["probe"], view, record["memo"], labels, outcome_labels)
        return Entry(decision, row.epoch, row.closed, row.key, row.at)

    def known(self, number: int) -> Entry:
        """Return a decision that must exist."""
        if (entry := self.entry(number)) is None:
            raise damaged(self.storage.location, f"decision {number} is missing")
        return entry

    def decision(self, number: int) -> Decision:
        """Return only the `Decision` of `known`."""
        return self.known(number).decision


class OpenDecisions(MutableMapping[int, Decision]):
    """Stands in for a learner's own dict of open decisions, and leaves them on disk until one is wanted.

    It shows the ledger as of `step`, with the changes that the learner has made since.
    """

    def __init__(self, ledger: Ledger, epoch: int, step: int, count: int) -> None:
        self._ledger, self.epoch, self.step, self._count = ledger, epoch, step, count
        self._changes: dict[int, Decision | None] = {}

    def advance(self, step: int) -> None:
        """Note that the ledger's event of this step accounts for all changes."""
        self.step = step
        self._changes.clear()

    def __getitem__(self, number: int) -> Decision:
        if number not in self._changes and self._was_open(number):
            self._changes[number] = self._ledger.decision(number)
        if (decision := self._changes.get(number)) is None:
            raise KeyError(number)
        return decision

    def __setitem__(self, number: int, decision: Decision) -> None:
        self._changes[number] = decision
        self._count += 1

    def __delitem__(self, number: int) -> None:
        self._changes[number] = None
        self._count -= 1

    def __iter__(self) -> Iterator[int]:
        numbers = sorted({*self._ledger.storage.open_at(self.epoch, self.step), *self._changes})
        return iter([number for number in numbers if self._changes.get(number, True) is not None])

    def __len__(self) -> int:
        return self._count

    def _was_open(self, number: int) -> bool:
        row = self._ledger.storage.decision(number)
        return row is not None and row.epoch == self.epoch and row.opened <= self.step < (row.closed or np.inf)


def rows_of(event: Event, ledger: Ledger) -> tuple[View, Floats, Floats]:
    """Return what a tell or a log showed, its values, with NaN for one that never came, and their counts."""
    view: View
    if event.kind == TELL:
        report = Report.of(event.payload)
        view, values, counts = report.view(ledger.decision(event.decision)), report.values, report.counts
    else:
        log = event.payload
        view = Rows(np.ones(len(log["elements"])), log["elements"], log["starts"])
        values, counts = log["values"], log["options"].get("counts")
    return view, values, np.ones(len(values)) if counts is None else counts


def view_state(view: View) -> State | None:
    """Describe a view, so that a decision can be shown without the feedback function that made it."""
    if type(view) not in (Singles, Total, Rows):
        # A problem's own kind of view may have checks of its own, so its oracle builds it again.
        return None
    if type(view) in (Singles, Total):
        return {"summed": type(view) is Total, "elements": view.elements}
    return dict(zip(("coefficients", "elements", "starts"), view.compressed(), strict=True))


def build_view(state: State) -> View:
    """Build the view that `view_state` described."""
    if "summed" in state:
        return Total(state["elements"]) if state["summed"] else Singles(state["elements"])
    return Rows(state["coefficients"], state["elements"], state["starts"])

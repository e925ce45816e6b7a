"""What happened in a study: its decisions, and the events that taught its learner."""

import time
from collections.abc import Iterator, MutableMapping
from sqlite3 import Cursor
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.learner import decision_state
from cpmkit.core.state import State
from cpmkit.core.views import Rows, Singles, Total, View
from cpmkit.saving.packing import pack, unpack
from cpmkit.study._database import Database
from cpmkit.study._epochs import Epochs

ASK, TELL, EXPIRE, OBSERVE = "ask", "tell", "expire", "observe"

_EVENT = "SELECT step, epoch, kind, decision, payload FROM events"


class Event(NamedTuple):
    """One thing that happened. The payload is the random state after an ask, the values of a tell, or a log."""

    step: int
    epoch: int
    kind: str
    decision: int
    payload: Any


class Entry(NamedTuple):
    """A decision, with the step that closed it, if any."""

    decision: Decision
    epoch: int
    closed: int | None


class Ledger:
    """Reads and writes decisions and events. It must be used inside a transaction."""

    def __init__(self, database: Database, epochs: Epochs) -> None:
        self.database, self.epochs = database, epochs

    @property
    def last_step(self) -> int:
        """The newest event's number."""
        return int(self.database.one("SELECT coalesce(max(step), 0) FROM events")[0])

    def append(
        self, epoch: int, kind: str, payload: Any, *, decision: int | None = None, key: str | None = None
    ) -> int:
        """Record an event, and return its step."""
        step = self.database.run(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", epoch, kind, decision, key, time.time(), pack(payload)
        ).lastrowid
        assert step is not None
        if kind in (TELL, EXPIRE):
            self.database.run("UPDATE decisions SET closed = ? WHERE id = ?", step, decision)
        return step

    def amend(self, step: int, kind: str, payload: Any) -> None:
        """Change an event where it stands, and keep what it said before."""
        run = self.database.run
        run("INSERT INTO replaced SELECT step, at, payload FROM events WHERE step = ? AND kind != ?", step, EXPIRE)
        run("UPDATE events SET kind = ?, at = ?, payload = ? WHERE step = ?", kind, time.time(), pack(payload), step)

    def events(self, epoch: int, *, after: int = 0) -> Iterator[Event]:
        """Yield an epoch's events in order."""
        while rows := self.database.run(
            f"{_EVENT} WHERE epoch = ? AND step > ? ORDER BY step LIMIT 64", epoch, after
        ).fetchall():
            yield from map(self._event, rows)
            after = rows[-1][0]

    def event(self, step: int) -> Event:
        """Return the event of this step."""
        return self._event(self.database.one(f"{_EVENT} WHERE step = ?", step))

    def log(self, key: str) -> Event | None:
        """Return what was observed under this key."""
        row = self.database.one(f"{_EVENT} WHERE key = ?", key)
        return None if row is None else self._event(row)

    def _event(self, row: tuple[int, int, str, int, bytes]) -> Event:
        return Event(*row[:4], unpack(row[4], self.database.path))

    def add_decision(self, decision: Decision, epoch: int, step: int, key: str | None) -> None:
        """Record a decision that was opened at this step."""
        record = pack(decision_state(decision) | {"view": view_state(decision.view)})
        self.database.run(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, NULL, ?)", decision.id, epoch, key, time.time(), step, record
        )

    def entry(self, number: int) -> Entry | None:
        """Return the decision with this id, in the terms of the problem that it was made for."""
        row = self.database.one("SELECT epoch, closed, record FROM decisions WHERE id = ?", number)
        if row is None:
            return None
        epoch, record = self.epochs[row[0]], unpack(row[2], self.database.path)
        action = np.asarray(record["action"], dtype=np.int64)
        action.setflags(write=False)
        view = epoch.oracle.view(action, record["probe"]) if record["view"] is None else build_view(record["view"])
        labels = epoch.problem.labels
        decision = Decision(number, action, record["probe"], view, record["memo"], labels, epoch.outcome_labels)
        return Entry(decision, row[0], row[1])

    def decision(self, number: int) -> Decision:
        """Return a decision that is known to exist."""
        entry = self.entry(number)
        assert entry is not None
        return entry.decision

    def pending(self, *, before: float = np.inf) -> list[int]:
        """Return the ids of the decisions that are still open, of those made before this time."""
        rows = self.database.run("SELECT id FROM decisions WHERE closed IS NULL AND at < ? ORDER BY epoch, id", before)
        return [number for (number,) in rows]

    def oldest_pending(self, epoch: int) -> int:
        """Return the id of this epoch's oldest open decision."""
        return int(self.database.one("SELECT min(id) FROM decisions WHERE closed IS NULL AND epoch = ?", epoch)[0])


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
        numbers = sorted({*self._all_open(), *self._changes})
        return iter([number for number in numbers if self._changes.get(number, True) is not None])

    def __len__(self) -> int:
        return self._count

    def _was_open(self, number: int) -> bool:
        query = (
            "SELECT 1 FROM decisions "
            "WHERE id = :id AND epoch = :epoch AND opened <= :step AND (closed IS NULL OR closed > :step)"
        )
        return self._select(query, id=number).fetchone() is not None

    def _all_open(self) -> list[int]:
        # Those still open and those closed since, so that the cost does not grow with the study's age.
        query = (
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = :epoch AND opened <= :step UNION ALL "
            "SELECT id FROM events JOIN decisions ON id = decision "
            "WHERE events.epoch = :epoch AND step > :step AND closed = step AND opened <= :step"
        )
        return [number for (number,) in self._select(query)]

    def _select(self, query: str, **values: int) -> Cursor:
        return self._ledger.database.run(query, epoch=self.epoch, step=self.step, **values)


def rows_of(event: Event, ledger: Ledger) -> tuple[View, Floats]:
    """Return what a tell or a log showed, and its values, with NaN for one that never came."""
    if event.kind == TELL:
        return ledger.decision(event.decision).view, event.payload
    log = event.payload
    return Rows(np.ones(len(log["elements"])), log["elements"], log["starts"]), log["values"]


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


def as_observation(values: Floats) -> list[float | None]:
    """Turn stored values, in which NaN marks one that never came, into what `tell` takes."""
    return [None if missing else value for value, missing in zip(values.tolist(), np.isnan(values), strict=True)]

"""Every query of a study, once, in the SQL that SQLite and PostgreSQL share."""

import secrets
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self, TypeVar

from cpmkit.saving.packing import damaged
from cpmkit.study.storage.connection import FORMAT_VERSION, Connection
from cpmkit.study.storage.schema import NEVER, DecisionRow, EpochRow, EventRow

Row = TypeVar("Row", EpochRow, DecisionRow, EventRow)
Value = TypeVar("Value")

_TABLES = {EpochRow: "epochs", DecisionRow: "decisions", EventRow: "events"}
# Older versions of SQLite take 999 parameters at most.
_ROWS_AT_ONCE = 512


class Storage:
    """Reads and writes a study's rows, inside a transaction of its `connection`. Values are always parameters."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.location = connection, connection.location
        self._run, self._insert = connection.run, connection.insert

    def initialise(self, max_open: int, notes: bytes) -> None:
        """Lay out a new study with these settings, refusing a place that is taken."""
        self.connection.create_tables()
        self._insert("settings", [(max_open, notes)])
        # Random, so that a process which holds a dropped study of this name does not take this one for it.
        self._insert("head", [(secrets.randbits(30) << 32, b"")])

    def copy_into(self, target: Self) -> None:
        """Write the study as of this transaction, which only reads, to a free place."""
        with target.connection.transaction(write=True):
            target.initialise(self.max_open(), self.notes())
            target.set_head(self.head())
            for number in range(self.last_epoch() + 1):
                target.add_epoch(self.epoch(number))
            after = 0
            while decisions := self.decisions(after=after, limit=_ROWS_AT_ONCE):
                target.add_decisions(decisions)
                after = decisions[-1].id
            for after in range(0, self.last_step(), _ROWS_AT_ONCE):
                target.add_events(self._rows(EventRow, "step > ? ORDER BY step LIMIT ?", after, _ROWS_AT_ONCE))
            for step, at, payload in self._run("SELECT step, at, payload FROM replaced ORDER BY rowid"):
                target.add_replaced(step, at, payload)
            for epoch, step, useful_until in self._run("SELECT epoch, step, useful_until FROM checkpoints"):
                target.set_checkpoint(epoch, step, useful_until, self.last_checkpoint(epoch, before=step + 1))
            if self.connection.version() == FORMAT_VERSION:
                target.connection.insert("early", self._run("SELECT * FROM early"))

    def max_open(self) -> int:
        """Return how many decisions may wait for feedback."""
        return self._value(int, "SELECT max_open FROM settings")

    def set_max_open(self, most: int) -> None:
        """Change `max_open`."""
        self._run("UPDATE settings SET max_open = ?", most)

    def notes(self) -> bytes:
        """Return the user's notes."""
        return self._value(bytes, "SELECT notes FROM settings")

    def set_notes(self, notes: bytes) -> None:
        """Change the user's notes."""
        self._run("UPDATE settings SET notes = ?", notes)

    def add_epoch(self, row: EpochRow) -> None:
        """Begin an epoch."""
        self._insert("epochs", [row])

    def last_epoch(self) -> int:
        """Return the present epoch's number."""
        return self._value(int, "SELECT max(epoch) FROM epochs")

    def epoch(self, number: int) -> EpochRow:
        """Return an epoch that exists."""
        return self._needed(EpochRow, self._row(EpochRow, "epoch = ?", number))

    def epoch_token(self, number: int) -> str:
        """Return only its token, which is cheap however large its problem."""
        return self._value(str, "SELECT token FROM epochs WHERE epoch = ?", number)

    def add_decisions(self, rows: Sequence[DecisionRow]) -> None:
        """Record decisions."""
        self._insert("decisions", rows)

    def decision(self, number: int) -> DecisionRow | None:
        """Return the decision with this id."""
        return self._row(DecisionRow, "id = ?", number)

    def decisions_with_keys(self, keys: Sequence[str]) -> list[DecisionRow]:
        """Return the decisions that were made under any of these keys."""
        return self._among(DecisionRow, "key", keys)

    def decisions_with_ids(self, numbers: Sequence[int]) -> list[DecisionRow]:
        """Return the decisions that have any of these ids."""
        return self._among(DecisionRow, "id", numbers)

    def decisions(self, *, after: int, limit: int) -> list[DecisionRow]:
        """Return the first decisions with an id above `after`, in order."""
        return self._rows(DecisionRow, "id > ? ORDER BY id LIMIT ?", after, limit)

    def pending(self, *, before: float) -> list[int]:
        """Return the ids of the open decisions that were made before this time, in order."""
        return self._ids("SELECT id FROM decisions WHERE closed IS NULL AND at < ? ORDER BY epoch, id", before)

    def overdue_decisions(self, *, before: float) -> list[int]:
        """Do as `pending` without reading them all, by stopping at the first that is younger."""
        query = "SELECT epoch, id, at FROM decisions WHERE closed IS NULL AND (epoch, id) > (?, ?) ORDER BY epoch, id"
        found: list[int] = []
        after = -1, 0
        while rows := self._run(f"{query} LIMIT ?", *after, len(found) + 1):
            for epoch, number, at in rows:
                if at >= before:
                    return found
                found.append(number)
                after = epoch, number
        return found

    def oldest_pending(self, epoch: int, count: int) -> list[int]:
        """Return the ids of an epoch's oldest open decisions, in order."""
        return self._ids(
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = ? ORDER BY id LIMIT ?", epoch, count
        )

    def open_at(self, epoch: int, step: int) -> list[int]:
        """Return the ids of an epoch's decisions that were open just after this step."""
        # Those still open and those closed since, so that the cost does not grow with the study's age.
        query = (
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = ? AND opened <= ? UNION ALL "
            "SELECT id FROM events JOIN decisions ON id = decision "
            "WHERE events.epoch = ? AND step > ? AND closed = step AND opened <= ?"
        )
        return self._ids(query, epoch, step, epoch, step, step)

    def add_events(self, rows: Sequence[EventRow]) -> None:
        """Record the events of the steps after `last_step`."""
        self._insert("events", rows)

    def amend_events(self, changes: Sequence[tuple[int, str, bytes]], at: float) -> None:
        """Give events another kind and payload where they stand."""
        rows = [(kind, at, payload, step) for step, kind, payload in changes]
        self.connection.run_many("UPDATE events SET kind = ?, at = ?, payload = ? WHERE step = ?", rows)

    def set_key(self, number: int, key: str) -> None:
        """Give a decision another key."""
        self._run("UPDATE decisions SET key = ? WHERE id = ?", key, number)

    def last_step(self) -> int:
        """Return the newest event's step, or 0."""
        return self._value(int, "SELECT coalesce(max(step), 0) FROM events")

    def event(self, step: int) -> EventRow:
        """Return an event that exists."""
        return self._needed(EventRow, self._row(EventRow, "step = ?", step))

    def events_at(self, steps: Sequence[int]) -> list[EventRow]:
        """Return the events of any of these steps."""
        return self._among(EventRow, "step", steps)

    def steps_with(self, kind: str, payload: bytes) -> list[int]:
        """Return the steps of the events that are just so. It reads them all."""
        return self._ids("SELECT step FROM events WHERE kind = ? AND payload = ? ORDER BY step", kind, payload)

    def events_with_keys(self, keys: Sequence[str]) -> list[EventRow]:
        """Return the events that have any of these keys."""
        return self._among(EventRow, "key", keys)

    def events(self, epoch: int, *, after: int, limit: int) -> list[EventRow]:
        """Return an epoch's first events past the step `after`, in order."""
        return self._rows(EventRow, "epoch = ? AND step > ? ORDER BY step LIMIT ?", epoch, after, limit)

    def add_replaced(self, step: int, at: float, payload: bytes) -> None:
        """Keep what an event said before it was amended."""
        # Numbered here, since a sequence would leave a gap after a rollback.
        number = self._value(int, "SELECT coalesce(max(rowid), 0) + 1 FROM replaced")
        self._run("INSERT INTO replaced (rowid, step, at, payload) VALUES (?, ?, ?, ?)", number, step, at, payload)

    def replaced(self, *, skip: int) -> list[tuple[int, bytes]]:
        """Return the steps and payloads that `add_replaced` kept, in its order, without the first `skip`."""
        return self._run("SELECT step, payload FROM replaced WHERE rowid > ? ORDER BY rowid", skip)

    def add_early(self, reports: Sequence[tuple[str, bytes]], now: float, most: int) -> int:
        """Keep reports by key until their decisions come. Return how many old ones gave way, so that `most` remain."""
        last = self._value(int, "SELECT coalesce(max(number), 0) FROM early")
        self._insert("early", [(number, key, now, each) for number, (key, each) in enumerate(reports, last + 1)])
        edge = last + len(reports) - most
        if dropped := self._value(int, "SELECT count(*) FROM early WHERE number <= ?", edge):
            self._run("DELETE FROM early WHERE number <= ?", edge)
        return dropped

    def take_early(self, keys: Sequence[str]) -> list[tuple[str, bytes]]:
        """Remove and return the early reports with these keys, those of each key in their order."""
        found = []
        for marks, page in _pages(keys if self._run("SELECT 1 FROM early LIMIT 1") else ()):
            if rows := self._run(f"SELECT key, payload FROM early WHERE key IN ({marks}) ORDER BY number", *page):
                self._run(f"DELETE FROM early WHERE key IN ({marks})", *page)
                found += rows
        return found

    def overdue(self, *, before: float) -> list[str]:
        """Return the keys of the early reports from before this time, each only once in the study's life."""
        if rows := self._run("SELECT key FROM early WHERE at < ?", before):
            self._run("UPDATE early SET at = NULL WHERE at < ?", before)
        return [key for (key,) in rows]

    def position(self) -> tuple[Hashable, int]:
        """Return something that changes with each `set_head`, and `last_step`."""
        rows = self._run("SELECT revision, (SELECT coalesce(max(step), 0) FROM events) FROM head")
        revision, step = rows[0] if rows else (None, None)
        return (self._needed(int, revision), self.connection.generation), self._needed(int, step)

    def head(self) -> bytes:
        """Return the learner that was stored last. The events since then bring it up to date."""
        return self._value(bytes, "SELECT snapshot FROM head")

    def set_head(self, snapshot: bytes) -> None:
        """Store the present learner."""
        self._run("UPDATE head SET revision = revision + 1, snapshot = ?", snapshot)

    def set_checkpoint(self, epoch: int, step: int, useful_until: int | None, snapshot: bytes) -> None:
        """Store the learner of this point, until the study reaches the step `useful_until` or, with None, for good."""
        self._run("DELETE FROM checkpoints WHERE epoch = ? AND step = ?", epoch, step)
        self._insert("checkpoints", [(epoch, step, useful_until, snapshot)])

    def last_checkpoint(self, epoch: int, *, before: int = NEVER) -> bytes:
        """Return the latest checkpoint from before this step of this epoch."""
        query = "SELECT snapshot FROM checkpoints WHERE (epoch, step) < (?, ?) ORDER BY epoch DESC, step DESC LIMIT 1"
        return self._value(bytes, query, epoch, before)

    def checkpoints(self) -> Iterator[bytes]:
        """Yield every checkpoint."""
        for epoch, step in self._run("SELECT epoch, step FROM checkpoints"):
            yield self._value(bytes, "SELECT snapshot FROM checkpoints WHERE epoch = ? AND step = ?", epoch, step)

    def drop_checkpoints_from(self, epoch: int, step: int) -> None:
        """Delete the checkpoints at this point and after it."""
        self._run("DELETE FROM checkpoints WHERE (epoch, step) >= (?, ?)", epoch, step)

    def drop_stale_checkpoints(self, now: int) -> None:
        """Delete those that were useful until the step `now` at most."""
        self._run("DELETE FROM checkpoints WHERE useful_until <= ?", now)

    def drop_final_checkpoint(self, epoch: int) -> None:
        """Delete the one that was kept for good as this epoch's end. One at step 0 stays."""
        self._run("DELETE FROM checkpoints WHERE epoch = ? AND step > 0 AND useful_until IS NULL", epoch)

    def _among(self, kind: type[Row], column: str, values: Sequence[object]) -> list[Row]:
        return [row for marks, page in _pages(values) for row in self._rows(kind, f"{column} IN ({marks})", *page)]

    def _rows(self, kind: type[Row], condition: str, *values: Any) -> list[Row]:
        rows = self._run(f"SELECT * FROM {_TABLES[kind]} WHERE {condition}", *values)
        types = kind.__annotations__.values()
        if not all(len(row) == len(types) and all(map(isinstance, row, types)) for row in rows):
            raise damaged(self.location, f"one of its {_TABLES[kind]} is garbled")
        return [kind(*row) for row in rows]

    def _row(self, kind: type[Row], condition: str, value: object) -> Row | None:
        return next(iter(self._rows(kind, condition, value)), None)

    def _ids(self, query: str, *values: Any) -> list[int]:
        return [self._needed(int, number) for (number,) in self._run(query, *values)]

    def _value(self, kind: type[Value], query: str, *values: Any) -> Value:
        rows = self._run(query, *values)
        return self._needed(kind, rows and rows[0][0])

    def _needed(self, kind: type[Value], found: object) -> Value:
        if not isinstance(found, kind):
            raise damaged(self.location, "a row is missing")
        return found


def _pages(values: Sequence[object]) -> Iterator[tuple[str, Sequence[object]]]:
    """Yield some values at a time, with as many marks."""
    for start in range(0, len(values), _ROWS_AT_ONCE):
        page = values[start : start + _ROWS_AT_ONCE]
        yield ", ".join("?" * len(page)), page

"""A study's tables and queries, in the SQL that SQLite and PostgreSQL share."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self, TypeVar

from cpmkit.saving.packing import damaged
from cpmkit.study.storage.base import NEVER, DecisionRow, EpochRow, EventRow, Storage

Row = TypeVar("Row", EpochRow, DecisionRow, EventRow)
Value = TypeVar("Value")

# The columns of epochs, decisions and events are the fields of their rows, in the same order.
SCHEMA = """
CREATE TABLE settings (max_open INTEGER NOT NULL, notes BLOB NOT NULL);
CREATE TABLE head (revision INTEGER NOT NULL, snapshot BLOB NOT NULL);
CREATE TABLE epochs (
    epoch INTEGER PRIMARY KEY, token TEXT NOT NULL, at REAL NOT NULL, donor INTEGER NOT NULL,
    oracle BLOB NOT NULL, options BLOB NOT NULL);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, key TEXT UNIQUE, at REAL NOT NULL,
    opened INTEGER NOT NULL, closed INTEGER, record BLOB NOT NULL);
CREATE INDEX pending ON decisions (epoch, id) WHERE closed IS NULL;
CREATE TABLE events (
    step INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, kind TEXT NOT NULL, decision INTEGER, key TEXT,
    at REAL NOT NULL, payload BLOB NOT NULL);
CREATE INDEX replay ON events (epoch, step);
CREATE UNIQUE INDEX logs ON events (key) WHERE key IS NOT NULL;
CREATE TABLE replaced (step INTEGER NOT NULL, at REAL NOT NULL, payload BLOB NOT NULL);
CREATE TABLE checkpoints (
    epoch INTEGER NOT NULL, step INTEGER NOT NULL, useful_until INTEGER, snapshot BLOB NOT NULL,
    PRIMARY KEY (epoch, step));
CREATE INDEX thinning ON checkpoints (useful_until)
"""
_TABLES = {EpochRow: "epochs", DecisionRow: "decisions", EventRow: "events"}
# Older versions of SQLite take 999 parameters at most.
_ROWS_AT_ONCE = 512


class TableStorage(Storage):
    """A storage that only needs to be told how to run a statement. Values are always parameters, marked `?`."""

    @abstractmethod
    def _create_tables(self) -> None:
        """Lay out `SCHEMA`, refusing a place that is taken."""

    @abstractmethod
    def _run(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement, and return its rows."""

    @abstractmethod
    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add whole rows."""

    def initialise(self, max_open: int, notes: bytes) -> None:
        self._create_tables()
        self._insert("settings", [(max_open, notes)])
        self._insert("head", [(0, b"")])

    def copy_into(self, target: Self) -> None:
        with target.transaction(write=True):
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

    def max_open(self) -> int:
        return self._value(int, "SELECT max_open FROM settings")

    def set_max_open(self, most: int) -> None:
        self._run("UPDATE settings SET max_open = ?", most)

    def notes(self) -> bytes:
        return self._value(bytes, "SELECT notes FROM settings")

    def set_notes(self, notes: bytes) -> None:
        self._run("UPDATE settings SET notes = ?", notes)

    def add_epoch(self, row: EpochRow) -> None:
        self._insert("epochs", [row])

    def last_epoch(self) -> int:
        return self._value(int, "SELECT max(epoch) FROM epochs")

    def epoch(self, number: int) -> EpochRow:
        return self._needed(EpochRow, self._row(EpochRow, "epoch = ?", number))

    def epoch_token(self, number: int) -> str:
        return self._value(str, "SELECT token FROM epochs WHERE epoch = ?", number)

    def add_decisions(self, rows: Sequence[DecisionRow]) -> None:
        self._insert("decisions", rows)

    def decision(self, number: int) -> DecisionRow | None:
        return self._row(DecisionRow, "id = ?", number)

    def decisions_with_keys(self, keys: Sequence[str]) -> list[DecisionRow]:
        return self._among(DecisionRow, "key", keys)

    def decisions_with_ids(self, numbers: Sequence[int]) -> list[DecisionRow]:
        return self._among(DecisionRow, "id", numbers)

    def decisions(self, *, after: int, limit: int) -> list[DecisionRow]:
        return self._rows(DecisionRow, "id > ? ORDER BY id LIMIT ?", after, limit)

    def pending(self, *, before: float) -> list[int]:
        return self._ids("SELECT id FROM decisions WHERE closed IS NULL AND at < ? ORDER BY epoch, id", before)

    def oldest_pending(self, epoch: int, count: int) -> list[int]:
        return self._ids(
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = ? ORDER BY id LIMIT ?", epoch, count
        )

    def open_at(self, epoch: int, step: int) -> list[int]:
        # Those still open and those closed since, so that the cost does not grow with the study's age.
        query = (
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = ? AND opened <= ? UNION ALL "
            "SELECT id FROM events JOIN decisions ON id = decision "
            "WHERE events.epoch = ? AND step > ? AND closed = step AND opened <= ?"
        )
        return self._ids(query, epoch, step, epoch, step, step)

    def add_events(self, rows: Sequence[EventRow]) -> None:
        self._insert("events", rows)

    def amend_event(self, step: int, kind: str, at: float, payload: bytes) -> None:
        self._run("UPDATE events SET kind = ?, at = ?, payload = ? WHERE step = ?", kind, at, payload, step)

    def last_step(self) -> int:
        return self._value(int, "SELECT coalesce(max(step), 0) FROM events")

    def event(self, step: int) -> EventRow:
        return self._needed(EventRow, self._row(EventRow, "step = ?", step))

    def events_at(self, steps: Sequence[int]) -> list[EventRow]:
        return self._among(EventRow, "step", steps)

    def event_with_key(self, key: str) -> EventRow | None:
        return self._row(EventRow, "key = ?", key)

    def events(self, epoch: int, *, after: int, limit: int) -> list[EventRow]:
        return self._rows(EventRow, "epoch = ? AND step > ? ORDER BY step LIMIT ?", epoch, after, limit)

    def add_replaced(self, step: int, at: float, payload: bytes) -> None:
        # Numbered here, since a sequence would leave a gap after a rollback.
        number = self._value(int, "SELECT coalesce(max(rowid), 0) + 1 FROM replaced")
        self._run("INSERT INTO replaced (rowid, step, at, payload) VALUES (?, ?, ?, ?)", number, step, at, payload)

    def replaced(self, *, skip: int) -> list[tuple[int, bytes]]:
        return self._run("SELECT step, payload FROM replaced WHERE rowid > ? ORDER BY rowid", skip)

    def position(self) -> tuple[Hashable, int]:
        rows = self._run("SELECT revision, (SELECT coalesce(max(step), 0) FROM events) FROM head")
        revision, step = rows[0] if rows else (None, None)
        return self._needed(int, revision), self._needed(int, step)

    def head(self) -> bytes:
        return self._value(bytes, "SELECT snapshot FROM head")

    def set_head(self, snapshot: bytes) -> None:
        self._run("UPDATE head SET revision = revision + 1, snapshot = ?", snapshot)

    def set_checkpoint(self, epoch: int, step: int, useful_until: int | None, snapshot: bytes) -> None:
        self._run("DELETE FROM checkpoints WHERE epoch = ? AND step = ?", epoch, step)
        self._insert("checkpoints", [(epoch, step, useful_until, snapshot)])

    def last_checkpoint(self, epoch: int, *, before: int = NEVER) -> bytes:
        query = "SELECT snapshot FROM checkpoints WHERE (epoch, step) < (?, ?) ORDER BY epoch DESC, step DESC LIMIT 1"
        return self._value(bytes, query, epoch, before)

    def checkpoints(self) -> Iterator[bytes]:
        for epoch, step in self._run("SELECT epoch, step FROM checkpoints"):
            yield self._value(bytes, "SELECT snapshot FROM checkpoints WHERE epoch = ? AND step = ?", epoch, step)

    def drop_checkpoints_from(self, epoch: int, step: int) -> None:
        self._run("DELETE FROM checkpoints WHERE (epoch, step) >= (?, ?)", epoch, step)

    def drop_stale_checkpoints(self, now: int) -> None:
        self._run("DELETE FROM checkpoints WHERE useful_until <= ?", now)

    def drop_final_checkpoint(self, epoch: int) -> None:
        self._run("DELETE FROM checkpoints WHERE epoch = ? AND step > 0 AND useful_until IS NULL", epoch)

    def _among(self, kind: type[Row], column: str, values: Sequence[object]) -> list[Row]:
        pages = (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
        return [row for page in pages for row in self._rows(kind, f"{column} IN ({', '.join('?' * len(page))})", *page)]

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

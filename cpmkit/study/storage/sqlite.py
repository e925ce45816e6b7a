"""A study in one SQLite file: its tables and its queries."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from cpmkit.saving.packing import damaged
from cpmkit.study.storage.base import DecisionRow, EpochRow, EventRow, Storage
from cpmkit.study.storage.sqlite_file import SqliteFile

Row = TypeVar("Row", EpochRow, DecisionRow, EventRow)
Value = TypeVar("Value")

# The columns of epochs, decisions and events are the fields of their rows, in the same order.
_SCHEMA = """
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
# These read the newest page of each index. Asking for `at` makes SQLite follow each entry to its row.
_INDEX_ENDS = (
    "SELECT at FROM events INDEXED BY replay ORDER BY epoch DESC, step DESC LIMIT 512",
    "SELECT at FROM events INDEXED BY logs WHERE key IS NOT NULL ORDER BY key DESC LIMIT 512",
    "SELECT at FROM decisions INDEXED BY pending WHERE closed IS NULL ORDER BY epoch DESC, id DESC LIMIT 512",
    "SELECT at FROM decisions WHERE key IS NULL ORDER BY key DESC, id DESC LIMIT 512",
    "SELECT at FROM decisions WHERE key IS NOT NULL ORDER BY key DESC LIMIT 512",
    "SELECT step FROM checkpoints INDEXED BY thinning ORDER BY useful_until DESC LIMIT 512",
    "SELECT at FROM replaced ORDER BY rowid DESC LIMIT 512",
)
_TABLES = {EpochRow: "epochs", DecisionRow: "decisions", EventRow: "events"}


class SqliteStorage(Storage):
    """The default storage, which needs no server."""

    def __init__(self, path: Path, *, create: bool, timeout: float) -> None:
        self.file = SqliteFile(path, create=create, timeout=timeout)
        self.location, self.address, self.timeout = path, self.file.address, timeout

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        return self.file.transaction(write=write)

    def initialise(self, max_open: int, notes: bytes) -> None:
        self.file.create_tables(_SCHEMA)
        self.file.run("INSERT INTO settings VALUES (?, ?)", max_open, notes)
        self.file.run("INSERT INTO head VALUES (0, x'')")

    def close(self) -> None:
        self.file.close()

    def check(self, *, whole: bool) -> None:
        self.file.check_length()
        if whole:
            # Pages in the cache would hide what has happened to the file since.
            self.file.run("PRAGMA shrink_memory")
            if (fault := self._value(str, "PRAGMA integrity_check(1)")) != "ok":
                raise damaged(self.location, fault.splitlines()[-1])
        for query in _INDEX_ENDS:
            if (None,) in self.file.run(query).fetchall():
                raise damaged(self.location, "its end is garbled")

    def backup(self, path: Path) -> None:
        self.file.backup(path)

    def max_open(self) -> int:
        return self._value(int, "SELECT max_open FROM settings")

    def set_max_open(self, most: int) -> None:
        self.file.run("UPDATE settings SET max_open = ?", most)

    def notes(self) -> bytes:
        return self._value(bytes, "SELECT notes FROM settings")

    def set_notes(self, notes: bytes) -> None:
        self.file.run("UPDATE settings SET notes = ?", notes)

    def add_epoch(self, row: EpochRow) -> None:
        self._insert(row)

    def last_epoch(self) -> int:
        return self._value(int, "SELECT max(epoch) FROM epochs")

    def epoch(self, number: int) -> EpochRow:
        return self._needed(EpochRow, self._row(EpochRow, "epoch = ?", number))

    def epoch_token(self, number: int) -> str:
        return self._value(str, "SELECT token FROM epochs WHERE epoch = ?", number)

    def add_decision(self, row: DecisionRow) -> None:
        self._insert(row)

    def close_decision(self, number: int, step: int) -> None:
        self.file.run("UPDATE decisions SET closed = ? WHERE id = ?", step, number)

    def decision(self, number: int) -> DecisionRow | None:
        return self._row(DecisionRow, "id = ?", number)

    def decision_with_key(self, key: str) -> DecisionRow | None:
        return self._row(DecisionRow, "key = ?", key)

    def decisions(self, *, after: int, limit: int) -> list[DecisionRow]:
        return self._rows(DecisionRow, "id > ? ORDER BY id LIMIT ?", after, limit)

    def pending(self, *, before: float) -> list[int]:
        return self._ids("SELECT id FROM decisions WHERE closed IS NULL AND at < ? ORDER BY epoch, id", before)

    def oldest_pending(self, epoch: int) -> int:
        return self._value(int, "SELECT min(id) FROM decisions WHERE closed IS NULL AND epoch = ?", epoch)

    def open_at(self, epoch: int, step: int) -> list[int]:
        # Those still open and those closed since, so that the cost does not grow with the study's age.
        query = (
            "SELECT id FROM decisions WHERE closed IS NULL AND epoch = :epoch AND opened <= :step UNION ALL "
            "SELECT id FROM events JOIN decisions ON id = decision "
            "WHERE events.epoch = :epoch AND step > :step AND closed = step AND opened <= :step"
        )
        return self._ids(query, epoch=epoch, step=step)

    def add_event(self, row: EventRow) -> None:
        self._insert(row)

    def amend_event(self, step: int, kind: str, at: float, payload: bytes) -> None:
        self.file.run("UPDATE events SET kind = ?, at = ?, payload = ? WHERE step = ?", kind, at, payload, step)

    def last_step(self) -> int:
        return self._value(int, "SELECT coalesce(max(step), 0) FROM events")

    def event(self, step: int) -> EventRow:
        return self._needed(EventRow, self._row(EventRow, "step = ?", step))

    def event_with_key(self, key: str) -> EventRow | None:
        return self._row(EventRow, "key = ?", key)

    def events(self, epoch: int, *, after: int, limit: int) -> list[EventRow]:
        return self._rows(EventRow, "epoch = ? AND step > ? ORDER BY step LIMIT ?", epoch, after, limit)

    def add_replaced(self, event: EventRow) -> None:
        self.file.run("INSERT INTO replaced VALUES (?, ?, ?)", event.step, event.at, event.payload)

    def replaced(self, *, skip: int) -> list[tuple[int, bytes]]:
        return self.file.run("SELECT step, payload FROM replaced WHERE rowid > ? ORDER BY rowid", skip).fetchall()

    def revision(self) -> int:
        return self._value(int, "SELECT revision FROM head")

    def head(self) -> bytes:
        return self._value(bytes, "SELECT snapshot FROM head")

    def set_head(self, snapshot: bytes) -> None:
        self.file.run("UPDATE head SET revision = revision + 1, snapshot = ?", snapshot)

    def set_checkpoint(self, epoch: int, step: int, useful_until: int | None, snapshot: bytes) -> None:
        self.file.run("INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?)", epoch, step, useful_until, snapshot)

    def last_checkpoint(self, epoch: int) -> bytes:
        query = "SELECT snapshot FROM checkpoints WHERE epoch <= ? ORDER BY epoch DESC, step DESC LIMIT 1"
        return self._value(bytes, query, epoch)

    def checkpoints(self) -> Iterator[bytes]:
        for number in self._ids("SELECT rowid FROM checkpoints"):
            yield self._value(bytes, "SELECT snapshot FROM checkpoints WHERE rowid = ?", number)

    def drop_checkpoints_from(self, epoch: int, step: int) -> None:
        self.file.run("DELETE FROM checkpoints WHERE (epoch, step) >= (?, ?)", epoch, step)

    def drop_stale_checkpoints(self, now: int) -> None:
        self.file.run("DELETE FROM checkpoints WHERE useful_until <= ?", now)

    def drop_final_checkpoint(self, epoch: int) -> None:
        self.file.run("DELETE FROM checkpoints WHERE epoch = ? AND step > 0 AND useful_until IS NULL", epoch)

    def _insert(self, row: Row) -> None:
        self.file.run(f"INSERT INTO {_TABLES[type(row)]} VALUES ({', '.join('?' * len(row))})", *row)

    def _rows(self, kind: type[Row], condition: str, *values: Any) -> list[Row]:
        rows = self.file.run(f"SELECT * FROM {_TABLES[kind]} WHERE {condition}", *values).fetchall()
        types = kind.__annotations__.values()
        if not all(len(row) == len(types) and all(map(isinstance, row, types)) for row in rows):
            raise damaged(self.location, f"one of its {_TABLES[kind]} is garbled")
        return [kind(*row) for row in rows]

    def _row(self, kind: type[Row], condition: str, value: object) -> Row | None:
        return next(iter(self._rows(kind, condition, value)), None)

    def _ids(self, query: str, *values: Any, **named: Any) -> list[int]:
        return [self._needed(int, number) for (number,) in self.file.run(query, *values, **named).fetchall()]

    def _value(self, kind: type[Value], query: str, *values: Any) -> Value:
        row = self.file.one(query, *values)
        return self._needed(kind, row and row[0])

    def _needed(self, kind: type[Value], found: object) -> Value:
        if not isinstance(found, kind):
            raise damaged(self.location, "a row is missing")
        return found

"""A study in one SQLite file, and what SQLite's errors mean."""

import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError, replacing
from cpmkit.saving.packing import damaged
from cpmkit.study.storage.connection import FORMAT_VERSION, LONGEST_WAIT, Connection, taken
from cpmkit.study.storage.schema import ADDED_IN_FORMAT_3, SCHEMA

_APPLICATION_ID = int.from_bytes(b"CPMK")
_MAGIC = b"SQLite format 3\0"
# Our statements break no constraint of a sound file. An error without a code is text that is not UTF-8.
_SIGNS_OF_DAMAGE = (0, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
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
# The files that were in a transaction when this process was forked. SQLite takes those locks to be its own.
_LOCKED_AT_FORK: list[os.stat_result] = []


class SqliteFile(Connection):
    """The default, which needs no server."""

    errors = sqlite3.Error
    address: Path

    def __init__(self, path: Path, *, create: bool, timeout: float) -> None:
        super().__init__(timeout)
        self.location, self._is_study, self._changes, self._length = path, False, 0, 0
        try:
            self.address = self.public_address = Path(os.path.realpath(path))
            filled, found = path.exists() and path.stat().st_size, path.is_file()
        except OSError as error:
            raise StorageError(f"{path} could not be used ({error.strerror}). Check the name.") from error
        if create and filled:
            raise taken(path)
        if not create and not found:
            raise StorageError(f"There is no study at {path}. Check the name, or create the study first.")
        with self.lock:
            try:
                self._connect("rwc" if create else "rw")
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def run(self, statement: str, *values: Any) -> list[Any]:
        rows: list[Any] = self._driver.execute(statement, values).fetchall()
        return rows

    def run_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        self._driver.executemany(statement, rows)

    def create_tables(self) -> None:
        if self.run("SELECT 1 FROM sqlite_master"):
            raise taken(self.location)
        for statement in f"PRAGMA application_id = {_APPLICATION_ID}; {SCHEMA}".split(";"):
            self.run(statement)
        self.upgrade()
        self._is_study = True

    def version(self) -> int:
        return self._known(self._pragma("user_version"))

    def upgrade(self) -> None:
        if self.version() < FORMAT_VERSION:
            for statement in f"{ADDED_IN_FORMAT_3}; PRAGMA user_version = {FORMAT_VERSION}".split(";"):
                self.run(statement)

    def check(self, *, whole: bool) -> None:
        self._check_length()
        if whole:
            # Pages in the cache would hide what has happened to the file since.
            self.run("PRAGMA shrink_memory")
            if (fault := self._pragma("integrity_check(1)")) != "ok":
                raise damaged(self.location, fault.splitlines()[-1])
        if any((None,) in self.run(query) for query in _INDEX_ENDS):
            raise damaged(self.location, "its end is garbled")

    def backup(self, path: Path) -> None:
        """Copy the study to a new file, inside a transaction that only reads."""
        # Takes the lock with our timeout. The copying itself would wait for ever.
        self._check_length()
        with replacing(path) as draft:
            if path.exists():
                raise taken(path)
            if self._stat():
                shutil.copymode(self.address, draft)
            try:
                with closing(sqlite3.connect(draft)) as copy:
                    self._driver.backup(copy)
            except sqlite3.Error as error:
                raise StorageError(f"{path} could not be written ({error}). Check that the disk has room.") from error

    def _connect(self, mode: str) -> None:
        if self.address.exists() and any(os.path.samestat(self.address.stat(), each) for each in _LOCKED_AT_FORK):
            raise StorageError(
                f"This process was forked during a transaction on {self.location}, so it cannot lock that file. "
                'Start it outside the block, or by "spawn".'
            )
        uri, wait = f"{as_uri(self.address)}?mode={mode}", min(self.timeout, LONGEST_WAIT)
        self._driver = sqlite3.connect(uri, uri=True, timeout=wait, isolation_level=None, check_same_thread=False)
        try:
            self._identity, self.generation = self.address.stat(), self.generation + 1
            # The rollback journal keeps a study in one file that can be copied; EXTRA also syncs its removal.
            for setting in ("trusted_schema = OFF", "cell_size_check = ON", "synchronous = EXTRA"):
                self.run(f"PRAGMA {setting}")
            if mode == "rw":
                if self._pragma("application_id") != _APPLICATION_ID:
                    raise self._foreign() if self._pragma("page_count") else self._no_database()
                self.version()
                self._is_study = True
        except BaseException:
            self._driver.close()
            self._driver = None
            raise

    def _begin(self) -> None:
        if self._driver is None:
            self._connect("rw")
        self.run("BEGIN IMMEDIATE" if self.writing else "BEGIN")
        self._changes = self._driver.total_changes
        # A length that was right once is of whole pages, and SQLite itself notices if any of those are missing.
        if self.writing and self._is_study and (found := self._stat()) and found.st_size != self._length:
            self._check_length()

    def _savepoint(self) -> None:
        self._check_alive()
        super()._savepoint()

    def _commit(self, *, outermost: bool) -> None:
        self._check_alive()
        # Older rows stay readable as they are, but an older cpmkit must not try to read the new ones.
        if outermost and self._driver.total_changes > self._changes:
            self.upgrade()
        self.run("COMMIT" if outermost else "RELEASE part")

    def _rollback(self, *, outermost: bool) -> None:
        if self._driver.in_transaction:
            for statement in ["ROLLBACK"] if outermost else ["ROLLBACK TO part", "RELEASE part"]:
                self.run(statement)

    def _disown(self) -> None:
        if self.depth:
            # Closing it would roll back the parent's transaction.
            self._keep_for_ever()
            _LOCKED_AT_FORK.append(self._identity)
        else:
            # Later on, that would also drop the locks which this process holds on the file.
            self._driver.close()

    def _check_alive(self) -> None:
        # SQLite abandons the whole transaction on a full disk. Going on would commit its second half alone.
        if not self._driver.in_transaction:
            raise self._abandoned()

    def _pragma(self, name: str) -> Any:
        return self.run(f"PRAGMA {name}")[0][0]

    def _check_length(self) -> None:
        """Compare the file's length with its header's, inside a transaction."""
        # Opening the file here to read it would drop the locks that this process holds on it.
        size, found = self._pragma("page_count") * self._pragma("page_size"), self._stat()
        # A user's own tool may have switched the file to a write-ahead log, which holds some of its pages.
        if found is not None and found.st_size != size and self._pragma("journal_mode") != "wal":
            raise damaged(self.location, f"it has {found.st_size:,} bytes, but its header says {size:,}")
        self._length = size

    def _stat(self) -> os.stat_result | None:
        """Return the status of the file, or None if it is no longer where it was opened."""
        try:
            found = self.address.stat()
        except OSError:
            return None
        return found if os.path.samestat(found, self._identity) else None

    def _foreign(self) -> InputError:
        return InputError(f"{self.location} is not a cpmkit study. If save wrote it, read it with load.")

    def _no_database(self) -> InputError:
        if not self.address.stat().st_size:
            return InputError(f"{self.location} is empty, not a study. Create the study first.")
        with self.address.open("rb") as file:
            start = file.read(len(_MAGIC))
        if self._is_study or _MAGIC.startswith(start.rstrip(b"\0")):
            return damaged(self.location, "its header is spoilt")
        return self._foreign()

    def _explain(self, error: sqlite3.Error) -> CpmkitError:
        exact = getattr(error, "sqlite_errorcode", 0)
        code = exact & 0xFF
        if exact == sqlite3.SQLITE_READONLY_DBMOVED or (self._is_study and self._stat() is None):
            return StorageError(
                f"{self.location} was moved, replaced or deleted while it was open. Nothing was recorded. "
                "Open it again."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return self._no_database()
        if code in _SIGNS_OF_DAMAGE:
            return damaged(self.location, error)
        if code == sqlite3.SQLITE_BUSY:
            return self._busy()
        cure = {
            sqlite3.SQLITE_CANTOPEN: "Check that its folder exists and may be written to.",
            sqlite3.SQLITE_READONLY: "Check that it and its folder may be written to.",
            sqlite3.SQLITE_TOOBIG: "A learner's state may take 1 GB at most. Split the problem.",
        }.get(code, "Check that the disk has room, then try again.")
        return StorageError(f"{self.location} could not be used ({error}). Nothing was recorded. {cure}")


def as_uri(path: PurePath) -> str:
    """Return an absolute path's URI. SQLite takes no host in one, so a network share's goes into the path."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text))}"

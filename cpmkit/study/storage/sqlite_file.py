"""A study's SQLite file: its format, its transactions, and what its errors mean."""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError, replacing
from cpmkit.saving.packing import damaged
from cpmkit.study.storage.base import FORMAT_VERSION
from cpmkit.study.storage.faults import WRITE_IN_SNAPSHOT, already_closed, busy, closed_inside, taken, too_new

_APPLICATION_ID = int.from_bytes(b"CPMK")
_MAGIC = b"SQLite format 3\0"
# Our statements break no constraint of a sound file. An error without a code is text that is not UTF-8.
_SIGNS_OF_DAMAGE = (0, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
# SQLite counts a wait in milliseconds, in 32 bits.
_LONGEST_WAIT = 2_000_000


class SqliteFile:
    """One connection."""

    def __init__(self, path: Path, *, create: bool, timeout: float) -> None:
        self.path, self.timeout = path, timeout
        self._depth = 0
        self._closed = self._writing = self._is_study = False
        try:
            self.address = Path(os.path.realpath(path))
            filled, found = path.exists() and path.stat().st_size, path.is_file()
        except OSError as error:
            raise StorageError(f"{path} could not be used ({error.strerror}). Check the name.") from error
        if create and filled:
            raise taken(path)
        if not create and not found:
            raise StorageError(f"There is no study at {path}. Check the name, or create the study first.")
        with self._explained():
            self._connection = sqlite3.connect(
                f"{as_uri(self.address)}?mode={'rwc' if create else 'rw'}",
                uri=True,
                timeout=min(timeout, _LONGEST_WAIT),
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                self._identity = self.address.stat()
                self.run("PRAGMA trusted_schema = OFF")
                self.run("PRAGMA cell_size_check = ON")
                # The rollback journal keeps a study in one file that can be copied; EXTRA also syncs its removal.
                self.run("PRAGMA synchronous = EXTRA")
                if not create:
                    self._check_format()
            except BaseException:
                self._connection.close()
                raise

    def run(self, statement: str, *values: Any) -> sqlite3.Cursor:
        """Run one statement."""
        return self._connection.execute(statement, values)

    def run_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run one statement for each row."""
        self._connection.executemany(statement, rows)

    def one(self, statement: str, *values: Any) -> Any:
        """Return the first row, or None."""
        return self.run(statement, *values).fetchone()

    def create_tables(self, schema: str) -> None:
        """Lay out an empty file, inside a transaction."""
        if self.one("SELECT 1 FROM sqlite_master"):
            raise taken(self.path)
        self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
        self.run(f"PRAGMA user_version = {FORMAT_VERSION}")
        for statement in schema.split(";"):
            self.run(statement)
        self._is_study = True

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Do all of the block or none of it. Inside another transaction, undo only this block if it fails."""
        with self._explained():
            if self._closed:
                raise already_closed(self.path)
            outermost = self._depth == 0
            if write and not outermost and not self._writing:
                raise InputError(WRITE_IN_SNAPSHOT)
            if outermost:
                self._writing = write
                self.run("BEGIN IMMEDIATE" if write else "BEGIN")
            else:
                self._check_alive()
                self.run("SAVEPOINT part")
            self._depth += 1
            changes = self._connection.total_changes
            try:
                if outermost and write and self._is_study:
                    self.check_length()
                yield
                self._check_alive()
                # Older rows stay readable as they are, but an older cpmkit must not try to read the new ones.
                if outermost and self._connection.total_changes > changes and self._version() < FORMAT_VERSION:
                    self.run(f"PRAGMA user_version = {FORMAT_VERSION}")
                self.run("COMMIT" if outermost else "RELEASE part")
            except BaseException:
                if self._connection.in_transaction:
                    self.run("ROLLBACK" if outermost else "ROLLBACK TO part")
                    if not outermost:
                        self.run("RELEASE part")
                raise
            finally:
                self._depth -= 1

    def check_length(self) -> None:
        """Compare the file's length with its header's, inside a transaction."""
        # Opening the file here to read it would drop the locks that this process holds on it.
        size, found = self.one("PRAGMA page_count")[0] * self.one("PRAGMA page_size")[0], self._stat()
        # A user's own tool may have switched the file to a write-ahead log, which holds some of its pages.
        if found is not None and found.st_size != size and self.one("PRAGMA journal_mode")[0] != "wal":
            raise damaged(self.path, f"it has {found.st_size:,} bytes, but its header says {size:,}")

    def backup(self, path: Path) -> None:
        """Copy the study to a new file, inside a transaction that only reads."""
        # Takes the lock with our timeout. The copying itself would wait for ever.
        self.check_length()
        with replacing(path) as draft:
            if path.exists():
                raise taken(path)
            if self._stat():
                shutil.copymode(self.address, draft)
            try:
                with closing(sqlite3.connect(draft)) as copy:
                    self._connection.backup(copy)
            except sqlite3.Error as error:
                raise StorageError(f"{path} could not be written ({error}). Check that the disk has room.") from error

    def close(self) -> None:
        """Let go of the file."""
        if self._depth:
            raise closed_inside()
        self._closed = True
        self._connection.close()

    def _stat(self) -> os.stat_result | None:
        """Return the status of the file, or None if it is no longer where it was opened."""
        try:
            found = self.address.stat()
        except OSError:
            return None
        return found if os.path.samestat(found, self._identity) else None

    def _check_alive(self) -> None:
        # SQLite abandons the whole transaction on a full disk. Going on would commit its second half alone.
        if not self._connection.in_transaction:
            raise StorageError(
                f"A write to {self.path} failed, so nothing of this transaction was recorded. Repeat it."
            )

    def _check_format(self) -> None:
        if self.one("PRAGMA application_id")[0] != _APPLICATION_ID:
            raise self._foreign() if self.one("PRAGMA page_count")[0] else self._no_database()
        self._version()
        self._is_study = True

    def _version(self) -> int:
        """Return the file's format, unless it is too new."""
        if (version := self.one("PRAGMA user_version")[0]) > FORMAT_VERSION:
            raise too_new(self.path, version)
        return int(version)

    def _foreign(self) -> InputError:
        return InputError(f"{self.path} is not a cpmkit study. If save wrote it, read it with load.")

    def _no_database(self) -> InputError:
        if not self.address.stat().st_size:
            return InputError(f"{self.path} is empty, not a study. Create the study first.")
        with self.address.open("rb") as file:
            start = file.read(len(_MAGIC))
        if self._is_study or _MAGIC.startswith(start.rstrip(b"\0")):
            return damaged(self.path, "its header is spoilt")
        return self._foreign()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error) -> CpmkitError:
        exact = getattr(error, "sqlite_errorcode", 0)
        code = exact & 0xFF
        if exact == sqlite3.SQLITE_READONLY_DBMOVED or (self._is_study and self._stat() is None):
            return StorageError(
                f"{self.path} was moved, replaced or deleted while it was open. Nothing was recorded. Open it again."
            )
        if code == sqlite3.SQLITE_NOTADB:
            return self._no_database()
        if code in _SIGNS_OF_DAMAGE:
            return damaged(self.path, error)
        if code == sqlite3.SQLITE_BUSY:
            return busy(self.path, self.timeout)
        cure = {
            sqlite3.SQLITE_CANTOPEN: "Check that its folder exists and may be written to.",
            sqlite3.SQLITE_READONLY: "Check that it and its folder may be written to.",
            sqlite3.SQLITE_TOOBIG: "A learner's state may take 1 GB at most. Split the problem.",
        }.get(code, "Check that the disk has room, then try again.")
        return StorageError(f"{self.path} could not be used ({error}). Nothing was recorded. {cure}")


def as_uri(path: PurePath) -> str:
    """Return an absolute path's URI. SQLite takes no host in one, so a network share's goes into the path."""
    text = path.as_posix()
    return f"file://{'' if text.startswith('/') else '/'}{quote(os.fsencode(text))}"

"""A study's SQLite file: its format, its transactions, and what its errors mean."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError
from cpmkit.saving.packing import damaged

FORMAT_VERSION = 1

_APPLICATION_ID = int.from_bytes(b"CPMK")


class SqliteFile:
    """One connection."""

    def __init__(self, path: Path, *, create: bool, timeout: float) -> None:
        self.path, self.timeout = path, timeout
        self._depth = 0
        self._closed = self._writing = False
        if create and path.exists() and path.stat().st_size:
            raise self._taken()
        if not create and not path.is_file():
            raise StorageError(f"There is no study at {path}. Check the name, or create the study first.")
        with self._explained():
            self._connection = sqlite3.connect(
                f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}",
                uri=True,
                timeout=timeout,
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                self.run("PRAGMA trusted_schema = OFF")
                # The rollback journal keeps a study in one file that can be copied; EXTRA also syncs its removal.
                self.run("PRAGMA synchronous = EXTRA")
                if not create:
                    self._check_format()
            except BaseException:
                self._connection.close()
                raise

    def run(self, statement: str, *values: Any, **named: Any) -> sqlite3.Cursor:
        """Run one statement."""
        return self._connection.execute(statement, named or values)

    def one(self, statement: str, *values: Any) -> Any:
        """Return the first row, or None."""
        return self.run(statement, *values).fetchone()

    def create_tables(self, schema: str) -> None:
        """Lay out an empty file, inside a transaction."""
        if self.one("SELECT 1 FROM sqlite_master"):
            raise self._taken()
        self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
        self.run(f"PRAGMA user_version = {FORMAT_VERSION}")
        for statement in schema.split(";"):
            self.run(statement)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Do all of the block or none of it. Inside another transaction, undo only this block if it fails."""
        with self._explained():
            if self._closed:
                raise InputError(f"The study {self.path} is closed. Open it again with Study.open.")
            outermost = self._depth == 0
            if write and not outermost and not self._writing:
                raise InputError("A snapshot only reads. To change the study in the block, use transaction().")
            if outermost:
                self._writing = write
                self.run("BEGIN IMMEDIATE" if write else "BEGIN")
            else:
                self._check_alive()
                self.run("SAVEPOINT part")
            self._depth += 1
            try:
                yield
                self._check_alive()
                self.run("COMMIT" if outermost else "RELEASE part")
            except BaseException:
                if self._connection.in_transaction:
                    self.run("ROLLBACK" if outermost else "ROLLBACK TO part")
                    if not outermost:
                        self.run("RELEASE part")
                raise
            finally:
                self._depth -= 1

    def close(self) -> None:
        """Let go of the file."""
        if self._depth:
            raise InputError("A study cannot be closed inside its own transaction. Leave the block first.")
        self._closed = True
        self._connection.close()

    def _check_alive(self) -> None:
        # SQLite abandons the whole transaction on a full disk. Going on would commit its second half alone.
        if not self._connection.in_transaction:
            raise StorageError(
                f"A write to {self.path} failed, so nothing of this transaction was recorded. Repeat it."
            )

    def _check_format(self) -> None:
        if self.one("PRAGMA application_id")[0] != _APPLICATION_ID:
            if self.one("PRAGMA page_count")[0] == 0 and self.path.stat().st_size == 0:
                raise InputError(f"{self.path} is empty, not a study. Create the study first.")
            raise self._foreign()
        if (version := self.one("PRAGMA user_version")[0]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, newer than this cpmkit's {FORMAT_VERSION}. Upgrade cpmkit."
            )

    def _taken(self) -> InputError:
        return InputError(f"{self.path} exists already, and is never overwritten. Open it, or choose another name.")

    def _foreign(self) -> InputError:
        return InputError(f"{self.path} is not a cpmkit study. If save wrote it, read it with load.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error) -> CpmkitError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._foreign()
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return damaged(self.path, error)
        if code == sqlite3.SQLITE_BUSY:
            return StorageError(
                f"Another process has held {self.path} for over {self.timeout:g} s. Nothing was recorded. "
                "Try again, or open the study with a longer timeout."
            )
        cure = {
            sqlite3.SQLITE_CANTOPEN: "Check that its folder exists and may be written to.",
            sqlite3.SQLITE_READONLY: "Check that it and its folder may be written to.",
            sqlite3.SQLITE_TOOBIG: "A learner's state may take 1 GB at most. Split the problem.",
        }.get(code, "Check that the disk has room, then try again.")
        return StorageError(f"{self.path} could not be used ({error}). Nothing was recorded. {cure}")

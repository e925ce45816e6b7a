"""A connection to PostgreSQL: its transactions, what its errors mean, and keeping its password out of them."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError
from cpmkit.saving.packing import damaged
from cpmkit.study.storage.base import FORMAT_VERSION
from cpmkit.study.storage.faults import WRITE_IN_SNAPSHOT, already_closed, busy, closed_inside, taken, too_new

_PREFIX = "cpmkit_"
# PostgreSQL cuts a longer name short without an error.
_LONGEST_NAME = 63 - len(_PREFIX)
# It counts a wait in milliseconds, in 32 bits.
_LONGEST_WAIT = 2_000_000
_SIGNS_OF_DAMAGE = (errors.IntegrityError, errors.UndefinedColumn, errors.DataCorrupted, errors.IndexCorrupted)


class Session:
    """One connection, which is made anew after it was lost and in a forked process.

    Attributes:
        place: The server and the study's name, without any password.
        connections: How often it has connected.
    """

    def __init__(self, url: str, name: str | None, *, create: bool, timeout: float) -> None:
        given = _parsed(url)
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= _LONGEST_NAME:
            raise InputError(
                f'A database holds many studies, so name yours with name="shop": a line of up to {_LONGEST_NAME} bytes.'
            )
        self.place = f"{name} at {_shown(given)}"
        self._timeout, wait = timeout, min(timeout, _LONGEST_WAIT)
        # Without these, a server that vanishes without a word would be waited for for hours.
        patience = {"connect_timeout": math.ceil(wait), "keepalives_idle": 20, "keepalives_interval": 5}
        self._options: dict[str, Any] = patience | {"tcp_user_timeout": 60_000} | given | {"client_encoding": "UTF8"}
        self._schema = sql.Identifier(_PREFIX + name).as_string()
        # Local to each transaction, since a pooler may hand the connection to others in between.
        self._settings = f"SET LOCAL search_path = {self._schema}; SET LOCAL lock_timeout = {math.ceil(1000 * wait)}"
        self._depth = self.connections = 0
        self._closed = self._writing = False
        self._exists = not create
        self._connect()

    def run(self, statement: str, values: Sequence[Any] | None = None) -> list[Any]:
        """Run one statement, and return its rows."""
        cursor = self._connection.execute(statement.encode(), values, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def load(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add many rows in one exchange."""
        with self._connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)

    def create_tables(self, schema: str) -> None:
        """Lay out a new study, inside a transaction."""
        try:
            self._command(f"CREATE SCHEMA {self._schema}")
        except (errors.DuplicateSchema, errors.UniqueViolation):
            raise taken(self.place) from None
        self._command(f"{schema}; CREATE TABLE format AS SELECT {FORMAT_VERSION} AS version")
        self._exists = True

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Do all of the block or none of it. Inside another transaction, undo only this block if it fails."""
        if self._closed:
            raise already_closed(self.place)
        outermost = self._depth == 0
        if write and not outermost and not self._writing:
            raise InputError(WRITE_IN_SNAPSHOT)
        self._depth += 1
        try:
            if outermost:
                self._begin(write)
            else:
                self._command("SAVEPOINT part")
            yield
            if outermost:
                self._commit()
            else:
                self._command("RELEASE part")
        except BaseException as error:
            self._undo("ROLLBACK" if outermost else "ROLLBACK TO part; RELEASE part")
            if isinstance(error, psycopg.Error):
                raise self._explain(error) from None
            raise
        finally:
            self._depth -= 1

    def close(self) -> None:
        """Let go of the server."""
        if self._depth:
            raise closed_inside()
        self._closed = True
        if self._process == os.getpid():
            self._connection.close()

    def _connect(self) -> None:
        try:
            self._connection = psycopg.connect(autocommit=True, **self._options)
            self._process, self.connections = os.getpid(), self.connections + 1
            # With "off", the server acknowledges a commit before it is on disk.
            hasty = self.run("SHOW synchronous_commit") == [("off",)]
        except (psycopg.Error, UnicodeError) as error:
            raise StorageError(
                f"{self.place} could not be reached ({_cause(error)}). Nothing was recorded. "
                "Check the URL, and that the server is running."
            ) from None
        self._durably = "; SET LOCAL synchronous_commit = on" * hasty

    def _command(self, statements: str) -> psycopg.Cursor[Any]:
        return self._connection.execute(statements.encode(), prepare=False)

    def _begin(self, write: bool) -> None:
        self._writing = write
        if self._connection.closed or self._process != os.getpid():
            self._connect()
        try:
            self._take_turn()
        except psycopg.Error:
            if not self._connection.closed:
                raise
            # It was lost while idle, so nothing depends on it.
            self._connect()
            self._take_turn()

    def _take_turn(self) -> None:
        level = "READ COMMITTED" if self._writing else "REPEATABLE READ READ ONLY"
        statements = f"BEGIN ISOLATION LEVEL {level}; {self._settings}{self._durably}"
        if not self._exists:
            self._command(statements)
            return
        # The lock stops other writers, and no reader.
        lock = "LOCK TABLE format IN EXCLUSIVE MODE;" * self._writing
        cursor = self._command(f"{statements}; {lock} SELECT max(version) FROM format")
        while cursor.nextset():
            pass
        if (version := cursor.fetchall()[0][0] or 0) > FORMAT_VERSION:
            raise too_new(self.place, version)

    def _commit(self) -> None:
        # Asked to commit a transaction that has failed, PostgreSQL rolls it back and reports success.
        if self._connection.info.transaction_status != TransactionStatus.INTRANS:
            raise StorageError(
                f"A call to {self.place} failed, so nothing of this transaction was recorded. Repeat it."
            )
        try:
            self._command("COMMIT")
        except psycopg.Error as error:
            if self._writing and self._connection.closed:
                raise StorageError(
                    f"The connection to {self.place} was lost during a commit ({_cause(error)}), so the outcome is "
                    "unknown: all of the call was recorded, or none. A tell, or any call with a key, is safe to repeat."
                ) from None
            raise

    def _undo(self, statement: str) -> None:
        with suppress(psycopg.Error):
            if self._process == os.getpid() and self._connection.info.transaction_status != TransactionStatus.IDLE:
                try:
                    self._command(statement)
                except BaseException:
                    # The server then rolls all of it back.
                    self._connection.close()
                    raise

    def _explain(self, error: psycopg.Error) -> CpmkitError:
        if self._connection.closed:
            return StorageError(
                f"The connection to {self.place} was lost ({_cause(error)}). Nothing was recorded. "
                "Repeat the call, which connects again."
            )
        if isinstance(error, errors.LockNotAvailable):
            return busy(self.place, self._timeout)
        if isinstance(error, errors.UndefinedTable) and '"format"' in str(error.diag.message_primary):
            return StorageError(
                f"There is no study {self.place} that this user may see. Check the name, or create the study first."
            )
        if isinstance(error, (*_SIGNS_OF_DAMAGE, errors.UndefinedTable)):
            return damaged(self.place, _cause(error))
        cure = "Check this user's rights." if isinstance(error, errors.InsufficientPrivilege) else "Check the server."
        return StorageError(f"{self.place} could not be used ({_cause(error)}). Nothing was recorded. {cure}")


def _parsed(url: str) -> dict[str, Any]:
    """Read a URL. If it is wrong, any part of it may be a piece of the password, so the message shows none."""
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        misread = any("@" in str(given.get(part, "")) for part in ("host", "dbname"))
        if not misread and "\0" not in url and re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            return given
    raise InputError(
        "The URL is not of the form postgresql://user:password@host:port/database?option=value. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )


def _shown(given: dict[str, Any]) -> str:
    user, port = (
        pattern.format(given[part]) if part in given else "" for part, pattern in (("user", "{}@"), ("port", ":{}"))
    )
    return f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")

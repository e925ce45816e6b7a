"""A study in a schema of its own on a PostgreSQL server, and what the server's errors mean."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError
from cpmkit.saving.packing import damaged
from cpmkit.study.storage.connection import FORMAT_VERSION, LONGEST_WAIT, Connection, taken
from cpmkit.study.storage.schema import ADDED_IN_FORMAT_3, SCHEMA

_PREFIX = "cpmkit_"
# PostgreSQL cuts a longer name short without an error.
_LONGEST_NAME = 63 - len(_PREFIX)
_SIGNS_OF_DAMAGE = (errors.IntegrityError, errors.UndefinedColumn, errors.DataCorrupted, errors.IndexCorrupted)
_FORMAT_2 = f"""{SCHEMA};
ALTER TABLE replaced ADD rowid BIGINT PRIMARY KEY;
-- Compressing a learner's numbers gains little, and would lengthen the writer's turn.
ALTER TABLE head ALTER snapshot SET STORAGE EXTERNAL;
ALTER TABLE checkpoints ALTER snapshot SET STORAGE EXTERNAL;
CREATE TABLE format AS SELECT 2 AS version"""
_TO_FORMAT_3 = f"""
-- Each reader starts with this table, so none can come to hold another that the upgrade needs.
LOCK TABLE format;
-- A table that is published for replication cannot be updated without a primary key.
ALTER TABLE format ADD one_row BOOLEAN PRIMARY KEY DEFAULT true;
ALTER TABLE settings ADD one_row BOOLEAN PRIMARY KEY DEFAULT true;
ALTER TABLE head ADD one_row BOOLEAN PRIMARY KEY DEFAULT true;
{ADDED_IN_FORMAT_3};
UPDATE format SET version = 3"""
# With "off", the server acknowledges a commit before it is on disk.
_DURABLY = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"


class PostgresSchema(Connection):
    """For processes on several machines. It connects again after the connection was lost.

    Nothing outlasts a transaction on the server, since a pooler may hand the connection to others in between.
    """

    errors = psycopg.Error

    def __init__(self, url: str, name: str | None, *, create: bool, timeout: float) -> None:
        super().__init__(timeout)
        self._given = given = _parsed(url)
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= _LONGEST_NAME:
            raise InputError(
                f'A database holds many studies, so name yours with name="shop": a line of up to {_LONGEST_NAME} bytes.'
            )
        public = {option: value for option, value in given.items() if not re.search("password|secret|_key$", option)}
        self.address, self.public_address = url, f"postgresql://?{urlencode(public, quote_via=quote)}"
        self.name, wait = name, min(timeout, LONGEST_WAIT)
        # Without these, a server that vanishes without a word would be waited for for hours.
        patience = {"connect_timeout": math.ceil(wait), "keepalives_idle": 20, "keepalives_interval": 5}
        self._options: dict[str, Any] = patience | {"tcp_user_timeout": 60_000} | given | {"client_encoding": "UTF8"}
        self._schema = sql.Identifier(_PREFIX + name).as_string()
        self._settings = f"SET LOCAL search_path = {self._schema}; SET LOCAL lock_timeout = {math.ceil(1000 * wait)}"
        self._exists = not create
        # Any part of a mistyped URL may hold the password, so none is shown until a server has accepted them all.
        self.location = "The study's server"
        with self.lock:
            self._connect()
        self.location = f"{name} at {_shown(given)}"

    def run(self, statement: str, *values: Any) -> list[Any]:
        cursor = self._driver.execute(statement.replace("?", "%s"), values, binary=True)
        return list(cursor.fetchall()) if cursor.rownumber is not None else []

    def run_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        self._driver.cursor().executemany(statement.replace("?", "%s"), rows)

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:
            self.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", *rows[0])
        elif rows:
            with self._driver.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def close_decisions(self, numbers: Sequence[int], first_step: int) -> None:
        if len(numbers) == 1:
            self.run("UPDATE decisions SET closed = ? WHERE id = ?", first_step, numbers[0])
        elif numbers:
            # The range keeps the planner from reading the whole table for a large batch.
            statement = (
                "UPDATE decisions SET closed = place + ? "
                "FROM unnest(?::bigint[]) WITH ORDINALITY AS told (number, place) "
                "WHERE id = number AND id BETWEEN ? AND ?"
            )
            self.run(statement, first_step - 1, list(numbers), min(numbers), max(numbers))

    def create_tables(self) -> None:
        if (encoding := self._driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise InputError(
                f"The database of {self.location} has the encoding {encoding}, which cannot hold every key. "
                "Use one that was created with ENCODING 'UTF8'."
            )
        try:
            self._script(f"CREATE SCHEMA {self._schema}")
        except (errors.DuplicateSchema, errors.UniqueViolation):
            raise taken(self.location) from None
        self._script(_in_own_types(_FORMAT_2))
        self.upgrade()
        self._exists = True

    def version(self) -> int:
        return self._known(self.run("SELECT max(version) FROM format")[0][0] or 0)

    def upgrade(self) -> None:
        try:
            if self.version() < FORMAT_VERSION:
                self._script(_in_own_types(_TO_FORMAT_3))
        except errors.InsufficientPrivilege:
            raise StorageError(
                f"{self.location} has an older format, which only the owner of its tables can upgrade. Nothing was "
                "recorded. Write to it once as that user, and then grant your rights on the new table `early` too."
            ) from None

    def _connect(self) -> None:
        try:
            self._driver = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        except (psycopg.Error, UnicodeError) as error:
            cause = _cause(error) if self.generation else _redacted(_cause(error), self._given)
            raise StorageError(
                f"{self.location} could not be reached ({cause}). Nothing was recorded. "
                "Check the URL, and that the server is running."
            ) from None
        self.generation += 1

    def _script(self, statements: str) -> Any:
        return self._driver.execute(statements.encode())

    def _begin(self) -> None:
        if self._driver is None or self._driver.closed:
            self._connect()
        try:
            self._take_turn()
        except psycopg.Error:
            if not self._driver.closed:
                raise
            # It was lost while idle, so nothing depends on it.
            self._connect()
            self._take_turn()

    def _take_turn(self) -> None:
        level = f"READ COMMITTED; {_DURABLY}" if self.writing else "REPEATABLE READ READ ONLY"
        statements = f"BEGIN ISOLATION LEVEL {level}; {self._settings}"
        if not self._exists:
            self._script(statements)
            return
        # A writer's lock stops other writers, and no reader. A reader's lets an upgrade end before its snapshot.
        lock = f"LOCK TABLE format IN {'EXCLUSIVE' if self.writing else 'ACCESS SHARE'} MODE"
        cursor = self._script(f"{statements}; {lock}; SELECT max(version) FROM format")
        while cursor.nextset():
            pass
        if self._known(cursor.fetchall()[0][0] or 0) < FORMAT_VERSION and self.writing:
            self.upgrade()

    def _commit(self, *, outermost: bool) -> None:
        # Asked to commit a transaction that has failed, PostgreSQL rolls it back and reports success.
        if self._driver.info.transaction_status != TransactionStatus.INTRANS:
            raise self._abandoned()
        try:
            self._script("COMMIT" if outermost else "RELEASE part")
        except psycopg.Error as error:
            if outermost and self.writing and self._driver.closed:
                raise StorageError(
                    f"The connection to {self.location} was lost during a commit ({_cause(error)}), so the outcome is "
                    "unknown: all of the call was recorded, or none. A tell, or any call with a key, is safe to repeat."
                ) from None
            raise

    def _rollback(self, *, outermost: bool) -> None:
        if self._driver.info.transaction_status != TransactionStatus.IDLE:
            try:
                self._script("ROLLBACK" if outermost else "ROLLBACK TO part; RELEASE part")
            except BaseException:
                # The server then rolls all of it back.
                self._driver.close()
                raise

    def _disown(self) -> None:
        # Closing it would end the parent's session. Keeping its socket would keep a dead parent's lock.
        self._keep_for_ever()
        if not self._driver.closed:
            os.close(self._driver.fileno())

    def _explain(self, error: psycopg.Error) -> CpmkitError:
        if self._driver.closed:
            return StorageError(
                f"The connection to {self.location} was lost ({_cause(error)}). Nothing was recorded. "
                "Repeat the call, which connects again."
            )
        if isinstance(error, errors.LockNotAvailable):
            return self._busy()
        if isinstance(error, errors.UndefinedTable) and '"format"' in str(error.diag.message_primary):
            return StorageError(
                f"There is no study {self.location} that this user may see. Check the name, or create the study first."
            )
        if isinstance(error, (*_SIGNS_OF_DAMAGE, errors.UndefinedTable)):
            return damaged(self.location, _cause(error))
        if isinstance(error, errors.ProgramLimitExceeded) and "index row" in str(error):
            return InputError("A key is too long for PostgreSQL, which takes about 2,000 bytes. Use a hash of it.")
        if isinstance(error, errors.UntranslatableCharacter):
            return InputError(
                f"The database of {self.location} lacks a character of this key or name ({_cause(error)}). "
                "Leave that out, or copy the study to a database with ENCODING 'UTF8'."
            )
        cure = "Check this user's rights." if isinstance(error, errors.InsufficientPrivilege) else "Check the server."
        return StorageError(f"{self.location} could not be used ({_cause(error)}). Nothing was recorded. {cure}")


def _parsed(url: str) -> dict[str, Any]:
    """Read a URL. If it is wrong, any part of it may be a piece of the password, so the message shows none."""
    with suppress(psycopg.Error, UnicodeError):
        given = conninfo_to_dict(url)
        misread = any("@" in str(given.get(part, "")) for part in ("host", "dbname"))
        misread |= any("password=" in str(value).lower() for part, value in given.items() if part != "password")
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


def _redacted(cause: str, given: dict[str, Any]) -> str:
    """Put the name of each part of the URL in place of its value, and take out whatever else is quoted."""
    names = {str(value): f"<{option}>" for option, value in given.items() if value}
    values = "".join(f"{re.escape(value)}|" for value in sorted(names, key=len, reverse=True))
    cause = re.sub(rf"(?<!\w)(?:{values}(?!))(?!\w)", lambda found: names[found[0]], cause)
    return re.sub(r"""(["'])(.*?)\1""", lambda found: found[2] if found[2] in names.values() else "...", cause)


def _in_own_types(statements: str) -> str:
    return statements.replace("INTEGER", "BIGINT").replace("REAL", "DOUBLE PRECISION").replace("BLOB", "BYTEA")

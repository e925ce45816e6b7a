"""A study in a schema of its own on a PostgreSQL server."""

import secrets
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from cpmkit.study.storage.postgres_session import Session
from cpmkit.study.storage.tables import SCHEMA, Row, TableStorage

_SCHEMA = (
    SCHEMA.replace("INTEGER", "BIGINT").replace("REAL", "DOUBLE PRECISION").replace("BLOB", "BYTEA")
    + "; ALTER TABLE replaced ADD rowid BIGINT PRIMARY KEY"
    # Compressing a learner's numbers gains little, and would lengthen the writer's turn.
    + "; ALTER TABLE head ALTER snapshot SET STORAGE EXTERNAL"
    + "; ALTER TABLE checkpoints ALTER snapshot SET STORAGE EXTERNAL"
)


class PostgresStorage(TableStorage):
    """The storage for processes on several machines."""

    def __init__(self, url: str, name: str | None, *, create: bool, timeout: float) -> None:
        self.session = Session(url, name, create=create, timeout=timeout)
        self.location, self.address, self.name, self.timeout = self.session.place, url, name, timeout

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        return self.session.transaction(write=write)

    def initialise(self, max_open: int, notes: bytes) -> None:
        super().initialise(max_open, notes)
        # So that a process which holds a dropped study of this name does not take this one for it.
        self._run("UPDATE head SET revision = ?", secrets.randbits(60))

    def close(self) -> None:
        self.session.close()

    def check(self, *, whole: bool) -> None:
        """The server looks after its own pages."""

    def position(self) -> tuple[Hashable, int]:
        revision, step = super().position()
        # A new connection may reach a standby that has taken over, with another past.
        return (revision, self.session.connections), step

    def close_decisions(self, numbers: Sequence[int], first_step: int) -> None:
        if len(numbers) == 1:
            self._run("UPDATE decisions SET closed = ? WHERE id = ?", first_step, numbers[0])
        elif numbers:
            # The range keeps the planner from reading the whole table for a large batch.
            statement = (
                "UPDATE decisions SET closed = place + ? "
                "FROM unnest(?::bigint[]) WITH ORDINALITY AS told (number, place) "
                "WHERE id = number AND id BETWEEN ? AND ?"
            )
            self._run(statement, first_step - 1, list(numbers), min(numbers), max(numbers))

    def _among(self, kind: type[Row], column: str, values: Sequence[object]) -> list[Row]:
        return self._rows(kind, f"{column} = ANY(?)", list(values)) if values else []

    def _create_tables(self) -> None:
        self.session.create_tables(_SCHEMA)

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self.session.run(statement.replace("?", "%s"), values)

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if len(rows) == 1:
            self._run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", *rows[0])
        elif rows:
            self.session.load(table, rows)

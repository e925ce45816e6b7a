"""A study in one SQLite file."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from cpmkit.saving.packing import damaged
from cpmkit.study.storage.sqlite_file import SqliteFile
from cpmkit.study.storage.tables import SCHEMA, TableStorage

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


class SqliteStorage(TableStorage):
    """The default storage, which needs no server."""

    def __init__(self, path: Path, *, create: bool, timeout: float) -> None:
        self.file = SqliteFile(path, create=create, timeout=timeout)
        self.location, self.address, self.timeout = path, self.file.address, timeout

    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        return self.file.transaction(write=write)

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

    def _create_tables(self) -> None:
        self.file.create_tables(SCHEMA)

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self.file.run(statement, *values).fetchall()

    def _insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.file.run_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def close_decisions(self, numbers: Sequence[int], first_step: int) -> None:
        self.file.run_many("UPDATE decisions SET closed = ? WHERE id = ?", enumerate(numbers, first_step))

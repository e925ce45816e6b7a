"""Finished runs, kept by fingerprint in one SQLite file, so that an interruption loses none and tears none."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cpmkit.core.decision import Estimate
from cpmkit.core.errors import InputError
from cpmkit.core.files import StorageError
from cpmkit.core.rules.rule import Standing
from cpmkit.experiments.results import ComparedRun
from cpmkit.saving.packing import pack, unpack

FILE_NAME = "runs.sqlite3"
_WAIT_SECONDS = 60


class RunStore:
    """A folder's finished runs. The fingerprint covers cpmkit's own code, so no record of an older form is read."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"store must be the name of a folder, not {folder!r}.")
        self._file = Path(folder) / FILE_NAME
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(f"{folder} cannot be a folder for runs ({error.strerror}). Name another.") from error
        with self._transaction() as database:
            database.execute("CREATE TABLE IF NOT EXISTS runs (seed TEXT, key TEXT, run BLOB, PRIMARY KEY (seed, key))")
            # Writes nothing, but shows now, not after the first run, that the file can be written.
            database.execute("DELETE FROM runs WHERE 0")

    def keys(self, seed: int) -> frozenset[str]:
        """Return the fingerprints of the runs with this seed."""
        with self._transaction() as database:
            return frozenset(key for (key,) in database.execute("SELECT key FROM runs WHERE seed = ?", [str(seed)]))

    def put(self, key: str, run: ComparedRun) -> None:
        """Keep a run."""
        parts = {"estimate": run.estimate and vars(run.estimate), "standing": list(map(vars, run.standing))}
        record = pack(vars(run) | parts)
        with self._transaction() as database:
            database.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?)", [str(run.seed), key, record])

    def get(self, seed: int, key: str) -> ComparedRun:
        """Return a run whose fingerprint `keys` listed."""
        with self._transaction() as database:
            row = database.execute("SELECT run FROM runs WHERE seed = ? AND key = ?", [str(seed), key]).fetchone()
            fields = unpack(row[0], "A run")
            fields["estimate"] = fields["estimate"] and Estimate(**fields["estimate"])
            fields["standing"] = [Standing(**each) for each in fields["standing"]]
            return ComparedRun(**fields | {"reused": True})

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._file, timeout=_WAIT_SECONDS)) as database, database:
                yield database
        except (sqlite3.Error, ValueError, KeyError, TypeError) as error:
            raise StorageError(
                f"The stored runs in {self._file} cannot be used ({error}). Check that the folder can be written and "
                "has room. If the file is damaged, delete it to start again."
            ) from error

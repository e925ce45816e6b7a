"""What a study needs of a database: statements, and transactions that threads and forks cannot mix up."""

import ctypes
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.files import StorageError

FORMAT_VERSION = 3
# Both databases count a wait in milliseconds, in 32 bits.
LONGEST_WAIT = 2_000_000
_SECONDS_A_FORK_WAITS = 60


class Connection(ABC):
    """One connection to one study, which is made anew in a forked process.

    Attributes:
        location: The place, fit for messages.
        address: The place for `connect`, with any password.
        public_address: The same without it.
        name: The study's name on a server.
        timeout: The seconds to wait for another process's turn to end.
        lock: Held during a transaction.
        depth: How many transactions are open, one inside the other.
        writing: Whether the outermost may write.
        generation: How often it has connected. Each time it may find another past, as on a standby that took over.
    """

    location: Path | str
    address: Path | str
    public_address: Path | str
    name: str | None = None
    # The base class of the driver's errors.
    errors: ClassVar[type[Exception]]

    def __init__(self, timeout: float) -> None:
        self.timeout, self.lock = timeout, threading.RLock()
        self.depth = self.generation = 0
        self.writing = self._closed = False
        self._driver: Any = None
        _ALL[next(_NUMBERS)] = self

    @abstractmethod
    def run(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement, whose values are marked `?`, and return its rows."""

    @abstractmethod
    def run_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run one statement with each row of values, in one exchange."""

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add whole rows."""
        if rows:
            self.run_many(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def close_decisions(self, numbers: Sequence[int], first_step: int) -> None:
        """Note that these decisions were told or expired, at one step after another."""
        self.run_many("UPDATE decisions SET closed = ? WHERE id = ?", list(enumerate(numbers, first_step)))

    @abstractmethod
    def create_tables(self) -> None:
        """Lay out a new study, refusing a place that is taken."""

    @abstractmethod
    def version(self) -> int:
        """Return the study's format."""

    @abstractmethod
    def upgrade(self) -> None:
        """Bring the tables to the present format, unless they are in it."""

    def check(self, *, whole: bool) -> None:  # noqa: B027
        """Look for damage in the database's own structures: in all of them, or at a fixed cost in the newest."""

    @abstractmethod
    def _begin(self) -> None:
        """Start the outermost transaction, connecting first if need be."""

    @abstractmethod
    def _commit(self, *, outermost: bool) -> None: ...

    @abstractmethod
    def _rollback(self, *, outermost: bool) -> None: ...

    @abstractmethod
    def _explain(self, error: Any) -> CpmkitError:
        """Say what an error of the driver means."""

    @abstractmethod
    def _disown(self) -> None:
        """In a forked process, let go of the parent's connection without disturbing the parent."""

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Do all of the block or none of it, seeing one moment. Inside another, undo only this block if it fails."""
        with self.lock:
            if self._closed:
                raise InputError(f"The study {self.location} is closed. Open it again with Study.open.")
            outermost, process = not self.depth, os.getpid()
            if write and not outermost and not self.writing:
                raise InputError("A snapshot only reads. To change the study in the block, use transaction().")
            self.depth += 1
            try:
                if outermost:
                    self.writing = write
                    self._begin()
                else:
                    self._savepoint()
                yield
                # A process that was forked inside the block must leave its end to the parent.
                if process == os.getpid():
                    self._commit(outermost=outermost)
            except BaseException as error:
                if process == os.getpid() and self._driver is not None:
                    with suppress(self.errors):
                        self._rollback(outermost=outermost)
                if isinstance(error, self.errors):
                    raise self._explain(error) from None
                raise
            finally:
                self.depth -= process == os.getpid()

    def close(self) -> None:
        """Let go of the study."""
        with self.lock:
            if self.depth:
                raise InputError("A study cannot be closed inside its own transaction. Leave the block first.")
            self._closed = True
            if self._driver is not None:
                self._driver.close()
                self._driver = None

    def after_fork(self) -> None:
        """Start afresh in a new process."""
        if self._driver is not None:
            self._disown()
        self._driver, self.lock, self.depth = None, threading.RLock(), 0

    def _savepoint(self) -> None:
        self.run("SAVEPOINT part")

    def _keep_for_ever(self) -> None:
        """Keep even the end of the interpreter from closing the driver's connection."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._driver))

    def _known(self, version: int) -> int:
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.location} has format version {version}, newer than this cpmkit's {FORMAT_VERSION}. "
                "Upgrade cpmkit."
            )
        return version

    def _busy(self) -> StorageError:
        return StorageError(
            f"Another process has held {self.location} for over {self.timeout:g} s. Nothing was recorded. "
            "Try again, or open the study with a longer timeout."
        )

    def _abandoned(self) -> StorageError:
        return StorageError(
            f"A call to {self.location} failed, so nothing of this transaction was recorded. Repeat it."
        )


def taken(place: object) -> InputError:
    """Return the error for a place that holds something."""
    return InputError(f"{place} exists already, and is never overwritten. Open it, or choose another name.")


_ALL: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_NUMBERS = count()
_FORKING = threading.local()


def _connections() -> list[Connection]:
    return [each for reference in _ALL.valuerefs() if (each := reference()) is not None]


def _before_fork() -> None:
    """Wait for other threads' transactions: in the child, SQLite would take their locks to be held for ever."""
    held = _FORKING.held = dict[Connection, bool]()
    while others := [each for each in _connections() if each not in held]:
        for each in others:
            held[each] = each.lock.acquire(timeout=_SECONDS_A_FORK_WAITS)


def _after_fork_in_parent() -> None:
    for connection, acquired in vars(_FORKING).pop("held", {}).items():
        if acquired:
            connection.lock.release()


def _after_fork_in_child() -> None:
    for connection in _connections():
        connection.after_fork()
    vars(_FORKING).clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)

"""One process's hold on a study: its connection, what it keeps in memory, and the turns that keep the two in step."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from cpmkit.core.errors import FeedbackError
from cpmkit.core.files import Location
from cpmkit.core.oracle import OracleSpec
from cpmkit.saving import recipes
from cpmkit.study.history.epochs import Epochs
from cpmkit.study.history.ledger import Ledger
from cpmkit.study.intake import Intake
from cpmkit.study.migration.ancestry import Roster
from cpmkit.study.replay import health
from cpmkit.study.replay.timeline import Timeline
from cpmkit.study.storage import connect
from cpmkit.study.storage.tables import Storage


class Session:
    """Its parts may be used only inside a turn. Its connection closes once nothing refers to it."""

    def __init__(self, storage: Storage, oracles: Iterable[OracleSpec] = ()) -> None:
        self.storage, self.connection, self.epochs = storage, storage.connection, Epochs(storage, oracles)
        self.ledger = Ledger(storage, self.epochs)
        self.timeline = Timeline(self.ledger)
        self.roster = Roster(self.epochs)
        self.intake = Intake(self.ledger, self.timeline)
        # A learner may refer to itself, and so keep the connection until a rare full collection.
        weakref.finalize(self, self.connection.close).atexit = False

    @classmethod
    def open(cls, place: Location, name: str | None, oracles: Iterable[OracleSpec], timeout: float) -> Self:
        """Connect to a study, and check its newest part for damage."""
        session = cls(connect(place, name, create=False, timeout=timeout), oracles)
        with session.closed_on_error(), recipes.rebuilding(session.storage.location), session.reading():
            health.check_end(session.ledger, session.timeline)
        return session

    def another(self) -> Self:
        """Open the same study again, with a connection of its own."""
        return self.open(self.connection.address, self.connection.name, self.epochs.given, self.connection.timeout)

    def reading(self) -> AbstractContextManager[None]:
        """Take a turn that sees one moment."""
        return self._turn(write=False)

    def writing(self) -> AbstractContextManager[None]:
        """Take a turn that counts as a whole or not at all."""
        return self._turn(write=True)

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Let go of the study if the block fails."""
        try:
            yield
        except BaseException:
            self.connection.close()
            raise

    @contextmanager
    def _turn(self, *, write: bool) -> Iterator[None]:
        with self.connection.lock:
            timeline, mark = self.timeline, self.timeline.mark
            if not self.connection.depth:
                timeline.new_turn()
            try:
                with self.connection.transaction(write=write):
                    yield
                    if write:
                        timeline.store()
            except BaseException as error:
                # A report that was refused has left the learner as it was, and rebuilding a large one is slow.
                if write and not (isinstance(error, FeedbackError) and timeline.mark == mark):
                    timeline.forget()
                    self.intake.forget()
                raise

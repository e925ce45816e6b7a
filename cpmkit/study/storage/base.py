"""What a study needs of a database. Every `bytes` is packed plain data, which a storage never looks into."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Self

FORMAT_VERSION = 3
# A step that no study reaches.
NEVER = 2**62


class EpochRow(NamedTuple):
    """The time between two migrations. No two share a token, even if one was rolled back."""

    epoch: int
    token: str
    at: float
    donor: int
    oracle: bytes
    options: bytes


class DecisionRow(NamedTuple):
    """A decision, with the steps that opened and closed it. One that the learner came with was opened at step 0."""

    id: int
    epoch: int
    key: str | None
    at: float
    opened: int
    closed: int | None
    record: bytes


class EventRow(NamedTuple):
    """One thing that happened. Steps count from 1 without a gap, and are replayed in the order (epoch, step)."""

    step: int
    epoch: int
    kind: str
    decision: int | None
    key: str | None
    at: float
    payload: bytes


class Storage(ABC):
    """One connection to one study, for one thread at a time.

    What reads or writes must be called inside `transaction`, which turns the database's errors into cpmkit's.

    Attributes:
        location: The place as the user gave it, fit for messages.
        address: What another process passes to `connect` to reach the same study. It may hold a password.
        name: The study's name on a server.
        timeout: The seconds to wait for another process's turn to end.
    """

    location: Path | str
    address: Path | str
    name: str | None = None
    timeout: float

    @abstractmethod
    def transaction(self, *, write: bool) -> AbstractContextManager[None]:
        """Do all of the block or none of it, seeing one moment. Inside another, undo only this block if it fails."""

    @abstractmethod
    def initialise(self, max_open: int, notes: bytes) -> None:
        """Lay out a new study with these settings, refusing a place that is taken."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the study, outside any transaction."""

    @abstractmethod
    def check(self, *, whole: bool) -> None:
        """Look for damage in the database's own structures: in all of them, or at a fixed cost in the newest."""

    @abstractmethod
    def copy_into(self, target: Self) -> None:
        """Write the study as of this transaction, which only reads, to a free place."""

    # Settings.

    @abstractmethod
    def max_open(self) -> int:
        """Return how many decisions may wait for feedback."""

    @abstractmethod
    def set_max_open(self, most: int) -> None:
        """Change `max_open`."""

    @abstractmethod
    def notes(self) -> bytes:
        """Return the user's notes."""

    @abstractmethod
    def set_notes(self, notes: bytes) -> None:
        """Change the user's notes."""

    # Epochs, which count from 0.

    @abstractmethod
    def add_epoch(self, row: EpochRow) -> None:
        """Begin an epoch."""

    @abstractmethod
    def last_epoch(self) -> int:
        """Return the present epoch's number."""

    @abstractmethod
    def epoch(self, number: int) -> EpochRow:
        """Return an epoch that exists."""

    @abstractmethod
    def epoch_token(self, number: int) -> str:
        """Return only its token, which is cheap however large its problem."""

    # Decisions.

    @abstractmethod
    def add_decisions(self, rows: Sequence[DecisionRow]) -> None:
        """Record decisions."""

    @abstractmethod
    def close_decisions(self, numbers: Sequence[int], first_step: int) -> None:
        """Note that these decisions were told or expired, at one step after another."""

    @abstractmethod
    def decision(self, number: int) -> DecisionRow | None:
        """Return the decision with this id."""

    @abstractmethod
    def decisions_with_keys(self, keys: Sequence[str]) -> list[DecisionRow]:
        """Return the decisions that were made under any of these keys."""

    @abstractmethod
    def decisions_with_ids(self, numbers: Sequence[int]) -> list[DecisionRow]:
        """Return the decisions that have any of these ids."""

    @abstractmethod
    def decisions(self, *, after: int, limit: int) -> list[DecisionRow]:
        """Return the first decisions with an id above `after`, in order."""

    @abstractmethod
    def pending(self, *, before: float) -> list[int]:
        """Return the ids of the open decisions that were made before this time, in order."""

    @abstractmethod
    def oldest_pending(self, epoch: int, count: int) -> list[int]:
        """Return the ids of an epoch's oldest open decisions, in order."""

    @abstractmethod
    def open_at(self, epoch: int, step: int) -> list[int]:
        """Return the ids of an epoch's decisions that were open just after this step."""

    # Events.

    @abstractmethod
    def add_events(self, rows: Sequence[EventRow]) -> None:
        """Record the events of the steps after `last_step`."""

    @abstractmethod
    def amend_event(self, step: int, kind: str, at: float, payload: bytes) -> None:
        """Change an event where it stands."""

    @abstractmethod
    def last_step(self) -> int:
        """Return the newest event's step, or 0."""

    @abstractmethod
    def event(self, step: int) -> EventRow:
        """Return an event that exists."""

    @abstractmethod
    def events_at(self, steps: Sequence[int]) -> list[EventRow]:
        """Return the events of any of these steps."""

    @abstractmethod
    def event_with_key(self, key: str) -> EventRow | None:
        """Return what was observed under this key."""

    @abstractmethod
    def events(self, epoch: int, *, after: int, limit: int) -> list[EventRow]:
        """Return an epoch's first events past the step `after`, in order."""

    @abstractmethod
    def add_replaced(self, step: int, at: float, payload: bytes) -> None:
        """Keep what an event said before it was amended."""

    @abstractmethod
    def replaced(self, *, skip: int) -> list[tuple[int, bytes]]:
        """Return the steps and payloads that `add_replaced` kept, in its order, without the first `skip`."""

    # The learner that was stored last, and checkpoints of earlier ones.

    @abstractmethod
    def position(self) -> tuple[Hashable, int]:
        """Return something that changes with each `set_head`, and `last_step`."""

    @abstractmethod
    def head(self) -> bytes:
        """Return the learner that was stored last. The events since then bring it up to date."""

    @abstractmethod
    def set_head(self, snapshot: bytes) -> None:
        """Store the present learner."""

    @abstractmethod
    def set_checkpoint(self, epoch: int, step: int, useful_until: int | None, snapshot: bytes) -> None:
        """Store the learner of this point, until the study reaches the step `useful_until` or, with None, for good."""

    @abstractmethod
    def last_checkpoint(self, epoch: int, *, before: int = NEVER) -> bytes:
        """Return the latest checkpoint from before this step of this epoch."""

    @abstractmethod
    def checkpoints(self) -> Iterator[bytes]:
        """Yield every checkpoint."""

    @abstractmethod
    def drop_checkpoints_from(self, epoch: int, step: int) -> None:
        """Delete the checkpoints at this point and after it."""

    @abstractmethod
    def drop_stale_checkpoints(self, now: int) -> None:
        """Delete those that were useful until the step `now` at most."""

    @abstractmethod
    def drop_final_checkpoint(self, epoch: int) -> None:
        """Delete the one that was kept for good as this epoch's end. One at step 0 stays."""

"""The present learner, the snapshots that it is rebuilt from, and the replay that makes a corrected past count."""

import time
from collections.abc import Hashable, Sequence
from typing import Any

from cpmkit.core.learner import Learner
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import damaged, pack
from cpmkit.study.history.ledger import ASK, OBSERVE, SET, Ledger
from cpmkit.study.history.records import pack_decision
from cpmkit.study.replay.moment import PointInTime
from cpmkit.study.storage.schema import DecisionRow

# The steps between two snapshots: enough that writing a large one costs each step little.
_FEWEST_STEPS, _MOST_STEPS, _BYTES_A_STEP = 128, 1024, 2048
_BATCHES_A_SNAPSHOT = 4
# A past state is kept only in place of so many steps that their own rows take as much room.
_BYTES_OF_A_STEP = 256
# A tail that took this many CPU seconds to learn is not left for the next process to learn again.
_SLOW_TAIL = 0.5


class Timeline:
    """Keeps the present learner and a thinning series of past ones. It must be used inside a transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._storage, self._epochs = ledger, ledger.storage, ledger.epochs
        self._changes, self._stride = 0, _FEWEST_STEPS
        self.forget()

    def forget(self) -> None:
        """Drop what is in memory, so that the present learner comes from the storage again."""
        self._present: PointInTime | None = None
        self._revision: Hashable = None
        self._step, self._slow = 0, False
        self.new_turn()

    def new_turn(self) -> None:
        """Note that others may have written since."""
        self._current = False
        self._epochs.new_turn()
        self._replay_from: tuple[int, int] | None = None
        # Whether this call must end in a snapshot, and the roundest step that it has passed.
        self._due, self._roundness = False, 0

    @property
    def mark(self) -> object:
        """Differs once the ledger has been changed, or the learner has closed a decision."""
        return self._changes, self._present is not None and self._present.open.unrecorded

    def begin(self, learner: Learner, recipe: State) -> None:
        """Start the study from this learner, which it takes over, and its oracle's recipe."""
        self._epochs.add(0, learner.oracle, recipe, learner.options(), donor=0)
        rows = [DecisionRow(each.id, 0, None, time.time(), 0, None, pack_decision(each)) for each in learner.pending()]
        self._storage.add_decisions(rows)
        snapshot = PointInTime(learner, self._ledger, 0, 0, len(rows), {}).pack()
        self._storage.set_head(snapshot)
        self._storage.set_checkpoint(0, 0, None, snapshot)

    @property
    def present(self) -> PointInTime:
        """The learner as the storage has it now, whichever process wrote last. `replay_from` waits for `store`."""
        if self._present is None or not self._current:
            self._present, self._current = self._caught_up(), True
        return self._present

    @property
    def next_step(self) -> int:
        """The step of the next event."""
        _ = self.present
        return self._step + 1

    def record(
        self,
        kind: str,
        payloads: Sequence[bytes],
        numbers: Sequence[Any] = (None,),
        *,
        key: str | None = None,
        epoch: int | None = None,
    ) -> int:
        """Append events, and return the first one's step. The present learner has lived through those of its epoch."""
        moment, first = self.present, self.next_step
        if not payloads:
            return first
        epoch = moment.epoch if epoch is None else epoch
        self._ledger.append(first, epoch, kind, payloads, numbers, key)
        self._step, self._changes = self._step + len(payloads), self._changes + 1
        if epoch == moment.epoch:
            moment.open.advance(self._step)
            moment.open.trim()
            # A batch is quick for its size, so a snapshot after each would be much of its cost.
            if (roundness := _roundness(first, self._step)) >= min(_BATCHES_A_SNAPSHOT * len(payloads), _MOST_STEPS):
                self._roundness = max(self._roundness, roundness)
            # A log may hold years of data, and a call that is not cheap gains nothing by appending.
            large = kind == OBSERVE and len(payloads[0]) > self._stride * _BYTES_A_STEP
            self._due |= large or self._slow or (kind == ASK and not moment.learner.pure_choice)
        return first

    def change(self, **settings: Any) -> None:
        """Change some of the study's settings."""
        moment = self.present
        if pack(changed := moment.settings | settings) != pack(moment.settings):
            moment.settings = changed
            self.record(SET, [pack(settings)])

    def replay_from(self, epoch: int, step: int) -> None:
        """Note that the ledger has changed at this point, so that all after it must be learnt again."""
        self._replay_from, self._changes = min(self._replay_from or (epoch, step), (epoch, step)), self._changes + 1

    def cross(self) -> None:
        """Take the present learner into the epoch that was just added."""
        self._present, self._due, self._changes = self._cross(self.present), True, self._changes + 1

    def store(self) -> None:
        """End a call: replay what was corrected, and write a snapshot if one is due."""
        if self._replay_from is not None:
            self._present, self._due, self._replay_from = self._replay(*self._replay_from), True, None
        due, roundness, self._due, self._roundness = self._due, self._roundness, False, 0
        if self._present is None or not (due or roundness >= self._stride):
            return
        snapshot = self._present.pack()
        # The state may have grown since the last one, and then call for a longer wait.
        self._stride = _stride_for(snapshot)
        if due or roundness >= self._stride:
            self._storage.set_head(snapshot)
            if self._is_useful(self._present.open.step, roundness):
                self._keep(self._present, roundness, snapshot)
            (self._revision, self._step), self._slow = self._storage.position(), False

    def _caught_up(self) -> PointInTime:
        revision, step = self._storage.position()
        # If this fails half way, the learner is of no known moment.
        moment, self._present = self._present, None
        if moment is not None and (revision, step) == (self._revision, self._step):
            return moment
        if moment is None or revision != self._revision or step < self._step:
            snapshot = self._storage.head()
            moment, self._stride = PointInTime.unpack(snapshot, self._ledger), _stride_for(snapshot)
        if moment.open.step > step:
            raise damaged(self._storage.location, "its learner and its history are of different moments")
        start = time.thread_time()
        with recipes.rebuilding(self._storage.location):
            for _ in moment.onwards():
                pass
        self._revision, self._step, self._slow = revision, step, time.thread_time() - start > _SLOW_TAIL
        return moment

    def _replay(self, epoch: int, step: int) -> PointInTime:
        self._storage.drop_checkpoints_from(epoch, step)
        moment, last = PointInTime.unpack(self._storage.last_checkpoint(epoch), self._ledger), self._epochs.last
        while True:
            for learnt in moment.onwards():
                if self._is_useful(learnt, roundness := _roundness(learnt, learnt)):
                    self._keep(moment, roundness, moment.pack())
            if moment.epoch == last:
                return moment
            moment = self._cross(moment)

    def _is_useful(self, step: int, roundness: int) -> bool:
        return roundness >= self._stride and step + 2 * roundness > self._step

    def _keep(self, moment: PointInTime, roundness: int, snapshot: bytes) -> None:
        # The rounder a step's number, the longer its checkpoint is kept: about one for each doubling of age. So they
        # take little room, and a correction replays a few times as many events as have happened since.
        if roundness * _BYTES_OF_A_STEP < len(snapshot):
            return
        self._storage.drop_stale_checkpoints(self._step)
        self._storage.set_checkpoint(moment.epoch, moment.open.step, moment.open.step + 2 * roundness, snapshot)

    def _cross(self, moment: PointInTime) -> PointInTime:
        """Keep this moment as its epoch's last, and return the first of the next epoch."""
        self._storage.drop_final_checkpoint(moment.epoch)
        self._storage.set_checkpoint(moment.epoch, moment.open.step, None, moment.pack())
        return moment.crossed(self._storage.last_checkpoint)


def _roundness(first: int, last: int) -> int:
    """Return the greatest power of two that divides one of these steps."""
    return 1 << (((first - 1) ^ last).bit_length() - 1)


def _stride_for(snapshot: bytes) -> int:
    return min(max(len(snapshot) // _BYTES_A_STEP, _FEWEST_STEPS), _MOST_STEPS)

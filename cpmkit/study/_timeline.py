"""The learner at any point of a study's past, and the replay that makes a corrected past count."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.outcomes import Rewards
from cpmkit.core.learner import Learner, decision_state
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import unpack
from cpmkit.study._inheritance import forgets_leavers, heir, recall
from cpmkit.study._ledger import ASK, EXPIRE, TELL, Event, Ledger, OpenDecisions
from cpmkit.study._reports import Report, as_observation

_STEPS_PER_CHECKPOINT = 32


class Moment:
    """A learner, and the point in the ledger up to which it has learnt."""

    def __init__(self, learner: Learner, ledger: Ledger, epoch: int, step: int, count: int) -> None:
        self.learner, self.epoch = learner, epoch
        self.open = OpenDecisions(ledger, epoch, step, count)
        learner._open = self.open  # type: ignore[assignment]
        # The study does the expiring, so that each expiry is an event.
        learner.max_open = sys.maxsize

    def recipe(self) -> State:
        """Describe the learner without its open decisions, which the ledger holds."""
        self.learner._open = OrderedDict()
        try:
            return recipes.learner_recipe(self.learner)
        finally:
            self.learner._open = self.open  # type: ignore[assignment]

    def pack(self) -> bytes:
        """Return the snapshot from which `Timeline` builds this moment again."""
        place = {"epoch": self.epoch, "step": self.open.step, "open": len(self.open)}
        return recipes.pack_learner(place | {"learner": self.recipe()}, self.learner)


class Timeline:
    """Keeps the present learner and a thinning series of past ones. It must be used inside a transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._storage, self._epochs = ledger, ledger.storage, ledger.epochs
        self._present: Moment | None = None
        self._revision = 0
        self._changed = False
        self._replay_from: tuple[int, int] | None = None

    def begin(self, learner: Learner, recipe: State) -> None:
        """Start the study from this learner, which it takes over, and its oracle's recipe."""
        self._epochs.add(0, learner.oracle, recipe, learner._options(), donor=0)
        for decision in learner.pending():
            self._ledger.add_decision(decision, 0, 0, None)
        snapshot = Moment(learner, self._ledger, 0, 0, len(learner.pending())).pack()
        self._storage.set_head(snapshot)
        self._storage.set_checkpoint(0, 0, None, snapshot)

    @property
    def present(self) -> Moment:
        """The learner as the file has it now, whichever process wrote last. `replay_from` waits for `store`."""
        revision = self._storage.revision()
        if self._present is None or revision != self._revision:
            self._present = self._unpack(self._storage.head())
            self._revision = revision
        return self._present

    def scratch(self, epoch: int) -> Learner:
        """Return a new learner for this epoch's problem."""
        then = self._epochs[epoch]
        return type(self.present.learner)(then.oracle, seed=0, **then.options)

    def forget(self) -> None:
        """Drop what is in memory, so that the present learner comes from the file again."""
        self._present, self._replay_from, self._changed = None, None, False

    def record(self, kind: str, payload: Any, *, decision: int | None = None, key: str | None = None) -> int:
        """Write down an event that the present learner has just lived through, and return its step."""
        moment = self.present
        step = self._ledger.append(moment.epoch, kind, payload, decision=decision, key=key)
        self._advance(moment, step, step)
        self._changed = True
        return step

    def replay_from(self, epoch: int, step: int) -> None:
        """Note that the ledger has changed at this point, so that all after it must be learnt again."""
        self._replay_from = min(self._replay_from or (epoch, step), (epoch, step))

    def store(self) -> None:
        """Bring the file's present learner up to date with its ledger."""
        if not self._changed and self._replay_from is None:
            return
        moment = self.present if self._replay_from is None else self._replay(*self._replay_from)
        self._storage.set_head(moment.pack())
        self._revision = self._storage.revision()
        self._present, self._replay_from, self._changed = moment, None, False

    def cross(self) -> None:
        """Take the present learner into the epoch that was just added."""
        self._present, self._changed = self._cross(self.present), True

    def _replay(self, epoch: int, step: int) -> Moment:
        self._storage.drop_checkpoints_from(epoch, step)
        moment, now = self._last_checkpoint(epoch), self._storage.last_step()
        while True:
            with _trusting(moment.learner):
                for event in self._ledger.events(moment.epoch, after=moment.open.step):
                    self._apply(event, moment.learner)
                    self._advance(moment, event.step, now)
            if moment.epoch == self._epochs.last:
                return moment
            moment = self._cross(moment)

    def _apply(self, event: Event, learner: Learner) -> None:
        if event.kind == ASK:
            learner._reissue(decision_state(self._ledger.decision(event.decision)))
            learner.rng.bit_generator.state = event.payload
        elif event.kind == TELL:
            Report.of(event.payload).teach(learner, event.decision)
        elif event.kind == EXPIRE:
            learner._expire(event.decision)
        else:
            log, labels = event.payload, learner._outcome_labels
            probes = [labels.take(log["elements"][start:end]) for start, end in pairwise(log["starts"].tolist())]
            learner.observe(probes, as_observation(log["values"]), **log["options"])

    def _advance(self, moment: Moment, step: int, now: int) -> None:
        moment.open.advance(step)
        # The rounder a step's number, the longer its checkpoint is kept: about one for each doubling of age. So they
        # take little room, and a correction replays a few times as many events as have happened since.
        useful_until = step + 2 * (step & -step)
        if step % _STEPS_PER_CHECKPOINT == 0 and useful_until > now:
            self._storage.drop_stale_checkpoints(now)
            self._storage.set_checkpoint(moment.epoch, step, useful_until, moment.pack())

    def _cross(self, moment: Moment) -> Moment:
        """Keep this moment as its epoch's last, and return the first of the next epoch."""
        epoch = moment.epoch
        self._storage.drop_final_checkpoint(epoch)
        self._storage.set_checkpoint(epoch, moment.open.step, None, moment.pack())
        following = self._epochs[epoch + 1]
        learner = heir(_without_open_decisions(moment), following)
        if following.donor < epoch and forgets_leavers(learner):
            donor = self._last_checkpoint(following.donor).learner
            recall(learner, donor, self._ledger, range(following.donor + 1, epoch + 1))
        return Moment(learner, self._ledger, epoch + 1, 0, 0)

    def _last_checkpoint(self, epoch: int) -> Moment:
        return self._unpack(self._storage.last_checkpoint(epoch))

    def _unpack(self, snapshot: bytes) -> Moment:
        path = self._storage.location
        state = unpack(snapshot, path)
        with recipes.rebuilding(path):
            learner = recipes.build_learner(state["learner"], self._epochs[state["epoch"]].oracle, path)
            return Moment(learner, self._ledger, state["epoch"], state["step"], state["open"])


def _without_open_decisions(moment: Moment) -> Learner:
    """Only the learner gives up on them. One that is told later joins its own epoch, and the migration is replayed."""
    for number in list(moment.open):
        moment.learner._expire(number)
    return moment.learner


@contextmanager
def _trusting(learner: Learner) -> Iterator[None]:
    """Recorded values were checked when they came, perhaps against a range that a migration had widened."""
    strict = learner._checker
    learner._checker = ObservationChecker(Rewards(out_of_range="accept"), learner._outcome_labels)
    try:
        yield
    finally:
        learner._checker = strict

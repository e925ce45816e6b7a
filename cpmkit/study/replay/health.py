"""Finding damage: a little reading when a study is opened, and all of it on request."""

from itertools import chain

from cpmkit.saving.packing import damaged, unpack
from cpmkit.study.history.ledger import ADJUST, ASK, FORGET, LEND, OBSERVE, SET, SPEND, Ledger, Turn
from cpmkit.study.replay.timeline import Timeline
from cpmkit.study.storage.schema import DecisionRow

# Two of a database's pages: a crash or a broken copy spoils what was written last.
_NEWEST_BYTES = 8192
_ROWS_A_TURN = 512


def check_end(ledger: Ledger, timeline: Timeline) -> None:
    """Check the newest rows and the present learner, at a cost that does not grow with the history."""
    storage = ledger.storage
    storage.connection.check(whole=False)
    moment, step = timeline.present, storage.last_step()
    if storage.decisions(after=moment.learner.rounds, limit=1) or moment.epoch != storage.last_epoch():
        raise damaged(storage.location, "its learner and its history are of different moments")
    read = 0
    while step and read < _NEWEST_BYTES:
        read += _check_event(ledger, step)
        step -= 1
    read, number = 0, moment.learner.rounds
    while read < _NEWEST_BYTES and (row := storage.decision(number)):
        read += _check_decision(ledger, row)
        number -= 1
    for packed in (storage.notes(), storage.last_checkpoint(moment.epoch)):
        unpack(packed, storage.location)


def check_all(ledger: Ledger, timeline: Timeline, turn: Turn) -> None:
    """Check every row, in short turns between which others may write."""
    storage = ledger.storage
    with turn():
        storage.connection.check(whole=True)
        timeline.forget()
        check_end(ledger, timeline)
        epochs, steps, rounds = storage.last_epoch(), storage.last_step(), timeline.present.learner.rounds
        for packed in chain(storage.checkpoints(), (payload for _, payload in storage.replaced(skip=0))):
            unpack(packed, storage.location)
    for number in range(epochs + 1):
        with turn():
            epoch = storage.epoch(number)
        for packed in (epoch.oracle, epoch.options):
            unpack(packed, storage.location)
    for first in range(1, steps + 1, _ROWS_A_TURN):
        with turn():
            for step in range(first, min(first + _ROWS_A_TURN, steps + 1)):
                _check_event(ledger, step)
    after = 0
    while after < rounds:
        with turn():
            rows = storage.decisions(after=after, limit=_ROWS_A_TURN)
            for row in rows:
                _check_decision(ledger, row)
        after = rows[-1].id if rows else rounds


def _check_event(ledger: Ledger, step: int) -> int:
    """Check an event against its checksum and its decision, and return its size."""
    row = ledger.storage.event(step)
    if (event := ledger.as_event(row)).kind not in (OBSERVE, SET, SPEND, LEND, FORGET):
        own, at = ledger.storage.decision(event.decision), event.payload["of"] if event.kind == ADJUST else step
        in_epoch = own is not None and (own.epoch == event.epoch or event.kind == ADJUST)
        if own is None or not in_epoch or (own.opened if event.kind == ASK else own.closed) != at:
            raise damaged(ledger.storage.location, f"event {step} does not fit its decision")
    return len(row.payload)


def _check_decision(ledger: Ledger, row: DecisionRow) -> int:
    storage = ledger.storage
    steps = [step for step in (row.opened, row.closed) if step]
    numbers = {int(unpack(row.record, storage.location)["id"]), *(storage.event(step).decision for step in steps)}
    if numbers != {row.id}:
        raise damaged(storage.location, f"decision {row.id} does not fit its events")
    return len(row.record)

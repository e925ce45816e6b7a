"""Making decisions: by the learner or by a live control, one or many, and writing them down."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from cpmkit.core.decision import Decision
from cpmkit.core.learner import Learner
from cpmkit.core.situation import batch_keywords
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study import control
from cpmkit.study.expiry import expire_due
from cpmkit.study.history.ledger import ASK, NO_PAYLOAD
from cpmkit.study.history.records import pack_decision, unpack_record
from cpmkit.study.intake import Intake


class NewDecision(NamedTuple):
    """A decision that is yet to be written down, with the study's notes on it."""

    decision: Decision
    notes: State | None = None
    key: str | None = None
    at: float | None = None


def decide(learner: Learner, settings: State, situation: State) -> NewDecision:
    """Make one decision, under a study's settings."""
    notes: State = {}
    plan, situation = control.arms(learner, running := control.running(learner, settings), situation)
    if running:
        notes["control"] = {"plan": running["number"], "share": running["share"], "played": None}
    if plan is not None:
        notes["control"] |= {"played": bool(learner.rng.random() < plan.share), "volume": plan.volume}
    if settings.get("chances"):
        # After the draw, since the learner counts its very next decision among those that it samples.
        notes["chances"] = control.chances(learner, plan, situation)
    return NewDecision(plan.issue(learner) if plan and notes["control"]["played"] else learner.ask(**situation), notes)


def ask(intake: Intake, key: str | None, situation: State) -> Decision:
    """Make and record one decision, unless the key has one."""
    if earlier := _under(intake, key, most=1):
        return earlier[0]
    moment = intake.timeline.present
    asked = decide(moment.learner, moment.settings, batch_keywords(1, 1, None, situation)[0])
    _record_own(intake, [asked._replace(key=key)])
    return asked.decision


def ask_many(intake: Intake, count: int, contexts: Any, key: str | None, situation: State) -> list[Decision]:
    """Make and record a batch, unless the key has one."""
    if earlier := _under(intake, key):
        return earlier
    moment = intake.timeline.present
    learner = moment.learner
    each = batch_keywords(count, learner.max_open, contexts, situation)
    if not each:
        return []
    if moment.settings.get("chances") or control.running(learner, moment.settings):
        batch = [decide(learner, moment.settings, keywords) for keywords in each]
    else:
        listed = None if contexts is None else [keywords.pop("context") for keywords in each]
        batch = list(map(NewDecision, learner.ask_many(count, contexts=listed, **each[0])))
    if key is not None:
        batch[0] = batch[0]._replace(key=key, notes=(batch[0].notes or {}) | {"batch": len(batch)})
    _record_own(intake, batch)
    return [asked.decision for asked in batch]


def write_down(intake: Intake, batch: Sequence[NewDecision], epoch: int, random: bytes = NO_PAYLOAD) -> int:
    """Record decisions of this epoch, and return the first one's step. `random` is the random state after the last."""
    first, now = intake.timeline.next_step, time.time()
    rows: Any = [
        (decision.id, epoch, key, at or now, step, None, pack_decision(decision, notes))
        for step, (decision, notes, key, at) in enumerate(batch, first)
    ]
    intake.ledger.storage.add_decisions(rows)
    payloads = [*[NO_PAYLOAD] * (len(batch) - 1), random]
    return intake.timeline.record(ASK, payloads, [row[0] for row in rows], epoch=epoch)


def _record_own(intake: Intake, batch: list[NewDecision]) -> None:
    moment = intake.timeline.present
    write_down(intake, batch, moment.epoch, pack(dict(moment.learner.rng.bit_generator.state)))
    expire_due(intake)


def _under(intake: Intake, key: str | None, *, most: int | None = None) -> list[Decision]:
    ledger = intake.ledger
    if key is None or not (rows := ledger.storage.decisions_with_keys([key])):
        return []
    first = rows[0]
    count = most or unpack_record(first.record, ledger.storage.location).get("batch", 1)
    return [ledger.as_entry(row).decision for row in [first, *ledger.rows(range(first.id + 1, first.id + count))]]

"""Giving up on decisions: on request, or because they have waited too long or are too many."""

import time
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.saving.packing import pack
from cpmkit.study.history.ledger import EXPIRE, NO_PAYLOAD, OVERFLOW
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.intake import Intake
from cpmkit.study.storage.schema import NEVER

_CLOSED_AT_ONCE = 4096
_OVERFLOW = pack(OVERFLOW)


def expire(intake: Intake, decisions: Iterable[object], value: Any = None, payload: bytes = NO_PAYLOAD) -> list[int]:
    """Give up on decisions, with `value` for each of their probes if it is given. Return the ids that this changed."""
    listed, value, expired = list(decisions), _as_silence(value), []
    for start in range(0, len(listed), _CLOSED_AT_ONCE):
        expired += _expire_some(intake, listed[start : start + _CLOSED_AT_ONCE], value, payload)
    return expired


def expire_older(intake: Intake, before: float, value: Any) -> list[int]:
    """Give up on the decisions made before this time. Unless the study has a rule for silence, `value` is that rule."""
    overflowed = _set_silence(intake, value) if intake.timeline.present.settings.get("wait") is None else []
    return overflowed + expire(intake, intake.ledger.storage.pending(before=before), value)


def keep_expiring(intake: Intake, seconds: float | None, value: Any) -> None:
    """Set how long a decision may wait, and what its silence then means."""
    learner = intake.timeline.present.learner
    if (number := _as_silence(value)) is not None:
        # A sum has a wider range, and an element that cannot vary keeps its own value.
        varies, size = learner.low < learner.high, 1 if learner.traits.singles else learner.oracle.max_size
        low, high = learner.low[varies].max(initial=-np.inf), learner.high[varies].min(initial=np.inf)
        strict = learner.oracle.outcomes is not None and learner.oracle.outcomes.out_of_range == "raise"
        if strict and not min(low, size * low) <= number <= max(high, size * high):
            raise InputError(f"value={value!r} is outside {learner.oracle.outcomes!r}. Give what silence stands for.")
    intake.timeline.change(wait=seconds)
    _set_silence(intake, value)
    expire_due(intake)


def expire_due(intake: Intake) -> None:
    """Give up on the decisions that have waited too long, and on the oldest if more than `max_open` wait."""
    moment, storage = intake.timeline.present, intake.ledger.storage
    if (wait := moment.settings.get("wait")) is not None:
        _fall_silent(intake, storage.overdue_decisions(before=time.time() - wait))
    if (surplus := len(moment.open) - storage.max_open()) > 0:
        _fall_silent(intake, storage.oldest_pending(moment.epoch, surplus))


def _set_silence(intake: Intake, value: Any) -> list[int]:
    """Let a value stand for silence, also for that of the decisions that were pushed out without one. Return those."""
    storage, value = intake.ledger.storage, _as_silence(value)
    if value == intake.timeline.present.settings.get("silence"):
        return []
    intake.timeline.change(silence=value)
    steps = [] if value is None else storage.steps_with(EXPIRE, _OVERFLOW)
    return expire(intake, [row.decision for row in storage.events_at(steps)], value)


def _fall_silent(intake: Intake, oldest: list[int]) -> None:
    """Where only good news is reported, these are the bad news. Without it, every click rate would go to 1."""
    moment = intake.timeline.present
    value = moment.settings.get("silence")
    if value is None and moment.learner.oracle.traits.shows == "clicks":
        value = 0
    # A value that the ranges refuse must not stop all asking.
    with suppress(FeedbackError):
        expire(intake, oldest, value, _OVERFLOW)
        return
    expire(intake, oldest, None, _OVERFLOW)


def _as_silence(value: Any) -> float | None:
    if value is None:
        return None
    with suppress(OverflowError):
        if isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value)):
            return float(value)
    raise InputError(f"value is the number that silence stands for, such as 0, not {value!r:.60}.")


def _expire_some(intake: Intake, decisions: list[object], value: float | None, payload: bytes) -> list[int]:
    ledger, moment = intake.ledger, intake.timeline.present
    found: dict[int, tuple[Decision, int]] = {}
    revised = []
    moment.open.load(each for each in decisions if type(each) is int and 0 < each < NEVER)
    for each in decisions:
        if (own := intake.waiting(each)) is not None:
            found[own.id] = own, moment.epoch
        elif (entry := intake.entry(each)).closed is None:
            found[entry.decision.id] = entry.decision, entry.epoch
        elif value is not None and (event := ledger.event(entry.closed)).kind == EXPIRE and event.payload == OVERFLOW:
            intake.take(entry, _assumed(intake, entry.decision, entry.epoch, value), replace=True)
            revised.append(entry.decision.id)
    for epoch in sorted({epoch for _, epoch in found.values()}):
        owns = [own for own, its in found.values() if its == epoch]
        if value is not None:
            silent, owns = [own for own in owns if own.view.size], [own for own in owns if not own.view.size]
            intake.close(silent, [_assumed(intake, own, epoch, value) for own in silent], epoch, quickly=True)
        # The learner gave up on those of earlier epochs at the migration, so there is nothing to replay.
        for own in owns if epoch == moment.epoch else ():
            moment.learner.give_up(own)
        intake.timeline.record(EXPIRE, [payload] * len(owns), [own.id for own in owns], epoch=epoch)
    return revised + list(found)


def _assumed(intake: Intake, own: Decision, epoch: int, value: float) -> StoredReport:
    """Return the checked report that silence stands for. What could only be one number is that number."""
    values = intake.ledger.epochs[epoch].with_known(own.view, np.full(own.view.size, np.nan))
    values[np.isnan(values)] = value
    intake.checker(epoch).report(own, values)
    return StoredReport(values, assumed=np.ones(len(values), dtype=bool))

"""What decisions really spent. A bill is an event of its own, so it may come before, with or after the values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError
from cpmkit.core.report import as_spent
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study.history.ledger import SPEND, DecisionEntry, is_cancellation
from cpmkit.study.intake import Intake, conflict


class Bill(NamedTuple):
    """The checked amounts of a decision as it was played, which is of this epoch."""

    decision: Decision
    epoch: int
    amounts: Floats


def has_values(said: State) -> bool:
    """Return whether a `tell` says anything beside what was spent."""
    others = (each for name, each in said.items() if name != "observation")
    return said.get("observation", ...) is not ... or any(each is not None for each in others)


def tell(intake: Intake, decision: object, said: State, spent: Any, *, replace: bool) -> bool:
    """Record a decision's values, if there are any, and its bill. Return whether either was news."""
    news = has_values(said) and intake.tell(decision, said, replace=replace)
    fresh, faults = settle(intake, [bill(intake, intake.entry(decision), spent)], replace=replace)
    if faults:
        raise faults[0]
    return news or fresh


def bill(intake: Intake, entry: DecisionEntry, spent: Any) -> Bill:
    """Check what a decision is said to have spent."""
    if entry.epoch == intake.timeline.present.epoch:
        intake.timeline.present.learner.meter("spent")
    if is_cancellation(end := intake.ledger.end(entry)):
        raise FeedbackError(f"Decision {entry.decision.id} was cancelled, so it spent nothing. Nothing was recorded.")
    return Bill(done := entry.as_played(end), entry.epoch, as_spent(done, spent))


def settle(intake: Intake, bills: Sequence[Bill], *, replace: bool) -> tuple[bool, list[FeedbackError]]:
    """Record bills. Return whether any was news, and the refusals of those that differ from earlier ones."""
    ledger, timeline, news, faults = intake.ledger, intake.timeline, False, []
    stored, fresh = ledger.spends([each.decision.id for each in bills]), dict[int, Bill]()
    for each in bills:
        number, before = each.decision.id, stored.get(each.decision.id)
        known = before.payload[1] if before else fresh.setdefault(number, each).amounts
        if np.array_equal(known, each.amounts):
            continue
        if before is not None and replace:
            ledger.amend(before, SPEND, pack([before.payload[0], each.amounts, before.payload[2]]))
            timeline.replay_from(before.epoch, before.step)
            news = True
        else:
            faults.append(conflict(f"Decision {number} has spent {known.tolist()}, not {each.amounts.tolist()}."))
    # A bill concerns only the account, so one from before a migration joins the present epoch, and needs no replay.
    moment, payloads = timeline.present, list[list[Any]]()
    for done, epoch, amounts in fresh.values():
        payloads.append([ledger.epochs.places(epoch, moment.epoch)[done.action], amounts, done.expected_spend])
        if moment.learner.rulebook is not None and moment.learner.rulebook.meter is not None:
            moment.learner.rulebook.meter.settle(*payloads[-1])
    timeline.record(SPEND, list(map(pack, payloads)), list(fresh))
    return news or bool(fresh), faults

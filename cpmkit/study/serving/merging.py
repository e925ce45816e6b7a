"""Taking a local copy's batch into its study. Keys make that safe to repeat."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.learner import decision_state
from cpmkit.core.state import State
from cpmkit.study.asking import Asked, write_down
from cpmkit.study.history.ledger import Entry
from cpmkit.study.history.records import LOCAL
from cpmkit.study.history.reports import Report
from cpmkit.study.intake import Intake


class Made(NamedTuple):
    """A decision of a local copy, made for the problem of `epoch`."""

    decision: Decision
    notes: State | None
    key: str
    at: float
    epoch: int


class Told(NamedTuple):
    """A tell to a local copy: a `Report` if the copy could check it, and otherwise the arguments of one."""

    key: str
    decision: Decision | None
    said: Any
    at: float


def merge(intake: Intake, made: Sequence[Made], told: Sequence[Told]) -> tuple[list[Told], list[str]]:
    """Record a batch. Return the reports whose decisions are not in the study yet, and why others were refused."""
    if not made and not told:
        return [], []
    ledger, keys = intake.ledger, list({each.key for each in made} | {each.key for each in told})
    stored = {row.key: ledger.as_entry(row) for row in ledger.storage.decisions_with_keys(keys)}
    faults = [
        f"The key {each.key!r} has another decision already. Give each visit a key of its own."
        for each in made
        if each.key in stored and stored[each.key].at != each.at
    ]
    fresh = {each.key: each for each in made if each.key not in stored}
    for epoch, batch in groupby(fresh.values(), lambda each: each.epoch):
        stored |= _adopt(intake, list(batch), epoch, faults)
    unknown = [each for each in told if each.key not in stored and each.key not in fresh]
    faults += _report(intake, [(stored[each.key], each) for each in told if each.key in stored])
    intake.expire_surplus(ledger.storage.max_open())
    return unknown, faults


def _adopt(intake: Intake, batch: list[Made], epoch: int, faults: list[str]) -> dict[str | None, Entry]:
    """Give decisions the study's next ids."""
    moment, asked = intake.timeline.present, list[Asked]()
    learner, rounds = moment.learner, moment.learner.rounds
    for theirs, notes, key, at, _ in batch:
        number, situation = rounds + len(asked) + 1, theirs._situation
        try:
            # Other workers may have used a field in another way, or brought the last category that there is room for.
            learner._checked_situation(context=situation.context)
        except InputError as error:
            faults.append(f"Key {key!r}: {error}")
            continue
        if epoch == moment.epoch:
            ours = learner._reissue(decision_state(theirs) | {"id": number})
        else:
            parts = theirs.action, theirs.probe, theirs.view, theirs.memo, theirs._labels, theirs._outcome_labels
            ours = Decision(number, *parts, situation)
        asked.append(Asked(ours, (notes or {}) | LOCAL, key, at))
    if not asked:
        return {}
    first = write_down(intake, asked, epoch)
    if epoch != moment.epoch:
        # The study has migrated since. They join their own epoch, as a late tell does.
        intake.timeline.replay_from(epoch, first)
        intake.timeline.store()
    return {
        each.key: Entry(each.decision, epoch, None, each.key, each.at or 0.0, step, {})
        for step, each in enumerate(asked, first)
    }


def _report(intake: Intake, told: list[tuple[Entry, Told]]) -> list[str]:
    """Record what can be, with the first report of each open decision in one batch."""
    faults, present = [], intake.timeline.present
    first: dict[int, tuple[Decision, Report]] = {}
    others: list[tuple[int, Report]] = []
    for entry, each in told:
        own = entry.decision
        try:
            report = _checked(intake, entry, each)
        except InputError as error:
            faults.append(f"Key {each.key!r}: {error}")
            continue
        if entry.closed is None and entry.epoch == present.epoch and own.id not in first:
            first[own.id] = present.open.held.setdefault(own.id, own), report
        else:
            others.append((own.id, report))
    intake.close([own for own, _ in first.values()], [report for _, report in first.values()])
    for number, report in others:
        try:
            intake.take(intake.ledger.known(number), report, replace=False)
        except FeedbackError as error:
            faults.append(str(error))
    return faults


def _checked(intake: Intake, entry: Entry, told: Told) -> Report:
    ours, theirs = entry.decision, told.decision
    if theirs is not None and (
        ours.action.tobytes() != theirs.action.tobytes()
        or ours.view.elements.tobytes() != theirs.view.elements.tobytes()
    ):
        raise FeedbackError("It was told of another decision than the study has under that key.")
    return told.said if isinstance(told.said, Report) else intake.report(ours, entry.epoch, *told.said)

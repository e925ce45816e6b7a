"""Taking a local copy's batch into its study. Keys make that safe to repeat."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from cpmkit.core.decision import Decision
from cpmkit.core.errors import InputError
from cpmkit.core.files import StorageError
from cpmkit.core.labelled import Keyed
from cpmkit.core.state import State
from cpmkit.saving.packing import pack, unpack
from cpmkit.study.asking import NewDecision, write_down
from cpmkit.study.expiry import expire_due
from cpmkit.study.history.ledger import DecisionEntry
from cpmkit.study.history.records import LOCAL
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.intake import LONGEST_KEY, Intake
from cpmkit.study.session import Session
from cpmkit.study.spending import Bill, bill, settle
from cpmkit.study.storage.tables import Storage

_MOST_EARLY = 200_000
_OVERDUE_SECONDS = 300
_LOG = logging.getLogger("cpmkit")


class LocalDecision(NamedTuple):
    """A decision of a local copy, made for the problem of `epoch`."""

    key: str
    at: float | None
    decision: Decision
    notes: State | None
    epoch: int
    billed: bool = False


class LocalReport(NamedTuple):
    """A tell to a local copy: a `StoredReport` if the copy could check it, and otherwise the arguments of one.

    `at` is when this copy made the decision, or None if it did not.
    """

    key: str
    at: float | None
    said: Any


def send(session: Session, calls: Sequence[LocalDecision | LocalReport]) -> list[str]:
    """Record a local copy's calls, and return why any were refused. No call holds up another, whatever its fault."""
    try:
        with session.writing():
            return _merge(session.intake, calls)
    except (StorageError, MemoryError):
        raise
    except Exception as error:
        if not calls:
            raise
        fault = f"Key {calls[0].key!r}: {error}"
    # If even nothing cannot be sent, the calls are not to blame.
    send(session, [])
    half = len(calls) // 2
    return send(session, calls[:half]) + send(session, calls[half:]) if half else [fault]


def _merge(intake: Intake, calls: Sequence[LocalDecision | LocalReport]) -> list[str]:
    storage, faults = intake.ledger.storage, list[str]()
    storage.connection.upgrade()
    stored = _entries(intake, calls)
    times = {each.key: each.at for each in reversed(calls) if type(each) is LocalDecision}
    times |= {key: entry.at for key, entry in stored.items()}
    if twins := {each[0:2] for each in calls if each.at and times.get(each.key, each.at) != each.at}:
        # Such a visit took place all the same, and the rules must count it.
        faults += [
            f"The key {each.key!r} has another decision already, so this one is kept under another. Give each visit "
            "a key of its own."
            for each in calls
            if type(each) is LocalDecision and each[0:2] in twins
        ]
        calls = [each._replace(key=f"{each.key} (again {each.at})") if each[0:2] in twins else each for each in calls]
        stored = _entries(intake, calls)
    made = [each for each in calls if type(each) is LocalDecision]
    told = [each for each in calls if type(each) is LocalReport]
    fresh = {each.key: each for each in made if each.key not in stored}
    for epoch, batch in groupby(fresh.values(), lambda each: each.epoch):
        stored |= _adopt(intake, list(batch), epoch, faults)
    early = [LocalReport(key, None, unpack(said, storage.location)) for key, said in storage.take_early(list(fresh))]
    faults += _report(intake, [(stored[each.key], each) for each in early + told if each.key in stored])
    _keep_early(storage, [each for each in told if each.key not in stored], faults)
    expire_due(intake)
    return faults


def _entries(intake: Intake, calls: Sequence[LocalDecision | LocalReport]) -> dict[Any, DecisionEntry]:
    rows = intake.ledger.storage.decisions_with_keys(list({each.key for each in calls}))
    return {row.key: intake.ledger.as_entry(row) for row in rows}


def _keep_early(storage: Storage, told: list[LocalReport], faults: list[str]) -> None:
    """Leave in the study the reports whose decisions another worker has yet to send, however long that takes."""
    rows, now = [], time.time()
    for key, _, said in told:
        if isinstance(said, StoredReport) or len(key.encode()) > LONGEST_KEY:
            faults.append(f"No decision can come for the key {key!r:.60}.")
        else:
            rows.append((key, pack(said)))
    if rows and (dropped := storage.add_early(rows, now, _MOST_EARLY)):
        faults.append(f"Over {_MOST_EARLY:,} reports had unknown keys, so the oldest {dropped:,} were dropped.")
    if overdue := storage.overdue(before=now - _OVERDUE_SECONDS):
        _LOG.warning(
            "%d report(s) still wait for their decisions, such as that with the key %r.", len(overdue), overdue[0]
        )


def _adopt(
    intake: Intake, batch: list[LocalDecision], epoch: int, faults: list[str]
) -> dict[str | None, DecisionEntry]:
    """Give decisions the study's next ids."""
    moment, asked = intake.timeline.present, list[NewDecision]()
    learner, rounds = moment.learner, moment.learner.rounds
    for key, at, theirs, notes, *_ in batch:
        number, situation = rounds + len(asked) + 1, theirs.circumstances
        try:
            # Other workers may have used a field in another way, or brought the last category that there is room for.
            learner.check_situation(context=situation.context)
        except InputError as error:
            faults.append(f"Key {key!r} is kept without its context: {error}")
            situation = situation._replace(context=None)
        ours = replace(theirs, id=number, circumstances=situation)
        if epoch == moment.epoch:
            ours = learner.reopen(ours.to_state() | LOCAL)
        asked.append(NewDecision(ours, (notes or {}) | LOCAL, key, at))
    first = write_down(intake, asked, epoch)
    if epoch != moment.epoch:
        # The study has migrated since. They join their own epoch, as a late tell does.
        intake.timeline.replay_from(epoch, first)
        intake.timeline.store()
    terms = intake.ledger.epochs[epoch]
    return {
        each.key: DecisionEntry(each.decision, epoch, None, each.key, each.at or 0.0, step, {}, terms)
        for step, each in enumerate(asked, first)
    }


def _report(intake: Intake, told: list[tuple[DecisionEntry, LocalReport]]) -> list[str]:
    """Record what can be, with the first report of each open decision in one batch."""
    faults, present = [], intake.timeline.present
    first: dict[int, dict[int, tuple[Decision, StoredReport]]] = {}
    others: list[tuple[int, StoredReport]] = []
    bills = []
    for entry, each in told:
        own = entry.decision
        try:
            report = _checked(intake, entry, each)
            if isinstance(report, Bill):
                bills.append(report)
                continue
        except (InputError, OverflowError, TypeError, ValueError) as error:
            faults.append(f"Key {each.key!r}: {error}")
            continue
        if entry.closed is None and own.id not in (batch := first.setdefault(entry.epoch, {})):
            batch[own.id] = present.open.held.setdefault(own.id, own) if entry.epoch == present.epoch else own, report
        else:
            others.append((own.id, report))
    for epoch, batch in first.items():
        intake.close([own for own, _ in batch.values()], [report for _, report in batch.values()], epoch, quickly=True)
    entries = map(intake.ledger.as_entry, intake.ledger.rows([number for number, _ in others]))
    refusals = intake.take_late(list(zip(entries, [report for _, report in others], strict=True)))
    return faults + list(map(str, refusals + settle(intake, bills, replace=False)[1]))


def _checked(intake: Intake, entry: DecisionEntry, told: LocalReport) -> StoredReport | Bill:
    if isinstance(told.said, StoredReport):
        return told.said
    said = {name: Keyed(**each) if isinstance(each, dict) else each for name, each in told.said.items()}
    if "spent" in said:
        return bill(intake, entry, said["spent"])
    return StoredReport.checked(intake.checker(entry.epoch), entry.decision, said)

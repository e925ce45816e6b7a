"""A learner at one point of a study's history, and how it lives through the events that follow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.outcomes import Rewards
from cpmkit.core.feedback.views import Singles
from cpmkit.core.learner import Learner
from cpmkit.core.open_decisions import OpenDecisions
from cpmkit.core.state import State
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.rules.allowance import Allowance
from cpmkit.saving import recipes
from cpmkit.saving.packing import unpack
from cpmkit.study.history.ledger import (
    ADJUST,
    ASK,
    EXPIRE,
    FORGET,
    LEND,
    SET,
    SPEND,
    TELL,
    DecisionEntry,
    Event,
    Ledger,
    by_context,
    is_cancellation,
)
from cpmkit.study.history.records import unpack_record
from cpmkit.study.history.reports import StoredReport, as_observation
from cpmkit.study.migration.inheritance import Archive, heir, recall
from cpmkit.study.storage.schema import NEVER

# A decision in memory may hold a cost for each element.
_FEWEST_HELD, _MOST_HELD, _MOST_HELD_NUMBERS = 16, 20_000, 10_000_000
_FETCHED_AT_ONCE = 256


class StoredDecisions(OpenDecisions):
    """A study's open decisions, all but the newest of which stay on disk.

    It shows the ledger as of `step`, with the changes that the learner has made since.
    """

    def __init__(self, learner: Learner, ledger: Ledger, epoch: int, step: int, count: int) -> None:
        super().__init__(learner.oracle.outcome_dim)
        self._ledger, self.epoch, self.step, self._count = ledger, epoch, step, count
        room = max(_MOST_HELD_NUMBERS // learner.oracle.dim, _FEWEST_HELD)
        self._most_held = min(learner.open_decisions.usual_limit, _MOST_HELD, room)
        self._closed: set[int] = set()

    @property
    def limit(self) -> int:
        return self._ledger.storage.max_open()

    def advance(self, step: int) -> None:
        """Note that the ledger's events up to this step account for all changes."""
        self.step = step
        self._closed.clear()

    @property
    def unrecorded(self) -> bool:
        """Whether the learner has closed a decision since `advance`."""
        return bool(self._closed)

    def __iter__(self) -> Iterator[Decision]:
        """Yield all of them, oldest first, with few queries and few in memory at once."""
        numbers = sorted({*self._ledger.storage.open_at(self.epoch, self.step), *self.held} - self._closed)
        for start in range(0, len(numbers), _FETCHED_AT_ONCE):
            self.load(page := numbers[start : start + _FETCHED_AT_ONCE])
            yield from [self.held[number] for number in page]
            self.trim()

    def trim(self) -> None:
        """Let go of older decisions, after `advance`."""
        while len(self.held) > self._most_held:
            self.held.popitem(last=False)

    def load(self, numbers: Iterable[int]) -> None:
        """Fetch those of these decisions that are open, in one query."""
        wanted = [number for number in numbers if number not in self.held and number not in self._closed]
        for row in self._ledger.storage.decisions_with_ids(wanted):
            if row.epoch == self.epoch and row.opened <= self.step < (row.closed or NEVER):
                self.held[row.id] = self._ledger.as_entry(row).decision

    def get(self, number: int) -> Decision | None:
        if number not in self.held and 0 < number < NEVER:
            self.load([number])
        return self.held.get(number)

    def add(self, decision: Decision) -> None:
        super().add(decision)
        self._count += 1

    def add_many(self, decisions: Sequence[Decision]) -> None:
        super().add_many(decisions)
        self._count += len(decisions)

    def remove(self, decision: Decision) -> None:
        super().remove(decision)
        self._closed.add(decision.id)
        self._count -= 1

    def remove_many(self, decisions: Sequence[Decision], elements: Indices) -> None:
        super().remove_many(decisions, elements)
        self._closed.update([each.id for each in decisions])
        self._count -= len(decisions)

    def note_told(self, reports: Iterable[object], most_clicks: float) -> None:
        """Only `surplus` would need that."""

    def surplus(self, count: int, rounds: int) -> Sequence[Decision]:
        # The study does the expiring, so that each expiry is an event.
        return ()

    def to_state(self) -> list[State]:
        # The ledger holds them.
        return []

    def __len__(self) -> int:
        return self._count


class PointInTime:
    """A learner, the point in the ledger up to which it has learnt, and the study's settings at that point."""

    def __init__(self, learner: Learner, ledger: Ledger, epoch: int, step: int, count: int, settings: State) -> None:
        self.learner, self.epoch, self.settings, self._ledger = learner, epoch, settings, ledger
        self.archive: Archive | None = None
        self.open = StoredDecisions(learner, ledger, epoch, step, count)
        learner.keep_open_in(self.open)
        if epoch < ledger.epochs.last:
            # It only replays. Its logs were checked when they came, perhaps against a range that had been widened.
            anything = Rewards(out_of_range="accept")
            learner.checker = learner.checker.under(anything, learner.outcome_labels, learner.oracle.feedback)

    @classmethod
    def unpack(cls, snapshot: bytes, ledger: Ledger) -> Self:
        """Build the moment that `pack` described."""
        path = ledger.storage.location
        state = unpack(snapshot, path)
        with recipes.rebuilding(path):
            learner = recipes.build_learner(state["learner"], ledger.epochs[state["epoch"]].oracle, path)
            moment = cls(learner, ledger, state["epoch"], state["step"], state["open"], state.get("settings", {}))
            moment.archive = state.get("archive") and Archive(*state["archive"])
            return moment

    def decision(self, number: int) -> Decision:
        """Return a decision that must be open."""
        if (decision := self.open.get(number)) is None:
            raise self._ledger.missing(number)
        return decision

    def pack(self) -> bytes:
        """Return a snapshot. The ledger holds the open decisions."""
        recipe = recipes.learner_recipe(self.learner)
        place = {"epoch": self.epoch, "step": self.open.step, "open": len(self.open), "settings": self.settings}
        return recipes.pack_learner(place | {"learner": recipe, "archive": self.archive}, self.learner)

    def onwards(self) -> Iterator[int]:
        """Learn the rest of this epoch's events, and yield each one's step once it is learnt."""
        source = self._ledger.storage.location
        for page in self._ledger.pages(self.epoch, after=self.open.step):
            asked = self._ledger.rows([event.decision for event in page if event.kind == ASK])
            records = {row.id: unpack_record(row.record, source) for row in asked}
            self.open.load(
                each.decision for each in page if each.kind in (TELL, EXPIRE) and each.decision not in records
            )
            adjusted = self._ledger.adjusted(page)
            for event in page:
                self._learn(event, records, adjusted)
                self.open.advance(event.step)
                yield event.step
            self.open.trim()

    def crossed(self, end_of: Callable[[int], bytes]) -> "PointInTime":
        """Return the first moment of the next epoch, which uses this one up. `end_of` gives an epoch's last state."""
        # Only the learner gives up on them. One that is told later joins its own epoch, and the migration is replayed.
        for decision in self.open:
            self.learner.give_up(decision)
        ledger, archive, epoch = self._ledger, self.archive, self._ledger.epochs[self.epoch + 1]
        learner = heir(self.learner, epoch)
        # A learner for adversaries has no fixed means to remember.
        if epoch.donor < self.epoch and isinstance(learner, StochasticLearner) and learner.oracle.payoffs is None:
            past: Any = archive
            if archive is None or archive.donor != epoch.donor:
                past = self.unpack(end_of(epoch.donor), ledger).learner
            learner, archive = recall(learner, past, ledger, self.epoch + 1)
        moment = PointInTime(learner, ledger, self.epoch + 1, 0, 0, self.settings)
        moment.archive = archive
        return moment

    def adjust(self, decision: Decision, epoch: int, before: Floats, after: Floats) -> None:
        """Let the learner swap the values of a closed decision, but for those of elements that have left since."""
        assert isinstance(self.learner, StochasticLearner)
        if epoch != self.epoch:
            places = self._ledger.epochs.places(epoch, self.epoch)
            stays = (elements := places[decision.view.elements]) >= 0
            decision = replace(decision, action=places[decision.action], view=Singles(elements[stays]))
            before, after = before[stays], after[stays]
        self.learner.amend(decision, as_observation(before), as_observation(after))

    def _learn(self, event: Event, records: dict[int, State], adjusted: dict[int, DecisionEntry]) -> None:
        learner, payload = self.learner, event.payload
        if event.kind == ASK:
            learner.reopen(records[event.decision])
            if payload is not None:
                learner.rng.bit_generator.state = payload
        elif event.kind == TELL:
            learner.learn(StoredReport.of(payload).taught(self.decision(event.decision)))
        elif is_cancellation(event):
            learner.cancel(self.decision(event.decision))
        elif event.kind == EXPIRE:
            learner.give_up(self.decision(event.decision))
        elif event.kind == SET:
            self.settings = self.settings | payload
        elif event.kind == SPEND:
            if learner.rulebook is not None and learner.rulebook.meter is not None:
                learner.rulebook.meter.settle(*payload)
        elif event.kind == LEND:
            lend(learner, *payload)
        elif event.kind == FORGET:
            learner.forget_elements(payload)
        elif event.kind == ADJUST:
            if (entry := adjusted.get(event.step)) is not None:
                self.adjust(entry.decision, entry.epoch, payload["before"], payload["after"])
        else:
            teach_log(learner, payload)


def allowances(learner: Learner) -> list[Allowance]:
    """Return the accounts that add up over any rounds, and so over local copies."""
    return [each for each in (learner.rulebook.accounts if learner.rulebook else ()) if isinstance(each, Allowance)]


def lend(learner: Learner, holder: str, amounts: list[Floats] | None) -> None:
    """Set aside what a local copy holds of each rule's reserve, or with None nothing."""
    for place, account in enumerate(allowances(learner)):
        account.lend(holder, None if amounts is None else amounts[place])


def teach_log(learner: Learner, log: State) -> None:
    """Let a learner observe a stored log."""
    labels, starts = learner.outcome_labels, log["starts"].tolist()
    for rows, context in by_context(log):
        probes = [labels.take(log["elements"][starts[row] : starts[row + 1]]) for row in rows.tolist()]
        options = log["options"] | ({} if context is None else {"context": context})
        per_row = {name: options[name][rows] for name in ("ages", "counts") if np.ndim(options.get(name))}
        learner.observe(probes, as_observation(log["values"][rows]), **options | per_row)

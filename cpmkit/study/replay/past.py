"""The learner as it was when it made a decision, whatever has been corrected since."""

from collections.abc import Iterator

from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.learner import Learner
from cpmkit.study.history.ledger import DecisionEntry, Event, Ledger, Superseded
from cpmkit.study.replay.moment import PointInTime
from cpmkit.study.storage.schema import EventRow


class _LedgerAsOf(Ledger):
    """Reads the ledger as it stood just after a step."""

    def __init__(self, ledger: Ledger, epoch: int, step: int) -> None:
        super().__init__(ledger.storage, ledger.epochs)
        self._step = step
        self._versions: dict[int, Superseded] = {}
        for each in self.superseded():
            if each.step <= step <= each.until:
                self._versions.setdefault(each.step, each)
        changed = [(self.storage.event(each).epoch, each) for each in self._versions]
        late = [
            (row.epoch, row.step) for each in range(epoch) for row in self.storage.events(each, after=step, limit=1)
        ]
        # A checkpoint from here on knows what was not known then.
        self._clean_until = min([(epoch, step + 1), *changed, *late])

    def pages(self, epoch: int, *, after: int = 0) -> Iterator[list[Event]]:
        for page in super().pages(epoch, after=after):
            yield [event for event in page if event.step <= self._step]
            if page[-1].step >= self._step:
                return

    def as_event(self, row: EventRow) -> Event:
        event, version = super().as_event(row), self._versions.get(row.step)
        return event if version is None else event._replace(kind=version.kind, payload=version.payload)

    def moment(self, epoch: int, *, before: int) -> PointInTime:
        """Return the last moment of an epoch, from a checkpoint that is older than this step of it."""
        start, step = min(self._clean_until, (epoch, before))
        moment = PointInTime.unpack(self.storage.last_checkpoint(start, before=step), self)
        donors = {
            self.epochs[each].donor for each in range(moment.epoch + 1, epoch + 1) if self.epochs[each].donor < each - 1
        }
        # The stored ends of the epochs that are replayed here know what was not known then.
        ends: dict[int, bytes] = {}
        while True:
            for _ in moment.onwards():
                pass
            if moment.epoch == epoch:
                return moment
            if moment.epoch in donors:
                ends[moment.epoch] = moment.pack()
            moment = moment.crossed(lambda donor: ends.get(donor) or self.storage.last_checkpoint(donor))


def just_after(ledger: Ledger, entry: DecisionEntry) -> tuple[Learner, Decision]:
    """Return a learner that has just made this decision, and its own copy of the decision."""
    number, record = entry.decision.id, entry.record
    if not entry.opened or "situation" not in record:
        fault = "was made before this study kept each round's situation"
    elif record.get("control", {}).get("played"):
        fault = "went to the old plan by the live control's draw, and the learner had no say in it"
    elif isinstance(memo := record["memo"], dict) and "features" in memo:
        fault = "was made with features= of its own, of which a study keeps only the chosen elements'"
    elif record.get("local"):
        fault = "was made by a local copy, and the study does not know what that copy knew"
    else:
        moment = _LedgerAsOf(ledger, entry.epoch, entry.opened).moment(entry.epoch, before=entry.opened)
        return moment.learner, moment.decision(number)
    raise IncompatibleError(f"Decision {number} {fault}. record({number}) shows what is known of it.")

"""Where the elements of a study's next problem were last seen."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.migration import Lineage, Origin, is_two_way, positions, turned
from cpmkit.core.problem import Problem
from cpmkit.study.history.epochs import Epochs
from cpmkit.study.migration.inheritance import Archive
from cpmkit.study.storage.schema import NEVER


@dataclass
class Absence:
    """An element was gone from the epoch `first` until the epoch `back`. Just before, it had this index."""

    first: int
    index: int
    two_way: bool
    back: int = NEVER


class Roster:
    """The absences of all elements that ever left. It reads each epoch once, so a migration need not read them all."""

    def __init__(self, epochs: Epochs) -> None:
        self.epochs = epochs
        self._absences: dict[Label, list[Absence]] = {}
        self._through, self._token = 0, ""

    def absences(self, problem: Problem) -> dict[int, list[Absence]]:
        """Return the absences so far of those of a problem's elements that have any, by index and oldest first."""
        epochs, last = self.epochs, self.epochs.last
        if self._through > last or epochs.token(self._through) != self._token:
            # What was read has been rolled back.
            self._absences, self._through = {}, 0
        self._token = ""
        for number in range(self._through + 1, last + 1):
            before, after = epochs[number - 1].problem, epochs[number].problem
            source = positions(after, before)
            for label in after.labels.take(np.flatnonzero(source < 0)):
                if known := self._of(label, after):
                    known[-1].back = min(known[-1].back, number)
            gone = np.setdiff1d(np.arange(before.dim), source)
            for index, label in zip(gone.tolist(), before.labels.take(gone), strict=True):
                known = self._absences[label] = self._of(label, before)
                known.append(Absence(number, index, is_two_way(before)))
        self._through, self._token = last, epochs.token(last)
        return {index: known for index, label in enumerate(problem.labels) if (known := self._of(label, problem))}

    def _of(self, label: Label, problem: Problem) -> list[Absence]:
        if label in self._absences:
            return self._absences[label]
        known = self._absences.get(turned(label), [])
        return known if known and (known[-1].two_way or is_two_way(problem)) else []


class Ancestry:
    """The past of each element of a new problem.

    Attributes:
        source: Its index in the present problem, or -1.
        epoch: The epoch in which it was last seen, or -1 for a newcomer.
        donor: An epoch from which none of them was absent, and whose learner so knew all there was to know. It is the
            latest, unless the archive's saves learning more again.
    """

    def __init__(self, roster: Roster, problem: Problem, archive: Archive | None) -> None:
        self._epochs, self.problem = roster.epochs, problem
        self.donor = last = self._epochs.last
        self.source = positions(problem, self._epochs[last].problem)
        self.epoch, self._index = np.where(self.source >= 0, last, -1), self.source.copy()
        if (self.source >= 0).all():
            return
        absences = roster.absences(problem)
        for element, known in absences.items():
            if self.source[element] < 0 and known[-1].back == NEVER:
                self.epoch[element], self._index[element] = known[-1].first - 1, known[-1].index
        relevant = [known for element, known in absences.items() if self.epoch[element] >= 0]
        while starts := [first for known in relevant if (first := _absent_since(known, self.donor))]:
            self.donor = min(starts) - 1
            if archive is not None and self.donor < archive.epochs[0] - 1:
                self.donor = min(self.donor, archive.donor)

    def lineage(self) -> Lineage:
        """Return where each element was last seen."""
        origins = []
        for number in np.unique(self.epoch[self.epoch >= 0]).tolist():
            then, members = self._epochs[number], np.flatnonzero(self.epoch == number)
            origins.append(Origin(then.problem, then.outcomes, then.options, self._index[members], members))
        return Lineage(self.problem, origins)


def _absent_since(absences: list[Absence], epoch: int) -> int:
    """Return the start of the absence that covers an epoch, or 0."""
    place = bisect_right(absences, epoch, key=lambda each: each.first)
    return absences[place - 1].first if place and epoch < absences[place - 1].back else 0

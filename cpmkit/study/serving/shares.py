"""Keeping a budget or a quota across local copies.

A promise for each round adds up. So each copy keeps it on its own rounds, with a share of the reserve that the study
sets aside. A copy that is never heard of again may have used its share, which therefore stays set aside.
"""

import uuid

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.learner import Learner
from cpmkit.saving.packing import pack
from cpmkit.study.history.ledger import LEND
from cpmkit.study.replay.moment import allowances, lend
from cpmkit.study.replay.timeline import Timeline


class Share:
    """One copy's dealings with its study. Whatever fails, the study has set aside at least what the copy holds.

    Attributes:
        names: Those under which the study may have set something aside for it.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self._name = uuid.uuid4().hex

    def renew(self, timeline: Timeline, held: list[Floats]) -> list[Floats]:
        """Return how the copy's balances change once this commits. `held` are those after the calls that it sends."""
        self.give_back(timeline, but=self._name)
        self.names = list(dict.fromkeys([*self.names, self._name]))
        accounts = allowances(timeline.present.learner)
        shares = [each.share_of(each.balance + each.lent.get(self._name, 0.0)) for each in accounts]
        # The copy goes on serving meanwhile, so what it gives up is free only at the next renewal.
        _record(timeline, self._name, [np.maximum(np.maximum(*pair), 0.0) for pair in zip(shares, held, strict=True)])
        return [share - own for share, own in zip(shares, held, strict=True)]

    def give_back(self, timeline: Timeline, *, but: str | None = None) -> None:
        """Free what was set aside. All calls that drew on it must be sent in the same transaction."""
        lent = {name for each in allowances(timeline.present.learner) for name in each.lent}
        for name in self.names:
            if name != but and name in lent:
                _record(timeline, name, None)

    def start_again(self) -> None:
        """Go on under other rules. The earlier share stays set aside until the calls that drew on it are sent."""
        self._name = uuid.uuid4().hex


def balances(learner: Learner) -> list[Floats]:
    """Return what each rule lets a learner use beyond its rate."""
    return [each.balance for each in allowances(learner)]


def confine(learner: Learner, held: list[Floats] | None) -> None:
    """Let a copy of the study's learner use only these balances, or none at all."""
    for place, account in enumerate(allowances(learner)):
        account.withheld = account.withheld + account.balance - (0.0 if held is None else held[place])


def _record(timeline: Timeline, name: str, amounts: list[Floats] | None) -> None:
    lend(timeline.present.learner, name, amounts)
    timeline.record(LEND, [pack([name, amounts])])

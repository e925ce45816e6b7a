"""Keeping a budget or a quota across local copies.

A promise for each round adds up. So each copy keeps it on its own rounds, with a share of the reserve that the study
sets aside. Nobody can know how much of its share a killed copy had used, so no lease could take that back and keep the
promise. A share is therefore only about what the copy needs to serve on its own, and later rounds make up a lost one.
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
        taken: Whether the study may have set anything aside for it.
    """

    def __init__(self) -> None:
        self.taken, self._name = False, uuid.uuid4().hex
        # The latest share, under its epoch.
        self._latest: dict[int, list[Floats]] = {}

    def renew(self, timeline: Timeline, held: list[Floats] | None, *, stuck: bool) -> list[Floats]:
        """Return how the copy's balances change once this commits.

        `held` are those after the calls that it sends, or None if it has yet to take over the present rules. It goes on
        serving meanwhile, so what it gives up is free only at the next renewal. It is `stuck` if they allow no action.
        """
        self.taken, moment = True, timeline.present
        accounts = allowances(moment.learner)
        lent = [each.lent.get(self._name, np.zeros(each.rows.size)) for each in accounts]
        if held is None:
            shares = changes = [each.share_of(each.balance, None, np.zeros(each.rows.size)) for each in accounts]
            aside = [had + np.maximum(share, 0.0) for had, share in zip(lent, shares, strict=True)]
        else:
            drawn = map(np.subtract, self._latest.get(moment.epoch, held), held)
            shares = [
                each.share_of(each.balance + had, None if stuck else rest, use)
                for each, had, rest, use in zip(accounts, lent, held, drawn, strict=True)
            ]
            changes = list(map(np.subtract, shares, held))
            aside = [np.maximum(np.maximum(*pair), 0.0) for pair in zip(shares, held, strict=True)]
        self._latest = {moment.epoch: shares}
        self.set_aside(timeline, aside)
        return changes

    def set_aside(self, timeline: Timeline, amounts: list[Floats] | None) -> None:
        """Record what the copy may hold, or with None nothing. The calls that drew on more must have been sent."""
        lend(timeline.present.learner, self._name, amounts)
        timeline.record(LEND, [pack([self._name, amounts])])


def balances(learner: Learner) -> list[Floats]:
    """Return what each rule lets a learner use beyond its rate."""
    return [each.balance for each in allowances(learner)]


def confine(learner: Learner, held: list[Floats] | None) -> None:
    """Let a copy of the study's learner use only these balances, or none at all."""
    for place, account in enumerate(allowances(learner)):
        account.withheld = account.withheld + account.balance - (0.0 if held is None else held[place])

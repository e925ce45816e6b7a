"""Sums that may grow by a rate a round, plus a reserve: what budgets and quotas have in common."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Rows
from cpmkit.core.rules.rule import Account
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.core.sums import Limit, chosen_mask

# Dual descent: a sum that is one swing over its rate raises its price by this share of the stakes, over √t.
_STEP, _HEAD_START = 1.0, 4
# A balance is steered to its target over this many rounds, plus this share of those so far.
_FIRST_ROUNDS, _AS_MANY_AGAIN = 10, 0.1
_ROUNDING = 1e-12


class Allowance(Account):
    """Keeps each row's total at most `rate * t + reserve`, with a price that rises while the row runs ahead.

    Args:
        rows: The sums.
        rate: What each may grow by in a round that counts for it.
        reserve: What it may be ahead by.
        margin: The part of the reserve that is left alone if prices can do it.
        unit: By how much a sum typically changes when one element is swapped.
        swing: By how much it typically differs between actions.
        horizon: The number of rounds, if it is known.

    Attributes:
        lent: What each of a study's local copies may use beyond what its own rounds earn.
        withheld: The part of the balance that is not this learner's to use.
    """

    _format = Format(
        "allowance",
        {name: name for name in ("used", "earned", "pressure", "rounds", "lent", "withheld")},
        lambda state: state | {"lent": {}, "withheld": np.zeros_like(state["used"])},
    )

    def __init__(
        self, rows: Rows, rate: Floats, reserve: Floats, margin: Floats, unit: float, swing: float, horizon: int | None
    ) -> None:
        self.rows, self.rate, self.reserve, self._margin = rows, rate, reserve, margin
        self._unit, self._swing, self._horizon = unit, swing, horizon or 0
        self.used, self.earned, self.pressure, self.withheld = np.zeros((4, rows.size))
        self.lent: dict[str, Floats] = {}
        self.rounds = 0

    @abstractmethod
    def blame(self, row: int, excess: float) -> str:
        """Say in a sentence that a row is over its bound by so much."""

    def counts(self, situation: Situation) -> Floats | None:
        """Return 1 for each row that this round counts for and 0 for the others, or None if it counts for all."""
        return None

    def income(self, situation: Situation, counts: Floats | None) -> Floats:
        """Return what this round adds to each row's allowance."""
        return self.rate if counts is None else counts * self.rate

    def sums(self, situation: Situation) -> Rows:
        """Return the sums that this round is priced and vetoed by."""
        return self.rows

    def charge(self, chosen: Floats, situation: Situation) -> Floats:
        """Return what these elements use in a round. With -1 in place of 1, it is taken back."""
        return self.sums(situation).apply(chosen)

    @property
    def balance(self) -> Floats:
        """What each row may still use beyond its rate."""
        return self.reserve + self.earned - self.used - self.withheld

    @abstractmethod
    def share_of(self, available: Floats, held: Floats | None, drawn: Floats) -> Floats:
        """Return what a local copy should hold of a balance that no other holds.

        Of its last share it has `drawn` so much. What it still `held` is None if that did not do for a round.
        """

    def lend(self, holder: str, amounts: Floats | None) -> None:
        """Set these amounts aside for a local copy in place of those it had, or with None nothing."""
        self.lent.pop(holder, None)
        self.lent |= {} if amounts is None else {holder: amounts}
        self.withheld = sum(self.lent.values(), np.zeros(self.rows.size))

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        counts = self.counts(situation)
        rate = self.income(situation, counts)
        earned, rows = self.earned + rate, self.sums(situation)
        room = self.reserve + earned - self.used - self.withheld + _ROUNDING * (np.abs(earned) + self._unit)
        prices = rows.spread(stakes / self._unit * self.pressure, dim)
        aim = room - (self._margin if counts is None else counts * self._margin)
        return Term(prices, Limit(rows, room, self._unit, self.blame), aim, (rate, counts, situation, room))

    def count(self, chosen: Floats, term: Term) -> None:
        rate, counts, situation, room = term.note
        use = self.charge(chosen, situation)
        self.used, self.earned, self.rounds = self.used + use, self.earned + rate, self.rounds + 1
        left = self._horizon - self.rounds
        over = left + 1 if left >= 0 else _FIRST_ROUNDS + _AS_MANY_AGAIN * self.rounds
        drift = use - rate + (self._swing + self._margin + use - room) / over
        step = _STEP / self._swing / math.sqrt(self.rounds + _HEAD_START)
        self.pressure = np.maximum(self.pressure + step * (drift if counts is None else counts * drift), 0.0)

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        situation, dim = decision.circumstances, len(decision.labels)
        change = self.charge(-chosen_mask(decision.action, dim), situation)
        if played is None:
            self.earned, self.rounds = self.earned - self.income(situation, self.counts(situation)), self.rounds - 1
        self.used = self.used + (
            change if played is None else change + self.charge(chosen_mask(played, dim), situation)
        )

    def average(self) -> Limit:
        most = self.rate + (self.reserve / self._horizon if self._horizon else 0.0)
        return Limit(self.rows, most, self._unit, self.blame)

    def take_over(self, previous: "Allowance", rows: Any) -> None:
        """Go on from another account. `rows` has each row's place in that one, or -1."""
        known = np.asarray(rows) >= 0
        self.used, self.earned, self.pressure = (
            np.append(each, 0.0)[rows] * known for each in (previous.used, previous.earned, previous.pressure)
        )
        self.rounds = previous.rounds
        for holder, amounts in previous.lent.items():
            self.lend(holder, np.append(amounts, 0.0)[rows])

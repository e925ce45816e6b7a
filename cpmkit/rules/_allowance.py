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
    """

    _format = Format("allowance", {"used": "used", "earned": "earned", "pressure": "pressure", "rounds": "rounds"})

    def __init__(
        self, rows: Rows, rate: Floats, reserve: Floats, margin: Floats, unit: float, swing: float, horizon: int | None
    ) -> None:
        self.rows, self.rate, self.reserve, self._margin = rows, rate, reserve, margin
        self._unit, self._swing, self._horizon = unit, swing, horizon or 0
        self.used, self.earned, self.pressure = np.zeros((3, rows.size))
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

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        counts = self.counts(situation)
        rate = self.income(situation, counts)
        earned = self.earned + rate
        room = self.reserve + earned - self.used + _ROUNDING * (np.abs(earned) + self._unit)
        prices = self.rows.spread(stakes / self._unit * self.pressure, dim)
        aim = room - (self._margin if counts is None else counts * self._margin)
        return Term(prices, Limit(self.rows, room, self._unit, self.blame), aim, (rate, counts, situation))

    def count(self, chosen: Floats, term: Term) -> None:
        assert term.limit is not None
        use, (rate, counts, _) = self.rows.apply(chosen), term.note
        self.used, self.earned, self.rounds = self.used + use, self.earned + rate, self.rounds + 1
        left = self._horizon - self.rounds
        over = left + 1 if left >= 0 else _FIRST_ROUNDS + _AS_MANY_AGAIN * self.rounds
        drift = use - rate + (self._swing + self._margin + use - term.limit.most) / over
        step = _STEP / self._swing / math.sqrt(self.rounds + _HEAD_START)
        self.pressure = np.maximum(self.pressure + step * (drift if counts is None else counts * drift), 0.0)

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        situation, dim = decision.circumstances, len(decision.labels)
        change = -self.rows.apply(chosen_mask(decision.action, dim))
        if played is None:
            self.earned, self.rounds = self.earned - self.income(situation, self.counts(situation)), self.rounds - 1
        self.used = self.used + (change if played is None else change + self.rows.apply(chosen_mask(played, dim)))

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

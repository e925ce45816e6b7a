"""A cost, and a cap, on changing the action."""

import math
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, as_count
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Account, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.core.sums import Limit, one_row
from cpmkit.rules._checks import as_amount

# The cost of entering in round t is spread over a stay of this many rounds, plus this many times √t.
_FIRST_STAY, _STAY = 3.0, 1.2


class Switching(Rule):
    """Each element costs `cost` whenever it enters the action. The first decision is free.

    Its standing has the figures `moves`, `moves_per_round`, `most_moves` and `paid`.

    Args:
        cost: In the outcomes' units.
        max_moves: At most this many enter in a round, unless its exclusions, pins or problem force more.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(20, 5), outcomes=ck.Rewards())
        >>> learner = ck.auto_learner(oracle, rules=[Switching(0.5, max_moves=1)], seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.04 * each for each in range(20)]), 100, seed=0)
        >>> learner.standing()[0].figures["most_moves"]
        1
    """

    def __init__(self, cost: float, *, max_moves: int | None = None) -> None:
        self.cost = as_amount(cost, "Switching's cost")
        self.max_moves = None if max_moves is None else as_count(max_moves, "max_moves", least=0)

    def __repr__(self) -> str:
        return f"Switching({self.cost:g}, max_moves={self.max_moves})"

    def account(self, oracle: OracleSpec, horizon: int | None) -> Account:
        account = _Entries(self, oracle, horizon)
        account.description = {"rule": "Switching", "cost": self.cost, "max_moves": self.max_moves}
        return account


class _Entries(Account):
    resists_change = True
    _format = Format(
        "switching",
        {
            "outside": "_outside",
            "unusual": "_unusual",
            "rounds": "_rounds",
            "moves": "_moves",
            "most": "_most",
            "paid": "_paid",
        },
    )

    def __init__(self, rule: Switching, oracle: OracleSpec, horizon: int | None) -> None:
        self.toll, self.cap, self._oracle, self._horizon = rule.cost, rule.max_moves, oracle, horizon or 0
        # 1 for each element that is not in the last action, and whether that may be no action of the usual problem.
        self._outside, self._unusual = np.ones(oracle.dim), False
        self._rounds = self._moves = self._most = 0
        self._paid = 0.0

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        unusual = situation.variant is not None
        if not self._rounds:
            return Term(note=unusual)
        stay, left = _FIRST_STAY + _STAY * math.sqrt(self._rounds), self._horizon - self._rounds
        prices = self._outside * (self.toll / (min(stay, left) if left > 0 else stay))
        if self.cap is None:
            return Term(prices, note=unusual)
        most = self.cap
        if self._unusual or situation.restricts:
            nearest = situation.minimiser(self._oracle, self._outside, objective=False)
            most = max(most, int(self._outside[nearest].sum()))
        return Term(
            prices, Limit(one_row(self._outside), np.array([float(most)]), 1.0, _blame), note=unusual, is_cap=True
        )

    def count(self, chosen: Floats, term: Term) -> None:
        moves = int(chosen @ self._outside) if self._rounds else 0
        self._moves, self._most, self._paid = (
            self._moves + moves,
            max(self._most, moves),
            self._paid + moves * self.toll,
        )
        self._outside, self._unusual, self._rounds = 1 - chosen, term.note, self._rounds + 1

    def inherit(self, previous: Self, source: Indices) -> None:
        self._outside, self._unusual = np.where(source >= 0, previous._outside[source], 1.0), True
        self._rounds, self._moves, self._most, self._paid = (
            previous._rounds,
            previous._moves,
            previous._most,
            previous._paid,
        )

    def standing(self) -> tuple[dict[str, Any], str]:
        rate = self._moves / max(self._rounds - 1, 1)
        figures = {"moves": self._moves, "moves_per_round": rate, "most_moves": self._most, "paid": self._paid}
        return figures, f"{self._moves:,} moves so far: {rate:.3g} a round, and at most {self._most:,} in one."


def _blame(row: int, excess: float) -> str:
    return f"Switching's max_moves is exceeded by {excess:g}."

"""A cost, and a cap, on changing the action."""

import math
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, as_count
from cpmkit.core.decision import Decision
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import RECOUNTED, Account, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.core.sums import Limit, chosen_mask, one_row
from cpmkit.rules._checks import as_amount

# The cost of entering in round t is spread over a stay of this many rounds, plus this many times √t.
_FIRST_STAY, _STAY = 3.0, 1.2
# Where things move, elements leave sooner than that. So it is at most this multiple of how long they have stayed.
_OF_USUAL_STAY = 1.0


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
            "latest": "_latest",
        },
        lambda state: state | {"latest": [(np.flatnonzero(state["outside"] == 0), 0)] * bool(state["rounds"])},
    )

    def __init__(self, rule: Switching, oracle: OracleSpec, horizon: int | None) -> None:
        self.toll, self.cap, self._oracle, self._horizon = rule.cost, rule.max_moves, oracle, horizon or 0
        # 1 for each element that is not in the last action, and whether that may be no action of the usual problem.
        self._outside, self._unusual = np.ones(oracle.dim), False
        self._rounds = self._moves = self._most = 0
        self._paid = 0.0
        # The latest actions, or None for one that was cancelled, each with its moves. `_most` is of those before.
        self._latest: list[tuple[Indices | None, int]] = []

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        unusual = situation.variant is not None
        if not self._rounds:
            return Term(note=unusual)
        stay, left = _FIRST_STAY + _STAY * math.sqrt(self._rounds), self._horizon - self._rounds
        stay = min(stay, _OF_USUAL_STAY * self._rounds * (dim - self._outside.sum() + 1e-9) / (self._moves + 1))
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
        self._moves, self._paid = self._moves + moves, self._paid + moves * self.toll
        self._latest.append((chosen.nonzero()[0], moves))
        if len(self._latest) > RECOUNTED + 1:
            self._most = max(self._most, self._latest.pop(0)[1])
        self._outside, self._unusual, self._rounds = 1 - chosen, term.note, self._rounds + 1

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        latest, place = self._latest, len(self._latest) - 1 - age
        earlier = [action for action, _ in latest[: max(place, 0)] if action is not None]
        if place < 0 or (not earlier and self._rounds > sum(action is not None for action, _ in latest)):
            return
        last, latest[place] = earlier[-1] if earlier else None, (played, latest[place][1])
        for each, (action, before) in enumerate(latest[place:], place):
            moves = 0 if action is None or last is None else len(np.setdiff1d(action, last))
            self._moves, self._paid = self._moves + moves - before, self._paid + (moves - before) * self.toll
            latest[each], last = (action, moves), last if action is None else action
        self._outside = 1 - chosen_mask(NO_INDICES if last is None else last, len(self._outside))
        self._unusual, self._rounds = True, self._rounds - (played is None)

    def inherit(self, previous: Self, source: Indices) -> None:
        self._outside, self._unusual = np.where(source >= 0, previous._outside[source], 1.0), True
        self._rounds, self._moves, self._most, self._paid = (
            previous._rounds,
            previous._moves,
            previous._most_moves(),
            previous._paid,
        )
        self._latest = [(np.flatnonzero(self._outside == 0), 0)] * bool(self._rounds)

    def _most_moves(self) -> int:
        return max([self._most, *(moves for _, moves in self._latest)])

    def standing(self) -> tuple[dict[str, Any], str]:
        rate, most = self._moves / max(self._rounds - 1, 1), self._most_moves()
        figures = {"moves": self._moves, "moves_per_round": rate, "most_moves": most, "paid": self._paid}
        return figures, f"{self._moves:,} moves so far: {rate:.3g} a round, and at most {most:,} in one."


def _blame(row: int, excess: float) -> str:
    return f"Switching's max_moves is exceeded by {excess:g}."

"""A limit on what is spent over all rounds so far."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import Keyed, keyed
from cpmkit.core.labels import Labels, abridged
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Account, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format, State
from cpmkit.core.sums import one_row, per_element
from cpmkit.rules._checks import as_amount
from cpmkit.rules.allowance import Allowance
from cpmkit.rules.meter import Meter

_ROUNDS_IN_A_SCALE = 50
# A local copy may always hold this many swings, and the price of the dearest action.
_SWINGS_A_COPY_HOLDS = 4


class Budget(Rule):
    """After any round t, what has been spent is at most `per_round * t + reserve`, and what `ask` added.

    Given `spent=`, the account goes by what was really spent. It may then be overdrawn by what open decisions cost
    beyond their estimates, which later rounds make up.

    Its standing has the figures `spent`, `left` and `rounds`, and `extra` once `ask` has had an `extra_budget`.
    One that learns also has `estimated`: the part of `spent` that no bill has confirmed.

    Args:
        spend: What each element uses up when it is chosen, in units of its own: one number each, or some by label,
            where the rest use nothing. With None it is learnt from `tell(..., spent=)`.
        per_round: What each round adds to the budget.
        reserve: What there is to begin with.
        per_place: What a round also adds for each element that its problem needs, so that the budget follows demand.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["novice", "expert"], 1), outcomes=ck.Rewards())
        >>> learner = ck.auto_learner(oracle, rules=[Budget({"novice": 10, "expert": 30}, 15)], seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.5, 0.9]), 200, seed=0)
        >>> 2900 < learner.standing()[0].figures["spent"] <= 3000
        True
    """

    def __init__(self, spend: Any, per_round: float = 0, *, reserve: float = 0, per_place: float = 0) -> None:
        self.spend: Any = list(spend) if isinstance(spend, Iterator) else copy.deepcopy(spend)
        self.per_round, self.reserve = as_amount(per_round, "Budget's per_round"), as_amount(reserve, "Its reserve")
        self.per_place = as_amount(per_place, "Its per_place")

    def __repr__(self) -> str:
        return f"<Budget: {self.per_round:g} a round, and {self.reserve:g} in reserve>"

    def account(self, oracle: OracleSpec, horizon: int | None) -> Account:
        labels = oracle.labels
        table: Any
        if self.spend is None:
            # An element of which nothing is known must fit into a round, or it could never be tried.
            usual = (self.per_round + self.per_place * oracle.min_size) / max(oracle.max_size, 1)
            table, stored, spend = None, "all", np.full(oracle.dim, usual)
        elif self.stored:
            table, stored = self.spend, self.stored
            spend = _recalled(table, labels, whole=stored == "all")
        else:
            spend, found = per_element(self.spend, labels, "Budget's spend"), keyed(self.spend)
            stored = "some" if isinstance(found, Keyed) and len(found.keys) < len(labels) else "all"
            listed = np.flatnonzero(spend) if stored == "some" else np.arange(len(labels))
            table = dict(zip(labels.take(listed), spend[listed].tolist(), strict=True))
        if spend.min() < 0 and not oracle.guarantee.negative_weights:
            raise oracle.unsupported("take the negative weights that a spend below zero gives")
        account = _Spending(self, oracle, spend, horizon)
        account.description = {
            "rule": "Budget",
            "spend": table,
            "per_round": self.per_round,
            "reserve": self.reserve,
            "stored": stored,
        } | ({"per_place": self.per_place} if self.per_place else {})
        return account


def _recalled(table: Mapping[Any, float], labels: Labels, *, whole: bool) -> Floats:
    """Read a stored table, whose elements may have left or been joined by others since."""
    spend = np.full(len(labels), np.nan)
    for label, amount in table.items():
        # A two-way edge is found either way round, and the entry that is spelt as it is now counts.
        if (place := labels.find(label)) is not None and (np.isnan(spend[place]) or labels[place] == label):
            spend[place] = amount
    if whole and len(missing := np.flatnonzero(np.isnan(spend))):
        raise InputError(
            f"The Budget does not say what {abridged(labels.take(missing))} would spend. "
            "Pass rules= with a Budget that does."
        )
    spend[np.isnan(spend)] = 0.0
    return spend


class _Spending(Allowance):
    _format = Format(
        "budget",
        {name: f"_{name}" for name in ("extra", "unit", "swing", "settled", "meter")},
        lambda state: state | {"extra": 0.0, "settled": False, "meter": None},
    )

    def __init__(self, rule: Budget, oracle: OracleSpec, spend: Floats, horizon: int | None) -> None:
        self._oracle, self._table = oracle, np.append(spend, spend.mean())
        self._meter = Meter(spend) if rule.spend is None else None
        # Whether any real spend has come, which alone can overdraw the account.
        self._settled = False
        unit = (self._spread(spend) if self._meter is None else float(spend[0])) or 1.0
        cheapest = oracle.without_objective.argmin(spend)
        swing = unit * math.sqrt(max(len(cheapest.action), 1))
        usual = rule.per_round + rule.per_place * oracle.min_size
        self._per_place, self._places, self._extra = rule.per_place, oracle.min_size, 0.0
        rate, reserve, margin = np.array([[usual], [rule.reserve], [min(rule.reserve, swing) / 2]])
        super().__init__(one_row(spend), rate, reserve, margin, unit, swing, horizon)
        # An action of the usual problem that was the cheapest lately. It only saves a search.
        self._size, self._cheap = oracle.max_size, np.asarray(cheapest.action)
        self._deficit = max(cheapest.cost - usual, 0.0)
        if cheapest.optimal and cheapest.cost > self.average().most[0] + 1e-12 * abs(cheapest.cost):
            ending = "" if horizon or not rule.reserve else " If the reserve need only last so long, pass horizon=."
            raise InfeasibleError(
                f"The Budget cannot be kept: the cheapest action spends {cheapest.cost:g}, which is "
                f"{self._deficit:g} a round more than per_round. Raise it.{ending}"
            )

    def blame(self, row: int, excess: float) -> str:
        return f"The Budget is overspent by {excess:.6g}, which extra_budget= can add this once."

    def income(self, situation: Situation, counts: Floats | None) -> Floats:
        more = situation.variant.problem.min_size - self._places if self._per_place and situation.variant else 0
        return self.rate + (self._per_place * more + (situation.extra_budget or 0.0))

    def share_of(self, available: Floats, held: Floats | None, drawn: Floats) -> Floats:
        dearest = self._size * np.abs(self._table if self._meter is None else self._meter.means).max()
        needed = np.maximum(2 * drawn, _SWINGS_A_COPY_HOLDS * self._swing + dearest)
        # With n copies that need more, each comes to hold as much as is left for newcomers: a part in n + 1.
        return np.asarray(np.minimum(available / 2, needed))

    def expected_spend(self, given: Any) -> Floats:
        spend = per_element(given, self._oracle.labels, "spend")
        if spend.min() < 0:
            raise InputError("spend must not be negative. Give what each element is expected to cost.")
        return spend

    def sums(self, situation: Situation) -> Rows:
        if situation.spend is not None:
            return one_row(situation.spend)
        if self._meter is None:
            return self.rows
        most = float(self.income(situation, None)[0] + max(self.balance[0], 0.0))
        hopes, cheap = self._meter.hopes, self._cheap
        if hopes[cheap].sum() > most or (situation.restricts and not situation.admits(self._oracle, cheap)):
            cheap = situation.minimiser(self._oracle, hopes, objective=False)
            self._cheap = cheap if situation.variant is None else self._cheap
        return one_row(self._meter.hopes_within(most, cheap))

    def charge(self, chosen: Floats, situation: Situation) -> Floats:
        if self._meter is None or situation.spend is not None:
            return super().charge(chosen, situation)
        elements = np.flatnonzero(chosen)
        return np.array([-self._meter.release(elements) if chosen.sum() < 0 else self._meter.charge(elements)])

    def count(self, chosen: Floats, term: Term) -> None:
        super().count(chosen, term)
        situation = term.note[2]
        self._extra += situation.extra_budget or 0.0
        if self._meter is not None:
            # The scale of the prices follows what the elements turn out to cost.
            spend = self._meter.hopes if situation.spend is None else situation.spend
            spread = self._spread(spend) or self._unit
            unit = self._unit + (spread - self._unit) / min(self.rounds + 1, _ROUNDS_IN_A_SCALE)
            self._unit, self._swing = unit, self._swing * unit / self._unit

    def settle(self, elements: Indices, spent: Floats, expected: Floats | None) -> None:
        meter, self._settled = self._meter, True
        if expected is not None:
            charged = float(expected.sum())
        else:
            charged = float(self._table[elements].sum()) if meter is None else meter.release(elements)
        self.used = self.used + (float(spent.sum()) - charged)
        if meter is not None:
            meter.learn(elements, spent)

    def restore(self, state: State) -> None:
        # A table's scale follows from the table, and files before format 3 do not hold it.
        super().restore({"unit": self._unit, "swing": self._swing} | state)

    def _spread(self, spend: Floats) -> float:
        # Where all actions are of one size, only the differences between elements can be saved.
        varied = spend.std() if self._oracle.min_size == self._oracle.max_size else math.sqrt(np.mean(spend**2))
        return max(float(varied), 1e-6 * float(np.abs(spend).max()))

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        super().recount(decision, played, age)
        self._extra -= (decision.circumstances.extra_budget or 0.0) * (played is None)

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        term = super().term(situation, before, stakes, dim)
        income, _, _, room = term.note
        if self._settled and term.limit is not None and term.aim is not None:
            # No round may add to an overdraft. It is made up with half of each round's income, which mostly leaves room
            # for something better than the cheapest action.
            most = np.maximum(room, income * (1 + 1e-12))
            term = term._replace(limit=term.limit._replace(most=most), aim=np.maximum(term.aim, income / 2))
        assert term.limit is not None and term.aim is not None  # noqa: PT018
        if self._deficit:
            # What the rounds up to the horizon must draw from the reserve is no longer free.
            return term._replace(aim=term.limit.most - self._deficit * max(self._horizon - self.rounds - 1, 0))
        if before.cap is None:
            return term
        # A dear action cannot be left at once, so the surplus must last for the whole way back.
        return term._replace(
            aim=np.minimum(term.aim, self.rate + (term.aim - self.rate) / before.rounds_to_replace(self._size))
        )

    def inherit(self, previous: Self, source: Indices) -> None:
        self.take_over(previous, [0])
        self._extra, self._settled = previous._extra, previous._settled
        if self._meter is not None and previous._meter is not None:
            self._meter.inherit(previous._meter, source)
            self._unit, self._swing = previous._unit, previous._swing

    def standing(self) -> tuple[dict[str, Any], str]:
        spent, allowed = float(self.used[0]), float(self.reserve[0] + self.earned[0])
        figures = {"spent": spent, "left": allowed - spent, "rounds": self.rounds}
        text = f"spent {spent:,.6g} of {allowed:,.6g} so far, which leaves {round(allowed - spent, 9):,.6g}."
        if self._meter is not None:
            figures["estimated"] = estimated = float(self._meter.charged[self._meter.unbilled > 0].sum())
            text += f" Of that, {estimated:,.6g} is an estimate, for lack of spent=." * bool(estimated)
        if self._extra:
            return figures | {"extra": self._extra}, f"{text} That includes {self._extra:,.6g} added on request."
        return figures, text

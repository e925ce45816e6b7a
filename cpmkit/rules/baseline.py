"""A promise not to fall far behind the plan that is in use."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.labels import abridged
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import RECOUNTED, Account, Bounds, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation, as_old_plan
from cpmkit.core.state import Format
from cpmkit.core.sums import Limit, chosen_mask, one_row
from cpmkit.rules._checks import as_amount

# What was played in other contexts, or under a round's own features, keeps the value that it had then.
_MOST_CONTEXTS, _MOST_NUMBERS = 32, 1_000_000


class Baseline(Rule):
    """After any round, the expected total is at most the share `tolerance` worse than always playing `items`.

    That holds with the given confidence, over the rounds in which the other rules allow the plan. Where a round rules
    some of `items` out, the plan is the rest, with the gaps filled at random.
    An element that was never seen counts as the worst that its range allows, so declare ranges tightly.
    Its standing has the figures `lead`, `lead_at_least`, `rounds` and `other_rounds`.

    Args:
        items: The labels of the plan in use.
        tolerance: As a share of that plan's total.
        confidence: The chance that the promise holds in all rounds.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["old", "worse", "better"], 1), outcomes=ck.Rewards())
        >>> learner = ck.auto_learner(oracle, rules=[Baseline(["old"], tolerance=0.1)], seed=0)
        >>> learner.ask().items
        ['old']
    """

    def __init__(self, items: Iterable[Label], *, tolerance: float = 0.05, confidence: float = 0.95) -> None:
        if isinstance(items, str) or not isinstance(items, Iterable):
            raise InputError(f"Baseline needs a list of labels, not {items!r:.60}.")
        self.items, self.tolerance = list(items), as_amount(tolerance, "Baseline's tolerance", most=1)
        self.confidence = as_amount(confidence, "Its confidence", most=1)
        if not self.tolerance or self.confidence in (0, 1):
            raise InputError(
                "Baseline needs a tolerance above 0 and a confidence between 0 and 1, or nothing new could be tried."
            )

    def __repr__(self) -> str:
        return f"<Baseline: within {self.tolerance:.3g} of {abridged(self.items)}>"

    def account(self, oracle: OracleSpec, horizon: int | None) -> Account:
        if oracle.payoffs is not None or oracle.traits.shows == "clicks":
            raise IncompatibleError(
                "Baseline needs a payoff that is the sum of the chosen elements' outcomes. To compare with an old "
                "plan here, give a study a live control."
            )
        try:
            # Some of a stored plan may have left since.
            kept = oracle.index([each for each in self.items if each in oracle.labels]) if self.stored else None
            plan = as_old_plan(oracle, self.items) if kept is None else kept
        except InputError as error:
            raise type(error)(f"Baseline's items: {error}") from None
        account = _Lead(self, oracle, plan)
        limits = {"tolerance": self.tolerance, "confidence": self.confidence}
        account.description = {
            "rule": "Baseline",
            "items": self.items if self.stored else oracle.labels.take(plan),
            **limits,
            "stored": "all",
        }
        return account


class _Lead(Account):
    """Values all past plays at today's bounds, and lets a round risk only what is sure to be in hand."""

    _format = Format(
        "baseline",
        {
            "swapped": "_swapped",
            "planned": "_planned",
            "settled": "_settled",
            "rounds": "_rounds",
            "others": "_others",
            "latest": "_latest",
            "by context": "_by_context",
        },
        lambda state: state | {"latest": [], "by context": {}},
    )
    needs_bounds = True

    def __init__(self, rule: Baseline, oracle: OracleSpec, plan: Indices) -> None:
        self._oracle, self._plan, self._is_whole = oracle, plan, oracle.problem.contains(plan)
        self._tolerance, self._surprise = rule.tolerance, -2 * math.log1p(-rule.confidence)
        # Each has two rows: for the rounds that count, and for those too in which only a cap on moves bars the plan.
        # Each element's plays beyond the plan's, and the plan's own.
        self._swapped, self._planned = np.zeros((2, 2, oracle.dim))
        # What is valued for good: the expected loss beside the plan, the most that it is, and the tolerance earned.
        self._settled = np.zeros((2, 3))
        self._rounds = self._others = 0
        # For each of the latest rounds: whether it counts, its plan, and what it added to `_settled`.
        self._latest: list[tuple[bool, Indices | None, Floats]] = []
        # For the first few contexts: the plays beyond the plan's, and what `_settled` has for those.
        self._by_context: dict[str, tuple[Floats, Floats]] = {}

    @property
    def _z(self) -> float:
        """The standard errors that hold in all rounds at once."""
        return math.sqrt(self._surprise + 2 * math.log1p(math.log1p(self._rounds)))

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        plan: Indices | None = self._plan
        if situation.restricts or not self._is_whole:
            plan = situation.nearest(self._oracle, self._plan, self._rounds + self._others)
        if plan is None or not before.allow(plan, dim, at_once=False):
            return Term(note=(False, None, situation, None, None))
        z, bounds, mask = self._z, self.bounds(), chosen_mask(plan, dim)
        special = bounds.within(situation, z)
        risks, settled, earned = self._valued(situation, bounds, special, mask)
        weighted = situation.weighted(mask)
        in_hand = [self._in_hand(bounds, row, z, earned, weighted) for row in range(1 + (before.cap is not None))]
        if not self._oracle.guarantee.negative_weights:
            # Counting less on a saving keeps the promise too.
            risks = np.where(mask, risks, np.maximum(risks, 0.0))
        even = math.fsum(own := risks[plan].tolist()) + 1e-12 * sum(map(abs, own))
        oracle = situation.oracle_for(self._oracle)
        if objective := oracle.objective if oracle.has_objective else None:
            even += (known := objective(plan)) + 1e-12 * abs(known)
        counts = before.cap is None or before.allow(plan, dim)
        most_risk = even + max(min(in_hand), 0.0) if counts else np.inf
        # Where the way back takes several rounds, what is in hand must last for all of them.
        aim = min(most_risk, even + max(in_hand[-1], 0.0) / before.rounds_to_replace(len(plan)))
        limit = Limit(
            one_row(risks), np.array([most_risk]), float(risks[risks.argmax()] - risks[risks.argmin()]) / 4 or stakes
        )
        limit = limit if objective is None else limit._replace(objective=objective)
        return Term(
            None,
            limit,
            np.array([aim]),
            (counts, plan, situation, (settled, earned), special),
            plan if counts else None,
        )

    def _valued(
        self, situation: Situation, bounds: Bounds, special: tuple[Floats, ...] | None, plan: Floats
    ) -> tuple[Floats, tuple[Floats, ...], float | None]:
        """Return each element's risk, and what is valued for good: its expected and greatest loss, and tolerance."""
        costs: Any = 0.0 if situation.costs is None else situation.costs
        if special is None:
            risks = situation.weighted(np.where(plan, *bounds.each(self._z))) + costs
            return risks, () if situation.costs is None else (costs, costs), None
        mean, least, most = map(situation.weighted, special)
        risks = np.where(plan, least, most) + costs
        return risks, (mean + costs, risks), self._tolerance * max(float(least @ plan), -float(most @ plan), 0.0)

    def count(self, chosen: Floats, term: Term) -> None:
        self._latest = [*self._latest[1 - RECOUNTED :], self._add(chosen, *term.note[:4])]
        counts, plan, situation, _, special = term.note
        if counts and special is not None and situation.shift is None:
            self._value_again(situation, situation.weighted(chosen - chosen_mask(plan, len(chosen))), *special)

    def _value_again(self, situation: Situation, swap: Floats, mean: Floats, least: Floats, most: Floats) -> None:
        """Value a context's earlier plays at the bounds of the round that has just been counted in it."""
        context, known = situation.context, self._by_context
        key = repr(sorted(context.items()) if isinstance(context, dict) else np.asarray(context).tolist())
        if key in known or len(known) < min(_MOST_CONTEXTS, _MOST_NUMBERS // len(swap)):
            swapped, before = known.get(key, (0 * swap, np.zeros(2)))
            earlier, latest = (
                np.array([mean @ each, np.where(each < 0, least, most) @ each]) for each in (swapped, swap)
            )
            # Bounds hold at all times, so the tighter one stands.
            earlier[1] = min(earlier[1], before[1])
            self._settled[:, :2] += earlier - before
            self._by_context = known | {key: (swapped + swap, earlier + latest)}

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        if age >= len(self._latest):
            return
        (counts, plan, settled), situation, dim = self._latest[-1 - age], decision.circumstances, self._oracle.dim
        special, self._by_context = (bounds := self.bounds()).within(situation, self._z), {}
        valued = None if plan is None else self._valued(situation, bounds, special, chosen_mask(plan, dim))[1:]
        # What was valued for good goes at the figure that it had then.
        now = self._add(chosen_mask(decision.action, dim), counts, plan, situation, valued, times=-1)[2]
        self._settled[0 if counts else 1 :] += now - settled
        if played is not None:
            self._add(chosen_mask(played, dim), counts, plan, situation, valued, decided=decision.action)

    def _add(
        self,
        chosen: Floats,
        counts: bool,
        plan: Indices | None,
        situation: Situation,
        valued: Any,
        times: int = 1,
        decided: Indices | None = None,
    ) -> tuple[bool, Indices | None, Floats]:
        self._rounds, self._others = self._rounds + times * counts, self._others + times * (not counts)
        added, rows = np.zeros(3), slice(0 if counts else 1, 2)
        if plan is not None:
            (settled, earned), mask = valued, chosen_mask(plan, len(chosen))
            if settled:
                added += settled[0] @ (chosen - mask), settled[1] @ (chosen - mask), earned or 0.0
            if (problem := situation.variant.problem if situation.variant else self._oracle.problem).has_objective:
                action, seconds = np.flatnonzero(chosen), self._oracle.time_limit
                # The model has no figure for what it does not allow, so that of the decision stands.
                action = action if decided is None or problem.contains(action) else decided
                added[:2] += problem.objective_of(action, seconds) - problem.objective_of(plan, seconds)
            self._settled[rows] += times * added
            if earned is None:
                self._swapped[rows] += times * situation.weighted(chosen - mask)
                self._planned[rows] += times * situation.weighted(mask)
        return counts, plan, added

    def inherit(self, previous: Self, source: Indices) -> None:
        bounds, gone, self._settled = previous.bounds(), np.ones(previous._oracle.dim), previous._settled.copy()
        gone[source[source >= 0]] = 0.0
        for row, (swapped, planned) in enumerate(zip(previous._swapped, previous._planned, strict=True)):
            # Elements that have left are valued for the last time.
            share = math.copysign(previous._tolerance, bounds.mean @ planned)
            most, allowed = (bounds.most(gone * each, previous._z) for each in (swapped, -share * planned))
            self._settled[row] += bounds.mean @ (gone * swapped), most, -allowed
        self._swapped, self._planned = (
            each[:, source] * (source >= 0) for each in (previous._swapped, previous._planned)
        )
        self._rounds, self._others = previous._rounds, previous._others

    def forget(self, source: Indices) -> None:
        self.inherit(self, source)
        self._by_context = {}

    def standing(self) -> tuple[dict[str, Any], str]:
        bounds, swapped, (expected, most, _) = self.bounds(), self._swapped[0], self._settled[0].tolist()
        lead, least = 0.0 - float(bounds.mean @ swapped) - expected, 0.0 - bounds.most(swapped, self._z) - most
        figures = {"lead": lead, "lead_at_least": least, "rounds": self._rounds, "other_rounds": self._others}
        others = f" Rounds in which it could not be played: {self._others:,}." if self._others else ""
        return figures, (
            f"the lead over the old plan is about {lead:,.3g}, and at least {least:,.3g}, "
            f"in {self._rounds:,} rounds.{others}"
        )

    def _in_hand(self, bounds: Bounds, row: int, z: float, earned: float | None, plan: Floats) -> float:
        """Return what this round may lose beside the plan. `earned` is its tolerance, if that is valued for good."""
        planned = self._planned[row] + plan if earned is None else self._planned[row]
        # The tolerance is a share of the plan's total, whichever its sign.
        share = math.copysign(self._tolerance, bounds.mean @ planned)
        _, lost, allowed = self._settled[row].tolist()
        return float(allowed + (earned or 0.0) - lost - bounds.most(self._swapped[row] - share * planned, z))

"""A promise not to fall far behind the plan that is in use."""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.labels import abridged
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Account, Bounds, Rule
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.core.sums import Limit, chosen_mask, one_row
from cpmkit.rules._checks import as_amount


class Baseline(Rule):
    """After any round, the expected total is at most the share `tolerance` worse than always playing `items`.

    That holds with the given confidence, over the rounds in which `items` can be played under the situation and the
    other rules. An element that was never seen counts as the worst that its range allows, so declare ranges tightly.
    Its standing has the figures `lead`, `lead_at_least`, `rounds` and `other_rounds`.

    Args:
        items: The labels of the plan in use, which must be an action.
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
        cure = "Pass rules= with a Baseline that is an action of the new problem." if self.stored else ""
        try:
            plan = oracle.index(self.items)
        except InputError as error:
            raise InputError(f"Baseline's items: {error} {cure}".strip()) from None
        if not oracle.problem.contains(plan):
            raise InfeasibleError(
                f"Baseline's items, {abridged(self.items)}, are no action of {oracle.problem!r}. "
                f"{cure or 'List the whole plan that is in use.'}"
            )
        account = _Lead(self, oracle, plan)
        limits = {"tolerance": self.tolerance, "confidence": self.confidence}
        account.description = {"rule": "Baseline", "items": oracle.labels.take(plan), **limits, "stored": "all"}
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
        },
    )
    needs_bounds = True

    def __init__(self, rule: Baseline, oracle: OracleSpec, plan: Indices) -> None:
        self._oracle, self._plan, self._mask = oracle, plan, chosen_mask(plan, oracle.dim)
        self._tolerance, self._surprise = rule.tolerance, -2 * math.log1p(-rule.confidence)
        # Each has two rows: for the rounds that count, and for those too in which only a cap on moves bars the plan.
        # Each element's plays beyond the plan's, and the plan's own.
        self._swapped, self._planned = np.zeros((2, 2, oracle.dim))
        # What is valued for good: the expected loss beside the plan, the most that it is, and the tolerance earned.
        self._settled = np.zeros((2, 3))
        self._rounds = self._others = 0

    @property
    def _z(self) -> float:
        """The standard errors that hold in all rounds at once."""
        return math.sqrt(self._surprise + 2 * math.log1p(math.log1p(self._rounds)))

    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        if not (situation.admits(self._oracle, self._plan) and before.allow(self._plan, dim, at_once=False)):
            return Term()
        z, ours, bounds = self._z, self._mask > 0, self.bounds()
        costs: Any = 0.0 if situation.costs is None else situation.costs
        # What holds in one context only cannot be valued again later.
        if (special := bounds.within(situation, z)) is None:
            risks, earned = np.where(ours, *bounds.each(z)) + costs, None
            settled: tuple[Floats, ...] = () if situation.costs is None else (costs, costs)
        else:
            mean, least, most = special
            risks = np.where(ours, least, most) + costs
            settled, earned = (mean + costs, risks), self._tolerance * max(least[ours].sum(), -most[ours].sum(), 0.0)
        in_hand = [self._in_hand(bounds, row, z, earned) for row in range(1 + (before.cap is not None))]
        if not self._oracle.guarantee.negative_weights:
            # Counting less on a saving keeps the promise too.
            risks = np.where(ours, risks, np.maximum(risks, 0.0))
        even = math.fsum(own := risks[self._plan].tolist()) + 1e-12 * sum(map(abs, own))
        problem = situation.oracle_for(self._oracle).problem
        if objective := problem.objective_of if problem.has_objective else None:
            even += (known := objective(self._plan)) + 1e-12 * abs(known)
        counts = before.cap is None or before.allow(self._plan, dim)
        most_risk = even + max(min(in_hand), 0.0) if counts else np.inf
        # Where the way back takes several rounds, what is in hand must last for all of them.
        aim = min(most_risk, even + max(in_hand[-1], 0.0) / before.rounds_to_replace(len(self._plan)))
        limit = Limit(
            one_row(risks), np.array([most_risk]), float(risks[risks.argmax()] - risks[risks.argmin()]) / 4 or stakes
        )
        limit = limit if objective is None else limit._replace(objective=objective)
        return Term(None, limit, np.array([aim]), (counts, settled, earned), self._plan if counts else None)

    def count(self, chosen: Floats, term: Term) -> None:
        counts, settled, earned = term.note or (False, None, None)
        self._rounds, self._others = self._rounds + counts, self._others + (not counts)
        if settled is None:
            return
        rows, change = slice(0 if counts else 1, 2), chosen - self._mask
        if settled:
            self._settled[rows] += settled[0] @ change, settled[1] @ change, earned or 0.0
        if term.limit is not None and (objective := term.limit.objective):
            self._settled[rows, :2] += objective(np.flatnonzero(chosen)) - objective(self._plan)
        if earned is None:
            self._swapped[rows] += change
            self._planned[rows] += self._mask

    def inherit(self, previous: Self, source: Indices) -> None:
        bounds, gone, self._settled = previous.bounds(), np.ones(len(previous._mask)), previous._settled.copy()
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

    def standing(self) -> tuple[dict[str, Any], str]:
        bounds, swapped, (expected, most, _) = self.bounds(), self._swapped[0], self._settled[0].tolist()
        lead, least = 0.0 - float(bounds.mean @ swapped) - expected, 0.0 - bounds.most(swapped, self._z) - most
        figures = {"lead": lead, "lead_at_least": least, "rounds": self._rounds, "other_rounds": self._others}
        others = f" Rounds in which it could not be played: {self._others:,}." if self._others else ""
        return figures, (
            f"the lead over the old plan is about {lead:,.3g}, and at least {least:,.3g}, "
            f"in {self._rounds:,} rounds.{others}"
        )

    def _in_hand(self, bounds: Bounds, row: int, z: float, earned: float | None) -> float:
        """Return what this round may lose beside the plan. `earned` is its tolerance, if that is valued for good."""
        planned = self._planned[row] + self._mask if earned is None else self._planned[row]
        # The tolerance is a share of the plan's total, whichever its sign.
        share = math.copysign(self._tolerance, bounds.mean @ planned)
        _, lost, allowed = self._settled[row].tolist()
        return float(allowed + (earned or 0.0) - lost - bounds.most(self._swapped[row] - share * planned, z))

"""What the rules ask of one round, and the search for an action that meets it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.rules.sums import Limit, chosen_mask, least_within

if TYPE_CHECKING:
    from cpmkit.core.oracle import OracleSpec
    from cpmkit.core.situation import Situation

# A price that vetoes starts at this share of the stakes, and grows by this factor at most so often.
_FIRST_RAISE, _GROWTH, _MOST_RAISES = 0.5, 2.5, 9


class Term(NamedTuple):
    """One rule's part.

    Attributes:
        prices: What each element costs beside its loss, or None.
        limit: What the action must meet, or None.
        aim: Bounds for the limit's rows that leave room for later rounds, and are met if prices can do it.
        note: What the rule needs to count the decision.
    """

    prices: Floats | None = None
    limit: Limit | None = None
    aim: Floats | None = None
    note: Any = None


class Terms:
    """All rules' parts. `stakes` is the typical difference between two elements' losses."""

    def __init__(self, each: list[Term], stakes: float) -> None:
        self.each, self._stakes = each, stakes
        self.limits = [term.limit for term in each if term.limit is not None]
        self._aims = [term.limit.most if term.aim is None else term.aim for term in each if term.limit is not None]

    def allow(self, action: Indices, dim: int) -> bool:
        """Return whether no rule vetoes this action."""
        chosen = chosen_mask(action, dim)
        return all(limit.holds(chosen) for limit in self.limits)

    def solve(self, usual: OracleSpec, situation: Situation, weights: Floats) -> Indices:
        """Return a good action that keeps the rules: by raising prices if that will do, else the best one exactly."""
        for term in self.each:
            if term.prices is not None:
                weights = weights + term.prices
        oracle = situation.oracle_for(usual)
        tried, allowed, surcharges = weights, None, [0.0] * len(self.limits)
        for _ in range(_MOST_RAISES):
            action = situation.minimiser(usual, tried)
            chosen = chosen_mask(action, usual.dim)
            uses = [limit.rows.apply(chosen) for limit in self.limits]
            over = [use > aim for use, aim in zip(uses, self._aims, strict=True)]
            if not any(map(np.count_nonzero, over)):
                return action
            if allowed is None and all((use <= limit.most).all() for use, limit in zip(uses, self.limits, strict=True)):
                allowed = action
            tried = weights
            for i, limit in enumerate(self.limits):
                raised = np.maximum(_GROWTH * surcharges[i], _FIRST_RAISE * self._stakes / limit.unit)
                surcharges[i] = np.where(over[i], raised, surcharges[i])  # type: ignore[call-overload]
                tried = tried + limit.priced(np.asarray(surcharges[i]), usual.dim)
            if oracle.wants_nonnegative and not oracle.guarantee.negative_weights and tried.min() < 0:
                break
        if allowed is None:
            allowed = least_within(oracle.solver, self.limits, weights, situation.include, situation.exclude)
        if allowed is None:
            raise self._shortfall(usual, situation, action)
        return allowed

    def _shortfall(self, usual: OracleSpec, situation: Situation, nearest: Indices) -> InfeasibleError:
        """Blame one rule if it fails by itself, and else those that the nearest action breaks."""
        solver, dim = situation.oracle_for(usual).solver, usual.dim
        for limit in self.limits:
            if least_within(solver, [limit], np.zeros(dim), situation.include, situation.exclude) is None:
                pull = limit.priced(np.ones(limit.rows.size), dim)
                if limit.rows.size == 1 and (pull.min() >= 0 or solver.guarantee.negative_weights):
                    nearest = situation.minimiser(usual, pull)
                faults, subject = [limit.fault(chosen_mask(nearest, dim))], "a rule"
                break
        else:
            chosen = chosen_mask(nearest, dim)
            faults, subject = (
                [each.fault(chosen) for each in self.limits if not each.holds(chosen)],
                "all rules at once",
            )
        return InfeasibleError(
            f"No action keeps {subject} in this round. {' '.join(faults)} Nothing was changed. Relax a rule, or this "
            "round's exclusions and pins."
        )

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
_FIRST_RAISE, _GROWTH, _MOST_RAISES = 0.3, 4.0, 7
_MOST_EASINGS = 4


class Term(NamedTuple):
    """One rule's part.

    Attributes:
        prices: What each element costs beside its loss, or None.
        limit: What the action must meet, or None.
        aim: Bounds for the limit's rows that leave room for later rounds, and are met if prices can do it.
        note: What the rule needs to count the decision.
        fallback: An action that meets this limit and all before it, or None.
    """

    prices: Floats | None = None
    limit: Limit | None = None
    aim: Floats | None = None
    note: Any = None
    fallback: Indices | None = None


class _Try(NamedTuple):
    """An action, what it uses of each limit, and how far it is over their aims in all."""

    action: Indices
    uses: list[Floats]
    excess: float


class Terms:
    """All rules' parts.

    Args:
        stakes: The typical difference between two elements' losses.
        exact: Whether a veto is answered with the best action that is allowed, and not by raising prices.

    Attributes:
        fallback: An action that is known to meet all limits, or None.
    """

    def __init__(self, stakes: float, *, exact: bool) -> None:
        self._stakes, self._exact = stakes, exact
        self.each: list[Term] = []
        self.limits: list[Limit] = []
        self._aims: list[Floats] = []
        self._prices: Floats | None = None
        self.fallback: Indices | None = None

    def add(self, term: Term) -> None:
        """Take in one more rule's part, before the terms are used."""
        self.each.append(term)
        self.fallback = term.fallback
        if term.prices is not None:
            self._prices = term.prices if self._prices is None else self._prices + term.prices
        if term.limit is not None:
            self.limits.append(term.limit)
            self._aims.append(term.limit.most if term.aim is None else term.aim)

    def allow(self, action: Indices, dim: int) -> bool:
        """Return whether no rule vetoes this action."""
        chosen = chosen_mask(action, dim)
        return all(limit.holds(chosen) for limit in self.limits)

    def solve(self, usual: OracleSpec, situation: Situation, weights: Floats, *, any_will_do: bool = False) -> Indices:
        """Return a good action that keeps the rules: by raising prices if that will do, else the best one exactly."""
        weights = weights if self._prices is None else weights + self._prices
        if not self.limits:
            return situation.minimiser(usual, weights)
        first = self._try(usual, situation, weights)
        if not first.excess or (any_will_do and self._allowed(first)):
            return first.action
        solver, pins = situation.oracle_for(usual).solver, (situation.include, situation.exclude)
        if self._exact and not any_will_do and solver.problem._has_formulation:
            aimed = [limit._replace(most=aim) for limit, aim in zip(self.limits, self._aims, strict=True)]
            if (action := least_within(solver, aimed, weights, *pins)) is not None:
                return action
        tries = self._raised(usual, situation, weights, first)
        if allowed := [each for each in tries if self._allowed(each)]:
            return min(allowed, key=lambda each: (each.excess, weights[each.action].sum())).action
        if self.fallback is not None:
            return solver.problem.arrange(self.fallback)
        if (action := least_within(solver, self.limits, weights, *pins)) is None:
            raise self._shortfall(usual, situation, min(tries, key=lambda each: each.excess).action)
        return action

    def _try(self, usual: OracleSpec, situation: Situation, weights: Floats) -> _Try:
        action = situation.minimiser(usual, weights)
        chosen, uses, excess = chosen_mask(action, usual.dim), [], 0.0
        for limit, aim in zip(self.limits, self._aims, strict=True):
            uses.append(use := limit.rows.apply(chosen))
            if np.count_nonzero(use > aim):
                excess += float(np.maximum(use - aim, 0.0).sum()) / limit.unit
        return _Try(action, uses, excess)

    def _allowed(self, tried: _Try) -> bool:
        return not tried.excess or all(
            (use <= each.most).all() for use, each in zip(tried.uses, self.limits, strict=True)
        )

    def _raised(self, usual: OracleSpec, situation: Situation, weights: Floats, first: _Try) -> list[_Try]:
        """Raise the price of each sum that is over its aim until none is, and return the actions met on the way."""
        tries, surcharges = [first], [np.zeros(limit.rows.size) for limit in self.limits]
        signed = situation.oracle_for(usual).solver.guarantee.negative_weights
        while tries[-1].excess and len(tries) <= _MOST_RAISES:
            extra = np.zeros(usual.dim)
            for limit, aim, use, surcharge in zip(self.limits, self._aims, tries[-1].uses, surcharges, strict=True):
                off = (use - aim) / limit.unit
                # Where not all can be served, those that are furthest off come first.
                raised = np.maximum(_GROWTH * surcharge, _FIRST_RAISE * self._stakes / limit.unit * (1 + off))
                np.copyto(surcharge, raised, where=off > 0)
                extra += limit.priced(surcharge, usual.dim)
            if not signed and (weights + extra).min() < 0:
                return tries
            tries.append(self._try(usual, situation, weights + extra))
        if tries[-1].excess or sum(map(np.count_nonzero, surcharges)) > 1:
            return tries
        # One sum's price may have overshot. Try the one at which the actions on either side of its aim tie.
        over, within = tries[-2:]
        for _ in range(_MOST_EASINGS):
            lost = weights[within.action].sum() - weights[over.action].sum()
            if lost <= 0 or (saved := extra[over.action].sum() - extra[within.action].sum()) <= 0:
                break
            tries.append(between := self._try(usual, situation, weights + min(lost / saved, 1.0) * extra))
            if any(all(map(np.array_equal, between.uses, each.uses)) for each in (over, within)):
                break
            over, within = (between, within) if between.excess else (over, between)
        return tries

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

"""What the rules ask of one round, and the search for an action that meets it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.core.sums import Limit, chosen_mask, conflicting

# A price that vetoes starts at this share of the stakes, and grows by this factor at most so often.
_FIRST_RAISE, _GROWTH, _MOST_RAISES = 0.3, 4.0, 7
_MOST_EASINGS, _PUSH = 4, 1000.0


class Term(NamedTuple):
    """One rule's part.

    Attributes:
        prices: What each element costs beside its loss, or None.
        limit: What the action must meet, or None.
        aim: Bounds for the limit's rows that leave room for later rounds, and are met if prices can do it.
        note: What the rule needs to count the decision.
        fallback: An action that meets this limit and all before it, or None.
        is_cap: Whether the limit is on the number of moves.
        pressing: Whether so little room is left that a veto must be answered exactly.
    """

    prices: Floats | None = None
    limit: Limit | None = None
    aim: Floats | None = None
    note: Any = None
    fallback: Indices | None = None
    is_cap: bool = False
    pressing: bool = False


class _Try(NamedTuple):
    """An action, what it uses of each limit, and how far it is over their aims in all."""

    action: Indices
    uses: list[Floats]
    excess: float


class Terms:
    """All rules' parts.

    Args:
        stakes: The typical difference between two elements' losses.
        cap: The most elements that may enter in a round, or None. Other rules must then plan further ahead.
        exact: Whether a veto is answered with the best action that is allowed, and not by raising prices.

    Attributes:
        prices: What each element costs beside its loss, or None.
        fallback: An action that is known to meet all limits, or None.
    """

    def __init__(self, stakes: float, cap: int | None, *, exact: bool) -> None:
        self._stakes, self.cap, self._exact = stakes, cap, exact
        self.each: list[Term] = []
        self.names: list[str] = []
        self.limits: list[Limit] = []
        self._aims: list[Floats] = []
        self.prices: Floats | None = None
        self.fallback: Indices | None = None

    def add(self, term: Term, name: str) -> None:
        """Take in one more rule's part, before the terms are used."""
        self.each.append(term)
        self.names.append(name)
        self.fallback, self._exact = term.fallback, self._exact or term.pressing
        if term.prices is not None:
            self.prices = term.prices if self.prices is None else self.prices + term.prices
        if term.limit is not None:
            self.limits.append(term.limit)
            self._aims.append(term.limit.most if term.aim is None else term.aim)

    def without_each(self) -> Iterator[tuple[str, "Terms"]]:
        """Yield each rule's name, with the terms of all the others."""
        for place, name in enumerate(self.names):
            others = Terms(self._stakes, self.cap, exact=self._exact)
            for at, term in enumerate(self.each):
                others.add(Term() if at == place else term, self.names[at])
            yield name, others

    def allow(self, action: Indices, dim: int, *, at_once: bool = True) -> bool:
        """Return whether no rule vetoes this action. Unless it is wanted `at_once`, a cap on moves does not."""
        chosen = chosen_mask(action, dim)
        limits = (term.limit for term in self.each if at_once or not term.is_cap)
        return all(limit is None or limit.holds(chosen) for limit in limits)

    def rounds_to_replace(self, count: int) -> int:
        """Return how many rounds it takes to replace this many elements."""
        return 1 if self.cap is None else -(-count // max(self.cap, 1)) or 1

    def solve(self, usual: OracleSpec, situation: Situation, weights: Floats, *, any_will_do: bool = False) -> Indices:
        """Return a good action that keeps the rules: by raising prices if that will do, else the best one exactly."""
        weights = weights if self.prices is None else weights + self.prices
        if not self.limits:
            return situation.minimiser(usual, weights)
        first = self._try(usual, situation, weights)
        if not first.excess or (any_will_do and self._allowed(first)):
            return first.action
        oracle, pins = situation.oracle_for(usual), (situation.include, situation.exclude)
        # With a known objective, each try at a price would be an integer program too.
        exact = oracle.has_objective or (self._exact and not any_will_do and oracle.problem.has_formulation)
        if exact and (action := oracle.least_within(self._aimed(), weights, *pins)) is not None:
            return action
        tries = self._raised(usual, situation, weights, first)
        if self.cap is not None and all(each.excess for each in tries) and oracle.problem.has_formulation:
            # Under a cap, prices fight each other, and a missed aim may be past mending. So come as near as can be.
            if not exact and (action := oracle.least_within(self._aimed(), weights, *pins)) is not None:
                return action
            push = np.zeros(usual.dim)
            for limit, aim, use in zip(self.limits, self._aims, first.uses, strict=True):
                push += limit.priced((use > aim) * (aim < limit.most) * _PUSH * self._stakes / limit.unit, usual.dim)
            if (action := oracle.least_within(self.limits, weights + push, *pins)) is not None:
                return action
        if allowed := [each for each in tries if self._allowed(each)]:
            return min(allowed, key=lambda each: (each.excess, _total(oracle, weights, each.action))).action
        if self.fallback is not None:
            return oracle.problem.arrange(self.fallback)
        if (action := oracle.least_within(self.limits, weights, *pins)) is None:
            raise self._shortfall(usual, situation, min(tries, key=lambda each: each.excess).action)
        return action

    def _aimed(self) -> list[Limit]:
        return [limit._replace(most=aim) for limit, aim in zip(self.limits, self._aims, strict=True)]

    def _try(self, usual: OracleSpec, situation: Situation, weights: Floats) -> _Try:
        action = situation.minimiser(usual, weights)
        chosen, uses, excess = chosen_mask(action, usual.dim), [], 0.0
        for limit, aim in zip(self.limits, self._aims, strict=True):
            uses.append(use := limit.sums(chosen))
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
        signed = (oracle := situation.oracle_for(usual)).guarantee.negative_weights
        while tries[-1].excess and len(tries) <= _MOST_RAISES:
            extra: Any = 0.0
            for limit, aim, use, surcharge in zip(self.limits, self._aims, tries[-1].uses, surcharges, strict=True):
                off = (use - aim) / limit.unit
                # Where not all can be served, those that are furthest off come first.
                raised = np.maximum(_GROWTH * surcharge, _FIRST_RAISE * self._stakes / limit.unit * (1 + off))
                np.copyto(surcharge, raised, where=off > 0)
                extra = extra + limit.priced(surcharge, usual.dim)
            if not signed and (weights + extra).min() < 0:
                return tries
            tries.append(self._try(usual, situation, weights + extra))
        if tries[-1].excess or sum(len(each) for each in surcharges if np.count_nonzero(each)) > 1:
            return tries
        # One sum's price may have overshot. Try the one at which the actions on either side of its aim tie.
        over, within = tries[-2:]
        for _ in range(_MOST_EASINGS):
            lost = _total(oracle, weights, within.action) - _total(oracle, weights, over.action)
            if lost <= 0 or (saved := extra[over.action].sum() - extra[within.action].sum()) <= 0:
                break
            tries.append(between := self._try(usual, situation, weights + min(lost / saved, 1.0) * extra))
            if any(all(map(np.array_equal, between.uses, each.uses)) for each in (over, within)):
                break
            over, within = (between, within) if between.excess else (over, between)
        return tries

    def _shortfall(self, usual: OracleSpec, situation: Situation, nearest: Indices) -> InfeasibleError:
        """Name the rules that cannot be kept together, and what the action nearest to keeping them lacks."""
        oracle, dim, pins = situation.oracle_for(usual), usual.dim, (situation.include, situation.exclude)
        names = [name for name, term in zip(self.names, self.each, strict=True) if term.limit is not None]

        def within(numbers: list[int], weights: Floats) -> Indices | None:
            return oracle.without_objective.least_within([self.limits[each] for each in numbers], weights, *pins)

        guilty = conflicting(len(names), lambda numbers: not numbers or within(numbers, np.zeros(dim)) is not None)
        # A limit on one sum, such as a budget, has a least shortfall.
        if single := [each for each in guilty if self.limits[each].rows.size == 1]:
            pull = self.limits[single[0]].priced(np.ones(1), dim)
            if (least := within([each for each in guilty if each != single[0]], pull)) is not None:
                nearest = least
        chosen = chosen_mask(nearest, dim)
        faults = [self.limits[each].fault(chosen) for each in guilty if not self.limits[each].holds(chosen)]
        subject = "a rule" if len(guilty) == 1 else f"{' and '.join(names[each] for each in guilty)} at once"
        return InfeasibleError(
            f"No action keeps {subject} in this round. {' '.join(faults)} Nothing was changed. Relax a rule, or this "
            "round's exclusions and pins. Only exclude= excuses a group from its Quota."
        )


def _total(oracle: OracleSpec, weights: Floats, action: Indices) -> float:
    return float(weights[action].sum()) + oracle.objective(action)

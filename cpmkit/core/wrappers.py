"""Solvers around a backend's: one checks its answers, and one puts them in an order of merit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.core.answers import ActionCheck, check_order, wrong_answer
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError
from cpmkit.core.labels import abridged
from cpmkit.core.solution import Solution

# A solver may add up in single precision.
_ROUNDING = 1e-6
_AS_SOLUTION = "Return self.solution(elements, weights)."


class CheckedSolver(Solver):
    """Refuses an answer that is no action, ignores a pin or an exclusion, or has a wrong cost.

    The solver gets copies, since writing exclusions into the weights is a common slip. What it leaves to its base
    class is built from checked answers. Its own attributes show through.
    """

    checks_answers = True

    def __init__(self, inner: Solver) -> None:
        super().__init__(inner.problem)
        self.inner, self.guarantee, self._check = inner, inner.guarantee, ActionCheck(inner.problem)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("inner"), name)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self.inner, method), "__func__", None) is not getattr(Solver, method)

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        found = self.inner.argmin(own := weights.copy(), include.copy(), exclude.copy())
        return self._priced(self._checked(found, include, exclude), weights, own)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        if not self._overrides("minimiser"):
            found = self.inner.argmin(weights.copy(), NO_INDICES, exclude.copy())
            return self._checked(found, NO_INDICES, exclude).action
        self._check(action := self.inner.minimiser(weights.copy(), exclude.copy()), NO_INDICES, exclude)
        return action

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        if not self._overrides("argmin_batch"):
            return super().argmin_batch(weights, exclude)
        chosen = self.inner.argmin_batch(weights.copy(), exclude.copy())
        if not isinstance(chosen, np.ndarray) or (chosen.shape, chosen.dtype.kind) != (weights.shape, "b"):
            raise wrong_answer(self.problem, "a batch that is not one boolean for each weight")
        for marks in {each.tobytes(): each for each in chosen}.values():
            self._check(np.flatnonzero(marks), NO_INDICES, exclude)
        return chosen

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        if not self._overrides("first_hits"):
            return super().first_hits(base, scale, noise, elements, exclude)
        hits, used = self.inner.first_hits(base.copy(), scale.copy(), noise.copy(), elements.copy(), exclude.copy())
        # Learners resample until each element is hit, so a search that uses no row would never end.
        in_range = np.shape(hits) == elements.shape and 0 <= hits.min(initial=0) <= hits.max(initial=0) <= used
        if not in_range or used > len(noise) or (used < len(noise) and not hits.all()):
            raise wrong_answer(self.problem, f"first_hits of {hits} from {used} of {len(noise)} rows")
        if len(exclude) and np.isin(elements[hits > 0], exclude).any():
            raise wrong_answer(self.problem, "first_hits for an element despite exclude")
        return hits, used

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        if not self._overrides("k_best"):
            return super().k_best(weights, k, exclude)
        found = self._checked_ranking(self.inner.k_best(own := weights.copy(), k, exclude.copy()), k, exclude)
        ranked = [self._priced(each, weights, own) for each in found]
        check_order(self.problem, ranked, weights, "Return the actions in order of their weight, the least first.")
        return ranked

    def best(self, means: Floats, k: int, exclude: Indices) -> list[Solution]:
        ranked = self._checked_ranking(self.inner.best(means.copy(), k, exclude.copy()), k, exclude)
        for each in ranked:
            payoff = self.problem.value(each.action, means)
            if not abs(each.cost - payoff) <= _ROUNDING * (abs(payoff) + np.abs(means).max()):
                raise self._wrong_cost(each, payoff, "Give each action its value(action, means) as its cost.")
        return ranked

    def _checked(self, found: Solution, include: Indices, exclude: Indices) -> Solution:
        if not isinstance(found, Solution):
            raise wrong_answer(self.problem, f"a {type(found).__name__}", _AS_SOLUTION)
        self._check(found.action, include, exclude)
        return found

    def _priced(self, found: Solution, weights: Floats, own: Floats) -> Solution:
        """Return the answer with its exact cost. A solver that wrote into its `own` weights cannot know that."""
        known = self.problem.objective_of(found.action) if self.guarantee.objective else 0.0
        terms = weights[np.asarray(found.action, dtype=np.int64)]
        cost = float(terms.sum()) + known
        if found.cost == cost:
            return found
        # After a time-out, its auxiliary columns may cost more than they must.
        excused = own.tobytes() != weights.tobytes() or (self.guarantee.objective and not found.optimal)
        if not (excused or abs(found.cost - cost) <= _ROUNDING * (np.abs(terms).sum() + abs(known))):
            raise self._wrong_cost(found, cost, _AS_SOLUTION)
        return replace(found, cost=cost)

    def _wrong_cost(self, found: Solution, cost: float, cure: str) -> BackendError:
        items = abridged(self.problem.labels.take(np.asarray(found.action, dtype=np.int64)))
        return wrong_answer(self.problem, f"{items}, worth {cost:.12g}, but put its cost at {found.cost:.12g}", cure)

    def _checked_ranking(self, ranked: list[Solution], k: int, exclude: Indices) -> list[Solution]:
        if not isinstance(ranked, list | tuple) or len(ranked) > k:
            raise wrong_answer(self.problem, f"{ranked!r:.60} for the best {k}", f"Return a list of at most {k}.")
        if not ranked:
            raise self.infeasible(NO_INDICES, exclude)
        actions = {frozenset(np.asarray(self._checked(each, NO_INDICES, exclude).action).tolist()) for each in ranked}
        if len(actions) < len(ranked):
            raise wrong_answer(self.problem, "a ranking that holds an action twice")
        return ranked


class OrderedSolver(Solver):
    """Puts each answer in the order that `order(action, weights)` gives."""

    def __init__(self, inner: Solver, order: Callable[[Indices, Floats], Indices]) -> None:
        super().__init__(inner.problem)
        self._inner, self.guarantee, self._order = inner, inner.guarantee, order

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        return self._ordered(self._inner.argmin(weights, include, exclude), weights)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        return self._order(self._inner.minimiser(weights, exclude), weights)

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        return self._inner.argmin_batch(weights, exclude)

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        return [self._ordered(each, weights) for each in self._inner.k_best(weights, k, exclude)]

    def _ordered(self, found: Solution, weights: Floats) -> Solution:
        return replace(found, action=self._order(found.action, weights))

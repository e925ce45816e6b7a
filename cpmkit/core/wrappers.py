"""Solvers around a backend's: one checks its answers, and one puts them in an order of merit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.core.answers import check_answer, wrong_answer
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.backend import Solver
from cpmkit.core.solution import Solution


class CheckedSolver(Solver):
    """Refuses an answer of an impossible size, or one that ignores a pin or an exclusion.

    What the solver leaves to its base class is built from checked answers. Its own attributes show through.
    """

    checks_answers = True

    def __init__(self, inner: Solver) -> None:
        super().__init__(inner.problem)
        self.inner, self.guarantee = inner, inner.guarantee

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("inner"), name)

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self.inner, method), "__func__", None) is not getattr(Solver, method)

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        # Writing exclusions into the weights is a common slip, and later solves share them.
        found = self._checked(self.inner.argmin(own := weights.copy(), include, exclude), include, exclude)
        if own.tobytes() == weights.tobytes():
            return found
        return replace(found, cost=self.solution(found.action, weights).cost)

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        if not self._overrides("minimiser"):
            return super().minimiser(weights, exclude)
        check_answer(self.problem, action := self.inner.minimiser(weights, exclude), NO_INDICES, exclude)
        return action

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        if not self._overrides("argmin_batch"):
            return super().argmin_batch(weights, exclude)
        problem, chosen = self.problem, self.inner.argmin_batch(weights, exclude)
        if not isinstance(chosen, np.ndarray) or (chosen.shape, chosen.dtype.kind) != (weights.shape, "b"):
            raise wrong_answer(problem, "a batch that is not one boolean for each weight")
        sizes = chosen.sum(axis=1)
        for marks in chosen[(sizes < problem.min_size) | (sizes > problem.max_size) | chosen[:, exclude].any(axis=1)]:
            check_answer(problem, np.flatnonzero(marks), NO_INDICES, exclude)
        return chosen

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        if not self._overrides("first_hits"):
            return super().first_hits(base, scale, noise, elements, exclude)
        hits, used = self.inner.first_hits(base, scale, noise, elements, exclude)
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
        return self._checked_ranking(self.inner.k_best(weights, k, exclude), k, exclude)

    def best(self, means: Floats, k: int, exclude: Indices) -> list[Solution]:
        return self._checked_ranking(self.inner.best(means, k, exclude), k, exclude)

    def _checked(self, found: Solution, include: Indices, exclude: Indices) -> Solution:
        if not isinstance(found, Solution):
            raise wrong_answer(self.problem, f"a {type(found).__name__}", "Return self.solution(elements, weights).")
        check_answer(self.problem, found.action, include, exclude)
        return found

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

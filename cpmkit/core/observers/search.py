"""Finds the actions that an observer set is built from, whatever the backend can and cannot take."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import InfeasibleError, UnsupportedError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.milp import questions
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.observers.observable import Observable


class ActionSearch:
    """Optimises any linear function over the actions.

    Attributes:
        rng: A stream with a fixed seed, so that a problem always gets the same observers.
        hard: Whether `find` is an NP-hard search, to be used only after `samples` has given all that it can.
    """

    def __init__(self, oracle: Observable) -> None:
        self.oracle = oracle.without_objective
        self.rng = np.random.default_rng(0)
        self.hard = oracle.wants_nonnegative
        self.first = self.sample()

    def vector(self, action: Indices) -> Floats:
        """Return the coefficients of the action's payoff on the outcomes."""
        if self.oracle.payoffs is not None:
            return np.asarray(self.oracle.payoffs[action].sum(axis=0))
        return np.bincount(action, minlength=self.oracle.dim).astype(np.float64)

    def find(self, weights: Floats, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES) -> Indices | None:
        """Return the action of least weight, or None if there is none."""
        guarantee = self.oracle.guarantee
        able = (guarantee.negative_weights or weights.min() >= 0) and (guarantee.include or not len(include))
        if not (able and guarantee.exact and self._solves_sums) and self.formulation is not None:
            elements = questions.solve(self.formulation, weights, include, exclude)
            return None if elements is None else self.oracle.problem.arrange(elements)
        try:
            if self._solves_sums and (able or self.oracle.linear):
                return self.oracle.argmin(weights, include=include, exclude=exclude).action
            return self._best_when_favoured(weights, include, exclude)
        except InfeasibleError:
            return None

    def extremes(self, direction: Floats, exclude: Indices = NO_INDICES) -> list[Indices]:
        """Return the actions whose payoff vectors reach least and furthest along this direction."""
        weights = direction if self.oracle.payoffs is None else self.oracle.payoffs @ direction
        return [each for sign in (1, -1) if (each := self.find(sign * weights, exclude=exclude)) is not None]

    def sample(self, cheap: Indices = NO_INDICES) -> Indices:
        """Return a random action at the price of one easy solve, leaning towards the `cheap` elements."""
        dim = self.oracle.dim
        # Weights of very different sizes give long, winding actions too.
        spread = self.rng.uniform(1, 20)
        weights = np.exp(spread * (self.rng.random(dim) - 1)) if self.hard else self.rng.standard_normal(dim)
        weights[cheap] *= np.exp(-spread / 2)
        action = self.find(weights)
        if action is None:
            raise self.oracle.solver.infeasible(NO_INDICES, NO_INDICES)
        return action

    def listed(self, most: int) -> Iterator[Indices]:
        """Yield up to `most` different actions: all of them, if there are fewer."""
        oracle, done = self.oracle, 0
        weights = self.rng.random(oracle.dim if self._solves_sums else oracle.outcome_dim)
        means = weights if self._solves_sums else favouring(oracle.outcomes, weights)
        while done < most:
            wanted = min(most, max(64, 8 * done))
            ranked = oracle.k_best(weights, wanted) if self._solves_sums else oracle.best(means, k=wanted)
            yield from (each.action for each in ranked[done:])
            if len(ranked) < wanted:
                return
            done = wanted

    @cached_property
    def formulation(self) -> Formulation | None:
        """The problem's, which keeps the lazy cuts that searches have needed."""
        return self.oracle.problem.whole_formulation()

    @cached_property
    def _solves_sums(self) -> bool:
        """A nonlinear problem may offer `best` alone."""
        if self.oracle.linear:
            return True
        try:
            self.oracle.argmin(np.ones(self.oracle.dim))
        except (UnsupportedError, NotImplementedError):
            return False
        return True

    def _best_when_favoured(self, weights: Floats, include: Indices, exclude: Indices) -> Indices | None:
        favour = (weights.max() - weights) / (np.ptp(weights) or 1)
        if len(include):
            favour *= 1e-6
            favour[include] = 1
        action = self.oracle.best(favouring(self.oracle.outcomes, favour), exclude=exclude)[0].action
        return action if np.isin(include, action).all() else None


def favouring(outcomes: Outcomes | None, favour: Floats) -> Floats:
    """Turn numbers from 0, the worst, to 1, the best, into mean outcomes."""
    if outcomes is None:
        return favour
    low, high = outcomes.bounds(len(favour))
    return low + (high - low) * (favour if outcomes.sign < 0 else 1 - favour)

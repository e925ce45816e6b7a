"""The exact optimum that regret is measured against."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import TypeAlias

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask, as_floats, as_indices
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.feedback.clicks import Clicks
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.solution import Solution
from cpmkit.experiments.regret.slates import best_order, best_priced

Best: TypeAlias = float | Iterable[int] | Solution | OracleSpec | None

_CURE = "Pass best=: the optimal payoff per round, the optimal action, or an exact oracle for the same problem."


class Optimum:
    """Answers from the learner's oracle or from the user's `best=`, and never from an inexact solve but a heuristic's.

    Attributes:
        beatable: Whether this is only a reference, since the problem is known through a heuristic alone.
        given: Whether the user stated a payoff or an action, so that there is no solver to ask.
    """

    def __init__(self, oracle: OracleSpec, best: Best) -> None:
        self._oracle = oracle
        self._payoff: float | None = None
        self._action: Indices | None = None
        if isinstance(best, OracleSpec):
            signs = [each.outcomes and each.outcomes.sign for each in (best, oracle)]
            if best.labels != oracle.labels or signs[0] != signs[1]:
                raise InputError(f"best={best!r} does not fit {oracle!r}. Give it the same problem and outcomes.")
            if best.feedback != oracle.feedback and any(isinstance(each.feedback, Clicks) for each in (best, oracle)):
                raise InputError(f"Clicks set the payoff, so best={best!r} needs feedback={oracle.feedback!r}.")
            self._oracle = best
        elif isinstance(best, Real):
            self._payoff = float(as_floats(float(best), "best"))
        elif best is not None:
            self._action = as_indices(best.action if isinstance(best, Solution) else best, oracle.dim, "best")
            if not oracle.problem.contains(self._action):
                raise InputError(f"best={self._action.tolist()} is not an action of {oracle.problem!r}. {_CURE}")
        self.given = self._payoff is not None or self._action is not None
        self.beatable = self._oracle.guarantee.ratio == 0
        if not (self.given or self.beatable or self._oracle.guarantee.exact):
            raise InputError(
                f"Regret needs the exact optimum, but the {self._oracle.backend} backend only approximates it. {_CURE}"
            )

    def value(self, action: Indices, means: Floats, situation: Situation = USUAL) -> float:
        """Return an action's expected payoff with the round's known objective, without checking the input."""
        oracle = self._oracle
        if isinstance(oracle.feedback, Clicks):
            return oracle.feedback.payoff(means[action])
        assert oracle.outcomes is not None
        problem = situation.variant.problem if situation.variant else oracle.problem
        known = problem.objective_of(action, oracle.time_limit)
        return oracle.problem.value(action, means) + oracle.outcomes.sign * known

    def payoff(self, means: Floats) -> float:
        """Return the best expected payoff of one round."""
        if self._payoff is not None:
            return self._payoff
        return self.value(self.action(means), means)

    def action(self, means: Floats, exclude: Indices = NO_INDICES) -> Indices:
        """Return the best action. This solve is not the learner's, so the oracle does not count it."""
        if self._action is not None:
            return self._action
        return self.under(means, Situation(exclude))

    def under(self, means: Floats, situation: Situation, prices: Floats | None = None) -> Indices:
        """Return the best action in a round's situation, with its costs and any further prices."""
        oracle, extra = (
            situation.oracle_for(self._oracle),
            [each for each in (situation.costs, prices) if each is not None],
        )
        if extra and isinstance(oracle.feedback, Clicks):
            return best_priced(oracle, means, np.sum(extra, axis=0), situation)
        if extra or len(situation.include):
            action = self.argmin(oracle.losses(means) + sum(extra), situation)
        else:
            action = self._exact(oracle, lambda own: own.best(means, exclude=situation.exclude)[0])
        return best_order(oracle, action, means)

    def argmin(self, weights: Floats, situation: Situation, *, objective: bool = True) -> Indices:
        """Return the action of least weight that the situation allows, with or without a known objective."""
        oracle = situation.oracle_for(self._oracle)
        return self._exact(
            oracle if objective else oracle.without_objective,
            lambda own: own.argmin(weights, include=situation.include, exclude=situation.exclude),
        )

    def _exact(self, oracle: OracleSpec, solve: Callable[[OracleSpec], Solution]) -> Indices:
        calls = self._oracle.calls
        try:
            solution = solve(oracle)
        finally:
            self._oracle.calls = calls
        if not (self.beatable or (solution.optimal and oracle.guarantee.exact)):
            raise BackendError(
                f"Regret needs the exact optimum, but the {oracle.backend} backend did not prove its answer "
                f"optimal. {_CURE}"
            )
        return solution.action

    def available(self, means: Floats, unrestricted: Indices, absent: Mask | None) -> Indices:
        """Return the best action without the `absent` elements, given the best of all."""
        if absent is None or not absent[unrestricted].any():
            return unrestricted
        return self.action(means, np.flatnonzero(absent))

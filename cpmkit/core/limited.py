"""Solving under limits on sums, which `subject_to` and rules set, and which a backend need not know of."""

import math
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError, InfeasibleError, UnsupportedError
from cpmkit.core.milp_solver import FormulationSolver, HighsMilp
from cpmkit.core.solution import Solution
from cpmkit.core.sums import Limit, chosen_mask, conflicting

# A problem without a formulation is searched in the order of its actions, this far at most.
_RANKED = (8, 128, 4096)


class LimitedSolver(Solver):
    """Takes the backend's answer if it is within the limits of `subject_to`, and otherwise solves with them added.

    Attributes:
        milp: Solves the formulation: the backend's own solver if that can, or else HiGHS. None if there is none.
    """

    def __init__(self, inner: Solver, time_limit: float | None) -> None:
        super().__init__(inner.problem)
        self._inner, self.guarantee, self._time_limit = inner, inner.guarantee, time_limit
        self.milp = inner if isinstance(inner, FormulationSolver) else None
        if self.milp is None and self.problem.has_formulation:
            self.milp = HighsMilp(self.problem, time_limit=time_limit)

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        try:
            found = self._inner.argmin(weights, include, exclude)
            return found if self._keeps(found) else self.least_within((), weights, include, exclude)
        except InfeasibleError as error:
            if self.milp is not None:
                error.diagnose = partial(self._conflict, include.copy(), exclude.copy())
            raise

    def _conflict(self, include: Indices, exclude: Indices) -> str:
        """Name the limits that cannot be met together."""
        limits, zeros = self.problem.sum_limits, np.zeros(self.problem.dim)
        free = HighsMilp(self.problem.with_sum_limits([]), time_limit=self._time_limit)

        def can_meet(numbers: list[int]) -> bool:
            try:
                return free.least_within([limits[each] for each in numbers], zeros, include, exclude) is not None
            except InfeasibleError:
                return False
            except BackendError:
                return True

        named = [f"limit {each + 1} ({limits[each]})" for each in conflicting(len(limits), can_meet)]
        if not named:
            return self.problem.why_infeasible(include, exclude)
        return f" No action meets {' together with '.join(named)}."

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        if self.milp is None:
            return self._first_ranked((), weights, NO_INDICES, exclude, k)
        return self.milp.ranked_after(self.argmin(weights, NO_INDICES, exclude), weights, k, exclude)

    def least_within(self, limits: Sequence[Limit], weights: Floats, include: Indices, exclude: Indices) -> Solution:
        """Return the best action that keeps these limits too."""
        if self.milp is None:
            return self._first_ranked(limits, weights, include, exclude, 1)[0]
        return self.milp.least_within(limits, weights, include, exclude)

    def _keeps(self, found: Solution, limits: Sequence[Limit] = ()) -> bool:
        chosen = chosen_mask(found.action, self.problem.dim)
        return all(limit.holds(chosen) for limit in (*self.problem.sum_limits, *limits))

    def _first_ranked(
        self, limits: Sequence[Limit], weights: Floats, include: Indices, exclude: Indices, k: int
    ) -> list[Solution]:
        deadline, pins = time.monotonic() + k * (self._time_limit or math.inf), set(include.tolist())
        for depth in _RANKED:
            ranked = self._inner.k_best(weights, count := k - 1 + depth, exclude)
            kept = [each for each in ranked if pins <= set(each.action.tolist()) and self._keeps(each, limits)]
            if not kept and len(ranked) < count:
                raise self.infeasible(include, exclude)
            if len(kept) >= k or len(ranked) < count:
                return kept[:k]
            if time.monotonic() > deadline:
                raise BackendError(
                    f"The search stopped at time_limit={self._time_limit:g} before it found an action of "
                    f"{self.problem!r} within the limits. Allow it more time, or give the problem a formulation()."
                )
        raise UnsupportedError(
            f"Too few of the best {count:,} actions of {self.problem!r} are within the limits, and it has no "
            "formulation to search further with. Give it a formulation(), or relax the limits."
        )

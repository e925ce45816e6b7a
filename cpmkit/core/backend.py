"""What a backend supplies: a `Backend` builds one `Solver` for each oracle."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from cpmkit.core.answers import check_answer
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.errors import InfeasibleError, UnsupportedError
from cpmkit.core.labels import abridged
from cpmkit.core.problem import Problem
from cpmkit.core.ranking import by_edge_exclusion, by_lawler, rank_actions
from cpmkit.core.solution import Guarantee, Solution


class Solver(ABC):
    """Solves one problem for any weights. Only `argmin` is required; the rest may be overridden for speed.

    The oracle checks all input first. Weights are finite, contiguous floats and must not be changed. `include` and
    `exclude` are disjoint integer arrays without repeats. Nothing arrives that `guarantee` rules out. Equal input must
    give equal answers, whatever was solved before, so that a loaded learner goes on as the original would.

    Attributes:
        guarantee: What it can do.
        checks_answers: Whether its answers are sure to be actions with their true cost, and to keep `include` and
            `exclude`. If not, the oracle checks each one.
    """

    guarantee = Guarantee()
    checks_answers = False

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        """Return the action of least total weight, or raise `self.infeasible(include, exclude)`."""

    def minimiser(self, weights: Floats, exclude: Indices) -> Indices:
        """Return only the action, in a new array. Learners call this every round."""
        return self.argmin(weights, NO_INDICES, exclude).action

    def argmin_batch(self, weights: Floats, exclude: Indices) -> Mask:
        """Solve each row of weights, and mark the chosen elements."""
        chosen = np.zeros(weights.shape, dtype=bool)
        for row, marks in zip(weights, chosen, strict=True):
            marks[self.minimiser(row, exclude)] = True
        return chosen

    def first_hits(
        self, base: Floats, scale: Floats, noise: Floats, elements: Indices, exclude: Indices
    ) -> tuple[Indices, int]:
        """Solve `base + scale * row` for one row of `noise` after another, until each of `elements` has been chosen.

        Returns:
            For each element the first row, counted from 1, whose action holds it, or 0; and the number of rows used.
        """
        hits = np.zeros(len(elements), dtype=np.int64)
        used = 0
        while used < len(noise) and not hits.all():
            action = self.minimiser(base + scale * noise[used], exclude)
            used += 1
            hits[(hits == 0) & np.isin(elements, action)] = used
        return hits, used

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Return the `k` actions of least weight in order, or all if there are fewer."""
        if self.problem.nested and not self.guarantee.include and k > 1:
            raise UnsupportedError(
                f"One action of {self.problem.name} may contain another, so ranking them needs a solver that can force "
                "elements in. Choose another backend."
            )
        by_exclusion = not self.guarantee.include or (k == 2 and not self.problem.nested)
        split = by_edge_exclusion if by_exclusion else by_lawler

        def solve(forced: Indices, banned: Indices) -> Solution:
            found = self.argmin(weights, forced, banned)
            if not self.checks_answers:
                # An answer that ignores its restriction would be split again and again.
                check_answer(self.problem, found.action, forced, banned)
            return found

        return rank_actions(self.problem, solve, split, k, exclude)

    def best(self, means: Floats, k: int, exclude: Indices) -> list[Solution]:
        """For a nonlinear payoff: return the best `k` actions, best first. By default, the problem finds them."""
        return self.problem.best(means, k=k, exclude=exclude)

    def solution(self, elements: Iterable[int], weights: Floats, *, optimal: bool = True) -> Solution:
        """Wrap the chosen elements, given in any order, as an answer."""
        indices = np.array(elements if isinstance(elements, np.ndarray) else list(elements), dtype=np.int64)
        if len(indices) and indices.max() >= len(weights):
            check_answer(self.problem, indices, NO_INDICES, NO_INDICES)
        action = self.problem.arrange(indices)
        known = self.problem.objective_of(action) if self.guarantee.objective else 0.0
        return Solution(action, float(weights[action].sum()) + known, optimal)

    def infeasible(self, include: Indices, exclude: Indices) -> InfeasibleError:
        """Return the error to raise when no action is left."""
        take = self.problem.labels.take
        limits = [
            f"{word} {abridged(take(each))}" for word, each in (("with", include), ("without", exclude)) if len(each)
        ]
        cure = f" {' and '.join(limits)}. Force or exclude fewer elements." if limits else ". Relax its constraints."
        error = InfeasibleError(f"{self.problem!r} has no feasible action{cure}")
        error.diagnose = partial(self.problem.why_infeasible, include.copy(), exclude.copy())
        return error


class Backend(ABC):
    """A named way to solve some problems. It must pickle, and import its solver library only in `build`."""

    name: str

    @abstractmethod
    def supports(self, problem: Problem) -> bool:
        """Return whether `build` can take this problem."""

    @abstractmethod
    def build(self, problem: Problem, **options: Any) -> Solver:
        """Return a solver. Name each option as a keyword argument, and `make_oracle` refuses all others."""

    def build_on_shared(self, problem: Problem) -> Solver | None:
        """Return an exact solver made in no time from what the problem shares with its replacements, or None."""
        return None

    def unusable(self) -> str | None:
        """Return why this backend cannot run here, such as a missing package, or None if it can."""
        return None

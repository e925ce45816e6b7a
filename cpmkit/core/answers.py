"""The checks on what a solver returned."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.labels import abridged
from cpmkit.core.milp.questions import quick_test
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Solution

_MOST_REMEMBERED_INDICES = 100_000
_CURE = (
    "Give an action with all of include and none of exclude. Raise self.infeasible(include, exclude) if none is left."
)


def wrong_answer(problem: Problem, what: str, cure: str = _CURE) -> BackendError:
    """Return the error for a solver that answered with `what`."""
    return BackendError(f"The solver of {problem!r} returned {what}. {cure}")


def check_answer(problem: Problem, action: Indices, include: Indices, exclude: Indices) -> None:
    """Refuse what is not a set of elements of a possible size, with all of `include` and none of `exclude`."""
    array = np.asarray(action)
    if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
        raise wrong_answer(problem, f"{action!r:.60}, which is no list of element indices")
    chosen = set(listed := array.tolist())
    if len(chosen) < len(listed) or (listed and not 0 <= min(listed) <= max(listed) < problem.dim):
        raise wrong_answer(problem, f"{abridged(listed)}, which are not different indices below {problem.dim:,}")
    if not problem.min_size <= len(listed) <= problem.max_size:
        sizes = " to ".join(f"{size:,}" for size in sorted({problem.min_size, problem.max_size}))
        raise wrong_answer(
            problem, f"{abridged(problem.labels.take(array))}, which is not an action of {sizes} elements"
        )
    if len(exclude) and (banned := chosen.intersection(exclude.tolist())):
        raise wrong_answer(problem, f"an action with {problem.labels[min(banned)]!r}, despite exclude")
    if len(include) and (lacking := set(include.tolist()) - chosen):
        raise wrong_answer(problem, f"an action without {problem.labels[min(lacking)]!r}, despite include")


def check_order(problem: Problem, ranked: list[Solution], weights: Floats, cure: str) -> None:
    """Refuse a ranking in which an action that is called optimal is beaten by the next."""
    for first, second in pairwise(ranked):
        if first.optimal and first.cost - second.cost > 1e-6 * (abs(first.cost) + np.abs(weights).max()):
            raise wrong_answer(problem, f"an action of cost {first.cost:g} as better than one of {second.cost:g}", cure)


class ActionCheck:
    """Does what `check_answer` does, and asks the problem about each action that it has not met lately."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._allows = lru_cache(1 + _MOST_REMEMBERED_INDICES // max(problem.max_size, 25))(self._judge)

    def __call__(self, action: Indices, include: Indices, exclude: Indices) -> None:
        check_answer(problem := self._problem, action, include, exclude)
        if not self._allows((elements := np.array(action, dtype=np.int64)).tobytes()):
            what = f"{abridged(problem.labels.take(elements))}, which is not an action"
            raise wrong_answer(problem, what, "Keep to the problem's constraints, or let supports() turn it down.")

    def _judge(self, key: bytes) -> bool:
        return self._test is None or bool(self._test(np.sort(np.frombuffer(key, dtype=np.int64))))

    @cached_property
    def _test(self) -> Callable[[Indices], bool] | None:
        """The inherited `allows` would build the formulation for each action, and perhaps solve it."""
        if type(problem := self._problem).allows is not Problem.allows:
            return problem.allows
        return None if (formulation := problem.formulation()) is None else quick_test(formulation)

"""The check on an action that a solver returned."""

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.labels import abridged
from cpmkit.core.problem import Problem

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

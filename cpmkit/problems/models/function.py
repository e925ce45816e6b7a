"""A problem that is known only through a function that solves it."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.labels import Names
from cpmkit.core.problem import Problem


class FunctionProblem(Problem):
    """The actions are whatever `solve` returns. `from_function` builds one."""

    preferred_backend = "function"
    # Many a routine, such as Dijkstra's, takes no negative cost, so learners give none unless the outcomes do.
    hard_when_negative = True

    def __init__(self, solve: Callable[[Floats], Iterable[Label] | None], labels: Names, exact: bool = False) -> None:
        if not callable(solve):
            raise InputError(f"solve must be a function from an array of costs to labels, not {solve!r:.60}.")
        self.solve, self.exact = solve, bool(exact)
        super().__init__(labels)

    def answer(self, costs: Floats) -> Indices | None:
        """Return the elements that the function chooses, ascending, or None if it finds no action."""
        if (answer := self.solve(costs.copy())) is None:
            return None
        if isinstance(answer, Mapping):
            raise BackendError(f"The function of {self!r} returned a mapping. Return a list of only the chosen labels.")
        try:
            elements = np.sort(self.index(answer))
        except InputError as error:
            raise BackendError(f"The function of {self!r} must return the chosen labels. {error}") from None
        if (repeats := np.diff(elements) == 0).any():
            raise BackendError(
                f"The function of {self!r} returned {self.labels[int(elements[repeats.argmax()])]!r} twice. Return "
                "the label of each chosen element once, and not a 0 or 1 for every element."
            )
        return elements

    def allows(self, elements: Indices) -> bool:
        """Ask an exact function for these elements. A heuristic may miss an action, so with one any set passes."""
        if not self.exact:
            return True
        costs = np.ones(self.dim)
        for own in (0.0, -1.0):
            costs[elements] = own
            # At no cost, a part of these elements may tie with them. If more are needed, they are no action.
            if (found := self.answer(costs)) is None or not np.isin(found, elements).all():
                return False
            if len(found) == len(elements):
                return True
        return False

    def __repr__(self) -> str:
        return f"<{getattr(self.solve, '__name__', 'function')} over {self.dim:,} elements>"


def from_function(solve: Callable[[Floats], Iterable[Label] | None], labels: Names, exact: bool = False) -> Problem:
    """Return the problem whose actions a function of yours finds, such as a routing heuristic.

    Args:
        solve: Takes an array with each element's cost, minimises, and returns the chosen labels, or None if there is
            no action. It gets a large cost for an excluded element, and zero or less for a pinned one.
        labels: The number of elements, or their unique names, in the order of the costs.
        exact: Whether it always finds the cheapest action. Otherwise no answer is called optimal.

    Examples:
        >>> import cpmkit as ck
        >>> dishes = ["soup", "salad", "pie"]
        >>> menu = from_function(lambda costs: [dishes[costs.argmin()]], dishes)
        >>> menu.labels.take(ck.make_oracle(menu).argmin([1, 2, 3], exclude=[0]).action)
        ['salad']
    """
    return FunctionProblem(solve, labels, exact)

"""Lets learners that work with marginals find a solver's convex hull."""

from cpmkit.core.abilities import Hull
from cpmkit.core.backend import Solver


class WithHull(Solver):
    """A solver whose problem may have a fast projection."""

    def hull(self) -> Hull | None:
        """Return the convex hull of the actions, or None if there is no fast one."""
        from cpmkit.backends.native.hulls import hull_of

        return hull_of(self.problem)

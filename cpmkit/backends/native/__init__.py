"""The native backend: a compiled algorithm of its own for each problem that has a fast one."""

from cpmkit.backends._routes import is_trip
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.problem import Problem
from cpmkit.problems._built_in import is_unaltered
from cpmkit.problems.explicit import Explicit
from cpmkit.problems.knapsack import Knapsack
from cpmkit.problems.matching import Matching
from cpmkit.problems.paths import Paths
from cpmkit.problems.ranking import Ranking
from cpmkit.problems.spanning_trees import SpanningTrees
from cpmkit.problems.top_k import TopK


class NativeBackend(Backend):
    """Exact solvers compiled by numba. Each is compiled when first called, and cached on disk."""

    name = "native"

    def supports(self, problem: Problem) -> bool:
        return is_unaltered(problem, TopK, Matching, Ranking, Paths, SpanningTrees, Knapsack, Explicit)

    def build(self, problem: Problem) -> Solver:  # type: ignore[override]
        from cpmkit.backends.native.solvers import solver_for

        return solver_for(problem)

    def build_on_shared(self, problem: Problem) -> Solver | None:
        if not is_trip(problem):
            return None
        from cpmkit.backends.native.solvers import trip_solver_for

        return trip_solver_for(problem)

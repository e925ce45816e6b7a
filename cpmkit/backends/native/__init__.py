"""The native backend: a compiled algorithm of its own for each problem that has a fast one."""

from cpmkit.backends._matchings import fits_a_table
from cpmkit.backends._routes import is_trip
from cpmkit.backends.listed import ListSolver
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
        from cpmkit.backends.native import (
            acyclic_paths,
            assignment,
            cyclic_paths,
            knapsack,
            matching,
            spanning_trees,
            top_k,
        )

        match problem:
            case TopK():
                return top_k.TopKSolver(problem)
            case Matching():
                return assignment.AssignmentSolver(problem) if fits_a_table(problem) else matching.FlowSolver(problem)
            case Ranking():
                return matching.RankingWithHull(problem, self.build(problem.matching))
            case Paths() if problem.hard_when_negative:
                return cyclic_paths.CyclicPathSolver(problem)
            case Paths():
                return acyclic_paths.AcyclicPathSolver(problem)
            case SpanningTrees():
                return spanning_trees.TreeSolver(problem)
            case Knapsack():
                return knapsack.KnapsackSolver(problem)
        assert isinstance(problem, Explicit)
        return ListSolver(problem, lambda: problem.actions)

    def build_on_shared(self, problem: Problem) -> Solver | None:
        if not is_trip(problem):
            return None
        from cpmkit.backends.native import acyclic_paths, cyclic_paths

        if problem.hard_when_negative:
            return cyclic_paths.CyclicPathSolver(problem, problem.network)
        return None if problem.network.order is None else acyclic_paths.AcyclicTripSolver(problem)

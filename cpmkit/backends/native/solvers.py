"""Which algorithm solves which problem."""

from cpmkit.backends._matchings import fits_a_table
from cpmkit.backends._ranking import RankingSolver
from cpmkit.backends.native._with_hull import WithHull
from cpmkit.backends.native.acyclic_paths import AcyclicPathSolver, AcyclicTripSolver
from cpmkit.backends.native.assignment import AssignmentSolver
from cpmkit.backends.native.cyclic_paths import CyclicPathSolver
from cpmkit.backends.native.explicit import ExplicitSolver
from cpmkit.backends.native.knapsack import KnapsackSolver
from cpmkit.backends.native.matching import FlowSolver
from cpmkit.backends.native.spanning_trees import TreeSolver
from cpmkit.backends.native.top_k import TopKSolver
from cpmkit.core.backend import Solver
from cpmkit.core.errors import UnsupportedError
from cpmkit.core.problem import Problem
from cpmkit.problems.explicit import Explicit
from cpmkit.problems.knapsack import Knapsack
from cpmkit.problems.matching import Matching
from cpmkit.problems.paths import Paths
from cpmkit.problems.ranking import Ranking
from cpmkit.problems.spanning_trees import SpanningTrees
from cpmkit.problems.top_k import TopK


class _RankingWithHull(RankingSolver, WithHull):
    """Solves the ranking as a matching, and offers the hull of the ranking itself."""


def trip_solver_for(problem: Paths) -> Solver | None:
    """Return a solver that searches the problem's whole network, or None if that cannot take all that it should."""
    if problem.hard_when_negative:
        return CyclicPathSolver(problem, problem.network)
    return None if problem.network.order is None else AcyclicTripSolver(problem)


def solver_for(problem: Problem) -> Solver:
    """Return the fastest native solver of this problem."""
    match problem:
        case TopK():
            return TopKSolver(problem)
        case Matching():
            return AssignmentSolver(problem) if fits_a_table(problem) else FlowSolver(problem)
        case Ranking():
            return _RankingWithHull(problem, solver_for(problem.matching))
        case Paths():
            return CyclicPathSolver(problem) if problem.hard_when_negative else AcyclicPathSolver(problem)
        case SpanningTrees():
            return TreeSolver(problem)
        case Knapsack():
            return KnapsackSolver(problem)
        case Explicit():
            return ExplicitSolver(problem)
    raise UnsupportedError(f'The native backend cannot solve {problem!r}. Use backend="auto".')

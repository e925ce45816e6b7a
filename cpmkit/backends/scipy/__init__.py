"""The SciPy backend, whose solvers need no compiling."""

from cpmkit.backends._matchings import fits_a_table
from cpmkit.backends._ranking import RankingSolver
from cpmkit.backends._routes import is_trip
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.milp_solver import HighsMilp
from cpmkit.core.problem import Problem
from cpmkit.problems._built_in import is_unaltered
from cpmkit.problems.explicit import Explicit
from cpmkit.problems.knapsack import Knapsack
from cpmkit.problems.matching import Matching
from cpmkit.problems.models.mixed_program import MixedProgram
from cpmkit.problems.paths import Paths
from cpmkit.problems.ranking import Ranking
from cpmkit.problems.spanning_trees import SpanningTrees
from cpmkit.problems.top_k import TopK


class ScipyBackend(Backend):
    """SciPy's assignment and graph solvers where they fit, else HiGHS, the solver behind its `milp`."""

    name = "scipy"

    def supports(self, problem: Problem) -> bool:
        if isinstance(problem, MixedProgram):
            return problem.has_formulation and problem.linear
        return is_unaltered(problem, TopK, Matching, Ranking, Paths, SpanningTrees, Knapsack, Explicit)

    def build(self, problem: Problem) -> Solver:  # type: ignore[override]
        if isinstance(problem, MixedProgram):
            return HighsMilp(problem)
        from cpmkit.backends.scipy import graphs, solvers

        match problem:
            case TopK():
                return solvers.ScipyTopKSolver(problem)
            case Matching() if fits_a_table(problem):
                return solvers.ScipyAssignmentSolver(problem)
            case Ranking():
                return RankingSolver(problem, self.build(problem.matching))
            case Paths() if problem.hard_when_negative:
                return graphs.ScipyCyclicPathSolver(problem)
            case Paths():
                return graphs.ScipyAcyclicPathSolver(problem)
            case SpanningTrees():
                return graphs.ScipyTreeSolver(problem)
        return HighsMilp(problem)

    def build_on_shared(self, problem: Problem) -> Solver | None:
        if not is_trip(problem) or not problem.hard_when_negative:
            return None
        from cpmkit.backends.scipy.graphs import ScipyCyclicPathSolver

        return ScipyCyclicPathSolver(problem, problem.network)

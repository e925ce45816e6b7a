"""Google OR-Tools: its graph and knapsack solvers where they fit, else CP-SAT."""

from cpmkit.backends._ranking import RankingSolver
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.problem import Problem
from cpmkit.problems._built_in import is_unaltered
from cpmkit.problems.knapsack import Knapsack
from cpmkit.problems.matching import Matching
from cpmkit.problems.models.cp_sat_program import CpSatProgram
from cpmkit.problems.paths import Paths
from cpmkit.problems.ranking import Ranking


class OrToolsBackend(Backend):
    """Solves every problem that has a formulation, exactly."""

    name = "ortools"

    def supports(self, problem: Problem) -> bool:
        """Return whether the problem has a formulation, or is a CP-SAT model."""
        return (problem.has_formulation or isinstance(problem, CpSatProgram)) and (problem.linear or problem.has_best)

    def build(self, problem: Problem, *, time_limit: float | None = None) -> Solver:  # type: ignore[override]
        """Return a solver that searches for each action for at most `time_limit` seconds."""
        from cpmkit.backends.ortools import special
        from cpmkit.backends.ortools.general import GeneralSolver

        if isinstance(problem, Ranking) and is_unaltered(problem, Ranking):
            return RankingSolver(problem, self.build(problem.matching, time_limit=time_limit))
        if isinstance(problem, Matching) and is_unaltered(problem, Matching):
            return special.OrToolsMatchingSolver(problem, time_limit=time_limit)
        if isinstance(problem, Paths) and is_unaltered(problem, Paths):
            return special.OrToolsPathSolver(problem, time_limit=time_limit)
        if isinstance(problem, Knapsack) and is_unaltered(problem, Knapsack) and special.is_quick_to_tabulate(problem):
            return special.OrToolsKnapsackSolver(problem, time_limit=time_limit)
        solver = GeneralSolver(problem, time_limit=time_limit)
        _ = solver.model
        return solver

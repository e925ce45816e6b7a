"""PuLP, and through it any MILP solver that it finds."""

from typing import Any

from cpmkit.core.backend import Backend, Solver
from cpmkit.core.problem import Problem


class PulpBackend(Backend):
    """Solves every problem that has a formulation, exactly."""

    name = "pulp"

    def supports(self, problem: Problem) -> bool:
        """Return whether the problem has a formulation."""
        return problem.has_formulation and (problem.linear or problem.has_best)

    def build(  # type: ignore[override]
        self, problem: Problem, *, solver: Any = "HiGHS", time_limit: float | None = None
    ) -> Solver:
        """Return a solver that searches for each action for at most `time_limit` seconds.

        `solver` is one of `pulp.listSolvers(onlyAvailable=True)`, or a PuLP solver object.
        """
        from cpmkit.backends.pulp.model import PulpSolver

        built = PulpSolver(problem, solver=solver, time_limit=time_limit)
        _ = built.model
        return built

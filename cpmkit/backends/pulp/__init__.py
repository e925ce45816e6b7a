"""PuLP, and through it any MILP solver that it finds."""

from importlib.util import find_spec
from typing import Any

from cpmkit.backends._milp import has_formulation
from cpmkit.core.backend import Backend, Solver
from cpmkit.core.problem import Problem


class PulpBackend(Backend):
    """Solves every problem that has a formulation, exactly."""

    name = "pulp"

    def supports(self, problem: Problem) -> bool:
        """Return whether the problem has a formulation."""
        return has_formulation(problem)

    def build(  # type: ignore[override]
        self, problem: Problem, *, solver: Any = "HiGHS", time_limit: float | None = None
    ) -> Solver:
        """Return a solver that searches for each action for at most `time_limit` seconds.

        `solver` is one of `pulp.listSolvers(onlyAvailable=True)`, or a PuLP solver object.
        """
        from cpmkit.backends.pulp.model import PulpSolver

        built = PulpSolver(problem, solver=solver, time_limit=time_limit)
        _ = built.program
        return built

    def unusable(self) -> str | None:
        """Return why this backend cannot run here, or None."""
        return None if find_spec("pulp") else "PuLP is not installed. Run: pip install pulp highspy"

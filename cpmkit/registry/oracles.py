"""`make_oracle`: joins a problem, its feedback, its outcomes and a backend."""

from typing import Any

from cpmkit.core.errors import UnsupportedError, did_you_mean
from cpmkit.core.feedback import Feedback
from cpmkit.core.oracle import BackendOracle, OracleSpec
from cpmkit.core.outcomes import Outcomes
from cpmkit.core.problem import Problem, check_problem
from cpmkit.registry.catalogue import backends


def make_oracle(
    problem: Problem,
    *,
    feedback: Feedback | None = None,
    outcomes: Outcomes | None = None,
    backend: str = "auto",
    **options: Any,
) -> OracleSpec:
    """Build the oracle that a learner needs."""
    check_problem(problem)
    known = {each.name: each for each in backends()}
    if backend != "auto" and backend not in known:
        raise UnsupportedError(
            f"There is no backend {backend!r}.{did_you_mean(backend, known)} Choose from {list(known)}."
        )
    for each in known.values():
        if backend in ("auto", each.name) and each.supports(problem):
            oracle = BackendOracle(problem, each, feedback=feedback, outcomes=outcomes, options=options)
            _ = oracle.solver
            return oracle
    raise UnsupportedError(f"The {backend} backend cannot solve {problem!r}.")

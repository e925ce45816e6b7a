"""The oracle that joins a problem and a `Backend`."""

from typing import Any

from cpmkit.core.backend import Backend, Solver
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem


class BackendOracle(OracleSpec):
    """The oracle whose solver a `Backend` builds."""

    def __init__(
        self,
        problem: Problem,
        backend: Backend,
        *,
        feedback: Feedback | None = None,
        outcomes: Outcomes | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(problem, feedback=feedback, outcomes=outcomes)
        self.backend = backend.name
        self.options = dict(options or {})
        self.time_limit = self.options.get("time_limit")
        self._builder = backend

    def _build_solver(self) -> Solver:
        return self._builder.build(self.problem, **self.options)

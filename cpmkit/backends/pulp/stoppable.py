"""PuLP's HiGHS and CP-SAT, run so that Ctrl-C stops them."""

from pathlib import Path
from typing import Any

import pulp

from cpmkit.core.milp import highs
from cpmkit.core.milp.interrupt import interruptibly


class _StoppableHighs(pulp.HiGHS):  # type: ignore[misc]
    def callSolver(self, lp: Any, **_: Any) -> None:  # noqa: N802
        # A model has one callback, and the user's own comes first.
        highs.run(lp.solverModel, stoppable=not self.callbackTuple)


# PuLP 3 has no CP-SAT.
class _StoppableCpSat(getattr(pulp, "CPSAT", pulp.LpSolver)):  # type: ignore[misc]
    def callSolver(self, lp: Any, **_: Any) -> tuple[Any, Any]:  # noqa: N802
        # PuLP's own method keeps its CpSolver to itself, so nothing could ask that one to stop.
        from ortools.sat.python.cp_model import CpSolver

        solver, options, log = CpSolver(), dict(self.optionsDict), list[str]()
        options.pop("warmStart", None)
        options["num_search_workers"] = options.pop("threads")
        if log_path := options.pop("logPath", None):
            solver.log_callback = log.append
        if self.timeLimit is not None:
            options["max_time_in_seconds"] = self.timeLimit
        output = {"log_search_progress": bool(self.msg or log_path), "log_to_stdout": bool(self.msg)}
        for name, value in (output | options).items():
            setattr(solver.parameters, name, value)
        status = interruptibly(lambda: solver.solve(lp.solverModel), solver.stop_search)
        if log_path:
            Path(log_path).write_text("\n".join(log) + "\n", encoding="utf-8")
        return solver, status


def stoppable(solver: Any) -> Any:
    """Return a solver with the same settings that Ctrl-C stops or, if there is none, this one."""
    settings = {"mip": solver.mip, "msg": solver.msg, "timeLimit": solver.timeLimit, **solver.optionsDict}
    if type(solver) is pulp.HiGHS:
        own = {name: getattr(solver, name) for name in ("callbackTuple", "callbacksToActivate", "gapRel", "gapAbs")}
        return _StoppableHighs(**own | {"threads": solver.threads or 1} | settings)
    if type(solver) is getattr(pulp, "CPSAT", None):
        return _StoppableCpSat(**settings)
    return solver

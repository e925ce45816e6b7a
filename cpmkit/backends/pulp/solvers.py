"""Turn the `solver=` option into a PuLP solver that is exact, quiet and can be stopped."""

import copy
import inspect
import sys
from typing import Any

import pulp

from cpmkit.core.errors import InputError, UnsupportedError, did_you_mean
from cpmkit.core.milp import highs
from cpmkit.core.milp.interrupt import interruptibly

_GAPS = ("gapRel", "gapAbs")
_WITHOUT_INTEGERS = ("GLOP", "CLARABEL")


class _Highs(pulp.HiGHS):  # type: ignore[misc]
    def callSolver(self, lp: Any, **_: Any) -> None:  # noqa: N802
        # A model has one callback, and the user's own comes first.
        highs.run(lp.solverModel, stoppable=not self.callbackTuple)


def configured(given: Any) -> Any:
    """Return a solver of the oracle's own, from a name or a PuLP solver object."""
    solver = _named(given) if isinstance(given, str) else _copied(given)
    if not solver.available():
        raise UnsupportedError(f"PuLP cannot find the solver {solver.name}. Install it, or choose from {_usable()}.")
    if solver.name.upper() in _WITHOUT_INTEGERS or not solver.mip:
        raise UnsupportedError(
            f"This {solver.name} solver ignores integrality. Choose from {_usable()}, with mip=True."
        )
    if isinstance(solver, pulp.COIN_CMD) and not solver.keepFiles and len(f"-{solver.tmpDir}-".split()) > 1:
        raise UnsupportedError(
            f"CBC cannot work in the temporary folder {solver.tmpDir!r}, whose name has a space. "
            'Set TMPDIR to another folder, or use solver="HiGHS".'
        )
    accepted = inspect.signature(type(solver)).parameters
    for gap in _GAPS:
        if getattr(solver, gap, None) or solver.optionsDict.get(gap):
            raise InputError(
                f"With {gap} above 0, {solver.name} would report an answer as optimal that is not. "
                "Leave it out, and bound the work with time_limit=."
            )
        if hasattr(solver, gap):
            setattr(solver, gap, 0)
        elif gap in accepted:
            solver.optionsDict[gap] = 0
    # A start from the last answer would break ties by what was asked before.
    if solver.optionsDict.get("warmStart"):
        solver.optionsDict["warmStart"] = False
    if solver.name == "CPSAT":
        solver.optionsDict = {"threads": 1, "absolute_gap_limit": 0, "catch_sigint_signal": False} | solver.optionsDict
        # Left to itself, CP-SAT swallows Ctrl-C.
        call = solver.callSolver
        solver.callSolver = lambda lp, **options: interruptibly(lambda: call(lp, **options), lambda: _stop_cp_sat(lp))
    if type(solver) is pulp.HiGHS:
        solver.__class__ = _Highs
        solver.threads = solver.threads or 1
    return solver


def _stop_cp_sat(lp: Any) -> None:
    """PuLP keeps its `CpSolver` in a local variable, so it can be reached only through the thread that runs it."""
    for frame in sys._current_frames().values():
        if frame.f_code.co_name == "solve" and frame.f_locals.get("model") is lp.solverModel:
            frame.f_locals["self"].stop_search()


def _usable() -> list[str]:
    return [name for name in pulp.listSolvers(onlyAvailable=True) if name.upper() not in _WITHOUT_INTEGERS]


def _named(name: str) -> Any:
    try:
        return pulp.getSolver(name, msg=False)
    except pulp.PulpSolverError:
        hint = did_you_mean(name, pulp.listSolvers())
        raise UnsupportedError(f"PuLP has no solver {name!r}.{hint} Choose from {_usable()}.") from None


def _copied(given: Any) -> Any:
    if not isinstance(given, pulp.LpSolver):
        raise InputError(f'solver must be a name such as "HiGHS" or an object such as pulp.HiGHS(), not {given!r}.')
    solver = copy.copy(given)
    solver.optionsDict = dict(given.optionsDict)
    return solver

"""Turn the `solver=` option into a PuLP solver that is exact, quiet and can be stopped."""

import copy
import inspect
import re
from typing import Any

import pulp

from cpmkit.backends.pulp.stoppable import stoppable
from cpmkit.core.errors import InputError, UnsupportedError, did_you_mean

_GAPS = ("gapRel", "gapAbs")
_WITHOUT_INTEGERS = ("GLOP", "CLARABEL")
# With one of these, in any solver's spelling, it says "optimal" or "infeasible" before it has proved that.
_SHORTCUT = re.compile(r"gap|(rel|abs|obj)stop|cutoff|objective_(bound|target)|^(ratio|allow|cuto)", re.IGNORECASE)
_SETTING = re.compile(r"([a-z][\w/.]*)[\s=]+([-+]?\.?\d[\d.]*(?:e[-+]?\d+)?)", re.IGNORECASE)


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
            'Set TMPDIR, TMP and TEMP to another folder, or use solver="HiGHS".'
        )
    _refuse_shortcuts(solver)
    accepted = inspect.signature(type(solver)).parameters
    for gap in _GAPS:
        if hasattr(solver, gap):
            setattr(solver, gap, 0)
        elif gap in accepted:
            solver.optionsDict[gap] = 0
    # A start from the last answer would break ties by what was asked before.
    if solver.optionsDict.get("warmStart"):
        solver.optionsDict["warmStart"] = False
    if solver.name == "CPSAT":
        solver.optionsDict = {"threads": 1, "absolute_gap_limit": 0, "catch_sigint_signal": False} | solver.optionsDict
    return stoppable(solver)


def _refuse_shortcuts(solver: Any) -> None:
    # PuLP keeps a solver's own options as keywords, or as the words of a command line.
    words = " ".join(" ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in solver.options)
    settings = [(gap, getattr(solver, gap, None)) for gap in _GAPS] + _SETTING.findall(words)
    for options in (solver.optionsDict, getattr(solver, "solver_params", {}), getattr(solver, "solverParams", {})):
        settings += options.items()
    for name, value in settings:
        if value is not None and _SHORTCUT.search(str(name)):
            # A gap of zero is exact, but a cutoff at zero is a cutoff.
            cutoff = re.search("cuto|obj", str(name), re.IGNORECASE)
            if cutoff or not re.fullmatch(r"[0.]+", str(value)):
                raise InputError(
                    f"With {name}{'' if cutoff else ' above 0'}, {solver.name} would report an answer as optimal that "
                    "is not. Leave it out, and bound the work with time_limit=."
                )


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

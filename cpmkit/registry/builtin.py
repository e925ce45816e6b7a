"""What cpmkit itself registers, through the same hooks as any plugin.

Public names load on first use, so making an oracle loads no learner.
"""

import sys
from typing import Any

import cpmkit as ck
from cpmkit.core.arrays import Label
from cpmkit.registry.hooks import hookimpl


@hookimpl
def cpmkit_problems() -> list[type[ck.Problem]]:
    from cpmkit.problems.models.cp_sat_program import CpSatProgram
    from cpmkit.problems.models.function import FunctionProblem

    stated = [ck.TopK, ck.Matching, ck.Paths, ck.SpanningTrees, ck.Ranking, ck.Knapsack, ck.BinaryProgram, ck.Explicit]
    return [*stated, ck.FiniteGame, ck.Slate, ck.MixedProgram, CpSatProgram, FunctionProblem]


@hookimpl
def cpmkit_backends() -> list[ck.Backend]:
    """Fastest first: `"auto"` takes the first that can serve."""
    from cpmkit.backends.function import FunctionBackend
    from cpmkit.backends.native import NativeBackend
    from cpmkit.backends.ortools import OrToolsBackend
    from cpmkit.backends.pulp import PulpBackend
    from cpmkit.backends.scipy import ScipyBackend
    from cpmkit.registry.enumeration import EnumerationBackend

    return [NativeBackend(), ScipyBackend(), OrToolsBackend(), PulpBackend(), EnumerationBackend(), FunctionBackend()]


@hookimpl
def cpmkit_learners() -> list[type[ck.Learner]]:
    first: list[type[ck.Learner]] = [ck.GCB, ck.PEGE, ck.FPL, ck.Thompson, ck.CombUCB, ck.Exp2, ck.MirrorDescent]
    return [*first, ck.CBP, ck.Greedy, ck.Balaton, ck.ESCB, ck.IDS]


@hookimpl
def cpmkit_feedbacks() -> list[type[ck.Feedback]]:
    return [ck.SemiBandit, ck.FullBandit, ck.FullInformation, ck.Aggregate, ck.Audit, ck.Cascade, ck.PositionBias]


@hookimpl
def cpmkit_from_model(model: Any, variables: dict[Label, Any]) -> ck.Problem | None:
    def is_a(module: str, kind: str) -> bool:
        # Whoever has such a model has imported its library, and the others need not be.
        return module in sys.modules and isinstance(model, getattr(sys.modules[module], kind))

    if is_a("pulp", "LpProblem"):
        from cpmkit.problems.models.from_pulp import read_pulp

        return read_pulp(model, variables)
    if is_a("ortools.sat.python.cp_model", "CpModel"):
        from cpmkit.problems.models.from_cp_sat import read_cp_sat

        return read_cp_sat(model, variables)
    if is_a("ortools.linear_solver.pywraplp", "Solver"):
        from cpmkit.problems.models.from_pywraplp import read_pywraplp

        return read_pywraplp(model, variables)
    return None

"""What cpmkit itself registers, through the same hooks as any plugin.

Each hook imports its own classes, so that making an oracle loads no learner.
"""

import sys
from typing import Any

from cpmkit.core.arrays import Label
from cpmkit.core.backend import Backend
from cpmkit.core.feedback.clicks import Cascade, PositionBias
from cpmkit.core.feedback.models import Aggregate, Audit, Feedback, FullBandit, FullInformation, SemiBandit
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.registry.hooks import hookimpl


@hookimpl
def cpmkit_problems() -> list[type[Problem]]:
    from cpmkit.problems.binary_program import BinaryProgram
    from cpmkit.problems.explicit import Explicit
    from cpmkit.problems.finite_game import FiniteGame
    from cpmkit.problems.knapsack import Knapsack
    from cpmkit.problems.matching import Matching
    from cpmkit.problems.models.cp_sat_program import CpSatProgram
    from cpmkit.problems.models.function import FunctionProblem
    from cpmkit.problems.models.mixed_program import MixedProgram
    from cpmkit.problems.paths import Paths
    from cpmkit.problems.ranking import Ranking
    from cpmkit.problems.slate import Slate
    from cpmkit.problems.spanning_trees import SpanningTrees
    from cpmkit.problems.top_k import TopK

    stated = [TopK, Matching, Paths, SpanningTrees, Ranking, Knapsack, BinaryProgram, Explicit, FiniteGame, Slate]
    return [*stated, MixedProgram, CpSatProgram, FunctionProblem]


@hookimpl
def cpmkit_backends() -> list[Backend]:
    """Fastest first: `"auto"` takes the first that can serve."""
    from cpmkit.backends.function import FunctionBackend
    from cpmkit.backends.native import NativeBackend
    from cpmkit.backends.ortools import OrToolsBackend
    from cpmkit.backends.pulp import PulpBackend
    from cpmkit.backends.scipy import ScipyBackend
    from cpmkit.registry.enumeration import EnumerationBackend

    return [NativeBackend(), ScipyBackend(), OrToolsBackend(), PulpBackend(), EnumerationBackend(), FunctionBackend()]


@hookimpl
def cpmkit_learners() -> list[type[Learner]]:
    from cpmkit.learners.adversarial.exp2 import Exp2
    from cpmkit.learners.adversarial.fpl import FPL
    from cpmkit.learners.adversarial.mirror_descent import MirrorDescent
    from cpmkit.learners.games.balaton import Balaton
    from cpmkit.learners.games.cbp import CBP
    from cpmkit.learners.observing.gcb import GCB
    from cpmkit.learners.observing.pege import PEGE
    from cpmkit.learners.stochastic.combucb import CombUCB
    from cpmkit.learners.stochastic.escb import ESCB
    from cpmkit.learners.stochastic.greedy import Greedy
    from cpmkit.learners.stochastic.ids import IDS
    from cpmkit.learners.stochastic.thompson.learner import Thompson

    return [GCB, PEGE, FPL, Thompson, CombUCB, Exp2, MirrorDescent, CBP, Greedy, Balaton, ESCB, IDS]


@hookimpl
def cpmkit_feedbacks() -> list[type[Feedback]]:
    return [SemiBandit, FullBandit, FullInformation, Aggregate, Audit, Cascade, PositionBias]


@hookimpl
def cpmkit_from_model(model: Any, variables: dict[Label, Any]) -> Problem | None:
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

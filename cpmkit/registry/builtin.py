"""What cpmkit itself registers, through the same hooks as any plugin.

Each hook imports its own classes, so that making an oracle loads no learner.
"""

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
    from cpmkit.problems.paths import Paths
    from cpmkit.problems.ranking import Ranking
    from cpmkit.problems.slate import Slate
    from cpmkit.problems.spanning_trees import SpanningTrees
    from cpmkit.problems.top_k import TopK

    return [TopK, Matching, Paths, SpanningTrees, Ranking, Knapsack, BinaryProgram, Explicit, FiniteGame, Slate]


@hookimpl
def cpmkit_backends() -> list[Backend]:
    """Fastest first: `"auto"` takes the first that can serve."""
    from cpmkit.backends.native import NativeBackend
    from cpmkit.backends.ortools import OrToolsBackend
    from cpmkit.backends.pulp import PulpBackend
    from cpmkit.backends.scipy import ScipyBackend
    from cpmkit.registry.enumeration import EnumerationBackend

    return [NativeBackend(), ScipyBackend(), OrToolsBackend(), PulpBackend(), EnumerationBackend()]


@hookimpl
def cpmkit_learners() -> list[type[Learner]]:
    from cpmkit.learners.adversarial.exp2 import Exp2
    from cpmkit.learners.adversarial.fpl import FPL
    from cpmkit.learners.adversarial.mirror_descent import MirrorDescent
    from cpmkit.learners.observing.gcb import GCB
    from cpmkit.learners.observing.pege import PEGE
    from cpmkit.learners.stochastic.balaton import Balaton
    from cpmkit.learners.stochastic.cbp import CBP
    from cpmkit.learners.stochastic.combucb import CombUCB
    from cpmkit.learners.stochastic.escb import ESCB
    from cpmkit.learners.stochastic.greedy import Greedy
    from cpmkit.learners.stochastic.ids import IDS
    from cpmkit.learners.stochastic.thompson import Thompson

    return [GCB, PEGE, FPL, Thompson, CombUCB, Exp2, MirrorDescent, CBP, Greedy, Balaton, ESCB, IDS]


@hookimpl
def cpmkit_feedbacks() -> list[type[Feedback]]:
    return [SemiBandit, FullBandit, FullInformation, Aggregate, Audit, Cascade, PositionBias]

"""Probabilistic maximum coverage for cpmkit: a nonlinear reward, with an exact and a greedy backend."""

import cpmkit as ck
from cpmkit_coverage.backends import ExactBackend, GreedyBackend
from cpmkit_coverage.problem import Coverage

__all__ = ["Coverage", "ExactBackend", "GreedyBackend"]


@ck.hookimpl
def cpmkit_problems() -> list[type[ck.Problem]]:
    return [Coverage]


@ck.hookimpl
def cpmkit_backends() -> list[ck.Backend]:
    return [ExactBackend(), GreedyBackend()]

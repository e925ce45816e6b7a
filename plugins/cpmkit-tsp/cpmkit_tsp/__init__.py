"""Travelling salesman tours for cpmkit: a problem, a backend of its own, and a TSPLIB reader."""

import cpmkit as ck
from cpmkit_tsp.backend import TourBackend
from cpmkit_tsp.problem import Tours

__all__ = ["TourBackend", "Tours"]


@ck.hookimpl
def cpmkit_problems() -> list[type[ck.Problem]]:
    return [Tours]


@ck.hookimpl
def cpmkit_backends() -> list[ck.Backend]:
    return [TourBackend()]

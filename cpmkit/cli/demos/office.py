"""A made-up office that moves as recorded ones do: hard days, slow drift, and a worker who falls off."""

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.base import Sequential
from cpmkit.experiments.environments.blocks import Block, Dice
from cpmkit.problems.matching import Matching

ITEMS = 50
# In shares of correct answers: the usual one, and standard deviations.
_USUAL, _SKILL, _KNACK, _HARD_DAYS, _DRIFT = 0.78, 0.05, 0.05, 0.05, 0.03
# Drift keeps its direction for about this many days.
_MEMORY = 100
_FALL, _FALLS_AT = 0.25, 0.4


def office_story() -> str:
    """Say what `Office` simulates."""
    return (
        f"Each worker does {ITEMS} items, and the learner sees how many were right. Each run makes up its own crew: "
        f"about {_USUAL:.0%} accurate, give or take {100 * _SKILL:g} points for the worker and {100 * _KNACK:g} for "
        f"their knack in a category. Hard and easy days move all alike by {100 * _HARD_DAYS:g} points, and each worker "
        f"drifts by {100 * _DRIFT:g} over some {_MEMORY} days. After {_FALLS_AT:.0%} of the days, the best worker "
        f"loses {100 * _FALL:g} points for good."
    )


class Office(Sequential):
    """The accuracies of a `Matching` of categories to workers.

    Attributes:
        expected: The right answers that each pair would give on each day, its difficulty aside.
        faller: The worker who falls off.
        fall: The first day on which they are worse, counted from 1.
    """

    def __init__(self, oracle: OracleSpec, seed: int, days: int) -> None:
        super().__init__()
        problem, rng = oracle.problem, np.random.default_rng([seed, 1])
        assert isinstance(problem, Matching)
        check_size(days * problem.dim, MAX_DENSE_CELLS // 10, "made-up accuracies", "Lower --rounds, or pass --still.")
        workers, kept = problem.columns, np.exp(-1 / _MEMORY)
        level = _USUAL + _SKILL * rng.normal(size=len(problem.right))[workers] + _KNACK * rng.normal(size=problem.dim)
        drift = _DRIFT * rng.normal(size=(days, len(problem.right)))
        for day in range(1, days):
            drift[day] = kept * drift[day - 1] + np.sqrt(1 - kept**2) * drift[day]
        accuracies = level + drift[:, workers]
        before = int(_FALLS_AT * days)
        team = oracle.best(accuracies[before])[0].action
        best = workers[team[accuracies[before, team].argmax()]]
        accuracies[before:, workers == best] -= _FALL
        self.expected: Floats = ITEMS * accuracies.clip(0, 1)
        self.faller, self.fall = problem.right[best], before + 1

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        rng, usual = dice.rng("outcomes"), self.expected[dice.start : dice.start + dice.size]
        today = (usual / ITEMS + _HARD_DAYS * rng.normal(size=(len(usual), 1))).clip(0, 1)
        return Block(rng.binomial(ITEMS, today).astype(np.float64), usual)

"""What a solver returns, and what it promises."""

from dataclasses import dataclass

import numpy as np

from cpmkit.core.arrays import Indices


@dataclass(frozen=True, eq=False, slots=True)
class Solution:
    """An action that a solver found.

    Attributes:
        action: Element indices in their natural order: source to target for a path, ascending otherwise.
        cost: The sum of the action's weights, and a model's known objective. From `best`, its expected payoff in the
            user's units.
        optimal: False after a time-out or from an approximate solver: a better answer may exist.
    """

    action: Indices
    cost: float
    optimal: bool = True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Solution):
            return NotImplemented
        return np.array_equal(self.action, other.action) and (self.cost, self.optimal) == (other.cost, other.optimal)

    def __hash__(self) -> int:
        return hash(self.action.tobytes())


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """What a solver promises for one problem.

    Attributes:
        ratio: 1 for an exact solver, else its approximation ratio, or 0 if none is known.
        negative_weights: Whether it takes weights below zero.
        include: Whether it can force elements in.
        objective: Whether it minimises the known costs of a formulation together with the weights. If not, it is
            refused a problem that has any.
    """

    ratio: float = 1.0
    negative_weights: bool = True
    include: bool = True
    objective: bool = False

    @property
    def exact(self) -> bool:
        """Whether its answers are optimal, time limits aside."""
        return self.ratio == 1

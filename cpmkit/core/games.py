"""The geometry of a finite game: which actions can be best, which border on each other, and who can tell them apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cpmkit.core.arrays import Floats

_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Border:
    """Two actions whose regions of optimality share a facet.

    Attributes:
        first: One action.
        second: The other.
        neighbourhood: Every action that is optimal on the whole facet.
        local: Whether the neighbourhood's own signals show the difference in loss.
        weights: For each observing action, weights on its symbols, whose expectations add up to the first's loss less
            the second's. None if no signals show it.
    """

    first: int
    second: int
    neighbourhood: tuple[int, ...]
    local: bool
    weights: dict[int, Floats] | None


class Geometry:
    """The cells of a game with this loss matrix and, for each action, a matrix of symbols by outcomes.

    Attributes:
        optimal: The actions that are best on a region with volume, one for each distinct row of losses.
        borders: The neighbouring pairs among them.
        scale: The largest regret of one round.
    """

    def __init__(self, loss: Floats, signals: Sequence[Floats]) -> None:
        self._loss, self.signals = loss, signals
        # Adding a constant to a column, or scaling all losses, moves no cell.
        regrets = loss - loss.min(axis=0)
        self.scale = float(regrets.max()) or 1.0
        self._scaled = regrets / self.scale
        distinct = [
            action
            for action in range(len(loss))
            if not (np.abs(self._scaled[:action] - self._scaled[action]).max(axis=1) < _TOLERANCE).any()
        ]
        self.optimal = [action for action in distinct if self.is_possible(action)]
        self.borders = [self._border(*pair) for pair in combinations(self.optimal, 2) if self.is_possible(*pair)]

    @property
    def kind(self) -> str:
        """The game's class: trivial, easy, hard or hopeless."""
        if not self.borders:
            return "trivial"
        if any(border.weights is None for border in self.borders):
            return "hopeless"
        return "easy" if all(border.local for border in self.borders) else "hard"

    def is_possible(self, action: int, tied: int | None = None, beats: Iterable[tuple[int, int]] = ()) -> bool:
        """Return whether `action` is best, together with `tied` if given, for an open set of distributions.

        Only those distributions count under which the first action of each pair in `beats` loses less than the second.
        """
        from scipy.optimize import linprog

        outcomes = self._scaled.shape[1]
        behind = np.delete(self._scaled, self._tied_with(action, tied), axis=0) - self._scaled[action]
        known = [self._scaled[loser] - self._scaled[winner] for winner, loser in beats]
        positive = np.vstack([behind, *known, np.eye(outcomes)])
        positive /= np.abs(positive).max(axis=1, keepdims=True)
        equal = [np.ones(outcomes)] + ([] if tied is None else [self._scaled[tied] - self._scaled[action]])
        # The last variable is the margin by which all the strict inequalities hold.
        result = linprog(
            np.append(np.zeros(outcomes), -1),
            A_ub=np.column_stack([-positive, np.ones(len(positive))]),
            b_ub=np.zeros(len(positive)),
            A_eq=np.column_stack([np.array(equal), np.zeros(len(equal))]),
            b_eq=np.eye(len(equal))[0],
        )
        return result.success and result.x is not None and bool(result.x[-1] > _TOLERANCE)

    def weights(self, first: int, second: int, observers: Sequence[int]) -> dict[int, Floats] | None:
        """Return the least weights on these observers' symbols that estimate the difference in loss, or None."""
        stacked = np.vstack([self.signals[each] for each in observers])
        difference = self._loss[first] - self._loss[second]
        weights = np.linalg.lstsq(stacked.T, difference)[0]
        scale = np.abs(difference).max()
        if np.abs(weights @ stacked - difference).max() > _TOLERANCE * scale:
            return None
        parts = np.split(weights, np.cumsum([len(self.signals[each]) for each in observers])[:-1])
        return dict(zip(observers, parts, strict=True))

    def _tied_with(self, action: int, tied: int | None) -> list[int]:
        """List the actions whose losses lie on the line through these two."""
        offsets = self._scaled - self._scaled[action]
        if tied is not None:
            line = offsets[tied] / np.linalg.norm(offsets[tied])
            offsets = offsets - np.outer(offsets @ line, line)
        return [int(each) for each in np.flatnonzero(np.abs(offsets).max(axis=1) < _TOLERANCE)]

    def _border(self, first: int, second: int) -> Border:
        neighbourhood = self._tied_with(first, second)
        nearby = self.weights(first, second, neighbourhood)
        weights = nearby or self.weights(first, second, range(len(self._loss)))
        return Border(first, second, tuple(neighbourhood), nearby is not None, weights)

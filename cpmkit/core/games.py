"""The geometry of a finite game: which actions can be best, which border on each other, and who can tell them apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import BackendError

_TOLERANCE = 1e-8

# The distributions under which one action is best, or two are together.
Cell = tuple[int, ...]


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
        self.loss, self.signals = loss, signals
        # Adding a constant to a column, or scaling all losses, moves no cell.
        regrets = loss - loss.min(axis=0)
        self.scale = float(regrets.max()) or 1.0
        self._scaled = regrets / self.scale
        distinct = [
            action
            for action in range(len(loss))
            if not (np.abs(self._scaled[:action] - self._scaled[action]).max(axis=1) < _TOLERANCE).any()
        ]
        # For each cell, a distribution that lay in it, and pairs of `beats` that together emptied it.
        self._witnesses: dict[Cell, Floats] = {}
        self._obstacles: dict[Cell, set[tuple[int, int]]] = {}
        self.optimal = [action for (action,) in self.possible((each,) for each in distinct)]
        self.borders = [self._border(*pair) for pair in self.possible(combinations(self.optimal, 2))]

    @property
    def kind(self) -> str:
        """The game's class: trivial, easy, hard or hopeless."""
        if not self.borders:
            return "trivial"
        if any(border.weights is None for border in self.borders):
            return "hopeless"
        return "easy" if all(border.local for border in self.borders) else "hard"

    def possible(self, cells: Iterable[Cell], beats: Sequence[tuple[int, int]] = ()) -> list[Cell]:
        """Return those cells whose one or two actions are best for an open set of distributions.

        Only those distributions count under which the first action of each pair in `beats` loses less than the second.
        """
        winners, losers = np.array(beats, dtype=np.int64).reshape(-1, 2).T
        leads, known = _normalised(self._scaled[losers] - self._scaled[winners]), set(beats)

        def holds(cell: Cell) -> bool:
            # A learner's signs change a few at a time, so the last proof either way seldom needs a new linear program.
            if cell in self._witnesses and (leads @ self._witnesses[cell] > _TOLERANCE).all():
                return True
            if cell in self._obstacles and self._obstacles[cell] <= known:
                return False
            return self._solve(cell, beats, leads)

        return [cell for cell in cells if holds(cell)]

    def weights(self, first: int, second: int, observers: Sequence[int]) -> dict[int, Floats] | None:
        """Return the least weights on these observers' symbols that estimate the difference in loss, or None."""
        stacked = np.vstack([self.signals[each] for each in observers])
        difference = self.loss[first] - self.loss[second]
        weights = np.linalg.lstsq(stacked.T, difference)[0]
        scale = np.abs(difference).max()
        if np.abs(weights @ stacked - difference).max() > _TOLERANCE * scale:
            return None
        parts = np.split(weights, np.cumsum([len(self.signals[each]) for each in observers])[:-1])
        return dict(zip(observers, parts, strict=True))

    def _solve(self, cell: Cell, beats: Sequence[tuple[int, int]], leads: Floats) -> bool:
        """Maximise the margin by which all the cell's strict inequalities hold, and keep the proof of the answer."""
        from scipy.optimize import linprog

        action, outcomes = cell[0], self._scaled.shape[1]
        behind = np.delete(self._scaled, self._tied_with(*cell), axis=0) - self._scaled[action]
        positive = np.vstack([leads, _normalised(behind)])
        equal = np.vstack([np.ones(outcomes), self._scaled[list(cell[1:])] - self._scaled[action]])
        # The last variable is the margin. The others are the probabilities less the margin, which saves a row for each.
        result = linprog(
            np.append(np.zeros(outcomes), -1),
            A_ub=np.column_stack([-positive, 1 - positive.sum(axis=1)]),
            b_ub=np.zeros(len(positive)),
            A_eq=np.column_stack([equal, equal.sum(axis=1)]),
            b_eq=np.eye(len(equal))[0],
            bounds=[(0, None)] * outcomes + [(None, None)],
        )
        if not result.success or result.x is None:
            raise BackendError(f"A linear program on the game's losses failed ({result.message}). Round the losses.")
        if result.x[-1] > _TOLERANCE:
            self._witnesses[cell] = result.x[:-1] + result.x[-1]
            return True
        self._obstacles[cell] = {pair for pair, price in zip(beats, result.ineqlin.marginals, strict=False) if price}
        return False

    def _tied_with(self, action: int, tied: int | None = None) -> list[int]:
        """List the actions whose losses lie on the line through these two."""
        offsets = self._scaled - self._scaled[action]
        if tied is not None:
            line = offsets[tied] / np.linalg.norm(offsets[tied])
            offsets = offsets - np.outer(offsets @ line, line)
        return [int(each) for each in np.flatnonzero(np.abs(offsets).max(axis=1) < _TOLERANCE)]

    def _border(self, first: int, second: int) -> Border:
        neighbourhood = self._tied_with(first, second)
        nearby = self.weights(first, second, neighbourhood)
        weights = nearby or self.weights(first, second, range(len(self.loss)))
        return Border(first, second, tuple(neighbourhood), nearby is not None, weights)


def _normalised(rows: Floats) -> Floats:
    return np.asarray(rows / np.abs(rows).max(axis=1, keepdims=True))

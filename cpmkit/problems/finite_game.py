"""Finite partial monitoring: a loss and a signal for each action and outcome."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, as_floats, as_indices
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Losses
from cpmkit.core.feedback.views import Rows, View
from cpmkit.core.games import Geometry
from cpmkit.core.labels import as_label
from cpmkit.core.limits import check_size
from cpmkit.core.state import State
from cpmkit.problems.top_k import TopK

MAX_ACTIONS = 100
MAX_OUTCOMES = 1_000


class FiniteGame(TopK):
    """Each round the learner picks a row and nature a column. The loss stays hidden, and only the signal is seen.

    An action is `[row]`, and the mean outcomes are nature's probabilities. The game brings its own feedback and
    outcomes. An observation marks the symbol that was seen among the row's symbols: `encode` builds it.

    Args:
        loss: A matrix of actions by outcomes.
        signals: A matrix of the same shape, of any symbols.

    Examples:
        >>> apple_tasting = FiniteGame([[1, 0], [0, 1]], [["sold", "sold"], ["rotten", "fine"]])
        >>> apple_tasting.encode([1], "fine").tolist()
        [0.0, 1.0]
    """

    def __init__(self, loss: ArrayLike, signals: Sequence[Sequence[Label]]) -> None:
        self.loss = self.payoffs = as_floats(loss, "loss", shape=(None, None)).copy()
        self.loss.flags.writeable = False
        rows, columns = self.loss.shape
        if not self.loss.size:
            raise InputError("loss is empty. Give one row per action and one column per outcome.")
        check_size(rows, MAX_ACTIONS, "actions in a finite game", "Merge similar actions.")
        check_size(columns, MAX_OUTCOMES, "outcomes in a finite game", "Merge similar outcomes.")
        try:
            self.signals = [_as_symbols(row) for row in signals]
            self.symbols = [list(dict.fromkeys(row)) for row in self.signals]
        except TypeError as error:
            raise InputError(f"signals must be a matrix of strings or numbers ({error}).") from None
        if [len(row) for row in self.signals] != [columns] * rows:
            raise InputError(f"signals must have the shape of loss: {rows} rows of {columns} symbols.")
        super().__init__(rows, 1)
        self._indicators = [
            np.array([[shown == symbol for shown in row] for symbol in symbols], dtype=np.float64)
            for row, symbols in zip(self.signals, self.symbols, strict=True)
        ]
        self.feedback = _Signals(self._indicators)
        self.outcomes = Losses(0, 1)
        self.lipschitz = float(np.linalg.norm(self.loss, axis=1).max())

    def encode(self, action: Iterable[int] | int, symbol: Label) -> Floats:
        """Return the observation to `tell` when this action showed this symbol."""
        rows = as_indices([action] if isinstance(action, Integral) else action, self.dim, "action")
        if len(rows) != 1:
            raise InputError(f"An action of a finite game is one row, not {rows.tolist()}.")
        symbols = self.symbols[rows[0]]
        if as_label(symbol) not in symbols:
            raise FeedbackError(f"Action {rows[0]} never shows {symbol!r}. Its symbols are {symbols}.")
        return np.array([each == as_label(symbol) for each in symbols], dtype=np.float64)

    @cached_property
    def geometry(self) -> Geometry:
        """Its cells and their borders."""
        return Geometry(self.loss, self._indicators)

    @cached_property
    def never_best(self) -> Indices:  # type: ignore[override]
        """The actions that are never needed and whose loss no signal shows, which must not make the game hopeless."""
        optimal, everyone = self.geometry.optimal, range(self.dim)
        hidden = [
            row for row in everyone if row not in optimal and self.geometry.weights(row, optimal[0], everyone) is None
        ]
        return np.array(hidden, dtype=np.int64) if hidden else NO_INDICES

    def to_state(self) -> State:
        return {"loss": self.loss, "signals": self.signals}

    def __repr__(self) -> str:
        return f"<FiniteGame: {self.dim} actions, {self.outcome_dim} outcomes>"


def classify_game(game: FiniteGame) -> str:
    """Return "trivial" (no regret), "easy" (√T), "hard" (T^(2/3)) or "hopeless" (linear).

    Examples:
        >>> classify_game(FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]]))
        'hard'
    """
    if not isinstance(game, FiniteGame):
        raise InputError(f"classify_game takes a FiniteGame(loss, signals), not a {type(game).__name__}.")
    return game.geometry.kind


def _as_symbols(row: Iterable[Label]) -> list[Label]:
    if isinstance(row, set | frozenset):
        raise InputError("A row of signals is a set, which has no order. Give a list with one symbol per outcome.")
    symbols = [as_label(symbol) for symbol in row]
    if any(symbol != symbol for symbol in symbols):  # noqa: PLR0124
        raise InputError('signals holds NaN, which equals nothing, not even itself. Write "" where nothing is seen.')
    return symbols


class _Symbols(Rows):
    """One row per symbol, marking the outcomes that show it. Exactly one symbol is seen."""

    __slots__ = ()

    def fault(self, values: Floats) -> str | None:
        shares = values.tolist()
        if min(shares) < 0 or abs(sum(shares) - 1) > 1e-9:
            return f"{shares} does not mark one symbol, as the game's encode(action, symbol) does"
        return None


class _Signals(Feedback):
    def __init__(self, indicators: list[Floats]) -> None:
        self._views, self._pattern = [], tuple(matrix.tobytes() for matrix in indicators)
        for matrix in indicators:
            symbols, outcomes = np.nonzero(matrix)
            starts = np.searchsorted(symbols, np.arange(len(matrix) + 1))
            self._views.append(_Symbols(np.ones(len(outcomes)), np.ascontiguousarray(outcomes), starts))

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return self._views[int(action[0])]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signals) and self._pattern == other._pattern

    def __hash__(self) -> int:
        return hash(self._pattern)

    def __repr__(self) -> str:
        return "The game's signals"

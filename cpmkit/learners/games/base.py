"""The base of the learners for finite games: how often each action has shown each symbol."""

from typing import Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Seed, as_option
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.games import Geometry
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.state import Format
from cpmkit.learners.stochastic.base import StochasticLearner


class GameLearner(StochasticLearner):
    """Counts the symbols of a `FiniteGame`, which are numbered action after action.

    Each row of `_weights` turns the symbols' frequencies into a border's first action's loss less its second's.
    """

    _format = Format("game learner", {"symbols": "_symbols", "waiting": "_waiting"})
    takes = frozenset[str]()

    def __init__(self, oracle: OracleSpec, *, seed: Seed, horizon: int | None, tuning: str) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        self._paper = self.tuning == "paper"
        geometry = getattr(oracle.problem, "geometry", None)
        if not isinstance(geometry, Geometry):
            raise IncompatibleError(f"{self.name} plays a FiniteGame, not {oracle.problem!r}. Use Thompson or GCB.")
        oracle.observer_set()  # Refuses a hopeless game.
        self._geometry = geometry
        self._sides = np.array([(each.first, each.second) for each in geometry.borders], np.int64).reshape(-1, 2).T
        sizes = [len(each) for each in geometry.signals]
        self._starts = np.cumsum([0, *sizes])
        self._owner = np.repeat(np.arange(oracle.dim), sizes)
        self._weights = np.zeros((len(geometry.borders), len(self._owner)))
        for row, border in zip(self._weights, geometry.borders, strict=True):
            for action, weights in (border.weights or {}).items():
                row[self._starts[action] : self._starts[action + 1]] = weights
        self._symbols, self._waiting = np.zeros(len(self._owner)), np.zeros(oracle.dim)

    def _plays(self) -> Floats:
        """Return how many symbols each action has shown."""
        return np.add.reduceat(self._symbols, self._starts[:-1])

    def _norms_of(self, weights: Floats) -> Floats:
        """Return, for each row of weights, the size of each action's part. It is zero where that is not needed."""
        high, low = (each.reduceat(weights, self._starts[:-1], axis=1) for each in (np.maximum, np.minimum))
        # Only the spread of an observer's weights makes noise, but the papers take their size.
        norms: Floats = np.maximum(high, -low) if self._paper else (high - low) / 2
        norms[norms < 1e-9 * self._geometry.scale] = 0
        return norms

    def _update(self, report: Report) -> None:
        super()._update(report)
        action = report.decision.action[0]
        start, end = self._starts[action : action + 2]
        # An observation with a missing value may not show which symbol came.
        if report.seen.size == end - start:
            self._symbols[start:end] += report.values

    def _opened(self, decision: Decision) -> None:
        super()._opened(decision)
        self._waiting[decision.action] += 1

    def _closed(self, decision: Decision) -> None:
        self._waiting[decision.action] -= 1

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        for action, old in enumerate(source.tolist()):
            if old >= 0 and np.array_equal(self._geometry.signals[action], previous._geometry.signals[old]):
                self._symbols[self._owner == action] = previous._symbols[previous._owner == old]

"""BALATON: elimination for easy finite games."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask, Seed
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.state import Format, State
from cpmkit.learners.games.base import GameLearner

# The paper's p, by which the chance of an error is spread over the sweeps. Any number above 1 will do.
_POWER = 1.1
# Without a horizon, it is taken to be the next power of this.
_GUESS = 4


class _Field(NamedTuple):
    """The actions still alive; and each pair of cells still alive, with its estimator and its observers' sizes."""

    alive: Mask
    pairs: Indices
    weights: Floats
    norms: Floats


class Balaton(GameLearner):
    """Play every action that is still alive in turn, and drop those that a clear difference in loss rules out.

    For a `FiniteGame` that is locally observable, which `classify_game` calls easy. Regret grows like √T, up to
    logarithms. Bartók, Pál and Szepesvári, COLT 2011.

    Args:
        oracle: From `make_oracle(FiniteGame(...))`.
        seed: Makes the run repeatable. It only breaks ties.
        horizon: The number of rounds, which sets the chance of dropping the best action. `tuning="paper"` needs it.
            Without it, all actions are judged afresh whenever the rounds have quadrupled.
        tuning: `"paper"` has the published stopping rule, with one width for all pairs. The default gives each pair
            its own, and asks only for the sign of the difference.

    Examples:
        >>> import cpmkit as ck
        >>> learner = Balaton(ck.make_oracle(ck.FiniteGame([[1, 0], [0, 1]], [["a", "a"], ["a", "b"]])), seed=0)
        >>> run = ck.simulate(learner, ck.Categorical([0.2, 0.8]), 500, seed=0)
        >>> learner.ask().items
        [0]
    """

    _format = Format("Balaton", {"beats": "_beats", "lower": "_lower", "upper": "_upper", "planned": "_planned"})
    pure_choice = True

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None, tuning: str = "default"
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)
        if blind := next((each for each in self._geometry.borders if not each.local), None):
            raise IncompatibleError(
                f"{self.name} needs a locally observable game, but only a worse action shows whether action "
                f"{blind.first} or {blind.second} is better. Use CBP, which plays hard games too."
            )
        if self._paper and horizon is None:
            raise InputError(
                f'{self.name}\'s tuning="paper" sets its confidence from the number of rounds. '
                "Pass horizon=, or use the default tuning, which needs none."
            )
        self._planned = self.horizon or _GUESS
        # The winner and the loser of each decided pair, and for all pairs the bounds on the size of their difference.
        self._beats: list[tuple[int, int]] = []
        self._lower, self._upper = np.zeros((oracle.dim,) * 2), np.full((oracle.dim,) * 2, np.finfo(float).max)
        self._field = self._cut()

    def _choose(self, exclude: Indices) -> Indices:
        asked = np.where(self._field.alive, self._plays() + self._waiting, np.inf)
        asked[exclude] = np.inf
        if asked.min() == np.inf:
            return self._believed_best(exclude)
        behind: Indices = np.flatnonzero(asked == asked.min())
        return behind[[self.rng.integers(len(behind))]] if len(behind) > 1 else behind

    def _update(self, report: Report) -> None:
        super()._update(report)
        if report.round > self._planned and not self._paper:
            self._planned, self._beats = _GUESS * report.round, []
            self._field = self._cut()
        while len(self._field.pairs) and (verdict := self._verdict(int(report.decision.action[0]))):
            self._beats.append(verdict)
            self._field = self._cut()

    def _verdict(self, played: int) -> tuple[int, int] | None:
        """Return the winner and the loser of the most clearly decided pair, if there is one."""
        _, pairs, weights, norms = self._field
        plays = np.maximum(self._plays(), 1e-30)
        differences = weights @ (self._symbols / plays[self._owner])
        log_confidence = math.log(self._planned * self.oracle.dim**3) / 2
        if self._paper:
            sweeps = np.where(norms > 0, plays, np.inf).min(axis=1)
            clarity = self._published_test(np.abs(differences), sweeps, sweeps == plays[played], log_confidence)
        else:
            # Hoeffding's inequality.
            clarity = np.abs(differences) / np.sqrt(2 * log_confidence * (norms**2 @ (1 / plays)))
        clearest = int(clarity.argmax())
        first, second = pairs[clearest].tolist()
        if clarity[clearest] < 1:
            return None
        return (second, first) if differences[clearest] > 0 else (first, second)

    def _published_test(self, sizes: Floats, sweeps: Floats, completed: Mask, log_confidence: float) -> Floats:
        """Narrow the bounds of the pairs that have completed a sweep. A pair is decided once 1.5 LB ≥ 0.5 UB."""
        counted = np.maximum(sweeps, 1)
        logs = np.log(3 * _POWER * counted**_POWER / (_POWER - 1)) + log_confidence
        deviation, reach = math.sqrt(2 * (self._weights**2).sum()), np.abs(self._weights).sum()
        widths = np.where(completed, deviation * np.sqrt(2 * logs / counted) + reach * logs / (3 * counted), np.inf)
        places = tuple(self._field.pairs.T)
        self._lower[places] = np.maximum(self._lower[places], sizes - widths)
        self._upper[places] = np.minimum(self._upper[places], sizes + widths)
        return np.asarray(3 * self._lower[places] / self._upper[places])

    def _cut(self) -> _Field:
        """Cut the cells by the refuted half-spaces, and join each pair that is left by a path of neighbours."""
        from scipy.sparse.csgraph import shortest_path

        geometry, dim = self._geometry, self.oracle.dim
        cells = [each for (each,) in geometry.possible(((each,) for each in geometry.optimal), self._beats)]
        among = [pair for pair in map(tuple, self._sides.T.tolist()) if set(pair) <= set(cells)]
        contested = set(geometry.possible(among, self._beats))
        alive, linked, steps = np.zeros(dim, dtype=bool), np.zeros((dim, dim)), {}
        alive[cells] = True
        for border, weights in zip(geometry.borders, self._weights, strict=True):
            if (border.first, border.second) in contested:
                # Duplicate and degenerate actions stay, for their signals.
                alive[list(border.neighbourhood)] = True
                linked[border.first, border.second] = 1
                steps[border.first, border.second], steps[border.second, border.first] = weights, -weights
        before = shortest_path(linked, directed=False, return_predecessors=True)[1]
        pairs = [pair for pair in combinations(cells, 2) if before[pair] >= 0]
        estimators = np.zeros((len(pairs), len(self._owner)))
        for row, (first, second) in enumerate(pairs):
            node = second
            while node != first:
                estimators[row] += steps[before[first, node], node]
                node = before[first, node]
        return _Field(alive, np.array(pairs, dtype=np.int64).reshape(-1, 2), estimators, self._norms_of(estimators))

    def restore(self, state: State) -> None:
        super().restore(state)
        self._field = self._cut()

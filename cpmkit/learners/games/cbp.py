"""Confidence Bound Partial monitoring, for finite games."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask, Seed
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.games.base import GameLearner

# Below 1, an early wrong sign is so likely, and stands so long, that regret on an easy game outgrows √T.
_ALPHA = 1.01
# The share of the paper's budget for observers that are known not to be best.
_BUDGET = {"paper": 1.0, "default": 0.25}
_MOST_REMEMBERED = 4096
_UNSEEN = 1e-30


class CBP(GameLearner):
    """Rule out actions once a neighbour is surely better, and among the rest play the least known.

    For a `FiniteGame`. Regret grows like √T on easy games and T^(2/3) on hard ones, up to logarithms.
    Bartók, Zolghadr and Szepesvári, ICML 2012.

    Args:
        oracle: From `make_oracle(FiniteGame(...))`.
        seed: Makes the run repeatable.
        horizon: Not needed.
        tuning: `"paper"` is the published rule with α = 1.01. The default has tighter widths, pays for
            information less often, and breaks ties towards the leader.

    Examples:
        >>> import cpmkit as ck
        >>> learner = CBP(ck.make_oracle(ck.FiniteGame([[1, 0], [0, 1]], [["a", "a"], ["a", "b"]])), seed=0)
        >>> run = ck.simulate(learner, ck.Categorical([0.2, 0.8]), 500, seed=0)
        >>> learner.recommend()
        [0]
    """

    pure_choice = True

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None, tuning: str = "default"
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)
        self._norms = self._norms_of(self._weights)
        self._need = self._norms.max(axis=0, initial=0)
        # Weights are in the user's units of loss, and the rule for rare observers is not.
        self._budget = _BUDGET[self.tuning] * np.cbrt(_ALPHA * (self._need / self._geometry.scale) ** 2)
        self._survivors: dict[bytes, tuple[Mask, Mask]] = {}

    def _choose(self, exclude: Indices) -> Indices:
        asked, rounds = self._plays() + self._waiting, self.rounds + 1
        differences, widths = self._estimates(rounds)
        plausible, observers = self._still_plausible(np.sign(differences) * (np.abs(differences) >= widths))
        rare = asked <= self._budget * math.cbrt(rounds**2 * math.log(rounds))
        allowed = plausible | (observers & rare) | ((asked == 0) & (self._need > 0))
        allowed[exclude] = False
        if not allowed.any():
            return self._believed_best(exclude)
        priority = np.where(allowed, self._need**2 / np.maximum(asked, 1e-9), -1)
        tied: Indices = (priority >= (1 - 1e-9) * priority.max()).nonzero()[0]
        if len(tied) > 1 and not self._paper:
            losers = np.where(differences > 0, *self._sides)
            defeats = np.bincount(losers, minlength=self.oracle.dim)[tied]
            tied = tied[defeats == defeats.min()]
        return tied[[self.rng.integers(len(tied))]] if len(tied) > 1 else tied

    def _estimates(self, rounds: int) -> tuple[Floats, Floats]:
        """Return, for each border, its first action's estimated loss less its second's, and the confidence width."""
        # An unplayed action then has frequencies that sum to 1, and a vast width.
        symbols = self._symbols + _UNSEEN
        counts = np.add.reduceat(symbols, self._starts[:-1])
        squares = _ALPHA * math.log(max(rounds, 2)) / counts
        widths = self._norms @ np.sqrt(squares) if self._paper else np.sqrt(self._norms**2 @ squares)
        return self._weights @ (symbols / counts[self._owner]), widths

    def _still_plausible(self, signs: Floats) -> tuple[Mask, Mask]:
        """Return the actions that may yet be best, with their neighbourhoods; and the observers of their borders.

        A border's sign is 1 if its first action surely loses more, -1 if its second does, and otherwise 0.
        """
        key = signs.astype(np.int8).tobytes()
        if key not in self._survivors:
            if len(self._survivors) >= _MOST_REMEMBERED:
                self._survivors.clear()
            self._survivors[key] = self._cut(signs)
        return self._survivors[key]

    def _cut(self, signs: Floats) -> tuple[Mask, Mask]:
        geometry = self._geometry
        pairs = [
            (border.second, border.first) if sign > 0 else (border.first, border.second)
            for border, sign in zip(geometry.borders, signs, strict=True)
            if sign
        ]
        plausible, observers = np.zeros((2, self.oracle.dim), dtype=bool)
        plausible[[each for (each,) in geometry.possible(((each,) for each in geometry.optimal), pairs)]] = True
        if not plausible.any():
            # The signs contradict each other, so one of them is wrong and none can be relied on.
            return self._cut(np.zeros_like(signs))
        undecided = self._sides.T[(signs == 0) & plausible[self._sides].all(axis=0)]
        contested = set(geometry.possible(map(tuple, undecided.tolist()), pairs))
        for border, norms in zip(geometry.borders, self._norms, strict=True):
            if (border.first, border.second) in contested:
                plausible[list(border.neighbourhood)] = True
                observers |= norms > 0
        return plausible, observers

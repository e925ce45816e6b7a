"""A seeded world for a learner to play in."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.decision import Decision
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.testing import _brute as brute


class SeededWorld:
    """Fixed means, far apart. A round's outcomes depend on its number alone, so that two learners meet the same."""

    def __init__(self, oracle: OracleSpec, seed: int = 0) -> None:
        assert oracle.outcomes is not None
        self._problem, self._sign, self._seed = oracle.problem, oracle.outcomes.sign, seed
        self._low, self._high = oracle.outcomes.bounds(oracle.outcome_dim)
        self.is_game = hasattr(oracle.problem, "encode")
        shares = np.random.default_rng(seed).permutation(np.linspace(0.1, 0.9, oracle.outcome_dim))
        self._shares = shares / shares.sum() if self.is_game else shares
        self._means = self._low + (self._high - self._low) * self._shares

    def observation(self, decision: Decision) -> Floats:
        """Return what the decision sees."""
        rng = np.random.default_rng([self._seed, decision.id])
        high = rng.multinomial(1, self._shares) if self.is_game else rng.random(len(self._shares)) < self._shares
        return decision.view.apply(np.where(high, self._high, self._low))

    def play(self, learner: Learner, rounds: int, *, exclude: Iterable[Label] = ()) -> list[Decision]:
        """Ask and tell, round after round."""
        decisions = []
        for _ in range(rounds):
            decisions.append(learner.ask(exclude=exclude))
            learner.tell(decisions[-1], self.observation(decisions[-1]))
        return decisions

    def future(self, learner: Learner, rounds: int) -> list[Any]:
        """Tell the open decisions and play on. Returns all that a user would see of the learner."""
        waiting = learner.pending()
        for decision in waiting:
            learner.tell(decision.id, self.observation(decision))
        decisions = [*waiting, *self.play(learner, rounds)]
        return [*((each.id, each.items, each.probes) for each in decisions), learner.recommend()]

    def regret(self, actions: Iterable[Indices]) -> float:
        """Return the mean regret of these actions."""
        best = min(map(self._loss, brute.actions_within(self._problem)))
        return float(np.mean([self._loss(action) for action in actions]) - best)

    def _loss(self, action: Indices) -> float:
        return self._sign * self._problem.value(action, self._means)

"""The baselines of the demos: what people do without a library."""

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Seed
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.feedback.views import View
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec


class RandomPlay(Learner):
    """The naive baseline: each round, the action that would be best if outcomes were uniform on their range."""

    _honours = frozenset({"problem"})

    def _choose(self, exclude: Indices) -> Choice:
        guess = self.low + (self.high - self.low) * self.rng.random(self.oracle.dim)
        return Choice(self._solve(self.sign * guess, self._situation_of(exclude)), silent=True)

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        """Learn nothing."""

    def _believed_best(self, exclude: Indices) -> Indices:
        return self._solve(self.sign * self._untied((self.low + self.high) / 2), self._situation_of(exclude))


class OptimisticMeans(Learner):
    """Greedy on running means, each of which starts with one imagined outcome at the best end of its range.

    It probes the chosen elements that it has seen least, and gives each an equal share of their sum.
    """

    _honours = frozenset({"problem"})

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None) -> None:
        super().__init__(oracle, seed=seed)
        self._totals, self._counts = np.array(self.low if self.sign > 0 else self.high), np.ones(oracle.dim)

    def _choose(self, exclude: Indices) -> Choice:
        action, size = self._believed_best(exclude), self._traits.probe_size
        if not size:
            return Choice(action)
        # At random among equals, or the same elements would always share a sum.
        rarest = np.argsort(self._counts[action] + self.rng.random(len(action)))[:size]
        return Choice(action, np.sort(action[rarest]))

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        for (elements, _), value in zip(seen.rows(), values, strict=True):
            self._totals[elements] += value / len(elements)
            self._counts[elements] += 1

    def _believed_best(self, exclude: Indices) -> Indices:
        means = np.clip(self._untied(self._totals / self._counts), self.low, None)
        return self._solve(self.sign * means, self._situation_of(exclude))

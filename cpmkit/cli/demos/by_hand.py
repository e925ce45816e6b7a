"""The baselines of the demos: what people do without a library."""

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Seed
from cpmkit.core.decision import Choice
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.situation import Situation
from cpmkit.learners.guessing import GuessingLearner


class RandomPlay(GuessingLearner):
    """The naive baseline: each round, the action that would be best if outcomes were uniform on their range."""

    def _guess(self, situation: Situation) -> Floats:
        return self.low + (self.high - self.low) * self.rng.random(self.oracle.dim)

    def _probe(self, action: Indices, guess: Floats, situation: Situation) -> Choice:
        return Choice(action, silent=True)

    def _believed_means(self, situation: Situation) -> Floats:
        return self._untied((self.low + self.high) / 2)

    def _update(self, report: Report) -> None:
        """Learn nothing."""


class OptimisticMeans(GuessingLearner):
    """Greedy on running means, each of which starts with one imagined outcome at the best end of its range.

    It probes the chosen elements that it has seen least, and gives each an equal share of their sum. With a `rate`,
    the means are moving averages, which give a new value at least that weight.
    """

    def __init__(self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None, rate: float = 0.0) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        self._means, self._counts = np.array(self.low if self.sign > 0 else self.high), np.ones(oracle.dim)
        self.rate = rate

    def _believed_means(self, situation: Situation) -> Floats:
        return np.clip(self._untied(self._means), self.low, None)

    _guess = _believed_means

    def _probe_order(self, action: Indices) -> Indices:
        # At random among equals, or the same elements would always share a sum.
        return np.argsort(self._counts[action] + self.rng.random(len(action)))

    def _update(self, report: Report) -> None:
        _, elements, starts = report.seen.compressed()
        sizes = np.diff(starts)
        self._counts[elements] += 1
        steps = np.maximum(1 / self._counts[elements], self.rate)
        self._means[elements] += steps * ((report.values / sizes).repeat(sizes) - self._means[elements])

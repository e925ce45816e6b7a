"""Greedy play on running averages: the baseline."""

from collections.abc import Iterable

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, assume
from cpmkit.core.arrays import Floats, Indices, Seed, as_within
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Rule
from cpmkit.core.situation import Situation
from cpmkit.learners.guessing import GuessingLearner
from cpmkit.learners.stochastic.base import StochasticLearner


class Greedy(StochasticLearner, GuessingLearner):
    """Play the action that is best for each element's average so far. An unseen element counts as the best possible.

    It is the baseline that a learner should beat: it has no guarantee, and bad luck can hide the best action for good.
    Where feedback shows sums, a regression takes the averages' place. A probe takes the least seen elements.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: Not needed.
        optimism: Each average starts with this many values at the best end of its range.
        epsilon: The share of rounds that play the best action for random means.
        half_life: Makes it a moving average: a value counts half after this many rounds.
        rules: Promises to keep over many rounds: `Budget`, `Quota`, `Switching` and `Baseline`.

    Examples:
        >>> import cpmkit as ck
        >>> learner = Greedy(ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Rewards()), optimism=2, seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.4]), 300, seed=0)
        >>> learner.recommend()
        ['b']
    """

    takes = GuessingLearner.takes | {"counts", "sums", "clicks"}
    pure_choice = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        optimism: float = 0.0,
        epsilon: float = 0.0,
        half_life: float | None = None,
        rules: Iterable[Rule] | None = None,
    ) -> None:
        self.optimism = as_within(optimism, 1e12, "optimism must be a number of at least 0")
        self.epsilon = as_within(epsilon, 1, "epsilon must be a share between 0 and 1")
        self.half_life = half_life
        super().__init__(oracle, seed=seed, horizon=horizon)
        if self.traits.observers_only:
            raise IncompatibleError(
                f"{self.name} never plays the observers, so {oracle.feedback!r} would show it nothing. Use PEGE."
            )
        self._best_possible = self.low if self.sign > 0 else self.high
        self._adopt_rules(rules)

    def _assumptions(self) -> Assumptions:
        return assume(self.oracle, half_life=self.half_life)

    def _guess(self, situation: Situation) -> Floats:
        if self.epsilon and self.rng.random() < self.epsilon:
            return self.rng.uniform(self.low, self.high)
        return self._untied(
            self._solvable(self._averages(), self.belief.running() if self.belief.evidence.has_sums else None), self.rng
        )

    def _probe_order(self, action: Indices) -> Indices:
        return np.lexsort((self.rng.random(len(action)), self.belief.exposure[action]))

    def _averages(self) -> Floats:
        belief = self.belief
        means, counts = belief.tally["average"], belief.tally["count"]
        if belief.evidence.has_sums:
            means, counts = belief.running().mean, belief.exposure
        share = np.divide(counts, counts + self.optimism, out=np.zeros(len(counts)), where=counts > 0)
        return np.asarray(share * means + (1 - share) * self._best_possible)

    def _prepare(self, situation: Situation) -> None:
        if self.belief.evidence.has_sums or self._caution is not None:
            self._fit(situation)

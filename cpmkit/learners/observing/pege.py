"""Phased Exploration with Greedy Exploitation."""

import math

from cpmkit.core.arrays import Indices, Seed
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.observing.base import ObservingLearner


class PEGE(ObservingLearner):
    """In phase b, play each observer once and then the best known action ⌈√b⌉ times.

    For the same games as `GCB`, on a fixed schedule, and with no need of a second best. Chaudhuri and Tewari, 2016.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: Not needed.
        tuning: `"paper"` is the schedule above. The default multiplies each exploitation's length by the number of
            observers, so that a large observer set does not take up nearly every round.

    Examples:
        >>> import cpmkit as ck
        >>> learner = PEGE(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Losses()), seed=0)
        >>> run = ck.simulate(learner, ck.Bernoulli([0.6, 0.1, 0.8]), 500, seed=0)
        >>> learner.recommend()
        [1]
    """

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None, tuning: str = "default"
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)

    def _next_pass(self, unplayable: Indices) -> int:
        stretch = 1 if self.tuning == "paper" else len(self._observers.observers)
        return self._pass_ended + stretch * math.ceil(math.sqrt(self.passes))

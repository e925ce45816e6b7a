"""ESCB: optimism about a whole action at once."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Seed
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.models import FullInformation, SemiBandit
from cpmkit.core.open_decisions import with_awaited
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.learners.listing import as_table
from cpmkit.learners.stochastic.listed import ListedLearner


class ESCB(ListedLearner):
    """Play the action whose average is best after one bonus, the root of its elements' summed squared bonuses.

    That is smaller than `CombUCB`'s sum of bonuses, and is safe only where the elements' outcomes are independent.
    Needs semi-bandit feedback or full information, and a linear payoff. An open decision counts as an observation to
    come. Combes, Talebi, Proutiere and Lelarge, NeurIPS 2015.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable. It only breaks ties.
        horizon: Not needed.
        tuning: `"paper"` is ESCB-2: see every element once, then allow √(f/2 Σ 1/n) of the range, with
            f = ln t + 4m ln ln t. The default allows √(2 ln t) standard errors at the noise that the data show.
        max_actions: Up to this many actions, all are scored.
        pool: Beyond that, how many are, from `k_best`. Left out, it is 20, with a warning.

    Examples:
        >>> import cpmkit as ck
        >>> learner = ESCB(ck.make_oracle(ck.TopK(["a", "b", "c", "d"], 2), outcomes=ck.Rewards()), seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.3, 0.9]), 300, seed=0)
        >>> learner.recommend(), learner.exact
        (['b', 'd'], True)
    """

    _format = Format("ESCB", {}, lambda state: with_awaited(state, state["waiting"]))
    takes = frozenset({"counts", "objective"})
    pure_choice = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        max_actions: int = 10_000,
        pool: int | None = None,
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning, max_actions=max_actions, pool=pool)
        self._require(SemiBandit, FullInformation, instead="IDS or Thompson")
        self._actions = self._listed()
        self._table = as_table(self._actions, oracle.dim)
        self._settle(bool(self._actions))

    def _choose(self, exclude: Indices) -> Indices:
        means, squares = self._published() if self.tuning == "paper" else self._adaptive()
        losses = self.sign * self._untied(means, self.rng)
        count = self.belief.tally["count"] + (self.low == self.high)
        if not count.all():
            # One unseen element outweighs a whole action of others, so each is seen once before anything else counts.
            lure = 4 * self.oracle.max_size * (np.abs(losses).max() + math.sqrt(squares.max()))
            losses[count == 0] = -lure / (1 + self.open_decisions.awaited[count == 0])
        actions = self._actions or self._pooled(losses, squares, exclude)
        table = self._table if self.exact else as_table(actions, self.oracle.dim)
        index = table @ losses - np.sqrt(table @ squares)
        if self.oracle.has_objective:
            index += [self.oracle.objective(each) for each in actions]
        if len(exclude):
            index[table[:, exclude].any(axis=1)] = np.inf
        return actions[int(index.argmin())].copy()

    def _published(self) -> tuple[Floats, Floats]:
        """Return each element's mean, and its term in the square of the bonus."""
        log = math.log(max(self.rounds + 1, 3))
        frequency = log + 4 * self.oracle.max_size * math.log(log)
        expected = np.maximum(self.belief.tally["count"] + self.open_decisions.awaited, 1)
        return np.where(self.low == self.high, self.low, self.belief.tally["average"]), frequency / 2 * (
            self.high - self.low
        ) ** 2 / expected

    def _adaptive(self) -> tuple[Floats, Floats]:
        table = self.belief.running().table
        mean, noise = table["mean"] - self.sign * table["recovery"], table["noise"] + table["wild_noise"]
        sd = np.sqrt(table["lasting"] + table["passing"] + table["wild_variance"])
        awaited = self.open_decisions.awaited
        return mean, 2 * math.log(self.rounds + 3) * sd**2 / (1 + awaited * sd**2 / (noise + 1e-300))

    def _pooled(self, losses: Floats, squares: Floats, exclude: Indices) -> list[Indices]:
        """Rank by the index's tangent at a good action. It is a linear function that never promises less."""
        assert self.pool is not None
        good = self._ranked(losses - np.sqrt(squares / max(self.oracle.max_size, 1)), 1, exclude)
        bonus = math.sqrt(squares[good[0]].sum() or squares.max()) or 1.0
        return good + self._ranked(losses - squares / (2 * bonus), self.pool - 1, exclude)

    def _prepare(self, situation: Situation) -> None:
        if self.tuning == "default":
            self._fit(situation)

    def _closed(self, decision: Decision) -> None:
        self.open_decisions.await_at_most(self.belief.tally["count"] + 1)

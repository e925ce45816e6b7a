"""CombUCB: optimism for semi-bandit feedback."""

import math
from collections.abc import Iterable

import numpy as np

from cpmkit.core.arrays import Floats, Mask, Seed, as_option
from cpmkit.core.context import Context
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.explanation import Bases
from cpmkit.core.feedback.clicks import Cascade, PositionBias
from cpmkit.core.feedback.models import FullInformation, SemiBandit
from cpmkit.core.open_decisions import with_awaited
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Rule
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.learners.guessing import GuessingLearner
from cpmkit.learners.stochastic.base import StochasticLearner


class CombUCB(StochasticLearner, GuessingLearner):
    """Play the action that looks best when every element gets the benefit of the doubt.

    Needs semi-bandit feedback, full information or clicks. One oracle call a round. On `TopK(n, 1)` it is
    the classic UCB. An open decision counts as an observation to come, so a burst of asks spreads its choices.

    Kveton, Wen, Ashkan and Szepesvári, AISTATS 2015. Under `Cascade`, the published tuning is their CascadeUCB1.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable. It only breaks ties.
        horizon: Not needed.
        tuning: `"paper"` is CombUCB1: see every element once, then allow √(1.5 ln t / n) of its range. Its regret is
            O(d m ln T / gap). The default allows √(ln t) standard errors at the noise that the data show.
        rules: Promises to keep over many rounds: `Budget`, `Quota`, `Switching` and `Baseline`.

    Examples:
        >>> import cpmkit as ck
        >>> learner = CombUCB(ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Rewards()), seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.4]), 300, seed=0)
        >>> learner.recommend()
        ['b']
    """

    _format = Format("CombUCB", {}, lambda state: with_awaited(state, state["waiting"]))
    takes = frozenset({"include", "problem", "costs", "context", "counts", "clicks", "objective", "volumes", "played"})
    pure_choice = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        rules: Iterable[Rule] | None = None,
    ) -> None:
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        super().__init__(oracle, seed=seed, horizon=horizon)
        self._require(SemiBandit, FullInformation, Cascade, PositionBias, instead="Thompson")
        self._bases = Bases(oracle)
        if self.tuning == "paper" and self.traits.shows != "clicks":
            self._require_negative_weights('CombUCB with tuning="paper" gives', "Or use the default tuning.")
        self._least_loss = self.low if self.sign > 0 else -self.high
        self._adopt_rules(rules)

    def _guess(self, situation: Situation) -> Floats:
        losses = self._published_index() if self.tuning == "paper" else self._adaptive_index(situation)
        if self._nonnegative and self.traits.shows == "clicks":
            # A chance of failure is never below zero, as in CombCascade.
            losses = np.maximum(losses, 0.0)
        return self._untied(self.sign * losses, self.rng)

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        if self.tuning == "default":
            return super()._known_now(situation)
        untried = self.belief.untried()
        return self.belief.tally["average"] + (0.0 if untried is None or self._has_basis() else np.nan), untried

    def _prepare(self, situation: Situation) -> None:
        if self.tuning == "default" or self._caution is not None:
            self._fit(situation)

    def _check_context(self, context: Context) -> None:
        if self.tuning == "paper":
            raise IncompatibleError('CombUCB\'s tuning="paper" has no contexts. Use the default tuning.')
        super()._check_context(context)

    def _published_index(self) -> Floats:
        count, average, awaited = self.belief.tally["count"], self.belief.tally["average"], self.open_decisions.awaited
        expected = np.maximum(count + awaited, 1.0)
        radius = self.belief.assumed.width * np.sqrt(1.5 * math.log(max(self.rounds, 1)) / expected)
        losses: Floats = self.sign * average - radius
        if not count.all():
            known = self.low == self.high
            losses[known], count = self._least_loss[known], count + known
            # One unseen element outweighs a whole action of others, so each is seen once before anything else counts.
            lure = 2 * self.oracle.max_size * (np.abs(losses).max() + self.belief.assumed.width.max())
            losses[count == 0] = -lure / (1.0 + awaited[count == 0])
        return losses

    def _adaptive_index(self, situation: Situation) -> Floats:
        table, awaited = self.belief.running(situation.context).table, self.open_decisions.awaited
        mean, noise = table["mean"] - self.sign * table["recovery"], table["noise"] + table["wild_noise"]
        sd = np.sqrt(table["lasting"] + table["passing"] + table["wild_variance"])
        sd /= np.sqrt(1.0 + awaited * sd**2 / (noise + 1e-300))
        losses: Floats = self.sign * mean - math.sqrt(math.log(self.rounds + 3)) * sd
        untried = self.belief.tally["count"] + awaited == 0
        np.minimum(losses, self._least_loss, out=losses, where=untried)
        if self._strict:
            return np.maximum(losses, self._least_loss)
        return np.maximum(losses, 0.0) if self._nonnegative else losses

    def _closed(self, decision: Decision) -> None:
        self.open_decisions.await_at_most(self.belief.tally["count"] + 1)

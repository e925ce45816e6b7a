"""Online stochastic mirror descent over the convex hull of the actions."""

import math

import numpy as np

from cpmkit.core.abilities import HasHull, Hull
from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Seed, as_option
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.feedback.models import FullInformation, SemiBandit
from cpmkit.core.feedback.views import View
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format
from cpmkit.learners.adversarial.base import AdversarialLearner
from cpmkit.learners.adversarial.oracle_hull import OracleHull

# The default's 1/η, in deviations of the estimates.
_SPREAD = {"negentropy": 0.5, "hybrid": 0.3}
# Costs to this many decimals give chances to a millionth of their size.
_DECIMALS = 6


class MirrorDescent(AdversarialLearner):
    """Keep each element's chance of being played inside the hull of the actions, and move it against the losses.

    Needs full information or semi-bandit feedback and a linear payoff, and assumes nothing of the outcomes. It projects
    by oracle calls, or much faster where the oracle offers a hull, as the native `TopK` and `Matching` do. Audibert,
    Bubeck and Lugosi, Mathematics of Operations Research 2014; the hybrid is from Zimmert, Luo and Wei, ICML 2019.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds. Only `tuning="paper"` with negentropy needs it.
        tuning: `"paper"` has the published rates and regret bounds. The default centres the losses and fits its rate
            to their variance. It learns far faster.
        potential: `"negentropy"`, or `"hybrid"`, whose paper tuning has √T regret against any sequence and log T
            regret where outcomes are independent from round to round.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c", "d"], 2), outcomes=ck.Losses())
        >>> learner = ck.MirrorDescent(oracle, potential="hybrid", seed=0)
        >>> run = ck.simulate(learner, ck.Bernoulli([0.8, 0.2, 0.7, 0.1]), 500, seed=0)
        >>> learner.recommend()
        ['b', 'd']
    """

    _format = Format("MirrorDescent", {"hint": "_hint", "offset": "_offset"})

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        potential: str = "negentropy",
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)
        self.potential = as_option(potential, "potential", tuple(_SPREAD))
        self._require(FullInformation, SemiBandit, instead="Exp2 or FPL for totals, or Thompson")
        if self._paper and potential == "negentropy":
            self._known_horizon()
        if self._paper:
            self._require_negative_weights('MirrorDescent\'s tuning="paper" gives', "Or use the default tuning.")
        holder = oracle.ability(HasHull)  # type: ignore[type-abstract]
        exact = holder.hull() if holder else None
        self._hull: Hull = exact or OracleHull(oracle, nonnegative=self._nonnegative)
        # Stepping from an approximate projection would lose every step below its tolerance. Projecting the totals does
        # not, and has the same regret bound.
        self._stepwise = self._paper and potential == "negentropy" and exact is not None
        self._hint: list[Floats] = []
        self._offset = np.full(oracle.dim, self._toll() if self._nonnegative else 0.0)
        self._keep_memos(oracle.max_size)

    def _toll(self) -> float:
        """Return a cost per element under which, before any loss, one action's worth of elements is in play.

        On a graph with cycles the potential would otherwise spread the chances over ever longer detours.
        """
        elements_per_place = self.oracle.dim / max(self.oracle.min_size, 1)
        return math.log(elements_per_place) if self.potential == "negentropy" else math.sqrt(elements_per_place) / 2

    def _rate(self) -> float:
        """Return η in the user's units."""
        if not self._paper:
            return 1 / (_SPREAD[self.potential] * self._deviation() * self._caution(self.rounds + 1))
        if self.potential == "hybrid":
            # The paper's losses span 2.
            return 2 / (self._width * math.sqrt(self.rounds + 1))
        seen = self._size if self._full_information else self.oracle.dim
        return math.sqrt(2 * self._size * max(self._entropy - 1, 1) / (seen * self._known_horizon())) / self._width

    def _costs(self) -> Floats:
        costs: Floats = self._rate() * self._totals()
        if not self._paper:
            if not (self._level_matters or self._nonnegative):
                costs -= costs.min()
            # Sampling branches on ties, which rounding error would break differently in other units.
            costs = costs.round(_DECIMALS)
        costs += self._offset
        return costs

    def _chances(self, situation: Situation, draws: int) -> Floats:
        if self._full_information:
            return np.ones(self.oracle.dim)
        return self._hull.project(self._costs(), self.potential, situation.exclude, self._hint).marginals.clip(0, 1)

    def _choose(self, exclude: Indices) -> Indices | Choice:
        point = self._hull.project(self._costs(), self.potential, exclude, self._hint)
        action = self._hull.sample(point, self.rng)
        self._hint = point.hint
        return action if self._full_information else Choice(action, memo=(exclude, point.marginals[action]))

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        if not self._stepwise:
            super()._learn(decision, seen, values)
            return
        # The published step starts from the last projection, not from the totals. The offset holds the difference.
        costs = self._costs()
        point = self._hull.project(costs, self.potential, NO_INDICES, self._hint)
        super()._learn(decision, seen, values)
        reached = point.marginals > 0
        self._offset[reached] -= np.log(point.marginals[reached]) + costs[reached]

"""Learning from an action's total alone."""

from typing import Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import View
from cpmkit.learners.adversarial.base import RECENCY, AdversarialLearner


class TotalsLearner(AdversarialLearner):
    """An adversarial learner that also takes `FullBandit` feedback.

    There a memo holds the excluded elements and a direction: P⁺a for the action a and its second moment P, or an
    estimate of that. The total's residual times the direction estimates each element's.
    """

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        if not self._totals_only:
            super()._learn(decision, seen, values)
            return
        (exclude, direction), action = decision.memo, decision.action
        excess = self.sign * float(values[0]) - float(self._origin[action].sum())
        baseline = self._baseline if self._paper else self._baseline_for(action, excess)
        if len(exclude) or self._varied:
            # What the remaining actions cannot show stays at its baseline, so that must be the average so far.
            baseline = self._average(baseline)
        residual = excess - float(baseline[action].sum())
        self._excess += baseline + residual * direction
        self._told += 1
        if not self._paper:
            self._variance += residual**2 * max(float(direction[action].sum()), 0.0)
            self._played_shares += float(self._shares[action].sum())
            if len(action):
                ranges = self._ranges[action].sum(keepdims=True)
                step = max(RECENCY, 1 / self._told) if self._seen.weight else 1
                self._baseline += step * (self._possible(excess / ranges[0]) - self._baseline)
                self._note(np.array([excess]), ranges, self.sign * values)
                # One element alone may account for a total's distance from the level.
                alone = excess - self._seen.level * (float(ranges[0]) - 1)
                self._seen.cover(alone, alone)

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        if self._totals_only:
            # All estimates must span the same rounds here. A newcomer starts level with what was being played.
            played = float(previous._excess[leader].mean()) if len(leader := previous._believed_best(NO_INDICES)) else 0
            self._excess[source < 0], self._skipped = played, None
            if not self._paper:
                self._baseline = self._possible(self._seen.level)

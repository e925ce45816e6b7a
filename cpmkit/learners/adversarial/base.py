"""What the adversarial learners share: each element's estimated total loss, and the default tuning's statistics."""

import math
from typing import Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Seed, as_option
from cpmkit.core.decision import Decision
from cpmkit.core.errors import InputError
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.state import Format
from cpmkit.core.views import View

# The weight of the latest round in a baseline.
RECENCY = 0.1
# An unplayed element is presumed to lose this share of what the played ones do. Below 1, it must be tried again.
_OPTIMISM = 0.8
# The default limits one over a chance to this many times √(dt/m).
_CAP = 0.7
# The least deviation, as a share of the range, so that ties are still broken when outcomes never vary.
_LEAST_DEVIATION = 1e-6


class AdversarialLearner(Learner):
    """A learner that follows estimated total losses, and assumes nothing of how outcomes arise.

    A loss is the element's known floor plus an excess. Each round's excess is estimated as a baseline, plus, for a
    played element, the residual over the chance of playing it. Any baseline fixed beforehand leaves that unbiased. The
    papers' is zero; the default's follows recent values, which cuts the variance.

    A subclass's memo is None under full information, and otherwise starts with the excluded elements.
    """

    _format = Format(
        "adversarial learner",
        {
            "excess": "_excess",
            "told": "_told",
            "skipped": "_skipped",
            "baseline": "_baseline",
            "variance": "_variance",
            "played_shares": "_played_shares",
        },
    )

    def __init__(self, oracle: OracleSpec, *, seed: Seed, horizon: int | None, tuning: str) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        self._paper = self.tuning == "paper"
        self._full_information = self._traits.shows == "all"
        self._size = max(oracle.max_size, 1)
        self._entropy = math.log(oracle.dim / self._size) + 1
        self._floor = self.low if self.sign > 0 else -self.high
        self._widths = self.high - self.low
        self._width = float(self._widths.max())
        # Each element's share of the exploration. A learner that can vary it replaces this.
        self._shares = np.ones(oracle.outcome_dim)
        self._values_are_excess = self.sign > 0 and not self._floor.any()
        equal_sizes = oracle.min_size == oracle.max_size
        # Only where all actions are of one size does a common floor add the same to each.
        self._floor_matters = bool(np.ptp(self._floor) if equal_sizes else self._floor.any())
        # Elsewhere, one level for all unplayed elements could hide the best action for good.
        self._centres = equal_sizes and not (self._floor_matters or self._full_information or np.ptp(self._widths))
        self._nonnegative = not self._paper and oracle.wants_nonnegative and self._floor.min() >= 0

        self._excess = np.zeros(oracle.outcome_dim)
        self._told = 0
        self._skipped: Floats | None = None
        self._baseline = np.zeros(oracle.outcome_dim)
        self._variance = 0.0
        self._played_shares = 0.0

    def _weighted(self, decision: Decision, elements: Indices, residuals: Floats) -> Floats:
        """Divide each played element's residual by its chance of being played, as it stood at `ask`.

        Here the memo's second entry holds those chances, in the action's order.
        """
        chances = np.zeros(self.oracle.dim)
        chances[decision.action] = decision.memo[1]
        return residuals / (
            chances[elements] if self._paper else np.maximum(chances[elements], 1 / self._largest_weight(decision.id))
        )

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        elements = seen.elements
        excess = values if self._values_are_excess else self.sign * values - self._floor[elements]
        unseen = NO_INDICES if decision.memo is None else decision.memo[0]
        if seen.size < decision.view.size:
            missing = np.setdiff1d(decision.view.elements, elements)
            if self._full_information:
                unseen = missing
            else:
                # Left out, a value that never came would count as the best one possible.
                average = np.clip(self._mean_excess()[missing], 0, self._widths[missing])
                elements, excess = np.concatenate([elements, missing]), np.concatenate([excess, average])

        residuals = excess if self._paper else excess - self._baseline[elements]
        if self._full_information:
            moved, weighted = elements, residuals
        else:
            places = residuals.nonzero()[0]
            moved, residuals = elements[places], residuals[places]
            weighted = self._weighted(decision, moved, residuals)

        self._excess[moved] += weighted
        self._told += 1
        if len(unseen):
            if self._skipped is None:
                self._skipped = np.zeros(self.oracle.dim)
            self._skipped[unseen] += 1
        if not self._paper:
            self._add_variance(decision.action, moved, weighted * residuals)
            self._advance_baseline(elements, excess, unseen)

    def _closed(self, decision: Decision) -> None:
        # The empty action has nothing to report, but every element is still charged for its round.
        if not decision.view.size:
            self._learn(decision, decision.view, np.empty(0))

    def _add_variance(self, action: Indices, elements: Indices, squares: Floats) -> None:
        squares = squares / self._shares[elements]
        if self._full_information:
            # An element matters as far as it is played, but one that is not may be about to take the lead.
            by_element = np.zeros(self.oracle.dim)
            by_element[elements] = squares
            self._variance += float(by_element[action].sum() + self._size * squares.mean())
        else:
            self._variance += float(squares.sum())
        self._played_shares += float(self._shares[action].sum())

    def _advance_baseline(self, elements: Indices, excess: Floats, unseen: Indices) -> None:
        """Charge this round's baseline, then move it towards what was seen."""
        self._excess += self._baseline
        latest = np.full(self.oracle.dim, _OPTIMISM * excess.sum() / self._size if self._centres else 0.0)
        latest[elements] = excess
        if len(unseen):
            self._excess[unseen] -= self._baseline[unseen]
            latest[unseen] = self._baseline[unseen]
        self._baseline += max(RECENCY, 1 / self._told) * (latest - self._baseline)

    def _mean_excess(self) -> Floats:
        """Return each element's average over the rounds in which it could have been seen."""
        return self._excess / np.maximum(self._told - (0 if self._skipped is None else self._skipped), 1)

    def _totals(self) -> Floats:
        """Return, in a new array, the estimated total losses, less anything that all actions share."""
        totals = self._excess.copy() if self._skipped is None else self._told * self._mean_excess()
        if self._floor_matters:
            # The coming round's floor is known. Counting it makes the regret bounds scale with the range alone.
            totals += (self._told + 1) * self._floor
        return np.maximum(totals, 0, out=totals) if self._nonnegative else totals

    def _deviation(self) -> float:
        """Return the estimates' error so far, per element of an action. The default's rate is its inverse."""
        per_action = self._played_shares / self._told if self._played_shares else 1.0
        # Rounds still untold count as average ones, so that a burst of asks spreads out as well as a slow run does.
        variance = self._variance * (self.rounds + 1) / self._told if self._told else self._width**2 * per_action
        return math.sqrt(variance / per_action + (_LEAST_DEVIATION * self._width) ** 2)

    def _largest_weight(self, rounds: int) -> float:
        """Return the default's limit on one over a chance. It must grow, or regret would be linear."""
        return 1 + _CAP * math.sqrt(self.oracle.dim * rounds / self._size)

    def _known_horizon(self) -> int:
        if self.horizon is None:
            raise InputError(
                f'{self.name}\'s tuning="paper" sets its learning rate from the number of rounds. '
                "Pass horizon=, or use the default tuning, which needs none."
            )
        return self.horizon

    def _believed_losses(self) -> Floats:
        """Return each element's estimated loss per round."""
        return self._floor + (self._mean_excess() if self._told else self._widths / 2)

    def _believed_best(self, exclude: Indices) -> Indices:
        losses = self._believed_losses()
        if self.oracle.wants_nonnegative and self._floor.min() >= 0:
            losses = np.maximum(losses, 0)
        return self.oracle.best(self._untied(self.sign * losses), exclude=exclude)[0].action

    def _inherit(self, previous: Self, source: Indices) -> None:
        kept = source >= 0
        shift = previous._floor[source] - self._floor
        self._told, self._variance, self._played_shares = previous._told, previous._variance, previous._played_shares
        # A newcomer has missed every round, so it starts at its floor and its first values count for much.
        skipped = np.where(kept, 0.0 if previous._skipped is None else previous._skipped[source], self._told)
        self._skipped = skipped if skipped.any() else None
        self._excess = np.where(kept, previous._excess[source] + (self._told - skipped) * shift, 0.0)
        if not self._paper:
            self._baseline = np.where(kept, np.maximum(previous._baseline[source] + shift, 0), 0.0)

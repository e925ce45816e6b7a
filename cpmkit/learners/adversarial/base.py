"""What the adversarial learners share: each element's estimated total loss, and the default tuning's statistics."""

import math
from typing import Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Seed, as_option
from cpmkit.core.decision import Decision
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import View
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format, State
from cpmkit.learners.adversarial.scale import Scale

# The weight of the latest round in a baseline.
RECENCY = 0.1
# An unplayed element is presumed to gain this share of the values' spread for each longest wait that a weight covers.
_OPTIMISM = 0.05
# The default limits one over a chance to this many times √(dt/m).
_CAP = 0.7
# The default ends up this many times as cautious, and is half way there once each element has had so many turns.
_CAUTION, _TURNS = 2.3, 1200
# No element's range counts as less than this share of the widest.
_NARROWEST = 1e-3


def _add_scale(state: State) -> State:
    """Version 1 measured from the declared floor and kept no scale. Its baselines and residuals give a first one."""
    baseline, weight = state["baseline"], float(state["played_shares"] > 0)
    squares = state["variance"] / max(state["told"], 1) / len(baseline)
    scale = {"level": float(baseline.mean()), "least": 0.0, "most": float(baseline.max()) + math.sqrt(squares)}
    scale |= {"weight": weight, "squares": squares, "squared_weight": weight}
    return state | {"origin": None, "idle": np.zeros(len(baseline)), "scale": scale}


class AdversarialLearner(Learner):
    """A learner that follows estimated total losses, and assumes nothing of how outcomes arise.

    A loss is a fixed origin plus an excess. Each round's excess is estimated as a baseline, plus, for a played element,
    the residual over the chance of playing it. Any baseline fixed beforehand leaves that unbiased. The papers' is the
    declared floor. The default's follows recent values, which cuts the variance, and every size that the default needs
    comes from the values seen. The declared ranges only give relative scales, and keep presumptions possible.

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
            "origin": "_origin",
            "idle": "_idle",
            "scale": "_seen",
        },
        _add_scale,
    )
    _tunings: tuple[str, ...] = ("default", "paper")
    # Whether pins, problems, costs or rules have had a say, so that an element may go unplayed for no fault of its own.
    _varied = False

    def __init__(self, oracle: OracleSpec, *, seed: Seed, horizon: int | None, tuning: str) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.tuning = as_option(tuning, "tuning", self._tunings)
        self._paper = self.tuning != "default"
        self._full_information, self._totals_only = self.traits.shows == "all", self.traits.shows == "total"
        self._size = max(oracle.max_size, 1)
        self._entropy = math.log(oracle.dim / self._size) + 1
        self._floor, self._ceiling = (self.low, self.high) if self.sign > 0 else (-self.high, -self.low)
        self._width = float((self.high - self.low).max())
        self._ranges = np.maximum((self.high - self.low) / self._width, _NARROWEST)
        # Each element's share of the exploration. A learner that can vary it replaces this.
        self._shares = np.ones(oracle.outcome_dim)
        # Measuring from a far-off floor would round the values away.
        self._measure_from(self._floor if self._paper else np.clip(0.0, self._floor, self._ceiling))
        self._nonnegative = not self._paper and oracle.wants_nonnegative and self._floor.min() >= 0

        self._excess = np.zeros(oracle.outcome_dim)
        self._told = 0
        self._skipped: Floats | None = None
        self._baseline = np.zeros(oracle.outcome_dim)
        self._variance = 0.0
        self._played_shares = 0.0
        self._idle = np.zeros(oracle.outcome_dim)
        self._seen = Scale()

    def _measure_from(self, origin: Floats) -> None:
        self._origin = origin
        self._least, self._most = self._floor - origin, self._ceiling - origin
        self._values_are_excess = self.sign > 0 and not origin.any()
        equal_sizes = self.oracle.min_size == self.oracle.max_size
        # Only where all actions are of one size does a common amount add the same to each.
        self._origin_matters = bool(np.ptp(origin) if equal_sizes else origin.any())
        self._level_matters = bool(not equal_sizes or self._origin_matters or np.ptp(self._ranges))

    def restore(self, state: State) -> None:
        super().restore(state)
        self._measure_from(self._floor if self._origin is None else self._origin)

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
        excess = reported = values if self._values_are_excess else self.sign * values - self._origin[elements]
        unseen = NO_INDICES if decision.memo is None else decision.memo[0]
        baseline = self._baseline if self._paper else self._baseline_for(elements, float(excess.sum()))
        if seen.size < decision.view.size:
            missing = np.setdiff1d(decision.view.elements, elements)
            if self._full_information:
                unseen = missing
            else:
                # Left out, a value that never came would count as its baseline, which is optimistic.
                average = self._average(baseline)[missing]
                elements, excess = np.concatenate([elements, missing]), np.concatenate([excess, average])

        residuals = excess if self._paper else excess - baseline[elements]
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
            self._baseline = baseline
            if seen.size:
                self._note(reported, self._ranges[seen.elements], self.sign * values)
            self._add_variance(decision.action, moved, weighted * residuals)
            self._advance_baseline(elements, excess, unseen)

    def _closed(self, decision: Decision) -> None:
        # The empty action has nothing to report, but every element is still charged for its round.
        if not decision.view.size:
            self._learn(decision, decision.view, np.empty(0))

    def _baseline_for(self, elements: Indices, total: float) -> Floats:
        """Return the baseline of a round with this total excess. The first values to come set their own level."""
        if self._seen.weight or not len(elements):
            return self._baseline
        return self._possible(total / float(self._ranges[elements].sum()))

    def _possible(self, levels: Floats | float) -> Floats:
        """Return each element's excess at this level, within its declared range."""
        return np.minimum(np.maximum(levels * self._ranges, self._least), self._most)

    def _note(self, excess: Floats, ranges: Floats, losses: Floats) -> None:
        # Where one more element, or a wider one, adds its whole loss, actions differ by that much too.
        self._seen.add(excess, ranges, losses if self._level_matters else None)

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
        latest = self._baseline.copy() if self._full_information else self._presumed(elements, excess, unseen)
        latest[elements] = excess
        if len(unseen):
            self._excess[unseen] -= self._baseline[unseen]
            latest[unseen] = self._baseline[unseen]
        self._baseline += max(RECENCY, 1 / self._told) * (latest - self._baseline)

    def _presumed(self, elements: Indices, excess: Floats, unseen: Indices) -> Floats:
        """Count a round of waiting for the unplayed elements, and return the excess that each is presumed to have had.

        Limited weights pull a seldom-played element's estimate towards this, so too high a figure would hide it for
        good. The declared floor is safe, but may be far off, so the best value seen stands for it. In case better ones
        exist, the figure falls for as long as the element waits: whatever its loss, it is tried again.
        """
        self._idle += 1
        self._idle[unseen] -= 1
        self._idle[elements] = 0
        start: Floats | float = self._seen.least
        if self._varied:
            # The best value would flatter an element by the share of rounds that had no use for it, and for good. So
            # it keeps its own recent one, as in Neu and Valko's counting of asleep times.
            start = self._baseline / self._ranges
        elif not self._level_matters and len(elements):
            # Where actions are alike in size and range, the played one's level is enough to put the others ahead.
            start = float(excess.sum()) / len(excess)
        # Nothing speaks against an element that was never played, so it gains the whole spread.
        gains = np.where(self._idle < self._rounds_present(), _OPTIMISM * self._idle, self._idle)
        wait = self._largest_weight(self._told) * self._caution(self._told) ** 2
        return self._possible(start - self._seen.spread / wait * gains)

    def _rounds_present(self) -> Floats | int:
        return self._told if self._skipped is None else self._told - self._skipped

    def _mean_excess(self) -> Floats:
        """Return each element's average over the rounds in which it could have been seen."""
        rounds = self._rounds_present()
        means: Floats = self._excess / np.maximum(rounds, 1)
        return means if self._paper or np.all(rounds) else np.where(rounds, means, self._possible(self._seen.least))

    def _average(self, baseline: Floats) -> Floats:
        """Return a stand-in for each element's value: its average, which weighting may have pushed too far."""
        if self._paper:
            return np.clip(self._mean_excess(), self._least, self._most)
        if not self._seen.weight:
            return baseline
        return np.clip(self._mean_excess(), self._possible(self._seen.least), self._possible(self._seen.most))

    def _totals(self) -> Floats:
        """Return, in a new array, the estimated total losses, less anything that all actions share."""
        totals = self._excess.copy() if self._skipped is None else self._told * self._mean_excess()
        if self._origin_matters:
            # The coming round's origin is known. Counting it makes the regret bounds scale with the range alone.
            totals += (self._told + 1) * self._origin
        return np.maximum(totals, 0, out=totals) if self._nonnegative else totals

    def _deviation(self) -> float:
        """Return the estimates' error so far, per element of an action. The default's rate is its inverse."""
        if not (spread := self._seen.spread):
            # No value has told the actions apart, so any size will do that spreads the choices.
            return self._width
        per_action = self._played_shares / self._told if self._played_shares else 1.0
        # Rounds still untold count as average ones, so that a burst of asks spreads out as well as a slow run does.
        variance = self._variance * (self.rounds + 1) / self._told
        return math.sqrt(variance / per_action + spread**2)

    def _caution(self, rounds: int) -> float:
        """Return what divides the default's rate under semi-bandit feedback. Its square divides the limit on weights.

        An element that falls behind gets rarer and wilder estimates, which near a tie hold it back unjustly.
        That takes a long run, in which the limit on weights has grown, so a short one is not slowed.
        """
        turns = 0 if self._full_information or self._totals_only else rounds * self._size / self.oracle.dim
        return 1 + (_CAUTION - 1) * turns / (turns + _TURNS)

    def _largest_weight(self, rounds: int) -> float:
        """Return the default's limit on one over a chance. It must grow, or regret would be linear."""
        return 1 + _CAP * math.sqrt(self.oracle.dim * rounds / self._size) / self._caution(rounds) ** 2

    def _known_horizon(self) -> int:
        if self.horizon is None:
            raise InputError(
                f'{self.name}\'s tuning="{self.tuning}" sets its learning rate from the number of rounds. '
                "Pass horizon=, or use the default tuning, which needs none."
            )
        return self.horizon

    def _believed_losses(self) -> Floats:
        """Return each element's estimated loss per round."""
        return self._origin + (self._mean_excess() if self._told else (self._least + self._most) / 2)

    def _believed_means(self, situation: Situation) -> Floats:
        losses = self._believed_losses()
        if situation.oracle_for(self.oracle).wants_nonnegative and self._floor.min() >= 0:
            losses = np.maximum(losses, 0)
        return self._untied(self.sign * losses)

    def _believed_best(self, exclude: Indices) -> Indices:
        return self.oracle.best(self._believed_means(USUAL), exclude=exclude)[0].action

    def _known_now(self, situation: Situation) -> tuple[Floats, None]:
        return self.sign * self._believed_losses() if self._told else np.full(self.oracle.dim, np.nan), None

    def _alternative(self, keyword: str) -> str:
        return "FPL" if keyword in ("include", "problem", "costs") else "Thompson"

    def _stakes(self) -> float:
        # The estimates' error stands in until they differ by more.
        return float(self._believed_losses().std()) + self._deviation() / (self._told + 1)

    def _inherit(self, previous: Self, source: Indices) -> None:
        kept = source >= 0
        shift = previous._origin[source] - self._origin
        self._told, self._variance, self._played_shares = previous._told, previous._variance, previous._played_shares
        # A newcomer has missed every round, so it starts among the best and its first values count for much.
        skipped = np.where(kept, 0.0 if previous._skipped is None else previous._skipped[source], self._told)
        self._skipped = skipped if skipped.any() else None
        self._excess = np.where(kept, previous._excess[source] + (self._told - skipped) * shift, 0.0)
        if not self._paper:
            if kept.any():
                ranges = float(self._ranges[kept].sum())
                factor = float(previous._ranges[source[kept]].sum()) / ranges
                self._seen = previous._seen.converted(factor, float(shift[kept].sum()) / ranges)
            self._baseline = np.where(
                kept, np.maximum(previous._baseline[source] + shift, self._least), self._possible(self._seen.least)
            )
            self._idle = np.where(kept, previous._idle[source], 0.0)

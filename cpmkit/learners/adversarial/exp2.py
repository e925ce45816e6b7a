"""Exponential weights over a list of all actions."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Seed, as_count
from cpmkit.core.decision import Choice
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.feedback.models import FullBandit, FullInformation, SemiBandit
from cpmkit.core.limits import MAX_DENSE_CELLS, MAX_RANKED_ACTIONS, check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.learners.adversarial.totals import TotalsLearner
from cpmkit.learners.listing import as_table, list_actions

MAX_ACTIONS = 10_000
# The default's 1/η, in deviations of the estimates.
_SPREAD, _SPREAD_FOR_TOTALS = 0.5, 1.0
# Under totals the default explores in this share of rounds, times √(rank·m/t). With less, or a smaller spread, one
# rare action's estimate can bury the best action, and regret outgrows √T.
_EXPLORATION = 0.3
_DESIGN_SLACK = 1.01


class Exp2(TotalsLearner):
    """Play each action with a chance that falls exponentially with its estimated total loss.

    Takes full information, semi-bandit or full-bandit feedback and a linear payoff, and assumes nothing of the
    outcomes. It lists all actions once, and each round takes time in proportion to their number. Audibert, Bubeck and
    Lugosi, Mathematics of Operations Research 2014; for totals, Bubeck, Cesa-Bianchi and Kakade, COLT 2012.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds. Only `tuning="paper"` needs it.
        tuning: `"paper"` has the published rates and regret bounds. The default centres the losses and fits its rate
            to their variance. It learns far faster.
        max_actions: A problem with more actions is refused. It must be under 100,000.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c", "d"], 2), feedback=ck.FullBandit(), outcomes=ck.Losses())
        >>> learner = ck.Exp2(oracle, seed=0)
        >>> run = ck.simulate(learner, ck.Bernoulli([0.8, 0.2, 0.7, 0.1]), 500, seed=0)
        >>> learner.recommend()
        ['b', 'd']
    """

    pure_choice = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        max_actions: int = MAX_ACTIONS,
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)
        self.max_actions = as_count(max_actions, "max_actions")
        check_size(self.max_actions, MAX_RANKED_ACTIONS - 1, "actions", "Lower max_actions, or use FPL.")
        self._require(FullInformation, SemiBandit, FullBandit)
        if self._paper:
            self._known_horizon()
        # The oracle never sees this learner's weights.
        self._nonnegative = False
        if (actions := list_actions(oracle, self.max_actions)) is None:
            raise IncompatibleError(
                f"Exp2 lists every action, and {oracle.problem!r} has more than max_actions={self.max_actions:,}. "
                "Raise that, or use a learner that needs no list: FPL or MirrorDescent."
            )
        self._actions = actions
        check_size(len(self._actions) * oracle.dim, MAX_DENSE_CELLS, "pairs of an action and an element", "Use FPL.")
        self._table = as_table(actions, oracle.dim)
        self._log_count = math.log(max(len(self._actions), 2))
        if self._totals_only:
            self._basis = _span(self._table)
            self._coordinates = self._table @ self._basis
            self._design = _optimal_design(self._coordinates)
        self._keep_memos(oracle.dim if self._totals_only else oracle.max_size)

    def _tuned(self) -> tuple[float, float]:
        """Return the learning rate η, in the user's units, and the share γ of rounds that explore."""
        size, rank = self._size, max(self._basis.shape[1], 1) if self._totals_only else 0
        if not self._paper:
            spread = _SPREAD_FOR_TOTALS if self._totals_only else _SPREAD
            return 1 / (spread * self._deviation()), min(_EXPLORATION * math.sqrt(rank * size / (self.rounds + 1)), 1)
        rounds = self._known_horizon()
        if self._totals_only:
            rate = min(math.sqrt(self._log_count / (3 * rank * rounds)), 1 / rank)
            return rate / (size * self._width), rate * rank
        seen = size if self._full_information else self.oracle.dim
        return math.sqrt(2 * self._log_count / (size * seen * rounds)) / self._width, 0.0

    def _distribution(self, exclude: Indices) -> Floats:
        rate, share = self._tuned()
        costs, design = self._table @ self._totals(), self._design if share else None
        if len(exclude):
            allowed = ~self._table[:, exclude].any(axis=1)
            costs[~allowed], design = np.inf, allowed / allowed.sum()
        weights: Floats = np.exp(rate * (costs.min() - costs))
        weights /= weights.sum()
        return weights if design is None else (1 - share) * weights + share * design

    def _chances(self, situation: Situation, draws: int) -> Floats:
        if self._full_information:
            return np.ones(self.oracle.dim)
        return np.asarray(np.minimum(self._distribution(situation.exclude) @ self._table, 1))

    def _choose(self, exclude: Indices) -> Indices | Choice:
        chances = self._distribution(exclude)
        steps = chances.cumsum()
        row = int(steps.searchsorted(self.rng.random() * steps[-1], side="right"))
        action = self._actions[row].copy()
        if self._full_information:
            return action
        if not self._totals_only:
            return Choice(action, memo=(exclude, (chances @ self._table)[action]))
        second_moment = (self._coordinates.T * chances) @ self._coordinates
        if len(exclude):
            direction = np.linalg.pinv(second_moment, rcond=1e-11, hermitian=True) @ self._coordinates[row]
        else:
            direction = np.linalg.solve(second_moment, self._coordinates[row])
        return Choice(action, memo=(exclude, self._basis @ direction))

    def _believed_best(self, exclude: Indices) -> Indices:
        # Under totals, only sums over actions mean anything, so single estimates may be far outside their range.
        losses = self._believed_losses()
        costs = self._table @ (self.sign * self._untied(self.sign * losses))
        costs[self._table[:, exclude].any(axis=1)] = np.inf
        return self._actions[int(costs.argmin())]


def _span(table: Floats) -> Floats:
    """Return an orthonormal basis of the rows' span, as columns."""
    _, strengths, directions = np.linalg.svd(table, full_matrices=False)
    return directions[strengths > 1e-9 * max(strengths[0], 1)].T


def _optimal_design(points: Floats) -> Floats:
    """Return chances under which no point's leverage x P⁻¹ x is much above the rank (Kiefer and Wolfowitz).

    This is exploration on John's ellipsoid, found by Frank-Wolfe steps on log det P.
    """
    count, rank = points.shape
    design = np.full(count, 1 / count)
    inverse = np.linalg.inv(points.T @ points / count)
    leverages = ((points @ inverse) * points).sum(axis=1)
    while (worst := float(leverages.max())) > _DESIGN_SLACK * rank:
        row = int(leverages.argmax())
        step = min((worst / rank - 1) / (worst - 1), 0.5)
        image = inverse @ points[row]
        shrink = step / (1 - step + step * worst)
        inverse = (inverse - shrink * np.outer(image, image)) / (1 - step)
        leverages = (leverages - shrink * (points @ image) ** 2) / (1 - step)
        design *= 1 - step
        design[row] += step
    return design

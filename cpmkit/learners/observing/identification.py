"""When to stop: explore until the best action is known with a stated confidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Seed, as_count, as_floats, as_generator, as_positive
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.learners.observing.base import ObservingLearner

_CHECK_GROWTH = 1.1
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class Identification:
    """What `identify` found.

    Attributes:
        action: The best action's element indices.
        items: Their labels.
        confident: Whether the test was passed. If False, `max_rounds` ran out and `action` is only the best guess.
        rounds: How many rounds were played.
        gap: The action's estimated lead over the second best.
        radius: The margin of error on any action's lead over another. Infinite before every observer has answered.
    """

    action: Indices
    items: list[Label]
    confident: bool
    rounds: int
    gap: float
    radius: float


def identify(
    oracle: OracleSpec,
    play: Callable[[Decision], Any] | Any,
    *,
    delta: float = 0.05,
    epsilon: float = 0.0,
    max_rounds: int = 1_000_000,
    seed: Seed = None,
) -> Identification:
    """Play the observers until the best action, or one within `epsilon` of it, is known at confidence 1 - `delta`.

    The chance of a confident answer that is wrong is at most `delta`, for outcomes that are drawn afresh each round
    within their ranges. A value that `out_of_range="accept"` lets through widens the margin as if all ranges had been
    that much wider, which has no proof. Two tied actions are never told apart, so give an `epsilon` where ties may
    occur.

    Args:
        oracle: An exact oracle with outcomes.
        play: A function that carries out a `Decision` and returns its observation, as `tell` takes it; or an
            environment with fixed means, such as `Bernoulli`.
        delta: The chance of error that is allowed.
        epsilon: How far from the best payoff is good enough, in the user's units.
        max_rounds: When to give up.
        seed: Makes the run repeatable.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Rewards())
        >>> found = identify(oracle, ck.Bernoulli([0.2, 0.9, 0.3]), seed=0)
        >>> found.items, found.confident
        (['b'], True)
    """
    if as_positive(delta, "delta") >= 1:
        raise InputError(f"delta is the chance of a wrong answer, such as 0.05, and must be below 1, not {delta!r}.")
    if (epsilon := float(as_floats(epsilon, "epsilon", shape=()))) < 0:
        raise InputError(f"epsilon must not be negative, but is {epsilon!r}.")
    most = as_count(max_rounds, "max_rounds")
    survey = _Survey(oracle, seed=seed)
    answer = _as_function(play, oracle, seed)
    checks, next_check = 0, 1
    found = survey.verdict(delta / 2, epsilon)
    while not found.confident and survey.rounds < most:
        decision = survey.ask()
        survey.tell(decision, answer(decision))
        if survey.rounds == most or survey.completed(next_check):
            checks, next_check = checks + 1, math.ceil(survey.passes * _CHECK_GROWTH)
            # These shares of delta add up to 1, however many checks there are.
            found = survey.verdict(delta / (checks * (checks + 1)), epsilon)
    return found


def _as_function(play: Any, oracle: OracleSpec, seed: Seed) -> Callable[[Decision], Any]:
    if callable(play):
        return play  # type: ignore[no-any-return]
    play = play.ordered_for(oracle) if hasattr(play, "ordered_for") else play
    if getattr(play, "means", None) is None or len(play.means) != oracle.outcome_dim:
        raise InputError(
            f"play must be a function of the decision, or an environment with {oracle.outcome_dim} fixed means, "
            f"not {play!r}."
        )
    rng = as_generator(seed).spawn(1)[0]
    return lambda decision: decision.view.apply(play.draw(rng, 1)[0])


class _Survey(ObservingLearner):
    """Explores in every round."""

    name = "identify"

    def __init__(self, oracle: OracleSpec, *, seed: Seed) -> None:
        super().__init__(oracle, seed=seed, horizon=None, tuning="paper")
        if not oracle.guarantee.exact:
            raise IncompatibleError(f"identify needs an exact oracle, and {oracle.backend!r} is approximate.")
        self._scale = self._error_scale()
        # How many times as wide the ranges must be, about their middles, to hold every value seen.
        self._overshoot = 1.0

    def _update(self, report: Report) -> None:
        super()._update(report)
        if self._strict:
            return
        (low, high), values = report.seen.bounds(self.low, self.high), report.values
        excess = np.maximum(low - values, values - high)
        outside = excess > _ROUNDING * (np.abs(low) + np.abs(high))
        for beyond, width in zip(excess[outside].tolist(), (high - low)[outside].tolist(), strict=True):
            self._overshoot = max(self._overshoot, 1 + 2 * beyond / width if width else math.inf)

    def _next_pass(self, unplayable: Indices) -> int:
        return 0

    def completed(self, passes: int) -> bool:
        """Return whether a pass has just ended, and this many have."""
        return self._cursor == 0 and self.passes >= passes

    def verdict(self, delta: float, epsilon: float) -> Identification:
        """Test the lead of the best action, with this chance of error."""
        oracle, observers = self.oracle, self._observers
        unbiased = self._tally.estimate(observers, self.low, self.high, nonnegative=False)
        means = self._solvable(self._tally.estimate(observers, self.low, self.high, nonnegative=self._nonnegative))
        ranked = oracle.best(means, k=2)
        gap = abs(ranked[0].cost - ranked[1].cost) if len(ranked) > 1 else math.inf
        radius = self._radius(delta)
        if oracle.linear:
            # Whatever was changed to suit the solver, and is not hidden from all differences, adds to the error.
            moved = np.asarray(observers.inverse @ observers.stacked.apply(means - unbiased))
            radius += math.sqrt(2 * oracle.max_size) * float(np.linalg.norm(moved))
        confident = all(each.optimal for each in ranked) and (gap == math.inf or gap + epsilon >= radius)
        action = ranked[0].action
        items = oracle.labels.take(action)
        return Identification(
            action=action, items=items, confident=confident, rounds=self.rounds, gap=gap, radius=radius
        )

    def _radius(self, delta: float) -> float:
        passes = float(self._tally.counts.min(initial=math.inf))
        if not passes or self._overshoot == math.inf:
            return math.inf
        scale = self._scale * self._overshoot
        if self.oracle.linear:
            # Hoeffding's inequality for each action against the best one.
            return scale * math.sqrt((self.oracle.log_count - math.log(delta)) / (2 * passes))
        # McDiarmid's inequality for the estimate's Euclidean error, which moves each of two payoffs.
        return scale * (1 + math.sqrt(-2 * math.log(delta))) / math.sqrt(passes)

    def _error_scale(self) -> float:
        """Bound the root of the summed squared ranges that a pass's rounds add to the difference of two payoffs."""
        oracle, observers = self.oracle, self._observers
        if not oracle.linear:
            return 2 * oracle.lipschitz * observers.beta
        low, high = observers.stacked.bounds(self.low, self.high)
        sizes = np.array([each.view.size for each in observers.observers], dtype=np.int64)
        if not sizes.sum():
            return 0.0
        effects: Any = observers.inverse.multiply(high - low)
        if oracle.payoffs is not None:
            reach = np.ptp(oracle.payoffs @ effects.toarray(), axis=0)
            return float(np.linalg.norm(np.bincount(np.repeat(np.arange(len(sizes)), sizes), reach)))
        # One round's values may move together, which the factor of their number allows for.
        together: Floats = np.sqrt(np.repeat(sizes, sizes))
        effects = effects.multiply(together).tocsr()
        squares = np.asarray(abs(effects @ effects.T).sum(axis=1)).ravel()
        return math.sqrt(np.sort(squares)[::-1][: 2 * oracle.max_size].sum())

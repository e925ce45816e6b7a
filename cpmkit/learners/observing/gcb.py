"""Global Confidence Bound."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask, Seed, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.observers import Observer
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.solution import Solution
from cpmkit.learners.observing.base import ObservingLearner
from cpmkit.learners.observing.paper_rule import NEVER, Frequency, PaperRule, as_frequency, first_round

_DRAWS = 24
_EAGERNESS = 1.5
_LEAST_WORTH = 0.6
_NORMAL = NormalDist()


class GCB(ObservingLearner):
    """Play the observers until the best action stands out from the second best, then play it without feedback.

    For outcomes with fixed means, any feedback that has an observer set, and linear or nonlinear payoffs.
    Lin, Abrahao, Kleinberg, Lui and Chen, ICML 2014.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: Not needed.
        tuning: `"paper"` is Algorithm 1, which keeps its theorems but may explore for millions of rounds. The default
            explores while that is expected to save more than it costs.
        alpha: Replaces the paper tuning's α = 24L²β².
        frequency: Replaces the paper tuning's f(t) = ln t + 2 ln|X|: a function of the round that never falls, or
            the pair (a, b) of a ln t + b. Only a pair can be saved.
        observers: Replaces the oracle's observer set: actions, each a list of labels. Where feedback takes a probe,
            each is a pair of an action and its probe.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.Matching(2, 2), feedback=ck.Aggregate(1), outcomes=ck.Rewards())
        >>> learner = GCB(oracle, seed=0)
        >>> run = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.7, 0.3]), 2000, seed=0)
        >>> learner.recommend()
        [(0, 1), (1, 0)]
    """

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        alpha: float | None = None,
        frequency: Frequency | None = None,
        observers: Iterable[Any] | None = None,
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning, observers=observers)
        for name, value in (("alpha", alpha), ("frequency", frequency)):
            if value is not None and tuning != "paper":
                raise InputError(f'{name} belongs to the published rule. Pass tuning="paper" with it, or leave it out.')
        self.alpha = None if alpha is None else as_positive(alpha, "alpha")
        self.frequency = None if frequency is None else as_frequency(frequency)
        self.observers = None if observers is None else list(map(self._labelled, self._observers.observers))
        self._rule = PaperRule(oracle, self._observers, self.alpha, self.frequency)
        sizes = [each.view.size for each in self._observers.observers]
        self._owners = np.repeat(np.arange(len(sizes)), sizes)

    def _labelled(self, observer: Observer) -> Any:
        take = self.oracle.labels.take
        return take(observer.action) if observer.probe is None else (take(observer.action), take(observer.probe))

    def _next_pass(self, unplayable: Indices) -> int:
        return self._by_confidence_bound() if self.tuning == "paper" else self._by_expected_saving(unplayable)

    def _by_confidence_bound(self) -> int:
        passes = float(self._tally.counts.min())
        if not passes:
            return 0
        ranked = self.oracle.best(self._means(), k=2)
        gap = _trusted_gap(ranked, self.oracle)
        return first_round(lambda rounds: not self._rule.exploits(rounds, passes, gap), 1)

    def _by_expected_saving(self, unplayable: Indices) -> int:
        """One more pass cuts the greedy action's expected loss by about a share 1/passes, for as many rounds again."""
        if not self.oracle.log_count:
            return NEVER
        loss, _ = self._threats(unplayable)
        due = self.passes * self._pass_cost / (_EAGERNESS * loss) if loss > 0 else math.inf
        # Whatever the data say, t rounds hold between ln t and t^(2/3) passes.
        return math.ceil(min(max(due, self.passes**1.5), math.exp(min(self.passes, 42))))

    def _threats(self, unplayable: Indices) -> tuple[float, list[Indices]]:
        """Return the greedy action's expected loss; and that action, followed by those that might beat it."""
        if "threats" in self._derived and self._derived["threats"][0] == unplayable.tobytes():
            return self._derived["threats"][1]  # type: ignore[no-any-return]
        oracle = self.oracle
        ranked = oracle.best(self._means(), k=2, exclude=unplayable)
        greedy, rival = ranked[0].action, ranked[-1].action
        # The draws depend on the pass alone, so that deciding changes no state.
        rng, believed = np.random.default_rng([self._tie_seed, self.passes]), self.belief.as_last_seen()
        draws = [self._solvable(each, believed) for each in believed.sample(rng, _DRAWS)]
        if oracle.linear:
            spread = math.sqrt(believed.variance(self._function_of(greedy) - self._function_of(rival)))
        else:
            spread = float(np.std(self._leads(greedy, [rival] * _DRAWS, draws)))
        winners = [oracle.best(each, exclude=unplayable)[0].action for each in draws]
        # Draws see all rivals but miss rare upsets; the second best's tail covers those.
        sampled = float(np.maximum(-self._leads(greedy, winners, draws), 0).mean())
        threats = max(sampled, _expected_shortfall(_trusted_gap(ranked, oracle), spread)), [greedy, rival, *winners]
        self._derived["threats"] = unplayable.tobytes(), threats
        return threats

    def _worth_playing(self, unplayable: Indices) -> Mask:
        """Leave out the observers that say little about the contested gaps, except in ever rarer full passes."""
        everyone = super()._worth_playing(unplayable)
        if self.tuning == "paper" or not self.oracle.linear or math.isqrt(self.passes) ** 2 == self.passes:
            return everyone
        greedy, *rivals = map(self._function_of, self._threats(unplayable)[1])
        rows, worth = self._observers.stacked, np.zeros(self._observers.stacked.size)
        believed = self.belief.as_last_seen()
        for difference in (greedy - rival for rival in rivals if (greedy != rival).any()):
            covariance = believed.covariance(difference)
            worth += rows.apply(covariance) ** 2 / math.sqrt(max(float(difference @ covariance), 1e-300))
        by_observer = np.bincount(self._owners, worth, len(everyone))
        return np.asarray(by_observer >= _LEAST_WORTH * by_observer.mean())

    def _leads(self, action: Indices, rivals: list[Indices], draws: list[Floats]) -> Floats:
        value = self._expected
        pairs = zip(rivals, draws, strict=True)
        return np.array([self.sign * (value(rival, means) - value(action, means)) for rival, means in pairs])


def _trusted_gap(ranked: list[Solution], oracle: OracleSpec) -> float:
    """Return the best action's lead. An approximate or timed-out answer proves none."""
    if not (oracle.guarantee.exact and all(each.optimal for each in ranked)):
        return 0.0
    return abs(ranked[0].cost - ranked[1].cost) if len(ranked) > 1 else math.inf


def _expected_shortfall(lead: float, spread: float) -> float:
    """Return the mean of max(-X, 0) for a normal X with this mean and standard deviation."""
    if not spread or lead == math.inf:
        return 0.0
    score = lead / spread
    return max(spread * _NORMAL.pdf(score) - lead * math.erfc(score / math.sqrt(2)) / 2, 0.0)

"""Information-directed sampling for linear partial monitoring."""

import hashlib
import math
from collections.abc import Iterable
from itertools import combinations, islice
from typing import NamedTuple, Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Seed
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.feedback.views import View
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.state import Format
from cpmkit.learners.stochastic.listed import ListedLearner

MAX_OUTCOMES = 1_000
MAX_CHOICES = 5_000
# The default's confidence width, in standard errors, is this times √(ln t).
_WIDTH = 0.7


class _Menu(NamedTuple):
    """Choices, with each one's coefficients of the loss, its rows in units of their noise, and a key for those."""

    choices: list[Choice]
    losses: Floats
    rows: Floats
    keys: list[str]


class IDS(ListedLearner):
    """Draw from the mixture of two actions that has the least squared gap for each unit of information.

    For a linear payoff and any feedback, games included. Regret grows like √T where the nearly best actions show their
    own differences, and otherwise like T^(2/3). It takes the noise from the declared ranges, so keep them tight.
    Kirschner, Lattimore and Krause, COLT 2020.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: Not needed.
        tuning: `"paper"` has the published confidence width with δ = 1/t², and allows for any dependence between
            outcomes. The default takes them to be independent, and allows 0.7 √(ln t) standard errors.
        max_actions: Up to this many choices of an action and its probe, all are scored.
        pool: Beyond that, about how many are, from `k_best` and from posterior draws. Left out, it is 20, with a
            warning.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c", "d"], 2), feedback=ck.FullBandit(), outcomes=ck.Rewards())
        >>> learner = IDS(oracle, seed=0)
        >>> _ = ck.simulate(learner, ck.Bernoulli([0.2, 0.8, 0.3, 0.9]), 300, seed=0)
        >>> learner.recommend(), learner.exact
        (['b', 'd'], True)
    """

    _format = Format(
        "IDS", {"mean": "_mean", "covariance": "_covariance", "information": "_information", "awaited": "_awaited"}
    )
    _keeps_shapes = pure_choice = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        max_actions: int = 500,
        pool: int | None = None,
    ) -> None:
        if isinstance(oracle, OracleSpec):
            check_size(oracle.outcome_dim, MAX_OUTCOMES, f"outcomes for {self.name}", "Use Thompson.")
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning, max_actions=max_actions, pool=pool)
        check_size(max(self.max_actions, self.pool or 0), MAX_CHOICES, "choices a round", "Lower max_actions or pool.")
        if not oracle.linear:
            raise IncompatibleError(f"{self.name} needs a linear payoff, unlike {oracle.problem.name}'s. Use GCB.")
        # Where playing an action may not show its payoff, a pool needs the observers too. This refuses hopeless games.
        indirect = not self.traits.shows_payoff or oracle.max_size < self.traits.probe_size
        self._observers = (
            [Choice(each.action, each.probe) for each in oracle.observer_set().observers] if indirect else []
        )
        listed = (Choice(action, probe) for action in self._listed() for probe in self._probes_of(action))
        choices = list(islice(listed, self.max_actions + 1))
        self._settle(0 < len(choices) <= self.max_actions)
        self._radii = (self.high - self.low) / 2
        self._menu = self._menu_of(choices) if self.exact else None
        # These are θ̂ and V⁻¹ in the user's units, and ln det V. The paper's scale makes the norm of θ at most 1.
        self._mean, self._information = self.low + self._radii, 0.0
        self._covariance = np.diag(self._radii**2 * (oracle.outcome_dim if self.tuning == "paper" else 1))
        self._awaited: dict[str, int] = {}

    def _choose(self, exclude: Indices) -> Choice:
        menu = self._menu or self._menu_of(self._pooled(exclude))
        allowed = np.arange(len(menu.choices))
        if len(exclude):
            banned = set(exclude.tolist())
            allowed = allowed[[banned.isdisjoint(each.action.tolist()) for each in menu.choices]]
        # Equal choices are then drawn equally often.
        allowed = self.rng.permutation(allowed)
        first, second, chance = best_mixture(self._gaps(menu.losses[allowed]), self._gains(menu)[allowed])
        choice = menu.choices[int(allowed[second if self.rng.random() < chance else first])]
        return choice._replace(action=choice.action.copy())

    def _gaps(self, losses: Floats) -> Floats:
        """Return the most by which each action may plausibly trail another."""
        log = math.log(self.rounds + 2)
        width = math.sqrt(self._information + 4 * log) + 1 if self.tuning == "paper" else _WIDTH * math.sqrt(log)
        # Only differences matter, and a large common part would round them away.
        losses = losses - losses[0]
        means, products = losses @ self._mean, losses @ self._covariance @ losses.T
        distances = np.sqrt(np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0))
        widest = np.ptp(losses, axis=0) @ np.maximum(self.high, -self.low)
        return np.asarray(np.minimum(means + (width * distances - means).max(axis=1), widest))

    def _gains(self, menu: _Menu) -> Floats:
        """Return what each choice would add to ln det V, once the open decisions that show the same are in."""
        variances = np.linalg.eigvalsh(menu.rows @ self._covariance @ menu.rows.mT).clip(min=0)
        if self._awaited:
            variances /= 1 + np.array([self._awaited.get(key, 0) for key in menu.keys])[:, None] * variances
        return np.asarray(np.log1p(variances).sum(axis=1))

    def _update(self, report: Report) -> None:
        super()._update(report)
        rows, scales = self._in_units_of_noise(report.seen, 1.0 if report.counts is None else report.counts)
        products = rows @ self._covariance
        surprise = np.eye(len(rows)) + products @ rows.T
        gain = np.linalg.solve(surprise, products).T
        self._mean = self._mean + gain @ (scales * report.values - rows @ self._mean)
        self._covariance = self._covariance - (gain @ products + products.T @ gain.T) / 2
        self._information += float(np.linalg.slogdet(surprise)[1])

    def _in_units_of_noise(self, view: View, counts: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """Return the view's rows, each multiplied by the inverse of its noise; and those factors."""
        coefficients, elements, starts = view.compressed()
        rows = np.zeros((view.size, len(self._radii)))
        rows[np.repeat(np.arange(view.size), np.diff(starts)), elements] = coefficients
        if self.tuning == "paper":
            reach = np.abs(rows) @ self._radii
            noise = reach * math.sqrt(np.count_nonzero(reach))
        else:
            noise = np.sqrt(rows**2 @ self._radii**2)
        if self.belief.assumed.one_hot:
            # A symbol is seen or not, however many outcomes show it.
            noise = np.full(view.size, math.sqrt(0.5))
        scales = np.divide(np.sqrt(counts), noise, out=np.zeros(view.size), where=noise > 0)
        return rows * scales[:, None], scales

    def _probes_of(self, action: Indices) -> Iterable[Indices | None]:
        size = min(self.traits.probe_size, len(action)) if self.traits.singles else self.traits.probe_size
        if not 0 < size <= len(action):
            return [None]
        return islice(map(np.array, combinations(sorted(action.tolist()), size)), self.max_actions + 1)

    def _pooled(self, exclude: Indices) -> list[Choice]:
        """Return the best actions, and those of posterior draws, each with a probe of its least known elements."""
        assert self.pool is not None
        actions = self._ranked(self.sign * self._mean, self.pool // 2, exclude)
        variances, directions = np.linalg.eigh(self._covariance)
        noise = self.rng.standard_normal((self.pool - self.pool // 2, len(variances))) * np.sqrt(variances.clip(min=0))
        for draw in self._mean + noise @ directions.T:
            actions += self._ranked(self.sign * draw, 1, exclude)
        doubts = self._covariance.diagonal() * (1 + 0.1 * self.rng.random(len(variances)))
        size, choices = self.traits.probe_size, []
        for action in actions:
            doubted = action[np.argsort(-doubts[action])[:size]] if size else NO_INDICES
            choices.append(Choice(action, next(iter(self._probes_of(doubted)))))
        return choices + self._observers

    def _menu_of(self, choices: list[Choice]) -> _Menu:
        views = [self.oracle.view(each.action, each.probe) for each in choices]
        shape = len(views), max(1, *(each.size for each in views)), len(self._radii)
        check_size(math.prod(shape), MAX_DENSE_CELLS, "entries in the feedback matrices", "Use Thompson.")
        rows = np.zeros(shape)
        for padded, view in zip(rows, views, strict=True):
            padded[: view.size] = self._in_units_of_noise(view)[0]
        losses = self.sign * np.array([self._function_of(each.action) for each in choices])
        return _Menu(choices, losses, rows, [_key(each) for each in views])

    def _opened(self, decision: Decision) -> None:
        super()._opened(decision)
        key = _key(decision.view)
        self._awaited[key] = self._awaited.get(key, 0) + 1

    def _closed(self, decision: Decision) -> None:
        if (left := self._awaited.pop(key := _key(decision.view), 0) - 1) > 0:
            self._awaited[key] = left

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        source = source if self.oracle.payoffs is None else np.arange(len(self._mean))
        kept = np.flatnonzero(source >= 0)
        self._mean[kept], self._information = previous._mean[source[kept]], previous._information
        self._covariance[np.ix_(kept, kept)] = previous._covariance[np.ix_(source[kept], source[kept])]


def best_mixture(gaps: Floats, gains: Floats) -> tuple[int, int, float]:
    """Return the two choices, and the second's chance, that minimise the squared mean gap over the mean gain."""
    order = np.argsort(gaps, kind="stable")
    if gaps[order[0]] <= 0 or gains.max() <= 0:
        return int(order[0]), int(order[0]), 0.0
    # Only a choice that gains more than all with a smaller gap can be of use.
    useful = order[gains[order] > np.maximum.accumulate(np.append(-1, gains[order][:-1]))]
    gap, gain = gaps[useful, None], gains[useful, None]
    more_gap, more_gain = gap.T - gap, gain.T - gain
    with np.errstate(divide="ignore", invalid="ignore"):
        chances = np.where(more_gain > 0, np.clip(gap / more_gap - 2 * gain / more_gain, 0, 1), 0)
        ratios = (gap + chances * more_gap) ** 2 / (gain + chances * more_gain)
    first, second = divmod(int(ratios.argmin()), len(useful))
    return int(useful[first]), int(useful[second]), float(chances[first, second])


def _key(view: View) -> str:
    return hashlib.blake2b(b"".join(each.tobytes() for each in view.compressed()), digest_size=8).hexdigest()

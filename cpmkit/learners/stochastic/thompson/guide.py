"""Exploration for feedback under which playing a promising action may teach nothing about it."""

from functools import cached_property

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.predictive import Predictive
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.decision import Choice
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.feedback.views import Rows, Total, View, stack
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.learners.stochastic.thompson.probes import FreeProbe, Prober, ProbingRound


class _Observers:
    """The oracle's observers, as rows to compute with."""

    def __init__(self, oracle: OracleSpec) -> None:
        self.each = list(oracle.observer_set().observers)
        self.rows, self.owners = _stacked([each.view for each in self.each])
        self.squares = _squared(self.rows)
        self.actions = _sets([each.action for each in self.each])
        self.probes = _sets([each.action if each.probe is None else each.probe for each in self.each])


class Guide(Prober):
    """Weighs what the oracle's observers would teach against what they cost.

    A draw has shown that the favourite may lose `stake` a round to a rival. An observation that removes a share of the
    variance of their difference is worth that share of the stake in each round to come, and there are taken to be as
    many of those as have passed, unless the horizon is known.
    Where the two nearly tie, this buys about t^(2/3) observations in t rounds.
    """

    def __init__(self, oracle: OracleSpec, scale: float, horizon: int | None) -> None:
        self._scale, self._horizon = scale, horizon or 0
        self._oracle, self._traits = oracle, traits_of(oracle.feedback)
        self._free = FreeProbe(oracle, sparing=False)
        # Any action that holds an observer's probe shows it, so the rest can be the best that is known.
        self._refills = self._traits.shows == "probe" and oracle.guarantee.include and not oracle.wants_nonnegative

    @cached_property
    def _observers(self) -> "_Observers":
        return _Observers(self._oracle)

    def choose(self, action: Indices, guess: Floats, now: ProbingRound) -> Choice:
        belief, running, rng, _, situation, plan = now

        def probed(action: Indices) -> Choice:
            if self._traits.observers_only:
                return Choice(action, self._probe_within(action, belief))
            if self._traits.probe_size:
                return self._free.choose(action, guess, now)
            return Choice(action)

        oracle, mean = self._oracle, running.mean
        assert oracle.outcomes is not None
        if self._traits.shows_payoff and oracle.payoffs is None:
            if len(action) >= self._traits.probe_size:
                return probed(action)
            # The guess counted on an action that shows nothing, so a plain draw must say what is in doubt.
            guess = mean + self._scale * running.deviation(rng, running.posterior.root())
            action = plan(guess, situation, NO_INDICES)
        # Ties go against the guess, so that they count as doubts.
        favourite = plan(mean - 1e-9 * (guess - mean), situation, NO_INDICES)
        difference = np.bincount(favourite, minlength=oracle.dim) - np.bincount(action, minlength=oracle.dim)
        if not difference.any():
            return probed(action)
        gap = situation.weighted(1.0 * difference) if oracle.payoffs is None else difference @ oracle.payoffs
        costs = oracle.outcomes.sign * (situation.weighted(mean) if oracle.payoffs is None else oracle.payoffs @ mean)
        if situation.costs is not None:
            costs = costs + situation.costs
        to_come = self._horizon - belief.clock - 1 if belief.clock < self._horizon else belief.clock + 1
        stake = min(to_come, 2 * (belief.assumed.half_life or np.inf)) * abs(float(gap @ guess))
        return self._best_buy([probed(favourite), probed(action)], gap, stake, costs, running, situation)

    def _probe_within(self, action: Indices, belief: Belief) -> Indices | None:
        """Return the observers' probe that lies in the action and has been seen least, if there is one."""
        inside = np.flatnonzero(self._missing(action) == 0)
        if not len(inside):
            return None
        probe: Indices | None = self._observers.each[
            inside[np.argmin(self._observers.probes.apply(belief.exposure)[inside])]
        ].probe
        return probe

    def _best_buy(
        self,
        own: list[Choice],
        difference: Floats,
        stake: float,
        costs: Floats,
        running: Predictive,
        situation: Situation,
    ) -> Choice:
        """Return the best buy among `own` (the favourite, then its rival) and the playable observers.

        Args:
            own: The favourite and the rival, each with its probe.
            difference: The coefficients of the gap between the two.
            stake: What knowing that gap is worth.
            costs: Each element's expected loss.
            running: The posterior.
            situation: The round's.
        """
        exclude, noise = situation.exclude, running.noise
        covariance = running.covariance(difference)
        variance = max(float(difference @ covariance), 1e-300)

        def worth(rows: View, squares: View, owners: Indices, count: int) -> Floats:
            gains = np.bincount(owners, rows.apply(covariance) ** 2 / (squares.apply(noise) + 1e-300), count)
            return np.asarray(stake * gains / (gains + variance))

        rows, owners = _stacked([self._oracle.view(each.action, each.probe) for each in own])
        options = list(zip(own, worth(rows, _squared(rows), owners, len(own)), strict=True))
        values = worth(self._observers.rows, self._observers.squares, self._observers.owners, len(self._observers.each))
        banned = np.zeros(self._oracle.dim)
        banned[exclude] = 1.0
        needs = self._observers.probes if self._refills else self._observers.actions
        merits = np.where(needs.apply(banned) > 0, -np.inf, values - needs.apply(costs) * (not self._refills))
        if len(merits) and np.isfinite(merits.max()):
            best = int(merits.argmax())
            if (choice := self._playable(best, costs, situation)) is not None:
                options.append((choice, values[best]))
        known = situation.oracle_for(self._oracle).objective
        return max(options, key=lambda each: each[1] - costs[each[0].action].sum() - known(each[0].action))[0]

    def _playable(self, number: int, costs: Floats, situation: Situation) -> Choice | None:
        observer, oracle = self._observers.each[number], self._oracle
        if not self._refills or observer.probe is None:
            action = np.array(observer.action)
        else:
            try:
                action = situation._replace(include=np.union1d(situation.include, observer.probe)).minimiser(
                    oracle, costs
                )
            except InfeasibleError:
                return None
        allowed = situation.is_plain or (
            situation.admits(oracle, action) and (situation.terms is None or situation.terms.allow(action, oracle.dim))
        )
        return Choice(action, observer.probe) if allowed else None

    def _missing(self, action: Indices) -> Floats:
        outside = np.ones(self._oracle.dim)
        outside[action] = 0.0
        return self._observers.probes.apply(outside)


def _stacked(views: list[View]) -> tuple[Rows, Indices]:
    """Return all the views' rows, and the view that each came from."""
    return stack(views), np.repeat(np.arange(len(views)), [view.size for view in views])


def _squared(rows: Rows) -> Rows:
    coefficients, elements, starts = rows.compressed()
    return Rows(coefficients**2, elements, starts)


def _sets(sets: list[Indices]) -> Rows:
    return stack([Total(each) for each in sets])

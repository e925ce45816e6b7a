"""Exploration for feedback under which playing a promising action may teach nothing about it."""

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Choice
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.feedback import traits_of
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.views import Rows, Total, View, stack


class Guide:
    """Weighs what the oracle's observers would teach against what they cost.

    A draw has shown that the favourite may lose `stake` a round to a rival. An observation that removes a share of the
    variance of their difference is worth that share of the stake in each round to come, and there are taken to be as
    many of those as have passed. Where the two nearly tie, this buys about t^(2/3) observations in t rounds.
    """

    def __init__(self, oracle: OracleSpec) -> None:
        self._oracle = oracle
        self._observers = list(oracle.observer_set().observers)
        self._rows, self._owners = _stacked([each.view for each in self._observers])
        self._squares = _squared(self._rows)
        self._actions = _sets([each.action for each in self._observers])
        self._probes = _sets([each.action if each.probe is None else each.probe for each in self._observers])
        # Any action that holds an observer's probe shows it, so the rest can be the best that is known.
        self._refills = (
            traits_of(oracle.feedback).shows == "probe" and oracle.guarantee.include and not oracle.wants_nonnegative
        )

    def probe_within(self, action: Indices, belief: Belief) -> Indices | None:
        """Return the observers' probe that lies in the action and has been seen least, if there is one."""
        inside = np.flatnonzero(self._missing(action) == 0)
        if not len(inside):
            return None
        probe: Indices | None = self._observers[inside[np.argmin(self._probes.apply(belief.exposure)[inside])]].probe
        return probe

    def choose(
        self, own: list[Choice], difference: Floats, stake: float, costs: Floats, belief: Belief, exclude: Indices
    ) -> Choice:
        """Return the best buy among `own` (the favourite, then its rival) and the playable observers.

        Args:
            own: The favourite and the rival, each with its probe.
            difference: The coefficients of the gap between the two.
            stake: What knowing that gap is worth.
            costs: Each element's expected loss.
            belief: The posterior.
            exclude: The unavailable elements.
        """
        covariance, noise = belief.quick_covariance(difference), belief.quick_noise()
        variance = max(float(difference @ covariance), 1e-300)

        def worth(rows: View, squares: View, owners: Indices, count: int) -> Floats:
            gains = np.bincount(owners, rows.apply(covariance) ** 2 / (squares.apply(noise) + 1e-300), count)
            return np.asarray(stake * gains / (gains + variance))

        rows, owners = _stacked([self._oracle.view(each.action, each.probe) for each in own])
        options = list(zip(own, worth(rows, _squared(rows), owners, len(own)), strict=True))
        values = worth(self._rows, self._squares, self._owners, len(self._observers))
        banned = np.zeros(self._oracle.dim)
        banned[exclude] = 1.0
        needs = self._probes if self._refills else self._actions
        merits = np.where(needs.apply(banned) > 0, -np.inf, values - needs.apply(costs) * (not self._refills))
        if len(merits) and np.isfinite(merits.max()):
            best = int(merits.argmax())
            if (choice := self._playable(best, costs, exclude)) is not None:
                options.append((choice, values[best]))
        return max(options, key=lambda option: option[1] - costs[option[0].action].sum())[0]

    def _playable(self, number: int, costs: Floats, exclude: Indices) -> Choice | None:
        observer = self._observers[number]
        if not self._refills or observer.probe is None:
            return Choice(np.array(observer.action), observer.probe)
        try:
            return Choice(self._oracle.argmin(costs, include=observer.probe, exclude=exclude).action, observer.probe)
        except InfeasibleError:
            return None

    def _missing(self, action: Indices) -> Floats:
        outside = np.ones(self._oracle.dim)
        outside[action] = 0.0
        return self._probes.apply(outside)


def _stacked(views: list[View]) -> tuple[Rows, Indices]:
    """Return all the views' rows, and the view that each came from."""
    return stack(views), np.repeat(np.arange(len(views)), [view.size for view in views])


def _squared(rows: Rows) -> Rows:
    coefficients, elements, starts = rows.compressed()
    return Rows(coefficients**2, elements, starts)


def _sets(sets: list[Indices]) -> Rows:
    return stack([Total(each) for each in sets])

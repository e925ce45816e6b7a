"""What to play in place of an observer that is unavailable."""

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.core.decision import Choice
from cpmkit.core.observers import Observer
from cpmkit.core.observers.search import favouring
from cpmkit.core.oracle import OracleSpec


def stand_in(
    oracle: OracleSpec, observer: Observer, exclude: Indices, rng: np.random.Generator, *, any_rows: bool
) -> Choice | None:
    """Return the nearest available action that shows something, or None.

    With `any_rows`, a probe's lost elements are replaced too. All ties are broken at random, so that the stand-ins of
    many passes span what is still available.
    """
    if oracle.payoffs is not None:
        # One row of a game says nothing about what another would show.
        return None
    probe = observer.probe
    action = _nearest(oracle, observer.action if probe is None else probe, exclude, rng)
    if probe is not None and not np.isin(probe, action).all():
        if not any_rows or oracle.traits.observers_only or len(action) < len(probe):
            return None
        preference = np.isin(action, probe) + rng.random(len(action))
        probe = action[np.sort(preference.argsort()[-len(probe) :])]
    return Choice(action, probe) if oracle.view(action, probe).size else None


def _nearest(oracle: OracleSpec, wanted: Indices, exclude: Indices, rng: np.random.Generator) -> Indices:
    """Return an available action that holds as many of these elements as it can."""
    jitter = rng.random(oracle.dim)
    if not oracle.linear:
        favour = jitter / 1000
        favour[wanted] = 1
        return oracle.best(favouring(oracle.outcomes, favour), exclude=exclude)[0].action
    # Where the sign is free, a larger action is better: it has more to fill a probe with.
    weights = 1 + jitter if oracle.wants_nonnegative else -jitter
    weights[wanted] = 0 if oracle.wants_nonnegative else -2 * oracle.max_size
    return oracle.without_objective.minimiser(weights, exclude)

"""The exact optimum under clicks, where a payoff is no plain sum, so that the oracle alone may miss it."""

import math
from functools import lru_cache
from itertools import chain, combinations

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import UnsupportedError
from cpmkit.core.feedback.clicks import PositionBias
from cpmkit.core.limits import MAX_RANKED_ACTIONS, check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation


def best_order(oracle: OracleSpec, action: Indices, means: Floats) -> Indices:
    """Put the best items where most look, which a learner's oracle may not be allowed to know."""
    if not isinstance(oracle.feedback, PositionBias):
        return action
    _require_plain_slate(oracle)
    places = np.argsort(-oracle.feedback.true_chances(len(action)), kind="stable")
    return action[np.argsort(oracle.losses(means)[action], kind="stable")][places.argsort()]


def best_priced(oracle: OracleSpec, means: Floats, prices: Floats, situation: Situation) -> Indices:
    """Return the slate whose loss, plus the prices of its items, is least."""
    from scipy.optimize import linear_sum_assignment

    _require_plain_slate(oracle)
    assert oracle.outcomes is not None
    sign, pins, slots = oracle.outcomes.sign, situation.include, oracle.max_size
    free = np.setdiff1d(np.arange(oracle.dim), np.union1d(pins, situation.exclude))
    if isinstance(oracle.feedback, PositionBias):
        items = np.concatenate([pins, free])
        losses = sign * np.outer(oracle.feedback.true_chances(slots), means[items]) + prices[items]
        # A bonus above any difference between two slates makes sure of the pins.
        losses[:, : len(pins)] -= 2 * slots * np.ptp(losses) + 1
        return items[linear_sum_assignment(losses)[1]]
    chosen = free[_subsets(len(free), slots - len(pins))]
    missed = np.prod(1 - means[pins]) * np.prod(1 - means[chosen], axis=1)
    return np.concatenate([pins, chosen[np.argmin(prices[chosen].sum(axis=1) - sign * missed)]])


@lru_cache(maxsize=4)
def _subsets(items: int, size: int) -> Indices:
    count, cure = math.comb(items, size), "Simulate fewer items or slots, or leave out the Budget and Quota."
    check_size(count, MAX_RANKED_ACTIONS, "slates to try for a cascade's exact optimum", cure)
    return np.fromiter(chain.from_iterable(combinations(range(items), size)), np.int64).reshape(count, size)


def _require_plain_slate(oracle: OracleSpec) -> None:
    if not oracle.problem.in_order_of_merit or oracle.problem.sum_limits:
        raise UnsupportedError(
            f"Regret needs the exact optimum, which is not known for {oracle.problem!r} under {oracle.feedback!r} "
            "with these limits or rules. Leave them out of the simulation."
        )

"""Intervals for the gain over a live control, for looks after every round or for one at its planned end."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Mask, as_confidence, as_floats
from cpmkit.core.errors import InputError

# Stakes halve from the boldest that can be of use. Bold ones pay soonest, so they get most of the capital.
_STAKES = 0.5 ** np.arange(16)
_CAPITAL = 1 / np.arange(2, 18) ** 1.5
_MOST_RISKED = 0.95


def live_gain(
    payoffs: ArrayLike, controlled: ArrayLike, shares: ArrayLike, low: float, high: float, confidence: float = 0.95
) -> tuple[float, float, float]:
    """Return the learner's mean payoff a round less the old plan's, and the two ends of an interval for it.

    With probability `confidence`, the interval holds the mean gain over the rounds so far at all times at once. Either
    side's mean may change as it likes. For losses, negate the payoffs and their range.

    Args:
        payoffs: Each round's payoff, or an unbiased estimate of it, in the order of the rounds.
        controlled: Whether each round went to the old plan.
        shares: Each round's chance of that, or one for all. Rounds at 0 or 1 compare nothing, and are left out.
        low: The least that a payoff can be. The narrower the range, the sooner the interval is of use.
        high: The most.
        confidence: The interval's level.
    """
    tail = (1 - as_confidence(confidence)) / 2
    values = as_floats(payoffs, "payoffs", shape=(None,))
    old = as_floats(controlled, "controlled", shape=values.shape) != 0
    chances = as_floats(shares, "shares")
    if chances.shape not in ((), values.shape) or ((chances < 0) | (chances > 1)).any():
        raise InputError("shares must be one chance from 0 to 1, or one for each payoff.")
    if not 0 < (span := float(high - low)) < math.inf:
        raise InputError(f"low and high must be finite, with low below high, not {low!r} and {high!r}.")
    if (outside := np.abs((values - low) / span - 0.5) > 0.5 + 1e-9).any():
        raise InputError(f"payoffs[{outside.argmax()}] is outside {low:g} to {high:g}. Widen the range.")
    chances = np.broadcast_to(chances, values.shape)
    drawn = (chances > 0) & (chances < 1)
    if not drawn.any():
        return 0.0, -span, span
    values, old, chances = np.clip((values[drawn] - low) / span, 0, 1), old[drawn], chances[drawn]
    least = _least_gain(values, old, chances, tail)
    most = -_least_gain(values, ~old, 1 - chances, tail)
    gain = 0.0
    if old.any() and not old.all():
        gain = float(np.average(values, weights=~old / (1 - chances)) - np.average(values, weights=old / chances))
    return span * min(max(gain, least), most), span * least, span * most


def final_gain(
    payoffs: Floats, old: Mask, shares: Floats, sizes: Floats, confidence: float
) -> tuple[float, float, float]:
    """Do as `live_gain` for a single look at the planned end, by Welch's interval. Each side needs two rounds.

    `sizes` were known before each draw, so what they explain of the payoffs, as on a busy day, is no noise.
    """
    from scipy.special import stdtrit

    surprises = payoffs - sizes * (payoffs.sum() / sizes.sum() if sizes.any() else 0.0)
    means, variances, counts = np.zeros((3, 2))
    for side, (among, chances) in enumerate(((~old, 1 - shares), (old, shares))):
        own, weights = surprises[among], 1 / chances[among] / (1 / chances[among]).sum()
        means[side], counts[side] = weights @ own, len(own)
        variances[side] = weights**2 @ (own - means[side]) ** 2 * len(own) / (len(own) - 1)
    # A side whose values are all alike, as with a few yes-or-no outcomes, is not thereby free of noise.
    variances = (
        np.maximum(variances, surprises.var() * (variances < 1e-12 * surprises.var() + 1e-300) / counts) + 1e-100
    )
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    gain, radius = float(means[0] - means[1]), float(stdtrit(freedom, (1 + confidence) / 2) * np.sqrt(variances.sum()))
    return gain, gain - radius, gain + radius


def _least_gain(values: Floats, old: Mask, chances: Floats, tail: float) -> float:
    """Bound the mean gain from below by betting, for values from 0 to 1.

    A round's surprise has the mean `gain - forecast`, so `(1 + stake * surprise) * exp(stake * (forecast - gain))` has
    a mean of at most 1. By Ville's inequality, the product over the rounds ever reaches `1 / tail` with a chance of
    at most `tail`.
    """
    from scipy.optimize import brentq
    from scipy.special import logsumexp

    overall = _mean_before(values, np.ones_like(old), 0.5)
    usual_old, usual_new = _mean_before(values, old, overall), _mean_before(values, ~old, overall)
    stakes = 2 * min(chances[0], 1 - chances[0]) * _STAKES
    wealth = np.log(_CAPITAL / _CAPITAL.sum())
    for place, stake in enumerate(stakes):
        # Any forecast made beforehand will do, so each is moved until no outcome can ruin this bet.
        of_old = np.maximum(usual_old, 1 - _MOST_RISKED * chances / stake)
        of_new = np.minimum(usual_new, _MOST_RISKED * (1 - chances) / stake)
        surprises = np.where(old, (of_old - values) / chances, (values - of_new) / (1 - chances))
        wealth[place] += np.log1p(stake * surprises).sum() + stake * (of_new - of_old).sum()

    def excess(gain: float) -> float:
        return float(logsumexp(wealth - stakes * len(values) * gain)) + math.log(tail)

    if excess(-1) <= 0:
        return -1.0
    return 1.0 if excess(1) >= 0 else float(brentq(excess, -1, 1, xtol=1e-14))


def _mean_before(values: Floats, among: Mask, start: Floats | float) -> Floats:
    """Return, for each round, the mean of `start` and the earlier values among these."""
    kept = values * among
    return np.asarray((start + np.cumsum(kept) - kept) / (1 + np.cumsum(among) - among))

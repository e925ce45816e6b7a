"""Intervals that allow for heavy weights and for what the log cannot tell."""

import math

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.evidence.question import Answer

# A few values say little of how far outcomes stray, so the declared range stands in. Its say fades at this pace.
_FEW = 4
_LARGEST_VARIANCE = 0.25


def ends(answer: Answer, confidence: float) -> tuple[float, float]:
    """Return a score interval, widened by the slack.

    A normal interval fails when the values that carry most weight are rare, since a log without them shows no
    variance. If the truth were higher by x, such values would add about `x * jump` to the variance. As in Wilson's
    interval, each end is the x that lies just within reach under its own variance.
    """
    from scipy.special import stdtrit

    quantile = -float(stdtrit(max(answer.freedom, _FEW), (1 - confidence) / 2))
    lean = quantile**2 * answer.jumps / 2
    below, above = lean + np.sqrt(lean**2 + quantile**2 * answer.variance) + answer.slack
    return answer.value - float(below), answer.value + float(above)


def noise_variance(residuals: Floats, freedom: float) -> float:
    """Return the variance of a value about its mean, in squared spans."""
    return float(residuals @ residuals) / max(freedom, 1) + _LARGEST_VARIANCE * math.exp(-freedom / 2)


def range_share(squares: float, fourths: float, residuals: Floats, freedom: float) -> float:
    """Return how much of the declared range a new value may cross, given the sums of these powers of the weights."""
    if not fourths or np.abs(residuals).max(initial=0) < 1e-9:
        return 1.0
    carriers = squares**2 / fourths
    return math.exp(min(1 - min(carriers, freedom) / _FEW, 0))


def reach(room: Floats, strayed: Floats, share: Floats | float, strict: bool) -> Floats:
    """Return how far values may go one way: as far as others have strayed, and a share of the room that is left."""
    room = np.maximum(room, 0)
    return np.asarray(np.maximum(np.minimum(room, strayed) if strict else strayed, share * room))


def jumps(weights: Floats, parts: Floats, down: Floats, up: Floats) -> Floats:
    """Return how far a value moves the estimate down and up, averaged by the values' `parts` in the variance."""
    parts = parts * np.abs(weights)
    return np.array([parts @ np.where(weights > 0, down, up), parts @ np.where(weights > 0, up, down)])


def slack(amounts: Floats, guesses: Floats, low: Floats, high: Floats) -> Floats:
    """Return two rows: how much lower, and higher, each amount times its mean may be than with the guess."""
    moves = amounts * (low - guesses), amounts * (high - guesses)
    return np.array([-np.minimum(*moves), np.maximum(*moves)])

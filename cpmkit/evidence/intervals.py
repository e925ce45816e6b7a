"""Intervals that allow for heavy weights and for what the log cannot tell."""

import math

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.evidence.question import Answer

# Student's t with fewer degrees of freedom would add nothing to the room that is kept for the range.
_FEW = 4
_LARGEST_VARIANCE = 0.25


def ends(answer: Answer, confidence: float) -> tuple[float, float]:
    """Return a score interval, widened by the slack.

    A normal interval fails when the values that matter most are rare, such as jams or heavily weighted ones, since a
    log without them shows no variance. If the truth were higher by x, such values would add about `x * jump` to the
    variance. As in Wilson's interval, each end is the x that lies just within reach under its own variance.
    """
    from scipy.special import stdtrit

    quantile = -float(stdtrit(max(answer.freedom, _FEW), (1 - confidence) / 2))
    lean = quantile**2 * answer.jumps / 2
    below, above = lean + np.sqrt(lean**2 + quantile**2 * answer.variance) + answer.slack
    return answer.value - float(below), answer.value + float(above)


def noise_variance(residuals: Floats, freedom: float) -> float:
    """Return the variance of a value about its mean, in squared spans."""
    return float(residuals @ residuals) / max(freedom, 1) + _LARGEST_VARIANCE * math.exp(-freedom / 2)


def reach(room: Floats, strayed: Floats, most: Floats | float) -> Floats:
    """Return how far a value may go one way: through the room in its range, or as far as others have strayed."""
    return np.asarray(np.maximum(np.maximum(room, np.minimum(strayed, most)), 0))


def jumps(weights: Floats, parts: Floats, down: Floats, up: Floats) -> Floats:
    """Return how far a value moves the estimate down and up, averaged by the values' `parts` in the variance."""
    parts = parts * np.abs(weights)
    return np.array([parts @ np.where(weights > 0, down, up), parts @ np.where(weights > 0, up, down)])


def slack(amounts: Floats, guesses: Floats, low: Floats, high: Floats) -> Floats:
    """Return two rows: how much lower, and higher, each amount times its mean may be than with the guess."""
    moves = amounts * (low - guesses), amounts * (high - guesses)
    return np.array([-np.minimum(*moves), np.maximum(*moves)])

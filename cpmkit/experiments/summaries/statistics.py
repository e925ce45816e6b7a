"""Confidence intervals over seeds."""

import numpy as np

from cpmkit.core.arrays import Floats, as_confidence


def mean_and_margin(samples: Floats, confidence: float) -> tuple[Floats, Floats]:
    """Return the mean over the first axis and the half-width of its Student-t interval. NaN where it takes more."""
    from scipy.special import stdtrit

    confidence = as_confidence(confidence)
    count, unknown = len(samples), np.full(samples.shape[1:], np.nan)
    if count < 2:
        return (samples[0] if count else unknown), unknown
    return samples.mean(axis=0), -stdtrit(count - 1, (1 - confidence) / 2) * samples.std(axis=0, ddof=1) / count**0.5

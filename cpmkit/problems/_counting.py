"""Logs of the numbers of subsets and matchings, which are too large to hold as floats."""

import math

import numpy as np

from cpmkit.core.arrays import Indices


def log_choose(n: int, k: int) -> float:
    """Return the log of the number of ways to choose `k` of `n`."""
    return max(0.0, math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1))


def log_choose_up_to(n: int, most: int) -> float:
    """Return the log of the number of ways to choose at most `most` of `n`."""
    sizes = np.arange(1, min(most, n) + 1)
    return float(np.logaddexp.reduce(np.cumsum(np.log((n - sizes + 1) / sizes)), initial=0.0))


def log_independent_choices(options: Indices, quotas: Indices, *, exactly: bool) -> float:
    """Return the log of the number of ways for each chooser to take its quota, or up to it, of its own options."""
    stride = int(quotas.max()) + 1
    kinds, repeats = np.unique(options * stride + quotas, return_counts=True)
    log_ways = log_choose if exactly else log_choose_up_to
    return sum(n * log_ways(*divmod(kind, stride)) for kind, n in zip(kinds.tolist(), repeats.tolist(), strict=True))


def log_assignments(left: int, right: int, *, partial: bool) -> float:
    """Return the log of the number of one-to-one matchings that cover the left side or, if `partial`, any part."""
    if not partial:
        return math.lgamma(right + 1) - math.lgamma(right - left + 1)
    sizes = np.arange(1, min(left, right) + 1)
    growth = (left - sizes + 1) * (right - sizes + 1) / sizes
    return float(np.logaddexp.reduce(np.cumsum(np.log(growth)), initial=0.0))

"""Good and bad spells, and trends: a level that all elements share, and that moves from period to period.

It is the model's drifting level. But a log is scored over all its rounds, so this smooths where a learner filters.
"""

from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.model import STILLNESS
from cpmkit.core.arrays import Floats, Indices

MOST_PERIODS = 64
# The level's possible variances beside that of a value's noise, and the shares of the log for which it may last.
_SIZES, _TIMES = 3.0 ** np.arange(-5, 4), 4.0 ** np.arange(-4, 2)
# A plan is not told from its period if leaving these many parts of the log a level each would multiply the variance.
_PARTS, _CONFOUNDED = 8, 4.0


class PeriodSums(NamedTuple):
    """What a least-squares fit leaves for the periods' levels, which are in spans.

    Attributes:
        gram: The information on them, once the elements' means and responses have had theirs.
        pulls: The residuals' products with each.
        exposure: How much of each the estimate holds.
    """

    gram: Floats
    pulls: Floats
    exposure: Floats


class Spells(NamedTuple):
    """What the moving level does to an estimate.

    Attributes:
        levels: Each period's, or zeros unless they clearly moved.
        shift: What makes up for those.
        variance: What is left in doubt.
        confounded: Whether the elements in question were seen in different parts of the log.
    """

    levels: Floats
    shift: float
    variance: float
    confounded: bool


def periods_of(rounds: int) -> Indices:
    """Return each round's period."""
    return np.arange(rounds) * min(rounds, MOST_PERIODS) // rounds


def spells(sums: PeriodSums, wanted: Floats, noise: float, freedom: float, count: float, weights: float) -> Spells:
    """Average over how far and how fast the level may move, each by its restricted likelihood.

    Args:
        sums: From the fit.
        wanted: How much of each period's level the truth holds.
        noise: The residuals' variance.
        freedom: Their degrees of freedom.
        count: The outcomes that a typical value averages.
        weights: The sum of the rows' squared weights in the estimate.
    """
    # What the log does not identify is missing from all periods alike, and is allowed for elsewhere.
    lacking, size = (gap := wanted - sums.exposure) - gap.mean(), len(wanted)
    distances, sizes = np.abs(np.subtract.outer(*[np.arange(size) / size] * 2)), _SIZES[:, None] / count
    odds, levels, variances = [], [], []
    for time in _TIMES:
        root = np.linalg.cholesky(np.exp(-distances / time))
        strengths, directions = np.linalg.eigh(root.T @ sums.gram @ root)
        basis, gains = root @ directions, 1 + sizes * np.maximum(strengths, 0)
        pulls, left = sums.pulls @ basis, sizes / gains
        kept = np.maximum(1 - left @ pulls**2 / (noise * max(freedom, 1)), 1e-12)
        odds.append(-(np.log(gains).sum(axis=1) + freedom * np.log(kept)) / 2)
        levels.append((left * pulls) @ basis.T)
        variances.append(noise * kept * (left @ (lacking @ basis) ** 2))
    # Beforehand, a level that stays still is as likely as all the others together.
    logs = np.append(np.concatenate(odds) - np.log(len(_TIMES) * len(_SIZES)), 0.0)
    chances = (relative := np.exp(logs - logs.max())) / relative.sum()
    each = np.vstack([*levels, np.zeros(size)])
    found = chances @ each * (chances[-1] < np.exp(-STILLNESS))
    variance = chances @ (np.append(np.concatenate(variances), 0.0) + ((each - found) @ lacking) ** 2)
    return Spells(found, float(found @ lacking), float(variance), _confounded(sums.gram, lacking, weights))


def _confounded(gram: Floats, lacking: Floats, weights: float) -> bool:
    parts = np.eye(_PARTS)[np.arange(len(gram)) * min(_PARTS, len(gram) // 4) // len(gram)]
    coarse, gap = parts.T @ gram @ parts, lacking @ parts
    ridge = 1e-6 * (1 + coarse.trace()) * np.eye(_PARTS)
    return bool(gap @ np.linalg.solve(coarse + ridge, gap) > (_CONFOUNDED - 1) * weights > 0)

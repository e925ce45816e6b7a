"""How fast worst-case regret grows with the horizon."""

from dataclasses import dataclass
from functools import cache

import numpy as np

HORIZONS = (250, 1000, 4000)
GAPS = 0.8 / 2.0 ** np.arange(10)


@dataclass(frozen=True)
class Growth:
    """The fitted slope of log regret on log horizon, its standard error, and each horizon's worst gap and regret."""

    slope: float
    error: float
    gaps: list[float]
    regrets: list[float]

    def __str__(self):
        regrets, gaps = " ".join(f"{x:,.0f}" for x in self.regrets), " ".join(f"{x:g}" for x in self.gaps)
        return f"slope {self.slope:.2f} ± {self.error:.2f}, regrets {regrets}, at gaps {gaps}"


def worst_case_growth(regret, *, seeds):
    """Fit the growth of the mean regret at each horizon's worst gap.

    `regret(horizon, gap, seed)` makes one run. The longest horizon gets `seeds` runs a gap; shorter, cheaper ones more.
    """

    @cache
    def runs(horizon, rung):
        count = round(seeds * (HORIZONS[-1] / horizon) ** 0.5)
        return np.array([regret(horizon, GAPS[rung], seed) for seed in range(count)])

    rung, rungs, worst = 1, [], []
    for horizon in HORIZONS:
        rung = _climb(lambda each, horizon=horizon: runs(horizon, each).mean(), rung)
        rungs.append(rung)
        worst.append(runs(horizon, rung))
        rung = min(rung + 1, len(GAPS) - 1)
    means = np.array([each.mean() for each in worst])
    errors = np.array([each.std(ddof=1) / len(each) ** 0.5 for each in worst]) / means
    centred = np.log(HORIZONS) - np.log(HORIZONS).mean()
    weights = centred / (centred @ centred)
    return Growth(weights @ np.log(means), np.linalg.norm(weights * errors), GAPS[rungs].tolist(), means.tolist())


def _climb(height, rung):
    """Return a rung of `GAPS` that is as high as both its neighbours."""
    while (highest := max((each for each in (rung, rung - 1, rung + 1) if 0 <= each < len(GAPS)), key=height)) != rung:
        rung = highest
    return rung

"""How fast worst-case regret grows with the horizon."""

from dataclasses import dataclass
from functools import cache

import numpy as np

# Over this span √T grows 8 times, and T^(2/3) 16 times.
HORIZONS = (500, 32_000)
# Half the distance between the two rates, so that no slope passes for both.
TOLERANCE = 1 / 12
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


def worst_case_growth(regret, *, rate, seeds):
    """Fit the growth of the mean regret at each horizon's worst gap.

    `regret(horizon, gap, seed)` makes one run. The long horizon's worst gap gets `seeds` runs, and the short one's four
    times as many. A quarter of them find that gap, in a search that starts where the expected `rate` puts it.
    """
    regret = cache(regret)

    def runs(horizon, rung, share=1):
        count = max(round(share * seeds * (1 if horizon == HORIZONS[-1] else 4)), 1)
        return np.array([regret(horizon, GAPS[rung], seed) for seed in range(count)])

    rung, rungs, worst = 2, [], []
    for horizon in HORIZONS:
        rung = _climb(lambda each, horizon=horizon: runs(horizon, each, 1 / 4).mean(), rung)
        rungs.append(rung)
        worst.append(runs(horizon, rung))
        rung = min(rung + round(np.log2(HORIZONS[-1] / HORIZONS[0]) * (1 - rate)), len(GAPS) - 1)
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

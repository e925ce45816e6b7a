"""How fast worst-case regret grows with the horizon."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Growth:
    """The fitted slope of log regret on log horizon, and for each horizon the worst gap and its mean regret."""

    slope: float
    horizons: list[int]
    gaps: list[float]
    regrets: list[float]

    def row(self, name):
        """Return a row of a Markdown table: the name, the horizons, the worst regrets and the slope."""
        horizons, regrets = (", ".join(f"{x:,.0f}" for x in each) for each in (self.horizons, self.regrets))
        return f"| {name} | {horizons} | {regrets} | {self.slope:.2f} |"


def worst_case_growth(regret, horizons, gaps, seeds):
    """Fit the growth of the largest mean regret over gaps.

    `regret(horizon, gap, seed)` makes one run. `gaps` is a list, or a function of the horizon that gives one.
    """
    worst = []
    for horizon in horizons:
        tried = gaps(horizon) if callable(gaps) else gaps
        worst.append(max((float(np.mean([regret(horizon, gap, seed) for seed in seeds])), gap) for gap in tried))
    regrets, worst_gaps = map(list, zip(*worst, strict=True))
    slope = float(np.polyfit(np.log(horizons), np.log(regrets), 1)[0])
    return Growth(slope, list(horizons), worst_gaps, regrets)

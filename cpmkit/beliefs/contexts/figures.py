"""The figures that users are shown for one context."""

from typing import TYPE_CHECKING

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.contexts.fitting import Fit
from cpmkit.core.arrays import Floats
from cpmkit.core.decision import Estimate

if TYPE_CHECKING:
    from cpmkit.beliefs.belief import Belief


class Given:
    """Answers a belief's queries in a context. The doubts that the blind figures allow for are added to its own.

    Args:
        belief: The one that ignores contexts.
        found: The responses' posterior.
        generous: The same, if responses vary more than they seem to.
        vector: The context in the raw columns.
    """

    def __init__(self, belief: "Belief", found: Fit, generous: Fit, vector: Floats) -> None:
        data = found.regression
        self._belief, self._found, self._generous, self._vector = belief, found, generous, data.standardised(vector)
        self._jams = data.products.excess * data.blind.own[: belief.dim] ** 2 / (data.blind.noise + 1e-300)
        # Nothing is known of the response to a number that has never varied.
        self._unexplored = data.deviations(generous.variances.own) ** 2 @ (~data.varies & (vector != 0))

    def mean(self, shift: Matrix = None) -> Floats:
        """Return the posterior mean."""
        return np.asarray(self._found.coefficients @ self._vector + self._jams)

    def noise(self) -> Floats:
        """Return the variance of each outcome about its mean."""
        return self._found.noise()

    def forecast(self, function: Floats, measured: bool, shift: Matrix = None) -> tuple[float, float]:
        """Return `function @ means` as it is to be reported, and a variance that allows for the fit's own errors."""
        belief, rival = self._belief, self._generous
        reported, doubted = belief.forecast(function, measured)
        mean = float(function @ self.mean())
        variance = rival.variance(function, self._vector)[0] + function**2 @ self._unexplored
        variance += (function @ (rival.coefficients - self._found.coefficients) @ self._vector) ** 2
        variance += max(doubted - belief.variance(function), 0.0)
        least = doubted * self._found.variances.noise / belief.posterior.levels.noise
        return mean + reported - float(function @ belief.mean()), max(float(variance), least)

    def estimate(self, shift: Matrix = None) -> Estimate:
        """Return each mean and its standard deviation: NaN and infinity for an element that no data identify."""
        unknown, mean = np.isnan(self._belief.estimate().mean), self.mean()
        variance = self._generous.variance(np.ones(len(mean)), self._vector, each=True) + self._unexplored
        variance += ((self._generous.coefficients - self._found.coefficients) @ self._vector) ** 2
        return Estimate(np.where(unknown, np.nan, mean), np.where(unknown, np.inf, np.sqrt(variance)))

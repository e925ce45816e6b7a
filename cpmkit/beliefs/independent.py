"""The belief for feedback that shows single outcomes: a few numbers per element."""

from typing import Self

import numpy as np

from cpmkit.beliefs.belief import Assumptions, Belief, Boldness
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.views import View


class IndependentBelief(Belief):
    """One Gaussian per element, each with its own noise level. Every row that it sees must be a single outcome.

    Attributes:
        evidence: For each element, in five rows: the number of observations, their average, their sum of squared
            deviations, the least and the greatest.
    """

    kind = "independent"
    saved = ("evidence",)

    def __init__(self, assumed: Assumptions) -> None:
        super().__init__(assumed)
        self.evidence = np.zeros((5, self.dim))
        self._constants = np.zeros((6, self.dim))
        self._constants[0] = assumed.mean
        np.square(assumed.sd, out=self._constants[1])
        self._constants[2] = assumed.width
        np.divide(1.0, assumed.width, out=self._constants[3], where=assumed.width > 0)
        self._constants[4], self._constants[5] = assumed.limits or (-np.inf, np.inf)

    @property
    def exposure(self) -> Floats:  # type: ignore[override]
        count: Floats = self.evidence[0]
        return count

    def absorb(self, view: View, values: Floats, when: int | None = None) -> None:
        self._kernels.tally(self.evidence, view.elements, values, self.weight_of(when))

    def absorb_log(self, view: View, values: Floats, weights: Floats) -> None:
        self._kernels.tally_weighted(self.evidence, view.elements, values, weights)

    def posterior(self) -> Floats:
        """Return three rows: each element's posterior mean, posterior standard deviation and noise variance."""
        assumed = self.assumed
        rows: Floats = self._kernels.independent_posterior(
            self.evidence, self._constants, assumed.informed, assumed.noise_known, 0
        )
        return rows

    def mean(self) -> Floats:
        mean: Floats = self.posterior()[0]
        return mean

    centre = mean

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        mean, sd, _ = self.posterior()
        return np.asarray(mean + sd * rng.standard_normal((count, self.dim)))

    def covariance(self, function: Floats) -> Floats:
        return np.asarray(self.posterior()[1] ** 2 * function)

    def noise(self) -> Floats:
        noise: Floats = self.posterior()[2]
        return noise

    def measured(self, function: Floats) -> bool:
        return not np.isnan(self.estimate().mean[function != 0]).any()

    def estimate(self) -> Estimate:
        mean, sd, noise = self.posterior()
        count, average = self.evidence[:2]
        seen = (count > 1e-9) & (self.assumed.sd > 0)
        if not self.assumed.informed:
            # The default prior is a device for exploring, and has no place in a measurement.
            mean[seen], sd[seen] = average[seen], np.sqrt(noise[seen] / count[seen])
        unknown = ~seen & (self.assumed.sd > 0)
        return Estimate(np.where(unknown, np.nan, mean), np.where(unknown, np.inf, sd))

    def estimate_of(self, function: Floats) -> tuple[float, float]:
        if not self.measured(function):
            return super().estimate_of(function)
        estimate, used = self.estimate(), function != 0
        return float(function[used] @ estimate.mean[used]), float(np.linalg.norm(function[used] * estimate.sd[used]))

    def inherit(self, previous: Self, source: Indices) -> None:
        self.evidence = np.ascontiguousarray(np.where(source >= 0, previous.evidence[:, source], 0.0))
        self.clock = previous.clock

    def draw(self, rng: np.random.Generator, boldness: Boldness) -> Floats:
        assumed, kernels, drawn = self.assumed, self._kernels, np.empty(self.dim)
        kernels.fill_normals(drawn, rng.bit_generator.random_raw() >> 1)
        spread, hope, shift, least, wary = boldness
        informed, noise_known = assumed.informed, assumed.noise_known
        kernels.independent_draw(
            self.evidence, self._constants, informed, noise_known, drawn, spread, hope, shift, least, wary
        )
        return drawn

    def best_probe(self, action: Indices, size: int, drawn: Floats) -> Indices:
        sd = self.posterior()[1][action]
        # Among equally unknown elements, the draw decides.
        return action[np.lexsort((drawn[action], sd))[-size:]]

    def _fade(self, factor: float) -> None:
        self.evidence[:3:2] *= factor

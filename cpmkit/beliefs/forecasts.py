"""The figures that users are shown. A fit takes its variances for known; these allow for their being uncertain."""

from functools import cached_property

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.fitting import fit
from cpmkit.beliefs.posterior import Posterior, in_context
from cpmkit.beliefs.systems import DenseSystem
from cpmkit.beliefs.tables import REPORTS
from cpmkit.core.arrays import Floats, Mask
from cpmkit.core.decision import Estimate

# A sceptic gives this share of the usual weight to what the model expects, and so believes in near ties.
_SCEPTICAL = 0.05
# Until about this many values have shown the noise, all their variation may as well lie between the elements.
_SHOWS_NOISE = 8


class Forecasts:
    """Compares the posterior with its rivals: the posteriors at other variances that the data would also bear."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self._data = posterior, posterior.fit.data
        self._certain = self._data.assumed.literal or not self._data.size
        freedom = self._data.freedom + posterior.fit.evidence_on_noise()[1]
        self._unsure = 0.0 if self._data.assumed.noise_known else _SHOWS_NOISE / (_SHOWS_NOISE + freedom)

    def of(self, function: Floats, measured: bool) -> tuple[float, float]:
        """Return the mean and the variance of `function @ coordinates`."""
        mean, variance = float(function @ self._posterior.mean), _variance(self._posterior, function)
        if self._certain:
            return mean, variance
        variance += self._unsure * max(_variance(self._generous, function) - variance, 0)
        if not measured:
            variance = max(variance, _variance(self._hidden, function))
        # How far the best-looking elements are pulled back differs between the rivals.
        means = np.array([function @ each.mean for each in (self._sceptical, self._generous)])
        return (mean + float(means[0])) / 2, variance + float(((means - mean) ** 2).mean())

    def of_each(self, measured: Mask, shift: Matrix) -> Estimate:
        """Return what `of` would for each mean outcome by itself."""
        dim = len(measured)
        mean, variance = in_context(self._posterior.mean, dim, shift).copy(), self._posterior.sd(shift) ** 2
        if self._certain:
            return Estimate(mean, np.sqrt(variance))
        variance += self._unsure * np.maximum(self._generous.sd(shift) ** 2 - variance, 0)
        if self._hidden is not self._posterior and not measured.all():
            variance = np.maximum(variance, ~measured * self._hidden.sd(shift) ** 2)
        means = np.array([in_context(each.mean, dim, shift) for each in (self._sceptical, self._generous)])
        return Estimate((mean + means[0]) / 2, np.sqrt(variance + ((means - mean) ** 2).mean(axis=0)))

    def freedom(self, measured: bool) -> float:
        """Return the degrees of freedom of the scale that a forecast rests on, for Student's t."""
        data = self._data
        if (
            self._certain
            or data.assumed.prior is not None
            or not data.varied
            or (measured and data.assumed.noise_known)
        ):
            return np.inf
        values = float(data.tally[REPORTS].sum() + data.row_count)
        return max((values if measured else min(values, float(np.count_nonzero(data.span)))) - 1, 1.0)

    @cached_property
    def _sceptical(self) -> Posterior:
        return Posterior(fit(self._data, isinstance(self._posterior.fit.system, DenseSystem), _SCEPTICAL))

    @cached_property
    def _generous(self) -> Posterior:
        residuals = 2 * self._posterior.levels.variances[0]
        if not self._data.model.variances[0].stated:
            residuals = max(residuals, self._unsure * self._data.variance)
        return self._posterior.with_levels(residuals=residuals)

    @cached_property
    def _hidden(self) -> Posterior:
        return self._posterior.with_hidden_effects()


def _variance(posterior: Posterior, function: Floats) -> float:
    return max(float(function @ posterior.covariance(function)), 0.0)

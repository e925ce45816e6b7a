"""What the beliefs for sums of outcomes share: row weights, the noise level, and when to fit it again."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Assumptions, Belief, Boldness
from cpmkit.beliefs.independent import IndependentBelief
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import State
from cpmkit.core.views import Rows, Singles, View

_REFIT_GROWTH = 1.2
_REFITS_PER_HALF_LIFE = 8
_LIFTS = 12
# A hopeful draw takes each observation of an element to be as noisy as a sum of this many.
_TYPICAL_SUM = 4.0
_DOUBTED_ROWS = 20


class Fit(NamedTuple):
    """How a posterior fits the data.

    Attributes:
        residual: The weighted sum of squared residuals.
        freedom: The effective number of parameters.
        distance: The squared distance of the mean from the prior's, in prior standard deviations.
    """

    residual: float
    freedom: float
    distance: float


class JointBelief(Belief):
    """A correlated Gaussian. The noise of every outcome is one shared level times its squared width.

    `draw` works with levels that are fitted again only when the data have grown by a fifth, or aged.

    Attributes:
        count: The weighted number of rows seen.
    """

    saved: ClassVar[tuple[str, ...]] = ("count", "exposure", "_level", "_widening", "_rows_to_refit", "_refit_clock")

    def __init__(self, assumed: Assumptions) -> None:
        super().__init__(assumed)
        self.count = 0.0
        self.exposure = np.zeros(self.dim)
        self._width2 = assumed.width**2
        self._level, self._widening = 1.0, 1.0
        self._rows_to_refit, self._refit_clock = 0.0, 0

    def absorb(self, view: View, values: Floats, when: int | None = None) -> None:
        weight = self.weight_of(when)
        if self.assumed.one_hot or (isinstance(view, Rows) and view.size > 1):
            view, values = self._decorrelated(view, values)
            precisions = np.full(view.size, weight)
        else:
            precisions = weight * self._precisions(view)
        if view.size:
            self._add(view, values, precisions)
            self.exposure[view.elements] += weight
            self.count += weight * np.count_nonzero(precisions)
            self._rows_to_refit -= view.size
            self._changed()

    def absorb_log(self, view: View, values: Floats, weights: Floats) -> None:
        precisions = weights * self._precisions(view)
        self._rows_to_refit = 0.0
        self._add_many(view, values, precisions)
        self.exposure += np.bincount(view.elements, np.repeat(weights, np.diff(view.compressed()[2])), self.dim)
        self.count += float(weights[precisions > 0].sum())
        self._changed()

    def take_over(self, previous: IndependentBelief) -> None:
        """Start from the evidence about single outcomes."""
        self.clock = previous.clock
        seen = np.flatnonzero((previous.evidence[0] > 0) & (self._width2 > 0))
        count, average, squares = previous.evidence[:3, seen]
        self.absorb_log(Singles(seen), average, count)
        self._add_scatter(float((squares / self._width2[seen]).sum()))

    def prepare(self) -> None:
        half_life = self.assumed.half_life
        aged = half_life is not None and (self.clock - self._refit_clock) * _REFITS_PER_HALF_LIFE >= half_life
        if aged or self._rows_to_refit <= 0:
            self._refit()
            self._rows_to_refit, self._refit_clock = max((_REFIT_GROWTH - 1) * self.count, 1.0), self.clock

    def draw(self, rng: np.random.Generator, boldness: Boldness) -> Floats:
        drawn = self._draw(rng, boldness.spread)
        if boldness.wary:
            # One shared noise level is set by what is played most, and may flatter what was seen only once.
            doubt = self._prior_sd() / np.sqrt(1.0 + self.exposure)
            drawn += doubt * (boldness.hope * boldness.shift + rng.standard_normal(self.dim))
        elif boldness.hope:
            # An element that was seldom involved may have been blamed for the others' bad luck.
            luck = np.maximum(rng.standard_normal(self.dim) + boldness.shift, boldness.least)
            prior, noise = self._prior_sd(), _TYPICAL_SUM * self._level * self._width2 + 1e-300
            drawn += boldness.hope * luck * prior * np.sqrt(noise / (noise + self.exposure * prior**2))
        return drawn

    def quick_noise(self) -> Floats:
        return self._level * self._width2

    def lifted(self, means: Floats, sign: float, *, quick: bool = False) -> Floats:
        """Clipping alone would add to the cost of routes whose totals are well known, and for ever.

        So reflect in turn at zero and at the directions that the data leave free (Douglas and Rachford).
        """
        covariance = self.quick_covariance if quick else self.covariance
        prior = self._prior_sd() ** 2
        if self.assumed.features is None and not self.assumed.one_hot:
            losses = point = sign * means
            precision = np.divide(1.0, prior * self._widening_now(quick), out=np.zeros(self.dim), where=prior > 0)
            for _ in range(_LIFTS):
                if point[self.exposure > 0].min(initial=0.0) >= 0:
                    break
                clipped = np.maximum(point, 0.0)
                point = point - clipped + losses + covariance(precision * (2 * clipped - point - losses))
            means = sign * point
        return super().lifted(means, sign)

    def _levels(self, fit: Callable[[float, float], Fit], steps: int) -> tuple[float, float]:
        """Return the noise level and the widening of the prior that best explain the data, by MacKay's iteration."""
        assumed = self.assumed
        level, widening = 1.0 if assumed.noise_known else 0.25, 1.0
        for _ in range(steps if self.count else 0):
            residual, freedom, distance = fit(level, widening)
            if not assumed.noise_known:
                # Before the data can show their noise, assume the largest that the ranges allow.
                spare = max(self.count - freedom, 0.0) + 2.0
                level = max((residual + 1.0 / spare) / spare, 1e-10 * widening)
            if not assumed.informed:
                widening = max(1.0, distance / (freedom + 1.0))
        return level, widening

    def _level_for_draws(self, fitted: float) -> float:
        """A few equal values look like no noise at all. Where no more may come, that must not end the exploring."""
        if self.assumed.noise_known or not self.assumed.indirect:
            return fitted
        largest = 0.5 if self.assumed.one_hot else 0.25
        return max(fitted, largest * _DOUBTED_ROWS / (_DOUBTED_ROWS + self.count))

    def _precisions(self, view: View) -> Floats:
        """Return the inverse of each row's noise at level 1, or 0 for a row that cannot vary."""
        if isinstance(view, Rows):
            coefficients, elements, starts = view.compressed()
            view = Rows(coefficients**2, elements, starts)
        variances = view.apply(self._width2)
        return np.asarray((variances > 0) / (variances + 1e-300))

    def _decorrelated(self, view: View, values: Floats) -> tuple[View, Floats]:
        """Return rows of independent, unit noise. Rows that overlap saw the same outcomes, and count only once."""
        coefficients, elements, starts = view.compressed()
        involved, columns = np.unique(elements, return_inverse=True)
        if len(involved) == len(elements) and not self.assumed.one_hot:
            scale = np.sqrt(self._precisions(view))
            return Rows(coefficients * np.repeat(scale, np.diff(starts)), elements, starts), values * scale
        matrix = np.zeros((view.size, len(involved)))
        matrix[np.repeat(np.arange(view.size), np.diff(starts)), columns] = coefficients
        noise = (matrix * self._width2[involved]) @ matrix.T
        largest = noise.max(initial=0.0)
        if self.assumed.one_hot:
            together = matrix @ self.assumed.width[involved]
            noise -= np.outer(together, together) / self.dim
        variances, directions = np.linalg.eigh(noise)
        varies = variances > 1e-12 * largest
        mixing = (directions[:, varies] / np.sqrt(variances[varies])).T
        size = len(mixing)
        rows = Rows((mixing @ matrix).ravel(), np.tile(involved, size), len(involved) * np.arange(size + 1))
        return rows, mixing @ values

    def _rescaling(self, previous: Belief, source: Indices) -> float:
        """Return the factor that turns the other belief's row weights into ours, if the ranges have changed."""
        ours, theirs = self._width2[source >= 0].sum(), (previous.assumed.width[source[source >= 0]] ** 2).sum()
        return float(theirs / ours) if ours and theirs else 1.0

    def _fade(self, factor: float) -> None:
        self.count *= factor
        self.exposure *= factor
        self._changed()

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self._changed()

    def _prior_sd(self) -> Floats:
        return self.assumed.sd

    @abstractmethod
    def _widening_now(self, quick: bool) -> float: ...

    @abstractmethod
    def _add(self, view: View, values: Floats, precisions: Floats) -> None: ...

    def _add_many(self, view: View, values: Floats, precisions: Floats) -> None:
        self._add(view, values, precisions)

    @abstractmethod
    def _add_scatter(self, squares: float) -> None:
        """Add to the residual sum of squares."""

    @abstractmethod
    def _changed(self) -> None:
        """Forget what was computed from the evidence."""

    @abstractmethod
    def _refit(self) -> None: ...

    @abstractmethod
    def _draw(self, rng: np.random.Generator, spread: float) -> Floats: ...

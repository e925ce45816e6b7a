"""Posteriors that follow each round's values cheaply, at the levels of the last fit."""

from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.beliefs.data import Data
from cpmkit.beliefs.fitting import Fit, Levels, forgiving
from cpmkit.beliefs.model import Model
from cpmkit.beliefs.posterior import Posterior, in_context
from cpmkit.beliefs.sums import Sums
from cpmkit.beliefs.tables import BAD_LUCK, COUNT, MEAN, NOISE, PRIOR_MEAN, PRIOR_VARIANCE, SD, TABLE_ROWS, USUAL_NOISE
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.feedback.views import Rows
from cpmkit.core.state import Format, State, Stateful

_WEIGHT_DRAWS = 16
# An element's hope counts the noise of at most this many terms of a sum, since a long action adds up many hopes.
_MOST_TERMS = 4


class Evidence(NamedTuple):
    """All that a posterior follows from. The last two change in place."""

    assumed: Assumptions
    model: Model
    tally: Floats
    sums: Sums


class Running(ABC):
    """What a learner consults each round. `shift` is how far the round's features are from the usual ones, or None."""

    _dim: int

    @abstractmethod
    def marginals(self, shift: Matrix | None) -> Floats:
        """Return a table with each outcome's mean, standard deviation and noise. Do not change it."""

    def mean(self, shift: Matrix | None) -> Floats:
        """Return each outcome's mean. Do not change it."""
        mean: Floats = self.marginals(shift)[MEAN]
        return mean

    @abstractmethod
    def noise(self) -> Floats:
        """Return the variance of each outcome about its mean."""

    @abstractmethod
    def deviation(self, rng: np.random.Generator, shift: Matrix | None) -> Floats:
        """Return a draw less the mean, in a new array."""

    @abstractmethod
    def covariance(self, function: Floats, shift: Matrix | None) -> Floats:
        """Return each mean's covariance with `function @ means`."""

    def among(self, elements: Indices, shift: Matrix | None) -> Floats:
        """Return the covariance of these means, without any correlations that are not at hand."""
        return np.diag(self.marginals(shift)[SD, elements] ** 2)


class Follower(Running, Stateful):
    """A running posterior that takes in each round's values.

    Attributes:
        level: The noise level of the last fit.
    """

    _format = Format("running posterior", {"level": "level"})

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._dim, self._width2 = evidence, len(evidence.assumed.width), evidence.assumed.width**2
        self.level = 1.0

    def _restart(self, posterior: Posterior) -> None:
        """Go on from a new fit."""
        self.level = posterior.levels.noise

    @abstractmethod
    def restart(self, posterior: Posterior, factor: float) -> None:
        """Go on from a new fit, but allow the residuals `factor` times their variance."""

    @abstractmethod
    def follow(self, rows: Rows, values: Floats, precision: Floats) -> None:
        """Take in rows over the coordinates, each with the inverse of its noise at level 1."""

    def follow_tally(self, elements: Indices, values: Floats, weights: Floats | float) -> None:
        """Take in single values that were just added to the tally."""
        rows = Rows(np.ones(len(elements)), elements, np.arange(len(elements) + 1))
        self.follow(rows, values, weights * (self._width2[elements] > 0) / (self._width2[elements] + 1e-300))

    def aged(self) -> None:
        """Note that the evidence has faded."""

    def noise(self) -> Floats:
        return self.level * self._width2


class Independent(Follower):
    """For single outcomes: what elements share stays as it was at the last fit, so each is updated by itself."""

    _format = Format("independent posterior", {"priors": "_priors", "weights": "_weights", "lumpiness": "_lumpiness"})

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._table = np.zeros((TABLE_ROWS, self._dim))
        # The features' weights: their mean, and deviations that stand for their covariance.
        self._weights = np.zeros((len(evidence.model.offset) - self._dim, 1 + _WEIGHT_DRAWS))
        assumed = evidence.assumed
        self._settings = np.array([assumed.sign, 0.0, not assumed.literal, assumed.noise_known], dtype=np.float64)
        self._tally, self._worst = evidence.tally, assumed.worst

    @property
    def _lumpiness(self) -> float:
        return float(self._settings[1])

    @_lumpiness.setter
    def _lumpiness(self, lumpiness: float) -> None:
        self._settings[1] = lumpiness

    @property
    def _priors(self) -> Floats:
        return self._table[PRIOR_MEAN : PRIOR_VARIANCE + 1]

    @_priors.setter
    def _priors(self, priors: Floats) -> None:
        self._table[PRIOR_MEAN : PRIOR_VARIANCE + 1] = priors

    def _restart(self, posterior: Posterior) -> None:
        super()._restart(posterior)
        self._table[PRIOR_MEAN], self._table[PRIOR_VARIANCE] = (each[: self._dim] for each in posterior.priors)
        self._lumpiness = posterior.fit.lumpiness
        if len(self._weights):
            rng = np.random.default_rng(0)
            deviations = [posterior.deviation(rng)[self._dim :] / _WEIGHT_DRAWS**0.5 for _ in range(_WEIGHT_DRAWS)]
            self._weights = np.column_stack([posterior.mean[self._dim :], *deviations])

    def restart(self, posterior: Posterior, factor: float) -> None:
        self._restart(posterior)
        tried = self._evidence.tally[COUNT] + self._evidence.sums.exposure > 0
        # That leaves more say to an element's own values. One without any is still like the rest.
        self._table[PRIOR_VARIANCE, tried] *= factor
        self.aged()

    def follow_tally(self, elements: Indices, values: Floats, weights: Floats | float) -> None:
        if len(elements) > self._dim:
            # A batch brings each many times.
            elements = np.bincount(elements).nonzero()[0]
        self._kernels.follow(self._tally, self._table, elements, self._worst, self._settings)

    def follow(self, rows: Rows, values: Floats, precision: Floats) -> None:
        """Hand each element what the row says of it, given the others. The next fit restores their correlation."""
        table, dim = self._table, self._dim
        for (columns, coefficients), value, weight in zip(rows.rows(), values, precision / self.level, strict=True):
            own = columns < dim
            elements, factors = columns[own], coefficients[own]
            by_features = coefficients[~own] @ self._weights[columns[~own] - dim]
            parts = (factors * table[SD, elements]) ** 2
            surprise = value - factors @ table[MEAN, elements] - by_features[0]
            others = np.maximum(parts.sum() - parts, 0) + by_features[1:] @ by_features[1:] + 1 / (weight + 1e-300)
            variance = table[PRIOR_VARIANCE, elements]
            gain = factors * variance / (factors**2 * variance + others)
            ahead = table[MEAN, elements] - table[PRIOR_MEAN, elements]
            table[PRIOR_MEAN, elements] += gain * (surprise + factors * ahead)
            table[PRIOR_VARIANCE, elements] *= 1 - gain * factors
            self.follow_tally(elements, values, 0.0)

    def aged(self) -> None:
        self._table[USUAL_NOISE] = self.level * self._width2
        self.follow_tally(np.arange(self._dim), self._width2, 0.0)

    def marginals(self, shift: Matrix | None) -> Floats:
        if shift is None:
            return self._table
        table, moved = self._table.copy(), shift @ self._weights[:-1]
        table[MEAN] += moved[:, 0]
        table[SD] = np.sqrt(table[SD] ** 2 + (moved[:, 1:] ** 2).sum(axis=1))
        return table

    def noise(self) -> Floats:
        noise: Floats = self._table[NOISE]
        return noise

    def deviation(self, rng: np.random.Generator, shift: Matrix | None) -> Floats:
        return np.asarray(self.marginals(shift)[SD] * rng.standard_normal(self._dim))

    def covariance(self, function: Floats, shift: Matrix | None) -> Floats:
        return np.asarray(self.marginals(shift)[SD] ** 2 * function)

    @cached_property
    def _kernels(self) -> Any:
        from cpmkit.beliefs import kernels

        return kernels

    def restore(self, state: State) -> None:
        super().restore(state)
        self.aged()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}


class Correlated(Follower):
    """For sums, which tie the elements together."""

    _format = Format("correlated posterior", {"variances": "_variances"})

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._variances = np.ones(len(evidence.model.variances))
        self._spread2 = evidence.model.spread[: self._dim] ** 2

    def _restart(self, posterior: Posterior) -> None:
        super()._restart(posterior)
        self._variances = posterior.levels.variances

    def restart(self, posterior: Posterior, factor: float) -> None:
        if factor > 1.01:
            posterior = posterior.with_levels(residuals=factor * posterior.levels.variances[0])
        self._restart(posterior)

    def marginals(self, shift: Matrix | None) -> Floats:
        """Each standard deviation is that of the element's own residual, with all else known.

        The whole of it would include what no sum can ever tell apart, and no decision depends on.
        """
        sums, table = self._evidence.sums, np.zeros((TABLE_ROWS, self._dim))
        terms = min(max(float(sums.exposure.sum()) / (sums.count + 1e-300), 1.0), _MOST_TERMS)
        table[MEAN] = self.mean(shift)
        table[NOISE] = table[USUAL_NOISE] = noise = terms * self.noise() + 1e-300
        prior = self._variances[0] * self._spread2
        table[SD] = np.sqrt(prior * noise / (noise + prior * (sums.exposure + terms * self._evidence.tally[COUNT])))
        return table


class Joint(Correlated):
    """For sums: a Kalman filter on a square root of the covariance. A round costs the square of the elements."""

    _format = Format(
        "joint posterior", {"mean": "_mean", "root": "_root", "wild": "_wild"}, lambda state: state | {"wild": False}
    )
    # The root has a column for each parameter, and their number changes with the evidence.
    _keeps_shapes = False

    def __init__(self, evidence: Evidence) -> None:
        super().__init__(evidence)
        self._mean, self._root = np.zeros(len(evidence.model.offset)), np.zeros((0, 0))
        self._wild = False

    def restart(self, posterior: Posterior, factor: float) -> None:
        tamed = forgiving(posterior.fit)
        self._wild = tamed is not None
        super().restart(posterior if tamed is None else Posterior(tamed), factor)

    def _restart(self, posterior: Posterior) -> None:
        super()._restart(posterior)
        self._mean, self._root = posterior.mean.copy(), np.ascontiguousarray(posterior.root())

    def follow(self, rows: Rows, values: Floats, precision: Floats) -> None:
        coefficients, columns, _ = rows.compressed()
        scale, root = np.sqrt(precision / self.level), self._root
        surprises = scale * (values - rows.apply(self._mean))
        if rows.size == 1:
            seen = (scale * (coefficients @ root[columns]))[None]
            if self._wild:
                sign = self._evidence.assumed.sign
                surprises = sign * np.minimum(sign * surprises, BAD_LUCK * np.sqrt(1 + seen @ seen[0]))
        else:
            seen = scale[:, None] * (rows.matrix(len(root)) @ root)
            # Orthogonal rows can be taken in all at once.
            mixing = np.linalg.svd(seen, full_matrices=False)[0].T
            seen, surprises = mixing @ seen, mixing @ surprises
        gains, variances = root @ seen.T, 1 + np.einsum("ij,ij->i", seen, seen)
        self._mean = self._mean + gains @ (surprises / variances)
        gains /= variances + np.sqrt(variances)
        # Potter's update, in place.
        self._root = _dgemm()(-1.0, seen.T, gains.T, 1.0, root.T, overwrite_c=True).T

    def mean(self, shift: Matrix | None) -> Floats:
        return in_context(self._mean, self._dim, shift)

    def deviation(self, rng: np.random.Generator, shift: Matrix | None) -> Floats:
        return in_context(self._root @ rng.standard_normal(self._root.shape[1]), self._dim, shift)

    def covariance(self, function: Floats, shift: Matrix | None) -> Floats:
        return in_context(
            self._root @ (on_coordinates(function, len(self._mean), shift) @ self._root), self._dim, shift
        )

    def among(self, elements: Indices, shift: Matrix | None) -> Floats:
        rows = (
            self._root[elements]
            if shift is None
            else self._root[elements] + shift[elements] @ self._root[self._dim : -1]
        )
        return np.asarray(rows @ rows.T)


class Solved(Correlated):
    """For sums of more elements than a covariance has room for: each round solves for the posterior anew."""

    def _restart(self, posterior: Posterior) -> None:
        super()._restart(posterior)
        self.aged()

    def follow(self, rows: Rows, values: Floats, precision: Floats) -> None:
        self.aged()

    def aged(self) -> None:
        self.__dict__.pop("_posterior", None)

    def mean(self, shift: Matrix | None) -> Floats:
        return in_context(self._posterior.mean, self._dim, shift)

    def deviation(self, rng: np.random.Generator, shift: Matrix | None) -> Floats:
        return in_context(self._posterior.deviation(rng), self._dim, shift)

    def covariance(self, function: Floats, shift: Matrix | None) -> Floats:
        posterior = self._posterior
        return in_context(posterior.covariance(on_coordinates(function, len(posterior.mean), shift)), self._dim, shift)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(Fit(Data(*self._evidence), Levels(self.level, self._variances), is_dense=False))


@cache
def _dgemm() -> Any:
    from scipy.linalg.blas import dgemm

    return dgemm


def on_coordinates(function: Floats, size: int, shift: Matrix | None) -> Floats:
    """Turn a function of the mean outcomes, under features that differ by `shift`, into one of the coordinates."""
    if size == len(function):
        return function
    return np.concatenate([function, np.zeros(size - len(function) - 1) if shift is None else function @ shift, [0]])

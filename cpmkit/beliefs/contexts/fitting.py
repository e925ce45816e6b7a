"""The posterior of all responses, and the variances that the data suggest for them."""

from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.contexts.columns import FIXED, NUMBERS, Columns
from cpmkit.beliefs.contexts.evidence import Products
from cpmkit.beliefs.posterior import Posterior
from cpmkit.beliefs.tables import CONTRADICTION
from cpmkit.core.arrays import Floats

# A field's responses, and those to all numbers together, are expected to have this share of the variance between
# elements. That counts for this many responses' worth of evidence.
_EXPECTED, _WEIGHT = 0.5, 2.0
# The other numbers' responses count for this many towards each number's own variance.
_LIKE_OTHER_NUMBERS = 6.0
# An element with more than this many times the usual noise has less say in the variances.
_ORDINARY = 4.0
# The noise without contexts counts for this many values.
_POOLED = 4.0


class Variances(NamedTuple):
    """For each column, the variance of an element's own response and of the one that all share; and the noise level."""

    own: Floats
    shared: Floats
    noise: float


class Regression:
    """The evidence in standardised columns, about a prior for each element's mean that ignores its own values.

    Args:
        columns: Those of the products.
        products: The evidence.
        blind: The posterior that ignores contexts.
        widening: Multiplies the prior variance of each element's mean.
    """

    def __init__(self, columns: Columns, products: Products, blind: Posterior, widening: Floats | float = 1.0) -> None:
        self._family, self._given, self.products, self.blind = columns.family, columns.given, products, blind
        dim, raw, data = len(products.centre), products.by_element(), blind.fit.data
        self._spread, self._width2 = data.model.spread[:dim], data.assumed.width**2
        mean, variance = (each[:dim] for each in (blind.unseen if products.tied else blind.priors))
        # A prior that the data contradict gives way.
        self._variance = widening * np.maximum(variance, ((blind.mean[:dim] - mean) / CONTRADICTION) ** 2)
        self._mean = mean - products.centre

        numbers, each = self._family == NUMBERS, np.arange(len(columns))
        own = np.einsum("bejek,be->jk", raw, self._width2.reshape(raw.shape[:2]))
        counts = own[self._given, self._given] + 1e-300
        self._centre = numbers * own[self._given, each] / counts
        squares = own[each, each] / counts
        self.varies = ~numbers | (squares - self._centre**2 > 1e-10 * squares)
        self._scale = np.where(numbers, self.varies / np.sqrt(np.abs(squares - self._centre**2) + 1e-300), 1.0)

        by_block = self._mean.reshape(raw.shape[:2])
        pulls = products.pulls.reshape(raw.shape[:3])
        away = pulls - np.einsum("bejf,bf->bej", raw[..., 0], by_block)
        self._squares = products.squares - (by_block * (pulls + away)[..., 0]).sum(axis=1)
        self._pulls = self.standardised(away).reshape(products.pulls.shape)
        half = self.standardised(raw).transpose(0, 3, 4, 1, 2)
        self._gram = self.standardised(half).reshape(products.gram.shape)
        wild = blind.noise / (_ORDINARY * blind.levels.noise * self._width2 + 1e-300)
        self._say = 1 / np.maximum(wild, 1.0)
        # The blind variance leaves out an element that stands apart. Contexts may well explain why it does.
        say = self._say * np.isin(np.arange(dim), data.active) * (self._spread > 0)
        apart = (blind.mean - blind.expected)[:dim] / (self._spread + 1e-150)
        self._between = max(float(blind.levels.variances[0]), float(say @ apart**2) / max(float(say.sum()), 1.0))

    def centres(self) -> list[tuple[int, Floats]]:
        """Return each column that says whether numbers were given, and those numbers' means in standard deviations."""
        centres = self._centre * self._scale
        return [(each, centres * (self._given == each)) for each in np.unique(self._given[self._family == NUMBERS])]

    def standardised(self, raw: Floats) -> Floats:
        """Return vectors of columns, along the last axis, with each number centred and scaled."""
        scaled = raw * self._scale
        for given, centres in self.centres():
            scaled -= raw[..., given, None] * centres
        return scaled

    def unstandardised(self, coefficients: Floats) -> Floats:
        """Turn coefficients of the standardised columns, along the last axis, into those of the raw ones."""
        raw = coefficients * self._scale
        for given, centres in self.centres():
            raw[..., given] -= coefficients @ centres
        return raw

    def expected(self) -> Variances:
        """Return the variances before the data have a say."""
        sizes = np.where(self._family == NUMBERS, np.count_nonzero(self._family == NUMBERS), 1)
        own = _EXPECTED * self._between * (self._family != FIXED) / sizes
        return Variances(own, own, self.blind.levels.noise)

    def deviations(self, variances: Floats) -> Floats:
        """Return the prior standard deviation of each element's mean and responses."""
        deviations = np.outer(self._spread, np.sqrt(variances))
        deviations[:, 0] = np.sqrt(self._variance)
        return deviations

    def prior(self, variances: Variances) -> tuple[Floats, Floats]:
        """Return the prior of each element's raw coordinates: their mean, and a root of their relative covariance."""
        mean = np.outer(self._mean, np.arange(len(self._family)) == 0)
        sizes = self.deviations(variances.own + variances.shared) / np.sqrt(variances.noise)
        return mean, self.unstandardised(sizes[:, :, None] * np.eye(len(self._family))).transpose(0, 2, 1)


class Fit:
    """The posterior at given variances. Inside, each coordinate is measured in its own prior standard deviations.

    Attributes:
        coefficients: For each element, its mean and its responses to the standardised columns.
    """

    def __init__(self, regression: Regression, variances: Variances) -> None:
        self.regression, self.variances = regression, variances
        self._sizes = regression.deviations(variances.own)
        (dim, width), shape = self._sizes.shape, regression._pulls.shape
        scale = self._sizes.reshape(shape) / np.sqrt(variances.noise)
        precision = regression._gram * scale[:, :, None]
        precision *= scale[:, None, :]
        self._diagonal = precision.diagonal(axis1=1, axis2=2).reshape(dim, width).copy()
        precision += np.eye(shape[1])
        self._root = _inverse_root(precision)
        self._covariance = self._root @ self._root.transpose(0, 2, 1)
        alone = self._times_covariance(scale * regression._pulls / np.sqrt(variances.noise))

        # What all elements share is the prior mean of each one's own responses.
        ratio = np.sqrt(variances.shared / (variances.own + 1e-300))
        blocks = self._covariance.reshape(shape[0], -1, width, dim // shape[0], width)
        told = dim * np.eye(width) - blocks.sum(axis=(0, 1, 3))
        relative = np.linalg.inv(np.eye(width) + ratio[:, None] * told * ratio)
        self._shared_covariance = ratio[:, None] * relative * ratio
        self._shared, self._shared_freedom = self._shared_covariance @ alone.sum(axis=0), 1 - relative.diagonal()
        whole = alone + self._times_covariance(np.tile(self._shared, dim))
        self._own, self._freedom = (
            whole - self._shared,
            1 - self._covariance.diagonal(axis1=1, axis2=2).reshape(dim, -1),
        )
        self.coefficients = self._sizes * whole

        flat = self.coefficients.reshape(shape)
        explained = 2 * regression._pulls - (regression._gram @ flat[:, :, None])[..., 0]
        self._residuals = np.maximum(regression._squares - (flat * explained).sum(axis=1), 0.0)
        self._left = np.maximum(regression.products.counts - self._freedom.reshape(shape).sum(axis=1), 0.0)
        self.coefficients[:, 0] += regression._mean + regression.products.centre

    def improved(self) -> Variances:
        """Return variances that explain the data better, by MacKay's step."""
        data, now = self.regression, self.variances
        family, expected = data._family, data.expected()

        def pooled(squares: Floats, freedom: Floats, before: Floats) -> Floats:
            sums, sizes = (np.bincount(family, each)[family] for each in (squares, freedom))
            common = (sums + _WEIGHT * before) / (sizes + _WEIGHT)
            own = (squares + _LIKE_OTHER_NUMBERS * common) / (freedom + _LIKE_OTHER_NUMBERS)
            return np.asarray(np.where(family == NUMBERS, own, common) * (family != FIXED))

        own = pooled(now.own * (data._say @ self._own**2), self._freedom.sum(axis=0), expected.own)
        shared = pooled(now.own * self._shared**2, self._shared_freedom, expected.shared)
        say = np.ones(1) if data.products.tied else data._say
        noise = (say @ self._residuals + _POOLED * expected.noise) / (self._left.sum() + _POOLED)
        return Variances(
            own, shared, expected.noise if data.blind.fit.data.assumed.noise_known else min(noise, expected.noise)
        )

    def noise(self) -> Floats:
        """Return the variance of each outcome about its mean in a given context."""
        data, level = self.regression, self.variances.noise
        scaled = data.blind.noise * level / data.blind.levels.noise
        if data.products.tied or data.blind.fit.data.assumed.noise_known:
            return np.asarray(scaled)
        own = (self._residuals * data._width2 + 4 * _POOLED * scaled) / (self._left + 4 * _POOLED)
        return np.asarray(np.minimum(own, data.blind.noise))

    def variance(self, functions: Floats, vector: Floats, *, each: bool = False) -> Floats:
        """Return the variance of `functions @ means` at a standardised context or, with `each`, that of every term."""
        stretch = np.sqrt(self.noise() / (self.variances.noise * self.regression._width2 + 1e-300))
        loads = (functions * stretch)[:, None] * self._sizes * vector
        if each:
            blocks = self._covariance.reshape(self.regression.products.by_element().shape)
            by_block = loads.reshape(blocks.shape[:3])
            own = np.einsum("bej,bejek,bek->be", by_block, blocks, by_block).ravel()
            moved = np.einsum("bej,bejk->bek", by_block, blocks.sum(axis=3)).reshape(loads.shape)
        else:
            moved = self._times_covariance(loads)
            own, moved = (loads * moved).sum(keepdims=True)[0], moved.sum(axis=0, keepdims=True)
        return np.asarray(own + ((moved @ self._shared_covariance) * moved).sum(axis=1))

    def conditional(self) -> Floats:
        """Return the variance of each element's response to each raw column, were all else known."""
        variances = (self._sizes * self.regression._scale) ** 2 / (1 + self._diagonal)
        return np.asarray(variances * (self.regression._family != FIXED))

    def raw(self) -> tuple[Floats, Any, Floats, float]:
        """Return each block's raw coordinates, and a root of their covariance, with what all share held fixed.

        The root is in single precision. Its rows are to be multiplied by the units and the size that follow it.
        """
        data, shape, size = self.regression, self._root.shape, float(self._sizes.max()) or 1.0
        root = ((self._sizes / size).reshape(*shape[:2], 1) * self._root).astype(np.float32, order="C")
        by_column = root.reshape(shape[0], -1, self._sizes.shape[1], shape[2])
        for given, centres in data.centres():
            by_column[:, :, given] -= centres.astype(np.float32) @ by_column
        units = np.where(data.varies, data._scale, 0.0)
        return data.unstandardised(self.coefficients).reshape(shape[:2]), root, units, size

    def _times_covariance(self, vectors: Floats) -> Floats:
        product = self._covariance @ vectors.reshape(len(self._covariance), -1, 1)
        return np.asarray(product.reshape(self._sizes.shape))


def _inverse_root(matrices: Floats) -> Floats:
    """Return for each matrix an upper triangle R, with R R' its inverse."""
    lower = np.linalg.cholesky(matrices)
    if matrices.shape[1] < len(matrices):
        return np.asarray(np.linalg.inv(lower).transpose(0, 2, 1))
    from scipy.linalg.lapack import dtrtri

    return np.array([dtrtri(each.T)[0] for each in lower])


def fit(regression: Regression, steps: int, start: Variances | None = None) -> Fit:
    """Return the posterior after this many improvements of the variances."""
    found = Fit(regression, start or regression.expected())
    for _ in range(steps):
        found = Fit(regression, found.improved())
    return found

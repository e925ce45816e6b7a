"""The hierarchical model: a mean is an offset, plus effects that elements share, plus a residual of its own.

Its coordinates are the mean outcomes, followed by the weights of any features and their intercept.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix, dense
from cpmkit.core.arrays import Floats, Indices

# The standard deviation of a uniform distribution, in spans.
_UNIFORM = 12**-0.5
# Below this many cells, a dense matrix is quicker than a sparse one.
_FEW_CELLS = 30_000


class Variance(NamedTuple):
    """What a variance is expected to be, before the data show it.

    Attributes:
        expected: As a share of the variance of all values; or, if `stated`, as a multiple of the user's prior.
        weight: How many effects' worth of evidence that expectation counts for. Infinity fixes the variance.
        stated: Whether it is measured in the user's prior.
    """

    expected: float
    weight: float
    stated: bool = False


# Most of the variation in rough data is noise, and a grouping may well mean nothing. Two effects' worth of weight is
# the least that keeps a variance from collapsing to zero, which would end all exploring.
_RESIDUAL, _GROUPS, _FEATURES, _LEVEL = Variance(0.15, 2), Variance(0.03, 2), Variance(0.3, 2), Variance(100, np.inf)
_AS_STATED, _LITERAL = Variance(1, 4, True), Variance(1, np.inf, True)
# A prior may be off for all elements at once, or for a group, by a part of its standard deviation.
_STATED_LEVEL, _STATED_GROUPS = Variance(0.25, 2, True), Variance(0.05, 2, True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """The coordinates are `offset + design @ effects + spread * residuals`.

    Attributes:
        offset: For each coordinate.
        design: A column for each shared effect.
        blocks: For each column, its place in `variances`. The effects of one block share a variance.
        variances: That of the residuals, then those of the blocks.
        spread: The scale of each coordinate's residual. Zero where it has none.
        free_level: If the first effect is a level of which nothing is assumed, its column; else None.
    """

    offset: Floats
    design: Matrix
    blocks: Indices
    variances: list[Variance]
    spread: Floats
    free_level: Floats | None


def build_model(assumed: Assumptions) -> Model:
    """Lay out the model that the assumptions describe."""
    features, span = assumed.features, assumed.span
    dim, extra = len(span), 0 if features is None else features.shape[1] + 1
    parts: list[tuple[Matrix, Variance]] = []
    stated = _LITERAL if assumed.literal else _AS_STATED
    # Ranges that differ say how elements compare. One range for all says nothing that the data will not.
    offset = assumed.low if np.ptp(assumed.low) or np.ptp(assumed.high) else np.zeros(dim)
    spread, residual, level, groups = span, _RESIDUAL, _LEVEL, _GROUPS

    if assumed.prior is not None or assumed.literal:
        mean, sd = assumed.prior or prior_from_ranges(assumed)
        if features is not None:
            offset, level = np.concatenate([features @ mean, mean, [0]]), _RESIDUAL
            spread = np.zeros(dim) if assumed.literal else span
            parts.append((_with_weights(features, sd, np.zeros(len(sd))), stated))
        elif assumed.one_hot:
            offset, spread = mean - mean.mean() + 1 / dim, np.zeros(dim)
            parts.append(((np.eye(dim) - 1 / dim) * sd, stated))
        else:
            offset, spread, residual, level, groups = mean, sd, stated, _STATED_LEVEL, _STATED_GROUPS
    elif features is not None:
        offset = np.concatenate([offset, np.zeros(extra)])
        parts.append((_standardised(features, span), _FEATURES._replace(expected=_FEATURES.expected / (extra - 1))))

    with_level = np.concatenate([spread, np.zeros(extra)])
    if extra:
        with_level[-1] = spread.mean()
    spread = np.concatenate([spread, np.zeros(extra)])
    if not assumed.literal:
        parts.insert(0, (with_level[:, None], level))
        for grouping in assumed.groupings:
            # One group for all is the level, and a group for each is the residual.
            if len(grouping.names) < len(grouping.elements) and (
                len(grouping.names) > 1 or len(grouping.elements) < dim
            ):
                parts.append((_members(grouping.elements, grouping.groups, len(grouping.names), spread), groups))
    return Model(
        offset=offset,
        design=_side_by_side([matrix for matrix, _ in parts], dim + extra),
        blocks=np.repeat(np.arange(1, len(parts) + 1), [matrix.shape[1] for matrix, _ in parts]),
        variances=[residual, *(variance for _, variance in parts)],
        spread=spread,
        free_level=with_level if level is _LEVEL and not assumed.literal else None,
    )


def prior_from_ranges(assumed: Assumptions) -> tuple[Floats, Floats]:
    """Return a prior that aims at the middle of the ranges, and lets any one element or feature span them."""
    middle, span = (assumed.low + assumed.high) / 2, assumed.span
    if assumed.features is None:
        return middle, _UNIFORM * span
    size, variation = _sizes(assumed.features)
    scaled = assumed.features * (1 / size)
    ridge = dense(scaled.T @ scaled) + 0.01 * len(span) * np.eye(len(size))
    # A feature such as the year varies little for its size, and the intercept must be able to make up for it.
    reach = np.sqrt(np.mean(span**2) / 4 + np.mean(middle**2)) / size
    varies = variation > 0
    reach[varies] = np.maximum(reach[varies], _UNIFORM * span.mean() / variation[varies])
    reach[~varies] = (reach * size).max() / size[~varies]
    return np.linalg.solve(ridge, scaled.T @ middle) / size, reach


def _sizes(features: Matrix) -> tuple[Floats, Floats]:
    """Return each column's root mean square, or 1 for zeros; and its standard deviation, or 0 for a constant."""
    squares, mean = (features**2).mean(axis=0), features.mean(axis=0)
    size, variation = np.sqrt(squares), np.sqrt(np.maximum(squares - mean**2, 0))
    return np.where(size > 0, size, 1.0), np.where(variation > 1e-6 * size, variation, 0.0)


def _standardised(features: Matrix, span: Floats) -> Matrix:
    """Return effects that do not depend on the features' units. Centring would fill a sparse matrix."""
    size, variation = _sizes(features)
    centre = np.zeros(len(size))
    if isinstance(features, np.ndarray):
        centre, size = features.mean(axis=0), np.where(variation > 0, variation, size)
        features = features - centre
    # An outcome whose range is a single point stays there.
    return _with_weights(features * (span > 0)[:, None], span.mean() / size, -centre)


def _with_weights(features: Matrix, scale: Floats, intercept: Floats) -> Matrix:
    """Return the effect of each feature on the means, on its own weight and on the intercept."""
    if isinstance(features, np.ndarray):
        return np.vstack([features * scale, np.diag(scale), intercept * scale])
    from scipy.sparse import csr_array, diags_array, vstack

    return vstack([features * scale, diags_array(scale), csr_array([intercept * scale])])


def _members(elements: Indices, groups: Indices, count: int, spread: Floats) -> Matrix:
    if len(spread) * count <= _FEW_CELLS:
        matrix = np.zeros((len(spread), count))
        matrix[elements, groups] = spread[elements]
        return matrix
    from scipy.sparse import csr_array

    return csr_array((spread[elements], (elements, groups)), shape=(len(spread), count))


def _side_by_side(matrices: list[Matrix], height: int) -> Matrix:
    if all(isinstance(each, np.ndarray) for each in matrices):
        return np.hstack([np.empty((height, 0)), *matrices])
    from scipy.sparse import csr_array, hstack

    return hstack([csr_array(each) for each in matrices], format="csr")

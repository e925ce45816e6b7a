"""Turns an oracle and a user's options into the assumptions of a belief."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.beliefs.belief import Assumptions
from cpmkit.core.arrays import Floats, as_floats, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.feedback import traits_of
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Labels
from cpmkit.core.limits import check_size
from cpmkit.core.oracle import OracleSpec

Prior: TypeAlias = tuple[ArrayLike, ArrayLike]

MAX_FEATURES = 3000
# The standard deviation of a uniform distribution, in widths.
_UNIFORM = 12**-0.5
# Beyond this or its inverse, the posterior's products of squares leave the range of floats.
_LARGEST = 1e50


def assume(
    oracle: OracleSpec,
    *,
    prior: Prior | None = None,
    features: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    half_life: float | None = None,
) -> Assumptions:
    """Check the options, and fill in from the outcomes' ranges what they leave open."""
    assert oracle.outcomes is not None
    dim, labels = oracle.outcome_dim, oracle.problem._outcome_labels
    low, high = oracle.outcomes.bounds(dim)
    width = high - low
    if oracle.outcomes.out_of_range == "accept":
        # An outcome whose range is a single point is then not certain to stay there.
        width[width == 0] = width[width > 0].min()
    mean, sd = (low + high) / 2, _UNIFORM * width
    matrix = None if features is None else as_features(features, labels)
    if matrix is not None:
        mean, sd = _vague_weights(matrix, mean, width)
    if prior is not None:
        mean, sd = _as_prior(prior, *((labels, "element") if matrix is None else (_names(features, matrix), "feature")))
    if noise is not None:
        width = _per(noise, labels, "noise", "element")
        if width.min() < 1 / _LARGEST:
            raise InputError(
                f"noise is the standard deviation of one outcome, and must be above zero: at least {1 / _LARGEST:g}."
            )
    return Assumptions(
        mean=mean,
        sd=sd,
        informed=prior is not None,
        width=width,
        noise_known=noise is not None,
        limits=(low, high) if oracle.outcomes.out_of_range == "raise" else None,
        features=matrix,
        # A game that can encode its signals draws one of its columns each round.
        one_hot=oracle.payoffs is not None and hasattr(oracle.problem, "encode"),
        indirect=not traits_of(oracle.feedback).shows_payoff or oracle.payoffs is not None,
        half_life=None if half_life is None else as_positive(half_life, "half_life"),
    )


def as_features(features: ArrayLike, labels: Labels, count: int | None = None) -> Floats:
    """Return a checked copy with one row per element, and `count` columns if that is given."""
    matrix = as_floats(by_label(features, labels, "features", axis=0), "features", shape=(len(labels), count))
    if not matrix.shape[1]:
        raise InputError("features has no columns. Give at least one, or leave it out.")
    check_size(matrix.shape[1], MAX_FEATURES, "features", "Keep the most useful ones.")
    return matrix.copy()


def _names(features: Any, matrix: Floats) -> Labels:
    """Return a DataFrame's column names, by which a prior may go, or else the columns' numbers."""
    named = hasattr(features, "columns") and len(set(features.columns)) == matrix.shape[1]
    return Labels(features.columns if named else matrix.shape[1])


def _vague_weights(features: Floats, middle: Floats, width: Floats) -> tuple[Floats, Floats]:
    """Return a prior that aims at the middle of the ranges, and lets any one feature span them."""
    size = np.sqrt(np.mean(features**2, axis=0))
    size[size == 0] = 1.0
    scaled = features / size
    ridge = scaled.T @ scaled + 0.01 * len(features) * np.eye(len(size))
    variation = features.std(axis=0)
    # A feature such as the year varies little for its size, and the intercept must be able to make up for it.
    reach = np.sqrt(np.mean(width**2) / 4 + np.mean(middle**2)) / size
    varies = variation > 1e-6 * size
    reach[varies] = np.maximum(reach[varies], _UNIFORM * width.mean() / variation[varies])
    reach[~varies] = (reach * size).max() / size[~varies]
    return np.linalg.solve(ridge, scaled.T @ middle) / size, reach


def _as_prior(prior: Any, labels: Labels, unit: str) -> tuple[Floats, Floats]:
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise InputError(f"prior must be a pair (mean, sd), each one number or one per {unit}.")
    mean, sd = _per(prior[0], labels, "The prior's mean", unit), _per(prior[1], labels, "The prior's sd", unit)
    if sd.min() < 0 or sd.max() == 0:
        raise InputError("The prior's sd must not be negative, nor zero throughout: then nothing could be learnt.")
    return mean, sd


def _per(value: ArrayLike, labels: Labels, name: str, unit: str) -> Floats:
    array, count = as_floats(by_label(value, labels, name), name), len(labels)
    if array.shape not in ((), (count,)):
        raise InputError(f"{name} must be one number or one per {unit} ({count:,}), but has shape {array.shape}.")
    if np.abs(array).max() > _LARGEST:
        raise InputError(f"{name} is above {_LARGEST:g}, too large to compute with. Give a realistic size.")
    return np.full(count, array)

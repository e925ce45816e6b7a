"""Carries evidence over to a problem with other elements."""

from collections.abc import Callable

import numpy as np

from cpmkit.beliefs.assumptions import dense
from cpmkit.beliefs.posterior import Posterior
from cpmkit.beliefs.running import Evidence
from cpmkit.beliefs.tables import AVERAGE, COUNT
from cpmkit.core.arrays import Floats, Indices


def inherit(ours: Evidence, theirs: Evidence, posterior: Callable[[], Posterior], source: Indices) -> None:
    """Fill empty evidence. `source` has each outcome's old index, or -1; `posterior` gives the old one, if needed.

    What involved a departed element still tells of the others, and of the features' weights. That element stays in
    the rows as an unknown, with what it shared fixed, and a residual like the others'.
    """
    stays, old, features = source >= 0, theirs.sums, theirs.assumed.features
    ours.tally[:, stays] = theirs.tally[:, source[stays]]
    if not len(old) and features is None:
        return
    from scipy.sparse import csr_array, eye_array, hstack, vstack

    matrix, dim, size = old.matrix(), len(theirs.assumed.width), len(theirs.model.offset)
    seen = np.flatnonzero(theirs.tally[COUNT] * theirs.assumed.width > 0)
    gone = np.setdiff1d(
        np.append(matrix.indices[matrix.indices < dim], seen[: 0 if features is None else None]), source
    )
    tallied = np.intersect1d(gone, seen)
    matrix = vstack([matrix, eye_array(matrix.shape[1], format="csr")[tallied]], format="csr")
    values = np.append(old.values, theirs.tally[AVERAGE, tallied])
    precision = np.append(old.precision, theirs.tally[COUNT, tallied] / theirs.assumed.width[tallied] ** 2)
    weights, departed = matrix[:, dim:size], [matrix[:, size:]]
    if features is None:
        weights = csr_array((len(values), len(ours.model.offset) - len(source)))
    if len(gone):
        known, involved = posterior(), matrix[:, gone]
        mean, spread = known.expected[gone], theirs.model.spread[gone]
        if features is not None:
            with_intercept = np.column_stack([dense(features[gone]), np.ones(len(gone))])
            weights = weights + csr_array(involved @ with_intercept)
            mean = mean - with_intercept @ known.mean[dim:]
        values = values - involved @ mean
        departed.append(csr_array(involved * spread)[:, spread > 0])
    departed = [each * _ratio(ours.model.spread, theirs.model.spread, source) for each in departed]
    moves = csr_array((np.ones(stays.sum()), (source[stays], np.flatnonzero(stays))), shape=(dim, len(source)))
    # Precisions are relative to the widths of the ranges, which may have changed.
    factor, sums = _ratio(ours.assumed.width, theirs.assumed.width, source) ** -2, ours.sums
    sums.replace(hstack([matrix[:, :dim] @ moves, weights, *departed], format="csr"), values, factor * precision)
    sums.departed, sums.scatter, sums.count = (
        sum(each.shape[1] for each in departed),
        factor * old.scatter,
        old.count + len(tallied),
    )
    sums.exposure[stays] = old.exposure[source[stays]]


def _ratio(ours: Floats, theirs: Floats, source: Indices) -> float:
    """Return how many times as large our scales are as theirs, for the elements that stay."""
    stays = np.flatnonzero(source >= 0)
    after, before = float(np.linalg.norm(ours[stays])), float(np.linalg.norm(theirs[source[stays]]))
    return after / before if after and before else 1.0

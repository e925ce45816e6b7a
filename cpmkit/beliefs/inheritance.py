"""Carries evidence over to a problem with other elements."""

from collections.abc import Callable

import numpy as np

from cpmkit.beliefs.posterior import Posterior
from cpmkit.beliefs.running import Evidence
from cpmkit.beliefs.tables import AVERAGE, COUNT
from cpmkit.core.arrays import Indices


def inherit(ours: Evidence, theirs: Evidence, posterior: Callable[[], Posterior], source: Indices) -> None:
    """Fill empty evidence. `source` has each outcome's old index, or -1; `posterior` gives the old one, if needed.

    What involved a departed element still tells of the others, and of the features' weights. That element stays in
    the rows as an unknown, with the prior that it had when it left.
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
        mean, variance = known.expected[gone], known.residual[gone]
        if features is not None:
            weights = weights + csr_array(involved @ features[gone])
            mean = mean - features[gone] @ known.mean[dim:]
        values = values - involved @ mean
        departed.append(csr_array(involved * np.sqrt(variance))[:, variance > 0])
    moves = csr_array((np.ones(stays.sum()), (source[stays], np.flatnonzero(stays))), shape=(dim, len(source)))
    # Precisions are relative to the widths of the ranges, which may have changed.
    before, after = (theirs.assumed.width[source[stays]] ** 2).sum(), (ours.assumed.width[stays] ** 2).sum()
    factor, sums = before / after if before and after else 1.0, ours.sums
    sums.replace(hstack([matrix[:, :dim] @ moves, weights, *departed], format="csr"), values, factor * precision)
    sums.departed, sums.scatter, sums.count = (
        sum(each.shape[1] for each in departed),
        factor * old.scatter,
        old.count + len(tallied),
    )
    sums.exposure[stays] = old.exposure[source[stays]]

"""Carries evidence over to a problem with other elements, other features or another model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import dense
from cpmkit.beliefs.posterior import Posterior
from cpmkit.beliefs.running import Evidence
from cpmkit.beliefs.tables import AVERAGE, COUNT, REPORTS, SQUARES
from cpmkit.core.arrays import Floats, Indices


def inherit(ours: Evidence, theirs: Evidence, posterior: Callable[[], Posterior], source: Indices) -> None:
    """Fill empty evidence. `source` has each outcome's old index, or -1; `posterior` gives the old one, if needed.

    What involved a departed element still tells of the others, and of the features' weights. That element stays in
    the rows as an unknown. A value keeps the features under which it was seen.
    """
    stays, old, features = np.flatnonzero(source >= 0), theirs.sums, theirs.assumed.features
    ours.tally[:, stays] = theirs.tally[:, source[stays]]
    if not len(old) and features is None and ours.model.spread.any():
        return
    from scipy.sparse import csr_array, eye_array, hstack, vstack

    matrix, dim, size = old.matrix(), len(theirs.assumed.width), len(theirs.model.offset)
    moves = csr_array((np.ones(len(stays)), (source[stays], stays)), shape=(dim, len(source)))
    # A tally holds values under the usual features, for an element that has a residual. The others become rows.
    unfit = np.full(dim, not ours.model.spread.any())
    change = csr_array((dim, len(ours.model.offset) - len(source)))
    if features is not None:
        difference = moves @ moves.T @ csr_array(features) - moves @ csr_array(ours.assumed.features)
        change = csr_array(hstack([difference, csr_array((dim, 1))]))
        unfit |= (abs(change).sum(axis=1) > 0) | (moves.sum(axis=1) == 0)
    tallied = np.flatnonzero(unfit & (theirs.tally[COUNT] * theirs.assumed.width > 0))
    ours.tally[:, stays[unfit[source[stays]]]] = 0
    tally, width2 = theirs.tally[:, tallied], theirs.assumed.width[tallied] ** 2
    matrix = vstack([matrix, eye_array(matrix.shape[1], format="csr")[tallied]], format="csr")
    values, precision = np.append(old.values, tally[AVERAGE]), np.append(old.precision, tally[COUNT] / width2)

    weights, departed = matrix[:, :dim] @ change, [matrix[:, size:]]
    if features is not None:
        weights = weights + matrix[:, dim:size]
    if len(gone := np.setdiff1d(matrix.indices[matrix.indices < dim], source)):
        known, involved = posterior(), matrix[:, gone]
        mean = known.expected[gone]
        if features is not None:
            with_intercept = np.column_stack([dense(features[gone]), np.ones(len(gone))])
            weights = weights + csr_array(involved @ with_intercept)
            mean = mean - with_intercept @ known.mean[dim:]
        values = values - involved @ mean
        departed.append(involved @ _unknowns(known, gone, source[stays]))
    departed = [each * _ratio(ours.model.spread, theirs.model.spread, source) for each in departed]

    # Precisions are relative to the widths of the ranges, which may have changed.
    factor, sums = _ratio(ours.assumed.width, theirs.assumed.width, source) ** -2, ours.sums
    sums.replace(hstack([matrix[:, :dim] @ moves, weights, *departed], format="csr"), values, factor * precision)
    sums.departed = sum(each.shape[1] for each in departed)
    sums.scatter = factor * (old.scatter + float((tally[SQUARES] / width2).sum()))
    sums.count = old.count + float(tally[REPORTS].sum())
    sums.exposure[stays] = (old.exposure + unfit * theirs.tally[COUNT])[source[stays]]
    sums.limit_departed()


def _unknowns(known: Posterior, gone: Indices, staying: Indices) -> Any:
    """Return a column for each departed element's residual, and for each group that has left with all its members."""
    from scipy.sparse import csr_array, diags_array, hstack

    model, variances = known.fit.data.model, known.with_hidden_effects().levels.variances
    design, spread = csr_array(model.design), model.spread[gone]
    present = np.append(staying, np.arange(len(known.noise), len(model.offset)))
    left = np.setdiff1d(design[gone].indices, design[present].indices)
    # These columns share the residuals' variance, so their scale must make up for that.
    groups = design[gone][:, left] * np.sqrt(variances[model.blocks[left]] / (variances[0] + 1e-300))
    return hstack([diags_array(spread, format="csr")[:, spread > 0], groups], format="csr")


def _ratio(ours: Floats, theirs: Floats, source: Indices) -> float:
    """Return how many times as large our scales are as theirs, for the elements that stay."""
    stays = np.flatnonzero(source >= 0)
    after, before = float(np.linalg.norm(ours[stays])), float(np.linalg.norm(theirs[source[stays]]))
    return after / before if after and before else 1.0

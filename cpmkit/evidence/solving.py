"""A log's rows through the model's solver, with the priors that an evaluation needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.beliefs import model
from cpmkit.beliefs.assumptions import Assumptions
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import Evidence, History
from cpmkit.beliefs.fit import MOST_LITERAL, fit
from cpmkit.beliefs.records import COLUMN
from cpmkit.beliefs.solver import Posterior, Shape
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.limits import check_size
from cpmkit.evidence.responses import Regressors

# A mean's prior variance, beside that which the least of the values would leave. It shrinks nothing, and still
# leaves ten digits to compute with.
_FLAT = 1e6


def unshrunk(design: Regressors) -> tuple[Any, Floats]:
    """Return the coefficients' sparse covariance and their prior variances, where a value's noise is 1.

    The prior is flat on the means, and worth a single value on each response to the context.
    """
    from scipy.sparse import coo_array

    size, width, lengths = len(design.elements), design.width, np.diff(design.matrix.indptr)
    tied = np.unique(design.matrix.indices[np.repeat(lengths > 1, lengths)]).astype(np.int64)
    cure = "Each summed element has one, and one more for each column of the context. Use a learner's predict."
    check_size(len(tied) * width, MOST_LITERAL, "unknowns behind sums", cure)
    flat = _FLAT / float((design.matrix**2).sum(axis=1).min(initial=1e12))
    priors, covariance = np.tile([flat, *[1.0] * (width - 1)], size), coo_array((size * width,) * 2)
    if not size:
        return covariance, priors
    variances = {"own": flat, "own by numbers": (width - 1) / model.RESPONSES, "level by numbers": 0.0}
    parameters = model.Parameters(centre=0.0, variance=1.0, varied=True, noise=1.0, variances=variances)
    assumed = replace(_assumed(size), prior=(np.zeros(size), np.ones(size)), literal=True, noise_known=True)
    posterior = Posterior(Layout(assumed), _shape(width, tied), parameters, History())
    posterior.absorb(design.summary())
    for elements, blocks in posterior.own_parts():
        places = (elements[:, :, None] * width + np.arange(width)).reshape(blocks.shape[:2])
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])
        covariance = covariance + coo_array((blocks.ravel(), (rows.ravel(), columns.ravel())), shape=covariance.shape)
    return covariance, priors


def shrunk(design: Regressors) -> Floats:
    """Return the coefficients that forecast single values best, at variances that are fitted as a learner's are."""
    if not design.values.any():
        return np.zeros((len(design.elements), design.width))
    evidence, noise = Evidence(assumed := _assumed(len(design.elements))), float(np.mean(design.values**2))
    evidence.replace(design.summary())
    evidence.history = History(values=len(design.values), variance=noise, noise=noise)
    posterior = fit(Layout(assumed), evidence, _shape(design.width, np.zeros(0, np.int64)), None).posterior
    everyone, state = range(len(design.elements)), posterior.filter.mean
    return np.column_stack([posterior.marginals(each, 0.0, everyone, state)["mean"] for each in np.eye(design.width)])


def _assumed(size: int) -> Assumptions:
    """The rows are in spans from the usual level already."""
    ones = np.ones(size)
    return Assumptions(low=-ones / 2, high=ones / 2, span=ones, width=ones)


def _shape(width: int, tied: Indices) -> Shape:
    columns = np.zeros(width, COLUMN)
    columns["scale"] = 1.0
    return Shape(columns, [("given", 1), *[("numbers", width - 1)] * (width - 1)], 0, tied, whole=True)

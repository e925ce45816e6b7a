"""Turns what a round showed into rows of independent noise."""

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.core.arrays import Floats
from cpmkit.core.feedback.views import Rows, View


def precisions(rows: View, assumed: Assumptions) -> Floats:
    """Return the inverse of each row's noise at level 1, or 0 for a row that cannot vary."""
    coefficients, elements, starts = rows.compressed()
    squares = (coefficients * assumed.width[elements]) ** 2
    variances = (
        squares.sum(keepdims=True)
        if rows.size == 1
        else Rows(squares, elements, starts).apply(np.ones(len(assumed.width)))
    )
    return np.asarray((variances > 0) / (variances + 1e-300))


def independent_rows(
    view: View, values: Floats, counts: Floats | None, assumed: Assumptions
) -> tuple[Rows, Floats, Floats]:
    """Return rows, their values and their precisions. Rows that overlap saw the same outcomes, and count only once."""
    coefficients, elements, starts = view.compressed()
    if not assumed.one_hot and (view.size == 1 or len(np.unique(elements)) == len(elements)):
        return (
            Rows(coefficients, elements, starts),
            values,
            precisions(view, assumed) * (1 if counts is None else counts),
        )
    involved, columns = np.unique(elements, return_inverse=True)
    matrix = np.zeros((view.size, len(involved)))
    matrix[np.repeat(np.arange(view.size), np.diff(starts)), columns] = coefficients
    noise = (matrix * assumed.width[involved] ** 2) @ matrix.T
    largest = noise.max(initial=0.0)
    if assumed.one_hot:
        together = matrix @ assumed.width[involved]
        noise -= np.outer(together, together) / len(assumed.width)
    variances, directions = np.linalg.eigh(noise)
    varies = variances > 1e-12 * largest
    mixing = directions[:, varies].T
    size = len(mixing)
    rows = Rows((mixing @ matrix).ravel(), np.tile(involved, size), len(involved) * np.arange(size + 1))
    # Mixed rows are only as well measured as the least of their parts.
    return rows, mixing @ values, (1 if counts is None else counts.min()) / variances[varies]


def with_weights(rows: View, shift: Matrix, dim: int) -> Rows:
    """Extend rows over the mean outcomes to the weights of features that differ from the usual by `shift`."""
    if shift is None:
        return rows if isinstance(rows, Rows) else Rows(*rows.compressed())
    from scipy.sparse import csr_array, hstack

    matrix = rows.matrix(dim)
    whole = hstack([matrix, csr_array(matrix @ shift)], format="csr")
    return Rows(whole.data, whole.indices.astype(np.int64), whole.indptr.astype(np.int64))

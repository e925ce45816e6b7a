"""Turns what a round showed into rows of independent noise."""

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.core.arrays import Floats
from cpmkit.core.feedback.views import Rows, View

# One count for all rows, and the row of a round without a context.
ONE = np.ones(1)


def independent_rows(
    view: View, values: Floats, counts: Floats | None, assumed: Assumptions
) -> tuple[View, Floats, Floats]:
    """Return rows, their values and their counts. Rows that overlap saw the same outcomes, and count only once."""
    counts = ONE if counts is None else counts
    if not assumed.one_hot and (view.size == 1 or len(np.unique(view.elements)) == len(view.elements)):
        return view, values, counts
    coefficients, elements, starts = view.compressed()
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
    mixed = mixing @ matrix
    rows = Rows(mixed.ravel(), np.tile(involved, len(mixed)), len(involved) * np.arange(len(mixed) + 1))
    # Mixed rows are only as well measured as the least of their parts.
    return rows, mixing @ values, counts.min() * (mixed**2 @ assumed.width[involved] ** 2) / variances[varies]


def with_weights(rows: View, shift: Matrix, dim: int) -> View:
    """Extend rows over the mean outcomes to the weights of features that differ from the usual by `shift`."""
    if shift is None:
        return rows
    from scipy.sparse import csr_array, hstack

    matrix = rows.matrix(dim)
    whole = hstack([matrix, csr_array(matrix @ shift)], format="csr")
    return Rows(whole.data, whole.indices.astype(np.int64), whole.indptr.astype(np.int64))

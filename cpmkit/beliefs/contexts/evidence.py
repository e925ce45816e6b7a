"""The sums of squares and products that all contexts so far have left."""

from typing import Any, Self

import numpy as np

from cpmkit.beliefs.running import Evidence
from cpmkit.beliefs.tables import AVERAGE, COUNT, REPORTS, SQUARES
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.state import Format, Stateful

MOST_TIED = 4000


def check_room(dim: int, width: int, *, tied: bool) -> None:
    """Refuse contexts whose products would take too much memory."""
    cure = "Use fewer numbers and categories in the context"
    if tied:
        what = f"responses ({dim:,} elements times {width:,} context columns) to learn from sums"
        check_size(dim * width, MOST_TIED, what, f"{cure}, or report single outcomes.")
    what = f"numbers ({dim:,} elements times the square of {width:,} context columns)"
    check_size(dim * width**2, MAX_DENSE_CELLS, what, f"{cure}, or describe the elements by features=.")


class Products(Stateful):
    """A regression's statistics, in blocks. A block's coordinates are its elements times the columns.

    Single values leave a block for each element, so memory is linear in the elements. A sum ties all into one block.
    Each value counts with the inverse of its noise at level 1.

    Attributes:
        gram: For each block, the products of its coordinates.
        pulls: Their products with the values.
        squares: The values' squares.
        counts: Their weighted number.
        centre: What each element's values are measured from.
        excess: What was cut off each element's wild values. It counts for the element, but not for their contexts.
    """

    _format = Format(
        "context products",
        {
            "gram": "gram",
            "pulls": "pulls",
            "squares": "squares",
            "counts": "counts",
            "centre": "centre",
            "excess": "excess",
        },
    )

    def __init__(self) -> None:
        self.gram, self.pulls = np.zeros((0, 0, 0)), np.zeros((0, 0))
        self.squares, self.counts, self.centre, self.excess = np.zeros((4, 0))

    @classmethod
    def of_singles(cls, evidence: Evidence) -> Self:
        """Return the statistics of the single values that came before any context."""
        new, tally, assumed = cls(), evidence.tally, evidence.assumed
        new.centre, precision = (
            np.clip(0.0, assumed.low, assumed.high),
            (assumed.width > 0) / (assumed.width**2 + 1e-300),
        )
        away, weight = tally[AVERAGE] - new.centre, precision * tally[COUNT]
        new.gram, new.pulls = weight[:, None, None].copy(), (weight * away)[:, None]
        new.squares, new.counts = precision * tally[SQUARES] + weight * away**2, tally[REPORTS] * (precision > 0)
        new.excess = np.zeros(len(precision))
        return new

    @property
    def tied(self) -> bool:
        """Whether a block holds several elements."""
        return len(self.gram) < len(self.centre)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.pulls.size // len(self.centre)

    @property
    def fields(self) -> tuple[Floats, ...]:
        """What the kernels take."""
        return self.gram, self.pulls, self.squares, self.counts, self.centre, self.excess

    def by_element(self) -> Floats:
        """Return `gram` with an axis each for the block, and twice for the element in it and the column."""
        members = len(self.centre) // len(self.gram)
        return self.gram.reshape(len(self.gram), members, self.width, members, self.width)

    def widened(self, source: Indices) -> Self:
        """Return the statistics for other columns, each a copy of the present one in `source`, or new for -1."""
        members, width = len(self.centre) // len(self.gram), self.width
        places = (np.arange(members)[:, None] * width + source).ravel()
        kept = np.tile(source >= 0, members)
        gram = self.gram[:, places[:, None], places]
        gram[:, ~kept], gram[:, :, ~kept] = 0.0, 0.0
        return self._with(np.ascontiguousarray(gram), np.ascontiguousarray(self.pulls[:, places] * kept))

    def joined(self) -> Self:
        """Return the same statistics in one block."""
        from scipy.linalg import block_diag

        new = self._with(block_diag(*self.gram)[None], self.pulls.reshape(1, -1).copy())
        new.squares, new.counts = self.squares.sum(keepdims=True), self.counts.sum(keepdims=True)
        return new

    def add_sums(self, evidence: Evidence, departed_precision: float) -> None:
        """Add, to the one block, the sums that came without a context and under the usual features."""
        sums, dim, size = evidence.sums, len(self.centre), len(evidence.model.offset)
        matrix = sums.matrix()
        usual = abs(matrix[:, dim:size]).sum(axis=1) == 0
        rows: Any = matrix[usual][:, np.r_[:dim, size : matrix.shape[1]]]
        values, precision = sums.values[usual] - rows[:, :dim] @ self.centre, sums.precision[usual]
        gram, pulls = ((rows.T * precision) @ rows).toarray(), (precision * values) @ rows
        # Elements that have left are integrated out.
        link = np.linalg.solve(gram[dim:, dim:] + departed_precision * np.eye(sums.departed), gram[dim:]).T[:dim]
        unknown = np.linalg.solve(gram[dim:, dim:] + departed_precision * np.eye(sums.departed), pulls[dim:])
        self.by_element()[0, :, 0, :, 0] += gram[:dim, :dim] - link @ gram[dim:, :dim]
        self.pulls[0, :: self.width] += pulls[:dim] - link @ pulls[dim:]
        self.squares += precision @ values**2 + sums.scatter * usual.all() - unknown @ pulls[dim:]
        self.counts += sums.count if usual.all() else usual.sum()

    def faded(self, factor: float) -> Self:
        """Return the statistics with each value counting for less."""
        new = self._with(factor * self.gram, factor * self.pulls)
        new.squares, new.counts, new.excess = factor * self.squares, factor * self.counts, factor * self.excess
        return new

    def inherited(self, source: Indices, centre: Floats, factor: Floats, prior: tuple[Floats, Floats]) -> Self:
        """Return the statistics for other elements.

        Args:
            source: Each element's present index, or -1.
            centre: For the new ones.
            factor: Multiplies each present element's precision, for a range that has changed.
            prior: Each present element's coordinates before its data: their mean, and a root of their covariance over
                the noise level. Those that leave are integrated out of the sums that they were part of.
        """
        stays, width = source >= 0, self.width
        if not self.tied:
            each = factor[source] * stays
            new = self._with(self.gram[source] * each[:, None, None], self.pulls[source] * each[:, None])
            new.squares, new.counts = self.squares[source] * each, self.counts[source] * stays
        else:
            from scipy.linalg import block_diag

            scale, gone = float(np.median(factor)), np.setdiff1d(np.arange(len(self.centre)), source)
            kept, left = ((each[:, None] * width + np.arange(width)).ravel() for each in (source, gone))
            gram, mean, root = self.gram[0], prior[0][gone].ravel(), block_diag(np.zeros((0, 0)), *prior[1][gone])
            pulls = self.pulls[0] - gram[:, left] @ mean
            squares = self.squares - mean @ (self.pulls[0, left] + pulls[left])
            spread = root @ np.linalg.solve(np.eye(len(left)) + root.T @ gram[np.ix_(left, left)] @ root, root.T)
            link, mask = gram[np.ix_(kept, left)] @ spread, np.repeat(stays, width)
            rest = (gram[np.ix_(kept, kept)] - link @ gram[np.ix_(left, kept)]) * np.outer(mask, mask)
            new = self._with(scale * rest[None], scale * (mask * (pulls[kept] - link @ pulls[left]))[None])
            new.squares = scale * (squares - pulls[left] @ spread @ pulls[left])
        new.centre = np.where(stays, self.centre[source], centre)
        new.excess = self.excess[source] * stays
        return new

    def _with(self, gram: Floats, pulls: Floats) -> Self:
        new = type(self)()
        new.gram, new.pulls, new.centre = gram, pulls, self.centre
        new.squares, new.counts, new.excess = self.squares.copy(), self.counts.copy(), self.excess.copy()
        return new

"""The evidence and the model, cut down to the coordinates that some observation involved."""

from functools import cached_property
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.beliefs.model import Model
from cpmkit.beliefs.sums import Sums
from cpmkit.beliefs.tables import COUNT, TALLY_ROWS
from cpmkit.core.arrays import Floats, Indices

# The variance, in spans, that the ranges allow at most. It stands in until the data have varied at all.
_LARGEST_VARIANCE = 0.25
_PLENTY = 8


class Data:
    """What a fit works on. Its time depends on what was seen, and not on the size of the problem.

    Attributes:
        active: The coordinates that were involved. The arrays here have these, then the elements that have left.
        rows: The sums, scaled to unit noise at level 1; or None.
        values: Their values, scaled alike.
        tied: The places of the residuals that a sum involves, which are therefore not independent of each other.
        centre: The typical value, in spans from the offsets.
        variance: That of a single value about the centre, in spans.
        within: The squares of single values about their elements' averages, in spans.
        freedom: Their degrees of freedom.
        jump: The square of a typical element's widest jump, in spans.
    """

    def __init__(self, assumed: Assumptions, model: Model, tally: Floats, sums: Sums) -> None:
        from cpmkit.beliefs import kernels

        self.assumed, self.model, self.scatter, self.row_count = assumed, model, sums.scatter, sums.count
        dim, size = len(assumed.span), len(model.offset)
        self.active: Indices = np.flatnonzero(tally[COUNT] > 0)
        self.rows: Any = None
        self.tied, departed = self.active[:0], 0
        if len(sums):
            matrix = sums.matrix()
            involved = np.unique(matrix.indices)
            columns = np.union1d(self.active, involved)
            self.active, departed = columns[columns < size], int(np.count_nonzero(columns >= size))
            roots = np.sqrt(sums.precision)
            self.rows, self.values = (matrix[:, columns] * roots[:, None]).tocsr(), roots * sums.values
            self.tied = np.searchsorted(columns, involved)
        outcomes = self.active[self.active < dim]
        self.size = len(self.active) + departed
        self.tally = np.zeros((TALLY_ROWS, self.size))
        self.tally[:, : len(outcomes)] = tally[:, outcomes]
        self.span, self.width2 = self._padded(assumed.span[outcomes]), self._padded(assumed.width[outcomes] ** 2)
        self.offset, self.spread2 = (
            self._padded(model.offset[self.active]),
            self._padded(model.spread[self.active] ** 2),
        )
        self.level = self.span if model.free_level is None else self._padded(model.free_level[self.active])
        self.design: Matrix = self._padded_rows(model.design[self.active])
        self.spread2[len(self.active) :] = 1.0
        self.tied = self.tied[self.spread2[self.tied] > 0]

        seen, self.centre, self.variance, self.within, self.freedom, self.jump = kernels.summarise(
            self.tally, self.offset, self.span
        )
        self.level_seen = seen > 0
        # One wild total would swamp the scale, so plenty of single values set it alone.
        self.rows_set_scale = self.rows is not None and self.freedom < max(self.row_count, _PLENTY)
        if self.rows_set_scale:
            self._summarise_rows(seen)
        self.varied = self.variance > 1e-24 * self.centre**2
        if not self.varied:
            self.variance = _LARGEST_VARIANCE
        # Values that have never varied may yet jump, as far as any two can differ.
        self.jump = self.jump or 4 * self.variance * (self.freedom > 0)
        if not self.level_seen:
            self.centre = float((((assumed.low + assumed.high) / 2 - model.offset[:dim]).sum()) / assumed.span.sum())

    @cached_property
    def tied_rows(self) -> Any:
        """The rows' columns for the tied residuals."""
        return self.rows[:, self.tied]

    @cached_property
    def tied_gram(self) -> Floats:
        """The products of those columns."""
        rows = self.tied_rows
        if rows.nnz * 20 > rows.shape[0] * rows.shape[1]:
            rows = rows.toarray()
            return np.asarray(rows.T @ rows)
        return np.asarray((rows.T @ rows).toarray())

    def _summarise_rows(self, seen: float) -> None:
        """Blend in the centre and the variance that the sums show, by their number against the elements seen singly."""
        assumed, surprises, lever = self.assumed, self.values - self.rows @ self.offset, self.rows @ self.level
        # Rows such as differences say nothing of the level.
        shows_level = float(lever @ lever) > 1e-12 * float((self.rows**2 @ self.level**2).sum())
        centre = float(lever @ surprises / (lever @ lever)) if shows_level else self.centre
        # Values that have all but faded would pass for ones that hardly vary.
        squares = (self.scatter + float(((surprises - centre * lever) ** 2).sum())) * (self.row_count >= 1)
        variance = squares / max(self.row_count - shows_level, 1) * (assumed.width**2).sum() / (assumed.span**2).sum()
        share = self.row_count / (self.row_count + seen + self.freedom + 1e-300)
        apart = (centre - self.centre) ** 2 if seen else 0.0
        self.variance += share * (variance - self.variance) + share * (1 - share) * apart
        self.centre += (share if seen else 1.0) * (centre - self.centre)
        self.level_seen |= shows_level

    def _padded(self, values: Floats) -> Floats:
        return values if len(values) == self.size else np.concatenate([values, np.zeros(self.size - len(values))])

    def _padded_rows(self, matrix: Matrix) -> Matrix:
        if matrix.shape[0] == self.size:
            return matrix
        if isinstance(matrix, np.ndarray):
            return np.vstack([matrix, np.zeros((self.size - len(matrix), matrix.shape[1]))])
        matrix.resize((self.size, matrix.shape[1]))
        return matrix

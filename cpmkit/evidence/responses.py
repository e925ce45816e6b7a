"""A log's rows in the model's design: each element has a mean of its own, and a linear response to the context."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.compression import compressed, joined, summary_rows
from cpmkit.beliefs.contexts import NUMBERS, ContextColumns
from cpmkit.beliefs.records import ROW, SUMMARY, RowArrays
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.evidence.question import Question, sums_by
from cpmkit.evidence.records import Records

_CELLS_AT_ONCE = 2_000_000
_FEWER_COLUMNS = 'Log fewer fields and categories, or log chances and pass method="self_normalised".'


class Features(NamedTuple):
    """A row for each distinct context: a 1, then standardised quantities and a 0 or 1 for each category."""

    table: Floats
    is_category: Mask
    context_of: Indices

    def at(self, coefficients: Floats, rounds: Indices, places: Indices) -> Floats:
        """Return the response that the coefficients' row at each of `places` gives in the round beside it."""
        found, step = np.empty(len(rounds)), max(_CELLS_AT_ONCE // len(self.is_category), 1)
        for start in range(0, len(rounds), step):
            some = slice(start, start + step)
            found[some] = np.einsum("ij,ij->i", self.table[self.context_of[rounds[some]]], coefficients[places[some]])
        return found


def features_of(records: Records, wanted: bool = True) -> Features:
    """Encode the contexts as a learner does, but pool no category. A quantity that is not known stands at its mean."""
    size, columns = len(records.contexts), ContextColumns(1, pools=False)
    if not (wanted and records.has_contexts):
        return Features(np.ones((size, 1)), np.zeros(1, dtype=bool), records.context_of)
    for context in map(records.context, range(1, size)):
        if context is not None and not columns.encode(context)[1]:
            columns.check(context)
            columns.admit(context)
        elif isinstance(context, np.ndarray):
            break
    check_size(size * len(columns), 2 * MAX_DENSE_CELLS, "cells of encoded contexts", _FEWER_COLUMNS)
    raw = np.fromiter((columns.encode(records.context(each))[0] for each in range(size)), (float, len(columns)), size)
    rows = np.zeros(size, ROW)
    # As a summary, none is left out of the scale as wild. Least squares could not give it less weight.
    rows["kind"], rows["precision"] = SUMMARY, np.bincount(records.context_of, minlength=size)
    scaled = columns.standardised(RowArrays(rows, np.arange(size + 1), np.zeros(size, np.int64), raw), 1)
    kept = np.flatnonzero(scaled["scale"])
    table = (raw[:, kept] - scaled["centre"][kept] * raw[:, columns.given[kept]]) * scaled["scale"][kept]
    return Features(table, columns.family[kept] > NUMBERS, records.context_of)


class Regressors:
    """Some of a log's rows, in spans from the usual level and scaled to equal noise.

    Coefficients are arrays with a row for each modelled element and a column for each feature.

    Attributes:
        elements: The modelled elements, ascending.
        rows: The places in the log of the rows.
        matrix: The rows, with a column for each modelled element.
        noise: What each row was divided by.
    """

    def __init__(self, question: Question, features: Features, elements: Indices, rounds: Mask) -> None:
        records, scale = question.records, question.scale
        self.features, self.elements, self._context_of = features, elements, records.context_of
        self.width, self._table = len(features.is_category), features.table
        check_size(len(elements) * self.width**2, MAX_DENSE_CELLS, "cells in the model of contexts", _FEWER_COLUMNS)
        modelled = np.zeros(records.dim)
        modelled[elements] = scale.span[elements] ** 2
        squares = records.matrix @ modelled
        self.rows = np.flatnonzero(rounds[records.round_of_row] & (squares > 0))
        self.rounds = records.round_of_row[self.rows]
        self.noise = np.sqrt(squares[self.rows] / records.counts[self.rows])
        self.values = (records.values - records.matrix @ scale.usual)[self.rows] / self.noise
        self.matrix: Any = records.matrix[self.rows][:, elements]
        self.matrix.data *= scale.span[elements][self.matrix.indices]
        self.matrix.data /= np.repeat(self.noise, np.diff(self.matrix.indptr))

    def gathered(self, amounts: Floats, rounds: Indices, places: Indices) -> Floats:
        """Return the transpose of `Features.at`: for each element, the sum of amount times features."""
        from scipy.sparse import coo_array

        shape = len(self.elements), len(self._table)
        return np.asarray(coo_array((amounts, (places, self._context_of[rounds])), shape=shape) @ self._table).reshape(
            len(self.elements), self.width
        )

    def predicted(self, coefficients: Floats) -> Floats:
        """Return each row's value under these coefficients."""
        if self.width == 1:
            return np.asarray(self.matrix @ coefficients[:, 0])
        responses = self.features.at(coefficients, self.rounds[rows := self._row_of_entry], self.matrix.indices)
        return sums_by(rows, self.matrix.data * responses, len(self.rows))

    def pulled(self, values: Floats) -> Floats:
        """Return the transpose of `predicted`."""
        if self.width == 1:
            return np.asarray(self.matrix.T @ values)[:, None]
        rows = self._row_of_entry
        return self.gathered(self.matrix.data * values[rows], self.rounds[rows], self.matrix.indices)

    def crossed(self, columns: Any) -> Any:
        """Do as `pulled` for each column of a sparse matrix. The result has a row for each coefficient."""
        from scipy.sparse import vstack

        contexts = self._context_of[self.rounds]
        parts = [self.matrix.T @ (columns * feature[contexts, None]) for feature in self._table.T]
        return vstack(parts, format="csr")[np.arange(self.width * len(self.elements)).reshape(self.width, -1).T.ravel()]

    def summary(self) -> RowArrays:
        """Return the rows as the model's solver takes them. Those of a long log give way to few that say the same."""
        step, log = max(_CELLS_AT_ONCE * len(self.rows) // (self.matrix.nnz * (self.width + 10) + 1), 1), None
        for some in (slice(start, start + step) for start in range(0, max(len(self.rows), 1), step)):
            part = self.matrix[some]
            contexts = self._table[self._context_of[self.rounds[some]].repeat(np.diff(part.indptr))]
            terms = part.indptr.astype(np.int64), part.indices.astype(np.int64), part.data[:, None] * contexts
            rows = RowArrays(summary_rows(self.values[some], 1.0, 0.0), *terms)
            log = rows if log is None else compressed(joined(log, rows), None)
        assert log is not None
        return log

    @property
    def _row_of_entry(self) -> Indices:
        return np.repeat(np.arange(len(self.rows)), np.diff(self.matrix.indptr))

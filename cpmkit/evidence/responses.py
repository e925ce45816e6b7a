"""Least squares in which each element has a mean of its own, and a linear response to the context."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.evidence.question import Question, sums_by
from cpmkit.evidence.records import Records

MAX_TIED_UNKNOWNS = 4000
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
    """Encode the contexts. A quantity that is not known stands at its mean."""
    keys = records.contexts
    if not (wanted and records.has_contexts):
        return Features(np.ones((len(keys), 1)), np.zeros(1, dtype=bool), records.context_of)
    if isinstance(keys[1], bytes):
        quantities = np.frombuffer(b"".join(keys[1:])).reshape(len(keys) - 1, -1)
        table = np.ones((len(keys), 1 + quantities.shape[1]))
        table[0, 1:], table[1:, 1:] = np.nan, quantities
        is_category = np.zeros(table.shape[1], dtype=bool)
    else:
        columns = dict.fromkeys((name, isinstance(each, str) and each) for key in keys[1:] for name, each in key)
        places = {column: place for place, column in enumerate(columns, 1)}
        check_size(len(keys) * len(places), 2 * MAX_DENSE_CELLS, "cells of encoded contexts", _FEWER_COLUMNS)
        is_category = np.array([False, *(category is not False for _, category in columns)])
        table = np.tile(np.where(is_category, 0.0, np.nan), (len(keys), 1))
        table[:, 0] = 1
        for row, key in zip(table[1:], keys[1:], strict=True):
            for name, each in key:
                row[places[name, isinstance(each, str) and each]] = 1.0 if isinstance(each, str) else each
    often = np.bincount(records.context_of, minlength=len(keys))
    for place in np.flatnonzero(~is_category)[1:]:
        column = table[:, place]
        known = ~np.isnan(column)
        deviations = column[known] - np.average(column[known], weights=often[known])
        spread = np.sqrt(np.average(deviations**2, weights=often[known])) if np.ptp(column[known]) else np.inf
        column[known], column[~known] = deviations / spread, 0.0
    return Features(table, is_category, records.context_of)


class GramBlock(NamedTuple):
    """Independent systems of one size: each has a row of `elements`, and a Gram matrix over their coefficients."""

    elements: Indices
    grams: Floats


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

    def blocks(self) -> list[GramBlock]:
        """Return the Gram matrix in blocks: one for each element, but one for all that sums tie together."""
        lengths = np.diff(self.matrix.indptr)
        is_tied = np.zeros(len(self.elements), dtype=bool)
        is_tied[self.matrix.indices[np.repeat(lengths > 1, lengths)]] = True
        tied, alone = np.flatnonzero(is_tied), np.flatnonzero(~is_tied)
        blocks = [GramBlock(alone[:, None], self._own_grams(alone))]
        if len(tied):
            cure = "Each summed element has one, and one more for each column of the context. Use a learner's predict."
            check_size(len(tied) * self.width, MAX_TIED_UNKNOWNS, "unknowns behind sums", cure)
            blocks.append(GramBlock(tied[None], self._joint_gram(tied)[None]))
        return blocks

    @property
    def _row_of_entry(self) -> Indices:
        return np.repeat(np.arange(len(self.rows)), np.diff(self.matrix.indptr))

    def _own_grams(self, alone: Indices) -> Floats:
        if self.width == 1:
            return sums_by(self.matrix.indices, self.matrix.data**2, len(self.elements))[alone, None, None]
        columns, grams = self.matrix.tocsc(), np.zeros((len(alone), self.width, self.width))
        for number, place in enumerate(alone):
            first, last = columns.indptr[place : place + 2]
            for start, end in pairwise([*range(first, last, _CELLS_AT_ONCE // self.width), last]):
                contexts = self._context_of[self.rounds[columns.indices[start:end]]]
                rows = self._table[contexts] * columns.data[start:end, None]
                grams[number] += rows.T @ rows
        return grams

    def _joint_gram(self, tied: Indices) -> Floats:
        from scipy.sparse import diags_array

        matrix, contexts = self.matrix[:, tied], self._context_of[self.rounds]
        gram = np.empty((len(tied), self.width, len(tied), self.width))
        for one, other in zip(*np.triu_indices(self.width), strict=True):
            products = (self._table[:, one] * self._table[:, other])[contexts]
            gram[:, one, :, other] = gram[:, other, :, one] = (matrix.T @ (diags_array(products) @ matrix)).toarray()
        return gram.reshape(len(tied) * self.width, -1)

"""The evidence that no single element owns: linear functions of the coordinates, and the values that they had."""

from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import Format, State, Stateful

# A row that is worth less than this share of an observation is dropped.
_FORGOTTEN = 1e-6
_MOST_COMPRESSED, _FEW_DEPARTED = 4000, 200


class Sums(Stateful):
    """Sparse rows, so that memory grows with what was seen: to at most about the square of the elements involved.

    The columns are the model's coordinates, then the residuals of the elements that have left.

    Attributes:
        precision: For each row, the inverse of its noise at level 1, times its weight.
        values: For each row, its average value.
        scatter: The weighted squares about those averages.
        count: The weighted number of values.
        exposure: For each outcome, the weighted number of values that involved it.
        departed: The number of columns for elements that have left.
    """

    _format = Format(
        "sums",
        {
            "coefficients": "_coefficients",
            "columns": "_columns",
            "lengths": "_lengths",
            "precision": "precision",
            "values": "values",
            "scatter": "scatter",
            "count": "count",
            "exposure": "exposure",
            "departed": "departed",
            "tidy_at": "_tidy_at",
        },
    )

    def __init__(self, width2: Floats, weights: int) -> None:
        self._width2, self._dim, self._weights = width2, len(width2), weights
        self._coefficients, self.precision, self.values = np.zeros(0), np.zeros(0), np.zeros(0)
        self._columns = self._lengths = np.zeros(0, dtype=np.int64)
        self.scatter = self.count = 0.0
        self.exposure = np.zeros(self._dim)
        self.departed, self._tidy_at = 0, 64
        # Rows wait here, since joining arrays each round would take time in proportion to the past.
        self._recent: list[tuple[Any, ...]] = []
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, coefficients: Floats, columns: Indices, lengths: Indices, values: Floats, precision: Floats) -> None:
        """Add compressed rows. The caller keeps `count` and `exposure`."""
        self._recent.append((coefficients, columns, lengths, values.copy(), precision))
        self._size += len(values)
        if self._size >= self._tidy_at:
            self.tidy()

    def matrix(self) -> Any:
        """Return the rows as a sparse matrix, and bring `precision` and `values` up to date."""
        from scipy.sparse import csr_array

        self._join()
        starts = np.concatenate([[0], np.cumsum(self._lengths)])
        shape = (self._size, self._dim + self._weights + self.departed)
        return csr_array((self._coefficients, self._columns, starts), shape=shape, copy=True)

    def replace(self, matrix: Any, values: Floats, precision: Floats) -> None:
        """Hold these rows in place of the present ones."""
        self._coefficients, self._columns = matrix.data, matrix.indices.astype(np.int64)
        self._lengths, self.values, self.precision = np.diff(matrix.indptr).astype(np.int64), values, precision
        self._recent, self._size = [], len(values)
        self._tidy_at = 2 * self._size + 64

    def fade(self, factor: float) -> None:
        """Let every value count for less."""
        self._join()
        self.precision = factor * self.precision
        self.scatter, self.count = factor * self.scatter, factor * self.count
        self.exposure *= factor

    def tidy(self) -> None:
        """Replace the rows by fewer that say exactly the same."""
        from scipy.sparse import csr_array

        matrix = self.matrix()
        worth = self.precision * np.maximum(matrix[:, : self._dim] ** 2 @ self._width2, self._width2.min())
        live = worth > _FORGOTTEN
        matrix, values, precision = self._merged(matrix[live], self.values[live], self.precision[live])
        involved = len(np.unique(matrix.indices))
        if involved <= _MOST_COMPRESSED and (matrix.nnz > 2 * involved**2 or len(values) > 50 * involved):
            weighted = csr_array(matrix * precision[:, None])
            rows, solution = rows_of_gram(weighted.T @ matrix, weighted.T @ values)
            self.scatter += float(precision @ (values - matrix @ solution) ** 2)
            matrix, values, precision = rows, rows @ solution, np.ones(rows.shape[0])
        self.replace(matrix, values, precision)

    def limit_departed(self) -> None:
        """Once more elements have left than there are, keep only what the rows say whatever those were worth."""
        from scipy.sparse import csr_array

        kept = self._dim + self._weights
        if self.departed <= max(kept, _FEW_DEPARTED) or kept + self.departed > _MOST_COMPRESSED:
            return
        matrix = self.matrix()
        rows = csr_array(matrix * np.sqrt(self.precision)[:, None])
        values = np.sqrt(self.precision) * self.values
        gram, pulls = (rows.T @ rows).toarray(), values @ rows
        inverse = np.linalg.pinv(gram[kept:, kept:], rtol=1e-10, hermitian=True)
        link = gram[:kept, kept:] @ inverse
        rest = gram[:kept, :kept] - link @ gram[kept:, :kept]
        spent = rest.diagonal() < 1e-9 * gram.diagonal()[:kept]
        rest[spent] = rest[:, spent] = 0
        new, solution = rows_of_gram(rest, pulls[:kept] - link @ pulls[kept:])
        fitted = np.append(solution, inverse @ (pulls[kept:] - gram[kept:, :kept] @ solution))
        self.scatter += float(((values - rows @ fitted) ** 2).sum())
        self.count, self.departed = max(self.count - float(np.trace(inverse @ gram[kept:, kept:])), 0.0), 0
        self.replace(new, new @ solution, np.ones(new.shape[0]))

    def _merged(self, matrix: Any, values: Floats, precision: Floats) -> tuple[Any, Floats, Floats]:
        """Average the rows that differ only in their features. How those varied goes into rows on the weights alone."""
        from scipy.sparse import csr_array, eye_array, vstack

        to_weights = eye_array(self._weights, matrix.shape[1], k=self._dim, format="csr")
        varying = np.column_stack([(matrix @ to_weights.T).toarray(), values])
        fixed = csr_array(matrix - csr_array(varying[:, :-1]) @ to_weights)
        fixed.sort_indices()
        ends = zip(fixed.indptr[:-1].tolist(), fixed.indptr[1:].tolist(), strict=True)
        keys = np.array([fixed.indices[i:j].tobytes() + fixed.data[i:j].tobytes() for i, j in ends], dtype=object)
        _, first, owner = np.unique(keys, return_index=True, return_inverse=True)
        total = np.bincount(owner, precision, len(first)).astype(np.float64)
        shares = csr_array((precision / total[owner], (owner, np.arange(len(owner)))), shape=(len(first), len(owner)))
        # Measured from one of the rows, so that equal rows differ by exactly nothing.
        origin, varying = varying[first], varying - varying[first][owner]
        averages = shares @ varying
        within = (varying - averages[owner]) * np.sqrt(precision)[:, None]
        extra, solution = rows_of_gram(within[:, :-1].T @ within[:, :-1], within[:, :-1].T @ within[:, -1])
        self.scatter += float(((within[:, -1] - within[:, :-1] @ solution) ** 2).sum())
        averages += origin
        rows = vstack([fixed[first] + csr_array(averages[:, :-1]) @ to_weights, extra @ to_weights], format="csr")
        return rows, np.append(averages[:, -1], extra @ solution), np.append(total, np.ones(extra.shape[0]))

    def _join(self) -> None:
        if self._recent:
            held = (self._coefficients, self._columns, self._lengths, self.values, self.precision)
            joined = [np.concatenate(parts) for parts in zip(held, *self._recent, strict=True)]
            self._coefficients, self._columns, self._lengths, self.values, self.precision = joined
            self._recent = []

    def snapshot(self) -> State:
        self._join()
        return super().snapshot()

    def restore(self, state: State) -> None:
        super().restore(state)
        self._size = len(self.values)
        if self._size:
            # SciPy's compiled routines trust the indices.
            self.matrix().check_format(full_check=True)


def rows_of_gram(gram: Any, pulls: Floats) -> tuple[Any, Floats]:
    """Return independent sparse rows whose Gram matrix this is, and an x that solves `gram @ x = pulls`."""
    from scipy.sparse import block_diag, csr_array
    from scipy.sparse.csgraph import connected_components

    gram, solution = csr_array(gram), np.zeros(len(pulls))
    seen = np.flatnonzero(gram.diagonal() > 0)
    if not len(seen):
        return csr_array((0, len(pulls))), solution
    inner = gram[seen][:, seen].toarray()
    # Columns that never met stay in rows of their own.
    count, component = connected_components(inner != 0, directed=False)
    members, blocks = [np.flatnonzero(component == each) for each in range(count)], []
    for each in members:
        units = np.sqrt(inner[each, each])
        strengths, directions = np.linalg.eigh(inner[np.ix_(each, each)] / np.outer(units, units))
        strengths, directions = strengths[strengths > 1e-11], directions[:, strengths > 1e-11]
        solution[seen[each]] = directions @ ((pulls[seen[each]] / units) @ directions / strengths) / units
        blocks.append(csr_array((directions * np.sqrt(strengths)).T * units))
    rows = block_diag(blocks, format="csr")
    columns = seen[np.concatenate(members)][rows.indices]
    return csr_array((rows.data, columns, rows.indptr), shape=(rows.shape[0], len(pulls))), solution

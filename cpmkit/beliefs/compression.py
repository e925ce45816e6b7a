"""Replaces rows by fewer that say exactly the same, so that memory grows with what was seen and not with the rounds."""

from typing import Any

import numpy as np

from cpmkit.beliefs.records import ROW, SUMMARY, Records, RowArrays, kernels
from cpmkit.core.arrays import Floats, Indices

# A row that is worth less than this share of an observation is dropped.
_FORGOTTEN = 1e-6
MOST_COMPRESSED = 4000


def selected(log: RowArrays, which: Indices) -> RowArrays:
    """Return a copy of these rows."""
    lengths = log.starts[which + 1] - log.starts[which]
    starts = np.append(0, np.cumsum(lengths))
    terms = np.arange(starts[-1]) + np.repeat(log.starts[which] - starts[:-1], lengths)
    return RowArrays(log.rows.take(which), starts, log.units[terms], log.loads[terms])


def joined(first: RowArrays, second: RowArrays) -> RowArrays:
    """Return the rows of both."""
    return RowArrays(
        np.concatenate([first.rows, second.rows]),
        np.append(first.starts, first.starts[-1] + second.starts[1:]),
        np.append(first.units, second.units),
        np.vstack([first.loads, second.loads]),
    )


def by_row(log: RowArrays, terms: Any) -> Any:
    """Return each row's sum of a number for each term."""
    return np.add.reduceat(terms, log.starts[:-1]) if len(terms) else terms


def as_matrix(log: RowArrays, units: int) -> Any:
    """Return the rows as a sparse matrix, with a column for each unit and each column of the contexts."""
    from scipy.sparse import bsr_array

    width = log.loads.shape[1]
    return bsr_array((log.loads[:, None], log.units, log.starts), shape=(len(log.rows), units * width)).tocsr()


def of_matrix(matrix: Any, rows: Records, width: int) -> RowArrays:
    """Undo `as_matrix`, without the rows that are empty."""
    (matrix := matrix.tocsr()).eliminate_zeros()
    filled = np.diff(matrix.indptr) > 0
    blocks = matrix[filled].tobsr(blocksize=(1, width))
    blocks.sort_indices()
    loads = np.ascontiguousarray(blocks.data[:, 0], np.float64)
    return RowArrays(rows[filled], blocks.indptr.astype(np.int64), blocks.indices.astype(np.int64), loads)


def summary_rows(values: Floats, precision: Floats | float, now: float) -> Records:
    """Return the records of rows that are a summary."""
    rows = np.zeros(len(values), ROW)
    rows["round"], rows["kind"], rows["count"] = now, SUMMARY, 1.0
    rows["value"] = rows["cleaned"] = values
    rows["precision"] = rows["weight"] = precision
    return rows


def compressed(log: RowArrays, width: Floats | None) -> RowArrays:
    """Return as few rows as is cheap, for those of a summary. With the elements' `width`, faded ones are dropped."""
    if width is not None:
        sizes = (log.loads**2).sum(axis=1) * np.append(width, width.max())[np.minimum(log.units, len(width))] ** 2
        log = selected(log, np.flatnonzero(log.rows["precision"] * by_row(log, sizes) > _FORGOTTEN))
    if not len(log.rows):
        return log
    log, now = _merged(log), float(log.rows["round"][0])
    sums = np.diff(log.starts) > 1
    if not sums.any():
        return log
    singles, tied = selected(log, np.flatnonzero(~sums)), selected(log, np.flatnonzero(sums))
    involved = len(np.unique(tied.units)) * log.loads.shape[1]
    if involved > MOST_COMPRESSED or (tied.loads.size <= 2 * involved**2 and len(tied.rows) <= 50 * involved):
        return log
    matrix = as_matrix(tied, int(tied.units.max()) + 1)
    weighted = matrix * tied.rows["precision"][:, None]
    rows, solution = rows_of_gram(weighted.T @ matrix, weighted.T @ tied.rows["value"])
    return joined(singles, of_matrix(rows, summary_rows(rows @ solution, 1.0, now), log.loads.shape[1]))


def _merged(log: RowArrays) -> RowArrays:
    """Merge the rows that are over the same units."""
    lengths = np.diff(log.starts)
    # With its units in order, a row's sum of their scrambled numbers stands for the set.
    terms = np.lexsort((log.units, np.repeat(np.arange(len(lengths)), lengths))) if lengths.max() > 1 else slice(None)
    log = RowArrays(log.rows, log.starts, log.units[terms], log.loads[terms].copy())
    keys = by_row(log, _scrambled(log.units))
    order = np.lexsort((lengths, keys))
    ends = np.append(np.flatnonzero(np.diff(keys[order]) | (np.diff(lengths[order]) != 0)) + 1, len(order))
    kept = np.zeros(len(order), dtype=bool)
    work = np.zeros((2, lengths.max() * log.loads.shape[1]))
    kernels().triangulate(log.handle, log.loads.reshape(-1), order, ends, work, kept)
    log = selected(log, np.flatnonzero(kept))
    log.rows["cleaned"], log.rows["weight"] = log.rows["value"], 1.0
    return log


def _scrambled(numbers: Indices) -> Any:
    """Return the random bits of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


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

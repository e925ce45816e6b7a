"""An observer set, its least-squares inverse, and the bound β on that estimate's error."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.feedback.views import Singles, View, stack

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_CORNER_BITS = 14
_RANK_TOLERANCE = 1e-10
_WIDEST_UNITS = 1e3


@dataclass(frozen=True, eq=False)
class Observer:
    """An action that is played for what it shows.

    Attributes:
        action: Element indices in their natural order.
        probe: Under `Aggregate` feedback, the elements to sum; else None.
        view: The rows of `matrix` in a cheaper form.
    """

    action: Indices
    probe: Indices | None
    view: View = field(repr=False)
    _outcome_dim: int = field(repr=False)

    @cached_property
    def matrix(self) -> csr_array[np.float64]:
        """Its feedback matrix."""
        return self.view.matrix(self._outcome_dim)


@dataclass(frozen=True, eq=False)
class ObserverSet:
    """Observers whose stacked feedback matrix M tells all actions apart.

    Attributes:
        observers: Each is played once in an exploration round.
        rank: The rank of M.
        beta: Bounds the Euclidean error of one round's estimate, in the user's units. Exact where each value shows one
            outcome and where M falls into small blocks; otherwise an upper bound.
        stacked: The rows of M.
        inverse: M's pseudo-inverse. Rows whose scales differ a thousandfold are weighted to count alike.
        identifies_all: Whether M recovers every outcome that it involves, and not only sums of them.
    """

    observers: tuple[Observer, ...] = field(repr=False)
    rank: int
    beta: float
    stacked: View = field(repr=False)
    inverse: csr_array[np.float64] = field(repr=False)
    identifies_all: bool


def assemble(observers: list[Observer], widths: Floats) -> ObserverSet:
    """Invert the stacked feedback. `widths` has the length of each outcome's range."""
    from scipy.sparse import csr_array

    stacked = stack([each.view for each in observers])
    seen, counts = np.unique(stacked.elements, return_counts=True)
    if all(isinstance(each.view, Singles) for each in observers):
        shares = 1 / counts[np.searchsorted(seen, stacked.elements)]
        inverse = csr_array((shares, (stacked.elements, np.arange(stacked.size))), shape=(len(widths), stacked.size))
        rank, beta = len(seen), float(np.linalg.norm(widths[seen]))
    else:
        owners = np.repeat(np.arange(len(observers)), [each.view.size for each in observers])
        inverse, rank, beta = _invert_by_blocks(stacked.matrix(len(widths)), owners, widths)
    return ObserverSet(tuple(observers), rank, beta, stacked, inverse, rank == len(seen))


def _invert_by_blocks(
    matrix: csr_array[np.float64], owners: Indices, widths: Floats
) -> tuple[csr_array[np.float64], int, float]:
    """Blocks that share no outcome have separate inverses, and their squared errors add up."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    height, dim = matrix.shape
    entries = matrix.tocoo()
    links = csr_array((np.ones(entries.nnz), (entries.row, height + entries.col)), shape=(height + dim,) * 2)
    block_of_row = connected_components(links, directed=False)[1][:height]
    order = np.argsort(block_of_row, kind="stable")
    solved: dict[tuple[bytes, ...], tuple[Floats, int, float]] = {}
    values, places, rank, squared = [], [], 0, 0.0
    for rows in np.split(order, np.flatnonzero(np.diff(block_of_row[order])) + 1):
        part = matrix[rows]
        columns = np.unique(part.indices)
        if not len(columns):
            continue
        block, players = part[:, columns].toarray(), np.unique(owners[rows], return_inverse=True)[1]
        key = (block.tobytes(), players.tobytes(), widths[columns].tobytes())
        if key not in solved:
            inverse = _pseudo_inverse(block)
            error = _worst_error(block, inverse, players, widths[columns])
            solved[key] = inverse, round(float(np.vdot(inverse.T, block))), error
        inverse, block_rank, error = solved[key]
        rank, squared = rank + block_rank, squared + error**2
        values.append(inverse.ravel())
        places.append(np.array([np.repeat(columns, len(rows)), np.tile(rows, len(columns))]))
    if not values:
        return csr_array((dim, height), dtype=np.float64), 0, 0.0
    where = np.concatenate(places, axis=1)
    return csr_array((np.concatenate(values), (where[0], where[1])), shape=(dim, height)), rank, float(np.sqrt(squared))


def _pseudo_inverse(block: Floats) -> Floats:
    """Rows in very different units are brought to one first, or the small ones would be taken for rounding error."""
    units = np.abs(block).max(axis=1)
    if units.max() <= _WIDEST_UNITS * units.min():
        units[:] = 1
    return np.asarray(np.linalg.pinv(block / units[:, None], rcond=_RANK_TOLERANCE) / units, dtype=np.float64)


def _worst_error(block: Floats, inverse: Floats, players: Indices, widths: Floats) -> float:
    """Bound ‖Σᵢ M⁺ᵢMᵢ(νᵢ − ν₀)‖ over the outcomes νᵢ that each observer meets and the true means ν₀."""
    # The error is linear in the ν, so its values form a zonotope with these half-edges.
    half_edges = [(inverse @ block * widths / 2).T]
    for player in range(players.max() + 1):
        own: Mask = players == player
        if own.sum() == 1:
            half_edges.append(inverse[:, own].T * (np.abs(block[own]) @ widths) / 2)
        else:
            involved = block[own].any(axis=0)
            half_edges.append((inverse[:, own] @ block[own][:, involved] * widths[involved] / 2).T)
    edges = np.vstack(half_edges)
    if len(edges) <= _MOST_CORNER_BITS:
        corners = np.array(list(product((-1.0, 1.0), repeat=len(edges))))
        return float(np.linalg.norm(corners @ edges, axis=1).max())
    by_coordinates = np.linalg.norm(np.abs(edges).sum(axis=0))
    by_singular_value = np.linalg.norm(edges, 2) * np.sqrt(len(edges))
    return float(min(by_coordinates, by_singular_value))

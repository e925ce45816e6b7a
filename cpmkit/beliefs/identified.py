"""What the data alone identify, whatever the prior says."""

from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Matrix, dense
from cpmkit.beliefs.compression import as_matrix
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import Evidence
from cpmkit.core.arrays import Floats, Mask

_DIRECTIONS = 3
_MOST_FACTORED = 3000


class Identified:
    """A few random changes to the units that no observation would notice. What they leave alone is identified.

    Features are taken to be right here, so a few elements can identify all the others.
    """

    def __init__(self, layout: Layout, evidence: Evidence) -> None:
        assumed, spread, size, rng = layout.assumed, layout.design(0).spread, layout.units, np.random.default_rng(0)
        self._dim, seen = layout.dim, evidence.tally["count"] > 1e-9
        if assumed.features is None and not assumed.one_hot and not evidence.has_sums:
            self._any = np.ones((size, 1))
            self._free = self._any * (~seen & (spread > 0))[:, None]
            return
        from scipy.sparse import block_diag, csr_array, diags_array, eye_array, vstack

        basis: Any
        if assumed.features is not None:
            uncertain = np.ones(size - self._dim - 1) if assumed.prior is None else 1.0 * (assumed.prior[1] > 0)
            basis = vstack([csr_array(assumed.features), eye_array(len(uncertain) + 1, len(uncertain))])
            basis = basis @ diags_array(uncertain)
        else:
            basis = csr_array(np.eye(size) - 1 / size) if assumed.one_hot else diags_array(1.0 * (~seen & (spread > 0)))
        basis = block_diag([basis, (assumed.features is None) * eye_array(evidence.departed)], format="csr")
        log = replace(evidence.rows, loads=evidence.rows.loads[:, :1])
        rows = vstack([basis[np.flatnonzero(seen)], as_matrix(log, basis.shape[0]) @ basis], format="csr")
        # The terms of a function of one-hot outcomes may cancel, which leaves only rounding errors.
        rows.data[np.abs(rows.data) < 1e-12 * assumed.one_hot * np.abs(rows.data).max(initial=0)] = 0
        lengths = np.sqrt((rows**2).sum(axis=0))
        units = 1 / np.where(lengths > 0, lengths, np.sqrt((basis**2).sum(axis=0)) + 1e-150)
        rows = csr_array(rows * units)
        rows = csr_array(rows * (1 / (np.sqrt((rows**2).sum(axis=1)) + 1e-150))[:, None])
        start = rng.standard_normal((len(units), _DIRECTIONS))
        free, involved = start.copy(), np.flatnonzero(lengths)
        free[involved] = _unnoticed(rows[:, involved], start[involved])
        self._any = (abs(basis) @ units)[:size, None]
        self._free = (basis @ (units[:, None] * free))[:size]

    def function(self, function: Floats) -> bool:
        """Return whether `function @ units` is identified."""
        if self._free.shape[1] == 1:
            return not (np.abs(function) @ self._free).any()
        return bool(np.abs(function @ self._free).max() <= 1e-6 * (np.abs(function) @ self._any).max())

    def outcomes(self, shift: Matrix | None) -> Mask:
        """Return which mean outcomes are identified."""
        reach, free = self._any[: self._dim], self._free[: self._dim]
        if shift is not None:
            reach, free = reach + abs(shift) @ self._any[self._dim : -1], free + shift @ self._free[self._dim : -1]
        return np.asarray((np.abs(free) <= 1e-6 * reach).all(axis=1))


def _unnoticed(rows: Any, changes: Floats) -> Floats:
    """Project each column of changes onto what the rows do not see."""
    if rows.shape[1] <= _MOST_FACTORED:
        strengths, directions = np.linalg.eigh(dense(rows.T @ rows))
        free = directions[:, strengths < 1e-12 * strengths.max(initial=0)]
        return np.asarray(free @ (free.T @ changes))
    from scipy.sparse.linalg import lsqr

    seen = [lsqr(rows, rows @ each, atol=1e-13, btol=1e-13, conlim=1e14)[0] for each in changes.T]
    return changes - np.column_stack(seen)

"""A model's linear relaxation, kept alive in HiGHS. Where its optimum is whole, no search is needed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InputError
from cpmkit.core.labels import abridged
from cpmkit.core.milp.constraints import Constraints
from cpmkit.core.milp.engine import FLOAT_COST_BITS, Verdict, scaled

_OFF_A_WHOLE_NUMBER = 1e-7
# Reduced costs, where the largest cost is about 1e6: below the first is rounding, and above the second is no tie.
_NOISE, _CLEAR = 1e-7, 1e-4
_GAP = 1e-12
# With fewer entries a solve is over in a moment, and listening for Ctrl-C would be most of its time.
_BRIEF = 20_000


class _Vertex(NamedTuple):
    """An optimum: its values if they are whole and proven best, and whether it is the only one."""

    values: Floats | None
    unique: bool


class Relaxation:
    """Each solve starts from the last one's basis, which takes a few pivots where the costs have changed little.

    Such a start would break ties by what was asked before. So its answer stands only if it is the one optimum, and
    otherwise a new HiGHS solves from scratch.
    """

    def __init__(self, rows: Constraints, names: Sequence[str] = ()) -> None:
        self._rows, self._names, self._integer = rows.normalised(), names, rows.columns.integer
        self._everything = np.arange(len(self._integer), dtype=np.int32)
        self._live: Any = None

    def solve(
        self, costs: Floats, lower: Floats, upper: Floats, seconds: float, added: Sequence[Constraints] = ()
    ) -> Verdict | None:
        """Return the best whole values under the rows and the `added` ones, or None if that takes a search."""
        from cpmkit.core.milp.highs import add_rows, new_highs

        deadline, costs = time.monotonic() + seconds, scaled(costs, FLOAT_COST_BITS)
        blocks = [self._rows, *(each.normalised() for each in added)]
        # Should Ctrl-C land in a solve, the next one starts afresh.
        highs, self._live, vertex = self._live, None, _Vertex(None, unique=False)
        if highs is not None:
            highs.changeColsBounds(len(costs), self._everything, lower, upper)
            vertex = self._optimum(highs, blocks, costs, lower, upper, deadline)
        if not vertex.unique:
            highs = new_highs(lower, upper)
            add_rows(highs, self._rows)
            vertex = self._optimum(highs, blocks, costs, lower, upper, deadline)
        if more := sum(map(len, blocks[1:])):
            highs.deleteRows(more, len(self._rows) + np.arange(more, dtype=np.int32))
        self._live = highs
        return None if vertex.values is None else Verdict(vertex.values, proven=True)

    def _optimum(
        self, highs: Any, blocks: list[Constraints], costs: Floats, lower: Floats, upper: Floats, deadline: float
    ) -> _Vertex:
        from cpmkit.core.milp.highs import STATUS, add_rows, run

        for rows in blocks[1:]:
            add_rows(highs, rows)
        highs.changeColsCost(len(costs), self._everything, costs)
        # Its clock runs on from solve to solve.
        highs.setOptionValue("time_limit", highs.getRunTime() + max(deadline - time.monotonic(), 0.0))
        run(highs, stoppable=sum(rows.matrix.nnz for rows in blocks) > _BRIEF)
        if (status := highs.getModelStatus()) == STATUS.kUnbounded:
            raise self._unbounded(np.asarray(highs.getPrimalRay()[2]), costs, lower, upper)
        if status != STATUS.kOptimal:
            return _Vertex(None, unique=False)
        solution = highs.getSolution()
        found, duals = np.array(solution.col_value), np.array(solution.row_dual)
        values = np.where(self._integer, np.rint(found), found)

        # Weak duality, computed here, so that the proof does not rest on HiGHS's tolerances. Rows count as columns.
        reduced, start = costs, 0
        for rows in blocks:
            reduced, start = reduced - rows.transposed @ duals[start : start + len(rows)], start + len(rows)
        slopes = np.concatenate([reduced, duals])
        least = np.concatenate([lower, *(rows.lower for rows in blocks)])
        most = np.concatenate([upper, *(rows.upper for rows in blocks)])
        held = (np.abs(slopes) > _CLEAR) | (least == most)
        basic = highs.getBasicVariables()[1] if highs.getNumNz() else -1 - np.arange(len(duals))
        held[np.where(basic < 0, len(costs) - 1 - basic, basic)] = True
        if np.abs(values - found).max() > _OFF_A_WHOLE_NUMBER:
            return _Vertex(None, bool(held.all()))
        totals = np.concatenate([values, *(rows.matrix @ values for rows in blocks)])
        steep = np.abs(slopes) > _NOISE
        gap = slopes[steep] @ (totals - np.where(slopes > 0, least, most))[steep]
        if gap > _GAP * max(2.0**FLOAT_COST_BITS, float(np.abs(costs) @ np.abs(values))):
            return _Vertex(None, unique=False)
        return _Vertex(values, bool(held.all()))

    def _unbounded(self, ray: Floats, costs: Floats, lower: Floats, upper: Floats) -> InputError:
        # HiGHS gives no ray for a column that is in no row.
        paying = costs * ray < 0 if ray.any() else np.isinf(np.where(costs > 0, lower, upper)) & (costs != 0)
        names = [self._names[each] if self._names else each for each in np.flatnonzero(paying).tolist()]
        return InputError(
            f"The model is unbounded: its objective improves without end along the variables {abridged(names)}. "
            "Give them bounds, or add the constraint that is missing."
        )

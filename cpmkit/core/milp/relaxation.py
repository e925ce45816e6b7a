"""A model's linear relaxation, kept alive in HiGHS. Where its optimum is whole, or nearly, no solver is needed."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labels import abridged
from cpmkit.core.milp.constraints import Constraints
from cpmkit.core.milp.engine import FLOAT_COST_BITS, Verdict, scaled
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.interrupt import interruptibly

_OFF_A_WHOLE_NUMBER = 1e-7
# Reduced costs, where the largest cost is about 1e6: below the first is rounding, and above the second is no tie.
_NOISE, _CLEAR = 1e-7, 1e-4
_GAP = 1e-12
# With fewer entries a solve is over in a moment, and listening for Ctrl-C would be most of its time.
_BRIEF = 20_000
# A MILP solver takes about as long to start as this many branches take.
_MOST_BRANCHES, _MOST_DOUBLINGS = 12, 6
# Bounds on sizes are only a help, so they get a limited effort, and a margin for tolerances.
_MOST_PIVOTS, _SPARE = 10_000, 0.05


class _Vertex(NamedTuple):
    """An optimum of the relaxation.

    Attributes:
        bound: No solution within the same bounds costs less.
        values: The optimum, if it is whole and proven best.
        unique: Whether there is no other.
        branch: If it is not whole, the column that is furthest from it, and its value.
    """

    bound: float
    values: Floats | None = None
    unique: bool = False
    branch: tuple[int, float] | None = None


class _LinearProgram:
    """One solve's rows and costs in a HiGHS that already has the first block of rows."""

    def __init__(self, highs: Any, blocks: list[Constraints], costs: Floats, deadline: float) -> None:
        from cpmkit.core.milp.highs import add_rows

        self.highs, self._blocks, self._costs = highs, blocks, costs
        self._everything, self._integer = np.arange(len(costs), dtype=np.int32), blocks[0].columns.integer
        for rows in blocks[1:]:
            add_rows(highs, rows)
        highs.changeColsCost(len(costs), self._everything, costs)
        # Its clock runs on from solve to solve.
        highs.setOptionValue("time_limit", highs.getRunTime() + max(deadline - time.monotonic(), 0.0))

    def vertex(self, lower: Floats, upper: Floats, run: Callable[[], object]) -> _Vertex:
        """Solve within these bounds. The proof is computed here, and does not rest on HiGHS's tolerances."""
        from cpmkit.core.milp.highs import STATUS

        highs, blocks, costs = self.highs, self._blocks, self._costs
        highs.changeColsBounds(len(costs), self._everything, lower, upper)
        run()
        if (status := highs.getModelStatus()) != STATUS.kOptimal:
            return _Vertex(math.inf if status == STATUS.kInfeasible else -math.inf)
        solution = highs.getSolution()
        found, duals = np.array(solution.col_value), np.array(solution.row_dual)
        values = np.where(self._integer, np.rint(found), found)
        off = np.abs(values - found)
        branch = None if off[column := int(off.argmax())] <= _OFF_A_WHOLE_NUMBER else (column, float(found[column]))

        # Weak duality, with each row's total counted as one more column.
        point, reduced, start = found if branch else values, costs, 0
        for rows in blocks:
            reduced, start = reduced - rows.transposed @ duals[start : start + len(rows)], start + len(rows)
        slopes = np.concatenate([reduced, duals])
        least = np.concatenate([lower, *(rows.lower for rows in blocks)])
        most = np.concatenate([upper, *(rows.upper for rows in blocks)])
        totals = np.concatenate([point, *(rows.matrix @ point for rows in blocks)])
        steep = np.abs(slopes) > _NOISE
        gap = float(slopes[steep] @ (totals - np.where(slopes > 0, least, most))[steep])
        bound = float(costs @ point) - gap
        if gap > _GAP * max(2.0**FLOAT_COST_BITS, float(np.abs(costs) @ np.abs(point))):
            return _Vertex(bound, branch=branch)
        # The basis settles all that is in it, once a cost or its bounds hold everything else in place.
        held = (np.abs(slopes) > _CLEAR) | (least == most)
        basic = highs.getBasicVariables()[1] if highs.getNumNz() else -1 - np.arange(len(duals))
        held[np.where(basic < 0, len(costs) - 1 - basic, basic)] = True
        return _Vertex(bound, None if branch else values, bool(held.all()), branch)

    def only_optimum(self, root: _Vertex, lower: Floats, upper: Floats) -> Floats | None:
        """Branch and bound for a few nodes. Return the best whole values if they are proven best, and without a tie."""
        queue, order = [(root.bound, 0, root, lower, upper)], count(1)
        for _ in range(_MOST_BRANCHES):
            bound, _, vertex, lower, upper = heapq.heappop(queue)
            if vertex.branch is None:
                clear = not queue or queue[0][0] > bound + _CLEAR * max(1.0, abs(bound) / 2**FLOAT_COST_BITS)
                return vertex.values if clear and vertex.unique else None
            (column, value), raised, lowered = vertex.branch, lower.copy(), upper.copy()
            raised[column], lowered[column] = math.ceil(value), math.floor(value)
            for bounds in ((lower, lowered), (raised, upper)):
                child = self.vertex(*bounds, self.highs.run)
                heapq.heappush(queue, (child.bound, next(order), child, *bounds))
        return None


class Relaxation:
    """Each solve starts from the last one's basis, which takes a few pivots where the costs have changed little.

    Such a start would break ties by what was asked before. So its answer stands only if it is the one optimum, and
    otherwise a new HiGHS solves from scratch.
    """

    def __init__(self, rows: Constraints, names: Sequence[str] = ()) -> None:
        self._rows, self._names = rows.normalised(), names
        self._live: Any = None
        # After each search by branching that fails, twice as many chances of one are passed over.
        self._failures = self._passes = 0

    def solve(
        self, costs: Floats, lower: Floats, upper: Floats, seconds: float, added: Sequence[Constraints] = ()
    ) -> Verdict | None:
        """Return the best whole values under the rows and the `added` ones, or None if that takes a real search."""
        from cpmkit.core.milp.highs import STATUS, add_rows, new_highs, run

        deadline, costs = time.monotonic() + seconds, scaled(costs, FLOAT_COST_BITS)
        blocks = [self._rows, *(each.normalised() for each in added)]
        brief = sum(rows.matrix.nnz for rows in blocks) <= _BRIEF
        # Should Ctrl-C land in a solve, the next one starts afresh.
        highs, self._live = self._live, None
        while True:
            if afresh := highs is None:
                add_rows(highs := new_highs(lower, upper), self._rows)
            program = _LinearProgram(highs, blocks, costs, deadline)
            root = program.vertex(lower, upper, partial(run, highs, stoppable=not brief))
            if afresh or root.unique:
                break
            highs = None
        if highs.getModelStatus() == STATUS.kUnbounded:
            raise _unbounded(highs, costs, self._names)
        values = self._by_branching(program, root, lower, upper) if root.branch and brief else root.values
        if more := sum(map(len, blocks[1:])):
            highs.deleteRows(more, len(self._rows) + np.arange(more, dtype=np.int32))
        self._live = highs
        return None if values is None else Verdict(values, proven=True)

    def _by_branching(self, program: _LinearProgram, root: _Vertex, lower: Floats, upper: Floats) -> Floats | None:
        """Whether this is tried changes only the time: it answers only where every solver would answer the same."""
        if self._passes:
            self._passes -= 1
            return None
        values = interruptibly(partial(program.only_optimum, root, lower, upper), lambda: None)
        self._failures = min(self._failures + 1, _MOST_DOUBLINGS) if values is None else max(self._failures - 1, 0)
        self._passes = 2**self._failures - 1 if values is None else 0
        return values


def _unbounded(highs: Any, costs: Floats, names: Sequence[str], subject: str = "The model") -> InputError:
    lp, ray = highs.getLp(), np.asarray(highs.getPrimalRay()[2])
    # HiGHS gives no ray for a column that is in no row.
    open_ended = np.isinf(np.where(costs > 0, lp.col_lower_, lp.col_upper_)) & (costs != 0)
    paying = np.flatnonzero(costs * ray < 0 if ray.any() else open_ended).tolist()
    return InputError(
        f"{subject} is unbounded: its objective improves without end along the variables "
        f"{abridged([names[each] for each in paying] if names else paying)}. Give them bounds, or add the constraint "
        "that is missing."
    )


def size_bounds(formulation: Formulation, subject: str, row_names: Sequence[str]) -> tuple[int, int]:
    """Bound the size of an action by the relaxation. Refuse a model that is infeasible or unbounded."""
    from cpmkit.core.milp.highs import STATUS, add_rows, new_highs, run

    rows, dim, width = Constraints.of(formulation).normalised(), formulation.dim, formulation.width
    highs = new_highs(rows.columns.lower, rows.columns.upper)
    highs.setOptionValue("simplex_iteration_limit", _MOST_PIVOTS)
    add_rows(highs, rows)

    def least(costs: Floats) -> float | None:
        highs.changeColsCost(width, np.arange(width, dtype=np.int32), costs)
        run(highs, stoppable=rows.matrix.nnz > _BRIEF)
        if (status := highs.getModelStatus()) == STATUS.kUnbounded:
            raise _unbounded(highs, costs, formulation.names, subject)
        if status == STATUS.kInfeasible:
            clashing = [name for name, weight in zip(row_names, highs.getDualRay()[2], strict=False) if weight]
            which = f"the constraints {abridged(clashing)}" if clashing else "its constraints"
            raise InfeasibleError(f"{subject} is infeasible: no values within the bounds meet {which}. Relax one.")
        return float(highs.getObjectiveValue()) if status == STATUS.kOptimal else None

    counts = np.repeat([1.0, 0.0], [dim, width - dim])
    fewest, most = least(counts), least(-counts)
    if np.isinf(np.where(formulation.costs > 0, rows.columns.lower, rows.columns.upper)[formulation.costs != 0]).any():
        least(scaled(formulation.costs, FLOAT_COST_BITS))
    return 0 if fewest is None else math.ceil(fewest - _SPARE), dim if most is None else math.floor(_SPARE - most)

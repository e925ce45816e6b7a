"""A problem's actions as the 0/1 solutions of linear constraints."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, Mask, as_count, as_floats, as_indices
from cpmkit.core.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Floats hold every whole number up to here, and so do the solvers.
LARGEST_BOUND = 1e15


@dataclass(frozen=True)
class Cut:
    """A lazy constraint: `lower <= coefficients @ x[columns] <= upper`. Every action must meet it."""

    columns: ArrayLike
    coefficients: ArrayLike = 1.0
    _: KW_ONLY
    lower: float = -np.inf
    upper: float = np.inf


class Formulation:
    """Linear constraints, stated once and solved by every MILP backend.

    Columns 0 to `dim - 1` are the elements, each 0 or 1. `add_columns` appends auxiliary ones. A bound may be infinite
    or None.

    Args:
        dim: The number of elements.
        cuts: For constraints too many to list. It takes the values of all columns in a solution, and returns `Cut`s
            that this solution breaks, or none if the solution is an action.

    Attributes:
        costs: Each column's known cost a unit. With `constant` they are the known objective, which is minimised
            together with the weights.
        constant: What every action costs besides.
        names: The columns' names, for messages. It may be left empty.

    Examples:
        >>> model = Formulation(3)
        >>> model.add([0, 1, 2], lower=2, upper=2)
        >>> model.add([0, 1], [4, 3], upper=5)
        >>> model.matrix.toarray().tolist()
        [[1.0, 1.0, 1.0], [4.0, 3.0, 0.0]]
    """

    def __init__(self, dim: int, *, cuts: Callable[[Floats], Iterable[Cut]] | None = None) -> None:
        self.dim = as_count(dim, "dim")
        if cuts is not None and not callable(cuts):
            raise InputError("cuts must be a function of a solution. Pass constraints that you can list to add().")
        self.cuts = cuts
        self.column_lower: Floats = np.zeros(dim)
        self.column_upper: Floats = np.ones(dim)
        self.integer: Mask = np.ones(dim, dtype=bool)
        self.costs: Floats = np.zeros(dim)
        self.constant = 0.0
        self.names: Sequence[str] = ()
        self._entries: list[tuple[Indices, Indices, Floats]] = []
        self._bounds: list[Floats] = [np.empty((2, 0))]
        self._height = 0

    @property
    def width(self) -> int:
        """The number of columns, auxiliary ones included."""
        return len(self.integer)

    @property
    def has_objective(self) -> bool:
        """Whether anything has a known cost."""
        return bool(self.constant or self.costs.any())

    def add_columns(
        self,
        count: int,
        *,
        lower: ArrayLike | None = 0,
        upper: ArrayLike | None = 1,
        integer: bool | Mask = False,
        cost: ArrayLike = 0,
    ) -> Indices:
        """Append auxiliary columns, and return their indices. `cost` is a unit's, in the outcomes' units."""
        count = as_count(count, "count", least=0)
        bounds, costs = (
            as_bounds(lower, upper, count),
            as_floats(cost, "cost", shape=(count,) if np.ndim(cost) else ()),
        )
        if (reach := np.abs(bounds[np.isfinite(bounds)]).max(initial=0)) > LARGEST_BOUND:
            raise InputError(
                f"A column's bounds must lie within ±{LARGEST_BOUND:g}, not {reach:g}. For no bound, write None."
            )
        first = self.width
        self.column_lower = np.concatenate([self.column_lower, bounds[0]])
        self.column_upper = np.concatenate([self.column_upper, bounds[1]])
        self.integer = np.concatenate([self.integer, np.full(count, integer)])
        self.costs = np.concatenate([self.costs, np.full(count, costs)])
        return np.arange(first, self.width)

    def add(
        self,
        columns: ArrayLike,
        coefficients: ArrayLike = 1.0,
        *,
        lower: float | None = -np.inf,
        upper: float | None = np.inf,
    ) -> None:
        """Require `lower <= coefficients @ x[columns] <= upper`."""
        indices = as_indices(columns, self.width, "columns")
        values = as_floats(coefficients, "coefficients", shape=indices.shape if np.ndim(coefficients) else ())
        self._append(np.zeros_like(indices), indices, np.full(len(indices), values), as_bounds(lower, upper, 1))

    def add_rows(self, matrix: Any, *, lower: ArrayLike | None = -np.inf, upper: ArrayLike | None = np.inf) -> None:
        """Require `lower <= matrix @ x <= upper`. The matrix, dense or sparse, may leave out the last columns."""
        from scipy.sparse import coo_array, issparse

        checked: Any = matrix if issparse(matrix) else as_floats(matrix, "matrix", shape=(None, None))
        rows = coo_array(checked)
        if rows.shape[1] > self.width:
            raise InputError(f"matrix has {rows.shape[1]} columns, but the formulation only {self.width}.")
        bounds = as_bounds(lower, upper, rows.shape[0])
        self._append(rows.row.astype(np.int64), rows.col.astype(np.int64), as_floats(rows.data, "matrix"), bounds)

    def add_cut(self, cut: Cut) -> None:
        """Keep a lazy constraint as an ordinary one."""
        self.add(cut.columns, cut.coefficients, lower=cut.lower, upper=cut.upper)

    def _append(self, rows: Indices, columns: Indices, values: Floats, bounds: Floats) -> None:
        self._entries.append((rows + self._height, columns, values))
        self._bounds.append(bounds)
        self._height += bounds.shape[1]

    @property
    def matrix(self) -> csr_array[np.float64]:
        """All constraints so far, one a row."""
        from scipy.sparse import csr_array

        shape = (self._height, self.width)
        if not self._entries:
            return csr_array(shape, dtype=np.float64)
        rows, columns, values = (np.concatenate(part) for part in zip(*self._entries, strict=True))
        return csr_array((values, (rows, columns)), shape=shape)

    @property
    def lower(self) -> Floats:
        """Each row's lower bound, which may be minus infinity."""
        return np.concatenate([bounds[0] for bounds in self._bounds])

    @property
    def upper(self) -> Floats:
        """Each row's upper bound, which may be infinity."""
        return np.concatenate([bounds[1] for bounds in self._bounds])


def as_bounds(lower: ArrayLike | None, upper: ArrayLike | None, count: int) -> Floats:
    """Return two rows of `count` bounds, with infinity for None."""
    given = _with_infinity(lower, -np.inf), _with_infinity(upper, np.inf)
    try:
        bounds = np.array([np.broadcast_to(np.asarray(bound, dtype=np.float64), count) for bound in given])
    except (TypeError, ValueError):
        raise InputError(f"lower and upper must each be one number, or {count} numbers.") from None
    if np.isnan(bounds).any():
        raise InputError("lower or upper is NaN. Write None, -inf or inf for no bound.")
    return bounds


def _with_infinity(bound: Any, infinity: float) -> Any:
    if isinstance(bound, list | tuple):
        return [infinity if each is None else each for each in bound]
    return infinity if bound is None else bound

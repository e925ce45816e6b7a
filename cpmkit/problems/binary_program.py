"""Any set of linear constraints over 0/1 elements."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Labels, Names
from cpmkit.core.limits import check_elements, check_size
from cpmkit.core.milp.constraints import Constraints, rounding_slack
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.state import State
from cpmkit.core.sums import chosen_mask
from cpmkit.problems._built_in import BuiltIn

_MAX_ROWS = 10_000_000


class BinaryProgram(BuiltIn):
    """The 0/1 vectors `x` with `lower <= matrix @ x <= upper`. The elements are the columns.

    Coefficients may be fractional. A row may pass its bound by rounding error alone, so 0.1 + 0.2 equals 0.3.

    Args:
        matrix: One row per constraint: nested lists, an array or a SciPy sparse array.
        lower: One bound for all rows, or one per row. `-inf` or None is no bound.
        upper: Likewise, with `inf`.
        labels: The columns' names. By default, their positions.

    Examples:
        >>> cover = BinaryProgram([[1, 1, 0], [0, 1, 1]], lower=1, upper=None, labels=["north", "centre", "south"])
        >>> cover.contains([1]), cover.contains([0])
        (True, False)
    """

    def __init__(
        self, matrix: Any, lower: ArrayLike | None, upper: ArrayLike | None, *, labels: Names | None = None
    ) -> None:
        height, width = shape_of(matrix)
        check_elements(width)
        check_size(height, _MAX_ROWS, "constraints", "State the problem with lazy cuts in a Formulation.")
        names = Labels(width if labels is None else labels)
        if len(names) != width:
            raise InputError(f"matrix has {width:,} columns but there are {len(names):,} labels. Give one per column.")
        model = Formulation(width)
        if hasattr(matrix, "iloc") and matrix.index.is_unique and height:
            rows = Labels(matrix.index)
            lower, upper = by_label(lower, rows, "lower"), by_label(upper, rows, "upper")
        model.add_rows(
            matrix if labels is None else by_label(matrix, names, "matrix", axis=1), lower=lower, upper=upper
        )
        self._rows = Constraints.of(model)
        self.matrix, self.lower, self.upper = self._rows.matrix, self._rows.lower, self._rows.upper
        self.matrix.eliminate_zeros()
        if len(crossed := np.flatnonzero(self.lower > self.upper)):
            row = crossed[0]
            raise InfeasibleError(
                f"Row {row} has lower bound {self.lower[row]:g} above its upper bound {self.upper[row]:g}. "
                "The order of arguments is matrix, lower, upper."
            )
        fewest, most = self._size_bounds(width)
        super().__init__(names, max_size=most, min_size=min(fewest, most))
        # A subset of a solution is none if all coefficients of some equation over every column have one sign.
        entries = np.diff(self.matrix.indptr)
        if ((self.lower == self.upper) & (entries == width) & self._one_signed()).any():
            self.nested = bool(np.abs(self.matrix.data).min() <= 2 * rounding_slack(np.abs(self.matrix.data).sum()))

    def _one_signed(self) -> Any:
        return np.abs(self.matrix.sign().sum(axis=1)) == np.diff(self.matrix.indptr)

    def _size_bounds(self, width: int) -> tuple[int, int]:
        """Bound an action's size from rows of one sign that share no column, the most telling first."""
        packings, covers = [], []
        for row in np.flatnonzero(self._one_signed() & (np.diff(self.matrix.indptr) > 0)).tolist():
            columns, coefficients = self._rows.row(row)
            low, high = self.lower[row], self.upper[row]
            if coefficients[0] < 0:
                low, high = -high, -low
            sizes = np.sort(np.abs(coefficients))
            slack = rounding_slack(sizes.sum())
            if (most := int(np.count_nonzero(np.cumsum(sizes) <= high + slack))) < len(columns):
                packings.append((most, columns))
            if low > slack:
                covers.append((1 + int(np.count_nonzero(np.cumsum(sizes[::-1]) < low - slack)), columns))

        left, most = np.ones(width, dtype=bool), 0
        for count, columns in sorted(packings, key=lambda each: each[0] / len(each[1])):
            if count < np.count_nonzero(left[columns]):
                most, left[columns] = most + count, False
        most += int(np.count_nonzero(left))
        left, fewest = np.ones(width, dtype=bool), 0
        for count, columns in sorted(covers, key=lambda each: -each[0] / len(each[1])):
            if left[columns].all():
                fewest, left[columns] = fewest + count, False
        return fewest, most

    def allows(self, elements: Indices) -> bool:
        return not len(self._rows.broken(chosen_mask(elements, self.dim)))

    def formulation(self) -> Formulation:
        model = Formulation(self.dim)
        model.add_rows(self.matrix, lower=self.lower, upper=self.upper)
        return model

    def to_state(self) -> State:
        parts = {"data": self.matrix.data, "indices": self.matrix.indices, "indptr": self.matrix.indptr}
        return {**parts, "lower": self.lower, "upper": self.upper, "dim": self.dim, "labels": self.labels.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        from scipy.sparse import csr_array

        parts = state["data"], state["indices"], state["indptr"]
        matrix = csr_array(parts, shape=(len(state["lower"]), state["dim"]))
        matrix.check_format()
        return cls(matrix, state["lower"], state["upper"], labels=state["labels"])


def shape_of(matrix: Any) -> tuple[int, int]:
    """Return the numbers of rows and columns, refusing what is no matrix."""
    try:
        height, width = np.shape(matrix)
    except ValueError:
        raise InputError("matrix must be a table with rows of one length. For one row, write [[1, 2, 3]].") from None
    if not width:
        raise InputError("matrix has no columns. Give one per element.")
    return height, width

"""The labels of a matching, computed on demand: a million tuples would cost more than a solve."""

from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, Label
from cpmkit.core.labels import Grouping, Labels
from cpmkit.core.limits import check_elements


class PairLabels(Labels):
    """`(left, right)` pairs, row by row: all of them, or those whose `row * len(right) + column` is in `cells`."""

    def __init__(self, left: Labels, right: Labels, cells: Indices | None = None) -> None:
        self._left, self._right, self._cells = left, right, cells
        self._count = len(left) * len(right) if cells is None else len(cells)
        check_elements(self._count)

    def ends(self, indices: Indices) -> tuple[Indices, Indices]:
        """Return the left and the right index of each of these pairs."""
        return np.divmod(indices if self._cells is None else self._cells[indices], len(self._right))

    def sides(self) -> dict[str, Grouping]:
        """Return the pairs grouped by their left member, and by their right one."""
        # A learner keeps these, and a million pairs are common.
        elements: Any = np.arange(self._count, dtype=np.int32)
        rows, columns = (each.astype(elements.dtype) for each in self.ends(elements))
        return {"left": Grouping(self._left, elements, rows), "right": Grouping(self._right, elements, columns)}

    def take(self, indices: Indices) -> list[Label]:
        """Return the labels at these positions."""
        rows, columns = self.ends(indices)
        return list(zip(self._left.take(rows), self._right.take(columns), strict=True))

    def find(self, label: Label) -> int | None:
        """Return the pair's position, or None."""
        if not isinstance(label, tuple) or len(label) != 2:
            return None
        row, column = self._left.find(label[0]), self._right.find(label[1])
        if row is None or column is None:
            return None
        cell = row * len(self._right) + column
        if self._cells is None:
            return cell
        position = int(np.searchsorted(self._cells, cell))
        return position if position < self._count and self._cells[position] == cell else None

    def __len__(self) -> int:
        return self._count

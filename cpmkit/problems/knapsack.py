"""Choose items that fit within a capacity."""

import math
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Indices, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Labels, Names
from cpmkit.core.limits import check_elements
from cpmkit.core.milp.constraints import rounding_slack
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn


class Knapsack(BuiltIn):
    """Any set of items, the empty one included, whose sizes add up to at most `capacity`.

    Sizes may be fractional. Their sum may pass the capacity by rounding error alone, so 0.1 and 0.2 fit into 0.3.

    Args:
        sizes: One size per item, none below zero.
        capacity: The most that the chosen sizes may add up to.
        labels: The items' names. By default, their positions.

    Examples:
        >>> bag = Knapsack([4, 3, 2], capacity=6, labels=["tent", "stove", "lamp"])
        >>> bag.contains(bag.index(["tent", "lamp"])), bag.contains(bag.index(["tent", "stove"]))
        (True, False)
    """

    _shared_parts = ("sizes", "labels")

    def __init__(self, sizes: ArrayLike, capacity: float, *, labels: Names | None = None) -> None:
        if isinstance(sizes, Sized) and np.iterable(sizes):
            check_elements(len(sizes))
        if labels is None and isinstance(sizes, Mapping) and sizes:
            labels = list(sizes)
        if labels is not None:
            labels = Labels(labels)
            sizes = by_label(sizes, labels, "sizes")
        self.sizes = as_floats(sizes, "sizes", shape=(None,)).copy()
        if not len(self.sizes):
            raise InputError("sizes is empty. Give at least one item.")
        names = Labels(len(self.sizes)) if labels is None else labels
        if len(names) != len(self.sizes):
            raise InputError(f"There are {len(self.sizes):,} sizes but {len(names):,} labels. Give one label per item.")
        if self.sizes.min() < 0:
            worst = int(self.sizes.argmin())
            raise InputError(
                f"Item {names[worst]!r} has size {self.sizes[worst]:g}. For sizes below zero, use BinaryProgram."
            )
        self.labels = names
        self.set_constraints(capacity)

    def _get_constraints(self) -> State:
        return {"capacity": self.capacity}

    def set_constraints(self, capacity: float) -> None:
        self.capacity = float(as_floats(capacity, "capacity", shape=()))
        if self.capacity < 0:
            raise InputError(f"capacity must be at least 0, not {self.capacity:g}.")
        # Added up in another order, the same sizes may come to a last digit less.
        least = np.cumsum(np.sort(self.sizes)) * (1 - np.finfo(float).eps * np.arange(len(self.sizes)))
        most = int(np.count_nonzero(self.fits(least)))
        usable = int(np.count_nonzero(self.fits(self.sizes)))
        super().__init__(self.labels, max_size=most)
        self.log_count = min(self.log_count, usable * math.log(2))

    def fits(self, total: Any) -> Any:
        """Return whether a total size, or each of an array of them, is within the capacity."""
        return total - self.capacity <= rounding_slack(total)

    def allows(self, elements: Indices) -> bool:
        return bool(self.fits(self.sizes[elements].sum()))

    def formulation(self) -> Formulation:
        model = Formulation(self.dim)
        # An item that fits nowhere would set the row's scale, and blur the sizes that matter.
        usable = self.fits(self.sizes)
        model.add(np.flatnonzero(usable), self.sizes[usable], upper=self.capacity)
        model.add(np.flatnonzero(~usable), upper=0)
        return model

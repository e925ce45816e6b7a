"""Choose k of n items."""

import numpy as np

from cpmkit.core.arrays import Indices, as_count
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.labels import Labels, Names
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn
from cpmkit.problems._counting import log_choose


class TopK(BuiltIn):
    """Choose exactly `k` of the items.

    Args:
        n: The number of items, or their unique names.
        k: How many to choose.

    Examples:
        >>> menu = TopK(["soup", "salad", "pie"], 2)
        >>> menu.contains(menu.index(["pie", "soup"]))
        True
    """

    max_gap = 1.0
    log_count_is_exact = True
    _shared_parts = ("n",)

    def __init__(self, n: Names, k: int) -> None:
        self.n = Labels(n, "n")
        self.set_constraints(k)

    def _get_constraints(self) -> State:
        return {"k": self.k}

    def set_constraints(self, k: int) -> None:
        self.k = as_count(k, "k")
        if self.k > len(self.n):
            raise InfeasibleError(f"TopK cannot choose {self.k:,} of {len(self.n):,} items. Lower k, or add items.")
        self.any_subset = not self.alters_actions
        super().__init__(self.n, max_size=self.k, min_size=self.k, log_count=log_choose(len(self.n), self.k))

    def formulation(self) -> Formulation:
        """Return one constraint: the chosen items number `k`."""
        model = Formulation(self.dim)
        model.add(np.arange(self.dim), lower=self.k, upper=self.k)
        return model

    def allows(self, elements: Indices) -> bool:
        """Return whether there are `k` of them."""
        return len(elements) == self.k

    def __repr__(self) -> str:
        return f"<{self.name}: {self.k:,} of {self.dim:,} items>"

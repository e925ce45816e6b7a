"""Fill ordered slots with distinct items."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from cpmkit.core.arrays import Indices, Label, as_indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labels import Labels, Names
from cpmkit.core.milp.formulation import Formulation
from cpmkit.problems._built_in import BuiltIn
from cpmkit.problems._counting import log_assignments
from cpmkit.problems._pairs import PairLabels
from cpmkit.problems.matching import Matching


class Ranking(BuiltIn):
    """Put one item in every slot, and no item in two.

    The elements are the `(item, slot)` pairs, row by row.

    Args:
        items: The number of items, or their unique names.
        slots: The number of slots, or their unique names. There may be fewer than items.

    Examples:
        >>> page = Ranking(["news", "sport", "arts"], ["top", "below"])
        >>> page.order(page.index([("news", "below"), ("arts", "top")]))
        ['arts', 'news']
    """

    log_count_is_exact = True

    def __init__(self, items: Names, slots: Names) -> None:
        self.items, self.slots = Labels(items, "items"), Labels(slots, "slots")
        offered, size = len(self.items), len(self.slots)
        if size > offered:
            raise InfeasibleError(f"{offered:,} items cannot fill {size:,} slots. Add items, or remove slots.")
        log_count = log_assignments(size, offered, partial=False)
        super().__init__(PairLabels(self.items, self.slots), max_size=size, min_size=size, log_count=log_count)

    @cached_property
    def matching(self) -> Matching:
        """The same problem as a matching of slots to items, whose elements therefore go slot by slot."""
        return Matching(len(self.slots), len(self.items))

    def order(self, action: Iterable[int]) -> list[Label]:
        """Return the action's items, from the first slot to the last."""
        elements = as_indices(action, self.dim, "action")
        if not self.contains(elements):
            raise InputError("This action is no ranking. Give one pair for every slot, with no item twice.")
        items, slots = np.divmod(elements, len(self.slots))
        return self.items.take(items[np.argsort(slots)])

    def pairs(self, *, item: Label = None, slot: Label = None) -> list[Label]:
        """Return the labels of one item's pairs, or one slot's. To withdraw an item, pass its pairs as `exclude`."""
        items = np.arange(len(self.items)) if item is None else self.items.locate([item], "item")
        slots = np.arange(len(self.slots)) if slot is None else self.slots.locate([slot], "slot")
        return self.labels.take((items[:, None] * len(self.slots) + slots).ravel())

    def allows(self, elements: Indices) -> bool:
        """Return whether these pairs fill every slot, with no item twice."""
        items, slots = np.divmod(elements, len(self.slots))
        return len(elements) == len(set(items.tolist())) == len(set(slots.tolist())) == len(self.slots)

    def formulation(self) -> Formulation:
        """Return one constraint for each slot and one for each item."""
        from scipy.sparse import coo_array

        model, elements, ones = Formulation(self.dim), np.arange(self.dim), np.ones(self.dim)
        items, slots = np.divmod(elements, len(self.slots))
        model.add_rows(coo_array((ones, (slots, elements))), lower=1, upper=1)
        model.add_rows(coo_array((ones, (items, elements))), upper=1)
        return model

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.items):,} items in {len(self.slots):,} slots>"

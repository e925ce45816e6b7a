"""A list of items in display order."""

from cpmkit.core.arrays import as_count
from cpmkit.core.labels import Labels, Names
from cpmkit.problems.top_k import TopK


class Slate(TopK):
    """Fill `slots` places with different items. An action is in display order, with the best item first.

    Args:
        items: The number of items, or their unique names.
        slots: How many are shown.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(Slate(["a", "b", "c"], 2), feedback=ck.Cascade(), outcomes=ck.Rewards())
        >>> best = oracle.best([0.2, 0.1, 0.5])[0]
        >>> oracle.labels.take(best.action), round(best.cost, 3)
        (['c', 'a'], 0.6)
    """

    in_order_of_merit = True

    def __init__(self, items: Names, slots: int) -> None:
        self.items, self.slots = Labels(items, "items"), as_count(slots, "slots")
        super().__init__(self.items, self.slots)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.slots:,} of {self.dim:,} items>"

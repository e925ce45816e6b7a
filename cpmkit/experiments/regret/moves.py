"""How much the actions of a run change from round to round."""

import numpy as np

from cpmkit.core.arrays import Indices


class MoveCounter:
    """Counts changes without keeping the actions. The first action is free.

    Attributes:
        switches: The rounds whose elements differ from those of the round before.
        entries: How many elements have entered the action.
    """

    def __init__(self, dim: int) -> None:
        self.switches, self.entries, self._dim = 0, 0, dim
        self._last: Indices | None = None

    def add(self, elements: Indices, sizes: Indices) -> Indices:
        """Take in the next actions, which have these sizes, and return how many elements entered in each."""
        if not len(sizes):
            return sizes
        dim, before = self._dim, elements[: sizes[0]] if self._last is None else self._last
        self._last, sizes = elements[len(elements) - sizes[-1] :], np.concatenate([[len(before)], sizes])
        # A key stands for a round and an element, so an element has stayed if its key less `dim` is there too.
        rounds = np.repeat(np.arange(len(sizes)), sizes)
        keys = rounds * dim + np.concatenate([before, elements])
        stayed = np.isin(keys[len(before) :] - dim, keys, assume_unique=True)
        entered: Indices = sizes[1:] - np.bincount(rounds[len(before) :][stayed], minlength=len(sizes))[1:]
        self.entries += int(entered.sum())
        self.switches += int(((entered > 0) | (sizes[1:] != sizes[:-1])).sum())
        return entered

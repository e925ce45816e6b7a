"""How much the actions of a run change from round to round."""

from collections.abc import Sequence

import numpy as np

from cpmkit.core.arrays import Indices


class MoveCounter:
    """Counts changes without keeping the actions. The first action is free, and idle rounds are passed over.

    Attributes:
        switches: The rounds whose elements differ from those of the round before.
        entries: How many elements have entered the action.
    """

    def __init__(self, dim: int) -> None:
        self.switches, self.entries, self._dim = 0, 0, dim
        self._last: Indices | None = None

    def add(self, played: Sequence[Indices | None]) -> Indices:
        """Take in the next rounds, and return how many elements entered in each."""
        entered = np.zeros(len(played), dtype=np.int64)
        actions = [action for action in (self._last, *played) if action is not None]
        if not actions:
            return entered
        self._last, dim = actions[-1], self._dim
        sizes = np.fromiter(map(len, actions), np.int64, len(actions))
        # A key stands for a round and an element, so an element has stayed if its key less `dim` is there too.
        keys = np.repeat(np.arange(len(actions)) * dim, sizes) + np.concatenate(actions)
        later = keys[sizes[0] :]
        rounds = later[np.isin(later - dim, keys, assume_unique=True, invert=True)] // dim
        self.entries += len(rounds)
        counts = np.bincount(rounds, minlength=len(actions))[1:]
        self.switches += int(((counts > 0) | (sizes[1:] != sizes[:-1])).sum())
        active = np.flatnonzero([action is not None for action in played])
        entered[active[len(active) - len(counts) :]] = counts
        return entered

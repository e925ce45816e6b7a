"""How much the actions of a run change from round to round."""

from collections.abc import Sequence

import numpy as np

from cpmkit.core.arrays import Indices


class Moves:
    """Counts changes without keeping the actions. The first action is free, and idle rounds are passed over.

    Attributes:
        switches: The rounds whose elements differ from those of the round before.
        entries: How often each element has entered the action.
    """

    def __init__(self, dim: int) -> None:
        self.switches = 0
        self.entries = np.zeros(dim, dtype=np.int64)
        self._last: Indices | None = None

    def add(self, played: Sequence[Indices | None]) -> None:
        """Take in the next rounds."""
        actions = [action for action in (self._last, *played) if action is not None]
        if not actions:
            return
        self._last, dim = actions[-1], len(self.entries)
        sizes = np.fromiter(map(len, actions), np.int64, len(actions))
        # A key stands for a round and an element, so an element has stayed if its key less `dim` is there too.
        keys = np.sort(np.repeat(np.arange(len(actions)) * dim, sizes) + np.concatenate(actions))
        later = keys[sizes[0] :]
        rounds, elements = np.divmod(later[keys[np.searchsorted(keys, later - dim)] != later - dim], dim)
        np.add.at(self.entries, elements, 1)
        changed = sizes[1:] != sizes[:-1]
        changed[rounds - 1] = True
        self.switches += int(changed.sum())

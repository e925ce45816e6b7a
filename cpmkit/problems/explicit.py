"""A problem given as the list of its actions."""

import math
from collections.abc import Iterable

import numpy as np

from cpmkit.core.arrays import Indices, as_indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labels import Labels, Names
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn

_MAX_ACTIONS = 1_000_000
_CURE = "State the rule behind them with BinaryProgram."


class Explicit(BuiltIn):
    """Exactly the listed actions. One that is listed twice counts once.

    Args:
        actions: Lists of element indices, each in any order. An empty list is the action of choosing nothing.
        dim: The number of elements, or their names.

    Attributes:
        actions: The distinct actions as ascending index arrays, in the order first listed.

    Examples:
        >>> menus = Explicit([[0, 1], [2, 1]], ["soup", "fish", "cake"])
        >>> menus.contains([1, 2]), menus.contains([0, 2])
        (True, False)
    """

    log_count_is_exact = True

    def __init__(self, actions: Iterable[Iterable[int]], dim: Names) -> None:
        labels = Labels(dim, "dim")
        if not isinstance(actions, Iterable):
            raise InputError(f"actions must be a list of index lists, such as [[0, 1], [2]], not {actions!r}.")
        self._listed: dict[bytes, Indices] = {}
        entries = 0
        for position, given in enumerate(actions):
            action = np.sort(as_indices(given, len(labels), f"actions[{position}]"))
            entries += len(action)
            check_size(position + 1, _MAX_ACTIONS, "listed actions", _CURE)
            check_size(entries, MAX_DENSE_CELLS, "listed indices", _CURE)
            if len(repeats := action[1:][action[1:] == action[:-1]]):
                raise InputError(
                    f"actions[{position}] holds index {repeats[0]} twice. List the chosen indices, not a 0/1 vector."
                )
            self._listed.setdefault(action.tobytes(), action)
        self.actions = list(self._listed.values())
        if not self.actions:
            raise InfeasibleError("actions is empty. List at least one.")
        sizes = [len(action) for action in self.actions]
        super().__init__(labels, max_size=max(sizes), min_size=min(sizes), log_count=math.log(len(sizes)))

    def allows(self, elements: Indices) -> bool:
        return elements.astype(np.int64).tobytes() in self._listed

    def formulation(self) -> Formulation:
        """Pick one action by an auxiliary column, and tie each element to the picks that hold it."""
        from scipy.sparse import coo_array

        model = Formulation(self.dim)
        picks = model.add_columns(len(self.actions), integer=True)
        model.add(picks, lower=1, upper=1)
        elements, members = np.arange(self.dim), np.concatenate(self.actions)
        holders = np.repeat(picks, [len(action) for action in self.actions])
        signs = np.repeat([1.0, -1.0], [self.dim, len(members)])
        places = np.concatenate([elements, members]), np.concatenate([elements, holders])
        model.add_rows(coo_array((signs, places), shape=(self.dim, model.width)), lower=0, upper=0)
        return model

    def to_state(self) -> State:
        return {"actions": [action.tolist() for action in self.actions], "dim": self.labels.to_state()}

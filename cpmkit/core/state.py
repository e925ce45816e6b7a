"""How objects describe themselves as plain data.

A state is a dict with string keys. Its values are None, booleans, numbers, strings, NumPy arrays of numbers, and
lists, tuples and dicts of these.
"""

import copy
import inspect
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from cpmkit.core.errors import InputError

State: TypeAlias = dict[str, Any]


def constructor_arguments(instance: object, *, skip: tuple[str, ...] = ()) -> State:
    """Read the constructor's arguments back from the attributes of the same names."""
    kind = type(instance)
    parameters = inspect.signature(kind).parameters.values()
    names = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD and each.name not in skip]
    if missing := [name for name in names if not hasattr(instance, name)]:
        raise InputError(
            f"{kind.__name__} cannot be saved: it keeps no attribute for its argument {missing[0]!r}. "
            f"Store it as self.{missing[0]}, or define to_state and from_state."
        )
    return {name: getattr(instance, name) for name in names}


class Described:
    """An immutable object whose state is its constructor's arguments."""

    def to_state(self) -> State:
        """Return plain data from which `from_state` builds an equal object."""
        return constructor_arguments(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Build the object that `to_state` described."""
        return cls(**state)


class Stateful:
    """An object that changes, and names in `saved` the attributes that do.

    A subclass lists only its own. An attribute that is itself `Stateful` is restored in place, so a saved file names
    no class to run. These names are part of the file format: renaming one needs a migration.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    # Compiled kernels check no bounds, so an array that starts with a shape must be restored with it.
    _keeps_shapes: ClassVar[bool] = True

    def _saved_names(self) -> list[str]:
        return [name for kind in reversed(type(self).__mro__) for name in vars(kind).get("saved", ())]

    def _snapshot(self) -> State:
        values = {name: getattr(self, name) for name in self._saved_names()}
        return {
            name.lstrip("_"): value._snapshot() if isinstance(value, Stateful) else copy.deepcopy(value)
            for name, value in values.items()
        }

    def _restore(self, state: State) -> None:
        for name in self._saved_names():
            current, stored = getattr(self, name), state[name.lstrip("_")]
            if isinstance(current, Stateful):
                current._restore(stored)
                continue
            shaped = self._keeps_shapes and isinstance(current, np.ndarray) and current.size > 1
            if shaped and np.shape(stored) != current.shape:
                raise ValueError(f"{name.lstrip('_')} has shape {np.shape(stored)}, not {current.shape}")
            setattr(self, name, copy.deepcopy(stored))

"""How objects describe themselves as plain data.

A state is a dict with string keys. Its values are None, booleans, numbers, strings, NumPy arrays of numbers, and
lists, tuples and dicts of these.
"""

import copy
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from cpmkit.core.errors import InputError

State: TypeAlias = dict[str, Any]

# No attribute can have this name.
_VERSIONS = "format versions"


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


class Format:
    """The saved part of one class: its name in files, and the history of its layout.

    Args:
        name: Never changes, whatever becomes of the class.
        keys: For each key in the file, the attribute that holds its value.
        upgrades: Pure functions, of which the nth turns a state of version n into one of version n + 1.
    """

    def __init__(self, name: str, keys: dict[str, str], *upgrades: Callable[[State], State]) -> None:
        self.name, self.keys, self.upgrades = name, keys, upgrades
        self.version = len(upgrades) + 1

    def upgraded(self, state: State) -> State:
        """Return the state in the present layout. One that states no version has version 1."""
        version = state.get(_VERSIONS, {}).get(self.name, 1)
        if version > self.version:
            raise InputError(
                f"The saved {self.name} has version {version}, newer than this cpmkit's {self.version}. Upgrade cpmkit."
            )
        for upgrade in self.upgrades[version - 1 :]:
            state = upgrade(state)
        return state


class Stateful:
    """An object that changes, and names the attributes that do: in `saved`, or in a `_format` that can evolve.

    A subclass lists only its own. An attribute that is itself `Stateful` is restored in place, so a saved file names
    no class to run. The names in `saved`, without leading underscores, are the keys in the file.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    _format: ClassVar[Format]
    # Compiled kernels check no bounds, so an array that starts with a shape must be restored with it.
    _keeps_shapes: ClassVar[bool] = True

    def snapshot(self) -> State:
        formats, keys = _layout(type(self))
        values = {key: getattr(self, name) for key, name in keys.items()}
        state = {
            key: each.snapshot() if isinstance(each, Stateful) else copy.deepcopy(each) for key, each in values.items()
        }
        if versions := {each.name: each.version for each in formats if each.upgrades}:
            state[_VERSIONS] = versions
        return state

    def restore(self, state: State) -> None:
        formats, keys = _layout(type(self))
        for each in formats:
            state = each.upgraded(state)
        for key, name in keys.items():
            current, stored = getattr(self, name), state[key]
            if isinstance(current, Stateful):
                # An upgrade puts None for a part that did not exist, which then stays as it was built.
                if stored is not None:
                    current.restore(stored)
                continue
            shaped = self._keeps_shapes and isinstance(current, np.ndarray) and current.size > 1
            if shaped and np.shape(stored) != current.shape:
                raise ValueError(f"{key} has shape {np.shape(stored)}, not {current.shape}")
            setattr(self, name, copy.deepcopy(stored))


def _layout(kind: type) -> tuple[list[Format], dict[str, str]]:
    """Return the formats of a class and its bases, and the attribute behind each key."""
    formats: list[Format] = []
    keys: dict[str, str] = {}
    for members in map(vars, reversed(kind.__mro__)):
        if isinstance(own := members.get("_format"), Format):
            formats.append(own)
            keys |= own.keys
        keys |= {name.lstrip("_"): name for name in members.get("saved", ())}
    return formats, keys

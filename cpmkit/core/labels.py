"""The names of a problem's elements."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from cpmkit.core.arrays import Indices, Label, as_count
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.limits import MAX_ELEMENTS, check_elements


class Grouping(NamedTuple):
    """Element `elements[i]` is in the group named `names[groups[i]]`. An element may be in several, or in none."""

    names: Sequence[Label]
    elements: Indices
    groups: Indices


Names: TypeAlias = int | Iterable[Label]

_MOST_SEARCHED_FOR_A_HINT = 20_000
_MOST_SHOWN = 6


def as_label(value: Any) -> Label:
    """Return the label in plain Python types, with lists as tuples, so that it hashes, prints and saves well."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(as_label, value)) if isinstance(value, list | tuple) else value


class Labels(Sequence[Label]):
    """An immutable list of unique labels. A subclass may compute them on demand from `take`, `find` and its length."""

    def __init__(self, names: Names, what: str = "labels") -> None:
        self._names: Sequence[Label]
        if not isinstance(names, Iterable):
            count = as_count(names, what)
            check_elements(count)
            self._names = range(count)
            return
        if isinstance(names, str | bytes | set | frozenset):
            raise InputError(
                f"{what} must be a count or a list of names in a fixed order, not a {type(names).__name__}."
            )
        if isinstance(names, Sequence):
            check_elements(len(names))
        self._names = tuple(map(as_label, islice(names, MAX_ELEMENTS + 1)))
        check_elements(len(self._names))
        if not self._names:
            raise InputError(f"{what} is empty. Give at least one.")
        try:
            distinct = len(self._positions)
        except TypeError as error:
            raise InputError(f"{what} must be strings, numbers or tuples of them ({error}).") from None
        if distinct < len(self._names):
            repeated = Counter(self._names).most_common(1)[0][0]
            raise InputError(f"{what} holds {repeated!r} more than once. Give each a name of its own.")

    @cached_property
    def _positions(self) -> dict[Label, int]:
        return {name: position for position, name in enumerate(self._names)}

    def take(self, indices: Indices) -> list[Label]:
        """Return the labels at these positions."""
        names = self._names
        return indices.tolist() if type(names) is range else [names[index] for index in indices.tolist()]

    def find(self, label: Label) -> int | None:
        """Return the label's position, or None."""
        if isinstance(self._names, range):
            return int(label) if isinstance(label, Integral) and 0 <= int(label) < len(self) else None
        return self._positions.get(label)

    def locate(self, labels: Iterable[Label], what: str = "element") -> Indices:
        """Return the positions of these labels, refusing one that is unknown."""
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(f"Expected a list of labels, not {labels!r}. For a single one, write [{labels!r}].")
        return np.array([self._locate_one(as_label(label), what) for label in labels], dtype=np.int64)

    def _locate_one(self, label: Label, what: str) -> int:
        try:
            position = self.find(label)
        except TypeError:
            position = None
        if position is None:
            raise InputError(f"There is no {what} {label!r}.{self.hint(label)}")
        if isinstance(label, bool) and not isinstance(self[position], bool):
            raise InputError(f"Expected a list of labels, not of True and False. List the {what}s that are meant.")
        return position

    def hint(self, unknown: Label) -> str:
        return did_you_mean(unknown, self[:_MOST_SEARCHED_FOR_A_HINT]) or f" Labels look like {self[0]!r}."

    @property
    def is_count(self) -> bool:
        return isinstance(getattr(self, "_names", None), range)

    def sides(self) -> dict[str, Grouping]:
        """Return the ways in which the labels fall into groups by themselves, by name."""
        return {}

    def members(self, name: Label) -> tuple[Grouping, Indices] | None:
        """Return the side that has a group of this name, such as a worker, and the group's elements; or None."""
        found = [(side, list(side.names).index(name)) for side in self.sides().values() if name in side.names]
        if len(found) > 1:
            raise InputError(f"{name!r} is on both sides, so it could mean either. Give whole labels.")
        return next(((side, side.elements[side.groups == group]) for side, group in found), None)

    def to_state(self) -> int | list[Label]:
        """Return the count or the list of names that these labels were made from."""
        return len(self) if self.is_count else list(self)

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> Label: ...
    @overload
    def __getitem__(self, index: slice) -> list[Label]: ...
    def __getitem__(self, index: int | slice) -> Label | list[Label]:
        if isinstance(index, slice):
            return self.take(np.arange(*index.indices(len(self))))
        return self.take(np.array([range(len(self))[index]]))[0]

    def __iter__(self) -> Iterator[Label]:
        block = 4096
        for start in range(0, len(self), block):
            yield from self[start : start + block]

    def __contains__(self, label: object) -> bool:
        return self.find(as_label(label)) is not None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(ours == theirs for ours, theirs in zip(self, other, strict=True))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return abridged(self)


def abridged(labels: Sequence[Any]) -> str:
    """Show a list for a message: whole if it is short, else its start and how much is left out."""
    shown = ", ".join(map(repr, labels[:_MOST_SHOWN]))
    return f"[{shown}]" if len(labels) <= _MOST_SHOWN else f"[{shown}, and {len(labels) - _MOST_SHOWN:,} more]"

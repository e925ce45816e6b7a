"""Named arrays that a kernel takes as one argument."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True)
class Bundle:
    """A frozen dataclass of arrays. Of a tuple, numba would look up each type on every call."""

    __match_args__: tuple[str, ...]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False)(cls)

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """In the order of the fields."""
        return tuple([getattr(self, name) for name in self.__match_args__])

    @cached_property
    def unboxed(self) -> bytes:
        """Room for numba's own form of the arrays, which the first kernel fills in for all later ones."""
        return bytes(sum([8 * (5 + 2 * each.ndim) for each in self.arrays]))

    @cached_property
    def _numba_type_(self) -> Any:
        from cpmkit.core.bundle_type import bundle_type

        kinds = [(each.dtype, each.ndim, each.flags.c_contiguous, each.flags.writeable) for each in self.arrays]
        return bundle_type(self.__match_args__, *kinds)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arrays

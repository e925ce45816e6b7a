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
    def handle(self) -> Any:
        """What to pass to a kernel, which sees the bundle itself."""
        from cpmkit.core.bundle_type import handle_on

        return handle_on(self.__match_args__, self.arrays)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.arrays

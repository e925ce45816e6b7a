"""The one way to compile a kernel. Import this module, and any module of kernels, late: numba is slow to load."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """The cache only saves time, so a damaged file or a full disk must not stop a solve."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        # Saving first reads the index, which is still damaged if it could not be flushed.
        with suppress(Exception):
            super().save_overload(sig, data)


def compiled(function: Kernel) -> Kernel:
    """Compile on first call and cache on disk.

    Kernels that call each other must share a file: a cached caller does not notice a change in another one.
    """
    # Python's check for division by zero would keep loops from being vectorised.
    kernel = numba.njit(nogil=True, error_model="numpy")(function)
    # If neither the package nor home is writable, each process compiles for itself.
    with suppress(RuntimeError, OSError):
        # This is what cache=True does. numba has no option for the cache's class.
        kernel._cache = _Cache(function)
    return cast("Kernel", kernel)

"""The one way to compile a kernel. Import this module, and any module of kernels, late: numba is slow to load."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Python's check for division by zero would keep loops from being vectorised.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def compiled(function: Kernel) -> Kernel:
    """Compile on first call and cache on disk.

    Kernels that call each other must share a file: a cached caller does not notice a change in another one.
    """
    try:
        return cast("Kernel", numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # Neither the package nor home is writable, so each process compiles for itself.
        return cast("Kernel", numba.njit(**_OPTIONS)(function))

"""The one way to compile a kernel. Import this module, and any module of kernels, late: numba is slow to load."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def compiled(function: Kernel, **options: Any) -> Kernel:
    """Compile on first call and cache on disk. The options are numba's.

    Kernels that call each other must share a file: a cached caller does not notice a change in another one.
    """
    # Python's check for division by zero would keep loops from being vectorised.
    build = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        kernel = build(cache=True)
        for file in Path(kernel.stats.cache_path).glob(f"*.{function.__name__}-*.nb[ic]"):
            # numba would fail on a file that a crash has cut short, in every process from then on.
            if not file.read_bytes().endswith(pickle.STOP):
                file.unlink()
    except (RuntimeError, OSError):
        # Where no cache can be kept, each process compiles for itself.
        kernel = build()
    return cast("Kernel", kernel)

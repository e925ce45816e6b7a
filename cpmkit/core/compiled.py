"""The one way to compile a kernel. Import this module, and any module of kernels, late: numba is slow to load."""

import logging
import pickle
import sys
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from cpmkit.core.lean_compiler import InPlaceCompiler, register_helper, tie_cache_to

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_LOG = logging.getLogger("cpmkit.compiling")


class _Notice(event.Listener):  # type: ignore[misc]
    """Says once why a first call takes seconds. Only a person who is waiting gets it as a warning."""

    _given = False

    def on_start(self, compiling: Any) -> None:
        if not self._given and compiling.data["dispatcher"] in _KERNELS:
            self._given, watched = True, "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            level = logging.WARNING if watched else logging.INFO
            _LOG.log(level, "cpmkit is compiling what it needs. That takes a few seconds, and is kept for later runs.")

    def on_end(self, compiling: Any) -> None:
        pass


_KERNELS: set[Any] = set()
event.register("numba:compile", _Notice())


def compiled(function: Kernel, **options: Any) -> Kernel:
    """Compile on first call and cache on disk. The options are numba's.

    Kernels that call each other must share a folder: a cached caller does not notice a change in another one.
    """
    # Python's check for division by zero would keep loops from being vectorised.
    build = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        kernel = build(cache=True)
        tie_cache_to(kernel, _checksum(Path(function.__code__.co_filename).parent), _checksum(Path(__file__).parent))
        for file in Path(kernel.stats.cache_path).glob(f"*.{function.__name__}-*.nb[ic]"):
            # numba would fail on a file that a crash has cut short, in every process from then on.
            if not file.read_bytes().endswith(pickle.STOP):
                file.unlink()
    except (RuntimeError, OSError):
        # Where no cache can be kept, each process compiles for itself.
        kernel = build()
    _KERNELS.add(kernel)
    return cast("Kernel", kernel)


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(folder.glob("*.py"))))


def in_place(function: Kernel, **options: Any) -> Kernel:
    """Compile a kernel that makes no array. It then counts no references, and may take a `Bundle`."""
    return compiled(function, _nrt=False, no_cfunc_wrapper=True, pipeline_class=InPlaceCompiler, **options)


def inlined(function: Kernel) -> Kernel:
    """Let kernels call a function that makes no array, with all arguments by position. Python runs it as written."""
    register_helper(function)
    return function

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
from numba import extending
from numba.core import cgutils, event, types
from numba.core.typing.templates import AttributeTemplate

from cpmkit.core.bundle import Bundle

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
    _KERNELS.add(kernel)
    return cast("Kernel", kernel)


def in_place(function: Kernel) -> Kernel:
    """Compile a kernel that makes no array. It then counts no references, and may take a `Bundle`."""
    return compiled(function, _nrt=False)


def inlined(function: Kernel) -> Kernel:
    """Let `in_place` kernels call a function. From Python it runs as it is written."""
    return cast(
        "Kernel",
        extending.register_jitable(error_model="numpy", forceinline=True, no_cfunc_wrapper=True, _nrt=False)(function),
    )


# A `Bundle` is a pointer to its unboxed arrays. As a tuple, it would be a hundred arguments of each function.


class _BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, names: tuple[str, ...], members: Any) -> None:
        self.names, self.members = names, members
        super().__init__(f"Bundle({names}, {members})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"Bundle{zlib.crc32(self.name.encode())}", ()


@cache
def bundle_type(names: tuple[str, ...], *kinds: tuple[Any, int, bool, bool]) -> Any:
    """Return numba's type for arrays of these dtypes and dimensions, which may be contiguous, and may be writeable."""
    members = [
        types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A", readonly=not writeable)
        for dtype, dimensions, contiguous, writeable in kinds
    ]
    return _BundleType(names, types.Tuple(members))


extending.typeof_impl.register(Bundle)(lambda bundle, _: bundle._numba_type_)
extending.register_model(_BundleType)(extending.models.OpaqueModel)


@extending.unbox(_BundleType)  # type: ignore[untyped-decorator]
def _unboxed(kind: _BundleType, bundle: Any, c: Any) -> Any:
    arrays = c.pyapi.object_getattr_string(bundle, "arrays")
    native = c.unbox(kind.members, arrays)
    c.pyapi.decref(arrays)
    pointer = c.builder.bitcast(cgutils.alloca_once_value(c.builder, native.value), cgutils.voidptr_t)
    return extending.NativeValue(pointer, is_error=native.is_error)


@extending.infer_getattr
class _Members(AttributeTemplate):  # type: ignore[misc]
    key = _BundleType

    def generic_resolve(self, kind: _BundleType, name: str) -> Any:
        return kind.members[kind.names.index(name)]


@extending.lower_getattr_generic(_BundleType)  # type: ignore[untyped-decorator]
def _member(context: Any, builder: Any, kind: _BundleType, pointer: Any, name: str) -> Any:
    def loaded(place: Any) -> Any:
        value = place.type.pointee(None)
        if parts := getattr(value.type, "elements", None):
            for i in range(len(parts)):
                value = builder.insert_value(value, loaded(cgutils.gep_inbounds(builder, place, 0, i)), i)
            return value
        # Nothing changes it during a call, so that it need not be read again after each store.
        (value := builder.load(place)).set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    members = builder.bitcast(pointer, context.get_value_type(kind.members).as_pointer())
    return loaded(cgutils.gep_inbounds(builder, members, 0, kind.names.index(name)))

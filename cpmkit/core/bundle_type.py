"""Teaches numba to pass a `Bundle` as a pointer to its unboxed arrays. Import late.

As a tuple, they would be a hundred arguments of each function.
"""

import zlib
from array import array
from functools import cache
from typing import Any

import numba
from numba import extending
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate

# The field of numba's array that is never zero once it is unboxed.
_ITEM_SIZE = 3


class _BundleType(types.Type):  # type: ignore[misc]
    def __init__(self, names: tuple[str, ...], members: Any) -> None:
        self.names, self.members = names, members
        super().__init__(f"Bundle({names}, {members})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"Bundle{zlib.crc32(self.name.encode())}", ()


class _Handle(array):  # type: ignore[type-arg]
    """Room for numba's own form of some arrays, which the first kernel fills in for all later ones.

    numba remembers the type of a buffer by its class. Any other object it would ask on each call.
    """

    kind: _BundleType
    arrays: tuple[Any, ...]


def handle_on(names: tuple[str, ...], arrays: tuple[Any, ...]) -> _Handle:
    """Return what a kernel takes for a bundle."""
    kinds = [(each.dtype, each.ndim, each.flags.c_contiguous, each.flags.writeable) for each in arrays]
    handle_class, room = _class_and_room(names, *kinds)
    handle = handle_class("B", room)
    handle.arrays = arrays
    return handle


@cache
def _class_and_room(names: tuple[str, ...], *kinds: tuple[Any, int, bool, bool]) -> tuple[type[_Handle], bytes]:
    members = [
        types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A", readonly=not writeable)
        for dtype, dimensions, contiguous, writeable in kinds
    ]
    room = bytes(sum(8 * (5 + 2 * each.ndim) for each in members))
    return type("Handle", (_Handle,), {"kind": _BundleType(names, types.Tuple(members))}), room


extending.typeof_impl.register(_Handle)(lambda handle, _: handle.kind)
extending.register_model(_BundleType)(extending.models.OpaqueModel)


@extending.unbox(_BundleType)  # type: ignore[untyped-decorator]
def _unboxed(kind: _BundleType, handle: Any, c: Any) -> Any:
    builder, buffer = c.builder, c.pyapi.alloca_buffer()
    c.pyapi.get_buffer(handle, buffer)
    room = builder.load(builder.bitcast(buffer, cgutils.voidptr_t.as_pointer()))
    c.pyapi.release_buffer(buffer)
    place = builder.bitcast(room, c.context.get_value_type(kind.members).as_pointer())
    with builder.if_then(
        cgutils.is_null(builder, builder.load(cgutils.gep_inbounds(builder, place, 0, 0, _ITEM_SIZE)))
    ):
        arrays = c.pyapi.object_getattr_string(handle, "arrays")
        builder.store(c.unbox(kind.members, arrays).value, place)
        c.pyapi.decref(arrays)
    return extending.NativeValue(builder.bitcast(place, cgutils.voidptr_t))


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

"""Teaches numba to pass a `Bundle` as a pointer to its unboxed arrays. Import late.

As a tuple, they would be a hundred arguments of each function.
"""

import zlib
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


@cache
def bundle_type(names: tuple[str, ...], *kinds: tuple[Any, int, bool, bool]) -> Any:
    """Return numba's type for arrays of these dtypes and dimensions, which may be contiguous, and may be writeable."""
    members = [
        types.Array(numba.from_dtype(dtype), dimensions, "C" if contiguous else "A", readonly=not writeable)
        for dtype, dimensions, contiguous, writeable in kinds
    ]
    return _BundleType(names, types.Tuple(members))


extending.register_model(_BundleType)(extending.models.OpaqueModel)


@extending.unbox(_BundleType)  # type: ignore[untyped-decorator]
def _unboxed(kind: _BundleType, bundle: Any, c: Any) -> Any:
    builder, store = c.builder, c.pyapi.object_getattr_string(bundle, "unboxed")
    c.pyapi.decref(store)
    members = c.context.get_value_type(kind.members)
    place = builder.bitcast(c.pyapi.bytes_as_string(store), members.as_pointer())
    with builder.if_then(
        cgutils.is_null(builder, builder.load(cgutils.gep_inbounds(builder, place, 0, 0, _ITEM_SIZE)))
    ):
        arrays = c.pyapi.object_getattr_string(bundle, "arrays")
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

"""Plain data to bytes and back, exactly, and without naming any code to run.

The bytes are a CRC-32 of the rest, the length of a JSON text, that text, and the arrays' raw contents in the order in
which the text mentions them. A large array that is mostly zeros has a bit for each entry, and then only the others.
Nothing else is compressed, and nothing is shared, so unpacking takes memory in proportion to the bytes.
What JSON lacks is written as an object with one key that starts with `$`.
"""

import json
import math
import operator
import struct
import sys
import zlib
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.core.files import StorageError
from cpmkit.core.labels import Labels

_CHECKSUM, _LENGTH = struct.Struct("<I"), struct.Struct("<Q")
_NUMPY, _NUMERIC_KINDS = (np.ndarray, np.generic), "biuf"
_LARGE = 2**15
_AS_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class UnstorableError(InputError):
    """A value is not plain data."""


class DamagedError(StorageError, InputError):
    """A file was ours once, but no longer holds what was written."""


def pack(value: Any) -> bytes:
    """Return bytes from which `unpack` builds an equal value of the same types."""
    contents: list[bytes] = []
    text = _AS_JSON(_plain(value, contents)).encode("ascii")
    parts = [_LENGTH.pack(len(text)), text, *contents]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return b"".join([_CHECKSUM.pack(checksum), *parts])


def unpack(data: bytes, source: object) -> Any:
    """Return the value that `pack` was given. `source` names the file, for the message if it is damaged."""
    try:
        return _Unpacker(memoryview(data)).read()
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, struct.error) as error:
        raise damaged(source, error) from None


def damaged(source: object, cause: object) -> DamagedError:
    """Return the error for a file that was ours once."""
    return DamagedError(f"{source} is damaged or cut short ({cause}). Restore it from a backup.")


def _plain(value: Any, contents: list[bytes]) -> Any:
    if isinstance(value, int):
        # Python refuses to turn very long integers into decimal digits.
        return value if value.bit_length() <= 128 else {"$integer": hex(value)}
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, _NUMPY):
        return _plain_array(value, contents)
    if isinstance(value, float):
        return value
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _plain(each, contents) for key, each in value.items()}
        return {"$dict": [[_plain(key, contents), _plain(each, contents)] for key, each in value.items()]}
    if isinstance(value, list | Labels):
        return [_plain(each, contents) for each in value]
    if isinstance(value, tuple):
        return {"$tuple": [_plain(each, contents) for each in value]}
    return _plain_rarity(value, contents)


def _plain_array(value: Any, contents: list[bytes]) -> Any:
    if value.dtype.kind not in _NUMERIC_KINDS:
        raise UnstorableError(f"an array of {value.dtype.name} is not plain data")
    little = np.asarray(value, dtype=value.dtype.newbyteorder("<"))
    if isinstance(value, np.generic):
        contents.append(little.tobytes())
        return {"$scalar": little.dtype.str}
    # BLAS routines that update in place need the memory order kept.
    order: Any = "F" if little.flags.f_contiguous and not little.flags.c_contiguous else "C"
    if little.size >= _LARGE and little.itemsize == 8:
        bits = little.ravel(order).view(np.uint64)
        if np.count_nonzero(present := bits != 0) < little.size / 2:
            contents += [np.packbits(present).tobytes(), bits[present].tobytes()]
            return {"$mostly zeros": [little.dtype.str, little.shape, order]}
    contents.append(little.tobytes(order))
    return {"$array": [little.dtype.str, little.shape, order]}


def _plain_rarity(value: Any, contents: list[bytes]) -> Any:
    if type(value) in (set, frozenset):
        return {f"${type(value).__name__}": [_plain(each, contents) for each in sorted(value, key=repr)]}
    if type(value) in (date, datetime):
        return {f"${type(value).__name__}": value.isoformat()}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, range):
        return {"$range": [value.start, value.stop, value.step]}
    # A sparse matrix can only exist once SciPy's module is loaded, which is slow.
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        rows = value.tocsr()
        return {"$sparse": _plain([value.format, list(rows.shape), rows.data, rows.indices, rows.indptr], contents)}
    raise UnstorableError(f"a {type(value).__name__} is not plain data")


def _sparse(parts: list[Any]) -> Any:
    from scipy.sparse import csr_array

    layout, shape, *arrays = parts
    matrix = csr_array(tuple(arrays), shape=tuple(shape))
    # SciPy's compiled routines trust the indices.
    matrix.check_format(full_check=True)
    return matrix.asformat(layout) if layout in ("csc", "coo") else matrix


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "$bytes": bytes.fromhex,
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$dict": dict,
    "$frozenset": frozenset,
    "$integer": lambda digits: int(digits, 16),
    "$range": lambda ends: range(*ends),
    "$set": set,
    "$sparse": _sparse,
    "$tuple": tuple,
}


class _Unpacker:
    def __init__(self, data: memoryview) -> None:
        self._rest = data

    def read(self) -> Any:
        (checksum,) = _CHECKSUM.unpack(self._take(_CHECKSUM.size))
        if checksum != zlib.crc32(self._rest):
            raise ValueError("its checksum is wrong")
        (length,) = _LENGTH.unpack(self._take(_LENGTH.size))
        return json.loads(bytes(self._take(length)), object_hook=self._build)

    def _take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._rest):
            raise ValueError(f"it declares {count:,} bytes where {len(self._rest):,} are left")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def _build(self, found: dict[str, Any]) -> Any:
        if len(found) != 1 or not (tag := next(iter(found))).startswith("$"):
            return found
        if tag == "$array":
            return self._array(*found[tag])
        if tag == "$mostly zeros":
            code, shape, order = found[tag]
            size = math.prod(map(operator.index, shape))
            present = np.unpackbits(self._array("u1", [(size + 7) // 8], "C"), count=size).view(np.bool_)
            others = self._array(code, [int(np.count_nonzero(present))], "C")
            flat = np.zeros(size, others.dtype)
            flat[present] = others
            return flat.reshape(shape, order=order)
        if tag == "$scalar":
            return self._array(found[tag], [], "C")[()]
        return _BUILDERS[tag](found[tag])

    def _array(self, code: str, shape: list[int], order: Any) -> Any:
        kind = np.dtype(code)
        if kind.kind not in _NUMERIC_KINDS or not all(type(side) is int for side in shape):
            raise ValueError("it declares an array that is not of numbers")
        flat = np.frombuffer(self._take(math.prod(shape) * kind.itemsize), dtype=kind)
        return flat.astype(kind.newbyteorder("=")).reshape(shape, order=order)

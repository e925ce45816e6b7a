"""A digest of what a set-up really is, equal in every process, so that a stored run is reused only for the same one.

A pickle will not do: its bytes depend on which objects are shared and on what they have cached, and it names a
function without saying what the function does.
"""

import copyreg
import dis
import hashlib
import importlib
import inspect
import platform
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cpmkit.core.backend import Solver
from cpmkit.core.errors import InputError
from cpmkit.core.games import Geometry
from cpmkit.core.labels import Labels
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem

_LIBRARIES = ("cpmkit", "numpy", "scipy", "numba", "ortools", "pulp", "highspy")
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)


@cache
def versions() -> dict[str, str]:
    """Return the versions of all that a result depends on: Python, the numerical libraries, and the plugins."""
    found = {"python": platform.python_version()} | {name: _version(name) for name in _LIBRARIES}
    plugins = {each.dist.name: each.dist.version for each in metadata.entry_points(group="cpmkit") if each.dist}
    return found | dict(sorted(plugins.items()))


def _version(library: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "not installed"


def fingerprint(*parts: object) -> str:
    """Return a digest of these objects, of the user's code that they reach, and of the libraries' versions."""
    try:
        return _Walk().digest([[versions()[name] for name in ("python", *_LIBRARIES)], _release("cpmkit"), parts]).hex()
    except (TypeError, RecursionError) as error:
        raise InputError(
            f"This set-up cannot be stored, as there is no telling whether it has changed ({error}). "
            "Keep open files, locks and the like out of it, or leave store= out."
        ) from error


class _Walk:
    def __init__(self) -> None:
        # Each object is kept beside its digest, so that no other gets its id.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a cycle"
            total = hashlib.sha256()
            if isinstance(value, np.ndarray) and type(value) is np.ndarray and not value.dtype.hasobject:
                total.update(f"{value.dtype}{value.shape}".encode())
                total.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                for part in self._parts(value):
                    total.update(self.digest(part))
            self._seen[id(value)] = value, total.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind is dict:
            return ["dict", *value.items()]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if isinstance(value, ModuleType):
            return [value.__name__, _release(value.__name__)]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, FunctionType):
            return _function_parts(value)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        # A cached or compiled function is the function inside it.
        if (callable(value) or isinstance(value, classmethod)) and hasattr(value, "__wrapped__"):
            return [kind.__name__, value.__wrapped__]
        return [kind, _content(value)]


def _content(value: Any) -> Any:
    """Return an object's state without what it has only cached or counted."""
    if isinstance(value, Solver):
        return value.problem
    if isinstance(value, Geometry):
        return [value.loss, value.signals]
    if isinstance(value, Labels):
        return value.to_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, Problem) and _release(type(value).__module__):
        with suppress(InputError):
            return [value.to_state(), value.sum_limits_state()]
    reducer = copyreg.dispatch_table.get(type(value))
    recipe = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return recipe
    parts = [list(each) if isinstance(each, Iterator) else each for each in recipe]
    if len(parts) > 2 and isinstance(parts[2], dict):
        parts[2] = {
            name: parts[2][name]
            for name in sorted(parts[2], key=str)
            if not isinstance(getattr(type(value), str(name), None), cached_property)
            and not (name == "calls" and isinstance(value, OracleSpec))
        }
    return parts


def _class_parts(kind: type) -> list[Any]:
    if release := _release(kind.__module__):
        return [kind.__module__, kind.__qualname__, release]
    members = [
        (name, member)
        for name, member in sorted(vars(kind).items())
        if isinstance(member, FunctionType)
        or not (name.startswith("__") or name == "_abc_impl" or inspect.ismemberdescriptor(member))
    ]
    return [kind.__name__, kind.__bases__, members]


def _function_parts(function: FunctionType) -> list[Any]:
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    if release := _release(function.__module__):
        return [function.__module__, function.__qualname__, release, function.__defaults__, enclosed]
    codes = list(_codes_in(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    used = [*enclosed, *(function.__globals__[name] for name in names if name in function.__globals__)]
    used += _imported_by(codes, function.__globals__.get("__package__"))
    # What it takes from modules of the user's own, as in `settings.RATE`.
    modules = [each for each in used if isinstance(each, ModuleType)]
    for module in modules:
        if not _release(module.__name__):
            taken = [vars(module)[name] for name in names if name in vars(module)]
            used += taken
            modules += [each for each in taken if isinstance(each, ModuleType) and each not in modules]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, used]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _imported_by(codes: list[CodeType], package: str | None) -> Iterator[ModuleType]:
    """Yield the modules that a function imports in its body, which are not among its globals."""
    for code in codes:
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        # An import follows two constants: its number of leading dots, and the names that it takes.
        for dots, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                # A module that is missing cannot have shaped a finished run.
                with suppress(ImportError):
                    yield importlib.import_module("." * dots.argval + step.argval, package)


@cache
def _release(module: str | None) -> str | None:
    """Identify the release of an installed package. None means the user's own code, which may change at any time."""
    top = (module or "").partition(".")[0]
    if top != module:
        return _release(top)
    if top in sys.stdlib_module_names:
        return "standard library"
    package = sys.modules.get(top)
    file = Path(getattr(package, "__file__", None) or ".")
    if top == "__main__" or not (top in _LIBRARIES or _is_installed(file, top)):
        return None
    if top != "cpmkit" and isinstance(version := getattr(package, "__version__", None), str):
        return version
    # An editable install keeps its version number while its code changes.
    sources = sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]
    return hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()


def _is_installed(file: Path, package: str) -> bool:
    """Return whether a top-level module lies where packages are installed, or an installer's record lists it."""
    if {"site-packages", "dist-packages"} & set(file.parts) or file.is_relative_to(sysconfig.get_path("purelib")):
        return True
    root = file.parent.parent if file.parent.name == package else file.parent
    entry = f"\n{file.relative_to(root).as_posix()},"
    return any(entry in f"\n{each.read_text('RECORD')}" for each in metadata.distributions(path=[str(root)]))

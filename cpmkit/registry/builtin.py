"""What cpmkit itself registers, through the same hooks as any plugin."""

import importlib
import inspect
import pkgutil
import sys
from typing import Any

from cpmkit.core.backend import Backend
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.registry.enumeration import EnumerationBackend
from cpmkit.registry.hooks import hookimpl


def _defined_in(package: str, base: type) -> list[Any]:
    names = [each.name for each in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    modules = []
    for name in names:
        if not name.startswith("_"):
            try:
                modules.append(importlib.import_module(f"{package}.{name}"))
            except Exception as error:
                print(f"Skipped {package}.{name}: {error!r}", file=sys.stderr)
    return [
        kind
        for module in modules
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if issubclass(kind, base)
        and name[0] != "_"
        and kind.__module__ == module.__name__
        and not inspect.isabstract(kind)
    ]


@hookimpl
def cpmkit_problems() -> list[type[Problem]]:
    return _defined_in("cpmkit.problems", Problem)


@hookimpl
def cpmkit_backends() -> list[Backend]:
    order = ["native", "scipy", "ortools", "pulp"]
    backends = [kind() for kind in _defined_in("cpmkit.backends", Backend)]
    backends.append(EnumerationBackend())
    return sorted(backends, key=lambda each: order.index(each.name) if each.name in order else len(order))


@hookimpl
def cpmkit_learners() -> list[type[Learner]]:
    return _defined_in("cpmkit.learners", Learner)

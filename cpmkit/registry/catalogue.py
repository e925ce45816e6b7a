"""Problems, backends and learners by name."""

from typing import Any

import pluggy

from cpmkit.core.backend import Backend
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.registry import builtin, hooks

_manager = pluggy.PluginManager("cpmkit")
_manager.add_hookspecs(hooks)
_manager.register(builtin)


def backends() -> list[Backend]:
    """Return the registered backends, the built-in ones first."""
    return [each for group in reversed(_manager.hook.cpmkit_backends()) for each in group]


def problem_class(name: str) -> type[Problem]:
    """Return the problem registered under this name."""
    return _named("problem", name, _manager.hook.cpmkit_problems())  # type: ignore[no-any-return]


def learner_class(name: str) -> type[Learner]:
    """Return the learner registered under this name."""
    return _named("learner", name, _manager.hook.cpmkit_learners())  # type: ignore[no-any-return]


def _named(kind: str, name: str, groups: list[list[Any]]) -> Any:
    known = {each.name: each for group in groups for each in group}
    if name not in known:
        raise InputError(
            f"There is no {kind} {name!r}.{did_you_mean(name, known)} Install the plugin that supplies it."
        )
    return known[name]

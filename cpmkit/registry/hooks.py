"""The hooks that a plugin may implement. They run at set-up, and never inside a round."""

from typing import Any

import pluggy

from cpmkit.core.arrays import Label
from cpmkit.core.backend import Backend
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem

hookspec = pluggy.HookspecMarker("cpmkit")
hookimpl = pluggy.HookimplMarker("cpmkit")


@hookspec
def cpmkit_problems() -> list[type[Problem]]:  # type: ignore[empty-body]
    """Return problem classes."""


@hookspec
def cpmkit_backends() -> list[Backend]:  # type: ignore[empty-body]
    """Return backends, the preferred first."""


@hookspec
def cpmkit_learners() -> list[type[Learner]]:  # type: ignore[empty-body]
    """Return learner classes."""


@hookspec
def cpmkit_feedbacks() -> list[type[Feedback]]:  # type: ignore[empty-body]
    """Return feedback classes."""


@hookspec
def cpmkit_from_model(model: Any, variables: dict[Label, Any]) -> Problem | None:
    """Return the problem for `from_model`, or None for a kind of model that this plugin does not read."""

"""The hooks that a plugin may implement. They run once, at set-up, and never inside a round."""

import pluggy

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

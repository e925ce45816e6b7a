"""The base of cpmkit's own problems, which users may subclass to add a rule."""

from typing import Any, ClassVar

from cpmkit.core.problem import Problem


class BuiltIn(Problem):
    """A subclass that overrides `formulation` or `allows` loses the shortcuts that held for the original actions."""

    log_count_is_exact: bool = False
    _altered: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        original = next(kind for kind in cls.__mro__ if BuiltIn in kind.__bases__)
        changed = [name for name in ("formulation", "allows") if getattr(cls, name) is not getattr(original, name)]
        if changed == ["formulation"]:
            # The inherited check knows nothing of the new constraints, so the formulation must judge.
            cls.allows = Problem.allows  # type: ignore[method-assign]
        cls._altered = bool(changed)

    def __init__(self, *arguments: Any, **bounds: Any) -> None:
        super().__init__(*arguments, **bounds)
        if self._altered:
            self.log_count_is_exact, self.max_gap = False, None


def is_unaltered(problem: Problem, *kinds: type[BuiltIn]) -> bool:
    """Return whether the problem is of one of these kinds. A subclass that changes what is allowed is not."""
    return isinstance(problem, kinds) and not problem._altered

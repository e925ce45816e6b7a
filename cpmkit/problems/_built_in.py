"""The base of cpmkit's own problems, which users may subclass to add a rule."""

from functools import cached_property
from typing import Any, ClassVar, Self

from cpmkit.core.problem import Problem
from cpmkit.core.state import State


class BuiltIn(Problem):
    """A subclass that overrides `formulation` or `allows` loses the shortcuts that held for the original actions.

    A constructor may come in two steps, so that `replace` can skip the first: it sets the attributes named in
    `_shared_parts`, and then calls `set_constraints` with the keywords that `_get_constraints` returns.
    """

    log_count_is_exact: bool = False
    alters_actions: ClassVar[bool] = False
    _shared_parts: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        original = next(kind for kind in cls.__mro__ if BuiltIn in kind.__bases__)
        changed = [name for name in ("formulation", "allows") if getattr(cls, name) is not getattr(original, name)]
        if changed == ["formulation"]:
            # The inherited check knows nothing of the new constraints, so the formulation must judge.
            cls.allows = Problem.allows  # type: ignore[method-assign]
        cls.alters_actions, cls.state_is_proven = bool(changed), cls is original
        if next(kind for kind in cls.__mro__ if "__init__" in vars(kind)) is not original:
            cls._shared_parts = ()

    def __init__(self, *arguments: Any, **bounds: Any) -> None:
        super().__init__(*arguments, **bounds)
        if self.alters_actions:
            self.log_count_is_exact, self.max_gap = False, None

    @cached_property
    def has_objective(self) -> bool:
        """Only a subclass can have added known costs."""
        return self.alters_actions and super().has_objective

    def replace(self, /, **keywords: Any) -> Self:
        """Return a problem like this one, built with these of the constructor's arguments changed."""
        if not self._shared_parts or not keywords.keys() <= (constraints := self._get_constraints()).keys():
            return super().replace(**keywords)
        twin = self._with_shared_parts()
        twin.set_constraints(**(constraints | keywords))
        return self._limiting(twin)

    def _with_shared_parts(self) -> Self:
        twin = object.__new__(type(self))
        for name in self._shared_parts:
            setattr(twin, name, getattr(self, name))
        return twin

    def _get_constraints(self) -> State:
        raise NotImplementedError

    def set_constraints(self, *args: Any, **kwargs: Any) -> None:
        """The constructor's second step. A problem that is in use never changes."""
        raise NotImplementedError

    def arguments_beside(self, beside: Problem) -> State:
        parts = self._shared_parts
        if parts and type(beside) is type(self) and all(getattr(self, each) is getattr(beside, each) for each in parts):
            return self._get_constraints()
        return super().arguments_beside(beside)


def is_unaltered(problem: Problem, *kinds: type[BuiltIn]) -> bool:
    """Return whether the problem is of one of these kinds. A subclass that changes what is allowed is not.

    Nor is one with another payoff and no `best` for it, since solvers of these kinds know only sums.
    """
    return isinstance(problem, kinds) and not problem.alters_actions and (problem.linear or problem.has_best)

"""What the search for observers needs of an oracle."""

from collections.abc import Iterable
from typing import Any, Protocol

from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.backend import Solver
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import View
from cpmkit.core.labels import Labels
from cpmkit.core.problem import Problem
from cpmkit.core.solution import Guarantee, Solution


class Observable(Protocol):
    """Some members of `OracleSpec`, which itself asks for its observers."""

    problem: Problem
    feedback: Feedback
    traits: Any
    outcomes: Outcomes | None
    labels: Labels
    payoffs: Floats | None
    linear: bool
    dim: int
    outcome_dim: int

    @property
    def min_size(self) -> int: ...
    @property
    def max_size(self) -> int: ...
    @property
    def solver(self) -> Solver: ...
    @property
    def guarantee(self) -> Guarantee: ...
    @property
    def wants_nonnegative(self) -> bool: ...
    @property
    def without_objective(self) -> "Observable": ...
    def index(self, labels: Iterable[Label]) -> Indices: ...
    def view(self, action: Indices, probe: Indices | None = None) -> View: ...
    def argmin(self, weights: ArrayLike, *, include: Iterable[int] = (), exclude: Iterable[int] = ()) -> Solution: ...
    def k_best(self, weights: ArrayLike, k: int) -> list[Solution]: ...
    def second_best(self, weights: ArrayLike) -> Solution | None: ...
    def best(self, means: ArrayLike, *, k: int = 1, exclude: Iterable[int] = ()) -> list[Solution]: ...

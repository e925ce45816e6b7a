"""A problem together with the costs that its file gave."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from cpmkit.core.arrays import Floats
from cpmkit.core.problem import Problem

Kind = TypeVar("Kind", bound=Problem, covariant=True)


@dataclass(frozen=True, eq=False)
class Instance(Generic[Kind]):
    """What `read_tntp`, `read_edges` and `read_mps` return.

    Attributes:
        problem: The problem, with its elements in the file's order.
        weights: One cost per element, read-only and always to be minimised: `oracle.argmin(weights)` is the optimum.
        maximise: Whether the file maximises. If so, `weights` are its coefficients with the sign changed.
        offset: A constant term of the objective, with the sign of `weights`.
    """

    problem: Kind
    weights: Floats
    maximise: bool = False
    offset: float = 0.0

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    def __repr__(self) -> str:
        return f"<Instance of {self.problem!r}, with the file's {'negated ' * self.maximise}weights>"

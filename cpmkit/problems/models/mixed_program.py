"""A mixed-integer linear model, some of whose binary variables have outcomes to be learnt."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, Label, as_floats, as_indices, as_positive
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labels import Labels, Names, abridged
from cpmkit.core.limits import check_elements
from cpmkit.core.milp.constraints import Columns
from cpmkit.core.milp.formulation import LARGEST_BOUND, Formulation, as_bounds
from cpmkit.core.milp.relaxation import size_bounds
from cpmkit.core.problem import Problem
from cpmkit.problems.binary_program import shape_of

# Modelling languages write a bound from here on to mean none.
_INFINITY = 1e20


@dataclass(frozen=True, kw_only=True)
class Completion:
    """The whole plan behind an action.

    Attributes:
        values: Every variable's value, by name. Those of integer variables are `int`s.
        objective: The model's own objective at these values, in its own sense.
        optimal: False if time ran out before these values were proven best.
    """

    values: dict[str, float]
    objective: float
    optimal: bool = True


class MixedProgram(Problem):
    """The values `x` with `lower <= matrix @ x <= upper`. The elements are the `learnt` variables, which are binary.

    `from_model` and `read_mps` build one. The other variables follow from an action, at the best known objective.

    Args:
        matrix: One row per constraint and one column per variable: nested lists, an array or a SciPy sparse array.
        lower: One bound for all rows, or one per row. `-inf` or None is no bound.
        upper: Likewise, with `inf`.
        learnt: The positions of the variables whose outcomes are to be learnt.
        labels: Their labels. By default, their names.
        names: The names of all variables. By default, `x0`, `x1` and so on. A repeat gets `#2`, `#3` and so on.
        bounds: The least and the most of the variables: each one number, or one per variable.
        integer: Whether all variables are whole, or each.
        objective: Each variable's known coefficient, in the outcomes' units.
        constant: The objective's constant.
        maximise: Whether the objective is a gain. Otherwise it is a cost, whatever the outcomes are.
        title: The model's name, for messages.
        row_names: The constraints' names, for messages.

    Examples:
        >>> shifts = MixedProgram(
        ...     [[8, 8, -1]], None, 10, learnt=[0, 1], names=["mon", "tue", "overtime"],
        ...     bounds=(0, [1, 1, None]), integer=[True, True, False], objective=[0, 0, 0.5],
        ... )
        >>> shifts.complete(["mon", "tue"])
        Completion(values={'mon': 1, 'tue': 1, 'overtime': 6.0}, objective=3.0, optimal=True)
    """

    def __init__(
        self,
        matrix: Any,
        lower: Any,
        upper: Any,
        *,
        learnt: Iterable[int],
        labels: Names | None = None,
        names: Sequence[str] | None = None,
        bounds: tuple[Any, Any] = (0, 1),
        integer: ArrayLike = True,
        objective: ArrayLike = 0,
        constant: float = 0,
        maximise: bool = False,
        title: str = "",
        row_names: Sequence[str] = (),
    ) -> None:
        width = shape_of(matrix)[1]
        check_elements(width)
        rows = Formulation(width)
        rows.add_rows(matrix, lower=lower, upper=upper)
        self.matrix, (self.lower, self.upper) = rows.matrix, _opened(np.array([rows.lower, rows.upper]), _INFINITY)
        self.matrix.eliminate_zeros()
        self.names = _distinct([""] * width if names is None else names, width)
        self.bounds = tuple(_opened(as_bounds(*bounds, width), LARGEST_BOUND))
        self.integer, self.objective = _each(integer, "integer", width) != 0, _each(objective, "objective", width)
        self.constant, self.maximise = float(as_floats(constant, "constant", shape=())), bool(maximise)
        self.title, self.row_names = str(title), [str(each) for each in row_names]
        self.learnt = as_indices(learnt, width, "learnt")
        self._check_variables()
        # A formulation has the elements first.
        self._order = np.concatenate([self.learnt, np.delete(np.arange(width), self.learnt)])
        elements = Labels([self.names[each] for each in self.learnt.tolist()] if labels is None else labels)
        if len(elements) != len(self.learnt):
            raise InputError(f"There are {len(elements):,} labels for {len(self.learnt):,} learnt variables.")
        linear = self._linear_part(with_rows=True)
        fewest, most = size_bounds(linear, self._subject, self.row_names)
        if fewest > most:
            raise InfeasibleError(f"{self._subject} is infeasible: no whole number of its learnt variables can be 1.")
        super().__init__(elements, min_size=fewest, max_size=most)
        # CP-SAT is quickest on small models in whole numbers, and HiGHS on the others.
        self.preferred_backend = "ortools" if Columns.of(linear).countable.all() else "scipy"

    @property
    def _subject(self) -> str:
        return f"The model {self.title!r}" if self.title else "The model"

    def _check_variables(self) -> None:
        if not len(self.learnt):
            raise InputError("There is no variable to learn. Give the binary ones whose outcomes are not known.")
        if (counts := np.bincount(self.learnt)).max() > 1:
            raise InputError(f"The variable {self.names[counts.argmax()]!r} is listed twice. List each once.")
        lower, upper = self.bounds
        low, high = np.where(self.integer, [np.ceil(lower), np.floor(upper)], self.bounds)
        if (empty := low > high).any():
            name = self.names[empty.argmax()]
            raise InfeasibleError(f"{self._subject} is infeasible: no value lies within the bounds of {name!r}.")
        binary = np.isin(low, (0, 1)) & np.isin(high, (0, 1)) & (self.integer | (low == high))
        if len(others := self.learnt[~binary[self.learnt]]):
            first, kind = others[0], "integer" if self.integer[others[0]] else "continuous"
            raise InputError(
                f"The variable {self.names[first]!r} is not binary, but {kind} from {lower[first]:g} to "
                f"{upper[first]:g}. Declare it binary, or leave it out of those to learn, and it stays in the model."
            )

    def _linear_part(self, *, with_rows: bool) -> Formulation:
        model, rest, (lower, upper) = Formulation(len(self.learnt)), self._order[len(self.learnt) :], self.bounds
        sign = -1.0 if self.maximise else 1.0
        model.add_columns(len(rest), lower=lower[rest], upper=upper[rest], integer=self.integer[rest])
        model.costs, model.constant = sign * self.objective[self._order] + 0.0, sign * self.constant + 0.0
        model.names = [self.names[each] for each in self._order.tolist()]
        if with_rows:
            model.add_rows(self.matrix[:, self._order], lower=self.lower, upper=self.upper)
        # Pins and exclusions are bounds, so an element that the model fixes needs a row.
        for element in np.flatnonzero(((lower > 0) | (upper < 1))[self.learnt]).tolist():
            fixed = float(lower[self.learnt[element]] > 0)
            model.add([element], lower=fixed, upper=fixed)
        return model

    def formulation(self) -> Formulation | None:
        return self._linear_part(with_rows=True)

    def allows(self, elements: Indices) -> bool:
        return self._completer.allows(elements)

    def complete(self, items: Iterable[Label], *, time_limit: float | None = None) -> Completion:
        """Return the best plan in which exactly these of the learnt variables are 1, such as a decision's `items`.

        After `time_limit` seconds it is the best found so far, or a `BackendError` if there is none.
        """
        elements, seconds = self.index(items), None if time_limit is None else as_positive(time_limit, "time_limit")
        if (found := (verdict := self._completer.settle(np.unique(elements), seconds)).values) is None:
            raise InfeasibleError(
                f"{abridged(self.labels.take(elements))} is not an action of {self!r}. Give all items of a decision."
            )
        values = found[np.argsort(self._order)] + 0.0
        typed = [int(each) if whole else each for each, whole in zip(values.tolist(), self.integer, strict=True)]
        objective = float(self.objective @ values) + self.constant
        return Completion(values=dict(zip(self.names, typed, strict=True)), objective=objective, optimal=verdict.proven)

    def __repr__(self) -> str:
        title = f" {self.title!r}" if self.title else ""
        return f"<{self.name}{title}: {self.dim:,} of {len(self.names):,} variables learnt>"


def _opened(bounds: Floats, largest: float) -> Floats:
    """Return lower and upper bounds, with none in place of those beyond `largest`."""
    return np.array(
        [np.where(bounds[0] <= -largest, -np.inf, bounds[0]), np.where(bounds[1] >= largest, np.inf, bounds[1])]
    )


def _each(given: ArrayLike, name: str, width: int) -> Floats:
    return np.full(width, as_floats(given, name, shape=(width,) if np.ndim(given) else ()))


def _distinct(names: Sequence[str], width: int) -> list[str]:
    if len(names) != width:
        raise InputError(f"matrix has {width:,} columns but there are {len(names):,} names. Give one per column.")
    distinct = [str(name) or f"x{place}" for place, name in enumerate(names)]
    while len(set(distinct)) < width:
        seen: Counter[str] = Counter()
        for place, name in enumerate(distinct):
            seen[name] += 1
            distinct[place] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return distinct

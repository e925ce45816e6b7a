"""Exact answers from a MILP solver that works to tolerances: solve, check the answer, cut it off if it is wrong."""

import copy
import math
import time
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.engine import Engine, Verdict
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.milp.relaxation import Relaxation

_MOST_NEAR_MISSES = 100
# Costs of continuous columns are only as exact as the columns themselves.
_COST_TOLERANCE = 1e-7


def no_good(columns: Indices, values: Floats) -> Cut:
    """Return the cut that forbids exactly this 0/1 pattern of these columns."""
    chosen = values[columns] > 0.5
    return Cut(columns, np.where(chosen, 1.0, -1.0), upper=int(chosen.sum()) - 1)


def cuts_against(function: Callable[[Floats], Iterable[Cut]], values: Floats) -> list[Cut]:
    """Return what a formulation's cuts function says of these values."""
    given = function(values.copy()) or ()
    cuts = list(given) if isinstance(given, Iterable) else None
    if cuts is None or not all(isinstance(cut, Cut) for cut in cuts):
        shown = given if cuts is None else cuts[:3]
        raise InputError(f"The formulation's cuts function must return a list of Cut, not {shown!r}.")
    return cuts


class LoadedModel:
    """A formulation, loaded into a solver once and shared by all searches.

    Args:
        formulation: The constraints and the known costs. Later changes to it are not seen.
        new_engine: Makes a model without rows.
        largest: The largest whole coefficient that this solver handles reliably.
        relax: Whether to try the linear relaxation before the solver.
    """

    def __init__(
        self, formulation: Formulation, new_engine: Callable[[Columns], Engine], largest: float, *, relax: bool = True
    ) -> None:
        self.dim, self.cuts, self.largest = formulation.dim, formulation.cuts, largest
        self.costs, self.constant = formulation.costs.copy(), formulation.constant
        self.rows = Constraints.of(formulation)
        self.columns = self.rows.columns
        self._new_engine = new_engine
        # None if the constraints plainly cannot be met.
        self.restated = None if (self.columns.lower > self.columns.upper).any() else self.rows.for_solver(largest)
        self.relaxation = Relaxation(self.restated, formulation.names) if relax and self.restated is not None else None

    @cached_property
    def engine(self) -> Engine:
        """The solver's model of the formulation alone."""
        return self.load()

    def load(self) -> Engine:
        """Return a new model of the constraints."""
        assert self.restated is not None
        engine = self._new_engine(self.columns)
        engine.add(self.restated)
        return engine


class Search:
    """The solves behind one question. Its cuts end with it, so that no answer depends on earlier questions.

    Attributes:
        lazy_cuts: Those of the formulation's lazy cuts that were needed.
    """

    def __init__(self, model: LoadedModel, time_limit: float = math.inf) -> None:
        self.lazy_cuts: list[Cut] = []
        self._model, self._time_limit, self._hopeless = model, time_limit, model.restated is None
        self._checked = [model.rows]
        self._added: list[Constraints] = []
        # A model of this search's own, and how many of the added rows it has.
        self._engine: Engine | None = None
        self._loaded = 0
        self.restart_clock()

    def restart_clock(self) -> None:
        """Allow the whole time limit again."""
        self._deadline: float | None = None

    def add(self, cuts: list[Cut]) -> None:
        """Hold every later answer to these cuts, whose coefficients are small whole numbers."""
        self._add_rows(Constraints.of_cuts(cuts, self._model.columns))

    def require(self, rows: Constraints) -> None:
        """Hold every later answer to any rows, exactly."""
        self._checked.append(rows)
        self._add_rows(rows)

    def _add_rows(self, rows: Constraints) -> None:
        if (restated := rows.for_solver(self._model.largest)) is None:
            self._hopeless = True
        elif len(restated):
            self._added.append(restated)

    def find(self, costs: Floats, include: Indices, exclude: Indices) -> Verdict:
        """Return values that meet every constraint at least cost. Without values and unproven, time ran out.

        `costs` has one number for each column, or for each element if the auxiliary columns are to cost nothing.
        """
        columns = self._model.columns
        lower, upper, padded = columns.lower.copy(), columns.upper.copy(), np.zeros(len(columns.lower))
        lower[include], upper[exclude], padded[: len(costs)] = 1, 0, costs
        return self.cheaper_than(math.inf, padded, lower, upper)

    def cheaper_than(self, ceiling: float, costs: Floats, lower: Floats, upper: Floats, misses: int = 0) -> Verdict:
        """Do the same within these bounds, for values that cost less than `ceiling`, after so many near misses."""
        while True:
            verdict = self._solve(costs, lower, upper)
            if (values := verdict.values) is None:
                return verdict
            if (claimed := float(costs @ values)) >= ceiling:
                return Verdict(None, verdict.proven)
            if miss := self._first_broken(values):
                misses += 1
                if not verdict.proven:
                    return Verdict(None, proven=False)
                if misses > _MOST_NEAR_MISSES:
                    raise _too_coarse()
                if (values := self._mend(values, costs, *miss)) is None:
                    continue
            if self._add_lazy_cuts(values):
                continue
            if not miss or costs @ values - claimed <= _COST_TOLERANCE * np.abs(costs) @ np.abs(values):
                return Verdict(values, verdict.proven)
            # The solver's tolerance made this choice look cheaper than it is, so another may be better.
            ceiling = min(ceiling, cost := float(costs @ values))
            other = self._without(values).cheaper_than(ceiling, costs, lower, upper, misses)
            better = other.values is not None and costs @ other.values < cost
            return Verdict(other.values if better else values, verdict.proven and other.proven)

    def _without(self, values: Floats) -> "Search":
        """Return a search with the same deadline that rules out this pattern of the binary columns."""
        rest = copy.copy(self)
        vars(rest).update(_checked=[*self._checked], _added=[*self._added], _engine=None, _loaded=0)
        rest.add([no_good(np.flatnonzero(self._model.columns.binary), values)])
        return rest

    def _solve(self, costs: Floats, lower: Floats, upper: Floats) -> Verdict:
        if self._hopeless:
            return Verdict(None, proven=True)
        seconds = self._time_limit if self._deadline is None else self._deadline - time.monotonic()
        if seconds <= 0:
            return Verdict(None, proven=False)
        columns, relaxation = self._model.columns, self._model.relaxation
        question, verdict = (costs * columns.unit, lower / columns.unit, upper / columns.unit), None
        self._deadline = time.monotonic() + seconds
        if relaxation is not None:
            verdict = relaxation.solve(*question, seconds, self._added)
        if verdict is None:
            if (seconds := self._deadline - time.monotonic()) <= 0:
                return Verdict(None, proven=False)
            engine = self._loaded_engine()
            # Building the model does not count.
            self._deadline = time.monotonic() + seconds
            verdict = engine.solve(*question, seconds)
        if verdict.values is None:
            return verdict
        values = np.where(columns.integer, np.rint(verdict.values), verdict.values * columns.unit)
        return Verdict(np.minimum(np.maximum(values, lower), upper), verdict.proven)

    def _loaded_engine(self) -> Engine:
        if not self._added:
            return self._model.engine
        self._engine = self._engine or self._model.load()
        for rows in self._added[self._loaded :]:
            self._engine.add(rows)
        self._loaded = len(self._added)
        return self._engine

    def _first_broken(self, values: Floats) -> tuple[Constraints, int] | None:
        for rows in self._checked:
            if len(broken := rows.broken(values)):
                return rows, int(broken[0])
        return None

    def _mend(self, values: Floats, costs: Floats, rows: Constraints, index: int) -> Floats | None:
        """Deal with values that the solver's tolerance let through: correct them, or cut them off and return None."""
        if cut := rows.cover_cut(index, values):
            self.add([cut])
            return None
        # The fault may lie with the auxiliary columns alone, so settle those again with the binary ones held.
        columns = self._model.columns
        held = np.where(columns.binary, values, columns.lower), np.where(columns.binary, values, columns.upper)
        again = self._solve(costs * ~columns.binary, *held)
        if again.values is None:
            if again.proven:
                self.add([no_good(np.flatnonzero(columns.binary), values)])
            return None
        if self._first_broken(again.values):
            raise _too_coarse()
        return again.values

    def _add_lazy_cuts(self, values: Floats) -> bool:
        if self._model.cuts is None or not (cuts := cuts_against(self._model.cuts, values)):
            return False
        rows = Constraints.of_cuts(cuts, self._model.columns)
        if not len(rows.broken(values)):
            raise InputError(
                "The formulation's cuts function returned only cuts that the solution already meets, so solving would "
                "never end. Return cuts that it breaks, or none if it is an action."
            )
        self.lazy_cuts += cuts
        self.require(rows)
        return True


def _too_coarse() -> BackendError:
    return BackendError(
        "The solver keeps giving answers that break a constraint by less than it can tell, because that constraint's "
        'coefficients span too many digits. Round or rescale them, or use backend="ortools", which works to 12 digits '
        "where all columns are integers."
    )

"""Exact answers from a MILP solver that works to tolerances: solve, check the answer, cut it off if it is wrong."""

import math
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.milp.constraints import Columns, Constraints
from cpmkit.core.milp.formulation import Cut, Formulation

# Solvers in floating point lose near ties unless the costs are large beside their absolute tolerances.
FLOAT_COST_BITS = 20
FLOAT_LARGEST_COEFFICIENT = 1e6
_MOST_NEAR_MISSES = 100


@dataclass(frozen=True, eq=False)
class Answer:
    """The values of all columns, if any were found, and whether the solver proved them optimal or that none exist."""

    values: Floats | None
    proven: bool


class Engine(ABC):
    """One solver's model of some columns and rows. A solve leaves nothing behind that could sway the next."""

    @abstractmethod
    def add(self, rows: Constraints) -> None:
        """Add rows for good."""

    @abstractmethod
    def solve(self, costs: Floats, lower: Floats, upper: Floats, seconds: float) -> Answer:
        """Minimise within these column bounds. `costs` has any scale, and `seconds` may be infinite."""


def extremes(values: Floats) -> tuple[float, float]:
    """Return the least value and the greatest, in a third of the time that `min` and `max` take on a short array."""
    return values.item(values.argmin()), values.item(values.argmax())


def scaled(costs: Floats, bits: int) -> Floats:
    """Multiply by the power of two, which keeps ties, that brings the largest magnitude just under `2 ** bits`."""
    least, greatest = extremes(costs)
    shift = bits - math.frexp(max(greatest, -least))[1]
    return costs * 2.0**shift if shift < sys.float_info.max_exp else np.ldexp(costs, shift)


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


class Program:
    """A formulation, loaded into a solver once and shared by all searches.

    Args:
        formulation: The constraints. Later changes to it are not seen.
        new_engine: Makes a model without rows.
        largest: The largest whole coefficient that this solver handles reliably.
    """

    def __init__(self, formulation: Formulation, new_engine: Callable[[Columns], Engine], largest: float) -> None:
        self.dim, self.cuts, self.largest = formulation.dim, formulation.cuts, largest
        self.rows = Constraints.of(formulation)
        self.columns = self.rows.columns
        self._new_engine = new_engine
        self._loaded = None if (self.columns.lower > self.columns.upper).any() else self.rows.for_solver(largest)
        self.engine = self.load()

    def load(self) -> Engine | None:
        """Return a new model of the constraints, or None if they plainly cannot be met."""
        if self._loaded is None:
            return None
        engine = self._new_engine(self.columns)
        engine.add(self._loaded)
        return engine


class Search:
    """The solves behind one question. Its cuts end with it, so that no answer depends on earlier questions.

    Attributes:
        lazy_cuts: Those of the formulation's lazy cuts that were needed.
    """

    def __init__(self, program: Program, time_limit: float = math.inf) -> None:
        self.lazy_cuts: list[Cut] = []
        self._program, self._engine, self._time_limit = program, program.engine, time_limit
        self._lazy_rows: list[Constraints] = []
        self.restart_clock()

    def restart_clock(self) -> None:
        """Allow the whole time limit again."""
        self._deadline: float | None = None

    def add(self, cuts: list[Cut]) -> None:
        """Hold every later answer to these cuts."""
        rows = Constraints.of_cuts(cuts, self._program.columns).for_solver(self._program.largest)
        if self._engine is self._program.engine:
            self._engine = self._program.load()
        if rows is None or self._engine is None:
            self._engine = None
        else:
            self._engine.add(rows)

    def find(self, weights: Floats, include: Indices, exclude: Indices) -> Answer:
        """Return values that meet every constraint at least cost. Without values and unproven, time ran out."""
        program = self._program
        costs = np.zeros(len(program.columns.lower))
        costs[: program.dim] = weights
        lower, upper = program.columns.lower.copy(), program.columns.upper.copy()
        lower[include], upper[exclude] = 1, 0
        near_misses = 0
        while True:
            answer = self._solve(costs, lower, upper)
            if answer.values is None:
                return answer
            values = answer.values
            if miss := self._first_broken(values):
                near_misses += 1
                if not answer.proven:
                    return Answer(None, proven=False)
                if near_misses > _MOST_NEAR_MISSES:
                    raise _too_coarse()
                if (mended := self._mend(values, *miss)) is None:
                    continue
                values = mended
            if not self._add_lazy_cuts(values):
                return Answer(values, answer.proven)

    def _solve(self, costs: Floats, lower: Floats, upper: Floats) -> Answer:
        if self._engine is None:
            return Answer(None, proven=True)
        now = time.monotonic()
        seconds = self._time_limit if self._deadline is None else self._deadline - now
        self._deadline = now + seconds
        if seconds <= 0:
            return Answer(None, proven=False)
        columns = self._program.columns
        answer = self._engine.solve(costs, lower / columns.unit, upper / columns.unit, seconds)
        if answer.values is None:
            return answer
        values = np.where(columns.integer, np.rint(answer.values), answer.values * columns.unit)
        return Answer(np.minimum(np.maximum(values, lower), upper), answer.proven)

    def _first_broken(self, values: Floats) -> tuple[Constraints, int] | None:
        for rows in (self._program.rows, *self._lazy_rows):
            if len(broken := rows.broken(values)):
                return rows, int(broken[0])
        return None

    def _mend(self, values: Floats, rows: Constraints, index: int) -> Floats | None:
        """Deal with values that the solver's tolerance let through: correct them, or cut them off and return None."""
        if cut := rows.cover_cut(index, values):
            self.add([cut])
            return None
        # The fault may lie with the auxiliary columns alone, so settle those again with the binary ones held.
        columns = self._program.columns
        held = np.where(columns.binary, values, columns.lower), np.where(columns.binary, values, columns.upper)
        again = self._solve(np.zeros(len(values)), *held)
        if again.values is None:
            if again.proven:
                self.add([no_good(np.flatnonzero(columns.binary), values)])
            return None
        if self._first_broken(again.values):
            raise _too_coarse()
        return again.values

    def _add_lazy_cuts(self, values: Floats) -> bool:
        if self._program.cuts is None or not (cuts := cuts_against(self._program.cuts, values)):
            return False
        rows = Constraints.of_cuts(cuts, self._program.columns)
        if not len(rows.broken(values)):
            raise InputError(
                "The formulation's cuts function returned only cuts that the solution already meets, so solving would "
                "never end. Return cuts that it breaks, or none if it is an action."
            )
        self._lazy_rows.append(rows)
        self.lazy_cuts += cuts
        self.add(cuts)
        return True


def _too_coarse() -> BackendError:
    return BackendError(
        "The solver keeps giving answers that break a constraint by less than it can tell, because that constraint's "
        'coefficients span too many digits. Round or rescale them, or use backend="ortools", which works to 12 digits '
        "where all columns are integers."
    )

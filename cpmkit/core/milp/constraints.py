"""Linear constraints in two forms: as stated, to judge an answer, and in whole numbers, for a solver to read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.sums import Limit

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ROUNDING = 1e-12
# What MILP solvers allow a continuous column, with room for their own rounding.
_CONTINUOUS_TOLERANCE = 2e-6
# Whole numbers up to here add without error in floats.
_LARGEST_TOTAL = 1e15
_FLOAT_ERROR = 1e-15
# An integer column that may reach this far is restated like a continuous one, since its totals cannot be kept exact.
_FAR = 1e9
_MOST_STEPS = 24
_SMALL_REMAINDER = 1e-2


def rounding_slack(magnitude: Any) -> Any:
    """Return how far a sum of terms of this total magnitude may pass a bound.

    It lets 0.1 + 0.2 fit into 0.3, and is never a whole unit, so that whole numbers are compared exactly.
    """
    return np.minimum(_ROUNDING * magnitude, 0.25)


def _slack_of_any_total(magnitude: Any) -> Any:
    """Add to `rounding_slack` the error of computing a restated row, which must not lose any solution."""
    return rounding_slack(magnitude) + _FLOAT_ERROR * magnitude


@dataclass(frozen=True, eq=False)
class Columns:
    """The bounds and kinds of a formulation's columns."""

    lower: Floats
    upper: Floats
    integer: Mask

    @classmethod
    def of(cls, formulation: Formulation) -> Columns:
        """Read them from a formulation, with whole bounds for integer columns."""
        lower, upper, integer = formulation.column_lower, formulation.column_upper, formulation.integer
        return cls(np.where(integer, np.ceil(lower), lower), np.where(integer, np.floor(upper), upper), integer)

    @cached_property
    def binary(self) -> Mask:
        """Which columns can only be 0 or 1."""
        return self.integer & (self.lower >= 0) & (self.upper <= 1)

    @cached_property
    def reach(self) -> Floats:
        """The largest magnitude that each column can take."""
        return np.maximum(np.abs(self.lower), np.abs(self.upper))

    @cached_property
    def countable(self) -> Mask:
        """Which columns are integers with bounds near enough for exact arithmetic."""
        return self.integer & (self.reach < _FAR)

    @cached_property
    def unit(self) -> Floats:
        """The unit in which a solver sees each column: 1, or less for one that would vanish in its tolerance."""
        return np.where(self.reach > 0, np.minimum(self.reach, 1), 1)


class Constraints:
    """The rows `lower <= matrix @ x <= upper`."""

    def __init__(self, matrix: csr_array[np.float64], lower: Floats, upper: Floats, columns: Columns) -> None:
        self.matrix, self.lower, self.upper, self.columns = matrix, lower, upper, columns

    @classmethod
    def of(cls, formulation: Formulation) -> Constraints:
        """Read the rows that a formulation has now."""
        return cls(formulation.matrix, formulation.lower, formulation.upper, Columns.of(formulation))

    @classmethod
    def of_cuts(cls, cuts: Sequence[Cut], columns: Columns) -> Constraints:
        """Check some cuts, and make one row of each."""
        rows = Formulation(len(columns.integer))
        for cut in cuts:
            rows.add_cut(cut)
        return cls(rows.matrix, rows.lower, rows.upper, columns)

    @classmethod
    def of_limits(cls, limits: Sequence[Limit], columns: Columns, costs: Floats, constant: float) -> Constraints:
        """Make one block of rows from limits on sums over the elements, given the known objective's terms."""
        rows = Formulation(width := len(columns.integer))
        for limit in limits:
            if limit.objective is None:
                rows.add_rows(limit.rows.matrix(width), upper=limit.most)
            else:
                rows.add_rows(limit.rows.matrix(width).toarray() + costs, upper=limit.most - constant)
        return cls(rows.matrix, rows.lower, rows.upper, columns)

    def __len__(self) -> int:
        return len(self.lower)

    def row(self, index: int) -> tuple[Indices, Floats]:
        """Return one row's columns and coefficients."""
        entries = slice(self.matrix.indptr[index], self.matrix.indptr[index + 1])
        return self.matrix.indices[entries].astype(np.int64), self.matrix.data[entries]

    @cached_property
    def transposed(self) -> Any:
        """The matrix with a row for each column."""
        return self.matrix.T

    def normalised(self) -> Constraints:
        """Return the same rows, with those of whole numbers divided by the power of two that brings them under 2."""
        from scipy.sparse import csr_array

        largest = np.where(self._continuous_unit > 0, 1, self._row_maxima(np.abs(self.matrix.data)))
        scale = np.ldexp(1.0, 1 - np.frexp(largest)[1])
        parts = self.matrix.data * scale[self._entry_rows], self.matrix.indices, self.matrix.indptr
        return Constraints(
            csr_array(parts, shape=self.matrix.shape), self.lower * scale, self.upper * scale, self.columns
        )

    def broken(self, values: Floats) -> Indices:
        """Return the rows that these values, whole in the integer columns, break by more than rounding."""
        totals = self.matrix @ values
        excess = np.maximum(self.lower - totals, totals - self.upper)
        if not np.count_nonzero(excess > 0):
            return NO_INDICES
        magnitude, unit = abs(self.matrix) @ np.abs(values), self._continuous_unit
        slack = np.where(unit > 0, _CONTINUOUS_TOLERANCE * np.maximum(unit, magnitude), rounding_slack(magnitude))
        return np.flatnonzero(excess > slack)

    def cover_cut(self, index: int, values: Floats) -> Cut | None:
        """Say, with coefficients of ±1, why `values` break this row. None unless its columns are all binary."""
        columns, coefficients = self.row(index)
        if not self.columns.binary[columns].all():
            return None
        chosen, bound = values[columns], self.upper[index]
        if coefficients @ chosen < self.lower[index]:
            coefficients, bound = -coefficients, -self.lower[index]
        # A column raises the total by being 1 if its sign is +1, else by being 0.
        signs, sizes = np.where(coefficients > 0, 1.0, -1.0), np.abs(coefficients)
        raising = np.flatnonzero((chosen > 0) == (signs > 0))
        raising = raising[np.argsort(sizes[raising], kind="stable")]
        excess = coefficients @ chosen - bound - _slack_of_any_total(sizes.sum())
        # These alone pass the bound, and so do as many from among them and any larger ones.
        cover = raising[np.cumsum(sizes[raising]) >= excess]
        larger = np.flatnonzero(sizes >= sizes[cover].max()) if len(cover) and excess > 0 else cover
        members = np.union1d(cover, larger)
        return Cut(columns[members], signs[members], upper=len(cover) - 1 - int(np.count_nonzero(signs[members] < 0)))

    def for_solver(self, largest: float) -> Constraints | None:
        """Return rows that allow all that these do and barely more, or None if one of them can never hold.

        Solvers work to absolute tolerances, or in integers. So a row over integer columns gets whole coefficients of
        at most `largest`, and bounds that are widened by what rounding took. Rows that always hold are left out,
        and each column is counted in its `unit`.
        """
        from scipy.sparse import vstack

        if not (cuts := list(self._magnified())):
            return self.in_whole_numbers(largest)
        more = Constraints.of_cuts(cuts, self.columns)
        bounds = np.concatenate([self.lower, more.lower]), np.concatenate([self.upper, more.upper])
        matrix: Any = vstack([self.matrix, more.matrix], format="csr")
        return Constraints(matrix, *bounds, self.columns).in_whole_numbers(largest)

    def _magnified(self) -> Iterator[Cut]:
        """Restate the rows whose coefficients lie close to multiples of one step, as 1e9 + 3 and 2 do.

        The steps are counted in one row and the remainders in another, so that neither hides in a tolerance.
        """
        data, binary = self.matrix.data, self.columns.binary[self.matrix.indices]
        awkward = self._row_sums((data != np.round(data)) | (np.abs(data) > 1 / _SMALL_REMAINDER)) > 0
        for index in np.flatnonzero(awkward & (self._row_sums(~binary) == 0)).tolist():
            columns, coefficients = self.row(index)
            slack = _slack_of_any_total(np.abs(coefficients).sum())
            steps = np.abs(coefficients).max() / np.arange(1, _MOST_STEPS + 1)[:, None]
            remainders = np.abs(coefficients - steps * np.round(coefficients / steps)).sum(axis=1, keepdims=True)
            best = (remainders / steps).argmin()
            if not slack < remainders[best, 0] < _SMALL_REMAINDER * (step := steps[best, 0]):
                continue
            for sign, bound in ((1, self.upper[index] + slack), (-1, slack - self.lower[index])):
                if np.isfinite(bound):
                    multiples = np.round(sign * coefficients / step)
                    rest = sign * coefficients - step * multiples
                    level = np.floor((bound - np.minimum(rest, 0).sum()) / step)
                    spare = bound - step * level
                    # One step fewer than `level` leaves room for all remainders.
                    small_step = max(np.maximum(rest, 0).sum() - spare, 0)
                    yield Cut(columns, multiples, upper=level)
                    yield Cut(columns, rest + small_step * multiples, upper=spare + small_step * level)

    def in_whole_numbers(self, largest: float) -> Constraints | None:
        """Do what `for_solver` does, row by row."""
        from scipy.sparse import csr_array

        rows, at, sizes = self._entry_rows, self.matrix.indices, np.abs(self.matrix.data)
        unit, magnitude = self._continuous_unit, self._row_sums(sizes * np.clip(self.columns.reach[at], 1, _FAR))
        whole = unit == 0
        with np.errstate(divide="ignore", over="ignore"):
            room = np.minimum(largest / self._row_maxima(sizes), _LARGEST_TOTAL / magnitude)
            # A power of ten, so that decimals as people write them come out exact.
            scale = np.where(whole, 10 ** np.floor(np.minimum(np.log10(room), 300)), 1 / unit)
            lower, upper = self.lower * scale, self.upper * scale
        scaled = self.matrix.data * scale[rows]
        data = np.where(whole[rows], np.round(scaled), scaled)
        lost_low, lost_high = self._row_ranges(data - scaled)
        slack = scale * _slack_of_any_total(magnitude)
        divisor = np.zeros(len(self), dtype=np.int64)
        np.gcd.at(divisor, rows[whole[rows]], data[whole[rows]].astype(np.int64))
        divisor[divisor == 0] = 1
        data /= divisor[rows]
        lower = np.where(whole, np.ceil((lower + lost_low - slack) / divisor), lower)
        upper = np.where(whole, np.floor((upper + lost_high + slack) / divisor), upper)

        least, most = self._row_ranges(data)
        margin = np.where(whole, 0, _CONTINUOUS_TOLERANCE)
        if ((lower > upper) | (lower > most + margin) | (upper < least - margin)).any():
            return None
        equal = lower == upper
        lower[(lower <= least) & ~equal], upper[(upper >= most) & ~equal] = -np.inf, np.inf
        binding = np.flatnonzero((lower > least) | (upper < most))
        matrix = csr_array((data * self.columns.unit[at], at, self.matrix.indptr), shape=self.matrix.shape)[binding]
        matrix.eliminate_zeros()
        return Constraints(matrix, lower[binding], upper[binding], self.columns)

    @cached_property
    def _entry_rows(self) -> Indices:
        return np.repeat(np.arange(len(self)), np.diff(self.matrix.indptr))

    @cached_property
    def _continuous_unit(self) -> Floats:
        """For each row, how much a step of a continuous column moves it, as near to 1 as any does: 0 if it has none."""
        steps = np.abs(self.matrix.data) * np.where(self.columns.countable, 0, self.columns.unit)[self.matrix.indices]
        least = np.full(len(self), np.inf)
        np.minimum.at(least, self._entry_rows[steps > 0], steps[steps > 0])
        return np.asarray(np.minimum(np.maximum(least, 1), self._row_maxima(steps)))

    def _row_sums(self, entries: Floats | Mask) -> Floats:
        return np.bincount(self._entry_rows, entries, minlength=len(self)).astype(np.float64)

    def _row_maxima(self, entries: Floats) -> Floats:
        maxima = np.zeros(len(self))
        np.maximum.at(maxima, self._entry_rows, entries)
        return maxima

    def _row_ranges(self, entries: Floats) -> tuple[Floats, Floats]:
        """Return the least and the most that each row could total, if these were its coefficients."""
        at = self.matrix.indices
        ends = [entries * np.where(entries == 0, 0, bound[at]) for bound in (self.columns.lower, self.columns.upper)]
        return self._row_sums(np.minimum(*ends)), self._row_sums(np.maximum(*ends))

"""Turns contexts into rows of numbers. Columns are added as new fields and categories come."""

from typing import Any

import numpy as np

from cpmkit.beliefs.records import COLUMN, SUMMARY, Records, RowArrays
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.context import Context
from cpmkit.core.errors import InputError
from cpmkit.core.limits import MAX_CONTEXT_COLUMNS, MAX_DENSE_CELLS, check_size
from cpmkit.core.state import Format, Stateful

# So many categories of a field get a column at once. Later ones must first come again, and the more often the more
# columns there are. Until then they count as average, so the rare ones are pooled.
_FREE_CATEGORIES, _MOST_CATEGORIES, _MOST_WAITING = 50, 200, 2000
# With fewer contexts than this, none can be told to be wild.
_ENOUGH = 20
# The families of columns whose responses share a variance. Each categorical field has one of its own after these.
FIXED, NUMBERS = 0, 1


class ContextColumns(Stateful):
    """Column 0 is always 1. A number is measured from its first value, beside a column that says it was given.

    Numbers that have always come together share that column. With it, the standardised value of a missing number is
    exactly 0, whatever their mean turns out to be. A category has a column of its own, taken from some in reserve.

    Args:
        dim: The number of elements.
        pools: Whether rare categories count as average. If not, too many are refused.

    Attributes:
        family: For each column.
        given: For each number's column, the one that says whether it was given. For the others, 0.
    """

    _format = Format(
        "context columns",
        {
            "family": "family",
            "given": "given",
            "origin": "_origin",
            "vector": "_vector",
            "numbers": "_numbers",
            "categories": "_categories",
            "reserve": "_reserve",
            "waiting": "_waiting",
        },
        lambda state: state | {"waiting": {}},
    )
    _keeps_shapes = False

    def __init__(self, dim: int, *, pools: bool = True) -> None:
        self.family, self.given, self._origin = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64), np.zeros(1)
        self._vector, self._most = 0, int((MAX_DENSE_CELLS / dim) ** 0.5)
        if pools:
            self._most = min(self._most, MAX_CONTEXT_COLUMNS + 2)
        self._dim, self._pools = dim, pools
        self._numbers: dict[str, int] = {}
        self._categories: dict[str, dict[str, int]] = {}
        self._reserve: dict[str, list[int]] = {}
        self._waiting: dict[str, dict[str, int]] = {}

    def __len__(self) -> int:
        return len(self.family)

    def fields(self) -> dict[str, list[str] | None]:
        """Return each field's categories so far, or None for a number."""
        categories = {name: [*known, *self._waiting.get(name, ())] for name, known in self._categories.items()}
        return {**categories, **dict.fromkeys(self._numbers)}

    def encode(self, context: Context | None) -> tuple[Floats, bool]:
        """Return the context's row, and whether the columns cover it. What they do not cover counts as average."""
        if isinstance(context, np.ndarray) and len(context) == self._vector:
            row = np.empty(len(self.family))
            row[0], row[1], row[2:] = 1.0, 1.0, context
            row -= self._origin
            return row, True
        row, numbers, covered = np.zeros(len(self.family)), 0, True
        row[0] = 1.0
        if not isinstance(context, dict):
            return row, context is None
        for name, value in context.items():
            column = self._categories.get(name, {}).get(value) if isinstance(value, str) else self._numbers.get(name)
            if column is None:
                covered = False
            elif isinstance(value, str):
                row[column] = 1.0
            else:
                row[column], row[self.given[column]], numbers = value - self._origin[column], 1.0, numbers + 1
        whole = numbers in (0, len(self._numbers)) or row[self.given[self.family == NUMBERS]].sum() == numbers
        return row, covered and bool(whole)

    def check(self, context: Context) -> None:
        """Refuse a context that does not fit the earlier ones, or has too many numbers."""
        if isinstance(context, np.ndarray) != bool(self._vector) and (len(self) > 1 or self._categories):
            before = f"vectors of {self._vector:,} numbers" if self._vector else "mappings"
            raise InputError(f"Earlier contexts were {before}, and this one is not. Give all in one form.")
        if isinstance(context, np.ndarray):
            if self._vector not in (0, len(context)):
                raise InputError(
                    f"context has {len(context):,} numbers, but earlier ones had {self._vector:,}. Keep their length, "
                    "or use mappings from the start, whose fields may come and go."
                )
            new = len(context) - self._vector
        else:
            for name, value in context.items():
                if name in (self._numbers if isinstance(value, str) else self._categories):
                    was, cure = ("a number", "a number") if isinstance(value, str) else ("a category", "a string")
                    raise InputError(
                        f"context[{name!r}] was {was} before, and is now {value!r:.40}. Give {cure}, or None."
                    )
            new = sum(
                not (self._pools or value in self._categories.get(name, ()))
                if isinstance(value, str)
                else name not in self._numbers
                for name, value in context.items()
            )
        if new:
            what = "numbers and categories in the contexts" + f" of {self._dim:,} elements" * self._pools
            check_size(len(self) + new - 1, max(self._most - 2, 0), what, "Keep the most useful ones.")

    def admit(self, context: Context) -> Indices:
        """Add columns for a context that `check` has passed. Return for each the earlier one that it equals, or -1."""
        source = list(range(len(self)))

        def append(family: int, given: int = 0, origin: float = 0.0, like: int = -1) -> int:
            self.family, self.given = np.append(self.family, family), np.append(self.given, given)
            self._origin = np.append(self._origin, origin)
            source.append(like)
            return len(source) - 1

        fields: dict[Any, Any] = dict(enumerate(context.tolist())) if isinstance(context, np.ndarray) else context
        for shared in sorted({self.given[column] for name, column in self._numbers.items() if name in fields}):
            if left := [at for name, at in self._numbers.items() if self.given[at] == shared and name not in fields]:
                column = append(FIXED, like=shared)
                self.given[left] = column
        given = 0
        for name, value in fields.items():
            if not isinstance(value, str):
                if name not in self._numbers:
                    given = given or append(FIXED)
                    self._numbers[name] = append(NUMBERS, given, value)
            elif value not in (known := self._categories.setdefault(name, {})) and self._has_earned(name, value):
                if not (reserve := self._reserve.setdefault(name, [])):
                    # More columns mean a new fit, so they come a few at a time.
                    room = min(1 + len(known) // 4, _MOST_CATEGORIES - len(known), self._most - len(self))
                    room = room if self._pools else 1
                    reserve += [append(NUMBERS + 1 + list(self._categories).index(name)) for _ in range(room)]
                if reserve:
                    known[value] = reserve.pop(0)
        if isinstance(context, np.ndarray):
            self._vector, self._numbers = len(context), {}
        return np.array(source)

    def families(self) -> list[tuple[str, int]]:
        """Return for each column the name of those whose responses share a variance, and how many act at once."""
        names, numbers = ["given", "numbers", *(f"field {name}" for name in self._categories)], self.family == NUMBERS
        return [(names[each], int(numbers.sum()) if each == NUMBERS else 1) for each in self.family.tolist()]

    def standardised(self, log: RowArrays, dim: int) -> Records:
        """Return the columns, with each number measured in its own standard deviations among these rows."""
        columns = np.zeros(len(self), COLUMN)
        columns["given"], columns["scale"], columns["category"] = (
            self.given,
            self.family > NUMBERS,
            self.family > NUMBERS,
        )
        columns["scale"][0] = 1.0
        if not len(numbers := np.flatnonzero(self.family == NUMBERS)) or not len(log.rows):
            return columns
        owners = np.repeat(np.arange(len(log.rows)), np.diff(log.starts))[log.units < dim]
        raw, given = (log.loads[log.units < dim][:, each] for each in (numbers, self.given[numbers]))
        recent = log.rows["kind"][owners] != SUMMARY
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.where(given[recent] != 0, raw[recent] / given[recent], np.nan)
        least, most = _limits(values[(np.nan_to_num(values) != np.roll(np.nan_to_num(values), 1, axis=0)).any(axis=1)])
        weights = log.rows["precision"][owners] / log.rows["precision"].max()
        weights[recent] *= ~((most > least) & ((values < least) | (values > most))).any(axis=1)
        counts = weights @ given**2 + 1e-300
        centre = weights @ (given * raw) / counts
        variance = weights @ (raw - centre * given) ** 2 / counts
        columns["centre"][numbers], columns["least"][numbers], columns["most"][numbers] = centre, least, most
        columns["scale"][numbers] = (variance > 1e-24 * centre**2) / np.sqrt(variance + 1e-300)
        return columns

    def _has_earned(self, name: str, value: str) -> bool:
        """Count a category that has no column, and return whether it has come often enough to get one."""
        needed = 1 + len(self._categories[name]) // _FREE_CATEGORIES * 4 * self._pools
        waiting = self._waiting.setdefault(name, {})
        if (count := waiting.pop(value, 0) + 1) < needed:
            waiting[value] = count
            if len(waiting) > _MOST_WAITING:
                del waiting[next(iter(waiting))]
        return count >= needed


def _limits(values: Floats) -> tuple[Floats, Floats]:
    """Return the ends beyond which each number is wild: as far again outside as nearly all of them lie apart."""
    if len(values) < _ENOUGH:
        return np.zeros(values.shape[1]), np.zeros(values.shape[1])
    ordered, counts = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    outer, each = 1 + counts // 100, np.arange(values.shape[1])
    low, high = (np.where(counts < _ENOUGH, 0.0, ordered[place, each]) for place in (outer, counts - 1 - outer))
    return 2 * low - high, 2 * high - low

"""Turns contexts into vectors. Columns are added as new fields and categories come."""

import copy
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.context import Context
from cpmkit.core.errors import InputError
from cpmkit.core.state import Format, Stateful

MAX_CATEGORIES = 200
# The families of columns whose responses share a variance. Each categorical field has one of its own after these.
FIXED, NUMBERS = 0, 1


class Columns(Stateful):
    """Column 0 is always 1. A number is measured from its first value, beside a column that says it was given.

    Numbers that have always come together share that column. With it, the standardised value of a missing number is
    exactly 0, whatever their mean turns out to be. A category has a column of its own, taken from some in reserve.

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
        },
    )

    def __init__(self) -> None:
        self.family, self.given, self._origin = np.zeros(1, dtype=np.int64), np.zeros(1, dtype=np.int64), np.zeros(1)
        self._vector = 0
        self._numbers: dict[str, int] = {}
        self._categories: dict[str, dict[str, int]] = {}
        self._reserve: dict[str, list[int]] = {}

    def __len__(self) -> int:
        return len(self.family)

    def encode(self, context: Context) -> Floats | None:
        """Return the context's vector, or None if the columns must first be `widened` for it."""
        if isinstance(context, np.ndarray):
            if len(context) != self._vector:
                return None
            vector = np.empty(len(self.family))
            vector[0], vector[1], vector[2:] = 1.0, 1.0, context
            vector -= self._origin
            return vector
        vector, numbers = np.zeros(len(self.family)), 0
        vector[0] = 1.0
        for name, value in context.items():
            column = self._categories.get(name, {}).get(value) if isinstance(value, str) else self._numbers.get(name)
            if column is None:
                return None
            if isinstance(value, str):
                vector[column] = 1.0
            else:
                vector[column], vector[self.given[column]], numbers = value - self._origin[column], 1.0, numbers + 1
        whole = numbers in (0, len(self._numbers)) or vector[self.given[self.family == NUMBERS]].sum() == numbers
        return vector if whole else None

    def widened(self, context: Context) -> tuple[Self, Indices]:
        """Return columns that cover this context too, and for each the present one that it equals so far, or -1."""
        self._check(context)
        new, source = copy.deepcopy(self), list(range(len(self)))

        def append(family: int, given: int = 0, origin: float = 0.0, like: int = -1) -> int:
            new.family, new.given = np.append(new.family, family), np.append(new.given, given)
            new._origin = np.append(new._origin, origin)
            source.append(like)
            return len(source) - 1

        fields: dict[Any, Any] = dict(enumerate(context.tolist())) if isinstance(context, np.ndarray) else context
        present = {self.given[column] for name, column in self._numbers.items() if name in fields}
        for shared in sorted(present):
            if left := [at for name, at in self._numbers.items() if self.given[at] == shared and name not in fields]:
                column = append(FIXED, like=shared)
                new.given[left] = column
        given = 0
        for name, value in fields.items():
            if not isinstance(value, str):
                if name not in self._numbers:
                    given = given or append(FIXED)
                    new._numbers[name] = append(NUMBERS, given, value)
            elif value not in (known := new._categories.setdefault(name, {})):
                if not (reserve := new._reserve.setdefault(name, [])):
                    # More columns mean a new fit, so they come a few at a time.
                    family = NUMBERS + 1 + list(new._categories).index(name)
                    reserve += [append(family) for _ in range(min(1 + len(known) // 4, MAX_CATEGORIES - len(known)))]
                known[value] = reserve.pop(0)
        if isinstance(context, np.ndarray):
            new._vector, new._numbers = len(context), {}
        return new, np.array(source)

    def _check(self, context: Context) -> None:
        if isinstance(context, np.ndarray) != bool(self._vector) and len(self) > 1:
            before = f"vectors of {self._vector:,} numbers" if self._vector else "mappings"
            raise InputError(f"Earlier contexts were {before}, and this one is not. Give all in one form.")
        if isinstance(context, np.ndarray):
            if self._vector:
                raise InputError(
                    f"context has {len(context):,} numbers, but earlier ones had {self._vector:,}. Keep their length, "
                    "or use mappings from the start, whose fields may come and go."
                )
            return
        for name, value in context.items():
            if name in (self._numbers if isinstance(value, str) else self._categories):
                was, cure = ("a number", "a number") if isinstance(value, str) else ("a category", "a string")
                raise InputError(f"context[{name!r}] was {was} before, and is now {value!r:.40}. Give {cure}, or None.")
            if len(known := self._categories.get(name, {})) >= MAX_CATEGORIES and value not in known:
                raise InputError(
                    f"context[{name!r}] has brought more than the limit of {MAX_CATEGORIES} categories, and so few "
                    'rounds each teach little. Map the rare ones to "other", or describe them by a few numbers.'
                )

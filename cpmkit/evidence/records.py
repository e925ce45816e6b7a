"""How a log is kept: in flat columns, with each distinct context, situation and table of chances stored once."""

from __future__ import annotations

from array import array
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.context import Context
from cpmkit.core.limits import check_size
from cpmkit.core.situation import USUAL, Situation

MAX_LOGGED_CHANCES = 250_000_000
# Weights are raised to the fourth power, and chances are often sums of floats, some in single precision.
LEAST_CHANCE, MOST_CHANCE = 1e-30, 1 + 1e-6
_COLUMNS = {
    "q": ("elements", "lengths", "round_of_row", "context_of", "situation_of", "table_of", "unanswered"),
    "d": ("values", "counts", "chances"),
}


class Store:
    """The growing side of a log. It trusts its input."""

    def __init__(self) -> None:
        self.columns: dict[str, Any] = {name: array(kind) for kind, names in _COLUMNS.items() for name in names}
        self.contexts: dict[Hashable, int] = {None: 0}
        self.situations, self._situation_places = [USUAL], dict[Hashable, int]()
        self.tables, self._last_table = array("f"), b""

    def __len__(self) -> int:
        return len(self.columns["context_of"])

    def extend(self, **columns: Any) -> None:
        """Append to the columns, from lists, or from arrays of the column's own type."""
        for name, entries in columns.items():
            data = (array(self.columns[name].typecode, entries) if type(entries) is list else entries).tobytes()
            try:
                self.columns[name].frombytes(data)
            except BufferError:
                # Someone still reads the column, so it cannot grow in place.
                self.columns[name] = self.columns[name][:]
                self.columns[name].frombytes(data)

    def place_context(self, context: Context | None) -> int:
        """Return the context's number. No context has 0."""
        if context is None:
            return 0
        key = tuple(sorted(context.items())) if isinstance(context, dict) else context.tobytes()
        return self.contexts.setdefault(key, len(self.contexts))

    def place_situation(self, situation: Situation) -> int:
        """Return the number of the situation, its context aside. The usual one has 0."""
        if not situation.restricts and situation.costs is situation.volumes is None:
            return 0
        problem = id(situation.variant.problem) if situation.variant else 0
        numbers = (b"" if each is None else each.tobytes() for each in (situation.costs, situation.volumes))
        key = situation.exclude.tobytes(), situation.include.tobytes(), problem, *numbers
        if (place := self._situation_places.setdefault(key, len(self.situations))) == len(self.situations):
            self.situations.append(situation.remembered()._replace(context=None))
        return place

    def place_table(self, chances: Floats | None) -> int:
        """Return the number of a round's chances for all elements, or -1 for none."""
        if chances is None:
            return -1
        if (table := chances.astype(np.float32).tobytes()) != self._last_table:
            cure = "Give chances by label, for the seen elements only."
            check_size(len(self.tables) + len(chances), MAX_LOGGED_CHANCES, "logged chances", cure)
            self.tables.frombytes(table)
            self._last_table = table
        return len(self.tables) // len(chances) - 1

    def read(self, dim: int) -> Records:
        """Return the log as it is now, without copying it. Do not write to its arrays."""
        columns = {name: np.asarray(column) for name, column in self.columns.items()}
        return Records(dim=dim, contexts=list(self.contexts), situations=list(self.situations), store=self, **columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class Records:
    """A log in arrays. A row is one value: that of a single element, or a sum. Rows are in the order of their rounds.

    Attributes:
        elements: Those of each row, one row after another.
        lengths: How many each row has.
        chances: For each row of a single element, its chance of being seen. Else, or if not known, NaN.
        context_of: Each round's place in `contexts`. `situation_of` and `table_of` are alike.
        unanswered: The element of each single value that never came.
    """

    dim: int
    elements: Indices
    lengths: Indices
    round_of_row: Indices
    values: Floats
    counts: Floats
    chances: Floats
    context_of: Indices
    situation_of: Indices
    table_of: Indices
    unanswered: Indices
    contexts: list[Any]
    situations: list[Situation]
    store: Store

    @property
    def rounds(self) -> int:
        """How many there are."""
        return len(self.context_of)

    @property
    def has_sums(self) -> bool:
        """Whether some row has several elements."""
        return len(self.elements) > len(self.lengths)

    @property
    def has_contexts(self) -> bool:
        """Whether the rounds differ in their contexts."""
        return bool(np.ptp(self.context_of))

    @cached_property
    def seen(self) -> Mask:
        """The elements that are in some row."""
        return np.bincount(self.elements, minlength=self.dim) > 0

    @cached_property
    def matrix(self) -> Any:
        """A sparse row of 0 and 1 for each value."""
        from scipy.sparse import csr_array

        starts = np.concatenate([[0], np.cumsum(self.lengths)])
        return csr_array((np.ones(len(self.elements)), self.elements, starts), shape=(len(self.lengths), self.dim))

    def context(self, place: int) -> Context | None:
        """Return a new copy of one of the distinct contexts."""
        key = self.contexts[place]
        return None if key is None else dict(key) if isinstance(key, tuple) else np.frombuffer(key).copy()

    def tabled_chances(self, rounds: Indices, elements: Indices) -> Floats:
        """Return these elements' chances in these rounds, from the tables. NaN where none was given."""
        tables = self.table_of[rounds]
        found, known = np.full(len(rounds), np.nan), tables >= 0
        found[known] = np.frombuffer(self.store.tables, np.float32)[tables[known] * self.dim + elements[known]]
        return found

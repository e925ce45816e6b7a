"""The one store of evidence: recent values as they came, and a summary of all earlier ones."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from cpmkit.beliefs import records
from cpmkit.beliefs.assumptions import Assumptions
from cpmkit.beliefs.compression import compressed, joined, selected, summary_rows
from cpmkit.beliefs.records import (
    DATED,
    JUMP,
    PROVISIONAL,
    ROW,
    SUMMARY,
    TALLY,
    UNDATED,
    WATCH,
    Records,
    RowArrays,
    as_plain,
    as_records,
)
from cpmkit.beliefs.rows import ONE
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import State

# What each amendment leaves of the longest wait before it.
_LAG_KEPT = 0.99
# The log grows by at least this many loads at a time.
_SPARE_LOADS = 1024
_SAVED = "round", "kind", "value", "count", "precision", "cleaned", "weight"


@dataclass(frozen=True, kw_only=True)
class History:
    """What the summarised values showed, beside the means.

    Attributes:
        values: Their number.
        centre: With `variance`, their scale, as in `Parameters`. That is 0 if they never varied.
        noise: The noise in which the watches are measured.
        watches: The filter's, as it left them.
        jumps: The same, the oldest first.
        errors: The same.
        lasted: With `rechecked`, how surprises have turned out.
        common_error: With `common_variance`, what the cleaned values are all off by, in widths.
    """

    values: float = 0.0
    centre: float = 0.0
    variance: float = 0.0
    noise: float = 0.0
    watches: Records = field(default_factory=lambda: np.zeros(0, WATCH))
    jumps: Records = field(default_factory=lambda: np.zeros(0, JUMP))
    errors: Floats = field(default_factory=lambda: np.zeros(0))
    lasted: float = 0.0
    rechecked: float = 0.0
    common_error: float = 0.0
    common_variance: float = 0.0

    def to_state(self) -> State:
        """Return plain data."""
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"watches": as_plain(self.watches), "jumps": as_plain(self.jumps)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Undo `to_state`."""
        return replace(
            cls(**state), watches=as_records(state["watches"], WATCH), jumps=as_records(state["jumps"], JUMP)
        )


class Evidence:
    """Rows over the model's units. Those of the summary come first, and do not grow with the rounds.

    Attributes:
        tally: Each element's single values, as they were told.
        exposure: For each element, the weighted number of observations that involved it.
        size: The number of rows.
        summarised: How many of them are the summary.
        departed: The number of units for elements that have left.
        has_sums: Whether any value was of more than one element's plain outcome.
        lag: How many rounds late values have lately been amended. The zeros that wait for those are no fall.
        history: Goes with the summary.
        log: The rows, with room to spare.
    """

    def __init__(self, assumed: Assumptions) -> None:
        self._width, self._fading = assumed.width, assumed.fading
        self.tally, self.exposure = np.zeros(len(self._width), TALLY), np.zeros(len(self._width))
        self.departed, self.has_sums, self.history, self.lag = 0, False, History(), 0.0
        self.replace(RowArrays(np.zeros(0, ROW), np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros((0, 1))))

    @property
    def rows(self) -> RowArrays:
        """The rows, without the room to spare."""
        rows, starts, units, loads = self.log
        return RowArrays(
            rows[: self.size], starts[: self.size + 1], units[: starts[self.size]], loads[: starts[self.size]]
        )

    @property
    def recent_terms(self) -> int:
        """The number of terms in the rows that are not summarised."""
        return int(self.log.starts[self.size] - self.log.starts[self.summarised])

    def replace(self, rows: RowArrays) -> None:
        """Hold these rows in place of the present ones."""
        self.log, self.size, self._room = rows, len(rows.rows), 0
        self.summarised = int(np.count_nonzero(rows.rows["kind"] == SUMMARY))

    def add(
        self,
        terms: tuple[Floats, Indices, Indices],
        values: Floats,
        counts: Floats,
        rounds: Floats,
        now: float,
        context: Floats = ONE,
        kind: float = DATED,
    ) -> None:
        """Add compressed rows. One count, or one round, serves for all of them."""
        self._room -= len(terms[1])
        if self._room < 0:
            self._make_room(len(terms[1]))
        kind = PROVISIONAL if self.lag and kind == DATED else kind
        arguments = self.tally, self.exposure, self._width, *terms, values, counts, rounds, kind, context
        self.size = records.kernels().record(self.log.handle, self.size, *arguments, now, self._fading)

    def amend(
        self,
        elements: Indices,
        before: Floats,
        after: Floats,
        when: int,
        counts: Floats,
        now: int,
        nudges: RowArrays,
        *,
        single: bool,
    ) -> None:
        """Change these elements' values of one round. Those that are summarised by now get their `nudges`."""
        weight, stays = math.exp(-self._fading * max(now - when, 0)), ~np.isnan(after)
        self.lag = max(_LAG_KEPT * self.lag, now - when + 1.0)
        self.exposure[elements] = np.maximum(self.exposure[elements] - weight * counts * ~stays, 0)
        if single:
            own = self.tally[elements]
            count, new = own["count"] - weight * counts * ~stays, np.where(stays, after - own["average"], 0.0)
            old, left = before - own["average"], count > 1e-9 * own["count"]
            step = weight * counts * (new - old) / np.where(left, count, 1.0)
            squares = own["squares"] + weight * counts * (new**2 - old**2) - count * step**2
            # Values that are all alike again must not seem to differ by a rounding error.
            own["squares"] = left * squares * (squares > 1e-9 * own["squares"])
            own["average"], own["count"] = left * (own["average"] + step), left * count
            own["reports"] = left * (own["reports"] - weight * ~stays)
            self.tally[elements] = own
        log = self.rows
        places = np.flatnonzero((log.rows["round"] == when) & np.isin(log.rows["kind"], (DATED, PROVISIONAL)))
        # Rows of known elements are not kept.
        found = dict(zip(log.units[log.starts[places]].tolist(), places.tolist(), strict=True))
        gone = []
        for element, value in zip(elements.tolist(), after.tolist(), strict=True):
            if element in found and math.isnan(value):
                gone.append(found[element])
            elif element in found:
                row = log.rows[found[element]]
                row["cleaned"], row["value"] = row["cleaned"] + value - row["value"], value
        missing = np.flatnonzero(~np.isin(nudges.units[nudges.starts[:-1]], list(found)))
        if gone or len(missing):
            self.replace(joined(selected(nudges, missing), selected(log, np.delete(np.arange(self.size), gone))))

    def widen(self, source: Indices) -> None:
        """Take other columns of the contexts: each a copy of the present one in `source`, or new for -1."""
        rows = self.rows
        self.replace(replace(rows, loads=np.ascontiguousarray(rows.loads[:, source] * (source >= 0))))

    def fade(self, factor: float) -> None:
        """Let the tally count for less. The rows know their rounds."""
        for name in ("count", "reports", "squares"):
            self.tally[name] *= factor
        self.exposure *= factor

    def in_order(self) -> RowArrays:
        """Return a copy of the rows in the order of their rounds, whatever the order in which they came."""
        rows = self.rows
        when = np.where(rows.rows["kind"] == SUMMARY, -np.inf, rows.rows["round"])
        log = selected(rows, np.lexsort((rows.rows["kind"] != UNDATED, when)))
        if self.lag and (own := np.isin(log.rows["kind"], (DATED, PROVISIONAL))).any():
            rounds = log.rows["round"][own]
            log.rows["kind"][own] = np.where(rounds > rounds[-1] - self.lag, PROVISIONAL, DATED)
        return log

    def as_summary(self, log: RowArrays, now: float) -> RowArrays:
        """Return filtered rows as evidence on the parts that stay, with their weights of round `now`."""
        fresh = np.maximum(np.exp(-self._fading * np.maximum(now - log.rows["round"], 0)), 1e-30)
        return replace(log, rows=summary_rows(log.rows["cleaned"], log.rows["weight"] * fresh, now))

    def summarise(self, history: History, now: float) -> None:
        """Put all rows into the summary. The filter has been over them."""
        self.history = history
        self.replace(compressed(self.as_summary(self.rows, now), self._width if self._fading else None))

    def to_state(self) -> State:
        """Return plain data."""
        rows = self.rows
        return {
            "tally": as_plain(self.tally),
            "exposure": self.exposure.copy(),
            "rows": {name: rows.rows[name].copy() for name in _SAVED},
            "lengths": np.diff(rows.starts),
            "units": rows.units.copy(),
            "loads": rows.loads.copy(),
            "departed": self.departed,
            "has_sums": self.has_sums,
            "lag": self.lag,
            "history": self.history.to_state(),
        }

    def restore(self, state: State, units: int, columns: int) -> None:
        """Undo `to_state`. Compiled kernels check no bounds, so this does."""
        if (shape := np.shape(state["tally"]["count"])) != self.tally.shape:
            raise ValueError(f"the tally has shape {shape}, not {self.tally.shape}")
        self.tally[:], self.exposure[:] = as_records(state["tally"], TALLY), state["exposure"]
        self.departed, self.has_sums, self.lag = state["departed"], state["has_sums"], state["lag"]
        self.history = History.from_state(state["history"])
        rows, lengths = np.zeros(len(state["lengths"]), ROW), np.asarray(state["lengths"], np.int64)
        for name in _SAVED:
            rows[name] = state["rows"][name]
        terms, loads = np.array(state["units"], np.int64), np.array(state["loads"], np.float64)
        named = np.concatenate([terms, np.maximum(self.history.watches["unit"], 0)])
        fits = lengths.min(initial=1) > 0 and loads.shape == (lengths.sum(), columns) == (len(terms), columns)
        if not (fits and 0 <= named.min(initial=0) <= named.max(initial=0) < units + self.departed):
            raise ValueError("the rows of evidence do not fit the problem")
        self.replace(RowArrays(rows, np.append(0, np.cumsum(lengths)), terms, loads))

    def _make_room(self, terms: int) -> None:
        self._room = max(int(self.log.starts[self.size]) // 2, _SPARE_LOADS // self.log.loads.shape[1])
        self.log = RowArrays(*(_longer(each, self._room + terms) for each in self.rows))


def _longer(array: Any, more: int) -> Any:
    longer = np.zeros((len(array) + more, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer

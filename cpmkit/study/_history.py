"""A study's past as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.decision import Decision
from cpmkit.core.outcomes import Outcomes
from cpmkit.core.problem import Problem
from cpmkit.saving.packing import unpack
from cpmkit.study._ledger import EXPIRE, OBSERVE, TELL, Entry, Ledger, as_observation, rows_of
from cpmkit.study._migration import accepted_outcomes

if TYPE_CHECKING:
    import pandas as pd

_STATUS: dict[Any, str] = {None: "pending", TELL: "told", EXPIRE: "expired"}


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a study holds of one decision.

    Attributes:
        decision: The decision.
        key: The key under which it was asked for, or None.
        status: `"pending"`, `"told"` or `"expired"`.
        asked_at: When it was made.
        values: What it was told, or None.
        problem: The problem that it was made for, whose elements its `action` counts.
        outcomes: The ranges that its values must keep to.
    """

    decision: Decision
    key: str | None
    status: str
    asked_at: datetime
    values: list[float | None] | None
    problem: Problem
    outcomes: Outcomes


def record(ledger: Ledger, entry: Entry) -> Record:
    """Gather one decision's record."""
    end = None if entry.closed is None else ledger.event(entry.closed)
    return Record(
        decision=entry.decision,
        key=entry.key,
        status=_STATUS[end and end.kind],
        asked_at=datetime.fromtimestamp(entry.at, UTC),
        values=as_observation(end.payload) if end and end.kind == TELL else None,
        problem=ledger.epochs[entry.epoch].problem,
        outcomes=accepted_outcomes(ledger.epochs, entry.epoch),
    )


def decisions(ledger: Ledger, after: int) -> pd.DataFrame:
    """Return one row for each decision with an id above `after`."""
    storage = ledger.storage
    replaced = defaultdict(list)
    for step, payload in storage.replaced(skip=0):
        if isinstance(values := unpack(payload, storage.location), np.ndarray):
            replaced[step].append(as_observation(values))
    rows = []
    while page := storage.decisions(after=after, limit=256):
        for decision, _, closed, key, asked_at in map(ledger.as_entry, page):
            end = None if closed is None else ledger.event(closed)
            told_at, values = (end.at, as_observation(end.payload)) if end and end.kind == TELL else (None, None)
            status, before = _STATUS[end and end.kind], replaced[closed or 0][:]
            rows.append((decision.id, key, status, asked_at, told_at, decision.items, decision.probes, values, before))
        after = page[-1].id
    columns = ["id", "key", "status", "asked_at", "told_at", "items", "probes", "values", "replaced"]
    return _frame(rows, columns, ["asked_at", "told_at"]).astype({"id": "int64"})


def observations(ledger: Ledger) -> pd.DataFrame:
    """Return one row per value."""
    frame = _frame(list(_values(ledger)), ["decision", "key", "at", "probe", "value"], ["at"])
    return frame.astype({"decision": "Int64", "value": "float64"})


def _values(ledger: Ledger) -> Iterator[tuple[Any, ...]]:
    for step in range(1, ledger.storage.last_step() + 1):
        if (row := ledger.storage.event(step)).kind not in (TELL, OBSERVE):
            continue
        event = ledger.as_event(row)
        key, at = event.key if row.decision is None else ledger.known(row.decision).key, event.at
        labels = ledger.epochs[event.epoch].problem._outcome_labels
        view, values = rows_of(event, ledger)
        for (elements, _), value in zip(view.rows(), as_observation(values), strict=True):
            if value is not None:
                yield event.decision, key, at, labels.take(elements), value


def _frame(rows: list[Any], columns: list[str], times: list[str]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows, columns=columns)
    for column in times:
        frame[column] = pd.to_datetime(frame[column].astype("float64"), unit="s", utc=True).dt.round("ms")
    return frame

"""A study's past as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cpmkit.core.arrays import Label
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.problem import Problem
from cpmkit.saving.packing import unpack
from cpmkit.study._ledger import ASK, EXPIRE, TELL, Entry, Event, Ledger, Turn, rows_of
from cpmkit.study._migration import accepted_outcomes
from cpmkit.study._reports import Report, as_observation

if TYPE_CHECKING:
    import pandas as pd

_STATUS: dict[Any, str] = {None: "pending", TELL: "told", EXPIRE: "expired"}
# Writers wait for one turn at most.
_ROWS_A_TURN = 256
_VALUES_A_TURN = 100_000


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a study holds of one decision.

    Attributes:
        decision: The decision.
        key: The key under which it was asked for, or None.
        status: `"pending"`, `"told"` or `"expired"`.
        asked_at: When it was made.
        values: What it was told, one per probe, or None.
        counts: How many outcomes each value, or the total, averages. None if each is a single one.
        total: What it was told in place of its values, which are then all None; or None.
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
    counts: list[float] | None = None
    total: float | None = None


def record(ledger: Ledger, entry: Entry) -> Record:
    """Gather one decision's record."""
    end = None if entry.closed is None else ledger.event(entry.closed)
    told, counts, total = _told(entry.decision, end)
    return Record(
        decision=entry.decision,
        key=entry.key,
        status=_STATUS[end and end.kind],
        asked_at=datetime.fromtimestamp(entry.at, UTC),
        values=told,
        counts=counts,
        total=total,
        problem=ledger.epochs[entry.epoch].problem,
        outcomes=accepted_outcomes(ledger.epochs, entry.epoch),
    )


def decisions(ledger: Ledger, turn: Turn, after: int, last: int) -> pd.DataFrame:
    """Return one row for each decision with an id above `after`, up to `last`."""
    columns = ["id", "key", "status", "asked_at", "told_at", "items", "probes", "values", "replaced", "counts", "total"]
    frame = _frame(_decisions(ledger, turn, after, last), columns, ["asked_at", "told_at"])
    unused = [each for each in ("counts", "total") if frame[each].isna().all()]
    return frame.astype({"id": "int64", "total": "float64"}).drop(columns=unused)


def observations(ledger: Ledger, turn: Turn) -> pd.DataFrame:
    """Return one row per value."""
    frame = _frame(values(ledger, turn), ["decision", "key", "at", "probe", "value", "count"], ["at"])
    # Programs that take the columns by position go on working with a study that has no counts.
    unused = ["count"] if (frame["count"] == 1).all() else []
    return frame.astype({"decision": "Int64", "value": "float64", "count": "float64"}).drop(columns=unused)


def values(ledger: Ledger, turn: Turn) -> Iterator[tuple[int | None, str | None, float, list[Label], float, float]]:
    """Yield each value that had come by the start, as a row of `observations`. No turn spans a yield."""
    with turn():
        step, last = 0, ledger.storage.last_step()
    while step < last:
        page, count, end = [], 0, min(step + _ROWS_A_TURN, last)
        with turn():
            while step < end and count < _VALUES_A_TURN:
                step += 1
                if (row := ledger.storage.event(step)).kind in (ASK, EXPIRE):
                    continue
                event = ledger.as_event(row)
                key = ledger.known(event.decision).key if event.kind == TELL else event.key
                view, numbers, counts = rows_of(event, ledger)
                page.append((event, key, ledger.epochs[event.epoch].problem._outcome_labels, view, numbers, counts))
                count += view.size
        for event, key, labels, view, numbers, counts in page:
            for (elements, _), value, times in zip(view.rows(), as_observation(numbers), counts.tolist(), strict=True):
                if value is not None:
                    yield event.decision, key, event.at, labels.take(elements), value, times


def _decisions(ledger: Ledger, turn: Turn, after: int, last: int) -> Iterator[tuple[Any, ...]]:
    storage, corrections = ledger.storage, 0
    replaced: dict[int, list[Any]] = defaultdict(list)
    while after < last:
        with turn():
            for step, payload in storage.replaced(skip=corrections):
                corrections += 1
                if not isinstance(before := unpack(payload, storage.location), dict):
                    replaced[step].append(as_observation(before))
                elif "summed" in before:
                    replaced[step].append(Report.of(before).keywords())
            rows = [row for row in storage.decisions(after=after, limit=_ROWS_A_TURN) if row.id <= last]
            page = [(ledger.as_entry(row), None if row.closed is None else ledger.event(row.closed)) for row in rows]
            reached = rows[-1].id if rows else last
            present = {row.id for row in rows}
            if absent := next((each for each in range(reached, after, -1) if each not in present), None):
                # Raises unless it is from before the study.
                ledger.entry(absent)
        for (decision, _, closed, key, asked_at), end in page:
            told_at = end.at if end and end.kind == TELL else None
            told, counts, total = _told(decision, end)
            status, old = _STATUS[end and end.kind], replaced.pop(closed or 0, [])
            yield decision.id, key, status, asked_at, told_at, decision.items, decision.probes, told, old, counts, total
        after = reached


def _told(decision: Decision, end: Event | None) -> tuple[Any, Any, Any]:
    """Return a decision's values, counts and total, as in a `Record`."""
    if end is None or end.kind != TELL:
        return None, None, None
    said = Report.of(end.payload).keywords()
    return said.get("observation", [None] * decision.view.size), said.get("counts"), said.get("total")


def _frame(rows: Iterator[tuple[Any, ...]], columns: list[str], times: list[str]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=columns)
    for column in times:
        frame[column] = pd.to_datetime(frame[column].astype("float64"), unit="s", utc=True).dt.round("ms")
    return frame

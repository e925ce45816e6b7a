"""A study's past as tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.problem import Problem
from cpmkit.study.history.epochs import accepted_outcomes
from cpmkit.study.history.ledger import ASK, OBSERVE, TELL, DecisionEntry, Event, Ledger, Turn, is_cancellation, rows_of
from cpmkit.study.history.reports import StoredReport, as_observation

if TYPE_CHECKING:
    import pandas as pd

# Decisions, each with the event that closed it.
Page: TypeAlias = list[tuple[DecisionEntry, Event | None]]
Row = TypeVar("Row")

# Writers wait for one turn at most.
_ROWS_A_TURN = 256
_VALUES_A_TURN = 100_000


@dataclass(frozen=True, kw_only=True)
class Record:
    """What a study holds of one decision.

    Attributes:
        decision: The decision, as it was carried out.
        planned: The decision as it was made, if something else was played or audited; else None.
        key: The key under which it was asked for, or None.
        status: `"pending"`, `"told"`, `"cancelled"` or `"expired"`, which has values only if `expire` assumed them.
        asked_at: When it was made.
        values: What it was told, one per probe, or None.
        assumed: Which of those `expire` only assumed, or None if it assumed none.
        counts: How many outcomes each value, or the total, averages. None if each is a single one.
        total: What it was told in place of its values, which are then all None; or None.
        spent: What each item really spent, or all together; or None.
        problem: The problem that it was made for, whose elements its `action` counts.
        outcomes: The ranges that its values must keep to.
        chances: Each element's chance of being seen in that round, if the study was keeping them.
        controlled: Whether a live control gave the round to the old plan. None if there was no such draw.
    """

    decision: Decision
    key: str | None
    status: str
    asked_at: datetime
    values: list[float | None] | None
    problem: Problem
    outcomes: Outcomes
    counts: list[float] | None = None
    assumed: list[bool] | None = None
    total: float | None = None
    spent: list[float] | None = None
    chances: Floats | None = field(default=None, compare=False)
    controlled: bool | None = None
    planned: Decision | None = None


def records(ledger: Ledger, turn: Turn, after: int, last: int) -> Iterator[Record]:
    """Yield the records of the decisions above `after`, up to `last`."""
    return _paged(ledger, turn, after, last, partial(gathered, ledger))


def gathered(ledger: Ledger, page: Page) -> list[Record]:
    """Return the records of these decisions."""
    bills = ledger.spends([entry.decision.id for entry, _ in page])
    ranges = {epoch: accepted_outcomes(ledger.epochs, epoch) for epoch in {entry.epoch for entry, _ in page}}
    return [_record(entry, end, bills.get(entry.decision.id), ranges[entry.epoch]) for entry, end in page]


def _record(entry: DecisionEntry, end: Event | None, bill: Event | None, outcomes: Outcomes) -> Record:
    decision, said, assumed = entry.as_played(end), dict[str, Any](), None
    status = "pending" if end is None else "cancelled" if is_cancellation(end) else "expired"
    if end is not None and end.kind == TELL:
        report = StoredReport.of(end.payload)
        said, assumed = {"observation": [None] * decision.view.size} | report.keywords(), report.assumed
        status = "told" if assumed is None or not assumed.all() else "expired"
    return Record(
        decision=decision,
        planned=None if decision is entry.decision else entry.decision,
        key=entry.key,
        status=status,
        asked_at=datetime.fromtimestamp(entry.at, UTC),
        values=said.get("observation"),
        assumed=None if assumed is None else assumed.tolist(),
        counts=said.get("counts"),
        total=said.get("total"),
        spent=None if bill is None else bill.payload[1].tolist(),
        problem=entry.terms.problem,
        outcomes=outcomes,
        chances=entry.record.get("chances"),
        controlled=entry.record.get("control", {}).get("played"),
    )


def decisions(ledger: Ledger, turn: Turn, after: int, last: int) -> pd.DataFrame:
    """Return one row for each decision with an id above `after`, up to `last`."""
    columns = ["id", "key", "status", "asked_at", "told_at", "items", "probes", "values", "replaced"]
    columns += ["counts", "total", "situation", "controlled", "spent"]
    frame = _frame(_decisions(ledger, turn, after, last), columns, ["asked_at", "told_at"])
    return frame.astype({"id": "int64", "total": "float64"})


def observations(ledger: Ledger, turn: Turn) -> pd.DataFrame:
    """Return one row per value."""
    frame = _frame(values(ledger, turn), ["decision", "key", "at", "probe", "value", "count"], ["at"])
    return frame.astype({"decision": "Int64", "value": "float64", "count": "float64"})


def values(ledger: Ledger, turn: Turn) -> Iterator[tuple[int | None, str | None, float, list[Label], float, float]]:
    """Yield each value that had come by the start, as a row of `observations`. No turn spans a yield."""
    with turn():
        step, last = 0, ledger.storage.last_step()
    while step < last:
        page, count, end = [], 0, min(step + _ROWS_A_TURN, last)
        with turn():
            while step < end and count < _VALUES_A_TURN:
                step += 1
                if (row := ledger.storage.event(step)).kind == ASK:
                    continue
                if (event := ledger.as_event(row)).kind not in (TELL, OBSERVE):
                    continue
                key = ledger.known(event.decision).key if event.kind == TELL else event.key
                view, numbers, counts = rows_of(event, ledger)
                page.append((event, key, ledger.epochs[event.epoch].problem.outcome_labels, view, numbers, counts))
                count += view.size
        for event, key, labels, view, numbers, counts in page:
            for (elements, _), value, times in zip(view.rows(), as_observation(numbers), counts.tolist(), strict=True):
                if value is not None:
                    yield event.decision, key, event.at, labels.take(elements), value, times


def closed_entries(ledger: Ledger, turn: Turn, after: int, last: int) -> Iterator[tuple[DecisionEntry, Event | None]]:
    """Yield the decisions above `after`, up to `last`, each with the event that closed it."""
    return _paged(ledger, turn, after, last, list)


def _paged(ledger: Ledger, turn: Turn, after: int, last: int, read: Callable[[Page], list[Row]]) -> Iterator[Row]:
    """Yield what `read` makes of each page of decisions, in the page's own turn. No turn spans a yield."""
    while after < last:
        with turn():
            rows = [row for row in ledger.storage.decisions(after=after, limit=_ROWS_A_TURN) if row.id <= last]
            ends = ledger.events_at([row.closed for row in rows if row.closed is not None])
            page = read([(ledger.as_entry(row), ends.get(row.closed or 0)) for row in rows])
            reached = rows[-1].id if rows else last
            present = {row.id for row in rows}
            if absent := next((each for each in range(reached, after, -1) if each not in present), None):
                # Raises unless it is from before the study.
                ledger.entry(absent)
        yield from page
        after = reached


def _decisions(ledger: Ledger, turn: Turn, after: int, last: int) -> Iterator[tuple[Any, ...]]:
    corrections = 0
    replaced: dict[int, list[Any]] = defaultdict(list)

    def read(page: Page) -> list[tuple[tuple[DecisionEntry, Event | None], Record]]:
        nonlocal corrections
        for each in ledger.superseded(skip=corrections):
            corrections += 1
            if each.kind == TELL and each.corrected:
                said = (report := StoredReport.of(each.payload)).keywords()
                replaced[each.step].append(said["observation"] if report.is_plain else said)
        return list(zip(page, gathered(ledger, page), strict=True))

    for (entry, end), record in _paged(ledger, turn, after, last, read):
        decision, old = record.decision, replaced.pop(entry.closed or 0, [])
        times = entry.at, end.at if end and record.status == "told" else None
        told = decision.items, decision.probes, record.values, old, record.counts, record.total
        optional = _situation(decision) or None, record.controlled, record.spent
        yield decision.id, record.key, record.status, *times, *told, *optional


def _situation(decision: Decision) -> dict[str, Any]:
    """Return the situation as values that print and compare: a problem as its changes, and arrays as lists."""
    own = decision.circumstances
    labelled = {"exclude": own.exclude, "include": own.include, "audited": own.audited}
    return {
        name: decision.labels.take(labelled[name]) if name in labelled else _listed(each)
        for name, each in own.to_state().items()
    }


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _listed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_listed(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _frame(rows: Iterator[tuple[Any, ...]], columns: list[str], times: list[str]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=columns)
    for column in times:
        frame[column] = pd.to_datetime(frame[column].astype("float64"), unit="s", utc=True).dt.round("ms")
    return frame

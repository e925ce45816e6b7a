"""A study's recorded values, or all its decisions, as a table."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import label_text
from cpmkit.io.tables import write_table
from cpmkit.sheets import layout
from cpmkit.sheets.captions import caption
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study

_TIME = "%Y-%m-%d %H:%M:%S"


def export(study: Study, path: Path) -> int:
    """Write one row per value as it is read, and return how many there are."""
    rows = (
        [number, key, f"{datetime.fromtimestamp(at, UTC):{_TIME}}", " + ".join(map(label_text, probe)), value, times]
        for number, key, at, probe, value, times in study.iter_observations()
    )
    return _write(path, [layout.DECISION, "round or log", "recorded (UTC)", "probe", "value", "count"], rows)


def export_decisions(study: Study, path: Path) -> int:
    """Write a row for each element that was chosen or watched, and for each sum. Returns how many there are."""
    columns = layout.naming(study, study.oracle.problem)

    def rows() -> Iterator[list[Any]]:
        naming = columns
        for record in study.records():
            naming = naming if naming.problem is record.problem else layout.naming(study, record.problem)
            yield from _decision_rows(record, naming, len(columns.names))

    opening = [layout.DECISION, layout.ROUND, "asked (UTC)", "status", "old plan", layout.SITUATION]
    closing = [layout.CHOSEN, layout.REPORT, layout.KNOWN_COST, "chance", "count", "value"]
    return _write(path, [*opening, *columns.names, *closing], rows())


def _write(path: Path, header: list[str], rows: Iterator[list[Any]]) -> int:
    numbers = count()
    write_table(path, header, (row for row, _ in zip(rows, numbers, strict=False)))
    return next(numbers)


def _decision_rows(record: Record, columns: ElementColumns, width: int) -> Iterator[list[Any]]:
    decision, situation = record.decision, record.decision.circumstances
    control = None if record.controlled is None else _answer(record.controlled)
    time = f"{record.asked_at:{_TIME}}"
    opening = [decision.id, record.key, time, record.status, control, caption(situation, columns) or None]
    counts = (record.total is None and record.counts) or [1] * decision.view.size
    numbers = record.values or [None] * decision.view.size
    told = [(None if value is None else times, value) for times, value in zip(counts, numbers, strict=True)]
    reports, totals = layout.instructions(record)
    single = layout.has_own_rows(record)
    own = dict(zip(decision.view.elements.tolist(), told, strict=True)) if single else {}
    chosen = dict.fromkeys(decision.action.tolist())
    for element, names in zip(elements := list(chosen | reports), columns.rows(elements), strict=True):
        figures = [None if each is None else float(each[element]) for each in (situation.costs, record.chances)]
        marks = [_answer(element in chosen), reports.get(element, "nothing")]
        yield [*opening, *[*names, None][:width], *marks, *figures, *own.get(element, (None, None))]
    sums = [] if single else list(zip(totals or [f"probe {at + 1}" for at in range(len(told))], told, strict=True))
    if record.total is not None:
        sums.append(("total of the chosen", ((record.counts or [1])[0], record.total)))
    for text, pair in sums:
        yield [*opening, *[None] * (width + 1), text, None, None, *pair]


def _answer(holds: bool) -> str:
    return "yes" if holds else "no"

"""A study's past as one table: a row for each element of each decision, for each sum, and for each imported value."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import chain, count, groupby
from pathlib import Path
from typing import NamedTuple

from cpmkit.core.arrays import Label
from cpmkit.io.days import as_day
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import label_text
from cpmkit.io.tables import write_table
from cpmkit.sheets import layout
from cpmkit.sheets.captions import caption
from cpmkit.sheets.earlier_logs import EarlierLogs
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study

_TIME = "%Y-%m-%d %H:%M:%S"


class HistoryRow(NamedTuple):
    """One element, or several whose sum was measured, with any value."""

    probe: list[Label]
    value: float | None = None
    times: float | None = None
    chosen: str | None = None
    report: str | None = None
    volume: float | None = None
    cost: float | None = None
    chance: float | None = None


def day_of(record: Record) -> date | None:
    """Return the date that a decision's key is or holds, or None."""
    key = (record.key or "").partition(" (cancelled ")[0]
    return as_day(found[0] if (found := re.search(r"\d{4}-\d\d-\d\d", key)) else key)


def export(study: Study, path: Path, everything: bool) -> int:
    """Write the rows that have a value, or all, as they are read. Returns how many there are."""
    columns, numbers = layout.naming(study, study.oracle.problem), count()
    width, named = len(columns.names), study.oracle.payoffs is None

    def cells(opening: list[object], row: HistoryRow) -> list[object]:
        names = columns.cells(row.probe[0]) if len(row.probe) == 1 and (named or row.chosen) else []
        probe = " + ".join(map(label_text, row.probe))
        return [*opening, *[*names, *[None] * width][:width], probe, *row[3:], row.value, row.times]

    pairs = chain(_imported(study), _decided(study, columns))
    rows = (cells(opening, row) for opening, row in pairs if everything or row.value is not None)
    header = ["date", layout.DECISION, layout.ROUND, "recorded (UTC)", "status", "old plan", layout.SITUATION]
    header += [*columns.names, "probe", layout.CHOSEN, layout.REPORT, layout.VOLUME, layout.KNOWN_COST, "chance"]
    write_table(path, [*header, "value", "count"], (row for row, _ in zip(rows, numbers, strict=False)))
    return next(numbers)


def rows_of(record: Record) -> Iterator[HistoryRow]:
    """Yield a row for each element that was chosen or watched, and for each sum."""
    decision, situation, labels = record.decision, record.decision.circumstances, record.problem.labels
    counts = (record.total is None and record.counts) or [1] * decision.view.size
    numbers = record.values or [None] * decision.view.size
    told = [(value, None if value is None else times) for times, value in zip(counts, numbers, strict=True)]
    reports, totals = layout.instructions(record)
    single = layout.has_own_rows(record)
    own = dict(zip(decision.view.elements.tolist(), told, strict=True)) if single else {}
    planned = dict.fromkeys((record.planned or decision).action.tolist(), "did not work")
    chosen = planned | {each: "yes" if each in planned else "stood in" for each in decision.action.tolist()}
    for element in chosen | reports:
        figures = [
            None if each is None else float(each[element])
            for each in (situation.volumes, situation.costs, record.chances)
        ]
        marks = chosen.get(element, "no"), reports.get(element, "nothing")
        yield HistoryRow([labels[element]], *own.get(element, (None, None)), *marks, *figures)
    for at, probe in enumerate([] if single else decision.probes):
        yield HistoryRow(probe, *told[at], report=totals[at] if totals else f"probe {at + 1}")
    if record.total is not None:
        yield HistoryRow(decision.items, record.total, (record.counts or [1])[0], report="total of the chosen")


def _decided(study: Study, columns: ElementColumns) -> Iterator[tuple[list[object], HistoryRow]]:
    for record in study.records():
        columns = columns if columns.problem is record.problem else layout.naming(study, record.problem)
        control = None if record.controlled is None else "yes" if record.controlled else "no"
        opening: list[object] = [day_of(record) or record.asked_at.date(), record.decision.id, record.key]
        opening += [
            f"{record.asked_at:{_TIME}}",
            record.status,
            control,
            caption(record.decision.circumstances, columns) or None,
        ]
        yield from ((opening, row) for row in rows_of(record))


def _imported(study: Study) -> Iterator[tuple[list[object], HistoryRow]]:
    logs = EarlierLogs(study)
    for key, rows in groupby((each for each in study.iter_observations() if each[0] is None), lambda each: each[1]):
        for (_, _, at, probe, value, times), day in zip(rows, logs.days(key), strict=False):
            opening = [day and date.fromordinal(day), None, key, f"{datetime.fromtimestamp(at, UTC):{_TIME}}"]
            yield [*opening, "imported", None, None], HistoryRow(probe, value, times)

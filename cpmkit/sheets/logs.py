"""Reading a past log."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import Rows
from cpmkit.io._percent import scaled_numbers
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import fold
from cpmkit.io.outcomes import VALUE_HEADINGS, value_column
from cpmkit.io.tables import Table
from cpmkit.sheets import layout
from cpmkit.sheets.counts import count_column, read_counts
from cpmkit.study.study import Study


class Entry(NamedTuple):
    """One value of a log. If it names something unknown, it has no `elements`, and `fault` words why.

    `times` is its count, or NaN if it has none.
    """

    name: str
    elements: tuple[int, ...]
    fault: Callable[[], str] | None
    value: float
    row: int
    times: float

    @property
    def weight(self) -> float:
        """How many outcomes the value averages."""
        return 1.0 if math.isnan(self.times) else self.times


def read(
    study: Study, path: Path, value: str | None, group: str | None, reading: dict[str, Any], *, empty: bool = False
) -> list[Entry]:
    """Return the log's values, checked. A log without any is refused unless `empty`."""
    oracle = study.oracle
    assert oracle.outcomes is not None
    if oracle.payoffs is not None:
        raise InputError(f"A log of a {oracle.problem.name} cannot be imported from a table. Use Study.observe.")
    columns = layout.naming(study, oracle.problem)
    wanted = [each for each in (value, group) if each]
    table = columns.read(path, wanted, [layout.DECISION, *([] if value else VALUE_HEADINGS)], **reading)
    if layout.DECISION in table and layout.DECISION not in wanted:
        raise InputError(
            f"{path} has a column 'decision', like the sheets that `cpmkit study tell` takes, and would count twice if "
            "it were both told and imported. If it is a log, delete or rename that column."
        )
    taken = [*columns.names, *wanted]
    # A column of counts with none beside it holds the values themselves.
    counted = count_column(table, taken) if value or len(set(table.columns) - set(taken)) > 1 else None
    column = value or value_column(table, [*taken, *filter(None, [counted])])
    values = scaled_numbers(table, [column], oracle.outcomes, blank=True)[:, 0]
    entries = _by_row(table, columns, values, read_counts(table, counted, ~np.isnan(values)))
    if group:
        entries = _by_group(table, entries, group, column, counted)
    entries = [each for each in entries if not math.isnan(each.value)]
    if not entries and empty:
        return []
    if not entries:
        raise InputError(f"{path} holds no value in its column {column!r}.")
    known = [each for each in entries if each.elements]
    if not known and entries[0].fault:
        raise InputError(f"{entries[0].fault()} No row with a value names any of the study's elements.")
    rows = [each.elements for each in known]
    starts = np.cumsum([0, *map(len, rows)])
    view = Rows(np.ones(starts[-1]), np.concatenate([NO_INDICES, [each for row in rows for each in row]]), starts)
    if fault := layout.outside_range(view, np.array([each.value for each in known]), oracle.outcomes, oracle.dim):
        raise table.error(known[fault[0]].row, column, f"{fault[1]} Nothing was recorded.")
    return entries


def probe_name(names: Iterable[str]) -> str:
    """Return the `name` of an entry that sums the elements of these identities."""
    return " + ".join(sorted(names))


def _by_row(table: Table, columns: ElementColumns, values: Floats, counts: Floats) -> list[Entry]:
    found: dict[tuple[str, ...], tuple[str, tuple[int, ...], Callable[[], str] | None]] = {}
    entries = []
    for row, cells in enumerate(layout.name_cells(table, columns.names)):
        if cells not in found:
            if (element := columns.match(cells)) is not None:
                found[cells] = columns.identity(columns.problem.labels[element]), (element,), None
            else:
                # A hint searches all names, so it is worded only for the row that is reported.
                found[cells] = columns.identity(cells), (), partial(_fault, columns, cells, table, row)
        entries.append(Entry(*found[cells], float(values[row]), row, float(counts[row])))
    return entries


def _fault(columns: ElementColumns, cells: tuple[str, ...], table: Table, row: int) -> str:
    try:
        layout.locate(columns, cells, table, row)
    except InputError as error:
        return str(error)
    raise AssertionError(cells)


def _by_group(table: Table, entries: list[Entry], group: str, column: str, counted: str | None) -> list[Entry]:
    groups: dict[str, list[Entry]] = defaultdict(list)
    for text, entry in zip(table.text(group), entries, strict=True):
        groups[fold(text)].append(entry)
    totals = []
    for members in groups.values():
        first = next((each for each in members if not math.isnan(each.value)), members[0])
        times = next((each.times for each in members if not math.isnan(each.times)), math.nan)
        names: set[str] = set()
        for each in members:
            if not math.isnan(each.value) and each.value != first.value:
                fault = (
                    f"Row {table.rows[first.row]} gives this group the total {first.value:.12g}. Give each one total."
                )
                raise table.error(each.row, column, fault)
            if not math.isnan(each.times) and each.times != times:
                raise table.error(
                    each.row, counted, f"An earlier row gives this group the count {times:.12g}. Give each one count."
                )
            if each.name in names:
                raise table.error(each.row, group, f"This group holds {each.name!r} twice. Delete one of the rows.")
            names.add(each.name)
        unknown = next((each.fault for each in members if each.fault), None)
        elements = () if unknown else tuple(each.elements[0] for each in members)
        totals.append(Entry(probe_name(names), elements, unknown, first.value, first.row, times))
    return totals

"""Reading a past log."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.clicks import PositionBias
from cpmkit.core.feedback.views import Rows
from cpmkit.core.oracle import OracleSpec
from cpmkit.io._percent import scaled_numbers
from cpmkit.io.contexts import Fields, read_contexts
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import fold
from cpmkit.io.outcomes import VALUE_HEADINGS, value_column
from cpmkit.io.tables import Table
from cpmkit.sheets import layout
from cpmkit.sheets.counts import count_column, read_counts
from cpmkit.sheets.spelling import Spelling
from cpmkit.study.study import Study


class Entry(NamedTuple):
    """One value of a log. If it names something unknown, it has no `elements`, and `fault` words why.

    `times` is its count, or NaN if it has none. `context` holds the fields of its context columns.
    """

    name: str
    elements: tuple[int, ...]
    fault: Callable[[], str] | None
    value: float
    row: int
    times: float
    context: Fields | None = None

    @property
    def weight(self) -> float:
        """How many outcomes the value averages."""
        return 1.0 if math.isnan(self.times) else self.times


@dataclass(frozen=True, kw_only=True)
class Form:
    """Which of a log's columns hold what, and how it is read. The fields are options of `cpmkit study import`."""

    value: str | None = None
    group: str | None = None
    context: Sequence[str] = ()
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None

    def table(self, path: Path, columns: ElementColumns, wanted: Sequence[str], optional: Sequence[str]) -> Table:
        """Read the file, which must also have the `wanted` columns."""
        wanted = list(dict.fromkeys([*filter(None, (self.value, self.group)), *self.context, *wanted]))
        optional = [each for each in (*optional, *([] if self.value else VALUE_HEADINGS)) if each not in wanted]
        return columns.read(path, wanted, optional, encoding=self.encoding, sheet=self.sheet, decimal=self.decimal)


def read(study: Study, path: Path, form: Form, *, empty: bool = False) -> list[Entry]:
    """Return the log's values, checked. A log without any is refused unless `empty`."""
    oracle = study.oracle
    if oracle.payoffs is not None:
        raise InputError(f"A log of a {oracle.problem.name} cannot be imported from a table. Use Study.observe.")
    columns, spelling = layout.naming(study, oracle.problem), Spelling(study)
    table = form.table(path, columns, (), [layout.DECISION])
    if layout.DECISION in table and layout.DECISION not in (form.value, form.group):
        raise InputError(
            f"{path} has a column 'decision', like the sheets that `cpmkit study tell` takes, and would count twice if "
            "it were both told and imported. If it is a log, delete or rename that column."
        )
    if isinstance(oracle.feedback, PositionBias) and {layout.POSITION, "slot"} & set(map(fold, table.columns)):
        raise InputError(
            f"{path} has positions, and an import would count every row as seen at the top. Import only the rows of "
            "the first position, without that column."
        )
    entries = entries_of(table, oracle, columns, form, spelling.categories, empty=empty)
    return [each._replace(context=spelling.of(each.context)) if each.context else each for each in entries]


def entries_of(
    table: Table,
    oracle: OracleSpec,
    columns: ElementColumns,
    form: Form,
    categories: Collection[str],
    spare: Sequence[str] = (),
    *,
    empty: bool = False,
) -> list[Entry]:
    """Return a table's values, checked. The columns in `spare` hold something else."""
    assert oracle.outcomes is not None
    path, value, group = table.path, form.value, form.group
    taken = [*columns.names, *filter(None, (value, group)), *form.context, *spare]
    # A column of counts with none beside it holds the values themselves.
    counted = count_column(table, taken) if value or len(set(table.columns) - set(taken)) > 1 else None
    column = value or value_column(table, [*taken, *filter(None, [counted])])
    values = scaled_numbers(table, [column], oracle.outcomes, blank=True)[:, 0]
    entries = _by_row(table, columns, values, read_counts(table, counted, ~np.isnan(values)))
    if form.context:
        contexts = read_contexts(table, form.context, categories)
        entries = [each._replace(context=context or None) for each, context in zip(entries, contexts, strict=True)]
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


def shared_context(table: Table, members: Iterable[Entry]) -> Fields | None:
    """Return the context of rows that belong together. Each field may stand in all of them, or in one."""
    context = Fields()
    for member in members:
        for name, value in (member.context or {}).items():
            if context.setdefault(name, value) != value:
                fault = f"An earlier row of this round says {context[name]!r}. Give a round one context."
                raise table.error(member.row, name, fault)
    return context or None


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
        totals.append(
            Entry(probe_name(names), elements, unknown, first.value, first.row, times, shared_context(table, members))
        )
    return totals

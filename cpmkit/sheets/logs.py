"""Reading a past log."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.clicks import PositionBias
from cpmkit.core.feedback.views import Rows
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.spare_columns import COUNTS, DATES, says_when
from cpmkit.io._header import heading_key
from cpmkit.io.contexts import Fields, read_contexts
from cpmkit.io.days import Dates, are_dates, dates_of
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NO_COUNT, VALUE_HEADINGS, NamedRows
from cpmkit.io.names import fold
from cpmkit.io.tables import Table, name_unused
from cpmkit.io.unread import refuse_unread
from cpmkit.sheets import layout
from cpmkit.sheets.spelling import Spelling
from cpmkit.study.study import Study

_DATE_HEADINGS = ("date", "timestamp", "datetime", "day", "time", "round")


class LogEntry(NamedTuple):
    """One value of a log. If it names something unknown, it has no `elements`, and `fault` words why.

    `times` is its count, or NaN if it has none. `context` holds the fields of its context columns. In a
    dated log it has an `age` in rounds and, if there is no doubt about it, the number of its `day`.
    """

    name: str
    elements: tuple[int, ...]
    fault: Callable[[], str] | None
    value: float
    row: int
    times: float
    context: Fields | None = None
    age: float = 0.0
    day: int | None = None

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
    reading: dict[str, Any] = field(default_factory=dict)

    def rows(self, path: Path, columns: ElementColumns, wanted: Sequence[str], optional: Sequence[str]) -> NamedRows:
        """Read the file, which must also have the `wanted` columns. All of those then count as read."""
        wanted = list(dict.fromkeys([*filter(None, (self.value, self.group)), *self.context, *wanted]))
        optional = [*optional, *([] if self.value else VALUE_HEADINGS)]
        named = NamedRows(path, columns, wanted, optional, whole=True, **self.reading)
        named.table.skip(*wanted)
        return named

    def dates(self, named: NamedRows, rounds: str | None = None) -> Dates | None:
        """Return the log's column of dates, if it has one. It may be the one that names its groups or `rounds`."""
        free = {heading_key(each): each for each in named.table.unread()}
        own = [free[each] for each in _DATE_HEADINGS if each in free] + list(filter(says_when, free.values()))
        for heading in [*own, *filter(None, (rounds, self.group))]:
            # Rounds may be named after their dates in part, or in any other way.
            loose = heading not in own or heading_key(heading) == layout.ROUND
            if (not loose or are_dates(named.table.by_heading()[heading])) and (
                found := dates_of(named.table, heading)
            ):
                named.table.skip(heading)
                return found
        # Under another heading they may be those of a delivery, unless the rows go by them.
        for heading in named.table.unread():
            if _may_date(named, heading):
                found = dates_of(named.table, heading)
                if found and ((steps := np.diff(found.times)).min() >= 0 or steps.max() <= 0):
                    named.table.skip(heading)
                    return found
        return None


def _may_date(named: NamedRows, heading: str) -> bool:
    """Return whether a column has dates that differ for some element, unlike those of a birth or a hiring."""
    cells = named.table.by_heading()[heading]
    return are_dates(cells) and len(set(zip(named.names, cells, strict=True))) > len(set(named.names))


def read(study: Study, path: Path, form: Form, *, empty: bool = False) -> list[LogEntry]:
    """Return the log's values, checked, oldest first. A log without any is refused unless `empty`."""
    oracle = study.oracle
    if oracle.payoffs is not None:
        raise InputError(f"A log of a {oracle.problem.name} cannot be imported from a table. Use Study.observe.")
    spelling, named = Spelling(study), form.rows(path, layout.naming(study, oracle.problem), (), [layout.DECISION])
    if layout.DECISION in named.table.unread():
        raise InputError(
            f"{path} has a column 'decision', like the sheets that `cpmkit study tell` takes, and would count twice if "
            "it were both told and imported. If it is a log, delete or rename that column."
        )
    if isinstance(oracle.feedback, PositionBias) and {layout.POSITION, "slot"} & set(map(fold, named.table.columns)):
        raise InputError(
            f"{path} has positions, and an import would count every row as seen at the top. Import only the rows of "
            "the first position, without that column."
        )
    entries = entries_of(named, oracle, form, spelling.categories, dated := form.dates(named), empty=empty)
    valued = sorted((each for each in entries if not math.isnan(each.value)), key=oldest_first)
    check_unread(named, valued, dated)
    return [each._replace(context=spelling.of(each.context)) if each.context else each for each in valued]


def check_unread(named: NamedRows, valued: list[LogEntry], dated: Dates | None, *lacking: str) -> None:
    """Refuse the unused columns that could change what a log says, and name the others."""
    table = named.table
    undated = dated is None and any(_may_date(named, each) for each in table.unread())
    lacking += (COUNTS,) * all(math.isnan(each.times) for each in valued) + (DATES,) * undated
    refuse_unread(table, sorted(each.row for each in valued), lacking)
    name_unused(table, cure=" To learn from one as a context, name it with --context, or context= in Python.")


def oldest_first(entry: LogEntry) -> tuple[float, int, int]:
    """Order entries by their dates, and else as the file does."""
    return -entry.age, entry.day or 0, entry.row


def entries_of(
    named: NamedRows,
    oracle: OracleSpec,
    form: Form,
    categories: Collection[str],
    dated: Dates | None,
    *,
    empty: bool = False,
) -> list[LogEntry]:
    """Return an entry for each row or group, checked, with NaN where it has no value."""
    assert oracle.outcomes is not None
    table, column = named.table, form.value or named.value_column()
    values, counted, counts = named.scores(column, oracle.outcomes, chosen=bool(form.value))
    entries = _by_row(named, values, counts, dated)
    if form.context:
        contexts = read_contexts(table, form.context, categories)
        entries = [each._replace(context=context or None) for each, context in zip(entries, contexts, strict=True)]
    if form.group:
        entries = _by_group(table, entries, form.group, column, counted)
    valued = [each for each in entries if not math.isnan(each.value)]
    if not valued and empty:
        return []
    if not valued:
        raise InputError(f"{table.path} holds no value in its column {column!r}.")
    if (lacking := [each for each in valued if math.isnan(each.times)]) and any(each.weight != 1 for each in valued):
        raise table.error(lacking[0].row, counted, NO_COUNT)
    known = [each for each in valued if each.elements]
    if not known and valued[0].fault:
        raise InputError(f"{valued[0].fault()} No row with a value names any of the study's elements.")
    rows = [each.elements for each in known]
    starts = np.cumsum([0, *map(len, rows)])
    view = Rows(np.ones(starts[-1]), np.concatenate([NO_INDICES, [each for row in rows for each in row]]), starts)
    if fault := layout.outside_range(view, np.array([each.value for each in known]), oracle.outcomes, oracle.dim):
        raise table.error(known[fault[0]].row, column, f"{fault[1]} Nothing was recorded.")
    if dated is not None and (undated := [each for each in valued if math.isnan(each.age)]):
        raise table.error(undated[0].row, dated.heading, "Other rows have a date, and this one has none. Fill it in.")
    return [each for each in entries if not math.isnan(each.age)]


def probe_name(names: Iterable[str]) -> str:
    """Return the `name` of an entry that sums the elements of these identities."""
    return " + ".join(sorted(names))


def shared_context(table: Table, members: Iterable[LogEntry]) -> Fields | None:
    """Return the context of rows that belong together. Each field may stand in all of them, or in one."""
    context = Fields()
    for member in members:
        for name, value in (member.context or {}).items():
            if context.setdefault(name, value) != value:
                fault = f"An earlier row of this round says {context[name]!r}. Give a round one context."
                raise table.error(member.row, name, fault)
    return context or None


def _by_row(named: NamedRows, values: Floats, counts: Floats, dated: Dates | None) -> list[LogEntry]:
    found: dict[tuple[str, ...], tuple[str, tuple[int, ...], Callable[[], str] | None]] = {}
    columns, entries = named.columns, []
    ages = repeat(0.0) if dated is None else dated.ages.tolist()
    days = np.nan_to_num(dated.times).astype(np.int64).tolist() if dated and dated.certain else repeat(None)
    rows = zip(named.names, values.tolist(), counts.tolist(), ages, days, strict=False)
    for row, (cells, value, count, age, day) in enumerate(rows):
        if cells not in found:
            if (element := columns.match(own := cells[: len(columns.names)])) is not None:
                found[cells] = columns.identity(columns.problem.labels[element]), (element,), None
            else:
                # A hint searches all names, so it is worded only for the row that is reported.
                found[cells] = columns.identity(own), (), partial(_fault, named, row)
        entries.append(LogEntry(*found[cells], value, row, count, None, age, day))
    return entries


def _fault(named: NamedRows, row: int) -> str:
    try:
        named.element(row)
    except InputError as error:
        return str(error)
    raise AssertionError(row)


def _by_group(table: Table, entries: list[LogEntry], group: str, column: str, counted: str | None) -> list[LogEntry]:
    groups: dict[str, list[LogEntry]] = defaultdict(list)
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
        name, context = probe_name(names), shared_context(table, members)
        totals.append(first._replace(name=name, elements=elements, fault=unknown, times=times, context=context))
    return totals

"""A table of past rounds as a `Log` for `evaluate`."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.files import Location, as_path
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.log import Log
from cpmkit.evidence.records import LEAST_CHANCE, MOST_CHANCE
from cpmkit.evidence.spare_columns import CHANCES
from cpmkit.io.days import Dates
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import fold
from cpmkit.io.tables import Table, name_unused, or_ignore
from cpmkit.sheets.logs import Form, LogEntry, check_unread, entries_of, shared_context

_ROUND_HEADINGS = ("decision", "round", "date", "day")
_CHANCE_HEADINGS = ("chance", "propensity", "propensity score")


def read_log(
    path: Location,
    oracle: OracleSpec,
    *,
    columns: Sequence[str] | None = None,
    value: str | None = None,
    rounds: str | None = None,
    group: str | None = None,
    chances: str | None = None,
    context: Sequence[str] = (),
    categories: Collection[str] = (),
    skip_unknown: bool = False,
    **options: Any,
) -> Log:
    """Read a table with one row per value as a `Log`. A column `count` says how many outcomes each value averages.

    Rounds are put in the order of their dates or numbers. An unused column is refused if it seems to hold
    counts, chances or dates, or to say which rows count. A warning names any other.

    Args:
        path: A CSV file or a workbook. Rows without a value are skipped.
        oracle: As for `Log`.
        columns: The headings that name an element. By default, the usual ones.
        value: The heading of the values. By default, `value`, `score` or the like, or the only other column.
        rounds: Rows that agree in this column form a round. By default `decision`, `round`, `date` or `day`; without
            any, each value is a round.
        group: Rows that agree in this column share one value, their total, and form a round unless `rounds` is given.
        chances: The heading of each row's chance of being seen. By default `chance` or `propensity`, if there is one.
        context: The headings of the context's fields.
        categories: Those of them that hold names, even if they look like numbers.
        skip_unknown: Whether to leave out rows that name none of the problem's elements, and not refuse them.
        **options: `ignore`, `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    log, naming = Log(oracle), ElementColumns(oracle.problem, columns)
    if group and chances:
        raise InputError("A chance belongs to a single value, not to a total. Leave out the chances or the group.")
    form = Form(value=value, group=group, context=[context] if isinstance(context, str) else context, reading=options)
    named = form.rows(as_path(path), naming, [*filter(None, (rounds, chances))], _ROUND_HEADINGS + _CHANCE_HEADINGS)
    table, cells = named.table, named.table.by_heading()
    found = [each for each in _ROUND_HEADINGS + _CHANCE_HEADINGS if each in table.unread()]
    dated, filled = form.dates(named, rounds), [] if group else [each for each in found if any(cells[each])]
    by_date = not rounds and not {"decision", "round"} & set(filled)
    rounds = rounds or next((each for each in filled if each in _ROUND_HEADINGS), None)
    chances = chances or next((each for each in filled if each in _CHANCE_HEADINGS), None)
    if chances and not rounds and oracle.max_size > 1:
        raise InputError(f"{path} gives chances, which hold for a round. Add a column 'round' that tells them apart.")
    table.skip(*(each for each in found if each in (rounds, chances) or not any(cells[each])))
    entries = entries_of(named, oracle, form, categories, dated)
    valued = [each for each in entries if not math.isnan(each.value)]
    if not skip_unknown and (fault := next((each.fault for each in valued if each.fault), None)):
        raise InputError(f"{fault()} To leave such rows out, pass --skip-unknown, or skip_unknown=True in Python.")
    own = None if chances is None else _chances(table, chances, valued)
    check_unread(named, valued, dated, *[CHANCES] * (not (group or set(found) & set(_CHANCE_HEADINGS) or chances)))
    if rounds and by_date and (chances or form.context) and oracle.max_size == 1 and _has_visits(table, rounds, valued):
        rounds = None
    # A round in which nothing was seen still counts where values are weighted by their chances.
    for members in _by_round(named, rounds, entries if rounds or chances else valued, dated):
        if rounds or chances or members[0].elements:
            _add(log, table, [each for each in members if not (rounds and math.isnan(each.value))], own)
    return log


def read_team(given: Sequence[str], columns: ElementColumns, **options: Any) -> list[Label]:
    """Return the elements of a plan, from tables with a row for each, or from their names."""
    elements: list[int] = []
    for text in given:
        is_table = text.lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".gz")) and columns.named_by(text) is None
        if is_table:
            elements += (named := NamedRows(text, columns, **options)).plan().tolist()
            name_unused(named.table, cure=" Every row is part of the plan.")
        elif not columns.has_left(text):
            elements.append(columns.parse(text))
    return [columns.problem.labels[each] for each in dict.fromkeys(elements)]


def _chances(table: Table, column: str, valued: list[LogEntry]) -> Floats:
    chances = table.numbers(column, blank=True)
    for entry in valued:
        if np.isnan(chances[entry.row]):
            raise table.error(
                entry.row, column, f"Other rows have a chance, and this has none. Give it{or_ignore(column)}"
            )
        if not LEAST_CHANCE <= chances[entry.row] <= MOST_CHANCE:
            raise table.error(entry.row, column, "This was seen, so its chance is above 0 and at most 1. Correct it.")
    return chances


def _has_visits(table: Table, column: str, valued: list[LogEntry]) -> bool:
    """Return whether a day has several single outcomes of one element, and so is many rounds."""
    days = table.text(column)
    distinct = {(days[each.row], each.name) for each in valued}
    return all(each.weight == 1 for each in valued) and len(distinct) < len(valued)


def _by_round(
    named: NamedRows, column: str | None, entries: list[LogEntry], dated: Dates | None
) -> list[list[LogEntry]]:
    """Return the rounds in the order of their dates, then of their numbers, and else as they first appear."""
    rounds = [[each] for each in entries]
    if column is not None:
        names, found = list(map(fold, named.table.text(column))), dict[str, list[LogEntry]]()
        for entry in entries:
            if any(named.names[entry.row]):
                found.setdefault(names[entry.row], []).append(entry)
        numbered = all(each.isdecimal() and len(each) < 19 for each in found)
        rounds = [found[each] for each in (sorted(found, key=int) if numbered else found)]
    return rounds if dated is None else sorted(rounds, key=lambda members: dated.times[members[0].row])


def _add(log: Log, table: Table, members: list[LogEntry], chances: Floats | None) -> None:
    if not (members := [each for each in members if each.elements]):
        log.add([], [])
        return
    oracle, context, known = log.oracle, shared_context(table, members), None
    probes = [[oracle.labels[element] for element in each.elements] for each in members]
    values = [None if math.isnan(each.value) else each.value for each in members]
    counts = [each.weight for each in members]
    if chances is not None and None not in values:
        known = {probe[0]: float(chances[each.row]) for probe, each in zip(probes, members, strict=True)}
        one_at_a_time = oracle.max_size == 1 and traits_of(oracle.feedback).shows == "chosen"
        if len(known) < len(members) or (one_at_a_time and len(known) > 1 and min(known.values()) < 1):
            raise table.error(
                members[-1].row,
                None,
                "A chance holds for one decision, and this round has the rows of several. Give each decision its own "
                "rows, not a day's average, and name the column that tells them apart with --round or rounds=.",
            )
    with table.blame(members[0].row):
        log.add(probes, values, counts=None if set(counts) == {1} else counts, chances=known, context=context)

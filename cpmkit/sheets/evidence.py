"""A table of past rounds as a `Log` for `evaluate`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location, as_path
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.log import Log
from cpmkit.evidence.records import LEAST_CHANCE, MOST_CHANCE
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import fold
from cpmkit.io.tables import Table
from cpmkit.sheets.layout import name_cells
from cpmkit.sheets.logs import Entry, Form, entries_of, shared_context

_ROUND_HEADINGS = ("decision", "round", "date", "day")
_CHANCE_HEADINGS = ("chance", "propensity")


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
        **options: `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    log, naming = Log(oracle), ElementColumns(oracle.problem, columns)
    if group and chances:
        raise InputError("A chance belongs to a single value, not to a total. Leave out the chances or the group.")
    form = Form(value=value, group=group, context=[context] if isinstance(context, str) else context, **options)
    usual = [
        each for each in _ROUND_HEADINGS + _CHANCE_HEADINGS if each not in map(fold, (*naming.names, *form.context))
    ]
    table = form.table(as_path(path), naming, [*filter(None, (rounds, chances))], usual)
    found = [each for each in usual if each in table and each != value]
    filled = [] if group else [each for each in found if any(table.text(each, blank=True))]
    rounds = rounds or next((each for each in filled if each in _ROUND_HEADINGS), None)
    chances = chances or next((each for each in filled if each in _CHANCE_HEADINGS), None)
    if chances and not rounds and oracle.max_size > 1:
        raise InputError(f"{path} gives chances, which hold for a round. Add a column 'round' that tells them apart.")
    entries = entries_of(table, oracle, naming, form, categories, [*found, *filter(None, (rounds, chances))])
    if not skip_unknown and (fault := next((each.fault for each in entries if each.fault), None)):
        raise InputError(f"{fault()} To leave such rows out, pass --skip-unknown, or skip_unknown=True in Python.")
    own = None if chances is None else _chances(table, chances, entries)
    for members in _by_round(table, naming.names, rounds, entries):
        _add(log, table, members, own)
    return log


def read_team(given: Sequence[str], columns: ElementColumns, **options: Any) -> Indices:
    """Return the elements of a plan, from tables with a row for each, or from their names."""
    elements: list[int] = []
    for text in given:
        is_table = text.lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".gz")) and columns.named_by(text) is None
        elements += NamedRows(text, columns, **options).plan().tolist() if is_table else [columns.parse(text)]
    return np.array(list(dict.fromkeys(elements)), dtype=np.int64)


def _chances(table: Table, column: str, entries: list[Entry]) -> Floats:
    chances = table.numbers(column, blank=True)
    for entry in entries:
        if not (LEAST_CHANCE <= chances[entry.row] <= MOST_CHANCE or np.isnan(chances[entry.row])):
            raise table.error(entry.row, column, "This was seen, so its chance is above 0 and at most 1. Correct it.")
    return chances


def _by_round(table: Table, naming: Sequence[str], column: str | None, entries: list[Entry]) -> Collection[list[Entry]]:
    if column is None:
        return [[each] for each in entries if each.elements]
    names = list(map(fold, table.text(column)))
    # A round in which nothing was seen still counts where values are weighted by their chances.
    listed = (name for name, cells in zip(names, name_cells(table, naming), strict=True) if any(cells))
    rounds: dict[str, list[Entry]] = defaultdict(list, {name: [] for name in listed})
    for entry in entries:
        rounds[names[entry.row]] += [entry] if entry.elements else []
    return rounds.values()


def _add(log: Log, table: Table, members: list[Entry], chances: Floats | None) -> None:
    if not members:
        log.add([], [])
        return
    labels, context, known = log.oracle.labels, shared_context(table, members), None
    probes = [[labels[element] for element in each.elements] for each in members]
    if chances is not None and not np.isnan(own := chances[[each.row for each in members]]).all():
        if np.isnan(own).any():
            raise table.error(members[np.isnan(own).argmax()].row, None, "Others of its round have a chance. Give it.")
        known = {probe[0]: float(chance) for probe, chance in zip(probes, own, strict=True)}
    with table.blame(members[0].row):
        values, counts = [each.value for each in members], [each.weight for each in members]
        log.add(probes, values, counts=None if set(counts) == {1} else counts, chances=known, context=context)

"""`study import`: past logs in, each row once."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpmkit.cli import study_layout as layout
from cpmkit.cli.study_output import Report, counted, some_of
from cpmkit.core.arrays import NO_INDICES, Floats
from cpmkit.core.errors import InputError
from cpmkit.core.views import Rows
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import fold, label_text
from cpmkit.io.outcomes import VALUE_HEADINGS, value_column
from cpmkit.io.tables import Table
from cpmkit.study.study import Study

_MODULUS = 2**128


class Entry(NamedTuple):
    """One value of a log. `elements` is None if it names something unknown."""

    name: str
    elements: tuple[int, ...] | None
    value: float
    row: int


def read(
    study: Study, path: Path, value: str | None, group: str | None, skip_unknown: bool, reading: dict[str, Any]
) -> list[Entry]:
    """Return the log's values, checked."""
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
    column = value or value_column(table, [*columns.names, *wanted])
    entries = _by_row(table, columns, table.numbers(column, blank=True), skip_unknown)
    if group:
        entries = _by_group(table, entries, group, column)
    entries = [each for each in entries if not math.isnan(each.value)]
    known = [each for each in entries if each.elements]
    if not known:
        raise InputError(f"{path} holds no value for any of the study's elements in its column {column!r}.")
    rows = [each.elements or () for each in known]
    starts = np.cumsum([0, *map(len, rows)])
    view = Rows(np.ones(starts[-1]), np.concatenate([NO_INDICES, [each for row in rows for each in row]]), starts)
    if fault := layout.outside_range(view, np.array([each.value for each in known]), oracle.outcomes, oracle.dim):
        raise table.error(known[fault[0]].row, column, f"{fault[1]} Nothing was recorded.")
    return entries


def _by_row(table: Table, columns: ElementColumns, values: Floats, skip_unknown: bool) -> list[Entry]:
    found: dict[tuple[str, ...], tuple[str, tuple[int] | None]] = {}
    entries = []
    for row, cells in enumerate(layout.name_cells(table, columns.names)):
        if cells not in found:
            try:
                element = layout.locate(columns, cells, table, row)
                found[cells] = fold(label_text(columns.problem.labels[element])), (element,)
            except InputError as error:
                if not skip_unknown:
                    raise InputError(f"{error} Nothing was recorded. --skip-unknown leaves such rows out.") from None
                found[cells] = fold("->".join(filter(None, cells))), None
        entries.append(Entry(*found[cells], float(values[row]), row))
    return entries


def _by_group(table: Table, entries: list[Entry], group: str, column: str) -> list[Entry]:
    groups: dict[str, list[Entry]] = defaultdict(list)
    for text, entry in zip(table.text(group), entries, strict=True):
        groups[fold(text)].append(entry)
    totals = []
    for members in groups.values():
        first = next((each for each in members if not math.isnan(each.value)), members[0])
        names: set[str] = set()
        for each in members:
            if not math.isnan(each.value) and each.value != first.value:
                fault = (
                    f"Row {table.rows[first.row]} gives this group the total {first.value:.12g}. Give each one total."
                )
                raise table.error(each.row, column, fault)
            if each.name in names:
                raise table.error(each.row, group, f"This group holds {each.name!r} twice. Delete one of the rows.")
            names.add(each.name)
        elements = tuple(each.elements[0] for each in members if each.elements)
        whole = elements if len(elements) == len(members) else None
        totals.append(Entry(" + ".join(sorted(names)), whole, first.value, first.row))
    return totals


def learn(study: Study, path: Path, entries: list[Entry], *, replace: bool, again: bool) -> Report:
    """Give the study the entries that it has not had, and note the log so that it is recognised next time."""
    notes = study.notes
    logs: list[dict[str, Any]] = notes.setdefault("logs", [])
    content = _running_digests([f"{each.name}={each.value + 0.0:.12g}" for each in entries])
    shape = _running_digests([each.name for each in entries])
    repeated = [log for log in logs if log["size"] <= len(entries) and content[log["size"]] == log["content"]]
    edited = [
        log
        for log in logs
        if log["name"] == path.name and log["size"] <= len(entries) and shape[log["size"]] == log["shape"]
    ]
    earlier = None if again else max(repeated or edited, key=lambda log: log["size"], default=None)
    corrects = earlier is not None and not repeated
    if corrects and not replace:
        raise InputError(
            f"A log named {path.name} was imported before, with the same rows but other values. Nothing was recorded. "
            "Add --replace if this one corrects it. If it is new data, give the file another name."
        )
    if replace and earlier is None:
        raise InputError(f"No log named {path.name} with these rows was imported, so there is nothing to replace.")
    log = {"name": path.name, "size": 0, "parts": []} if earlier is None else earlier
    start: Any = log["size"]
    parts: Any = log["parts"]
    for key, begin, end in parts if corrects else ():
        _observe(study, entries[begin:end], key, replace=True)
    if start < len(entries):
        parts = [*parts, (key := f"{path.name} #{len(logs) + 1}", start, len(entries))]
        _observe(study, entries[start:], key, replace=False)
    if corrects:
        logs[logs.index(log)] = log | {"content": content[start]}
    if start < len(entries):
        logs.append(
            {"name": path.name, "size": len(entries), "parts": parts, "content": content[-1], "shape": shape[-1]}
        )
    study.notes = notes
    return _report(path, entries[start:], start, log["name"], corrects)


def _observe(study: Study, entries: list[Entry], key: str, *, replace: bool) -> None:
    labels = study.oracle.labels
    named = {each: labels.take(np.array(each)) for each in {entry.elements for entry in entries} if each}
    known = [(named[each.elements], each.value) for each in entries if each.elements]
    study.observe([probe for probe, _ in known], [value for _, value in known], key=key, replace=replace)


def _running_digests(texts: Sequence[str]) -> list[int]:
    """Return a digest of each beginning of the list. It is a sum, so that sorting a log does not disguise it."""
    hashes = {text: int.from_bytes(hashlib.sha256(text.encode()).digest()[:16]) for text in set(texts)}
    return list(accumulate(map(hashes.__getitem__, texts), lambda total, each: (total + each) % _MODULUS, initial=0))


def _report(path: Path, fresh: list[Entry], repeated: int, origin: object, corrected: bool) -> Report:
    unknown = [each.name for each in fresh if not each.elements]
    imported = len(fresh) - len(unknown)
    lines = [f"Imported {counted(imported, 'value')} from {path}."] * bool(fresh)
    if corrected:
        lines.append(f"Replaced the {counted(repeated, 'value')} imported before.")
    elif repeated:
        lines.append(f"Left out {counted(repeated, 'value')} imported before, from {origin}. --again counts them anew.")
    if unknown:
        lines.append(f"Left out {counted(len(unknown), 'value')} of unknown names: {some_of(sorted(set(unknown)))}.")
    data = {"imported": imported, "repeated": repeated * (not corrected), "replaced": repeated * corrected}
    return Report(data | {"unknown": len(unknown)}, lines)

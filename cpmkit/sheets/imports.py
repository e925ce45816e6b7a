"""Counting each row of a log once, however often it is imported, grown or corrected."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.sheets.earlier_logs import EarlierLogs, Held, Note, RowCounts, signature, weighted_signature
from cpmkit.sheets.logs import LogEntry, oldest_first
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study


@dataclass
class Imported:
    """What became of a log's values.

    Attributes:
        imported: How many are new to the study.
        repeated: How many it had before, and keeps, corrected or not.
        withdrawn: How many it had before, and has no more.
        unknown: How many are left out, by their unknown name.
        earlier: The name of the largest earlier log that this one holds, or None.
        namesake: Whether another log of this name had other rows.
    """

    imported: int = 0
    repeated: int = 0
    withdrawn: int = 0
    unknown: Counter[str] = field(default_factory=Counter)
    earlier: str | None = None
    namesake: bool = False


def learn(
    study: Study, path: Path, entries: list[LogEntry], *, replace: bool, again: bool, skip_unknown: bool
) -> Imported:
    """Give the study the entries that it has not had, and note the log so that it is recognised next time."""
    logs = EarlierLogs(study)
    namesakes = [] if again else logs.named(path.name)
    parents = [_meant(logs, namesakes, entries)] if replace and namesakes else []
    replaced = logs.lineage(parents)
    pairs, rest = _pair(logs, replaced, entries)
    if not again:
        parents += logs.within(rest, replaced)
    held, fresh = _pair(logs, logs.lineage(parents, replaced), rest)
    pairs |= held
    if replace and not parents:
        raise InputError(f"No log named {path.name} was imported, so there is nothing to replace.")
    if not replace:
        _refuse_a_correction(logs, [each for each in namesakes if each not in pairs], set(pairs), entries, fresh)
        _refuse_other_counts(logs, pairs, path)
    if not skip_unknown and (fault := next((each.fault for each in fresh if each.fault), None)):
        raise InputError(f"{fault()} Nothing was recorded. --skip-unknown leaves such rows out.")

    done = Imported(earlier=logs.notes[parents[0]]["name"] if parents else None)
    done.namesake = bool(namesakes and not parents)
    for place, partners in pairs.items():
        _settle(study, logs, place, partners, done, redate=replace)
    noted = any(logs.notes[each]["name"] == path.name and not logs.notes[each]["cut"] for each in pairs)
    if fresh or done.withdrawn or not noted:
        logs.notes.append(
            Note(
                name=path.name,
                size=len(entries),
                own=len(fresh),
                parents=parents,
                keys=[],
                waiting=[],
                cut=False,
                dates={},
            )
        )
        _take(study, logs.notes, len(logs.notes) - 1, fresh, done)
    study.notes |= {"logs": logs.notes}
    return done


def _pair(
    logs: EarlierLogs, places: set[int], entries: list[LogEntry]
) -> tuple[dict[int, list[LogEntry | None]], list[LogEntry]]:
    """Find each row of these imports among the entries: as it was, else with another value. Also return the rest."""
    pairs: dict[int, list[LogEntry | None]] = {place: [None] * len(logs.rows([place])) for place in sorted(places)}
    keys: list[Callable[[Held | LogEntry], Hashable]] = [weighted_signature, signature, attrgetter("name")]
    if entries and entries[0].day is not None:
        keys[:0] = [lambda row: (row.day, *weighted_signature(row)), lambda row: (row.day, *signature(row))]
        keys.insert(2, attrgetter("day", "name"))
    for key in keys if places else ():
        if not entries:
            break
        queues: dict[Hashable, deque[LogEntry]] = defaultdict(deque)
        for entry in entries:
            queues[key(entry)].append(entry)
        for place, partners in pairs.items():
            for at, row in enumerate(logs.rows([place])):
                if partners[at] is None and (queue := queues.get(key(row))):
                    partners[at] = queue.popleft()
        entries = sorted((entry for queue in queues.values() for entry in queue), key=oldest_first)
    return pairs, entries


def _meant(logs: EarlierLogs, namesakes: list[int], entries: list[LogEntry]) -> int:
    """Return the log that the entries correct. One name may have served for several, such as each day's export."""
    ours = RowCounts.of(entries)

    def likeness(place: int) -> tuple[int, ...]:
        rows = logs.rows(logs.lineage([place]))
        theirs = RowCounts.of(rows)
        if _same_names(theirs, entries):
            return 1, len(rows), ours.holds(theirs), place
        return 0, (ours.rows & theirs.rows).total(), (ours.names & theirs.names).total(), place

    return max(namesakes, key=likeness)


def _same_names(log: RowCounts, entries: list[LogEntry]) -> bool:
    """Return whether the entries begin or end with the log's rows, whatever their values."""
    size = log.names.total()
    return size > 0 and any(
        Counter(each.name for each in end) == log.names for end in (entries[:size], entries[-size:])
    )


def _refuse_a_correction(
    logs: EarlierLogs, namesakes: list[int], held: set[int], entries: list[LogEntry], fresh: list[LogEntry]
) -> None:
    """Refuse what looks like a changed version of a log of the same name, since its other rows would count twice."""
    if not fresh or not namesakes:
        return
    ours, known = RowCounts.of(entries), len(entries) - len(fresh)
    for place in namesakes:
        name, lineage = logs.notes[place]["name"], logs.lineage([place])
        rows = logs.rows(lineage)
        theirs = RowCounts.of(rows)
        mostly = ours.names >= theirs.names and 2 * (ours.rows & theirs.rows).total() > len(rows)
        if len(rows) > known and (mostly or _same_names(theirs, entries)):
            raise InputError(
                f"A log named {name} was imported before, with the same rows but other values or dates. Nothing was "
                "recorded. Add --replace if this one corrects it. If it is new data, give the file another name."
            )
        if shared := len(logs.rows(lineage & held)):
            raise InputError(
                f"{name} was imported before, but beyond {counted(shared, 'value')} it had other rows, so some may "
                "count twice. Nothing was recorded. Add --replace if this one corrects it, or --again if it is all new."
            )


def _refuse_other_counts(logs: EarlierLogs, pairs: dict[int, list[LogEntry | None]], path: Path) -> None:
    for place, partners in pairs.items():
        for row, entry in zip(logs.rows([place]), partners, strict=True):
            if row.key and entry and weighted_signature(entry) != weighted_signature(row):
                raise InputError(
                    f"{path.name} holds the values of {logs.notes[place]['name']}, which was imported before, but with "
                    "other counts or contexts. Nothing was recorded. Add --replace if this one corrects it, or --again "
                    "if it is all new."
                )


def _settle(
    study: Study, logs: EarlierLogs, place: int, partners: list[LogEntry | None], done: Imported, *, redate: bool
) -> None:
    """Make an earlier import say what its partners do. Corrected values keep their place in the study's history."""
    note = logs.notes[place]
    by_key: dict[str | None, list[tuple[Held, LogEntry | None]]] = defaultdict(list)
    for row, entry in zip(logs.rows([place]), partners, strict=True):
        by_key[row.key].append((row, entry))
    waiting = [entry for _, entry in by_key.pop(None, []) if entry]
    for key, pairs in by_key.items():
        kept = [(row.probe or [], entry) for row, entry in pairs if entry]
        if any(
            entry is None or weighted_signature(entry) != weighted_signature(row) or (redate and entry.day != row.day)
            for row, entry in pairs
        ):
            arguments = _values(note, str(key), [each for _, each in kept])
            study.observe([probe for probe, _ in kept], **arguments, key=key, replace=True)
        done.repeated += len(kept)
        done.withdrawn += len(pairs) - len(kept)
    note["own"] = len(partners) - partners.count(None)
    note["cut"] |= None in partners
    _take(study, logs.notes, place, waiting, done)


def _values(note: Note, key: str, entries: list[LogEntry]) -> dict[str, Any]:
    """Return the arguments of `observe`, and note the dates. A plugin may take nothing but values."""
    values, counts = [each.value for each in entries], [each.weight for each in entries]
    arguments: dict[str, Any] = {"values": values} if set(counts) <= {1} else {"values": values, "counts": counts}
    least = min((each.age for each in entries), default=0)
    # Corrected rows are learnt at the time of their import, when the log was shorter and they were younger.
    youngest = note["dates"].pop(key, (0 if key in note["keys"] else least,))[0]
    if any(ages := [each.age - least + youngest for each in entries]):
        arguments["ages"] = ages
    if any(ages) or any(each.day for each in entries):
        note["dates"][key] = youngest, [(day, len(list(run))) for day, run in groupby(each.day for each in entries)]
    return arguments | {"contexts": contexts} if any(contexts := [each.context for each in entries]) else arguments


def _take(study: Study, notes: list[Note], place: int, entries: list[LogEntry], done: Imported) -> None:
    """Observe the entries whose names the study knows. The others wait for a later import of the log."""
    note = notes[place]
    note["waiting"] = [(each.name, each.value) for each in entries if each.fault]
    done.unknown.update(name for name, _ in note["waiting"])
    if known := [each for each in entries if each.elements]:
        key = f"{note['name']} #{place + 1}" + (f".{len(note['keys'])}" if note["keys"] else "")
        labels = study.oracle.labels
        named = {each: labels.take(np.array(each)) for each in {entry.elements for entry in known}}
        study.observe([named[each.elements] for each in known], **_values(note, key, known), key=key)
        note["keys"].append(key)
        done.imported += len(known)

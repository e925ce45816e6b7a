"""Counting each row of a log once, however often it is imported, grown or corrected."""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TypedDict

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.sheets import layout
from cpmkit.sheets.logs import Entry, probe_name
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

_MODULUS = 2**128


@dataclass(frozen=True)
class Imported:
    """What became of a log's values.

    Attributes:
        grew: Whether it had rows that no earlier log had.
        imported: How many values are new to the study.
        repeated: How many it had before.
        earlier: The name of the log that they came from, or None.
        namesake: Whether another log of this name had other rows.
        unknown: How many are left out, by their unknown name.
    """

    grew: bool
    imported: int
    repeated: int
    earlier: str | None
    namesake: bool
    unknown: Counter[str]


class _Import(TypedDict):
    """What a study's notes keep of one import.

    Attributes:
        name: The file's name.
        size: How many entries the file had.
        content: The digest of their names and values.
        shape: The digest of their names alone.
        parent: The place in the notes of the import that the file began with, or None.
        keys: Those under which the entries past the parent's were observed.
        skipped: How many of those entries were left out as unknown, by name.
    """

    name: str
    size: int
    content: int
    shape: int
    parent: int | None
    keys: list[str]
    skipped: dict[str, int]


def learn(
    study: Study, path: Path, entries: list[Entry], *, replace: bool, again: bool, skip_unknown: bool
) -> Imported:
    """Give the study the entries that it has not had, and note the log so that it is recognised next time."""
    notes = study.notes
    logs: list[_Import] = notes.setdefault("logs", [])
    content = _running_digests([f"{each.name}={each.value + 0.0:.12g}" for each in entries])
    shape = _running_digests([each.name for each in entries])
    parent = None if again else _recognise(logs, path.name, content, shape, replace)
    chain = _chain(logs, parent)
    start = chain[-1]["size"] if chain else 0
    old, fresh = entries[:start], entries[start:]
    unknown = [each for each in fresh if each.fault]
    if unknown and not skip_unknown:
        raise InputError(f"{unknown[0].fault} Nothing was recorded. --skip-unknown leaves such rows out.")
    skipped = {name for log in chain for name in log["skipped"]}
    late = 0
    if replace or any(each.elements and each.name in skipped for each in old):
        late = _revisit(study, chain, old, replace)
    if replace:
        chain[-1]["content"] = content[start]
    imported, repeated = len(fresh) - len(unknown) + late, start - late - _waiting(chain)
    earlier = chain[-1]["name"] if chain else None
    namesake = not chain and not again and any(log["name"] == path.name for log in logs)
    if fresh:
        key = f"{path.name} #{len(logs) + 1}"
        chain.append(
            _Import(
                name=path.name,
                size=len(entries),
                content=content[-1],
                shape=shape[-1],
                parent=parent,
                keys=[key],
                skipped=dict(Counter(each.name for each in unknown)),
            )
        )
        logs.append(chain[-1])
        _observe(study, fresh, key)
    study.notes = notes
    waiting = sum((Counter(log["skipped"]) for log in chain), Counter[str]())
    return Imported(bool(fresh), imported, repeated, earlier, namesake, waiting)


def _recognise(logs: list[_Import], name: str, content: list[int], shape: list[int], replace: bool) -> int | None:
    """Return the place of the longest import that this log begins with, as it was or with corrected values."""
    matches = []
    for place, log in enumerate(logs):
        if (size := log["size"]) < len(content):
            same = content[size] == log["content"]
            if same or (log["name"] == name and shape[size] == log["shape"]):
                matches.append((size, same, place))
    if not matches:
        if replace:
            raise InputError(f"No log named {name} with these rows was imported, so there is nothing to replace.")
        return None
    size, same, place = max(matches)
    if not same and not replace:
        raise InputError(
            f"A log named {name} was imported before, with the same rows but other values. Nothing was recorded. "
            "Add --replace if this one corrects it. If it is new data, give the file another name."
        )
    if size < len(content) - 1 and any(log["parent"] == place and log["name"] == name for log in logs):
        raise InputError(
            f"{name} was imported before, but after its first {counted(size, 'value')} it had other rows, so some may "
            "count twice. Nothing was recorded. Restore those rows, or put the new ones in a file of their own."
        )
    return place


def _chain(logs: list[_Import], place: int | None) -> list[_Import]:
    """Return the imports through which a log has grown to this one, oldest first."""
    chain = []
    while place is not None:
        chain.append(logs[place])
        place = logs[place]["parent"]
    return chain[::-1]


def _waiting(chain: list[_Import]) -> int:
    return sum(sum(log["skipped"].values()) for log in chain)


def _revisit(study: Study, chain: list[_Import], entries: list[Entry], replace: bool) -> int:
    """Correct what was imported if asked to. Import what was unknown and no longer is, and return how much that was.

    Entries are paired with stored values by name, since rows may have been sorted, and workers may have left.
    """
    identity = layout.naming(study, study.oracle.problem).identity
    queues: dict[str, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        queues[entry.name].append(entry)
    frame = study.observations()
    stored = {key: list(rows["probe"]) for key, rows in frame[frame["decision"].isna()].groupby("key")}
    before = _waiting(chain)
    for log in chain:
        for key in log["keys"]:
            probes = stored.get(key, [])
            values = [queues[probe_name(map(identity, each))].popleft().value for each in probes]
            if replace and probes:
                study.observe(probes, values, key=key, replace=True)
        late = [queues[name].popleft() for name, count in log["skipped"].items() for _ in range(count)]
        if any(each.elements for each in late):
            log["keys"].append(f"{log['keys'][0]}.{len(log['keys'])}")
            log["skipped"] = dict(Counter(each.name for each in late if each.fault))
            _observe(study, late, log["keys"][-1])
    return before - _waiting(chain)


def _observe(study: Study, entries: list[Entry], key: str) -> None:
    labels = study.oracle.labels
    known = [each for each in entries if each.elements]
    named = {each: labels.take(np.array(each)) for each in {entry.elements for entry in known}}
    if known:
        study.observe([named[each.elements] for each in known], [each.value for each in known], key=key)


def _running_digests(texts: Sequence[str]) -> list[int]:
    """Return a digest of each beginning of the list. It is a sum, so that sorting a log does not disguise it."""
    hashes = {text: int.from_bytes(hashlib.sha256(text.encode()).digest()[:16]) for text in set(texts)}
    return list(accumulate(map(hashes.__getitem__, texts), lambda total, each: (total + each) % _MODULUS, initial=0))

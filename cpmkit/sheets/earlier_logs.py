"""The logs that a study has imported, and which of them a new log holds."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, repeat
from typing import Any, NamedTuple, TypedDict

from cpmkit.core.arrays import Label
from cpmkit.core.context import Context
from cpmkit.io.names import fold
from cpmkit.sheets import layout
from cpmkit.sheets.logs import LogEntry, probe_name
from cpmkit.study.study import Study


class Note(TypedDict):
    """What a study's notes keep of one import. The log is its own rows, and those of all its ancestors.

    Attributes:
        name: The file's name.
        size: How many values the file had.
        own: How many of them no earlier log had.
        parents: The places in the notes of the earlier logs that it held.
        keys: Those under which its own rows were observed.
        waiting: The names and values of those that were left out as unknown. The first release kept no values.
        cut: Whether rows were withdrawn. What is left was never a file, so it counts only as part of a later log.
        dates: For each key with dated rows, the youngest one's age, and the rows' days as runs of a day and a length.
    """

    name: str
    size: int
    own: int
    parents: list[int]
    keys: list[str]
    waiting: list[tuple[str, float | None]]
    cut: bool
    dates: dict[str, tuple[float, list[tuple[int | None, int]]]]


class Held(NamedTuple):
    """A row of an earlier log. One that waits for its name to join has no key and no probe."""

    name: str
    value: float | None
    key: str | None
    probe: list[Label] | None
    weight: float = 1.0
    context: Context | None = None
    day: int | None = None


@lru_cache(maxsize=2**14)
def _rounded(number: float) -> float:
    return float(f"{number:.12g}")


def signature(row: Held | LogEntry) -> tuple[str, float | None]:
    """Return what makes two rows the same. A spreadsheet may change a value's last digits."""
    return row.name, None if row.value is None else _rounded(row.value)


def weighted_signature(row: Held | LogEntry) -> tuple[Any, ...]:
    """Add the count and the context. A row is recognised without them, or a log that gains them would count twice."""
    fields = sorted(row.context.items()) if isinstance(row.context, dict) else ()
    context = [(name, fold(each) if isinstance(each, str) else _rounded(each)) for name, each in fields]
    return *signature(row), _rounded(row.weight), *context


@dataclass(frozen=True)
class RowCounts:
    """Rows counted with repeats: by name, by name and value, and by those and the day."""

    names: Counter[str]
    rows: Counter[tuple[str, float | None]]
    dated: Counter[tuple[Any, ...]]

    @staticmethod
    def of(rows: Collection[Held] | Collection[LogEntry]) -> "RowCounts":
        """Count these rows. One whose value was not kept counts by its name alone."""
        valued = (signature(each) for each in rows if each.value is not None)
        dated = ((each.day, *signature(each)) for each in rows if each.day is not None)
        return RowCounts(Counter(each.name for each in rows), Counter(valued), Counter(dated))

    def holds(self, other: "RowCounts") -> bool:
        """Return whether all of the other's rows are among these. Days count only if both have them."""
        pairs: Any = [
            (self.names, other.names),
            (self.rows, other.rows),
            *[(self.dated, other.dated)] * bool(self.dated),
        ]
        return all(ours[key] >= count for ours, theirs in pairs for key, count in theirs.items())


class EarlierLogs:
    """The notes of a study's imports. Their rows are read from the study only when they are needed."""

    def __init__(self, study: Study) -> None:
        stored = study.notes.get("logs", [])
        self.notes = [_upgraded(each, stored) for each in stored]
        self._study, self._rows = study, dict[int, list[Held]]()
        self._identity = cache(layout.naming(study, study.oracle.problem).identity)

    def rows(self, places: Iterable[int]) -> list[Held]:
        """Return the own rows of these imports, as the study has them now."""
        return [row for place in sorted(places) for row in self._own_rows(place)]

    def lineage(self, places: Iterable[int], without: Collection[int] = ()) -> set[int]:
        """Return these imports and their ancestors, stopping at those in `without`."""
        found, todo = set(), list(places)
        while todo:
            if (place := todo.pop()) not in found and place not in without:
                found.add(place)
                todo += self.notes[place]["parents"]
        return found

    def named(self, name: str) -> list[int]:
        """Return the logs of this name, each in its last version."""
        places = [place for place, note in enumerate(self.notes) if note["name"] == name]
        outgrown = self.lineage(parent for place in places for parent in self.notes[place]["parents"])
        return [place for place in places if place not in outgrown]

    def within(self, entries: Sequence[LogEntry], taken: Collection[int] = ()) -> list[int]:
        """Return logs that the entries hold side by side, largest first. The rows of `taken` are accounted for."""
        left, taken = RowCounts.of(entries), set(taken)
        possible = set(taken)
        for place, note in enumerate(self.notes):
            fits = possible.issuperset(note["parents"]) and note["own"] <= len(entries)
            if fits and left.holds(RowCounts.of(self._own_rows(place))):
                possible.add(place)
        found = []
        for place in sorted(possible, key=lambda each: (self.notes[each]["size"], each), reverse=True):
            if place in taken or self.notes[place]["cut"]:
                continue
            places = self.lineage([place], taken)
            needed = RowCounts.of(self.rows(places))
            # Any file would hold a log that was withdrawn altogether.
            if left.holds(needed) and (needed.names or taken.intersection(self.notes[place]["parents"])):
                left.names.subtract(needed.names)
                left.rows.subtract(needed.rows)
                left.dated.subtract(needed.dated if left.dated else ())
                taken |= places
                found.append(place)
        return found

    def days(self, key: str | None) -> Iterator[int | None]:
        """Yield the day of each row that was observed under this key, or None, without end."""
        runs = next((note["dates"][key][1] for note in self.notes if key in note["dates"]), [])
        return chain(*(repeat(day, length) for day, length in runs), repeat(None))

    def _own_rows(self, place: int) -> list[Held]:
        if place not in self._rows:
            note = self.notes[place]
            self._rows[place] = [
                Held(probe_name(map(self._identity, probe)), value, key, probe, weight, context, day)
                for key in note["keys"]
                for (probe, value, weight, context), day in zip(self._study.observed(key), self.days(key), strict=False)
            ] + [Held(name, value, None, None) for name, value in note["waiting"]]
        return self._rows[place]


def _upgraded(note: Any, notes: list[Any]) -> Note:
    """Read an older note, which has no dates. In the first release, a log could only begin with one other."""
    if "parents" in note:
        return {"dates": {}} | note  # type: ignore[no-any-return]
    parents = [] if note["parent"] is None else [note["parent"]]
    return Note(
        name=note["name"],
        size=note["size"],
        own=note["size"] - sum(notes[each]["size"] for each in parents),
        parents=parents,
        keys=note["keys"],
        waiting=[(name, None) for name in Counter(note["skipped"]).elements()],
        cut=False,
        dates={},
    )

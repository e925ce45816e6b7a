"""What a study's latest rounds were like, by week and by person, for the report."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from cpmkit.core.arrays import Label
from cpmkit.problems.matching import Matching
from cpmkit.sheets.history import day_of, rows_of
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study

_MOST_ROUNDS, _MOST_PERIODS, _BLOCKS = 2000, 26, 12


@dataclass
class Checks:
    """Values, oldest first, each with its count and the name of its round."""

    values: list[tuple[float, float, str]] = field(default_factory=list)
    rounds: int = 0

    def count(self) -> float:
        """Return how many outcomes were checked."""
        return sum(times for _, times, _ in self.values)

    def mean(self) -> float:
        """Return their average."""
        return sum(value * times for value, times, _ in self.values) / (self.count() or float("nan"))


class Activity:
    """The latest rounds, summed up.

    Attributes:
        records: Those rounds, by id.
        by_week: Whether the periods are weeks. Rounds that were all made within a few days go in blocks instead.
        periods: For each one's name, the checks of the learner's rounds, and of the old plan's.
        people: The checks of each worker of a matching, or else of each element.
        volume: How many outcomes counted in an average round.
        has_volumes: Whether that is from volumes, and not just the number of elements.
        unit: What a round is called.
    """

    def __init__(self, study: Study) -> None:
        self.records = {each.decision.id: each for each in study.records(last=_MOST_ROUNDS)}
        held = [each for each in self.records.values() if each.status != "cancelled"]
        days = [day_of(each) or each.asked_at.date() for each in held]
        self.by_week = bool(days) and max(days) - min(days) >= timedelta(7)
        self.unit = "day" if len(set(days)) == len(days) > 1 else "round"
        self.has_volumes = any(each.decision.circumstances.volumes is not None for each in held)
        problem, block, total = study.oracle.problem, -(-len(held) // _BLOCKS), 0.0
        periods: dict[date | int, tuple[Checks, Checks]] = defaultdict(lambda: (Checks(), Checks()))
        self.people: dict[Label, Checks] = defaultdict(Checks)
        for place, (record, day) in enumerate(zip(held, days, strict=True)):
            start = day - timedelta(day.weekday()) if self.by_week else held[place - place % block].decision.id
            side = periods[start][bool(record.controlled)]
            for row in rows_of(record):
                who: Any = row.probe[0] if row.probe else None
                who = who[1] if who and isinstance(problem, Matching) else who
                if row.chosen in ("yes", "stood in"):
                    self.people[who].rounds += 1
                    total += 1.0 if row.volume is None else row.volume
                if row.value is not None and row.times and row.probe and row.chosen != "no" and problem.payoffs is None:
                    # A route's total is what matters, however many links it has.
                    parts = len(row.probe) if problem.min_size == problem.max_size else 1
                    side.values.append((row.value / parts, row.times * parts, ""))
                    if len(row.probe) == 1:
                        self.people[who].values.append((row.value, row.times, self.name(record)))
        self.volume = total / len(held) if total else float(problem.max_size)
        self.periods = [
            (f"{start.day} {start:%b}" if isinstance(start, date) else str(start), *periods[start])
            for start in sorted(periods)
            if any(each.values for each in periods[start])
        ][-_MOST_PERIODS:]

    def name(self, record: Record | int) -> str:
        """Return what a manager would call a round."""
        if isinstance(record, int) and record not in self.records:
            return f"no. {record}"
        record = self.records[record] if isinstance(record, int) else record
        return f"{day.day} {day:%b}" if (day := day_of(record)) else record.key or f"no. {record.decision.id}"

    def exceptions(self) -> dict[str, list[str]]:
        """Return the rounds that did not go as usual, by what happened."""
        found: dict[str, list[str]] = defaultdict(list)
        for record in self.records.values():
            planned, extra = record.planned or record.decision, record.decision.circumstances.extra_budget
            happened = {
                "A decision was cancelled, and counts nowhere": record.status == "cancelled",
                "Never scored": record.status == "expired",
                "Still waiting for scores": record.status == "pending",
                "Worked otherwise than planned, and counted as worked": set(planned.items)
                != set(record.decision.items),
                "Given extra budget": extra and record.status != "cancelled",
            }
            for what in filter(happened.get, happened):
                found[what].append(self.name(record))
        return found

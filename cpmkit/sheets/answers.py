"""Filled sheets into a study."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.clicks import Cascade
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.evidence.spare_columns import COUNTS
from cpmkit.io.cells.numbers import yes_or_no
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NO_COUNT, VALUE_HEADINGS, NamedRows
from cpmkit.io.names import NameFinder, fold, label_text
from cpmkit.io.tables import name_unused
from cpmkit.io.unread import refuse_unread
from cpmkit.sheets import layout
from cpmkit.sheets.stand_ins import Cell, as_played
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study

# A spreadsheet keeps 15 digits, so a sheet that was only saved again may differ by this share.
_SAME = 1e-14
_OUR_MARK = re.compile(r"in total|nothing$|this row$")


@dataclass(frozen=True)
class ToldSheet:
    """What the sheets did to one decision.

    Attributes:
        record: The decision as it was before.
        changed: Whether the sheets held news.
        recorded: How many values are new.
        corrected: How many were changed or withdrawn.
        missing: How many it still lacks.
        values: Its values now, with None for those.
        stood_in: What was done beside the decision, or in place of a part of it.
        did_not_work: What was chosen and not done.
        further_audits: What was audited unasked, stand-ins aside.
    """

    record: Record
    changed: bool
    recorded: int
    corrected: int
    missing: int
    values: list[float | None]
    stood_in: list[Label]
    did_not_work: list[Label]
    further_audits: list[Label]


class _Answers:
    """What the sheets say of one decision, by the number of the probe."""

    def __init__(self, record: Record, columns: ElementColumns) -> None:
        self.record, self.columns = record, columns
        self.cells: dict[int, Cell] = {}
        self._unfilled: list[Cell] = []
        self._marks = layout.instructions(record)[0]
        self._chosen = set(record.decision.action.tolist())
        self._places = {element: place for place, element in enumerate(record.decision.view.elements.tolist())}

    @property
    def is_filled(self) -> bool:
        """Whether there is more than the known values that the sheet came with, or nothing more to fill in."""
        known = layout.known_values(self.record)
        if len(known) == self.record.decision.view.size:
            return bool(self.cells)
        return any(known.get(probe) != cell.value for probe, cell in self.cells.items())

    def add(self, cell: Cell) -> None:
        """Take in one row."""
        decision, text, report = self.record.decision, cell.text, cell.report
        total = layout.TOTAL_ROW.match(fold(report))
        if not text:
            if not math.isnan(cell.count):
                raise cell.error("The row has a count but no value. Fill in the value or NA, or empty the count.")
            if any(cell.named.names[cell.row]) and not total and not layout.has_own_rows(self.record):
                self._unfilled.append(cell)
            return
        if total:
            probe = int(total[1] or 1) - 1
            if layout.has_own_rows(self.record) or not 0 <= probe < decision.view.size:
                raise cell.error(f"Decision {decision.id} asks for no such total. Delete the row.")
            self._put(probe, cell)
            return
        element = self._element(cell)
        name = label_text(self.record.problem.labels[element])
        watched = self.record.problem.payoffs is None and element in self._places
        if layout.shows_symbols(self.record.problem) and decision.view.size:
            for probe, share in enumerate(self._encoded(cell, text, element)):
                self._put(probe, replace(cell, value=share))
        elif watched and layout.has_own_rows(self.record):
            self._put(self._places[element], cell)
        elif not math.isnan(cell.value):
            cure = "Give only the total, in its own row" if watched else "Fill in only the rows that it marked"
            raise cell.error(
                f"Decision {decision.id} asks for no value of {name!r} alone. {cure}; "
                "single values can go in a log for `cpmkit study import`."
            )

    def merged(self, correct: bool, *, cascade: bool) -> tuple[list[float | None], list[float]]:
        """Return the values and counts that were told before, with the filled cells laid over it."""
        record, number = self.record, self.record.decision.id
        # The rows above a sum have no value, but say what it is the sum of.
        filled = {cell.named for cell in self.cells.values()}
        for cell in self._unfilled:
            if cell.named in filled:
                self._element(cell)
        values = np.array(record.values or [None] * record.decision.view.size, dtype=np.float64)
        counts, known = np.array(_counts(record)), layout.known_values(record)
        for probe, cell in self.cells.items():
            if record.total is not None and not correct:
                raise cell.error(
                    f"Decision {number} was told the total {record.total:.12g}. To correct it, add --replace."
                )
            if record.status == "expired" and not correct:
                raise cell.error(f"Decision {number} has expired. To tell it all the same, add --replace.")
            is_news = math.isnan(values[probe]) and not math.isnan(cell.value) and probe not in known
            if is_news and cell.among_counts and math.isnan(cell.count):
                raise cell.error(NO_COUNT)
            if not math.isnan(cell.count) and not math.isclose(counts[probe], cell.count, rel_tol=_SAME):
                if not math.isnan(values[probe]) and not correct:
                    told = f"Decision {number} was told the count {counts[probe]:.12g} here"
                    raise cell.error(f"{told}, not {cell.count:.12g}. To correct it, add --replace.")
                counts[probe] = cell.count
            if math.isclose(values[probe], cell.value, rel_tol=_SAME):
                continue
            if not math.isnan(values[probe]) and not correct:
                raise cell.error(f"Decision {number} was told {values[probe]:.12g} here. To correct it, add --replace.")
            values[probe] = cell.value
        fresh = np.where(np.isin(np.arange(len(values)), list(self.cells)), values, np.nan)
        if fault := layout.outside_range(record.decision.view, fresh, record.outcomes, record.problem.outcome_dim):
            raise self.cells[fault[0]].error(fault[1])
        if cascade:
            self._follow_cascade(values, correct)
        return [None if math.isnan(each) else each for each in values.tolist()], counts.tolist()

    def _follow_cascade(self, values: Floats, correct: bool) -> None:
        """All above the first 1 were passed over, so their cells may be left empty. None below it was looked at."""
        for cell in self.cells.values():
            if cell.value not in (0, 1) and not math.isnan(cell.value):
                raise cell.error("A cascade's values are 0 or 1. Write 1 where it stopped, or 0 in every row.")
        stops = sorted(probe for probe, cell in self.cells.items() if cell.value == 1)
        if correct and stops:
            # A corrected click takes the place of the earlier one, wherever that was.
            values[np.setdiff1d(np.arange(len(values)), list(self.cells))] = np.nan
        if not (values == 1).any():
            return
        first = int((values == 1).argmax())
        for probe in (first + 1 + np.flatnonzero(~np.isnan(values[first + 1 :]))).tolist():
            if probe in self.cells:
                raise self.cells[probe].error("Nothing is looked at below a cascade's first 1. Empty this cell.")
            raise self.cells[first].error("Values were told for the rows below this 1. To correct them, add --replace.")
        values[[probe for probe in range(first) if probe not in self.cells]] = 0.0

    def _element(self, cell: Cell) -> int:
        """Return the element that a row names, if the decision's own sheet has such a row."""
        element, report = cell.named.element(cell.row, self.columns), cell.report
        name, mark = label_text(self.record.problem.labels[element]), self._marks.get(element, "nothing")
        if element not in self._chosen and element not in self._marks:
            fault = f"did not choose {name!r}"
        elif _OUR_MARK.match(fold(report)) and fold(report) != mark:
            fault = f"marks {name!r} as {mark!r}, not {report!r}"
        else:
            return element
        raise cell.named.table.error(
            cell.row,
            None,
            f"Decision {self.record.decision.id} {fault}. Nothing was recorded. Check that the sheet is this study's. "
            "If this was done instead, put it in a log for `cpmkit study import`, with --group for a total.",
        )

    def _encoded(self, cell: Cell, text: str, element: int) -> list[float]:
        game: Any = self.record.problem
        with cell.named.table.blame(cell.row, cell.column):
            symbol = NameFinder(game.symbols[element], "signal").label(text)
        return list(game.encode([element], symbol))

    def _put(self, probe: int, cell: Cell) -> None:
        first = self.cells.setdefault(probe, cell)
        if not np.array_equal([first.value, first.count], [cell.value, cell.count], equal_nan=True):
            raise cell.error(
                f"{first.named.table.where(first.row)} gives another value or count for the same thing. Keep one."
            )


def tell(study: Study, paths: Sequence[Path], replace: bool, reading: dict[str, Any]) -> list[ToldSheet]:
    """Record all that the sheets say, or nothing."""
    with study.transaction():
        rows: dict[int, list[Cell]] = {}
        before: dict[int, Record] = {}
        for path in paths:
            _read(study, path, reading, rows, before)
        naming = cache(lambda number: layout.naming(study, before[number].problem))
        answers, firsts = {}, dict[int, int]()
        for number, record in before.items():
            columns = naming(firsts.setdefault(id(record.problem), number))
            done, own = as_played(record, rows[number], columns, study.oracle.feedback, replace)
            answers[number] = _Answers(done, columns)
            for row in own:
                answers[number].add(row)
        merged = {
            number: each.merged(replace, cascade=isinstance(study.oracle.feedback, Cascade))
            for number, each in answers.items()
            if each.is_filled or each.record is not before[number]
        }
        if not merged and any(each.record.status == "pending" for each in answers.values()):
            raise InputError(
                f"There is no value in {', '.join(map(str, paths))}. Fill in the last column and save the file. "
                "If none will come, write NA, or run `cpmkit study expire`."
            )
        unusual = {number for number in merged if answers[number].record.planned is not None}
        news = study.tell_many(
            [(number, *each) for number, each in merged.items() if number not in unusual], replace=True
        )
        news += [number for number in unusual if _tell_as_played(study, answers[number].record, *merged[number])]
    return [_told(each.record, merged.get(number), number in news) for number, each in answers.items()]


def _tell_as_played(study: Study, record: Record, values: list[float | None], counts: list[float]) -> bool:
    decision = record.decision
    said: list[Any] = [values, counts]
    if layout.is_audit(study.oracle.feedback):
        names = decision.labels.take(decision.view.elements)
        said = [{name: each[at] for at, name in enumerate(names) if values[at] is not None} for each in said]
    return study.tell(decision.id, said[0], counts=said[1], played=decision.items, replace=True)


def _read(
    study: Study, path: Path, reading: dict[str, Any], rows: dict[int, list[Cell]], records: dict[int, Record]
) -> None:
    problem = study.oracle.problem
    heading = layout.value_heading(problem, study.oracle.outcomes)
    columns = layout.naming(study, problem)
    others = [each for each in VALUE_HEADINGS if each not in map(fold, columns.names)]
    own = [layout.DECISION, heading], [layout.REPORT, layout.ROUND, layout.WORKED]
    named = NamedRows(path, columns, *own, whole=True, aliases={heading: others}, **reading)
    table = named.table
    if not len(table):
        raise InputError(f"{path} has no rows below its header. Feed back the sheet that `cpmkit study ask` wrote.")
    keys = table.text(layout.ROUND, blank=True) if table.columns.count(layout.ROUND) == 1 else [""] * len(table)
    numbered = list(_rows(named, heading, study.oracle.outcomes, layout.shows_symbols(problem)))
    for number, cell in numbered:
        row = cell.row
        if number not in records:
            with table.blame(row, layout.DECISION):
                records[number] = _as_told(study, number)
        if cell.text and records[number].status == "cancelled":
            raise cell.error(f"Decision {number} was cancelled. Feed back the sheet that took its place.")
        if cell.text and keys[row] and _is_other_round(keys[row], key := records[number].key):
            fault = f"Decision {number} is of the round {key!r}, not {keys[row]!r}. Nothing was recorded."
            raise table.error(row, layout.ROUND, f"{fault} Check the number, and that the sheet is this study's.")
        rows.setdefault(number, []).append(cell)
    table.skip(*(each for each in table.unread() if fold(each).removesuffix(" (round)") in layout.FOR_THE_READER))
    filled = [cell for _, cell in numbered if cell.text]
    refuse_unread(table, [each.row for each in filled], [COUNTS] * all(math.isnan(each.count) for each in filled))
    name_unused(table)


def _as_told(study: Study, number: int) -> Record:
    """Return a decision's record without the values that `expire` only assumed, which give way to any that come."""
    record = study.record(number)
    if record.values is None or record.assumed is None:
        return record
    values = [None if guess else each for each, guess in zip(record.values, record.assumed, strict=True)]
    return replace(record, status="told", values=values)


def _is_other_round(cell: str, key: str | None) -> bool:
    """Return whether the two differ, and not just as when a spreadsheet writes a date or a number in its own way."""
    if key is None or fold(cell) == fold(key):
        return False
    ours, theirs = (re.sub(r"\d", "0", fold(each)) for each in (key, cell))
    return ours == theirs or "0" not in ours or "0" not in theirs


def _rows(named: NamedRows, heading: str, scale: Outcomes | None, symbols: bool) -> Iterator[tuple[int, Cell]]:
    table, count = named.table, len(named.table)
    reports, worked = (
        table.text(each, blank=True) if each in table else [""] * count for each in (layout.REPORT, layout.WORKED)
    )
    table.text(layout.DECISION)
    numbers, texts = table.integers(layout.DECISION).tolist(), table.text(heading, blank=True)
    values, _, counts = named.scores(heading, scale, symbols=symbols)
    counted = bool(np.any(np.nan_to_num(counts, nan=1) != 1))
    for row, (value, times) in enumerate(zip(values.tolist(), counts.tolist(), strict=True)):
        if (answer := yes_or_no(worked[row])) is None and worked[row]:
            raise table.error(row, layout.WORKED, "Write yes or no, or nothing if all went as planned.")
        text = texts[row] or ("" if math.isnan(value) else repr(value))
        yield numbers[row], Cell(value, times, counted, named, row, heading, text, reports[row], answer)


def _counts(record: Record) -> list[float]:
    """Return the count of each of the decision's values."""
    return record.counts if record.counts and record.total is None else [1.0] * record.decision.view.size


def _told(record: Record, merged: tuple[list[float | None], list[float]] | None, news: bool) -> ToldSheet:
    before = record.values or [None] * record.decision.view.size, _counts(record)
    after = merged or before
    pairs = list(zip(zip(*before, strict=True), zip(*after, strict=True), strict=True))
    added = sum(old[0] is None and new[0] is not None for old, new in pairs)
    corrected = sum(old[0] is not None and new != old for old, new in pairs)
    done, planned = record.decision, record.planned or record.decision
    further = np.intersect1d(np.setdiff1d(done.view.elements, planned.view.elements), planned.action)
    changes = np.setdiff1d(done.action, planned.action), np.setdiff1d(planned.action, done.action), further
    corrected += news and record.total is not None
    return ToldSheet(record, news, added, corrected, after[0].count(None), after[0], *map(done.labels.take, changes))

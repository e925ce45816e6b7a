"""What a decision's sheet looks like, under each kind of feedback."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.models import Aggregate, Feedback, traits_of
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import Singles, View
from cpmkit.core.problem import Problem
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import COUNT
from cpmkit.io.names import fold, label_text
from cpmkit.problems.slate import Slate
from cpmkit.sheets.captions import caption
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study

DECISION, ROUND, CHOSEN, REPORT, AUDIT = "decision", "round", "chosen", "report", "audit"
SITUATION, PINNED, KNOWN_COST, VOLUME = "situation", "pinned", "known cost", "volume"
WORKED, POSITION = "worked", "position"
FOR_THE_READER = (POSITION, CHOSEN, AUDIT, SITUATION, PINNED, KNOWN_COST, VOLUME)
"""The columns that a sheet shows, and that say nothing when it comes back."""
TOTAL_ROW = re.compile(r"total(?: (\d{1,9}))?\b")
"""How the `report` cell of a row that takes a sum begins."""

_ROUNDING = 1e-9


def check_headings(names: Sequence[str]) -> None:
    """Refuse names for the elements' columns that a sheet uses for something else."""
    for name in names:
        if fold(name) in (DECISION, ROUND, CHOSEN, REPORT, "score", "loss", "signal"):
            raise InputError(f"Sheets have a column {name!r} of their own. Give other headings in label_columns.")


def naming(study: Study, problem: Problem) -> ElementColumns:
    """Return the columns that name this problem's elements in the study's tables."""
    return ElementColumns(problem, study.notes.get("columns"), lambda: study.departed)


def value_heading(problem: Problem, outcomes: Outcomes | None) -> str:
    """Return the heading of the column to fill in."""
    if shows_symbols(problem):
        return "signal"
    return "loss" if outcomes is not None and outcomes.sign > 0 else "score"


def shows_symbols(problem: Problem) -> bool:
    """Return whether an observation is one symbol, as in a finite game."""
    return hasattr(problem, "encode") and hasattr(problem, "symbols")


def has_own_rows(record: Record) -> bool:
    """Return whether each value belongs to one element, and so stands in that element's row."""
    return isinstance(record.decision.view, Singles) and record.problem.payoffs is None


def is_audit(feedback: Feedback) -> bool:
    """Return whether the learner picks which of its chosen elements are checked. `Aggregate(1)` keeps its own sheet."""
    traits = traits_of(feedback)
    return traits.shows == "probe" and traits.singles and not isinstance(feedback, Aggregate)


def sheet(record: Record, columns: ElementColumns, feedback: Feedback) -> tuple[list[str], list[list[Any]]]:
    """Return the header and the rows: one for each element that is chosen or watched, and one for each sum."""
    decision = record.decision
    chosen = dict.fromkeys(decision.action.tolist())
    reports, totals = instructions(record)
    elements = list(chosen | reports)
    cells: dict[str, list[Any]] = {DECISION: [decision.id] * (len(elements) + len(totals))}
    if record.key is not None:
        cells[ROUND] = [record.key] * len(cells[DECISION])
    if is_list(record.problem):
        places = [*range(1, len(chosen) + 1)]
        cells[POSITION] = places + [None] * (len(cells[DECISION]) - len(places))
    named = columns.rows(elements)
    for place, name in enumerate(columns.names):
        cells[name] = [row[place] for row in named] + [None] * len(totals)
    if len(elements) > len(chosen):
        cells[CHOSEN] = ["yes" if each in chosen else "no" for each in elements] + [None] * len(totals)
    for heading, column in _situation_cells(record, columns, elements, len(totals)).items():
        cells[heading + " (round)" * (heading in map(fold, columns.names))] = column
    if is_audit(feedback) and not {AUDIT, COUNT} & set(map(fold, columns.names)):
        cells[AUDIT] = ["yes" if each in reports else "no" for each in elements]
        cells[COUNT] = [None] * len(elements)
    elif not has_own_rows(record) or len(reports) < len(elements):
        cells[REPORT] = [reports.get(each, "nothing") for each in elements] + totals
    known = {int(decision.view.elements[probe]): value for probe, value in known_values(record).items()}
    cells[value_heading(record.problem, record.outcomes)] = [*map(known.get, elements), *[None] * len(totals)]
    return list(cells), [list(row) for row in zip(*cells.values(), strict=True)]


def is_list(problem: Problem) -> bool:
    """Return whether a decision's order is that of display."""
    return isinstance(problem, Slate)


def plan_table(columns: ElementColumns, labels: Sequence[Label], *, whole: bool = True) -> list[list[Any]]:
    """Return a header, and a row for each of these elements. A `whole` list has their positions too."""
    if whole and is_list(columns.problem):
        return [[POSITION, *columns.names], *([at, *columns.cells(each)] for at, each in enumerate(labels, 1))]
    return [list(columns.names), *map(columns.cells, labels)]


def known_values(record: Record) -> dict[int, float]:
    """Return the probes whose range is a single value, with that value."""
    if not has_own_rows(record):
        return {}
    low, high = (each[record.decision.view.elements] for each in record.outcomes.bounds(record.problem.dim))
    return {probe: float(low[probe]) for probe in np.flatnonzero(low == high).tolist()}


def _situation_cells(record: Record, columns: ElementColumns, elements: list[int], sums: int) -> dict[str, list[Any]]:
    """Absences alone add no column: the rows show who is there."""
    situation, cells = record.decision.circumstances, dict[str, list[Any]]()
    if situation.to_state().keys() - {"exclude", "audits", "volumes", "sampled"}:
        cells[SITUATION] = [caption(situation, columns)] * (len(elements) + sums)
    if situation.costs is not None:
        cells[KNOWN_COST] = situation.costs[elements].tolist() + [None] * sums
    if situation.volumes is not None:
        cells[VOLUME] = situation.volumes[elements].round(2).tolist() + [None] * sums
    if len(situation.include):
        cells[PINNED] = ["yes" if each else "no" for each in np.isin(elements, situation.include)] + [None] * sums
    return cells


def instructions(record: Record) -> tuple[dict[int, str], list[str]]:
    """Return what to report for each element that has a part in the feedback, and the captions of the sums."""
    problem: Any = record.problem
    action, view = record.decision.action, record.decision.view
    if not view.size:
        return {}, []
    if shows_symbols(problem):
        return {int(action[0]): "one of: " + ", ".join(map(label_text, problem.symbols[action[0]]))}, []
    if has_own_rows(record):
        return dict.fromkeys(view.elements.tolist(), "this row"), []
    parts, totals = defaultdict(list), []
    for number, (elements, coefficients) in enumerate(view.rows(), 1):
        name = "total" if view.size == 1 else f"total {number}"
        terms = list(zip(elements.tolist(), coefficients.tolist(), strict=True))
        if problem.payoffs is not None:
            totals.append(f"{name}: " + " + ".join(f"{factor:g} x outcome {each}" for each, factor in terms))
            continue
        for element, factor in terms:
            parts[element].append(f"in {name}" + ("" if factor == 1 else f" (x {factor:g})"))
        totals.append(f"{name} of the rows marked 'in {name}'")
    return {element: ", ".join(each) for element, each in parts.items()}, totals


def outside_range(view: View, values: Floats, outcomes: Outcomes, dim: int) -> tuple[int, str] | None:
    """Return the first value that the outcomes refuse, by its row of `view`, with the reason. NaN is no value."""
    low, high = view.bounds(*outcomes.bounds(dim))
    if outcomes.out_of_range == "accept":
        low, high = np.full(view.size, -1e100), np.full(view.size, 1e100)
    wrong = np.flatnonzero(np.maximum(low - values, values - high) > _ROUNDING * (np.abs(low) + np.abs(high)))
    if not len(wrong):
        return None
    row = int(wrong[0])
    return row, (
        f"{values[row]:.12g} is outside the range {low[row]:g} to {high[row]:g}. Correct it, or widen [outcomes] in "
        "the TOML file and run `cpmkit study migrate`."
    ) + " For so many right of so many, write 47/50." * bool(high[row] == 1 < values[row])

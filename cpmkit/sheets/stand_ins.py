"""What a filled sheet says was really done: who stood in for whom, and who was audited unasked."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.core.feedback.models import Feedback, traits_of
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import fold, label_text
from cpmkit.problems.matching import Matching
from cpmkit.sheets import layout
from cpmkit.study.history.frames import Record


@dataclass(frozen=True)
class Cell:
    """A row's cell for a value, which is NaN if there is none, as is the count.

    It is `among_counts` if other rows of its table have counts that matter. `report` and `worked` are what those
    columns say.
    """

    value: float
    count: float
    among_counts: bool
    named: NamedRows
    row: int
    column: str
    text: str
    report: str
    worked: bool | None

    def error(self, fault: str) -> InputError:
        """Return a refusal that says where the cell is."""
        return self.named.table.error(self.row, self.column, f"{fault} Nothing was recorded.")


def as_played(
    record: Record, cells: list[Cell], columns: ElementColumns, feedback: Feedback, correct: bool
) -> tuple[Record, list[Cell]]:
    """Return a decision's record as these rows say that it was carried out, and the rows of those who worked."""
    decision, audit, planned = record.decision, layout.is_audit(feedback), record.planned or record.decision
    if not (audit or traits_of(feedback).shows in ("chosen", "total")) or record.problem.payoffs is not None:
        if marked := [each for each in cells if each.worked is not None]:
            raise marked[0].error(f"Under {feedback!r}, a sheet cannot say who worked. Cancel the decision instead.")
        return record, cells
    named = [
        each for each in cells if any(each.named.names[each.row]) and not layout.TOTAL_ROW.match(fold(each.report))
    ]
    rows = [(_element(each, columns), each) for each in named if _names_an_element(each, columns)]
    chosen, idle = decision.action.tolist(), {element for element, each in rows if each.worked is False}
    # An unfilled copy of the sheet still lists those who were replaced.
    stale = set(planned.action.tolist()).difference(chosen) - {at for at, each in rows if each.text or each.worked}
    newcomers = {at: each for at, each in rows if at not in chosen and at not in idle | stale}
    told = (
        dict(zip(decision.view.elements.tolist(), record.values or (), strict=False))
        if layout.has_own_rows(record)
        else {}
    )
    scored = {at for at, value in told.items() if value is not None and not correct}
    for element, each in rows:
        if each.worked is False and (not math.isnan(each.value) or element in scored):
            raise each.error(
                "This one did not work, but has a value. Empty the cell and, if it was told, add --replace."
            )
    missing = set(chosen).difference(element for element, _ in rows)
    for each in named if missing else ():
        if all(each.named.names[each.row]):
            # An unknown name may have been written over a missing one, so it is refused even without a value.
            _element(each, columns)
    back = [each for element, each in rows if element in stale and element not in idle]
    if correct and back and missing.difference(planned.action.tolist()):
        raise back[0].error(
            f"Decision {decision.id} was told that someone stood in for this one. Add a column {layout.WORKED!r}, "
            "with yes here if that was a mistake, or no if it holds."
        )
    gone = idle | _replaced(record, newcomers, missing - scored, idle.intersection(chosen))
    action = np.array([each for each in chosen if each not in gone] + list(newcomers), dtype=np.int64)
    probe, ignored = decision.probe, {id(each) for element, each in rows if element in idle | stale}
    cells = [each for each in cells if id(each) not in ignored]
    if audit:
        audited = {*decision.view.elements.tolist(), *(at for at, each in rows if not math.isnan(each.value))}
        probe = np.intersect1d(action, np.array(list(audited), dtype=np.int64))
    view = feedback.view(action, probe, record.problem.dim) if audit or decision.view.size else decision.view
    done = replace(decision, action=action, probe=probe, view=view)
    if done == decision:
        return record, cells
    if record.status == "cancelled" or (
        (record.total is not None or (record.values and not told and any(record.values))) and not correct
    ):
        raise named[0].error(f"Decision {decision.id} is settled otherwise. To correct a total, add --replace.")
    times = dict(zip(told, record.counts or (), strict=False)) if record.total is None else {}
    seen = done.view.elements.tolist() if layout.has_own_rows(replace(record, decision=done)) else [-1]
    values, counts = [told.get(each) for each in seen], [times.get(each, 1.0) for each in seen]
    return replace(record, decision=done, planned=planned, values=values, counts=counts), cells


def _element(cell: Cell, columns: ElementColumns) -> int:
    try:
        return cell.named.element(cell.row, columns)
    except InputError as error:
        raise InputError(
            f"{error} If an outsider stood in, keep the planned name, and give it no in a column {layout.WORKED!r}."
        ) from None


def _names_an_element(cell: Cell, columns: ElementColumns) -> bool:
    """A note below the table is no stand-in, but a misspelt name with a value must be refused."""
    return bool(cell.text) or cell.worked is not None or columns.match(cell.named.names[cell.row]) is not None


def _replaced(record: Record, newcomers: dict[int, Cell], unlisted: set[int], idle: set[int]) -> set[int]:
    """Return those without a row whose places the newcomers took. Rows may also be missing for other reasons."""
    problem, unsure = record.problem, [each for each, cell in newcomers.items() if not cell.worked]
    if not newcomers:
        return set()
    # Another study's sheet would look like a whole team of stand-ins.
    plausible = 2 * len(unsure) <= len(record.decision.action)
    if plausible and len(unlisted) + len(idle) == len(newcomers):
        return unlisted

    def queue(element: int) -> int:
        return int(problem.rows[element]) if isinstance(problem, Matching) else 0

    gaps, missing = Counter(map(queue, newcomers)) - Counter(map(queue, idle)), Counter(map(queue, unlisted))
    for element in unsure:
        if not plausible or gaps[queue(element)] not in (0, missing[queue(element)]):
            raise newcomers[element].error(
                f"Decision {record.decision.id} did not choose {label_text(problem.labels[element])!r}, and it is not "
                f"clear whose place that took. Check that the sheet is this study's. If so, add a column "
                f"{layout.WORKED!r}, with yes here, and no in the row of anyone who was replaced."
            )
    return {each for each in unlisted if gaps[queue(each)] == missing[queue(each)]}

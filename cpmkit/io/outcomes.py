"""Recorded outcomes: one row per observation, or one row per round."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.core.problem import Problem
from cpmkit.io._percent import scaled_numbers
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import is_summary, label_text
from cpmkit.io.tables import Table, read_table

VALUE_HEADINGS = ("value", "score", "outcome", "reward", "loss", "cost", "correct")


def value_column(table: Table, naming: Sequence[str]) -> str:
    """Return the one column, besides those of `naming`, that has a usual heading for values, or else the only one."""
    others = [each for each in table.columns if each not in naming]
    candidates = [each for each in others if each in VALUE_HEADINGS] or others
    if len(candidates) != 1:
        fault = f"any of the columns {abridged(candidates)} could hold" if candidates else "no column holds"
        raise InputError(f"{table.path}: {fault} the values. Head one column 'value', or say which it is.")
    return candidates[0]


def read_samples(
    path: Location,
    problem: Problem,
    *,
    columns: Sequence[str] | None = None,
    value: str | None = None,
    outcomes: Outcomes | None = None,
    **options: Any,
) -> list[Floats]:
    """Read a table with one row per observation, and return each element's observations, as `Empirical` takes them.

    Args:
        path: A CSV file or a workbook. Rows without a value are skipped.
        problem: The problem whose elements the rows name. Each element needs at least one value.
        columns: The headings that name an element, such as `["category", "worker"]`. By default, the usual ones.
        value: The heading of the observations. By default, `value`, `score` or the like, or the only other column.
        outcomes: The values' range, which says whether `85%` is 0.85 or 85.
        **options: `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    naming = ElementColumns(problem, columns)
    table = naming.read(path, [value] if value else [], [] if value else VALUE_HEADINGS, **options)
    column = value or value_column(table, naming.names)
    elements, values = naming.locate(table), scaled_numbers(table, [column], outcomes, blank=True)[:, 0]
    elements, values = elements[~np.isnan(values)], values[~np.isnan(values)]
    counts = np.bincount(elements, minlength=problem.dim)
    _check_all_present(path, problem, np.flatnonzero(counts == 0), "value")
    return np.split(values[np.argsort(elements, kind="stable")], np.cumsum(counts)[:-1])


def read_outcome_table(path: Location, problem: Problem, *, outcomes: Outcomes | None = None, **options: Any) -> Floats:
    """Read a table with one row per round, and return an array with the elements in index order, for `Replay`.

    Args:
        path: A CSV file or a workbook with a column per element, headed like `n0->n1`. Other columns are ignored.
        problem: The problem whose elements the headings name.
        outcomes: The values' range, which says whether `85%` is 0.85 or 85.
        **options: `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    naming = ElementColumns(problem)
    elements: dict[str, int | None] = {}

    def element(heading: str) -> int | None:
        if heading not in elements:
            elements[heading] = naming.named_by(heading)
        return elements[heading]

    table = read_table(path, recognise=lambda heading: element(heading) is not None, **options)
    headings: dict[int, str] = {}
    for heading in table.columns:
        if (index := element(heading)) is not None and headings.setdefault(index, heading) != heading:
            raise InputError(f"{path}: the columns {headings[index]!r} and {heading!r} are one element. Delete one.")
    others = [each for each in table.columns if element(each) is None]
    absent = np.setdiff1d(np.arange(problem.dim), list(headings))
    _check_all_present(path, problem, absent, "column", others)
    if not len(table):
        raise InputError(f"{path} has no rows below its header. Give one per round.")
    for heading in [each for each in others if table.columns.count(each) == 1]:
        if is_summary(last := table.text(heading, blank=True)[-1]):
            raise table.error(len(table) - 1, heading, f"A row headed {last!r} is not a round. Delete it.")
    return scaled_numbers(table, [headings[index] for index in range(problem.dim)], outcomes)


def _check_all_present(path: Location, problem: Problem, absent: Indices, what: str, spare: Sequence[str] = ()) -> None:
    if len(absent):
        first = label_text(problem.labels[int(absent[0])])
        more = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        unused = f" These headings name no element: {abridged(spare)}." if spare else ""
        raise InputError(f"{path} has no {what} for {first!r}{more}. Every element needs one.{unused}")

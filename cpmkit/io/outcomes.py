"""Recorded outcomes: one row per observation, or one row per round."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.core.problem import Problem
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import VALUE_HEADINGS, NamedRows
from cpmkit.io.names import first_of, is_summary
from cpmkit.io.tables import Table, name_unused, read_table, scaled_numbers
from cpmkit.io.unread import refuse_unread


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
        **options: `ignore`, `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    wanted, optional = ([value], ()) if value else ((), VALUE_HEADINGS)
    named = NamedRows(path, ElementColumns(problem, columns), wanted, optional, whole=True, **options)
    column = value or named.value_column()
    elements, values = named.each_element(), named.values(column, outcomes)
    refuse_unread(named.table, np.flatnonzero(~np.isnan(values)).tolist())
    name_unused(named.table, cure=" Each row counts as one observation.")
    elements, values = elements[~np.isnan(values)], values[~np.isnan(values)]
    counts = np.bincount(elements, minlength=problem.dim)
    _check_all_present(path, problem, np.flatnonzero(counts == 0), "value")
    return np.split(values[np.argsort(elements, kind="stable")], np.cumsum(counts)[:-1])


def read_outcome_table(path: Location, problem: Problem, *, outcomes: Outcomes | None = None, **options: Any) -> Floats:
    """Read a table with one row per round, and return an array with the elements in index order, for `Replay`.

    Args:
        path: A CSV file or a workbook with a column per element, headed like `n0->n1`.
        problem: The problem whose elements the headings name.
        outcomes: The values' range, which says whether `85%` is 0.85 or 85.
        **options: `ignore`, `sheet`, `encoding` and `decimal`, as for `read_table`.
    """
    table, rounds = outcome_table(path, problem, outcomes, options)
    name_unused(table)
    return rounds


def outcome_table(path: Location, problem: Problem, outcomes: Outcomes | None, options: Any) -> tuple[Table, Floats]:
    """Return the table as well, for a caller that reads its other columns."""
    element = cache(ElementColumns(problem).named_by)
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
        if is_summary(last := table.by_heading()[heading][-1]):
            raise table.error(len(table) - 1, heading, f"A row headed {last!r} is not a round. Delete it.")
    return table, scaled_numbers(table, [headings[index] for index in range(problem.dim)], outcomes)


def _check_all_present(path: Location, problem: Problem, absent: Indices, what: str, spare: Sequence[str] = ()) -> None:
    if len(absent):
        unused = f" These headings name no element: {abridged(spare)}." if spare else ""
        raise InputError(
            f"{path} has no {what} for {first_of(problem.labels, absent)}. Every element needs one.{unused}"
        )

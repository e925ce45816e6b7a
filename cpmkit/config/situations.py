"""The files behind environments that supply situations: a labelled table, and the demand for trips."""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.config.problem import NamedProblem, call
from cpmkit.config.sections import Section
from cpmkit.config.values import table_options
from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.labels import as_label
from cpmkit.experiments.environments.base import Environment
from cpmkit.experiments.environments.situations import LabelledTable, Trips
from cpmkit.io._graphs import real
from cpmkit.io.cells.text import blame, existing, format_of, placed_lines
from cpmkit.io.contexts import read_contexts
from cpmkit.io.names import NameFinder, fold
from cpmkit.io.outcomes import outcome_table
from cpmkit.io.tables import name_unused, read_table
from cpmkit.problems.paths import Paths

_ALIASES = {
    "source": ("from", "origin"),
    "target": ("to", "destination"),
    "demand": ("trips", "flow", "volume", "count", "weight"),
}
_ORIGIN = re.compile(r"origin\s+(\S+)", re.IGNORECASE)


def labelled_table(section: Section, named: NamedProblem, scale: Outcomes | None) -> LabelledTable:
    """Read a table with a column for each element. Those that `context` lists, or all others, are the context."""
    path, options, shuffle = section.path("file"), table_options(section), section.get("shuffle", bool, True)
    section.finish(also=("context", "categories"))
    with section.blame("file"):
        table, outcomes = outcome_table(path, named.problem, scale, options)
        section.tables.append(table)
        others = table.unread()
        categories = _matching(section, "categories", others, [])
        headings = list(dict.fromkeys(_matching(section, "context", others, others) + categories))
        if not headings:
            raise InputError(f"{path} has no column left for a context. Add one, or use Replay.")
        contexts: Any = read_contexts(table, headings, categories)
        if all(isinstance(row.get(each), float) for row in contexts for each in headings):
            contexts = np.array([[row[each] for each in headings] for row in contexts])
        return LabelledTable(contexts, outcomes, shuffle=shuffle)


def _matching(section: Section, key: str, headings: list[str], default: list[str]) -> list[str]:
    if key not in section:
        return default
    chosen = []
    for pattern in section.texts(key):
        found = [each for each in headings if fnmatchcase(fold(each), fold(pattern).replace("[", "[[]"))]
        if not found:
            hint = did_you_mean(pattern, headings)
            raise section.error(key, f"No column fits {pattern!r}, apart from the elements' own.{hint}")
        chosen += found
    return chosen


def trips(section: Section, inner: Environment, named: NamedProblem) -> Trips:
    """Read `pairs`, or a `file` of demand. With neither, any two nodes may be a trip's ends."""
    problem = named.problem
    if not isinstance(problem, Paths):
        raise section.error("type", f"Trips needs Paths, not {problem!r}.")
    pairs: Any = None
    if "file" in section:
        path, options = section.path("file"), table_options(section)
        with section.blame("file"):
            pairs = read_demand(path, problem, **options)
    elif "pairs" in section:
        nodes = _nodes(problem)
        with section.blame("pairs"):
            pairs = [
                [nodes.label(as_label(end)) for end in each] if isinstance(each, list) else each
                for each in section.get("pairs", list)
            ]
    section.finish()
    return call(section, Trips, inner, pairs)


def read_demand(path: Path, roads: Paths, **options: Any) -> dict[tuple[Label, Label], float]:
    """Read a TNTP trips file, or a table of source, target and perhaps demand. A trip to its own start is left out."""
    file, nodes = existing(path), _nodes(roads)
    rows = _tntp_rows(file, options.get("encoding")) if format_of(file) == "tntp" else _table_rows(file, options)
    demand: dict[tuple[Label, Label], float] = defaultdict(float)
    for place, source, target, amount in rows:
        if amount < 0:
            raise InputError(f"{place}: a demand of {amount:g} is below zero. Correct it.")
        with blame(place):
            if amount and (ends := (nodes.label(source), nodes.label(target)))[0] != ends[1]:
                demand[ends] += amount
    if not demand:
        raise InputError(f"{file} has no trip between two different nodes. Add some.")
    return dict(demand)


def _nodes(roads: Paths) -> NameFinder:
    return NameFinder(list(roads.node_labels), "node")


def _table_rows(file: Path, options: dict[str, Any]) -> Iterator[tuple[str, str, str, float]]:
    table = read_table(file, ["source", "target"], ["demand"], aliases=_ALIASES, **options)
    amounts = table.numbers("demand").tolist() if "demand" in table else [1.0] * len(table)
    rows = zip(map(table.where, range(len(table))), table.text("source"), table.text("target"), amounts, strict=True)
    name_unused(
        table, cure="" if "demand" in table else " Every row is one trip. If one is the demand, head it 'demand'."
    )
    return rows


def _tntp_rows(file: Path, encoding: str | None) -> Iterator[tuple[str, str, str, float]]:
    source = None
    for place, text in placed_lines(file, encoding):
        if origin := _ORIGIN.match(text):
            source, text = origin[1], text[origin.end() :]  # noqa: PLW2901
        for entry in filter(str.strip, [] if text.startswith("<") else text.partition("~")[0].split(";")):
            target, colon, amount = entry.partition(":")
            if source is None or not colon:
                raise InputError(
                    f"{place}: expected 'Origin 1', then the likes of '2 : 100;'. Give a _trips.tntp file."
                )
            yield place, source, target.strip(), real(amount.strip(), "the demand", place)

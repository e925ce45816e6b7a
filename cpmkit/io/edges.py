"""Graphs from edge lists, GraphML and DIMACS files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.core.limits import check_elements
from cpmkit.io._graphml import read_graphml
from cpmkit.io._graphs import WEIGHT_NAMES, Graph, check_count, paths_between, real, whole
from cpmkit.io._numbers import readings
from cpmkit.io._text import existing, format_of, numbered_lines, read_text
from cpmkit.io.elements import EDGE_ALIASES
from cpmkit.io.instance import Instance
from cpmkit.io.names import one_spelling
from cpmkit.io.tables import Table, read_table
from cpmkit.problems.paths import Paths
from cpmkit.problems.spanning_trees import SpanningTrees


@overload
def read_edges(path: Location, source: None = None, target: None = None, **options: Any) -> Instance[SpanningTrees]: ...
@overload
def read_edges(path: Location, source: int | str, target: int | str, **options: Any) -> Instance[Paths]: ...
def read_edges(  # type: ignore[misc]
    path: Location,
    source: int | str | None = None,
    target: int | str | None = None,
    *,
    weight: str | bool = True,
    directed: bool | None = None,
    no_through: Iterable[Label] = (),
    columns: Sequence[str] | None = None,
    match_case: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Instance[Paths] | Instance[SpanningTrees]:
    """Read a graph as its routes from `source` to `target` or, without these two, as its spanning trees.

    The elements keep the file's order. Nodes are numbers in a DIMACS file, and text in the other formats.

    Args:
        path: GraphML (`.graphml`, `.xml`), DIMACS (`.gr`, `.dimacs`, `.col`), or else a CSV or xlsx table with the
            columns `source` and `target`, and `key` if it names parallel edges. Any may be gzipped.
        source: The node where a route starts, as text or as a number.
        target: The node where it ends.
        weight: The column or GraphML attribute that holds the costs. By default `weight`, `cost`, `length`,
            `distance` or `time`. If there are no costs, or this is False, every edge costs 1.
        directed: By default, what the file says. A table is directed.
        no_through: Nodes that a route may not pass through.
        columns: A table's headings for the two ends, if they are not `source` and `target`, or `from` and `to`.
        match_case: Whether names in a table that differ only in letter case are different nodes.
        sheet: As for `read_table`.
        encoding: As for `read_table`.
        decimal: As for `read_table`.
    """
    if (source is None) != (target is None):
        raise InputError("Give both source and target for routes, or neither for spanning trees.")
    if not isinstance(weight, str | bool):
        raise InputError(f"weight must be the name of a column or attribute, or False, not {weight!r}.")
    file = existing(path)
    kind = format_of(file)
    if kind == "tntp":
        raise InputError(f"{file} is a TNTP file. Read it with read_tntp.")
    if kind in ("graphml", "xml"):
        graph = read_graphml(file, weight)
    elif kind in ("gr", "dimacs", "col"):
        graph = _read_dimacs(file, encoding)
    else:
        graph = _read_list(file, weight, columns, match_case, sheet=sheet, encoding=encoding, decimal=decimal)
    costs = np.ones(len(graph.edges)) if graph.costs is None or weight is False else np.array(graph.costs, dtype=float)
    if source is not None:
        one_way = graph.directed if directed is None else directed
        return Instance(
            paths_between(file, graph.edges, source, target, directed=one_way, no_through=no_through), costs
        )
    try:
        return Instance(SpanningTrees(graph.edges), costs)
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None


def _read_list(
    file: Path, weight: str | bool, columns: Sequence[str] | None, match_case: bool, **options: Any
) -> Graph:
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise InputError(f"columns must list the headings of an edge's two ends, not {columns!r}.")
    ends = list(columns or EDGE_ALIASES)
    named = [weight] if isinstance(weight, str) else []
    table = read_table(file, [*ends, *named], ["key", *WEIGHT_NAMES], aliases=EDGE_ALIASES, **options)
    check_count(len(table), None, "edges", file)
    check_elements(len(table))
    nodes = [node for pair in zip(*map(table.text, ends), strict=True) for node in pair]
    nodes = nodes if match_case else one_spelling(nodes)
    edges: list[tuple[Label, ...]] = list(zip(nodes[::2], nodes[1::2], strict=True))
    if "key" in table:
        first: dict[Label, int] = {}
        for row, key in enumerate(table.text("key", blank=True)):
            if key:
                edges[row] = (*edges[row], key)
                if first.setdefault(edges[row], row) != row:
                    raise table.error(row, "key", f"Row {table.rows[first[edges[row]]]} has the same ends and key.")
    column = _cost_column(table, [*ends, "key"]) if weight is True else weight
    return Graph(edges, table.numbers(column) if column else None, directed=True)


def _cost_column(table: Table, naming: list[str]) -> str | None:
    others = [each for each in table.columns if each not in naming]
    usual = [each for each in others if each in WEIGHT_NAMES]
    if "weight" in usual or len(usual) == 1:
        return "weight" if "weight" in usual else usual[0]
    # Unit costs would be a silent guess where the table has numbers under a heading of its own.
    candidates = usual or [each for each in others if any(map(readings, table.text(each, blank=True)[:50]))]
    if candidates:
        raise InputError(
            f"{table.path} does not say which column holds the costs: {abridged(candidates)}. "
            f"Set weight to {candidates[0]!r} or another heading, or to false for a cost of 1 each."
        )
    return None


def _read_dimacs(file: Path, encoding: str | None) -> Graph:
    edges: list[tuple[Label, ...]] = []
    costs: list[float] = []
    kinds: set[str] = set()
    nodes = stated = None
    for line, text in numbered_lines(read_text(file, encoding)):
        kind, *fields = text.lower().split()
        if kind.startswith("c"):
            continue
        if kind == "p" and len(fields) == 3 and nodes is None:
            nodes, stated = (whole(each, "a count", file, line) for each in fields[1:])
            check_elements(stated)
        elif nodes is not None and (kind, len(fields)) in (("a", 3), ("e", 3), ("e", 2)):
            edge = whole(fields[0], "a node", file, line), whole(fields[1], "a node", file, line)
            if max(edge) > nodes:
                raise InputError(f"{file}, line {line}: there is no node {max(edge)}, as the p line counts {nodes:,}.")
            kinds.add(kind)
            edges.append(edge)
            costs.append(real(fields[2], "the cost", file, line) if len(fields) == 3 else 1.0)
            check_elements(len(edges))
        else:
            expected = "p sp NODES ARCS" if nodes is None else "a TAIL HEAD COST"
            raise InputError(f"{file}, line {line}: expected a DIMACS line like '{expected}', not {text[:40]!r}.")
    check_count(len(edges), stated, "edges", file)
    if len(kinds) > 1:
        raise InputError(f"{file} mixes arcs (a) and undirected edges (e). Write each edge as two arcs.")
    return Graph(edges, costs, directed=kinds == {"a"})

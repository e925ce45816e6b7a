"""Graphs from edge lists, GraphML and DIMACS files."""

from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any, overload

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.files import Location
from cpmkit.core.limits import check_elements
from cpmkit.io._costs import USUAL_NAMES, cost_name, with_quantities
from cpmkit.io._graphml import read_graphml
from cpmkit.io._graphs import Graph, check_count, paths_between, real, whole
from cpmkit.io._header import heading_key
from cpmkit.io._rosters import listed_names
from cpmkit.io.cells.numbers import yes_or_no
from cpmkit.io.cells.text import blame, existing, format_of, placed_lines
from cpmkit.io.elements import EDGE_ALIASES
from cpmkit.io.instance import Instance
from cpmkit.io.names import one_spelling
from cpmkit.io.tables import Table, name_unused, read_table, scaled_numbers
from cpmkit.problems.paths import Paths
from cpmkit.problems.spanning_trees import SpanningTrees

# Whether an edge is one-way, by a word under any heading, or by a yes under one of these headings.
_DIRECTIONS = {"directed": True, "one way": True, "oneway": True} | dict.fromkeys(
    ("undirected", "un directed", "mutual", "bidirectional", "bi directional", "two way", "twoway", "both ways"), False
)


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
        source: The node where a route starts, as text or as a number. In GraphML, its id, `name` or `label`.
        target: The node where it ends.
        weight: The column or GraphML attribute that holds the costs. By default `weight`, else `cost`, `length`,
            `distance` or `time`, else the one whose name has a word for a cost, such as `travel_time` or `Fare (€)`.
            If there is none, or this is False, every edge costs 1.
        directed: By default, what the file says. A table is directed, unless a column says otherwise.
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
    if source is None:
        directed = False
    if kind in ("graphml", "xml"):
        graph = read_graphml(file, weight, directed)
    elif kind in ("gr", "dimacs", "col"):
        graph = _read_dimacs(file, directed, encoding)
    else:
        graph = _read_list(file, weight, directed, columns, match_case, sheet=sheet, encoding=encoding, decimal=decimal)
    costs = np.ones(len(graph.edges)) if graph.costs is None or weight is False else np.array(graph.costs, dtype=float)
    if source is not None:
        return Instance(paths_between(file, graph, source, target, no_through), costs)
    if graph.lone:
        raise InfeasibleError(
            f"{file}: no edge touches the node {graph.lone[0]!r}, so no tree spans the graph. Connect it, or remove it."
        )
    with blame(file):
        return Instance(SpanningTrees(graph.edges), costs)


def _read_list(
    file: Path,
    weight: str | bool,
    directed: bool | None,
    columns: Sequence[str] | None,
    match_case: bool,
    **options: Any,
) -> Graph:
    if columns is not None and (isinstance(columns, str) or len(columns) != 2):
        raise InputError(f"columns must list the headings of an edge's two ends, not {columns!r}.")
    ends = list(columns or EDGE_ALIASES)
    named = [weight] if isinstance(weight, str) else []
    table = read_table(file, [*ends, *named], ["key", *USUAL_NAMES], aliases=EDGE_ALIASES, **options)
    check_count(len(table), None, "edges", file)
    check_elements(len(table))
    nodes = [node for pair in zip(*(listed_names(table, end) for end in ends), strict=True) for node in pair]
    nodes = nodes if match_case else one_spelling(nodes)
    edges: list[tuple[Label, ...]] = list(zip(nodes[::2], nodes[1::2], strict=True))
    if "key" in table:
        first: dict[Label, int] = {}
        for row, key in enumerate(table.text("key", blank=True)):
            if key:
                edges[row] = (*edges[row], key)
                if first.setdefault(edges[row], row) != row:
                    raise table.error(row, "key", f"Row {table.rows[first[edges[row]]]} has the same ends and key.")
    # A repeated heading is refused only if it turns out to be needed.
    others = {name: cells for name, cells in table.by_heading().items() if name not in (*ends, "key")}
    directions = {name: found for name, cells in others.items() if (found := _directions(name, cells))}
    rest = {name: cells for name, cells in others.items() if name not in directions}
    column = cost_name(file, rest) if weight is True else weight
    if directed is None:
        directed = all(_is_directed(table, name, one_way, edges) for name, one_way in directions.items())
    costs = scaled_numbers(table, [column])[:, 0] if column else None
    # Where no costs were found, the unused numbers are named already.
    table.skip(*directions, *with_quantities(rest if column is None else {}))
    name_unused(table, cure=" The graph's edges and costs do not depend on that.")
    return Graph(edges, costs, directed)


def _directions(heading: str, cells: list[str]) -> list[bool] | None:
    """Return for each row whether it is one-way, or None if the column is about something else."""
    meanings = _DIRECTIONS
    if (yes := _DIRECTIONS.get(heading_key(heading).removeprefix("is ").rstrip("?"))) is not None:
        answers = {heading_key(cell): yes_or_no(cell) for cell in set(cells)}
        meanings = _DIRECTIONS | {cell: answer == yes for cell, answer in answers.items() if answer is not None}
    elif heading_key(heading) in ("direction", "directions", "dir"):
        meanings = _DIRECTIONS | {heading_key(each): False for each in ("both", "<->", "↔")}
    found = {cell: meanings.get(heading_key(cell)) for cell in set(cells)}
    return [found[cell] is not False for cell in cells] if any(each is not None for each in found.values()) else None


def _is_directed(table: Table, column: str, one_way: list[bool], edges: list[tuple[Label, ...]]) -> bool:
    listed = {edge[:2] for edge in edges}
    # Street maps list a two-way street once in each direction.
    unpaired = [row for row, edge in enumerate(edges) if not one_way[row] and (edge[1], edge[0]) not in listed]
    if unpaired and any(one_way):
        fault = "This edge is undirected, and others are not. List it once in each direction, or set directed."
        raise table.error(unpaired[0], column, fault)
    return not unpaired


def _read_dimacs(file: Path, directed: bool | None, encoding: str | None) -> Graph:
    edges: list[tuple[Label, ...]] = []
    costs: list[float] = []
    kinds: set[str] = set()
    nodes = stated = None
    for place, text in placed_lines(file, encoding):
        kind, *fields = text.lower().split()
        if kind.startswith("c"):
            continue
        if kind == "p" and len(fields) == 3 and nodes is None:
            nodes, stated = (whole(each, "a count", place) for each in fields[1:])
            check_elements(stated)
        elif nodes is not None and (kind, len(fields)) in (("a", 3), ("e", 3), ("e", 2)):
            edge = whole(fields[0], "a node", place), whole(fields[1], "a node", place)
            if max(edge) > nodes:
                raise InputError(f"{place}: there is no node {max(edge)}, as the p line counts {nodes:,}.")
            kinds.add(kind)
            edges.append(edge)
            costs += [real(each, "the cost", place) for each in fields[2:]]
            if 0 < len(costs) < len(edges):
                raise InputError(f"{place}: only some edges have a cost. Give one to all, or to none.")
            check_elements(len(edges))
        else:
            expected = "p sp NODES ARCS" if nodes is None else "a TAIL HEAD COST"
            raise InputError(f"{place}: expected a DIMACS line like '{expected}', not {text[:40]!r}.")
    check_count(len(edges), stated, "edges", file)
    if len(kinds) > 1:
        raise InputError(f"{file} mixes arcs (a) and undirected edges (e). Write each edge as two arcs.")
    touched = {end for edge in edges for end in edge}
    # Some files count their nodes from 0.
    lone: list[Label] = [next(each for each in count(1) if each not in touched)] if len(touched) < (nodes or 0) else []
    return Graph(edges, costs or None, kinds == {"a"} if directed is None else directed, lone)

"""Users' lists of edges and pairs, checked and numbered."""

import math
from collections.abc import Iterable, Sized
from itertools import islice
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, Label
from cpmkit.core.errors import InputError
from cpmkit.core.labels import Labels, as_label
from cpmkit.core.limits import MAX_ELEMENTS, check_elements

Edge = tuple[Label, ...]


class UndirectedLabels(Labels):
    """Edge labels that are found with their ends either way round."""

    def find(self, label: Label) -> int | None:
        """Return the position of the edge as written or, failing that, reversed."""
        position = super().find(label)
        if position is None and isinstance(label, tuple) and len(label) >= 2:
            return super().find((label[1], label[0], *label[2:]))
        return position


def parse_edges(edges: Iterable[Iterable[Label]], *, directed: bool) -> tuple[Labels, Labels, Indices, Indices]:
    """Return the edges' labels, the nodes' in order of first mention, and each edge's two node indices.

    An edge is `(u, v)` or `(u, v, key)`. The repeats of a `(u, v)` are labelled `(u, v, 1)`, `(u, v, 2)`, ...
    """
    if hasattr(edges, "adj"):
        raise InputError("edges must be a list of (u, v) pairs, not a graph. Use from_networkx(graph).")
    if isinstance(edges, set | frozenset):
        raise InputError("edges must be in a fixed order, since it numbers the elements. Pass sorted(edges).")
    given = as_tuples(edges, "edges", "(u, v) or (u, v, key)", lengths=(2, 3))
    numbers: dict[Label, int] = {}
    ends = [numbers.setdefault(node, len(numbers)) for edge in given for node in edge[:2]]
    for node, number in numbers.items():
        if node is None or (isinstance(node, float) and math.isnan(node)):
            place = ends.index(number) // 2
            raise InputError(f"edges[{place}] is {given[place]!r}, which lacks a node. Name both ends, or remove it.")
    labels = (Labels if directed else UndirectedLabels)(_with_keys(given), "edges")
    tails, heads = (np.array(ends[side::2], dtype=np.int64) for side in (0, 1))
    return labels, Labels(list(numbers), "nodes"), tails, heads


def _with_keys(edges: list[Edge]) -> list[Edge]:
    taken = set(edges)
    if len(taken) == len(edges):
        return edges
    last_keys: dict[Edge, int] = {}
    keyed = []
    for edge in edges:
        label = edge
        if len(edge) == 2 and edge in last_keys:
            while label in taken:
                last_keys[edge] += 1
                label = (*edge, last_keys[edge])
        last_keys.setdefault(edge, 0)
        keyed.append(label)
    return keyed


def networkx_edges(graph: Any) -> list[Edge]:
    """Return a networkx graph's edges in its own order, with keys if it is a multigraph."""
    if not hasattr(graph, "is_multigraph"):
        raise InputError(f"from_networkx takes a networkx graph, not a {type(graph).__name__}.")
    return list(graph.edges(keys=True) if graph.is_multigraph() else graph.edges())


def as_tuples(rows: Any, name: str, form: str, *, lengths: tuple[int, ...]) -> list[Edge]:
    """Return the rows as hashable tuples, each of one of these lengths. `form` shows such a row in messages."""
    if isinstance(rows, str | bytes) or not np.iterable(rows):
        raise InputError(f"{name} must be a list of {form}, not {rows!r}.")
    if isinstance(rows, Sized):
        check_elements(len(rows))
    tuples = []
    for place, row in enumerate(map(as_label, islice(rows, MAX_ELEMENTS + 1))):
        if not isinstance(row, tuple) or len(row) not in lengths or not _hashes(row):
            raise InputError(f"{name}[{place}] is {row!r}. Write each as {form}, with strings or numbers for names.")
        tuples.append(row)
    check_elements(len(tuples))
    if not tuples:
        raise InputError(f"{name} is empty. Give at least one {form}.")
    return tuples


def _hashes(row: Edge) -> bool:
    try:
        hash(row)
    except TypeError:
        return False
    return True


def as_flag(value: object, name: str) -> bool:
    """Return True or False, refusing what merely has a truth value, such as the text "false"."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise InputError(f"{name} must be True or False, not {value!r}.")

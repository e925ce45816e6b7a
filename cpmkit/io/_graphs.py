"""What the readers of graph files share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import InputError
from cpmkit.io.cells.text import blame
from cpmkit.io.names import NameFinder
from cpmkit.problems.paths import Paths


@dataclass(frozen=True)
class Graph:
    """A file's edges in order.

    Attributes:
        costs: One for each edge, if the file has any.
        lone: Nodes that the file declares and no edge touches, or at least one of them.
        names: Other names for nodes, such as `("Mill", "n0")`.
    """

    edges: Sequence[tuple[Label, ...]]
    costs: list[float] | Floats | None
    directed: bool
    lone: list[Label] = field(default_factory=list)
    names: list[tuple[str, Label]] = field(default_factory=list)


def paths_between(path: Path, graph: Graph, source: Label, target: Label, no_through: Iterable[Label]) -> Paths:
    """Build the problem, with nodes given as text or as numbers whatever the file holds, or by their other names."""
    if isinstance(no_through, str) or not np.iterable(no_through):
        raise InputError(f"no_through must be a list of nodes, not {no_through!r}.")
    nodes = [*dict.fromkeys(end for edge in graph.edges for end in edge[:2]), *graph.lone]
    by_id, by_name = NameFinder(nodes, "node"), NameFinder([name for name, _ in graph.names], "node")

    def node(given: Label) -> Label:
        if graph.names and by_id.find(given) is None:
            return graph.names[by_name.position(given)][1]
        return by_id.label(given)

    with blame(path):
        closed = list(map(node, no_through))
        return Paths(graph.edges, node(source), node(target), directed=graph.directed, no_through=closed)


def whole(text: str, what: str, place: str) -> int:
    """Read a count or a node's number."""
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"{place}: {what} must be a whole number, not {text[:40]!r}.")
    return int(text)


def real(text: str, what: str, place: str) -> float:
    """Read a cost from a format whose decimal mark is the point."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in text:
        raise InputError(f"{place}: {what} must be a number such as 1234.5, not {text[:40]!r}.")
    return number


def check_count(found: int, stated: int | None, what: str, path: Path) -> None:
    """Refuse a file that has no edges, or not as many as it says."""
    if stated is not None and found != stated:
        raise InputError(
            f"{path} says that it has {stated:,} {what}, but lists {found:,}. "
            "If it was cut short, copy it again. If you edited it, correct the count at its top."
        )
    if not found:
        raise InputError(f"{path} lists no {what}.")

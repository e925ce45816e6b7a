"""What the readers of graph files share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import InputError
from cpmkit.io.names import NameFinder
from cpmkit.problems.paths import Paths

WEIGHT_NAMES = ("weight", "cost", "length", "distance", "time")


@dataclass(frozen=True)
class Graph:
    """A file's edges in order, with their costs if it has any."""

    edges: list[tuple[Label, ...]]
    costs: list[float] | Floats | None
    directed: bool


def paths_between(
    path: Path,
    edges: Sequence[tuple[Label, ...]],
    source: Label,
    target: Label,
    *,
    directed: bool = True,
    no_through: Iterable[Label] = (),
) -> Paths:
    """Build the problem, with nodes given as text or as numbers whatever the file holds."""
    if isinstance(no_through, str) or not np.iterable(no_through):
        raise InputError(f"no_through must be a list of nodes, not {no_through!r}.")
    nodes = NameFinder(list(dict.fromkeys(end for edge in edges for end in edge[:2])), "node")
    try:
        closed = [nodes.label(each) for each in no_through]
        return Paths(edges, nodes.label(source), nodes.label(target), directed=directed, no_through=closed)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def whole(text: str, what: str, path: Path, line: int) -> int:
    """Read a count or a node's number."""
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InputError(f"{path}, line {line}: {what} must be a whole number, not {text[:40]!r}.")
    return int(text)


def real(text: str, what: str, path: Path, line: int) -> float:
    """Read a cost from a format whose decimal mark is the point."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in text:
        raise InputError(f"{path}, line {line}: {what} must be a number such as 1234.5, not {text[:40]!r}.")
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

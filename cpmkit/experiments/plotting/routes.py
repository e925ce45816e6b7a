"""A learned route on its network."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.limits import check_size
from cpmkit.experiments.plotting import drawing as look

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MAX_LAID_OUT_NODES = 200_000
_MOST_NAMED_NODES = 40
_MOST_RELAXED_NODES = 150
_LANDMARKS = 50


def draw_network(
    ax: Axes | None,
    problem: Any,
    chosen: Indices,
    best: Indices | None,
    positions: Mapping[Hashable, Iterable[float]] | None,
) -> Axes:
    """Draw all links faintly, the best ones broadly, and the chosen ones on top."""
    from matplotlib.collections import LineCollection
    from matplotlib.patheffects import withStroke

    names = problem.node_labels
    points = _lay_out(problem) if positions is None else _given_points(positions, names)
    links = np.stack([points[problem.tails], points[problem.heads]], axis=1)
    ax, small, is_path = look.axes(ax), len(names) <= _MOST_NAMED_NODES, hasattr(problem, "source_index")
    kind = "route" if is_path else "tree"
    entries: list[tuple[Artist, str]] = []

    def draw(segments: Floats, colour: str, width: float) -> Artist:
        return ax.add_collection(LineCollection(list(segments), colors=colour, linewidths=width, capstyle="round"))

    draw(links, "#BBBBBB", 1.2 if small else 0.5)
    if best is not None:
        entries.append((draw(links[best], "#F3CE7F", 10 if small else 7), f"truly best {kind}"))
    entries.insert(0, (draw(links[chosen], look.BLUE, 3 if small else 2), f"learned {kind}"))
    if small:
        ax.plot(*points.T, "o", markersize=6, color="white", markeredgecolor=look.GREY)
    ends = {problem.source_index: ("source", "o"), problem.target_index: ("target", "s")} if is_path else {}
    for node, (words, marker) in ends.items():
        (point,) = ax.plot(*points[node], marker, markersize=10, color="black")
        entries.append((point, words))
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for node in range(len(names)) if small else ends:
        text = look.shown(names[node])
        ax.annotate(text, points[node], (6, 7), textcoords="offset points", parse_math=False, path_effects=halo)
    ax.margins(0.08)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    look.legend(ax, entries, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, fontsize="small")
    return ax


def _given_points(positions: Mapping[Hashable, Iterable[float]], names: Any) -> Floats:
    if not isinstance(positions, Mapping):
        raise InputError(f"positions must be a dict from each node to its (x, y), not a {type(positions).__name__}.")
    if missing := [name for name in names if name not in positions]:
        raise InputError(f"positions has no entry for node {missing[0]!r}. Give every node its (x, y).")
    pairs: Any = [positions[name] for name in names]
    return as_floats(pairs, "positions", shape=(len(names), 2))


def _lay_out(problem: Any) -> Floats:
    """Place nodes so that distances on the page resemble numbers of hops, with the longer extent lying flat."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import shortest_path

    count = len(problem.node_labels)
    check_size(count, MAX_LAID_OUT_NODES, "nodes to lay out", "Pass positions=.")
    ends = problem.tails.astype(np.int32), problem.heads.astype(np.int32)
    graph = coo_array((np.ones(problem.dim), ends), shape=(count, count)).tocsr()
    # Classical scaling from a few landmarks keeps time and memory linear in the size of the network.
    landmarks = np.arange(count) if count <= _MOST_RELAXED_NODES else np.linspace(0, count - 1, _LANDMARKS).astype(int)
    hops = shortest_path(graph, method="D", directed=False, unweighted=True, indices=landmarks).T
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    squares = hops**2 - (hops**2).mean(axis=0)
    points = _principal(squares - squares.mean(axis=1, keepdims=True))
    if count <= _MOST_RELAXED_NODES:
        import networkx as nx

        # Nodes with the same neighbours start at the same point, from which nothing would part them.
        start = points / np.abs(points).max() + np.random.default_rng(0).normal(0, 0.02, points.shape)
        distances = {node: dict(enumerate(row)) for node, row in enumerate(hops.tolist())}
        relaxed = nx.kamada_kawai_layout(nx.empty_graph(count), dist=distances, pos=dict(enumerate(start)))
        points = _principal(np.array([relaxed[node] for node in range(count)]))
    if hasattr(problem, "source_index") and points[problem.source_index, 0] > points[problem.target_index, 0]:
        points[:, 0] *= -1
    return points


def _principal(table: Floats) -> Floats:
    vectors, sizes, _ = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    return np.asarray(vectors[:, :2] * sizes[:2], dtype=np.float64)

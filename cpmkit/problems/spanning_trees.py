"""Connect every node of a graph without a cycle."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Mask
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn
from cpmkit.problems._counting import log_choose
from cpmkit.problems._digraph import reached_from, successors
from cpmkit.problems._edges import networkx_edges, parse_edges

_MOST_NODES_COUNTED = 500


class SpanningTrees(BuiltIn):
    """Choose edges that connect all nodes and form no cycle.

    The elements are the edges, in the order given. They have no direction, so a label may be written either way round.

    Args:
        edges: Each is `(u, v)`, or `(u, v, key)` to name one of several between the same nodes. The repeats of a
            `(u, v)` are labelled `(u, v, 1)`, `(u, v, 2)` and so on. A loop is never chosen.

    Attributes:
        node_labels: The nodes, in order of first mention.
        tails: Each element's first node, as an index into `node_labels`. `heads` holds the second.

    Examples:
        >>> grid = SpanningTrees([("a", "b"), ("b", "c"), ("a", "c")])
        >>> grid.contains(grid.index([("a", "b"), ("c", "a")]))
        True
    """

    def __init__(self, edges: Iterable[Iterable[Label]]) -> None:
        labels, self.node_labels, self.tails, self.heads = parse_edges(edges, directed=False)
        size = len(self.node_labels) - 1
        if size == 0:
            raise InputError(f"The only node is {self.node_labels[0]!r}. Give edges between two or more.")
        links = np.flatnonzero(self.tails != self.heads)
        if not (reached := self._reached(links)).all():
            raise _disconnected(self.node_labels[0], self.node_labels[int(reached.argmin())])
        self.log_count_is_exact = size < _MOST_NODES_COUNTED
        super().__init__(labels, max_size=size, min_size=size, log_count=max(self._log_trees(links), 0))

    def _log_trees(self, links: Indices) -> float:
        tails, heads = self.tails[links], self.heads[links]
        degrees = np.bincount(np.concatenate([tails, heads]))
        if self.log_count_is_exact:
            # Kirchhoff's theorem.
            laplacian = np.diag(degrees.astype(np.float64))
            np.subtract.at(laplacian, (np.concatenate([tails, heads]), np.concatenate([heads, tails])), 1)
            return float(np.linalg.slogdet(laplacian[1:, 1:]).logabsdet)
        # Seen from a root, a tree is one edge up from each other node.
        return min(float(np.log(degrees).sum()) - math.log(degrees.max()), log_choose(len(links), len(degrees) - 1))

    @classmethod
    def from_networkx(cls, graph: Any) -> Self:
        """Build the problem from any networkx graph, ignoring directions. The elements follow `graph.edges`."""
        edges = networkx_edges(graph)
        for node, degree in graph.degree:
            if edges and not degree:
                raise _disconnected(edges[0][0], node)
        return cls(edges)

    def _reached(self, elements: Indices) -> Mask:
        ends = self.tails[elements], self.heads[elements]
        return reached_from(0, successors(len(self.node_labels), np.concatenate(ends), np.concatenate(ends[::-1])))

    def allows(self, elements: Indices) -> bool:
        """Return whether these edges reach every node, with none to spare."""
        return len(elements) == self.max_size and bool(self._reached(elements).all())

    def formulation(self) -> Formulation:
        """Point each edge away from the first node, so that one arc enters each other node. Lazy cuts forbid cycles."""
        from scipy.sparse import coo_array

        elements = np.tile(np.arange(self.dim), 2)
        tails, heads = np.concatenate([self.tails, self.heads]), np.concatenate([self.heads, self.tails])
        usable = (tails != heads) & (heads != 0)
        elements, tails, heads = elements[usable], tails[usable], heads[usable]

        model = Formulation(self.dim)
        arcs = model.add_columns(len(elements), integer=True)
        edges = np.arange(self.dim)
        signs = np.repeat([1.0, -1.0], [self.dim, len(arcs)])
        places = np.concatenate([edges, elements]), np.concatenate([edges, arcs])
        model.add_rows(coo_array((signs, places)), lower=0, upper=0)
        model.add_rows(coo_array((np.ones(len(arcs)), (heads - 1, arcs))), lower=1, upper=1)
        model.cuts = partial(self._entry_cuts, arcs, tails, heads)
        return model

    def _entry_cuts(self, arcs: Indices, tails: Indices, heads: Indices, values: Floats) -> Iterator[Cut]:
        """Ask for an arc into each cycle, and into each group of nodes that hangs from one."""
        chosen = values[arcs] > 0.5
        parents = np.zeros(len(self.node_labels), dtype=np.int64)
        parents[heads[chosen]] = tails[chosen]
        # After as many steps up as there are nodes, each has reached the root or is going round a cycle.
        ancestors, lowest = parents, np.arange(len(parents))
        for _ in range(len(parents).bit_length()):
            ancestors, lowest = ancestors[ancestors], np.minimum(lowest, lowest[ancestors])
        groups = lowest[ancestors]
        on_cycle = np.isin(np.arange(len(parents)), ancestors)
        for group in np.unique(groups[groups > 0]):
            members = groups == group
            for inside in (members & on_cycle, members)[: 1 + (members & ~on_cycle).any()]:
                yield Cut(arcs[inside[heads] & ~inside[tails]], lower=1)

    def to_state(self) -> State:
        """Return the constructor's arguments as plain data."""
        return {"edges": list(self.labels)}

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.node_labels):,} nodes, {self.dim:,} edges>"


def _disconnected(first: Label, second: Label) -> InfeasibleError:
    return InfeasibleError(
        f"No edges lead from {first!r} to {second!r}, so no tree spans the graph. Add edges, or keep one component."
    )

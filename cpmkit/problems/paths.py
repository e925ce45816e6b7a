"""Routes through a graph."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, as_indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.labels import abridged
from cpmkit.core.milp.formulation import Cut, Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn
from cpmkit.problems._detours import Detours
from cpmkit.problems._digraph import (
    longest_and_log_count,
    reached_from,
    steps_back,
    successors,
    topological_order,
    way_back,
)
from cpmkit.problems._edges import as_flag, networkx_edges, parse_edges
from cpmkit.problems._network import Network

# What takes a pass over the edges to find.
_SURVEYED = {"arc_tails", "arc_heads", "arc_elements", "node_order", "max_size", "min_size", "log_count", "lipschitz"}


class Paths(BuiltIn):
    """Travel from `source` to `target` without visiting a node twice.

    The elements are the edges, in the order given. An action lists its edges in travel order.

    Args:
        edges: Each is `(u, v)`, or `(u, v, key)` to name one of several between the same nodes. The repeats of a
            `(u, v)` are labelled `(u, v, 1)`, `(u, v, 2)` and so on.
        source: The node where a route starts.
        target: The node where it ends.
        directed: If False, an edge can be travelled, and its label written, either way round.
        no_through: Nodes where a route may start or end, but which it may not pass through.

    Attributes:
        node_labels: The nodes, in order of first mention.
        tails: Each element's first node, as an index into `node_labels`. `heads` holds the second.
        arc_elements: The element behind each arc that a route may use, ascending. An undirected edge gives up to two
            arcs. `arc_tails` and `arc_heads` hold their nodes.
        node_order: The nodes of those arcs, ordered so that each arc points forward, or None if they form a cycle.

    Examples:
        >>> roads = Paths([("a", "b"), ("c", "b"), ("a", "c")], "a", "c", directed=False)
        >>> roads.nodes(roads.index([("b", "c"), ("a", "b")]))
        ['a', 'b', 'c']
    """

    nested = False
    _shared_parts = ("labels", "node_labels", "tails", "heads", "directed")
    _survey_put_off = False

    def __init__(
        self,
        edges: Iterable[Iterable[Label]],
        source: Label,
        target: Label,
        *,
        directed: bool = True,
        no_through: Iterable[Label] = (),
    ) -> None:
        self.directed = as_flag(directed, "directed")
        self.labels, self.node_labels, self.tails, self.heads = parse_edges(edges, directed=self.directed)
        self.set_constraints(source, target, no_through)

    def _get_constraints(self) -> State:
        return {"source": self.source, "target": self.target, "no_through": list(self.no_through)}

    def _set_ends(self, source: Label, target: Label) -> None:
        self.source_index, self.target_index = ends = self.node_labels.locate((source, target), "node").tolist()
        self.source, self.target = self.node_labels.take(np.array(ends))
        if self.source_index == self.target_index:
            raise InputError(f"source and target are both {self.source!r}. Choose two different nodes.")

    def set_constraints(self, source: Label, target: Label, no_through: Iterable[Label]) -> None:
        self._set_ends(source, target)
        self._closed_nodes = np.unique(self.node_labels.locate(no_through, "node"))
        self.no_through = tuple(self.node_labels.take(self._closed_nodes))
        self._survey()

    def _survey(self) -> None:
        self.arc_tails, self.arc_heads, self.arc_elements = self._usable_arcs()
        following = successors(len(self.node_labels), self.arc_tails, self.arc_heads)
        order = topological_order(self.source_index, following, self.arc_heads)
        self.node_order = None if order is None else np.array(order, dtype=np.int64)
        self.hard_when_negative = order is None
        self.log_count_is_exact = order is not None
        if order is None:
            # A route leaves each node once at most, so one way out for each node settles it.
            exits = [len(each) for each in following if each]
            longest, log_count = len(exits), float(np.log(exits).sum())
        else:
            longest, log_count = longest_and_log_count(order, following)
        shortest = len(way_back(self.target_index, steps_back(self.source_index, following))) - 1
        super().__init__(self.labels, max_size=longest, min_size=shortest, log_count=log_count)

    def replace(self, /, **keywords: Any) -> Self:
        """Return a problem like this one, with these arguments changed. New ends alone cost next to nothing."""
        if not self._shared_parts or self.sum_limits or not keywords.keys() <= {"source", "target"}:
            return super().replace(**keywords)
        trip = self._with_shared_parts()
        trip.set_trip(self, keywords.get("source", self.source), keywords.get("target", self.target))
        return trip

    def set_trip(self, usual: "Paths", source: Label, target: Label, *, survey: bool = False) -> None:
        """The constructor's second step for new ends on the usual network. It puts off what takes a pass over that."""
        self.no_through, self._closed_nodes, self.network = usual.no_through, usual.network.closed, usual.network
        self._set_ends(source, target)
        plain = type(self) is Paths and not survey
        if (cyclic := self.network.meets_a_cycle(self.source_index, self.target_index) if plain else None) is None:
            self._survey()
        else:
            self.dim, self._survey_put_off = usual.dim, True
            self.hard_when_negative, self.log_count_is_exact = cyclic, not cyclic

    @property
    def trip_number(self) -> int | None:
        return None if self.alters_actions else int(self.source_index * len(self.node_labels) + self.target_index)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _SURVEYED and self._survey_put_off:
                surveyed = self._with_shared_parts()
                surveyed.set_trip(self, self.source, self.target, survey=True)
                vars(self).update(vars(surveyed))
            return object.__getattribute__(self, name)

    @cached_property
    def network(self) -> Network:
        return Network(*self._all_arcs(), len(self.node_labels), self._closed_nodes)

    @classmethod
    def from_networkx(cls, graph: Any, source: Label, target: Label, *, no_through: Iterable[Label] = ()) -> Self:
        """Build the problem from any networkx graph. The elements follow the order of `graph.edges`."""
        return cls(networkx_edges(graph), source, target, directed=graph.is_directed(), no_through=no_through)

    def edges_at(self, node: Label) -> list[Label]:
        """Return the labels of the edges into and out of this node. To close it, pass them as `exclude`."""
        index = self.node_labels.locate([node], "node")[0]
        return self.labels.take(np.flatnonzero((self.tails == index) | (self.heads == index)))

    def _all_arcs(self) -> tuple[Indices, Indices, Indices]:
        elements = np.flatnonzero(self.tails != self.heads)
        tails, heads = self.tails[elements], self.heads[elements]
        if self.directed:
            return tails, heads, elements
        both = np.column_stack([tails, heads])
        return both.ravel(), both[:, ::-1].ravel(), elements.repeat(2)

    def _usable_arcs(self) -> tuple[Indices, Indices, Indices]:
        """Leave out only arcs that no route can use, whatever the weights."""
        tails, heads, elements = self._all_arcs()
        closed = self._closed_nodes[self._closed_nodes != self.target_index]
        kept = (heads != self.source_index) & (tails != self.target_index) & ~np.isin(heads, closed)
        nodes = len(self.node_labels)
        reached = reached_from(self.source_index, successors(nodes, tails[kept], heads[kept]))
        if not reached[self.target_index]:
            raise self._no_route(np.flatnonzero(reached))
        leads_on = reached_from(self.target_index, successors(nodes, heads[kept], tails[kept]))
        kept &= reached[tails] & leads_on[heads]
        return tails[kept], heads[kept], elements[kept]

    def _no_route(self, reached: Indices) -> InfeasibleError:
        cures = ["Add the missing edges"]
        if self.directed:
            cures.append("pass directed=False if they run both ways")
        if self.no_through:
            cures.append("shorten no_through")
        return InfeasibleError(
            f"There is no route from {self.source!r} to {self.target!r}: the only nodes in reach are "
            f"{abridged(self.node_labels.take(reached))}. {', or '.join(cures)}."
        )

    def _travel(self, elements: Indices) -> Indices | None:
        """Return the route that these edges form, as a row of edges and one of the nodes they reach, or None."""
        exits: dict[int, list[tuple[int, int]]] = {}
        ends = self.tails[elements].tolist(), self.heads[elements].tolist()
        for edge, tail, head in zip(np.asarray(elements).tolist(), *ends, strict=True):
            exits.setdefault(tail, []).append((edge, head))
            if not self.directed:
                exits.setdefault(head, []).append((edge, tail))
        barred = {*self._closed_nodes.tolist(), self.source_index} - {self.target_index}
        node, route = self.source_index, []
        while node != self.target_index:
            onward = [step for step in exits.get(node, ()) if step[1] not in barred]
            if len(onward) != 1:
                return None
            route.append(onward[0])
            barred.add(node := onward[0][1])
        return np.array(route, dtype=np.int64).T if len(route) == len(elements) else None

    def _route(self, elements: Indices) -> Indices:
        route = self._travel(elements)
        if route is None:
            raise InputError(
                f"{abridged(self.labels.take(elements))} is not a route from {self.source!r} to {self.target!r}. "
                "Give the edges of one path that visits no node twice."
            )
        return route

    def allows(self, elements: Indices) -> bool:
        """Return whether these edges form a route, with none to spare."""
        return self._travel(elements) is not None

    def arrange(self, elements: Indices) -> Indices:
        """Put a route's edges in travel order."""
        return np.array(self._route(elements)[0])

    def nodes(self, action: Iterable[int]) -> list[Label]:
        """Return the nodes of a route, from source to target."""
        reached = self._route(as_indices(action, self.dim, "action"))[1]
        return [self.source, *self.node_labels.take(reached)]

    def action_through(self, element: int) -> Indices | None:
        """Return a route that uses this edge, or None."""
        if self.alters_actions:
            raise NotImplementedError
        return self._detours.through(element)

    @cached_property
    def _detours(self) -> Detours:
        return Detours(self.arc_tails, self.arc_heads, self.arc_elements, self.source_index, self.target_index)

    def formulation(self) -> Formulation:
        """Return a unit flow that enters no node twice. Lazy cuts forbid the cycles that it could hold on the side."""
        from scipy.sparse import coo_array

        model = Formulation(self.dim)
        tails, heads, nodes = self.arc_tails, self.arc_heads, len(self.node_labels)
        arcs = self.arc_elements if self.directed else model.add_columns(len(tails), integer=True)

        def sums_by(groups: Indices, count: int, columns: Indices = arcs) -> Any:
            return coo_array((np.ones(len(columns)), (groups, columns)), shape=(count, model.width)).tocsr()

        if not self.directed:
            edges = np.arange(self.dim)
            model.add_rows(sums_by(self.arc_elements, self.dim) - sums_by(edges, self.dim, edges), lower=0, upper=0)
        elif len(arcs) < self.dim:
            model.add(np.setdiff1d(np.arange(self.dim), arcs), upper=0)
        supply = np.zeros(nodes)
        supply[[self.source_index, self.target_index]] = 1, -1
        used, entries = np.union1d(tails, heads), sums_by(heads, nodes)
        model.add_rows((sums_by(tails, nodes) - entries)[used], lower=supply[used], upper=supply[used])
        if self.hard_when_negative:
            model.add_rows(entries[np.unique(heads)], upper=1)
            # There and back is by far the commonest cycle, so it is ruled out before any solve.
            links, link_of = np.unique(np.minimum(tails, heads) * nodes + np.maximum(tails, heads), return_inverse=True)
            two_way = np.intersect1d(link_of[tails < heads], link_of[tails > heads])
            if len(two_way):
                model.add_rows(sums_by(link_of, len(links))[two_way], upper=1)
            model.cuts = partial(self._cycle_cuts, arcs)
        return model

    def _cycle_cuts(self, arcs: Indices, values: Floats) -> Iterator[Cut]:
        """For each cycle beside the route: to visit one of its nodes, a route must enter them from outside."""
        chosen = values[arcs] > 0.5
        following = dict(zip(self.arc_tails[chosen].tolist(), self.arc_heads[chosen].tolist(), strict=True))
        node = self.source_index
        while node in following:
            node = following.pop(node)
        while following:
            cycle = list(following.popitem())
            while cycle[-1] in following:
                cycle.append(following.pop(cycle[-1]))
            from_inside, to_inside = np.isin(self.arc_tails, cycle), np.isin(self.arc_heads, cycle)
            for member in cycle[1:]:
                signs = (to_inside & ~from_inside).astype(float) - (self.arc_heads == member)
                yield Cut(arcs[signs != 0], signs[signs != 0], lower=0)

    def to_state(self) -> State:
        """Return the constructor's arguments as plain data."""
        return {
            "edges": list(self.labels),
            "source": self.source,
            "target": self.target,
            "directed": self.directed,
            "no_through": list(self.no_through),
        }

    def __repr__(self) -> str:
        return f"<{self.name}: from {self.source!r} to {self.target!r} over {self.dim:,} edges>"

"""What all trips over one graph share, whatever their ends, so that a new trip costs no pass over the edges."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.problems._digraph import Successors, reached_from, steps_back, successors, topological_order, way_back

Layout = TypeVar("Layout")

_MOST_HUBS = 16
_MOST_BYTES_OF_REACH = 16_000_000
_GOLDEN = (5**0.5 - 1) / 2


class Network:
    """A graph's arcs. Those into a node that is closed to through traffic end at a twin of it that has no way out.

    Attributes:
        entries: For each node, the node at which a trip to it ends: itself, or its twin.
        size: The number of nodes, twins included.
    """

    def __init__(self, tails: Indices, heads: Indices, elements: Indices, nodes: int, closed: Indices) -> None:
        self.size, self.closed = nodes + len(closed), closed
        self.entries = np.arange(nodes)
        self.entries[closed] = np.arange(nodes, self.size)
        self.tails, self.heads, self.elements = tails, self.entries[heads], elements
        self._hubs: list[_Hub] = []
        self._reach: dict[int, bytes] = {}
        self._layouts: dict[object, Any] = {}

    def laid_out(self, lay_out: Callable[["Network"], Layout]) -> Layout:
        """Return the form of this graph that a solver searches, which is built once."""
        if lay_out not in self._layouts:
            self._layouts[lay_out] = lay_out(self)
        layout: Layout = self._layouts[lay_out]
        return layout

    @cached_property
    def order(self) -> Indices | None:
        """The nodes, ordered so that each arc points forward, or None if there is a cycle."""
        everyone = np.arange(self.size)
        following = [*self._following, everyone.tolist()]
        order = topological_order(self.size, following, np.concatenate([self.heads, everyone]))
        return None if order is None else np.array(order[1:], dtype=np.int64)

    def meets_a_cycle(self, source: int, target: int) -> bool | None:
        """Return whether the arcs that this trip can use form a cycle. None if it has no route, or that is unclear."""
        end = self.entries.item(target)
        if self.order is not None:
            return False if self._reached_from(source)[end] else None
        for hub in self._hubs:
            if hub.lies_between(source, end):
                return True
        if (count := len(self._hubs)) < _MOST_HUBS:
            # The golden ratio spreads any number of hubs evenly over the arcs.
            centre = self.heads.item(int((count + 1) * _GOLDEN % 1 * len(self.heads)))
            self._hubs.append(hub := _Hub(centre, self._following, self._preceding))
            return hub.lies_between(source, end) or None
        return None

    def _reached_from(self, source: int) -> bytes:
        if (reached := self._reach.get(source)) is None:
            if len(self._reach) * self.size > _MOST_BYTES_OF_REACH:
                self._reach.clear()
            reached = self._reach[source] = reached_from(source, self._following).tobytes()
        return reached

    @cached_property
    def _following(self) -> Successors:
        return successors(self.size, self.tails, self.heads)

    @cached_property
    def _preceding(self) -> Successors:
        return successors(self.size, self.heads, self.tails)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": {}, "_reach": {}}


class _Hub:
    """A node, a cycle through it, and the ways to and from it: the proof that most trips can meet a cycle."""

    def __init__(self, centre: int, following: Successors, preceding: Successors) -> None:
        self._inward, self._outward = steps_back(centre, preceding), steps_back(centre, following)
        ways_round = (way_back(last, self._outward) for last in preceding[centre] if self._outward[last] >= 0)
        self._cycle = set(min(ways_round, key=len, default=()))

    def lies_between(self, source: int, end: int) -> bool:
        """Return whether a trip can get to the cycle, round it and on to its end, and meet neither end on the way."""
        if not self._cycle or source in self._cycle or end in self._cycle:
            return False
        if self._inward[source] < 0 or self._outward[end] < 0:
            return False
        return end not in way_back(source, self._inward) and source not in way_back(end, self._outward)

"""A simple path through a given edge: two paths that share no node, which is NP-hard in general."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count

import numpy as np

from cpmkit.core.arrays import Indices

# Most edges take a handful of tries. Proving that the two halves must cross can take exponentially many.
_MOST_NODE_VISITS = 3_000_000

_Leg = list[tuple[int, int]]
_Closed = tuple[frozenset[int], frozenset[int]]


class Detours:
    """Finds routes from `source` to `target` through chosen edges. Arc i runs along edge `elements[i]`."""

    def __init__(self, tails: Indices, heads: Indices, elements: Indices, source: int, target: int) -> None:
        self._arcs = list(zip(tails.tolist(), heads.tolist(), elements.tolist(), strict=True))
        self._leaving: dict[int, _Leg] = {}
        for tail, head, element in self._arcs:
            self._leaving.setdefault(tail, []).append((head, element))
        self._source, self._target, self._visits = source, target, 0

    def through(self, element: int) -> Indices | None:
        """Return a route that uses this edge, in travel order, or None: see `Problem.action_through`."""
        self._visits = 0
        for tail, head in [arc[:2] for arc in self._arcs if arc[2] == element]:
            if (legs := self._disjoint([(self._source, tail), (head, self._target)])) is not None:
                return np.array([*(step[1] for step in legs[0]), element, *(step[1] for step in legs[1])])
        return None

    def _disjoint(self, ends: list[tuple[int, int]]) -> list[_Leg] | None:
        """Branch on a node that both legs want: one of them must do without it."""
        order = count()
        queue: list[tuple[int, int, _Closed]] = [(0, 0, (frozenset(ends[1]), frozenset(ends[0])))]
        # By then the search has cost about as much as a test of planarity.
        test_after = self._visits + 10 * len(self._arcs)
        while queue:
            if self._visits > _MOST_NODE_VISITS:
                raise NotImplementedError
            if self._visits > test_after:
                if self._must_cross(ends):
                    return None
                test_after = _MOST_NODE_VISITS
            closed = heappop(queue)[2]
            legs = [self._shortest(*each, shut) for each, shut in zip(ends, closed, strict=True)]
            if legs[0] is None or legs[1] is None:
                continue
            nodes = [{node for node, _ in leg} for leg in (legs[0], legs[1])]
            for own in (0, 1):
                if (other := self._shortest(*ends[1 - own], closed[1 - own] | nodes[own])) is not None:
                    return [legs[0], other] if own == 0 else [other, legs[1]]
            for child in min((list(self._children(ends, closed, node)) for node in nodes[0] & nodes[1]), key=len):
                heappush(queue, (len(child[0]) + len(child[1]), next(order), child))
        return None

    def _must_cross(self, ends: list[tuple[int, int]]) -> bool:
        """Return whether the graph can be drawn in a disc with the legs' ends alternating around its rim.

        That is the case for an edge that points backwards along the side of a street grid.
        """
        import networkx as nx

        graph: nx.Graph[int] = nx.Graph([arc[:2] for arc in self._arcs])
        rim = [ends[0][0], ends[1][0], ends[0][1], ends[1][1]]
        nx.add_cycle(graph, rim)
        nx.add_star(graph, [-1, *rim])
        return len(set(rim)) == len(rim) and nx.is_planar(graph)

    def _children(self, ends: list[tuple[int, int]], closed: _Closed, node: int) -> Iterator[_Closed]:
        if self._shortest(*ends[0], closed[0] | {node}) is not None:
            yield closed[0] | {node}, closed[1]
        if self._shortest(*ends[1], closed[1] | {node}) is not None:
            yield closed[0], closed[1] | {node}

    def _shortest(self, start: int, end: int, closed: frozenset[int]) -> _Leg | None:
        """Return the fewest steps, each a node and the edge that reaches it."""
        before: dict[int, tuple[int, int]] = {start: (start, -1)}
        frontier = deque([start] if start not in closed else [])
        while frontier:
            node = frontier.popleft()
            self._visits += 1
            if node == end:
                steps = []
                while node != start:
                    steps.append((node, before[node][1]))
                    node = before[node][0]
                return steps[::-1]
            for head, element in self._leaving.get(node, ()):
                if head not in before and head not in closed:
                    before[head] = node, element
                    frontier.append(head)
        return None

"""What `Paths` needs to know of a directed graph when it is built. Each function takes linear time."""

import math

import numpy as np

from cpmkit.core.arrays import Indices

Successors = list[list[int]]


def successors(nodes: int, tails: Indices, heads: Indices) -> Successors:
    """List the head of every arc out of each node."""
    following: Successors = [[] for _ in range(nodes)]
    for tail, head in zip(tails.tolist(), heads.tolist(), strict=True):
        following[tail].append(head)
    return following


def hops_from(start: int, following: Successors) -> Indices:
    """Return the fewest arcs from `start` to each node, or -1 where there is no way."""
    hops = [-1] * len(following)
    hops[start] = 0
    queue = [start]
    for node in queue:
        for head in following[node]:
            if hops[head] < 0:
                hops[head] = hops[node] + 1
                queue.append(head)
    return np.array(hops, dtype=np.int64)


def topological_order(start: int, following: Successors, heads: Indices) -> list[int] | None:
    """Order the nodes so that every arc points forward, or return None for a cycle. `start` must reach every arc."""
    waiting = np.bincount(heads, minlength=len(following)).tolist()
    order = [start]
    for node in order:
        for head in following[node]:
            waiting[head] -= 1
            if not waiting[head]:
                order.append(head)
    return None if any(waiting) else order


def longest_and_log_count(order: list[int], following: Successors) -> tuple[int, float]:
    """Return the most arcs on a path from the first node of a topological order to the last, and ln(such paths)."""
    longest, log_count = [0] * len(following), [0.0] * len(following)
    for node in reversed(order[:-1]):
        longest[node] = 1 + max(longest[head] for head in following[node])
        most = max(log_count[head] for head in following[node])
        log_count[node] = most + math.log(sum(math.exp(log_count[head] - most) for head in following[node]))
    return longest[order[0]], log_count[order[0]]

"""What `Paths` needs to know of a directed graph when it is built. Each function takes linear time."""

import math

import numpy as np

from cpmkit.core.arrays import Indices, Mask

Successors = list[list[int]]


def successors(nodes: int, tails: Indices, heads: Indices) -> Successors:
    """List the head of every arc out of each node."""
    following: Successors = [[] for _ in range(nodes)]
    for tail, head in zip(tails.tolist(), heads.tolist(), strict=True):
        following[tail].append(head)
    return following


def steps_back(start: int, following: Successors) -> list[int]:
    """Return the node before each on a shortest way from `start`, which is its own, or -1 where there is no way."""
    before = [-1] * len(following)
    before[start] = start
    queue = [start]
    for node in queue:
        for head in following[node]:
            if before[head] < 0:
                before[head] = node
                queue.append(head)
    return before


def way_back(node: int, before: list[int]) -> list[int]:
    """Return the nodes from this one to the start of `steps_back`."""
    way = [node]
    while before[node] != node:
        way.append(node := before[node])
    return way


def reached_from(start: int, following: Successors) -> Mask:
    """Return which nodes some way from `start` leads to."""
    return np.array(steps_back(start, following)) >= 0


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

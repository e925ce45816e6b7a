"""The kernels of `BipartiteHull`. `ends` has each edge's two nodes; `exact` marks the nodes whose quota must be met."""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import compiled

# A marginal this near 0 or 1 is whole.
_WHOLE = 1e-12


@compiled
def _response(cost: float, hybrid: bool, capped: bool) -> tuple[float, float, float]:
    """Return the w in [0, 1] that minimises cost·w plus the potential, its rate of fall with cost, and the minimum."""
    if not hybrid:
        # The kink at w = 1 slows Newton's method, so it is moved out to e where a quota of 1 does its job.
        if capped and cost <= 0:
            return 1.0, 0.0, cost - 1
        if cost <= -1:
            return math.e, 0.0, math.e * cost
        share = math.exp(-cost)
        return share, share, -share
    # Newton's method on the log odds, in which both tails are gentle.
    target = cost - 1
    odds = -2 * math.log1p(2 * target) if target > 0 else -target
    share = rest = root = log_rest = 0.0
    for _ in range(50):
        against = math.exp(-odds)
        share = 1 / (1 + against)
        rest, root, log_rest = against * share, math.sqrt(share), math.log(share) - odds
        step = (0.5 / root + log_rest - target) / (0.25 * rest / root + share)
        if abs(step) < 1e-12 * (1 + abs(odds)):
            break
        odds += step
    return share, rest / (0.25 * rest / (share * root) + 1), cost * share - root + rest * log_rest


@compiled
def _dual(
    costs: Floats, hybrid: bool, usable: Mask, ends: Indices, quotas: Floats, exact: Mask, prices: Floats,
    marginals: Floats, slopes: Floats, overload: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Fill the last three arrays for these prices. Return the dual value and the worst breach of optimality."""
    value = 0.0
    for node in range(len(quotas)):
        overload[node] = -quotas[node]
        value -= quotas[node] * prices[node]
    for edge in range(len(costs)):
        left, right = ends[edge, 0], ends[edge, 1]
        marginals[edge] = slopes[edge] = 0.0
        if usable[edge]:
            cost = costs[edge] + prices[left] + prices[right]
            marginals[edge], slopes[edge], least = _response(cost, hybrid, quotas[left] > 1)
            overload[left] += marginals[edge]
            overload[right] += marginals[edge]
            value += least
    breach = 0.0
    for node in range(len(quotas)):
        if not exact[node] and prices[node] <= 0 and overload[node] < 0:
            overload[node] = 0.0
        breach = max(breach, abs(overload[node]))
    return value, breach


@compiled
def _newton_step(ends: Indices, slopes: Floats, overload: Floats, free: Mask, damping: float) -> Floats:
    """Solve the damped Newton system over the free nodes by conjugate gradients, which keeps memory linear."""
    nodes = len(overload)
    diagonal, step, search, image = np.full(nodes, damping), np.zeros(nodes), np.zeros(nodes), np.zeros(nodes)
    for edge in range(len(slopes)):
        diagonal[ends[edge, 0]] += slopes[edge]
        diagonal[ends[edge, 1]] += slopes[edge]
    residual, first, previous = overload.copy(), 0.0, np.inf
    for _ in range(10 + 3 * nodes):
        norm = 0.0
        for node in range(nodes):
            norm += residual[node] ** 2 / diagonal[node]
        first = first or norm
        if norm <= 1e-8 * first:
            break
        for node in range(nodes):
            search[node] = residual[node] / diagonal[node] + norm / previous * search[node]
            image[node] = damping * search[node]
        for edge in range(len(slopes)):
            flow = slopes[edge] * (search[ends[edge, 0]] + search[ends[edge, 1]])
            image[ends[edge, 0]] += flow
            image[ends[edge, 1]] += flow
        curvature, previous = 0.0, norm
        for node in range(nodes):
            curvature += search[node] * image[node]
        if curvature <= 0:
            break
        for node in range(nodes):
            if free[node]:
                step[node] += norm / curvature * search[node]
                residual[node] -= norm / curvature * image[node]
    return step


@compiled
def ascend(
    costs: Floats, hybrid: bool, usable: Mask, ends: Indices, quotas: Floats, exact: Mask, prices: Floats,
    marginals: Floats, tolerance: float, steps: int,
) -> bool:  # fmt: skip
    """Move `prices` to the top of the dual by Levenberg-Marquardt steps. On success, `marginals` is the answer."""
    nodes = len(quotas)
    slopes, overload, tried_slopes, tried_overload = (
        np.empty(len(costs)),
        np.empty(nodes),
        np.empty(len(costs)),
        np.empty(nodes),
    )
    tried, free = np.empty(nodes), np.empty(nodes, dtype=np.bool_)
    value, breach = _dual(costs, hybrid, usable, ends, quotas, exact, prices, marginals, slopes, overload)
    radius = 4.0
    for _ in range(steps):
        if breach <= tolerance:
            break
        rounding = abs(value)
        for node in range(nodes):
            free[node] = exact[node] or prices[node] > 0 or overload[node] > 0
            rounding += abs(prices[node]) * quotas[node] + 1
        rounding *= 1e-16 * (1000 + len(costs))
        step = _newton_step(ends, slopes, overload, free, max(breach / radius, 1e-15))
        for node in range(nodes):
            tried[node] = prices[node] + step[node] if exact[node] else max(prices[node] + step[node], 0.0)
        reached, left = _dual(
            costs, hybrid, usable, ends, quotas, exact, tried, marginals, tried_slopes, tried_overload
        )
        # Near the top, the gain is lost in rounding, and only the breach shows progress.
        if left <= tolerance or reached > value + rounding or (reached > value - rounding and left < 2 * breach):
            for node in range(nodes):
                prices[node] = tried[node]
            slopes, tried_slopes, overload, tried_overload = tried_slopes, slopes, tried_overload, overload
            value, breach, radius = reached, left, min(2 * radius, 1e12)
        else:
            radius /= 8
    return breach <= tolerance


@compiled
def _fractional_edge(node: int, skip: int, shares: Floats, edges: Indices, starts: Indices, stops: Indices) -> int:
    """Return a fractional edge at `node` other than `skip`, or -1. Whole edges are dropped from its list on the way."""
    place = starts[node]
    while place < stops[node]:
        edge = int(edges[place])
        if not _WHOLE < shares[edge] < 1 - _WHOLE:
            stops[node] -= 1
            edges[place] = edges[stops[node]]
        elif edge == skip:
            place += 1
        else:
            return edge
    return -1


@compiled
def _walk(
    node: int, shares: Floats, ends: Indices, edges: Indices, starts: Indices, stops: Indices, trail: Indices,
    depth_of: Indices,
) -> tuple[int, int]:  # fmt: skip
    """Write fractional edges into `trail` from `node` on. Return the slice that is a cycle or a path between leaves."""
    first = length = 0
    for _ in range(2):
        origin, edge, first, length = node, -1, 0, 0
        while depth_of[node] < 0:
            depth_of[node] = length
            edge = _fractional_edge(node, edge, shares, edges, starts, stops)
            if edge >= 0:
                trail[length] = edge
                length += 1
                node = ends[edge, 0] + ends[edge, 1] - node
        first = depth_of[node] if edge >= 0 else 0
        depth_of[origin] = -1
        for place in range(length):
            depth_of[ends[trail[place], 0]] = depth_of[ends[trail[place], 1]] = -1
        # A walk that ends at a leaf starts again from there.
        if edge >= 0:
            break
    return first, length


@compiled
def _edges_by_node(ends: Indices, nodes: int) -> tuple[Indices, Indices, Indices]:
    starts, edges = np.zeros(nodes + 1, dtype=np.int64), np.empty(2 * len(ends), dtype=np.int64)
    for edge in range(len(ends)):
        starts[ends[edge, 0] + 1] += 1
        starts[ends[edge, 1] + 1] += 1
    for node in range(nodes):
        starts[node + 1] += starts[node]
    stops = starts.copy()
    for edge in range(len(ends)):
        for side in range(2):
            edges[stops[ends[edge, side]]] = edge
            stops[ends[edge, side]] += 1
    return edges, starts, stops


@compiled
def round_dependently(marginals: Floats, ends: Indices, quotas: Floats, exact: Mask, coins: Floats) -> Indices | None:
    """Round every edge, keeping its expectation and each node's whole sum (Gandhi et al., JACM 2006).

    Each coin pushes alternate edges of a cycle or path up and down until one is whole. None means a broken quota.
    """
    shares, nodes, tossed = marginals.copy(), len(quotas), 0
    edges, starts, stops = _edges_by_node(ends, nodes)
    trail, depth_of = np.empty(nodes, dtype=np.int64), np.full(nodes, -1)
    for node in range(nodes):
        while _fractional_edge(node, -1, shares, edges, starts, stops) >= 0:
            first, last = _walk(node, shares, ends, edges, starts, stops, trail, depth_of)
            up = down = 1.0
            for place in range(first, last):
                share = shares[trail[place]] if place % 2 else 1 - shares[trail[place]]
                up, down = min(up, share), min(down, 1 - share)
            push = up if coins[tossed] < down / (up + down) else -down
            tossed += 1
            for place in range(first, last):
                shares[trail[place]] += -push if place % 2 else push
    action, size, spare = np.empty(len(shares), dtype=np.int64), 0, quotas.copy()
    for edge in range(len(shares)):
        if shares[edge] > 0.5:
            action[size] = edge
            size += 1
            spare[ends[edge, 0]] -= 1
            spare[ends[edge, 1]] -= 1
    for node in range(nodes):
        if spare[node] < 0 or (exact[node] and spare[node] > 0):
            return None
    return action[:size].copy()

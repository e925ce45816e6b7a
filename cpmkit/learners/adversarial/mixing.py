"""The inner loop of `OracleHull`: shifts shares between actions until their prices are level.

Action i holds `elements[starts[i] : starts[i + 1]]`. Its price is the sum of their costs and potentials' slopes.
"""

import math

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled

# Both potentials are infinitely steep at the ends, so they are evaluated this far inside.
_EDGE = 1e-7


@compiled
def level(
    shares: Floats, starts: Indices, elements: Indices, costs: Floats, hybrid: bool, gap: float, sweeps: int
) -> tuple[Floats, Floats, Floats]:
    """Change `shares` until no action in use is dearer than another by `gap`. Return marginals, gradient, prices."""
    marginals, prices, signs = np.zeros(len(costs)), np.zeros(len(shares)), np.zeros(len(costs))
    for i in range(len(shares)):
        for element in elements[starts[i] : starts[i + 1]]:
            marginals[element] += shares[i]
    gradient = costs + _derivatives(0.0, hybrid)[0]
    for element in np.flatnonzero(marginals):
        gradient[element] = costs[element] + _derivatives(marginals[element], hybrid)[0]
    differing = np.empty(len(costs), dtype=np.int64)
    for sweep in range(sweeps + 1):
        for i in range(len(shares)):
            price = 0.0
            for place in range(starts[i], starts[i + 1]):
                price += gradient[elements[place]]
            prices[i] = price
        order = np.argsort(prices, kind="mergesort")
        cheap, dear = 0, len(order) - 1
        while not shares[order[dear]]:
            dear -= 1
        if sweep == sweeps or prices[order[dear]] - prices[order[0]] <= gap:
            break
        # The dearest gives to the cheapest, the next dearest to the next cheapest, and so on.
        while cheap < dear and prices[order[dear]] - prices[order[cheap]] > gap / 2:
            giver, taker, count = order[dear], order[cheap], 0
            for action, sign in ((taker, 1.0), (giver, -1.0)):
                for place in range(starts[action], starts[action + 1]):
                    signs[elements[place]] += sign
            for action in (taker, giver):
                for place in range(starts[action], starts[action + 1]):
                    differing[count] = elements[place]
                    count += signs[elements[place]] != 0
            step = _shift(differing[:count], signs, marginals, gradient, costs, hybrid, shares[giver])
            shares[giver] -= step
            shares[taker] += step
            # A taker that emptied a small giver has room for more.
            cheap, dear = cheap + (shares[giver] > 0), dear - 1
    return marginals, gradient, prices


@compiled
def _shift(
    differing: Indices, signs: Floats, marginals: Floats, gradient: Floats, costs: Floats, hybrid: bool, most: float
) -> float:
    """Move the marginals along `signs` to near the lowest point, at most this far. Clears the signs."""
    initial = curvature = 0.0
    for element in differing:
        initial += signs[element] * gradient[element]
        curvature += _curvature(marginals[element], hybrid)
    low, high, step, slope = 0.0, np.inf, 0.0, initial
    for _ in range(40 if initial < 0 and most > 0 else 0):
        newton = min(step - slope / curvature, most)
        step = newton if low < newton < high else (low + min(high, most)) / 2
        slope = curvature = 0.0
        for element in differing:
            first, second = _derivatives(marginals[element] + signs[element] * step, hybrid)
            gradient[element] = costs[element] + first
            slope, curvature = slope + signs[element] * gradient[element], curvature + second
        if abs(slope) <= -0.3 * initial or (slope < 0 and step == most):
            break
        low, high = (step, high) if slope < 0 else (low, step)
    for element in differing:
        marginals[element] += signs[element] * step
        signs[element] = 0
    return step


@compiled
def _derivatives(marginal: float, hybrid: bool) -> tuple[float, float]:
    inside, rest = max(marginal, 0) + _EDGE, max(1 - marginal, 0) + _EDGE
    slope = -0.5 / math.sqrt(inside) - math.log(rest) - 1 if hybrid else math.log(inside)
    return slope, _curvature(marginal, hybrid)


@compiled
def _curvature(marginal: float, hybrid: bool) -> float:
    inside, rest = max(marginal, 0) + _EDGE, max(1 - marginal, 0) + _EDGE
    return 0.25 / (inside * math.sqrt(inside)) + 1 / rest if hybrid else 1 / inside

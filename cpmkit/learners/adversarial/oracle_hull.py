"""The convex hull of any problem's actions, reached by oracle calls alone."""

from collections.abc import Callable

import numpy as np

from cpmkit.core.abilities import Projection
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.oracle import OracleSpec

# Both potentials are infinitely steep at the ends, so they are evaluated this far inside.
_EDGE = 1e-7
# A gap of g leaves each marginal within about a factor e^g of the exact projection's.
_GAP = 0.02
_MOST_STEPS = 60
_MOST_ACTIONS = 300

Derivatives = Callable[[Floats], tuple[Floats, Floats]]


def _negentropy(marginals: Floats) -> tuple[Floats, Floats]:
    inside = marginals + _EDGE
    return np.log(inside), 1 / inside


def _hybrid(marginals: Floats) -> tuple[Floats, Floats]:
    inside, rest = marginals + _EDGE, 1 + _EDGE - marginals
    steepness = 0.5 / np.sqrt(inside)
    return -steepness - np.log(rest) - 1, 0.5 * steepness / inside + 1 / rest


class OracleHull:
    """Projects by fully corrective Frank-Wolfe: the oracle proposes actions, and Newton steps set their shares.

    A point is always an explicit mixture of actions, so its marginals are exactly those of `sample`, however far the
    search got. With `nonnegative`, the oracle sees the gradient cut off at zero, and may miss a better proposal.
    """

    def __init__(self, oracle: OracleSpec, *, nonnegative: bool, gap: float = _GAP) -> None:
        most = MAX_DENSE_CELLS // _MOST_ACTIONS
        check_size(oracle.dim, most, "elements for a projection by oracle calls", "Use FPL.")
        self._oracle, self._nonnegative, self._gap = oracle, nonnegative, gap

    def project(self, costs: Floats, potential: str, exclude: Indices, hint: list[Floats]) -> Projection:
        """See `Hull.project`. The hint holds the mixture: its shares, and the row and element of each of its ones."""
        derivatives = _negentropy if potential == "negentropy" else _hybrid
        shares, table = self._usable(hint, exclude)
        if not len(shares):
            shares, table = np.ones(1), self._proposal(costs, exclude)[None]
        for _ in range(_MOST_STEPS):
            marginals = shares @ table
            slope, curvature = derivatives(marginals)
            gradient = costs + slope
            prices = table @ gradient
            level = float(shares @ prices)
            if np.ptp(prices) > self._gap:
                used = marginals > 0
                direction = _newton_direction(table.compress(used, axis=1), curvature[used], prices - level)
            else:
                proposal = self._proposal(gradient, exclude)
                if level - proposal @ gradient <= self._gap:
                    break
                if len(shares) >= _MOST_ACTIONS:
                    lightest = shares.argmin()
                    shares, table = np.delete(shares, lightest) / (1 - shares[lightest]), np.delete(table, lightest, 0)
                shares, table = np.append(shares, 0), np.vstack([table, proposal])
                direction = -shares
                direction[-1] = 1
            shares = _line_search(shares, direction, table, costs, derivatives)
            if not shares.all():
                shares, table = shares[shares > 0], table[shares > 0]
        return Projection(shares @ table, [shares, np.array(table.nonzero(), dtype=np.float64)])

    def sample(self, point: Projection, rng: np.random.Generator) -> Indices:
        """Draw one of the mixture's actions."""
        shares, (rows, elements) = point.hint
        steps = shares.cumsum()
        row = steps.searchsorted(rng.random() * steps[-1], side="right")
        return self._oracle.problem.arrange(elements[rows == row].astype(np.int64))

    def _usable(self, hint: list[Floats], exclude: Indices) -> tuple[Floats, Floats]:
        shares, ones = hint or (np.empty(0), np.empty((2, 0)))
        table = np.zeros((len(shares), self._oracle.dim))
        table[tuple(ones.astype(np.int64))] = 1
        if len(exclude):
            allowed = ~table[:, exclude].any(axis=1)
            return shares[allowed] / shares[allowed].sum(), table[allowed]
        return shares, table

    def _proposal(self, weights: Floats, exclude: Indices) -> Floats:
        marks = np.zeros(self._oracle.dim)
        marks[self._oracle.minimiser(np.maximum(weights, 0) if self._nonnegative else weights, exclude)] = 1
        return marks


def _newton_direction(table: Floats, curvature: Floats, prices: Floats) -> Floats:
    """Return the Newton step among shares that keep their sum."""
    rooted = table * np.sqrt(curvature)
    # A matrix times its own transpose takes half the work of any other product.
    hessian = rooted @ rooted.T
    # The ridge keeps this solvable where the actions are affinely dependent.
    hessian.flat[:: len(hessian) + 1] = hessian.diagonal() * (1 + 1e-11) + 1e-9
    downhill, uniform = np.linalg.solve(hessian, np.array([-prices, np.ones(len(prices))]).T).T
    direction: Floats = downhill - uniform * (downhill.sum() / uniform.sum())
    return direction


def _line_search(shares: Floats, direction: Floats, table: Floats, costs: Floats, derivatives: Derivatives) -> Floats:
    """Move the shares along `direction` to near the lowest point, or until one of them is zero."""
    falling = np.flatnonzero(direction < 0)
    if not len(falling):
        return shares
    room = shares[falling] / -direction[falling]
    start, change, limit = shares @ table, direction @ table, float(room.min())

    def slope_and_curvature(step: float) -> tuple[float, float]:
        slope, curvature = derivatives(np.clip(start + step * change, 0, 1))
        return float((costs + slope) @ change), float(curvature @ change**2)

    initial, curvature = slope_and_curvature(0)
    if initial >= 0:
        return shares
    low, high, step = 0.0, np.inf, min(-initial / curvature, limit)
    for _ in range(40):
        slope, curvature = slope_and_curvature(step)
        if abs(slope) <= -0.1 * initial or (slope < 0 and step == limit):
            break
        low, high = (step, high) if slope < 0 else (low, step)
        newton = min(step - slope / curvature, limit)
        step = newton if low < newton < high else (low + min(high, limit)) / 2
    moved = np.maximum(shares + step * direction, 0)
    if step == limit:
        moved[falling[room.argmin()]] = 0
    return moved / float(moved.sum())

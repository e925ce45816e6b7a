"""The convex hull of any problem's actions, reached by oracle calls alone."""

import numpy as np

from cpmkit.core.abilities import Projection
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.oracle import OracleSpec

# A gap of g leaves each marginal within about a factor e^g of the exact projection's.
_GAP = 0.02
_MOST_STEPS = 60
_MOST_ACTIONS = 300
# A projection passes over about this many of its mixture's ones, and a step over this share of them. The next round
# goes on from where it stopped.
_WORK, _STEP_SHARE = 200_000, 1 / 20


class OracleHull:
    """Projects by corrective Frank-Wolfe: the oracle proposes actions, and shares shift from dear ones to cheap ones.

    A point is always an explicit mixture of actions, so its marginals are exactly those of `sample`, however far the
    search got. With `nonnegative`, the oracle sees the gradient cut off at zero, and may miss a better proposal.
    """

    def __init__(self, oracle: OracleSpec, *, nonnegative: bool, gap: float = _GAP) -> None:
        most = MAX_DENSE_CELLS // _MOST_ACTIONS
        check_size(oracle.dim, most, "elements for a projection by oracle calls", "Use FPL.")
        self._oracle, self._nonnegative, self._gap = oracle, nonnegative, gap

    def project(self, costs: Floats, potential: str, exclude: Indices, hint: list[Floats]) -> Projection:
        """See `Hull.project`. The hint holds the mixture: its shares, and the row and element of each of its ones."""
        from cpmkit.learners.adversarial.mixing import level

        shares, sizes, elements = self._usable(hint, exclude)
        if not len(shares):
            elements = self._proposal(costs, exclude)
            shares, sizes = np.ones(1), np.array([len(elements)])
        work = 0
        for _ in range(_MOST_STEPS):
            starts, sweeps = np.append(0, sizes.cumsum()), 1 + int(_WORK * _STEP_SHARE / (len(elements) + 1))
            _, gradient, prices = level(shares, starts, elements, costs, potential == "hybrid", self._gap, sweeps)
            work += len(elements)
            usual, used = float(shares @ prices), shares > 0
            if work > _WORK:
                break
            proposal = self._proposal(gradient, exclude)
            price = gradient[proposal].sum()
            if usual - price <= self._gap and np.ptp(prices[used]) <= self._gap:
                break
            if price < prices.min() - self._gap / 4:
                if np.count_nonzero(used) >= _MOST_ACTIONS:
                    used[shares.argmin()] = False
                shares, sizes, elements = _kept(shares, sizes, elements, used)
                shares, sizes = np.append(shares, 0), np.append(sizes, len(proposal))
                elements = np.concatenate([elements, proposal])
        shares, sizes, elements = _kept(shares, sizes, elements, shares > 0)
        rows = np.arange(len(shares)).repeat(sizes)
        marginals = np.bincount(elements, shares[rows], self._oracle.dim).astype(np.float64)
        return Projection(marginals, [shares, np.array([rows, elements], dtype=np.float64)])

    def sample(self, point: Projection, rng: np.random.Generator) -> Indices:
        """Draw one of the mixture's actions."""
        shares, (rows, elements) = point.hint
        steps = shares.cumsum()
        row = steps.searchsorted(rng.random() * steps[-1], side="right")
        return self._oracle.problem.arrange(elements[rows == row].astype(np.int64))

    def _usable(self, hint: list[Floats], exclude: Indices) -> tuple[Floats, Indices, Indices]:
        shares, ones = hint or (np.empty(0), np.empty((2, 0)))
        rows, elements = ones.astype(np.int64)
        # The compiled loop checks no bounds, and a hint may come from a file.
        if len(elements) and not 0 <= elements.min() <= elements.max() < self._oracle.dim:
            raise ValueError("The mixture holds an element that the problem does not have.")
        allowed = shares > 0
        if len(exclude):
            allowed[rows[np.isin(elements, exclude)]] = False
        return _kept(shares, np.bincount(rows, minlength=len(shares)), elements, allowed)

    def _proposal(self, weights: Floats, exclude: Indices) -> Indices:
        return np.sort(self._oracle.minimiser(np.maximum(weights, 0) if self._nonnegative else weights, exclude))


def _kept(shares: Floats, sizes: Indices, elements: Indices, keep: Mask) -> tuple[Floats, Indices, Indices]:
    """Return the mixture of only these actions."""
    return shares[keep] / shares[keep].sum(), sizes[keep], elements if keep.all() else elements[keep.repeat(sizes)]

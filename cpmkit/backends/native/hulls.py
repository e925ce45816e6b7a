"""Fast projection onto, and sampling from, the convex hull of top-k sets, matchings and rankings."""

import numpy as np

from cpmkit.core.abilities import Projection
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError

# Quotas are met within the first of these, or within the second where a marginal sits right at its limit of 1.
_TOLERANCE, _LOOSEST = 1e-9, 1e-6
_WARM_STEPS, _COLD_STEPS = 60, 500
_MOST_DRAWS = 100


class BipartiteHull:
    """Fractional edges of a bipartite graph whose sum at each node keeps to its quota. Every vertex is an action."""

    def __init__(
        self, rows: Indices, columns: Indices, demands: Indices | Floats, capacities: Indices | Floats, *, partial: bool
    ) -> None:
        self._ends = np.column_stack([rows, len(demands) + columns]).astype(np.int64)
        quotas = np.concatenate([demands, capacities]).astype(np.float64)
        degrees = np.bincount(self._ends.ravel(), minlength=len(quotas))
        self._quotas = np.minimum(quotas, degrees)
        # A node's sum gathers rounding error from each of its edges.
        self._tolerance = max(_TOLERANCE, 2e-16 * float((self._quotas * degrees).max()))
        self._exact = np.arange(len(self._quotas)) < (0 if partial else len(demands))
        self._usable = self._quotas[self._ends].min(axis=1) > 0

    def project(self, costs: Floats, potential: str, exclude: Indices, hint: list[Floats]) -> Projection:
        """See `Hull.project`. The hint holds a price for each node."""
        from cpmkit.backends.native.hulls_kernels import ascend

        usable, hybrid = self._usable.copy(), potential == "hybrid"
        usable[exclude] = False
        largest = float(np.abs(costs).max())
        # A cost plus two prices is only as precise as the largest of them.
        tolerance = max(self._tolerance, 1e-14 * largest)
        marginals, prices = np.empty(len(costs)), hint[0].copy() if hint else np.zeros(len(self._quotas))

        def solved(scaled: Floats, within: float, steps: int) -> bool:
            return ascend(
                scaled, hybrid, usable, self._ends, self._quotas, self._exact, prices, marginals, within, steps
            )

        if not solved(costs, tolerance, _WARM_STEPS):
            # Far from the answer the dual is nearly piecewise linear, so come at it through ever sharper costs.
            prices[:] = 0
            for halvings in range(int(np.log2(1 + largest)), 0, -1):
                solved(costs / 2.0**halvings, 1e-2, _COLD_STEPS)
                prices *= 2
            if not (solved(costs, tolerance, _COLD_STEPS) or solved(costs, max(tolerance, _LOOSEST), _COLD_STEPS)):
                raise BackendError('The native projection did not converge. Use backend="scipy", or FPL.')
        return Projection(marginals, [prices])

    def sample(self, point: Projection, rng: np.random.Generator) -> Indices:
        """Round the marginals to an action. A draw that rounding error leaves off its quotas is made again."""
        from cpmkit.backends.native.hulls_kernels import round_dependently

        for _ in range(_MOST_DRAWS):
            action = round_dependently(
                point.marginals, self._ends, self._quotas, self._exact, rng.random(len(self._ends))
            )
            if action is not None:
                return action
        raise BackendError("These marginals are not in the hull of the actions. Pass a point that project returned.")

"""What the posterior says of one round, in its context and under its features."""

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.records import Records
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Indices

# A larger problem is described this many elements at a time.
PART = 2**15


class Predictive:
    """The distribution of a round's mean outcomes. It holds until the belief next learns.

    Args:
        posterior: Of the model's parts.
        context: The round's, as a row of raw columns.
        shift: How far its features are from the usual ones, or None.
        now: Its number.
    """

    __slots__ = ("_mean", "_means", "_table", "context", "dim", "now", "posterior", "shift")

    def __init__(self, posterior: Posterior, context: Floats, shift: Matrix | None, now: float) -> None:
        self.posterior, self.context, self.shift, self.now = posterior, context, shift, now
        self.dim = posterior.layout.dim
        self._table: Records | None = None
        self._mean: Floats | None = None
        self._means: dict[int, Floats] = {}

    @property
    def table(self) -> Records:
        """A `MARGINAL` for each element. Do not change it."""
        if self._table is not None:
            return self._table
        if self.shift is None:
            self._table = self.posterior.marginals(self.context, self.now, range(self.dim))
        else:
            table = self._of_units()
            weights = self.posterior.among(np.arange(self.dim, len(table) - 1), self.context, self.now)
            table["mean"][: self.dim] = self._shifted(table["mean"])
            table["lasting"][: self.dim] += (self.shift * (self.shift @ weights)).sum(axis=1)
            self._table = table[: self.dim]
        return self._table

    def part(self, start: int) -> Records:
        """Return `PART` rows of `table`, without the memory for all of it."""
        if self.dim <= PART or self._table is not None or self.shift is not None:
            return self.table if self.dim <= PART else self.table[start : start + PART]
        part = self.posterior.marginals(self.context, self.now, range(self.dim)[start : start + PART])
        self._means[start] = part["mean"].copy()
        return part

    @property
    def mean(self) -> Floats:
        """Each element's. Do not change it."""
        if self._mean is not None:
            return self._mean
        if self._table is not None or self.shift is not None:
            self._mean = self.table["mean"].copy()
        else:
            self._mean = np.concatenate([self._means_from(start) for start in range(0, self.dim, PART)])
        return self._mean

    @property
    def noise(self) -> Floats:
        """The variance of each outcome about its mean, apart from the round's shock."""
        return np.asarray(self.table["noise"] + self.table["wild_noise"])

    def covariance(self, function: Floats) -> Floats:
        """Return each mean's covariance with `function @ means`."""
        gaussian = self.posterior.aged(self.now).covariance(self.on_units(function), self.context, self.now)
        apart, undone = self.table["jumps"] + self.table["wild_variance"], self.table["undone"]
        return np.asarray(self._shifted(gaussian) + function * apart + undone * (function @ undone))

    def variance(self, function: Floats) -> float:
        """Return the variance of `function @ means`."""
        return max(float(function @ self.covariance(function)), 0.0)

    def sd(self) -> Floats:
        """Return each mean's standard deviation."""
        if self.shift is not None:
            variances = np.array([self.variance(np.eye(1, self.dim, each)[0]) for each in range(self.dim)])
        else:
            variances = np.maximum(self.posterior.aged(self.now).variances_of(self.context, self.now), 0)
            variances += self.table["jumps"] + self.table["wild_variance"] + self.table["undone"] ** 2
        return np.asarray(np.sqrt(variances))

    def among(self, elements: Indices) -> Floats:
        """Return the covariance of these means, under the usual features."""
        return self.posterior.among(elements, self.context, self.now)

    def deviation(self, rng: np.random.Generator, root: Floats) -> Floats:
        """Return a draw less the mean, given a root of the shared state's covariance, or of its diagonal."""
        normals = rng.standard_normal(root.shape[-1])
        table = self._of_units(root @ normals if root.ndim == 2 else root * normals)
        if len(self.posterior.shape.tied) == len(table):
            return table["shared"]
        return self._shifted(table["shared"] + np.sqrt(table["own"]) * rng.standard_normal(len(table)))

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """Return `count` draws, one a row."""
        root = self.posterior.aged(self.now).root()
        return np.array([self.mean + self.deviation(rng, root) for _ in range(count)])

    def on_units(self, function: Floats) -> Floats:
        """Turn a function of the round's means into one of the model's units."""
        whole = np.zeros(self.posterior.layout.units)
        whole[: self.dim] = function
        if self.shift is not None:
            whole[self.dim : -1] = function @ self.shift
        return whole

    def _means_from(self, start: int) -> Floats:
        if start in self._means:
            return self._means.pop(start)
        part, posterior = range(self.dim)[start : start + PART], self.posterior
        return posterior.marginals(self.context, self.now, part, posterior.filter.mean)["mean"].copy()

    def _of_units(self, state: Floats | None = None) -> Records:
        return self.posterior.marginals(self.context, self.now, range(self.posterior.layout.units), state)

    def _shifted(self, units: Floats) -> Floats:
        return units[: self.dim] if self.shift is None else units[: self.dim] + self.shift @ units[self.dim : -1]

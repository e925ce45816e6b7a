"""The posterior over all coordinates: those that the data involve, and those that only share their effects."""

from functools import cached_property

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.fitting import Fit, Levels
from cpmkit.beliefs.systems import DenseSystem
from cpmkit.beliefs.tables import COUNT
from cpmkit.core.arrays import Floats, Indices

_DRAWS_FOR_SD = 200


class Posterior:
    """A Gaussian. Each coordinate is its mean, plus `kept` times its effects' errors, plus its residual's error.

    Attributes:
        mean: The mean outcomes, then the weights of any features and their intercept.
        expected: What the shared effects alone make of each coordinate.
        residual: The prior variance of each coordinate about that.
        own: The standard deviation of each residual, given the effects and the element's single values.
        noise: The variance of each outcome about its mean.
    """

    def __init__(self, fitted: Fit) -> None:
        self.fit, self.levels, self._system = fitted, fitted.levels, fitted.system
        data, model = fitted.data, fitted.data.model
        self._design, self._active = model.design, data.active
        self._present = data.tied < len(data.active)
        self._tied = data.active[data.tied[self._present]]
        self.expected = model.offset + model.design @ fitted.effects
        if model.free_level is not None:
            self.expected += data.centre * model.free_level
        self.residual = self.levels.variances[0] * model.spread**2
        self.mean = self._spliced(self.expected, fitted.mean())
        self.kept = self._spliced(np.ones(len(self.mean)), fitted.kept)
        self.own = self._spliced(np.sqrt(self.residual), fitted.own)
        usual = np.concatenate(
            [self.levels.noise * data.assumed.width**2, np.zeros(len(self.mean) - len(data.assumed.width))]
        )
        self.noise = self._spliced(usual, fitted.noise)[: len(data.assumed.width)]

    def covariance(self, function: Floats) -> Floats:
        """Return each coordinate's covariance with `function @ coordinates`."""
        system = self._system
        on_residuals = np.zeros(len(self._present))
        on_residuals[self._present] = (self.own * function)[self._tied]
        solved = system.solve(np.concatenate([system.scale * ((self.kept * function) @ self._design), on_residuals]))
        return self._moved(solved, self.own * function)

    def deviation(self, rng: np.random.Generator) -> Floats:
        """Return a draw less the mean."""
        return self._moved(self._system.deviation(rng), rng.standard_normal(len(self.mean)))

    def root(self) -> Floats:
        """Return a matrix that turns standard normals into a `deviation`. The system must be dense."""
        free = np.setdiff1d(np.flatnonzero(self.own), self._tied)
        independent = np.zeros((len(self.mean), len(free)))
        independent[free, np.arange(len(free))] = self.own[free]
        return np.hstack([self._on_parameters(np.arange(len(self.mean))), independent])

    def sd(self, shift: Matrix | None = None) -> Floats:
        """Return each outcome's standard deviation, under features that differ from the usual ones by `shift`."""
        dim, system = len(self.noise), self._system
        if len(self._tied) and not isinstance(system, DenseSystem):
            rng = np.random.default_rng(0)
            squares = sum(in_context(self.deviation(rng), dim, shift) ** 2 for _ in range(_DRAWS_FOR_SD))
            return np.asarray(np.sqrt(squares / _DRAWS_FOR_SD))
        design = self._design[:dim] * self.kept[:dim, None]
        if shift is not None:
            design = design + shift @ self._design[dim:-1]
        variance = self.own[:dim] ** 2 + system.shared_variance(
            design if isinstance(design, np.ndarray) else design.tocsr()
        )
        if len(self._tied):
            rows = self._on_parameters(self._tied)
            if shift is not None:
                rows += shift[self._tied] @ self._on_parameters(np.arange(dim, len(self.mean) - 1))
            variance[self._tied] = (rows**2).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def with_levels(self, *, noise: float | None = None, residuals: float | None = None) -> "Posterior":
        """Return the posterior for another noise level, or another variance of the residuals."""
        variances = self.levels.variances.copy()
        variances[0] = residuals or variances[0]
        return Posterior(self.fit.at(Levels(noise or self.levels.noise, variances)))

    def with_hidden_effects(self) -> "Posterior":
        """Return the posterior if groups' effects may be as large as the level. Totals can hide them altogether."""
        data, variances = self.fit.data, self.levels.variances.copy()
        if data.rows is None or data.model.free_level is None or len(variances) <= 2:
            return self
        assumed, level = data.assumed, float(self.expected[: len(self.noise)].mean())
        room = min(abs(level), abs(level - assumed.low.mean()), abs(assumed.high.mean() - level)) / assumed.span.mean()
        groups = slice(2 + (assumed.features is not None), None)
        variances[groups] = np.maximum(variances[groups], room**2 / 3)
        return Posterior(self.fit.at(Levels(self.levels.noise, variances)))

    def information(self) -> float:
        """Return how many times over the data so far, evenly spread, would pin down how the elements differ."""
        data, dim = self.fit.data, len(self.noise)
        if not data.varied:
            return 0.0
        # The level moves all elements alike.
        between = self.levels.variances[0] * data.spread2 + data.design**2 @ (
            self._system.scale**2 * (data.model.blocks > 1)
        )
        ratio = between[data.width2 > 0].sum() / (self.levels.noise * data.width2.sum() + 1e-300)
        return float((data.tally[COUNT].sum() + data.row_count) / dim * ratio)

    @cached_property
    def priors(self) -> tuple[Floats, Floats]:
        """For each coordinate, the mean and variance that follow from everything but its own single values."""
        fitted, tied = self.fit, self.fit.data.tied
        mean, shared = fitted.without_own()
        # An element that alone sets the level is no better known for that, but no worse than the values vary.
        variance = fitted.residual + np.minimum(
            shared, fitted.shared_variance + fitted.data.variance * fitted.data.span**2
        )
        if len(tied):
            away, precision = fitted.told_by_sums()
            share = precision / (precision + 1 / (variance[tied] + 1e-300))
            mean[tied] += share * ((fitted.base + fitted.kept * fitted.shared)[tied] + away - mean[tied])
            variance[tied] *= 1 - share
        return self._spliced(self.expected, mean), self._spliced(self.unseen[1], variance)

    @cached_property
    def unseen(self) -> tuple[Floats, Floats]:
        """For each coordinate, the mean and variance that follow from the shared effects alone."""
        return self.expected, self.residual + self._system.shared_variance(self._design)

    def _moved(self, parameters: Floats, normals: Floats) -> Floats:
        """Return the coordinates' errors for these parameters, and for `normals` in the residuals that are not tied."""
        system = self._system
        normals[self._tied] = parameters[system.shared :][self._present]
        return np.asarray(
            self.kept * (self._design @ (system.scale * parameters[: system.shared])) + self.own * normals
        )

    def _on_parameters(self, coordinates: Indices) -> Floats:
        """Return rows of `root`, without the independent residuals. The coordinates ascend, and hold all or no tied."""
        system = self._system
        assert isinstance(system, DenseSystem)
        effects = system.root[: system.shared] * system.scale[:, None]
        rows: Floats = self.kept[coordinates, None] * (self._design[coordinates] @ effects)
        if (tied := np.isin(coordinates, self._tied)).any():
            rows[tied] += self.own[self._tied, None] * system.root[system.shared :][self._present]
        return rows

    def _spliced(self, others: Floats, active: Floats) -> Floats:
        whole = others.copy()
        whole[self._active] = active[: len(self._active)]
        return whole


def in_context(coordinates: Floats, dim: int, shift: Matrix | None) -> Floats:
    """Return the mean outcomes under features that differ from the usual ones by `shift`."""
    return coordinates[:dim] if shift is None else coordinates[:dim] + shift @ coordinates[dim:-1]

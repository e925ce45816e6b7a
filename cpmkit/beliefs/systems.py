"""The linear algebra of a posterior, over standard normal parameters: the shared effects, then the tied residuals."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from cpmkit.beliefs.assumptions import Matrix, dense
from cpmkit.beliefs.data import Data
from cpmkit.core.arrays import Floats


class System(ABC):
    """The parameters' precision: the identity, plus what single values say of the effects, plus what the rows say.

    Args:
        data: The evidence.
        scale: Each effect's prior standard deviation.
        weight: The precision with which each coordinate's single values measure its share of the effects.
        kept: How much of that share stays in the coordinate, given those values.
        own: The standard deviation of each tied residual, given those values.
        noise: The noise level.
    """

    def __init__(self, data: Data, scale: Floats, weight: Floats, kept: Floats, own: Floats, noise: float) -> None:
        self.data, self.scale, self.weight, self.kept, self.own, self.noise = data, scale, weight, kept, own, noise
        self.shared = len(scale)
        self.size = self.shared + len(own)

    def lift(self, parameters: Floats) -> Floats:
        """Return how far these parameters move the coordinates."""
        moved: Floats = self.kept * (self.data.design @ (self.scale * parameters[: self.shared]))
        moved[self.data.tied] += self.own * parameters[self.shared :]
        return moved

    def pull(self, on_effects: Floats, on_rows: Floats | None) -> Floats:
        """Carry weighted residuals, of the single values and of the rows, back to the parameters."""
        data = self.data
        if on_rows is None:
            return np.asarray(self.scale * (on_effects @ data.design))
        force = on_rows @ data.rows / self.noise
        shared = self.scale * ((on_effects + self.kept * force) @ data.design)
        return np.concatenate([shared, self.own * force[data.tied]])

    @abstractmethod
    def solve(self, right: Floats) -> Floats:
        """Multiply by the parameters' covariance."""

    @abstractmethod
    def deviation(self, rng: np.random.Generator) -> Floats:
        """Return a draw of the parameters about their mean."""

    @property
    @abstractmethod
    def variances(self) -> Floats:
        """Each parameter's variance."""

    @abstractmethod
    def shared_variance(self, design: Matrix) -> Floats:
        """Return the variance of each of these rows times the effects."""


class DenseSystem(System):
    """Exact, in time that grows with the cube of the parameters."""

    @cached_property
    def root(self) -> Floats:
        """Times standard normals, a draw of the parameters."""
        from scipy.linalg.lapack import dpotrf, dtrtri

        data, shared, precision = self.data, self.shared, np.zeros((self.size, self.size))
        if not self.size:
            return precision
        precision[:shared, :shared] = dense(data.design.T @ (data.design * self.weight[:, None]))
        if data.rows is not None:
            effects = dense(data.rows @ (data.design * self.kept[:, None])) / self.noise**0.5
            precision[:shared, :shared] += effects.T @ effects
            precision[:shared, shared:] = (data.tied_rows.T @ effects).T / self.noise**0.5
            precision[shared:, shared:] = data.tied_gram / self.noise
        scale = np.concatenate([self.scale, self.own])
        precision *= scale
        precision *= scale[:, None]
        # The second term outweighs rounding errors, which could make a direction without data look negative.
        precision.flat[:: self.size + 1] += 1 + 1e-12 * precision.diagonal()
        upper, failed = dpotrf(precision)
        if failed:
            raise np.linalg.LinAlgError("The posterior's precision is not positive definite.")
        return np.asarray(dtrtri(upper, overwrite_c=True)[0])

    def solve(self, right: Floats) -> Floats:
        return self.root @ (right @ self.root)

    def deviation(self, rng: np.random.Generator) -> Floats:
        return self.root @ rng.standard_normal(self.size)

    @cached_property
    def variances(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.root, self.root))

    def shared_variance(self, design: Matrix) -> Floats:
        half = self.root[: self.shared] * self.scale[:, None]
        if isinstance(design, np.ndarray):
            return np.asarray(np.einsum("ij,ij->i", design @ (half @ half.T), design))
        from cpmkit.beliefs.kernels import quadratic_forms

        return quadratic_forms(design.data, design.indices, design.indptr, half @ half.T)


class SparseSystem(System):
    """Solves by conjugate gradients, each step of which takes time in proportion to the evidence.

    Solves and draws are exact. Variances are those with all other parameters known, and so somewhat too small.
    """

    def solve(self, right: Floats) -> Floats:
        from scipy.sparse.linalg import LinearOperator, cg

        def times(parameters: Floats) -> Floats:
            data = self.data
            on_effects = self.weight * (data.design @ (self.scale * parameters[: self.shared]))
            return parameters + self.pull(on_effects, None if data.rows is None else data.rows @ self.lift(parameters))

        shape, diagonal = (self.size, self.size), self._diagonal
        operator = LinearOperator(shape, times, dtype=np.float64)
        inverse = LinearOperator(shape, lambda residual: residual / diagonal, dtype=np.float64)
        # No eigenvalue is below 1, so the residual bounds the error in posterior standard deviations.
        size = max(float(np.abs(right).max(initial=0)), 1e-300)
        return np.asarray(size * cg(operator, right / size, rtol=1e-12, atol=1e-5 / max(size, 1), M=inverse)[0])

    def deviation(self, rng: np.random.Generator) -> Floats:
        """The posterior mean, for a prior and data that were each perturbed by their own noise, is a draw."""
        data = self.data
        on_rows = None if data.rows is None else self.noise**0.5 * rng.standard_normal(data.rows.shape[0])
        perturbed = self.pull(np.sqrt(self.weight) * rng.standard_normal(data.size), on_rows)
        return self.solve(rng.standard_normal(self.size) + perturbed)

    @cached_property
    def variances(self) -> Floats:
        variances = 1 / self._diagonal
        if len(self.own):
            # Each element of a sum would take credit for all of it. Hutchinson's estimate of a trace corrects that.
            signs = np.random.default_rng(0).choice([-1.0, 1.0], self.size) * (np.arange(self.size) >= self.shared)
            explained, claimed = len(self.own) - signs @ self.solve(signs), 1 - variances[self.shared :]
            variances[self.shared :] = 1 - claimed * np.clip(explained / (claimed.sum() + 1e-300), 0, 1)
        return variances

    def shared_variance(self, design: Matrix) -> Floats:
        return np.asarray(design**2 @ (self.scale**2 / self._diagonal[: self.shared]))

    @cached_property
    def _diagonal(self) -> Floats:
        data = self.data
        shared, own = self.weight @ data.design**2, self.own
        if data.rows is not None:
            shared = shared + ((data.rows @ (data.design * self.kept[:, None])) ** 2).sum(axis=0) / self.noise
            own = own**2 * (data.tied_rows**2).sum(axis=0) / self.noise
        return 1 + np.concatenate([self.scale**2 * shared, own])

"""The posterior that a round with a context consults."""

from functools import cached_property
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.contexts.fitting import Fit
from cpmkit.beliefs.running import Running
from cpmkit.beliefs.tables import MEAN, NOISE, SD, USUAL_NOISE
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.state import Format, Stateful


class Current(Stateful):
    """A Kalman filter on each block's raw coordinates, at the variances of the last fit.

    Attributes:
        means: For each block.
        roots: For each block, a root of its covariance, each row over its column's unit and the size. It has single
            precision, which halves a round's time, and each fit starts it anew.
        units: For each column.
        kept: The share of each element's noise that contexts leave unexplained.
        levels: The size; the noise level in a given context; and its share of the one that ignores contexts.
        conditional: Under sums, the variance of each element's response to each column, were all else known.
        constant: The columns of numbers that had not varied yet.
    """

    _format = Format(
        "running responses",
        {name: name for name in ("means", "roots", "units", "kept", "levels", "conditional", "constant")},
    )

    def __init__(self) -> None:
        self.means, self.roots, self.conditional = np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros((0, 0))
        self.units, self.kept, self.levels = np.zeros((3, 0))
        self.constant = np.zeros(0, dtype=np.int64)

    @property
    def fields(self) -> tuple[Floats, ...]:
        """What the kernels take."""
        return self.means, self.roots, self.units, self.kept, self.levels

    def restart(self, found: Fit) -> None:
        """Go on from a new fit."""
        data, noise = found.regression, found.variances.noise
        self.means, self.roots, self.units, size = found.raw()
        self.levels = np.array([size, noise, noise / data.blind.levels.noise])
        self.kept, self.constant = found.noise() / (data.blind.noise + 1e-300), np.flatnonzero(~data.varies)
        self.conditional = found.conditional() if data.products.tied else np.zeros((0, 0))


class InContext(Running):
    """A view of the responses in one context. A round with a context has no features of its own, so no `shift`."""

    def __init__(self, blind: Running, current: Current, vector: Floats, excess: Floats, kernels: Any) -> None:
        self._blind, self._current, self._vector, self._dim = blind, current, vector, blind._dim
        self._tied = len(current.means) < self._dim
        self._table = table = blind.marginals(None).copy()
        if not self._tied:
            kernels.marginals(table, current.fields, vector, excess)
            return
        table[MEAN] = current.means.reshape(self._dim, -1) @ vector
        table[SD] = np.sqrt(table[SD] ** 2 + current.conditional @ vector**2)
        table[[NOISE, USUAL_NOISE]] *= current.levels[2]

    def marginals(self, shift: Matrix | None) -> Floats:
        return self._table

    def noise(self) -> Floats:
        return self._blind.noise() * self._current.kept

    def deviation(self, rng: np.random.Generator, shift: Matrix | None) -> Floats:
        if not self._tied:
            return np.asarray(self._table[SD] * rng.standard_normal(self._dim))
        return np.asarray(self._root @ rng.standard_normal(self._root.shape[1]))

    def covariance(self, function: Floats, shift: Matrix | None) -> Floats:
        return np.asarray(self._root @ (function @ self._root) if self._tied else self._table[SD] ** 2 * function)

    def among(self, elements: Indices, shift: Matrix | None) -> Floats:
        return (
            np.asarray(self._root[elements] @ self._root[elements].T) if self._tied else super().among(elements, None)
        )

    @cached_property
    def _root(self) -> Floats:
        current, scaled = self._current, np.clip(self._vector * self._current.units, -1e12, 1e12).astype(np.float32)
        root = scaled @ current.roots.reshape(self._dim, len(scaled), -1)
        return np.asarray(root.astype(np.float64) * current.levels[0])

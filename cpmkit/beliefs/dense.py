"""The belief for sums of a moderate number of outcomes, and for features: a full covariance."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cpmkit.beliefs.belief import Assumptions
from cpmkit.beliefs.joint import Fit, JointBelief
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.decision import Estimate
from cpmkit.core.views import Total, View

_BLOCK_CELLS = 1_000_000


class _Posterior(NamedTuple):
    """The parameters, in prior standard deviations from the prior mean, are `mean + root @ normals`."""

    level: float
    widening: float
    mean: Floats
    root: Floats


class DenseBelief(JointBelief):
    """Bayesian linear regression on parameters: the mean outcomes themselves, or the weights of features.

    A round costs the square of the number of parameters: each row is rotated into a Cholesky factor.

    Attributes:
        features: The features now in force, or None.
        gram: The weighted sum of outer products of (row, its value less the prior's prediction).
    """

    kind = "dense"
    saved = ("gram", "_factor")

    def __init__(self, assumed: Assumptions) -> None:
        super().__init__(assumed)
        self.features, self._offset = assumed.features, 0.0
        if assumed.one_hot and assumed.features is None:
            self.features, self._offset = np.eye(self.dim) - 1 / self.dim, 1 / self.dim
        self._size = len(assumed.mean)
        self.gram = np.zeros((self._size + 1, self._size + 1))
        self._factor = np.zeros((0, self._size + 1))
        self._scale = np.append(assumed.sd, 1.0)

    def mean(self) -> Floats:
        return self._outcomes(self._posterior.mean)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        posterior = self._posterior
        return self._outcomes(posterior.mean + rng.standard_normal((count, self._size)) @ posterior.root.T)

    def covariance(self, function: Floats) -> Floats:
        root = self._posterior.root
        return self._deviations(root @ (self._on_parameters(function) @ root))

    def noise(self) -> Floats:
        return self._posterior.level * self._width2

    def measured(self, function: Floats) -> bool:
        # The terms of a function of one-hot outcomes may cancel, which leaves only rounding errors.
        scaled = self._on_parameters(function)
        scaled[np.abs(scaled) < 1e-12 * np.abs(function).max() * self.assumed.sd] = 0.0
        return bool(self._in_row_space(scaled[None])[0])

    def estimate(self) -> Estimate:
        functions = self._functions(np.arange(self.dim))
        known, sd = self._in_row_space(functions), np.linalg.norm(functions @ self._posterior.root, axis=1)
        return Estimate(np.where(known, self.mean(), np.nan), np.where(known, sd, np.inf))

    def inherit(self, previous: Self, source: Indices) -> None:
        self.clock, self.count = previous.clock, previous.count
        self.exposure = np.where(source >= 0, previous.exposure[source], 0.0)
        carried = np.arange(self._size) if self.features is not None else source
        new = np.append(np.flatnonzero(carried >= 0), self._size)
        old = np.append(carried[carried >= 0], previous._size)
        gone = np.setdiff1d(np.arange(previous._size), old)
        # What involved a departed element still tells of the others, once that one's mean is integrated out.
        certain = previous.assumed.sd[gone] == 0
        gone = gone[~certain]
        link, own = previous.gram[np.ix_(old, gone)], previous.gram[np.ix_(gone, gone)]
        gram = previous.gram[np.ix_(old, old)]
        if len(gone):
            gram -= link @ np.linalg.pinv(own, rtol=1e-10, hermitian=True) @ link.T
            self.count = max(self.count - int(np.linalg.matrix_rank(own, rtol=1e-10, hermitian=True)), 0.0)
            explained = np.diag(gram) < 1e-10 * np.diag(previous.gram)[old]
            gram[explained] = gram[:, explained] = 0.0
        rebase = np.append(previous.assumed.mean[old[:-1]] - self.assumed.mean[new[:-1]], 1.0)
        column = gram @ rebase
        column[-1] = rebase @ column
        gram[-1] = gram[:, -1] = column
        self.gram[np.ix_(new, new)] = gram * self._rescaling(previous, source)
        self._changed()

    def centre(self) -> Floats:
        return self._outcomes(self._kernels.solve_upper(self._factor, self._factor[:, -1].copy()))

    def quick_covariance(self, function: Floats) -> Floats:
        half = self._on_parameters(function)
        self._kernels.solve_lower(self._factor, half[None])
        return self._deviations(self._kernels.solve_upper(self._factor, half))

    def best_probe(self, action: Indices, size: int, drawn: Floats) -> Indices:
        # Among equally unknown sums, the order of the draw decides.
        shuffled = action[drawn[action].argsort()]
        roots, chosen = np.ascontiguousarray(self._functions(shuffled)), np.empty(size, dtype=np.int64)
        self._kernels.solve_lower(self._factor, roots)
        self._kernels.widest_sum(roots @ roots.T, chosen)
        return shuffled[chosen]

    def _draw(self, rng: np.random.Generator, spread: float) -> Floats:
        target = self._factor[:, -1] + spread * rng.standard_normal(self._size)
        return self._outcomes(self._kernels.solve_upper(self._factor, target))

    def _add(self, view: View, values: Floats, precisions: Floats) -> None:
        if type(view) is Total and self.features is None:
            rows = np.zeros((1, self._size + 1))
            root = precisions[0] ** 0.5
            rows[0, view.elements] = root
            rows[0, -1] = root * (values[0] - self.assumed.mean[view.elements].sum())
        else:
            rows = self._rows(*view.compressed(), values, precisions)
        # The factor is as of its last refit, when this row would have counted for more.
        weight = 1.0 / (self._level * max(self.weight_of(self._refit_clock), 0.5))
        self._kernels.add_rows(self.gram, self._factor, self._scale * weight**0.5, rows)

    def _add_many(self, view: View, values: Floats, precisions: Floats) -> None:
        coefficients, elements, starts = view.compressed()
        step = max(1, _BLOCK_CELLS // (self._size * int(np.diff(starts).max(initial=1))))
        for first in range(0, view.size, step):
            block, bounds = slice(first, first + step), starts[first : first + step + 1]
            entries = slice(bounds[0], bounds[-1])
            rows = self._rows(
                coefficients[entries], elements[entries], bounds - bounds[0], values[block], precisions[block]
            )
            self._kernels.add_rows(self.gram, self._factor[:0], self._scale, rows)

    def _rows(
        self, coefficients: Floats, elements: Indices, starts: Indices, values: Floats, precisions: Floats
    ) -> Floats:
        """Return the rows as functions of the parameters, each followed by its surprise, scaled to unit noise."""
        owner = np.repeat(np.arange(len(values)), np.diff(starts))
        rows = np.zeros((len(values), self._size + 1))
        if self.features is None:
            rows[owner, elements] = coefficients
        else:
            np.add.at(rows[:, :-1], owner, coefficients[:, None] * self.features[elements])
        expected = rows[:, :-1] @ self.assumed.mean + self._offset * np.bincount(owner, coefficients, len(values))
        rows[:, -1] = values - expected
        return rows * np.sqrt(precisions)[:, None]

    def _add_scatter(self, squares: float) -> None:
        self.gram[-1, -1] += squares

    def _fade(self, factor: float) -> None:
        self.gram *= factor
        super()._fade(factor)

    def _changed(self) -> None:
        self.__dict__.pop("_posterior", None)
        self.__dict__.pop("_row_space", None)

    def _refit(self) -> None:
        from scipy.linalg import cholesky, solve_triangular

        self._level, self._widening = self._level_for_draws(self._posterior.level), self._posterior.widening
        scaled = self.gram[:-1] * np.outer(self.assumed.sd / self._level, self._scale)
        precision = scaled[:, :-1]
        # The second term outweighs rounding errors, which could make a direction without data look negative.
        precision[np.diag_indices(self._size)] += 1.0 / self._widening + 1e-13 * np.diag(precision)
        upper = cholesky(precision, check_finite=False)
        self._factor = np.ascontiguousarray(np.column_stack([upper, solve_triangular(upper, scaled[:, -1], trans="T")]))

    def _widening_now(self, quick: bool) -> float:
        return self._widening if quick else self._posterior.widening

    @cached_property
    def _posterior(self) -> _Posterior:
        seen, sd = self._seen(), self.assumed.sd
        strengths, directions = np.linalg.eigh(self.gram[np.ix_(seen, seen)] * np.outer(sd[seen], sd[seen]))
        real = strengths > 1e-14 * strengths.max(initial=0.0)
        strengths, pulls = real * strengths, real * ((self.gram[seen, -1] * sd[seen]) @ directions)

        def fit(level: float, widening: float) -> Fit:
            inverse = 1.0 / (strengths + level / widening)
            mean = pulls * inverse
            residual = self.gram[-1, -1] - mean @ (2 * pulls - strengths * mean)
            return Fit(max(residual, 0.0), strengths @ inverse, mean @ mean)

        level, widening = self._levels(fit, steps=10)
        inverse = 1.0 / (strengths + level / widening)
        mean, root = np.zeros(self._size), np.eye(self._size) * widening**0.5
        mean[seen] = directions @ (pulls * inverse)
        root[np.ix_(seen, seen)] = (directions * np.sqrt(level * inverse)) @ directions.T
        return _Posterior(level, widening, mean, root)

    @cached_property
    def _row_space(self) -> tuple[Indices, Floats, Floats]:
        """The parameters that were seen, units that give their data equal strength, and the directions left free."""
        seen = self._seen()
        units = np.diag(self.gram)[seen] ** -0.5
        strengths, directions = np.linalg.eigh(self.gram[np.ix_(seen, seen)] * np.outer(units, units))
        return seen, units / self.assumed.sd[seen], directions[:, strengths < 1e-10]

    def _in_row_space(self, functions: Floats) -> Mask:
        seen, units, free = self._row_space
        inside = functions[:, seen] * units
        tied = np.linalg.norm(inside @ free, axis=1) <= 1e-5 * np.linalg.norm(inside, axis=1)
        return np.asarray(tied & (np.count_nonzero(functions, axis=1) == np.count_nonzero(inside, axis=1)))

    def _seen(self) -> Indices:
        return np.flatnonzero(np.diag(self.gram)[:-1] * self.assumed.sd**2 > 1e-20)

    def _prior_sd(self) -> Floats:
        if self.features is None:
            return self.assumed.sd
        return np.minimum(np.sqrt(self.features**2 @ self.assumed.sd**2), self.assumed.width / 2)

    def _functions(self, elements: Indices) -> Floats:
        """Return these outcomes as functions of the standardised parameters."""
        if self.features is not None:
            return self.features[elements] * self.assumed.sd
        functions = np.zeros((len(elements), self._size))
        functions[np.arange(len(elements)), elements] = self.assumed.sd[elements]
        return functions

    def _on_parameters(self, function: Floats) -> Floats:
        return (function if self.features is None else function @ self.features) * self.assumed.sd

    def _deviations(self, standardised: Floats) -> Floats:
        scaled = standardised * self.assumed.sd
        return scaled if self.features is None else scaled @ self.features.T

    def _outcomes(self, standardised: Floats) -> Floats:
        parameters = self.assumed.mean + standardised * self.assumed.sd
        return parameters if self.features is None else parameters @ self.features.T + self._offset

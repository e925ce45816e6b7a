"""The belief for sums of very many outcomes, whose covariance would not fit in memory."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cpmkit.beliefs.belief import Assumptions
from cpmkit.beliefs.joint import Fit, JointBelief
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.views import Rows, View

_DRAWS_FOR_SD = 200
_FORGOTTEN = 1e-6
# Errors allowed in a solve, in posterior standard deviations.
_EXACT, _QUICK = 1e-6, 0.1


class _System(NamedTuple):
    """The rows and values, scaled so that the parameters and the noise are both standard normal."""

    level: float
    widening: float
    sd: Floats
    coefficients: Floats
    values: Floats


class SparseBelief(JointBelief):
    """Keeps the distinct rows that it saw, and solves for the posterior by conjugate gradients.

    A draw is the posterior mean for data and a prior that were both perturbed by their own noise, which is exact.
    Memory and the time for a round are linear in the number of outcomes plus the entries of the distinct rows.
    """

    kind = "sparse"
    saved = ("_coefficients", "_elements", "_starts", "_precision", "_value", "_scatter")

    def __init__(self, assumed: Assumptions) -> None:
        super().__init__(assumed)
        self._coefficients, self._precision, self._value = np.zeros(0), np.zeros(0), np.zeros(0)
        self._elements, self._starts = np.zeros(0, dtype=np.int64), np.zeros(1, dtype=np.int64)
        self._scatter = 0.0

    def mean(self) -> Floats:
        return self._mean(self._exact, _EXACT)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        return np.asarray(self.mean() + [self._deviation(self._exact, rng, 1e-3) for _ in range(count)])

    def covariance(self, function: Floats) -> Floats:
        return self._covariance(self._exact, function, _EXACT)

    def noise(self) -> Floats:
        return self._exact.level * self._width2

    def measured(self, function: Floats) -> bool:
        function = function * (self.assumed.sd > 0)
        return bool(np.abs(self._free @ function).max() <= 1e-5 * np.linalg.norm(function))

    def estimate(self) -> Estimate:
        known, rng = np.abs(self._free).max(axis=0) <= 1e-5, np.random.default_rng(0)
        if not known.any():
            return Estimate(np.full(self.dim, np.nan), np.full(self.dim, np.inf))
        variance = sum(self._deviation(self._exact, rng, _QUICK) ** 2 for _ in range(_DRAWS_FOR_SD)) / _DRAWS_FOR_SD
        return Estimate(np.where(known, self.mean(), np.nan), np.where(known, np.sqrt(variance), np.inf))

    def inherit(self, previous: Self, source: Indices) -> None:
        """A sum that involved a departed element is dropped."""
        place = np.full(previous.dim, -1)
        place[source[source >= 0]] = np.flatnonzero(source >= 0)
        coefficients, elements, starts = previous._view.compressed()
        whole = Rows(np.abs(coefficients), elements, starts).apply((place < 0).astype(float)) == 0
        coefficients, elements, starts = previous._view.select(whole).compressed()
        rescaling = self._rescaling(previous, source)
        kept = previous._precision[whole]
        self._add(Rows(coefficients, place[elements], starts), previous._value[whole], kept * rescaling)
        share = float(kept.sum() / previous._precision.sum()) if kept.any() else 0.0
        self.clock, self.count, self._scatter = previous.clock, previous.count * share, previous._scatter * share
        self._scatter *= rescaling
        self.exposure = np.where(source >= 0, previous.exposure[source], 0.0)
        self._changed()

    def centre(self) -> Floats:
        return self._centre.copy()

    def quick_covariance(self, function: Floats) -> Floats:
        return self._covariance(self._quick, function, 1e-3)

    def best_probe(self, action: Indices, size: int, drawn: Floats) -> Indices:
        # The covariance is not at hand, but the sum that strays furthest in a draw is likely to be little known.
        strays = (drawn - self._centre)[action]
        order = strays.argsort()
        lowest, highest = order[:size], order[-size:]
        return action[lowest if -strays[lowest].sum() > strays[highest].sum() else highest]

    def _draw(self, rng: np.random.Generator, spread: float) -> Floats:
        return self._centre + spread * self._deviation(self._quick, rng, _QUICK)

    def _add(self, view: View, values: Floats, precisions: Floats) -> None:
        coefficients, elements, starts = view.compressed()
        self._starts = np.concatenate([self._starts, starts[1:] + len(self._elements)])
        self._coefficients = np.concatenate([self._coefficients, coefficients])
        self._elements = np.concatenate([self._elements, elements])
        self._precision = np.concatenate([self._precision, precisions])
        self._value = np.concatenate([self._value, values])

    def _add_scatter(self, squares: float) -> None:
        self._scatter += squares

    def _fade(self, factor: float) -> None:
        self._precision *= factor
        self._scatter *= factor
        super()._fade(factor)

    def _changed(self) -> None:
        for name in ("_view", "_exact", "_quick", "_centre", "_free"):
            self.__dict__.pop(name, None)

    def _refit(self) -> None:
        self._merge_rows()
        self._changed()
        self._level, self._widening = self._level_for_draws(self._exact.level), self._exact.widening

    def _merge_rows(self) -> None:
        """Keep one copy of each row, in a fixed order, and none of those long forgotten."""
        live = np.flatnonzero(self._precision > _FORGOTTEN * self._precisions(self._view))
        rows = list(self._view.rows())
        keys = [rows[row][0].tobytes() + rows[row][1].tobytes() for row in live]
        distinct = dict(sorted(zip(keys, live.tolist(), strict=True)))
        numbers = {key: number for number, key in enumerate(distinct)}
        merged = np.zeros((5, len(distinct)))
        owners = np.array([numbers[key] for key in keys], dtype=np.int64)
        self._kernels.tally_weighted(merged, owners, self._value[live], self._precision[live])
        self._precision, self._value = merged[0].copy(), merged[1].copy()
        self._scatter += float(merged[2].sum())
        kept = [rows[row] for row in distinct.values()]
        self._starts = np.cumsum([0] + [len(elements) for elements, _ in kept])
        self._elements = np.concatenate([self._elements[:0]] + [elements for elements, _ in kept])
        self._coefficients = np.concatenate([self._coefficients[:0]] + [coefficients for _, coefficients in kept])

    def _widening_now(self, quick: bool) -> float:
        return self._widening if quick else self._exact.widening

    @cached_property
    def _view(self) -> Rows:
        return Rows(self._coefficients, self._elements, self._starts)

    @cached_property
    def _exact(self) -> _System:
        # Hutchinson's estimate of a trace: with so many outcomes, one vector of signs is enough.
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.dim)

        def fit(level: float, widening: float) -> Fit:
            system = self._system(level, widening)
            mean = self._solve(system, self._pull(system, system.values), 1e-4)
            misfit = system.values - Rows(system.coefficients, self._elements, self._starts).apply(mean)
            freedom = self.dim - signs @ self._solve(system, signs, 1e-4)
            return Fit(self._scatter + level * float(misfit @ misfit), freedom, widening * float(mean @ mean))

        return self._system(*self._levels(fit, steps=5))

    @cached_property
    def _quick(self) -> _System:
        return self._system(self._level, self._widening)

    @cached_property
    def _centre(self) -> Floats:
        return self._mean(self._quick, _QUICK)

    @cached_property
    def _free(self) -> Floats:
        """Two random directions that no row constrains. A function is identified if it is blind to them."""
        from scipy.sparse.linalg import lsqr

        uncertain = self.assumed.sd > 0
        matrix = self._view.matrix(self.dim)[self._precision > 0]
        matrix.data *= uncertain[matrix.indices]
        starts = np.random.default_rng(0).standard_normal((2, self.dim)) * uncertain
        if not matrix.count_nonzero():
            return starts
        return np.array([z - lsqr(matrix, matrix @ z, atol=1e-13, btol=1e-13, conlim=1e14)[0] for z in starts])

    def _system(self, level: float, widening: float) -> _System:
        sd, roots = self.assumed.sd * widening**0.5, np.sqrt(self._precision / level)
        coefficients = self._coefficients * sd[self._elements] * np.repeat(roots, np.diff(self._starts))
        return _System(level, widening, sd, coefficients, roots * (self._value - self._view.apply(self.assumed.mean)))

    def _pull(self, system: _System, values: Floats) -> Floats:
        entries = system.coefficients * np.repeat(values, np.diff(self._starts))
        return np.bincount(self._elements, entries, self.dim).astype(np.float64, copy=False)

    def _solve(self, system: _System, right: Floats, error: float) -> Floats:
        solution: Floats = self._kernels.solve_ridge(system.coefficients, self._elements, self._starts, right, error)
        return solution

    def _mean(self, system: _System, error: float) -> Floats:
        return self.assumed.mean + system.sd * self._solve(system, self._pull(system, system.values), error)

    def _deviation(self, system: _System, rng: np.random.Generator, error: float) -> Floats:
        right = rng.standard_normal(self.dim) + self._pull(system, rng.standard_normal(len(system.values)))
        return system.sd * self._solve(system, right, error)

    def _covariance(self, system: _System, function: Floats, error: float) -> Floats:
        right = system.sd * function
        return system.sd * self._solve(system, right, error * float(np.linalg.norm(right)))

"""All that a belief keeps about contexts: the evidence, and a posterior that follows it from round to round."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from cpmkit.beliefs.contexts.columns import NUMBERS, Columns
from cpmkit.beliefs.contexts.evidence import Products, check_room
from cpmkit.beliefs.contexts.fitting import Fit, Regression, Variances, fit
from cpmkit.beliefs.contexts.running import Current, InContext
from cpmkit.beliefs.posterior import Posterior
from cpmkit.beliefs.running import Evidence, Running
from cpmkit.beliefs.tables import COUNT
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.context import Context
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.feedback.views import View
from cpmkit.core.limits import MAX_CONTEXT_COLUMNS, check_size
from cpmkit.core.state import Format, State, Stateful

# A round's fit goes on from the last one's variances. A query's starts afresh, so that order does not matter.
_QUERY_STEPS = 6
# A fit of at most this many products can afford to improve the variances before it is used, and not only after.
_CHEAP, _DEAR_GROWTH = 100_000, 3.0


class Responses(Stateful):
    """Empty until the first context comes. From then on it sees every value, with or without one.

    Attributes:
        active: Whether any context has come.
        stale: Whether `current` must be fitted again before it is consulted.
    """

    _format = Format(
        "responses",
        {
            "columns": "_columns",
            "products": "_products",
            "current": "_current",
            "variances": "_variances",
            "fading": "_fading",
            "fitted_at": "_fitted_at",
            "active": "active",
            "stale": "stale",
        },
    )

    def __init__(self, evidence: Evidence, *, singles: bool) -> None:
        self._evidence, self._singles, self._dim = evidence, singles, len(evidence.assumed.width)
        self._columns, self._products, self._current = Columns(), Products(), Current()
        self._variances: list[Any] = []
        # The products count this many times over. Fading them each round would cost as much as a fit.
        self._fading, self._fitted_at = 1.0, 0.0
        self.active = self.stale = False
        self._encoded: tuple[Context | None, Floats] = None, np.ones(1)
        self._view: tuple[Context, Running] | None = None
        assumed = evidence.assumed
        self._assumed = (assumed.width > 0) / (assumed.width**2 + 1e-300), assumed.worst, assumed.sign

    def check(self, context: Context, *, sums: bool = False) -> None:
        """Refuse a context, or `sums` seen in it, that cannot be taken in. This changes nothing."""
        if self._evidence.assumed.literal:
            raise IncompatibleError(
                "A published tuning or a finite game has no contexts. Use Thompson without tuning=."
            )
        if self._known(context) is None:
            tied = sums or not self._singles or self._products.tied
            width = len(self._columns.widened(context)[0])
            cure = "Use fewer numbers and categories in the context."
            check_size(width - 2, MAX_CONTEXT_COLUMNS, "context columns, one for each number and category,", cure)
            check_room(self._dim, width, tied=tied)
        elif sums:
            check_room(self._dim, len(self._columns), tied=True)

    def admit(self, context: Context, blind: Callable[[], Posterior], *, sums: bool = False) -> None:
        """Make room for a context that `check` has passed, or for sums seen in it."""
        if not self.active:
            self._products, self.active, self.stale = Products.of_singles(self._evidence), True, True
        if (sums or not self._singles) and not self._products.tied:
            self._settle()
            self._products, self.stale = self._products.joined(), True
            if len(self._evidence.sums):
                levels = blind().levels
                self._products.add_sums(self._evidence, levels.noise / (levels.variances[0] + 1e-300))
        if self._known(context) is None:
            self._columns, source = self._columns.widened(context)
            if len(source) > self._products.width:
                self._products, self.stale = self._products.widened(source), True

    def add_singles(self, elements: Indices, values: Floats, weight: float, context: Context, noise: Floats) -> bool:
        """Take in one outcome of each element the quick way, if that can be done. `noise` ignores contexts."""
        products, current, vector = self._products, self._current, self._known(context)
        if self.stale or vector is None or len(products.gram) < self._dim:
            return False
        if len(current.constant) and vector[current.constant].any():
            return False
        arguments = self._assumed, noise, elements, vector, values, weight / self._fading
        self._kernels.take_singles(products.fields, current.fields, *arguments)
        return True

    def add(self, rows: View, values: Floats, precision: Floats, weights: Floats, context: Context | None) -> None:
        """Take in rows, with the inverse of their noise at level 1. Their context has been admitted."""
        products, compressed = self._products, rows.compressed()
        if not products.tied and len(compressed[1]) > rows.size:
            # The blind posterior keeps such sums, which came without a context, and hands on what they say.
            single = np.diff(compressed[2]) == 1
            rows, values, precision, weights = rows.select(single), values[single], precision[single], weights[single]
            compressed = rows.compressed()
        vector = np.eye(1, len(self._columns))[0] if context is None else self._known(context)
        assert vector is not None
        precision, current = precision / self._fading, self._current
        self._kernels.add(products.fields, compressed, vector, values, precision, weights / self._fading)
        self.stale = self.stale or bool(vector[current.constant].any())
        if not self.stale:
            self._kernels.follow(current.fields, compressed, vector, values, precision, np.zeros(rows.size))

    def outdated(self) -> None:
        """Note that the blind posterior has been fitted again. A dear fit waits until the data have grown well."""
        if self.active and not self.stale:
            counts = float(self._products.counts.sum())
            self.stale = self._products.gram.size <= _CHEAP or counts > _DEAR_GROWTH * self._fitted_at

    def fade(self, factor: float) -> None:
        """Let every value count for less."""
        self._fading *= factor
        if self._fading < 0.5:
            self._settle()
            self.stale = True

    def refit(self, blind: Posterior, widening: float) -> None:
        """Fit `current` again. The prior variance of each mean that has values is multiplied by `widening`."""
        self._settle()
        tried = self._evidence.tally[COUNT] + self._evidence.sums.exposure > 0
        regression = Regression(self._columns, self._products, blind, np.where(tried, widening, 1.0))
        start, expected = None, regression.expected()
        if self._variances:
            # The variances are kept as multiples of the expected ones, since early data say little even of the scale.
            known, factors = len(self._variances[0]), np.ones((2, len(self._columns)))
            factors[:, :known] = self._variances[:2]
            start = Variances(
                factors[0] * expected.own, factors[1] * expected.shared, self._variances[2] * expected.noise
            )
        found = fit(regression, 2 * (self._products.gram.size <= _CHEAP), start)
        self._variances = [new / (old + 1e-300) for new, old in zip(found.improved(), expected, strict=True)]  # type: ignore[operator]
        self._current.restart(found)
        self.stale, self._fitted_at = False, float(self._products.counts.sum())

    def running(self, blind: Running, context: Context) -> Running:
        """Return the running posterior in a context, or the blind one if no fit covers that context yet."""
        if self.stale or (vector := self._known(context)) is None:
            return blind
        if self._view is None or self._view[0] is not context:
            self._view = context, InContext(blind, self._current, vector, self._products.excess, self._kernels)
        return self._view[1]

    def marginals(self, blind: Floats, context: Context) -> Floats | None:
        """Return the table that `running` would, if the last fit covers this context and ties no elements."""
        if self.stale or (vector := self._known(context)) is None or len(self._current.means) < self._dim:
            return None
        self._kernels.marginals(table := blind.copy(), self._current.fields, vector, self._products.excess)
        return table

    def moved_on(self) -> None:
        """Note that the posteriors have changed, or may have."""
        self._view = None

    def fitted(self, blind: Posterior, context: Context | None = None) -> Fit:
        """Return the posterior of all the evidence, with columns for this context too. This changes nothing."""
        columns, products = self._columns, self._products
        if context is not None and self._known(context) is None:
            columns, source = columns.widened(context)
            products = products.widened(source)
        return fit(Regression(columns, products.faded(self._fading), blind), _QUERY_STEPS)

    def cautious(self, context: Context, noise: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each mean in a context from the element's own values alone, with its worst bias and its variance.

        `noise` is each element's level. Each response may be as large as the element's whole range.
        """
        assumed, products, vector = self._evidence.assumed, self._products, self._known(context)
        middle, half = (assumed.low + assumed.high) / 2, assumed.span / 2
        if products.tied or not self._singles:
            raise IncompatibleError("A Baseline cannot be vouched for in contexts under sums. Leave context= out.")
        if vector is None or not self.active:
            return middle, half, np.zeros(self._dim)
        gram = self._fading * products.gram / noise[:, None, None]
        pulls = self._fading * products.pulls / noise[:, None] - gram[:, 0] * (middle - products.centre)[:, None]
        # A number is measured in its own typical size, and one that has never varied may do anything.
        squares = gram.diagonal(axis1=1, axis2=2).sum(axis=0)
        sizes = np.sqrt(squares / (squares[self._columns.given] + 1e-300))
        sizes = np.where(self._columns.family != NUMBERS, 1.0, np.where(sizes > 0, sizes, np.abs(vector) + 1e-150))
        scale = np.outer(half, np.where(np.arange(len(vector)), 2.0, 1.0) / sizes)
        loads = scale * vector
        left = np.linalg.solve(np.eye(len(vector)) + scale[:, :, None] * gram * scale[:, None], loads[..., None])[
            ..., 0
        ]
        jams = self._fading * products.excess / np.maximum(self._evidence.tally[COUNT], 1)
        variance = np.maximum((left * (loads - left)).sum(axis=1), 0.0)
        return middle + (left * scale * pulls).sum(axis=1) + jams, np.abs(left).sum(axis=1), variance

    def vector_of(self, context: Context) -> tuple[Floats, bool]:
        """Return a context's vector in the columns that `fitted` gives it, and whether those are the present ones."""
        if (vector := self._known(context)) is not None:
            return vector, True
        vector = self._columns.widened(context)[0].encode(context)
        assert vector is not None
        return vector, False

    def inherit(self, previous: Self, blind: Callable[[], Posterior], source: Indices) -> None:
        """Take over the evidence about another problem. `source` has each outcome's old index, or -1."""
        if not previous.active:
            return
        ours, theirs, products = self._evidence.assumed, previous._evidence.assumed, previous._products
        tied = products.tied or not self._singles
        check_room(self._dim, products.width, tied=tied)
        factor, stays = np.ones(previous._dim), source >= 0
        factor[source[stays]] = (theirs.width[source[stays]] / (ours.width[stays] + 1e-150)) ** 2 * (
            ours.width[stays] > 0
        )
        prior = np.empty(0), np.empty(0)
        if products.tied:
            fitted = previous.fitted(blind())
            prior = fitted.regression.prior(fitted.variances)
        products = products.faded(previous._fading).inherited(source, np.clip(0.0, ours.low, ours.high), factor, prior)
        self._products = products.joined() if tied and not products.tied else products
        self._columns.restore(previous._columns.snapshot())
        self.active = self.stale = True

    def _known(self, context: Context) -> Floats | None:
        """Return the context's vector, if the columns cover it. A round asks several times, so the last is kept."""
        if context is self._encoded[0] and len(self._encoded[1]) == len(self._columns.family):
            return self._encoded[1]
        if (vector := self._columns.encode(context)) is not None:
            self._encoded = context, vector
        return vector

    def _settle(self) -> None:
        if self._fading != 1:
            self._products, self._fading = self._products.faded(self._fading), 1.0

    @cached_property
    def _kernels(self) -> Any:
        from cpmkit.beliefs.contexts import kernels

        return kernels

    def snapshot(self) -> State:
        return super().snapshot() if self.active else {}

    def restore(self, state: State) -> None:
        self.__init__(self._evidence, singles=self._singles)  # type: ignore[misc]
        if state:
            super().restore(state)
            self._check_shapes()

    def _check_shapes(self) -> None:
        """Compiled kernels check no bounds."""
        products, current = self._products, self._current
        blocks, width = len(products.gram), len(self._columns)
        size = self._dim // blocks * width
        shapes = [each.shape for each in products.fields]
        wanted = [(blocks, size, size), (blocks, size), (blocks,), (blocks,), (self._dim,), (self._dim,)]
        if not self.stale:
            shapes += [current.roots.shape, current.means.shape, current.kept.shape, current.units.shape]
            wanted += [*wanted[:2], (self._dim,), (width,)]
        if shapes != wanted or blocks not in (1, self._dim):
            raise ValueError(f"the responses have shapes {shapes}, not {wanted}")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

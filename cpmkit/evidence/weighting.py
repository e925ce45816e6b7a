"""The methods that weigh single values by their logged chances. They differ only in the forecasts that they correct.

Dudík, Langford and Li, ICML 2011, for each element by itself.
"""

import numpy as np

from cpmkit.core.arrays import Floats, Mask
from cpmkit.evidence import intervals
from cpmkit.evidence.forecasts import cross_fitted
from cpmkit.evidence.question import Answer, Question, sums_by

# An element's weights are checked by themselves once it has this many. Rarer elements are checked together.
_ENOUGH_TO_CHECK = 20
_SURELY_SHORT = 3


class Weighting:
    """For each use of an element by the policy: whether the log saw it in that round, and with what chance."""

    def __init__(self, question: Question) -> None:
        self._question, records = question, question.records
        rounds, self._elements, self._uses = question.entries
        keys, wanted = records.round_of_row * records.dim + records.elements, rounds * records.dim + self._elements
        order = np.argsort(keys, kind="stable")
        rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        self._seen: Mask = keys[rows] == wanted
        self._values, self._chances = records.values[rows[self._seen]], records.tabled_chances(rounds, self._elements)
        self._tabled: Mask = ~np.isnan(self._chances)
        self._chances[self._seen] = records.chances[rows[self._seen]]
        # A value that was asked for is seen only if it comes.
        came, lost = (np.bincount(each, minlength=records.dim) for each in (records.elements, records.unanswered))
        self._chances *= (came / np.maximum(came + lost, 1))[self._elements]
        # Where the policy and the one against it use an element in different rounds, each has a mean of its own.
        self._cells = 2 * self._elements + (self._uses < 0)

    def starved_share(self) -> float:
        """Return the share of the uses whose chance is too small to expect one value in a log of this length."""
        amounts = np.abs(self._uses)
        return float(amounts[self._chances * self._question.count < 1].sum() / (amounts.sum() or 1))

    def inverse(self) -> Answer:
        """Divide each seen value by its chance."""
        return self._corrected(np.zeros(len(self._uses)), self._weighted_means(), np.inf)

    def self_normalised(self) -> Answer:
        """Take each element's weighted average."""
        return self._corrected(means := self._weighted_means(), means, np.inf)

    def doubly_robust(self) -> Answer:
        """Take a model's forecasts, and weigh only their errors."""
        return self._corrected(forecasts := cross_fitted(self._question), forecasts, self._best_cap())

    def _weighted_means(self) -> Floats:
        cells, size = self._cells[self._seen], 2 * self._question.records.dim
        weights = np.abs(self._uses / np.where(self._seen, self._chances, 1))[self._seen]
        totals, means = sums_by(cells, weights, size), np.repeat(self._question.scale.usual, 2)
        np.divide(sums_by(cells, weights * self._values, size), totals, out=means, where=totals > 0)
        return means[self._cells]

    def _best_cap(self) -> float:
        """Return the cap on weights that promises the narrowest interval. What a cap cuts off counts as unknown.

        The choice goes by the chances alone, never by the values.
        """
        if not self._tabled.all() or not (possible := self._chances > 0).any():
            return np.inf
        inverses, uses = 1 / self._chances[possible], np.abs(self._uses[possible]) / self._question.count

        def width(cap: float) -> float:
            kept = np.minimum(cap / inverses, 1)
            parts = (uses * kept) ** 2 * inverses
            lean = parts @ (uses * kept * inverses) / parts.sum()
            return float(uses @ (1 - kept) + 2 * (lean + np.sqrt(lean**2 + parts.sum())))

        caps = 4 * np.median(inverses) * 4.0 ** np.arange(10)
        return min([np.inf, *caps[caps < inverses.max()]], key=width)

    def _corrected(self, forecasts: Floats, means: Floats, cap: float) -> Answer:
        """Add the weighted errors to `forecasts`. `means` are the best guesses, from which noise is measured."""
        question, seen, elements = self._question, self._seen, self._elements
        scale, count, chances = question.scale, question.count, np.nan_to_num(self._chances)
        inverses = np.minimum(np.divide(1, chances, out=np.zeros(len(chances)), where=chances > 0), cap)
        weights, errors = self._uses * inverses / count, np.zeros(len(seen))
        errors[seen] = self._values - forecasts[seen]
        terms = question.per_round(self._uses * forecasts + count * weights * errors) + question.known
        value, deviations = question.centred(terms)

        # With a table of chances, the heavy weights count even if they never came up.
        expected, spans = np.where(self._tabled, chances, seen), scale.span[elements]
        residuals = (self._values - means[seen]) / np.where(spans > 0, spans, 1)[seen]
        freedom = len(residuals) - int(np.count_nonzero(np.bincount(self._cells[seen])))
        leftover = (means - forecasts) * (1 - chances)
        noise = intervals.noise_variance(residuals, freedom) * spans**2 + (means - forecasts) * leftover
        variance = max(float(deviations @ deviations) * count / max(count - 1, 1), float(expected * weights**2 @ noise))
        share = intervals.range_share(weights, expected, residuals, freedom)
        low, high = scale.low[elements], scale.high[elements]
        down = intervals.reach(means - low, -residuals.min(initial=0) * spans, share, scale.strict) - leftover
        up = intervals.reach(high - means, residuals.max(initial=0) * spans, share, scale.strict) + leftover

        unknown = self._unknown_shares(chances * inverses, np.abs(weights) * seen * count)
        amounts, realised = np.abs(self._uses) / count, np.abs(weights[seen])
        lacking = sums_by(elements, amounts * unknown, len(scale.span))
        return Answer(
            value=value,
            variance=variance,
            freedom=min(freedom, count - 1),
            jumps=intervals.typical_jumps(weights, expected, np.maximum(down, 0), np.maximum(up, 0)),
            slack=intervals.slack(self._uses * unknown / count, forecasts, low, high),
            unsupported=np.flatnonzero(lacking > 1e-9),
            effective_size=float(realised.sum() ** 2 / (realised @ realised) / amounts.sum()) if seen.any() else 0.0,
        )

    def _unknown_shares(self, covered: Floats, weights: Floats) -> Floats:
        """Return the share of each use that no weight can stand for.

        Where only the seen elements' chances were logged, that shows in weights that add up to too little.
        """
        unknown, untold = np.where(self._tabled | self._seen, 1 - covered, 0), ~self._tabled & ~self._seen
        if untold.any():
            size, uses = 2 * self._question.records.dim + 2, np.abs(self._uses)
            plenty = sums_by(self._cells, self._seen, size) >= _ENOUGH_TO_CHECK
            groups = np.where(plenty[self._cells], self._cells, size - 2 + self._cells % 2)
            short = sums_by(groups, uses * (1 - unknown) - weights, size)
            short *= short > _SURELY_SHORT * np.sqrt(sums_by(groups, weights**2, size))
            unknown[untold] = np.minimum(
                short[groups[untold]] / sums_by(groups, uses * untold, size)[groups[untold]], 1
            )
        return unknown

"""The methods that weigh single values by their logged chances. They differ only in the forecasts that they correct.

Dudík, Langford and Li, ICML 2011, for each element by itself.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.evidence import intervals
from cpmkit.evidence.forecasts import cross_fitted
from cpmkit.evidence.question import Answer, Question, Uses, sums_by

# An element's weights are checked by themselves once it has this many. Rarer elements are checked together.
_ENOUGH_TO_CHECK = 20
_SURELY_SHORT = 3

Guess: TypeAlias = Callable[[Uses], Floats]


class Chances(NamedTuple):
    """What the log holds for some uses.

    Attributes:
        seen: Whether the element was seen in that round.
        values: Those that were seen.
        chances: Of being seen. 0 where that is not known.
        tabled: Whether the chance was logged among those of all elements, seen or not.
    """

    seen: Mask
    values: Floats
    chances: Floats
    tabled: Mask

    def inverses(self, cap: float) -> Floats:
        """Return the weight of each use, should it be seen."""
        return np.minimum(np.divide(1, self.chances, out=np.zeros(len(self.seen)), where=self.chances > 0), cap)

    @property
    def expected(self) -> Floats:
        """How often each weight counts. With a table of chances, heavy weights count even if they never came up."""
        return np.where(self.tabled, self.chances, self.seen)


class Weighting:
    """Weighs a log of single values for one question."""

    def __init__(self, question: Question) -> None:
        self._question, records = question, question.records
        came, lost = (np.bincount(each, minlength=records.dim) for each in (records.elements, records.unanswered))
        self._logged = [self._looked_up(uses, came / np.maximum(came + lost, 1)) for uses in question.batches()]

    def answer(self, method: str) -> Answer:
        """Correct forecasts of zero, each element's weighted average, or a model's forecasts."""
        if method == "doubly_robust":
            return self._corrected(forecasts := cross_fitted(self._question), forecasts, self._best_cap())
        means = self._weighted_means()
        forecasts = (lambda uses: np.zeros(len(uses.rounds))) if method == "inverse" else means
        return self._corrected(forecasts, means, np.inf)

    def _batches(self) -> Iterator[tuple[Uses, Chances]]:
        return zip(self._question.batches(), self._logged, strict=True)

    def _looked_up(self, uses: Uses, answered: Floats) -> Chances:
        records = self._question.records
        first, last = np.searchsorted(records.round_of_row, [uses.rounds[0], uses.rounds[-1] + 1])
        wanted = uses.rounds * records.dim + uses.elements
        keys = records.round_of_row[first:last] * records.dim + records.elements[first:last]
        places = np.minimum(np.searchsorted(wanted, keys), len(wanted) - 1)
        rows, found = np.full(len(wanted), -1), wanted[places] == keys
        rows[places[found]] = first + np.flatnonzero(found)
        seen, chances = rows >= 0, records.tabled_chances(uses.rounds, uses.elements)
        tabled = ~np.isnan(chances)
        chances[seen] = records.chances[rows[seen]]
        # A value that was asked for is seen only if it comes.
        return Chances(seen, records.values[rows[seen]], np.nan_to_num(chances) * answered[uses.elements], tabled)

    def _by_cell(self, amounts: Callable[[Floats, Chances], Floats | Mask]) -> Floats:
        """Sum a function of the uses' sizes and what was logged, for each element's cells."""
        size = 2 * self._question.records.dim
        parts = (sums_by(_cells(uses), amounts(np.abs(uses.amounts), logged), size) for uses, logged in self._batches())
        return sum(parts, np.zeros(size))

    def _weighted_means(self) -> Guess:
        def weighted_values(sizes: Floats, logged: Chances) -> Floats:
            weights = sizes * logged.inverses(np.inf) * logged.seen
            weights[logged.seen] *= logged.values
            return weights

        totals = self._by_cell(lambda sizes, logged: sizes * logged.inverses(np.inf) * logged.seen)
        means = np.repeat(self._question.scale.usual, 2)
        np.divide(self._by_cell(weighted_values), totals, out=means, where=totals > 0)
        return lambda uses: means[_cells(uses)]

    def _best_cap(self) -> float:
        """Return the cap on weights that promises the narrowest interval. What a cap cuts off counts as unknown.

        The choice goes by the chances alone, never by the values.
        """
        possible = [logged.chances[logged.chances > 0] for logged in self._logged]
        if not all(logged.tabled.all() for logged in self._logged) or not any(map(len, possible)):
            return np.inf

        def width(cap: float) -> float:
            sums = np.zeros(3)
            for uses, logged in self._batches():
                weights = (sizes := np.abs(uses.amounts) / self._question.count) * logged.inverses(cap)
                sums += sizes.sum() - logged.chances @ weights, logged.chances @ weights**2, logged.chances @ weights**3
            unknown, variance, lean = sums[0], sums[1], sums[2] / sums[1]
            return float(unknown + 2 * (lean + np.sqrt(lean**2 + variance)))

        usual, least = (float(pick([pick(each) for each in possible if len(each)])) for pick in (np.median, np.min))
        caps = 4.0 ** np.arange(1, 11) / usual
        return min([np.inf, *caps[caps * least < 1]], key=width)

    def _corrected(self, forecast: Guess, mean: Guess, cap: float) -> Answer:
        """Add the weighted errors to the forecasts. `mean` gives the best guesses, from which noise is measured."""
        question, scale, count = self._question, self._question.scale, self._question.count
        residuals, moments = self._residuals_and_moments(mean, cap)
        freedom = len(residuals) - int(np.count_nonzero(self._by_cell(lambda _, logged: logged.seen)))
        noise = intervals.noise_variance(residuals, freedom)
        lowest, highest, missing = residuals.min(initial=0), residuals.max(initial=0), self._missing_shares()
        averaged = max(float(np.median(question.records.counts)), 1.0)
        terms, slacks = question.known.copy(), np.zeros((2, len(question.known)))
        expected_variance, jumps, unsupported = 0.0, np.zeros(2), np.zeros(question.records.dim, dtype=bool)
        for uses, logged in self._batches():
            low, high, spans = (each[uses.elements] for each in (scale.low, scale.high, scale.span))
            forecasts, means, inverses, errors = forecast(uses), mean(uses), logged.inverses(cap), np.zeros(len(low))
            errors[logged.seen] = logged.values - forecasts[logged.seen]
            np.add.at(terms, uses.rounds, uses.amounts * (forecasts + inverses * errors))

            weights, leftover = uses.amounts * inverses / count, (means - forecasts) * (1 - logged.chances)
            parts = logged.expected * weights**2
            expected_variance += float(parts @ (noise * spans**2 + (means - forecasts) * leftover))
            down, up = (
                intervals.reach(room / averaged, strayed * spans, room if scale.strict else np.inf) + lean
                for room, strayed, lean in ((means - low, -lowest, -leftover), (high - means, highest, leftover))
            )
            jumps += intervals.jumps(weights, parts / (moments[0] or 1), np.maximum(down, 0), np.maximum(up, 0))

            unknown = np.where(logged.tabled | logged.seen, 1 - logged.chances * inverses, missing[_cells(uses)])
            unsupported[uses.elements[unknown > 1e-9]] = True
            for side, amounts in zip(
                slacks, intervals.slack(uses.amounts * unknown, forecasts, low, high), strict=True
            ):
                np.add.at(side, uses.rounds, amounts)
        # The interval's ends are themselves means over rounds.
        deviations = [question.centred(each)[1] for each in (terms - slacks[0], terms + slacks[1])]
        variance = max(float(each @ each) for each in deviations) * count / max(count - 1, 1)
        size = np.abs(question.uses.data).sum() / count
        return Answer(
            value=question.centred(terms)[0],
            variance=max(variance, expected_variance),
            freedom=min(freedom, count - 1),
            jumps=jumps,
            slack=slacks.sum(axis=1) / count,
            unsupported=np.flatnonzero(unsupported),
            effective_size=float(moments[1] ** 2 / moments[2] / size) if moments[2] else 0.0,
        )

    def _residuals_and_moments(self, mean: Guess, cap: float) -> tuple[Floats, Floats]:
        """Return the residuals in spans, and the weights' sums: expected at power 2, and seen at 1 and 2."""
        residuals, moments = [np.empty(0)], np.zeros(3)
        for uses, logged in self._batches():
            spans = self._question.scale.span[uses.elements[logged.seen]]
            residuals.append((logged.values - mean(uses)[logged.seen]) / spans)
            squares = (weights := np.abs(uses.amounts) * logged.inverses(cap) / self._question.count) ** 2
            moments += logged.expected @ squares, weights @ logged.seen, squares @ logged.seen
        return np.concatenate(residuals), moments

    def _missing_shares(self) -> Floats:
        """Return, by cell, the share of the uses without a logged chance that no weight stands for.

        Where only the seen elements' chances were logged, that shows in weights that add up to too little.
        """
        untold = self._by_cell(lambda sizes, logged: sizes * ~(logged.tabled | logged.seen))
        if not untold.any():
            return untold
        short = untold + self._by_cell(
            lambda sizes, logged: sizes * (logged.seen & ~logged.tabled) * (1 - logged.inverses(np.inf))
        )
        squares = self._by_cell(lambda sizes, logged: (sizes * logged.seen * logged.inverses(np.inf)) ** 2)
        cells, plenty = np.arange(len(untold)), self._by_cell(lambda _, logged: logged.seen) >= _ENOUGH_TO_CHECK
        groups = np.where(plenty, cells + 2, cells % 2)
        untold, short, squares = (sums_by(groups, each, len(cells) + 2)[groups] for each in (untold, short, squares))
        return np.where(short > _SURELY_SHORT * np.sqrt(squares), short / np.maximum(untold, 1e-300), 0)


def _cells(uses: Uses) -> Indices:
    """Where the policy and the one against it use an element in different rounds, each has a mean of its own."""
    return 2 * uses.elements + (uses.amounts < 0)

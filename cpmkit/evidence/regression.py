"""The methods that need no chances: least squares over single values and sums alike.

Without contexts, the model is the pseudo-inverse estimator (Swaminathan and others, NeurIPS 2017) with its matrix
taken from the logged actions. With them, the model fits each element's response, and the pseudo-inverse does not.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Mask
from cpmkit.evidence import intervals
from cpmkit.evidence.periods import PeriodSums, periods_of, spells
from cpmkit.evidence.question import Answer, Question, sums_by
from cpmkit.evidence.responses import Features, Regressors, features_of
from cpmkit.evidence.solving import unshrunk

_ROUNDING = 1e-4
_PLENTY = 10_000
_CELLS_AT_ONCE = 5_000_000


class Part(NamedTuple):
    """A fit to some rounds, which scores the uses in those rounds. Rows are as in `Regressors`.

    Attributes:
        weights: What each row counts for in the estimate.
        fitted: The payoff of each round's uses under the fit.
        means: Each element's fitted mean in an average context.
        unidentified: How much of each element's use no combination of rows adds up to.
        out_of_context: How much of it is in a category in which it was never seen.
        doubt: The variance from responses to the context that the rows leave open.
        leakage: How much of each period's level goes into each coefficient.
    """

    design: Regressors
    weights: Floats
    residuals: Floats
    freedom: float
    fitted: Floats
    means: Floats
    unidentified: Floats
    out_of_context: Floats
    doubt: float
    periods: PeriodSums
    leakage: Any


class LeastSquares:
    """Least squares for one question. A learner's choices are scored on the folds that it did not learn from.

    Args:
        question: What to estimate.
        responds: Whether elements respond to the context. If not, each round weighs its own uses.
    """

    def __init__(self, question: Question, *, responds: bool) -> None:
        self._question, records = question, question.records
        features = features_of(records, responds)
        folds, self._periods = question.folds * question.held_out, periods_of(records.rounds)
        self.parts = [self._fit(features, folds == fold) for fold in np.unique(folds)]
        self._weights, self._residuals = (self._joined(name) for name in ("weights", "residuals"))
        self._rows = self._joined("design.rows")
        self._freedom = sum(part.freedom for part in self.parts)
        self._errors = self._weights * self._residuals
        self._round_errors = sums_by(records.round_of_row[self._rows], self._errors, records.rounds)
        self._noise = intervals.noise_variance(self._residuals, self._freedom)
        self._wanted = np.bincount(self._periods, question.uses @ question.scale.span) / question.count
        sums = PeriodSums(*(np.sum(each, axis=0) for each in zip(*(part.periods for part in self.parts), strict=True)))
        count, squares = float(np.median(records.counts)), float(self._weights @ self._weights)
        self.spells = spells(sums, self._wanted, self._noise, self._freedom, count, squares)

    def answer(self) -> Answer:
        """Return the estimate."""
        question, weights, parts = self._question, self._weights, self.parts
        scale, dim = question.scale, question.records.dim
        value, deviations = question.centred(sum(part.fitted for part in parts) + question.known)
        by_round = deviations + self._round_errors * np.sqrt(len(weights) / max(self._freedom, 1))
        # Rounds' own errors allow for shocks that a round's values share, but miss an element that was seen once.
        pooled = deviations @ deviations + self._noise * weights @ weights
        slack, unsupported = np.zeros(2), np.zeros(dim, dtype=bool)
        for part in parts:
            slack += intervals.slack(part.unidentified, scale.usual, scale.low, scale.high).sum(axis=1)
            slack += part.out_of_context @ scale.span
            unsupported |= (part.unidentified != 0) | (part.out_of_context > 0)
        amounts = abs(question.uses).sum(axis=0) / question.count
        supported = np.maximum(amounts - sum(np.abs(part.unidentified) for part in parts), 0)
        return Answer(
            value=value + float(self._errors.sum()) + self.spells.shift,
            variance=float(max(by_round @ by_round, pooled)) + sum(part.doubt for part in parts) + self.spells.variance,
            freedom=min(self._freedom, question.records.rounds - 1),
            jumps=self._jumps(),
            slack=slack,
            unsupported=np.flatnonzero(unsupported & (amounts > 0)),
            effective_size=float(supported @ scale.span**2 / (weights @ weights)) if weights.any() else 0.0,
            confounded=self.spells.confounded,
        )

    def shared_variance(self) -> float:
        """Return what shocks that a round's values share, and spells, add to the variance."""
        shocks = max(float(self._round_errors @ self._round_errors - self._errors @ self._errors), 0.0)
        return shocks + self.spells.variance

    def levelled(self) -> tuple[Floats, float]:
        """Return the log's values without their periods' levels, and what those add to the truth."""
        records, levels = self._question.records, self.spells.levels
        lifts = (records.matrix @ self._question.scale.span) * levels[self._periods[records.round_of_row]]
        return records.values - lifts, float(self._wanted @ levels)

    def levelled_means(self) -> Floats:
        """Return each element's fitted mean without the periods' levels, for a single fit without contexts."""
        ((part,), span) = self.parts, self._question.scale.span
        means = part.means.copy()
        means[part.design.elements] -= span[part.design.elements] * (part.leakage @ self.spells.levels)
        return means

    def _joined(self, name: str) -> Any:
        first, *others = map(attrgetter(name), self.parts)
        return np.concatenate([first, *others]) if others else first

    def _jumps(self) -> Floats:
        records, scale, rows, residuals = self._question.records, self._question.scale, self._rows, self._residuals
        noise = self._joined("design.noise")
        means, squares = records.values[rows] - residuals * noise, self._weights**2
        # One outcome may go to the end of its range, but not all those of a sum or an average at once.
        widest = np.maximum.reduceat(scale.span[records.elements], records.matrix.indptr[:-1])[rows]
        down, up = (
            intervals.reach(
                np.minimum(way * ((records.matrix @ end)[rows] - means), widest)
                / noise
                / np.maximum(records.counts[rows], 1),
                (way * residuals).max(initial=0, keepdims=True),
                way * ((records.matrix @ end)[rows] - means) / noise if scale.strict else np.inf,
            )
            for way, end in ((-1, scale.low), (1, scale.high))
        )
        return intervals.jumps(self._weights, squares / (squares.sum() or 1), down, up)

    def _fit(self, features: Features, inside: Mask) -> Part:
        question, records, scale = self._question, self._question.records, self._question.scale
        # In a short log, the elements that the policy does not use help to show the noise.
        helping = len(features.is_category) == 1 and len(records.values) < _PLENTY
        others = np.bincount(records.elements[np.repeat(records.lengths > (not helping), records.lengths)], minlength=1)
        design = Regressors(question, features, modelled := np.union1d(question.used, np.flatnonzero(others)), inside)
        (inverse, priors), spans = unshrunk(design), scale.span[modelled]
        coefficients = (inverse @ design.pulled(design.values).ravel()).reshape(-1, design.width)
        unmet = 1.0 * (features.is_category & (design.pulled(np.ones(len(design.rows))) == 0))
        wanted, fitted = np.zeros(coefficients.shape), np.zeros(records.rounds)
        unidentified, out_of_context, means = np.zeros(records.dim), np.zeros(records.dim), scale.usual.copy()
        for rounds, elements, amounts in question.batches(inside):
            places, shares = np.searchsorted(modelled, elements), amounts / question.count
            wanted += design.gathered(shares * spans[places], rounds, places)
            outcomes = scale.usual[elements] + spans[places] * features.at(coefficients, rounds, places)
            np.add.at(fitted, rounds, amounts * outcomes)
            if unmet.any():
                np.add.at(out_of_context, elements, np.abs(shares) * (features.at(unmet, rounds, places) > 0))
        weights = design.predicted((gains := inverse @ wanted.ravel()).reshape(wanted.shape))
        # What no combination of rows adds up to stays with the prior.
        missed, rank = (gains / priors).reshape(wanted.shape), float((1 - inverse.diagonal() / priors).sum())
        missed[np.abs(missed) < _ROUNDING * np.abs(wanted).max(initial=0)] = 0
        unidentified[modelled] = missed[:, 0] / np.where(spans > 0, spans, 1)
        means[modelled] += spans * coefficients[:, 0]
        if design.width == 1 and records.has_contexts:
            weights = self._own_rounds_weights(design, inverse) * inside.sum() / question.count
        # A response may be as large as the values vary.
        spread = intervals.noise_variance(design.values, max(len(design.values) - 1, 0))
        residuals = design.values - design.predicted(coefficients)
        periods, leakage = self._period_sums(design, inverse, residuals, weights)
        return Part(
            design=design,
            weights=weights,
            residuals=residuals,
            freedom=max(len(design.rows) - rank, 0),
            fitted=fitted,
            means=means,
            unidentified=unidentified,
            out_of_context=out_of_context * (unidentified == 0),
            doubt=spread * float((missed[:, 1:] ** 2).sum()),
            periods=periods,
            leakage=leakage,
        )

    def _period_sums(
        self, design: Regressors, inverse: Any, residuals: Floats, weights: Floats
    ) -> tuple[PeriodSums, Any]:
        from scipy.sparse import csr_array

        loads, periods, size = design.matrix.sum(axis=1), self._periods[design.rounds], self._periods[-1] + 1
        levels = csr_array((loads, periods, np.arange(len(loads) + 1)), shape=(len(loads), size))
        shared = design.crossed(levels)
        shared = shared.toarray() if shared.shape[0] * size <= _CELLS_AT_ONCE else shared
        gram = np.diag(sums_by(periods, loads**2, size)) - shared.T @ (leakage := inverse @ shared)
        return PeriodSums(gram, residuals @ levels, weights @ levels), leakage

    def _own_rounds_weights(self, design: Regressors, inverse: Any) -> Floats:
        """Return each row's pseudo-inverse weight for the uses of its own round."""
        uses = (self._question.uses[:, design.elements] * self._question.scale.span[design.elements]).tocsr()
        weights, step = np.empty(len(design.rows)), max(_CELLS_AT_ONCE // max(len(design.elements), 1), 1)
        for start in range(0, len(weights), step):
            some = slice(start, start + step)
            weights[some] = ((design.matrix[some] @ inverse) * uses[design.rounds[some]]).sum(axis=1)
        return weights

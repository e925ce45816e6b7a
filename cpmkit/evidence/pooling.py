"""The model for a choice made from the same data: pulling the means together cures the winner's curse."""

from dataclasses import replace

import numpy as np

from cpmkit.beliefs.assumptions import assume
from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.forecasts import Forecasts
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.feedback.views import Rows
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.question import Answer, Question
from cpmkit.evidence.records import Records
from cpmkit.evidence.regression import LeastSquares

_ROWS_AT_ONCE = 200_000


def absorb(belief: Belief, records: Records, rows: Indices, ages: Floats | None) -> None:
    """Let a belief learn from these rows of a log."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        matrix = records.matrix[some := rows[start : start + _ROWS_AT_ONCE]]
        view = Rows(matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64))
        belief.absorb_log(
            view,
            records.values[some],
            None if ages is None else ages[start : start + _ROWS_AT_ONCE],
            records.counts[some],
        )


def pooled(oracle: OracleSpec, question: Question, regression: LeastSquares, given: Floats) -> Answer:
    """Return the posterior's answer, for a log without contexts.

    Args:
        oracle: The log's.
        question: What to estimate.
        regression: The plain fit, which says what the log leaves unidentified.
        given: Each element's mean use by a policy that was not chosen from the log.
    """
    records, scale, plain, (part,) = question.records, question.scale, regression.answer(), regression.parts
    belief = Belief(assume(oracle), sums=records.has_sums)
    values, lift = regression.levelled()
    absorb(belief, replace(records, values=values), np.arange(len(values)), None)
    uses = question.uses.sum(axis=0) / question.count
    mean, variance = (forecasts := Forecasts(belief)).of(uses - part.unidentified)
    means = belief.mean()
    known, _ = question.centred(question.known)
    _, deviations = question.centred(question.uses @ means + question.known)
    # A team that people picked may be truly unusual, so its own average stays within reach.
    averages = regression.levelled_means()
    pulled = float((given := given * (uses != 0)) @ (averages - means))
    # A forecast lies halfway to the sceptic's. What was picked from this very log gets no such benefit of the doubt.
    mean += float((uses - given) @ (forecasts.sceptical.mean - means)) / 2
    # If a few elements stand far from the rest, the learner's choice was marked down too much.
    luck = float((uses - given) @ (averages - means)) / 2
    widening = np.hypot(radius := 2 * np.sqrt(variance), np.maximum([-luck, luck], 0)) - radius
    return replace(
        plain,
        value=mean + float(part.unidentified @ scale.usual) + known + lift,
        variance=variance + regression.shared_variance() + float(deviations @ deviations),
        freedom=forecasts.freedom(measured=True),
        jumps=plain.jumps / 2,
        slack=plain.slack + np.maximum([-pulled, pulled], 0) + widening,
    )

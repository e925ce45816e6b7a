"""The doubly robust method's model: each outcome as the other folds foretell it."""

from collections.abc import Callable

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.evidence.question import Question, Uses
from cpmkit.evidence.responses import Regressors, features_of

_PENALTIES = 2.0 ** np.arange(-2, 22)


def cross_fitted(question: Question) -> Callable[[Uses], Floats]:
    """Fit a log of single values, and return the function that forecasts the outcome of each use."""
    scale, used, features = question.scale, question.used, features_of(question.records)
    folds = range(question.folds.max() + 1)
    coefficients = np.concatenate(
        [_fitted(Regressors(question, features, used, question.folds != fold)) for fold in folds]
    )

    def forecast(uses: Uses) -> Floats:
        rounds, elements, _ = uses
        places = question.folds[rounds] * len(used) + np.searchsorted(used, elements)
        forecasts = scale.usual[elements] + scale.span[elements] * features.at(coefficients, rounds, places)
        return np.clip(forecasts, scale.low[elements], scale.high[elements]) if scale.strict else forecasts

    return forecast


def _fitted(design: Regressors) -> Floats:
    """Return the elements' means, and ridge responses at the penalty that generalised cross-validation picks."""
    grams = design.blocks()[0].grams
    means = np.zeros((len(design.elements), design.width))
    means[:, 0] = design.pulled(design.values)[:, 0] / (grams[:, 0, 0] + 1)
    if design.width == 1 or not len(design.rows):
        return means
    residuals = design.values - design.predicted(means)
    strengths, directions = np.linalg.eigh(grams)
    pulls = np.einsum("eij,ei->ej", directions, design.pulled(residuals))

    def error(penalty: float) -> float:
        explained = (pulls**2 * (strengths + 2 * penalty) / (strengths + penalty) ** 2).sum()
        freedom = len(residuals) - len(grams) - (strengths / (strengths + penalty)).sum()
        return float((residuals @ residuals - explained) / freedom**2) if freedom >= 1 else np.inf

    penalty = min(_PENALTIES[::-1], key=error)
    return np.asarray(means + np.einsum("eij,ej->ei", directions, pulls / (strengths + penalty)))

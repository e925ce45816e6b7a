"""The doubly robust method's model: each outcome as the other folds foretell it."""

from collections.abc import Callable

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.evidence.question import Question, Uses
from cpmkit.evidence.responses import Regressors, features_of
from cpmkit.evidence.solving import shrunk


def cross_fitted(question: Question) -> Callable[[Uses], Floats]:
    """Fit a log of single values, and return the function that forecasts the outcome of each use."""
    scale, used, features = question.scale, question.used, features_of(question.records)
    folds = range(question.folds.max() + 1)
    coefficients = np.concatenate(
        [shrunk(Regressors(question, features, used, question.folds != fold)) for fold in folds]
    )

    def forecast(uses: Uses) -> Floats:
        rounds, elements, _ = uses
        places = question.folds[rounds] * len(used) + np.searchsorted(used, elements)
        forecasts = scale.usual[elements] + scale.span[elements] * features.at(coefficients, rounds, places)
        return np.clip(forecasts, scale.low[elements], scale.high[elements]) if scale.strict else forecasts

    return forecast

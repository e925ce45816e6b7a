"""Older layouts of a saved belief, turned into the next."""

from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, dense
from cpmkit.beliefs.model import prior_from_ranges
from cpmkit.beliefs.sums import rows_of_gram
from cpmkit.core.arrays import Floats
from cpmkit.core.state import State


def from_three_kinds(state: State) -> State:
    """Version 1 held a tally, a Gram matrix or sparse rows. Version 2 holds a tally and rows together."""
    assumed: Assumptions = state["assumed"]
    dim = len(assumed.width)
    tally, sums = np.zeros((6, dim)), None
    if "evidence" in state:
        # Each value was one outcome, so the first row counts both.
        tally = np.vstack([state["evidence"][:1], state["evidence"]])
    else:
        matrix, values, precision, scatter = _from_gram(state, assumed) if "gram" in state else _from_rows(state, dim)
        sums = {
            "coefficients": matrix.data,
            "columns": matrix.indices.astype(np.int64),
            "lengths": np.diff(matrix.indptr).astype(np.int64),
            "precision": precision,
            "values": values,
            "scatter": scatter,
            "count": state["count"],
            "exposure": state["exposure"],
            "departed": 0,
            "tidy_at": 2 * len(values) + 64,
        }
    return {
        "clock": state["clock"],
        "tally": tally,
        "sums": sums,
        "running": None,
        "information": 0.0,
        "rows_to_refit": 0.0,
        "fits": 0,
        "fitted_at": state["clock"],
    }


def _from_rows(state: State, dim: int) -> tuple[Any, Floats, Floats, float]:
    from scipy.sparse import csr_array

    matrix = csr_array((state["coefficients"], state["elements"], state["starts"]), shape=(len(state["value"]), dim))
    return matrix, state["value"], state["precision"], state["scatter"]


def _from_gram(state: State, assumed: Assumptions) -> tuple[Any, Floats, Floats, float]:
    """The last row and column of the Gram matrix were for each value less the prior's prediction."""
    from scipy.sparse import csr_array

    gram, origin, dim = state["gram"], (assumed.prior or prior_from_ranges(assumed))[0], len(assumed.width)
    rows, solution = rows_of_gram(gram[:-1, :-1], gram[:-1, -1])
    values, scatter = rows @ (origin + solution), max(float(gram[-1, -1] - gram[-1, :-1] @ solution), 0.0)
    if assumed.features is not None:
        # These rows are about the weights. They now say the same of the means' projection on the features.
        features = dense(assumed.features)
        inverse = np.linalg.pinv(features)
        rows = np.hstack(
            [rows @ inverse, rows @ (np.eye(len(origin)) - inverse @ features), np.zeros((len(values), 1))]
        )
        # The features were all that there was, which is worth one observation that the rest of the level is zero.
        rest = 1 - features @ inverse.sum(axis=1)
        if (length := np.linalg.norm(rest * assumed.width)) > 1e-6 * np.linalg.norm(assumed.width):
            rows, values = (
                np.vstack([rows, np.append(rest / length, np.zeros(len(origin) + 1))]),
                np.append(values, 0.0),
            )
    elif assumed.one_hot:
        # Those rows summed to zero, and their values were measured from equal chances, which such rows do not see.
        rows = rows.toarray() @ (np.eye(dim) - 1 / dim)
    return csr_array(rows), values, np.ones(len(values)), scatter

"""Older layouts of a saved belief, turned into the next."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, dense
from cpmkit.beliefs.compression import by_row, of_matrix, rows_of_gram, summary_rows
from cpmkit.beliefs.design import Layout, prior_from_ranges
from cpmkit.beliefs.evidence import Evidence, History
from cpmkit.beliefs.fit import scale_of
from cpmkit.beliefs.records import UNDATED, WATCH, RowArrays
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
        }
    return {"clock": state["clock"], "tally": tally, "sums": sums, "assumed": assumed}


def from_tally_and_sums(state: State) -> State:
    """Version 3 held a tally, sums, and the products of contexts. All become the summary of one store of rows."""
    from scipy.sparse import csr_array, eye_array, kron, vstack

    assumed: Assumptions = state["assumed"]
    layout, evidence, sums, responses = Layout(assumed), Evidence(assumed), state["sums"], state["responses"]
    for name, row in zip(("count", "reports", "average", "squares"), state["tally"], strict=False):
        evidence.tally[name] = row
    tally, width2, dim = evidence.tally, assumed.width**2 + 1e-300, layout.dim
    evidence.exposure += tally["count"] + (sums["exposure"] if sums else 0)
    evidence.departed, seen = sums["departed"] if sums else 0, np.flatnonzero(tally["count"] * assumed.width > 0)
    units = layout.units + evidence.departed
    matrix, values, precision = (
        eye_array(units, format="csr")[seen],
        tally["average"][seen],
        (tally["count"] / width2)[seen],
    )
    if sums and len(sums["values"]):
        starts = np.append(0, np.cumsum(sums["lengths"]))
        rows = csr_array((sums["coefficients"], sums["columns"], starts), shape=(len(starts) - 1, units))
        rows.check_format(full_check=True)
        matrix, evidence.has_sums = vstack([matrix, rows], format="csr"), True
        values, precision = np.append(values, sums["values"]), np.append(precision, sums["precision"])
    matrix, values, precision = matrix[precision > 0], values[precision > 0], precision[precision > 0]
    log = of_matrix(matrix, summary_rows(values, precision, state["clock"]), 1)
    evidence.history = _history(state, layout, evidence, log)
    if responses:
        # The products have every value but those under a round's own features and, unless they are tied, the sums.
        tied, width = len(responses["products"]["gram"]) < dim, len(responses["columns"]["family"])
        apart = np.diff(matrix[:, dim : layout.units].indptr) > 0 if tied else np.diff(matrix.indptr) > 1
        others = _from_products(responses["products"], responses["fading"], units * width)
        matrix = vstack([kron(matrix[apart], eye_array(1, width)), others[0]], format="csr")
        values, precision = np.append(values[apart], others[1]), np.append(precision[apart], np.ones(len(others[1])))
        log = of_matrix(matrix, summary_rows(values, precision, state["clock"]), width)
    elif len(told := log.rows[np.count_nonzero(tally["count"] * assumed.width > 0) :]):
        # Most sums were kept as they came, and still show the noise.
        widths = by_row(log, (log.loads[:, 0] * layout.design(evidence.departed).width[log.units]) ** 2)[-len(told) :]
        told["kind"], told["count"] = UNDATED, np.where(widths > 0, told["precision"] * widths, 1.0)
    evidence.replace(log)
    count = math.ceil(evidence.history.values)
    evidence.history = replace(evidence.history, values=max(count - evidence.size + evidence.summarised, 0))
    return {
        "clock": state["clock"],
        "columns": responses["columns"] if responses else None,
        "evidence": evidence.to_state(),
        "told": count,
        "news": math.inf,
        **dict.fromkeys(("posterior", "advice", "sketch")),
        **dict.fromkeys(("fits", "fitted_at", "due"), 0),
        "stakes": state.get("stakes", 0.0),
    }


def _history(state: State, layout: Layout, evidence: Evidence, log: RowArrays) -> History:
    """Return the scale and the noise that the old evidence shows."""
    if not len(log.rows):
        return History()
    assumed, tally, sums, responses = layout.assumed, evidence.tally, state["sums"], state["responses"]
    watches = np.zeros(len(seen := np.flatnonzero(evidence.exposure * assumed.width > 0)), WATCH)
    squares, freedom = tally["squares"][seen] / assumed.width[seen] ** 2, np.maximum(tally["reports"][seen] - 1, 0)
    centre, variance = scale_of(layout.design(evidence.departed), assumed.span, log)
    if sums and sums["count"] > len(sums["values"]):
        shares = sums["exposure"][seen] / sums["exposure"][seen].sum()
        squares, freedom = squares + shares * sums["scatter"], freedom + shares * (sums["count"] - len(sums["values"]))
    noise = squares.sum() / freedom.sum() if squares.any() and freedom.any() else variance
    variance = max(variance, noise * (assumed.width**2).sum() / (assumed.span**2).sum())
    if responses and len(responses["current"]["levels"]):
        # That much of the variation is left once the contexts are allowed for.
        squares, noise = (each * responses["current"]["levels"][2] for each in (squares, noise))
    watches["unit"], watches["last"], watches["visits"] = seen, state["clock"], evidence.exposure[seen]
    watches["squares"], watches["freedom"] = squares / (noise + 1e-300), freedom
    if responses:
        watches["wild_sum"] = responses["fading"] * responses["products"]["excess"][seen] / assumed.width[seen]
    count = float(tally["reports"].sum() + (sums["count"] if sums else 0))
    return History(values=count, centre=centre, variance=float(variance), noise=float(noise), watches=watches)


def _from_products(products: State, fading: float, columns: int) -> tuple[Any, Floats]:
    """Return rows with these Gram matrices, and their values. Those were measured from each element's centre."""
    from scipy.sparse import block_diag

    blocks, values = [], []
    width = products["pulls"].size // len(products["centre"])
    centres = np.kron(products["centre"], np.eye(1, width)[0]).reshape(products["pulls"].shape)
    for gram, pulls, centre in zip(products["gram"], products["pulls"], centres, strict=True):
        rows, solution = rows_of_gram(fading * gram, fading * pulls)
        blocks.append(rows)
        values.append(rows @ (solution + centre))
    (matrix := block_diag(blocks, format="csr")).resize((matrix.shape[0], columns))
    return matrix, np.concatenate(values)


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

"""Carries evidence over to a problem with other elements, other features or another model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import dense
from cpmkit.beliefs.compression import (
    MOST_COMPRESSED,
    as_matrix,
    by_row,
    joined,
    of_matrix,
    rows_of_gram,
    selected,
    summary_rows,
)
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import Evidence, History
from cpmkit.beliefs.model import Parameters
from cpmkit.beliefs.records import Records, RowArrays
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Indices

_FEW_DEPARTED = 200


def inherited(
    ours: Layout,
    theirs: Layout,
    old: Evidence,
    posterior: Callable[[], Posterior],
    advice: Parameters | None,
    source: Indices,
) -> tuple[Evidence, Parameters | None]:
    """Return the evidence on our units, and where a fit should start.

    What involved a departed element still tells of the others, and of the features' weights. That element stays in
    the rows as an unknown. A value keeps the features under which it was seen.

    Args:
        ours: The new problem's parts.
        theirs: The old one's.
        old: Its evidence.
        posterior: Gives its posterior, if that is needed.
        advice: From its last fit.
        source: Each outcome's old index, or -1.
    """
    new, stays, log = Evidence(ours.assumed), np.flatnonzero(source >= 0), old.rows
    new.tally[stays], new.exposure[stays], new.has_sums = (
        old.tally[source[stays]],
        old.exposure[source[stays]],
        old.has_sums,
    )
    new.lag, place = old.lag, np.full(theirs.units + old.departed, -1)
    place[source[stays]] = stays
    stretch = _ratio(ours.assumed.width, theirs.assumed.width, source)
    # Precisions are relative to the widths of the ranges, which may have changed.
    before = by_row(
        log, (log.loads[:, 0] * theirs.design(old.departed).width[log.units] * (place[log.units] >= 0)) ** 2
    )
    after = by_row(log, (log.loads[:, 0] * np.append(ours.assumed.width, 0.0)[place[log.units]]) ** 2)
    # Without sums, a departed element's values tell only of itself.
    useful = ((after > 0) | (before == 0)) & (old.has_sums or theirs.assumed.features is not None or after > 0)
    log = selected(log, kept := np.flatnonzero(useful))
    for name in ("precision", "weight"):
        log.rows[name] *= np.divide(before, after, out=np.full(len(after), stretch**-2), where=before * after > 0)[kept]
    if theirs.assumed.features is None and (place[log.units] >= 0).all():
        log = replace(log, units=place[log.units])
    else:
        log = _transformed(log, ours, theirs, old.departed, posterior, source)
        departed, numbers = np.unique(log.units[log.units >= ours.units], return_inverse=True)
        log.units[log.units >= ours.units], new.departed = ours.units + numbers, len(departed)
        new.has_sums = new.has_sums or len(log.units) > len(log.rows)
    new.replace(log)
    history = old.history
    if (
        new.departed > max(ours.units, _FEW_DEPARTED)
        and (ours.units + new.departed) * log.loads.shape[1] <= MOST_COMPRESSED
    ):
        history = posterior().history(history)
        _drop_departed(new, ours.units)
    span = _ratio(ours.assumed.span, theirs.assumed.span, source)
    new.history = replace(
        _history(history, ours, theirs, source, place[: theirs.dim]),
        variance=history.variance / span**2,
        noise=history.noise / stretch**2,
        common_error=history.common_error / stretch,
        common_variance=history.common_variance / stretch**2,
    )
    if advice is None or (ours.own, ours.assumed.noise_known) != (theirs.own, theirs.assumed.noise_known):
        return new, None
    return new, replace(advice, variance=advice.variance / span**2, noise=advice.noise / stretch**2)


def _transformed(
    log: RowArrays, ours: Layout, theirs: Layout, departed: int, posterior: Callable[[], Posterior], source: Indices
) -> RowArrays:
    """Write each old unit in terms of our elements, our weights and unknowns, and the rows with it."""
    from scipy.sparse import csr_array, eye_array, hstack, kron, vstack

    stays, features, dim, width = np.flatnonzero(source >= 0), theirs.assumed.features, theirs.dim, log.loads.shape[1]
    size = theirs.units + departed
    moves = csr_array((np.ones(len(stays)), (source[stays], stays)), shape=(size, ours.dim))
    gone = np.setdiff1d(log.units[log.units < dim], source)
    to_gone, weights = eye_array(size, format="csr")[:, gone], csr_array((size, ours.units - ours.dim))
    unknowns, known = [eye_array(size, departed, k=-theirs.units)], np.zeros(size)
    if len(gone):
        expected, parts = _of_departed(posterior(), gone, source[stays])
        known[gone] = expected[gone]
        unknowns.append(to_gone @ parts)
    if features is not None:
        change = (moves @ moves.T)[:, :dim] @ csr_array(features) - moves @ csr_array(ours.assumed.features)
        weights = hstack([change, csr_array((size, 1))]) + eye_array(size, theirs.units - dim, k=-dim)
        if len(gone):
            with_intercept = np.column_stack([dense(features[gone]), np.ones(len(gone))])
            weights = weights + to_gone @ csr_array(with_intercept)
            known[gone] -= with_intercept @ expected[dim:]
    scale = _ratio(ours.design(0).spread, theirs.design(0).spread, source)
    transform = vstack([hstack([moves, weights, *(scale * each for each in unknowns)])], format="csr")
    for name in ("value", "cleaned"):
        log.rows[name] -= by_row(log, log.loads[:, 0] * known[log.units])
    return of_matrix(as_matrix(log, size) @ kron(transform, eye_array(width), format="csr"), log.rows, width)


def _of_departed(posterior: Posterior, gone: Indices, staying: Indices) -> tuple[Floats, Any]:
    """Return what the shared effects make of each unit; and the loads of those that left on their unknowns.

    Those are their own parts, and the groups that have left with all their members.
    """
    from scipy.sparse import csr_array, diags_array, hstack

    design, f, layout = posterior.layout.design(0), posterior.filter, posterior.layout
    loads = csr_array((design.loads, design.indices, design.starts), shape=(layout.units, len(f.factors)))
    expected = design.offset + design.level * f.mean[0] + loads @ f.mean[: len(f.factors)]
    left = np.setdiff1d(loads[gone].indices, loads[staying].indices)
    left, spread = left[left < layout.watched], design.spread[gone]
    # These columns share the own parts' variance, so their scale must make up for that. Totals can hide a group's
    # effect altogether, so it may be as large as the level.
    variances = np.maximum(f.factors["variance"][left], posterior.parameters.centre**2 / 3)
    groups = loads[gone][:, left] * np.sqrt(variances / f.columns["own"][0])
    return expected, hstack([diags_array(spread, format="csr")[:, spread > 0], groups], format="csr")


def _drop_departed(evidence: Evidence, units: int) -> None:
    """Once more elements have left than there are, keep only what their rows say whatever they were worth."""
    log = evidence.rows
    involved, width = by_row(log, 1 * (log.units >= units)) > 0, log.loads.shape[1]
    now, kept = float(log.rows["round"].max()), units * width
    theirs = evidence.as_summary(selected(log, np.flatnonzero(involved)), now)
    matrix = as_matrix(theirs, units + evidence.departed)
    weighted = matrix * theirs.rows["precision"][:, None]
    gram, pulls = (weighted.T @ matrix).toarray(), weighted.T @ theirs.rows["value"]
    link = gram[:kept, kept:] @ np.linalg.pinv(gram[kept:, kept:], rtol=1e-10, hermitian=True)
    rest = gram[:kept, :kept] - link @ gram[kept:, :kept]
    spent = rest.diagonal() < 1e-9 * gram.diagonal()[:kept]
    rest[spent] = rest[:, spent] = 0
    rows, solution = rows_of_gram(rest, pulls[:kept] - link @ pulls[kept:])
    summary = of_matrix(rows, summary_rows(rows @ solution, 1.0, now), width)
    evidence.replace(joined(summary, evidence.as_summary(selected(log, np.flatnonzero(~involved)), now)))
    evidence.departed = 0


def _history(history: History, ours: Layout, theirs: Layout, source: Indices, place: Indices) -> History:
    """Return the watches and jumps of the elements and groups that stay, and the centre, in our units."""
    if not history.values:
        return history
    new, old, stays = ours.design(0), theirs.design(0), np.flatnonzero(source >= 0)
    has_members = np.bincount(
        new.indices[np.repeat(source >= 0, np.diff(new.starts[: ours.dim + 1]))], minlength=ours.watched
    )
    numbers = {group: number for number, group in enumerate(ours.groups(), 1) if has_members[number]}
    factors = np.array([0, *(numbers.get(group, -1) for group in theirs.groups())])
    spread = _ratio(old.spread[source[stays]], new.spread[stays], np.arange(len(stays)))

    def moved(records: Records, in_spreads: tuple[str, ...], in_widths: tuple[str, ...] = ()) -> Records:
        units = records["unit"].astype(np.int64)
        shared = units < 0
        found = np.where(
            shared, factors[np.where(shared, -1 - units, 0)], np.append(place, -1)[units.clip(0, len(place))]
        )
        kept = found >= 0
        records, shared, units, found = records[kept], shared[kept], units[kept], found[kept]
        records["unit"] = np.where(shared, -1 - found, found)
        for names, theirs, ours in ((in_spreads, old.spread, new.spread), (in_widths, old.width, new.width)):
            ratios = np.where(shared, spread, theirs[units * ~shared] / (ours[found * ~shared] + 1e-150))
            for name in names:
                records[name] *= ratios ** (2 if name in ("jump_variance", "wild_squares") else 1)
        return records

    watches = moved(history.watches, ("earlier_jumps", "jump", "jump_variance"), ("wild_sum", "wild_squares", "excess"))
    watches["odds"] = 0.0
    typical = (old.offset + history.centre * old.level)[source[stays]]
    centre = float((typical - new.offset[stays]).sum() / (new.level[stays].sum() + 1e-300))
    return replace(history, watches=watches, jumps=moved(history.jumps, ("size",)), centre=centre)


def _ratio(ours: Floats, theirs: Floats, source: Indices) -> float:
    """Return how many times as large our scales are as theirs, for the elements that stay."""
    stays = np.flatnonzero(source >= 0)
    after, before = float(np.linalg.norm(ours[stays])), float(np.linalg.norm(theirs[source[stays]]))
    return after / before if after and before else 1.0

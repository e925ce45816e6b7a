"""What the filter says of the units in a round and a context."""

import numpy as np

from cpmkit.beliefs.kernels.loads import (
    CONTEXT,
    GAIN,
    KEPT,
    LISTED,
    PART_LOADS,
    PARTS,
    ROW,
    SHARED_GAIN,
    TINY,
    add_load,
    add_term,
    clear_loads,
    drift_left,
    factor_count,
    factor_of,
    is_apart,
    own_parts,
    shared_gain,
    standardise,
)
from cpmkit.beliefs.kernels.noise import noise_in_context, noise_ratio
from cpmkit.beliefs.kernels.recovery import add_jumps, follow_members, poll_members, unseen_for
from cpmkit.beliefs.records import Filter, Records
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import in_place, inlined


@in_place
def project(f: Filter, units: Indices, loads: Floats, now: float) -> float:
    """Leave the shared state's covariance with a sum of terms, and return the variance that it brings to the sum."""
    clear_loads(f)
    for j in range(len(f.mean)):
        f.work[SHARED_GAIN, j] = 0.0
    for term, unit in enumerate(units):
        add_term(f, unit, loads[term], now)
    return shared_gain(f)


@in_place
def variances(f: Filter, context: Floats, now: float, into: Floats) -> None:
    """Fill in the variance of the first units."""
    for unit in range(len(into)):
        clear_loads(f)
        found = add_term(f, unit, context, now)
        into[unit] = found[3] + found[4]
        for i in range(f.settings[0].listed):
            entry = f.marks[LISTED, i]
            for j in range(f.settings[0].listed if len(f.covariance) == len(f.mean) else 0):
                into[unit] += (
                    f.work[ROW, entry] * f.covariance[entry, f.marks[LISTED, j]] * f.work[ROW, f.marks[LISTED, j]]
                )
            if len(f.covariance) < len(f.mean):
                into[unit] += f.work[ROW, entry] ** 2 * f.covariance[0, entry]
        into[unit] += found[3] * (noise_ratio(f, f.watches[f.slot[unit]]) - 1)


@in_place
def among(f: Filter, units: Indices, context: Floats, now: float, into: Floats) -> None:
    """Fill in the covariance of these units."""
    s = f.settings[0]
    for i in range(len(units)):
        project(f, units[i : i + 1], context, now)
        for j in range(i + 1):
            clear_loads(f)
            found = add_term(f, units[j], context[0], now)
            total = found[3] + found[4] if i == j else 0.0
            for place in range(s.listed):
                total += f.work[ROW, f.marks[LISTED, place]] * f.work[SHARED_GAIN, f.marks[LISTED, place]]
            into[i, j] = into[j, i] = total


@inlined
def _reduce(f: Filter, state: Floats, now: float, reduced: Floats, wanted: bool) -> None:
    """Work out each factor's effect in the context and, if that is `wanted`, their covariance there."""
    size, context, whole = len(f.columns), f.work[CONTEXT], len(f.covariance) == len(f.mean)
    for i, factor in enumerate(f.factors):
        factor.effect, factor.passing, factor.passing_variance = state[i], 0.0, 0.0
        responses = size if factor.responses >= 0 else 1
        for j in range(1, responses):
            factor.effect += context[j] * state[factor.responses + j - 1]
        if factor.moving >= 0:
            motion = f.motion[factor.moving]
            keep = drift_left(motion.rate, max(now - f.settings[0].clock, 0.0))
            left = f.covariance[factor.moving * whole, factor.moving]
            factor.passing = keep * state[factor.moving]
            factor.passing_variance = motion.variance + keep * keep * (left - motion.variance)
        if size > 1 and wanted:
            clear_loads(f)
            for j in range(responses):
                if context[j]:
                    add_load(f, factor.responses + j - 1 if j else i, context[j])
            reduced[i * whole, i] = shared_gain(f)
            for other in range(i if whole else 0):
                total, start = f.work[SHARED_GAIN, other], f.factors[other].responses
                for j in range(1, size if start >= 0 else 0):
                    total += context[j] * f.work[SHARED_GAIN, start + j - 1]
                reduced[i, other] = reduced[other, i] = total


@inlined
def _describe(
    f: Filter,
    size: int,
    raw: Floats,
    now: float,
    state: Floats,
    reduced: Floats,
    start: int,
    whole: bool,
    table: Records,
) -> None:
    s, work, dense = f.settings[0], f.work, len(f.covariance) == len(f.mean)
    factors, loads = f.marks[PARTS], work[PART_LOADS]
    noise, prior = s.noise * noise_in_context(f, raw)[0], 0.0
    for j in range(size):
        prior += work[CONTEXT, j] ** 2 * f.columns[j].own
    for number in range(len(table)):
        into, unit = table[number], start + number
        slot, spread, width = f.slot[unit], f.spread[unit], f.width[unit]
        watch, apart = f.watches[slot], is_apart(f, unit)
        lasting, passing = apart * prior * spread * spread, apart * s.drift * width * width
        ratio, own_variance, kept, own, shared = noise_ratio(f, watch), lasting + passing, 1.0, 0.0, 0.0
        if seen := apart and slot > 0:
            keep = drift_left(s.drift_rate, abs(now - watch.last)) if s.drift else 0.0
            own, variance = own_parts(f, size, slot, spread, keep * width)
            unknown, left = passing * (1 - keep * keep), (keep * width) ** 2 * f.own_covariance[slot, size, size]
            staying = max(variance + left - 2 * keep * width * work[GAIN, size], 0.0)
            kept = staying / lasting
            own_variance, lasting, passing = ratio * (variance + unknown), ratio * staying, ratio * (left + unknown)
            shared = s.common_error * width * (1 - work[KEPT, 0]) * state[s.shock + 1]
        into.jumped = into.jumps = into.recovery = into.undone = variance = 0.0
        unexplained, unchecked = 1.0, spread * spread * f.columns[0].own * unseen_for(watch, now)
        for i in range(factor_count(f, unit)):
            which, load = factor_of(f, unit, i)
            factor = f.factors[which]
            effect = factor.effect
            if seen:
                effect = work[KEPT, 0] * state[which]
                for j in range(1, size if factor.responses >= 0 else 0):
                    effect += work[KEPT, j] * state[factor.responses + j - 1]
            shared += load * effect + width * factor.passing
            passing += width * width * factor.passing_variance * (i > 0)
            if whole:
                earlier = 0.0
                for j in range(i if dense else 0):
                    earlier += loads[j] * reduced[which, np.uint64(factors[j])]
                factors[i], loads[i] = which, load
                variance += load * (load * reduced[which * dense, which] + 2 * earlier)
            if factor.slot:
                theirs = f.watches[factor.slot]
                unchecked += load * load * factor.variance * unseen_for(theirs, now) * (i > 0)
                if theirs.chance or theirs.earlier_jumps:
                    chance = add_jumps(f, theirs, load, now, 1.0, into)
                    # A surprise that other members have borne out as their group's must not count twice.
                    if watch.sightings == 1 < theirs.sightings and watch.onset == theirs.onset:
                        unexplained *= 1 - chance
                if factor.undone and load:
                    follow_members(f, unit, factor, load, now, into)
        if watch.chance or watch.earlier_jumps:
            add_jumps(f, watch, spread, now, unexplained, into)
        into.shared, into.own, into.passing, into.unchecked = shared, own_variance, passing, unchecked
        into.lasting, into.noise = lasting + kept * kept * max(variance, 0.0), ratio * noise * width * width
        into.noisier = ratio
        # An element that has had more wild values than all others together is judged by itself.
        pooled = s.pool_weight * (watch.wild_squares <= s.pool_total)
        visits = 1 / (watch.visits + pooled + TINY)
        into.wild = width * (watch.wild_sum + pooled * s.pool_mean) * visits
        into.wild_noise = width * width * (watch.wild_squares + pooled * s.pool_squares) * visits
        into.wild_variance = into.wild_noise * visits
        into.mean = into.jumped + (f.offset[unit] + own + shared + into.wild)


@in_place
def marginals(
    f: Filter, raw: Floats, now: float, state: Floats, reduced: Floats, start: int, whole: bool, table: Records
) -> None:
    """Describe the units from `start` on, for this shared state. Without contexts, `reduced` is its covariance.

    Unless the table is to be `whole`, the shared state's share of `lasting` is left out, which costs the most.
    """
    standardise(f, raw)
    _reduce(f, state, now, reduced, whole)
    poll_members(f)
    # With a constant size, the compiler drops the loops over the context.
    if len(raw) == 1:
        _describe(f, 1, raw, now, state, reduced, start, whole, table)
    else:
        _describe(f, len(raw), raw, now, state, reduced, start, whole, table)

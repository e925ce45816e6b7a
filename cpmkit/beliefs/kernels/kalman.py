"""The one update: a Kalman filter that cuts wild values down and watches for jumps.

Given the shared state, each element's own parts are independent of the others'. So a value updates the shared state
through a sparse row, and then the few own parts of its element. That is exact while nothing shared moves. Errors in the
shocks and the level's drift pass into the own parts of all that were seen together. One more entry of the shared state,
the common error, stands in for those cross terms.
"""

import math

from cpmkit.beliefs.kernels.jumps import gather_parts, note_surprise, pass_time, watch_for_shifts, weigh_jumps
from cpmkit.beliefs.kernels.loads import (
    BEFORE,
    GAIN,
    LISTED,
    PARTS,
    ROW,
    SHARED_GAIN,
    TINY,
    add_load,
    add_term,
    clear_loads,
    drift_left,
    is_apart,
    load_row,
    shared_gain,
)
from cpmkit.beliefs.kernels.noise import learn_noise, noise_in_context, noise_ratio
from cpmkit.beliefs.records import DATED, SUMMARY, Filter, RowArrays
from cpmkit.core.compiled import in_place, inlined


@inlined
def _age(f: Filter, now: float) -> None:
    """Bring the shared state up to a round, which has a shock of its own. An earlier round ages nothing else."""
    s, size, keep = f.settings[0], len(f.mean), f.work[SHARED_GAIN]
    gap, s.clock = max(now - s.clock, 0.0), max(now, s.clock)
    if size == s.shock + 2 and not f.motion[s.shock].variance:
        return
    for j in range(size):
        keep[j] = 1.0 if j < s.shock else 0.0 if j == s.shock else drift_left(f.motion[j].rate, gap)
    whole = len(f.covariance) == size
    for i in range(0 if whole else s.shock, size):
        f.mean[i] *= keep[i]
        if whole:
            row = f.covariance[i]
            for j in range(s.shock if i < s.shock else 0, size):
                row[j] *= keep[i] * keep[j]
        else:
            f.covariance[0, i] *= keep[i] ** 2
        f.covariance[i * whole, i] += f.motion[i].variance * (1 - keep[i] ** 2)


@inlined
def _visit(f: Filter, unit: int, now: float) -> None:
    """Give a unit a slot, and bring its own drift up to `now`."""
    s, size = f.settings[0], len(f.columns)
    if not f.slot[unit]:
        f.slot[unit], f.watches[s.slots].unit = s.slots, unit
        s.slots += 1
    slot = f.slot[unit]
    watch = f.watches[slot]
    if not watch.last < now < math.inf:
        return
    gap = now - watch.last
    if s.fading:
        weight = drift_left(s.fading, gap)
        watch.visits, watch.wild_sum = weight * watch.visits, weight * watch.wild_sum
        watch.wild_count, watch.wild_squares = weight * watch.wild_count, weight * watch.wild_squares
    if s.drift:
        keep = drift_left(s.drift_rate, gap)
        f.own_mean[slot, size] *= keep
        for j in range(size + 1):
            f.own_covariance[slot, size, j] *= keep
            f.own_covariance[slot, j, size] *= keep
        watch.drifted = s.drift * (1 - keep * keep)
        f.own_covariance[slot, size, size] += watch.drifted
    pass_time(f, watch, now)


@inlined
def _update_shared(f: Filter, innovation: float, variance: float) -> None:
    s, gain, size = f.settings[0], f.work[SHARED_GAIN], len(f.mean)
    if len(f.covariance) < size:
        for i in range(s.listed):
            entry = f.marks[LISTED, i]
            f.mean[entry] += gain[entry] * (innovation / variance)
            f.covariance[0, entry] -= gain[entry] * (gain[entry] / variance)
        return
    root = 1 / math.sqrt(variance)
    for i in range(size):
        gain[i] *= root
    for i in range(size):
        step = gain[i]
        if step:
            f.mean[i] += step * root * innovation
            row = f.covariance[i]
            for j in range(size):
                row[j] -= step * gain[j]


@inlined
def _gather(f: Filter, innovation: float, variance: float) -> None:
    """Add the sparse row to a Gram matrix in the covariance's place, which is far quicker for many rows."""
    s = f.settings[0]
    for i in range(s.listed):
        entry = f.marks[LISTED, i]
        load = f.work[ROW, entry] / variance
        f.work[BEFORE, entry] += load * innovation
        for j in range(s.listed):
            f.covariance[entry, f.marks[LISTED, j]] += load * f.work[ROW, f.marks[LISTED, j]]


@inlined
def _is_of_ends(f: Filter, log: RowArrays, i: int) -> bool:
    """Return whether a value is a sum of its ranges' very ends: clicks or failures, say, which are no surprise."""
    above, step = log.rows[i].value, 0.0
    for term in range(log.starts[i], log.starts[i + 1]):
        unit, load = log.units[term], log.loads[term, 0]
        if unit < f.settings[0].elements:
            above, step = above - load * f.low[unit], load * (f.high[unit] - f.low[unit])
    # A click that may not have been looked at is told as more than one, with a count below one.
    steps = above * log.rows[i].count / step
    return bool(abs((steps + 0.5) % 1 - 0.5) < 1e-12 * abs(steps) or not above)


@inlined
def _observe(f: Filter, log: RowArrays, i: int, patient: bool) -> float:
    """Judge a value and update the shared state. Return its information on the shock, or -1 if it is put off.

    A `patient` call puts off a value that is far out, until the round's others have shown how large the shock is.
    """
    s, row, first, end = f.settings[0], log.rows[i], log.starts[i], log.starts[i + 1]
    ratio = shares = drifted = 0.0
    for term in range(first, end):
        unit = log.units[term]
        share = (log.loads[term, 0] ** 2 + 1e-100) * f.width[unit] ** 2
        _visit(f, unit, row.round if row.kind == DATED else math.inf)
        drifted += share * f.watches[f.slot[unit]].drifted * (row.kind == DATED)
        watch = f.watches[f.slot[unit]]
        ratio, shares = ratio + share * (watch.held_noise or noise_ratio(f, watch)), shares + share
    summary = row.kind == SUMMARY
    ratio = ratio / shares if shares else 1.0
    in_context, wild_context = (1.0, 1.0) if summary else noise_in_context(f, log.loads[first])
    own, staying, moving, variance, unknown, width = load_row(f, log, i)
    noise = s.noise * in_context * wild_context / row.precision
    innovation = row.value - own - staying - moving
    apart = variance + unknown + noise
    if patient and innovation**2 > 4 * ratio * apart:
        return -1.0
    row.steady, row.noise = row.value, noise + unknown
    # An element that seems calm may only have been lucky, so it has no more say than usual in what others share.
    trusted = max(ratio, 1.0) if variance else ratio
    if s.gathers:
        _gather(f, innovation, apart * trusted)
        return 0.0
    shared = shared_gain(f)
    if not summary:
        total, taken, doubt = ratio * apart + shared, 0.0, 0.0
        if s.robust:
            gather_parts(f, log, i)
            for place in range(s.parts):
                f.watches[f.marks[PARTS, place]].visits += row.count
            taken, doubt = weigh_jumps(f, row, innovation, total)
        _note_error(f, innovation - taken, ratio * apart + doubt, width)
        innovation, total, apart = innovation - taken, total + doubt, apart + doubt / ratio
        usual = s.strict and row.count <= 1 and _is_of_ends(f, log, i)
        # A long sum has shorter tails than its terms, so its limit is up to a third nearer.
        wild = s.wild * (1 - max(end - first - 2, 0) / (3 * (end - first) + 9))
        limit = math.inf if usual or not s.robust else wild * math.sqrt(total)
        # The further beyond the limit it lies, the less of it is believed.
        excess = innovation - limit * (limit / innovation) if abs(innovation) > limit else 0.0
        innovation -= excess
        inflation = 0.0
        if limit < math.inf and not excess and end == first + 1:
            needed = max((innovation / s.outlying) ** 2 - total, 0.0)
            inflation = min(needed, (s.noisiest**2 - 1) * ratio * noise) * variance / total
        apart += inflation
        s.seen += 1
        if excess:
            note_surprise(f, row, excess, excess + innovation * ratio * noise / total, total)
        elif s.robust and s.alarm and row.kind == DATED and not s.fading:
            watch_for_shifts(f, row, innovation, total)
        row.steady, row.noise = row.value - taken - excess, row.noise + doubt / ratio + inflation
        row.score = innovation / math.sqrt(total)
        s.news += math.inf if excess or doubt else (ratio * variance + shared) / total * (1 + row.score**2) / 2
        # One wild value says little of the noise. Only those that recur show that it is larger than was thought.
        watch = f.watches[f.slot[log.units[first]]]
        square = min(s.wild, 1 + watch.wild_count) ** 2 if excess else row.score**2
        share = min(ratio * (noise + unknown + drifted) / total, 1.0) ** 2 / wild_context
        if variance and not watch.freedom:
            # A first value cannot tell the noise from the element's own part.
            share /= 10
        s.all_squares, s.log_variances, s.scored = (
            s.all_squares + square,
            s.log_variances + math.log(total),
            s.scored + 1,
        )
        if s.learns_noise:
            learn_noise(f, log, i, square, share, ratio)
    _update_shared(f, innovation, shared + apart * trusted)
    return float(width * width / apart)


@inlined
def _note_error(f: Filter, innovation: float, variance: float, width: float) -> None:
    """Add up how far off the round's forecast was, before its other values had moved it."""
    s = f.settings[0]
    for i in range(s.listed):
        entry = f.marks[LISTED, i]
        innovation += f.work[ROW, entry] * (f.mean[entry] - f.work[BEFORE, entry])
    s.round_error += innovation
    s.round_variance += variance
    s.round_width += width


@inlined
def _update_own(f: Filter, log: RowArrays, i: int, common: float) -> float:
    """Update the own parts of a row's units, and return the share of its innovation that went into those that stay.

    `common` is the variance left in what moved the whole round.
    """
    s, row, size, gain = f.settings[0], log.rows[i], len(f.columns), f.work[GAIN]
    own, staying, moving, variance, _, width = load_row(f, log, i)
    variance += row.noise
    pull = (row.steady - own - staying - moving) / variance
    precision = max(1 - common * width * width / variance, 0.0) / variance
    first, end, drifting, taken = log.starts[i], log.starts[i + 1], 0.0, 0.0
    for term in range(first, end):
        unit = log.units[term]
        drifting += s.drift * (log.loads[term, 0] * f.width[unit]) ** 2
        if not is_apart(f, unit):
            continue
        if end > first + 1:
            staying = add_term(f, unit, log.loads[term], row.round if row.kind == DATED else math.inf)[1]
        slot = f.slot[unit]
        taken += log.loads[term, 0] * f.spread[unit] * gain[0] / variance
        for j in range(size + 1):
            step = gain[j]
            if step:
                f.own_mean[slot, j] += step * (pull + staying * precision)
                covariance = f.own_covariance[slot, j]
                for other in range(size + 1):
                    covariance[other] -= step * precision * gain[other]
    if row.kind != SUMMARY:
        # Values that come in quick succession see the same drift, and tell the less of what stays.
        drifted = f.watches[f.slot[log.units[first]]].drifted
        repeats = min(4 * s.drift / (drifted + TINY) - 3, 2 / s.drift_rate + 1) if s.drift else 0.0
        row.cleaned = row.steady - moving
        row.weight = s.noise / (row.noise + common * width * width + drifting * repeats * (row.kind == DATED))
    return max(0.0, min(taken, 1.0))


@inlined
def _pass_on_common_error(f: Filter, share: float) -> None:
    """Note that own parts have taken in this share of the errors in the round's shock and the level's drift."""
    s, error = f.settings[0], f.settings[0].shock + 1
    clear_loads(f)
    add_load(f, error, 1 - share)
    add_load(f, s.shock, -share)
    if f.factors[0].moving >= 0:
        add_load(f, f.factors[0].moving, -share)
    variance, whole = shared_gain(f), len(f.covariance) == len(f.mean)
    for j in range(len(f.mean) if whole else 0):
        f.covariance[error, j] = f.covariance[j, error] = f.work[SHARED_GAIN, j]
    f.covariance[error * whole, error] = variance


@inlined
def _common_variance(f: Filter) -> float:
    """Return the variance of what moves a whole round, were the level known."""
    s, drift = f.settings[0], f.factors[0].moving
    variance = f.motion[s.shock].variance
    if drift >= 0 and len(f.covariance) == len(f.mean):
        variance += f.covariance[drift, drift] - f.covariance[drift, 0] ** 2 / (f.covariance[0, 0] + TINY)
    elif drift >= 0:
        variance += f.covariance[0, drift]
    return float(max(variance, 0.0))


@in_place
def update(f: Filter, log: RowArrays, start: int, stop: int) -> float:
    """Take in these rows of the log, a round at a time. Return the news in them."""
    s, rows, size = f.settings[0], log.rows, len(f.mean)
    s.news = 0.0
    while start < stop:
        end, common, information, share = start + 1, 0.0, 0.0, 1.0
        if rows[start].kind == DATED:
            while end < stop and rows[end].kind == DATED and rows[end].round == rows[start].round:
                end += 1
            _age(f, rows[start].round)
            common = _common_variance(f)
            for j in range(size):
                f.work[BEFORE, j] = f.mean[j]
        s.round_error = s.round_variance = s.round_width = 0.0
        # The values that are put off come in a second pass. If something moves all, the own parts wait for a third.
        for turn in range(3 if common else 1):
            for i in range(start, end):
                if turn == 0 or (turn == 1 and rows[i].noise < 0):
                    found = _observe(f, log, i, turn == 0 and common > 0 and end > start + 1)
                    if found < 0:
                        rows[i].noise = -1.0
                    information += max(found, 0.0)
                if turn == 2 or not common:
                    share = min(share, _update_own(f, log, i, common / (1 + common * information)))
        if common and share:
            _pass_on_common_error(f, share)
        if rows[start].kind == DATED:
            f.errors[s.errors % len(f.errors)] = s.round_error / math.sqrt(s.round_variance + common * s.round_width**2)
            s.errors += 1
        start = end
    return float(s.news)


@in_place
def age(f: Filter, now: float) -> None:
    """Bring the shared state up to a round."""
    _age(f, now)

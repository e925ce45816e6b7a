"""The one update: a Kalman filter that cuts wild values down and watches for jumps. Import late.

Given the shared state, each element's own parts are independent of the others'. So a value updates the shared state
through a sparse row, and then the few own parts of its element. That is exact while nothing shared moves. Errors in the
shocks and the level's drift pass into the own parts of all that were seen together. One more entry of the shared state,
the common error, stands in for those cross terms.
"""

import math
from typing import Any

import numpy as np

from cpmkit.beliefs.records import DATED, MARK_ROWS, SUMMARY, WORK_ROWS, Filter, Records, RowArrays
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import in_place, inlined

# The rows of `Filter.work`, and of `Filter.marks`.
CONTEXT, GAIN, KEPT, ROW, SHARED_GAIN, BEFORE, PART_LOADS, ODDS = range(WORK_ROWS)
LISTED, IS_LISTED, PARTS = range(MARK_ROWS)

_TINY = 1e-300
# A jump that is less likely than this is dropped.
_NEGLIGIBLE = 0.01


@in_place
def record(
    log: RowArrays,
    size: int,
    tally: Records,
    exposure: Floats,
    width: Floats,
    coefficients: Floats,
    units: Indices,
    starts: Indices,
    values: Floats,
    counts: Floats,
    rounds: Floats,
    kind: float,
    context: Floats,
    now: float,
    fading: float,
) -> int:
    """Add rows to the log and the tally, and return the log's new size. One count or round serves for all rows."""
    for i in range(len(values)):
        count, when = counts[min(i, len(counts) - 1)], rounds[min(i, len(rounds) - 1)]
        weight = math.exp(-fading * max(now - when, 0.0)) if fading else 1.0
        place, variance, first = log.starts[size], 0.0, starts[i]
        for term in range(first, starts[i + 1]):
            log.units[place] = unit = units[term]
            for j in range(len(context)):
                log.loads[place, j] = coefficients[term] * context[j]
            if unit < len(width):
                variance += (coefficients[term] * width[unit]) ** 2
                exposure[unit] += weight * (count if starts[i + 1] == first + 1 else 1.0)
            place += 1
        if starts[i + 1] == first + 1 and coefficients[first] == 1 and weight > 0:
            own = tally[units[first]]
            share, step = weight * count / (own.count + weight * count), values[i] - own.average
            own.squares += own.count * share * step * step
            own.average += share * step
            own.count += weight * count
            own.reports += weight
        if variance > 0:
            row = log.rows[size]
            row.round, row.kind, row.count = when, kind, count
            row.value = row.steady = row.cleaned = values[i]
            row.precision = row.weight = count / variance
            size += 1
            log.starts[size] = place
    return size


# A row's loads on the state.


@inlined
def _factor(f: Filter, unit: int, number: int) -> tuple[int, float]:
    """Return one of a unit's factors and the load on it: the level, then groups and features, then any tied part."""
    place = f.starts[unit] + number - 1
    if number == 0:
        return 0, f.level[unit]
    if place < f.starts[unit + 1]:
        return f.indices[place], f.loads[place]
    return f.tied[unit], f.spread[unit]


@inlined
def _factor_count(f: Filter, unit: int) -> int:
    return int(1 + f.starts[unit + 1] - f.starts[unit] + (f.tied[unit] > 0))


@inlined
def _is_apart(f: Filter, unit: int) -> bool:
    return bool(f.spread[unit] > 0 and f.tied[unit] == 0)


@inlined
def _standardise(f: Filter, raw: Floats) -> None:
    for j in range(len(raw)):
        column = f.columns[j]
        f.work[CONTEXT, j] = (raw[j] - column.centre * raw[int(column.given)]) * column.scale


@inlined
def _own(f: Filter, size: int, slot: int, spread: float, moving: float) -> tuple[float, float]:
    """Return the mean and variance of a unit's own parts in the context, with the load `moving` on its drift.

    This leaves their gains, and the loads that the unit's own values have left on the shared factors.
    """
    work, covariance = f.work, f.own_covariance
    mean = moving * f.own_mean[slot, size]
    for i in range(size + 1):
        work[GAIN, i] = moving * covariance[slot, size, i]
    for j in range(size):
        load = spread * work[CONTEXT, j]
        if load:
            mean += load * f.own_mean[slot, j]
            gain, row = work[GAIN], covariance[slot, j]
            for i in range(size + 1):
                gain[i] += load * row[i]
    variance = moving * work[GAIN, size]
    for j in range(size):
        variance += spread * work[CONTEXT, j] * work[GAIN, j]
        work[KEPT, j] = work[GAIN, j] / (f.columns[j].own * spread)
    return mean, max(variance, 0.0)


@inlined
def _list(f: Filter, entry: int, load: float) -> float:
    """Add a load to the sparse row on the shared state, and return what it is expected to contribute."""
    if not f.marks[IS_LISTED, entry]:
        s = f.settings[0]
        f.marks[IS_LISTED, entry], f.marks[LISTED, s.listed], f.work[ROW, entry] = 1, entry, 0.0
        s.listed += 1
    f.work[ROW, entry] += load
    return float(load * f.mean[entry])


@inlined
def _clear(f: Filter) -> None:
    s = f.settings[0]
    for i in range(s.listed):
        f.marks[IS_LISTED, f.marks[LISTED, i]] = 0
    s.listed = 0


@inlined
def _keep(rate: float, gap: float) -> float:
    """Return the share of a drift that is left after this many rounds."""
    return math.exp(-rate * gap) if gap else 1.0


@inlined
def _term(f: Filter, unit: int, raw: Floats, now: float) -> tuple[float, float, float, float, float]:
    """Add a term to the sparse row. At an infinite `now`, all that drifts is noise.

    Returns:
        The means of its own parts, of the shared ones that stay and of the shared ones that move; the variance of its
        own parts; and that of the drift which the state does not know of.
    """
    s, size, work = f.settings[0], len(raw), f.work
    _standardise(f, raw)
    mean, variance, unknown, width = raw[0] * f.offset[unit], 0.0, 0.0, raw[0] * f.width[unit]
    if _is_apart(f, unit):
        slot, keep = f.slot[unit], 0.0
        if s.drift:
            keep = _keep(s.drift_rate, abs(now - f.watches[slot].last))
            unknown = s.drift * width * width * (1 - keep * keep)
        own, variance = _own(f, size, slot, f.spread[unit], keep * width)
        mean += own
    else:
        for j in range(size):
            work[KEPT, j] = work[CONTEXT, j]
    staying = moving = 0.0
    if s.common_error and _is_apart(f, unit):
        # It has the share of an element that the element's own values have taken over from the level.
        moving = _list(f, s.shock + 1, width)
        staying = _list(f, s.shock + 1, -work[KEPT, 0] * f.width[unit])
    for number in range(_factor_count(f, unit)):
        which, load = _factor(f, unit, number)
        factor = f.factors[which]
        staying += _list(f, which, load * work[KEPT, 0])
        for j in range(1, size if factor.responses >= 0 else 0):
            if work[KEPT, j]:
                staying += _list(f, factor.responses + j - 1, load * work[KEPT, j])
        if factor.moving >= 0:
            motion = f.motion[factor.moving]
            keep = _keep(motion.rate, abs(now - s.clock))
            moving += _list(f, factor.moving, keep * width)
            unknown += motion.variance * width * width * (1 - keep * keep)
    return mean, staying, moving, variance, unknown


@inlined
def _row(f: Filter, log: RowArrays, i: int) -> tuple[float, float, float, float, float, float]:
    """Do as `_term` for a whole row of the log. The last result is its load on the shock."""
    s, row = f.settings[0], log.rows[i]
    now = row.round if row.kind == DATED else math.inf
    mean = staying = moving = variance = unknown = width = 0.0
    _clear(f)
    for term in range(log.starts[i], log.starts[i + 1]):
        found = _term(f, log.units[term], log.loads[term], now)
        mean, staying, moving = mean + found[0], staying + found[1], moving + found[2]
        variance, unknown = variance + found[3], unknown + found[4]
        width += log.loads[term, 0] * f.width[log.units[term]]
    shock = f.motion[s.shock].variance
    if shock and row.kind == DATED:
        moving += _list(f, s.shock, width)
    else:
        unknown += shock * width * width
    return mean, staying, moving, variance, unknown * (row.kind != SUMMARY), width


@inlined
def _shared_gain(f: Filter) -> float:
    """Leave the shared state's covariance with the sparse row, and return the row's variance."""
    s, gain, variance, size = f.settings[0], f.work[SHARED_GAIN], 0.0, len(f.mean)
    if len(f.covariance) == size:
        for j in range(size):
            gain[j] = 0.0
    for i in range(s.listed):
        entry = f.marks[LISTED, i]
        load = f.work[ROW, entry]
        if len(f.covariance) == size:
            column = f.covariance[entry]
            for j in range(size):
                gain[j] += load * column[j]
        else:
            gain[entry] = load * f.covariance[0, entry]
    for i in range(s.listed):
        entry = f.marks[LISTED, i]
        variance += f.work[ROW, entry] * gain[entry]
    return max(variance, 0.0)


# Time.


@inlined
def _age(f: Filter, now: float) -> None:
    """Bring the shared state up to a round, which has a shock of its own. An earlier round ages nothing else."""
    s, size, keep = f.settings[0], len(f.mean), f.work[SHARED_GAIN]
    gap, s.clock = max(now - s.clock, 0.0), max(now, s.clock)
    if size == s.shock + 2 and not f.motion[s.shock].variance:
        return
    for j in range(size):
        keep[j] = 1.0 if j < s.shock else 0.0 if j == s.shock else _keep(f.motion[j].rate, gap)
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
        weight = _keep(s.fading, gap)
        watch.visits, watch.wild_sum = weight * watch.visits, weight * watch.wild_sum
        watch.wild_count, watch.wild_squares = weight * watch.wild_count, weight * watch.wild_squares
    if s.drift:
        keep = _keep(s.drift_rate, gap)
        f.own_mean[slot, size] *= keep
        for j in range(size + 1):
            f.own_covariance[slot, size, j] *= keep
            f.own_covariance[slot, j, size] *= keep
        watch.drifted = s.drift * (1 - keep * keep)
        f.own_covariance[slot, size, size] += watch.drifted
    _pass_time(f, watch, now)


@inlined
def chance_at(watch: Any, patience: float, now: float) -> float:
    """Return the chance that a jump holds. It may have ended unseen: the less likely, the longer it has held."""
    lasted = watch.last - watch.onset + patience
    return float(watch.chance * math.sqrt(math.sqrt(lasted / (lasted + max(now - watch.last, 0.0)))))


@inlined
def _pass_time(f: Filter, watch: Any, now: float) -> None:
    if watch.chance:
        watch.chance = chance_at(watch, f.settings[0].patience, now)
    watch.last = now


# Wild values and jumps.


@inlined
def _noisier(f: Filter, watch: Any) -> float:
    """Return how many times the usual noise an element has, or a category of context."""
    pooling = f.settings[0].pooling
    return float((watch.squares + pooling) / (watch.freedom + pooling))


@inlined
def _noise_in_context(f: Filter, raw: Floats) -> tuple[float, float]:
    """Return how many times the usual noise a context has, and how many times less it counts for being wild."""
    ratio, beyond = 1.0, 1.0
    for j in range(1, len(raw)):
        column = f.columns[j]
        if raw[j] and column.category:
            ratio *= _noisier(f, column)
        elif raw[int(column.given)] and column.most > column.least:
            away = abs(raw[j] / raw[int(column.given)] - (column.least + column.most) / 2)
            beyond = max(beyond, 2 * away / (column.most - column.least))
    return ratio, min(beyond, 1e20) ** 6


@inlined
def _gather_parts(f: Filter, log: RowArrays, i: int) -> None:
    """List the watches that a row bears on, with its loads on them. The elements come first."""
    s, row, first, end = f.settings[0], log.rows[i], log.starts[i], log.starts[i + 1]
    s.parts = 0
    for term in range(first, end):
        unit = log.units[term]
        load = log.loads[term, 0] * f.spread[unit]
        if unit < s.elements and load:
            f.marks[PARTS, s.parts], f.work[PART_LOADS, s.parts] = f.slot[unit], load
            f.work[ODDS, s.parts] = 1.0
            s.parts += 1
    elements = s.parts
    for term in range(first, end):
        unit = log.units[term]
        for number in range(_factor_count(f, unit) if unit < s.elements else 0):
            which, load = _factor(f, unit, number)
            if not (f.factors[which].slot and load):
                continue
            place = elements
            while place < s.parts and f.marks[PARTS, place] != f.factors[which].slot:
                place += 1
            if place == s.parts:
                f.marks[PARTS, place], f.work[PART_LOADS, place] = f.factors[which].slot, 0.0
                s.parts += 1
                if row.kind == DATED and row.round > f.watches[f.factors[which].slot].last:
                    _pass_time(f, f.watches[f.factors[which].slot], row.round)
            f.work[PART_LOADS, place] += log.loads[term, 0] * load


@inlined
def _blame(f: Filter, watch: Any) -> float:
    return 1.0 if watch.unit >= 0 else float(f.factors[int(-1 - watch.unit)].blame)


@inlined
def _held(watch: Any) -> bool:
    """Return whether a jump is taken to hold when the next value is judged."""
    return bool(watch.chance > 0.5 and watch.sightings > 1)


@inlined
def _note_jump(f: Filter, watch: Any, when: float, size: float) -> None:
    s = f.settings[0]
    if watch.first_count:
        jump = f.jumps[s.jumps % len(f.jumps)]
        jump.unit, jump.round, jump.size = watch.unit, when, size
        s.jumps += 1


@inlined
def _count_wild(watch: Any, excess: float) -> None:
    if excess:
        watch.wild_sum += excess
        watch.wild_squares += excess * excess


@inlined
def _end_jump(f: Filter, watch: Any, now: float, explained: bool) -> None:
    """Drop a jump. If nothing bore it out, and no other part `explained` it, it was a wild value."""
    if watch.sightings > 2:
        _note_jump(f, watch, watch.onset, watch.jump)
        _note_jump(f, watch, now, -watch.jump)
    elif not explained:
        _count_wild(watch, watch.excess * watch.sightings)
    watch.chance = watch.sightings = watch.excess = 0.0


@inlined
def _begin_jump(f: Filter, watch: Any, onset: float, size: float, variance: float, chance: float) -> None:
    if _held(watch) and watch.sightings > 2:
        _note_jump(f, watch, watch.onset, watch.jump)
        watch.earlier_jumps += watch.jump
    elif _held(watch):
        size += watch.jump
    else:
        _count_wild(watch, watch.excess)
    watch.jump, watch.jump_variance, watch.chance, watch.onset = size, variance, chance, onset
    watch.sightings, watch.excess = 1.0, 0.0
    for side in range(2):
        watch.odds[side] = 0.0


@inlined
def _lasting_share(f: Filter) -> float:
    """Return the share of surprises that are still there at the next look."""
    s = f.settings[0]
    return float((max(s.lasted, 0.0) + 2 * s.persistence) / (s.rechecked + 2))


@inlined
def _surprise(f: Filter, row: Any, excess: float, jump: float, variance: float) -> None:
    """Put the `excess` of a value down to a wild outcome or, if the next values may tell, to a jump of some part."""
    s, blames, suspects, elements, squares = f.settings[0], 0.0, 0.0, 0, _TINY
    for place in range(s.parts):
        if f.watches[f.marks[PARTS, place]].unit >= 0:
            elements, squares = elements + 1, squares + f.work[PART_LOADS, place] ** 2
    for place in range(s.parts):
        watch = f.watches[f.marks[PARTS, place]]
        # Of a sum's terms, the wider ones are the likelier to be at fault.
        weight = f.work[ODDS, place] = elements * f.work[PART_LOADS, place] ** 2 / squares if watch.unit >= 0 else 1.0
        blames += weight * _blame(f, watch)
        suspects += (watch.wild_count + weight / s.parts) * (watch.unit >= 0)
    lasts = _lasting_share(f)
    for place in range(s.parts):
        watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
        own, weight = 0.0, f.work[ODDS, place]
        if watch.unit >= 0 and f.width[int(watch.unit)]:
            # A sum's excess goes to the terms that were in such sums before, so the first one blames nobody.
            share = (watch.wild_count + weight / s.parts) / suspects
            own = (1.0 if elements == 1 else watch.wild_count / suspects) * row.count * excess / load
            own *= f.spread[int(watch.unit)] / f.width[int(watch.unit)]
            watch.wild_count += share
        if row.kind != DATED or row.round < watch.last or s.fading or not s.persistence:
            _count_wild(watch, own)
        elif load:
            blame = weight * _blame(f, watch) / blames
            # Even a value that is only wild counts towards the mean.
            counted = min(row.count / watch.visits, 1.0) * (1 - lasts) if own and elements == 1 else 0.0
            chance = min(blame * lasts + counted, 1 - _NEGLIGIBLE)
            _begin_jump(f, watch, row.round, jump / load, (variance + 0.1 * jump * jump) / (load * load), chance)
            watch.blame, watch.excess = blame, own
            watch.first_count = row.count * (watch.visits > 3 * row.count)


@inlined
def _likelihood(f: Filter, square: float) -> float:
    """Return Student's, since with long tails two large values in a row are not yet a jump."""
    tails = f.settings[0].tails
    return float((1 + tails * square) ** (-(1 + tails) / (2 * tails)))


@inlined
def _weigh_jumps(f: Filter, row: Any, innovation: float, variance: float) -> tuple[float, float]:
    """Find which of the suspected jumps explain a value. Return what they account for, and the variance of that.

    The rival to those that hold is each single one's being otherwise.
    """
    s, odds, taken, doubt, rechecks, suspected = f.settings[0], f.work[ODDS], 0.0, 0.0, _TINY, False
    for place in range(s.parts):
        watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
        taken += load * watch.earlier_jumps
        odds[place] = watch.chance * (row.round >= watch.onset)
        if odds[place]:
            suspected, rechecks = True, rechecks + watch.blame * (watch.unit >= 0)
        if odds[place] and _held(watch):
            taken, doubt = taken + load * watch.jump, doubt + load * load * watch.jump_variance
    if not suspected:
        return taken, 0.0
    least = (innovation - taken) ** 2 / (variance + doubt)
    total = most = _likelihood(f, least) + _TINY
    best, best_taken, best_doubt = -1, taken, doubt
    for place in range(s.parts):
        if odds[place]:
            watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
            flip = -1.0 if _held(watch) else 1.0
            moved, other = taken + flip * load * watch.jump, max(doubt + flip * load**2 * watch.jump_variance, 0.0)
            square = (innovation - moved) ** 2 / (variance + other)
            odds[place] = (watch.chance / (1 - watch.chance)) ** flip * _likelihood(f, square) + _TINY
            odds[place] *= math.sqrt((variance + doubt) / (variance + other))
            least, total = min(least, square), total + odds[place]
            if odds[place] > most:
                best, most, best_taken, best_doubt = place, odds[place], moved, other
    if least > s.wild**2:
        return taken, doubt
    for place in range(s.parts):
        watch = f.watches[f.marks[PARTS, place]]
        if odds[place] and row.kind == DATED and row.round >= watch.last:
            holds, chance = _held(watch) != (place == best), odds[place] / total
            watch.chance = min(1 - chance if _held(watch) else chance, 1 - 1e-9)
            load = f.work[PART_LOADS, place]
            if watch.blame and watch.unit >= 0:
                # The parts that are rechecked together share what the value shows.
                s.lasted += max(-1.0, min((innovation - taken) / (load * watch.jump), 1.0)) * watch.blame / rechecks
                s.rechecked, watch.blame = s.rechecked + watch.blame, 0.0
                # Where most surprises are over by the next look, the others are short too.
                share = _lasting_share(f) / s.persistence if s.persistence else 1.0
                s.patience = s.longest_patience * min(share, 1.0)
            if holds:
                gain = load * watch.jump_variance / (variance + best_doubt)
                watch.jump += gain * (innovation - best_taken)
                watch.jump_variance *= 1 - gain * load
                watch.sightings += 1
            elif watch.chance < _NEGLIGIBLE:
                _end_jump(f, watch, row.round, best >= 0 and best != place)
    return best_taken, best_doubt


@inlined
def _test_for_shifts(f: Filter, row: Any, innovation: float, variance: float) -> None:
    """Page's test, for jumps that no single value shows. Its bets are fair for any noise of this variance."""
    s, best, best_side, most = f.settings[0], -1, 0, 0.0
    bet = s.tilt * innovation / math.sqrt(variance)
    for side in range(2):
        for place in range(s.parts):
            watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
            if watch.odds[side] <= 1:
                watch.odds[side], watch.odds_onset[side] = 1.0, row.round
                watch.odds_pull[side] = watch.odds_precision[side] = 0.0
            signed = bet if (load > 0) == (side == 0) else -bet
            watch.odds[side] *= (1 + signed + signed * signed / 2) / (1 + s.tilt * s.tilt / 2) if load else 1.0
            watch.odds_pull[side] += load * innovation / variance
            watch.odds_precision[side] += load * load / variance
            if watch.odds[side] * _blame(f, watch) > most:
                best, best_side, most = place, side, watch.odds[side] * _blame(f, watch)
    if most < s.alarm * s.seen:
        return
    watch = f.watches[f.marks[PARTS, best]]
    precision = watch.odds_precision[best_side]
    _begin_jump(f, watch, watch.odds_onset[best_side], watch.odds_pull[best_side] / precision, 2 / precision, 0.99)
    watch.sightings, watch.blame, watch.first_count, s.news = 3.0, 0.0, row.count, math.inf
    for place in range(s.parts):
        f.watches[f.marks[PARTS, place]].odds[best_side] = 0.0


@inlined
def _learn_noise(f: Filter, log: RowArrays, i: int, square: float, share: float, ratio: float) -> None:
    """Count a squared innovation, of whose variance this `share` is noise, which is `ratio` times the usual."""
    s, row = f.settings[0], log.rows[i]
    for term in range(log.starts[i], log.starts[i + 1]):
        unit = log.units[term]
        watch = f.watches[f.slot[unit]]
        weight = share * (log.loads[term, 0] * f.width[unit]) ** 2 * row.precision / row.count
        # An element's noise may change too, so only so many values count.
        keep = 1 - weight / (40 * s.pooling)
        watch.squares = keep * watch.squares + weight * square * ratio
        watch.freedom = keep * watch.freedom + weight
        if f.tied[unit] and s.drift:
            f.motion[f.factors[f.tied[unit]].moving].variance = s.drift * (watch.held_noise or _noisier(f, watch))
    for j in range(1, len(f.columns)):
        column = f.columns[j]
        if column.category and log.loads[log.starts[i], j]:
            column.squares += share * square * _noisier(f, column)
            column.freedom += share


# The update.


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
        ratio, shares = ratio + share * (watch.held_noise or _noisier(f, watch)), shares + share
    summary = row.kind == SUMMARY
    ratio = ratio / shares if shares else 1.0
    in_context, wild_context = (1.0, 1.0) if summary else _noise_in_context(f, log.loads[first])
    own, staying, moving, variance, unknown, width = _row(f, log, i)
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
    shared = _shared_gain(f)
    if not summary:
        total, taken, doubt = ratio * apart + shared, 0.0, 0.0
        if s.robust:
            _gather_parts(f, log, i)
            for place in range(s.parts):
                f.watches[f.marks[PARTS, place]].visits += row.count
            taken, doubt = _weigh_jumps(f, row, innovation, total)
        _note_error(f, innovation - taken, ratio * apart + doubt, width)
        innovation, total, apart = innovation - taken, total + doubt, apart + doubt / ratio
        usual = s.strict and row.count <= 1 and _is_of_ends(f, log, i)
        # A long sum has shorter tails than its terms, so its limit is up to a third nearer.
        wild = s.wild * (1 - max(end - first - 2, 0) / (3 * (end - first) + 9))
        limit = math.inf if usual or not s.robust else wild * math.sqrt(total)
        # The further beyond the limit it lies, the less of it is believed.
        excess = innovation - limit * (limit / innovation) if abs(innovation) > limit else 0.0
        innovation -= excess
        s.seen += 1
        if excess:
            _surprise(f, row, excess, excess + innovation * ratio * noise / total, total)
        elif s.robust and s.alarm and row.kind == DATED and not s.fading:
            _test_for_shifts(f, row, innovation, total)
        row.steady, row.noise = row.value - taken - excess, row.noise + doubt / ratio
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
            _learn_noise(f, log, i, square, share, ratio)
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
    own, staying, moving, variance, _, width = _row(f, log, i)
    variance += row.noise
    pull = (row.steady - own - staying - moving) / variance
    precision = max(1 - common * width * width / variance, 0.0) / variance
    first, end, drifting, taken = log.starts[i], log.starts[i + 1], 0.0, 0.0
    for term in range(first, end):
        unit = log.units[term]
        drifting += s.drift * (log.loads[term, 0] * f.width[unit]) ** 2
        if not _is_apart(f, unit):
            continue
        if end > first + 1:
            staying = _term(f, unit, log.loads[term], row.round if row.kind == DATED else math.inf)[1]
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
        repeats = min(4 * s.drift / (drifted + _TINY) - 3, 2 / s.drift_rate + 1) if s.drift else 0.0
        row.cleaned = row.steady - moving
        row.weight = s.noise / (row.noise + common * width * width + drifting * repeats * (row.kind == DATED))
    return max(0.0, min(taken, 1.0))


@inlined
def _pass_on_common_error(f: Filter, share: float) -> None:
    """Note that own parts have taken in this share of the errors in the round's shock and the level's drift."""
    s, error = f.settings[0], f.settings[0].shock + 1
    _clear(f)
    _list(f, error, 1 - share)
    _list(f, s.shock, -share)
    if f.factors[0].moving >= 0:
        _list(f, f.factors[0].moving, -share)
    variance, whole = _shared_gain(f), len(f.covariance) == len(f.mean)
    for j in range(len(f.mean) if whole else 0):
        f.covariance[error, j] = f.covariance[j, error] = f.work[SHARED_GAIN, j]
    f.covariance[error * whole, error] = variance


@inlined
def _common_variance(f: Filter) -> float:
    """Return the variance of what moves a whole round, were the level known."""
    s, drift = f.settings[0], f.factors[0].moving
    variance = f.motion[s.shock].variance
    if drift >= 0 and len(f.covariance) == len(f.mean):
        variance += f.covariance[drift, drift] - f.covariance[drift, 0] ** 2 / (f.covariance[0, 0] + _TINY)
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


# What a fit needs.


@in_place
def own_evidence(f: Filter, squares: Floats, freedom: Floats, sharing: Floats) -> None:
    """For each column, add up the squares of the own parts, how far the data determine them, and the units with any."""
    size, shared = len(f.columns), f.work[KEPT]
    for slot in range(1, f.settings[0].slots):
        unit = int(f.watches[slot].unit)
        if unit < 0 or not _is_apart(f, unit):
            continue
        for j in range(size):
            shared[j] = 0.0
        for number in range(_factor_count(f, unit)):
            which, load = _factor(f, unit, number)
            start = f.factors[which].responses
            for j in range(size if start >= 0 else 1):
                shared[j] += load / f.spread[unit] * f.mean[start + j - 1 if j else which]
        for j in range(size):
            own = f.own_mean[slot, j] - shared[j]
            for other in range(size):
                own += f.own_covariance[slot, j, other] * shared[other] / f.columns[other].own
            determined = 1 - f.own_covariance[slot, j, j] / f.columns[j].own
            squares[j] += own * own
            freedom[j] += determined
            sharing[j] += determined > 1e-9


@in_place
def residuals(f: Filter, log: RowArrays, into: Floats) -> None:
    """Fill in each row's steady value, less the parts that stay."""
    for i in range(len(into)):
        into[i] = log.rows[i].steady
        for term in range(log.starts[i], log.starts[i + 1]):
            unit = log.units[term]
            found = _term(f, unit, log.loads[term], math.inf)
            into[i] -= found[0] + found[1] - log.loads[term, 0] * f.offset[unit]
        _clear(f)


@in_place
def echoes(f: Filter, log: RowArrays, rates: Floats, memory: Floats, into: Floats) -> None:
    """Add up how far each innovation repeats the earlier ones of its parts: the score test for their moving.

    `rates` and `into` have a place for the shock, the elements, the level and the groups. `into` gets the sums, and
    below them their variances. `memory` has a row for each watch.
    """
    for i, row in enumerate(log.rows):
        _gather_parts(f, log, i)
        for kind in range(4):
            into[2, kind] = 0.0
        for place in range(f.settings[0].parts):
            slot = f.marks[PARTS, place]
            pull, gap = f.work[PART_LOADS, place] * row.score / math.sqrt(row.noise), row.round - memory[slot, 1]
            kind = 1 if f.watches[slot].unit >= 0 else 2 if slot == 1 else 3
            memory[slot, 0], memory[slot, 1] = memory[slot, 0] * _keep(rates[kind], max(gap, 0.0)), row.round
            into[2, kind] += pull * memory[slot, 0]
            memory[slot, 0] += pull
            if kind == 2:
                memory[0, 0] *= gap == 0
                into[2, 0] = pull * memory[0, 0]
                memory[0, 0] += pull
        for kind in range(4):
            into[0, kind] += into[2, kind]
            into[1, kind] += into[2, kind] ** 2


@in_place
def triangulate(log: RowArrays, loads: Floats, order: Indices, ends: Indices, work: Floats, kept: Any) -> None:
    """Rotate each run of rows over the same units into as few as say the same, in place, and mark those as `kept`.

    `loads` are the log's, flattened.
    """
    size, first, new, pivots = log.loads.shape[1], 0, work[0], work[1]
    for end in ends:
        length, rank = (log.starts[order[first] + 1] - log.starts[order[first]]) * size, 0
        for i in order[first:end]:
            largest, root, own = 0.0, math.sqrt(log.rows[i].precision), loads[log.starts[i] * size :]
            for j in range(length):
                new[j] = root * own[j]
                largest = max(largest, abs(new[j]))
            value = root * log.rows[i].value
            for held in range(rank):
                other, pivot = order[first + held], int(pivots[held])
                if not new[pivot]:
                    continue
                theirs = loads[log.starts[other] * size :]
                radius = math.hypot(theirs[pivot], new[pivot])
                cosine, sine = theirs[pivot] / radius, new[pivot] / radius
                for j in range(length):
                    theirs[j], new[j] = cosine * theirs[j] + sine * new[j], cosine * new[j] - sine * theirs[j]
                old = log.rows[other].value
                log.rows[other].value, value = cosine * old + sine * value, cosine * value - sine * old
            pivot = 0
            for j in range(length if rank < length else 0):
                pivot = j if abs(new[j]) > abs(new[pivot]) else pivot
            if rank < length and abs(new[pivot]) > 1e-12 * largest:
                into = order[first + rank]
                for j in range(length):
                    loads[log.starts[into] * size + j] = new[j]
                log.rows[into].value, log.rows[into].precision, kept[into], pivots[rank] = value, 1.0, True, pivot
                rank += 1
        first = end


# Queries.


@in_place
def age(f: Filter, now: float) -> None:
    """Bring the shared state up to a round."""
    _age(f, now)


@in_place
def project(f: Filter, units: Indices, loads: Floats, now: float) -> float:
    """Leave the shared state's covariance with a sum of terms, and return the variance that it brings to the sum."""
    _clear(f)
    for j in range(len(f.mean)):
        f.work[SHARED_GAIN, j] = 0.0
    for term, unit in enumerate(units):
        _term(f, unit, loads[term], now)
    return _shared_gain(f)


@in_place
def variances(f: Filter, context: Floats, now: float, into: Floats) -> None:
    """Fill in the variance of the first units."""
    for unit in range(len(into)):
        _clear(f)
        found = _term(f, unit, context, now)
        into[unit] = found[3] + found[4]
        for i in range(f.settings[0].listed):
            entry = f.marks[LISTED, i]
            for j in range(f.settings[0].listed if len(f.covariance) == len(f.mean) else 0):
                into[unit] += (
                    f.work[ROW, entry] * f.covariance[entry, f.marks[LISTED, j]] * f.work[ROW, f.marks[LISTED, j]]
                )
            if len(f.covariance) < len(f.mean):
                into[unit] += f.work[ROW, entry] ** 2 * f.covariance[0, entry]
        into[unit] += found[3] * (_noisier(f, f.watches[f.slot[unit]]) - 1)


@in_place
def among(f: Filter, units: Indices, context: Floats, now: float, into: Floats) -> None:
    """Fill in the covariance of these units."""
    s = f.settings[0]
    for i in range(len(units)):
        project(f, units[i : i + 1], context, now)
        for j in range(i + 1):
            _clear(f)
            found = _term(f, units[j], context[0], now)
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
            keep = _keep(motion.rate, max(now - f.settings[0].clock, 0.0))
            left = f.covariance[factor.moving * whole, factor.moving]
            factor.passing = keep * state[factor.moving]
            factor.passing_variance = motion.variance + keep * keep * (left - motion.variance)
        if size > 1 and wanted:
            _clear(f)
            for j in range(responses):
                if context[j]:
                    _list(f, factor.responses + j - 1 if j else i, context[j])
            reduced[i * whole, i] = _shared_gain(f)
            for other in range(i if whole else 0):
                total, start = f.work[SHARED_GAIN, other], f.factors[other].responses
                for j in range(1, size if start >= 0 else 0):
                    total += context[j] * f.work[SHARED_GAIN, start + j - 1]
                reduced[i, other] = reduced[other, i] = total


@inlined
def _add_jumps(f: Filter, watch: Any, load: float, now: float, into: Any) -> None:
    s = f.settings[0]
    into.mean += load * watch.earlier_jumps
    if watch.chance:
        chance = chance_at(watch, s.patience, now)
        expected = chance * load * watch.jump
        into.mean += expected
        into.jumps += chance * load * load * (watch.jump_variance + (1 - chance) * watch.jump**2)
        if s.sign * expected > 0:
            # Each try costs a round and each wait what the element would have saved, so the waits grow like a root.
            wait = watch.chance * math.sqrt(s.patience * (s.patience + (watch.last - watch.onset) / 2))
            into.recovery -= s.sign * expected * math.expm1(min(watch.last + 1 - now, 0.0) / wait)


@inlined
def _unseen_for(watch: Any, now: float) -> float:
    return float(now - watch.last if watch.last > -math.inf else now)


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
    noise, prior = s.noise * _noise_in_context(f, raw)[0], 0.0
    for j in range(size):
        prior += work[CONTEXT, j] ** 2 * f.columns[j].own
    for number in range(len(table)):
        into, unit = table[number], start + number
        slot, spread, width = f.slot[unit], f.spread[unit], f.width[unit]
        watch, apart = f.watches[slot], _is_apart(f, unit)
        lasting, passing = apart * prior * spread * spread, apart * s.drift * width * width
        ratio, own_variance, kept, own, shared = _noisier(f, watch), lasting + passing, 1.0, 0.0, 0.0
        if seen := apart and slot > 0:
            keep = _keep(s.drift_rate, abs(now - watch.last)) if s.drift else 0.0
            own, variance = _own(f, size, slot, spread, keep * width)
            unknown, left = passing * (1 - keep * keep), (keep * width) ** 2 * f.own_covariance[slot, size, size]
            staying = max(variance + left - 2 * keep * width * work[GAIN, size], 0.0)
            kept = staying / lasting
            own_variance, lasting, passing = ratio * (variance + unknown), ratio * staying, ratio * (left + unknown)
            shared = s.common_error * width * (1 - work[KEPT, 0]) * state[s.shock + 1]
        into.mean = into.jumps = into.recovery = variance = 0.0
        unchecked = spread * spread * f.columns[0].own * _unseen_for(watch, now)
        for i in range(_factor_count(f, unit)):
            which, load = _factor(f, unit, i)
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
                unchecked += load * load * factor.variance * _unseen_for(theirs, now) * (i > 0)
                if theirs.chance or theirs.earlier_jumps:
                    _add_jumps(f, theirs, load, now, into)
        if watch.chance or watch.earlier_jumps:
            _add_jumps(f, watch, spread, now, into)
        into.shared, into.own, into.passing, into.unchecked = shared, own_variance, passing, unchecked
        into.lasting, into.noise = lasting + kept * kept * max(variance, 0.0), ratio * noise * width * width
        into.noisier = ratio
        # An element that has had more wild values than all others together is judged by itself.
        pooled = s.pool_weight * (watch.wild_squares <= s.pool_total)
        visits = 1 / (watch.visits + pooled + _TINY)
        into.wild = width * (watch.wild_sum + pooled * s.pool_mean) * visits
        into.wild_noise = width * width * (watch.wild_squares + pooled * s.pool_squares) * visits
        into.wild_variance = into.wild_noise * visits
        into.mean += f.offset[unit] + own + shared + into.wild


@in_place
def marginals(
    f: Filter, raw: Floats, now: float, state: Floats, reduced: Floats, start: int, whole: bool, table: Records
) -> None:
    """Describe the units from `start` on, for this shared state. Without contexts, `reduced` is its covariance.

    Unless the table is to be `whole`, the shared state's share of `lasting` is left out, which costs the most.
    """
    _standardise(f, raw)
    _reduce(f, state, now, reduced, whole)
    # With a constant size, the compiler drops the loops over the context.
    if len(raw) == 1:
        _describe(f, 1, raw, now, state, reduced, start, whole, table)
    else:
        _describe(f, len(raw), raw, now, state, reduced, start, whole, table)

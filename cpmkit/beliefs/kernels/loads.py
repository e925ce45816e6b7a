"""A row's loads on the filter's state, and what follows from them: its forecast and its gains."""

import math

from cpmkit.beliefs.records import DATED, MARK_ROWS, SUMMARY, WORK_ROWS, Filter, RowArrays
from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import inlined

# The rows of `Filter.work`, and of `Filter.marks`.
CONTEXT, GAIN, KEPT, ROW, SHARED_GAIN, BEFORE, PART_LOADS, ODDS = range(WORK_ROWS)
LISTED, IS_LISTED, PARTS = range(MARK_ROWS)

TINY = 1e-300


@inlined
def factor_of(f: Filter, unit: int, number: int) -> tuple[int, float]:
    """Return one of a unit's factors and the load on it: the level, then groups and features, then any tied part."""
    place = f.starts[unit] + number - 1
    if number == 0:
        return 0, f.level[unit]
    if place < f.starts[unit + 1]:
        return f.indices[place], f.loads[place]
    return f.tied[unit], f.spread[unit]


@inlined
def factor_count(f: Filter, unit: int) -> int:
    return int(1 + f.starts[unit + 1] - f.starts[unit] + (f.tied[unit] > 0))


@inlined
def is_apart(f: Filter, unit: int) -> bool:
    return bool(f.spread[unit] > 0 and f.tied[unit] == 0)


@inlined
def standardise(f: Filter, raw: Floats) -> None:
    for j in range(len(raw)):
        column = f.columns[j]
        f.work[CONTEXT, j] = (raw[j] - column.centre * raw[int(column.given)]) * column.scale


@inlined
def own_parts(f: Filter, size: int, slot: int, spread: float, moving: float) -> tuple[float, float]:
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
def add_load(f: Filter, entry: int, load: float) -> float:
    """Add a load to the sparse row on the shared state, and return what it is expected to contribute."""
    if not f.marks[IS_LISTED, entry]:
        s = f.settings[0]
        f.marks[IS_LISTED, entry], f.marks[LISTED, s.listed], f.work[ROW, entry] = 1, entry, 0.0
        s.listed += 1
    f.work[ROW, entry] += load
    return float(load * f.mean[entry])


@inlined
def clear_loads(f: Filter) -> None:
    s = f.settings[0]
    for i in range(s.listed):
        f.marks[IS_LISTED, f.marks[LISTED, i]] = 0
    s.listed = 0


@inlined
def drift_left(rate: float, gap: float) -> float:
    """Return the share of a drift that is left after this many rounds."""
    return math.exp(-rate * gap) if gap else 1.0


@inlined
def add_term(f: Filter, unit: int, raw: Floats, now: float) -> tuple[float, float, float, float, float]:
    """Add a term to the sparse row. At an infinite `now`, all that drifts is noise.

    Returns:
        The means of its own parts, of the shared ones that stay and of the shared ones that move; the variance of its
        own parts; and that of the drift which the state does not know of.
    """
    s, size, work = f.settings[0], len(raw), f.work
    standardise(f, raw)
    mean, variance, unknown, width = raw[0] * f.offset[unit], 0.0, 0.0, raw[0] * f.width[unit]
    if is_apart(f, unit):
        slot, keep = f.slot[unit], 0.0
        if s.drift:
            keep = drift_left(s.drift_rate, abs(now - f.watches[slot].last))
            unknown = s.drift * width * width * (1 - keep * keep)
        own, variance = own_parts(f, size, slot, f.spread[unit], keep * width)
        mean += own
    else:
        for j in range(size):
            work[KEPT, j] = work[CONTEXT, j]
    staying = moving = 0.0
    if s.common_error and is_apart(f, unit):
        # It has the share of an element that the element's own values have taken over from the level.
        moving = add_load(f, s.shock + 1, width)
        staying = add_load(f, s.shock + 1, -work[KEPT, 0] * f.width[unit])
    for number in range(factor_count(f, unit)):
        which, load = factor_of(f, unit, number)
        factor = f.factors[which]
        staying += add_load(f, which, load * work[KEPT, 0])
        for j in range(1, size if factor.responses >= 0 else 0):
            if work[KEPT, j]:
                staying += add_load(f, factor.responses + j - 1, load * work[KEPT, j])
        if factor.moving >= 0:
            motion = f.motion[factor.moving]
            keep = drift_left(motion.rate, abs(now - s.clock))
            moving += add_load(f, factor.moving, keep * width)
            unknown += motion.variance * width * width * (1 - keep * keep)
    return mean, staying, moving, variance, unknown


@inlined
def load_row(f: Filter, log: RowArrays, i: int) -> tuple[float, float, float, float, float, float]:
    """Do as `add_term` for a whole row of the log. The last result is its load on the shock."""
    s, row = f.settings[0], log.rows[i]
    now = row.round if row.kind == DATED else math.inf
    mean = staying = moving = variance = unknown = width = 0.0
    clear_loads(f)
    for term in range(log.starts[i], log.starts[i + 1]):
        found = add_term(f, log.units[term], log.loads[term], now)
        mean, staying, moving = mean + found[0], staying + found[1], moving + found[2]
        variance, unknown = variance + found[3], unknown + found[4]
        width += log.loads[term, 0] * f.width[log.units[term]]
    shock = f.motion[s.shock].variance
    if shock and row.kind == DATED:
        moving += add_load(f, s.shock, width)
    else:
        unknown += shock * width * width
    return mean, staying, moving, variance, unknown * (row.kind != SUMMARY), width


@inlined
def shared_gain(f: Filter) -> float:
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

"""The per-round arithmetic of the index and the probes. Import late."""

import math
from statistics import NormalDist

import numpy as np

from cpmkit.beliefs.records import Records
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import in_place, inlined

# The rows of an index. A room is how much better than its mean an element's range lets it be.
MEANS, BONUSES, SPREADS, ROOMS = range(4)

# A guess that is bent off keeps this share of its excess, so that ties at a range's end are broken fairly.
_KEPT_EXCESS = 1e-6
# Even without exploring, a draw of this many standard deviations breaks ties.
_HAIR = 2.0**-23
# NumPy's normals would take a quarter of a round, so they are looked up among evenly spaced quantiles.
_QUANTILE_BITS = 12
_NORMALS = np.array([NormalDist().inv_cdf((each + 0.5) / 2**_QUANTILE_BITS) for each in range(2**_QUANTILE_BITS)])


@inlined
def _log(number: float) -> float:
    """Return the logarithm of a number from 1 up, to within 0.006. Unlike the exact one, this is vectorised."""
    bits = np.float64(number).view(np.int64)
    fraction = (bits & (2**52 - 1)) * 2.0**-52
    return float(((bits >> 52) - 1023 + fraction * (1.346 - 0.346 * fraction)) * math.log(2))


@inlined
def gittins(worth: float) -> float:
    """Return the square of a smooth stand-in for the Gittins index of a normal belief, in its standard deviations.

    `worth` is the rounds to come, times the share of the belief's variance that one observation would remove.
    """
    log = _log(1 + worth / 8)
    return 2 * log - _log(1 + log) + 0.16 * worth / (worth + 0.5)


@inlined
def _mixed(state: np.uint64) -> np.uint64:
    """Return the random bits of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@in_place
def appraise(
    table: Records,
    awaited: Floats,
    exposure: Floats,
    best: Floats,
    terms: Records,
    now: float,
    seen: float,
    scale: float,
    start: int,
    work: Floats,
    index: Floats,
    news: Floats,
) -> None:
    """Fill in `index` for the elements from `start` on, and the `news` that one more value of each would bring.

    `terms` is the one record that `Index` makes, and `seen` the number of values so far for each element.
    """
    t, size, bends, lastings, others, youths = terms[0], len(table), True, work[0], work[1], work[2]
    means, bonuses, spreads, rooms = index[MEANS], index[BONUSES], index[SPREADS], index[ROOMS]
    to_come = min(t.horizon - now if now <= t.horizon else t.first_rounds + now, t.memory)
    youth_overall = 1 / (1 + (seen / t.long_run) ** 2)
    youth_in_context = 1 / (1 + (seen / (t.long_run * t.columns)) ** 2)
    sign, few, per_value, retries = t.sign, t.few, 1 / t.count, t.retries
    staleness = t.slow_drift / (now + t.first_rounds)
    for place in range(size):
        each, i = table[place], np.uint64(start + place)
        # A range that some mean has passed is no limit to hope.
        bends &= t.strict > 0 or sign * (each.mean - best[i]) >= 0
        noise, passing, doubt, forgiven = each.noise * per_value + 1e-300, each.passing, 0.0, 0.0
        youth = youth_in_context
        if t.columns > 1:
            # What few values leave in doubt is the element as a whole, of which every context tells.
            youth += (youth_overall - youth_in_context) / (1 + (exposure[i] / (2 * few)) ** 2)
        if exposure[i]:
            # An element that began unluckily looks steadier than it would be, were it as good as the much played.
            doubted = few * (youth + (1 - youth) * max(t.played_noise / each.noisier, 1.0))
            lasting = each.lasting * (exposure[i] + doubted) / (exposure[i] + few * youth)
        else:
            # The longer the others have been tried, the less they are presumed to speak for this one.
            lasting = each.lasting * (1 + t.newcomer * seen)
        lasting += staleness * each.unchecked
        if awaited[i]:
            # Values that are awaited count as if they had come.
            left = noise / (noise + awaited[i] * (lasting + passing))
            lasting, passing = left * lasting, left * passing
        if each.recovery or each.wild:
            doubt = math.sqrt(each.wild_variance)
            # Jams leave the mean in doubt, but give no hope of one that is better than without them.
            forgiven = retries * (each.recovery / (1 + awaited[i]) + min(max(sign * each.wild, 0.0), doubt))
        means[place], bonuses[place] = each.mean - sign * forgiven, doubt * (sign * each.wild < 0)
        # Where a jump is in doubt, one value may change everything.
        lastings[place], others[place], youths[place], news[place] = lasting, passing + noise, youth, each.jumps > 0
    # This loop is apart and free of branches, so that it is vectorised.
    limits, late_hope, early_hope, late_draw = best[start:], scale * t.late_hope, scale * t.hope, scale * t.draw
    for place in range(size):
        lasting, other, youth = lastings[place], others[place], youths[place]
        hope, draw = late_hope + youth * (early_hope - late_hope), max((1 - youth) * late_draw, _HAIR)
        share = lasting / (lasting + other)
        news[place] += share
        bonuses[place] = hope * (bonuses[place] + math.sqrt(lasting * gittins(to_come * share)))
        spreads[place] = draw * math.sqrt(lasting + 1e-12 * other)
        rooms[place] = sign * (means[place] - limits[place]) if bends else math.inf


@in_place
def guess(index: Floats, sign: float, seed: int, start: int, guesses: Floats) -> None:
    """Fill in the rows of `guesses` from `start` on: means, bonuses and draws, bent off towards a range's end."""
    means, bonuses, spreads, rooms = index[MEANS], index[BONUSES], index[SPREADS], index[ROOMS]
    for number in range(len(guesses)):
        row, state = guesses[number, start : start + len(means)], np.uint64(seed + number * guesses.shape[1] + start)
        for i in range(len(row)):
            bits = _mixed((state + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15))
            # The lower bits part elements that drew the same quantile.
            row[i] = _NORMALS[bits >> np.uint64(64 - _QUANTILE_BITS)] + np.int64(bits & np.uint64(0xFFFF)) * 2.0**-27
        for i in range(len(row)):
            gain, room = bonuses[i] + spreads[i] * row[i], rooms[i]
            bent = room * gain / math.sqrt(room * room + gain * gain) if room > 0 else room
            row[i] = means[i] - sign * ((1 - _KEPT_EXCESS) * bent + _KEPT_EXCESS * gain if room < math.inf else gain)


@in_place
def widest(
    table: Records,
    covariance: Floats,
    candidates: Indices,
    awaited: Floats,
    volumes: Floats,
    jump_chance: float,
    gains: Floats,
    probe: Indices,
) -> None:
    """Fill the probe greedily with the candidates that are most in doubt, of those for which the least is awaited.

    With their `covariance`, the doubt is that of their sum. Without `volumes`, each counts once.
    """
    for place, i in enumerate(candidates):
        own = covariance[place, place] if len(covariance) else table[i].lasting + table[i].passing
        gains[place] = (own + table[i].jumps + jump_chance * table[i].unchecked) * (volumes[i] if len(volumes) else 1.0)
    for turn in range(len(probe)):
        best, least = 0, math.inf
        for place, i in enumerate(candidates):
            # The earlier of two wins, unless the other leads by more than a rounding error.
            leads = awaited[i] == least and gains[place] > gains[best] + 1e-8 * abs(gains[best])
            if gains[place] > -math.inf and (awaited[i] < least or leads):
                best, least = place, awaited[i]
        probe[turn], gains[best] = candidates[best], -math.inf
        for place in range(len(covariance)):
            both = volumes[probe[turn]] * volumes[candidates[place]] if len(volumes) else 1.0
            gains[place] += 2 * math.sqrt(both) * covariance[best, place]

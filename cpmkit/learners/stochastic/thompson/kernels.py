"""The per-round arithmetic of the index and the probes. Import late."""

import math
from statistics import NormalDist

import numpy as np

from cpmkit.beliefs.records import Records
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import in_place, inlined

# A guess that is bent off keeps this share of its excess, so that ties at a range's end are broken fairly.
_KEPT_EXCESS = 1e-6
# NumPy's normals would take a quarter of a round, so luck is looked up among evenly spaced quantiles.
_QUANTILE_BITS = 12
_NORMALS = np.array([NormalDist().inv_cdf((each + 0.5) / 2**_QUANTILE_BITS) for each in range(2**_QUANTILE_BITS)])


@inlined
def gittins(worth: float) -> float:
    """Return the square of a smooth stand-in for the Gittins index of a normal belief, in its standard deviations.

    `worth` is the rounds to come, times the share of the belief's variance that one observation would remove.
    """
    log = math.log(1 + worth / 8)
    return 2 * log - math.log(1 + log) + 0.16 * worth / (worth + 0.5)


@inlined
def _mixed(state: np.uint64) -> np.uint64:
    """Return the random bits of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@in_place
def hopeful(
    table: Records,
    awaited: Floats,
    exposure: Floats,
    best: Floats,
    terms: Records,
    now: float,
    seen: float,
    scale: float,
    seed: int,
    start: int,
    work: Floats,
    guesses: Floats,
) -> None:
    """Fill in each row of `guesses`, from `start` on: the means, moved towards better by their bonuses.

    `terms` is the one record that `Index` makes, and `seen` the number of values so far for each element.
    """
    t, means, bonuses, hairs, rooms, draws = terms[0], work[0], work[1], work[2], work[3], work[4]
    to_come = min(t.horizon - now if now <= t.horizon else t.first_rounds + t.as_many_again * now, t.memory)
    maturity, staleness = 1 - 1 / (1 + (seen / t.long_run) ** 2), t.movement / (now + t.first_rounds)
    sign, luck, usual_luck, bends = t.sign, maturity * t.luck, t.usual_luck, True
    for place in range(len(table)):
        each, i = table[place], start + place
        # A range that some mean has passed is no limit to hope.
        bends &= t.strict > 0 or sign * (each.mean - best[i]) >= 0
        noise, passing = each.noise / t.count + 1e-300, each.passing
        if exposure[i]:
            # An element that began unluckily looks steadier than it would be, were it as good as the much played.
            doubted = t.few * (1 + maturity * max(t.played_noise / each.noisier - 1, 0.0))
            lasting = each.lasting * (exposure[i] + doubted) / (exposure[i] + t.few * (1 - maturity))
        else:
            # The longer the others have been tried, the less they are presumed to speak for this one.
            lasting = each.lasting * (1 + t.newcomer * seen)
        lasting += staleness * each.unchecked
        if awaited[i]:
            # Values that are awaited count as if they had come.
            left = noise / (noise + awaited[i] * (lasting + passing))
            lasting, passing = left * lasting, left * passing
        square = lasting * gittins(to_come * lasting / (lasting + passing + noise))
        if passing:
            square += passing / 4 * gittins(min(to_come, t.drift_time) * passing / (passing + noise))
        bonus, forgiven = math.sqrt(square), 0.0
        if each.recovery or each.wild:
            doubt = math.sqrt(each.wild_variance)
            bonus += doubt * (sign * each.wild < 0)
            # Jams leave the mean in doubt, but give no hope of one that is better than without them.
            forgiven = t.retries * (each.recovery / (1 + awaited[i]) + min(max(sign * each.wild, 0.0), doubt))
        means[place], bonuses[place] = each.mean - sign * forgiven, scale * t.hope * bonus
        hairs[place], rooms[place] = 2.0**-23 * math.sqrt(lasting + 1e-12 * noise), sign * (means[place] - best[i])
    # These loops are apart and free of branches, so that they are vectorised.
    for number in range(len(guesses)):
        guess, state = guesses[number, start:], np.uint64(seed + number * len(table))
        for i in range(len(table)):
            bits = _mixed((state + np.uint64(i)) * np.uint64(0x9E3779B97F4A7C15))
            # The lower bits part elements that drew the same quantile.
            draws[i] = _NORMALS[bits >> np.uint64(64 - _QUANTILE_BITS)] + np.int64(bits & np.uint64(0xFFFF)) * 2.0**-27
        for i in range(len(table)):
            # The power stands in for an exponential.
            factor, room = (1 + luck * (draws[i] + usual_luck) / 16) ** 16, rooms[i]
            hope = bonuses[i] * factor + hairs[i] * (draws[i] + 4)
            bent = room * hope / math.sqrt(room * room + hope * hope) if room > 0 else room
            guess[i] = means[i] - sign * ((1 - _KEPT_EXCESS) * bent + _KEPT_EXCESS * hope if bends else hope)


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

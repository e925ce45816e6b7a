"""The per-round arithmetic of the index. Import late."""

import math
from statistics import NormalDist

import numpy as np

from cpmkit.beliefs.records import Records
from cpmkit.core.arrays import Floats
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
    table: Records, awaited: Floats, best: Floats, terms: tuple[float, ...], seed: int, start: int, guesses: Floats
) -> None:
    """Fill in each row of `guesses`, from `start` on: the means, moved towards better by their bonuses."""
    sign, strict, lasting_share, to_come, passing_share, passing_time, count, luck, seldom, staleness, retries = terms
    bends, state = True, np.uint64(seed)
    for i in range(0 if strict else len(table)):
        # A range that some mean has passed is no limit to hope.
        bends = bends and sign * (table[i].mean - best[start + i]) >= 0
    for place, each in enumerate(table):
        i, noise = start + place, each.noise / count + 1e-300
        lasting, passing = each.lasting + staleness * each.unchecked, each.passing
        # Values that are awaited count as if they had come.
        left = noise / (noise + awaited[i] * (lasting + passing)) if awaited[i] else 1.0
        lasting, passing = left * lasting, left * passing
        square = lasting_share**2 * lasting * gittins(to_come * lasting / (lasting + passing + noise))
        if passing:
            square += passing_share**2 * passing * gittins(passing_time * passing / (passing + noise))
        bonus, doubt = math.sqrt(square), math.sqrt(each.wild_variance)
        if sign * each.wild < 0:
            bonus += lasting_share * doubt
        # Jams leave the mean in doubt, but give no hope of one that is better than without them.
        forgiven = retries * (each.recovery / (1 + awaited[i]) + min(max(sign * each.wild, 0.0), doubt))
        mean, hair = each.mean - sign * forgiven, 2.0**-44 * math.sqrt(lasting + 1e-12 * noise)
        room = sign * (mean - best[i])
        for guess in guesses:
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = _mixed(state)
            hope = bonus * math.exp(luck * (_NORMALS[bits >> np.uint64(64 - _QUANTILE_BITS)] - seldom))
            # The lower bits part elements that drew the same quantile.
            hope += np.int64(bits & np.uint64(0xFFFFFF)) * hair
            if bends:
                bent = room * hope / math.sqrt(room * room + hope * hope) if room > 0 else room
                hope = (1 - _KEPT_EXCESS) * bent + _KEPT_EXCESS * hope
            guess[i] = mean - sign * hope

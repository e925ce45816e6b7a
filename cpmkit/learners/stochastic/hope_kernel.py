"""The per-round arithmetic of hopeful exploring. Import late."""

import math
from statistics import NormalDist

import numpy as np

from cpmkit.beliefs.tables import COUNT, GREATEST, LEAST, LUCKLESS, MEAN, NOISE, SD, USUAL_NOISE
from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import compiled

# Noise beyond this many times the usual is taken to come from rare jumps, which may all go one way.
_ORDINARY = 4.0
# A guess that is cut off keeps this share of its excess, so that ties at the cut are broken fairly.
_KEPT_EXCESS = 1e-6
# The rows of the cache: what a bonus was computed from, and the results.
_FOR_SD, _FOR_NOISE, _FOR_AWAITED, _SD, _BONUS = range(5)
# NumPy's normals would take a quarter of a round, so luck is looked up among evenly spaced quantiles.
_QUANTILE_BITS = 12
_NORMALS = np.array([NormalDist().inv_cdf((each + 0.5) / 2**_QUANTILE_BITS) for each in range(2**_QUANTILE_BITS)])


@compiled
def gittins(worth: float) -> float:
    """Return a smooth stand-in for the Gittins index of a normal belief, in standard deviations above its mean.

    `worth` is the rounds to come, times the share of the belief's variance that one observation would remove.
    """
    log = math.log1p(worth / 8)
    return math.sqrt(2 * log - math.log1p(log) + 0.16 * worth / (worth + 0.5))


@compiled
def _reckon(
    table: Floats, tally: Floats, i: int, awaited: float, sign: float, to_come: float, least_noise: float
) -> tuple[float, float]:
    """Return how uncertain an element is, and how far above its mean that makes it worth playing."""
    usual = table[USUAL_NOISE, i] + 1e-300
    # An element that began unluckily may look steadier than it is.
    noise = max(table[NOISE, i], least_noise * usual)
    if table[LUCKLESS, i]:
        # A value that is forgiven must not also count as a reason to doubt.
        noise = least_noise * usual
    sd = table[SD, i] * math.sqrt(noise / (table[NOISE, i] + 1e-300))
    sd /= math.sqrt(1 + awaited * sd**2 / noise)
    bonus = sd * gittins(to_come * sd**2 / (sd**2 + noise))
    if noise <= _ORDINARY * usual or not tally[COUNT, i]:
        return sd, bonus
    # Jams leave the mean uncertain, but give no hope of one that is better than any value seen.
    share = math.sqrt(_ORDINARY * usual / noise)
    room = max(sign * (table[MEAN, i] - tally[LEAST if sign > 0 else GREATEST, i]), 1e-300)
    return share * sd, share * bonus - room * math.expm1((share - 1) * bonus / room)


@compiled
def _mixed(state: np.uint64) -> np.uint64:
    """Return the random bits of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@compiled
def hopeful(
    table: Floats,
    tally: Floats,
    summed: Floats,
    awaited: Floats,
    best: Floats,
    cache: Floats,
    outlook: Floats,
    seed: int,
    reach: float,
    guesses: Floats,
) -> None:
    """Fill `guesses` with the means, again and again, each moved towards better by a share of its bonus, times `reach`.

    `outlook` holds the fields of an `Outlook`.
    """
    sign, strict, to_come, steady, lucky, threshold, newcomer, jitter, curiosity, least_noise, mercy = outlook
    beyond, tried = 0, 0
    for i in range(len(best)):
        beyond += sign * (table[MEAN, i] - best[i]) < 0
        tried += tally[COUNT, i] + summed[i] > 0
    for i in range(len(best)):
        basis = table[SD, i], table[NOISE, i], awaited[i]
        if basis != (cache[_FOR_SD, i], cache[_FOR_NOISE, i], cache[_FOR_AWAITED, i]):
            cache[_FOR_SD, i], cache[_FOR_NOISE, i], cache[_FOR_AWAITED, i] = basis
            cache[_SD, i], cache[_BONUS, i] = _reckon(table, tally, i, awaited[i], sign, to_come, least_noise)
    # A range that some mean has passed is no limit to hope.
    cut = (1 - _KEPT_EXCESS) * (strict > 0 or not beyond)
    # The fewer elements are still untried, the less it costs to try them all: a newcomer soon gets its turn.
    untried = max(steady, newcomer * (tried / len(best)) ** 8)
    state, means, luckless, sds, bonuses = np.uint64(seed), table[MEAN], table[LUCKLESS], cache[_SD], cache[_BONUS]
    counts = tally[COUNT]
    for start in range(0, len(guesses), len(best)):
        guess = guesses[start : start + len(best)]
        state += np.uint64(0x9E3779B97F4A7C15)
        curious = tried > 0 and np.int64(_mixed(state) >> np.uint64(11)) * 2.0**-53 * tried < curiosity * reach
        for i in range(len(guess)):
            state += np.uint64(0x9E3779B97F4A7C15)
            bits = _mixed(state)
            # The lower bits part elements that drew the same quantile.
            guess[i] = (
                _NORMALS[bits >> np.uint64(64 - _QUANTILE_BITS)] + np.int64(bits & np.uint64(0xFFFFFF)) * 2.0**-35
            )
        # This loop is kept apart from the drawing, so that it is vectorised.
        for i in range(len(guess)):
            luck, new = guess[i], counts[i] + summed[i] <= 0
            share = (untried if new else steady) + lucky * max(luck - threshold, 0.0)
            hoped = means[i] + mercy * luckless[i] - sign * reach * (bonuses[i] * share + jitter * sds[i] * luck)
            hoped -= (curious & new) * sign * max(sign * (means[i] - best[i]), 0.0)
            guess[i] = hoped + cut * sign * max(sign * (best[i] - hoped), 0.0)

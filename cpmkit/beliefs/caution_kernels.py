"""The arithmetic of the cautious bounds, which a `Baseline` needs in every round. Import late.

Values that are rare may not have come yet. If a mean lay x nearer to the end of its range than it seems, they would
add to the variance in proportion to x. Each bound is the x that is just within reach under its own variance, which for
yes-or-no outcomes is Wilson's bound, and for a sum of many means has the form of Bernstein's.
"""

import math

from cpmkit.beliefs.records import Records
from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import in_place, inlined

# The rows of a table of losses: each one's estimate, the worst bias and the variance of that, the weight in it of one
# outcome and of one round, and the ends of its range.
MEAN, BIAS, VARIANCE, WEIGHT, ROUND_WEIGHT, LEAST, MOST = range(7)
# `moving` has the variances of the shock, an element's drift and the level's; the times of those two; how many values
# one spell can hold; and the rounds so far.
# The usual noise counts for this many values of an element's own.
_POOLED = 2.0


@in_place
def averages(table: Floats, tally: Records, width: Floats, sign: float, noise: float) -> None:
    """Fill a table from the elements' own values. One that has none may lie anywhere in its range."""
    for i, own in enumerate(tally):
        if own.count > 1e-9:
            squares = own.squares + _POOLED * noise * width[i] ** 2
            table[MEAN, i], table[BIAS, i] = sign * own.average, 0.0
            table[VARIANCE, i] = squares / (max(own.reports - 1, 0.0) + _POOLED) / own.count
            table[WEIGHT, i], table[ROUND_WEIGHT, i] = 1 / own.count, 1 / own.reports


@inlined
def _jump(table: Floats, i: int, up: bool) -> tuple[float, float]:
    """Return the room on one side of an estimate, and how fast its variance grows as the truth moves that way."""
    room = table[MOST, i] - table[MEAN, i] if up else table[MEAN, i] - table[LEAST, i]
    return room, max(table[WEIGHT, i] * room - table[VARIANCE, i] / room, 0.0) if room > 0 else 0.0


@inlined
def _moved(table: Floats, i: int, width: Floats, moving: Floats) -> tuple[float, float]:
    """Return the variance that an element's own drift leaves in its estimate, and that from what all share."""
    shock, own, level, time, level_time = moving[0], moving[1], moving[2], moving[3], moving[4]
    weight, square = table[ROUND_WEIGHT, i], width[i] ** 2
    # Its values lie somewhere between side by side and spread over all rounds. The table has counted them as unrelated.
    related = 2 * math.sqrt(weight * min(weight, 1 / moving[6]))
    own, level = (
        own * max(min(time * related, 1.0) - weight, 0.0),
        level * max(min(level_time * related, 1.0) - weight, 0.0),
    )
    return square * own, square * (shock * weight + level)


@inlined
def _radius(table: Floats, i: int, up: bool, variance: float, z: float) -> float:
    room, jump = _jump(table, i, up)
    lean, shrink = z * z * jump / 2, 1 + z * z * table[WEIGHT, i]
    wilson = (lean + math.sqrt(lean * lean + z * z * variance * shrink)) / shrink
    radius = table[BIAS, i] + max(wilson, z * math.sqrt(variance))
    # A range that the estimate itself has passed is no bound.
    return float(min(radius, room) if room >= 0 else radius)


@in_place
def ends(table: Floats, width: Floats, moving: Floats, z: float, into: Floats) -> None:
    """Fill two rows with what each loss is at least and at most."""
    for i in range(len(width)):
        own, shared = _moved(table, i, width, moving)
        variance = table[VARIANCE, i] + own + shared
        into[0, i] = table[MEAN, i] - _radius(table, i, False, variance, z)
        into[1, i] = table[MEAN, i] + _radius(table, i, True, variance, z)


@in_place
def most(
    table: Floats, width: Floats, moving: Floats, z: float, function: Floats, bias: float, variance: float
) -> float:
    """Return what `function @ losses` is at most. Below zero, its `bias` and `variance` are the table's to give."""
    apart = variance < 0
    if apart:
        bias = variance = 0.0
    mean = one_by_one = jump = more = less = squares = 0.0
    for i, amount in enumerate(function):
        if amount:
            size, (own, shared) = abs(amount), _moved(table, i, width, moving)
            room, own_jump = _jump(table, i, amount > 0)
            # Under sums, an element's variance says little of that of the totals that it was in.
            mean, jump = (
                mean + amount * table[MEAN, i],
                max(jump, size * (own_jump if apart else table[WEIGHT, i] * room)),
            )
            one_by_one += size * _radius(table, i, amount > 0, table[VARIANCE, i] + own + shared, z)
            bias += apart * size * table[BIAS, i]
            variance += size * size * (apart * table[VARIANCE, i] + own)
            more, less = more + max(amount, 0.0) * math.sqrt(shared), less + min(amount, 0.0) * math.sqrt(shared)
            squares += size * size * shared
    # The elements on either side may have met the same spells, but only so many values fit into one.
    variance += min(more * more + less * less, moving[5] * squares)
    lean = z * z * jump / 2
    return mean + min(bias + lean + math.sqrt(lean * lean + z * z * variance), one_by_one)

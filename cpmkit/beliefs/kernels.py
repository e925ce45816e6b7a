"""The per-element arithmetic of a belief. Import late."""

import math

import numpy as np

from cpmkit.beliefs.tables import (
    AVERAGE,
    BAD_LUCK,
    CONTRADICTION,
    COUNT,
    GREATEST,
    LEAST,
    LUCKLESS,
    MEAN,
    NOISE,
    PRIOR_MEAN,
    PRIOR_VARIANCE,
    REPORTS,
    SD,
    SHARED_VARIANCE,
    SQUARES,
    USUAL_NOISE,
    WIDENED,
)
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled

# A wild element strays this many times as far as the median one. Normal noise does so once in ten million.
_WILD = 8.0
_MANY = 24
# An element counts in full towards what others share until it is this many times as noisy as usual.
_ORDINARY = 4.0


@compiled
def _add(tally: Floats, element: int, value: float, weight: float, count: float) -> None:
    before = tally[COUNT, element]
    if weight == 0.0:
        return
    if weight < 0.0 and before + weight * count <= 1e-9 * before:
        tally[:, element] = 0.0
        return
    share = weight * count / (before + weight * count)
    step = value - tally[AVERAGE, element]
    tally[COUNT, element] += weight * count
    tally[REPORTS, element] += weight
    tally[AVERAGE, element] += share * step
    tally[SQUARES, element] = max(tally[SQUARES, element] + before * share * step * step, 0.0)
    tally[LEAST, element] = min(tally[LEAST, element], value) if before else value
    tally[GREATEST, element] = max(tally[GREATEST, element], value) if before else value


@compiled
def add(tally: Floats, elements: Indices, values: Floats, weight: float) -> None:
    """Add one outcome of each of these elements."""
    for row, element in enumerate(elements):
        _add(tally, element, values[row], weight, 1.0)


@compiled
def add_weighted(tally: Floats, elements: Indices, values: Floats, weights: Floats, counts: Floats) -> None:
    """Add values that each have a weight of their own, and average `counts` outcomes."""
    for row, element in enumerate(elements):
        _add(tally, element, values[row], weights[row], counts[row])


@compiled
def _shrunk(
    values: tuple[float, float, float, float], table: Floats, i: int, lumpiness: float, flexible: bool, known: bool
) -> tuple[float, float, float, float]:
    """Return an element's mean, standard deviation, noise and widened prior variance, given its tally's first rows."""
    count, reports, average, squares = values
    usual = max(table[USUAL_NOISE, i], 1e-300)
    mean, variance, noise, kept = table[PRIOR_MEAN, i], table[PRIOR_VARIANCE, i], usual, 1.0
    if count > 1e-12:
        away = average - mean
        if flexible and variance > 0.0:
            own = max((squares + 2 * usual) / (max(reports - 1, 0.0) + 2), usual)
            error = usual / count if known else (own + usual * lumpiness / reports) / count
            variance = max(variance, (away / CONTRADICTION) ** 2 - error - table[SHARED_VARIANCE, i])
        kept = usual / (usual + count * variance)
        mean = average - kept * away if variance > 0.0 else mean
        if not known:
            # The usual noise counts as this many values of the element's own: fewer show little of a lumpy one.
            pooled = max(2.0, lumpiness / 4)
            excess = squares + count * kept * away**2 - reports * usual
            # A calm spell is weaker evidence than a jump.
            noise += excess / (reports + (pooled if excess > 0.0 else 8 * pooled))
    return mean, math.sqrt(kept * variance * (noise / usual)), noise, variance


@compiled
def shrink(tally: Floats, table: Floats, elements: Indices, lumpiness: float, flexible: bool, known: bool) -> None:
    """Fill in the posterior of these elements, from their own values and the table's prior and usual noise.

    The model is normal and inverse gamma: an element that is noisier than usual also strays further from its prior.
    So its noise widens its interval, but does not discount its values, and a rare jam counts towards its mean.

    Args:
        tally: The values.
        table: Has the priors, and takes the results.
        elements: Those to compute.
        lumpiness: The square of a typical element's widest jump, over the usual noise. Rare clicks have much.
        flexible: Whether a prior that the data contradict gives way.
        known: Whether the usual noise is each element's noise.
    """
    for i in elements:
        values = tally[COUNT, i], tally[REPORTS, i], tally[AVERAGE, i], tally[SQUARES, i]
        found = _shrunk(values, table, i, lumpiness, flexible, known)
        table[MEAN, i], table[SD, i], table[NOISE, i], table[WIDENED, i] = found


@compiled
def weigh(tally: Floats, table: Floats, offset: Floats, into: Floats) -> None:
    """Fill in what a `Fit` keeps of each element's own values, from a table that `shrink` has filled."""
    for i in range(len(offset)):
        count, usual, noisier = tally[COUNT, i], table[USUAL_NOISE, i], table[NOISE, i] / table[USUAL_NOISE, i]
        residual, widened, away = table[PRIOR_VARIANCE, i], table[WIDENED, i], tally[AVERAGE, i] - offset[i]
        kept = usual / (usual + count * widened)
        # An outlier, or an element with wild values, says little of what the others share.
        trust = (residual * count + usual) / (widened * count + usual) / max(noisier / _ORDINARY, 1) * (residual > 0)
        own, weight = math.sqrt(kept * widened * noisier), trust * count / (residual * count + usual)
        into[:, i] = kept, own, trust, weight, away, offset[i] + (1 - kept) * away


@compiled
def follow(tally: Floats, table: Floats, elements: Indices, worst: Floats, settings: Floats) -> None:
    """Do as `shrink`, and fill in what each mean owes to one piece of bad luck.

    `worst` is each range's bad end. The settings are the sign of a worse outcome, and `shrink`'s last three arguments.
    """
    sign, lumpiness, flexible, known = settings[0], settings[1], settings[2] > 0, settings[3] > 0
    shrink(tally, table, elements, lumpiness, flexible, known)
    for i in elements:
        count, value, usual = tally[COUNT, i], tally[GREATEST if sign > 0 else LEAST, i], table[USUAL_NOISE, i]
        table[LUCKLESS, i] = 0.0
        # A value at the very end of its range is a failure, say, and no surprise. An average is no single event.
        if count < 1 or value == worst[i] or count != tally[REPORTS, i] or not flexible:
            continue
        others = (count * tally[AVERAGE, i] - value) / max(count - 1, 1e-9)
        squares = tally[SQUARES, i] - (value - others) * (value - tally[AVERAGE, i]) * (count > 1)
        if squares < -1e-6 * tally[SQUARES, i] or (count > 1 and (value - others) ** 2 < BAD_LUCK**2 * usual):
            continue
        mean, sd, noise, _ = _shrunk(
            (count - 1, count - 1, others, max(squares, 0.0)), table, i, lumpiness, True, known
        )
        allowed = BAD_LUCK * math.sqrt(noise + sd**2)
        # Where the other values are wild too, such luck is the rule.
        if sign * (value - mean) > allowed and noise < BAD_LUCK**2 * usual:
            table[LUCKLESS, i] = mean + sign * allowed * sd**2 / (noise + sd**2) - table[MEAN, i]


@compiled
def take(tally: Floats, table: Floats, settings: Floats, limits: Floats, elements: Indices, values: Floats) -> bool:
    """Do as `add` and `follow`, and return True; or return False, if a value is no number or not allowed.

    The rows of `limits` are the least value allowed, the greatest, and `follow`'s `worst`.
    """
    for row, element in enumerate(elements):
        if not limits[0, element] <= values[row] <= limits[1, element]:
            return False
    add(tally, elements, values, 1.0)
    follow(tally, table, elements, limits[2], settings)
    return True


@compiled
def _middle(values: Floats) -> float:
    """Return the lower median of the values above zero, or zero."""
    positive = values[values > 0.0]
    return float(np.sort(positive)[(len(positive) - 1) // 2]) if len(positive) else 0.0


@compiled
def summarise(tally: Floats, offset: Floats, span: Floats) -> tuple[float, float, float, float, float, float]:
    """Describe single values, measured in spans from the offsets, without the elements that have had a wild one.

    Returns:
        The number of elements; the mean of their averages; the variance of one value about that; the squares within
        elements, and their degrees of freedom; and the square of a typical element's widest jump.
    """
    size = 0
    average, far, own, jump = np.empty(len(span)), np.empty(len(span)), np.empty(len(span)), np.empty(len(span))
    place = np.empty(len(span), dtype=np.int64)
    for i in range(len(span)):
        if tally[COUNT, i] > 1e-12 and span[i] > 0.0:
            place[size], average[size] = i, (tally[AVERAGE, i] - offset[i]) / span[i]
            jump[size] = (tally[GREATEST, i] - tally[LEAST, i]) / span[i]
            own[size] = math.sqrt(tally[SQUARES, i] / max(tally[REPORTS, i] - 1, 1.0)) / span[i]
            size += 1
    if not size:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    median = np.sort(average[:size])[(size - 1) // 2]
    for row in range(size):
        i = place[row]
        ends = (tally[GREATEST, i] - offset[i]) / span[i] - median, median - (tally[LEAST, i] - offset[i]) / span[i]
        far[row] = max(ends[0], ends[1])
    # A few single values may agree by chance. Many that vary without any wild one show the scale for sure.
    shown = math.inf
    for row in range(size):
        reports = tally[REPORTS, place[row]]
        if reports >= _MANY and jump[row] < 0.8 * math.sqrt(reports) * own[row]:
            shown = min(shown, own[row])
    farthest = _WILD * max(_middle(far[:size]), shown if shown < math.inf else 0.0)
    noisiest = _WILD * _middle(own[:size])
    tame = total = between = within = freedom = averaged = 0.0
    for row in range(size):
        i = place[row]
        if own[row] > noisiest:
            continue
        # An element that lies far off, but steadily, still shows the noise.
        if far[row] <= farthest or jump[row] <= farthest:
            within += tally[SQUARES, i] / span[i] ** 2
            freedom += max(tally[REPORTS, i] - 1, 0.0)
        if far[row] <= farthest:
            tame += 1
            total += average[row] - median
            between += (average[row] - median) ** 2
            averaged += 1 / max(tally[COUNT, i], 1.0)
    tame = max(tame, 1.0)
    variance = max(between - total**2 / tame, 0.0) / max(tame - 1, 1.0)
    if freedom:
        variance += within / max(freedom, 1.0) * (1 - averaged / tame)
    return tame, median + total / tame, variance, within, freedom, min(_middle(jump[:size]), 2 * farthest) ** 2


@compiled
def quadratic_forms(values: Floats, columns: Indices, starts: Indices, matrix: Floats) -> Floats:
    """Return z'Mz for each compressed row z. SciPy would build the dense product first."""
    result = np.zeros(len(starts) - 1)
    for row in range(len(result)):
        for one in range(starts[row], starts[row + 1]):
            for other in range(starts[row], starts[row + 1]):
                result[row] += values[one] * values[other] * matrix[columns[one], columns[other]]
    return result


@compiled
def cautious(tally: Floats, noise: Floats, middle: Floats, half: Floats, doubt: float) -> Floats:
    """Return each element's average, pulled to the middle of its range, with its worst bias and its variance."""
    table = np.empty((3, len(noise)))
    stretch = 1 + doubt / max(np.maximum(tally[REPORTS] - 1, 0.0).sum(), 0.5)
    for i in range(len(noise)):
        variance, count = stretch * noise[i] + 1e-300, tally[COUNT, i]
        kept = variance / (variance + count * half[i] ** 2)
        table[0, i] = kept * middle[i] + (1 - kept) * tally[AVERAGE, i]
        table[1, i], table[2, i] = kept * half[i], kept * (1 - kept) * half[i] ** 2
    return table

"""The per-round arithmetic of responses. Import late."""

import math
from typing import Any, TypeAlias

import numpy as np

from cpmkit.beliefs.tables import BAD_LUCK, MEAN, NOISE, SD, USUAL_NOISE
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled

# Coefficients, elements and starts, as `View.compressed` gives them.
Compressed: TypeAlias = tuple[Floats, Indices, Indices]
# The `fields` of the classes of these names.
Products: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats]
Current: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats]

# Up to this many columns, a loop is quicker than a call to BLAS.
_NARROW = 16


@compiled
def _in_units(vector: Floats, units: Floats) -> tuple[Any, bool]:
    """Return the vector in single precision, and whether it is wide and mostly filled. Categories leave it sparse."""
    scaled, filled = np.empty(len(vector), dtype=np.float32), 0
    for j in range(len(vector)):
        # Single precision would overflow on a number that is absurdly far from all before it.
        scaled[j] = min(max(vector[j] * units[j], -1e12), 1e12)
        filled += vector[j] != 0.0
    return scaled, len(vector) > _NARROW and 2 * filled > len(vector)


@compiled
def _gather(rows: Any, scaled: Any, dense: bool, into: Any) -> None:
    """Fill `into` with the sum of the rows, weighted by the vector."""
    if dense:
        np.dot(scaled, rows, into)
        return
    into[:] = 0.0
    for j in range(len(scaled)):
        weight = scaled[j]
        if weight != 0.0:
            for k in range(len(into)):
                into[k] += weight * rows[j, k]


@compiled
def marginals(table: Floats, current: Current, vector: Floats, excess: Floats) -> None:
    """Turn a table of marginals that ignore contexts into those in this one, given a block for each element."""
    means, roots, units, kept, (size, _, share) = current
    loads, (scaled, dense) = np.empty(len(vector), dtype=np.float32), _in_units(vector, units)
    for i in range(len(means)):
        _gather(roots[i], scaled, dense, loads)
        mean, variance = excess[i] * table[SD, i] ** 2 / (table[NOISE, i] + 1e-300), 0.0
        for j in range(len(vector)):
            mean += means[i, j] * vector[j]
            variance += loads[j] * loads[j]
        table[NOISE, i] *= kept[i]
        table[USUAL_NOISE, i] *= share
        table[MEAN, i] = mean
        table[SD, i] = size * math.sqrt(variance * table[NOISE, i] / (table[USUAL_NOISE, i] + 1e-300))


@compiled
def add(
    products: Products, rows: Compressed, vector: Floats, values: Floats, precision: Floats, weights: Floats
) -> None:
    """Add rows that were all seen in one context."""
    gram, pulls, squares, counts, centre, _ = products
    coefficients, elements, starts = rows
    width, members = len(vector), len(centre) // len(gram)
    for row in range(len(values)):
        if precision[row] == 0.0:
            continue
        # Indices are unsigned, since a test for counting from the end would keep the loops from being vectorised.
        block, value = np.uint64(elements[starts[row]] // members), values[row]
        for at in range(starts[row], starts[row + 1]):
            value -= coefficients[at] * centre[elements[at]]
        squares[block] += precision[row] * value * value
        counts[block] += weights[row]
        for at in range(starts[row], starts[row + 1]):
            down, load = np.uint64(elements[at] % members * width), precision[row] * coefficients[at]
            for other in range(starts[row], starts[row + 1]):
                across = np.uint64(elements[other] % members * width)
                for j in range(np.uint64(width)):
                    factor = load * coefficients[other] * vector[j]
                    if factor != 0.0:
                        for k in range(np.uint64(width)):
                            gram[block, down + j, across + k] += factor * vector[k]
            for j in range(np.uint64(width)):
                pulls[block, down + j] += load * vector[j] * value


@compiled
def follow(
    current: Current, rows: Compressed, vector: Floats, values: Floats, precision: Floats, luck: Floats
) -> Floats:
    """Take rows into each block's mean and root by Potter's update. A negative precision takes one back.

    Returns the values as they were taken in. Where `luck` is not zero, it is the row's noise as a standard deviation,
    with the sign of a worse outcome, and a value that is wilder than that allows is cut down.
    """
    (means, roots, units, _, (size, level, _)), (coefficients, elements, starts) = current, rows
    width, (scaled, dense), taken = len(vector), _in_units(vector, units), values.copy()
    members, work = means.shape[1] // width, np.empty((3, means.shape[1]), dtype=np.float32)
    loads, part, gains = work[0], work[1], work[2]
    for row in range(len(values)):
        if precision[row] == 0.0:
            continue
        block, surprise, weight = elements[starts[row]] // members, values[row], precision[row] / level * size**2
        mean, root = means[block].reshape(members, width), roots[block]
        loads[:] = 0.0
        for at in range(starts[row], starts[row + 1]):
            member = elements[at] % members
            _gather(root[member * width : (member + 1) * width], scaled, dense, part)
            for k in range(len(loads)):
                loads[k] += coefficients[at] * part[k]
            for j in range(width):
                surprise -= coefficients[at] * mean[member, j] * vector[j]
        growth = 1.0 + weight * (loads @ loads)
        if growth <= 1e-3:
            # Only rounding or a value from before the last fit can lead here, and the next fit is exact.
            continue
        allowed = BAD_LUCK * luck[row] * math.sqrt(growth)
        if luck[row] != 0.0 and surprise / allowed > 1.0:
            taken[row], surprise = taken[row] - surprise + allowed, allowed
        np.dot(root, loads, gains)
        step, shrinking = weight * surprise / growth, weight / (growth + math.sqrt(growth))
        for member in range(members):
            for j in range(width):
                mean[member, j] += gains[member * width + j] * units[j] * step
        for j in range(len(gains)):
            factor = np.float32(gains[j] * shrinking)
            for k in range(len(loads)):
                root[j, k] -= factor * loads[k]
    return taken


@compiled
def take_singles(
    products: Products,
    current: Current,
    assumed: tuple[Floats, Floats, float],
    noise: Floats,
    elements: Indices,
    vector: Floats,
    values: Floats,
    weight: float,
) -> None:
    """Do as `follow` and then `add` for one outcome of each element, and note what is cut off as excess."""
    kept, excess, (inverse, worst, sign) = current[3], products[5], assumed
    count = len(elements)
    work = np.ones((4, count))
    ones, precision, luck, weights = work[0], work[1], work[2], work[3]
    for row, element in enumerate(elements):
        precision[row], weights[row] = weight * inverse[element], weight
        # A value at the very end of its range is a failure, say, and no surprise.
        luck[row] = sign * math.sqrt(noise[element] * kept[element]) * (values[row] != worst[element]) * (weight > 0)
    rows = ones, elements, np.arange(count + 1)
    taken = follow(current, rows, vector, values, precision, luck)
    for row, element in enumerate(elements):
        excess[element] += weight * (values[row] - taken[row])
    add(products, rows, vector, taken, precision, weights)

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


@compiled
def _gather(root: Floats, first: int, scaled: Floats, factor: float, into: Any) -> None:
    """Add the rows of `root` from `first` on, weighted by the vector. Categories leave most of it zero."""
    for j in range(len(scaled)):
        if scaled[j] != 0.0:
            weight, row = np.float32(factor * scaled[j]), root[first + j]
            for k in range(len(into)):
                into[k] += weight * row[k]


@compiled
def _in_units(vector: Floats, units: Floats) -> Floats:
    # Single precision would overflow on a number that is absurdly far from all before it.
    return np.minimum(np.maximum(vector * units, -1e12), 1e12).astype(np.float32)


@compiled
def marginals(blind: Floats, current: Current, vector: Floats, excess: Floats) -> Floats:
    """Return the table of marginals in a context, given a block for each element."""
    means, roots, units, kept, (size, _, share) = current
    table, loads, scaled = blind.copy(), np.empty(len(vector), dtype=np.float32), _in_units(vector, units)
    dense = len(vector) > 16 and 2 * np.count_nonzero(vector) > len(vector)
    for i in range(len(means)):
        if dense:
            np.dot(scaled, roots[i], loads)
        else:
            loads[:] = 0.0
            _gather(roots[i], 0, scaled, 1.0, loads)
        mean, variance = excess[i] * blind[SD, i] ** 2 / (blind[NOISE, i] + 1e-300), 0.0
        for j in range(len(vector)):
            mean += means[i, j] * vector[j]
            variance += loads[j] * loads[j]
        table[NOISE, i] *= kept[i]
        table[USUAL_NOISE, i] *= share
        table[MEAN, i] = mean
        table[SD, i] = size * math.sqrt(variance * table[NOISE, i] / (table[USUAL_NOISE, i] + 1e-300))
    return table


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
        block, value = elements[starts[row]] // members, values[row]
        for at in range(starts[row], starts[row + 1]):
            value -= coefficients[at] * centre[elements[at]]
        squares[block] += precision[row] * value * value
        counts[block] += weights[row]
        for at in range(starts[row], starts[row + 1]):
            for other in range(starts[row], starts[row + 1]):
                down, across = elements[at] % members * width, elements[other] % members * width
                load = precision[row] * coefficients[at] * coefficients[other]
                for j in range(width):
                    if vector[j] != 0.0:
                        line, factor = gram[block, down + j, across : across + width], load * vector[j]
                        for k in range(width):
                            line[k] += factor * vector[k]
            for j in range(width):
                pulls[block, elements[at] % members * width + j] += (
                    precision[row] * coefficients[at] * vector[j] * value
                )


@compiled
def follow(
    current: Current, rows: Compressed, vector: Floats, values: Floats, precision: Floats, luck: Floats
) -> Floats:
    """Take rows into each block's mean and root by Potter's update. A negative precision takes one back.

    Returns the values as they were taken in. Where `luck` is not zero, it is the row's noise as a standard deviation,
    with the sign of a worse outcome, and a value that is wilder than that allows is cut down.
    """
    (means, roots, units, _, (size, level, _)), (coefficients, elements, starts) = current, rows
    width, scaled, taken = len(vector), _in_units(vector, units), values.copy()
    members, loads = means.shape[1] // width, np.empty(means.shape[1], dtype=np.float32)
    for row in range(len(values)):
        if precision[row] == 0.0:
            continue
        block, surprise, weight = elements[starts[row]] // members, values[row], precision[row] / level * size**2
        mean, root = means[block], roots[block]
        loads[:] = 0.0
        for at in range(starts[row], starts[row + 1]):
            first = elements[at] % members * width
            _gather(root, first, scaled, coefficients[at], loads)
            for j in range(width):
                surprise -= coefficients[at] * mean[first + j] * vector[j]
        growth = 1.0 + weight * (loads @ loads)
        if growth <= 1e-3:
            # Only rounding or a value from before the last fit can lead here, and the next fit is exact.
            continue
        allowed = BAD_LUCK * luck[row] * math.sqrt(growth)
        if luck[row] != 0.0 and surprise / allowed > 1.0:
            taken[row], surprise = taken[row] - surprise + allowed, allowed
        gains, step, shrinking = root @ loads, weight * surprise / growth, weight / (growth + math.sqrt(growth))
        for j in range(len(mean)):
            mean[j] += gains[j] * units[j % width] * step
            line, factor = root[j], np.float32(gains[j] * shrinking)
            for k in range(len(line)):
                line[k] -= factor * loads[k]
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
    rows, precision = (np.ones(len(elements)), elements, np.arange(len(elements) + 1)), weight * inverse[elements]
    # A value at the very end of its range is a failure, say, and no surprise.
    luck = sign * np.sqrt(noise[elements] * kept[elements]) * (values != worst[elements]) * (weight > 0)
    taken = follow(current, rows, vector, values, precision, luck)
    for row, element in enumerate(elements):
        excess[element] += weight * (values[row] - taken[row])
    add(products, rows, vector, taken, precision, np.full(len(elements), weight))

"""The per-round arithmetic of responses. Import late."""

import math

import numpy as np

from cpmkit.beliefs.tables import MEAN, NOISE, SD, USUAL_NOISE
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import compiled


@compiled
def _gather(root: Floats, first: int, vector: Floats, factor: float, into: Floats) -> None:
    """Add the rows of `root` from `first` on, weighted by the vector. Categories leave most of it zero."""
    for j in range(len(vector)):
        if vector[j] != 0.0:
            weight, row = factor * vector[j], root[first + j]
            for k in range(len(into)):
                into[k] += weight * row[k]


@compiled
def marginals(blind: Floats, means: Floats, roots: Floats, vector: Floats, kept: Floats, level: float) -> Floats:
    """Return the table of marginals in a context, given a block for each element.

    `kept` is the share of each element's noise that contexts leave unexplained, and `level` that of the usual noise.
    """
    table, loads = blind.copy(), np.empty(len(vector))
    for i in range(len(means)):
        loads[:] = 0.0
        _gather(roots[i], 0, vector, 1.0, loads)
        mean = variance = 0.0
        for j in range(len(vector)):
            mean += means[i, j] * vector[j]
            variance += loads[j] * loads[j]
        table[NOISE, i] *= kept[i]
        table[USUAL_NOISE, i] *= level
        table[MEAN, i], table[SD, i] = mean, math.sqrt(variance * table[NOISE, i] / (table[USUAL_NOISE, i] + 1e-300))
    return table


@compiled
def add(
    products: tuple[Floats, Floats, Floats, Floats, Floats],
    rows: tuple[Floats, Indices, Indices],
    vector: Floats,
    values: Floats,
    precision: Floats,
    weights: Floats,
) -> None:
    """Add compressed rows, all seen in one context, to the fields of `Products`."""
    gram, pulls, squares, counts, centre = products
    coefficients, elements, starts = rows
    width, members = len(vector), len(centre) // len(gram)
    for row in range(len(values)):
        block, value = elements[starts[row]] // members, values[row]
        for at in range(starts[row], starts[row + 1]):
            value -= coefficients[at] * centre[elements[at]]
        squares[block] += precision[row] * value * value
        counts[block] += weights[row] * (precision[row] != 0.0)
        for at in range(starts[row], starts[row + 1]):
            for j in range(width):
                if vector[j] == 0.0:
                    continue
                place, load = elements[at] % members * width + j, precision[row] * coefficients[at] * vector[j]
                pulls[block, place] += load * value
                for other in range(starts[row], starts[row + 1]):
                    first = elements[other] % members * width
                    line, factor = gram[block, place, first : first + width], load * coefficients[other]
                    for k in range(width):
                        line[k] += factor * vector[k]


@compiled
def follow(
    means: Floats,
    roots: Floats,
    rows: tuple[Floats, Indices, Indices],
    vector: Floats,
    values: Floats,
    precision: Floats,
) -> None:
    """Take rows into each block's mean and root by Potter's update. A negative precision takes one back."""
    coefficients, elements, starts = rows
    width, size = len(vector), means.shape[1]
    members, loads = size // width, np.empty(size)
    for row in range(len(values)):
        block, surprise = elements[starts[row]] // members, values[row]
        mean, root = means[block], roots[block]
        loads[:] = 0.0
        for at in range(starts[row], starts[row + 1]):
            first = elements[at] % members * width
            _gather(root, first, vector, coefficients[at], loads)
            for j in range(width):
                surprise -= coefficients[at] * mean[first + j] * vector[j]
        growth = 1.0 + precision[row] * (loads @ loads)
        if growth <= 1e-3:
            # Only rounding or a value from before the last fit can lead here, and the next fit is exact.
            continue
        gains = root @ loads
        for j in range(size):
            mean[j] += gains[j] * precision[row] * surprise / growth
            line, factor = root[j], gains[j] * precision[row] / (growth + math.sqrt(growth))
            for k in range(size):
                line[k] -= factor * loads[k]

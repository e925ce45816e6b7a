"""Adds rows to the log, and rotates old ones into fewer."""

import math
from typing import Any

from cpmkit.beliefs.records import Records, RowArrays
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.compiled import in_place


@in_place
def record(
    log: RowArrays,
    size: int,
    tally: Records,
    exposure: Floats,
    width: Floats,
    coefficients: Floats,
    units: Indices,
    starts: Indices,
    values: Floats,
    counts: Floats,
    rounds: Floats,
    kind: float,
    context: Floats,
    now: float,
    fading: float,
) -> int:
    """Add rows to the log and the tally, and return the log's new size. One count or round serves for all rows."""
    for i in range(len(values)):
        count, when = counts[min(i, len(counts) - 1)], rounds[min(i, len(rounds) - 1)]
        weight = math.exp(-fading * max(now - when, 0.0)) if fading else 1.0
        place, variance, first = log.starts[size], 0.0, starts[i]
        for term in range(first, starts[i + 1]):
            log.units[place] = unit = units[term]
            for j in range(len(context)):
                log.loads[place, j] = coefficients[term] * context[j]
            if unit < len(width):
                variance += (coefficients[term] * width[unit]) ** 2
                exposure[unit] += weight * (count if starts[i + 1] == first + 1 else 1.0)
            place += 1
        if starts[i + 1] == first + 1 and coefficients[first] == 1 and weight > 0:
            own = tally[units[first]]
            share, step = weight * count / (own.count + weight * count), values[i] - own.average
            own.squares += own.count * share * step * step
            own.average += share * step
            own.count += weight * count
            own.reports += weight
        if variance > 0:
            row = log.rows[size]
            row.round, row.kind, row.count = when, kind, count
            row.value = row.steady = row.cleaned = values[i]
            row.precision = row.weight = count / variance
            size += 1
            log.starts[size] = place
    return size


@in_place
def triangulate(log: RowArrays, loads: Floats, order: Indices, ends: Indices, work: Floats, kept: Any) -> None:
    """Rotate each run of rows over the same units into as few as say the same, in place, and mark those as `kept`.

    `loads` are the log's, flattened.
    """
    size, first, new, pivots = log.loads.shape[1], 0, work[0], work[1]
    for end in ends:
        length, rank = (log.starts[order[first] + 1] - log.starts[order[first]]) * size, 0
        for i in order[first:end]:
            largest, root, own = 0.0, math.sqrt(log.rows[i].precision), loads[log.starts[i] * size :]
            for j in range(length):
                new[j] = root * own[j]
                largest = max(largest, abs(new[j]))
            value = root * log.rows[i].value
            for held in range(rank):
                other, pivot = order[first + held], int(pivots[held])
                if not new[pivot]:
                    continue
                theirs = loads[log.starts[other] * size :]
                radius = math.hypot(theirs[pivot], new[pivot])
                cosine, sine = theirs[pivot] / radius, new[pivot] / radius
                for j in range(length):
                    theirs[j], new[j] = cosine * theirs[j] + sine * new[j], cosine * new[j] - sine * theirs[j]
                old = log.rows[other].value
                log.rows[other].value, value = cosine * old + sine * value, cosine * value - sine * old
            pivot = 0
            for j in range(length if rank < length else 0):
                pivot = j if abs(new[j]) > abs(new[pivot]) else pivot
            if rank < length and abs(new[pivot]) > 1e-12 * largest:
                into = order[first + rank]
                for j in range(length):
                    loads[log.starts[into] * size + j] = new[j]
                log.rows[into].value, log.rows[into].precision, kept[into], pivots[rank] = value, 1.0, True, pivot
                rank += 1
        first = end

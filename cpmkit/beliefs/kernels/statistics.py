"""What a fit needs to know of a pass of the filter."""

import math

from cpmkit.beliefs.kernels.jumps import gather_parts
from cpmkit.beliefs.kernels.loads import (
    KEPT,
    PART_LOADS,
    PARTS,
    add_term,
    clear_loads,
    drift_left,
    factor_count,
    factor_of,
    is_apart,
)
from cpmkit.beliefs.records import Filter, RowArrays
from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import in_place


@in_place
def own_evidence(f: Filter, squares: Floats, freedom: Floats, sharing: Floats) -> None:
    """For each column, add up the squares of the own parts, how far the data determine them, and the units with any."""
    size, shared = len(f.columns), f.work[KEPT]
    for slot in range(1, f.settings[0].slots):
        unit = int(f.watches[slot].unit)
        if unit < 0 or not is_apart(f, unit):
            continue
        for j in range(size):
            shared[j] = 0.0
        for number in range(factor_count(f, unit)):
            which, load = factor_of(f, unit, number)
            start = f.factors[which].responses
            for j in range(size if start >= 0 else 1):
                shared[j] += load / f.spread[unit] * f.mean[start + j - 1 if j else which]
        for j in range(size):
            own = f.own_mean[slot, j] - shared[j]
            for other in range(size):
                own += f.own_covariance[slot, j, other] * shared[other] / f.columns[other].own
            determined = 1 - f.own_covariance[slot, j, j] / f.columns[j].own
            squares[j] += own * own
            freedom[j] += determined
            sharing[j] += determined > 1e-9


@in_place
def residuals(f: Filter, log: RowArrays, into: Floats) -> None:
    """Fill in each row's steady value, less the parts that stay."""
    for i in range(len(into)):
        into[i] = log.rows[i].steady
        for term in range(log.starts[i], log.starts[i + 1]):
            unit = log.units[term]
            found = add_term(f, unit, log.loads[term], math.inf)
            into[i] -= found[0] + found[1] - log.loads[term, 0] * f.offset[unit]
        clear_loads(f)


@in_place
def echoes(f: Filter, log: RowArrays, rates: Floats, memory: Floats, into: Floats) -> None:
    """Add up how far each innovation repeats the earlier ones of its parts: the score test for their moving.

    `rates` and `into` have a place for the shock, the elements, the level and the groups. `into` gets the sums, and
    below them their variances. `memory` has a row for each watch.
    """
    for i, row in enumerate(log.rows):
        gather_parts(f, log, i)
        for kind in range(4):
            into[2, kind] = 0.0
        for place in range(f.settings[0].parts):
            slot = f.marks[PARTS, place]
            pull, gap = f.work[PART_LOADS, place] * row.score / math.sqrt(row.noise), row.round - memory[slot, 1]
            kind = 1 if f.watches[slot].unit >= 0 else 2 if slot == 1 else 3
            memory[slot, 0], memory[slot, 1] = memory[slot, 0] * drift_left(rates[kind], max(gap, 0.0)), row.round
            into[2, kind] += pull * memory[slot, 0]
            memory[slot, 0] += pull
            if kind == 2:
                memory[0, 0] *= gap == 0
                into[2, 0] = pull * memory[0, 0]
                memory[0, 0] += pull
        for kind in range(4):
            into[0, kind] += into[2, kind]
            into[1, kind] += into[2, kind] ** 2

"""FPL's inner loops. On a few elements, one compiled call is quicker than two of NumPy's."""

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.compiled import in_place


@in_place
def add_terms(marks: Mask, term: Floats, total: Floats) -> None:
    """For each row x in turn, take from `term` its projection on x, and add what is left to `total`."""
    for row in marks:
        size, along = 0, 0.0
        for element in range(len(term)):
            size += row[element]
            along += row[element] * term[element]
        step = along / max(size, 1)
        for element in range(len(term)):
            term[element] -= step * row[element]
            total[element] += term[element]


@in_place
def perturb(losses: Floats, totals: Floats, scale: Floats, noise: Floats) -> None:
    """Fill in the totals plus the first row of noise at this scale."""
    for element in range(len(losses)):
        losses[element] = totals[element] + scale[element] * noise[0, element]


@in_place
def add_counted(totals: Floats, elements: Indices, losses: Floats, hits: Indices, cap: int) -> None:
    """Add to the totals each loss that is not zero, times the next of the hits, or the cap for a miss."""
    done = 0
    for place in range(len(elements)):
        if losses[place]:
            totals[elements[place]] += losses[place] * (hits[done] or cap)
            done += 1

"""The inner loop of matrix geometric resampling."""

from cpmkit.core.arrays import Floats, Mask
from cpmkit.core.compiled import compiled


@compiled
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

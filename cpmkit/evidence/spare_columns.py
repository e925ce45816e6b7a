"""What a column that nothing has read could mean for the rows that count. Its cells tell, whatever its language."""

import re
from collections.abc import Collection

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.evidence.records import MOST_CHANCE

VERDICT = "say which rows count"
COUNTS = "hold how many outcomes each value averages"
CHANCES = "hold each row's chance of being seen"
DATES = "hold the rows' dates"
# So many different cells tell text from numbers and dates.
SAMPLED = 200

_IDENTIFIER = re.compile(r"(?i:(?<![^\W_])(id|index|unnamed)(?![^\W_]))|[a-z]I[dD]$")


def meanings(heading: str, numbers: Floats, lacking: Collection[str]) -> list[str]:
    """Return what a column of numbers, with NaN for a gap, may do: be a `VERDICT`, or hold what the table lacks."""
    filled = numbers[~np.isnan(numbers)]
    if not len(filled) or (numbers == 1).all() or _IDENTIFIER.search(heading):
        return []
    if np.isin(filled, (0, 1)).all():
        return [VERDICT]
    whole, least, most = bool((filled % 1 == 0).all()), filled.min(), filled.max()
    if whole and len(filled) > 2 and (np.diff(numbers) == 1).all():  # It numbers the rows.
        return []
    if least > 1e9 and most < 3 * least:  # Seconds since 1970, or a fraction of them.
        return [DATES] if DATES in lacking else []
    # A chance may be given as a percentage, as its inverse or as its logarithm.
    fits = {COUNTS: whole and least > 0, CHANCES: least > 0 or most <= 0 or (least == 0 and most <= MOST_CHANCE)}
    return [each for each, fit in fits.items() if fit and each in lacking]

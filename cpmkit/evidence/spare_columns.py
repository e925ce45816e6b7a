"""Which of a log's unused columns are too likely to matter for a warning to do."""

import re
from collections.abc import Callable, Collection

import numpy as np

from cpmkit.core.arrays import Floats

VERDICT = "say which rows count"
COUNTS = "hold how many outcomes each value averages"
CHANCES = "hold each row's chance of being seen"
DATES = "hold the rows' dates, which are out of order"

# These words only ever refuse a column. Whatever they miss is still named as unused.
_KEEPS = re.compile(r"(is )?(valid|ok|included?|keep|used?|usable|applies|approved)")
_DROPS = re.compile(r"(is )?(invalid|void(ed)?|excluded?|ignored?|skip(ped)?|cancell?ed|deleted|duplicate|outlier)")
_COUNTS = re.compile(r"n|(n|num|number of) .+|(.+ )?(counts?|samples|sample size|trials|total)|weight")
_CHANCES = re.compile(r"p|(.+ )?(chances?|prob\w*|propensit\w+|pscore|ip[sw]|log ?p(rob)?)( .+)?")
_TIMES = re.compile(r"ts|(.+ )?(date|time ?(stamp)?)")


def meaning(heading: str, read: Callable[[], Floats], lacking: Collection[str]) -> str | None:
    """Return what a column may do, if its heading says so and its cells fit: be a `VERDICT`, or hold what is lacking.

    `read` gives the cells of the rows that count: 1 for a yes, 0 for a no or a gap, and NaN for other text.
    """
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()))
    if (keeps := bool(_KEEPS.fullmatch(words))) or _DROPS.fullmatch(words):
        return None if (read() == keeps).all() else VERDICT
    if CHANCES in lacking and _CHANCES.fullmatch(words):
        return CHANCES if not np.isin(np.nan_to_num(read()), (0, 1)).all() else None
    if COUNTS in lacking and _COUNTS.fullmatch(words):
        return COUNTS if ((numbers := np.nan_to_num(read())) > 1).any() and not (numbers % 1).any() else None
    if DATES in lacking and _TIMES.fullmatch(words):  # Such numbers count from 1970.
        return DATES if ((numbers := read()) > 1e9).all() and (np.diff(numbers) < 0).any() else None
    return None

"""Which of a log's unused columns are too likely to matter for a warning to do."""

import re
from collections.abc import Callable, Collection

import numpy as np

from cpmkit.core.arrays import Floats

VERDICT = "say which rows count"
COUNTS = "hold how many outcomes each value averages"
CHANCES = "hold each row's chance of being seen"
DATES = "hold the rows' dates, which are out of order"

# Whatever these words miss is still named as unused. Wider ones would refuse `weight`, `total` or `chance of rain`.
_KEEPS = re.compile(r"(is )?(valid|ok|included?|keep|used?|usable|applies|approved)")
_DROPS = re.compile(r"(is )?(invalid|void(ed)?|excluded?|ignored?|skip(ped)?|cancell?ed|deleted|duplicate|outlier)")
_COUNTED = r"(obs|observations?|samples?|trials?|items?|answers?|checks?|checked|ratings?|impressions?)"
_COUNTS = re.compile(rf"n|counts?|sample size|(n|num|number of|total) {_COUNTED}|{_COUNTED} count|samples|trials")
_CHANCES = re.compile(
    r"p|((action|selection|choice|logging|policy|sampling|inclusion) )?(chances?|probs?|probabilit(y|ies))"
    r"|(.+ )?(propensit\w+|pscore|ip[sw]|log ?p(rob)?)( .+)?"
)
_TIMES = re.compile(r"ts|day|when|(event |log )?(date|date ?time|time ?(stamp)?)|(created|logged|recorded) at")


def _words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()))


def says_when(heading: str) -> bool:
    """Return whether dates under this heading are those of the rows, and not of a birth or an order."""
    return bool(_TIMES.fullmatch(_words(heading)))


def meaning(heading: str, read: Callable[[], Floats], lacking: Collection[str]) -> str | None:
    """Return what a column may do, if its heading says so and its cells fit: be a `VERDICT`, or hold what is lacking.

    `read` gives the cells of the rows that count: 1 for a yes, 0 for a no or a gap, and NaN for other text.
    """
    words = _words(heading)
    if (keeps := bool(_KEEPS.fullmatch(words))) or _DROPS.fullmatch(words):
        # Numbers above 1 are amounts, such as how much was used.
        return None if ((numbers := read()) == keeps).all() or (numbers > 1).any() else VERDICT
    if CHANCES in lacking and _CHANCES.fullmatch(words):
        return CHANCES if not np.isin(np.nan_to_num(read()), (0, 1)).all() else None
    if COUNTS in lacking and _COUNTS.fullmatch(words):
        return COUNTS if ((numbers := np.nan_to_num(read())) > 1).any() and not (numbers % 1).any() else None
    return None

"""The optional column that says how many outcomes each value is the average of."""

from collections.abc import Collection

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.feedback.observations import MOST_COUNTED
from cpmkit.io.names import fold
from cpmkit.io.tables import Table

COUNT = "count"


def count_column(table: Table, taken: Collection[str]) -> str | None:
    """Return the column's heading, unless the table has none, or it is `taken` for something else.

    `read_table` is not asked for it, and so stays wary of a decimal comma that spills into it.
    """
    return next((each for each in table.columns if fold(each) == COUNT and each not in taken), None)


def read_counts(table: Table, column: str | None, valued: Collection[bool]) -> Floats:
    """Return each row's count, or NaN. A count of 0 is let pass in a row that has no value."""
    if column is None:
        return np.full(len(table), np.nan)
    counts = table.numbers(column, blank=True)
    counts[(counts == 0) & ~np.array(valued, dtype=bool)] = np.nan
    if len(wrong := np.flatnonzero((counts <= 0) | (counts > MOST_COUNTED))):
        raise table.error(
            int(wrong[0]),
            column,
            f"A count says how many outcomes the value averages, so it is above 0 and at most {MOST_COUNTED:g}. "
            "Nothing was recorded. Correct it, or rename the column if it means something else.",
        )
    return counts

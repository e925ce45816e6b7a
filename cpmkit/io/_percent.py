"""What `85%` means, which depends on the scale that the values are on."""

from collections.abc import Sequence

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.io.cells.numbers import is_percentage
from cpmkit.io.tables import Table


def scaled_numbers(
    table: Table, columns: Sequence[str], outcomes: Outcomes | None = None, *, blank: bool = False
) -> Floats:
    """Return columns that share a scale, side by side. 85% is 0.85 on a scale to 1, and 85 on a scale to 100.

    On any other scale it is refused. Without `outcomes`, it is 0.85 unless a plain number beside it is above 1.
    """
    numbers = np.column_stack([table.numbers(each, blank=blank) for each in columns])
    marked = np.column_stack([np.fromiter(map(is_percentage, table._column(each)), bool) for each in columns])
    if not marked.any():
        return numbers
    if outcomes is None:
        tops = np.abs(numbers[~marked & ~np.isnan(numbers)])
    else:
        tops = np.maximum(np.abs(outcomes.low), np.abs(outcomes.high))
        if np.all(tops == 100):
            numbers[marked] = [float(f"{100 * each:.15g}") for each in numbers[marked]]
            return numbers
    if np.any(tops > 1):
        row, place = np.argwhere(marked)[0].tolist()
        share = numbers[row, place]
        raise table.error(
            row,
            columns[place],
            f"{100 * share:g}% need not mean {share:g} among values that go up to {np.max(tops):g}. "
            "Write a plain number, without a percent sign or format.",
        )
    return numbers

"""The fields of a context, as typed or in a table's columns."""

from collections.abc import Collection, Sequence

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, is_percentage, readings
from cpmkit.io.names import one_spelling
from cpmkit.io.tables import Table, on_scale

Fields = dict[str, float | str]

_NOT_FINITE = ("nan", "inf", "infinity")


def typed_number(text: str, what: str, outcomes: Outcomes | None = None) -> float:
    """Read one number that stands alone, as on a command line. A percentage is on the scale of any `outcomes`."""
    if (number := _number(text)) is None:
        raise InputError(f"{what} needs a number, not {text!r}.")
    return on_scale([number], outcomes)[0] if is_percentage(text.strip()) else number


def typed_field(name: str, text: str, categories: Collection[str]) -> float | str:
    """Read one field. Text that spells a number is a quantity, unless the field is among the `categories`."""
    if _is_listed(name, categories):
        return text
    if text.lower().lstrip("+-") in _NOT_FINITE:
        raise InputError(f"{name} is {text}, which is no finite number. If it is not known, leave it out.")
    return text if (number := _number(text)) is None else number


def read_contexts(table: Table, headings: Sequence[str], categories: Collection[str] = ()) -> list[Fields]:
    """Return each row's context. A cell without a value leaves its field out."""
    contexts: list[Fields] = [{} for _ in range(len(table))]
    for heading in headings:
        for context, value in zip(contexts, _column(table, heading, categories), strict=True):
            if value is not None:
                context[heading] = value
    return contexts


def _column(table: Table, heading: str, categories: Collection[str]) -> Sequence[float | str | None]:
    cells = table.text(heading, blank=True)
    numeric = {row: bool(readings(cell)) for row, cell in enumerate(cells) if not is_missing(cell)}
    if _is_listed(heading, categories) or not any(numeric.values()):
        return [each or None for each in one_spelling(cells)] if numeric else [None] * len(cells)
    if not all(numeric.values()):
        row = next(row for row, is_number in numeric.items() if not is_number)
        raise table.error(
            row,
            heading,
            f"{cells[row]!r} is not a number, and others in this column are. Correct it or, if they all are names, "
            f"list {heading!r} under categories.",
        )
    return [None if np.isnan(each) else each for each in table.numbers(heading, blank=True).tolist()]


def _is_listed(name: str, categories: Collection[str]) -> bool:
    return heading_key(name) in map(heading_key, categories)


def _number(text: str) -> float | None:
    found = readings(text.strip())
    if "," in text and len(set(found.values())) > 1:
        raise InputError(f"{text!r} could mean {found[',']:g} or {found['.']:g}. Write it without a comma.")
    return found.get(".", found.get(","))

"""Counts and lists of names, as messages give them."""

from collections.abc import Sequence

from cpmkit.core.arrays import Label
from cpmkit.io.names import label_text

_MOST_NAMED = 6


def counted(count: int, noun: str) -> str:
    """Return `1 value` or `2 values`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(labels: Sequence[Label], most: int = _MOST_NAMED) -> str:
    """Name the first few."""
    more = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(label_text, labels[:most])) + more

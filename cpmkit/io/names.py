"""Matches names as people type them to the names that a problem knows."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import islice

from cpmkit.core.arrays import Indices, Label
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.io.cells.grid import tidy

_MOST_SEARCHED_FOR_A_HINT = 20_000
_SEVERAL = -1
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_TYPOGRAPHY = str.maketrans("‘’“”‐‑–—", "''\"\"----", "\u200b\u00ad\ufeff")


def fold(text: str) -> str:
    """Return what is left of a name when letter case, spacing and the way an accent or a quote is typed are ignored."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))
    return " ".join(text.casefold().split())


def is_summary(text: str) -> bool:
    """Return whether this is how people caption a row of totals."""
    return fold(text).rstrip(":") in _SUMMARIES


def label_text(label: Label) -> str:
    """Return a label as it stands in one cell. The parts of a tuple are joined by `->`."""
    return "->".join(map(label_text, label)) if isinstance(label, tuple) else str(label)


def first_of(labels: Sequence[Label], elements: Indices) -> str:
    """Name the first of these elements, and count the others."""
    return repr(label_text(labels[int(elements[0])])) + f" and {len(elements) - 1:,} more" * (len(elements) > 1)


def one_spelling(texts: Iterable[str]) -> list[str]:
    """Give names that differ only as `fold` ignores the spelling that comes first, with plain single spaces."""
    given = list(texts)
    first: dict[str, str] = {}
    spelling = {
        text: first.setdefault(fold(text), " ".join(unicodedata.normalize("NFC", text).split()))
        for text in dict.fromkeys(given)
    }
    return [spelling[text] for text in given]


class NameFinder:
    """Finds a typed name in a list of labels: as it is spelt, else whatever its case and spacing.

    >>> NameFinder(["Zoë", 12, "007"], "worker").position(" ZOË")
    0
    """

    def __init__(self, labels: Sequence[Label], what: str) -> None:
        self._labels, self._what = labels, what
        self._tiers: list[dict[str, int]] = [{}, {}, {}]
        for position, label in enumerate(labels):
            text = label_text(label)
            # A cell is read without its outer spaces, and a spreadsheet that opens a CSV file saves 007 as 7.
            for tier, key in zip(self._tiers, (tidy(text), fold(text), _bare(text)), strict=True):
                if key is not None:
                    tier[key] = _SEVERAL if key in tier else position

    def find(self, typed: Label) -> int | None:
        """Return the name's position, or None. A name that fits several labels is refused."""
        text = tidy(label_text(typed))
        position = self._tiers[0].get(text)
        if position is None:
            position = self._tiers[1].get(folded := fold(text))
            if position is None:
                whole, point, zeros = folded.partition(".")
                # A data frame with a gap in a column of whole numbers saves 7 as 7.0.
                position = self._tiers[2].get(whole if point and zeros == "0" else folded)
        if position == _SEVERAL:
            alike = [each for each in self._labels if loosest(tidy(label_text(each))) == loosest(text)]
            cure = "Spell it exactly."
            if text in self._tiers[0]:
                cure = "They look the same in a table, whose cells are read without outer spaces. Rename all but one."
            raise InputError(f"The {self._what} {typed!r} could be any of {alike[:6]}. {cure}")
        return position

    def position(self, typed: Label) -> int:
        """Return the name's position, or refuse it and offer the nearest."""
        position = self.find(typed)
        if position is None:
            known = [label_text(each) for each in islice(self._labels, _MOST_SEARCHED_FOR_A_HINT)]
            hint = did_you_mean(label_text(typed), known) or f" Known ones include {', '.join(map(repr, known[:3]))}."
            raise InputError(f"There is no {self._what} {typed!r}.{hint}")
        return position

    def label(self, typed: Label) -> Label:
        """Return the label that this name stands for."""
        return self._labels[self.position(typed)]


def _bare(text: str) -> str | None:
    return (text.lstrip("0") or "0") if text.isascii() and text.isdigit() else None


def loosest(text: str) -> str:
    """Return what all the spellings that `NameFinder` accepts for one name have in common."""
    return _bare(text.removesuffix(".0")) or fold(text)

"""Finds a number that a comma split in two: `0,85` in a comma-separated file is the cells `0` and `85`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from cpmkit.io.cells.numbers import is_missing, readings

_WHOLE = re.compile(r"[+\-−]?[0-9]+")
_REST = re.compile(r"[0-9]+(?: ?%|[eE][+-]?[0-9]+)?|[0-9]{3}\.[0-9]+")
_WORDS = re.compile(r"\W*[^\W\d]\D*")
_FOR_NOTES = re.compile(r"^$|\b(?:note|comment|remark|memo|reason)s?$", re.IGNORECASE)


@dataclass(frozen=True)
class Spills:
    """Two whole numbers side by side are usually just that, so it takes a second sign to suspect a row.

    Attributes:
        header: The headings.
        spare: Whether each column is one that nobody asked for.
        cells: The columns.
        excess: How many more cells each row has than the header, counting the empty ones at the end.
    """

    header: Sequence[str]
    spare: Sequence[bool]
    cells: Sequence[Sequence[str]]
    excess: Sequence[int]

    def first(self, position: int) -> tuple[int, int] | None:
        """Return the row and column of a split number that is in this column, or pushed a wrong cell into it."""
        if position + 1 == len(self.cells) or self.spare[position]:
            return None
        for row in self._shifted:
            for place in [*(each for each in self._spare_places if each < position), position]:
                if self._is_split(row, place):
                    return row, place
        if self.spare[position + 1] and self._looks_like_overflow(position):
            return next(((row, position) for row in range(len(self.excess)) if self._is_split(row, position)), None)
        return None

    def _is_split(self, row: int, place: int) -> bool:
        return bool(_WHOLE.fullmatch(self.cells[place][row]) and _REST.fullmatch(self.cells[place + 1][row]))

    @cached_property
    def _spare_places(self) -> list[int]:
        return [place for place, spare in enumerate(self.spare) if spare]

    @cached_property
    def _shifted(self) -> list[int]:
        """The rows that are longer than the header and than other rows, or have a number among the notes."""
        usual = max(min(self.excess, default=0), 0)
        rows = {row for row, excess in enumerate(self.excess) if excess > usual}
        for place in self._spare_places:
            if _FOR_NOTES.search(self.header[place]):
                # Columns before the first that is read, such as a data frame's index, receive nothing.
                received = self.cells[place] if not all(self.spare[:place]) else ()
                rows.update(row for row, text in enumerate(received) if not text.isalpha() and readings(text))
        return sorted(rows)

    def _looks_like_overflow(self, position: int) -> bool:
        """Return whether the next column shows no numbers of its own, in a file that gives cause for doubt."""
        own, beside = self.cells[position : position + 2]
        if any(_REST.fullmatch(rest) and not _WHOLE.fullmatch(text) for text, rest in zip(own, beside, strict=True)):
            return False
        return (
            any(self.excess)
            or set(own) - {""} == {"0"}
            or any(_WORDS.fullmatch(each) and not is_missing(each) for each in set(beside))
        )

"""Numbers as people and spreadsheets spell them."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_YES = frozenset({"yes", "y", "true", "1", "1.0", "x", "✓", "✔", "ja", "oui", "sí", "sim", "wahr", "vrai"})
_NO = frozenset({"no", "n", "false", "0", "0.0", "nein", "non", "nee", "nej", "não", "falsch", "faux", "falso"})
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"})


def _pattern(mark: str, other: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '’])(?:[0-9]{{{group}}}(?P=gap))*[0-9]{{3}}"
    return re.compile(rf"[+-]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?")


# Groups of two are Indian (12,34,567). Between dots they would also match an address.
_PATTERNS = {".": _pattern(".", ",", "2,3"), ",": _pattern(",", ".", "3")}


class Exact(str):
    """A number that a workbook stored as a number, so that its point is surely a decimal point."""

    __slots__ = ()


class Percentage(Exact):
    """A workbook's number that is shown as a percentage: 0.85, for someone who typed 85%."""

    __slots__ = ()


def is_percentage(text: str) -> bool:
    """Return whether a cell shows a percent sign."""
    return text.endswith(("%", "％", "﹪")) or isinstance(text, Percentage)


def yes_or_no(text: str) -> bool | None:
    """Return what a cell answers, in the ways that people tick a box, or None if it is no answer."""
    word = text.casefold()
    return True if word in _YES else False if word in _NO else None


def is_missing(text: str) -> bool:
    """Return whether a cell says that there is no value."""
    return text.casefold() in _MISSING


# Typed, because a workbook's number 1.234 is not ambiguous, and the same text is.
@lru_cache(maxsize=1024, typed=True)
def readings(text: str) -> dict[str, float]:
    """Return the finite number that the text spells under each decimal mark with which it spells one."""
    if isinstance(text, Exact):
        return dict.fromkeys(".,", float(text))
    plain = text if text.isascii() else unicodedata.normalize("NFKC", _without_powers(text)).replace("−", "-")
    plain = plain.lower()
    if plain in _TRUTH:
        return dict.fromkeys(".,", _TRUTH[plain])
    percent = plain.endswith("%")
    plain = plain.removesuffix("%").rstrip()
    found = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(plain):
            digits = plain.replace(match["gap"], "") if match["gap"] else plain
            number = float(digits.replace(",", "."))
            if math.isfinite(number):
                found[mark] = number / 100 if percent else number
    return found


def _without_powers(text: str) -> str:
    # Normalising would turn 10² into 102.
    return "" if any(unicodedata.category(each) == "No" for each in text) else text


@dataclass
class Habits:
    """What some cells prove of how their numbers are spelt.

    Attributes:
        marks: The decimal marks in use.
        grouped: Whether a point or a comma separates thousands, as in 1.234,5 or 1,234,567.
    """

    marks: set[str] = field(default_factory=set)
    grouped: bool = False

    def note(self, text: str, options: dict[str, float]) -> None:
        """Learn from a cell and its `readings`."""
        if len(options) == 1:
            (mark,) = options
            self.marks.add(mark)
            self.grouped |= ("," if mark == "." else ".") in text

    def mark_of(self, text: str) -> str | None:
        """Return the decimal mark under which to read a text such as 1,234, or None if these habits leave it open."""
        if len(self.marks) != 1:
            return None
        (mark,) = self.marks
        # Two people who fill in one sheet may use different marks, so 0.5 alone does not make 1,234 a thousand.
        return mark if mark in text or self.grouped else None

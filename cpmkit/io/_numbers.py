"""Numbers as people and spreadsheets spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—"})


def _pattern(mark: str, other: str, group: str) -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?P<gap>[{other} '’])(?:[0-9]{{{group}}}(?P=gap))*[0-9]{{3}}"
    return re.compile(rf"[+-]?(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?")


# Groups of two are Indian (12,34,567). Between dots they would also match an address.
_PATTERNS = {".": _pattern(".", ",", "2,3"), ",": _pattern(",", ".", "3")}


class Exact(str):
    """A number that a workbook stored as a number, so that its point is surely a decimal point."""

    __slots__ = ()


def is_missing(text: str) -> bool:
    """Return whether a cell says that there is no value."""
    return text.casefold() in _MISSING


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


def shown_mark(cells: Iterable[dict[str, float]]) -> set[str]:
    """Return the decimal marks that these cells' readings prove to be in use."""
    return {next(iter(each)) for each in cells if len(each) == 1}

"""Tells which column or attribute of a graph's edges holds the costs."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cpmkit.core.errors import InputError
from cpmkit.core.labels import abridged
from cpmkit.io.names import fold

USUAL_NAMES = ("weight", "cost", "length", "distance", "time")
_COST = re.compile(
    r"(?!date)\w*(weight|cost|length|distance|time|duration|price)s?(k?m|ms|min|sec|eur|usd)?"
    r"|(fare|fee|toll|charge|delay|dist|len|minute|hour|mile|(milli)?second|(kilo)?met(re|er))s?|latency|rtt|mileage"
)
# A unit alone may be a cost's or not: `km` could be a length or a milestone.
_UNIT = re.compile(r"k?m|mi|ft|h|hrs?|mins?|m?s|secs?|eur|euros?|usd|gbp|dollars?|[$€£]")
_OTHER_QUANTITY = re.compile(
    r"is|has|per|speed|capacity|limit|rate|start|end|departure|arrival|stamp|zone|id|key|type|units"
)
# These phrases have such a word, but leave a cost what it is.
_OF_THE_WHOLE_EDGE = re.compile(r"end to end|per (trip|ride|journey|ticket|person|passenger|unit|item|edge|link|leg)")
_IDENTIFIER = re.compile(r"id|key|index|unnamed")
_WORD = re.compile(r"[^\W\d_]+|[$€£]")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STARTS_WITH_A_NUMBER = re.compile(r"\W{0,3}\d")


def _has(pattern: re.Pattern[str], name: str) -> bool:
    words = " ".join(_WORD.findall(fold(_CAMEL.sub(" ", name))))
    return any(map(pattern.fullmatch, _OF_THE_WHOLE_EDGE.sub("", words).split()))


def spelt(name: str, names: Collection[str]) -> list[str]:
    """Return this name if it is among the names, else those that differ from it only in case and spacing."""
    return [name] if name in names else [each for each in names if fold(each) == fold(name)]


def with_quantities(columns: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the names under which there are numbers, other than ids."""
    return [name for name, cells in columns.items() if not _has(_IDENTIFIER, name) and _numeric(cells)]


def _numeric(cells: Sequence[str]) -> bool:
    return any(map(_STARTS_WITH_A_NUMBER.match, cells))


def cost_name(file: Path, columns: Mapping[str, Sequence[str]]) -> str | None:
    """Return the name under which the costs stand, or None if every edge costs 1. Refuse if there is doubt."""
    found = spelt("weight", columns) or [each for each in columns if fold(each) in USUAL_NAMES]
    if len(found) == 1:
        return found[0]
    if not found:
        quantities = [each for each in columns if not _has(_OTHER_QUANTITY, each) and any(columns[each])]
        found = [each for each in quantities if _has(_COST, each) or (_has(_UNIT, each) and _numeric(columns[each]))]
        if len(found) == 1 and _has(_COST, found[0]):
            if not _numeric(columns[found[0]]):
                raise InputError(
                    f"{file}: {found[0]!r} holds no numbers. Write the costs there, or set weight to false."
                )
            return found[0]
    # A name such as `cost per km` or `zone fare` may or may not mean the edge's cost.
    if found := found or [each for each in columns if _has(_COST, each) and _numeric(columns[each])]:
        raise InputError(
            f"{file} does not say what holds the costs: {abridged(found)}. "
            f"Set weight to {found[0]!r} or another name, or to false for a cost of 1 each."
        )
    if unused := with_quantities(columns):
        warnings.warn(
            f"Every edge of {file} costs 1, and its numbers under {abridged(unused)} are not used. "
            "Set weight to the name that holds the costs, or to false.",
            stacklevel=4,
        )
    return None

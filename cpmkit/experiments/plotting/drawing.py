"""The look that all plots share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cpmkit.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, less its yellow. Dashes or shapes always repeat what a colour says.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#000000")
DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1, 1.2)), (0, (2.5, 1.2)), (0, (5, 1, 1, 1, 1, 1)))
GREY, PALE = "#555555", "#DDDDDD"
SIZE = (7.5, 4.6)
_LONGEST_LABEL = 40
# No font draws these, and most of them make an SVG file unreadable.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def axes(ax: Axes | None) -> Axes:
    """Return the given axes, or new ones that pyplot can show."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=SIZE, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise InputError(
            f"ax must be one matplotlib Axes, as in figure, ax = plt.subplots(), not a {type(ax).__name__}."
        )
    return ax


def style(place: int) -> dict[str, Any]:
    """Return the look of the learner at this place in the order."""
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place % len(DASHES)]}


def with_interval(what: str, confidence: float, banded: bool) -> str:
    """Return an axis's label."""
    return f"{what} (mean and {100 * confidence:g}% interval)" if banded else what


def tidy(ax: Axes) -> None:
    """Leave two spines and a faint grid."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=PALE, linewidth=0.6)
    ax.set_axisbelow(True)


def shown(label: object) -> str:
    """Return a user's label as short text. Draw it with `parse_math=False`, or dollar signs start a formula."""
    text = " – ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def printable(text: str) -> str:
    """Return text without the characters that no font draws."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def legend(ax: Axes | Figure, entries: Sequence[tuple[Artist, str]], **options: Any) -> None:
    """Add a legend whose texts stay as they are, even with dollar signs or a leading underscore."""
    # A ground without an edge keeps grid lines out of the words.
    box = ax.legend([each[0] for each in entries], ["-"] * len(entries), edgecolor="none", framealpha=0.85, **options)
    for text, (_, words) in zip(box.get_texts(), entries, strict=True):
        text.set(text=printable(words), parse_math=False)

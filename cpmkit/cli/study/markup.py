"""HTML in which all text is escaped, and small pictures made of it that fit any width."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from cpmkit.io.names import label_text

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2733; background: #fff; margin: 0 auto; max-width: 54rem;
  padding: 1rem 1rem 3rem; overflow-wrap: anywhere; print-color-adjust: exact; }
h1 { font-size: 1.7rem; margin: .8rem 0 0; }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .5rem; border-bottom: 1px solid #d5dbe1; }
h3 { font-size: 1rem; margin: 1.3rem 0 .2rem; }
p { margin: .4rem 0; }
.lead { font-size: 1.15rem; font-weight: 600; }
.note { color: #55616d; font-size: .875rem; }
.tiny { color: #55616d; font-size: .7rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; overflow-wrap: break-word; }
th, td { text-align: left; padding: .25rem .4rem; border-bottom: 1px solid #e8ecef; max-width: 14rem; }
th { font-size: .8rem; color: #55616d; }
td:has(.track) { width: 35%; min-width: 4rem; }
.grid td + td, .grid th + th { text-align: center; border: 2px solid #fff; white-space: nowrap; }
.grid th + th { white-space: normal; }
.best { font-weight: 700; outline: 2px solid #b34700; outline-offset: -2px; }
.guess { font-style: italic; }
.track { position: relative; height: 1rem; background: #eef1f4; border-radius: 3px; }
.track div { position: absolute; top: 0; height: 100%; border-radius: 3px; }
.span { background: #8fbbdc; min-width: 2px; }
.track .mark { width: 3px; margin-left: -1.5px; background: #0b4f82; }
.track .zero { width: 1px; top: -25%; height: 150%; background: #1c2733; }
.ends { display: flex; justify-content: space-between; gap: 1rem; }
img { max-width: 100%; }
@media (max-width: 30rem) { body { padding: .5rem .7rem 2rem; } table { font-size: .8rem; }
  th, td { padding: .25rem .2rem; max-width: 6.5rem; } th { font-size: .7rem; font-weight: 400; } }
"""


class Markup(str):
    """Text that is HTML already."""

    __slots__ = ()


def tag(name: str, *children: Any, **attributes: str) -> Markup:
    """Return an element. Its children are escaped unless they are `Markup`. `kind` is its class."""
    named = "".join(
        f' {"class" if key == "kind" else key}="{escape(each)}"' for key, each in attributes.items() if each
    )
    inside = "".join(
        each if isinstance(each, Markup) else escape(label_text(each)) for each in children if each is not None
    )
    return Markup(f"<{name}{named}>" if name in ("img", "meta") else f"<{name}{named}>{inside}</{name}>")


def page(title: str, parts: Iterable[Markup]) -> str:
    """Return a document that runs nothing and fetches nothing."""
    policy = {
        "http-equiv": "Content-Security-Policy",
        "content": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    }
    viewport = Markup('<meta name="viewport" content="width=device-width, initial-scale=1">')
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **policy),
        viewport,
        tag("title", title),
        tag("style", Markup(_STYLE)),
    )
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", Markup("\n".join(parts))), lang="en") + "\n"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]], kind: str = "") -> Markup:
    """Return a table that scrolls by itself if it is too wide. A cell that is `Markup` must be a whole `td`."""
    body = [tag("tr", *(each if isinstance(each, Markup) else tag("td", each) for each in row)) for row in rows]
    head = tag("thead", tag("tr", *(tag("th", each) for each in header)))
    return tag("div", tag("table", head, tag("tbody", *body), kind=kind), kind="scroll")


def track(
    scale: tuple[float, float], low: float, high: float, mark: float = math.nan, zero: float = math.nan
) -> Markup:
    """Draw the span from `low` to `high` on a scale, with a thick `mark` and a thin line at `zero`."""

    def place(value: float) -> float:
        return min(max(100 * (value - scale[0]) / (scale[1] - scale[0] or 1), 0), 100)

    parts = (
        []
        if math.isnan(low + high)
        else [tag("div", kind="span", style=f"left:{place(low):.1f}%;width:{place(high) - place(low):.1f}%")]
    )
    parts += [
        tag("div", kind=kind, style=f"left:{place(at):.1f}%")
        for kind, at in (("mark", mark), ("zero", zero))
        if math.isfinite(at)
    ]
    return tag("div", *parts, kind="track")


def ends(left: str, right: str) -> Markup:
    """Caption the two ends of a track."""
    return tag("div", tag("span", left), tag("span", right), kind="ends note")

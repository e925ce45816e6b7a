"""Figures of several panels, in which each learner has one look and one place in a legend below them all."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from cpmkit.core.arrays import as_count, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.limits import check_size
from cpmkit.experiments.plotting import drawing as look
from cpmkit.experiments.plotting.plots import Compared, curves_of, draw_curve, label_regret
from cpmkit.experiments.results import point_text, value_text
from cpmkit.experiments.summaries.metrics import Metrics, measure
from cpmkit.experiments.summaries.tables import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 60
_FONT = 8
_LETTERS_PER_INCH = 14
_NARROWEST_INCHES = 2.2
_MARKERS = "os^DvPX"
# Values this many times apart are easier to read on a logarithmic axis.
_WIDE_RANGE = 10
_MOST_FLATTENED = 5


class Swept(Protocol):
    """A `Sweep`."""

    @property
    def points(self) -> Sequence[Mapping[str, Any]]: ...
    @property
    def comparisons(self) -> Sequence[Compared]: ...


def plot_panels(
    results: Swept | Mapping[str, Any],
    *,
    log: bool = False,
    confidence: float = 0.95,
    columns: int | None = None,
    width: float = 7,
) -> Figure:
    """Draw regret over the rounds in a panel for each comparison, with one legend below. Returns the figure.

    Args:
        results: A sweep, or a mapping from each panel's title to anything that `plot_regret` takes.
        log: Make both axes logarithmic.
        confidence: The level of the bands.
        columns: The panels in a row. By default, as many as stay readable.
        width: The figure's width in inches. Its text is 8 points high at that size.
    """
    if not isinstance(results, Mapping) and hasattr(results, "comparisons"):
        # A column for each value of the last parameter lines up the panels that differ in only one.
        last = len({value_text([*point.values()][-1]) for point in results.points})
        if columns is None and 1 < last <= as_positive(width, "width") // _NARROWEST_INCHES:
            columns = last
        results = dict(zip(map(point_text, results.points), results.comparisons, strict=True))
    if not isinstance(results, Mapping) or not results:
        raise InputError("plot_panels takes a Sweep, or a dict from each panel's title to a Comparison.")
    panels = [curves_of(each, confidence) for each in results.values()]
    names = _in_order(panels)
    figure, axes = _grid(list(map(str, results)), columns, width)
    for ax, curves in zip(axes, panels, strict=True):
        for name, curve in curves.items():
            draw_curve(ax, name, curve, look.style(names.index(name)) | {"linewidth": 1.4}, log)
        label_regret(ax, log, curves)
        ax.set_xlabel("Round", fontsize=_FONT)
        _short_numbers(ax.xaxis, 3)
    _scale_alike(axes)
    banded = any(np.isfinite(margin).all() for curves in panels for _, _, margin in curves.values())
    figure.supylabel(look.with_interval("Total regret", confidence, banded), fontsize=_FONT)
    _legend(figure, {name: look.style(place) for place, name in enumerate(names)})
    return figure


def plot_sweep(
    sweep: Swept, against: str, metrics: Metrics, log: bool, confidence: float, columns: int | None, width: float
) -> Figure:
    """Draw metrics against one parameter, in a panel for each metric and each value of the other parameters."""
    groups: dict[str, dict[str, Compared]] = {}
    for point, comparison in zip(sweep.points, sweep.comparisons, strict=True):
        others = point_text({name: value for name, value in point.items() if name != against})
        groups.setdefault(others, {})[value_text(point[against])] = comparison
    values = {value_text(point[against]): point[against] for point in sweep.points}
    numeric = all(isinstance(each, Real) and not isinstance(each, bool) for each in values.values())
    numeric = numeric and bool(np.isfinite(list(values.values())).all())
    places = (
        dict(sorted(values.items(), key=lambda each: each[1]))
        if numeric
        else {each: at for at, each in enumerate(values)}
    )
    names = _in_order(each.runs for each in sweep.comparisons)
    styles = {
        name: look.style(place) | {"marker": _MARKERS[place % len(_MARKERS)], "markersize": 3.5}
        for place, name in enumerate(names)
    }
    if not numeric:
        # A line would suggest something between two categories.
        styles = {name: style | {"linestyle": "none"} for name, style in styles.items()}
    panels = [(metric, others) for metric in metrics for others in groups]
    titles = [", ".join(filter(None, [metric * (len(metrics) > 1), others])) for metric, others in panels]
    measured = [
        {
            name: {
                places[value]: measure(metrics, metric, groups[others][value].runs.get(name, []), confidence)
                for value in places
                if value in groups[others]
            }
            for name in names
        }
        for metric, others in panels
    ]
    figure, axes = _grid(titles, columns, width)
    for ax, series in zip(axes, measured, strict=True):
        _draw_series(ax, series, styles, log, apart=not numeric)
        _label_parameter(ax, against, places, numeric, log)
    for first in range(0, len(axes), len(groups)):
        _scale_alike(axes[first : first + len(groups)])
    banded = any(each.margin >= 0 for series in measured for line in series.values() for each in line.values())
    what = "Value" if len(metrics) > 1 else next(iter(metrics))
    label = look.with_interval("Final regret" if what == "regret" else look.shown(what), confidence, banded)
    figure.supylabel(label, fontsize=_FONT, parse_math=False)
    _legend(figure, styles)
    return figure


def _in_order(panels: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in panels for name in names))


def _grid(titles: Sequence[str], columns: int | None, width: float) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    check_size(len(titles), MAX_PANELS, "panels", "Draw fewer at a time.")
    width = as_positive(width, "width")
    check_size(math.ceil(width), 100, "inches of width", "Give the width in inches, not in pixels.")
    if columns is None:
        # As few as fill the same number of rows, so that four panels make a square.
        columns = math.ceil(len(titles) / math.ceil(len(titles) / max(1, width // _NARROWEST_INCHES)))
    columns = min(as_count(columns, "columns"), len(titles))
    rows, each = math.ceil(len(titles) / columns), width / columns
    figure = pyplot.figure(figsize=(width, rows * min(0.5 * each + 0.9, 3.6, max(2.1, 6 / rows))), layout="constrained")
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        # Spaces that do not break keep a parameter with its value.
        joined = look.printable(title).replace(" = ", "\xa0=\xa0")
        wrapped = textwrap.fill(joined, max(8, int(each * _LETTERS_PER_INCH) - 4), max_lines=3)
        ax.set_title(wrapped.replace("\xa0", " "), fontsize=_FONT, parse_math=False)
        ax.tick_params(which="both", labelsize=_FONT)
    return figure, axes


def _draw_series(
    ax: Axes, series: dict[str, dict[float, Interval]], styles: dict[str, dict[str, Any]], log: bool, *, apart: bool
) -> None:
    for place, (name, line) in enumerate(series.items()):
        means, margins = np.array([[each.mean, each.margin] for each in line.values()]).T
        shift = 0.6 * ((place + 0.5) / len(series) - 0.5) * apart
        drawn = np.where(means > 0, means, np.nan) if log else means
        ax.errorbar(
            np.array(list(line)) + shift, drawn, margins, linewidth=1.4, elinewidth=0.8, capsize=2, **styles[name]
        )
    look.tidy(ax)
    positive = [each.mean for line in series.values() for each in line.values() if each.mean > 0]
    if log and positive:
        ax.set_yscale("log")
        # An interval that reaches zero would pull the axis down without end.
        ax.set_ylim(bottom=min(positive) / 2)


def _scale_alike(axes: Sequence[Axes]) -> None:
    """Give panels of one quantity the same scale, so that heights compare, unless that would flatten one of them."""
    limits = np.array([ax.get_ylim() for ax in axes])
    low, high = limits[:, 0].min(), limits[:, 1].max()
    scales = {ax.get_yscale() for ax in axes}
    alike = scales == {"log"} or (len(scales) == 1 and high - low <= _MOST_FLATTENED * np.diff(limits).min())
    for ax in axes:
        if alike:
            ax.set_ylim(low, high)
        _short_numbers(ax.yaxis, 5)


def _label_parameter(ax: Axes, name: str, places: dict[str, Any], numeric: bool, log: bool) -> None:
    ax.set_xlabel(look.shown(name), fontsize=_FONT, parse_math=False)
    ticks = list(places.values())
    if not numeric:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, places)) > 24 else {}
        ax.set_xticks(ticks, list(map(look.shown, places)), parse_math=False, **slant)
        ax.set_xlim(-0.5, len(ticks) - 0.5)
        return
    spread = np.array(ticks, dtype=float)
    if ticks[0] > 0 and (log or ticks[-1] >= _WIDE_RANGE * ticks[0]):
        ax.set_xscale("log")
        spread = np.log(spread)
    # The values themselves are the ticks, unless their labels would touch.
    if len(ticks) == 1 or np.diff(spread).min() >= 0.15 * np.ptp(spread):
        ax.set_xticks(ticks, list(map(_short, ticks)))
        ax.set_xticks([], minor=True)


def _short(number: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(number) >= max(size, 1e4):
            return f"{number / size:.6g}{suffix}"
    return f"{number:,.6g}"


def _short_numbers(axis: Any, most: int) -> None:
    axis.set_major_formatter(lambda value, _: _short(round(value, 12) + 0.0))
    if axis.get_scale() != "log":
        axis.get_major_locator().set_params(nbins=most, steps=[1, 2, 2.5, 5, 10])
        return
    low, high = axis.get_view_interval()
    axis.get_major_locator().set_params(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=most + 1)
    axis.set_minor_formatter("")


def _legend(figure: Figure, styles: dict[str, dict[str, Any]]) -> None:
    from matplotlib.lines import Line2D

    width, height = figure.get_size_inches()
    longest = max(len(look.shown(name)) for name in styles) + 8
    rows = math.ceil(len(styles) / max(1, width * _LETTERS_PER_INCH // longest))
    entries = [(Line2D([], [], linewidth=1.4, **style), look.shown(name)) for name, style in styles.items()]
    columns = math.ceil(len(styles) / rows)
    look.legend(figure, entries, loc="outside lower center", ncols=columns, fontsize=_FONT, handlelength=3)
    figure.set_size_inches(width, height + 0.1 + 0.18 * rows)

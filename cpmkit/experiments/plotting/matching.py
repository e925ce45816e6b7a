"""The two pictures of a learned matching."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.labels import Labels
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.experiments.plotting import drawing as look

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MOST_NAMED_PAIRS = 10
_MOST_NAMED_TICKS = 30
_MOST_NUMBERED_SIDE = 10
_MOST_ERROR_BARS = 500


def draw_scatter(
    ax: Axes, labels: Labels, estimate: Estimate, truth: Floats, chosen: Indices, best: Indices | None
) -> None:
    """Draw learned against true means. Unmeasured pairs sit on a strip of their own below the rest."""
    measured = np.isfinite(estimate.mean)
    values = np.concatenate([truth, estimate.mean[measured]])
    low, high = values.min(), values.max()
    pad = 0.06 * ((high - low) or 1)
    strip = low - 2 * pad
    heights = np.where(measured, estimate.mean, strip)
    entries: list[tuple[Artist, str]] = []

    def mark(which: Any, words: str, **style: Any) -> None:
        entries.append((ax.plot(truth[which], heights[which], linestyle="none", **style)[0], words))

    entries.append((ax.axline((low, low), slope=1, color=look.GREY, linewidth=0.8), "learned = true"))
    # A learner soon drops a poor pair, and the long bars of all those would hide the rest.
    sure = measured & (4 * estimate.sd <= (np.ptp(truth) or 1) / 2)
    dots: dict[str, Any] = {
        "marker": "o",
        "markersize": 4 if len(truth) <= _MOST_ERROR_BARS else 2.5,
        "rasterized": len(truth) > 5000,
    }
    if (rough := measured & ~sure).any():
        mark(rough, f"roughly known ({rough.sum():,})", color=look.SKY, fillstyle="none", **dots)
    if sure.any():
        barred = sure.sum() <= _MOST_ERROR_BARS
        mark(sure, f"well known{', ± 2 sd' * bool(barred)} ({sure.sum():,})", color=look.BLUE, **dots)
        if barred:
            mean, margin = estimate.mean[sure], 2 * estimate.sd[sure]
            ax.vlines(truth[sure], mean - margin, mean + margin, color=look.BLUE, alpha=0.4, linewidth=1)
    if not measured.all():
        ax.axhspan(strip - pad / 2, strip + pad / 2, color=look.PALE, linewidth=0, zorder=1.9)
        mark(~measured, f"unmeasured ({(~measured).sum():,})", marker="x", color=look.GREY)
    size = 6.5 if len(chosen) <= _MOST_NAMED_PAIRS else 4
    mark(chosen, "recommended", marker="o", markersize=size, color=look.VERMILION)
    if best is not None:
        mark(
            best,
            "truly best",
            marker="s",
            markersize=1.7 * size,
            markeredgewidth=size / 6,
            fillstyle="none",
            color="black",
        )
    look.tidy(ax)
    ax.set(xlabel="True mean", ylabel="Learned mean", xlim=(truth.min() - pad, truth.max() + pad))
    ax.set_ylim(low - pad if measured.all() else strip - pad / 2, high + pad)
    look.legend(ax, entries, loc="lower left", bbox_to_anchor=(1.02, 0), fontsize="small", borderaxespad=0)
    if len(chosen) <= _MOST_NAMED_PAIRS:
        # Good pairs crowd together, so their names stand in the margin, in the same order from the top.
        for place, element in enumerate(sorted(chosen.tolist(), key=lambda each: -heights[each])):
            ax.annotate(
                look.shown(labels[element]),
                (truth[element], heights[element]),
                (1.03, 0.98 - 0.055 * place),
                textcoords="axes fraction",
                verticalalignment="center",
                fontsize="small",
                parse_math=False,
                arrowprops={"arrowstyle": "-", "color": look.GREY, "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 6},
            )


def draw_grid(
    ax: Axes, problem: Any, means: Floats, chosen: Indices, measured: Any = None, title: str = "Learned mean"
) -> None:
    """Draw one cell per pair, coloured by its mean. One that has a mean but is not `measured` is hatched over it."""
    from matplotlib.collections import PatchCollection
    from matplotlib.patches import Patch, Rectangle
    from matplotlib.patheffects import withStroke

    shape = len(problem.left), len(problem.right)
    check_size(shape[0] * shape[1], MAX_DENSE_CELLS, "cells", "Plot a smaller matching.")
    grid, barred = np.full(shape, np.nan), np.ones(shape, dtype=bool)
    grid[problem.rows, problem.columns], barred[problem.rows, problem.columns] = means, False
    # Cells without a number are transparent. Hatching shows through them, unless white covers a pair not allowed.
    hatching: dict[str, Any] = {"facecolor": "white", "edgecolor": "#999999", "hatch": "////", "linewidth": 0}
    backdrop = ax.add_patch(Rectangle((-0.5, -0.5), shape[1], shape[0], zorder=-1, **hatching))
    ax.imshow(np.where(barred, 1.0, np.nan), cmap="gray", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    image = ax.imshow(grid, cmap="cividis", aspect="auto", interpolation="nearest")
    known = np.isfinite(means)
    measured = known if measured is None else measured
    if (known & ~measured).any():
        # The colours of these go under the hatching.
        guessed = np.zeros(shape, dtype=bool)
        guessed[problem.rows, problem.columns] = ~measured
        under = np.where(guessed, grid, np.nan)
        ax.imshow(under, cmap="cividis", aspect="auto", interpolation="nearest", zorder=-2).set_norm(image.norm)
        image.set_data(np.where(guessed, np.nan, grid))
        backdrop.set_facecolor("none")
    if known.any():
        ax.figure.colorbar(image, ax=ax, label=title)
    if max(shape) <= _MOST_NUMBERED_SIDE:
        for row, column in np.argwhere(np.isfinite(grid)).tolist():
            ink = "black" if np.asarray(image.norm(grid[row, column])) > 0.55 else "white"
            number = f"{grid[row, column]:,.{2 if np.abs(means[known]).max() < 100 else 0}f}"
            plate = {"facecolor": image.cmap(image.norm(grid[row, column])), "linewidth": 0, "pad": 1.5}
            ax.text(column, row, number, ha="center", va="center", color=ink, fontsize="small", bbox=plate)
    frame: dict[str, Any] = {"facecolor": "none", "edgecolor": "black", "linewidth": 2 if max(shape) < 60 else 1}
    cells = [Rectangle((problem.columns[each] - 0.46, problem.rows[each] - 0.46), 0.92, 0.92) for each in chosen]
    halo = withStroke(linewidth=2 * frame["linewidth"], foreground="white")
    ax.add_collection(PatchCollection(cells, path_effects=[halo], zorder=3, **frame), autolim=False)
    entries: list[tuple[Artist, str]] = [(Patch(**frame), "recommended")]
    if not measured.all():
        entries.append((Patch(**hatching), "unmeasured"))
    if barred.any():
        entries.append((Patch(facecolor="white", edgecolor=look.GREY), "not allowed"))
    look.legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, fontsize="small")
    for axis, names in ((ax.yaxis, problem.left), (ax.xaxis, problem.right)):
        places = range(0, len(names), -(-len(names) // _MOST_NAMED_TICKS))
        texts = [look.shown(names[place]) for place in places]
        crowded = axis is ax.xaxis and len(texts) * max(map(len, texts)) > 50
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        axis.set_ticks(places, texts, parse_math=False, fontsize="small", **slant)

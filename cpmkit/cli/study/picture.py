"""The picture of `study status`: a heat map for a matching, a map for a network, and intervals for the rest."""

from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.errors import InputError
from cpmkit.core.files import replacing
from cpmkit.experiments.plotting import drawing as look
from cpmkit.experiments.plotting.matching import draw_grid
from cpmkit.experiments.plotting.routes import draw_network
from cpmkit.io.names import label_text
from cpmkit.study.study import Study

_MOST_ROWS = 25
_RECENT = 200


def save(study: Study, known: Knowledge, path: Path) -> None:
    """Write the picture to a file."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{path} must end in .png, .svg or .pdf.")
    with replacing(path) as draft:
        draw(study, known, draft, path.suffix[1:].lower())


def is_network(problem: object) -> bool:
    """Return whether the problem is drawn as a map."""
    return hasattr(problem, "tails") and hasattr(problem, "node_labels")


def draw(study: Study, known: Knowledge, target: Path | BinaryIO, kind: str, inches: tuple[int, int] = (8, 5)) -> None:
    """Write the picture in the format `kind`."""
    problem, chosen, bands = known.oracle.problem, known.chosen, known.bands
    # Names are text, even between dollar signs.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=inches, layout="constrained")
        ax = figure.subplots()
        if is_network(problem):
            draw_network(ax, problem, chosen, None, None)
        elif bands is None:
            _draw_shares(ax, study, chosen)
        elif hasattr(problem, "left") and hasattr(problem, "right"):
            draw_grid(ax, problem, bands[:, 0], chosen, np.isfinite(bands[:, 3]), "Expected mean")
        else:
            _draw_intervals(ax, study, chosen, bands, known.level)
        figure.savefig(target, dpi=150, format=kind)


def _draw_intervals(ax: Axes, study: Study, chosen: Indices, bands: Floats, level: str) -> None:
    oracle = study.oracle
    assert oracle.outcomes is not None
    own = oracle.payoffs is None
    best = np.isin(np.arange(len(bands)), chosen) & own
    merit = oracle.outcomes.sign * bands[:, 0]
    shown = np.lexsort((merit, ~best))[:_MOST_ROWS]
    shown = shown[np.argsort(merit[shown], kind="stable")]
    for marked, colour, name in ((True, look.COLOURS[0], "in the best decision"), (False, look.GREY, "not in it")):
        if len(rows := np.flatnonzero(best[shown] == marked)):
            mean, low, high = bands[shown[rows], :3].T
            ax.errorbar(mean, rows, xerr=[mean - low, high - mean], fmt="o", color=colour, label=name)
    unmeasured, guessed = np.isnan(bands[shown, 3]), np.isfinite(bands[shown, 0])
    if len(rows := np.flatnonzero(unmeasured & guessed)):
        hollow: dict[str, Any] = {
            "markerfacecolor": "white",
            "markeredgecolor": look.GREY,
            "markersize": 5,
            "zorder": 3,
        }
        ax.plot(bands[shown[rows], 0], rows, "o", label="unmeasured", **hollow)
    for row in np.flatnonzero(~guessed).tolist():
        ax.text(0.02, row, "unmeasured", color=look.GREY, va="center", transform=ax.get_yaxis_transform())
    _name_rows(ax, oracle.labels.take(shown) if own else [f"outcome {each}" for each in shown], len(bands))
    ax.set_xlabel(f"Expected {('loss' if oracle.outcomes.sign > 0 else 'score') if own else 'outcome'}, with {level}")
    if own:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_shares(ax: Axes, study: Study, chosen: Indices) -> None:
    """Without estimates, show what the learner has been choosing."""
    oracle, recent = study.oracle, study.history(last=_RECENT)["items"]
    best = oracle.labels.take(chosen)
    counts = Counter(dict.fromkeys(best, 0))
    counts.update(label for items in recent for label in items)
    kept = set(list(dict.fromkeys([*best, *(label for label, _ in counts.most_common())]))[:_MOST_ROWS])
    shown = [label for label, _ in counts.most_common() if label in kept]
    for marked, colour, name in ((True, look.COLOURS[0], "in the best decision"), (False, look.GREY, "not in it")):
        if rows := [row for row, label in enumerate(shown) if (label in best) == marked]:
            ax.barh(rows, [100 * counts[shown[row]] / max(len(recent), 1) for row in rows], color=colour, label=name)
    _name_rows(ax, shown, oracle.dim)
    ax.set(xlim=(0, 100), xlabel=f"Share of the last {len(recent):,} decisions that chose it (%)")
    if shown:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _name_rows(ax: Axes, labels: list[Label], total: int) -> None:
    look.tidy(ax)
    names = [look.shown(label_text(each)) for each in labels]
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    if len(names) < total:
        ax.set_title(f"{len(names):,} of {total:,} elements", loc="left")

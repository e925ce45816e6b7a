"""`study report`: the figures for the page in `templates`, which runs nothing and fetches nothing."""

import base64
import io
import math
from datetime import UTC, datetime
from functools import partial
from typing import Any

import jinja2
import numpy as np

from cpmkit.cli.study import picture
from cpmkit.cli.study.backtest import sentences
from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.evidence.evaluation import Evaluation
from cpmkit.io.names import label_text
from cpmkit.problems.matching import Matching
from cpmkit.sheets import layout
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

_MOST_ROWS, _MOST_OTHERS, _MOST_GROUPS, _WIDEST_GRID = 200, 15, 30, 12


def render(study: Study, known: Knowledge, title: str, backtest: tuple[Evaluation, list[str]] | None) -> str:
    """Return the page."""
    bands = known.bands if known.oracle.payoffs is None else None
    estimates: dict[str, Any] = {"others": None}
    if bands is not None and not np.isnan(bands[:, 0]).all():
        others = _listing(known, known.promising(_MOST_OTHERS)[0], bands)
        estimates = {"others": others, "grid": _grid(known, bands), "measured": np.isfinite(bands[:, 3]).sum()}
    return _template().render(
        estimates,
        title=title,
        known=known,
        pending=len(study.pending()),
        now=datetime.now(UTC),
        backtest=backtest,
        plan=_listing(known, known.chosen, bands),
        is_network=picture.is_network(known.oracle.problem),
        drawing=partial(_drawing, study, known),
    )


def _template() -> jinja2.Template:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("cpmkit.cli.study"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: "" if value is None else label_text(value) if isinstance(value, tuple) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"along": _along, "counted": counted, "figure": _figure, "written": format}
    pages.tests |= {"finite": math.isfinite, "known": lambda value: value is not None and not math.isnan(value)}
    return pages.get_template("report.html", globals={"sentences": sentences, "shares": _shares})


def _listing(known: Knowledge, elements: Indices, bands: Floats | None) -> dict[str, Any]:
    shown = elements[:_MOST_ROWS]
    header, *rows = layout.plan_table(known.columns, known.oracle.labels.take(shown), whole=elements is known.chosen)
    listing = {"header": header, "rows": rows, "total": len(elements), "bands": None}
    if bands is None or np.isnan(bands[shown, 0]).all():
        return listing
    # One scale for all tables of the page.
    finite = bands[:, :3][np.isfinite(bands[:, :3])]
    return listing | {"bands": bands[shown].tolist(), "scale": (float(finite.min()), float(finite.max()))}


def _grid(known: Knowledge, bands: Floats) -> dict[str, Any] | None:
    """Lay out a matching that is small enough. The longer side runs down the page, where a phone has room."""
    if not isinstance(problem := known.oracle.problem, Matching) or known.oracle.outcomes is None:
        return None
    sides = zip((problem.left, problem.right), (problem.rows, problem.columns), known.columns.names, strict=True)
    (across, columns, _), (down, rows, heading) = sorted(sides, key=lambda side: len(side[0]))
    if len(across) > _WIDEST_GRID or len(down) > _MOST_ROWS:
        return None
    merit = -known.oracle.outcomes.sign * bands[:, 0]
    merit = np.nan_to_num((merit - np.nanmin(merit)) / (np.nanmax(merit) - np.nanmin(merit) or 1))
    cells, chosen = np.full((len(down), len(across)), None), set(known.chosen.tolist())
    cells[rows, columns] = [
        {"mean": mean, "merit": merit[element], "chosen": element in chosen, "guessed": math.isnan(measured)}
        for element, (mean, _, _, measured) in enumerate(bands.tolist())
    ]
    return {"header": [heading, *across], "rows": list(zip(down, cells.tolist(), strict=True))}


def _shares(figures: dict[str, Any]) -> list[tuple[Label, int, str]]:
    """Return the groups of a quota that are off their share or used least, with their uses and their states."""
    uses = figures["uses"]
    states = {name: f"{off:.3g} {side}" for side in ("behind", "ahead") for name, off in figures[side].items()}
    names = sorted(uses, key=lambda name: (name not in states, uses[name]))[:_MOST_GROUPS]
    return [(name, uses[name], states.get(name, "kept")) for name in names]


def _drawing(study: Study, known: Knowledge) -> str:
    picture.draw(study, known, stream := io.BytesIO(), "png", inches=(6, 4))
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _along(value: float, scale: tuple[float, float]) -> float:
    """Return how far along a scale the value lies, in percent."""
    return round(min(max(100 * (value - scale[0]) / (scale[1] - scale[0] or 1), 0), 100), 1)


def _figure(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z#.3g}"

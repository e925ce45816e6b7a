"""`study report`: the figures for the page in `templates`, which runs nothing and fetches nothing."""

import base64
import io
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import jinja2
import numpy as np

from cpmkit.cli.study import picture
from cpmkit.cli.study.activity import Activity
from cpmkit.cli.study.backtest import sentences
from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.evidence.evaluation import Evaluation
from cpmkit.io.names import label_text
from cpmkit.problems.matching import Matching
from cpmkit.sheets.wording import counted, some_of
from cpmkit.study.study import Study

_MOST_ROWS, _MOST_OTHERS, _MOST_GROUPS, _WIDEST_GRID = 200, 15, 8, 12


@dataclass(frozen=True)
class Measure:
    """What the outcomes are called, and what turns them into percent if they are shares."""

    name: str
    percent: float | None

    def __call__(self, value: float, digits: int = 1) -> str:
        return _figure(value) if self.percent is None or math.isnan(value) else f"{self.percent * value:z.{digits}f}%"


def render(
    study: Study, known: Knowledge, title: str, measure: str | None, backtest: tuple[Evaluation, list[str]] | None
) -> str:
    """Return the page."""
    oracle, activity = known.oracle, Activity(study)
    assert oracle.outcomes is not None
    sign, (low, high) = oracle.outcomes.sign, oracle.outcomes.bounds(oracle.outcome_dim)
    top = next((each for each in (1, 100) if not low.any() and (high == each).all()), None)
    is_crew = isinstance(oracle.problem, Matching) and top and sign < 0
    name = measure or ("accuracy" if is_crew else "the loss" if sign > 0 else "the score")
    # A range up to 100 may be in minutes.
    shown = Measure(name, 100 / top if top and (top == 1 or name == "accuracy") and oracle.payoffs is None else None)
    present = oracle.problem.right if isinstance(oracle.problem, Matching) else oracle.labels
    people = [(name, checks) for name, checks in activity.people.items() if name in present]
    bands = known.bands if known.oracle.payoffs is None else None
    estimates: dict[str, Any] = {"others": None}
    if bands is not None and not np.isnan(bands[:, 0]).all():
        others = _listing(known, known.promising(_MOST_OTHERS)[0], bands)
        estimates = {"others": others, "grid": _grid(known, bands), "measured": np.isfinite(bands[:, 3]).sum()}
    return _template().render(
        estimates,
        title=title,
        known=known,
        now=datetime.now(UTC),
        backtest=backtest,
        activity=activity,
        measure=shown,
        people=sorted(
            people,
            key=lambda each: (not each[1].values, sign * each[1].mean() if each[1].values else 0),
        )[:_MOST_ROWS],
        rules=zip(known.standings, study.to_learner(pending=False).rules or (), strict=True),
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
    pages.filters |= {"along": _along, "counted": counted, "figure": _figure, "written": format, "some_of": some_of}
    pages.tests |= {"finite": math.isfinite, "known": lambda value: value is not None and not math.isnan(value)}
    return pages.get_template("report.html", globals={"sentences": sentences, "shares": _shares})


def _listing(known: Knowledge, elements: Indices, bands: Floats | None) -> dict[str, Any]:
    shown = elements[:_MOST_ROWS]
    header, *rows = known.table(elements, _MOST_ROWS)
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
    # Queues differ in how hard they are, and one very poor worker must not make all the others look alike.
    merit = -known.oracle.outcomes.sign * np.nan_to_num(bands[:, 0], nan=float(np.nanmean(bands[:, 0])))
    for column in np.unique(columns):
        merit[columns == column] -= np.median(merit[columns == column])
    merit = np.clip(merit / (np.quantile(np.abs(merit), 0.85) or 1), -1, 1)
    cells, chosen = np.full((len(down), len(across)), None), set(known.chosen.tolist())
    cells[rows, columns] = [
        {"mean": mean, "merit": merit[element], "chosen": element in chosen, "guessed": math.isnan(measured)}
        for element, (mean, _, _, measured) in enumerate(bands.tolist())
    ]
    return {"header": [heading, *across], "rows": list(zip(down, cells.tolist(), strict=True))}


def _shares(figures: dict[str, Any]) -> list[Label]:
    """Return the groups of a quota that are nearest to breaking it."""
    uses, owed, allowed = figures["uses"], figures["owed"], figures["allowed"]

    def room(name: Label) -> float:
        return float(min(uses[name] - owed.get(name, -math.inf), allowed.get(name, math.inf) - uses[name]))

    return sorted(uses, key=room)[:_MOST_GROUPS]


def _drawing(study: Study, known: Knowledge) -> str:
    picture.draw(study, known, stream := io.BytesIO(), "png", inches=(6, 4))
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _along(value: float, scale: tuple[float, float]) -> float:
    """Return how far along a scale the value lies, in percent."""
    return round(min(max(100 * (value - scale[0]) / (scale[1] - scale[0] or 1), 0), 100), 1)


def _figure(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z#.3g}"

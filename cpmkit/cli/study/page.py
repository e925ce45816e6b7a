"""`study report`: one page for a manager."""

import base64
import io
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from cpmkit.cli.study import picture
from cpmkit.cli.study.backtest import sentences
from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.cli.study.markup import Markup, ends, page, table, tag, track
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.rules.rule import Standing
from cpmkit.evidence.evaluation import Evaluation
from cpmkit.problems.matching import Matching
from cpmkit.sheets import layout
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

_MOST_ROWS, _MOST_OTHERS, _MOST_GROUPS, _WIDEST_GRID = 200, 15, 30, 12
_RULE_TITLES = {
    "Budget": "Budget",
    "Quota": "Fair shares",
    "Switching": "Moves",
    "Baseline": "Safety against the old plan",
}


def render(study: Study, known: Knowledge, title: str, backtest: tuple[Evaluation, list[str]] | None) -> str:
    """Return the page."""
    made = f"{counted(known.rounds, 'decision')} so far, of which {len(study.pending()):,} still wait for results."
    opening = [tag("h1", title), _note(f"{made} Written on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC.")]
    return page(
        title, [*opening, *_gain(known, backtest), *_plan(study, known), *_estimates(study, known), *_rules(known)]
    )


def _note(text: str) -> Markup:
    return tag("p", text, kind="note")


def _gain(known: Knowledge, backtest: tuple[Evaluation, list[str]] | None) -> Iterator[Markup]:
    yield tag("h2", "The gain")
    if (gain := known.gain) is not None:
        first, *rest = known.gain_text()
        yield from (tag("h3", "Measured live"), tag("p", first, kind="lead"))
        if 0 < gain.controlled < gain.rounds:
            yield from _around_zero(gain.low, gain.high, gain.value)
        yield from map(_note, rest)
    if backtest is not None:
        found, subjects = backtest
        first, *rest = sentences(found)
        yield from (tag("h3", "Estimated from past rounds"), tag("p", first, kind="lead"))
        if found.is_gain:
            yield from _around_zero(found.low, found.high, found.value)
        yield from map(_note, [" ".join(subjects), *rest])
    if gain is None and backtest is None:
        yield tag("p", "No gain can be stated, since there is no old plan to compare with.")
        yield _note("Name one with --against, or give the study a live control.")


def _around_zero(low: float, high: float, value: float) -> Iterator[Markup]:
    reach = 1.15 * max(abs(each) for each in (low, high, value, 1e-12) if math.isfinite(each))
    yield track((-reach, reach), max(low, -reach), min(high, reach), value, 0)
    yield ends("← old plan better", "new plan better →")


def _plan(study: Study, known: Knowledge) -> Iterator[Markup]:
    yield tag("h2", "The best plan so far")
    if known.obstacle:
        yield tag("p", known.obstacle)
        return
    yield from (tag("p", each) for each in known.payoff_text())
    yield from _elements(known, known.chosen)
    if picture.is_network(known.oracle.problem):
        yield _drawing(study, known, "The network, with the best plan marked")


def _estimates(study: Study, known: Knowledge) -> Iterator[Markup]:
    yield tag("h2", "The estimates")
    problem, bands = known.oracle.problem, known.bands
    if bands is None:
        yield tag("p", "This learner assumes no fixed means, so it has no estimates.")
        if not picture.is_network(problem):
            yield _drawing(study, known, "How often each element was chosen lately")
    elif known.oracle.payoffs is not None:
        yield _drawing(study, known, "Each outcome's expected value, with its interval")
    elif np.isnan(bands[:, 0]).all():
        yield tag("p", "Nothing has been measured yet, so the plan above is only a first try.")
    else:
        yield tag("p", f"{np.isfinite(bands[:, 3]).sum():,} of {counted(len(bands), 'element')} have been measured.")
        if (
            isinstance(problem, Matching)
            and min(sides := (len(problem.left), len(problem.right))) <= _WIDEST_GRID
            and max(sides) <= _MOST_ROWS
        ):
            yield from _grid(known, problem, bands)
        elif len(others := known.promising(_MOST_OTHERS)[0]):
            yield tag("h3", "The most promising outside the plan")
            yield from _elements(known, others)


def _elements(known: Knowledge, elements: Indices) -> Iterator[Markup]:
    shown, bands = elements[:_MOST_ROWS], known.bands
    header, *rows = layout.plan_table(known.columns, known.oracle.labels.take(shown), whole=elements is known.chosen)
    if bands is None or known.oracle.payoffs is not None or np.isnan(bands[shown, 0]).all():
        yield table(header, rows)
    else:
        # One scale for all tables of the page.
        finite = bands[:, :3][np.isfinite(bands[:, :3])]
        scale = float(finite.min()), float(finite.max())
        for row, (mean, low, high, measured) in zip(rows, bands[shown].tolist(), strict=True):
            picture_cell = tag("td", track(scale, low, high, mean), f"{_number(low)} to {_number(high)}", kind="tiny")
            row.extend([_number(mean), picture_cell, _number(measured)])
        yield table([*header, "expected", known.level, "measured"], rows)
        yield _note("The best-looking averages are partly luck. The expected figures allow for that.")
    if len(shown) < len(elements):
        yield _note(f"These are the first {len(shown):,} of {len(elements):,}.")


def _grid(known: Knowledge, problem: Matching, bands: Floats) -> Iterator[Markup]:
    """The longer side runs down the page, where a phone has room."""
    assert known.oracle.outcomes is not None
    sides = [
        (problem.left, problem.rows, known.columns.names[0]),
        (problem.right, problem.columns, known.columns.names[1]),
    ]
    (across, columns, _), (down, rows, heading) = sorted(sides, key=lambda side: len(side[0]))
    merit = -known.oracle.outcomes.sign * bands[:, 0]
    shades = np.nan_to_num((merit - np.nanmin(merit)) / (np.nanmax(merit) - np.nanmin(merit) or 1))
    cells: list[list[Any]] = [[name, *[None] * len(across)] for name in down]
    for element, best in enumerate(np.isin(np.arange(problem.dim), known.chosen)):
        mean, guessed = bands[element, 0], np.isnan(bands[element, 3])
        text, kind = f"({_number(mean)})" if guessed else _number(mean), "best " * int(best) + "guess" * int(guessed)
        colour = f"background:hsl(205 65% {97 - 35 * shades[element]:.0f}%)"
        cells[rows[element]][1 + columns[element]] = tag("td", text, kind=kind, style=colour)
    yield table([heading, *across], cells, "grid")
    yield _note("Each pair's expected figure. Darker is better, a frame marks the plan, and brackets mean unmeasured.")


def _rules(known: Knowledge) -> Iterator[Markup]:
    if known.standings:
        yield tag("h2", "The rules")
    for standing in known.standings:
        yield tag("h3", _RULE_TITLES.get(standing.rule, standing.rule))
        yield tag("p", standing.text[:1].upper() + standing.text[1:])
        yield from _rule_picture(standing, known.oracle.max_size)


def _rule_picture(standing: Standing, size: int) -> Iterator[Markup]:
    figures = standing.figures
    if standing.rule == "Budget":
        yield track((0, figures["spent"] + figures["left"]), 0, figures["spent"])
        yield ends(f"{figures['spent']:,.6g} spent", f"{round(figures['left'], 9):z,.6g} left")
    elif standing.rule == "Switching":
        yield track((0, size), 0, figures["moves_per_round"], figures["most_moves"])
        yield ends("none move", f"all {size:,} move")
        yield _note("The bar is the average round, and the mark the busiest.")
    elif standing.rule == "Baseline":
        yield from _around_zero(figures["lead_at_least"], figures["lead"], figures["lead"])
    elif standing.rule == "Quota":
        uses = figures["uses"]
        states = {name: f"{off:.3g} {side}" for side in ("behind", "ahead") for name, off in figures[side].items()}
        names = sorted(uses, key=lambda name: (name not in states, uses[name]))[:_MOST_GROUPS]
        scale = 0, max(uses.values())
        rows = [
            [name, f"{uses[name]:,}", tag("td", track(scale, 0, uses[name])), states.get(name, "kept")]
            for name in names
        ]
        yield table(["group", "uses", "", "share"], rows)
        if len(names) < len(uses):
            yield _note(f"These are the {len(names):,} of {len(uses):,} that are off their share or used least.")


def _drawing(study: Study, known: Knowledge, description: str) -> Markup:
    picture.draw(study, known, stream := io.BytesIO(), "png", inches=(6, 4))
    return tag("img", src=f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}", alt=description)


def _number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z#.3g}"

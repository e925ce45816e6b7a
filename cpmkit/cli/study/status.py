"""`study status`: what a study knows."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.cli.output import Output, aligned, finite, plain
from cpmkit.cli.study.changes import change_lines
from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.sheets import layout
from cpmkit.sheets.situations import RoundOptions
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

_MOST_ESTIMATES, _MOST_PENDING = 20, 10


def status(study: Study, described: RoundOptions, picture: Path | None, everything: bool, confidence: float) -> Output:
    """Describe the study, and draw it if asked to."""
    with study.snapshot():
        known = Knowledge(study, described.keywords(study, study.oracle.problem), confidence)
        pending = study.pending()
        waiting = [study.record(each) for each in (pending if everything else pending[-_MOST_PENDING:])]
    oracle, payoff = known.oracle, known.payoff
    lines = [
        f"{study.path}: {repr(oracle.problem).strip('<>')}, {known.learner}, {counted(known.rounds, 'decision')}.",
        "",
    ]
    lines += [*change_lines(known.changes, everything=everything), ""] * bool(known.changes)
    lines += [f"Situation: {known.situation}."] * bool(known.situation)
    lines += (
        [known.obstacle] if known.obstacle else ["Best so far:", _elements(known, known.chosen), *known.payoff_text()]
    )
    lines += ["", *_other_estimates(known, everything), ""]
    for title, texts in (("Rules:", known.standings), ("Live control:", known.gain_text())):
        lines += [title, *(f"  {each}" for each in texts), ""] if texts else []
    rows = [[each.decision.id, each.key, f"{each.asked_at:%Y-%m-%d %H:%M} UTC"] for each in waiting]
    shown = "" if len(rows) == len(pending) else ", of which the newest (--all lists them all)"
    lines.append(f"Pending: {counted(len(pending), 'decision')}{shown}" if pending else "Nothing is pending.")
    lines += [aligned([[layout.DECISION, layout.ROUND, "asked"], *rows], indent="  ")] if rows else []
    if picture is not None:
        from cpmkit.cli.study.picture import save

        save(study, known, picture)
        lines.append(f"Drew {picture}.")
    data: dict[str, Any] = {"study": str(study.path), "problem": oracle.problem.name, "learner": known.learner}
    data |= {"rounds": known.rounds, "best": None if known.obstacle else oracle.labels.take(known.chosen)}
    data |= {"confidence": confidence, "situation": known.situation}
    data["changes"] = [each.data for each in known.changes]
    data["payoff"] = payoff and {name: finite(getattr(payoff, name)) for name in ("mean", "low", "high")} | {
        "measured": bool(payoff.measured),
        "bad_round": finite(known.bad_round),
    }
    if everything:
        data["estimates"] = _estimates(known)
    data["rules"] = [plain(asdict(each)) for each in known.standings]
    data["gain"] = known.gain and plain(asdict(known.gain))
    data["pending"] = [
        {"id": each.decision.id, "key": each.key, "asked_at": each.asked_at.isoformat(), "items": each.decision.items}
        for each in waiting
    ]
    return Output(data | {"picture": None if picture is None else str(picture)}, lines)


def _figures(band: Floats) -> list[str]:
    """Return the model's figure, its interval, and the measurement."""
    expected = ["", ""] if math.isnan(band[0]) else [f"{band[0]:.4g}", f"{band[1]:.4g} to {band[2]:.4g}"]
    return [*expected, "unmeasured" if math.isnan(band[3]) else f"{band[3]:.4g}"]


def _elements(known: Knowledge, elements: Indices) -> str:
    header, *named = known.table(elements)
    if known.bands is None or known.oracle.payoffs is not None:
        return aligned([header, *named], indent="  ")
    rows = [[*cells, *_figures(known.bands[each])] for cells, each in zip(named, elements, strict=True)]
    return aligned([[*header, "expected", known.level, "measured"], *rows], indent="  ")


def _other_estimates(known: Knowledge, everything: bool) -> list[str]:
    if (bands := known.bands) is None:
        return ["This learner gives no estimates."]
    if known.oracle.payoffs is not None:
        rows = [[at, *_figures(band)] for at, band in enumerate(bands)]
        return ["Outcomes:", aligned([["outcome", "expected", known.level, "measured"], *rows], indent="  ")]
    others: Indices = np.setdiff1d(np.arange(known.oracle.dim), known.chosen)
    title = f"Other elements: {np.isfinite(bands[others, 3]).sum():,} of {len(others):,} measured"
    if not everything:
        others, total = known.promising(_MOST_ESTIMATES)
        title += ". The most promising (--all lists them all):" if len(others) < total else ""
    return [title, _elements(known, others)] if len(others) else [title]


def _estimates(known: Knowledge) -> list[dict[str, Any]] | None:
    def figures(source: Estimate) -> Iterator[dict[str, Any]]:
        for sd, (mean, low, high) in zip(source.sd.tolist(), known.intervals(source).tolist(), strict=True):
            yield {"mean": finite(mean), "sd": finite(sd), "low": finite(low), "high": finite(high)}

    if known.estimate is None or known.expected is None:
        return None
    labels = known.oracle.labels if known.oracle.payoffs is None else range(known.oracle.outcome_dim)
    return [
        {"label": label, **own, "measured": own["mean"] is not None, "expected": model}
        for label, own, model in zip(labels, figures(known.estimate), figures(known.expected), strict=True)
    ]

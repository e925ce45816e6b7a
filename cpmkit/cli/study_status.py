"""`study status`: what a study knows."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from cpmkit.cli.output import Report, aligned, finite
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.io.elements import ElementColumns
from cpmkit.sheets import layout
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

Answer = TypeVar("Answer")

_MOST_ESTIMATES, _MOST_PENDING = 20, 10


def status(study: Study, picture: Path | None, everything: bool, confidence: float) -> Report:
    """Describe the study, and draw it if asked to."""
    if math.isnan(confidence):
        raise InputError("--confidence must be a number between 0 and 1, such as 0.95.")
    with study.snapshot():
        oracle, best, pending = study.oracle, study.recommend(), study.pending()
        estimate, expected = _if_able(study.estimate), _if_able(study._expected)
        payoff = _if_able(lambda: study.predict(best, confidence=confidence))
        waiting = [study.record(each) for each in (pending if everything else pending[-_MOST_PENDING:])]
        columns = layout.naming(study, oracle.problem)
        data: dict[str, Any] = {"study": str(study.path), "problem": oracle.problem.name, "learner": study.learner_name}
        data |= {"rounds": study.rounds, "best": best, "confidence": confidence}
    # The best-looking averages are partly luck, so the model's figures lead, and the measurements stand beside them.
    bands = None
    if estimate is not None and expected is not None:
        bands = np.column_stack([_bands(expected, oracle, confidence), estimate.mean])
    chosen, level = oracle.index(best), f"{Decimal(repr(confidence)).scaleb(2):f}% interval"
    lines = [
        f"{study.path}: {repr(oracle.problem).strip('<>')}, {data['learner']}, {counted(data['rounds'], 'decision')}.",
        "",
        "Best so far:",
        _elements(columns, chosen, bands if oracle.payoffs is None else None, level),
    ]
    if payoff is not None and not math.isnan(payoff.mean):
        basis = "" if payoff.measured else " Part of that is unmeasured, and rests on the model."
        lines.append(f"Expected in all: {payoff.mean:.4g} ({level} {payoff.low:.4g} to {payoff.high:.4g}).{basis}")
    lines += ["", *_other_estimates(oracle, columns, chosen, bands, level, everything), ""]
    rows = [[each.decision.id, each.key, f"{each.asked_at:%Y-%m-%d %H:%M} UTC"] for each in waiting]
    shown = "" if len(rows) == len(pending) else ", of which the newest (--all lists them all)"
    lines.append(f"Pending: {counted(len(pending), 'decision')}{shown}" if pending else "Nothing is pending.")
    lines += [aligned([[layout.DECISION, layout.ROUND, "asked"], *rows], indent="  ")] if rows else []
    if picture is not None:
        from cpmkit.cli.study_picture import draw

        draw(study, picture, chosen, bands, level)
        lines.append(f"Drew {picture}.")
    data["payoff"] = payoff and {name: finite(getattr(payoff, name)) for name in ("mean", "low", "high")} | {
        "measured": bool(payoff.measured)
    }
    if everything:
        data["estimates"] = estimate and expected and _as_data(oracle, estimate, expected, confidence)
    data["pending"] = [
        {"id": each.decision.id, "key": each.key, "asked_at": each.asked_at.isoformat(), "items": each.decision.items}
        for each in waiting
    ]
    return Report(data | {"picture": None if picture is None else str(picture)}, lines)


def _if_able(query: Callable[[], Answer]) -> Answer | None:
    try:
        return query()
    except IncompatibleError:
        return None


def _bands(estimate: Estimate, oracle: OracleSpec, confidence: float) -> Floats:
    """Return one row per outcome: its mean, and the two ends of its interval."""
    radius = -NormalDist().inv_cdf((1 - confidence) / 2) * estimate.sd
    bands = np.column_stack([estimate.mean, estimate.mean - radius, estimate.mean + radius])
    if oracle.outcomes is not None and oracle.outcomes.out_of_range == "raise":
        low, high = oracle.outcomes.bounds(len(bands))
        np.clip(bands, low[:, None], high[:, None], out=bands)
    return bands


def _figures(band: Floats) -> list[str]:
    """Return the model's figure, its interval, and the measurement."""
    expected = ["", ""] if math.isnan(band[0]) else [f"{band[0]:.4g}", f"{band[1]:.4g} to {band[2]:.4g}"]
    return [*expected, "unmeasured" if math.isnan(band[3]) else f"{band[3]:.4g}"]


def _elements(columns: ElementColumns, elements: Indices, bands: Floats | None, level: str) -> str:
    named = columns.rows(elements.tolist())
    if bands is None:
        return aligned([columns.names, *named], indent="  ")
    rows = [[*cells, *_figures(bands[each])] for cells, each in zip(named, elements, strict=True)]
    return aligned([[*columns.names, "expected", level, "measured"], *rows], indent="  ")


def _other_estimates(
    oracle: OracleSpec, columns: ElementColumns, chosen: Indices, bands: Floats | None, level: str, everything: bool
) -> list[str]:
    if bands is None:
        return ["This learner assumes no fixed means, so it has no estimates."]
    if oracle.payoffs is not None:
        rows = [[at, *_figures(band)] for at, band in enumerate(bands)]
        return ["Outcomes:", aligned([["outcome", "expected", level, "measured"], *rows], indent="  ")]
    assert oracle.outcomes is not None
    others = np.setdiff1d(np.arange(oracle.dim), chosen)
    known = others[~np.isnan(bands[others, 0])]
    title = f"Other elements: {np.isfinite(bands[others, 3]).sum():,} of {len(others):,} measured"
    if not everything:
        others = known[np.argsort(oracle.outcomes.sign * bands[known, 0], kind="stable")[:_MOST_ESTIMATES]]
        title += ". The most promising (--all lists them all):" if len(others) < len(known) else ""
    return [title, _elements(columns, others, bands, level)] if len(others) else [title]


def _as_data(oracle: OracleSpec, estimate: Estimate, expected: Estimate, confidence: float) -> list[dict[str, Any]]:
    def figures(source: Estimate) -> Iterator[dict[str, Any]]:
        for sd, (mean, low, high) in zip(source.sd.tolist(), _bands(source, oracle, confidence).tolist(), strict=True):
            yield {"mean": finite(mean), "sd": finite(sd), "low": finite(low), "high": finite(high)}

    labels = oracle.labels if oracle.payoffs is None else range(oracle.outcome_dim)
    return [
        {"label": label, **own, "measured": own["mean"] is not None, "expected": model}
        for label, own, model in zip(labels, figures(estimate), figures(expected), strict=True)
    ]

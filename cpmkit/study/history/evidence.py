"""A study's rounds as a `Log`, in the terms of its present problem."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import CpmkitError
from cpmkit.core.labels import Labels
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.log import Log
from cpmkit.study.history.frames import closed_entries
from cpmkit.study.history.ledger import DecisionEntry, Event, Ledger, Turn, is_cancellation
from cpmkit.study.history.reports import as_observation
from cpmkit.study.history.variants import restated


def log(ledger: Ledger, turn: Turn, oracle: OracleSpec, epoch: int, last: int) -> Log:
    """Gather the decisions up to `last` that are no longer open. `oracle` is that of `epoch`."""

    @cache
    def places(number: int) -> Indices:
        with turn():
            return ledger.epochs.places(number, epoch)

    gathered, faults = Log(oracle), []
    for entry, end in closed_entries(ledger, turn, 0, last):
        if end is not None and not is_cancellation(end):
            try:
                gathered.add(**_round(entry, end, places(entry.epoch), oracle))
            except CpmkitError as error:
                faults.append(f"decision {entry.decision.id} ({error})")
    if faults:
        message = (
            f"The log leaves out {len(faults):,} round(s) that the present problem cannot hold, such as {faults[0]}."
        )
        warnings.warn(message, stacklevel=3)
    return gathered


def _round(entry: DecisionEntry, end: Event, places: Indices, oracle: OracleSpec) -> dict[str, Any]:
    """Return the arguments of `Log.add`, without what concerns elements that have left."""
    decision, situation, labels = entry.decision, entry.decision.circumstances, oracle.labels
    report = entry.report(end)
    rows = [places[elements] for elements, _ in report.view(decision).rows()]
    kept = np.array([(row >= 0).all() for row in rows], dtype=bool)

    def moved(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        now = np.zeros(oracle.dim)
        now[places[places >= 0]] = values[places >= 0]
        return now

    def named(elements: Indices) -> Any:
        return labels.take(places[elements][places[elements] >= 0]) if len(elements) else ()

    return {
        "probes": [labels.take(row) for row, stays in zip(rows, kept, strict=True) if stays],
        "values": as_observation(report.values[kept]),
        "counts": None if report.counts is None else report.counts[kept],
        "chances": moved(entry.record.get("chances")),
        "context": situation.context,
        "exclude": named(situation.exclude),
        "include": named(situation.include),
        "problem": situation.variant and restated(situation.variant, entry.terms.problem, oracle.problem, places),
        "costs": moved(situation.costs),
        "volumes": _volumes(situation.volumes, places, labels),
    }


def _volumes(then: Floats | None, places: Indices, labels: Labels) -> Floats | None:
    """Return a round's volumes for the present elements. A newcomer has that of its queue, or else the average."""
    if then is None:
        return None
    now = np.full(len(labels), np.nan)
    now[places[places >= 0]] = then[places >= 0]
    for side in labels.sides().values():
        shared, own = np.full(len(side.names), np.nan), now[side.elements]
        np.fmax.at(shared, side.groups, own)
        if not (own < shared[side.groups]).any():
            now[side.elements] = np.where(np.isnan(own), shared[side.groups], own)
    return np.where(np.isnan(now), then.mean(), now)

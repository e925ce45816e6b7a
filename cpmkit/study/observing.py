"""Data that a study did not ask for."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Label
from cpmkit.core.context import Context, as_context
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import by_column, by_label, by_probe, frame_rows
from cpmkit.core.learner import Learner
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study.history.ledger import OBSERVE
from cpmkit.study.intake import Intake, conflict
from cpmkit.study.replay.moment import teach_log


def observe(intake: Intake, probes: Any, values: Any, key: str | None, replace: bool, options: State) -> bool:
    """Record a log, and return whether it was news."""
    ledger, timeline = intake.ledger, intake.timeline
    if isinstance(probes, Iterable) and not isinstance(probes, str):
        probes = [list(each) if isinstance(each, Iterator) else each for each in probes]
    values = list(values) if isinstance(values, Iterator) else values
    contexts = options.pop("contexts", None)
    if options.get("context") is not None:
        options["context"] = _in_order(options["context"])
    before = None if key is None else ledger.log(key)
    present = timeline.present.learner
    # Where the present learner must not have them yet, one of that time checks the data, and is thrown away.
    epoch = timeline.present.epoch if before is None else before.epoch
    learner = present
    if before is not None or contexts is not None:
        learner = present.untrained(ledger.epochs[epoch].oracle, ledger.epochs[epoch].options)
        learner.checker = intake.checker(epoch)
    learner.observe(probes, values, **options)
    stored = _as_log(learner, probes, values, options)
    stored["round"] = present.rounds if before is None else before.payload["round"]
    if contexts is not None:
        stored |= _distinct(contexts, len(stored["values"]), options)
    log = pack(stored)
    if before is None:
        if learner is not present:
            teach_log(present, stored)
        timeline.record(OBSERVE, [log], key=key)
        return True
    if log == pack(before.payload):
        return False
    if not replace:
        raise conflict(f"Other data was observed under the key {key!r}.")
    ledger.amend(before, OBSERVE, log)
    timeline.replay_from(before.epoch, before.step)
    return True


def _in_order(context: Any) -> Context | None:
    """The same fields in another order are the same log, and are learnt alike in a replay."""
    checked = as_context(context)
    return dict(sorted(checked.items())) if isinstance(checked, dict) else checked


def _distinct(contexts: Any, count: int, options: State) -> State:
    """Return the different contexts of a log's rows, and which one each row has."""
    if options.get("context") is not None:
        raise InputError("Give context= for the whole log, or contexts= with one for each probe, not both.")
    contexts = frame_rows(contexts)
    if (
        isinstance(contexts, Mapping | str)
        or not isinstance(contexts, Iterable)
        or len(listed := list(contexts)) != count
    ):
        raise InputError(
            f"contexts must list one context for each of the {count:,} probes. For one in all, use context=."
        )
    found: dict[bytes, tuple[int, Context | None]] = {}
    places = [found.setdefault(pack(each), (len(found), each))[0] for each in map(_in_order, listed)]
    if all(each is None for _, each in found.values()):
        return {}
    return {"contexts": [each for _, each in found.values()], "context_of": np.array(places, dtype=np.int64)}


def _as_log(learner: Learner, probes: list[Iterable[Label]], values: Any, options: State) -> State:
    labels = learner.outcome_labels
    rows = [labels.locate(each) for each in probes]
    elements, starts = np.concatenate([NO_INDICES, *rows]), np.cumsum([0, *map(len, rows)], dtype=np.int64)
    view = Rows(np.ones(len(elements)), elements, starts)
    features = by_column(options.get("features"), getattr(learner, "feature_names", []), "features")
    # Stored by position, as the learner has just read them.
    ordered = {
        "ages": by_probe(options.get("ages"), view, labels, "ages"),
        "features": by_label(features, labels, "features", axis=0),
    }
    _, numbers, counts, came = learner.checker.rows(view, values, options.get("counts"), "The log")
    stored, came = np.full(view.size, np.nan), np.ones(view.size, dtype=bool) if came is None else came
    stored[came] = numbers
    plain: State = {
        name: ordered.get(name, value) for name, value in options.items() if name not in ("counts", "context")
    }
    for name, value in plain.items():
        if isinstance(value, list) or hasattr(value, "__array__"):
            plain[name] = np.asarray(value, dtype=np.float64)
    if (context := as_context(options.get("context"))) is not None:
        plain["context"] = context
    if counts is not None:
        plain["counts"] = np.ones(view.size)
        plain["counts"][came] = counts
    return {"elements": elements, "starts": starts, "values": stored, "options": plain}

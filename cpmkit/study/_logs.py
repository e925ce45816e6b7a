"""Data that a study did not ask for."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Label
from cpmkit.core.context import as_context
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import by_column, by_label, by_probe
from cpmkit.core.learner import Learner
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study._intake import Intake, conflict
from cpmkit.study._ledger import OBSERVE
from cpmkit.study._reports import as_observation, as_stored, stored_counts


def observe(intake: Intake, probes: Any, values: Any, key: str | None, replace: bool, options: State) -> bool:
    """Record a log, and return whether it was news."""
    ledger, timeline = intake.ledger, intake.timeline
    if isinstance(probes, Iterable) and not isinstance(probes, str):
        probes = [list(each) if isinstance(each, Iterator) else each for each in probes]
    values = list(values) if isinstance(values, Iterator) else values
    if isinstance(context := as_context(options.get("context")), dict):
        # The same fields in another order are the same log, and are learnt alike in a replay.
        options = options | {"context": dict(sorted(context.items()))}
    before = None if key is None else ledger.log(key)
    if before is None:
        learner = timeline.present.learner
        learner.observe(probes, values, **options)
        timeline.record(OBSERVE, [pack(_as_log(learner, probes, values, options))], key=key)
        return True
    # A learner of that time, which is then thrown away, checks the data.
    learner = timeline.scratch(before.epoch)
    learner._checker = intake.checker(before.epoch)
    learner.observe(probes, values, **options)
    log = pack(_as_log(learner, probes, values, options) | {"round": before.payload["round"]})
    if log == pack(before.payload):
        return False
    if not replace:
        raise conflict(f"Other data was observed under the key {key!r}.")
    ledger.amend(before, OBSERVE, log)
    timeline.replay_from(before.epoch, before.step)
    return True


def _as_log(learner: Learner, probes: list[Iterable[Label]], values: Any, options: State) -> State:
    labels = learner._outcome_labels
    rows = [labels.locate(each) for each in probes]
    elements, starts = np.concatenate([NO_INDICES, *rows]), np.cumsum([0, *map(len, rows)], dtype=np.int64)
    view = Rows(np.ones(len(elements)), elements, starts)
    features = by_column(options.get("features"), getattr(learner, "_feature_names", []), "features")
    # Stored by position, as the learner has just read them.
    ordered = {
        "ages": by_probe(options.get("ages"), view, labels, "ages"),
        "features": by_label(features, labels, "features", axis=0),
    }
    stored = as_stored(by_probe(values, view, labels, "values", missing=None), len(rows))
    plain = {
        name: _plain(ordered.get(name, value)) for name, value in options.items() if name not in ("counts", "context")
    }
    if (context := as_context(options.get("context"))) is not None:
        plain["context"] = context
    if options.get("counts") is not None:
        counted = learner._checker.check_counted(view, as_observation(stored), options["counts"], "The log")[2]
        if (counts := stored_counts(stored, counted)) is not None:
            plain["counts"] = counts
    return {
        "elements": elements,
        "starts": starts,
        "values": stored,
        "options": plain,
        "round": learner.rounds,
    }


def _plain(value: Any) -> Any:
    """Turn a list of numbers, or a column of a data frame, into an array."""
    return np.asarray(value, dtype=np.float64) if isinstance(value, list) or hasattr(value, "__array__") else value

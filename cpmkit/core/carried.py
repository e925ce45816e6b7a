"""Open decisions that a learner in memory takes along to another problem."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, Label
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.feedback.clicks import Cascade, PositionBias, cascade_to
from cpmkit.core.feedback.views import NOTHING
from cpmkit.core.labelled import Keyed, keyed
from cpmkit.core.labels import Labels
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation


def carried(decision: Decision, oracle: OracleSpec, places: Indices) -> Decision:
    """Return the decision without the elements that have left. `places` has each old element's new index, or -1."""

    def moved(elements: Indices) -> Indices:
        return places[elements][places[elements] >= 0]

    action, probe = moved(decision.action), None if decision.probe is None else moved(decision.probe)
    action.setflags(write=False)
    # Without one of its elements a sum tells nothing, and a list would have the others in the wrong slots.
    whole = (places[decision.view.elements] >= 0).all()
    usable = whole or (oracle.traits.singles and not isinstance(oracle.feedback, PositionBias))
    view = oracle.view(action, probe) if usable and decision.view.size else NOTHING
    then, spend = decision.circumstances, None
    if then.spend is not None:
        # What the leavers were charged must be given back too, when the real figure comes.
        spend, expected = np.zeros(oracle.dim), then.spend[decision.action]
        spend[action] = expected[places[decision.action] >= 0]
        spend[action[:1]] += expected[places[decision.action] < 0].sum()
    situation = Situation(context=then.context, spend=spend)
    return Decision(decision.id, action, probe, view, None, oracle.labels, oracle.problem.outcome_labels, situation)


def retold(
    own: Decision, probes: list[list[Label]], oracle: OracleSpec, observation: Any, counts: Any, clicked: Any
) -> tuple[Any, Any, Any]:
    """Turn what is told of a decision that had these probes into the observation, counts and clicks of `carried`."""
    rows = Labels([each[0] if len(each) == 1 else tuple(each) for each in probes])
    found = {frozenset(map(own.labels.find, probe)): row for row, probe in enumerate(probes)}
    kept = [found.get(frozenset(elements.tolist())) for elements, _ in own.view.rows()]

    def in_new_rows(values: Any) -> Any:
        if isinstance(by_label := keyed(values), Keyed):
            given = dict(zip(rows.locate(by_label.keys).tolist(), by_label.values, strict=True))
        elif isinstance(values, Iterable):
            if len(given := dict(enumerate(values))) != len(rows):
                raise InputError(f"Expected {len(rows)} value(s), one for each probe that it had, not {len(given)}.")
        else:
            return values
        return [given.get(row) for row in kept]

    try:
        if clicked is not None and observation is ...:
            hit = rows.locate(clicked)
            first = int(hit.min()) if len(hit) else None
            cascade = isinstance(oracle.feedback, Cascade)
            observation, clicked = cascade_to(first, len(rows)) if cascade else np.isin(range(len(rows)), hit), None
        return in_new_rows(observation), in_new_rows(counts), clicked
    except InputError as error:
        raise FeedbackError(f"Decision {own.id}: {error} Nothing was recorded.") from None

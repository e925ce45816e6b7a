"""What `tell` does when it is given more than a decision and its values."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError
from cpmkit.core.feedback.views import Singles, Total, View

if TYPE_CHECKING:
    from cpmkit.core.learner import Learner


def open_decision(learner: Learner, decision: object) -> Decision:
    """Return the learner's own open decision, given that or its id."""
    number = decision.id if isinstance(decision, Decision) else decision
    if not isinstance(number, Integral) or isinstance(number, bool):
        raise FeedbackError(f"tell takes a Decision or its id first, not {decision!r}. Nothing was recorded.")
    own = learner._open.get(int(number))
    if own is not None and (not isinstance(decision, Decision) or own == decision):
        return own
    if own is not None:
        fault = "was made by another learner"
    elif not 1 <= int(number) <= learner.rounds:
        fault = "is unknown: this learner never made it"
    elif int(number) <= learner._last_expired:
        fault = f"was already told, or has expired (at most {learner.max_open:,} stay open)"
    else:
        fault = "was already told"
    raise FeedbackError(f"Decision {number} {fault}. Nothing was recorded. pending() lists the open decisions.")


def learn_unusual(learner: Learner, decision: Decision, observation: Any, counts: Any, total: Any) -> None:
    """Learn from values with counts, or from a total in their place."""
    view = decision.view
    if total is not None:
        view, observation = total_of(learner, decision, observation), [total]
    seen, values, counted = learner._checker.check_counted(view, observation, counts, decision.id)
    if seen.size and (counted != 1).any():
        learner._check_counts(counted)
        learner._learn_counted(decision, seen, values, counted)
    elif seen.size:
        learner._learn(decision, seen, values)


def total_of(learner: Learner, decision: Decision, observation: Any) -> View:
    """Return the view of a decision's total, if this learner can use it."""
    view = decision.view
    if observation is not ... and observation is not None:
        fault, cure = "has both an observation and a total", "Give one of the two."
    elif not len(decision.action):
        fault, cure = "chose nothing, so it has no total", "Tell it an empty list."
    elif view.size == 1 and isinstance(view, Singles | Total) and set(view.elements) == set(decision.action):
        return view
    elif isinstance(view, Total):
        fault, cure = "wants the sum of its probe, and a total is that of all its items", "Tell that sum by itself."
    elif (
        not (learner._takes_sums and learner.oracle.linear and learner.oracle.payoffs is None)
        or learner._traits.shows == "clicks"
    ):
        fault, cure = f"was made by {learner.name}, which cannot learn from its total", "Use Thompson."
    else:
        return Total(decision.action)
    raise FeedbackError(f"Decision {decision.id} {fault}. Nothing was recorded. {cure}")

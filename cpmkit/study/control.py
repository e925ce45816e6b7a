"""A live control: a random share of the rounds goes to the old plan, and the two are compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, as_confidence
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.feedback.clicks import Cascade
from cpmkit.core.labels import abridged
from cpmkit.core.learner import Learner
from cpmkit.core.problem import Problem
from cpmkit.core.situation import Situation
from cpmkit.core.state import State
from cpmkit.evidence.sequences import live_gain
from cpmkit.study.history.epochs import Epochs, accepted_outcomes
from cpmkit.study.history.frames import closed_entries
from cpmkit.study.history.ledger import DecisionEntry, Ledger, Turn
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.intake import takes_any_decision

_SITUATION = ("exclude", "include", "problem", "costs", "context", "audits")


@dataclass(frozen=True, kw_only=True)
class Gain:
    """How much better the learner has done than a live control's old plan, in the outcomes' units.

    Attributes:
        value: The mean gain a round: more reward, or less loss. Known costs are left out.
        low: The lower end of an interval that holds the gain so far with `confidence`, however often you look.
        high: Its upper end.
        confidence: The interval's level.
        items: The old plan.
        share: The share of rounds that it gets now: 0 once the control has ended.
        rounds: How many rounds are compared.
        controlled: How many of those went to the old plan.
        unplayable: The rounds in which the situation, a rule or a migration ruled the old plan out.
        missing: The rounds left out for lack of values. The interval assumes that they are like the others.
        waiting: The rounds from the oldest open decision on. They count once it is told or has expired.
    """

    value: float
    low: float
    high: float
    confidence: float
    items: list[Label]
    share: float
    rounds: int
    controlled: int
    unplayable: int
    missing: int
    waiting: int


class ControlArm(NamedTuple):
    """The old plan, in a round in which it can be played."""

    action: Indices
    situation: Situation
    share: float

    def issue(self, learner: Learner) -> Decision:
        """Give it the round, just as a replay will."""
        state = {"action": self.action, "probe": None, "silent": False, "memo": None}
        return learner.reopen(state | {"id": learner.rounds + 1, "situation": self.situation.to_state()})


def setting(learner: Learner, earlier: State | None, items: Iterable[Label] | None, share: Any) -> State | None:
    """Check a control, and return it as plain data. With the same plan as before, the comparison goes on."""
    if items is None:
        return earlier and earlier | {"share": 0.0}
    if not isinstance(share, Real) or isinstance(share, bool) or not 0 < float(share) < 1:
        raise InputError(f"share is the part of the rounds that go to the old plan, between 0 and 1, not {share!r}.")
    check_learner(learner)
    oracle = learner.oracle
    action = oracle.index(items)
    if len(set(action.tolist())) < len(action) or not oracle.problem.contains(action):
        raise InputError(
            f"{abridged(oracle.labels.take(action))} is not an action of {oracle.problem!r}. Give a whole plan."
        )
    labels = oracle.labels.take(action)
    if earlier and _goes_on(learner, earlier, action):
        past = earlier.get("past items", [])
        past = past if earlier["items"] in [labels, *past] else [*past, earlier["items"]]
        return earlier | {"items": labels, "share": float(share)} | ({"past items": past} if past else {})
    number = earlier["number"] + 1 if earlier else 1
    return {"items": labels, "number": number, "after": learner.rounds, "share": float(share)}


def action_of(problem: Problem, items: list[Label]) -> Indices | None:
    """Return these labels' indices, or None if they are no action of the problem."""
    found = [problem.labels.find(label) for label in items]
    return None if None in found or not problem.contains(action := np.array(found, dtype=np.int64)) else action


def _goes_on(learner: Learner, earlier: State, action: Indices) -> bool:
    """Return whether a plan is one of this comparison's own, or mends the one that a migration has ruled out."""
    problem, chosen = learner.oracle.problem, action.tolist()
    plans = [
        [problem.labels.find(each) for each in items] for items in (earlier["items"], *earlier.get("past items", ()))
    ]
    if any(plan == chosen if _ordered(learner) else set(plan) == set(chosen) for plan in plans):
        return True
    stayers = set(plans[0]) - {None}
    return action_of(problem, earlier["items"]) is None and (not stayers or not stayers.isdisjoint(chosen))


def check_learner(learner: Learner) -> None:
    """Refuse a learner under which the rounds of the two sides could not be compared."""
    oracle = learner.oracle
    assert oracle.outcomes is not None
    if not (takes_any_decision(learner) and learner.pure_choice):
        fault = f"{learner.name} learns only from its own choices. Use Thompson"
    elif oracle.payoffs is not None or learner.traits.shows not in ("all", "chosen", "total", "clicks"):
        fault = f"{oracle.feedback!r} does not show each round's payoff. Use SemiBandit or FullBandit"
    elif getattr(learner, "feedback_budget", 1) < 1:
        fault = "with feedback_budget below 1, the learner picks which rounds are seen. Set it to 1"
    elif oracle.outcomes.out_of_range != "raise":
        fault = 'the interval needs a range that holds. Widen it, and leave out_of_range="accept" out'
    else:
        return
    raise IncompatibleError(f"This study cannot have a live control: {fault}.")


def playable(learner: Learner, control: State, keywords: State) -> ControlArm | None:
    """Return the old plan, if the round and the rules allow it. This changes nothing."""
    if strays := [name for name, value in keywords.items() if name not in _SITUATION and value is not None]:
        raise IncompatibleError(f"Under a live control, ask takes no {strays[0]}=. Leave it out, or end the control.")
    oracle = learner.oracle
    situation = learner.check_situation(**{name: keywords[name] for name in _SITUATION if name in keywords})
    action = action_of(situation.variant.problem if situation.variant else oracle.problem, control["items"])
    if action is None or situation.audits is not None or not situation.admits(oracle, action):
        return None
    terms = learner.under_rules(situation).terms
    return ControlArm(action, situation, control["share"]) if terms is None or terms.allow(action, oracle.dim) else None


def chances(learner: Learner, plan: ControlArm | None, keywords: State) -> Floats:
    """Return each outcome's chance of being seen in a round that may go to this plan."""
    own = learner.chances(**keywords)
    if plan is None:
        return own
    mixed = (1 - plan.share) * own
    mixed[learner.oracle.view(plan.action, None).elements] += plan.share
    return mixed


def gain(ledger: Ledger, turn: Turn, learner: Learner, control: State | None, last: int, confidence: float) -> Gain:
    """Compare the two sides over the rounds since the control began, up to the decision `last`."""
    confidence = as_confidence(confidence)
    if control is None:
        raise InputError("This study has had no live control. Start one with control(old_plan, share=0.1).")
    rounds: list[tuple[float, bool, float]] = []
    unplayable = missing = 0
    epochs, reached = set(), control["after"]
    for entry, end in closed_entries(ledger, turn, control["after"], last):
        if (drawn := entry.record.get("control", {})).get("plan") != control["number"]:
            # The control was paused, or a local copy had not heard of it yet.
            pass
        elif drawn["played"] is None:
            unplayable += 1
        elif end is None:
            # Good news may come sooner than bad, so nothing counts past a round that is still open.
            break
        elif np.isnan(payoff := _payoff(learner, entry, entry.report(end))):
            missing += 1
        else:
            rounds.append((payoff, drawn["played"], drawn["share"]))
            epochs.add(entry.epoch)
        reached = entry.decision.id
    payoffs, controlled, shares = np.array(rounds).reshape(-1, 3).T
    with turn():
        ends = [_range(learner, ledger.epochs, each) for each in {*epochs, ledger.epochs.last}]
    # A round's own problem may allow a larger action than the usual one.
    reach = -learner.sign * np.concatenate([np.ravel(ends), payoffs])
    value, low, high = live_gain(-learner.sign * payoffs, controlled, shares, reach.min(), reach.max(), confidence)
    return Gain(
        value=value,
        low=low,
        high=high,
        confidence=confidence,
        items=list(control["items"]),
        share=control["share"],
        rounds=len(rounds),
        controlled=int(controlled.sum()),
        unplayable=unplayable,
        missing=missing,
        waiting=last - reached,
    )


def _ordered(learner: Learner) -> bool:
    return learner.traits.shows == "clicks"


def _payoff(learner: Learner, entry: DecisionEntry, report: StoredReport) -> float:
    """Return what the round earned or lost, or NaN if the report does not show it."""
    values, shows = report.values, learner.traits.shows
    if not len(values) and len(entry.decision.action):
        return np.nan
    if shows == "all" and not report.summed:
        values = values[entry.decision.action]
    # In a cascade, nothing below the click has a value.
    return 1.0 if _stops_at_a_click(learner) and (values == 1).any() else float(values.sum())


def _stops_at_a_click(learner: Learner) -> bool:
    return isinstance(learner.oracle.feedback, Cascade)


def _range(learner: Learner, epochs: Epochs, number: int) -> tuple[float, float]:
    """Return the least and the greatest payoff of an epoch's actions, from their sizes alone."""
    if _stops_at_a_click(learner):
        return 0.0, 1.0
    problem = epochs[number].problem
    low, high = accepted_outcomes(epochs, number).bounds(problem.dim)
    sizes = slice(problem.min_size, problem.max_size + 1)
    least, most = (np.append(0, np.cumsum(each))[sizes] for each in (np.sort(low), np.sort(high)[::-1]))
    return float(least.min()), float(most.max())

"""A live control: a random share of the rounds goes to the old plan, and the two are compared."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, as_confidence, as_count
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.feedback.clicks import Cascade
from cpmkit.core.labels import Labels
from cpmkit.core.learner import Learner
from cpmkit.core.situation import USUAL, RandomAudits, Situation, as_old_plan, check_situation
from cpmkit.core.state import State
from cpmkit.core.sums import chosen_mask
from cpmkit.evidence.sequences import final_gain, live_gain
from cpmkit.study.history.epochs import Epochs, accepted_outcomes
from cpmkit.study.history.frames import closed_entries
from cpmkit.study.history.ledger import DecisionEntry, Event, Ledger, Turn, is_cancellation
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.intake import takes_any_decision


@dataclass(frozen=True, kw_only=True)
class Gain:
    """How much better the learner has done than a live control's old plan, in the outcomes' units.

    Attributes:
        value: The mean gain a round: more reward, or less loss, with any volumes, known costs and a
            model's objective.
        low: The lower end of an interval that holds the gain so far with `confidence`: however often you look,
            or at the planned end if it is `final`.
        high: Its upper end.
        confidence: The interval's level.
        items: The old plan.
        share: The share of rounds that it gets now: 0 once the control has ended.
        rounds: How many rounds are compared.
        controlled: How many of those went to the old plan.
        unplayable: The rounds in which a rule forbade the old plan, or nothing was left of it.
        missing: The rounds left out for lack of values. The interval assumes that they are like the others.
        waiting: The rounds from the oldest open decision on. They count once it is told or has expired.
        left_out: For the latest hundred of the unplayable and missing rounds, by id: `"unplayable"` or `"missing"`.
        volume: How many outcomes count in the old plan's average round. `value / volume` is the gain on each.
        ends_after: The id of the last decision of a trial with a planned end, or None.
        final: Whether that trial is over.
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
    left_out: dict[int, str]
    volume: float
    ends_after: int | None
    final: bool


class ControlArm(NamedTuple):
    """The old plan, in a round in which it can be played."""

    action: Indices
    situation: Situation
    share: float

    @property
    def volume(self) -> float:
        """How many outcomes count in its payoff."""
        return float(len(self.action) if self.situation.volumes is None else self.situation.volumes[self.action].sum())

    def issue(self, learner: Learner) -> Decision:
        """Give it the round, just as a replay will."""
        situation, size = self.situation, learner.traits.probe_size
        probe = situation.random_audits(self.action, size, learner.rng) if size else None
        state = {"action": self.action, "probe": probe, "silent": False, "memo": None}
        return learner.reopen(state | {"id": learner.rounds + 1, "situation": situation.to_state()})


def setting(
    learner: Learner, earlier: State | None, items: Iterable[Label] | None, share: Any, rounds: Any = None
) -> State | None:
    """Check a control, and return it as plain data. With the same plan as before, the comparison goes on."""
    if items is None:
        return earlier and earlier | {"share": 0.0}
    if not isinstance(share, Real) or isinstance(share, bool) or not 0 < float(share) < 1:
        raise InputError(f"share is the part of the rounds that go to the old plan, between 0 and 1, not {share!r}.")
    check_learner(learner)
    oracle, rounds = learner.oracle, None if rounds is None else as_count(rounds, "rounds", least=2)
    plan = as_old_plan(oracle, items)
    _warn_of_rules(learner, plan)
    given = {"items": oracle.labels.take(plan), "share": float(share)} | ({"rounds": rounds} if rounds else {})
    if earlier and earlier.get("rounds") == rounds and _goes_on(learner, earlier, plan):
        past = earlier.get("past items", [])
        past = past if earlier["items"] in [given["items"], *past] else [*past, earlier["items"]]
        return earlier | given | ({"past items": past} if past else {})
    return given | {"number": earlier["number"] + 1 if earlier else 1, "after": learner.rounds}


def running(learner: Learner, settings: State) -> State | None:
    """Return the control that has a share of the next round, if there is one."""
    control: State | None = settings.get("control")
    if control and control["share"] and learner.rounds < control["after"] + control.get("rounds", np.inf):
        return control
    return None


def stayers(labels: Labels, items: list[Label]) -> Indices:
    """Return the indices of those items that have not left."""
    return np.array([each for each in map(labels.find, items) if each is not None], dtype=np.int64)


def _goes_on(learner: Learner, earlier: State, action: Indices) -> bool:
    """Return whether a plan is one of this comparison's own, or mends the one that a migration has broken."""
    problem, chosen, ordered = learner.oracle.problem, action.tolist(), learner.traits.shows == "clicks"
    plans = [stayers(problem.labels, items) for items in (earlier["items"], *earlier.get("past items", ()))]
    if any(plan.tolist() == chosen if ordered else set(plan.tolist()) == set(chosen) for plan in plans):
        return True
    broken = len(plans[0]) < len(earlier["items"]) or not problem.contains(plans[0])
    return broken and (not len(plans[0]) or bool(np.isin(plans[0], action).any()))


def _warn_of_rules(learner: Learner, plan: Indices) -> None:
    """Say now if the rules will keep the old plan from getting its share."""
    if learner.rulebook is None:
        return
    chosen = chosen_mask(plan, learner.oracle.dim)
    faults = []
    for account in learner.rulebook.accounts:
        if account.cap is not None and account.cap < len(plan):
            faults.append(f"With max_moves={account.cap}, it can be played only while the learner stays near it.")
        elif account.description["rule"] == "Budget" and (limit := account.average()) and not limit.holds(chosen):
            faults.append(f"It spends {limit.sums(chosen)[0]:,.6g} a round, and the Budget adds {limit.most[0]:,.6g}.")
    if not faults and (ruled := learner.under_rules(USUAL, check=False)).nearest(learner.oracle, plan, 0) is None:
        terms: Any = ruled.terms
        faults = [f"If it were played now: {each.fault(chosen)}" for each in terms.limits if not each.holds(chosen)]
    if faults:
        message = f"The rules may keep the old plan from getting its share. {' '.join(faults)}"
        warnings.warn(f"{message} Relax the rule for the trial, or give a plan that keeps it.", stacklevel=4)


def check_learner(learner: Learner) -> None:
    """Refuse a learner under which the rounds of the two sides could not be compared."""
    oracle, traits = learner.oracle, learner.traits
    if not (takes_any_decision(learner) and learner.pure_choice):
        fault = f"{learner.name} learns only from its own choices. Use Thompson"
    elif oracle.payoffs is not None or not (
        traits.shows in ("all", "chosen", "total", "clicks")
        or (traits.singles and traits.probe_size and traits.shows_payoff and "audits" in learner.takes)
    ):
        fault = f"{oracle.feedback!r} does not show each round's payoff. Use SemiBandit, FullBandit or Audit"
    elif getattr(learner, "feedback_budget", 1) < 1:
        fault = "with feedback_budget below 1, the learner picks which rounds are seen. Set it to 1"
    else:
        return
    raise IncompatibleError(f"This study cannot have a live control: {fault}.")


def arms(learner: Learner, control: State | None, keywords: State) -> tuple[ControlArm | None, State]:
    """Return a control's old plan, if the round and the rules allow it, and the keywords for the learner's side.

    This changes nothing.
    """
    if control is None:
        return None, keywords
    if keywords.get("features") is not None:
        raise IncompatibleError("Under a live control, ask takes no features=. Leave it out, or end the control.")
    # A learner audits what it doubts most, which is no fair sample of its plan.
    fair = keywords | {"audits": RandomAudits(keywords.get("audits"))} if learner.traits.probe_size else keywords
    situation, plan = learner.check_situation(**fair), stayers(learner.oracle.labels, control["items"])
    oracle, seed = learner.oracle, (control["number"], learner.rounds)
    if len(situation.include):
        # A worker who is named without a task goes where the old plan has room, not where the learner would put them.
        losses = np.random.default_rng(seed).random(oracle.dim) / (oracle.max_size + 1) - chosen_mask(plan, oracle.dim)
        given: State = {name: fair[name] for name in fair.keys() & {"exclude", "include", "problem", "audits"}}
        pins = check_situation(oracle, **given, best=lambda own, wanted: own.solve(oracle, losses, wanted))
        situation = situation._replace(include=pins.include, audited=pins.audited)
    action = learner.under_rules(situation).nearest(oracle, plan, seed)
    if action is None:
        return None, keywords
    return ControlArm(action, situation, control["share"]), fair


def chances(learner: Learner, plan: ControlArm | None, keywords: State) -> Floats:
    """Return each outcome's chance of being seen in a round that may go to this plan."""
    own = learner.chances(**keywords)
    if plan is None:
        return own
    mixed = (1 - plan.share) * own
    if size := learner.traits.probe_size:
        mixed[plan.action] += plan.share * plan.situation.audit_chances(plan.action, size)
    else:
        mixed[learner.oracle.view(plan.action, None).elements] += plan.share
    return mixed


def gain(ledger: Ledger, turn: Turn, learner: Learner, control: State | None, last: int, confidence: float) -> Gain:
    """Compare the two sides over the rounds since the control began, up to the decision `last`."""
    confidence = as_confidence(confidence)
    if control is None:
        raise InputError("This study has had no live control. Start one with control(old_plan, share=0.1).")
    rounds: list[tuple[float, ...]] = []
    objectives: list[float] = []
    left_out: list[tuple[int, str]] = []
    ends_after = control["after"] + control["rounds"] if "rounds" in control else None
    epochs, reached, heaviest, last = set(), control["after"], 0.0, min(last, ends_after or last)
    for entry, end in closed_entries(ledger, turn, control["after"], last):
        if (drawn := entry.record.get("control", {})).get("plan") != control["number"] or is_cancellation(end):
            # The control was paused, or a local copy had not heard of it yet, or the round never took place.
            pass
        elif drawn["played"] is None:
            left_out.append((entry.decision.id, "unplayable"))
        elif end is None:
            # Good news may come sooner than bad, so nothing counts past a round that is still open.
            break
        elif np.isnan(payoff := _payoff(learner, entry, entry.report(end))) or np.isnan(
            objective := _known_loss(learner, entry, end)
        ):
            left_out.append((entry.decision.id, "missing"))
        else:
            rounds.append((payoff, drawn["played"], drawn["share"], drawn.get("volume", len(control["items"]))))
            volumes = entry.decision.circumstances.volumes
            heaviest = max(heaviest, 1.0 if volumes is None else float(volumes.max()))
            epochs.add(entry.epoch)
            objectives.append(objective)
        reached = entry.decision.id
    payoffs, controlled, shares, sizes = np.array(rounds).reshape(-1, 4).T
    with turn():
        ends = [_range(learner, ledger.epochs, each) for each in {*epochs, ledger.epochs.last}]
    rewards = -learner.sign * payoffs - objectives
    final = reached == ends_after and min(controlled.sum(), (1 - controlled).sum()) > 1
    # A round's own problem may allow a larger action than the usual one, and some ranges may be left.
    known = min(objectives, default=0.0), max(objectives, default=0.0)
    reach = np.append(np.subtract.outer(-learner.sign * (heaviest or 1.0) * np.ravel(ends), known), rewards)
    value, low, high = live_gain(rewards, controlled, shares, reach.min(), reach.max(), confidence)
    if final:
        value, low, high = final_gain(rewards, controlled > 0, shares, sizes, confidence)
    return Gain(
        value=value,
        low=low,
        high=high,
        confidence=confidence,
        items=list(control["items"]),
        share=0.0 if last == ends_after else control["share"],
        rounds=len(rounds),
        controlled=int(controlled.sum()),
        unplayable=sum(why == "unplayable" for _, why in left_out),
        missing=sum(why == "missing" for _, why in left_out),
        left_out=dict(left_out[-100:]),
        waiting=last - reached,
        volume=float(sizes.mean()) if len(sizes) else float(len(control["items"])),
        ends_after=ends_after,
        final=bool(final),
    )


def _payoff(learner: Learner, entry: DecisionEntry, report: StoredReport) -> float:
    """Return what the round earned or lost, or NaN if the report does not show it."""
    values, shows, decision = report.values, learner.traits.shows, report.as_played(entry.decision)
    situation, asked = decision.circumstances, entry.decision
    volumes = situation.weighted(np.ones(len(decision.labels)))
    if not len(values) and len(decision.action):
        return np.nan
    if report.summed or shows == "total":
        # A total cannot be split by volumes.
        own = volumes[decision.action]
        return np.nan if len(set(own)) > 1 else float(values.sum() * own.max(initial=0))
    if shows == "probe":
        # Each audit that was drawn stands for an equal part of the volume, or for itself if it was sure to be.
        weights = np.zeros(len(volumes))
        chances = situation.audit_chances(asked.action, learner.traits.probe_size)
        weights[asked.action] = volumes[asked.action] / np.maximum(chances, 1e-300)
        weights = (
            weights[decision.view.elements] * np.isin(decision.view.elements, asked.view.elements) * ~np.isnan(values)
        )
        if not weights.any() or not chances.all():
            return np.nan
        return float(np.average(np.nan_to_num(values), weights=weights) * volumes[asked.action].sum())
    values = (values[decision.action] if shows == "all" else values) * volumes[decision.action]
    # In a cascade, nothing below the click has a value.
    return 1.0 if isinstance(learner.oracle.feedback, Cascade) and (values == 1).any() else float(values.sum())


def _known_loss(learner: Learner, entry: DecisionEntry, end: Event) -> float:
    """Return the round's costs and a model's known loss, or NaN if the model does not allow what was played."""
    situation, action = entry.decision.circumstances, entry.as_played(end).action
    costs = 0.0 if situation.costs is None else float(situation.costs[action].sum())
    if not (problem := situation.variant.problem if situation.variant else entry.terms.problem).has_objective:
        return costs
    try:
        return costs + problem.objective_of(action, learner.oracle.time_limit)
    except InfeasibleError:
        return np.nan


def _range(learner: Learner, epochs: Epochs, number: int) -> tuple[float, float]:
    """Return the least and the greatest payoff of an epoch's actions, from their sizes alone."""
    if isinstance(learner.oracle.feedback, Cascade):
        return 0.0, 1.0
    problem = epochs[number].problem
    low, high = accepted_outcomes(epochs, number).bounds(problem.dim)
    sizes = slice(problem.min_size, problem.max_size + 1)
    least, most = (np.append(0, np.cumsum(each))[sizes] for each in (np.sort(low), np.sort(high)[::-1]))
    return float(least.min()), float(most.max())

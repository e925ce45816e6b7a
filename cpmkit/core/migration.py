"""Moving to another problem: which elements stay, and what their ranges and options become."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.feedback.models import LinearFeedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.labels import abridged
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem, same_labels
from cpmkit.core.rules.rule import Standing
from cpmkit.core.state import State


def is_two_way(problem: Problem) -> bool:
    """Return whether the elements are edges without a direction, which may be spelt either way round."""
    return hasattr(problem, "tails") and not getattr(problem, "directed", False)


def turned(label: Any) -> Label:
    """Return an edge's label with its ends swapped, and any other as it is."""
    return (label[1], label[0], *label[2:]) if isinstance(label, tuple) and len(label) > 1 else label


def positions(wanted: Problem, among: Problem) -> Indices:
    """Return the index that each of one problem's elements has in another, or -1.

    The two directions of a road that was two-way both come from it. Two two-way roads never do.
    """
    find, single = among.labels.find, is_two_way(wanted)

    def position(label: Label) -> int:
        found = find(label)
        if found is None and (single or is_two_way(among)):
            found = find(turned(label))
        if found is not None and single and (spelt := among.labels[found]) != label:
            # Another of the wanted may be spelt just so.
            twin = wanted.labels.find(spelt)
            return -1 if twin is not None and wanted.labels[twin] == spelt else found
        return -1 if found is None else found

    return np.fromiter(map(position, wanted.labels), dtype=np.int64, count=wanted.dim)


def stacked(blocks: list[Any]) -> Any:
    """Return the rows of all blocks, as a sparse matrix if any block is one."""
    if not any(hasattr(each, "tocsr") for each in blocks):
        return np.vstack(blocks)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(each) for each in blocks], format="csr")


class Origin(NamedTuple):
    """An earlier problem with its settings, and the indices there and now of the elements that were last seen in it."""

    problem: Problem
    outcomes: Outcomes
    options: State
    old: Indices
    new: Indices


class Lineage:
    """Where the elements of a new problem come from. One that is in no origin is a newcomer."""

    def __init__(self, problem: Problem, origins: list[Origin]) -> None:
        self.problem, self.origins = problem, origins

    def carry(self, read: Callable[[Origin], Any], default: Any) -> Floats:
        """Give each element its last value. `read` returns an origin's values, or None; the rest get `default`."""
        values = np.full(self.problem.dim, default, dtype=np.float64)
        for then in self.origins:
            if (stored := read(then)) is not None and np.shape(stored) in ((), (then.problem.dim,)):
                values[then.new] = np.broadcast_to(stored, then.problem.dim)[then.old]
        return values

    def heirs(self, labels: list[Label]) -> list[list[Label]]:
        """Return for each earlier label those of the new problem that come from it, but are not found by it."""
        heirs: list[list[Label]] = [[] for _ in labels]
        now = self.problem.labels
        for then in self.origins if hasattr(self.problem, "tails") else ():
            children: dict[int | None, list[int]] = {}
            for parent, child in zip(then.old.tolist(), then.new.tolist(), strict=True):
                children.setdefault(parent, []).append(child)
            for label, found in zip(labels, heirs, strict=True):
                own = children.get(then.problem.labels.find(label), ())
                found += [now[child] for child in own if child != now.find(label)]
        return heirs


def next_oracle(
    old: OracleSpec, lineage: Lineage, target: Problem | OracleSpec, outcomes: Outcomes | None
) -> OracleSpec:
    """Return the oracle to go on with, which is `target` if that is one, or refuse what nothing could carry over to."""
    if not any(len(each.new) for each in lineage.origins):
        raise InputError(
            f"The new problem shares no label with the old, so nothing would carry over: its labels look like "
            f"{lineage.problem.labels[0]!r}, and the old like {old.labels[0]!r}. Spell them alike, or start afresh."
        )
    if isinstance(target, OracleSpec) and outcomes is not None:
        raise InputError("An oracle has its outcomes already. Leave outcomes= out, or pass the problem alone.")
    new = target if isinstance(target, OracleSpec) else _oracle_like(old, lineage, outcomes)
    assert old.outcomes is not None
    if new.outcomes is None or new.outcomes.sign != old.outcomes.sign:
        fault = f"outcomes are {old.outcomes!r}, not {new.outcomes!r}"
    elif type(new.feedback) is not type(old.feedback):
        fault = f"feedback is {old.feedback!r}, not {new.feedback!r}"
    else:
        return new
    raise IncompatibleError(f"What was learnt cannot carry over: the {fault}. Keep that, or start afresh.")


def _oracle_like(old: OracleSpec, lineage: Lineage, outcomes: Outcomes | None) -> OracleSpec:
    problem, own_feedback = lineage.problem, old.feedback is old.problem.feedback
    assert old.outcomes is not None
    if outcomes is None and old.outcomes is not old.problem.outcomes:
        low, high = old.outcomes.low, old.outcomes.high
        if isinstance(low, np.ndarray) and problem.payoffs is None:
            low = lineage.carry(lambda then: then.outcomes.bounds(then.problem.dim)[0], low.min())
        if isinstance(high, np.ndarray) and problem.payoffs is None:
            high = lineage.carry(lambda then: then.outcomes.bounds(then.problem.dim)[1], high.max())
        outcomes = type(old.outcomes)(low, high, out_of_range=old.outcomes.out_of_range)
    coded = isinstance(old.feedback, LinearFeedback) and not own_feedback
    if coded or (new := old.remade(problem, None if own_feedback else old.feedback, outcomes)) is None:
        raise InputError(
            "The oracle holds code that was written for the old problem's elements. "
            "Build a new oracle with make_oracle, and pass that to migrate."
        )
    return new


def carried_options(old: Problem, options: State, lineage: Lineage, oracle: OracleSpec, changes: State) -> State:
    """Return a learner's options with these changes, and each element's values in its new place."""
    carried = options | changes
    if oracle.payoffs is not None or same_labels(old.labels, oracle.labels):
        return carried

    def given(name: str) -> bool:
        return name not in changes and options.get(name) is not None

    if given("noise") and np.ndim(noise := np.asarray(options["noise"])):
        carried["noise"] = lineage.carry(lambda then: then.options.get("noise"), noise.max())
    if given("rules") and _lists(options["rules"], dict):
        carried["rules"] = [_carried_rule(each, lineage) for each in options["rules"]]
    if given("features"):
        carried["features"] = _carried_features(options["features"], lineage)
    if given("groups") and _lists(options["groups"], dict | str):
        carried["groups"] = _carried_groups(options["groups"], lineage)
    if given("prior") and "features" in changes and (changes["features"] is None) != (options.get("features") is None):
        raise InputError("With features, a prior is about their weights. Pass a new prior= too, or prior=None.")
    # With features, the prior is about their weights and stays as it is.
    if given("prior") and options.get("features") is None:
        carried["prior"] = _carried_prior(options["prior"], lineage, oracle)
    return carried


def _lists(option: Any, kind: Any) -> bool:
    """A plugin's learner may mean something else by an option's name."""
    return isinstance(option, list) and all(isinstance(each, kind) for each in option)


def _carried_rule(rule: State, lineage: Lineage) -> State:
    """Extend a rule to the elements that go on under labels by which it would not find them."""
    if isinstance(spend := rule.get("spend"), dict):
        heirs = zip(lineage.heirs(list(spend)), spend.values(), strict=True)
        return rule | {"spend": {label: amount for labels, amount in heirs for label in labels} | spend}
    if isinstance(groups := rule.get("groups"), dict):
        return rule | {"groups": {name: [*chain(each, *lineage.heirs(each))] for name, each in groups.items()}}
    return rule


def _carried_features(present: Any, lineage: Lineage) -> Any:
    blocks, elements = [], NO_INDICES
    for then in lineage.origins:
        stored: Any = then.options.get("features")
        if np.shape(stored)[1:] == np.shape(present)[1:]:
            blocks.append(stacked([stored])[then.old])
            elements = np.append(elements, then.new)
    if len(lacking := np.setdiff1d(np.arange(lineage.problem.dim), elements)):
        raise InputError(
            f"The learner has no features for {abridged(lineage.problem.labels.take(lacking))}. "
            "Pass features= to migrate, with a row for every element of the new problem."
        )
    return stacked(blocks)[np.argsort(elements)]


def _carried_groups(present: list[Any], lineage: Lineage) -> list[Any]:
    """Put each element in the groups that it was last in. A group that empties stays, for those who come back."""
    carried: list[Any] = [{name: [] for name in each} if isinstance(each, dict) else each for each in present]
    for then in lineage.origins:
        for ours, theirs in zip(carried, then.options.get("groups") or (), strict=False):
            for name in ours.keys() & theirs.keys() if isinstance(ours, dict) and isinstance(theirs, dict) else ():
                members = np.isin(then.old, then.problem.labels.locate(theirs[name]))
                ours[name] += lineage.problem.labels.take(then.new[members])
    return carried


def _carried_prior(prior: Any, lineage: Lineage, oracle: OracleSpec) -> tuple[Floats, Floats]:
    assert oracle.outcomes is not None
    mean, sd = (np.atleast_1d(each) for each in prior)
    low, high = oracle.outcomes.bounds(oracle.dim)
    # A prior that told the elements apart says nothing of a newcomer, who gets the whole range.
    fresh = ((low + high) / 2, (high - low) / 12**0.5) if np.ptp(mean) or np.ptp(sd) else (mean[0], sd[0])

    if not np.ndim(prior[0]) and not np.ndim(prior[1]):
        return np.full(oracle.dim, mean[0]), np.full(oracle.dim, sd[0])

    def part(index: int) -> Floats:
        return lineage.carry(lambda then: _own_prior(then.options)[index], fresh[index])

    return part(0), part(1)


def _own_prior(options: State) -> tuple[Any, Any]:
    """Return an earlier prior if it was about the elements, and not about the weights of features."""
    return (options.get("features") is None and options.get("prior")) or (None, None)


class Heir(Protocol):
    """The learner after a migration."""

    oracle: OracleSpec

    @property
    def rules(self) -> Any:
        """Its rules, as plain data."""

    def standing(self) -> list[Standing]:
        """Return how each of them stands."""


def lapses(old: Problem, standings: list[Standing], learner: Heir, added: list[Label]) -> list[str]:
    """Name what held for the old problem and its rules' standings, and does not for this learner."""
    found, new = [], learner.oracle.problem
    if (fewer := len(old.sum_limits) - len(new.sum_limits)) > 0:
        found.append(f"The new problem lacks {fewer} of the limits that subject_to had set.")
    before, after = (
        dict.fromkeys(name for each in listed for name in each.figures.get("uses", ()))
        for listed in (standings, learner.standing())
    )
    if ended := [name for name in before if name not in after]:
        found.append(f"The Quota's account has ended for {abridged(ended)}.")
    if dropped := Counter(each.rule for each in standings) - Counter(each.rule for each in learner.standing()):
        found.append(f"These rules have ended, with their accounts: {', '.join(dropped.elements())}.")
    for rule in learner.rules or ():
        if isinstance(spend := rule.get("spend"), dict):
            priced = {new.labels.find(label) for label in spend}
            if free := [label for label in added if new.labels.find(label) not in priced]:
                found.append(f"The Budget lists no spend for {abridged(free)}, so it counts none.")
    return found

"""Planning a move to another problem: which elements stay, and what their ranges and options become."""

import inspect
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.core.arrays import NO_INDICES, Floats, Label
from cpmkit.core.backend_oracle import BackendOracle
from cpmkit.core.errors import IncompatibleError, InputError, UnsupportedError, did_you_mean
from cpmkit.core.feedback.models import LinearFeedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.labelled import by_column
from cpmkit.core.labels import abridged
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem, check_problem, same_labels
from cpmkit.core.rules.rule import Standing
from cpmkit.core.state import State
from cpmkit.learners.stochastic.thompson import Thompson
from cpmkit.registry.oracles import implies_negative_weights, make_oracle
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack
from cpmkit.study.migration.ancestry import Ancestry, Roster


@dataclass(frozen=True, kw_only=True)
class Migration:
    """What `Study.migrate` did.

    Attributes:
        added: The labels that the study has never had before.
        returned: Those that an earlier migration had removed.
        removed: Those that are gone. What is known of them stays in the file.
        changed: False if the study already had this problem and these settings.
        lapsed: A sentence for each limit, account or control that no longer holds as it did.
    """

    added: list[Label]
    returned: list[Label]
    removed: list[Label]
    changed: bool
    lapsed: list[str]


class NextEpoch(NamedTuple):
    """The next epoch. `donor` is the latest epoch whose learner had forgotten nothing of the new problem's elements."""

    oracle: OracleSpec
    options: State
    donor: int
    report: Migration


def stacked(blocks: list[Matrix]) -> Matrix:
    """Return the rows of all blocks, as a sparse matrix if any block is one."""
    if not any(hasattr(each, "tocsr") for each in blocks):
        return np.vstack(blocks)
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(each) for each in blocks], format="csr")


def plan(roster: Roster, learner: Learner, target: Any, outcomes: Outcomes | None, changes: State) -> NextEpoch:
    """Check a migration, and work out its oracle and its learner's options."""
    old, then = learner.oracle, roster.epochs[roster.epochs.last]
    problem = target.problem if isinstance(target, OracleSpec) else check_problem(target)
    ancestry = Ancestry(roster, problem)
    if ancestry.epoch.max() < 0:
        raise InputError(
            f"The new problem shares no label with the study, so nothing would carry over: its labels look like "
            f"{problem.labels[0]!r}, and the study's like {old.labels[0]!r}. Spell them alike, or start a new study."
        )
    if isinstance(target, OracleSpec) and outcomes is not None:
        raise InputError("An oracle has its outcomes already. Leave outcomes= out, or pass the problem alone.")
    oracle = target if isinstance(target, OracleSpec) else _oracle_like(old, ancestry, outcomes)
    _check_same_kind(old, oracle)
    _check_option_names(learner, changes)
    if "features" in changes:
        changes = changes | {
            "features": by_column(changes["features"], getattr(learner, "feature_names", []), "features")
        }
    unmoved = same_labels(old.labels, problem.labels)
    options = (
        then.options if unmoved else _carried_options(learner, then.options, ancestry, oracle, changes)
    ) | changes
    # The constructor checks the options, and turns them into plain data.
    options = learner.untrained(oracle, options).options()
    # An epoch of an earlier release lacks the options that have been added since.
    same = recipes.difference(then.recipe, oracle) is None and pack(options) == pack(learner.options() | then.options)
    before, after = then.recipe["backend"], recipes.oracle_recipe(oracle)["backend"]
    same = same and all(pack(before[part]) == pack(after[part]) for part in ("name", "state"))
    report = Migration(
        added=problem.labels.take(np.flatnonzero(ancestry.epoch < 0)),
        returned=problem.labels.take(np.flatnonzero((ancestry.epoch >= 0) & (ancestry.source < 0))),
        removed=old.labels.take(np.setdiff1d(np.arange(old.dim), ancestry.source)),
        # What cannot be stored cannot be compared either.
        changed=not same or (then.recipe["problem"]["state"] is None and problem is not old.problem),
        lapsed=[],
    )
    return NextEpoch(oracle, options, ancestry.donor, report)


def lapses(old: Problem, standings: list[Standing], learner: Learner, added: list[Label]) -> list[str]:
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


def _oracle_like(old: OracleSpec, ancestry: Ancestry, outcomes: Outcomes | None) -> OracleSpec:
    problem = ancestry.problem
    own_feedback = old.feedback is old.problem.feedback
    if (isinstance(old.feedback, LinearFeedback) and not own_feedback) or not isinstance(old, BackendOracle):
        raise InputError(
            "This study's oracle holds code that was written for the old problem's elements. "
            "Build a new oracle with make_oracle, and pass that to migrate."
        )
    assert old.outcomes is not None
    if outcomes is None and old.outcomes is not old.problem.outcomes:
        low, high = old.outcomes.low, old.outcomes.high
        if isinstance(low, np.ndarray) and problem.payoffs is None:
            low = ancestry.carry(lambda then: then.outcomes.bounds(then.problem.dim)[0], low.min())
        if isinstance(high, np.ndarray) and problem.payoffs is None:
            high = ancestry.carry(lambda then: then.outcomes.bounds(then.problem.dim)[1], high.max())
        outcomes = type(old.outcomes)(low, high, out_of_range=old.outcomes.out_of_range)
    feedback = None if own_feedback else old.feedback
    build = partial(make_oracle, problem, feedback=feedback, outcomes=outcomes, **old.options)
    if not old.automatic:
        return build(backend=old.backend)
    with suppress(UnsupportedError):
        kept = build(backend=old.backend)
        if kept.guarantee.exact and (kept.guarantee.negative_weights or not implies_negative_weights(kept)):
            kept.automatic = True
            return kept
    return build(backend="auto")


def _check_same_kind(old: OracleSpec, new: OracleSpec) -> None:
    assert old.outcomes is not None
    if new.outcomes is None or new.outcomes.sign != old.outcomes.sign:
        fault = f"outcomes are {old.outcomes!r}, not {new.outcomes!r}"
    elif type(new.feedback) is not type(old.feedback):
        fault = f"feedback is {old.feedback!r}, not {new.feedback!r}"
    else:
        return
    raise IncompatibleError(f"What was learnt cannot carry over: the study's {fault}. Keep that, or start a new study.")


def _check_option_names(learner: Learner, changes: State) -> None:
    known = [name for name in inspect.signature(type(learner)).parameters if name not in ("oracle", "seed")]
    for name in changes.keys() - known:
        raise InputError(f"{learner.name} has no option {name!r} that can be changed.{did_you_mean(name, known)}")


def _carried_options(learner: Learner, options: State, ancestry: Ancestry, oracle: OracleSpec, changes: State) -> State:
    """Move the options that have a value for each element to the elements' new places."""
    carried = dict(options)
    if oracle.payoffs is not None:
        return carried

    def given(name: str) -> bool:
        return name not in changes and options.get(name) is not None

    if given("noise") and np.ndim(noise := np.asarray(options["noise"])):
        carried["noise"] = ancestry.carry(lambda then: then.options.get("noise"), noise.max())
    if given("rules") and learner.standing():
        carried["rules"] = [_carried_rule(each, ancestry) for each in options["rules"]]
    if given("features"):
        carried["features"] = _carried_features(options["features"], ancestry)
    # A plugin's learner may mean something else by that name.
    if given("groups") and isinstance(learner, Thompson):
        carried["groups"] = _carried_groups(options["groups"], ancestry)
    if given("prior") and "features" in changes and (changes["features"] is None) != (options.get("features") is None):
        raise InputError("With features, a prior is about their weights. Pass a new prior= too, or prior=None.")
    # With features, the prior is about their weights and stays as it is.
    if given("prior") and options.get("features") is None:
        carried["prior"] = _carried_prior(options["prior"], ancestry, oracle)
    return carried


def _carried_rule(rule: State, ancestry: Ancestry) -> State:
    """Extend a rule to the elements that go on under labels by which it would not find them."""
    if isinstance(spend := rule.get("spend"), dict):
        heirs = zip(ancestry.heirs(list(spend)), spend.values(), strict=True)
        return rule | {"spend": {label: amount for labels, amount in heirs for label in labels} | spend}
    if isinstance(groups := rule.get("groups"), dict):
        return rule | {"groups": {name: [*chain(each, *ancestry.heirs(each))] for name, each in groups.items()}}
    return rule


def _carried_features(present: Matrix, ancestry: Ancestry) -> Matrix:
    blocks, elements = [], NO_INDICES
    for then, old, new in ancestry.origins():
        stored: Any = then.options.get("features")
        if np.shape(stored)[1:] == np.shape(present)[1:]:
            blocks.append(stacked([stored])[old])
            elements = np.append(elements, new)
    if len(lacking := np.setdiff1d(np.arange(ancestry.problem.dim), elements)):
        raise InputError(
            f"The learner has no features for {abridged(ancestry.problem.labels.take(lacking))}. "
            "Pass features= to migrate, with a row for every element of the new problem."
        )
    return stacked(blocks)[np.argsort(elements)]


def _carried_groups(present: list[Any], ancestry: Ancestry) -> list[Any]:
    """Put each element in the groups that it was last in. A group that empties stays, for those who come back."""
    carried: list[Any] = [{name: [] for name in each} if isinstance(each, dict) else each for each in present]
    for then, old, new in ancestry.origins():
        for ours, theirs in zip(carried, then.options.get("groups") or (), strict=False):
            for name in ours.keys() & theirs.keys() if isinstance(ours, dict) and isinstance(theirs, dict) else ():
                ours[name] += ancestry.problem.labels.take(new[np.isin(old, then.problem.labels.locate(theirs[name]))])
    return carried


def _carried_prior(prior: Any, ancestry: Ancestry, oracle: OracleSpec) -> tuple[Floats, Floats]:
    assert oracle.outcomes is not None
    mean, sd = (np.atleast_1d(each) for each in prior)
    low, high = oracle.outcomes.bounds(oracle.dim)
    # A prior that told the elements apart says nothing of a newcomer, who gets the whole range.
    fresh = ((low + high) / 2, (high - low) / 12**0.5) if np.ptp(mean) or np.ptp(sd) else (mean[0], sd[0])

    if not np.ndim(prior[0]) and not np.ndim(prior[1]):
        return np.full(oracle.dim, mean[0]), np.full(oracle.dim, sd[0])

    def part(index: int) -> Floats:
        return ancestry.carry(lambda then: _own_prior(then.options)[index], fresh[index])

    return part(0), part(1)


def _own_prior(options: State) -> tuple[Any, Any]:
    """Return an epoch's prior if it was about the elements, and not about the weights of features."""
    return (options.get("features") is None and options.get("prior")) or (None, None)

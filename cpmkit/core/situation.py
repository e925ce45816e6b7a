"""One round's inputs, and the oracle call that respects them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

from cpmkit.core.arrays import (
    NO_INDICES,
    Floats,
    Indices,
    as_count,
    as_floats,
    as_indices,
    as_positive,
    distinct,
    overlap,
)
from cpmkit.core.context import Context, as_context
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.labelled import Keyed, by_label, frame_rows, keyed
from cpmkit.core.labels import Labels, abridged, as_label
from cpmkit.core.limits import check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.core.sums import Limit, per_element


class Variant:
    """A round's problem, or the changes that make it from the usual one. Each follows from the other when needed."""

    def __init__(self, usual: Problem, given: Problem | State) -> None:
        self._usual = usual
        self.__dict__["changes" if isinstance(given, dict) else "problem"] = given

    @cached_property
    def problem(self) -> Problem:
        """The round's problem."""
        return self._usual.with_changes(self.changes)

    @cached_property
    def changes(self) -> State:
        """Plain data."""
        return self.problem.changes_from(self._usual)


class RuleTerms(Protocol):
    """What the rules ask of one round."""

    limits: list[Limit]
    prices: Floats | None

    def solve(self, usual: OracleSpec, situation: Situation, weights: Floats) -> Indices:
        """Return a good action that keeps the rules."""

    def without_each(self) -> Iterator[tuple[str, RuleTerms]]:
        """Yield each rule's name, with the terms of all the others."""

    def allow(self, action: Indices, dim: int) -> bool:
        """Return whether no rule vetoes this action."""


class RandomAudits(NamedTuple):
    """Passed as `audits=` around its usual value, it has the audits drawn by `Situation.audit_chances`."""

    audits: Any


class Situation(NamedTuple):
    """What a caller said of this round, checked. It is passed along, and a decision remembers all but the last three.

    Attributes:
        exclude: The unavailable elements.
        include: The pinned ones.
        variant: The round's own problem, or None.
        costs: Each element's known cost, or None.
        context: What is known of the round, or None.
        audits: How many elements to audit, or None for the feedback model's own number.
        volumes: How many times each element's outcome counts, or None for once.
        audited: The pinned elements that must be among the audits.
        sampled: Whether the other audits are drawn at random, so that they show the payoff without bias.
        extra_budget: What this round adds to the budget, beside the usual.
        spend: What each element is expected to spend in this round, or None for what the budget expects.
        oracle: The oracle of `variant`.
        shift: How far the round's features are from the usual ones, or None.
        terms: What the rules ask of this round, or None.
    """

    exclude: Indices = NO_INDICES
    include: Indices = NO_INDICES
    variant: Variant | None = None
    costs: Floats | None = None
    context: Context | None = None
    audits: int | None = None
    volumes: Floats | None = None
    audited: Indices = NO_INDICES
    sampled: bool = False
    extra_budget: float | None = None
    spend: Floats | None = None
    oracle: OracleSpec | None = None
    shift: Any = None
    terms: RuleTerms | None = None

    @property
    def restricts(self) -> bool:
        """Whether some of the usual actions may be ruled out, rules aside."""
        return bool(len(self.exclude) or len(self.include) or self.variant)

    @property
    def is_plain(self) -> bool:
        """Whether the oracle's own `minimiser`, given the exclusions, makes the round's choice."""
        return not (len(self.include) or self.variant or self.terms) and self.costs is self.volumes is None

    def remembered(self) -> Situation:
        """Return the part that a decision keeps."""
        return self if self.oracle is self.shift is self.terms is None else Situation(*self[:-3])

    def oracle_for(self, usual: OracleSpec) -> OracleSpec:
        """Return the oracle that solves this round."""
        return usual if self.variant is None else self.oracle or usual.under(self.variant.problem)

    def admits(self, usual: OracleSpec, action: Indices) -> bool:
        """Return whether an action of the usual problem can be played in this round, rules aside."""
        chosen = set(action.tolist())
        if not chosen.isdisjoint(self.exclude.tolist()) or not chosen.issuperset(self.include.tolist()):
            return False
        return self.variant is None or self.variant.problem.contains(action)

    def minimiser(self, usual: OracleSpec, weights: Floats, *, objective: bool = True) -> Indices:
        """Return the round's action of least weight, costs and rules aside, and with or without a known objective."""
        oracle = self.oracle_for(usual) if objective else self.oracle_for(usual).without_objective
        if len(self.include) or not (oracle.solver.guarantee.negative_weights or weights[weights.argmin()] >= 0):
            # These may be refused, so they take the way that checks.
            return np.array(oracle.argmin(weights, include=self.include, exclude=self.exclude).action)
        return oracle.minimiser(weights, self.exclude)

    def weighted(self, values: Floats) -> Floats:
        """Return each element's value, or rows of them, as often as it counts in this round."""
        return values if self.volumes is None else values * self.volumes

    def solve(self, usual: OracleSpec, losses: Floats, wanted: Indices = NO_INDICES) -> Indices:
        """Return the round's best action for these losses, with `wanted` in it if it can be."""
        weights = self.weighted(losses) if self.costs is None else self.weighted(losses) + self.costs
        if len(wanted):
            # A prize that outweighs any action is quicker than forcing them in.
            weights = weights.copy()
            weights[wanted] -= 4 * usual.max_size * np.abs(weights).max() + 1e-300
        action = self.minimiser(usual, weights) if self.terms is None else self.terms.solve(usual, self, weights)
        # A price is the same in every slot, so it has no say in the order.
        return usual.in_order(action, losses)

    def nearest(self, usual: OracleSpec, plan: Indices, seed: Any) -> Indices | None:
        """Return the round's action with the most elements of an old plan, and random ones in its gaps.

        The rules' terms have a say in the gaps only. It is None if they forbid that much of the plan, or none is left.
        """
        oracle, action = self.oracle_for(usual), plan
        whole = self.admits(usual, plan) and oracle.problem.contains(plan)
        if not whole:
            weights = np.random.default_rng(seed).random(usual.dim) / (oracle.max_size + 1)
            weights[plan] -= 1
            if not oracle.guarantee.negative_weights:
                weights = np.where(weights < 0, 0.0, weights + 1)
            action = self.minimiser(usual, weights, objective=False)
            if not np.isin(action, plan).any():
                return None
        if self.terms is not None and not self.terms.allow(action, usual.dim):
            limits, pins = self.terms.limits, (self.include, self.exclude)
            other = None if whole else oracle.without_objective.least_within(limits, weights, *pins)
            if other is None or np.isin(other, plan).sum() < np.isin(action, plan).sum():
                return None
            action = other
        if whole:
            return plan
        places = np.full(usual.dim, float(len(plan)))
        places[plan] = np.arange(len(plan))
        return usual.in_order(action, places)

    def audit_chances(self, action: Indices, usual_size: int) -> Floats:
        """Return each chosen element's chance of a random audit: in proportion to its volume, where that is below 1."""
        size = usual_size if self.audits is None else self.audits
        volumes = np.ones(len(action)) if self.volumes is None else self.volumes[action] + 1e-100
        sure = np.isin(action, self.audited)
        while not sure.all():
            chances = np.where(sure, 1.0, max(size - sure.sum(), 0) * volumes / volumes[~sure].sum())
            if chances.max() <= 1:
                return chances
            sure |= chances > 1
        return np.ones(len(action))

    def random_audits(self, action: Indices, usual_size: int, rng: np.random.Generator) -> Indices | None:
        """Draw audits with those chances, by systematic sampling."""
        order = rng.permutation(len(action))
        ends = np.cumsum(self.audit_chances(action, usual_size)[order]) + rng.random()
        drawn = np.sort(action[order[np.diff(np.floor(ends), prepend=0.0) > 0]])
        return drawn if len(drawn) else None

    def keywords(self, labels: Labels) -> dict[str, Any]:
        """Return the keywords of `ask` that were given."""
        given = {
            "exclude": labels.take(self.exclude) or None,
            "include": labels.take(self.include) or None,
            "problem": self.variant and self.variant.problem,
            "costs": None if self.costs is None else self.costs.copy(),
            "context": None if self.context is None else self.context.copy(),
            "audits": labels.take(self.audited) or self.audits,
            "volumes": None if self.volumes is None else self.volumes.copy(),
            "extra_budget": self.extra_budget,
            "spend": None if self.spend is None else self.spend.copy(),
        }
        return {name: value for name, value in given.items() if value is not None}

    def to_state(self) -> State:
        """Describe the remembered part as plain data, without what is as usual."""
        state = {
            "exclude": self.exclude if len(self.exclude) else None,
            "include": self.include if len(self.include) else None,
            "problem": self.variant and self.variant.changes,
            "costs": self.costs,
            "context": self.context,
            "audits": self.audits,
            "volumes": self.volumes,
            "audited": self.audited if len(self.audited) else None,
            "sampled": self.sampled or None,
            "extra_budget": self.extra_budget,
            "spend": self.spend,
        }
        return {name: value for name, value in state.items() if value is not None}


USUAL = Situation()
_NONE = ()
_LARGEST_BATCH = 10_000_000


def situation_from_state(state: State | None, problem: Problem) -> Situation:
    """Rebuild what `Situation.to_state` described, for a round of this usual problem."""
    if not state:
        return USUAL
    given: State = {name: state[name] for name in ("audits", "sampled", "extra_budget") if name in state}
    for name in state.keys() & {"exclude", "include", "audited"}:
        given[name] = as_indices(state[name], problem.dim, name)
    for name in state.keys() & {"costs", "volumes", "spend"}:
        given[name] = as_floats(state[name], name, shape=(problem.dim,))
    variant = Variant(problem, state["problem"]) if "problem" in state else None
    return Situation(variant=variant, context=as_context(state.get("context")), **given)


def check_situation(
    usual: OracleSpec,
    exclude: Any = (),
    include: Any = (),
    problem: Problem | None = None,
    costs: Any = None,
    context: Any = None,
    audits: Any = None,
    volumes: Any = None,
    extra_budget: Any = None,
    *,
    best: Callable[[Situation, Indices], Indices] | None = None,
) -> Situation:
    """Check a caller's keywords, and that some action is left.

    With `best`, which gives the best known action with some elements in it if it can, a pin or an audit may name just
    one side of a pair, such as a worker.
    """
    if exclude is include is _NONE and problem is costs is audits is volumes is extra_budget is None:
        checked = as_context(context)
        return USUAL if checked is None else Situation(NO_INDICES, NO_INDICES, None, None, checked)
    audits, listed, sampled = _as_audits(usual, audits)
    (pinned, anywhere), (audited, anyone) = (_as_pins(usual, each, best) for each in (include, listed))
    banned, pinned = _as_set(usual, exclude), np.union1d(pinned, audited) if len(audited) else pinned
    oracle = variant = None
    if problem is not None and problem is not usual.problem:
        oracle, variant = usual.under(problem), Variant(usual.problem, problem)
    if overlap(pinned, banned):
        both = np.intersect1d(pinned, banned)
        raise InputError(f"{abridged(usual.labels.take(both))} is both pinned and excluded. Leave out one of the two.")
    known = None if costs is None else _as_costs(oracle or usual, costs)
    volumes = None if volumes is None else _as_volumes(oracle or usual, volumes)
    extra = None if extra_budget is None else as_positive(extra_budget, "extra_budget")
    situation = Situation(
        banned, pinned, variant, known, as_context(context), audits, volumes, audited, sampled, extra, None, oracle
    )
    # This fails, if nothing is left, before the learner has changed anything. A trip has a route once it is built.
    doubtful = variant and (variant.problem.trip_number is None or variant.problem.sum_limits)
    if len(pinned) or ((doubtful or len(banned)) and usual.linear):
        situation.minimiser(usual, np.ones(usual.dim))
    elif len(banned):
        assert usual.outcomes is not None
        usual.best(usual.outcomes.bounds(usual.outcome_dim)[usual.outcomes.sign > 0], exclude=banned)
    if best is not None and (groups := anywhere | anyone):
        action = best(situation, np.concatenate(list(groups.values())))
        for name, members in groups.items():
            if not len(own := np.intersect1d(members, action)):
                raise InfeasibleError(f"No action of this round has room for {name!r}. Relax its exclusions or pins.")
            pinned = pinned if np.isin(own, pinned).any() else np.union1d(pinned, own[:1])
            audited = np.union1d(audited, np.intersect1d(own, pinned)[: int(name in anyone)])
        return situation._replace(include=pinned, audited=audited)
    return situation


def as_old_plan(oracle: OracleSpec, labels: Any, problems: Iterable[Problem] = ()) -> Indices:
    """Return the elements of an old plan, which must fit into one action of the usual problem or of one of these."""
    plan = oracle.index(labels)
    if len(np.unique(plan)) == len(plan):
        for problem in chain([oracle.problem], problems):
            if problem.contains(plan):
                return plan
            own = USUAL if problem is oracle.problem else Situation(variant=Variant(oracle.problem, problem))
            if (near := own.nearest(oracle, plan, 0)) is not None and np.isin(plan, near).all():
                return plan
    raise InfeasibleError(
        f"{abridged(oracle.labels.take(plan))} is not an action of {oracle.problem!r}, nor part of one. "
        "List the plan that is in use."
    )


def batch_keywords(count: int, limit: int, contexts: Any, shared: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the keywords of `ask` for each decision of a batch, of which `limit` may be open at once."""
    count = as_count(count, "count", least=0)
    check_size(count, min(limit, _LARGEST_BATCH), "open decisions", "Ask for fewer at once.")
    # A generator would serve only the first decision.
    shared = {name: list(each) if isinstance(each, Iterator) else each for name, each in shared.items()}
    if contexts is None:
        return [shared] * count
    if "context" in shared:
        raise InputError("Give context= for the whole batch, or contexts= with one for each decision, not both.")
    contexts = frame_rows(contexts)
    if isinstance(contexts, Mapping | str) or not isinstance(contexts, Iterable):
        raise InputError("contexts must list one context for each decision. For one that holds for all, use context=.")
    if len(listed := list(contexts)) != count:
        raise InputError(f"contexts has {len(listed):,} entries for {count:,} decisions. Give one for each.")
    return [shared | {"context": each} for each in listed]


def _as_audits(oracle: OracleSpec, audits: Any) -> tuple[int | None, Any, bool]:
    """Return their number, the labels that are named, and whether the rest are drawn at random."""
    if sampled := isinstance(audits, RandomAudits):
        audits = audits.audits
    if audits is None:
        return None, (), sampled
    if not (oracle.traits.probe_size and oracle.traits.singles) or oracle.traits.observers_only:
        raise InputError(f"audits= needs Audit feedback, not {oracle.feedback!r}. Leave it out.")
    if isinstance(audits, Iterable) and not isinstance(audits, str) and getattr(audits, "ndim", True):
        return None, audits, sampled
    return as_count(audits, "audits", least=0), (), sampled


def as_elements(oracle: OracleSpec, labels: Iterable[Any]) -> Indices:
    """Return the elements with these labels, and all those of any group that is named."""
    named, groups = _as_pins(oracle, labels, best=True)
    return np.unique(np.concatenate([named, *groups.values()]))


def _as_pins(oracle: OracleSpec, labels: Any, best: object) -> tuple[Indices, dict[Any, Indices]]:
    """Return the elements that are named, and those of each group that is."""
    groups = {}
    if labels is not _NONE and best is not None and isinstance(labels, Iterable) and not isinstance(labels, str):
        labels = list(map(as_label, labels))
        found = ((each, oracle.labels.members(each)) for each in labels if isinstance(each, str | int))
        groups = {name: each[1] for name, each in found if each}
        labels = [each for each in labels if not (isinstance(each, str | int) and each in groups)]
    return _as_set(oracle, labels), groups


def _as_volumes(oracle: OracleSpec, volumes: Any) -> Floats:
    if oracle.traits.shows == "clicks" or oracle.payoffs is not None:
        raise IncompatibleError("volumes= needs a payoff that is the sum of the chosen elements' outcomes.")
    given = keyed(volumes)
    for name, side in oracle.labels.sides().items() if isinstance(given, Keyed) else ():
        if set(given.keys) <= set(side.names) and (given.binding or isinstance(given.keys[0], str)):
            totals = by_label(dict(zip(given.keys, given.values, strict=True)), Labels(side.names), "volumes")
            volumes = np.ones(oracle.dim)
            volumes[side.elements] = (as_floats(totals, "volumes") / np.maximum(oracle.problem.places(name), 1))[
                side.groups
            ]
            break
    checked = per_element(volumes, oracle.labels, "volumes", missing=1.0)
    if checked.min() < 0:
        raise InputError(f"The volume of {oracle.labels[int(checked.argmin())]!r} is below zero. Give 0 or more.")
    return checked


def _as_set(oracle: OracleSpec, labels: Any) -> Indices:
    return NO_INDICES if type(labels) is tuple and not labels else distinct(oracle.index(labels))


def _as_costs(oracle: OracleSpec, costs: Any) -> Floats:
    checked = per_element(costs, oracle.labels, "costs")
    if not oracle.guarantee.negative_weights and checked.min() < 0:
        raise oracle.unsupported("take the negative weights that a cost below zero may give")
    return checked

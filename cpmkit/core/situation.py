"""One round's inputs, and the oracle call that respects them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, as_count, as_floats, as_indices
from cpmkit.core.context import Context, as_context
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.labelled import frame_rows
from cpmkit.core.labels import Labels, abridged
from cpmkit.core.limits import check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.core.sums import per_element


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

    def solve(self, usual: OracleSpec, situation: Situation, weights: Floats) -> Indices:
        """Return a good action that keeps the rules."""

    def allow(self, action: Indices, dim: int) -> bool:
        """Return whether no rule vetoes this action."""


class Situation(NamedTuple):
    """What a caller said of this round, checked. It is passed along, and a decision remembers the first six fields.

    Attributes:
        exclude: The unavailable elements.
        include: The pinned ones.
        variant: The round's own problem, or None.
        costs: Each element's known cost, or None.
        context: What is known of the round, or None.
        audits: How many elements to audit, or None for the feedback model's own number.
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
        return not (len(self.include) or self.variant or self.terms) and self.costs is None

    def remembered(self) -> Situation:
        """Return the part that a decision keeps."""
        return self if self.oracle is self.shift is self.terms is None else Situation(*self[:6])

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

    def solve(self, usual: OracleSpec, losses: Floats) -> Indices:
        """Return the round's best action for these losses, with its costs and the rules' terms."""
        weights = losses if self.costs is None else losses + self.costs
        action = self.minimiser(usual, weights) if self.terms is None else self.terms.solve(usual, self, weights)
        # A price is the same in every slot, so it has no say in the order.
        return usual.in_order(action, losses)

    def keywords(self, labels: Labels) -> dict[str, Any]:
        """Return the keywords of `ask` that were given."""
        given = {
            "exclude": labels.take(self.exclude) or None,
            "include": labels.take(self.include) or None,
            "problem": self.variant and self.variant.problem,
            "costs": None if self.costs is None else self.costs.copy(),
            "context": None if self.context is None else self.context.copy(),
            "audits": self.audits,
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
        }
        return {name: value for name, value in state.items() if value is not None}


USUAL = Situation()
_NONE = ()
_LARGEST_BATCH = 10_000_000


def situation_from_state(state: State | None, problem: Problem) -> Situation:
    """Rebuild what `Situation.to_state` described, for a round of this usual problem."""
    if not state:
        return USUAL
    exclude, include = (as_indices(state.get(name, ()), problem.dim, name) for name in ("exclude", "include"))
    variant = Variant(problem, state["problem"]) if "problem" in state else None
    costs = as_floats(state["costs"], "costs", shape=(problem.dim,)) if "costs" in state else None
    return Situation(exclude, include, variant, costs, as_context(state.get("context")), state.get("audits"))


def check_situation(
    usual: OracleSpec,
    exclude: Any = (),
    include: Any = (),
    problem: Problem | None = None,
    costs: Any = None,
    context: Any = None,
    audits: Any = None,
) -> Situation:
    """Check a caller's keywords, and that some action is left."""
    if exclude is include is _NONE and problem is costs is audits is None:
        checked = as_context(context)
        return USUAL if checked is None else Situation(NO_INDICES, NO_INDICES, None, None, checked)
    banned, pinned = _as_set(usual, exclude), _as_set(usual, include)
    oracle = variant = None
    if problem is not None and problem is not usual.problem:
        oracle, variant = usual.under(problem), Variant(usual.problem, problem)
    if len(pinned) and len(both := np.intersect1d(pinned, banned)):
        raise InputError(f"{abridged(usual.labels.take(both))} is both pinned and excluded. Leave out one of the two.")
    known = None if costs is None else _as_costs(oracle or usual, costs)
    situation = Situation(banned, pinned, variant, known, as_context(context), _as_audits(usual, audits), oracle)
    # This fails, if nothing is left, before the learner has changed anything. A trip has a route once it is built.
    doubtful = variant and (len(banned) or variant.problem.trip_number is None or variant.problem.sum_limits)
    if len(pinned) or (doubtful and usual.linear) or (len(banned) and usual.traits.shows == "clicks"):
        situation.minimiser(usual, np.ones(usual.dim))
    elif len(banned):
        assert usual.outcomes is not None
        usual.best(usual.outcomes.bounds(usual.outcome_dim)[usual.outcomes.sign > 0], exclude=banned)
    return situation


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


def _as_audits(oracle: OracleSpec, audits: Any) -> int | None:
    if audits is None:
        return None
    if not (oracle.traits.probe_size and oracle.traits.singles) or oracle.traits.observers_only:
        raise InputError(f"audits= needs Audit feedback, not {oracle.feedback!r}. Leave it out.")
    return as_count(audits, "audits", least=0)


def _as_set(oracle: OracleSpec, labels: Any) -> Indices:
    return NO_INDICES if type(labels) is tuple and not labels else np.unique(oracle.index(labels))


def _as_costs(oracle: OracleSpec, costs: Any) -> Floats:
    if oracle.traits.shows == "clicks":
        raise IncompatibleError(
            f"Under {oracle.feedback!r}, an item's worth depends on the others, so costs= cannot be weighed "
            "against it. Use a Budget, or subject_to for one round."
        )
    checked = per_element(costs, oracle.labels, "costs")
    if not oracle.guarantee.negative_weights and checked.min() < 0:
        raise oracle.unsupported("take the negative weights that a cost below zero may give")
    return checked

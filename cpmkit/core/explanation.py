"""Why a decision was made, from what was known when it was."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Mask, as_floats, as_indices
from cpmkit.core.decision import Decision
from cpmkit.core.errors import InfeasibleError, InputError, UnsupportedError, printable
from cpmkit.core.labels import abridged, as_label
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation, situation_from_state
from cpmkit.core.state import State, Stateful
from cpmkit.core.sums import chosen_mask

# A learner remembers this many numbers' worth of its latest decisions, within these counts.
_REMEMBERED_NUMBERS, _FEWEST, _MOST = 20_000, 2, 31
_WORDS = {
    "exploring": "to explore",
    "costs": "for its cost",
    "pinned": "pinned",
    "best": "best known",
}
_MOST_ROWS = 40


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """A decision beside the alternatives, as the learner saw them then. Printed, it is a few sentences and a table.

    Payoffs are expected ones in the outcomes' units, with volumes and a model's known objective but before `costs=`.
    They are NaN if nothing was known yet.

    Attributes:
        id: The decision's.
        items: What was chosen.
        expected: Its payoff.
        best: The best known action in that round's situation, costs and rules aside.
        best_expected: Its payoff.
        runner_up: The second best, or None if there is none or the backend cannot rank.
        runner_up_expected: Its payoff.
        reasons: For each chosen element, `"best"`, `"pinned"`, `"costs"`, `"rules"` or `"exploring"`.
        means: The estimate of each element of those three actions.
        rules: For each element that is there for a rule, the names of the rules without which it would not be.
            A learner that was saved since has forgotten them, and a study has not.
    """

    id: int
    items: list[Label]
    expected: float
    best: list[Label]
    best_expected: float
    runner_up: list[Label] | None
    runner_up_expected: float
    reasons: dict[Label, str]
    means: dict[Label, float]
    rules: dict[Label, list[str]] = field(default_factory=dict, compare=False)
    _alternatives: Any = field(default=None, repr=False, compare=False)

    def why_not(self, name: Label) -> str:
        """Say in a sentence why an element was not chosen, or a worker or anyone else on one side of a matching."""
        return printable(self._alternatives.why_not(as_label(name)))

    def __str__(self) -> str:
        if math.isnan(self.expected):
            lines = [f"Decision {self.id} was made before anything was known, so it has no expected payoff."]
        else:
            lines = [f"Decision {self.id} was expected to give {self.expected:.4g}.", self._beside_the_best()]
            if self.runner_up is not None:
                gap = abs(self.best_expected - self.runner_up_expected)
                other = f"The runner-up, {gap:.3g} worse than the best, has {_swap(self.runner_up, self.best)}."
                lines.append("The decision is the runner-up." if set(self.runner_up) == set(self.items) else other)
        for reason, words in (("exploring", "To explore"), ("costs", "For known costs")):
            if listed := [label for label, each in self.reasons.items() if each == reason]:
                lines.append(f"{words}: {abridged(listed)}.")
        for names in dict.fromkeys(map(_rules_named, self.rules.values())):
            listed = [label for label, each in self.rules.items() if _rules_named(each) == names]
            lines.append(f"For {names}: {abridged(listed)}.")
        return "\n".join(map(printable, [*lines, "", *self._table()]))

    def _beside_the_best(self) -> str:
        if set(self.items) == set(self.best):
            return "No better action was known."
        gap = abs(self.best_expected - self.expected)
        return (
            f"The best known action, {gap:.3g} better at {self.best_expected:.4g}, has {_swap(self.best, self.items)}."
        )

    def _table(self) -> list[str]:
        rows = [("element", "estimate", "why")]
        for label, mean in list(self.means.items())[: len(self.items) if math.isnan(self.expected) else None][
            :_MOST_ROWS
        ]:
            why = _WORDS.get(self.reasons.get(label, ""), "left out of the best" if label in self.best else "runner-up")
            why = f"for {_rules_named(self.rules[label])}" if label in self.rules else why
            name = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
            rows.append((name, "-" if math.isnan(mean) else f"{mean:.3g}", why))
        width = max(len(row[0]) for row in rows)
        more = [f"and {len(self.means) - _MOST_ROWS:,} more"] * (len(self.means) > _MOST_ROWS)
        return [f"{name:<{width}}  {mean:>8}  {why}" for name, mean, why in rows] + more


def _rules_named(names: list[str]) -> str:
    return f"the {' and '.join(names)} rule{'s' * (len(names) > 1)}" if names else "a rule"


def _swap(these: list[Label], those: list[Label]) -> str:
    added, dropped = (
        [each for each in one if each not in set(other)] for one, other in ((these, those), (those, these))
    )
    return f"{abridged(added) if added else 'nothing'} in place of {abridged(dropped) if dropped else 'nothing'}"


class Basis(NamedTuple):
    """What a decision rested on.

    Attributes:
        id: The decision's.
        action: Its elements.
        means: The estimates, or NaN throughout if nothing was known.
        untried: Which elements had never been seen, or None if all had.
        situation: The round's, with the rules' terms unless `ruled` is given.
        ruled: The best known action under the costs and the rules, or None if that has not been worked out.
    """

    id: int
    action: Indices
    means: Floats
    untried: Mask | None
    situation: Situation
    ruled: Indices | None = None


class Bases(Stateful):
    """What a learner's latest decisions rested on."""

    def __init__(self, oracle: OracleSpec) -> None:
        self._oracle = oracle
        most = min(max(_REMEMBERED_NUMBERS // oracle.outcome_dim, _FEWEST), _MOST)
        # Plain tuples, which are quicker to make.
        self._bases: deque[tuple] = deque(maxlen=most)  # type: ignore[type-arg]

    def add(self, decision: Decision, known: tuple[Floats, Mask | None], situation: Situation) -> None:
        """Remember a decision's means and untried elements, and its situation with the rules' terms."""
        # The round's own oracle may hold a solver's whole model.
        kept = situation if situation.oracle is None else situation._replace(oracle=None)
        self._bases.append((decision.id, decision.action, known[0], known[1], kept))

    def add_many(self, decisions: Sequence[Decision], known: tuple[Floats, Mask | None], situation: Situation) -> None:
        """Do as `add` for each."""
        for decision in decisions[-_MOST:]:
            self.add(decision, known, situation)

    def copy(self) -> "Bases":
        """Return the same bases, to which later ones are not added."""
        twin: Bases = Bases(self._oracle)
        twin._bases.extend(self._bases)
        return twin

    def find(self, number: int) -> Basis | None:
        """Return the basis of this decision, if it is remembered."""
        return next((Basis(*each) for each in self._bases if each[0] == number), None)

    def snapshot(self) -> State:
        stored = []
        for basis in (Basis(*each) for each in self._bases):
            # A problem that cannot be stored must not keep a learner from being saved once its decision is closed.
            with suppress(InputError):
                plain: State = {"situation": basis.situation.to_state(), "ruled": ruled_best(self._oracle, basis)}
                plain["untried"] = basis.untried if basis.untried is not None and basis.untried.any() else None
                stored.append(basis._asdict() | plain)
        return {"bases": stored}

    def restore(self, state: State) -> None:
        oracle = self._oracle
        self._bases.clear()
        for each in state["bases"]:
            checked = {
                "action": as_indices(each["action"], oracle.dim, "action"),
                "means": np.array(each["means"], dtype=np.float64).reshape(oracle.outcome_dim),
                "situation": situation_from_state(each["situation"], oracle.problem),
            }
            self._bases.append(Basis(**each | checked))


def ruled_best(oracle: OracleSpec, basis: Basis) -> Indices | None:
    """Return the best known action under the round's costs and rules, or None if it had no rules."""
    if basis.ruled is not None or basis.situation.terms is None:
        return basis.ruled
    try:
        return basis.situation.solve(oracle, _losses(oracle, basis))
    except InfeasibleError:
        # Only a decision that was issued from outside can have broken the rules.
        return basis.action


class _Alternatives(NamedTuple):
    """The best known action as costs and then rules come in, and under all rules but each."""

    oracle: OracleSpec
    basis: Basis
    best: Indices
    costed: Indices
    ruled: Indices
    without: list[tuple[str, Indices]]

    def why_not(self, name: Label) -> str:
        oracle, (_, action, means, _, situation, _) = self.oracle, self.basis
        group = oracle.labels.members(name)
        own = group[1] if group else oracle.index([name])

        def among(elements: Indices) -> bool:
            return bool(np.isin(own, elements).any())

        if among(action):
            places = f": {abridged(oracle.labels.take(np.intersect1d(own, action)))}" if group else ""
            return f"{name!r} was chosen{places}."
        if np.isin(own, situation.exclude).all():
            why = "was absent, or ruled out for that round"
        elif np.isnan(means).any():
            why = "was passed over by chance, since nothing was known yet"
        elif among(self.ruled):
            why = "was among the best known, and gave way so that others could be tried"
        elif (names := [rule for rule, other in self.without if among(other)]) or among(self.costed):
            why = f"would have been chosen but for {_rules_named(names)}"
        elif among(self.best):
            why = "would have been chosen but for the known costs"
        elif not oracle.linear:
            why = "was not part of the best known action"
        else:
            losses, plain = _losses(oracle, self.basis), situation._replace(terms=None, costs=None)
            if not among(forced := plain.solve(oracle, losses, own)):
                return f"{name!r} fitted into no action of that round."
            weights, objective, element = (
                plain.weighted(losses),
                plain.oracle_for(oracle).objective,
                np.intersect1d(own, forced)[0],
            )
            gap = weights[forced].sum() + objective(forced) - weights[self.best].sum() - objective(self.best)
            estimate = f", estimated at {means[element]:.3g}," if oracle.payoffs is None else ""
            choice = f"Choosing {oracle.labels[element]!r}{estimate}"
            why = f"was expected to do less well. {choice} would have cost {gap:z.3g}"
        return f"{name!r} {why}."


def explain(oracle: OracleSpec, basis: Basis, value: Callable[[Indices, Floats], float]) -> Explanation:
    """Compare a decision with the best and the second best on its basis. `value` leaves out a known objective."""
    action, situation = basis.action, basis.situation._replace(terms=None)
    if not oracle.linear:
        ranked = [each.action for each in oracle.best(_means(oracle, basis), k=2, exclude=situation.exclude)]
        costed = ranked[0]
    else:
        losses = _losses(oracle, basis)
        ranked, costed = _ranked(oracle, situation, situation.weighted(losses)), situation.solve(oracle, losses)
        if not oracle.guarantee.exact:
            # A heuristic may have found a better action for the guess than it finds for the estimates.
            found = {frozenset(each.tolist()): each for each in (*ranked, action)}
            ranked = sorted(found.values(), key=lambda each: losses[each].sum())[:2]
    ruled, best = ruled_best(oracle, basis), set(ranked[0].tolist())
    settled, cheap, pinned = (
        set(each.tolist()) for each in (costed if ruled is None else ruled, costed, situation.include)
    )
    terms, without = basis.situation.terms, []
    for name, others in terms.without_each() if terms is not None else ():
        with suppress(InfeasibleError):
            without.append((name, situation._replace(terms=others).solve(oracle, losses)))
    untried = (
        basis.untried if basis.untried is not None and oracle.payoffs is None else np.zeros(oracle.dim, dtype=bool)
    )

    def reason(element: int) -> str:
        if element in pinned:
            return "pinned"
        if element in best:
            return "exploring" if untried[element] or np.isnan(basis.means[0]) else "best"
        return "exploring" if element not in settled else "costs" if element in cheap else "rules"

    def payoff(elements: Indices) -> float:
        assert oracle.outcomes is not None
        if np.isnan(basis.means).any():
            return math.nan
        return value(elements, situation.weighted(basis.means)) + oracle.outcomes.sign * situation.oracle_for(
            oracle
        ).objective(elements)

    take, second = oracle.labels.take, ranked[1] if len(ranked) > 1 else None
    shown = np.array(list(dict.fromkeys(np.concatenate([action, *ranked]).tolist())), dtype=np.int64)
    means = basis.means if oracle.payoffs is None else oracle.payoffs @ basis.means
    return Explanation(
        id=basis.id,
        items=take(action),
        expected=payoff(action),
        best=take(ranked[0]),
        best_expected=payoff(ranked[0]),
        runner_up=None if second is None else take(second),
        runner_up_expected=math.nan if second is None else payoff(second),
        reasons=dict(zip(take(action), map(reason, action.tolist()), strict=True)),
        means=dict(zip(take(shown), means[shown].tolist(), strict=True)),
        rules={
            oracle.labels[each]: [name for name, other in without if each not in other]
            for each in action.tolist()
            if reason(each) == "rules"
        },
        _alternatives=_Alternatives(
            oracle, basis._replace(situation=situation), ranked[0], costed, costed if ruled is None else ruled, without
        ),
    )


def _means(oracle: OracleSpec, basis: Basis) -> Floats:
    assert oracle.outcomes is not None
    low, high = oracle.outcomes.bounds(oracle.outcome_dim)
    return as_floats(np.where(np.isnan(basis.means), (low + high) / 2, basis.means), "means")


def _losses(oracle: OracleSpec, basis: Basis) -> Floats:
    """Return the elements' expected losses, with ties broken for the action that was taken."""
    losses = oracle.losses(_means(oracle, basis))
    hair = 1e-9 * (float(np.abs(losses).max()) or 1.0)
    if oracle.wants_nonnegative and oracle.outcomes is not None and oracle.outcomes.never_gains:
        return np.asarray(np.maximum(losses, 0.0) + hair * (1 - chosen_mask(basis.action, len(losses))))
    return np.asarray(losses + hair * (1 - 2 * chosen_mask(basis.action, len(losses))))


def _ranked(usual: OracleSpec, situation: Situation, losses: Floats) -> list[Indices]:
    """Return the best action, and the second best if it can be had."""
    oracle, pins = situation.oracle_for(usual), situation.include
    best = situation.minimiser(usual, losses)
    # A prize that outweighs any action keeps the pins in. The losses say nothing of how large an objective is.
    prize = 4 * oracle.dim * (float(np.abs(losses).max()) or 1.0) * (1e6 if oracle.has_objective else 1)
    prized = losses - prize * chosen_mask(pins, len(losses))
    with suppress(UnsupportedError):
        for each in oracle.k_best(prized, 2, exclude=situation.exclude):
            if set(each.action.tolist()) != set(best.tolist()) and np.isin(pins, each.action).all():
                return [best, oracle.in_order(each.action, losses)]
    return [best]

"""All of a learner's rules together."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Account, Rule, Standing
from cpmkit.core.rules.terms import Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import State, Stateful
from cpmkit.core.sums import chosen_mask

# Prices cannot reach every action that the rules allow, so now and then a veto is solved exactly.
_EXACT_FIRST, _EXACT_EVERY = 40, 256
# With more elements that takes tenths of a second, and prices leave little out of reach.
_MOST_SOLVED_IN_A_HURRY = 100


class Rulebook(Stateful):
    """Sets each round's terms, and counts each decision when it is made.

    Attributes:
        accounts: One for each rule, in the order given.
        meter: The account that `spend=` and `spent=` are about: of the only `Budget`, or the only one that learns.
        toll: What each element that enters the action costs.
        hurried: Whether a visitor waits for each decision.
    """

    def __init__(self, oracle: OracleSpec, rules: Iterable[Rule], horizon: int | None) -> None:
        if not oracle.linear:
            raise IncompatibleError(f"Rules need a linear payoff, which {oracle.problem.name}'s is not.")
        self._oracle, self.accounts = oracle, [each.account(oracle, horizon) for each in rules]
        self._ordered = sorted(self.accounts, key=lambda account: account.needs_bounds)
        if sum(account.needs_bounds for account in self.accounts) > 1:
            raise IncompatibleError("A round cannot fall back on two plans at once. Give one Baseline.")
        self.toll = sum(account.toll for account in self.accounts)
        self._cap = min((account.cap for account in self.accounts if account.cap is not None), default=None)
        # An action of the usual problem that kept the rules lately. It only saves a search.
        self._witness: Indices | None = None
        budgets = [each for each in self.accounts if each.description["rule"] == "Budget"]
        metered = [each for each in budgets if each.description["spend"] is None] or budgets
        self.meter = metered[0] if len(metered) == 1 else None
        self.hurried = False
        self._check_averages()

    def applied(self, situation: Situation, stakes: float, rounds: int, *, check: bool, exact: bool) -> Situation:
        """Return the situation with what the rules ask of the round after `rounds`. This changes nothing.

        With `check`, refuse a round in which no action meets that.
        """
        oracle, known = self._oracle, self._witness
        due = rounds % _EXACT_EVERY == _EXACT_FIRST and not (self.hurried and oracle.dim > _MOST_SOLVED_IN_A_HURRY)
        terms = Terms(stakes, self._cap, exact=exact or due)
        for account in self._ordered:
            terms.add(account.term(situation, terms, stakes, oracle.dim), account.description["rule"])
        situation = situation._replace(terms=terms)
        if check and terms.limits and terms.fallback is None:
            playable = known is not None and (not situation.restricts or situation.admits(oracle, known))
            if not (playable and known is not None and terms.allow(known, oracle.dim)):
                terms.solve(oracle, situation, np.zeros(oracle.dim), any_will_do=True)
        return situation

    def count(self, action: Indices, situation: Situation) -> None:
        """Count a decision that was made under the situation's terms."""
        assert isinstance(situation.terms, Terms)
        chosen = chosen_mask(action, self._oracle.dim)
        for account, term in zip(self._ordered, situation.terms.each, strict=True):
            account.count(chosen, term)
        if situation.variant is None:
            self._witness = action

    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        """Count what was really played in place of a decision, or take its round back. `age` were counted since."""
        for account in self.accounts:
            account.recount(decision, played, age)

    def inherit(self, previous: Self, source: Indices) -> None:
        """Let each rule go on from the earlier one that is the same, or about the same things, or alone of its kind."""
        ours, theirs = list(self.accounts), list(previous.accounts)
        for keys in (None, ("rule", "spend", "groups"), ("rule",)):
            for account in list(ours):
                earlier = [each for each in theirs if _alike(each, account, keys)]
                rivals = [each for each in ours if _alike(each, account, keys)]
                if keys == ("rule",) and earlier and len(earlier) + len(rivals) > 2:
                    raise InputError(
                        f"It is not clear which earlier {account.description['rule']} each new one goes on from. "
                        "Change or drop one at a time."
                    )
                if earlier:
                    account.inherit(earlier[0], source)
                    ours.remove(account)
                    theirs.remove(earlier[0])

    def standing(self) -> list[Standing]:
        """Return where each rule stands."""
        found = [(each.description["rule"], *each.standing()) for each in self.accounts]
        return [Standing(rule=name, figures=figures, text=text) for name, figures, text in found]

    def averages(self) -> tuple[Any, Floats]:
        """Return sparse rows and bounds: a mixture x keeps the rules in the long run if `rows @ x <= most`."""
        from scipy.sparse import csr_array, vstack

        limits, dim = [limit for each in self.accounts if (limit := each.average()) is not None], self._oracle.dim
        rows = vstack([csr_array((0, dim)), *(limit.rows.matrix(dim) for limit in limits)], format="csr")
        return rows, np.concatenate([np.empty(0), *(limit.most for limit in limits)])

    def _check_averages(self) -> None:
        """Refuse rules that no mixture of actions keeps, as far as the relaxed formulation shows it."""
        limits = [limit for each in self.accounts if (limit := each.average()) is not None]
        if sum(limit.rows.size for limit in limits) < 2 or (model := self._oracle.problem.whole_formulation()) is None:
            return
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array, eye_array, hstack

        rows, most = self.averages()
        units = np.concatenate([np.full(limit.rows.size, limit.unit) for limit in limits])
        padding = csr_array((len(most), model.width - model.dim))
        kept = LinearConstraint(hstack([rows / units[:, None], padding, -eye_array(len(most))]), ub=most / units)
        own = hstack([model.matrix, csr_array((len(model.lower), len(most)))])
        found = milp(
            np.repeat([0.0, 1.0], [model.width, len(most)]),
            constraints=[kept, LinearConstraint(own, model.lower, model.upper)],
            bounds=Bounds(
                np.append(model.column_lower, 0 * most), np.append(model.column_upper, np.full(len(most), np.inf))
            ),
        )
        if found.x is not None and found.x[model.width :].sum() > 1e-6:
            mixture, short = found.x[: model.dim], found.x[model.width :] > 1e-9
            faults = [limit.fault(mixture) for limit in limits if (limit.rows.apply(mixture) > limit.most + 1e-9).any()]
            others = f" {short.sum() - len(faults):,} more fall short too." if short.sum() > len(faults) else ""
            raise InfeasibleError(
                f"No mixture of actions keeps the rules in the long run. In the nearest, on average a round: "
                f"{' '.join(faults)}{others} Relax a rule."
            )

    def snapshot(self) -> State:
        return {"accounts": [account.snapshot() for account in self.accounts]}

    def restore(self, state: State) -> None:
        for account, stored in zip(self.accounts, state["accounts"], strict=True):
            account.restore(stored)


def _alike(one: Account, other: Account, keys: tuple[str, ...] | None) -> bool:
    return all(one.description.get(key) == other.description.get(key) for key in keys or one.description)

"""The benchmark under rules: the best mixture of actions that keeps them on average over the run."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.feedback.clicks import Clicks
from cpmkit.core.learner import Learner
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.situation import USUAL, Situation
from cpmkit.experiments.environments.blocks import Block
from cpmkit.experiments.regret.accounts import RegretAccount
from cpmkit.experiments.regret.optimum import Optimum

MAX_UNLIKE_ROUNDS = 200_000
_TOLERANCE = 1e-9

Loss = Callable[[int, Indices], float]
Chooser = Callable[[int, Floats], Indices]


@dataclass
class _Kind:
    """The rounds that have the same means and the same situation."""

    means: Floats
    situation: Situation
    # An action that can be played in them.
    action: Indices
    count: int = 0


class BestMixture(RegretAccount):
    """Regret against a rival who may choose at random, and who spreads each rule over the whole run as it likes."""

    benchmark = "the best mixture that keeps the rules"
    wants_situations = True

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int, block: Block) -> None:
        super().__init__(learner, optimum, horizon)
        if optimum.given:
            raise InputError(
                "Under rules the optimum is a mixture. Pass an exact oracle for the same problem as best=."
            )
        if block.means is None or block.means.ndim > 1 or block.absent is not None or block.situations is not None:
            check_size(horizon, MAX_UNLIKE_ROUNDS, "unlike rounds under rules", "Lower the horizon.")
            check_size(horizon * self._problem.dim, MAX_DENSE_CELLS, "means to keep under rules", "Lower the horizon.")
        assert learner.rulebook is not None
        self.rulebook, self._weights_of = learner.rulebook, learner.oracle.losses
        self._in_hindsight = block.means is None and block.situations is None
        if isinstance(learner.oracle.feedback, Clicks):
            if self._in_hindsight:
                raise InputError(
                    "Under clicks and rules there is no exact optimum in hindsight. Use Empirical(table.T)."
                )
            # What has no exact optimum is refused now, and not after the last round.
            optimum.under(block.outcomes[0], USUAL, np.zeros(self._problem.dim))
        if self._in_hindsight:
            self.benchmark += ", in hindsight"
        self._kinds: list[_Kind] = []
        self._places: dict[object, int] = {}
        # For each round that was played: its number, its kind, and the learner's loss.
        self._rounds: list[tuple[int, int, float]] = []
        self._outcomes: list[Floats] = []

    def settle(self, block: Block, *, last: bool = False) -> None:
        values = np.broadcast_to(block.outcomes if block.means is None else block.means, block.outcomes.shape)
        for row, (action, situation) in enumerate(zip(self.played, self.situations, strict=True)):
            if action is None:
                continue
            key = None if self._in_hindsight else values[row].tobytes(), _key(situation)
            place = self._places.setdefault(key, len(self._kinds))
            if place == len(self._kinds):
                self._kinds.append(_Kind(values[row].copy(), situation, action))
            self._kinds[place].count += 1
            self._rounds.append((self._cleared + row, place, self._loss(action, values[row], situation)))
            if self._in_hindsight:
                self._outcomes.append(values[row])
        self._clear()
        if last and self._rounds:
            self._add(self._gaps())

    def _loss(self, action: Indices, values: Floats, situation: Situation) -> float:
        costs = 0.0 if situation.costs is None else float(situation.costs[action].sum())
        return self._sign * self._optimum.value(action, values, situation) + costs

    def _gaps(self) -> Floats:
        kinds, optimum = self._kinds, self._optimum
        if self._in_hindsight:
            totals = np.mean(self._outcomes, axis=0)
            kinds = [replace(each, means=totals) for each in kinds]
        shares = np.array([each.count for each in kinds]) / len(self._rounds)
        rows, most = self.rulebook.averages()
        mixtures, losses = best_mixtures(
            shares,
            rows,
            most * self._counted(rows, shares),
            [each.action for each in kinds],
            loss=lambda place, action: self._loss(action, kinds[place].means, kinds[place].situation),
            best=lambda place, prices: optimum.under(kinds[place].means, kinds[place].situation, prices),
            cheapest=lambda place, prices: optimum.argmin(prices, kinds[place].situation, objective=False),
        )
        numbers, places, ours = (np.array(each) for each in zip(*self._rounds, strict=True))
        theirs = losses[places]
        if self._in_hindsight:
            theirs = theirs + (self._weights_of(np.array(self._outcomes) - totals) * mixtures[places]).sum(axis=1)
        gaps = np.zeros(self._cleared)
        gaps[numbers] = np.where(np.abs(ours - theirs) <= _TOLERANCE * np.abs(theirs), 0, ours - theirs)
        return gaps

    def _counted(self, rows: Any, shares: Floats) -> Floats:
        """Return the share of rounds that count for each row. A quota passes over those without its group."""
        limits = [(each.description["rule"], each.average()) for each in self.rulebook.accounts]
        of_quota = np.concatenate([np.full(len(limit.most), name == "Quota") for name, limit in limits if limit])
        counted, members = np.ones(len(of_quota)), abs(rows)
        for kind, share in zip(self._kinds, shares, strict=True):
            if len(kind.situation.exclude):
                present = np.ones(self._problem.dim)
                present[kind.situation.exclude] = 0
                counted -= share * (of_quota & (members @ present == 0))
        return counted


def _key(situation: Situation) -> object:
    problem: object = situation.variant
    with suppress(InputError):
        problem = situation.variant and pickle.dumps(situation.variant.changes)
    costs = None if situation.costs is None else situation.costs.tobytes()
    return situation.exclude.tobytes(), situation.include.tobytes(), costs, problem


def best_mixtures(
    shares: Floats, rows: Any, most: Floats, start: list[Indices], *, loss: Loss, best: Chooser, cheapest: Chooser
) -> tuple[Floats, Floats]:
    """Return each kind of round's mean action x and mean loss, least in all such that `rows @ (shares @ x) <= most`.

    Where no mixture keeps a row, as a short run with absences may find, the row gives way as little as it can.

    Args:
        shares: How often each kind occurs.
        rows: The rules' sparse coefficients.
        most: Their bounds.
        start: Any action for each kind.
        loss: Returns an action's loss in a kind of round.
        best: Returns a kind's action of least loss plus prices.
        cheapest: Returns its action of least prices alone.
    """
    # The solver's tolerances are absolute, so rules and losses are brought to a scale of 1.
    scale = abs(rows).max(axis=1).toarray().ravel()
    scale[scale == 0] = 1
    unit = max(abs(loss(*each)) for each in [*enumerate(start), (0, best(0, np.zeros(rows.shape[1])))]) or 1
    program = _Program(shares, rows.multiply(1 / scale[:, None]).tocsr(), start)
    excess = program.solve(lambda kind, action: 0, cheapest, most / scale, give=None)[2]
    mixtures, losses, _ = program.solve(
        lambda kind, action: loss(kind, action) / unit,
        lambda kind, prices: best(kind, prices * unit),
        most / scale + excess,
        give=0,
    )
    return mixtures, losses * unit


class _Program:
    """Column generation: a linear program mixes the actions found so far, and its prices ask the oracle for more."""

    def __init__(self, shares: Floats, rows: Any, start: list[Indices]) -> None:
        # With a mean weight of 1, rare kinds stay above the solver's tolerances.
        self._weights, self._rows = shares * len(shares), rows
        self._columns = {(kind, action.tobytes()): action for kind, action in enumerate(start)}

    def solve(self, loss: Loss, best: Chooser, most: Floats, give: float | None) -> tuple[Floats, Floats, Floats]:
        """Return the best mixtures, their losses, and each row's excess, which costs 1 and is at most `give`."""
        known = [loss(kind, action) for (kind, _), action in self._columns.items()]
        while True:
            mixtures, losses, excess, duals = self._mix(np.array(known), most, give)
            if give is None and not excess.any():
                return mixtures, losses, excess
            before, prices = len(known), self._rows.T @ duals
            for kind, to_beat in enumerate(losses + mixtures @ prices - _TOLERANCE):
                action = best(kind, prices)
                own, key = loss(kind, action), (kind, action.tobytes())
                if own + prices[action].sum() < to_beat and key not in self._columns:
                    self._columns[key] = action
                    known.append(own)
            if len(known) == before:
                return mixtures, losses, excess

    def _mix(self, losses: Floats, most: Floats, give: float | None) -> tuple[Floats, Floats, Floats, Floats]:
        from scipy.optimize import linprog
        from scipy.sparse import csr_array, eye_array, hstack

        kinds, actions = np.array([kind for kind, _ in self._columns]), list(self._columns.values())
        count, rules, total = len(actions), len(most), len(self._weights)
        owners, elements = np.repeat(np.arange(count), list(map(len, actions))), np.concatenate(actions)
        chosen = csr_array((np.ones(len(owners)), (owners, elements)), shape=(count, self._rows.shape[1]))
        belongs = csr_array((np.ones(count), (kinds, np.arange(count))), shape=(total, count + rules))
        program: dict[str, Any] = {
            "c": np.append(losses, np.ones(rules)),
            "A_ub": hstack([self._rows @ chosen.T, -eye_array(rules)]),
            "b_ub": most * total,
            "A_eq": belongs,
            "b_eq": self._weights,
            "bounds": [(0, None)] * count + [(0, give)] * rules,
        }
        found = linprog(**program)
        if not found.success or found.x is None:
            raise BackendError(f"The best mixture under the rules was not found: {found.message}")
        mixing = csr_array((found.x[:count] / self._weights[kinds], (kinds, np.arange(count))), shape=(total, count))
        return (mixing @ chosen).toarray(), mixing @ losses, found.x[count:] / total, -found.ineqlin.marginals

"""The benchmark under rules: the best mixture of actions that keeps them on average over the run."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError, InputError
from cpmkit.core.learner import Learner
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.situation import Situation
from cpmkit.experiments._blocks import Block
from cpmkit.experiments._ledgers import Ledger
from cpmkit.experiments._optimum import Optimum

MAX_UNLIKE_ROUNDS = 200_000
_TOLERANCE = 1e-9


@dataclass
class _Kind:
    """The rounds that have the same means and the same situation."""

    means: Floats
    situation: Situation
    # An action that can be played in them.
    action: Indices
    count: int = 0


class BestMixture(Ledger):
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
        assert learner._rulebook is not None
        self._rulebook = learner._rulebook
        self._in_hindsight = block.means is None and block.situations is None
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
            self._rounds.append((self._cleared + row, place, float(self._losses(values[row], situation)[action].sum())))
            if self._in_hindsight:
                self._outcomes.append(values[row])
        self._clear()
        if last and self._rounds:
            self._add(self._gaps())

    def _losses(self, values: Floats, situation: Situation) -> Floats:
        payoffs = self._problem.payoffs
        losses = self._sign * (values if payoffs is None else payoffs @ values)
        return losses if situation.costs is None else losses + situation.costs

    def _gaps(self) -> Floats:
        kinds, totals = self._kinds, np.mean(self._outcomes, axis=0) if self._in_hindsight else None
        losses = np.array([self._losses(each.means if totals is None else totals, each.situation) for each in kinds])
        shares = np.array([each.count for each in kinds]) / len(self._rounds)
        rows, most = self._rulebook.averages()
        mixtures = best_mixtures(
            losses,
            shares,
            rows,
            most * self._counted(rows, shares),
            [each.action for each in kinds],
            lambda place, weights: self._optimum.argmin(weights, kinds[place].situation),
        )
        numbers, places, ours = (np.array(each) for each in zip(*self._rounds, strict=True))
        if self._in_hindsight:
            theirs = np.array(
                [
                    self._losses(values, kinds[place].situation) @ mixtures[place]
                    for values, place in zip(self._outcomes, places, strict=True)
                ]
            )
        else:
            theirs = (losses * mixtures).sum(axis=1)[places]
        gaps = np.zeros(self._cleared)
        gaps[numbers] = np.where(np.abs(ours - theirs) <= _TOLERANCE * np.abs(theirs), 0, ours - theirs)
        return gaps

    def _counted(self, rows: Any, shares: Floats) -> Floats:
        """Return the share of rounds that count for each row. A quota passes over those without its group."""
        limits = [(each.description["rule"], each.average()) for each in self._rulebook.accounts]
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
    losses: Floats,
    shares: Floats,
    rows: Any,
    most: Floats,
    start: list[Indices],
    argmin: Callable[[int, Floats], Indices],
) -> Floats:
    """Return each kind of round's mean action x, of least mean loss such that `rows @ (shares @ x) <= most`.

    Where no mixture keeps a row, as a short run with absences may find, the row gives way as little as it can.

    Args:
        losses: A row for each kind of round.
        shares: How often each kind occurs.
        rows: The rules' sparse coefficients.
        most: Their bounds.
        start: Any action for each kind.
        argmin: Returns a kind's action of least weight.
    """
    # The solver's tolerances are absolute, so rules and losses are brought to a scale of 1.
    scale = abs(rows).max(axis=1).toarray().ravel()
    scale[scale == 0] = 1
    program = _Program(shares, rows.multiply(1 / scale[:, None]).tocsr(), start, argmin)
    excess = program.solve(np.zeros_like(losses), most / scale, give=None)[1]
    return program.solve(losses / (np.abs(losses).max() or 1), most / scale + excess, give=0)[0]


class _Program:
    """Column generation: a linear program mixes the actions found so far, and its prices ask the oracle for more."""

    def __init__(
        self, shares: Floats, rows: Any, start: list[Indices], argmin: Callable[[int, Floats], Indices]
    ) -> None:
        # With a mean weight of 1, rare kinds stay above the solver's tolerances.
        self._weights, self._rows, self._argmin = shares * len(shares), rows, argmin
        self._columns = {(kind, np.sort(action).tobytes()): action for kind, action in enumerate(start)}

    def solve(self, losses: Floats, most: Floats, give: float | None) -> tuple[Floats, Floats]:
        """Return the best mixtures and each row's excess, which costs 1 and is at most `give`."""
        while True:
            mixtures, excess, prices = self._mix(losses, most, give)
            known, priced = len(self._columns), losses + self._rows.T @ prices
            if give is None and not excess.any():
                return mixtures, excess
            for kind, weights in enumerate(priced):
                action = self._argmin(kind, weights)
                if weights[action].sum() < weights @ mixtures[kind] - _TOLERANCE:
                    self._columns.setdefault((kind, np.sort(action).tobytes()), action)
            if len(self._columns) == known:
                return mixtures, excess

    def _mix(self, losses: Floats, most: Floats, give: float | None) -> tuple[Floats, Floats, Floats]:
        from scipy.optimize import linprog
        from scipy.sparse import csr_array, eye_array, hstack

        kinds, actions = np.array([kind for kind, _ in self._columns]), list(self._columns.values())
        count, rules, total = len(actions), len(most), len(self._weights)
        owners, elements = np.repeat(np.arange(count), list(map(len, actions))), np.concatenate(actions)
        chosen = csr_array((np.ones(len(owners)), (owners, elements)), shape=(count, losses.shape[1]))
        belongs = csr_array((np.ones(count), (kinds, np.arange(count))), shape=(total, count + rules))
        program: dict[str, Any] = {
            "c": np.append(np.bincount(owners, losses[kinds[owners], elements], count), np.ones(rules)),
            "A_ub": hstack([self._rows @ chosen.T, -eye_array(rules)]),
            "b_ub": most * total,
            "A_eq": belongs,
            "b_eq": self._weights,
            "bounds": [(0, None)] * count + [(0, give)] * rules,
        }
        found = linprog(**program)
        if not found.success or found.x is None:
            raise BackendError(f"The best mixture under the rules was not found: {found.message}")
        mixed = (belongs[:, :count] * found.x[:count]) @ chosen
        return mixed.toarray() / self._weights[:, None], found.x[count:] / total, -found.ineqlin.marginals

"""Regret accounting. The loop only lists the actions; an account prices many of them at once."""

from abc import ABC, abstractmethod

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.decision import Stretch
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.clicks import Cascade, Clicks
from cpmkit.core.learner import Learner
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.situation import USUAL, Situation
from cpmkit.experiments.environments.blocks import Block
from cpmkit.experiments.regret.moves import MoveCounter
from cpmkit.experiments.regret.optimum import Optimum

_EVEN_CHECKPOINTS = 200
_LOG_CHECKPOINTS = 100
_MOST_UNPRICED_ELEMENTS = 50_000
_ROUNDING = 1e-12
# A payoff that a user types is rounded.
_TYPED_ROUNDING = 1e-3


def checkpoints(horizon: int) -> Indices:
    """Return at most 300 rounds, from 1 to `horizon`, that are dense on a linear and on a logarithmic axis."""
    even = np.linspace(0, horizon, _EVEN_CHECKPOINTS + 1)[1:]
    return np.unique(np.rint(np.concatenate([even, np.geomspace(1, horizon, _LOG_CHECKPOINTS)])).clip(1)).astype(int)


class RegretAccount(ABC):
    """Turns the actions in `played` into regret at the checkpoints.

    Attributes:
        benchmark: In words, what regret is measured against.
        played: The actions not yet priced. None stands for a round in which nothing could be played.
        moves: How the actions that have been priced changed.
        situations: The situation of each entry of `played`, for an account that `wants_situations`.
        tolls: What switching has cost up to each checkpoint. It is no part of `regret`.
    """

    benchmark: str
    wants_situations = False

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int) -> None:
        self.rounds = checkpoints(horizon)
        self.regret = np.zeros(len(self.rounds))
        self.played: list[Indices | None] = []
        self._problem, self._sign, self._optimum = learner.oracle.problem, learner.sign, optimum
        self._priced, self._total = 0, 0.0
        self.moves = MoveCounter(self._problem.dim)
        self.situations: list[Situation] = []
        self.tolls, self._cleared = np.zeros(len(self.rounds)), 0
        self._toll = 0.0 if learner.rulebook is None else learner.rulebook.toll

    @abstractmethod
    def settle(self, block: Block, *, last: bool = False) -> None:
        """Take in `played`, which ends with the rounds of `block`."""

    def _joined(self) -> tuple[Indices, Indices]:
        """Return the elements of the actions in `played`, one after another, and each action's size."""
        actions = [action for action in self.played if action is not None]
        return np.concatenate([NO_INDICES, *actions]), np.fromiter(map(len, actions), np.int64, len(actions))

    def _clear(self, joined: tuple[Indices, Indices] | None = None) -> None:
        before, moves = self.moves.entries, self.moves.add(*joined or self._joined())
        if self._toll:
            entered = np.zeros(len(self.played))
            entered[[action is not None for action in self.played]] = moves
            due = (self.rounds > self._cleared) & (self.rounds <= self._cleared + len(entered))
            self.tolls[due] = self._toll * (before + np.cumsum(entered))[self.rounds[due] - self._cleared - 1]
        self._cleared += len(self.played)
        self.played.clear()
        self.situations.clear()

    def _add(self, gaps: Floats, lengths: Indices | None = None) -> None:
        """Add the regret per round of the next rounds, or of stretches of these lengths."""
        lengths = np.ones(len(gaps), dtype=np.int64) if lengths is None else lengths
        ends = self._priced + np.concatenate([[0], np.cumsum(lengths)])
        totals = self._total + np.concatenate([[0], np.cumsum(gaps * lengths)])
        due = slice(*np.searchsorted(self.rounds, ends[[0, -1]], side="right"))
        self.regret[due] = np.interp(self.rounds[due], ends, totals)
        self._priced, self._total = int(ends[-1]), float(totals[-1])

    def _gap(self, action: Indices, best: Indices, values: Floats, situation: Situation = USUAL) -> float:
        ours, theirs = self._optimum.value(action, values, situation), self._optimum.value(best, values, situation)
        return 0.0 if abs(ours - theirs) <= _ROUNDING * abs(theirs) else self._sign * (ours - theirs)


class FixedMeans(RegretAccount):
    """Pseudo-regret against the one best action."""

    benchmark = "the best action"

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int, means: Floats) -> None:
        super().__init__(learner, optimum, horizon)
        self._means, self._best = means, optimum.payoff(means)
        self._values = means if self._problem.payoffs is None else self._problem.payoffs @ means
        self._is_sum = self._problem.linear and not (
            learner.oracle.has_objective or isinstance(learner.oracle.feedback, Clicks)
        )
        self._most_unpriced = _MOST_UNPRICED_ELEMENTS // (self._problem.max_size + 20)
        self._stretches: dict[int, int] = {}
        if optimum.given and self._is_sum:
            self._refuse_unreachable()

    def _refuse_unreachable(self) -> None:
        """Catch a `best=` in other units, or for the whole run, without the solve that it is meant to spare."""
        fewest, losses = self._problem.min_size, np.sort(self._sign * self._values)[: self._problem.max_size]
        least = losses[:fewest].sum() + np.minimum(losses[fewest:], 0).sum()
        if self._sign * self._best < least - _TYPED_ROUNDING * abs(least) - _ROUNDING:
            raise InputError(
                f"best= stands for a payoff of {self._best:g} a round, but no action can do better than "
                f"{self._sign * least + 0.0:g}. Give the optimum of one round, in the outcomes' own units."
            )

    def add_stretch(self, stretch: Stretch) -> None:
        """List many rounds of one action as one entry."""
        self._stretches[len(self.played)] = stretch.rounds
        self.played.append(stretch.action)

    def settle(self, block: Block, *, last: bool = False) -> None:
        if not self.played or (len(self.played) < self._most_unpriced and not last):
            return
        elements, sizes = self._joined()
        if self._is_sum:
            payoffs = np.bincount(np.repeat(np.arange(len(sizes)), sizes), self._values[elements], len(sizes)) + 0.0
        else:
            payoffs = np.array([self._optimum.value(each, self._means) for each in self.played if each is not None])
        gaps = self._sign * (payoffs - self._best)
        beatable = self._optimum.beatable
        if self._optimum.given and not beatable and gaps.min() < -_TYPED_ROUNDING * abs(self._best) - _ROUNDING:
            raise InputError(
                f"best= stands for a payoff of {self._best:g} a round, but the learner played an action with "
                f"{payoffs[gaps.argmin()]:g}, which is better. Give the exact optimum, in the outcomes' own units."
            )
        # The same action, summed in another order, must have no regret.
        gaps[(np.abs(gaps) if beatable else gaps) <= _ROUNDING * abs(self._best)] = 0
        lengths = np.ones(len(gaps), dtype=np.int64)
        lengths[list(self._stretches)] = list(self._stretches.values())
        self._add(gaps, lengths)
        self._clear((elements, sizes))
        self._stretches.clear()


class EachRound(RegretAccount):
    """Pseudo-regret against the best action of each round, given that round's means and absences."""

    benchmark = "each round's best available action"

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int) -> None:
        super().__init__(learner, optimum, horizon)
        self._solved: tuple[Floats, Indices] | None = None

    def settle(self, block: Block, *, last: bool = False) -> None:
        assert block.means is not None
        means = np.broadcast_to(block.means, block.outcomes.shape)
        gaps = np.zeros(len(self.played))
        for row, action in enumerate(self.played):
            if action is None:
                continue
            if self._solved is None or not np.array_equal(self._solved[0], means[row]):
                self._solved = means[row], self._optimum.action(means[row])
            best = self._optimum.available(*self._solved, None if block.absent is None else block.absent[row])
            gaps[row] = self._gap(action, best, means[row])
        self._add(gaps)
        self._clear()


class OwnOptimum(RegretAccount):
    """Regret against the best action in each round's situation, by its means or, without any, its outcomes."""

    benchmark = "each round's own optimum"
    wants_situations = True

    def settle(self, block: Block, *, last: bool = False) -> None:
        values = np.broadcast_to(block.outcomes if block.means is None else block.means, block.outcomes.shape)
        gaps = np.zeros(len(self.played))
        for row, (action, situation) in enumerate(zip(self.played, self.situations, strict=True)):
            if action is not None:
                best, costs = self._optimum.under(values[row], situation), situation.costs
                gaps[row] = self._gap(action, best, values[row], situation)
                if costs is not None:
                    gaps[row] += costs[np.sort(action)].sum() - costs[np.sort(best)].sum()
        self._add(gaps)
        self._clear()


class Hindsight(RegretAccount):
    """Regret at each checkpoint against the best fixed action for the outcomes up to then."""

    benchmark = "the best fixed action in hindsight"

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int) -> None:
        super().__init__(learner, optimum, horizon)
        self._sums = np.zeros(self._problem.outcome_dim)
        self._next = 0

    def settle(self, block: Block, *, last: bool = False) -> None:
        for action, outcome in zip(self.played, block.outcomes, strict=False):
            assert action is not None
            self._total += self._optimum.value(action, outcome)
            self._sums += outcome
            self._priced += 1
            if self._priced == self.rounds[self._next]:
                best = self._priced * self._optimum.payoff(self._sums / self._priced)
                self.regret[self._next] = self._sign * (self._total - best) + 0.0
                self._next += 1
        self._clear()


class HindsightWithAbsences(RegretAccount):
    """No fixed action can always be played, so the rival knows the run's totals and plays the best that is there."""

    benchmark = "the best available action by the totals in hindsight"

    def __init__(self, learner: Learner, optimum: Optimum, horizon: int) -> None:
        super().__init__(learner, optimum, horizon)
        cells = horizon * max(self._problem.outcome_dim, self._problem.dim)
        check_size(cells, MAX_DENSE_CELLS, "outcomes to keep for hindsight under absences", "Lower the horizon.")
        self._kept: list[tuple[Block, list[Indices | None]]] = []

    def settle(self, block: Block, *, last: bool = False) -> None:
        self._kept.append((block, self.played.copy()))
        self._clear()
        if not last:
            return
        means = np.sum([each.outcomes[: len(played)].sum(axis=0) for each, played in self._kept], axis=0)
        means /= self.rounds[-1]
        unrestricted = self._optimum.action(means)
        for each, played in self._kept:
            assert each.absent is not None
            gaps = [
                0.0 if action is None else self._gap(action, self._optimum.available(means, unrestricted, away), values)
                for action, values, away in zip(played, each.outcomes, each.absent, strict=False)
            ]
            self._add(np.array(gaps))


def account_for(block: Block, learner: Learner, optimum: Optimum, horizon: int) -> RegretAccount:
    """Return the account whose benchmark suits an environment with blocks like this one."""
    if block.situations is not None:
        if optimum.given:
            raise InputError(
                "Each round has an optimum of its own. Pass an exact oracle for the same problem as best=."
            )
        return OwnOptimum(learner, optimum, horizon)
    cascade = isinstance(learner.oracle.feedback, Cascade)
    if block.means is None and (cascade or not learner.oracle.linear):
        raise InputError(
            f"{'A cascade' if cascade else learner.oracle.problem.name}'s payoff is not linear, so no oracle can find "
            "the best action in hindsight. Use an environment with fixed means, such as Empirical(table.T)."
        )
    if block.absent is None and block.means is None:
        return Hindsight(learner, optimum, horizon)
    if block.absent is None and block.means is not None and block.means.ndim == 1:
        return FixedMeans(learner, optimum, horizon, block.means)
    if optimum.given:
        raise InputError(
            "Under absences or drift the optimum changes from round to round. "
            "Pass an exact oracle for the same problem as best=."
        )
    return (HindsightWithAbsences if block.means is None else EachRound)(learner, optimum, horizon)

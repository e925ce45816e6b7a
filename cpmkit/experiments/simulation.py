"""Play one learner against one environment, and measure its regret."""

import heapq
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Seed, as_count
from cpmkit.core.decision import Decision
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.feedback.clicks import Clicks
from cpmkit.core.learner import Learner
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.rules.rule import Standing
from cpmkit.core.situation import USUAL
from cpmkit.experiments.environments.base import Environment, check_environment
from cpmkit.experiments.environments.blocks import Block, Dice
from cpmkit.experiments.regret.accounts import FixedMeans, RegretAccount, account_for
from cpmkit.experiments.regret.mixtures import BestMixture
from cpmkit.experiments.regret.optimum import Best, Optimum

MAX_HORIZON = 10**15
_NOTHING_SEEN = np.empty(0)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The result of one simulation.

    Attributes:
        rounds: At most 300 rounds, from 1 to the horizon, spaced to suit both linear and logarithmic plots.
        regret: The total regret after each of those rounds, in the outcomes' units. It includes known costs, and
            what a `Switching` rule charges.
        oracle_calls: The solves that the learner asked for.
        seconds: The time spent playing, without that of finding the optimum.
        observations: How many values the learner was told.
        idle_rounds: Rounds in which absences left no action. They add no regret.
        benchmark: In words, what the regret is measured against.
        switches: The rounds whose elements differ from those of the round before.
        moves: How many elements entered the action, after the first round.
        actions: With `keep=True`, each round's element indices. An idle round has none.
        payoffs: With `keep=True`, what each round's action paid, with noise and known costs. NaN for an idle round.
        standing: Where each of the learner's rules stands at the end.
    """

    rounds: Indices
    regret: Floats
    oracle_calls: int
    seconds: float
    observations: int = 0
    idle_rounds: int = 0
    benchmark: str = FixedMeans.benchmark
    switches: int = field(default=0, kw_only=True)
    moves: int = field(default=0, kw_only=True)
    actions: list[Indices] | None = field(default=None, kw_only=True)
    payoffs: Floats | None = field(default=None, kw_only=True)
    standing: list[Standing] = field(default_factory=list, kw_only=True)

    @property
    def final_regret(self) -> float:
        """The total regret at the horizon."""
        return float(self.regret[-1])

    def __repr__(self) -> str:
        return (
            f"<Run: regret {self.final_regret:,.6g} after {self.rounds[-1]:,} rounds against {self.benchmark}, "
            f"{self.oracle_calls:,} oracle calls, {self.seconds:.3g} s>"
        )


def simulate(
    learner: Learner,
    environment: Environment,
    horizon: int,
    *,
    seed: Seed = None,
    best: Best = None,
    keep: bool = False,
    hide_context: bool = False,
    progress: Callable[[int], object] | None = None,
) -> Run:
    """Play `horizon` rounds. The learner is changed: afterwards it holds what it learnt.

    Args:
        learner: Any learner.
        environment: The source of outcomes.
        horizon: The number of rounds.
        seed: Fixes each round's draws, whatever the learner and the horizon. The learner may have the same seed.
        best: The exact optimum, where the learner's oracle is approximate: the optimal payoff per round, the optimal
            action (element indices), or an exact oracle for the same problem. For a heuristic from `from_function`,
            a payoff or an action is a reference that may be beaten, and by default its answer for the true means is.
        keep: Whether the result has each round's action and payoff.
        hide_context: Do not tell the learner the rounds' contexts, as a baseline. The regret's benchmark stays.
        progress: Called now and then with the number of rounds since its last call, like a progress bar's `update`.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())
        >>> run = simulate(ck.Thompson(oracle, seed=0), ck.Bernoulli([0.1, 0.9, 0.2]), 1000, seed=0)
        >>> run.final_regret < 30
        True
    """
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function such as a progress bar's update, not {progress!r}.")
    return Simulation(learner, environment, horizon, seed, best, keep, hide_context).play(
        progress or (lambda rounds: None)
    )


def as_horizon(horizon: int) -> int:
    """Refuse a number of rounds that no simulation can play."""
    rounds = as_count(horizon, "horizon")
    check_size(rounds, MAX_HORIZON, "rounds", "Lower the horizon.")
    return rounds


class Simulation:
    """One run. The constructor makes every check, and leaves the learner as it was."""

    def __init__(
        self,
        learner: Learner,
        environment: Environment,
        horizon: int,
        seed: Seed,
        best: Best,
        keep: bool = False,
        hide_context: bool = False,
    ) -> None:
        if not isinstance(learner, Learner):
            raise InputError(f"Expected a learner, such as Thompson(oracle), not {learner!r}.")
        self._horizon = as_horizon(horizon)
        if keep:
            # Each round's array costs as much as about 16 numbers, whatever it holds.
            cells = self._horizon * (learner.oracle.max_size + 16)
            check_size(cells, MAX_DENSE_CELLS, "numbers to keep", "Lower the horizon, or leave keep out.")
        self._actions: list[Indices] | None = [] if keep else None
        self._payoffs: list[float] = []
        environment = check_environment(environment).ordered_for(learner.oracle)
        environment.check_fit(learner, self._horizon)
        self._learner, self._environment, self._oracle = learner, environment, learner.oracle
        self._is_game = self._oracle.payoffs is not None and hasattr(self._oracle.problem, "encode")
        self._dice = Dice(seed, self._oracle.outcome_dim, self._horizon)
        self._hide_context = hide_context
        self._clicks = self._oracle.feedback if isinstance(self._oracle.feedback, Clicks) else None
        self._glances = self._dice.series("glances")
        if self._clicks is not None:
            # Refuses a PositionBias that does not say where visitors look.
            self._clicks.payoff(np.zeros(self._oracle.max_size))
        self._block = self._draw(0)
        optimum, rules = Optimum(self._oracle, best), learner.rulebook
        self._reference = " as far as it is known, which may be beaten" if optimum.beatable else ""
        if rules is not None and len(rules.averages()[1]):
            self._account: RegretAccount = BestMixture(learner, optimum, self._horizon, self._block)
        else:
            self._account = account_for(self._block, learner, optimum, self._horizon)
        self._past: list[Indices] = []
        self._late: list[tuple[int, int, Decision, Any]] = []
        self._observations = self._idle_rounds = 0
        self._accounting_seconds = 0.0

    def play(self, progress: Callable[[int], object]) -> Run:
        """Play to the horizon."""
        learner, account, horizon, block = self._learner, self._account, self._horizon, self._block
        ask, tell, record, late = learner.ask, learner.tell, account.played.append, self._late
        usual = all(each is None for each in (block.react, block.absent, block.situations))
        prompt = all(each is None for each in (block.delays, block.lost, self._clicks))
        detailed = self._actions is not None or account.wants_situations
        skipping = account if isinstance(account, FixedMeans) and learner.skips and not detailed else None
        outcomes, start, end = block.outcomes, 0, self._dice.size
        done = reported = observations = 0
        calls, began = self._oracle.calls, time.perf_counter()
        while done < horizon:
            if skipping and (stretch := learner.skip((min(late[0][0], horizon) if late else horizon) - done)):
                skipping.add_stretch(stretch)
                done += stretch.rounds
            else:
                if done >= end:
                    self._settle()
                    progress(done - reported)
                    self._block = self._draw(done)
                    outcomes, start, reported = self._block.outcomes, self._dice.start, done
                    end = start + self._dice.size
                row, done = done - start, done + 1
                decision = ask() if usual else self._ask(row)
                if decision is not None and prompt:
                    tell(decision, decision.view.apply(outcomes[row]))
                    observations += decision.view.size
                elif decision is not None:
                    self._send(decision, row)
                record(None if decision is None else decision.action)
                if detailed:
                    self._note(decision, row)
            if late:
                self._deliver(done)
        self._settle(last=True)
        seconds = time.perf_counter() - began - self._accounting_seconds
        progress(done - reported)
        observations += self._observations
        calls, rules = self._oracle.calls - calls, learner.rulebook
        return Run(
            account.rounds,
            account.regret + account.tolls,
            calls,
            seconds,
            observations,
            self._idle_rounds,
            account.benchmark + self._reference + (", switching costs included" if rules and rules.toll else ""),
            switches=account.moves.switches,
            moves=account.moves.entries,
            actions=self._actions,
            payoffs=None if self._actions is None else np.array(self._payoffs),
            standing=learner.standing(),
        )

    def _note(self, decision: Decision | None, row: int) -> None:
        action, situation = (None, USUAL) if decision is None else (decision.action, decision.circumstances)
        if self._account.wants_situations:
            self._account.situations.append(situation)
        if self._actions is None:
            return
        self._actions.append(NO_INDICES if action is None else action)
        payoff = np.nan if decision is None else self._payoff(decision, row)
        costs = 0.0 if situation.costs is None else float(situation.costs[action].sum())
        if action is not None:
            costs += situation.oracle_for(self._oracle).objective(action)
        self._payoffs.append(payoff + self._learner.sign * costs)

    def _ask(self, row: int) -> Decision | None:
        """Return the decision for this round's situation, or None if absences leave no action."""
        block, learner = self._block, self._learner
        if block.react is not None:
            block.outcomes[row] = block.react(row, self._past)
            self._check_columns(block.outcomes[row : row + 1])
        situation = self._situation(row)
        try:
            decision = learner.ask(**situation)
        except InfeasibleError:
            if not situation.get("exclude"):
                raise
            self._idle_rounds += 1
            if block.react is not None:
                self._past.append(np.empty(0, dtype=np.int64))
            return None
        if block.react is not None:
            self._past.append(decision.action)
        return decision

    def _send(self, decision: Decision, row: int) -> None:
        """Put the feedback on its way, unless it is lost."""
        block, learner = self._block, self._learner
        if not decision.view.size:
            learner.tell(decision, _NOTHING_SEEN)
        elif block.lost is not None and block.lost[row]:
            learner.tell(decision, None)
        else:
            due = self._dice.start + row + 1 + (0 if block.delays is None else int(block.delays[row]))
            heapq.heappush(self._late, (due, decision.id, decision, self._seen(decision, row)))

    def _seen(self, decision: Decision, row: int) -> Any:
        """Return the observation. Where a visitor looks depends only on the seed and the round."""
        outcome = self._block.outcomes[row]
        if self._clicks is None:
            return decision.view.apply(outcome)
        return self._clicks.shown(decision.view, outcome, self._glances(self._dice.start + row))

    def _payoff(self, decision: Decision, row: int) -> float:
        outcome = self._block.outcomes[row]
        if self._clicks is None:
            return self._oracle.problem.value(decision.action, outcome)
        # A learner may have asked to see nothing, but the visitor saw the whole slate.
        shown = self._clicks.shown(self._oracle.view(decision.action), outcome, self._glances(self._dice.start + row))
        return float(sum(filter(None, shown)))

    def _situation(self, row: int) -> dict[str, Any]:
        """Return the keywords for `ask`. An absent element is excluded, even if it was pinned."""
        block, labels = self._block, self._oracle.labels
        situation = {} if block.situations is None else dict(block.situations[row])
        if self._hide_context:
            situation.pop("context", None)
        absent = NO_INDICES if block.absent is None else np.flatnonzero(block.absent[row])
        if "include" in situation and len(absent):
            situation["include"] = labels.take(np.setdiff1d(self._oracle.index(situation["include"]), absent))
        if "exclude" in situation:
            absent = np.union1d(absent, self._oracle.index(situation.pop("exclude")))
        return situation | {"exclude": labels.take(absent)} if len(absent) else situation

    def _deliver(self, done: int) -> None:
        while self._late and self._late[0][0] <= done:
            _, _, decision, values = heapq.heappop(self._late)
            self._learner.tell(decision, values)
            self._observations += len(values) - (values.count(None) if self._clicks else 0)

    def _draw(self, done: int) -> Block:
        self._dice.move_to(done)
        block = self._environment.draw_block(self._dice, self._oracle)
        if block.react is None:
            self._check_columns(block.outcomes[: self._horizon - self._dice.start])
        if block.situations is not None:
            self._check_keywords({name for each in block.situations for name in each})
        return block

    def _check_keywords(self, given: set[str]) -> None:
        learner = self._learner
        for name in sorted(given - {*learner.takes, "exclude", *["context"] * self._hide_context}):
            cure = "To play without, set hide_context." if name == "context" else "Use Thompson."
            raise IncompatibleError(f"{self._environment!r} gives {name}=, which {learner.name} cannot take. {cure}")

    def _check_columns(self, outcomes: Floats) -> None:
        if self._is_game and not (((outcomes == 0) | (outcomes == 1)).all() and (outcomes.sum(axis=1) == 1).all()):
            raise InputError(
                f"A finite game's outcome is one column: a vector with a single 1 among zeros. {self._environment!r} "
                "gives others. Use Categorical(p), or rows of np.eye(columns)."
            )

    def _settle(self, *, last: bool = False) -> None:
        began = time.perf_counter()
        self._account.settle(self._block, last=last)
        self._accounting_seconds += time.perf_counter() - began

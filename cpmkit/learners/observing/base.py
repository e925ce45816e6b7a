"""The base of the learners that alternate between a pass over the observer set and playing the best known action."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask, Seed, as_option
from cpmkit.core.decision import Choice, Decision, Stretch
from cpmkit.core.errors import InfeasibleError
from cpmkit.core.observers import Observer, chosen_observers
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.report import Report
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format
from cpmkit.learners.observing.paper_rule import NEVER
from cpmkit.learners.observing.stand_ins import stand_in
from cpmkit.learners.observing.tally import Tally
from cpmkit.learners.stochastic.base import StochasticLearner

# Fixed when a pass begins: the estimated means, the best payoff under them, and which observers to play.
_Plan = tuple[Floats, float, Mask]


class ObservingLearner(StochasticLearner):
    """Explores by playing each observer once, and asks for no feedback in between. A subclass says when to explore.

    The paper tunings average the observers' values and play each observer's own action. The defaults use the belief,
    and fill what a probe leaves free with the best known elements, which costs no information.

    An observer that `exclude` rules out is replaced by the nearest action that still shows something, or else left out
    of this pass.

    Attributes:
        passes: How many passes over the observers have begun.
    """

    _format = Format(
        "observing learner",
        {
            "passes": "passes",
            "cursor": "_cursor",
            "pass_ended": "_pass_ended",
            "pass_cost": "_pass_cost",
            "plan": "_plan",
            "tally": "_tally",
        },
    )
    takes = StochasticLearner.takes | {"objective"}
    pure_choice = True

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed, horizon: int | None, tuning: str, observers: Any = None
    ) -> None:
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        if self.tuning == "paper":
            self.takes -= {"counts"}
        super().__init__(oracle, seed=seed, horizon=horizon)
        self._observers = oracle.observer_set() if observers is None else chosen_observers(oracle, observers)
        self._tally = Tally(self._observers.stacked)
        self._fills = self.tuning == "default" and oracle.linear and oracle.guarantee.include
        self._fills &= self.traits.shows == "probe" and not oracle.wants_nonnegative
        self.passes = self._cursor = self._pass_ended = 0
        self._pass_cost = 0.0
        self._plan: _Plan | None = None
        self._keep_memos(oracle.outcome_dim // max(len(self._observers.observers), 1) + 1)
        # What follows from the data so far. It is dropped when they change, and never saved.
        self._derived: dict[Any, Any] = {}

    @abstractmethod
    def _next_pass(self, unplayable: Indices) -> int:
        """Return after how many rounds the next pass is due, on the present data. One has been made.

        `unplayable` lists the elements that have never been seen and are excluded now: no pass would help with them.
        """

    def _worth_playing(self, unplayable: Indices) -> Mask:
        """Return which observers the coming pass plays."""
        return np.ones(len(self._observers.observers), dtype=bool)

    def _observe(self, probes: Any, values: Any, ages: Any, counts: Any, situation: Situation) -> None:
        # A paper tuning keeps logs for `estimate` only.
        super()._observe(probes, values, ages, counts, situation)
        self._derived.clear()

    def _choose(self, exclude: Indices) -> Choice:
        choice = self._explore(self._plan, self._cursor, exclude) if self._plan and self._cursor else None
        if choice is None and self.rounds >= self._due(exclude):
            payoff = self._expected(self._believed_best(exclude), self._means())
            choice = self._explore((self._means(), payoff, self._worth_playing(self._unplayable(exclude))), 0, exclude)
        return choice or Choice(self._believed_best(exclude), silent=True)

    def _stretch(self, most: int) -> Stretch | None:
        if self._cursor or (left := self._due(NO_INDICES) - self.rounds) <= 0:
            return None
        return Stretch(self._believed_best(NO_INDICES), min(most, left))

    def _opened(self, decision: Decision) -> None:
        super()._opened(decision)
        if decision.memo is None:
            self._cursor = 0
            return
        self._cursor, cost, plan = decision.memo
        if plan is not None:
            self.passes, self._pass_cost, self._plan = self.passes + 1, 0.0, plan
        self._pass_cost += cost
        self._pass_ended = decision.id
        self._derived.clear()

    def _update(self, report: Report) -> None:
        super()._update(report)
        if self.tuning == "paper":
            self._tally.add(report.seen, report.values)
        elif not self._cursor:
            # The pass is over, and the next one's time rests on it.
            self._fit(USUAL)
        self._derived.clear()

    def _believed_best(self, exclude: Indices) -> Indices:
        if len(exclude):
            return self.oracle.best(self._means(), exclude=exclude)[0].action
        if "best" not in self._derived:
            self._derived["best"] = self.oracle.best(self._means())[0].action
        best: Indices = self._derived["best"]
        return best

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        self._tally.inherit(previous._tally, source if self.oracle.payoffs is None else np.arange(len(self.low)))
        # A newcomer has had no pass, so the schedule starts again.
        if source.min() >= 0:
            self.passes, self._pass_ended, self._pass_cost = previous.passes, previous._pass_ended, previous._pass_cost

    def _due(self, exclude: Indices) -> int:
        if not self._observers.observers:
            return NEVER
        if not self.passes:
            return 0
        unplayable = self._unplayable(exclude)
        key = unplayable.tobytes()
        if self._derived.get("due", (None,))[0] != key:
            self._derived["due"] = key, self._next_pass(unplayable)
        return int(self._derived["due"][1])

    def _unplayable(self, exclude: Indices) -> Indices:
        return exclude[self.belief.exposure[exclude] == 0] if self.oracle.payoffs is None else NO_INDICES

    def _means(self) -> Floats:
        """Return the estimated mean outcomes, fit for the oracle, with ties broken by the seed."""
        if "means" not in self._derived:
            # These are kept while rounds pass, so a learner that is loaded later must find the same.
            believed = None if self.tuning == "paper" else self.belief.as_last_seen()
            estimate = self._average() if believed is None else believed.mean
            self._derived["means"] = self._solvable(self._untied(estimate), believed)
        means: Floats = self._derived["means"]
        return means

    def _expected(self, action: Indices, means: Floats) -> float:
        """Return an action's payoff, with any known objective."""
        return self.oracle.problem.value(action, means) + self.sign * self.oracle.objective(action)

    def _average(self) -> Floats:
        average = self._tally.estimate(self._observers, self.low, self.high, nonnegative=self._nonnegative)
        # Where only sums are identified, clipping their parts would change the sums.
        return np.clip(average, self.low, self.high) if self._strict and self._observers.identifies_all else average

    def _explore(self, plan: _Plan, start: int, exclude: Indices) -> Choice | None:
        """Play the plan's next playable observer. The memo has all that `_opened` needs to follow the pass."""
        means, best_payoff, wanted = plan
        left = start + np.flatnonzero(wanted[start:])
        for position in map(int, left):
            observer = self._observers.observers[position]
            choice = self._as_planned(observer, means, exclude)
            if choice is None:
                # The draws depend on the round alone, so that deciding changes no state.
                rng = np.random.default_rng([self._tie_seed, self.rounds, position])
                choice = stand_in(self.oracle, observer, exclude, rng, any_rows=self.tuning == "default")
            if choice is not None:
                cost = max(self.sign * (self._expected(choice.action, means) - best_payoff), 0.0)
                cursor = 0 if position == left[-1] else position + 1
                return choice._replace(memo=(cursor, cost, None if start else plan))
        return None

    def _as_planned(self, observer: Observer, means: Floats, exclude: Indices) -> Choice | None:
        """Return an available action that shows exactly what the observer does, if one is at hand."""
        oracle, probe = self.oracle, observer.probe
        if self.traits.shows == "all" and self.tuning == "default":
            return Choice(self._believed_best(exclude))
        if self._fills and probe is not None:
            try:
                return Choice(oracle.argmin(self.sign * means, include=probe, exclude=exclude).action, probe)
            except InfeasibleError:
                return None
        playable = not len(exclude) or not np.isin(observer.action, exclude).any()
        return Choice(observer.action, probe) if playable else None

"""Thompson's most common rounds, in as few steps as they allow. The decisions are those of the general way."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.beliefs.running import Independent
from cpmkit.beliefs.tables import COUNT, MEAN
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Singles
from cpmkit.core.situation import USUAL, Situation
from cpmkit.learners.stochastic.exploring import Hope

if TYPE_CHECKING:
    from cpmkit.learners.stochastic.thompson import Thompson

_FLOAT = np.dtype(np.float64)
# Whether any element is still untried is looked up once in this many rounds.
_RECOUNT = 64


class Lane:
    """For single outcomes of the chosen elements, without rules or a half-life.

    On a small problem, Python's calls take most of a round, and the general way makes about forty.
    """

    __slots__ = ("_awaited", "_bases", "_belief", "_hope", "_learner", "_limits", "_oracle", "_running")

    def __init__(self, learner: Thompson) -> None:
        running, hope, memory = learner.belief.running, learner._explorer, learner._memory
        assert isinstance(running, Independent) and isinstance(hope, Hope) and memory is not None  # noqa: PT018
        self._learner, self._belief, self._running, self._hope = learner, learner.belief, running, hope
        self._oracle, self._awaited, self._bases = learner.oracle, learner._awaited, memory.bases
        self._limits = np.array([learner.low, learner.high, learner.belief.assumed.worst])
        if not learner._strict:
            self._limits[0], self._limits[1] = -1e100, 1e100

    @staticmethod
    def suits(learner: Thompson) -> bool:
        """Return whether this learner's rounds are a guess and an oracle call, and nothing else."""
        assumed = learner.belief.assumed
        return (
            learner._is_stock
            and isinstance(learner._explorer, Hope)
            and isinstance(learner.belief.running, Independent)
            and learner._traits.shows in ("chosen", "clicks")
            and learner._rulebook is None
            and not len(learner._never_best)
            and assumed.half_life is None
        )

    def ask(self, situation: Situation) -> Decision:
        """Make and open a decision."""
        learner, belief, awaited, oracle = self._learner, self._belief, self._awaited, self._oracle
        now, context, variant = learner.rounds + 1, situation.context, situation.variant
        if belief._rows_to_refit <= 0 or awaited._latest is not None:
            learner._before_choice(situation)
        table = self._running._table if context is None else belief.responses.marginals(self._running._table, context)
        if table is None:
            learner._before_choice(situation)
            table = belief.running_in(context).marginals(None)  # type: ignore[arg-type]
        reach = 1.0 if variant is None else learner._trips.reach(variant.problem, now)
        guess = self._hope.hopes(belief, table, learner.rng, now, awaited.counts, reach)
        if (situation is USUAL or situation.is_plain) and not learner._nonnegative:
            action = oracle.minimiser(oracle.losses(guess), situation.exclude)
        else:
            action = learner._best_for(guess, situation)
        action.setflags(write=False)
        if variant is not None:
            learner._trips.count(variant.problem)
            situation = situation.remembered()
        labels, waiting = oracle.labels, learner._open
        waiting[now] = decision = Decision(now, action, None, Singles(action), None, labels, labels, situation)
        learner.rounds = belief.clock = now
        learner._asked += len(action) > 0
        awaited._latest = now, action
        if belief._all_tried:
            self._bases.append((now, action, table[MEAN].copy(), None, situation))
        elif belief.information and now % _RECOUNT and not belief.sums.count:
            self._bases.append((now, action, table[MEAN].copy(), belief.tally[COUNT] <= 0, situation))
        else:
            learner._made(decision, situation)
        if len(waiting) > learner.max_open:
            learner._expire(next(iter(waiting)))
        return decision

    def tell(self, decision: Decision, values: Any) -> bool:
        """Learn from the latest decision's values and return True, or change nothing and return False."""
        learner, belief, latest = self._learner, self._belief, self._awaited._latest
        if (
            type(values) is not np.ndarray
            or latest is None
            or latest[1] is not decision.action
            or values.dtype is not _FLOAT
            or values.shape != latest[1].shape
            or decision.memo is not None
            or decision.view.size != len(values)
            or self._oracle.traits.shows != "chosen"
            or learner._open.get(decision.id) is not decision
        ):
            return False
        # Responses are judged by the noise as it was before these values.
        noise = self._running.noise().copy() if belief.responses.active else None
        if not (belief.fits and self._running.take(self._limits, latest[1], values)):
            return False
        belief._rows_to_refit -= len(values)
        belief._derived = None
        if noise is not None:
            belief.respond(decision.view, values, None, 1.0, decision._situation.context, noise)
        self._awaited._latest, learner._learnt_at = None, learner.rounds
        del learner._open[decision.id]
        return True

    def play(self, outcomes: Floats) -> tuple[list[Indices], int]:
        """Do as `Learner._play_valid`, without making decisions. None may be open, and no context may have come."""
        learner, belief, oracle = self._learner, self._belief, self._oracle
        actions, take = [], self._running.taker(self._limits)
        guesses = self._hope.in_turn(belief, learner.rng, learner.rounds + 1, self._awaited.counts, len(outcomes))
        as_they_are = learner.sign > 0 and not learner._nonnegative
        solve = oracle.minimiser if as_they_are else partial(learner._best_for, situation=USUAL)
        try:
            for outcome in outcomes:
                if belief._rows_to_refit <= 0:
                    belief._derived = None
                    learner._before_choice(USUAL)
                actions.append(action := solve(next(guesses)))
                take(action, outcome[action])
                belief._rows_to_refit -= len(action)
                learner.rounds = belief.clock = learner.rounds + 1
        finally:
            # An interrupted run keeps what it learnt. Only its generator has run ahead, to the end of the block.
            sizes = list(map(len, actions))
            learner._asked += len(sizes) - sizes.count(0)
            learner._learnt_at, belief._derived = learner.rounds, None
        return actions, sum(sizes)

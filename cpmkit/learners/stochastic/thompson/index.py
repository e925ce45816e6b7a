"""The one rule for exploring: how a learner turns its belief into a guess at the means, for the oracle to act on."""

import math
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.predictive import PART, Predictive
from cpmkit.core.arrays import Floats
from cpmkit.core.problem import Problem
from cpmkit.core.state import Format, Stateful

# The shares of their Gittins indices that an element's lasting and passing parts are worth. They are less than all,
# since an action adds up the hopes of its elements, and many others wait behind each.
LASTING, PASSING = 0.7, 0.3
# The standard deviation of the logarithm of a random factor on each bonus. Without it, a bad start can be for good.
LUCK = 0.25
# Without a horizon, the rounds to come are taken to be this many, plus this share of those so far.
FIRST_ROUNDS, AS_MANY_AGAIN = 85.0, 0.55
# Where sums tie the elements together, no bonus of one alone says what is in doubt. A draw does, at this share.
DRAW = 0.5
# Elements that happen to be alike say little of the untried ones, and the last few of those cost little to try. So in
# this share of the rounds, over the smaller of the two numbers, the untried are hoped to be as good as can be.
CURIOSITY = 0.1

# Trips are counted in this many buckets, a prime.
_TRIP_BUCKETS = 1021


class TripCounts(Stateful):
    """Counts how often each trip has come, where rounds have ends of their own. A rare one is explored less."""

    _format = Format("trips", {"counts": "_counts"})

    def __init__(self) -> None:
        self._counts = np.zeros(0)

    def count(self, problem: Problem) -> None:
        """Note a round's problem."""
        if (trip := problem.trip_number) is not None:
            self._counts = self._counts if len(self._counts) else np.zeros(_TRIP_BUCKETS)
            self._counts[trip % _TRIP_BUCKETS] += 1

    def share(self, problem: Problem, now: int) -> float:
        """Return the share of the rounds, up to `now`, that had this problem's ends."""
        if (trip := problem.trip_number) is None:
            return 1.0
        return (self._counts.item(trip % _TRIP_BUCKETS) if len(self._counts) else 0.0) / now


class Index:
    """Gives each element a bonus for what playing it would teach, over the rounds that are likely to come.

    Args:
        belief: The learner's.
        scale: Multiplies all exploring.
        horizon: The number of rounds, if it is known.
        draws: If it is given, each guess is a draw from the posterior at this share of its deviation, with no bonus.
    """

    def __init__(self, belief: Belief, scale: float, horizon: int | None, draws: float | None) -> None:
        self._belief, self._scale, self._horizon, assumed = belief, scale, horizon or 0, belief.assumed
        self.draws = DRAW if draws is None and belief.sums else draws
        self._best = assumed.low if assumed.sign > 0 else assumed.high
        self._curious = assumed.prior is None and draws is None
        self._memory = 2 * (assumed.half_life or math.inf)
        self._terms = np.array([assumed.sign, assumed.strict, 0, LASTING, 0, PASSING, 0, 0, min(scale, 1)])

    def guesses(
        self, given: Predictive, rng: np.random.Generator, seed: int, awaited: Floats, share: float, count: int
    ) -> Floats:
        """Return a row of means for each of `count` independent choices.

        Args:
            given: The coming round's distribution.
            rng: The learner's random stream.
            seed: Of the bonuses' luck.
            awaited: Each element's observations to come.
            share: That of the rounds which are like this one.
            count: How many.
        """
        belief = self._belief
        scale = self._scale * (1.0 if belief.assumed.literal else math.sqrt(share) * (given.now != self._horizon))
        if self.draws is None:
            guesses = self._hopeful(given, seed, awaited, scale, count)
        else:
            guesses = np.array([self._drawn(given, rng, scale) for _ in range(count)])
        if (
            self._curious
            and (untried := belief.untried()) is not None
            and (new := np.count_nonzero(untried)) < given.dim
        ):
            for guess in guesses:
                if rng.random() * min(new, given.dim - new) < CURIOSITY * scale:
                    guess[untried] += (1 - 1e-6) * (self._best - guess)[untried]
        return guesses

    def _hopeful(self, given: Predictive, seed: int, awaited: Floats, scale: float, count: int) -> Floats:
        left, parameters = self._horizon - given.now, given.posterior.parameters
        to_come = min(left if left >= 0 else FIRST_ROUNDS + AS_MANY_AGAIN * given.now, self._memory)
        terms, guesses = self._terms, np.empty((count, given.dim))
        terms[2], terms[4], terms[6], terms[7] = (
            scale,
            to_come,
            min(to_come, parameters.motion.time - 0.5),
            parameters.count,
        )
        hopeful, luck = _kernel()
        if given.dim <= PART:
            hopeful(given.table, awaited, self._best, terms, luck, seed, 0, guesses)
        for start in range(0, given.dim if given.dim > PART else 0, PART):
            hopeful(given.part(start, PART), awaited, self._best, terms, luck, seed ^ start, start, guesses)
        return guesses

    def _drawn(self, given: Predictive, rng: np.random.Generator, scale: float) -> Floats:
        assert self.draws is not None
        table, sign = given.table, self._belief.assumed.sign
        # Even without exploring, ties are broken at random.
        guess = given.mean + max(scale * self.draws, 1e-9) * given.deviation(rng, self._belief.root())
        return np.asarray(guess - sign * min(self._scale, 1.0) * table["recovery"])


@cache
def _kernel() -> tuple[Any, Floats]:
    module = import_module("cpmkit.learners.stochastic.thompson.index_kernel")
    return module.hopeful, np.exp(LUCK * module.NORMALS)

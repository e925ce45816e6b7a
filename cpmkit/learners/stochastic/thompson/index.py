"""The one rule for exploring: how a learner turns its belief into a guess at the means, for the oracle to act on."""

import math
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.model import Parameters
from cpmkit.beliefs.predictive import PART, Predictive
from cpmkit.core.arrays import Floats, Mask
from cpmkit.core.problem import Problem
from cpmkit.core.state import Format, Stateful

# The shares of their Gittins indices that an element's lasting and passing parts are worth. They are less than all,
# since an action adds up the hopes of its elements, and many others wait behind each.
LASTING, PASSING = 0.65, 0.35
# Without a horizon, the rounds to come are taken to be this many, plus this share of those so far.
FIRST_ROUNDS, AS_MANY_AGAIN = 85.0, 0.55
# A steady bonus wastes no round of a short run, but lets a bad start last for good. So a run matures, by half at the
# second number of values for each element. The bonus then gets a random factor, whose logarithm has up to this standard
# deviation and is mostly below zero; and the elements are less and less presumed to be alike.
LUCK, LONG_RUN = 0.25, 25.0
FEW, DWIDE, SWIDE, STALE, LUMP = 3.5, 1.0, 0.0, 1.0, 0.0
WIDEN, ZSHIFT, DLUCK = 1.0, 2.0, 0.0
# Where sums tie the elements together, no bonus of one alone says what is in doubt. So they get only this share of it,
# and a draw from the posterior at the second share, once there are about as many values for each as the third.
TIED_BONUS, DRAW, DRAW_AFTER = 0.3, 0.6, 3.0
# Elements that happen to be alike say little of the untried ones, and the last few of those cost little to try. So in
# this share of the rounds, over the smaller of the two numbers, the untried are hoped to be as good as can be.
CURIOSITY = 0.0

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
        plain: Whether each guess is instead a draw from the posterior, as Thompson sampling was published.
        steady: Whether moves are costly. Luck would then pay for moves there and back, and a hope must outweigh their
            price, so each element gets its whole index and no luck.
    """

    def __init__(self, belief: Belief, scale: float, horizon: int | None, *, plain: bool, steady: bool) -> None:
        self._belief, self._scale, self._horizon, assumed = belief, scale, horizon or 0, belief.assumed
        self._plain, self.draws = plain, plain or belief.sums
        self._luck = LUCK * (not steady and not self.draws)
        self._share = TIED_BONUS if belief.sums else 1 / LASTING if steady else 1.0
        self._best = assumed.low if assumed.sign > 0 else assumed.high
        self._memory = 2 * (assumed.half_life or math.inf)
        self._work = np.empty((5, min(belief.dim, PART)))
        self._fitted: Parameters | None = None

    def guesses(self, given: Predictive, rng: np.random.Generator, awaited: Floats, share: float, count: int) -> Floats:
        """Return a row of means for each of `count` independent choices.

        Args:
            given: The coming round's distribution.
            rng: The learner's random stream.
            awaited: Each element's observations to come.
            share: That of the rounds which are like this one.
            count: How many.
        """
        belief, now, guesses = self._belief, given.now, np.empty((count, given.dim))
        if self._plain:
            guesses[:], scale = given.mean, self._scale
        else:
            if given.posterior.parameters is not self._fitted:
                self._adopt(given.posterior.parameters)
            scale, seen = self._scale * math.sqrt(share) * (now != self._horizon), belief.told / given.dim
            seed = rng.bit_generator.random_raw() >> 2
            for start in range(0, given.dim, PART):
                _kernel().hopeful(
                    given.part(start),
                    awaited,
                    belief.evidence.exposure,
                    self._best,
                    self._terms,
                    now,
                    seen,
                    scale,
                    seed + start * count,
                    start,
                    self._work,
                    guesses,
                )
            if CURIOSITY and belief.assumed.prior is None and (untried := belief.untried()) is not None:
                _add_curiosity(guesses, untried, self._best, CURIOSITY * scale, rng)
            if not self.draws:
                return guesses
            scale *= DRAW * seen / (seen + DRAW_AFTER)
        for guess in guesses:
            # Even without exploring, ties are broken at random.
            guess += max(scale, 1e-9) * given.deviation(rng, belief.root())
        return guesses

    def _adopt(self, fitted: Parameters) -> None:
        assumed, motion, share = self._belief.assumed, fitted.motion, self._share
        drift = fitted.count * (motion.own + motion.groups + motion.level)
        drifting = drift / (1 + drift)
        terms = {
            "sign": assumed.sign,
            "strict": assumed.strict,
            "horizon": self._horizon,
            "first_rounds": FIRST_ROUNDS,
            "as_many_again": AS_MANY_AGAIN,
            "memory": self._memory,
            "lasting": share * LASTING,
            "passing": share * PASSING,
            "drift_time": motion.time - 0.5,
            "count": fitted.count,
            "long_run": LONG_RUN,
            "luck": self._luck * (1 - (1 - DLUCK) * drifting),
            "shift": ZSHIFT,
            "few": FEW * fitted.lumpiness**LUMP,
            "widen": WIDEN * (1 - (1 - DWIDE) * drifting) * (SWIDE if self._belief.sums else 1),
            "retries": min(self._scale, 1.0),
            # In a world that moves, what was last seen long ago may be as unknown as at the start.
            "drifting": STALE * drifting,
        }
        self._fitted, self._terms = fitted, np.array([tuple(terms.values())], [(name, "f8") for name in terms])


def _add_curiosity(guesses: Floats, untried: Mask, best: Floats, chance: float, rng: np.random.Generator) -> None:
    new = np.count_nonzero(untried)
    for guess in guesses if new < len(untried) else ():
        if rng.random() * min(new, len(untried) - new) < chance:
            guess[untried] += (1 - 1e-6) * (best - guess)[untried]


@cache
def _kernel() -> Any:
    return import_module("cpmkit.learners.stochastic.thompson.index_kernel")

"""The one rule for exploring: how a learner turns its belief into a guess at the means, for the oracle to act on."""

import math
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.model import SLOW_DRIFT, Parameters
from cpmkit.beliefs.predictive import PART, Predictive
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Mask, as_floats
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.situation import Situation
from cpmkit.core.state import Format, State, Stateful

# The share of its Gittins index that an element is worth at first. It is less than all, since an action adds up the
# hopes of its elements, and many others wait behind each.
HOPE = 0.7
# Without a horizon, the rounds to come are taken to be this many, plus those so far.
FIRST_ROUNDS = 85.0
# A steady bonus wastes no round of a short run, but lets a bad start last for good. So a run matures, by half at this
# many values for each element, and later in a world that drifts, which brings each element back by itself.
LONG_RUN = 40.0
# In a mature run, and under sums, these are the shares of the index and of a draw from the posterior.
LATE_HOPE, DRAW = 0.2, 0.55
# A mature run doubts what so few values have shown.
FEW = 8.0

# A settled run keeps its index until the values, told or awaited, bring this much news.
MOST_NEWS = 0.5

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


class Hold(NamedTuple):
    """An index that serves several rounds.

    Attributes:
        until: The last of them.
        most_news: What ends it sooner, of the values told since and all that are awaited.
        known: The estimates that it rests on, and which elements were untried.
    """

    until: int
    most_news: float
    known: tuple[Floats, Mask | None]


class Index(Stateful):
    """Gives each element a bonus for what playing it would teach, over the rounds that are likely to come.

    As the run matures, a draw from the posterior takes the place of most of the bonus. It does so from the start where
    sums tie the elements together, since no bonus of one alone then says what is in doubt.

    Args:
        belief: The learner's.
        oracle: The learner's.
        scale: Multiplies all exploring.
        horizon: The number of rounds, if it is known.
        plain: Whether each guess is instead a draw from the posterior, as Thompson sampling was published.
        steady: Whether moves are costly. Late looks would then pay for moves there and back, so the run never matures.
            Each element gets its whole index instead.

    Attributes:
        draws: Whether a guess has a draw from the whole posterior.
        held: None, unless the coming round's guess is to come from the index as it stands.
    """

    def __init__(
        self, belief: Belief, oracle: OracleSpec, scale: float, horizon: int | None, *, plain: bool, steady: bool
    ) -> None:
        self._belief, self._scale, self._horizon, assumed = belief, scale, horizon or 0, belief.assumed
        self._plain, self._steady, self.draws = plain, steady, plain or belief.sums
        self._probes, self._sign = oracle.traits.probe_size > 0, assumed.sign
        self._best = assumed.low if assumed.sign > 0 else assumed.high
        self._fitted: Parameters | None = None
        size = min(belief.dim, PART)
        self._index, self._news, self._work = np.zeros((4, size)), np.zeros(size), np.zeros((3, size))
        self.held: Hold | None = None

    def hold(self, awaited: Floats) -> None:
        """Before a usual round, keep the index if it still serves, or make one that may serve several."""
        belief, held = self._belief, self.held
        if held and belief.clock < held.until and belief.news + awaited.dot(self._news) < held.most_news:
            return
        self.release()
        if belief.dim <= PART and (rounds := belief.settled_rounds(self._horizon)) > 1:
            self._appraise(given := belief.running(), awaited, self._scale, 0)
            belief.news = 0.0
            most_news = MOST_NEWS + float(awaited.dot(self._news))
            self.held = Hold(belief.clock + rounds, most_news, (given.mean, belief.untried()))

    def release(self) -> None:
        """Have the next guesses work the index out anew."""
        self.held, self._belief.news = None, math.inf

    def guesses(
        self, situation: Situation, rng: np.random.Generator, awaited: Floats, share: float, count: int
    ) -> Floats:
        """Return a row of means for each of `count` independent choices.

        Args:
            situation: The coming round's.
            rng: The learner's random stream.
            awaited: Each element's observations to come.
            share: That of the rounds which are like this one.
            count: How many.
        """
        belief, scale, guesses = self._belief, self._scale, np.empty((count, len(awaited)))
        if self.held:
            kernels().guess(self._index, self._sign, rng.bit_generator.random_raw() >> 2, 0, guesses)
            return guesses
        given = belief.running(situation.context, situation.shift)
        if self._plain:
            guesses[:] = given.mean
        else:
            scale *= math.sqrt(share) * (given.now != self._horizon)
            seed = rng.bit_generator.random_raw() >> 2
            for start in range(0, given.dim, PART):
                self._appraise(given, awaited, scale, start)
                kernels().guess(self._index, self._sign, seed, start, guesses)
            if not self.draws:
                return guesses
            # A probe that can be picked tells the terms apart by itself, so there the draw may wait for a few values.
            seen = belief.told / given.dim
            scale *= DRAW * seen / (seen + FEW / 2) if self._probes else DRAW
            # Few elements show little of how far they differ, so the draw is Student's.
            scale *= math.sqrt(given.dim / rng.chisquare(given.dim))
        for row in range(count):
            # Even without exploring, ties are broken at random.
            guesses[row] += max(scale, 1e-9) * given.deviation(rng, belief.root())
        return guesses

    def snapshot(self) -> State:
        if self.held is None:
            return {}
        return self.held._asdict() | {"index": self._index.copy(), "news": self._news.copy()}

    def restore(self, state: State) -> None:
        self.held = None
        if state:
            (means, untried), dim = state["known"], self._belief.dim
            self._index[:], self._news[:] = np.reshape(state["index"], (4, dim)), np.reshape(state["news"], dim)
            known = as_floats(means, "means", shape=(dim,)), None if untried is None else np.reshape(untried, dim)
            self.held = Hold(int(state["until"]), float(state["most_news"]), known)

    def _appraise(self, given: Predictive, awaited: Floats, scale: float, start: int) -> None:
        """Work out the index of a part of the elements."""
        if given.posterior.parameters is not self._fitted:
            self._adopt(given.posterior)
        elements = given.part(start), awaited, self._belief.exposure, self._best
        seen = self._belief.told / given.dim
        kernels().appraise(*elements, self._terms, given.now, seen, scale, start, self._work, self._index, self._news)

    def _adopt(self, posterior: Posterior) -> None:
        """Gather in one record what the kernel needs beside the round's own numbers."""
        belief, assumed, fitted = self._belief, self._belief.assumed, posterior.parameters
        drift = fitted.count * fitted.motion.drift
        # Each column of the contexts has its own responses to learn.
        width = len(belief.columns)
        terms = {
            "sign": assumed.sign,
            "strict": assumed.strict,
            "horizon": self._horizon,
            "first_rounds": FIRST_ROUNDS,
            "memory": 2 * (assumed.half_life or math.inf),
            "hope": LATE_HOPE if belief.sums else 1.0 if self._steady else HOPE,
            "late_hope": LATE_HOPE,
            "draw": DRAW,
            "count": fitted.count,
            "long_run": math.inf if belief.sums or self._steady else LONG_RUN * (1 + drift),
            "columns": width,
            "few": FEW * fitted.count,
            "newcomer": (not self._steady) / (FEW * width),
            "played_noise": fitted.played_noise,
            "retries": min(self._scale, 1.0),
            # Where others have drifted or jumped, what was last seen long ago may be as unknown as at the start.
            "slow_drift": SLOW_DRIFT * posterior.drifting_share + fitted.jumped / (1 + drift),
        }
        self._fitted, self._terms = fitted, np.array([tuple(terms.values())], [(name, "f8") for name in terms])


@cache
def kernels() -> Any:
    """Return the compiled arithmetic, which is slow to import."""
    return import_module("cpmkit.learners.stochastic.thompson.kernels")

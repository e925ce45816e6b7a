"""How a learner turns its belief into a guess at the means, for the oracle to act on."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cpmkit.beliefs.assumptions import Matrix
from cpmkit.beliefs.belief import Belief, Doubt
from cpmkit.beliefs.running import Independent, Running
from cpmkit.core.arrays import Floats
from cpmkit.core.problem import Problem
from cpmkit.core.state import Format, Stateful

# The steady share of its Gittins index that an element gets, early and in a long run. It is less than all, since an
# action adds up the hopes of its elements, and many untried ones wait behind each.
_EARLY, _LATE = 0.68, 0.2
# Luck adds to that share in about a third of the rounds.
_LUCK_ABOVE = 0.45
# The rounds to come are taken to be this many, plus this share of those so far.
_FIRST_ROUNDS, _AS_MANY_AGAIN = 85, 0.55
# A long run is taken to go on this many times as long as it took to count as one. It can also afford to doubt that the
# means are normal, and that all are as steady as the leaders, and multiplies their variance and noise by these.
_LONGER, _WIDER, _NOISIER = 3.6, 6.0, 1.45
# In standard deviations. It breaks ties, and near ties.
_JITTER = 0.03
# A few elements that happen to be alike say little of the rest. The next is the best so far with a chance of about
# one over their number, and this share of that chance is spent on finding out.
_CURIOSITY = 0.1
# Where moves are costly, a run counts as a long one only this many times as late.
_PATIENCE = 8
# Trips are counted in this many buckets, a prime. Even a trip that is new is worth this share of the usual exploring.
_TRIP_BUCKETS, _LEAST_REACH = 1021, 0.05


class Pace(NamedTuple):
    """How the feedback affects exploring.

    Attributes:
        long: The information at which a run counts as a long one.
        luck: The further share of its index that an element gets in a long run, for each standard deviation of luck.
        joint: The scale of a joint draw that a long run adds under sums. It expresses what each element's own hope
            cannot, such as that two are always seen together.
    """

    long: float
    luck: float
    joint: float = 0.3


# Where a round shows only a probe or a sum, information comes slowly, and only the luckiest few hopes can be tested.
PLENTIFUL, SCARCE = Pace(13, 0.205), Pace(1.5, 0.155)
# Where a sum cannot be picked freely, its terms are told apart only if the action varies. Steady hopes hardly vary it.
ENTANGLED = Pace(0.05, 0.155, 0.4)


class Outlook(NamedTuple):
    """What a hopeful guess depends on, beside the belief.

    Attributes:
        sign: 1 if lower outcomes are better, else -1.
        strict: Whether no mean can lie outside its range.
        to_come: The rounds that what is learnt now will serve.
        steady: The share of its index that each element gets.
        lucky: The further share for each standard deviation by which its luck passes `threshold`.
        threshold: See `lucky`.
        newcomer: The steady share of the last few untried elements.
        jitter: The standard deviations by which luck also moves each guess, either way.
        curiosity: Over the number of elements tried, the chance that the others are hoped to be as good as can be.
        least_noise: No element is taken to have less than this many times the usual noise.
        mercy: The share of one piece of bad luck that each element is forgiven. A second one counts in full.
    """

    sign: float
    strict: bool
    to_come: float
    steady: float
    lucky: float
    threshold: float
    newcomer: float
    jitter: float
    curiosity: float
    least_noise: float
    mercy: float


class TripCounts(Stateful):
    """Counts how often each trip has come, where rounds have ends of their own.

    What one trip teaches mostly serves that trip, so a rare one is worth little exploring. And varied trips see much of
    the network without any.

    Attributes:
        recurrence: The chance that two rounds had the same ends, as of the last `settle`. Rounds that name no ends
            count as a trip of their own.
    """

    _format = Format("trips", {"counts": "_counts", "recurrence": "recurrence"})

    def __init__(self) -> None:
        self._counts, self.recurrence = np.zeros(0), 1.0

    def count(self, problem: Problem) -> None:
        """Note a round's problem."""
        if (trip := problem.trip_number) is not None:
            self._counts = self._counts if len(self._counts) else np.zeros(_TRIP_BUCKETS)
            self._counts[trip % _TRIP_BUCKETS] += 1

    def reach(self, problem: Problem, now: int) -> float:
        """Return the share of the usual exploring that this problem is worth in round `now`."""
        if (trip := problem.trip_number) is None:
            return 1.0
        share = self._counts.item(trip % _TRIP_BUCKETS) / now if len(self._counts) else 0.0
        return max(math.sqrt(share), _LEAST_REACH)

    def settle(self, rounds: int) -> None:
        """Bring `recurrence` up to date, after this many rounds of any kind."""
        if len(self._counts):
            counts = np.append(self._counts, max(rounds - self._counts.sum(), 0.0))
            self.recurrence = float(counts @ counts / counts.sum() ** 2)


class Explorer(ABC):
    """Makes each round's guess. It holds nothing that needs saving."""

    def doubt(self, belief: Belief) -> Doubt:
        """Return how much less than the fit to presume while exploring."""
        return Doubt()

    @abstractmethod
    def guess(
        self,
        belief: Belief,
        running: Running,
        rng: np.random.Generator,
        now: int,
        awaited: Floats,
        shift: Matrix,
        reach: float,
    ) -> Floats:
        """Return means for round `now`, in a new array.

        `awaited` counts each element's observations to come. `reach` is below 1 if few rounds are like this one.
        """


class PosteriorDraw(Explorer):
    """Thompson sampling as published, with each deviation times `scale`."""

    def __init__(self, scale: float, doubt: Doubt) -> None:
        self._scale, self._doubt = scale, doubt

    def doubt(self, belief: Belief) -> Doubt:
        return self._doubt

    def guess(
        self,
        belief: Belief,
        running: Running,
        rng: np.random.Generator,
        now: int,
        awaited: Floats,
        shift: Matrix,
        reach: float,
    ) -> Floats:
        return running.mean(shift) + self._scale * running.deviation(rng, shift)


class Hope(Explorer):
    """Gives each element a bonus for what playing it would teach, over the rounds that are likely to come.

    The bonus is a share of its Gittins index. A short run gets it steadily, which wastes no round on an element that
    cannot pay off in time. But such an index can stop learning, so as information gathers, luck takes over: every
    element then gets a large share now and then, and only few of them at once.
    """

    def __init__(
        self,
        belief: Belief,
        sign: float,
        strict: bool,
        scale: float,
        horizon: int | None,
        pace: Pace,
        trips: TripCounts,
        *,
        sticky: bool,
    ) -> None:
        self._sign, self._strict, self._scale, self._horizon = sign, strict, scale, horizon or 0
        self._best = belief.assumed.low if sign > 0 else belief.assumed.high
        self._pace, self._trips = pace._replace(long=_PATIENCE * pace.long) if sticky else pace, trips
        self._summed, self._sticky = not isinstance(belief.running, Independent), sticky
        # What follows from the belief and the round, kept for as long as it holds.
        self._cache, self._outlook, self._joint = np.zeros((5, belief.dim)), np.zeros(0), 0.0
        self._valid = (-1.0, range(0))

    def doubt(self, belief: Belief) -> Doubt:
        # A stated prior says how far the means may be off, and scarce feedback is no reason to doubt that sooner.
        long = self._pace.long if belief.assumed.prior is None else max(self._pace.long, PLENTIFUL.long)
        return Doubt(1 + (_WIDER - 1) * self._maturity(belief, long))

    def guess(
        self,
        belief: Belief,
        running: Running,
        rng: np.random.Generator,
        now: int,
        awaited: Floats,
        shift: Matrix,
        reach: float,
    ) -> Floats:
        guess = self.hopes(belief, running.marginals(shift), rng, now, awaited, reach)
        if self._summed and self._joint > 1e-3:
            guess += reach * self._joint * running.deviation(rng, shift)
        return guess

    def guesses(self, belief: Belief, rng: np.random.Generator, now: int, awaited: Floats, count: int) -> Floats:
        """Return independent guesses for a plain round with single outcomes, a row each."""
        return self.hopes(belief, belief.running.marginals(None), rng, now, awaited, 1.0, count).reshape(count, -1)

    def hopes(
        self,
        belief: Belief,
        table: Floats,
        rng: np.random.Generator,
        now: int,
        awaited: Floats,
        reach: float,
        count: int = 1,
    ) -> Floats:
        """Return `count` guesses from a table of marginals, one after another, without a joint draw."""
        if belief.fits != self._valid[0] or now not in self._valid[1]:
            self._look_ahead(belief, now)
        seed = rng.bit_generator.random_raw() >> 1
        if self._sticky and belief.information:
            # Luck that changed every round would pay for moves there and back. So it lasts until the next fit.
            seed = hash((belief.information, belief.fits)) % 2**63
        hopes, summed = np.empty(count * belief.dim), belief.sums.exposure
        self._kernel(table, belief.tally, summed, awaited, self._best, self._cache, self._outlook, seed, reach, hopes)
        return hopes

    def _maturity(self, belief: Belief, long: float) -> float:
        """Return how sure it is that the run is a long one, from 0 to 1."""
        # It must be long for the typical trip.
        information = belief.information * self._trips.recurrence * max(self._horizon / (belief.fitted_at + 1), 1)
        return 1 - 1 / (1 + min(information / long, 1e6) ** 4)

    def _look_ahead(self, belief: Belief, now: int) -> None:
        maturity, left = self._maturity(belief, self._pace.long), self._horizon - now
        # The outlook moves in steps of a few per cent, so that most rounds reuse the last one's bonuses.
        if left >= 0:
            step = 1 << max(left.bit_length() - 4, 0)
            to_come, rounds = float(left - left % step), range(now, now + left % step + 1)
        else:
            step = 1 << max(now.bit_length() - 4, 3)
            rounds = range(now, now - now % step + step)
            took = belief.fitted_at * self._pace.long / (belief.information * self._trips.recurrence + 1e-9)
            to_come = _FIRST_ROUNDS + _AS_MANY_AGAIN * rounds[-1] + maturity * _LONGER * took
        if belief.assumed.half_life is not None:
            to_come = min(to_come, 2 * belief.assumed.half_life)
        scale = self._scale
        outlook = Outlook(
            sign=self._sign,
            strict=self._strict,
            to_come=to_come,
            steady=scale * (_EARLY + maturity * (_LATE - _EARLY)),
            lucky=scale * maturity * self._pace.luck,
            threshold=_LUCK_ABOVE,
            newcomer=scale * (_EARLY + maturity * (1 - _EARLY) * (not self._summed)),
            jitter=max(scale * _JITTER, 1e-6),
            least_noise=1 + maturity * (_NOISIER - 1),
            mercy=min(scale, 1.0),
            curiosity=scale * _CURIOSITY * bool(to_come and belief.assumed.prior is None),
        )
        self._outlook, self._valid = np.array(outlook, dtype=np.float64), (belief.fits, rounds)
        self._joint = scale * self._pace.joint * maturity * bool(to_come)
        self._cache[0] = -1

    @cached_property
    def _kernel(self) -> Any:
        from cpmkit.learners.stochastic.hope_kernel import hopeful

        return hopeful

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernel"}

"""What to measure, once a guess has suggested an action."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.predictive import Predictive
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Choice
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation
from cpmkit.learners.stochastic.thompson.index import kernels

# In each round that a part goes unchecked, it may have changed by this share of its prior variance.
JUMP_CHANCE = 0.01
_NO_COVARIANCE, _NO_VOLUMES = np.zeros((0, 0)), np.zeros(0)


class ProbingRound(NamedTuple):
    """What a prober may consult.

    Attributes:
        belief: The evidence.
        running: The posterior, in the round's context.
        rng: The learner's random stream.
        awaited: Each element's observations to come.
        situation: The round's.
        plan: Returns the best action for some means in a situation, with some elements in it if it can.
    """

    belief: Belief
    running: Predictive
    rng: np.random.Generator
    awaited: Floats
    situation: Situation
    plan: Callable[[Floats, Situation, Indices], Indices]


class Prober(ABC):
    """Turns the action that a guess suggests into a choice. It holds nothing that needs saving."""

    @abstractmethod
    def choose(self, action: Indices, guess: Floats, now: ProbingRound) -> Choice:
        """Return the action to play, which may be another, and its probe."""


class FreeProbe(Prober):
    """For feedback that answers any probe of the action.

    With `sparing`, it explores only where it looks: the probed elements stay, and the rest are the best known.
    """

    def __init__(self, oracle: OracleSpec, *, sparing: bool) -> None:
        traits = traits_of(oracle.feedback)
        self._size, self._summed = traits.probe_size, not traits.singles
        self._sparing = sparing and oracle.guarantee.exact and not oracle.wants_nonnegative
        assert oracle.outcomes is not None
        known = np.equal(*oracle.outcomes.bounds(oracle.outcome_dim))
        self._known = known if known.any() else None

    def choose(self, action: Indices, guess: Floats, now: ProbingRound) -> Choice:
        _, running, _, awaited, situation, plan = now
        size = self._size if situation.audits is None else situation.audits
        unknown = action if self._known is None else action[~self._known[action]]
        if self._summed and len(unknown) < size <= len(action):
            # A sum has a fixed number of terms, so known ones must fill it up.
            return Choice(action, np.sort(action[np.argsort(self._known[action], kind="stable")[:size]]))  # type: ignore[index]
        if size >= len(unknown):
            return Choice(
                action, np.sort(unknown) if len(unknown) == size or (len(unknown) and not self._summed) else None
            )
        mean, hopes = running.mean, guess - running.mean
        # Among equally unknown elements, the guess decides.
        candidates, probe = unknown[(-np.abs(hopes[unknown])).argsort()], np.empty(size, np.int64)
        covariance = running.among(candidates) if self._summed else _NO_COVARIANCE
        volumes = _NO_VOLUMES if situation.volumes is None else np.array(situation.volumes)
        gains = np.empty(len(candidates))
        kernels().widest(running.table, covariance, candidates, awaited, volumes, JUMP_CHANCE, gains, probe)
        probe.sort()
        if self._sparing:
            spare = plan(mean + 1e-6 * hopes, situation, probe)
            # A solver that ran out of time may have left some out.
            action = spare if set(probe.tolist()) <= set(spare.tolist()) else action
        return Choice(action, probe)

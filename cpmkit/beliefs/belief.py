"""What stochastic learners believe about the mean outcomes: a Gaussian, in the user's units."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.state import Stateful
from cpmkit.core.views import View


@dataclass(frozen=True, eq=False, kw_only=True)
class Assumptions:
    """What is taken as given before any data.

    Attributes:
        mean: The prior mean of each outcome or, with features, of each feature's weight.
        sd: The prior standard deviation, likewise.
        informed: Whether the user gave the prior. If not, it widens when the data contradict it.
        width: Each outcome's noise is proportional to this: the width of its range, or its known standard deviation.
        noise_known: Whether `width` is the standard deviation itself.
        limits: The least and the greatest value that each mean can have, if the ranges are binding.
        features: If given, the means are `features @ weights`.
        one_hot: Whether each outcome vector has a single 1, so that the means sum to 1.
        indirect: Whether an action may fail to show its own payoff, so that playing it does not correct a mistake.
        half_life: The age in rounds at which an observation counts half.
    """

    mean: Floats
    sd: Floats
    informed: bool
    width: Floats
    noise_known: bool = False
    limits: tuple[Floats, Floats] | None = None
    features: Floats | None = None
    one_hot: bool = False
    indirect: bool = False
    half_life: float | None = None


class Boldness(NamedTuple):
    """How far a draw strays from the mean, in posterior standard deviations.

    Attributes:
        spread: Multiplies an ordinary posterior deviation.
        hope: 1 if higher outcomes are better, -1 if lower ones are, and 0 for a draw that favours neither.
        shift: Moves all outcomes towards better.
        least: The least by which an outcome is moved towards better. For correlated beliefs this and `shift` shape a
            second, independent deviation. Independent beliefs also keep a hopeful draw within the ranges.
        wary: Whether to distrust the learnt noise and prior, and assume the worst that the ranges allow.
    """

    spread: float
    hope: float = 0.0
    shift: float = 0.0
    least: float = 0.0
    wary: bool = False


class Belief(Stateful, ABC):
    """A Gaussian posterior over the mean outcomes, with a noise level learnt from the data.

    The evidence is a weighted sum over observations, so their order does not matter. No query changes the state.
    `draw` and `best_probe` are for every round: call `prepare` first.

    Attributes:
        kind: The name under which it is saved.
        clock: The current round, from which ages are counted.
        exposure: For each outcome, the weighted number of observations that involved it.
    """

    kind: ClassVar[str]
    exposure: Floats
    saved: ClassVar[tuple[str, ...]] = ("clock",)

    def __init__(self, assumed: Assumptions) -> None:
        self.assumed = assumed
        self.dim = len(assumed.width)
        self.clock = 0

    @abstractmethod
    def absorb(self, view: View, values: Floats, when: int | None = None) -> None:
        """Learn from one outcome vector, of round `when` (by default, now), seen through `view`."""

    @abstractmethod
    def absorb_log(self, view: View, values: Floats, weights: Floats) -> None:
        """Learn from rows that each saw an outcome vector of their own, and count as `weights` observations."""

    @abstractmethod
    def mean(self) -> Floats:
        """Return the posterior mean."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """Return `count` plain posterior draws, one a row."""

    @abstractmethod
    def covariance(self, function: Floats) -> Floats:
        """Return each mean's posterior covariance with `function @ means`."""

    def variance(self, function: Floats) -> float:
        """Return the posterior variance of `function @ means`."""
        return max(float(function @ self.covariance(function)), 0.0)

    @abstractmethod
    def noise(self) -> Floats:
        """Return the variance of each outcome about its mean."""

    @abstractmethod
    def measured(self, function: Floats) -> bool:
        """Return whether the data alone identify `function @ means`."""

    @abstractmethod
    def estimate(self) -> Estimate:
        """Return each mean and its standard error: NaN and infinity where the data alone do not identify it."""

    def estimate_of(self, function: Floats) -> tuple[float, float]:
        """Return the estimate of `function @ means` that agrees with `estimate`, and its standard error."""
        return float(function @ self.mean()), self.variance(function) ** 0.5

    @abstractmethod
    def inherit(self, previous: Any, source: Indices) -> None:
        """Take over the evidence of a belief of the same kind. `source` has each outcome's old index, or -1."""

    def prepare(self) -> None:
        """Bring up to date whatever makes `draw` quick. A second call does nothing."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, boldness: Boldness) -> Floats:
        """Return plausible means in a new array."""

    @abstractmethod
    def centre(self) -> Floats:
        """Return, quickly, the mean about which `draw` scatters."""

    def quick_covariance(self, function: Floats) -> Floats:
        """Return, quickly, the `covariance` that `draw` works with."""
        return self.covariance(function)

    def quick_noise(self) -> Floats:
        """Return, quickly, the `noise` that `draw` works with."""
        return self.noise()

    @abstractmethod
    def best_probe(self, action: Indices, size: int, drawn: Floats) -> Indices:
        """Return `size` elements of the action, chosen for the draw `drawn`, whose sum is least known."""

    def lifted(self, means: Floats, sign: float, *, quick: bool = False) -> Floats:
        """Return means close to these, at which no loss is negative."""
        return sign * np.maximum(sign * means, 0.0)

    def advance(self, now: int) -> None:
        """Let the evidence age until round `now`."""
        if now > self.clock:
            if self.assumed.half_life is not None:
                self._fade(0.5 ** ((now - self.clock) / self.assumed.half_life))
            self.clock = now

    def weight_of(self, when: int | None) -> float:
        """Return how much an observation of round `when` counts now."""
        half_life = self.assumed.half_life
        return 1.0 if half_life is None or when is None else float(0.5 ** (max(self.clock - when, 0) / half_life))

    @abstractmethod
    def _fade(self, factor: float) -> None: ...

    @cached_property
    def _kernels(self) -> Any:
        from cpmkit.beliefs import kernels as _belief_kernels

        return _belief_kernels

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kernels"}

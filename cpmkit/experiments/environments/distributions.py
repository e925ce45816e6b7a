"""Environments that draw each round afresh, around fixed means."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, as_floats, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, as_given, keyed
from cpmkit.experiments.environments.base import Environment, as_vector

# A Gaussian strays further than this once in 16,000 draws.
_LIKELY_DEVIATIONS = 4


class Bernoulli(Environment):
    """Each outcome is 1 with its element's probability, else 0.

    Examples:
        >>> Bernoulli([0.0, 1.0]).draw(np.random.default_rng(0), 1)
        array([[0., 1.]])
    """

    means: Floats
    draws_in_order = True

    def __init__(self, means: ArrayLike) -> None:
        self.means = _as_probabilities(means, "means")
        self._keep_keys(means, "means")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        return (rng.random((rounds, len(self.means))) < self.means).astype(np.float64)

    def likely_range(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Beta(Environment):
    """Outcomes spread between 0 and 1, with variance `mean * (1 - mean) / (1 + concentration)`."""

    means: Floats
    draws_in_order = True

    def __init__(self, means: ArrayLike, *, concentration: float = 4) -> None:
        self.means = _as_probabilities(means, "means")
        self._keep_keys(means, "means")
        self.concentration = as_positive(concentration, "concentration")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        certain = (self.means == 0) | (self.means == 1)
        inner = np.where(certain, 0.5, self.means)
        drawn = rng.beta(self.concentration * inner, self.concentration * (1 - inner), (rounds, len(inner)))
        return np.where(certain, self.means, drawn)

    def likely_range(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Gaussian(Environment):
    """Normal outcomes. `sd` is one number, or one per element. Give the oracle's outcomes `out_of_range="accept"`."""

    means: Floats
    draws_in_order = True

    def __init__(self, means: ArrayLike, sd: ArrayLike) -> None:
        super().__init__(means)
        self.sd = as_floats(as_given(sd, "sd"), "sd").copy()
        self._keep_keys(sd, "sd")
        if self.sd.shape not in ((), self.means.shape) or self.sd.min() < 0:
            raise InputError(f"sd must be one number or {len(self.means):,}, one per element, and none below zero.")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        return self.means + self.sd * rng.standard_normal((rounds, len(self.means)))

    def likely_range(self) -> tuple[Floats, Floats]:
        return self.means - _LIKELY_DEVIATIONS * self.sd, self.means + _LIKELY_DEVIATIONS * self.sd


class Categorical(Environment):
    """Each round one outcome, picked with probabilities `p`, is 1 and the rest are 0: a finite game's column."""

    means: Floats
    draws_in_order = True

    def __init__(self, p: ArrayLike) -> None:
        given = _as_probabilities(p, "p")
        if abs(given.sum() - 1) > 1e-6:
            raise InputError(f"p must sum to 1, but sums to {given.sum():g}. Divide it by its sum.")
        super().__init__(given / given.sum())
        self._keep_keys(p, "means")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        edges = np.cumsum(self.means)
        outcomes = np.zeros((rounds, len(edges)))
        outcomes[np.arange(rounds), np.searchsorted(edges / edges[-1], rng.random(rounds), side="right")] = 1
        return outcomes

    def likely_range(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Empirical(Environment):
    """Real observations, resampled independently. `samples` has one list per element; their lengths may differ.

    Examples:
        >>> Empirical([[0, 1, 1, 1], [0.5]]).means
        array([0.75, 0.5 ])
    """

    means: Floats
    draws_in_order = True

    def __init__(self, samples: Iterable[ArrayLike]) -> None:
        # A DataFrame has a column for each element.
        found = keyed(samples, 1 if hasattr(samples, "columns") else 0)
        samples = found.values if isinstance(found, Keyed) else samples
        if isinstance(samples, str) or not isinstance(samples, Iterable):
            raise InputError("samples must be a list or a dict with one list of observations per element.")
        lists = [as_vector(each, f"samples[{index}]") for index, each in enumerate(samples)]
        super().__init__([each.mean() for each in lists] or as_vector([], "samples"))
        self._values = np.concatenate(lists)
        self._counts = np.array([len(each) for each in lists])
        self._starts = np.cumsum(self._counts) - self._counts
        self._low, self._high = (each.reduceat(self._values, self._starts) for each in (np.minimum, np.maximum))
        self._keep_keys(found, "means", "_counts", "_starts", "_low", "_high")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        # Several times as fast as integers() with a bound per column.
        picks = (rng.random((rounds, len(self._counts))) * self._counts).astype(np.int64)
        drawn: Floats = self._values[self._starts + picks]
        return drawn

    def likely_range(self) -> tuple[Floats, Floats]:
        return self._low, self._high


def _as_probabilities(values: ArrayLike, name: str) -> Floats:
    vector = as_vector(values, name)
    outside = (vector < 0) | (vector > 1)
    if outside.any():
        at = int(outside.argmax())
        raise InputError(f"{name}[{at}] is {vector[at]:g}, but must lie from 0 to 1. For other ranges, use Gaussian.")
    return vector

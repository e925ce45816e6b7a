"""Where a simulation's outcomes come from."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, as_floats, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, as_given, by_label, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments._blocks import Block, Dice

# A Gaussian strays further than this once in 16,000 draws.
_LIKELY_DEVIATIONS = 4


class Environment(ABC):
    """An immutable source of outcome vectors, in the user's units.

    Values for the elements come in the problem's order, or by label. `means` and `draw` keep the order given.

    To add a distribution, subclass this, pass its means to the constructor, and write `draw`.

    Attributes:
        means: Each element's mean outcome. None where there are no fixed means.
    """

    means: Floats | None
    # The attributes whose values came with keys, and those keys.
    _keyed: tuple[tuple[str, Keyed], ...] = ()

    def __init__(self, means: ArrayLike) -> None:
        self.means = _as_vector(means, "means")
        self._keep_keys(means, "means")

    @abstractmethod
    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        """Return independent outcome vectors, one row per round, using no randomness but `rng`."""

    def _keep_keys(self, given: Any, *names: str) -> None:
        """Note that these attributes have a value for each key of `given`, if it has keys."""
        if isinstance(found := keyed(given), Keyed):
            self._keyed += tuple((name, replace(found, values=None)) for name in names)

    def _for(self, oracle: OracleSpec) -> "Environment":
        """Return this environment with its outcomes in the problem's order."""
        if not self._keyed:
            return self
        labels = oracle.problem.outcome_labels
        if type(self).draw.__module__ != __name__:
            name, found = self._keyed[0]
            return _Reordered(self, by_label(replace(found, values=np.arange(len(found.keys))), labels, name))
        ordered = copy.copy(self)
        for name, found in self._keyed:
            setattr(ordered, name, by_label(replace(found, values=getattr(self, name)), labels, name))
        ordered._keyed = ()
        return ordered

    def _block(self, dice: Dice, oracle: OracleSpec) -> Block:
        outcomes = self.draw(dice.rng("outcomes"), dice.size)
        if type(self).__module__ != __name__:
            name = f"{type(self).__name__}.draw()"
            outcomes = by_label(outcomes, oracle.problem.outcome_labels, name, axis=1)
            outcomes = as_floats(outcomes, name, shape=(dice.size, oracle.outcome_dim))
        return Block(outcomes, self.means)

    def _extent(self) -> tuple[Floats, Floats] | None:
        """Return each element's least and greatest likely outcome, as far as they are known."""
        return None if self.means is None else (self.means, self.means)

    def _check(self, learner: Learner, horizon: int) -> None:
        """Refuse a learner or a horizon that does not fit, before anything is played."""
        extent, oracle = self._extent(), learner.oracle
        if extent is None:
            return
        low, high = extent
        if len(low) != oracle.outcome_dim:
            raise InputError(
                f"{self!r} does not fit {oracle.problem!r}, which has {oracle.outcome_dim:,} outcomes. "
                "Give one per element, in the order of problem.labels (for a finite game, one per column)."
            )
        if oracle.outcomes is None or oracle.outcomes.out_of_range == "accept":
            return
        slack = 1e-9 * (np.abs(learner.low) + np.abs(learner.high))
        below, above = low < learner.low - slack, high > learner.high + slack
        if (below | above).any():
            at = int((below | above).argmax())
            raise InputError(
                f"{self!r} can give {low[at] if below[at] else high[at]:g} for element "
                f"{learner.outcome_labels[at]!r}, outside {oracle.outcomes!r}. "
                'Widen the range, or pass out_of_range="accept".'
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{'' if self.means is None else f': {len(self.means):,} outcomes'}>"


class _Reordered(Environment):
    """A user's environment that came by label. Only its draws can be reordered, since its arrays are its own."""

    def __init__(self, environment: Environment, order: Indices) -> None:
        self._environment, self._order = environment, order
        self.means = None if environment.means is None else environment.means[order]

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        drawn = self._environment.draw(rng, rounds)
        name = f"{type(self._environment).__name__}.draw()"
        return as_floats(drawn, name, shape=(rounds, len(self._order)))[:, self._order]

    def __repr__(self) -> str:
        return repr(self._environment)


class Bernoulli(Environment):
    """Each outcome is 1 with its element's probability, else 0.

    Examples:
        >>> Bernoulli([0.0, 1.0]).draw(np.random.default_rng(0), 1)
        array([[0., 1.]])
    """

    means: Floats

    def __init__(self, means: ArrayLike) -> None:
        self.means = _as_probabilities(means, "means")
        self._keep_keys(means, "means")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        return (rng.random((rounds, len(self.means))) < self.means).astype(np.float64)

    def _extent(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Beta(Environment):
    """Outcomes spread between 0 and 1, with variance `mean * (1 - mean) / (1 + concentration)`."""

    means: Floats

    def __init__(self, means: ArrayLike, *, concentration: float = 4) -> None:
        self.means = _as_probabilities(means, "means")
        self._keep_keys(means, "means")
        self.concentration = as_positive(concentration, "concentration")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        certain = (self.means == 0) | (self.means == 1)
        inner = np.where(certain, 0.5, self.means)
        drawn = rng.beta(self.concentration * inner, self.concentration * (1 - inner), (rounds, len(inner)))
        return np.where(certain, self.means, drawn)

    def _extent(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Gaussian(Environment):
    """Normal outcomes. `sd` is one number, or one per element. Give the oracle's outcomes `out_of_range="accept"`."""

    means: Floats

    def __init__(self, means: ArrayLike, sd: ArrayLike) -> None:
        super().__init__(means)
        self.sd = as_floats(as_given(sd, "sd"), "sd").copy()
        self._keep_keys(sd, "sd")
        if self.sd.shape not in ((), self.means.shape) or self.sd.min() < 0:
            raise InputError(f"sd must be one number or {len(self.means):,}, one per element, and none below zero.")

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        return self.means + self.sd * rng.standard_normal((rounds, len(self.means)))

    def _extent(self) -> tuple[Floats, Floats]:
        return self.means - _LIKELY_DEVIATIONS * self.sd, self.means + _LIKELY_DEVIATIONS * self.sd


class Categorical(Environment):
    """Each round one outcome, picked with probabilities `p`, is 1 and the rest are 0: a finite game's column."""

    means: Floats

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

    def _extent(self) -> tuple[Floats, Floats]:
        return np.floor(self.means), np.ceil(self.means)


class Empirical(Environment):
    """Real observations, resampled independently. `samples` has one list per element; their lengths may differ.

    Examples:
        >>> Empirical([[0, 1, 1, 1], [0.5]]).means
        array([0.75, 0.5 ])
    """

    means: Floats

    def __init__(self, samples: Iterable[ArrayLike]) -> None:
        # A DataFrame has a column for each element.
        found = keyed(samples, 1 if hasattr(samples, "columns") else 0)
        samples = found.values if isinstance(found, Keyed) else samples
        if isinstance(samples, str) or not isinstance(samples, Iterable):
            raise InputError("samples must be a list or a dict with one list of observations per element.")
        lists = [_as_vector(each, f"samples[{index}]") for index, each in enumerate(samples)]
        super().__init__([each.mean() for each in lists] or _as_vector([], "samples"))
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

    def _extent(self) -> tuple[Floats, Floats]:
        return self._low, self._high


class Sequential(Environment):
    """An environment whose rounds are not alike, so that only a simulation can draw from it."""

    def __init__(self) -> None:
        self.means = None

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        raise InputError(f"{self!r} has no single distribution to draw from. Pass it to simulate.")


class Replay(Sequential):
    """A recorded sequence, one row per round. Regret is against the best fixed action in hindsight."""

    def __init__(self, table: ArrayLike) -> None:
        self.table = as_floats(as_given(table, "table", 1), "table", shape=(None, None)).copy()
        if not self.table.size:
            raise InputError("table is empty. Give one row per round and one column per element.")
        self.table.flags.writeable = False
        found = keyed(table, 1)
        rows_have_keys = isinstance(found, list) and any(isinstance(row, Keyed) for row in found)
        self._given: Any = replace(found, values=self.table.T) if isinstance(found, Keyed) else None
        if rows_have_keys:
            self._given = found
        super().__init__()

    def _for(self, oracle: OracleSpec) -> "Replay":
        if self._given is None:
            return self
        return Replay(np.asarray(by_label(self._given, oracle.problem.outcome_labels, "table", axis=1)))

    def _block(self, dice: Dice, oracle: OracleSpec) -> Block:
        # The last block wraps round. Those rows lie past the horizon, and are never played.
        return Block(self.table[np.arange(dice.start, dice.start + dice.size) % len(self.table)])

    def _extent(self) -> tuple[Floats, Floats]:
        return self.table.min(axis=0), self.table.max(axis=0)

    def _check(self, learner: Learner, horizon: int) -> None:
        super()._check(learner, horizon)
        if horizon > len(self.table):
            raise InputError(f"{self!r} is shorter than the horizon of {horizon:,}. Lower it, or repeat the table.")

    def __repr__(self) -> str:
        return f"<Replay: {len(self.table):,} rounds of {self.table.shape[1]:,} outcomes>"


class Adversary(Sequential):
    """An opponent who sees the past actions. Regret is against the best fixed action for the outcomes that it chose.

    Args:
        function: `function(past)` returns the coming round's outcome vector. `past` lists the actions so far, as
            arrays of element indices, oldest first. It should keep no state of its own.
        randomised: Call `function(past, rng)` instead, with a generator that depends on the seed and the round.
    """

    def __init__(self, function: Callable[..., ArrayLike], *, randomised: bool = False) -> None:
        try:
            inspect.signature(function).bind(*range(2 if randomised else 1))
        except (TypeError, ValueError):
            raise InputError(
                "Adversary takes function(past), which turns the list of past actions into the next outcome vector, "
                "or function(past, rng) with randomised=True."
            ) from None
        self.function, self.randomised = function, randomised
        super().__init__()

    def _block(self, dice: Dice, oracle: OracleSpec) -> Block:
        rng_of = dice.series("adversary")

        def react(row: int, past: Sequence[Indices]) -> Floats:
            chosen = self.function(past, rng_of(dice.start + row)) if self.randomised else self.function(past)
            name = f"The adversary's answer in round {dice.start + row + 1}"
            return oracle.as_means(chosen, name)

        return Block(np.zeros((dice.size, oracle.outcome_dim)), react=react)

    def __repr__(self) -> str:
        return f"<Adversary: {getattr(self.function, '__name__', type(self.function).__name__)}>"


def check_environment(environment: object, name: str = "environment") -> Environment:
    """Refuse what is not a fully built environment."""
    if not isinstance(environment, Environment):
        raise InputError(
            f"{name} must be an Environment, such as Bernoulli(means), not a {type(environment).__name__}."
        )
    if not hasattr(environment, "means"):
        raise InputError(f"{type(environment).__name__}.__init__ must call super().__init__(means).")
    return environment


def _as_vector(values: ArrayLike, name: str) -> Floats:
    vector = as_floats(as_given(values, name), name).copy()
    if vector.ndim != 1 or not vector.size:
        hint = " For a table with one cell per element, pass table.ravel()." if vector.ndim > 1 else ""
        raise InputError(f"{name} must be a flat list of at least one number, but has shape {vector.shape}.{hint}")
    vector.flags.writeable = False
    return vector


def _as_probabilities(values: ArrayLike, name: str) -> Floats:
    vector = _as_vector(values, name)
    outside = (vector < 0) | (vector > 1)
    if outside.any():
        at = int(outside.argmax())
        raise InputError(f"{name}[{at}] is {vector[at]:g}, but must lie from 0 to 1. For other ranges, use Gaussian.")
    return vector

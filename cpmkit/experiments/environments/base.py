"""What every environment does."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, as_given, by_label, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.blocks import Block, Dice


class Environment(ABC):
    """An immutable source of outcome vectors, in the user's units.

    Values for the elements come in the problem's order, or by label. `means` and `draw` keep the order given.

    To add a distribution, subclass this, pass its means to the constructor, and write `draw`.

    Attributes:
        means: Each element's mean outcome. None where there are no fixed means.
    """

    means: Floats | None
    # Whether `draw` reads only the attributes that `_keep_keys` has noted. It holds for the class that wrote `draw`.
    draws_in_order: ClassVar[bool] = False
    # The attributes whose values came with keys, and those keys.
    _keyed: tuple[tuple[str, Keyed], ...] = ()

    def __init__(self, means: ArrayLike) -> None:
        self.means = as_vector(means, "means")
        self._keep_keys(means, "means")

    @abstractmethod
    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        """Return independent outcome vectors, one row per round, using no randomness but `rng`."""

    def _keep_keys(self, given: Any, *names: str) -> None:
        """Note that these attributes have a value for each key of `given`, if it has keys."""
        if isinstance(found := keyed(given), Keyed):
            self._keyed += tuple((name, replace(found, values=None)) for name in names)

    def ordered_for(self, oracle: OracleSpec) -> "Environment":
        """Return this environment with its outcomes in the problem's order."""
        if not self._keyed:
            return self
        labels = oracle.problem.outcome_labels
        if not next(each for each in map(vars, type(self).__mro__) if "draw" in each).get("draws_in_order"):
            name, found = self._keyed[0]
            return _Reordered(self, by_label(replace(found, values=np.arange(len(found.keys))), labels, name))
        ordered = self._without_keys()
        for name, found in self._keyed:
            setattr(ordered, name, by_label(replace(found, values=getattr(self, name)), labels, name))
        return ordered

    def _without_keys(self) -> Self:
        twin = copy.copy(self)
        vars(twin).pop("_keyed", None)
        return twin

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        """Return the rounds of the block that `dice` is at."""
        name = f"{type(self).__name__}.draw()"
        outcomes = by_label(self.draw(dice.rng("outcomes"), dice.size), oracle.problem.outcome_labels, name, axis=1)
        return Block(as_floats(outcomes, name, shape=(dice.size, oracle.outcome_dim)), self.means)

    def likely_range(self) -> tuple[Floats, Floats] | None:
        """Return each element's least and greatest likely outcome, as far as they are known."""
        return None if self.means is None else (self.means, self.means)

    def check_fit(self, learner: Learner, horizon: int) -> None:
        """Refuse a learner or a horizon that does not fit, before anything is played."""
        extent, oracle = self.likely_range(), learner.oracle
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


class Sequential(Environment):
    """An environment whose rounds are not alike, so that only a simulation can draw from it."""

    def __init__(self) -> None:
        self.means = None

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        raise InputError(f"{self!r} has no single distribution to draw from. Pass it to simulate.")


def check_environment(environment: object, name: str = "environment") -> Environment:
    """Refuse what is not a fully built environment."""
    if not isinstance(environment, Environment):
        raise InputError(
            f"{name} must be an Environment, such as Bernoulli(means), not a {type(environment).__name__}."
        )
    if not hasattr(environment, "means"):
        raise InputError(f"{type(environment).__name__}.__init__ must call super().__init__(means).")
    return environment


def as_vector(values: ArrayLike, name: str) -> Floats:
    """Return a checked copy, with one number for each element."""
    vector = as_floats(as_given(values, name), name).copy()
    if vector.ndim != 1 or not vector.size:
        hint = " For a table with one cell per element, pass table.ravel()." if vector.ndim > 1 else ""
        raise InputError(f"{name} must be a flat list of at least one number, but has shape {vector.shape}.{hint}")
    vector.flags.writeable = False
    return vector

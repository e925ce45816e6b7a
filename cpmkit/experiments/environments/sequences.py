"""Environments whose outcomes follow a recorded table, or an opponent."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import Keyed, as_given, by_label, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.base import Sequential
from cpmkit.experiments.environments.blocks import Block, Dice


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

    def ordered_for(self, oracle: OracleSpec) -> "Replay":
        if self._given is None:
            return self
        return Replay(np.asarray(by_label(self._given, oracle.problem.outcome_labels, "table", axis=1)))

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        # The last block wraps round. Those rows lie past the horizon, and are never played.
        return Block(self.table[np.arange(dice.start, dice.start + dice.size) % len(self.table)])

    def likely_range(self) -> tuple[Floats, Floats]:
        return self.table.min(axis=0), self.table.max(axis=0)

    def check_fit(self, learner: Learner, horizon: int) -> None:
        super().check_fit(learner, horizon)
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

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        rng_of = dice.series("adversary")

        def react(row: int, past: Sequence[Indices]) -> Floats:
            chosen = self.function(past, rng_of(dice.start + row)) if self.randomised else self.function(past)
            name = f"The adversary's answer in round {dice.start + row + 1}"
            return oracle.as_means(chosen, name)

        return Block(np.zeros((dice.size, oracle.outcome_dim)), react=react)

    def __repr__(self) -> str:
        return f"<Adversary: {getattr(self.function, '__name__', type(self.function).__name__)}>"

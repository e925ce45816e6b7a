"""Rounds are drawn a block at a time, from random streams that depend only on the seed and the block's number."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask, Seed, as_generator

# Large enough to hide NumPy's cost per call, and small enough that a learner who looks rarely wastes few draws.
_CELLS = 16_384
_MOST_ROUNDS = 128
# The stride of PCG64's own jumped(): 2**128 over the golden ratio.
_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


@dataclass
class Block:
    """What an environment holds for some rounds in a row. Each array has one row per round.

    Attributes:
        outcomes: The outcome vectors.
        means: Their expectations, or one vector for all rounds. None where regret is counted in hindsight.
        react: For an adversary: gives a row's outcomes from the past actions, just before that round.
        delays: How many more rounds are played before the feedback arrives.
        lost: Whether the feedback never arrives.
        absent: Which elements cannot be chosen.
        situations: The keywords for `ask`.
    """

    outcomes: Floats
    means: Floats | None = None
    react: Callable[[int, Sequence[Indices]], Floats] | None = None
    delays: Indices | None = None
    lost: Mask | None = None
    absent: Mask | None = None
    situations: list[dict[str, Any]] | None = None


class Dice:
    """The randomness of one run. Skipping a block, or adding a condition, changes no other draw.

    Attributes:
        size: The rounds in a block.
        start: How many rounds come before the current block.
        horizon: The rounds in the run. A block may reach past it.
        memo: What an environment has worked out for this run's problem.
    """

    def __init__(self, seed: Seed, dim: int, horizon: int) -> None:
        self.size = max(1, min(_MOST_ROUNDS, _CELLS // dim))
        self.start, self.horizon = 0, horizon
        self.memo: dict[object, Any] = {}
        # Hashed once more in `series`, so that a learner with the same seed gets unrelated numbers.
        self._entropy = as_generator(seed).integers(2**63, size=2).tolist()
        self._streams: dict[tuple[str, int], tuple[np.random.PCG64, np.random.Generator, object]] = {}
        self._uses: dict[str, int] = {}

    def move_to(self, done: int) -> None:
        """Make current the block that holds the round after `done` rounds."""
        self.start = done - done % self.size
        self._uses.clear()

    def rng(self, purpose: str) -> np.random.Generator:
        """Return the current block's generator. Each further request for the same purpose gets a stream of its own."""
        return self.series(purpose)(self.start // self.size)

    def series(self, purpose: str) -> Callable[[int], np.random.Generator]:
        """Like `rng`, for draws that are numbered by something other than the block."""
        use = self._uses[purpose] = self._uses.get(purpose, -1) + 1
        if (purpose, use) not in self._streams:
            bits = np.random.PCG64(np.random.SeedSequence(self._entropy, spawn_key=(zlib.crc32(purpose.encode()), use)))
            self._streams[purpose, use] = bits, np.random.Generator(bits), bits.state
        bits, generator, origin = self._streams[purpose, use]

        def numbered(number: int) -> np.random.Generator:
            bits.state = origin  # type: ignore[assignment]
            bits.advance(number * _JUMP % 2**128)
            return generator

        return numbered

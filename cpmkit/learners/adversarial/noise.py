"""An endless table of random perturbations, drawn a block at a time."""

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.state import Format, Stateful

# Enough that resampling rarely spans two blocks, and little enough to stay in the processor's cache.
_BLOCK_CELLS = 65_536


class NoiseTable(Stateful):
    """Rows of `dim` independent draws: standard exponential, or Fréchet of shape 2. The seed fixes every row."""

    _format = Format("noise table", {"seed": "seed"})

    def __init__(self, seed: int, dim: int, *, frechet: bool) -> None:
        self.seed, self._frechet = seed, frechet
        self._height, self._dim = max(1, _BLOCK_CELLS // dim), dim
        # The seed and the first row of the block at hand.
        self._drawn_with: int | None = None
        self._first, self._block = 0, np.empty((0, dim))

    def rows(self, start: int, most: int) -> Floats:
        """Return between one and `most` rows from row `start` on. They are valid until the next call."""
        if not 0 <= (offset := start - self._first) < self._height or self._drawn_with != self.seed:
            number, offset = divmod(start, self._height)
            self._draw(number)
        return self._block[offset : offset + most]

    def _draw(self, number: int) -> None:
        from cpmkit.learners.adversarial.ziggurat import fill_exponentials

        self._drawn_with = None
        if not len(self._block):
            self._block = np.empty((self._height, self._dim))
        fill_exponentials(self._block, self.seed, number)
        if self._frechet:
            np.reciprocal(np.sqrt(self._block + np.finfo(float).tiny), out=self._block)
        self._drawn_with, self._first = self.seed, number * self._height

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_drawn_with": None, "_block": np.empty((0, self._dim))}

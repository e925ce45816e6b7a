"""Fresh actions from one round's distribution, and what resampling makes of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation

_BLOCK_CELLS = 65_536


class Redraws(NamedTuple):
    """The distribution of a round's action.

    Attributes:
        oracle: The usual one.
        situation: The round's, with the rules' terms.
        losses: Draws so many rows of perturbed losses a round.
    """

    oracle: OracleSpec
    situation: Situation
    losses: Callable[[int], Floats]

    def counts(self, elements: Indices, cap: int) -> Indices:
        """Return for each element the first draw that holds it, up to the cap: geometric resampling."""
        counts, drawn = np.full(len(elements), cap), 0
        for marks in self._blocks(cap - 1 if len(elements) else 0, first=1):
            hits = marks[:, elements]
            counts = np.minimum(counts, np.where(hits.any(axis=0), drawn + 1 + hits.argmax(axis=0), cap))
            drawn += len(marks)
            if counts.max() < cap:
                break
        return counts

    def direction(self, action: Indices, draws: int) -> Floats:
        """Estimate P⁺a by matrix geometric resampling (Neu and Olkhovskaya, COLT 2020), with a step of 1/|x|.

        Times the action's total, its mean is (I - (I - Γ)^(draws + 1)) times the losses, where Γ = E[xxᵀ/|x|].
        """
        from cpmkit.learners.adversarial.kernels import add_terms

        term = np.zeros(self.oracle.dim)
        term[action] = 1 / max(len(action), 1)
        total = term.copy()
        for marks in self._blocks(draws):
            add_terms(marks, term, total)
        return total

    def hits(self, draws: int) -> Floats:
        """Return how many of these draws hold each element."""
        return sum((marks.sum(axis=0) for marks in self._blocks(draws)), np.zeros(self.oracle.dim))

    def _blocks(self, draws: int, first: int = _BLOCK_CELLS) -> Iterator[Mask]:
        """Yield the draws as rows of marks, in blocks that start at `first` rows and grow."""
        situation, done = self.situation, 0
        while done < draws:
            rows = self.losses(min(draws - done, first + done // 2, max(_BLOCK_CELLS // self.oracle.dim, 1)))
            done += len(rows)
            if len(situation.include) or situation.terms:
                marks = np.zeros(rows.shape, dtype=bool)
                for row, chosen in zip(rows, marks, strict=True):
                    chosen[situation.solve(self.oracle, row)] = True
                yield marks
            else:
                weights = rows if situation.costs is None else rows + situation.costs
                yield situation.oracle_for(self.oracle).argmin_batch(weights, exclude=situation.exclude)

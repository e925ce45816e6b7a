"""What every method is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence.records import Records

_USES_AT_ONCE = 200_000


class Uses(NamedTuple):
    """Some entries of a question's `uses`, by round and then by element."""

    rounds: Indices
    elements: Indices
    amounts: Floats


@dataclass(frozen=True, eq=False)
class OutcomeScale:
    """The outcomes' ranges, and the typical logged value.

    Attributes:
        span: Each range's width, in which noise and effects are measured.
        usual: Each element's mean, if all stood equally high in their ranges.
        strict: Whether outcomes are sure to keep to the ranges.
    """

    low: Floats
    high: Floats
    span: Floats
    usual: Floats
    strict: bool

    @classmethod
    def of(cls, oracle: OracleSpec, records: Records) -> OutcomeScale:
        """Return the scale of a log. Ranges that may be left are stretched to hold each element's average."""
        assert oracle.outcomes is not None
        low, high = oracle.outcomes.bounds(oracle.dim)
        span, strict, matrix = high - low, oracle.outcomes.out_of_range == "raise", records.matrix
        if not strict:
            # An element whose range is one point stays known until it is seen elsewhere.
            alone = records.lengths == 1
            elements = records.elements[matrix.indptr[:-1][alone]]
            strayed = elements[(span[elements] == 0) & ~np.isclose(records.values[alone], low[elements], 1e-9, 0)]
            span[strayed] = span[span > 0].min()
        widths = matrix @ span
        above = records.values - matrix @ low
        usual = low + span * (above.sum() / widths.sum() if widths.any() else 0.5)
        if not strict:
            levels = (matrix.T @ above)[span > 0] / np.maximum(matrix.T @ widths, 1e-300)[span > 0]
            low, high = low + span * min(levels.min(), 0), low + span * max(levels.max(), 1)
        return cls(low, high, span, usual, strict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Question:
    """What is the mean over the scored rounds of `uses @ outcomes + known`?

    Attributes:
        uses: A sparse row for each round: how much the policy uses each element, less the other's use. It is empty
            in rounds that are not scored, and for elements that the log never saw.
        known: Each round's part that needs no estimate.
        scored: The rounds in which the policies can be played.
        folds: Each round's fold. A learner's choice for a round comes from the other folds.
        held_out: Whether a learner chose in that way.
    """

    records: Records
    scale: OutcomeScale
    uses: Any
    known: Floats
    scored: Mask
    folds: Indices
    held_out: bool

    @cached_property
    def count(self) -> int:
        """The number of scored rounds."""
        return int(self.scored.sum())

    @cached_property
    def used(self) -> Indices:
        """The elements that are used at all."""
        return np.flatnonzero(abs(self.uses).sum(axis=0))

    def batches(self, among: Mask | None = None) -> Iterator[Uses]:
        """Yield the uses of all rounds or of some, in order, and few enough at a time to keep memory small."""
        starts = self.uses.indptr
        step = max(_USES_AT_ONCE * self.records.rounds // max(self.uses.nnz, 1), 1)
        for first in range(0, self.records.rounds, step):
            some = starts[first : first + step + 1]
            rounds = first + np.repeat(np.arange(len(some) - 1), np.diff(some))
            keep = slice(None) if among is None else among[rounds]
            elements, amounts = (each[some[0] : some[-1]][keep] for each in (self.uses.indices, self.uses.data))
            if len(elements):
                yield Uses(rounds[keep], elements.astype(np.int64), amounts)

    def centred(self, terms: Floats) -> tuple[float, Floats]:
        """Return the mean of the scored rounds' terms, and each round's part in its error."""
        mean = float(terms[self.scored].mean())
        return mean, (terms - mean) * self.scored / self.count


@dataclass(frozen=True, eq=False, kw_only=True)
class Answer:
    """A method's estimate.

    Attributes:
        variance: That of the estimate.
        freedom: The degrees of freedom behind it.
        jumps: How far one more unusual value would move the estimate down, and up.
        slack: How much lower, and higher, the truth may be for what the log does not identify.
        unsupported: The elements that cause the slack.
        effective_size: How many rounds of playing the policy itself would tell as much.
        confounded: As in `Evaluation`.
    """

    value: float
    variance: float
    freedom: float
    jumps: Floats
    slack: Floats
    unsupported: Indices
    effective_size: float
    confounded: bool = False


def sums_by(keys: Indices, amounts: Floats | Mask, size: int) -> Floats:
    """Return the sum of the amounts for each key below `size`."""
    return np.bincount(keys, amounts, size).astype(np.float64, copy=False)

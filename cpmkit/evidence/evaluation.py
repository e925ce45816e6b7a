"""The result of `evaluate`, and how it reads."""

import math
from dataclasses import dataclass

from cpmkit.core.arrays import Label
from cpmkit.core.labels import abridged

METHODS = {
    "inverse": "inverse weighting",
    "self_normalised": "self-normalised weighting",
    "doubly_robust": "doubly robust weighting",
    "pseudo_inverse": "the pseudo-inverse",
    "model": "a model of the outcomes",
}
LITTLE_EVIDENCE = 20


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What a log says of a policy, in the user's units. Printed, it is a few sentences.

    Attributes:
        value: The mean payoff a round, known costs included. If `is_gain`, how much better than the other policy's it
            is: a gain is above zero for `Rewards` and `Losses` alike.
        low: The lower end of an interval that holds the truth with probability `confidence`, if the assumptions do.
        high: Its upper end.
        confidence: The interval's level.
        is_gain: Whether there was a policy to compare against.
        method: The one that was used, never `"auto"`.
        assumptions: What the figures rest on, in sentences.
        unsupported: The labels of the elements that a policy uses where the log tells nothing of them. The interval
            lets their means lie anywhere in their ranges.
        effective_size: How many rounds of playing the policy itself would tell as much of the other elements. It is
            at most `rounds`.
        confounded: Whether the elements in question were seen in different parts of the log, as when one team
            followed another. The interval allows for spells and trends, but not for a sudden change at the handover.
        rounds: How many logged rounds the mean is over.
    """

    value: float
    low: float
    high: float
    confidence: float
    is_gain: bool
    method: str
    assumptions: tuple[str, ...]
    unsupported: list[Label]
    effective_size: float
    confounded: bool
    rounds: int

    def __str__(self) -> str:
        width = self.high - self.low or abs(self.value) or 1.0
        digits = min(max(1 - math.floor(math.log10(width)), width < 100), 12)
        value, low, high = (f"{each:z,.{digits:d}f}" for each in (self.value, self.low, self.high))
        interval = f"({100 * self.confidence:g}% interval: {low} to {high})"
        if not self.is_gain:
            lines = [f"The policy's payoff is {value} a round {interval}."]
        elif self.low <= 0 <= self.high:
            lines = [f"The log does not show which is better: the policy gains {value} a round {interval}."]
        else:
            verdict = f"{'did' if self.confounded else 'is'} {'better' if self.low > 0 else 'worse'}"
            lines = [f"The policy {verdict} than the other: it gains {value} a round {interval}."]
        if self.confounded:
            lines[0] += (
                " The log cannot tell the plan from its period: its elements were seen at other times than the rest, "
                "so whatever else changed just then counts as theirs."
            )
        worth = f"{self.effective_size:,.{int(self.effective_size < 10)}f}"
        lines.append(
            f"This comes from {self.rounds:,} logged round{'s' * (self.rounds != 1)}, by {METHODS[self.method]}."
        )
        if self.effective_size < LITTLE_EVIDENCE:
            lines[-1] += f" That is little evidence: it is worth only {worth} rounds of trying the policy."
        else:
            lines[-1] += f" They are worth {worth} rounds of trying the policy."
        if self.unsupported:
            lines.append(
                f"The log does not tell how {abridged(self.unsupported)} would do in some or all of the rounds, so the "
                "interval allows for the best and the worst there."
            )
        return "\n".join([*lines, *self.assumptions])

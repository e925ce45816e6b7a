"""What a learner returns: the decisions that it asks to have played, and what it knows."""

from __future__ import annotations

import math
from dataclasses import InitVar, dataclass, fields
from functools import cached_property
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import View
from cpmkit.core.labels import Labels, abridged
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import State

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Choice(NamedTuple):
    """What a learner's `_choose` returns when an action alone does not say enough.

    Attributes:
        action: The elements to play, in their natural order.
        probe: Under `Aggregate` feedback, the elements whose sum is wanted.
        silent: Whether to ask for no feedback at all.
        memo: Plain data that `_learn` will need from the time of asking. It is saved with the open decision.
    """

    action: Indices
    probe: Indices | None = None
    silent: bool = False
    memo: Any = None


class _DecisionFields:
    """A decision while `new_decision` fills it in."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "action",
        "circumstances",
        "id",
        "labels",
        "memo",
        "outcome_labels",
        "probe",
        "view",
    )


@dataclass(frozen=True, eq=False, repr=False)
class Decision(_DecisionFields):
    """One round's decision, and the feedback that it wants.

    Attributes:
        id: The round's number, from 1. `tell` takes it in place of the decision.
        action: The chosen elements' indices, read-only.
        probe: Under `Aggregate` feedback, the indices of the elements whose sum is wanted; else None.
        view: The rows of `matrix` in a cheaper form. `view.size` is the number of values that `tell` expects.
        memo: The learner's own note.
    """

    __slots__ = ()
    id: int
    action: Indices
    probe: Indices | None
    view: View
    memo: Any
    labels: Labels
    outcome_labels: Labels
    circumstances: Situation

    @property
    def items(self) -> list[Label]:
        """The chosen elements' labels, in the action's order."""
        return self.labels.take(self.action)

    @property
    def situation(self) -> dict[str, Any]:
        """The keywords that `ask` was given, `features` aside. `costs` has a number for each element."""
        return self.circumstances.keywords(self.labels)

    @property
    def expected_spend(self) -> Floats | None:
        """What `ask` was told that the chosen elements would spend, or None."""
        spend = self.circumstances.spend
        return None if spend is None else spend[self.action]

    @cached_property
    def matrix(self) -> csr_array[np.float64]:
        """The feedback matrix: the observation is `matrix @ outcomes`. It has no rows if no feedback is wanted."""
        return self.view.matrix(len(self.outcome_labels))

    @property
    def probes(self) -> list[list[Label]]:
        """For each value to report, the labels of the outcomes that it sums."""
        return [self.outcome_labels.take(elements) for elements, _ in self.view.rows()]

    def to_state(self) -> State:
        """Describe it as plain data, for `Learner.reopen`."""
        given = {} if self.circumstances is USUAL else {"situation": self.circumstances.to_state()}
        return given | {
            "id": self.id,
            "action": self.action,
            "probe": self.probe,
            "silent": self.view.size == 0,
            "memo": self.memo,
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Decision):
            return NotImplemented
        return (
            self.id == other.id
            and np.array_equal(self.action, other.action)
            and np.array_equal(self.view.elements, other.view.elements)
        )

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> tuple[Any, ...]:
        return new_decision, tuple(getattr(self, each.name) for each in fields(self)), vars(self) or None

    def __repr__(self) -> str:
        wanted = {0: "no feedback", 1: "1 value"}.get(self.view.size, f"{self.view.size:,} values")
        return f"<Decision {self.id}: {abridged(self.items)}, wants {wanted}>"


def new_decision(
    number: int,
    action: Indices,
    probe: Indices | None,
    view: View,
    memo: Any,
    labels: Labels,
    outcome_labels: Labels,
    circumstances: Situation,
) -> Decision:
    """Do as the constructor, in a tenth of the time: the fields are set before it is frozen."""
    made: Any = _DecisionFields()
    made.id, made.action, made.probe = number, action, probe
    made.view, made.memo, made.circumstances = view, memo, circumstances
    made.labels, made.outcome_labels = labels, outcome_labels
    made.__class__ = Decision
    return made  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What is known of each element's mean outcome, in the user's units.

    Attributes:
        mean: The estimates. NaN where the feedback so far cannot identify the element.
        sd: Their standard errors. Infinite where `mean` is NaN.
    """

    mean: Floats
    sd: Floats


class Quantiles(NamedTuple):
    """A round's payoff: its quantiles at some normal scores, the ends of its range, and whether it is whole."""

    scores: Floats
    payoffs: Floats
    least: float = -math.inf
    most: float = math.inf
    whole: bool = False

    @classmethod
    def of_a_coin(cls, chance: float) -> Quantiles:
        """Return those of a payoff that is 1 with this chance, and else 0."""
        step = NormalDist().inv_cdf(min(max(1 - chance, 1e-12), 1 - 1e-12))
        return cls(step + np.array([0, 1e-9]), np.array([0.0, 1.0]), 0.0, 1.0)

    def at(self, score: float) -> float:
        """Return the quantile at a normal score. Beyond the listed ones it goes on at their average slope."""
        beyond = score - np.clip(score, self.scores[0], self.scores[-1])
        found = np.interp(score, self.scores, self.payoffs) + beyond * np.ptp(self.payoffs) / np.ptp(self.scores)
        return float(np.clip(round(found) if self.whole else found, self.least, self.most))


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The expected payoff of some elements, in the user's units.

    Attributes:
        mean: The estimate. NaN if neither the feedback so far nor a `prior` says anything of it.
        sd: Its standard error. Infinite where `mean` is NaN.
        low: The lower end of an interval that holds the expected payoff with probability `confidence`.
        high: Its upper end.
        noise: The standard deviation of a single round's payoff about its mean, with what its elements share, and with
            the `counts` that rounds usually have. NaN for a nonlinear payoff.
        confidence: The interval's level.
        measured: Whether the feedback alone identifies the payoff. If not, any figures rest on the prior.
    """

    mean: float
    sd: float
    low: float
    high: float
    noise: float
    confidence: float
    measured: bool
    quantiles: InitVar[Quantiles | None] = None

    def __post_init__(self, quantiles: Quantiles | None) -> None:
        object.__setattr__(self, "_quantiles", quantiles)

    def quantile(self, q: float) -> float:
        """Return what the payoff of the coming round itself stays at or below, with probability `q`.

        For losses, `quantile(0.95)` is how bad one round in twenty gets. For rewards that is `quantile(0.05)`. It
        follows the learner's own past errors. NaN if `mean` is, and for a nonlinear payoff.
        """
        if not (isinstance(q, Real) and 0 < float(q) < 1):
            raise InputError(f"q is a probability above 0 and below 1, such as 0.95, not {q!r}.")
        quantiles: Quantiles | None = vars(self)["_quantiles"]
        return math.nan if quantiles is None else quantiles.at(NormalDist().inv_cdf(q))


@dataclass(frozen=True, kw_only=True)
class Change:
    """A lasting change in mean outcomes. Printed, it is a sentence.

    Attributes:
        item: The element's label; the name of a group, such as a worker; or None if all elements changed together.
        round: The id of the first decision that showed it.
        before: The mean outcome until then. A group's is the average over its elements, as often as each was seen.
        after: The same from then on.
    """

    item: Label | None
    round: int
    before: float
    after: float

    def __str__(self) -> str:
        who, how = "Everything" if self.item is None else repr(self.item), "rose" if self.rose else "fell"
        return f"{who} {how} from {self.before:.3g} to {self.after:.3g} in round {self.round:,}."

    @property
    def rose(self) -> bool:
        """Whether the mean went up."""
        return self.after > self.before


@dataclass(frozen=True, eq=False)
class Stretch:
    """Rounds in a row that play one action and want no feedback."""

    action: Indices
    rounds: int

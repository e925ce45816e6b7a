"""What a rule is: a promise that a user states by label, and an account that a learner keeps of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Decision
from cpmkit.core.errors import printable
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.terms import Term, Terms
from cpmkit.core.situation import Situation
from cpmkit.core.state import State, Stateful
from cpmkit.core.sums import Limit

# An account that depends on the order of the rounds can correct this many of the latest.
RECOUNTED = 32


@dataclass(frozen=True, kw_only=True)
class Standing:
    """Where one rule stands. Printed, it is a sentence or two.

    Attributes:
        rule: The name of its class.
        figures: Its figures by name, as listed under the rule.
        text: The same in words.
    """

    rule: str
    figures: dict[str, Any]
    text: str

    def __str__(self) -> str:
        return printable(f"{self.rule}: {self.text}")


class Bounds(Protocol):
    """Cautious figures for the mean losses, which rest on no likeness between elements."""

    mean: Floats

    def most(self, function: Floats, z: float) -> float:
        """Return what `function @ losses` is at most, `z` standard errors up."""

    def each(self, z: float) -> tuple[Floats, Floats]:
        """Return what each loss is at least and at most."""

    def within(self, situation: Situation, z: float) -> tuple[Floats, Floats, Floats] | None:
        """Return each loss's estimate, least and most under a round's context or features, or None without any."""


class Account(Stateful, ABC):
    """One learner's record of one rule.

    Attributes:
        description: The rule as plain data, by label.
        toll: What each element that enters the action costs.
        cap: The most elements that may enter in a round, or None.
        bounds: Set by the learner, for an account that `needs_bounds`.
    """

    description: State
    toll = 0.0
    resists_change = False
    cap: int | None = None
    # Such an account comes last, and never leaves a round without an action.
    needs_bounds = False
    bounds: Callable[[], Bounds]

    @abstractmethod
    def term(self, situation: Situation, before: Terms, stakes: float, dim: int) -> Term:
        """Return what the rule asks of the next round, beside the rules `before` it. This changes nothing."""

    @abstractmethod
    def count(self, chosen: Floats, term: Term) -> None:
        """Count a decision, given as a vector of 0 and 1, that was made under this term."""

    @abstractmethod
    def recount(self, decision: Decision, played: Indices | None, age: int) -> None:
        """Count what was really played in place of a decision, or take its round back. `age` were counted since."""

    @abstractmethod
    def inherit(self, previous: Self, source: Indices) -> None:
        """Go on from another problem's or another setting's account. `source` has each element's old index, or -1."""

    @abstractmethod
    def standing(self) -> tuple[dict[str, Any], str]:
        """Return the figures of a `Standing`, and its text."""

    def forget(self, source: Indices) -> None:
        """Note that the learner is about to forget the elements for which `source` is -1."""

    def expected_spend(self, given: Any) -> Floats:
        """Check the `spend=` of a round. Only a budget's account is asked."""
        raise NotImplementedError

    def settle(self, elements: Indices, spent: Floats, expected: Floats | None) -> None:
        """Count what a decision really spent, each element or all together. An element that has left is -1."""
        raise NotImplementedError

    def average(self) -> Limit | None:
        """Return what the average action must meet in the long run, or None."""
        return None


class Rule(ABC):
    """A promise over many rounds. It holds no state, so learners may share one."""

    # Set for a rule that a learner described, whose elements may since have changed: it lists "all" of them or "some".
    stored = ""

    @abstractmethod
    def account(self, oracle: OracleSpec, horizon: int | None) -> Account:
        """Check the rule against the problem, and return a new account."""

"""The part of a learner that checks a round's keywords, adds the rules' terms, and hands both to the oracle."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label, as_count
from cpmkit.core.context import Context, as_context
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.feedback.models import FeedbackTraits
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.rules.rule import Bounds
from cpmkit.core.rules.rulebook import Rulebook
from cpmkit.core.situation import USUAL, Situation, check_situation
from cpmkit.core.state import State

# Prices cannot reach every action that the rules allow, so now and then a veto is solved exactly.
_EXACT_FIRST, _EXACT_EVERY = 40, 256
_KEYWORDS = ("include", "problem", "costs", "context", "audits")
_PASSING: ContextVar[tuple[object, Situation]] = ContextVar("situation", default=(None, USUAL))

Answer = TypeVar("Answer")


class SituationMixin:
    """A base of `Learner`, which sets the attributes that are only declared here."""

    name: ClassVar[str]
    oracle: OracleSpec
    horizon: int | None
    rounds: int
    low: Floats
    high: Floats
    _traits: FeedbackTraits
    # The keywords of `ask`, beside `exclude`, that `_choose` and `_believed_best` respect.
    _honours: frozenset[str] = frozenset()
    _rulebook: Rulebook | None = None
    _rules_option: list[State] | None = None

    def _check_context(self, context: Context) -> None:
        """Refuse a context that does not fit the earlier ones."""

    def _stakes(self) -> float:
        """Return the typical difference between two elements' losses in a round, by which rules set their prices."""
        return float((self.high - self.low).mean()) / 4

    def _able(self, keyword: str) -> str:
        """Name a learner like this one that takes this keyword."""
        return "Thompson"

    def _cautious_bounds(self) -> Callable[[], Bounds]:
        raise IncompatibleError(
            f"Baseline is a promise about fixed means, which {self.name} does not assume. Use Thompson."
        )

    def _situation_of(self, exclude: Indices) -> Situation:
        """Return the round's whole situation, inside a hook that was given its exclusions."""
        owner, situation = _PASSING.get()
        situation = situation if owner is self else USUAL
        return situation if exclude is situation.exclude else situation._replace(exclude=exclude)

    def _solve(self, losses: Floats, situation: Situation) -> Indices:
        """Return the best action for these losses a round, under the situation's pins, problem, costs and rules."""
        if situation is USUAL or situation.is_plain:
            return self.oracle.minimiser(losses, situation.exclude)
        return situation.solve(self.oracle, losses)

    def _adopt_rules(self, rules: Any) -> None:
        """Keep these rules from now on. Call it in the constructor, whose argument must be named `rules`."""
        if rules is None or (isinstance(rules, list | tuple) and not rules):
            return
        if not self._is_ours() or "costs" not in self._honours:
            raise IncompatibleError(f"{self.name} has a choice of its own, which may break a rule. Use Thompson.")
        self._rulebook = Rulebook(self.oracle, rules, self.horizon)
        self._rules_option = [account.description for account in self._rulebook.accounts]
        for account in self._rulebook.accounts:
            if account.needs_bounds:
                account.bounds = self._cautious_bounds()

    def _inherit_rules(self, previous: Self, source: Indices) -> None:
        """Let the rules go on from where those of `previous` stand. Call it in `_inherit`."""
        if self._rulebook is not None and previous._rulebook is not None:
            self._rulebook.inherit(previous._rulebook, source)

    def _checked_situation(
        self,
        exclude: Iterable[Label] = (),
        include: Iterable[Label] = (),
        problem: Problem | None = None,
        costs: Any = None,
        context: Any = None,
        audits: int | None = None,
    ) -> Situation:
        """Check a round's keywords, and that some action is left."""
        pinned = type(include) is not tuple or bool(include)
        if not pinned and problem is costs is audits is None and type(exclude) is tuple and not exclude:
            if context is None:
                return USUAL
            if "context" in self._honours and (context := as_context(context)) is not None:
                self._check_context(context)
                return Situation(NO_INDICES, NO_INDICES, None, None, context)
        if pinned and isinstance(include, Iterable) and not isinstance(include, str):
            include = list(include)
            pinned = bool(include)
        if len(self._honours) < len(_KEYWORDS):
            for name, value in zip(_KEYWORDS, (pinned or None, problem, costs, context, audits), strict=True):
                if value is not None and name not in self._honours:
                    raise IncompatibleError(f"{self.name} takes no {name}=. Leave it out, or use {self._able(name)}.")
        if costs is not None and self._traits.shows == "clicks":
            raise IncompatibleError(
                f"Under {self.oracle.feedback!r}, an item's worth depends on the others, so costs= cannot be weighed "
                "against it. Use a Budget, or subject_to for one round."
            )
        situation = check_situation(self.oracle, exclude, include, problem, costs, context)
        if situation.context is not None:
            self._check_context(situation.context)
        if audits is None:
            return situation
        if not (self._traits.probe_size and self._traits.singles) or self._traits.observers_only:
            raise InputError(f"audits= needs Audit feedback, not {self.oracle.feedback!r}. Leave it out.")
        return situation._replace(audits=as_count(audits, "audits", least=0))

    def _situation_from(self, **keywords: Any) -> Situation:
        """Check any keywords of `ask`."""
        if unknown := keywords.keys() - {"exclude", *_KEYWORDS}:
            raise InputError(f"{self.name}'s ask takes no {min(unknown)}=. Leave it out, or correct its spelling.")
        return self._checked_situation(**keywords)

    def _ruled(self, situation: Situation, *, check: bool = True, exact: bool = False) -> Situation:
        """Return the situation with the rules' terms for the next round."""
        if self._rulebook is None or situation.terms is not None:
            return situation
        situation = situation._replace(
            terms=self._rulebook.terms(
                situation, self._stakes(), exact=exact or self.rounds % _EXACT_EVERY == _EXACT_FIRST
            )
        )
        if check:
            self._rulebook.check(situation)
        return situation

    def _through(self, hook: Callable[[Indices], Answer], situation: Situation) -> Answer:
        """Call a hook that subclasses may override. It takes only the exclusions, so the rest goes round it."""
        token = _PASSING.set((self, situation))
        try:
            return hook(situation.exclude)
        finally:
            _PASSING.reset(token)

    def _is_ours(self) -> bool:
        """Return whether the choice is made by cpmkit's own code, and not by a subclass's."""
        return bool(type(self)._choose.__module__.startswith("cpmkit."))  # type: ignore[attr-defined]

"""The base of the learners that guess the means, and leave the action to the oracle."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Mask, Seed, as_floats
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Bounds, Rule
from cpmkit.core.rules.rulebook import Rulebook
from cpmkit.core.situation import USUAL, Situation
from cpmkit.learners.costly_lists import best_list
from cpmkit.rules.kinds import as_rule

# A batch is made in this many parts, each of which knows what the earlier ones will show.
_PARTS = 8
# Fewer decisions than this are quicker one by one.
SMALLEST_BATCH = 30
_CELLS_IN_A_PART, _CELLS_IN_A_SAMPLE, _MOST_ELEMENTS = 1_000_000, 100_000, 200_000
_FLOAT = np.dtype(np.float64)


class GuessingLearner(Learner, ABC):
    """Plays the action that is best for a guess at the mean outcomes.

    A subclass writes `_guess`, `_believed_means` and `_update`. It then takes exclusions, pins, costs, volumes, a
    round's own problem, rules and batches, and has `chances` and `explain`. Probes and audits are picked at random,
    unless it also writes `_probe`.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds, if it is known.
        rules: Promises to keep over many rounds: `Budget`, `Quota` and `Switching`.
    """

    takes = frozenset({"include", "problem", "costs", "audits", "volumes", "played", "objective"})

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed = None, horizon: int | None = None, rules: Iterable[Rule] | None = None
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        if not oracle.linear:
            self.takes -= {"include", "problem", "costs", "volumes"}
        self._outcomes_shape = (oracle.outcome_dim,)
        self._never_best = oracle.problem.never_best
        # Whether a guess must be kept from giving the oracle a negative weight.
        self._clips = oracle.linear and not oracle.guarantee.negative_weights
        self._adopt_rules(rules)

    # What a subclass writes.

    @abstractmethod
    def _guess(self, situation: Situation) -> Floats:
        """Return the means to play for in round `self.rounds + 1`, in the user's units. Exploring happens here."""

    @abstractmethod
    def _believed_means(self, situation: Situation) -> Floats:
        """Return the means to recommend by, changing nothing."""

    # What it may write.

    def _probe(self, action: Indices, guess: Floats, situation: Situation) -> Indices | Choice:
        """Return the choice to make, given the action that is best for the guess: what to measure, and any memo."""
        size = self.traits.probe_size if situation.audits is None else situation.audits
        if not size or not len(action) or (len(action) < size and not self.traits.singles):
            return action
        return Choice(action, np.sort(action[self._probe_order(action)[:size]]))

    def _probe_order(self, action: Indices) -> Indices:
        """Return the action's places, with those that a probe should take first."""
        return self.rng.permutation(len(action))

    def _clipped(self, guess: Floats, situation: Situation) -> Floats:
        """Return the guess without any gain, for an oracle that takes no negative weights."""
        return _without_gains(guess, self.sign)

    def _cautious_bounds(self) -> Callable[[], Bounds]:
        raise IncompatibleError(
            f"Baseline is a promise about fixed means, on which {self.name} keeps no bounds. Use Thompson."
        )

    def _known_now(self, situation: Situation) -> tuple[Floats, Mask | None]:
        return np.array(self._believed_means(situation), dtype=np.float64), None

    # What it may call.

    def _adopt_rules(self, rules: Any) -> None:
        """Keep these rules from now on. The constructor does, unless a subclass must first set up its bounds."""
        listed = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, Mapping | str) else [rules]
        if rules is None or not listed:
            return
        self.rulebook = Rulebook(self.oracle, map(as_rule, listed), self.horizon)
        self.rules = [account.description for account in self.rulebook.accounts]
        for account in self.rulebook.accounts:
            if account.needs_bounds:
                account.bounds = self._cautious_bounds()

    def _best_for(self, means: Floats, situation: Situation, wanted: Indices = NO_INDICES) -> Indices:
        """Return the best action for these means under the situation and the rules, with `wanted` in it if it can."""
        oracle = self.oracle
        if not oracle.linear:
            return oracle.best(means, exclude=situation.exclude)[0].action
        losses = oracle.losses(self._clipped(means, situation) if self._clips else means)
        if not len(wanted) and (situation is USUAL or situation.is_plain):
            return oracle.minimiser(losses, situation.exclude if len(situation.exclude) else self._never_best)
        if situation.costs is not None and self.traits.shows == "clicks" and not len(wanted):
            payoff = partial(self._payoff, means=np.clip(means, self.low, self.high))
            return best_list(oracle, situation, losses, payoff)
        return situation.solve(oracle, losses, wanted)

    # The steps of a round.

    def _decide(self, situation: Situation) -> Indices | Choice:
        guess = self._guess(situation) if self._sound_guesses else self._checked(self._guess(situation), "_guess")
        action = self._best_for(guess, situation)
        if situation is USUAL or not (situation.sampled or len(situation.audited)):
            return self._probe(action, guess, situation)
        return self._with_set_audits(action, guess, situation)

    def _with_set_audits(self, action: Indices, guess: Floats, situation: Situation) -> Choice:
        """Audit what the caller named, and then at random or as `_probe` would."""
        named, size = situation.audited, self.traits.probe_size
        # The learner's first picks may be among those that are named.
        for picks in range(size if situation.sampled else max(size - len(named), 1), size + 1):
            made = self._probe(action, guess, situation if situation.sampled else situation._replace(audits=picks))
            choice = made if isinstance(made, Choice) else Choice(made)
            further = np.setdiff1d(NO_INDICES if choice.probe is None else choice.probe, named)
            if len(named) + len(further) >= size:
                break
        if situation.sampled:
            return choice._replace(probe=situation.random_audits(choice.action, size, self.rng), silent=False)
        return choice._replace(probe=np.union1d(named, further[: max(size - len(named), 0)]), silent=False)

    def _best_with(self, situation: Situation, wanted: Indices) -> Indices:
        return self._best_for(self._believed_means(situation), self.under_rules(situation, check=False), wanted)

    def _recommend(self, situation: Situation) -> Indices:
        oracle, means = self.oracle, self._checked(self._believed_means(situation), "_believed_means")
        means = _without_gains(means, self.sign) if self._clips else means
        if situation.is_plain and self.traits.shows != "clicks":
            return oracle.best(means, exclude=situation.exclude)[0].action
        if situation.costs is not None and self.traits.shows == "clicks":
            return self._best_for(means, situation)
        return situation.solve(oracle, oracle.losses(means))

    def _checked(self, means: Any, hook: str) -> Floats:
        # Compiled solvers trust their weights. One product finds NaN and infinity alike.
        fits = type(means) is ndarray and means.dtype is _FLOAT and means.shape == self._outcomes_shape
        if fits and math.isfinite(means.dot(means)):
            return means  # type: ignore[no-any-return]
        return as_floats(means, f"{self.name}.{hook}()", shape=self._outcomes_shape)

    # The same steps on many rows.

    def _next_many(self, situation: Situation, count: int) -> list[Decision]:
        if count < SMALLEST_BATCH or not self._solves_rows(situation):
            return super()._next_many(situation, count)
        self._get_ready(situation)
        dim, awaited, actions = self.oracle.dim, self.open_decisions.awaited.copy(), list[Indices]()
        size = max(min(-(-count // _PARTS), _CELLS_IN_A_PART // dim), 1)
        for done in range(0, count, size):
            if (guesses := self._guesses(situation, min(size, count - done), awaited)) is None:
                return super()._next_many(situation, count)
            marks, losses = self._best_for_rows(guesses, situation)
            elements = marks.ravel().nonzero()[0] % dim
            awaited += np.bincount(elements, minlength=dim)
            actions += self._actions_of(elements, marks, losses)
        return self._open_many(situation, actions)

    def _seen_in(self, situation: Situation, draws: int) -> Floats:
        if not self._solves_rows(situation):
            return super()._seen_in(situation, draws)
        seen, size = np.zeros(self.oracle.dim), max(_CELLS_IN_A_SAMPLE // self.oracle.dim, 1)
        for done in range(0, draws, size):
            if (guesses := self._guesses(situation, min(size, draws - done), self.open_decisions.awaited)) is None:
                return super()._seen_in(situation, draws)
            seen += self._best_for_rows(guesses, situation)[0].sum(axis=0)
        return seen

    def _solves_rows(self, situation: Situation) -> bool:
        """Return whether a round is one plain oracle call, which shows the chosen elements."""
        oracle = self.oracle
        return (
            self.traits.shows in ("chosen", "clicks")
            and self.traits.singles
            and oracle.linear
            and oracle.payoffs is None
            and oracle.dim <= _MOST_ELEMENTS
            and not (self._clips or len(situation.include) or situation.variant or situation.terms)
            and (situation.costs is None or self.traits.shows != "clicks")
        )

    def _best_for_rows(self, guesses: Floats, situation: Situation) -> tuple[Mask, Floats]:
        """Return the elements of each row's best action, and the losses that they were chosen for."""
        losses = self.oracle.losses(guesses)
        self.oracle.count_solves(len(losses))
        weights = (
            situation.weighted(losses) if situation.costs is None else situation.weighted(losses) + situation.costs
        )
        return self.oracle.solver.argmin_batch(weights, situation.exclude), losses

    def _actions_of(self, elements: Indices, marks: Mask, losses: Floats) -> list[Indices]:
        oracle = self.oracle
        if oracle.min_size == oracle.max_size and oracle.problem.ascends:
            table = oracle.in_order(elements.reshape(len(marks), -1), losses)
            table.setflags(write=False)
            return list(table)
        parts = np.split(elements, marks.sum(axis=1).cumsum()[:-1])
        actions = [oracle.in_order(oracle.problem.arrange(each), row) for each, row in zip(parts, losses, strict=True)]
        for action in actions:
            action.setflags(write=False)
        return actions


def _without_gains(means: Floats, sign: float) -> Floats:
    # What was beyond zero stays a hair this side of it, so that it makes no ties.
    return np.maximum(means, -1e-9 * means) if sign > 0 else np.minimum(means, -1e-9 * means)

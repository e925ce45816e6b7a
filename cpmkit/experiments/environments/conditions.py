"""Wrappers that make any environment harder. They nest in any order, and leave its own draws as they were."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, Label, as_count, as_floats, as_option
from cpmkit.core.errors import InputError
from cpmkit.core.labelled import as_given, by_label
from cpmkit.core.labels import Labels, as_label
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.base import Environment, Sequential, check_environment
from cpmkit.experiments.environments.blocks import Block, Dice

# A geometric delay passes this many times its mean less than once in a billion draws.
_LONGEST_OVER_MEAN = 30
_NEVER = 10**16


class Condition(Sequential):
    """An environment made from another."""

    def __init__(self, environment: Environment) -> None:
        self.environment = check_environment(environment)
        self.means = environment.means

    def ordered_for(self, oracle: OracleSpec) -> Self:
        ordered = self._without_keys()
        ordered.environment = self.environment.ordered_for(oracle)
        ordered.means = None if self.means is None else ordered.environment.means
        return ordered

    def likely_range(self) -> tuple[Floats, Floats] | None:
        return self.environment.likely_range()

    def check_fit(self, learner: Learner, horizon: int) -> None:
        self.environment.check_fit(learner, horizon)

    def layers(self) -> list[Environment]:
        """Return this condition, those inside it, and the environment at their heart."""
        inner = self.environment
        return [self, *(inner.layers() if isinstance(inner, Condition) else [inner])]


class Delayed(Condition):
    """Feedback arrives after `rounds` more decisions. What is due after the horizon stays in `learner.pending()`.

    With `randomised=True` each delay is geometric with that mean, so feedback also arrives out of order.
    """

    def __init__(self, environment: Environment, rounds: int, *, randomised: bool = False) -> None:
        super().__init__(environment)
        self.rounds, self.randomised = min(as_count(rounds, "rounds", least=0), _NEVER), randomised

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        block = self.environment.draw_block(dice, oracle)
        if not self.rounds:
            return block
        delays = np.full(dice.size, self.rounds)
        if self.randomised:
            delays = np.minimum(dice.rng("delays").geometric(1 / (1 + self.rounds), dice.size) - 1, self._longest())
        return replace(block, delays=delays if block.delays is None else delays + block.delays)

    def _longest(self) -> int:
        return self.rounds * (_LONGEST_OVER_MEAN if self.randomised else 1)

    def check_fit(self, learner: Learner, horizon: int) -> None:
        super().check_fit(learner, horizon)
        layers = [each for each in self.layers() if isinstance(each, Delayed)]
        # A random delay seldom lasts its longest, so about as many decisions wait as its mean.
        waiting = sum(each.rounds + (each.rounds + _LONGEST_OVER_MEAN) * each.randomised for each in layers)
        if min(waiting + 1, horizon) > learner.max_open:
            raise InputError(
                f"{self!r} leaves more decisions waiting than the {learner.max_open:,} that {learner.name} keeps "
                "open on this problem. Shorten the delay."
            )

    def __repr__(self) -> str:
        return f"Delayed({self.environment!r}, {self.rounds}{', randomised=True' if self.randomised else ''})"


class Lossy(Condition):
    """Each round's feedback is lost with this probability. The learner is told None for it at once."""

    def __init__(self, environment: Environment, probability: float) -> None:
        super().__init__(environment)
        self.probability = float(_as_chances(probability, single=True))

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        block = self.environment.draw_block(dice, oracle)
        if not self.probability:
            return block
        lost = dice.rng("losses").random(dice.size) < self.probability
        return replace(block, lost=lost if block.lost is None else lost | block.lost)

    def __repr__(self) -> str:
        return f"Lossy({self.environment!r}, {self.probability:g})"


class Absences(Condition):
    """Each round, some elements cannot be chosen, and the learner is told which. Regret is against the best that can.

    A round in which no action is left is idle: it is not played and adds no regret.

    Args:
        environment: The source of outcomes.
        probability: The chance that an element, or a group, is absent. One number, or one for each, in order or by
            label or name.
        groups: What goes missing together: lists of labels or, for a matching, `"left"` or `"right"`, which takes
            away all the pairs of one name. By default, each element is alone.
    """

    def __init__(
        self, environment: Environment, probability: ArrayLike, *, groups: str | Iterable[Iterable[Label]] | None = None
    ) -> None:
        super().__init__(environment)
        self.probability = _as_chances(as_given(probability, "probability"), single=False)
        self._keep_keys(probability, "probability")
        self.groups: str | list[list[Label]] | None = None
        if isinstance(groups, str):
            self.groups = as_option(groups, "groups", ("left", "right"))
        elif groups is not None:
            listed = list(groups) if isinstance(groups, Iterable) else []
            if not listed or any(isinstance(each, str) or not isinstance(each, Iterable) for each in listed):
                raise InputError('groups must be a list of lists of labels, or "left" or "right" for a matching.')
            self.groups = [list(map(as_label, each)) for each in listed]

    def ordered_for(self, oracle: OracleSpec) -> Self:
        ordered = super().ordered_for(oracle)
        for name, found in self._keyed:
            count = self._members(oracle)[0]
            side = getattr(oracle.problem, self.groups) if isinstance(self.groups, str) else Labels(count)
            labels = oracle.labels if self.groups is None else side
            ordered.probability = by_label(replace(found, values=self.probability), labels, name)
        return ordered

    def _members(self, oracle: OracleSpec) -> tuple[int, Indices, Indices]:
        """Return the number of groups, and two arrays that pair each group with its elements."""
        problem, everything = oracle.problem, np.arange(oracle.dim)
        if self.groups is None:
            return oracle.dim, everything, everything
        if isinstance(self.groups, str):
            if not hasattr(problem, self.groups):
                raise InputError(f'groups="{self.groups}" needs a matching. For {problem!r}, give lists of labels.')
            owners = getattr(problem, "rows" if self.groups == "left" else "columns")
            return len(getattr(problem, self.groups)), owners, everything
        elements = [oracle.index(each) for each in self.groups]
        return len(elements), np.repeat(np.arange(len(elements)), list(map(len, elements))), np.concatenate(elements)

    def check_fit(self, learner: Learner, horizon: int) -> None:
        super().check_fit(learner, horizon)
        count = self._members(learner.oracle)[0]
        if self.probability.shape not in ((), (count,)):
            what = "elements" if self.groups is None else "groups"
            raise InputError(
                f"Absences has {self.probability.size:,} probabilities for {count:,} {what}. Give one, or one each."
            )

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        block = self.environment.draw_block(dice, oracle)
        if not self.probability.any():
            return block
        if self not in dice.memo:
            dice.memo[self] = self._members(oracle)
        count, owners, elements = dice.memo[self]
        away = dice.rng("absences").random((dice.size, count)) < self.probability
        absent = np.zeros((dice.size, oracle.dim), dtype=bool) if block.absent is None else block.absent
        rows, entries = np.nonzero(away[:, owners])
        absent[rows, elements[entries]] = True
        return replace(block, absent=absent)

    def __repr__(self) -> str:
        chance = f"<{self.probability.size:,} values>" if self.probability.ndim else f"{self.probability:g}"
        return f"Absences({self.environment!r}, {chance})"


class Drift(Condition):
    """The outcomes change over time. Regret is against each round's best action.

    Either `Drift(before, to=later, after=1000)`, or `Drift(environment, every=1000)`. Around `Replay` or `Adversary`,
    which have no means, regret stays against the best fixed action in hindsight.

    Args:
        environment: The source of outcomes at the start.
        to: The environment that takes over.
        after: How many rounds pass before it starts to.
        over: For how many rounds the two are mixed, with a share of `to` that rises evenly. 0 is a sudden change.
        every: In place of `to`: after each stretch of this many rounds, the elements swap distributions at random.
    """

    def __init__(
        self,
        environment: Environment,
        *,
        to: Environment | None = None,
        after: int = 0,
        over: int = 0,
        every: int | None = None,
    ) -> None:
        super().__init__(environment)
        self.means = None
        self.to = None if to is None else check_environment(to, "to")
        self.after = min(as_count(after, "after", least=0), _NEVER)
        self.over = min(as_count(over, "over", least=0), _NEVER)
        self.every = None if every is None else min(as_count(every, "every"), _NEVER)
        if (to is None) == (every is None) or (to is None) == bool(self.after or self.over):
            raise InputError("Drift takes either to= with after= or over=, or every= alone.")
        if isinstance(to, Condition) and not all(isinstance(each, Drift) for each in to.layers()[:-1]):
            raise InputError(f"to={to!r} has conditions of its own. Put them around the whole Drift.")

    def ordered_for(self, oracle: OracleSpec) -> Self:
        ordered = super().ordered_for(oracle)
        ordered.to = self.to and self.to.ordered_for(oracle)
        return ordered

    def likely_range(self) -> tuple[Floats, Floats] | None:
        known = [extent for each in (self.environment, self.to) if each and (extent := each.likely_range())]
        if not known:
            return None
        low, high = np.min([each[0] for each in known], axis=0), np.max([each[1] for each in known], axis=0)
        return (low, high) if self.to else (np.full_like(low, low.min()), np.full_like(high, high.max()))

    def check_fit(self, learner: Learner, horizon: int) -> None:
        super().check_fit(learner, horizon)
        if self.to:
            self.to.check_fit(learner, horizon)
        else:
            # After a swap, each element's range must hold any other's outcomes.
            Environment.check_fit(self, learner, horizon)

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        block = self.environment.draw_block(dice, oracle)
        rounds = np.arange(dice.start, dice.start + dice.size)
        if self.to:
            share = np.clip((rounds + 1 - self.after) / (self.over + 1), 0, 1)
            return _mixed(block, self.to.draw_block(dice, oracle), share, dice.rng("mixing"))
        assert self.every is not None
        rng_of, dim = dice.series("swaps"), oracle.outcome_dim
        epochs, epoch_of_row = np.unique(rounds // self.every, return_inverse=True)
        orders = np.array([rng_of(epoch).permutation(dim) if epoch else np.arange(dim) for epoch in epochs.tolist()])
        return _swapped(block, orders[epoch_of_row])

    def __repr__(self) -> str:
        change = f"to={self.to!r}, after={self.after}, over={self.over}" if self.to else f"every={self.every}"
        return f"Drift({self.environment!r}, {change})"


def _mixed(old: Block, new: Block, share: Floats, rng: np.random.Generator) -> Block:
    is_new = rng.random(len(share)) < share
    means, situations = None, old.situations
    if new.situations is not None:
        # The situation shows which of the two a round comes from, so its means are no mixture.
        share = is_new.astype(np.float64)
        earlier = old.situations or [{}] * len(share)
        situations = [
            one | other if due else one for one, other, due in zip(earlier, new.situations, is_new, strict=True)
        ]
    if old.means is not None and new.means is not None:
        means = (1 - share[:, None]) * old.means + share[:, None] * new.means

    def react(row: int, past: Sequence[Indices]) -> Floats:
        source = new if is_new[row] else old
        return source.outcomes[row] if source.react is None else source.react(row, past)

    outcomes = np.where(is_new[:, None], new.outcomes, old.outcomes)
    return replace(
        old, outcomes=outcomes, means=means, situations=situations, react=react if old.react or new.react else None
    )


def _swapped(block: Block, orders: Indices) -> Block:
    def swap(table: Floats) -> Floats:
        return np.take_along_axis(np.broadcast_to(table, orders.shape), orders, axis=1)

    def react(row: int, past: Sequence[Indices]) -> Floats:
        assert block.react is not None
        return block.react(row, past)[orders[row]]  # type: ignore[no-any-return]

    means = None if block.means is None else swap(block.means)
    return replace(block, outcomes=swap(block.outcomes), means=means, react=react if block.react else None)


def _as_chances(given: ArrayLike, *, single: bool) -> Floats:
    chances = as_floats(given, "probability", shape=() if single else None).copy()
    if not chances.size or chances.min() < 0 or chances.max() > 1:
        raise InputError(f"probability must lie from 0 to 1, not {given!r}. For 5%, write 0.05.")
    return chances

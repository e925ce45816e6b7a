"""Environments whose rounds each have a situation: the keywords that the learner's `ask` is given."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Label, as_floats
from cpmkit.core.context import Context, as_context
from cpmkit.core.errors import InfeasibleError, InputError, did_you_mean
from cpmkit.core.labelled import frame_rows
from cpmkit.core.labels import as_label
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.base import Environment, Sequential, check_environment
from cpmkit.experiments.environments.blocks import Block, Dice
from cpmkit.experiments.environments.conditions import Condition
from cpmkit.experiments.environments.sequences import Replay

_KEYWORDS = ("context", "problem", "costs", "include", "exclude", "features", "audits")
_MOST_TRIES = 10_000


class Situated(Sequential):
    """Rounds that a function makes up. Regret is against each round's own optimum.

    Args:
        function: `function(number, rng)` returns the environment that this round's outcomes are drawn from, and a
            dict of keywords for `ask`. Rounds are numbered from 0. It should keep no state, and draw only from `rng`.

    Examples:
        >>> import cpmkit as ck
        >>> def visit(number, rng):
        ...     phone = rng.random() < 0.5
        ...     return ck.Bernoulli([0.1, 0.6] if phone else [0.5, 0.2]), {"context": {"phone": phone}}
        >>> Situated(visit)
        <Situated: visit>
    """

    def __init__(self, function: Callable[[int, np.random.Generator], tuple[Environment, Mapping[str, Any]]]) -> None:
        try:
            inspect.signature(function).bind(0, 1)
        except (TypeError, ValueError):
            raise InputError(
                "Situated takes function(number, rng), which returns a round's environment and the keywords for ask."
            ) from None
        self.function = function
        super().__init__()

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        outcomes, means = np.zeros((2, dice.size, oracle.outcome_dim))
        situations: list[dict[str, Any]] = [{}] * dice.size
        rng_of, noise_of = dice.series("situations"), dice.series("situated outcomes")
        # The function may look the round up in a list that ends at the horizon.
        for row, number in enumerate(range(dice.start, min(dice.start + dice.size, dice.horizon))):
            environment, situations[row] = self._checked(self.function(number, rng_of(number)), number)
            environment, name = environment.ordered_for(oracle), f"The environment of round {number}"
            outcomes[row] = oracle.as_means(environment.draw(noise_of(number), 1)[0], name)
            assert environment.means is not None
            means[row] = environment.means
        return Block(outcomes, means, situations=situations)

    def _checked(self, made: Any, number: int) -> tuple[Environment, dict[str, Any]]:
        if not (isinstance(made, tuple) and len(made) == 2 and isinstance(made[1], Mapping)):
            raise InputError(
                f"{self!r} gave {made!r:.60} for round {number}. "
                'Return an environment and a dict, such as Bernoulli(means), {"context": {"kind": "new"}}.'
            )
        for name in made[1]:
            if name not in _KEYWORDS:
                hint = did_you_mean(str(name), _KEYWORDS)
                raise InputError(f"Situated takes no {name!r}.{hint} A situation may have {', '.join(_KEYWORDS)}.")
        situation = {name: value for name, value in made[1].items() if value is not None}
        return check_environment(made[0], f"What {self!r} returns first"), situation

    def __repr__(self) -> str:
        return f"<Situated: {getattr(self.function, '__name__', type(self.function).__name__)}>"


class LabelledTable(Sequential):
    """A supervised data set as a bandit: each round shows one row's context, and pays that row's outcomes.

    Regret is against the best action for the row's own outcomes. Few contexts reveal those, so it grows linearly.

    Args:
        contexts: One context for each row: an array, a DataFrame or a list of dicts. In the last two, NaN is missing.
        outcomes: One row of outcomes for each, with a column for each element, as for `Replay`.
        shuffle: Whether each pass over the table takes the rows in a new order. It makes as many passes as needed.
    """

    def __init__(self, contexts: Iterable[Any], outcomes: ArrayLike, *, shuffle: bool = True) -> None:
        self.rows, self.shuffle = Replay(outcomes), shuffle
        self._contexts = _as_contexts(contexts)
        if len(self._contexts) != len(self.rows.table):
            raise InputError(
                f"There are {len(self._contexts):,} contexts for {len(self.rows.table):,} rows of outcomes. "
                "Give one for each."
            )
        super().__init__()

    def ordered_for(self, oracle: OracleSpec) -> Self:
        ordered = copy.copy(self)
        ordered.rows = self.rows.ordered_for(oracle)
        return ordered

    def likely_range(self) -> tuple[Floats, Floats]:
        return self.rows.likely_range()

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        passes, rows = np.divmod(np.arange(dice.start, dice.start + dice.size), len(self._contexts))
        if self.shuffle:
            rng_of = dice.series("passes")
            for number in np.unique(passes).tolist():
                if dice.memo.get(self, (None,))[0] != number:
                    dice.memo[self] = number, rng_of(number).permutation(len(self._contexts))
                rows[passes == number] = dice.memo[self][1][rows[passes == number]]
        outcomes = self.rows.table[rows]
        return Block(outcomes, outcomes, situations=[{"context": self._contexts[row]} for row in rows.tolist()])

    def __repr__(self) -> str:
        return f"<LabelledTable: {len(self._contexts):,} rows of {self.rows.table.shape[1]:,} outcomes>"


class Trips(Condition):
    """Each round is a trip with ends of its own, on the learner's `Paths`. Regret is against each trip's best route.

    Args:
        environment: The source of the links' outcomes.
        pairs: The `(source, target)` pairs to draw from, or a mapping from each to its demand. By default, any two
            nodes with a route between them.
    """

    def __init__(
        self,
        environment: Environment,
        pairs: Iterable[Iterable[Label]] | Mapping[tuple[Label, Label], float] | None = None,
    ) -> None:
        super().__init__(environment)
        self.pairs: list[tuple[Any, ...]] = []
        self._edges = np.empty(0)
        if pairs is not None:
            self.pairs, demand = _as_demand(pairs)
            self._edges = np.cumsum(demand)

    def check_fit(self, learner: Learner, horizon: int) -> None:
        super().check_fit(learner, horizon)
        problem = learner.oracle.problem
        if not hasattr(problem, "source") or not hasattr(problem, "node_labels"):
            raise InputError(f"Trips needs Paths, not {problem!r}.")
        for source, target in self.pairs:
            problem.replace(source=source, target=target)

    def draw_block(self, dice: Dice, oracle: OracleSpec) -> Block:
        block, rng = self.environment.draw_block(dice, oracle), dice.rng("trips")
        situations = [
            each | {"problem": self.draw_trip(each.get("problem", oracle.problem), rng)}
            for each in block.situations or [{}] * dice.size
        ]
        return replace(block, situations=situations)

    def draw_trip(self, roads: Any, rng: np.random.Generator) -> Any:
        """Return these roads with the ends of a random trip."""
        if self.pairs:
            source, target = self.pairs[int(np.searchsorted(self._edges, rng.random() * self._edges[-1]))]
            return roads.replace(source=source, target=target)
        for _ in range(_MOST_TRIES):
            source, target = roads.node_labels.take(rng.integers(len(roads.node_labels), size=2))
            with suppress(InfeasibleError):
                if source != target:
                    return roads.replace(source=source, target=target)
        raise InputError(f"Hardly any two nodes of {roads!r} have a route between them. Give Trips its pairs.")

    def __repr__(self) -> str:
        return f"Trips({self.environment!r}{f', <{len(self.pairs):,} pairs>' if self.pairs else ''})"


def _as_contexts(given: Any) -> list[Context | None]:
    given = frame_rows(given)
    if isinstance(given, Mapping | str) or not np.iterable(given):
        raise InputError("contexts must have one context for each row: an array, a DataFrame or a list of dicts.")
    contexts = []
    for number, row in enumerate(given):
        known = {name: each for name, each in row.items() if not _is_nan(each)} if isinstance(row, Mapping) else row
        try:
            contexts.append(as_context(known))
        except InputError as error:
            raise InputError(f"Row {number} of contexts: {error}") from None
    if len({len(each) if isinstance(each, np.ndarray) else None for each in contexts if each is not None}) > 1:
        raise InputError("contexts must be all dicts, or all vectors of one length.")
    return contexts


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _as_demand(given: Any) -> tuple[list[tuple[Any, ...]], Floats]:
    """Return the pairs that have any demand, and that demand."""
    weighted = hasattr(given, "items")
    listed = [pair for pair, _ in given.items()] if weighted else list(given if np.iterable(given) else ())
    pairs = [tuple(map(as_label, each)) if np.iterable(each) and not isinstance(each, str) else () for each in listed]
    if not pairs or any(len(each) != 2 for each in pairs):
        raise InputError("pairs must list (source, target) pairs, or map each to its demand.")
    demand = (
        as_floats([each for _, each in given.items()], "demand", shape=(None,)) if weighted else np.ones(len(pairs))
    )
    if demand.min() < 0 or not demand.any():
        raise InputError("Each pair's demand must be at least 0, and not all 0.")
    return [pair for pair, each in zip(pairs, demand, strict=True) if each], demand[demand > 0] / demand.max()

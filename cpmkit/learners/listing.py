"""All the actions of a problem, from any backend, or quick word that there are too many."""

import math

import numpy as np

from cpmkit.core.abilities import CountsActions, ListsActions
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.oracle import OracleSpec

_WRONG_REFUSAL = 1e-9
# The repeats to expect, before giving up on a quick refusal, from a problem of just the allowed size.
_REPEATS = 60


def list_actions(oracle: OracleSpec, limit: int) -> list[Indices] | None:
    """Return every action in its natural order, sorted alike for any backend; or None if there are over `limit`."""
    if (holder := oracle.ability(ListsActions)) is not None:  # type: ignore[type-abstract]
        actions = [action for action in holder.actions if oracle.problem.contains(action)]
    else:
        if oracle.log_count > math.log(limit + 0.5):
            counter = oracle.ability(CountsActions)  # type: ignore[type-abstract]
            if (counter and counter.log_count_is_exact) or _draws_rarely_repeat(oracle, limit):
                return None
        ranked = oracle.without_objective.k_best(1 + np.random.default_rng(0).random(oracle.dim), limit + 1)
        if not all(each.optimal for each in ranked) and oracle.guarantee.exact:
            raise BackendError(f"The {oracle.backend} backend ran out of time while listing actions. Raise time_limit.")
        actions = [each.action for each in ranked]
    return None if len(actions) > limit else sorted(actions, key=lambda action: action.tolist())


def as_table(actions: list[Indices], dim: int) -> Floats:
    """Return a row of zeros and ones for each action."""
    table = np.zeros((len(actions), dim))
    for row, action in zip(table, actions, strict=True):
        row[action] = 1
    return table


def _draws_rarely_repeat(oracle: OracleSpec, limit: int) -> bool:
    """Show, with about 10 √limit solves in place of many times `limit`, that there are more actions than that.

    With no more than `limit` actions, draws repeat at least as often as uniform ones from `limit` would.
    """
    rng = np.random.default_rng(0)
    seen: set[bytes] = set()
    # The chance that uniform draws so far have found each number of different actions.
    chances = np.ones(1)
    for draws in range(1, int(math.sqrt(2 * _REPEATS * limit)) + 1):
        weights = rng.standard_normal(oracle.dim)
        seen.add(
            oracle.without_objective.minimiser(np.exp(3 * weights) if oracle.wants_nonnegative else weights).tobytes()
        )
        repeat = np.minimum(np.arange(draws) / limit, 1)
        chances = np.append(chances * repeat, 0) + np.append(0, chances * (1 - repeat))
        if chances[len(seen) :].sum() < _WRONG_REFUSAL:
            return True
        if draws - len(seen) > _REPEATS / 2:
            break
    return False

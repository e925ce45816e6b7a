"""Observers that recover outcomes one by one: from single values, or from sums within a large enough action."""

from collections.abc import Callable, Iterator

import numpy as np

from cpmkit.core.arrays import Indices, Mask
from cpmkit.core.observers.search import ActionSearch

Play = tuple[Indices, Indices | None]
Plays = Callable[[Indices, Mask], list[Play]]

_PATIENCE = 50


def cover(search: ActionSearch, plays_in: Plays, least_size: int = 1) -> tuple[list[Play], Mask]:
    """Reveal each element that lies in some action of `least_size` elements or more.

    Args:
        search: Finds the actions.
        plays_in: Given such an action and the elements still unknown, returns plays and unmarks what they reveal.
        least_size: The fewest elements that an action needs to reveal any.

    Returns:
        The plays, and the elements that some action uses but only a smaller one.
    """
    unknown = np.ones(search.oracle.dim, dtype=bool)
    stranded = np.zeros_like(unknown)
    plays: list[Play] = []

    def reveal(action: Indices | None) -> bool:
        if action is None or len(action) < least_size or not unknown[action].any():
            return False
        plays.extend(plays_in(action, unknown))
        return True

    if search.hard:
        misses = 0
        while misses < _PATIENCE and unknown.any():
            misses = 0 if reveal(search.sample(np.flatnonzero(unknown))) else misses + 1
    else:
        # The jitter settles ties, so that every backend finds the same observers.
        jitter = (1 + search.rng.random(len(unknown))) / (4 * len(unknown))
        action = search.first
        while unknown.any() and (found := search.find(-1.0 * unknown - jitter)) is not None:
            action = found
            if not reveal(action):
                break
        if search.oracle.linear and not unknown[action].any():
            return plays, stranded
    for element in np.flatnonzero(unknown).tolist():
        while unknown[element] and not stranded[element]:
            largest = _action_through(search, element, unknown, least_size)
            if largest is None:
                break
            stranded[element] = not reveal(largest)
    return plays, stranded


def _action_through(search: ActionSearch, element: int, unknown: Mask, least_size: int) -> Indices | None:
    """Return an action with this element: one of `least_size` or more, if there is any."""
    forced = np.array([element])
    if search.hard:
        try:
            action = search.oracle.problem.action_through(element)
        except NotImplementedError:
            action = search.find(np.where(unknown, 0.1, 1) * (1 + search.rng.random(len(unknown))), forced)
        if action is None or len(action) >= least_size:
            return action
    return search.find(-1 - (unknown + search.rng.random(len(unknown)) / 2) / (2 * len(unknown)), forced)


def whole_action(action: Indices, unknown: Mask) -> list[Play]:
    """Semi-bandit feedback reveals all that is played."""
    unknown[action] = False
    return [(action, None)]


def audits_of_size(size: int, action: Indices, unknown: Mask) -> list[Play]:
    """Reveal elements `size` at a time, each by itself."""
    new = action[unknown[action]]
    unknown[new] = False
    return [(action, new[start : start + size]) for start in range(0, len(new), size)]


def probes_of_size(size: int, action: Indices, unknown: Mask) -> list[Play]:
    """Reveal elements by sums of `size`. Unless that is 1, the action needs one element more."""
    probes = list(_probes(action[unknown[action]], action[~unknown[action]], size))
    unknown[np.concatenate(probes)] = False
    return [(action, action[np.isin(action, probe)]) for probe in probes]


def _probes(new: Indices, known: Indices, size: int) -> Iterator[Indices]:
    if size == 1:
        yield from new[:, None]
    elif len(new) > size:
        # The leave-one-out sums of a group form the invertible block J - I. What is left over waits for a later action.
        for group in new[: len(new) - len(new) % (size + 1)].reshape(-1, size + 1):
            yield from (np.delete(group, position) for position in range(size + 1))
    else:
        # Known elements fill the group, and only as many sums are taken as there are new ones.
        group = np.concatenate([new, known[: size + 1 - len(new)]])
        yield from (np.delete(group, position) for position in range(1, len(new) + 1))

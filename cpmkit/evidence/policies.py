"""Turns a list of labels or a function into each logged round's use of each element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Mask
from cpmkit.core.errors import InputError
from cpmkit.core.labels import abridged, as_label
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation, as_old_plan
from cpmkit.core.sums import per_element
from cpmkit.evidence.records import Records

_MOST_REMEMBERED = 100_000
_FILLINGS, _MOST_FILLINGS = 64, 2000


class Play(NamedTuple):
    """Some elements, and the chance with which each is chosen. None means that all are."""

    elements: Indices
    shares: Floats | None = None


class PolicyPlan(NamedTuple):
    """What a policy does in the logged rounds.

    Attributes:
        plays: A sparse row for each distinct play, with the chance that each element is chosen.
        chosen: Each round's play.
        playable: The rounds whose situations allow it.
        unsteady: For a learner that was trained on folds, the share of its choices that another log would change.
        gaps: For a list, in how many rounds another action stood for it.
    """

    plays: Any
    chosen: Indices
    playable: Mask
    unsteady: float = 0.0
    gaps: int = 0


def fixed_plan(oracle: OracleSpec, records: Records, policy: Any, name: str, departed: Set[Label]) -> PolicyPlan:
    """Play the nearest action to a list in each round, or the same chances in each that allows them."""
    try:
        if isinstance(policy, Iterator | list | tuple):
            policy = [each for each in policy if not (departed and as_label(each) in departed)]
        if (play := as_play(oracle, policy)).shares is None:
            own = (each.variant.problem for each in records.situations if each.variant)
            plan = as_old_plan(oracle, oracle.labels.take(play.elements), own)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if play.shares is None:
        plays = [
            _filled(oracle, each, plan, place, len(records.situations)) for place, each in enumerate(records.situations)
        ]
        empty = np.array([each is None for each in plays])[records.situation_of]
        if empty.all():
            raise InputError(f"{name} can be played in none of the logged rounds, not even in part. List another plan.")
        gaps = np.array([each is not None and each.elements is not plan for each in plays])[records.situation_of]
        stack = stacked(oracle.dim, [each or Play(plan) for each in plays])
        return PolicyPlan(stack, records.situation_of, ~empty, gaps=int(gaps.sum()))
    usual = _is_action(oracle.problem, play)
    faults = [_fault(oracle, play, situation, usual) for situation in records.situations]
    playable = np.array([fault is None for fault in faults])[records.situation_of]
    if not playable.any():
        raise InputError(
            f"{name} can be played in none of the logged rounds. In the first, it {faults[records.situation_of[0]]}. "
            "Give the labels of a whole action, or a function that takes the round's exclude, include and problem."
        )
    return PolicyPlan(stacked(oracle.dim, [play]), np.zeros(records.rounds, dtype=np.int64), playable)


def _filled(oracle: OracleSpec, situation: Situation, plan: Indices, place: int, situations: int) -> Play | None:
    """Return the nearest action, averaged over several ways to fill its gaps."""
    first: Any = situation.nearest(oracle, plan, (place, 0))
    if first is None:
        return None
    # A known objective depends on which elements are chosen together.
    if first is plan or situation.oracle_for(oracle).has_objective:
        return Play(first)
    draws = min(max(_MOST_FILLINGS // situations, 1), _FILLINGS)
    actions: list[Any] = [first, *(situation.nearest(oracle, plan, (place, each)) for each in range(1, draws))]
    elements, times = np.unique(np.concatenate(actions), return_counts=True)
    return Play(elements, times / draws)


def function_plan(oracle: OracleSpec, records: Records, policy: Callable[..., Any], name: str) -> PolicyPlan:
    """Call the function for each round, with the context and those of the situation's keywords that it names."""
    if isinstance(policy, type):
        raise InputError(f"{name} must be a learner, not the class. Write {policy.__name__}(log.oracle).")
    usual = {"exclude": [], "include": [], "problem": oracle.problem, "costs": None, "volumes": None}
    wanted = _keywords_of(policy, usual)
    plays: list[Play] = []
    checked: dict[Hashable, int] = {}
    chosen = np.empty(records.rounds, dtype=np.int64)
    for number, (context, place) in enumerate(
        zip(records.context_of.tolist(), records.situation_of.tolist(), strict=True)
    ):
        situation = records.situations[place]
        given = usual | situation.keywords(oracle.labels) if wanted else usual
        answer = policy(records.context(context), **{keyword: given[keyword] for keyword in wanted})
        key, found = None, None
        if type(answer) in (list, tuple):
            with suppress(TypeError):
                found, key = checked.get((place, *answer)), (place, *answer)
        if found is None:
            plays.append(_checked(oracle, answer, situation, f"{name}, in round {number + 1:,} of the log"))
            found = len(plays) - 1
            if key is not None and len(checked) < _MOST_REMEMBERED:
                checked[key] = found
        chosen[number] = found
    return PolicyPlan(stacked(oracle.dim, plays), chosen, np.ones(records.rounds, dtype=bool))


def as_play(oracle: OracleSpec, given: Any) -> Play:
    """Read a list of labels, or each element's chance of being chosen: a mapping, or an array of floats."""
    floats = getattr(getattr(given, "dtype", None), "kind", "") == "f"
    if isinstance(given, Mapping) or (floats and len(given) == oracle.dim):
        shares = per_element(given, oracle.labels, "A random policy")
        if shares.min() < 0 or shares.max() > 1 + 1e-9:
            raise InputError("A random policy gives each element's chance of being chosen, from 0 to 1.")
        return Play(elements := np.flatnonzero(shares), shares[elements])
    if not isinstance(given, Iterable):
        raise InputError(f"Expected a list of labels, a function that returns one, or a learner, not {given!r:.60}.")
    return Play(oracle.index(given))


def stacked(dim: int, plays: list[Play]) -> Any:
    """Return a sparse matrix with a row for each play."""
    from scipy.sparse import csr_array

    starts = np.cumsum([0, *(len(play.elements) for play in plays)])
    shares = np.ones(starts[-1])
    for start, play in zip(starts.tolist(), plays, strict=False):
        if play.shares is not None:
            shares[start : start + len(play.shares)] = play.shares
    elements = np.concatenate([play.elements for play in plays])
    return csr_array((shares, elements.astype(np.int32), starts.astype(np.int32)), shape=(len(plays), dim))


def _checked(oracle: OracleSpec, answer: Any, situation: Situation, where: str) -> Play:
    try:
        play = as_play(oracle, answer)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if fault := _fault(oracle, play, situation, situation.variant is None and _is_action(oracle.problem, play)):
        raise InputError(
            f"{where}, {fault}. Return an action that the round allows. A function that names the keywords exclude, "
            "include, problem or costs is given the round's."
        )
    return play


def _is_action(problem: Any, play: Play) -> bool:
    if play.shares is None:
        return bool(problem.contains(play.elements))
    return bool(problem.min_size - 1e-6 <= play.shares.sum() <= problem.max_size + 1e-6)


def _fault(oracle: OracleSpec, play: Play, situation: Situation, usually_allowed: bool) -> str | None:
    """Return why this cannot be played in the situation, or None."""
    labels = oracle.labels
    if len(situation.exclude) or len(situation.include):
        if banned := set(situation.exclude.tolist()).intersection(play.elements.tolist()):
            return f"uses {labels[min(banned)]!r}, which was excluded"
        certain = play.elements if play.shares is None else play.elements[play.shares > 1 - 1e-9]
        if lacking := set(situation.include.tolist()).difference(certain.tolist()):
            return f"leaves out {labels[min(lacking)]!r}, which was pinned"
    problem = oracle.problem if situation.variant is None else situation.variant.problem
    if usually_allowed if situation.variant is None else _is_action(problem, play):
        return None
    if play.shares is not None:
        return f"has chances that add up to {play.shares.sum():g}, which is the size of no action of {problem!r}"
    return f"plays {abridged(labels.take(play.elements))}, which is not an action of {problem!r}"


def _keywords_of(function: Callable[..., Any], offered: Iterable[str]) -> list[str]:
    """Return those that the function takes, after its first argument."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    later = list(signature.parameters.values())[1:]
    wanted = [name for name in offered if any(each.name == name or each.kind is each.VAR_KEYWORD for each in later)]
    try:
        signature.bind(None, **dict.fromkeys(wanted))
    except TypeError as error:
        raise InputError(
            f"A policy's function must take the round's context as its first argument ({error})."
        ) from None
    return wanted

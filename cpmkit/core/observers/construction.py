"""Picks the construction that suits the feedback model, and says what is hidden when none works."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, as_indices
from cpmkit.core.errors import InputError, UnobservableError
from cpmkit.core.labels import abridged
from cpmkit.core.limits import MAX_DENSE_CELLS, check_size
from cpmkit.core.observers.covers import Play, audits_of_size, cover, probes_of_size, whole_action
from cpmkit.core.observers.observable import Observable
from cpmkit.core.observers.observer_set import Observer, ObserverSet, assemble
from cpmkit.core.observers.search import ActionSearch
from cpmkit.core.observers.spans import Span, grow, spanner

MAX_SEARCHED_ACTIONS = 4_096
MAX_OBSERVED_ELEMENTS = 100_000

_SAMPLES_PER_ELEMENT = 4


def find_observers(oracle: Observable) -> ObserverSet:
    """Build the oracle's observer set, or raise `UnobservableError`."""
    traits = oracle.traits
    if traits.shows != "all":
        cure = "An exploration round would be too long to finish. Use Thompson, which needs none."
        check_size(oracle.dim, MAX_OBSERVED_ELEMENTS, "elements for an observer set", cure)
    search = ActionSearch(oracle)
    plays: list[Play]
    if traits.shows == "all":
        plays = [(search.first, None)]
    elif traits.shows == "chosen":
        plays = cover(search, whole_action)[0]
    elif traits.shows == "total":
        plays = [(action, None) for action in _totals(search)]
    elif traits.singles and traits.probe_size > 1:
        plays = cover(search, partial(audits_of_size, traits.probe_size))[0]
    elif traits.shows == "probe":
        plays = _aggregates(search, traits.probe_size)
    else:
        plays = [(action, None) for action in _any_feedback(search)]
    return _assembled(oracle, plays)


def chosen_observers(oracle: Observable, listed: Any) -> ObserverSet:
    """Check a user's observers: lists of labels or, where feedback takes a probe, pairs of such lists."""
    if isinstance(listed, str | bytes | Mapping) or not isinstance(listed, Iterable):
        raise InputError(f"observers must be a list of actions, each a list of labels, not {listed!r:.60}.")
    plays = []
    for number, entry in enumerate(listed):
        try:
            plays.append(_as_play(oracle, entry))
        except InputError as error:
            raise InputError(f"observers[{number}]: {error}") from None
    check_size(len(plays), MAX_OBSERVED_ELEMENTS, "observers", "List fewer, or leave observers= out.")
    found = _assembled(oracle, plays)
    if found.rank < oracle.outcome_dim:
        unseen = _Unseen(ActionSearch(oracle))
        for elements, coefficients in found.stacked.rows():
            unseen.span.add(np.bincount(elements, coefficients, oracle.outcome_dim).astype(np.float64))
        if (example := unseen.example()) is not None:
            raise UnobservableError(f"These observers cannot {example}. Add observers that show them.")
    return found


def _as_play(oracle: Observable, entry: Any) -> Play:
    size, probed = oracle.traits.probe_size, None
    if size:
        if not isinstance(entry, list | tuple) or len(entry) != 2 or not all(map(np.iterable, entry)):
            raise InputError(f"Under {oracle.feedback!r} an observer is a pair of lists: its items and its probe.")
        entry, probed = entry
    elements = oracle.index(entry)
    if len(np.unique(elements)) < len(elements) or not oracle.problem.contains(elements):
        raise InputError(f"{abridged(oracle.labels.take(elements))} is not an action of {oracle.problem!r}.")
    action = oracle.problem.arrange(elements)
    probe = None if probed is None else oracle.index(probed)
    if probe is not None:
        right_size = 0 < len(probe) <= size if oracle.traits.singles else len(probe) == size
        if not right_size or len(np.intersect1d(probe, action)) < len(probe):
            named = abridged(oracle.labels.take(probe))
            raise InputError(f"Its probe must be {size} different ones of its items, not {named}.")
    if not oracle.view(action, probe).size:
        cure = "Leave observers_only out, so that any probe is answered." if size else "Leave it out."
        raise InputError(f"{oracle.feedback!r} shows nothing of it. {cure}")
    return action, probe


def _assembled(oracle: Observable, plays: list[Play]) -> ObserverSet:
    observers, dim = [], oracle.outcome_dim
    for action, probe in plays:
        action.setflags(write=False)
        observers.append(Observer(action, probe, oracle.feedback.view(action, probe, dim), dim))
    low, high = oracle.outcomes.bounds(dim) if oracle.outcomes else (np.zeros(dim), np.ones(dim))
    return assemble(observers, high - low)


def _totals(search: ActionSearch) -> list[Indices]:
    actions = spanner(search)
    if not search.oracle.linear:
        unseen = _Unseen(search)
        for action in actions:
            unseen.span.add(search.vector(action))
        unseen.refuse_if_any("Observe single elements or smaller sums.")
    return actions


def _aggregates(search: ActionSearch, size: int) -> list[Play]:
    oracle = search.oracle
    if size > oracle.max_size and (not oracle.linear or oracle.second_best(np.ones(oracle.dim)) is not None):
        raise UnobservableError(
            f"{oracle.feedback!r} shows nothing, since no action has more than {oracle.max_size} elements: all of "
            f"{abridged(oracle.labels)} stay hidden. Use a size of at most {oracle.max_size}."
        )
    if size == oracle.min_size == oracle.max_size > 1:
        return [(action, action) for action in _totals(search)]
    check_size(oracle.dim * size, MAX_DENSE_CELLS // 10, "entries in the observers' probes", "Use Thompson.")
    plays, stranded = cover(search, partial(probes_of_size, size), least_size=size + (size > 1))
    if not stranded.any():
        return plays
    # These elements lie only in actions of at most `size`. Those of just that size still show their total.
    unseen = _Unseen(search, np.flatnonzero(stranded))
    for element in unseen.columns:

        def largest(direction: Floats, element: int = element) -> Iterator[Indices]:
            for sign in (1, -1):
                weights = sign * unseen.widen(direction) - 2 * np.abs(direction).sum()
                action = search.find(weights, np.array([element]))
                if action is not None and len(action) == size:
                    yield action

        plays += [(action, action) for action in grow(unseen.span, search.rng, largest, unseen.vector)]
    unseen.refuse_if_any("Use a smaller size, so that a probe can leave elements out.")
    return plays


def _any_feedback(search: ActionSearch) -> list[Indices]:
    """Nothing is known of how the matrix depends on the action, so try actions until enough is seen."""
    oracle = search.oracle
    unseen = _Unseen(search)
    samples = (search.sample() for _ in range(_SAMPLES_PER_ELEMENT * oracle.dim))
    tried: set[bytes] = set()
    chosen = []
    for action in chain(_suggested(oracle), samples, search.listed(MAX_SEARCHED_ACTIONS)):
        if unseen.example() is None:
            break
        if action.tobytes() not in tried:
            tried.add(action.tobytes())
            rows = oracle.feedback.view(action, None, oracle.outcome_dim).matrix(oracle.outcome_dim).toarray()
            if sum(unseen.span.add(row) for row in rows):
                chosen.append(action)
    if len(tried) < MAX_SEARCHED_ACTIONS:
        unseen.refuse_if_any("No learner can find the best action: the game is hopeless. Give more feedback.")
    else:
        unseen.refuse_if_any(
            f"That holds for the {len(tried):,} actions that were tried. If others show more, list them in "
            "LinearFeedback(matrix_of, observers=[...])."
        )
    return chosen


def _suggested(oracle: Observable) -> Iterator[Indices]:
    for listed in getattr(oracle.feedback, "observers", ()):
        elements = as_indices(listed, oracle.dim, "each of observers")
        if not oracle.problem.contains(elements):
            raise InputError(f"observers holds {elements.tolist()}, which is not an action of {oracle.problem!r}.")
        yield oracle.problem.arrange(elements)


class _Unseen:
    """What a growing span of feedback rows still hides, among the outcomes in `columns`. The others are known."""

    def __init__(self, search: ActionSearch, columns: Indices | None = None) -> None:
        self._search = search
        self.columns = np.arange(search.oracle.outcome_dim) if columns is None else columns
        self.span = Span(len(self.columns), hard=search.hard and columns is not None)
        self._example: tuple[Floats, str] | None = None
        self._used = None if search.oracle.linear else np.concatenate([p[0] for p in cover(search, whole_action)[0]])

    def vector(self, action: Indices) -> Floats:
        return self._search.vector(action)[self.columns]

    def widen(self, direction: Floats) -> Floats:
        wide = np.zeros(self._search.oracle.outcome_dim)
        wide[self.columns] = direction
        return wide

    def example(self) -> str | None:
        """Describe something that matters and cannot be seen, or return None."""
        if self._example is None or not self.span.beyond(self._example[0]).any():
            self._example = self._find_example()
        return None if self._example is None else self._example[1]

    def refuse_if_any(self, cure: str) -> None:
        # An example from before the span last grew may name outcomes that are seen by now.
        self._example = None
        if (example := self.example()) is not None:
            raise UnobservableError(f"{self._search.oracle.feedback!r} cannot {example}. {cure}")

    def _find_example(self) -> tuple[Floats, str] | None:
        oracle = self._search.oracle
        direction = self.span.random_beyond(self._search.rng)
        if not direction.any():
            return None
        if self._used is not None:
            hidden = np.flatnonzero((np.abs(direction) > 1e-9) & np.isin(self.columns, self._used))
            if not len(hidden):
                return None
            names = abridged(oracle.labels.take(self.columns[hidden]))
            return (np.arange(len(direction)) == hidden[0]) * 1.0, f"recover {names}, which a nonlinear payoff needs"
        one, other = self._search.extremes(self.widen(direction), oracle.problem.never_best)
        difference = self.vector(one) - self.vector(other)
        rest = self.span.beyond(difference)
        if not rest.any():
            return None
        hidden = self.columns[(np.abs(rest) > 1e-9 * np.abs(rest).max()) & (difference != 0)]
        what = oracle.labels.take(hidden) if oracle.payoffs is None else hidden.tolist()
        first, second = (abridged(oracle.labels.take(action)) for action in (one, other))
        return difference, f"tell whether {first} or {second} is better: it hides the outcomes of {abridged(what)}"

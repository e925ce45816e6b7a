"""The problems that a study has had. An epoch is the time between two migrations."""

import time
import uuid
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import View
from cpmkit.core.learner import Learner
from cpmkit.core.migration import positions
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.report import ReportChecker
from cpmkit.core.state import State
from cpmkit.registry.catalogue import problem_class
from cpmkit.registry.oracles import BackendOracle
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack, unpack
from cpmkit.study.storage.schema import EpochRow
from cpmkit.study.storage.tables import Storage

_MOST_CACHED = 8


class Epoch:
    """One problem with its oracle and its learner's options. The solver is built only if it is needed."""

    def __init__(self, recipe: State, options: State, donor: int, given: list[OracleSpec], source: object) -> None:
        self.recipe, self.options, self.donor = recipe, options, donor
        self._given, self._source = given, source
        # The latest answer of `Epochs.places`, with the other epoch's token.
        self.places: tuple[str, Indices] | None = None

    @cached_property
    def _given_oracle(self) -> OracleSpec | None:
        return next((each for each in reversed(self._given) if recipes.difference(self.recipe, each) is None), None)

    @cached_property
    def problem(self) -> Problem:
        """The problem."""
        if self._given_oracle is not None:
            return self._given_oracle.problem
        with self._rebuilding("a problem that it had before"):
            return recipes.build_problem(self.recipe, self._source)

    @cached_property
    def outcomes(self) -> Outcomes:
        """The outcomes."""
        return recipes.build_outcomes(self.recipe)

    def with_known(self, view: View, values: Floats) -> Floats:
        """Return the values, with each NaN filled in that could only have been one number."""
        if self._bounds_if_any_known is None:
            return values
        low, high = view.bounds(*self._bounds_if_any_known)
        return np.where(np.isnan(values) & (low == high), low, values)

    @cached_property
    def _bounds_if_any_known(self) -> tuple[Floats, Floats] | None:
        low, high = self.outcomes.bounds(self.problem.outcome_dim)
        return (low, high) if (low == high).any() else None

    @cached_property
    def oracle(self) -> OracleSpec:
        """The oracle."""
        if self._given_oracle is not None:
            return self._given_oracle
        recipe = self.recipe
        if self._given and recipe["backend"]["state"] is None and isinstance(latest := self._given[-1], BackendOracle):
            # A solver object serves one version of the problem as well as another.
            recipe = recipe | {"backend": {"name": latest.backend, "state": latest.options}}
        with self._rebuilding(repr(self.problem)):
            return recipes.build_oracle(recipe, self._source, self.problem)

    @contextmanager
    def _rebuilding(self, what: str) -> Iterator[None]:
        try:
            with recipes.rebuilding(self._source):
                yield
        except recipes.OracleNeededError:
            if not self._given:
                raise
            raise InputError(
                f"{self._source} needs its oracle for {what}, which it could not store. Open it with the "
                "present oracle as oracle=, and those from before its migrations as earlier=[...]."
            ) from None


def describe(oracle: OracleSpec, stacklevel: int = 3) -> State:
    """Return an oracle's recipe, and warn the user's caller if `Study.open` could not build its problem again."""
    recipe = recipes.proven_recipe(oracle)
    name, reason = recipe["problem"]["name"], recipe["problem"].get("reason")
    cure = "Build the same oracle, and pass it to Study.open as oracle="
    try:
        problem_class(name)
    except InputError:
        if reason is None:
            reason, cure = "it is not registered", f"Call register_plugin([{name}]) in each process, or pass oracle="
    if reason:
        warnings.warn(f"Study.open cannot rebuild the problem {name}: {reason}. {cure}.", stacklevel=stacklevel)
    return recipe


class Epochs:
    """Reads and writes epochs. `given` holds the oracles that the user built, which stand in for stored ones."""

    def __init__(self, storage: Storage, given: Iterable[OracleSpec]) -> None:
        self._storage = storage
        self.given = list(given)
        # By token, because a migration that is rolled back frees its number for another.
        self._cached: OrderedDict[str, Epoch] = OrderedDict()
        self._tokens: dict[int, str] = {}
        self._checkers: dict[int, ReportChecker] = {}

    def new_turn(self) -> None:
        """Note that a number may now stand for another epoch."""
        self._tokens.clear()
        self._checkers.clear()

    @property
    def last(self) -> int:
        """The present epoch's number."""
        return self._storage.last_epoch()

    def token(self, number: int) -> str:
        """Return what tells an epoch from any other that had its number."""
        if number not in self._tokens:
            self._tokens[number] = self._storage.epoch_token(number)
        return self._tokens[number]

    def __getitem__(self, number: int) -> Epoch:
        token, source = self.token(number), self._storage.location
        if token not in self._cached:
            row = self._storage.epoch(number)
            recipe, options = unpack(row.oracle, source), unpack(row.options, source)
            self._cached[token] = Epoch(recipe, options, row.donor, self.given, source)
            if len(self._cached) > _MOST_CACHED:
                self._cached.popitem(last=False)
        self._cached.move_to_end(token)
        return self._cached[token]

    def checker(self, number: int, learner: Learner) -> ReportChecker:
        """Return what checks the values of an earlier epoch's decisions."""
        if number not in self._checkers:
            labels = self[number].problem.outcome_labels
            self._checkers[number] = learner.checker.under(
                accepted_outcomes(self, number), labels, learner.oracle.feedback
            )
        return self._checkers[number]

    def places(self, then: int, now: int) -> Indices:
        """Return the index that each element of one epoch has in another, or -1."""
        epoch, token = self[then], self.token(now)
        if epoch.places is None or epoch.places[0] != token:
            same = then == now
            epoch.places = token, np.arange(epoch.problem.dim) if same else positions(epoch.problem, self[now].problem)
        return epoch.places[1]

    def add(self, number: int, oracle: OracleSpec, recipe: State, options: State, *, donor: int) -> None:
        """Begin an epoch. `recipe` comes from `describe`."""
        token = uuid.uuid4().hex
        self.new_turn()
        self._storage.add_epoch(EpochRow(number, token, time.time(), donor, pack(recipe), pack(options)))
        if not recipes.can_build(recipe):
            self.given.append(oracle)
        epoch = self[number]
        epoch.oracle, epoch.problem = oracle, oracle.problem


def accepted_outcomes(epochs: Epochs, epoch: int) -> Outcomes:
    """Return an epoch's ranges, widened to the present ones: a migration is how a range is widened."""
    then, now = epochs[epoch], epochs[last := epochs.last]
    if then is now:
        return now.outcomes
    dim = then.problem.outcome_dim
    low, high = then.outcomes.bounds(dim)
    if np.ndim(now.outcomes.low) or np.ndim(now.outcomes.high):
        source = np.arange(dim) if then.problem.payoffs is not None else epochs.places(epoch, last)
        wider = [np.where(source >= 0, each[source], np.nan) for each in now.outcomes.bounds(now.problem.outcome_dim)]
    else:
        wider = list(now.outcomes.bounds(1))
    lenient = "accept" in (then.outcomes.out_of_range, now.outcomes.out_of_range)
    low, high = np.fmin(low, wider[0]), np.fmax(high, wider[1])
    return type(then.outcomes)(_condensed(low), _condensed(high), out_of_range="accept" if lenient else "raise")


def _condensed(values: Floats) -> float | Floats:
    return values if np.ptp(values) else float(values[0])

"""`Study`: a learner that lives in one SQLite file."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from cpmkit.core.arrays import Label, as_count, as_positive
from cpmkit.core.decision import Decision, Estimate, Prediction
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location, as_path
from cpmkit.core.learner import Learner, decision_state
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.saving import recipes
from cpmkit.saving.packing import UnstorableError, pack, unpack
from cpmkit.study import _health as health
from cpmkit.study import _history as history
from cpmkit.study import _migration as migration
from cpmkit.study._epochs import Epochs, describe
from cpmkit.study._history import Record
from cpmkit.study._intake import Intake, as_key
from cpmkit.study._ledger import ASK, Ledger, rows_of
from cpmkit.study._migration import Migration
from cpmkit.study._timeline import Timeline
from cpmkit.study.storage import connect
from cpmkit.study.storage.base import Storage

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """A learner's members, made durable. Get one from `Study.create` or `Study.open`.

    A call that returns is on disk; one that raises has changed nothing. Processes and threads may share a study, and
    take turns.

    Attributes:
        path: The file.
    """

    def __init__(self, storage: Storage, oracles: Iterable[OracleSpec] = ()) -> None:
        if not isinstance(storage, Storage):
            raise InputError("Get a study from Study.create(path, learner) or Study.open(path).")
        self.path, self._storage = storage.location, storage
        self._lock = threading.RLock()
        self._epochs = Epochs(storage, oracles)
        self._ledger = Ledger(storage, self._epochs)
        self._timeline = Timeline(self._ledger)
        self._intake = Intake(self._ledger, self._timeline)

    @classmethod
    def create(
        cls,
        path: Location,
        learner: Learner,
        *,
        max_open: int | None = None,
        notes: State | None = None,
        timeout: float = 60,
    ) -> Self:
        """Start a study from a copy of this learner. A file that holds anything is never overwritten.

        Args:
            path: The new file.
            learner: Any registered learner, new or not. It is left as it is.
            max_open: How many decisions may wait for feedback before the oldest expires. By default, the learner's.
            notes: Plain data of your own, kept as `notes`.
            timeout: The seconds to wait for another process's turn to end.
        """
        most = as_count(recipes.check_learner(learner).max_open if max_open is None else max_open, "max_open")
        timeout, packed_notes = as_positive(timeout, "timeout"), _packed({} if notes is None else notes)
        # Made first, so that a learner which cannot be stored leaves no file behind.
        copy, recipe = recipes.copy_learner(learner, path), describe(learner.oracle)
        study = cls(connect(path, create=True, timeout=timeout))
        with study._closed_on_error(), study._turn(write=True):
            study._storage.initialise(min(most, 2**62), packed_notes)
            study._timeline.begin(copy, recipe)
        return study

    @classmethod
    def open(
        cls,
        path: Location,
        *,
        oracle: OracleSpec | None = None,
        earlier: Iterable[OracleSpec] = (),
        timeout: float = 60,
    ) -> Self:
        """Open a study, and check its newest part for damage. No code from the file is run.

        Args:
            path: A file that `Study.create` made.
            oracle: Needed if the oracle holds what cannot be stored, such as a function. It is checked as in `load`.
            earlier: Likewise, the oracles from before migrations. Only late or corrected feedback needs them.
            timeout: The seconds to wait for another process's turn to end.
        """
        given = [*earlier] if isinstance(earlier, Iterable) else [earlier]
        if strays := [each for each in given if not isinstance(each, OracleSpec)]:
            raise InputError(f"earlier= must list oracles from make_oracle, not a {type(strays[0]).__name__}.")
        storage = connect(path, create=False, timeout=as_positive(timeout, "timeout"))
        study = cls(storage, given if oracle is None else [*given, oracle])
        with study._closed_on_error(), recipes.rebuilding(study.path), study._turn(write=False):
            if oracle is not None:
                recipes.check_oracle(study._epochs[study._epochs.last].recipe, oracle, study.path)
            health.check_end(study._ledger, study._timeline)
        return study

    def ask(self, *, exclude: Iterable[Label] = (), key: str | None = None, **options: Any) -> Decision:
        """Return the next decision.

        Args:
            exclude: The labels of the elements that are unavailable this round.
            key: A name for the round, such as its date. A key that was used before returns that same decision,
                whatever the other arguments, so a job that is run again does no harm.
            **options: What else the learner's own `ask` takes, such as `features`.
        """
        with self._turn(write=True):
            if key is not None and (earlier := self.find(key)) is not None:
                return earlier
            moment = self._timeline.present
            decision = moment.learner.ask(exclude=exclude, **options)
            self._ledger.add_decision(decision, moment.epoch, self._storage.last_step() + 1, as_key(key))
            self._timeline.record(ASK, dict(moment.learner.rng.bit_generator.state), decision=decision.id)
            while len(moment.open) > self.max_open:
                self._intake.expire(self._storage.oldest_pending(moment.epoch))
            return decision

    def tell(
        self,
        decision: Decision | int,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        replace: bool = False,
    ) -> bool:
        """Report one value per probe of the decision, and None for one that never came. Returns whether it was news.

        `counts` and `total` are as for a learner. Repeating what was told does nothing. Other values or counts, or any
        for an expired decision, are refused unless `replace` is set: then the learner forgets the old ones, and learns
        as if it had been told these at the time.
        """
        with self._turn(write=True):
            return self._intake.tell(decision, observation, counts, total, replace=replace)

    def tell_many(self, reports: Mapping[Any, Any] | Iterable[tuple[Any, ...]], *, replace: bool = False) -> list[int]:
        """Tell all of these `(decision, observation)` pairs or none. Returns the ids of those that were news.

        A pair may have its `counts` as a third part.
        """
        with self._turn(write=True):
            return self._intake.tell_many(reports, replace=replace)

    def observe(
        self,
        probes: Iterable[Iterable[Label]],
        values: Any,
        *,
        key: str | None = None,
        replace: bool = False,
        **options: Any,
    ) -> bool:
        """Learn from data that was not asked for, as a stochastic learner does. Returns whether it was news.

        With a `key`, repeating the same data does nothing, and other data is refused unless `replace` is set.
        `options` are the learner's, such as `ages` and `counts`.
        """
        with self._turn(write=True):
            return self._intake.observe(probes, values, as_key(key), replace, options)

    def expire(
        self, decisions: Iterable[Decision | int] | None = None, *, older_than: timedelta | None = None
    ) -> list[int]:
        """Stop waiting for these decisions, or for all made more than `older_than` ago. Returns their ids."""
        if (decisions is None) == (older_than is None) or not isinstance(older_than, timedelta | None):
            raise InputError("expire takes either a list of decisions, or older_than=timedelta(days=...).")
        with self._turn(write=True):
            if older_than is not None:
                decisions = self._storage.pending(before=time.time() - older_than.total_seconds())
            listed = [decisions] if not isinstance(decisions, Iterable) else decisions
            return [number for each in listed if (number := self._intake.expire(each))]

    def migrate(self, problem: Problem | OracleSpec, *, outcomes: Outcomes | None = None, **options: Any) -> Migration:
        """Go on with another problem, keeping what is known of each element whose label stays or comes back.

        Open decisions stay open, with the items and probes that they had. Migrating to the same problem does nothing.

        Args:
            problem: The new problem, or a whole new oracle.
            outcomes: New ranges. By default each element keeps its own, and a newcomer gets the widest.
            **options: Options of the learner to change, such as `prior` or `features` for the new elements.
        """
        with self._turn(write=True):
            learner = self._timeline.present.learner
            oracle, chosen, donor, report = migration.plan(self._epochs, learner, problem, outcomes, options)
            if report.changed:
                self._epochs.add(self._epochs.last + 1, oracle, describe(oracle), chosen, donor=donor)
                self._timeline.cross()
            return report

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Make the calls in a `with` block count all together when it ends, or not at all. Other writers wait."""
        with self._turn(write=True):
            yield self

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Make the queries in a `with` block all see the study at one moment. Writers wait."""
        with self._turn(write=False):
            yield self

    def pending(self) -> list[Decision]:
        """Return the decisions that are neither told nor expired, oldest first."""
        with self._turn(write=False):
            return [self._ledger.decision(number) for number in self._storage.pending(before=math.inf)]

    def record(self, decision: Decision | int) -> Record:
        """Return all that the study holds of one decision, whether it is open or not."""
        with self._turn(write=False):
            return history.record(self._ledger, self._intake.entry(decision))

    def find(self, key: str) -> Decision | None:
        """Return the decision that was made under this key, or None."""
        with self._turn(write=False):
            row = None if (text := as_key(key)) is None else self._storage.decision_with_key(text)
            return None if row is None else self._ledger.as_entry(row).decision

    def recommend(self, *, exclude: Iterable[Label] = (), **options: Any) -> list[Label]:
        """Return the labels of the best action so far."""
        with self._turn(write=False):
            return self._timeline.present.learner.recommend(exclude=exclude, **options)

    def estimate(self, **options: Any) -> Estimate:
        """Return each element's estimated mean outcome and its uncertainty. Only stochastic learners can."""
        with self._turn(write=False):
            return self._timeline.present.learner.estimate(**options)

    def _expected(self) -> Estimate:
        """Return the model's figure for each element, measured or not."""
        with self._turn(write=False):
            learner = self._timeline.present.learner
            return learner._expected() if isinstance(learner, StochasticLearner) else learner.estimate()

    def predict(self, items: Iterable[Label], **options: Any) -> Prediction:
        """Return the learner's `Prediction` for these items. Only stochastic learners can."""
        with self._turn(write=False):
            return self._timeline.present.learner.predict(items, **options)

    def history(self, *, last: int | None = None) -> pd.DataFrame:
        """Return a row for each decision, or each of the `last` few: its key, status, times, items and values.

        Columns for `counts` and `total` follow if those were told. Others may write meanwhile. To see one moment, call
        it inside `snapshot`.
        """
        rounds = self.rounds
        after = 0 if last is None else max(rounds - as_count(last, "last"), 0)
        return history.decisions(self._ledger, self.snapshot, after, rounds)

    def observations(self) -> pd.DataFrame:
        """Return one row per value that was told or observed: its decision or key, time, probe, value and any count."""
        return history.observations(self._ledger, self.snapshot)

    def _observed(self, key: str) -> list[tuple[list[Label], float, float]]:
        """Return the probes, values and counts that were observed under a key, without reading other history."""
        with self._turn(write=False):
            if (event := self._ledger.log(key)) is None:
                return []
            labels = self._epochs[event.epoch].problem._outcome_labels
            view, values, counts = rows_of(event, self._ledger)
            _, elements, starts = view.compressed()
            named = labels.take(elements)
            probes = (named[start:end] for start, end in pairwise(starts.tolist()))
            return list(zip(probes, values.tolist(), counts.tolist(), strict=True))

    def to_learner(self) -> Learner:
        """Return a copy of the learner as it is now. Nothing done to it reaches the study."""
        with self._turn(write=False):
            moment = self._timeline.present
            recipe = moment.recipe()
            recipe["state"]["open"] = [decision_state(each) for each in moment.open.values()]
            return recipes.build_learner(recipe, moment.learner.oracle, self.path)

    @property
    def oracle(self) -> OracleSpec:
        """The oracle of the present problem."""
        with self._turn(write=False):
            return self._timeline.present.learner.oracle

    @property
    def learner_name(self) -> str:
        """The registered name of the learner."""
        with self._turn(write=False):
            return self._timeline.present.learner.name

    @property
    def rounds(self) -> int:
        """How many decisions have been made."""
        with self._turn(write=False):
            return self._timeline.present.learner.rounds

    @property
    def max_open(self) -> int:
        """How many decisions may wait for feedback before `ask` lets the oldest expire. It may be assigned."""
        with self._turn(write=False):
            return self._storage.max_open()

    @max_open.setter
    def max_open(self, most: int) -> None:
        with self._turn(write=True):
            self._storage.set_max_open(min(as_count(most, "max_open"), 2**62))

    @property
    def notes(self) -> State:
        """Plain data of your own. Assign a dict to change it."""
        with self._turn(write=False):
            return dict(unpack(self._storage.notes(), self.path))

    @notes.setter
    def notes(self, notes: State) -> None:
        with self._turn(write=True):
            self._storage.set_notes(_packed(notes))

    def check(self) -> None:
        """Read the whole study, and raise a `StorageError` if any of it is damaged. Others may write meanwhile."""
        health.check_all(self._ledger, self._timeline, self.snapshot)

    def backup(self, path: Location) -> None:
        """Check the study, and copy it to a new file as it is at one moment. Others may be using it."""
        target = as_path(path)
        self.check()
        with self._turn(write=False):
            self._storage.backup(target)

    def close(self) -> None:
        """Let go of the file. Nothing is lost without it."""
        with self._lock:
            self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process gets its own connection to the same file.
        return _reopen, (type(self), self._storage.address, self._epochs.given, self._storage.timeout)

    def __repr__(self) -> str:
        return f"<Study {str(self.path)!r}>"

    @contextmanager
    def _turn(self, *, write: bool) -> Iterator[None]:
        with self._lock:
            try:
                with self._storage.transaction(write=write):
                    yield
                    if write:
                        self._timeline.store()
            except BaseException:
                if write:
                    self._timeline.forget()
                raise

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def _packed(notes: Any) -> bytes:
    try:
        entries = dict(notes)
    except (TypeError, ValueError):
        raise InputError(f'notes must be a dict, such as {{"text": "..."}}, not a {type(notes).__name__}.') from None
    try:
        return pack(entries)
    except (UnstorableError, RecursionError) as error:
        raise InputError(f"notes must hold numbers, strings, arrays, lists and dicts: {error}.") from None


def _reopen(kind: type[Study], path: Location, oracles: list[OracleSpec], timeout: float) -> Study:
    return kind.open(path, earlier=oracles, timeout=timeout)

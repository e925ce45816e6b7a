"""`Study`: a learner that lives in an SQLite file or on a PostgreSQL server."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

from cpmkit.core.arrays import Label, Seed, as_count, as_positive
from cpmkit.core.decision import Decision
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import UnstorableError, pack, unpack
from cpmkit.study import asking, control
from cpmkit.study import observing as logs
from cpmkit.study.history.epochs import describe
from cpmkit.study.intake import as_key
from cpmkit.study.migration import planning as migration
from cpmkit.study.migration.planning import Migration
from cpmkit.study.reader import Reader
from cpmkit.study.replay import health
from cpmkit.study.serving.local import LocalCopy
from cpmkit.study.storage import check_place, connect, copy


class Study(Reader):
    """A learner's members, made durable. Get one from `Study.create` or `Study.open`.

    A call that returns is on disk; one that raises has changed nothing. Processes and threads may share a study, and
    take turns.

    Attributes:
        path: The file or, as text without any password, the name and the server.
    """

    @classmethod
    def create(
        cls,
        path: Location,
        learner: Learner,
        *,
        name: str | None = None,
        max_open: int | None = None,
        notes: State | None = None,
        timeout: float = 60,
    ) -> Self:
        """Start a study from a copy of this learner. A file that holds anything is never overwritten.

        Args:
            path: The new file, or a URL such as `"postgresql://user@host/database"`.
            learner: Any registered learner, new or not. It is left as it is.
            name: With a URL, the study's name in that database.
            max_open: How many decisions may wait for feedback before the oldest expires. By default, the learner's.
            notes: Plain data of your own, kept as `notes`.
            timeout: The seconds to wait for another process's turn to end.
        """
        most = as_count(recipes.check_learner(learner).max_open if max_open is None else max_open, "max_open")
        timeout, packed_notes = as_positive(timeout, "timeout"), _packed({} if notes is None else notes)
        # Made first, so that a learner which cannot be stored leaves no file behind.
        own, recipe = recipes.copy_learner(learner, "The new study"), describe(learner.oracle)
        study = cls(connect(path, name, create=True, timeout=timeout))
        with study._closed_on_error(), study._turn(write=True):
            study._storage.initialise(min(most, 2**62), packed_notes)
            study._timeline.begin(own, recipe)
        return study

    @classmethod
    def open(
        cls,
        path: Location,
        *,
        name: str | None = None,
        oracle: OracleSpec | None = None,
        earlier: Iterable[OracleSpec] = (),
        timeout: float = 60,
    ) -> Self:
        """Open a study, and check its newest part for damage. No code from the file is run.

        Args:
            path: A file that `Study.create` made, or a server's URL.
            name: With a URL, the study's name in that database.
            oracle: Needed if the oracle holds what cannot be stored, such as a function. It is checked as in `load`.
            earlier: Likewise, the oracles from before migrations. Only late or corrected feedback needs them.
            timeout: The seconds to wait for another process's turn to end.
        """
        given = [*earlier] if isinstance(earlier, Iterable) else [earlier]
        if strays := [each for each in given if not isinstance(each, OracleSpec)]:
            raise InputError(f"earlier= must list oracles from make_oracle, not a {type(strays[0]).__name__}.")
        storage = connect(path, name, create=False, timeout=as_positive(timeout, "timeout"))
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
            **options: What else the learner's own `ask` takes, such as `context` or `costs`. All of it is kept.
        """
        with self._turn(write=True):
            return asking.ask(self._intake, as_key(key), {"exclude": exclude} | options)

    def ask_many(
        self, count: int, *, contexts: Iterable[Any] | None = None, key: str | None = None, **situation: Any
    ) -> list[Decision]:
        """Return `count` decisions, made as by the learner's `ask_many` and recorded together.

        A `key` that was used before returns that same batch, whatever the other arguments.
        """
        with self._turn(write=True):
            return asking.ask_many(self._intake, count, contexts, as_key(key), situation)

    def tell(
        self,
        decision: Decision | int,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Iterable[Label] | None = None,
        replace: bool = False,
    ) -> bool:
        """Report one value per probe of the decision, and None for one that never came. Returns whether it was news.

        `counts`, `total` and `clicked` are as for a learner. Repeating what was told does nothing. A later call may add
        values that were missing or only assumed, and further clicks. Other values or counts, or any for a decision that
        expired without a `value`, are refused unless `replace` is set: then the learner forgets the old ones, and
        learns as if it had been told these at the time.
        """
        with self._turn(write=True):
            return self._intake.tell(decision, observation, counts, total, clicked, replace=replace)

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
        `options` are the learner's, such as `ages`, `counts` and `context`; or `contexts`, with one for each probe.
        """
        with self._turn(write=True):
            return logs.observe(self._intake, probes, values, as_key(key), replace, options)

    def expire(
        self,
        decisions: Iterable[Decision | int] | None = None,
        *,
        older_than: timedelta | None = None,
        value: float | None = None,
    ) -> list[int]:
        """Stop waiting for these decisions, or for all made more than `older_than` ago. Returns their ids.

        With `value`, such as 0 for "no click", the learner is taught that for each of their probes. A later `tell`
        takes its place, without `replace`.
        """
        if (decisions is None) == (older_than is None) or not isinstance(older_than, timedelta | None):
            raise InputError("expire takes either a list of decisions, or older_than=timedelta(days=...).")
        with self._turn(write=True):
            if older_than is not None:
                decisions = self._storage.pending(before=time.time() - older_than.total_seconds())
            listed = [decisions] if not isinstance(decisions, Iterable) else decisions
            return self._intake.expire(listed, value)

    def migrate(
        self, problem: Problem | OracleSpec | None = None, *, outcomes: Outcomes | None = None, **options: Any
    ) -> Migration:
        """Go on with another problem, keeping what is known of each element whose label stays or comes back.

        Open decisions stay open, with the items and probes that they had. Migrating to the same problem does nothing.

        Args:
            problem: The new problem, or a whole new oracle. Leave it out to change only the rest.
            outcomes: New ranges. By default each element keeps its own, and a newcomer gets the widest.
            **options: Options of the learner to change, such as `rules`, or `features` for the new elements.
        """
        with self._turn(write=True):
            moment = self._timeline.present
            learner = moment.learner
            if problem is None:
                problem = learner.oracle if outcomes is None else learner.oracle.problem
            oracle, chosen, donor, report = migration.plan(self._epochs, learner, problem, outcomes, options)
            if report.changed:
                self._epochs.add(self._epochs.last + 1, oracle, describe(oracle), chosen, donor=donor)
                self._timeline.cross()
                if (moment.settings.get("control") or {}).get("share"):
                    control.check_learner(self._timeline.present.learner)
            return report

    def control(self, items: Iterable[Label] | None, *, share: float = 0.1) -> None:
        """Give a random `share` of the coming rounds to the old plan `items`, or end that with None. See `gain`.

        The learner learns from those rounds too. A round whose situation or rules forbid the plan goes to the learner.
        Another plan starts a new comparison, and another share does not.
        """
        with self._turn(write=True):
            moment = self._timeline.present
            if setting := control.setting(moment.learner, moment.settings.get("control"), items, share):
                self._timeline.change(control=setting)

    def local_copy(self, *, every: float | None = 1.0, seed: Seed = None) -> LocalCopy:
        """Return a copy for one web worker, which decides without waiting for the study.

        Args:
            every: The seconds between two syncs, which a background thread makes. With None, call `sync` yourself.
            seed: For its random stream. Never give two copies the same.
        """
        reopen, arguments = self.__reduce__()
        return LocalCopy(partial(reopen, *arguments), every, seed)

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Make the calls in a `with` block count all together when it ends, or not at all. Other writers wait."""
        with self._turn(write=True):
            yield self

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
    def keeps_chances(self) -> bool:
        """Whether each decision is recorded with its `chances`, for `log`. It may be assigned, and slows `ask`."""
        with self._turn(write=False):
            return bool(self._timeline.present.settings.get("chances"))

    @keeps_chances.setter
    def keeps_chances(self, keep: bool) -> None:
        if not isinstance(keep, bool):
            raise InputError(f"keeps_chances is True or False, not {keep!r}.")
        with self._turn(write=True):
            if keep != self.keeps_chances:
                if keep:
                    # A learner that has no chances refuses now, and not at each ask.
                    with suppress(InfeasibleError):
                        self._timeline.present.learner.chances()
                self._timeline.change(chances=keep)

    @property
    def notes(self) -> State:
        """Plain data of your own. Assign a dict to change it."""
        with self._turn(write=False):
            return dict(unpack(self._storage.notes(), self.path))

    @notes.setter
    def notes(self, notes: State) -> None:
        with self._turn(write=True):
            self._storage.set_notes(_packed(notes))

    def backup(self, path: Location, *, name: str | None = None) -> None:
        """Check the study, and copy it as it is at one moment. Others may be using it.

        The copy goes to a new file or, with a URL and a `name`, to a server. Either kind of study can go to either.
        """
        check_place(path, name)
        with self._lock:
            if self._depth and self._writing:
                raise InputError("A study cannot be backed up inside its own transaction. Leave the block first.")
        self.check()
        with self._turn(write=False):
            copy(self._storage, path, name)

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process gets its own connection to the same study.
        storage = self._storage
        return _reopen, (type(self), storage.address, self._epochs.given, storage.timeout, storage.name)

    def __repr__(self) -> str:
        return f"<Study {str(self.path)!r}>"


def _packed(notes: Any) -> bytes:
    try:
        entries = dict(notes)
    except (TypeError, ValueError):
        raise InputError(f'notes must be a dict, such as {{"text": "..."}}, not a {type(notes).__name__}.') from None
    try:
        return pack(entries)
    except (UnstorableError, RecursionError) as error:
        raise InputError(f"notes must hold numbers, strings, arrays, lists and dicts: {error}.") from None


def _reopen(
    kind: type[Study], path: Location, oracles: list[OracleSpec], timeout: float, name: str | None = None
) -> Study:
    return kind.open(path, name=name, earlier=oracles, timeout=timeout)

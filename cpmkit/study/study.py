"""`Study`: a learner that lives in an SQLite file or on a PostgreSQL server."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import pairwise
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, Self

from cpmkit.core.arrays import Floats, Label, Seed, as_count, as_positive
from cpmkit.core.context import Context
from cpmkit.core.decision import Change, Decision, Estimate, Prediction
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.explanation import Explanation
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.files import Location
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.rules.rule import Standing
from cpmkit.core.situation import as_elements
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import UnstorableError, pack, unpack
from cpmkit.study import asking, control, expiry, observing, spending
from cpmkit.study.control import Gain
from cpmkit.study.history import evidence, frames
from cpmkit.study.history.epochs import describe
from cpmkit.study.history.frames import Record
from cpmkit.study.history.ledger import FORGET, by_context, rows_of
from cpmkit.study.intake import as_key
from cpmkit.study.migrating import Migration, migrate
from cpmkit.study.replay import health, past
from cpmkit.study.serving.local import LocalCopy
from cpmkit.study.session import Session
from cpmkit.study.storage import check_place, connect, copy

if TYPE_CHECKING:
    import pandas as pd

    from cpmkit.evidence.log import Log


class Study:
    """A learner's members, made durable. Get one from `Study.create` or `Study.open`.

    A call that returns is on disk; one that raises has changed nothing. Processes and threads may share a study, and
    take turns.

    Attributes:
        path: The file or, as text without any password, the name and the server.
    """

    def __init__(self, session: Session) -> None:
        if not isinstance(session, Session):
            raise InputError("Get a study from Study.create(path, learner) or Study.open(path).")
        self.path, self._session = session.storage.location, session
        self._storage, self._epochs, self._ledger = session.storage, session.epochs, session.ledger
        self._timeline, self._intake = session.timeline, session.intake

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
        session = Session(connect(path, name, create=True, timeout=timeout))
        with session.closed_on_error(), session.writing():
            session.storage.initialise(min(most, 2**62), packed_notes)
            session.timeline.begin(own, recipe)
        return cls(session)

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
        session = Session.open(
            path, name, given if oracle is None else [*given, oracle], as_positive(timeout, "timeout")
        )
        if oracle is not None:
            with session.closed_on_error(), session.reading():
                recipes.check_oracle(session.epochs[session.epochs.last].recipe, oracle, session.storage.location)
        return cls(session)

    def ask(self, *, exclude: Iterable[Label] = (), key: str | None = None, **options: Any) -> Decision:
        """Return the next decision.

        Args:
            exclude: The labels of the elements that are unavailable this round.
            key: A name for the round, such as its date. A key that was used before returns that same decision,
                whatever the other arguments, so a job that is run again does no harm.
            **options: What else the learner's own `ask` takes, such as `context` or `costs`. All of it is kept.
        """
        with self._session.writing():
            return asking.ask(self._intake, as_key(key), {"exclude": exclude} | options)

    def ask_many(
        self, count: int, *, contexts: Iterable[Any] | None = None, key: str | None = None, **situation: Any
    ) -> list[Decision]:
        """Return `count` decisions, made as by the learner's `ask_many` and recorded together.

        A `key` that was used before returns that same batch, whatever the other arguments.
        """
        with self._session.writing():
            return asking.ask_many(self._intake, count, contexts, as_key(key), situation)

    def tell(
        self,
        decision: Decision | int | str,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Iterable[Label] | None = None,
        played: Iterable[Label] | None = None,
        spent: Any = None,
        replace: bool = False,
    ) -> bool:
        """Report one value per probe of the decision, and None for one that never came. Returns whether it was news.

        The decision may be given by its id, or by its key as text or a date. The keywords are as for a learner.
        Repeating what was told does nothing. A later call may add values that were missing or only assumed, and further
        clicks. Other values or counts, or any for a decision that expired without a `value`, are refused unless
        `replace` is set: then the learner forgets the old ones, and learns as if it had been told these at the time.

        `spent` may come alone, before or after the values. The decision stays open for those.
        """
        with self._session.writing():
            said = {"observation": observation, "counts": counts, "total": total, "clicked": clicked, "played": played}
            if spent is None:
                return self._intake.tell(decision, said, replace=replace)
            return spending.tell(self._intake, decision, said, spent, replace=replace)

    def cancel(self, decision: Decision | int | str) -> bool:
        """Close a decision that was never carried out, so that no rule counts it. Returns whether that was news.

        Its key is free for another `ask`. It stays in the history, under that key with `(cancelled <id>)` added.
        """
        with self._session.writing():
            return self._intake.cancel(decision)

    def tell_many(self, reports: Mapping[Any, Any] | Iterable[tuple[Any, ...]], *, replace: bool = False) -> list[int]:
        """Tell all of these `(decision, observation)` pairs or none. Returns the ids of those that were news.

        A pair may have its `counts` as a third part.
        """
        with self._session.writing():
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
        with self._session.writing():
            return observing.observe(self._intake, probes, values, as_key(key), replace, options)

    def expire(
        self,
        decisions: Iterable[Decision | int | str] | None = None,
        *,
        older_than: timedelta | None = None,
        value: float | None = None,
    ) -> list[int]:
        """Stop waiting for these decisions, or for all made more than `older_than` ago. Returns their ids.

        With `value`, such as 0 for "no click", the learner is taught that for each of their probes. A later `tell`
        takes its place, without `replace`. The `value` given with `older_than` also holds for the decisions that
        `max_open` has pushed out, and for those that it pushes out until the next such call.
        """
        if (decisions is None) == (older_than is None) or not isinstance(older_than, timedelta | None):
            raise InputError("expire takes either a list of decisions, or older_than=timedelta(days=...).")
        with self._session.writing():
            if older_than is not None:
                return expiry.expire_older(self._intake, time.time() - older_than.total_seconds(), value)
            listed = decisions if isinstance(decisions, Iterable) and not isinstance(decisions, str) else [decisions]
            return expiry.expire(self._intake, listed, value)

    def expire_after(self, wait: timedelta | None, *, value: float | None = None) -> None:
        """From now on, `expire` each decision with `value` once it has waited this long. None ends that.

        Each `ask` and each sync of a local copy sees to it, in every process, so no separate job is needed.
        """
        if not isinstance(wait, timedelta | None) or (wait is not None and wait < timedelta(0)):
            raise InputError(f"wait is a time that is not negative, such as timedelta(minutes=10), not {wait!r}.")
        with self._session.writing():
            expiry.keep_expiring(self._intake, None if wait is None else wait.total_seconds(), value)

    def forget(self, items: Iterable[Label]) -> None:
        """Say that these elements have changed, so that their past no longer counts. The history keeps it."""
        with self._session.writing():
            learner = self._timeline.present.learner
            if len(elements := as_elements(learner.oracle, items)):
                learner.forget_elements(elements)
                self._timeline.record(FORGET, [pack(elements)])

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
        with self._session.writing():
            return migrate(self._session, problem, outcomes, options)

    def control(self, items: Iterable[Label] | None, *, share: float = 0.1, rounds: int | None = None) -> None:
        """Give a random `share` of the coming rounds to the old plan `items`, or end that with None. See `gain`.

        Each such round plays as many of `items` as it can, with the gaps filled at random, and the learner learns from
        it too. A round whose rules forbid that goes to the learner. Under `Audit`, both sides' audits are drawn at
        random. With `rounds`, the trial ends after that many, and `gain` then gives the narrower interval of a single
        look. Another plan or another planned end starts a new comparison.
        """
        with self._session.writing():
            moment = self._timeline.present
            if setting := control.setting(moment.learner, moment.settings.get("control"), items, share, rounds):
                self._timeline.change(control=setting)

    @property
    def old_plan(self) -> tuple[list[Label], float] | None:
        """The items of the latest `control` and their share, which is 0 once it has ended. None if there was none."""
        with self._session.reading():
            moment = self._timeline.present
            setting, goes_on = moment.settings.get("control"), control.running(moment.learner, moment.settings)
        return None if setting is None else (list(setting["items"]), setting["share"] if goes_on else 0.0)

    def local_copy(self, *, every: float | None = 1.0, seed: Seed = None) -> LocalCopy:
        """Return a copy for one web worker, which decides without waiting for the study.

        Args:
            every: The seconds between two syncs, which a background thread makes. With None, call `sync` yourself.
            seed: For its random stream. Never give two copies the same.
        """
        return LocalCopy(self._session, every, seed)

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Make the calls in a `with` block count all together when it ends, or not at all. Other writers wait."""
        with self._session.writing():
            yield self

    @property
    def max_open(self) -> int:
        """How many decisions may wait for feedback before `ask` lets the oldest expire. It may be assigned."""
        with self._session.reading():
            return self._storage.max_open()

    @max_open.setter
    def max_open(self, most: int) -> None:
        with self._session.writing():
            self._storage.set_max_open(min(as_count(most, "max_open"), 2**62))

    @property
    def keeps_chances(self) -> bool:
        """Whether each decision is recorded with its `chances`, for `log`. It may be assigned, and slows `ask`."""
        with self._session.reading():
            return bool(self._timeline.present.settings.get("chances"))

    @keeps_chances.setter
    def keeps_chances(self, keep: bool) -> None:
        if not isinstance(keep, bool):
            raise InputError(f"keeps_chances is True or False, not {keep!r}.")
        with self._session.writing():
            if keep != self.keeps_chances:
                if keep:
                    # A learner that has no chances refuses now, and not at each ask.
                    with suppress(InfeasibleError):
                        self._timeline.present.learner.chances()
                self._timeline.change(chances=keep)

    @property
    def notes(self) -> State:
        """Plain data of your own. Assign a dict to change it."""
        with self._session.reading():
            return dict(unpack(self._storage.notes(), self.path))

    @notes.setter
    def notes(self, notes: State) -> None:
        with self._session.writing():
            self._storage.set_notes(_packed(notes))

    def backup(self, path: Location, *, name: str | None = None) -> None:
        """Check the study, and copy it as it is at one moment. Others may be using it.

        The copy goes to a new file or, with a URL and a `name`, to a server. Either kind of study can go to either.
        """
        check_place(path, name)
        with (connection := self._session.connection).lock:
            if connection.depth and connection.writing:
                raise InputError("A study cannot be backed up inside its own transaction. Leave the block first.")
        self.check()
        with self._session.reading():
            copy(self._storage, path, name)

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Make the queries in a `with` block all see the study at one moment. In a file, writers wait."""
        with self._session.reading():
            yield self

    def pending(self) -> list[Decision]:
        """Return the decisions that are neither told nor expired, oldest first."""
        with self._session.reading():
            return [
                self._ledger.as_entry(row).decision for row in self._ledger.rows(self._storage.pending(before=math.inf))
            ]

    def record(self, decision: Decision | int | str) -> Record:
        """Return all that the study holds of one decision, whether it is open or not."""
        with self._session.reading():
            entry = self._intake.entry(decision)
            return frames.gathered(self._ledger, [(entry, self._ledger.end(entry))])[0]

    def records(self, *, last: int | None = None) -> Iterator[Record]:
        """Yield the record of each decision so far, or of the `last` few. Others may write meanwhile."""
        return frames.records(self._ledger, self.snapshot, *self._latest(last))

    def find(self, key: str) -> Decision | None:
        """Return the decision that was made under this key, or None."""
        with self._session.reading():
            rows = [] if (text := as_key(key)) is None else self._storage.decisions_with_keys([text])
            return self._ledger.as_entry(rows[0]).decision if rows else None

    def recommend(self, *, exclude: Iterable[Label] = (), **options: Any) -> list[Label]:
        """Return the labels of the best action so far."""
        with self._session.reading():
            return self._timeline.present.learner.recommend(exclude=exclude, **options)

    def estimate(self, **options: Any) -> Estimate:
        """Return each element's estimated mean outcome and its uncertainty. Only stochastic learners can."""
        with self._session.reading():
            return self._timeline.present.learner.estimate(**options)

    def predict(self, items: Iterable[Label], **options: Any) -> Prediction:
        """Return the learner's `Prediction` for these items. Only stochastic learners can."""
        with self._session.reading():
            return self._timeline.present.learner.predict(items, **options)

    def changes(self) -> list[Change]:
        """Return the lasting changes that the data show, the latest first. Only stochastic learners can."""
        with self._session.reading():
            return self._timeline.present.learner.changes()

    def chances(self, **situation: Any) -> Floats:
        """Return each outcome's chance of being seen in the next decision, under any live control too."""
        with self._session.reading():
            moment = self._timeline.present
            running = control.running(moment.learner, moment.settings)
            return control.chances(moment.learner, *control.arms(moment.learner, running, situation))

    def explain(self, decision: Decision | int | str) -> Explanation:
        """Say why a decision was made, from what was known then, whatever has been corrected or migrated since."""
        with self._session.reading():
            learner, own = past.just_after(self._ledger, self._intake.entry(decision))
            return learner.explain(own)

    def standing(self) -> list[Standing]:
        """Return where each of the learner's rules stands."""
        with self._session.reading():
            return self._timeline.present.learner.standing()

    def log(self) -> Log:
        """Return the decisions that are no longer open as a `Log` for `evaluate`, with their situations and chances.

        It is about the present problem, and leaves out the values of elements that have left and what was `observe`d.
        """
        with self._session.reading():
            moment = self._timeline.present
            last = moment.learner.rounds
        log = evidence.log(self._ledger, self.snapshot, moment.learner.oracle, moment.epoch, last)
        log.departed = self.departed
        return log

    def gain(self, *, confidence: float = 0.95) -> Gain:
        """Return the learner's gain over the old plan of the latest live `control`. Others may write meanwhile."""
        with self._session.reading():
            moment = self._timeline.present
            last, setting = moment.learner.rounds, moment.settings.get("control")
        return control.gain(self._ledger, self.snapshot, moment.learner, setting, last, confidence)

    def history(self, *, last: int | None = None) -> pd.DataFrame:
        """Return a row for each decision, or each of the `last` few: its key, status, times, items and values.

        The columns `counts`, `total`, `situation`, `controlled` and `spent` are empty where a decision has none. Others
        may write meanwhile. To see one moment, call it inside `snapshot`.
        """
        return frames.decisions(self._ledger, self.snapshot, *self._latest(last))

    def observations(self) -> pd.DataFrame:
        """Return one row per value that was told or observed: its decision or key, time, probe, value and count."""
        return frames.observations(self._ledger, self.snapshot)

    def iter_observations(self) -> Iterator[tuple[int | None, str | None, float, list[Label], float, float]]:
        """Yield the rows of `observations` as tuples, with times in Unix seconds and few in memory at once."""
        return frames.values(self._ledger, self.snapshot)

    def observed(self, key: str) -> list[tuple[list[Label], float, float, Context | None]]:
        """Return the probe, value, count and context of each row that `observe` was given under this key."""
        with self._session.reading():
            if (event := self._ledger.log(as_key(key) or "")) is None:
                return []
            labels = self._epochs[event.epoch].problem.outcome_labels
            view, values, counts = rows_of(event, self._ledger)
            _, elements, starts = view.compressed()
            named = labels.take(elements)
            probes = (named[start:end] for start, end in pairwise(starts.tolist()))
            found = {row: context for rows, context in by_context(event.payload) for row in rows.tolist()}
            contexts = map(found.get, range(view.size))
            return list(zip(probes, values.tolist(), counts.tolist(), contexts, strict=True))

    def to_learner(self, *, pending: bool = True) -> Learner:
        """Return a copy of the learner as it is now. Nothing done to it reaches the study.

        Without `pending` it has no open decisions, which is quicker where there are many.
        """
        with self._session.reading():
            moment = self._timeline.present
            recipe = recipes.learner_recipe(moment.learner)
            recipe["state"]["open"] = [each.to_state() for each in moment.open] if pending else []
            return recipes.build_learner(recipe, moment.learner.oracle, self.path)

    @property
    def oracle(self) -> OracleSpec:
        """The oracle of the present problem."""
        with self._session.reading():
            return self._timeline.present.learner.oracle

    @property
    def departed(self) -> set[Label]:
        """The labels that migrations have removed, and that have not come back."""
        with self._session.reading():
            *earlier, now = (self._epochs[each].problem.labels for each in range(self._epochs.last + 1))
            return {label for labels in earlier for label in labels if label not in now}

    @property
    def learner_name(self) -> str:
        """The registered name of the learner."""
        with self._session.reading():
            return self._timeline.present.learner.name

    @property
    def rounds(self) -> int:
        """How many decisions have been made."""
        with self._session.reading():
            return self._timeline.present.learner.rounds

    def check(self) -> None:
        """Read the whole study, and raise a `StorageError` if any of it is damaged. Others may write meanwhile."""
        health.check_all(self._ledger, self._timeline, self.snapshot)

    def close(self) -> None:
        """Let go of the file. Nothing is lost without it."""
        self._session.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process gets its own connection to the same study. A pickle may be stored, so it has no password.
        connection = self._session.connection
        _WITH_PASSWORD[connection.public_address] = connection.address
        return _reopen, (type(self), connection.public_address, self._epochs.given, connection.timeout, connection.name)

    def __repr__(self) -> str:
        return f"<Study {str(self.path)!r}>"

    def _latest(self, count: int | None) -> tuple[int, int]:
        """Return the id before so many of the latest decisions, and that of the last."""
        rounds = self.rounds
        return 0 if count is None else max(rounds - as_count(count, "last"), 0), rounds


def _packed(notes: Any) -> bytes:
    try:
        entries = dict(notes)
    except (TypeError, ValueError):
        raise InputError(f'notes must be a dict, such as {{"text": "..."}}, not a {type(notes).__name__}.') from None
    try:
        return pack(entries)
    except (UnstorableError, RecursionError) as error:
        raise InputError(f"notes must hold numbers, strings, arrays, lists and dicts: {error}.") from None


def _reopen(kind: type[Study], place: Location, oracles: list[OracleSpec], timeout: float, name: str | None) -> Study:
    return kind.open(_WITH_PASSWORD.get(place, place), name=name, earlier=oracles, timeout=timeout)


def _for_a_child_process(study: Study) -> tuple[Any, ...]:
    """What `multiprocessing` pickles goes down a pipe to the program's own processes, which need the password."""
    reopen, (kind, place, *rest) = study.__reduce__()
    return reopen, (kind, _WITH_PASSWORD[place], *rest)


# So that a pickle opens again in the process that made it, and in its forks.
_WITH_PASSWORD: dict[Location, Location] = {}
ForkingPickler.register(Study, _for_a_child_process)

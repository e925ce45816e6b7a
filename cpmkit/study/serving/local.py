"""`LocalCopy`: deciding in a web worker, without waiting for the study."""

import logging
import os
import sys
import threading
import time
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from decimal import Decimal
from multiprocessing import util
from numbers import Real
from typing import Any, Self

import numpy as np

from cpmkit.core.arrays import Floats, Seed, as_generator, as_positive
from cpmkit.core.decision import Decision
from cpmkit.core.errors import CpmkitError, FeedbackError, IncompatibleError, InfeasibleError, InputError
from cpmkit.core.files import StorageError
from cpmkit.core.labelled import Keyed, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.limits import check_size
from cpmkit.core.problem import Problem
from cpmkit.core.report import as_spent
from cpmkit.core.situation import batch_keywords
from cpmkit.core.state import State
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack
from cpmkit.study.asking import ask, decide
from cpmkit.study.history.reports import StoredReport
from cpmkit.study.intake import LOCAL_KEY, LONGEST_KEY, as_key, takes_any_decision
from cpmkit.study.replay.moment import allowances
from cpmkit.study.serving.merging import LocalDecision, LocalReport, send
from cpmkit.study.serving.shares import Share, balances, confine
from cpmkit.study.session import Session
from cpmkit.study.spending import has_values

_MOST_UNSENT = 200_000
# Each full garbage collection visits these decisions, and holds up the process meanwhile.
_MOST_REMEMBERED = 4000
_CLOSED = "This local copy is closed. Get another from Study.local_copy."
_LOG = logging.getLogger("cpmkit")
_COPIES: "weakref.WeakSet[LocalCopy]" = weakref.WeakSet()


class LocalCopy:
    """Asks and learns in memory, and exchanges batches with its study. Get one from `Study.local_copy`.

    Threads may share it. In a forked process it starts afresh, with a connection and a random stream of its own.
    """

    def __init__(self, source: Session, every: float | None, seed: Seed) -> None:
        self._every = None if every is None else as_positive(every, "every")
        self._closed = False
        self._refusal: CpmkitError | None = None
        self._learner: Learner
        self._settings: State
        self._epoch = -1
        self._copied: object = None
        self._start_afresh(seed)
        self._session = source.another()
        with self._session.closed_on_error():
            self.sync()
            if self._refusal is not None:
                raise self._refusal
        _COPIES.add(self)

    def ask(self, *, key: str | None = None, **situation: Any) -> Decision:
        """Return a decision, whose id means nothing outside this copy.

        Args:
            key: A name that no other visit has, such as a UUID. With it any worker can `tell`, and the study `find`.
            **situation: The keywords of the learner's `ask`.
        """
        name = as_key(key) or uuid.uuid4().hex
        check_size(len(name.encode()), LONGEST_KEY, "bytes in a key", "Use a shorter name, or a hash of it.")
        situation = batch_keywords(1, 1, None, situation)[0]
        if self._copied is None:
            self.sync()
        if self._wants_share:
            self._renew()
        try:
            return self._ask(name, situation)
        except InfeasibleError:
            if self._learner.rulebook is None:
                raise
        self._renew()
        try:
            return self._ask(name, situation)
        except InfeasibleError as error:
            try:
                return self._ask_study(name, situation)
            except StorageError as outage:
                raise InfeasibleError(f"{error} This copy has only a share of the rules, and {outage}") from None

    def tell(
        self,
        decision: Decision | str,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Any = None,
        spent: Any = None,
    ) -> None:
        """Report on a decision of this copy or, by its key, of any worker. The rest is as in `Study.tell`.

        What this copy cannot check is checked at the next `sync`, which logs and drops a report that is refused.
        """
        key, at = vars(decision).get(LOCAL_KEY, (None, None)) if isinstance(decision, Decision) else (decision, None)
        if not isinstance(key, str):
            raise FeedbackError(
                f"A local copy's tell takes one of its own decisions, or a key as text, not {decision!r}. "
                "Nothing was recorded."
            )
        as_key(key)
        said = {"counts": counts, "total": total, "clicked": clicked}
        if observation is not ...:
            said["observation"] = observation
        valued = spent is None or has_values(said)
        with self._ready():
            learner, made = self._learner, self._recent.get(key)
            at = at or (made and made.at)
            if made is None or (made.epoch, made.at) != (self._epoch, at):
                for part in [said] * valued + [{"spent": spent}] * (spent is not None):
                    self._unsent.append(LocalReport(key, at, {name: _plain(each) for name, each in part.items()}))
                return
            own = made.decision
            report = StoredReport.checked(learner.checker, own, said) if valued else None
            if spent is not None:
                amounts, meter = as_spent(own, spent), learner.meter("spent")
                if not made.billed:
                    meter.settle(own.action, amounts, own.expected_spend)
                    self._recent[key] = made._replace(billed=True)
                self._unsent.append(LocalReport(key, at, {"spent": amounts}))
            if report is not None:
                # Where the study supplies the silence, a copy would learn only the good news.
                if learner.open_decisions.get(own.id) is own and self._settings.get("silence") is None:
                    learner.learn(report.taught(own))
                self._unsent.append(LocalReport(key, at, report))

    def sync(self) -> None:
        """Send what was asked and told since the last time, and take over what the study knows.

        If it raises a `StorageError`, all of that is kept for the next time, and nothing will count twice.
        """
        self._sync(renew=False)

    def close(self) -> None:
        """Send the rest, and let go of the study. A process that exits normally sends the rest without it."""
        with self._lock:
            self._stop.set()
        self._leave()
        with self._syncing:
            self._closed = True
            self._session.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCopy of {str(self._session.storage.location)!r}, {len(self._unsent):,} calls unsent>"

    def _start_afresh(self, seed: Seed = None) -> None:
        """Set up what a forked process must not share with its parent."""
        # `_lock` guards the learner and the unsent calls. `_syncing` comes first, and is held while waiting.
        self._lock, self._syncing, self._stop = threading.RLock(), threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._at_exit: util.Finalize[Any] | None = None
        self._unsent: list[LocalDecision | LocalReport] = []
        self._recent: OrderedDict[str, LocalDecision] = OrderedDict()
        self._rng, self._copied = as_generator(seed), None
        self._share, self._wants_share = Share(), False

    @contextmanager
    def _ready(self) -> Iterator[None]:
        """Hold the lock for a call that adds to what is unsent."""
        if self._copied is None:
            self.sync()
        with self._lock:
            if self._closed or self._stop.is_set():
                raise InputError(_CLOSED)
            if len(self._unsent) >= _MOST_UNSENT:
                raise StorageError(
                    f"{_MOST_UNSENT:,} calls are waiting to be sent to {self._session.storage.location}, so this one "
                    "was not recorded. Call sync() to send them, or to see why that fails."
                )
            yield
            if self._at_exit is None or not self._at_exit.still_active():
                # Unlike atexit, this also runs in a child of multiprocessing. Until then it keeps this copy alive.
                self._at_exit = util.Finalize(None, self._leave_at_exit, exitpriority=0)
            if self._thread is None and self._every is not None and not util.is_exiting():
                # Not sooner, since a server may fork after it has loaded the application.
                arguments = weakref.ref(self), self._stop, min(self._every, threading.TIMEOUT_MAX)
                self._thread = threading.Thread(target=_keep_syncing, args=arguments, name="cpmkit sync", daemon=True)
                self._thread.start()
        if util.is_exiting():
            self._leave_at_exit()

    def _ask(self, key: str, situation: State) -> Decision:
        with self._ready():
            if self._refusal is not None:
                raise self._refusal.with_traceback(None)
            if (earlier := self._recent.get(key)) is not None:
                return earlier.decision
            if isinstance(problem := situation.get("problem"), Problem):
                # Refused now, since a decision that cannot be stored would be dropped later.
                pack(problem.changes_from(self._learner.oracle.problem))
            asked = decide(self._learner, self._settings, situation)
            self._unsent.append(made := LocalDecision(key, time.time(), asked.decision, asked.notes, self._epoch))
            return self._remember(made)

    def _ask_study(self, key: str, situation: State) -> Decision:
        """Take a turn at the study, for a round that the copy's share of the rules does not allow."""
        with self._syncing, self._session.writing():
            decision = copy(ask(self._session.intake, key, situation))
        with self._lock:
            return self._remember(LocalDecision(key, None, decision, None, -1))

    def _remember(self, made: LocalDecision) -> Decision:
        vars(made.decision)[LOCAL_KEY], self._recent[made.key] = (made.key, made.at), made
        if len(self._recent) > _MOST_REMEMBERED:
            self._recent.popitem(last=False)
        return made.decision

    def _renew(self) -> None:
        # Without a share, the copy still has what its own rounds earn.
        self._wants_share = False
        with suppress(StorageError):
            self._sync(renew=True)

    def _sync(self, *, renew: bool) -> None:
        """Exchange with the study. The share of the rules is renewed with any calls, or on request."""
        with self._syncing:
            if self._closed:
                raise InputError(_CLOSED)
            if self._unsent:
                # What others have written is learnt first, which holds none of them up.
                with self._session.reading():
                    _ = self._session.timeline.present
            with self._lock:
                calls, held = self._unsent[:], [] if self._copied is None else balances(self._learner)
            # One that only passes reports on needs no share.
            asks = self._share.taken or any(type(each) is LocalDecision for each in calls)
            stuck, changes = renew, None
            renew = bool(held and not self._refusal and (renew or (calls and asks)))
            with self._session.writing() if calls or renew else self._session.reading():
                faults = send(self._session, calls) if calls else []
                epoch = self._session.timeline.present.epoch
                if renew:
                    changes = self._share.renew(
                        self._session.timeline, held if epoch == self._epoch else None, stuck=stuck
                    )
            self._sent(calls, faults)
            self._refresh(changes)

    def _leave(self) -> None:
        """Send the rest, and give back the share of the rules. No call may draw on it meanwhile."""
        with self._syncing, self._lock:
            if not (calls := self._unsent[:]) and not self._share.taken:
                return
            with self._session.writing():
                faults = send(self._session, calls)
                if self._share.taken:
                    self._share.set_aside(self._session.timeline, None)
                confine(self._learner, None)
            self._share.taken, self._wants_share = False, self._learner.rulebook is not None
            self._sent(calls, faults)

    def _leave_at_exit(self) -> None:
        try:
            self._leave()
        except CpmkitError as error:
            _LOG.error("A local copy has lost its last %d call(s) at exit: %s", len(self._unsent), error)

    def _sent(self, calls: list[Any], faults: list[str]) -> None:
        with self._lock:
            del self._unsent[: len(calls)]
            if not self._unsent and not self._share.taken and self._at_exit is not None:
                self._at_exit.cancel()
        if faults:
            place = self._session.storage.location
            _LOG.warning("%s refused %d item(s) of a local copy. The first: %s", place, len(faults), faults[0])

    def _refresh(self, changes: list[Floats] | None) -> None:
        """Take over the learner of the turn that has just ended, with these changes to the copy's balances."""
        moment = self._session.timeline.present
        if self._copied == (moment, moment.open.step):
            return
        try:
            _check_learner(moment.learner)
        except IncompatibleError as error:
            self._refusal = error
            return
        learner = recipes.build_learner(
            recipes.learner_recipe(moment.learner), moment.learner.oracle, self._session.storage.location
        )
        # The study does the expiring, and the next sync replaces this learner.
        learner.rng, learner.max_open = self._rng, sys.maxsize
        if learner.rulebook is not None:
            learner.rulebook.hurried = True
        if self._every is not None and isinstance(learner, StochasticLearner):
            learner.postpone_fits()
        with self._lock:
            if self._copied is not None and moment.epoch == self._epoch:
                held = balances(self._learner)
                confine(learner, held if changes is None else list(map(np.add, held, changes)))
            else:
                confine(learner, changes)
                self._wants_share = changes is None and learner.rulebook is not None
            self._learner, self._settings, self._epoch, self._refusal = learner, moment.settings, moment.epoch, None
            self._copied = moment, moment.open.step


def _keep_syncing(reference: "weakref.ref[LocalCopy]", stop: threading.Event, every: float) -> None:
    while not stop.wait(every) and (alive := reference()) is not None:
        try:
            alive.sync()
        except Exception as error:
            if not stop.is_set():
                _LOG.warning("A local copy could not sync, and will try again: %s", error)
        del alive


def _after_fork() -> None:
    for each in _COPIES:
        each._start_afresh()  # noqa: SLF001


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _plain(said: Any) -> Any:
    """Copy an argument of `tell` as plain data, in which it can wait for its decision. A dict is a `Keyed`."""
    if isinstance(found := keyed(said), Keyed):
        return {name: _plain(each) for name, each in vars(found).items()}
    if isinstance(found, np.ndarray | np.generic):
        return _plain(found.tolist())
    if isinstance(found, Real | Decimal) and not isinstance(found, int):
        return float(found)
    if isinstance(found, Iterable) and not isinstance(found, str | bytes | set | frozenset):
        return (tuple if isinstance(found, tuple) else list)(map(_plain, found))
    return copy(found)


def _check_learner(learner: Learner) -> None:
    if learner.rulebook is not None and len(allowances(learner)) < len(learner.rulebook.accounts):
        fault = "has a Switching or a Baseline, which is about one sequence of rounds and does not add up over copies"
    elif not takes_any_decision(learner):
        fault = f"is {learner.name}, which must make its decisions in one sequence"
    else:
        return
    raise IncompatibleError(f"This study's learner {fault}. Serve it in batches with Study.ask_many.")

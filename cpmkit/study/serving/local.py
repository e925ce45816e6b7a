"""`LocalCopy`: deciding in a web worker, without waiting for the study."""

from __future__ import annotations

import atexit
import copy
import logging
import os
import threading
import time
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from cpmkit.core.arrays import Seed, as_generator, as_positive
from cpmkit.core.decision import Decision
from cpmkit.core.errors import CpmkitError, FeedbackError, IncompatibleError, InputError
from cpmkit.core.files import StorageError
from cpmkit.core.learner import Learner
from cpmkit.core.learning.batches import batch_situations
from cpmkit.core.problem import Problem
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack
from cpmkit.study.asking import decide
from cpmkit.study.history.reports import as_report
from cpmkit.study.intake import LOCAL_KEY, as_key, as_new_key, takes_any_decision
from cpmkit.study.serving.merging import Made, Told, merge

if TYPE_CHECKING:
    from cpmkit.study.study import Study

_MOST_UNSENT = 200_000
_MOST_REMEMBERED = 20_000
# How long a report waits for another worker to send its decision: so many syncs, and at least so many seconds.
_PATIENT_SYNCS, _PATIENT_SECONDS = 10, 300
_CLOSED = "This local copy is closed. Get another from Study.local_copy."
_LOG = logging.getLogger("cpmkit")
# A lock for each process, since one from before a fork may be held for ever.
_FORKS: dict[int, threading.Lock] = {}


class LocalCopy:
    """Asks and learns in memory, and exchanges batches with its study. Get one from `Study.local_copy`.

    Threads may share it. In a forked process it starts afresh, with a connection and a random stream of its own.
    """

    def __init__(self, reopen: Callable[[], Study], every: float | None, seed: Seed) -> None:
        self._reopen, self._every = reopen, None if every is None else as_positive(every, "every")
        self._inherited: list[Study] = []
        self._closed = False
        self._start(seed)

    def ask(self, *, key: str | None = None, **situation: Any) -> Decision:
        """Return a decision, whose id means nothing outside this copy.

        Args:
            key: A name that no other visit has, such as a UUID. With it any worker can `tell`, and the study `find`.
            **situation: The keywords of the learner's `ask`.
        """
        name = uuid.uuid4().hex if key is None else as_new_key(key)
        assert name is not None
        with self._ready():
            if self._refusal is not None:
                raise self._refusal.with_traceback(None)
            if (earlier := self._recent.get(name)) is not None:
                return earlier.decision
            if isinstance(problem := situation.get("problem"), Problem):
                # A decision that cannot be stored would hold up all that are sent with it.
                pack(problem.changes_from(self._learner.oracle.problem))
            asked = decide(self._learner, self._settings, batch_situations(self._learner, 1, None, situation)[0])
            vars(asked.decision)[LOCAL_KEY] = name
            made = self._recent[name] = Made(asked.decision, asked.notes, name, time.time(), self._epoch)
            self._made.append(made)
            if len(self._recent) > _MOST_REMEMBERED:
                self._recent.popitem(last=False)
            return asked.decision

    def tell(
        self,
        decision: Decision | str,
        observation: Any = ...,
        *,
        counts: Any = None,
        total: Any = None,
        clicked: Any = None,
    ) -> None:
        """Report on a decision of this copy or, by its key, of any worker. The rest is as in `Study.tell`.

        What this copy cannot check is checked at the next `sync`, which logs and drops a report that is refused.
        """
        key = vars(decision).get(LOCAL_KEY) if isinstance(decision, Decision) else decision
        if not isinstance(key, str):
            raise FeedbackError(
                f"A local copy's tell takes one of its own decisions, or a key as text, not {decision!r}. "
                "Nothing was recorded."
            )
        as_key(key)
        said = [list(each) if isinstance(each, Iterator) else each for each in (observation, counts, total, clicked)]
        with self._ready():
            learner, made = self._learner, self._recent.get(key)
            if made is None or made.epoch != self._epoch:
                own = decision if isinstance(decision, Decision) else made and made.decision
                self._told.append(Told(key, own, copy.deepcopy(said), time.monotonic()))
                return
            report = as_report(learner, learner._checker, own := made.decision, *said)
            if learner._open.get(own.id) is own:
                report.teach(learner, own.id)
            self._told.append(Told(key, own, report, time.monotonic()))

    def sync(self) -> None:
        """Send what was asked and told since the last time, and take over what the study knows.

        If it raises a `StorageError`, all of that is kept for the next time, and nothing will count twice.
        """
        self._check_usable()
        with self._syncing:
            with self._lock:
                made, told = self._made[:], self._told[:]
            study = self._study
            with study._turn(write=bool(made or told)):
                unknown, faults = merge(study._intake, made, told)
            oldest = time.monotonic() - max(_PATIENT_SECONDS, _PATIENT_SYNCS * (self._every or 0))
            faults += [
                f"No worker has sent a decision with the key {each.key!r}." for each in unknown if each.at < oldest
            ]
            with self._lock:
                del self._made[: len(made)]
                self._told[: len(told)] = [each for each in unknown if each.at >= oldest]
            if faults:
                _LOG.warning("%s refused %d item(s) of a local copy. The first: %s", study.path, len(faults), faults[0])
            self._refresh()

    def close(self) -> None:
        """Send the rest, and let go of the study. It is also called when Python exits normally."""
        if self._closed or self._process != os.getpid():
            return
        with self._lock:
            self._stop.set()
        if self._thread is not None:
            self._thread.join()
        self.sync()
        self._closed = True
        atexit.unregister(self.close)
        self._study.close()
        if self._told:
            _LOG.warning("%d report(s) were dropped, whose decisions no worker had sent yet.", len(self._told))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalCopy of {str(self._study.path)!r}, {len(self._made) + len(self._told):,} calls unsent>"

    def _start(self, seed: Seed) -> None:
        # `_lock` guards the learner and the unsent calls, and is never held while waiting for the study.
        self._lock, self._syncing, self._stop = threading.Lock(), threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None
        self._made: list[Made] = []
        self._told: list[Told] = []
        self._recent: OrderedDict[str, Made] = OrderedDict()
        self._refusal: CpmkitError | None = None
        self._copied: object = None
        self._rng, self._study = as_generator(seed), self._reopen()
        with self._study._closed_on_error():
            self._refresh()
            if self._refusal is not None:
                raise self._refusal
        self._process = os.getpid()

    def _check_usable(self) -> None:
        if self._closed:
            raise InputError(_CLOSED)
        if self._process != os.getpid():
            with _FORKS.setdefault(os.getpid(), threading.Lock()):
                if self._process != os.getpid():
                    # Closing the parent's file here would drop this process's own locks on it.
                    self._inherited.append(self._study)
                    self._start(None)

    @contextmanager
    def _ready(self) -> Iterator[None]:
        """Hold the lock for a call that adds to what is unsent."""
        self._check_usable()
        with self._lock:
            if self._stop.is_set():
                raise InputError(_CLOSED)
            if len(self._made) + len(self._told) >= _MOST_UNSENT:
                raise StorageError(
                    f"{_MOST_UNSENT:,} calls are waiting to be sent to {self._study.path}, so this one was not "
                    "recorded. Call sync() to send them, or to see why that fails."
                )
            if self._thread is None and self._every is not None:
                # Not sooner, since a server may fork after it has loaded the application.
                self._thread = threading.Thread(target=self._keep_syncing, name="cpmkit sync", daemon=True)
                self._thread.start()
                atexit.register(self.close)
            yield

    def _keep_syncing(self) -> None:
        assert self._every is not None
        while not self._stop.wait(min(self._every, threading.TIMEOUT_MAX)):
            try:
                self.sync()
            except Exception as error:
                _LOG.warning("A local copy could not sync, and will try again: %s", error)

    def _refresh(self) -> None:
        study = self._study
        with study._turn(write=False):
            moment = study._timeline.present
        if self._copied == (moment, moment.open.step):
            return
        self._copied = moment, moment.open.step
        try:
            _check_learner(moment.learner)
        except IncompatibleError as error:
            self._refusal = error
            return
        learner = recipes.build_learner(moment.recipe(), moment.learner.oracle, study.path)
        learner.rng = self._rng
        with self._lock:
            self._learner, self._settings, self._epoch, self._refusal = learner, moment.settings, moment.epoch, None


def _check_learner(learner: Learner) -> None:
    if learner._rulebook is not None:
        fault = "has rules, and two copies could each use up what a rule allows"
    elif not takes_any_decision(learner):
        fault = f"is {learner.name}, which must make its decisions in one sequence"
    else:
        return
    raise IncompatibleError(f"This study's learner {fault}. Serve it in batches with Study.ask_many.")

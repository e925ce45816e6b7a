"""The half of `Study` that changes nothing, and the turns that both halves take."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from cpmkit.core.arrays import Floats, Label, as_count
from cpmkit.core.context import Context
from cpmkit.core.decision import Decision, Estimate, Prediction
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.learner import Learner, decision_state
from cpmkit.core.learning.explanation import Explanation
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Standing
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.saving import recipes
from cpmkit.study import control
from cpmkit.study.control import Gain
from cpmkit.study.history import evidence
from cpmkit.study.history import frames as history
from cpmkit.study.history.epochs import Epochs
from cpmkit.study.history.frames import Record
from cpmkit.study.history.ledger import Ledger, by_context, rows_of
from cpmkit.study.intake import Intake, as_key
from cpmkit.study.replay import health, past
from cpmkit.study.replay.timeline import Timeline
from cpmkit.study.storage.base import Storage

if TYPE_CHECKING:
    import pandas as pd

    from cpmkit.evidence.log import Log


class Reader:
    """A study's queries."""

    def __init__(self, storage: Storage, oracles: Iterable[OracleSpec] = ()) -> None:
        if not isinstance(storage, Storage):
            raise InputError("Get a study from Study.create(path, learner) or Study.open(path).")
        self.path, self._storage = storage.location, storage
        self._lock, self._depth, self._writing = threading.RLock(), 0, False
        self._epochs = Epochs(storage, oracles)
        self._ledger = Ledger(storage, self._epochs)
        self._timeline = Timeline(self._ledger)
        self._intake = Intake(self._ledger, self._timeline)

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Make the queries in a `with` block all see the study at one moment. In a file, writers wait."""
        with self._turn(write=False):
            yield self

    def pending(self) -> list[Decision]:
        """Return the decisions that are neither told nor expired, oldest first."""
        with self._turn(write=False):
            return [
                self._ledger.as_entry(row).decision for row in self._ledger.rows(self._storage.pending(before=math.inf))
            ]

    def record(self, decision: Decision | int) -> Record:
        """Return all that the study holds of one decision, whether it is open or not."""
        with self._turn(write=False):
            return history.record(self._ledger, self._intake.entry(decision))

    def find(self, key: str) -> Decision | None:
        """Return the decision that was made under this key, or None."""
        with self._turn(write=False):
            rows = [] if (text := as_key(key)) is None else self._storage.decisions_with_keys([text])
            return self._ledger.as_entry(rows[0]).decision if rows else None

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

    def chances(self, **situation: Any) -> Floats:
        """Return each outcome's chance of being seen in the next decision, under any live control too."""
        with self._turn(write=False):
            moment = self._timeline.present
            running = moment.settings.get("control", {})
            plan = control.playable(moment.learner, running, situation) if running.get("share") else None
            return control.chances(moment.learner, plan, situation)

    def explain(self, decision: Decision | int) -> Explanation:
        """Say why a decision was made, from what was known then, whatever has been corrected or migrated since."""
        with self._turn(write=False):
            learner, own = past.just_after(self._ledger, self._intake.entry(decision))
            return learner.explain(own)

    def standing(self) -> list[Standing]:
        """Return where each of the learner's rules stands."""
        with self._turn(write=False):
            return self._timeline.present.learner.standing()

    def log(self) -> Log:
        """Return the decisions that are no longer open as a `Log` for `evaluate`, with their situations and chances.

        It is about the present problem, and leaves out the values of elements that have left and what was `observe`d.
        """
        with self._turn(write=False):
            moment = self._timeline.present
            last = moment.learner.rounds
        return evidence.log(self._ledger, self.snapshot, moment.learner.oracle, moment.epoch, last)

    def gain(self, *, confidence: float = 0.95) -> Gain:
        """Return the learner's gain over the old plan of the latest live `control`. Others may write meanwhile."""
        with self._turn(write=False):
            moment = self._timeline.present
            last, setting = moment.learner.rounds, moment.settings.get("control")
        return control.gain(self._ledger, self.snapshot, moment.learner, setting, last, confidence)

    def history(self, *, last: int | None = None) -> pd.DataFrame:
        """Return a row for each decision, or each of the `last` few: its key, status, times, items and values.

        Columns for `counts`, `total`, `situation` and `controlled` follow if any decision has them. Others may write
        meanwhile. To see one moment, call it inside `snapshot`.
        """
        rounds = self.rounds
        after = 0 if last is None else max(rounds - as_count(last, "last"), 0)
        return history.decisions(self._ledger, self.snapshot, after, rounds)

    def observations(self) -> pd.DataFrame:
        """Return one row per value that was told or observed: its decision or key, time, probe, value and any count."""
        return history.observations(self._ledger, self.snapshot)

    def _observed(self, key: str) -> list[tuple[list[Label], float, float, Context | None]]:
        """Return the probes, values, counts and contexts that were observed under a key."""
        with self._turn(write=False):
            if (event := self._ledger.log(key)) is None:
                return []
            labels = self._epochs[event.epoch].problem.outcome_labels
            view, values, counts = rows_of(event, self._ledger)
            _, elements, starts = view.compressed()
            named = labels.take(elements)
            probes = (named[start:end] for start, end in pairwise(starts.tolist()))
            found = {row: context for rows, context in by_context(event.payload) for row in rows.tolist()}
            contexts = map(found.get, range(view.size))
            return list(zip(probes, values.tolist(), counts.tolist(), contexts, strict=True))

    def to_learner(self) -> Learner:
        """Return a copy of the learner as it is now. Nothing done to it reaches the study."""
        with self._turn(write=False):
            moment = self._timeline.present
            recipe = moment.recipe()
            recipe["state"]["open"] = [decision_state(each) for each in moment.open.each()]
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

    def check(self) -> None:
        """Read the whole study, and raise a `StorageError` if any of it is damaged. Others may write meanwhile."""
        health.check_all(self._ledger, self._timeline, self.snapshot)

    def close(self) -> None:
        """Let go of the file. Nothing is lost without it."""
        with self._lock:
            self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _turn(self, *, write: bool) -> Iterator[None]:
        with self._lock:
            timeline, mark = self._timeline, self._timeline.mark
            if not self._depth:
                timeline.new_turn()
                self._writing = write
            self._depth += 1
            try:
                with self._storage.transaction(write=write):
                    yield
                    if write:
                        timeline.store()
            except BaseException as error:
                # A report that was refused has left the learner as it was, and rebuilding a large one is slow.
                if write and not (isinstance(error, FeedbackError) and timeline.mark == mark):
                    timeline.forget()
                raise
            finally:
                self._depth -= 1

    @contextmanager
    def _closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

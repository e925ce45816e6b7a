"""Feedback on its way into a study: new, repeated, corrected or given up on."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from numbers import Integral
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Label
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.feedback.observations import ObservationChecker
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import Keyed, by_column, by_label, by_probe, keyed
from cpmkit.core.learner import Learner
from cpmkit.core.state import State
from cpmkit.saving.packing import pack
from cpmkit.study._ledger import EXPIRE, OBSERVE, TELL, Entry, Ledger
from cpmkit.study._migration import accepted_outcomes
from cpmkit.study._reports import Report, as_observation
from cpmkit.study._timeline import Timeline


class Intake:
    """Checks feedback, and puts it in the ledger and the learner. It must be used inside a transaction."""

    def __init__(self, ledger: Ledger, timeline: Timeline) -> None:
        self._ledger, self._timeline = ledger, timeline

    def entry(self, decision: object) -> Entry:
        """Find a decision or an id in the ledger."""
        number = decision.id if isinstance(decision, Decision) else decision
        if not isinstance(number, Integral) or isinstance(number, bool):
            raise FeedbackError(f"Expected a Decision or its id, not {decision!r}. Nothing was recorded.")
        rounds = self._timeline.present.learner.rounds
        if not 1 <= int(number) <= rounds:
            fault = f"is unknown: this study has made {rounds:,}"
        elif (entry := self._ledger.entry(int(number))) is None:
            fault = "was closed before this study was created"
        elif isinstance(decision, Decision) and entry.decision != decision:
            fault = "was made by another learner or study"
        else:
            return entry
        raise FeedbackError(f"Decision {number} {fault}. Nothing was recorded.")

    def checker(self, epoch: int) -> ObservationChecker:
        """Return what checks the values of this epoch's decisions."""
        moment, epochs = self._timeline.present, self._ledger.epochs
        if epoch == moment.epoch:
            return moment.learner._checker
        return ObservationChecker(accepted_outcomes(epochs, epoch), epochs[epoch].problem._outcome_labels)

    def tell(self, decision: object, observation: Any, counts: Any, total: Any, *, replace: bool) -> bool:
        """Record a decision's values, and return whether they were news."""
        own, epoch, closed, *_ = self.entry(decision)
        report = self._report(own, epoch, observation, counts, total)
        if closed is None:
            if epoch == (moment := self._timeline.present).epoch:
                report.teach(moment.learner, own.id)
                self._timeline.record(TELL, report.payload, decision=own.id)
                return True
            closed = self._ledger.append(epoch, TELL, report.payload, decision=own.id)
        else:
            before = self._ledger.event(closed)
            if before.kind == TELL and report.same_as(Report.of(before.payload)):
                return False
            if not replace and before.kind == EXPIRE:
                raise _conflict(f"Decision {own.id} has expired.", "tell it all the same")
            if not replace:
                raise _conflict(f"Decision {own.id} was told {Report.of(before.payload)}, not {report}.")
            self._ledger.amend(closed, TELL, report.payload)
        self._timeline.replay_from(epoch, closed)
        return True

    def tell_many(self, reports: Any, *, replace: bool) -> list[int]:
        """Record several decisions' values, and return the ids of those that were news."""
        if not isinstance(reports, Mapping) and isinstance(keyed(reports), Keyed):
            raise InputError("tell_many takes no pandas object. For a Series by decision id, pass its .to_dict().")
        try:
            told = [_with_counts(*each) for each in (reports.items() if isinstance(reports, Mapping) else reports)]
        except TypeError as error:
            raise InputError(
                "tell_many takes a dict, or a list of (decision, observation) pairs, each of which may have its "
                "counts as a third part."
            ) from error
        news = [each[0] for each in told if self.tell(*each, None, replace=replace)]
        return [each.id if isinstance(each, Decision) else int(each) for each in news]

    def _report(self, own: Decision, epoch: int, observation: Any, counts: Any, total: Any) -> Report:
        """Check what a decision is told, and give it the one form in which it is stored and compared."""
        view, checker, learner = own.view, self.checker(epoch), self._timeline.present.learner
        if total is not None:
            view, observation = learner._total_of(own, observation), [total]
        observation = list(observation) if isinstance(observation, Iterator) else observation
        observation = checker.in_order(view, observation, own.id)
        counted = checker.check_counted(view, observation, counts, own.id)[2]
        values = _as_stored(observation, view.size)
        if (counted != 1).any() and type(learner)._learn_counted is Learner._learn_counted:
            # It only refuses. A late tell would otherwise fail in the replay, having been recorded.
            learner._learn_counted(own, view, values, counted)
        return Report(values, _stored_counts(values, counted), view is not own.view)

    def expire(self, decision: object) -> int | None:
        """Give up on a decision, and return its id, or None if it was not open."""
        own, epoch, closed, *_ = self.entry(decision)
        if closed is not None:
            return None
        if epoch == (moment := self._timeline.present).epoch:
            moment.learner._expire(own.id)
            self._timeline.record(EXPIRE, None, decision=own.id)
        else:
            # The learner gave up on it at the migration, so there is nothing to replay.
            self._ledger.append(epoch, EXPIRE, None, decision=own.id)
        return own.id

    def observe(self, probes: Any, values: Any, key: str | None, replace: bool, options: State) -> bool:
        """Record data that was not asked for, and return whether it was news."""
        if isinstance(probes, Iterable) and not isinstance(probes, str):
            probes = [list(each) if isinstance(each, Iterator) else each for each in probes]
        values = list(values) if isinstance(values, Iterator) else values
        before = None if key is None else self._ledger.log(key)
        if before is None:
            learner = self._timeline.present.learner
            learner.observe(probes, values, **options)
            self._timeline.record(OBSERVE, _as_log(learner, probes, values, options), key=key)
            return True
        # A learner of that time, which is then thrown away, checks the data.
        learner = self._timeline.scratch(before.epoch)
        learner._checker = self.checker(before.epoch)
        learner.observe(probes, values, **options)
        log = _as_log(learner, probes, values, options) | {"round": before.payload["round"]}
        if pack(log) == pack(before.payload):
            return False
        if not replace:
            raise _conflict(f"Other data was observed under the key {key!r}.")
        self._ledger.amend(before.step, OBSERVE, log)
        self._timeline.replay_from(before.epoch, before.step)
        return True


def as_key(key: object) -> str | None:
    """Return a key as text. A number or a date is the same key as its text."""
    if key is None:
        return None
    if not isinstance(key, str | Integral | date) or not (text := str(key)) or not text.isprintable():
        raise InputError(f"key must be a line of text, a whole number or a date, not {key!r}.")
    return text


def _conflict(fault: str, aim: str = "correct it") -> FeedbackError:
    return FeedbackError(f"{fault} Nothing was recorded. To {aim}, pass replace=True.")


def _as_stored(observation: Any, size: int) -> Floats:
    """Turn an observation that passed its check into floats, with NaN for a value that never came."""
    if isinstance(observation, np.ndarray):
        observation = observation.tolist()
    entries = list(observation) if isinstance(observation, Iterable) else [observation] * size
    return np.array([np.nan if each is None else float(each) for each in entries], dtype=np.float64)


def _stored_counts(values: Floats, counted: Floats) -> Floats | None:
    """Spread the counts of the values that came over all the values, or return None if each counts once."""
    if (counted == 1).all():
        return None
    counts = np.ones(len(values))
    counts[~np.isnan(values)] = counted
    return counts


def _with_counts(decision: Any, observation: Any, counts: Any = None) -> tuple[Any, Any, Any]:
    return decision, observation, counts


def _as_log(learner: Learner, probes: list[Iterable[Label]], values: Any, options: State) -> State:
    labels = learner._outcome_labels
    rows = [labels.locate(each) for each in probes]
    elements, starts = np.concatenate([NO_INDICES, *rows]), np.cumsum([0, *map(len, rows)], dtype=np.int64)
    view = Rows(np.ones(len(elements)), elements, starts)
    features = by_column(options.get("features"), getattr(learner, "_feature_names", []), "features")
    # Stored by position, as the learner has just read them.
    ordered = {
        "ages": by_probe(options.get("ages"), view, labels, "ages"),
        "features": by_label(features, labels, "features", axis=0),
    }
    stored = _as_stored(by_probe(values, view, labels, "values", missing=None), len(rows))
    plain = {name: _plain(ordered.get(name, value)) for name, value in options.items() if name != "counts"}
    if options.get("counts") is not None:
        counted = learner._checker.check_counted(view, as_observation(stored), options["counts"], "The log")[2]
        if (counts := _stored_counts(stored, counted)) is not None:
            plain["counts"] = counts
    return {
        "elements": elements,
        "starts": starts,
        "values": stored,
        "options": plain,
        "round": learner.rounds,
    }


def _plain(value: Any) -> Any:
    """Turn a list of numbers, or a column of a data frame, into an array."""
    return np.asarray(value, dtype=np.float64) if isinstance(value, list) or hasattr(value, "__array__") else value

"""Checks that let a batch of calls count all together, or not at all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cpmkit.core.arrays import as_count
from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.labelled import frame_rows
from cpmkit.core.limits import check_size

if TYPE_CHECKING:
    from cpmkit.core.learner import Learner


def batch_situations(learner: Learner, count: int, contexts: Any, shared: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the keywords of `ask` for each decision of a batch."""
    count = as_count(count, "count", least=0)
    check_size(count, min(learner.max_open, 10_000_000), "open decisions", "Ask for fewer at once.")
    # A generator would serve only the first decision.
    shared = {name: list(each) if isinstance(each, Iterator) else each for name, each in shared.items()}
    if contexts is None:
        return [shared] * count
    if "context" in shared:
        raise InputError("Give context= for the whole batch, or contexts= with one for each decision, not both.")
    contexts = frame_rows(contexts)
    if isinstance(contexts, Mapping | str) or not isinstance(contexts, Iterable):
        raise InputError("contexts must list one context for each decision. For one that holds for all, use context=.")
    if len(listed := list(contexts)) != count:
        raise InputError(f"contexts has {len(listed):,} entries for {count:,} decisions. Give one for each.")
    return [shared | {"context": each} for each in listed]


def checked_reports(learner: Learner, reports: Any) -> list[tuple[Decision, Any, Any]]:
    """Return each report's open decision, observation and counts, once it is sure that `tell` takes all of them."""
    if not isinstance(reports, Iterable):
        raise FeedbackError("tell_many takes (decision, observation) pairs. Nothing was recorded.")
    checked: dict[int, tuple[Decision, Any, Any]] = {}
    for report in reports.items() if isinstance(reports, Mapping) else reports:
        if not isinstance(report, tuple | list) or len(report) not in (2, 3):
            raise FeedbackError(
                f"tell_many takes (decision, observation) pairs, not {report!r:.60}. Nothing was recorded."
            )
        own, observation, counts = learner._find(report[0]), report[1], report[2] if len(report) > 2 else None
        if own.id in checked:
            raise FeedbackError(f"Decision {own.id} is listed twice. Nothing was recorded. Tell each once.")
        observation = list(observation) if isinstance(observation, Iterator) else observation
        if counts is None:
            learner._checker.check(own.view, observation, own.id)
        else:
            learner._check_counts(learner._checker.check_counted(own.view, observation, counts, own.id)[2])
        checked[own.id] = own, observation, counts
    return list(checked.values())


@contextmanager
def undone_on_error(learner: Learner, *, needed: bool) -> Iterator[None]:
    """Take back the decisions made in a block if it fails half way."""
    if not needed:
        yield
        return
    learnt, random, rounds = learner._snapshot(), learner.rng.bit_generator.state, learner.rounds
    # A study's open decisions are in its own transaction.
    waiting = learner._open.copy() if isinstance(learner._open, dict) else None
    try:
        yield
    except BaseException:
        if learner.rounds > rounds:
            learner._restore(learnt)
            learner.rng.bit_generator.state = random
            learner._open = learner._open if waiting is None else waiting
        raise

"""Batches of plain rounds, in a few array operations for all of them."""

from __future__ import annotations

from itertools import chain
from operator import is_
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.decision import Decision, decisions_of
from cpmkit.core.feedback.views import Singles
from cpmkit.core.situation import USUAL, Situation
from cpmkit.learners.stochastic.exploring import Hope

if TYPE_CHECKING:
    from cpmkit.learners.stochastic.thompson import Thompson

# A batch is made in this many parts, each of which knows what the earlier ones will show.
_PARTS = 8
# Fewer decisions than this are quicker one by one.
_FEW = 30
_MOST_CELLS_AT_ONCE, _MOST_ELEMENTS = 1_000_000, 200_000


def can_batch(learner: Thompson, situation: Situation = USUAL) -> bool:
    """Return whether the round is a guess and an oracle call, and nothing else."""
    return (
        learner._lane is not None
        and not learner._nonnegative
        and learner.feedback_budget == 1
        and learner.belief.dim <= _MOST_ELEMENTS
        and not (len(situation.include) or situation.variant)
        and situation.context is situation.shift is None
    )


def chosen(learner: Thompson, situation: Situation, awaited: Floats, count: int) -> tuple[Mask, Floats]:
    """Return the elements of `count` independent choices, a row each, and the losses that they were made for."""
    assert isinstance(learner._explorer, Hope)
    guesses = learner._explorer.guesses(learner.belief, learner.rng, learner.rounds + 1, awaited, count)
    losses, oracle = learner._losses(guesses), learner.oracle
    oracle.count_solves(count)
    weights = losses if situation.costs is None else losses + situation.costs
    return oracle.solver.argmin_batch(weights, situation.exclude), losses


def ask_many(learner: Thompson, situation: Situation, count: int) -> list[Decision]:
    """Make and open a batch, leaving the learner as the same decisions would one by one."""
    oracle, belief = learner.oracle, learner.belief
    if count < _FEW and learner._lane is not None:
        return [learner._lane.ask(situation) for _ in range(count)]
    learner._before_choice(situation)
    awaited, actions = learner._awaited.counts.copy(), []
    size = max(min(-(-count // _PARTS), _MOST_CELLS_AT_ONCE // oracle.dim), 1)
    for done in range(0, count, size):
        marks, losses = chosen(learner, situation, awaited, min(size, count - done))
        elements = marks.ravel().nonzero()[0] % oracle.dim
        awaited += np.bincount(elements, minlength=oracle.dim)
        actions += _actions(learner, elements, marks, losses)
    first = learner.rounds + 1
    decisions = decisions_of(first, actions, oracle.labels, situation)
    learner._open.update(zip(range(first, first + count), decisions, strict=True))
    learner.rounds = first + count - 1
    awaited[actions[-1]] -= 1
    learner._awaited.counts, learner._asked = awaited, learner._asked + sum(map(bool, map(len, actions)))
    learner._awaited.opened(learner.rounds, actions[-1])
    belief.advance(learner.rounds)
    learner._made(decisions[-1], situation)
    assert learner._memory is not None
    bases, known = learner._memory.bases, learner._memory.bases.pop()[2:]
    bases.extend((each.id, each.action, *known) for each in decisions[-(bases.maxlen or 0) :])
    while len(learner._open) > learner.max_open:
        learner._expire(next(iter(learner._open)))
    return decisions


def _actions(learner: Thompson, elements: Indices, marks: Mask, losses: Floats) -> list[Indices]:
    oracle = learner.oracle
    if oracle.min_size == oracle.max_size and oracle.problem.ascends:
        table = oracle.in_order(elements.reshape(len(marks), -1), losses)
        table.setflags(write=False)
        return list(table)
    parts = np.split(elements, marks.sum(axis=1).cumsum()[:-1])
    actions = [oracle.in_order(oracle.problem.arrange(each), row) for each, row in zip(parts, losses, strict=True)]
    for action in actions:
        action.setflags(write=False)
    return actions


def tell_many(learner: Thompson, reports: list[Any]) -> bool:
    """Learn from pairs of a decision and all its values at once, and return True; or change nothing and return False.

    Anything unusual, a mistake included, is left to the way that checks each report by itself.
    """
    if not can_batch(learner) or learner._traits.shows != "chosen" or learner.belief.responses.active:
        return False
    try:
        decisions, observations = zip(*reports, strict=True)
        numbers, actions = [each.id for each in decisions], [each.action for each in decisions]
        kinds = set(map(type, observations))
        if not kinds <= {np.ndarray, list, tuple} or list(map(len, observations)) != list(map(len, actions)):
            return False
        values = np.concatenate(observations) if kinds == {np.ndarray} else np.array(list(chain(*observations)))
    except (AttributeError, TypeError, ValueError):
        return False
    if len(set(numbers)) < len(numbers) or not all(map(is_, decisions, map(learner._open.get, numbers))):
        return False
    if learner.features is not None and any(each.memo for each in decisions):
        return False
    elements = np.concatenate(actions)
    if values.shape != elements.shape or values.dtype.kind not in "fiub" or not len(values):
        return False
    if not learner._checker.all_within(elements, values := values.astype(np.float64, copy=False)):
        return False
    # Elements come more than once here, which a tally takes one after another.
    learner.belief.absorb(Singles(elements), values)
    learner._awaited.closed_all(numbers, elements)
    learner._learnt_at = learner.rounds
    for number in numbers:
        del learner._open[number]
    return True

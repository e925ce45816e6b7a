"""Handing what one epoch's learner knows to the next one's."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.beliefs.belief import Belief
from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.decision import Decision
from cpmkit.core.feedback.views import Rows, Singles, Total, View
from cpmkit.core.learner import Learner
from cpmkit.core.migration import is_two_way, positions, stacked, turned
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.study.history.epochs import Epoch
from cpmkit.study.history.ledger import ADJUST, FORGET, OBSERVE, TELL, Event, Ledger, by_context, rows_of
from cpmkit.study.history.reports import StoredReport


def heir(previous: Learner, epoch: Epoch) -> Learner:
    """Return a learner for this epoch that goes on where `previous`, which has no open decision, stands."""
    return previous.successor(epoch.oracle, epoch.options, positions(epoch.problem, previous.oracle.problem))


def forgets_leavers(learner: Learner) -> bool:
    """Return whether the learner drops knowledge of a removed element that would still hold on its return.

    A learner for adversaries has no fixed means to remember.
    """
    return isinstance(learner, StochasticLearner) and learner.oracle.payoffs is None


def recall(learner: Learner, donor: Learner, ledger: Ledger, missed: range) -> Learner:
    """Return a learner like this one, which it uses up, that also knows what was known of the elements that return.

    `donor` is from before they left, and `missed` the epochs since. Adding their old values to `learner` itself would
    count twice each sum that they shared with others. So the missed epochs are learnt again, by a belief that also has
    the elements that are gone now: what involved those still tells of the rest.
    """
    assert isinstance(learner, StochasticLearner)
    assert isinstance(donor, StochasticLearner)
    everyone = _AllElements(learner.oracle.problem, learner.belief.assumed)
    targets = {number: everyone.admit(ledger.epochs[number]) for number in reversed(missed)}
    belief = Belief(everyone.assumed)
    source, old = np.full(belief.dim, -1), everyone.find(donor.oracle.problem)
    source[old[old >= 0]] = np.flatnonzero(old >= 0)
    belief.inherit(donor.belief, source)
    belief.advance(learner.belief.clock)
    looks = None if learner.positions is None else learner.positions.chances
    for number in missed:
        for event in chain.from_iterable(ledger.pages(number)):
            if event.kind in (TELL, OBSERVE):
                _learn_again(belief, event, ledger, targets[number], looks)
            elif event.kind == FORGET:
                belief.forget(targets[number][event.payload])
            elif event.kind == ADJUST and (entry := ledger.adjusted([event]).get(event.step)) and entry.epoch < number:
                target = targets.get(entry.epoch)
                if target is None:
                    target = targets[entry.epoch] = everyone.find(entry.terms.problem)
                _adjust_again(belief, entry.decision, event.payload, target, looks)
    # Only an empty belief can inherit. The learner's own elements come first in this one.
    learner.belief = belief
    return heir(learner, ledger.epochs[missed.stop])


class _AllElements:
    """A problem's elements, followed by those of earlier epochs that it lacks, and what is assumed of them all."""

    def __init__(self, problem: Problem, assumed: Assumptions) -> None:
        self._problem, self.assumed = problem, assumed
        self._gone: dict[Label, int] = {}

    def find(self, problem: Problem) -> Indices:
        """Return the place of each of a problem's elements, or -1."""
        places = positions(problem, self._problem)
        absent = np.flatnonzero(places < 0)
        other = turned if is_two_way(problem) else lambda label: label
        places[absent] = [self._gone.get(each, self._gone.get(other(each), -1)) for each in problem.labels.take(absent)]
        return places

    def admit(self, epoch: Epoch) -> Indices:
        """Like `find`, but give a place to each element that has none."""
        places = self.find(epoch.problem)
        if len(new := np.flatnonzero(places < 0)):
            places[new] = len(self.assumed.low) + np.arange(len(new))
            self._gone.update(zip(epoch.problem.labels.take(new), places[new].tolist(), strict=True))
            self.assumed = _extended(self.assumed, epoch, new)
        return places


def _extended(assumed: Assumptions, epoch: Epoch, new: Indices) -> Assumptions:
    """Add these elements of an epoch, with the values that they had then, or else with average ones."""

    def joined(ours: Floats, theirs: Any) -> Floats:
        return np.append(ours, np.full(epoch.problem.dim, ours.mean() if theirs is None else theirs)[new])

    (low, high), options = epoch.outcomes.bounds(epoch.problem.dim), epoch.options
    span = joined(assumed.span, np.where(high > low, high - low, assumed.span.min()))
    prior, features = assumed.prior, assumed.features
    if features is not None:
        own = options.get("features")
        features = stacked([features, np.tile(features.mean(axis=0), (len(new), 1)) if own is None else own[new]])
    elif prior is not None:
        mean, sd = options.get("prior") or (None, None)
        prior = joined(prior[0], mean), joined(prior[1], sd)
    width = joined(assumed.width, options.get("noise")) if assumed.noise_known else span
    low, high = joined(assumed.low, low), joined(assumed.high, high)
    return replace(assumed, low=low, high=high, span=span, width=width, prior=prior, features=features)


def _learn_again(belief: Belief, event: Event, ledger: Ledger, target: Indices, looks: Floats | None) -> None:
    view, values, counts = rows_of(event, ledger)
    if event.kind == TELL and (crossed := StoredReport.of(event.payload).crossed) is not None:
        values = crossed
    if not (came := ~np.isnan(values)).any():
        return
    seen, shift = _moved(view if came.all() else view.select(came), target), _shift(event, ledger, target, belief, view)
    if event.kind == TELL:
        if looks is not None:
            # A slot that is seldom looked at shows only a part of an outcome.
            seen_in = looks[np.minimum(np.arange(len(values)), len(looks) - 1)]
            values, counts = values / seen_in, counts * seen_in
        context = ledger.decision(event.decision).circumstances.context
        if context is not None:
            belief.admit(context)
        belief.absorb(seen, values[came], event.decision, counts[came], shift, context)
        return
    given = event.payload["options"].get("ages")
    since = max(belief.clock - event.payload["round"], 0)
    ages = None if given is None else np.full(view.size, given, np.float64) + since
    matrix = _moved(view, target).matrix(belief.dim)
    for rows, context in by_context(event.payload):
        if len(kept := rows[came[rows]]):
            part = matrix[kept]
            seen = Rows(part.data, part.indices.astype(np.int64), part.indptr.astype(np.int64))
            belief.absorb_log(
                seen, values[kept], None if ages is None else ages[kept], counts[kept], shift, context, since
            )


def _adjust_again(belief: Belief, decision: Decision, change: State, target: Indices, looks: Floats | None) -> None:
    """Learn what was added to the report on a decision of an earlier epoch."""
    elements, context = target[decision.view.elements], decision.circumstances.context
    seen_in = np.ones(len(elements)) if looks is None else looks[np.minimum(np.arange(len(elements)), len(looks) - 1)]
    before, after = change["before"] / seen_in, change["after"] / seen_in
    if context is not None:
        belief.admit(context)
    if (rows := (elements >= 0) & ~np.isnan(before) & (before != after)).any():
        belief.amend(Singles(elements[rows]), before[rows], after[rows], decision.id, seen_in[rows], None, context)
    if (rows := (elements >= 0) & np.isnan(before) & ~np.isnan(after)).any():
        belief.absorb(Singles(elements[rows]), after[rows], decision.id, seen_in[rows], None, context)


def _moved(view: View, target: Indices) -> View:
    if type(view) is Singles or type(view) is Total:
        return type(view)(target[view.elements])
    coefficients, elements, starts = view.compressed()
    return Rows(coefficients, target[elements], starts)


def _shift(event: Event, ledger: Ledger, target: Indices, belief: Belief, view: View) -> Matrix:
    """Return how far the features that the event was seen under are from the belief's usual ones, or None."""
    if (usual := ledger.epochs[event.epoch].options.get("features")) is None:
        return None
    from scipy.sparse import csr_array

    own = (ledger.decision(event.decision).memo or {}) if event.kind == TELL else event.payload["options"]
    elements = own.get("elements", np.unique(view.elements))
    then = (
        own["features"]
        if "elements" in own
        else csr_array(usual if own.get("features") is None else own["features"])[elements]
    )
    change = (csr_array(then) - csr_array(belief.assumed.features[target[elements]])).tocoo()
    if not change.count_nonzero():
        return None
    return csr_array((change.data, (target[elements][change.row], change.col)), shape=(belief.dim, usual.shape[1]))

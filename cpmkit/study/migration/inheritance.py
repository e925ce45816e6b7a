"""Handing what one epoch's learner knows to the next one's."""

from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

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
from cpmkit.study.history.epochs import Epoch, Epochs
from cpmkit.study.history.ledger import ADJUST, FORGET, OBSERVE, TELL, Event, Ledger, by_context, rows_of
from cpmkit.study.history.reports import StoredReport


class Archive(NamedTuple):
    """What was known of all elements at the latest return, so that the next one need only learn what came since.

    Attributes:
        donor: The epoch from whose learner it began.
        epochs: The one that began with that return, and then those whose elements follow its own in the belief.
        belief: A snapshot.
    """

    donor: int
    epochs: list[int]
    belief: State


def heir(previous: Learner, epoch: Epoch) -> Learner:
    """Return a learner for this epoch that goes on where `previous`, which has no open decision, stands."""
    return previous.successor(epoch.oracle, epoch.options, positions(epoch.problem, previous.oracle.problem))


def recall(
    learner: StochasticLearner, past: StochasticLearner | Archive, ledger: Ledger, now: int
) -> tuple[Learner, Archive]:
    """Return a learner like this one, which it uses up, that also knows what was known of the elements that return.

    `past` is the donor of the epoch `now`, from before they left, or an archive that began from that. Adding their old
    values to `learner` itself would count twice each sum that they shared with others. So the epochs since are learnt
    again, by a belief that also has the elements that are gone now: what involved those still tells of the rest.
    """
    epochs, donor = ledger.epochs, ledger.epochs[now].donor
    if isinstance(past, Archive):
        first = past.epochs[0]
        then = _AllElements(learner.untrained(epochs[first].oracle, epochs[first].options), epochs, past.epochs)
        (known := Belief(then.assumed)).restore(past.belief)
    else:
        first, then, known = donor + 1, _AllElements(past, epochs, [donor]), past.belief
    everyone = _AllElements(learner, epochs, [*range(now, first - 1, -1), *then.needed])
    belief, targets = Belief(everyone.assumed), everyone.places
    source = np.full(belief.dim, -1)
    for number in reversed(then.needed):
        source[targets[number]] = then.places[number]
    belief.inherit(known, source)
    belief.advance(learner.belief.clock)
    looks = None if learner.positions is None else learner.positions.chances
    for number in range(first, now):
        for event in chain.from_iterable(ledger.pages(number)):
            if event.kind in (TELL, OBSERVE):
                _learn_again(belief, event, ledger, targets[number], looks)
            elif event.kind == FORGET:
                belief.forget(targets[number][event.payload])
            elif event.kind == ADJUST and (entry := ledger.adjusted([event]).get(event.step)) and entry.epoch < number:
                if entry.epoch not in targets:
                    targets[entry.epoch] = everyone.find(entry.terms.problem)
                _adjust_again(belief, entry.decision, event.payload, targets[entry.epoch], looks)
    # Only an empty belief can inherit. The learner's own elements come first in this one.
    learner.belief, archive = belief, Archive(donor, everyone.needed, belief.snapshot())
    return heir(learner, epochs[now]), archive


class _AllElements:
    """The elements of some epochs, of which the first is the learner's, and what is assumed of them all.

    Attributes:
        places: By epoch, where its elements are.
        needed: The epochs that brought any.
    """

    def __init__(self, learner: StochasticLearner, epochs: Epochs, numbers: list[int]) -> None:
        self._problem, self.assumed, self.needed = learner.oracle.problem, learner.belief.assumed, numbers[:1]
        self._gone: dict[Label, int] = {}
        self.places: dict[int, Indices] = {}
        for number in dict.fromkeys(numbers):
            places = self.places[number] = self.find((epoch := epochs[number]).problem)
            if len(new := np.flatnonzero(places < 0)):
                places[new] = len(self.assumed.low) + np.arange(len(new))
                self._gone.update(zip(epoch.problem.labels.take(new), places[new].tolist(), strict=True))
                self.assumed = _extended(self.assumed, epoch, new)
                self.needed.append(number)

    def find(self, problem: Problem) -> Indices:
        """Return the place of each of a problem's elements, or -1."""
        places = positions(problem, self._problem)
        absent = np.flatnonzero(places < 0)
        other = turned if is_two_way(problem) else lambda label: label
        places[absent] = [self._gone.get(each, self._gone.get(other(each), -1)) for each in problem.labels.take(absent)]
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
        context = ledger.known(event.decision).decision.circumstances.context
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

    own = (ledger.known(event.decision).decision.memo or {}) if event.kind == TELL else event.payload["options"]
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

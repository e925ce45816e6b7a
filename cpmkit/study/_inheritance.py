"""Handing what one epoch's learner knows to the next one's."""

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.learner import Learner
from cpmkit.core.views import Rows
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.study._epochs import Epoch
from cpmkit.study._ledger import OBSERVE, TELL, Ledger, rows_of
from cpmkit.study._migration import positions


def heir(previous: Learner, epoch: Epoch) -> Learner:
    """Return a learner for this epoch that goes on where `previous`, which has no open decision, stands."""
    learner = type(previous)(epoch.oracle, seed=previous._tie_seed, **epoch.options)
    learner.rounds, learner._tie_seed = previous.rounds, previous._tie_seed
    learner._last_expired = previous._last_expired
    learner.rng.bit_generator.state = previous.rng.bit_generator.state
    learner._inherit(previous, positions(epoch.problem, previous.oracle.problem))
    return learner


def forgets_leavers(learner: Learner) -> bool:
    """Return whether the learner drops knowledge of a removed element that would still hold on its return.

    Features' weights belong to no element, and a learner for adversaries has no fixed means to remember.
    """
    fixed_means = isinstance(learner, StochasticLearner) and learner.belief.assumed.features is None
    return fixed_means and learner.oracle.payoffs is None


def recall(learner: Learner, spare: Learner, ledger: Ledger, missed: range) -> None:
    """Give `learner` back what was known of the elements that have returned.

    `spare` is an heir for the same epoch, from before they left, and `missed` the epochs since. Adding their old
    values to `learner` itself would count twice each sum that they shared with others.
    """
    assert isinstance(learner, StochasticLearner)
    assert isinstance(spare, StochasticLearner)
    now = learner.belief.clock
    spare.belief.advance(now)
    for epoch in missed:
        target = positions(ledger.epochs[epoch].problem, spare.oracle.problem)
        probes: list[list[Label]] = []
        numbers: list[float] = []
        ages: list[float] = []
        for event in ledger.events(epoch):
            if event.kind not in (TELL, OBSERVE):
                continue
            view, values = rows_of(event, ledger)
            usable = ~np.isnan(values) & np.array([(target[each] >= 0).all() for each, _ in view.rows()], dtype=bool)
            if not usable.any():
                continue
            seen = view.select(usable)
            if event.kind == TELL and isinstance(seen, Rows):
                coefficients, elements, starts = seen.compressed()
                spare.belief.absorb(Rows(coefficients, target[elements], starts), values[usable], event.decision)
                continue
            if event.kind == TELL:
                age = np.full(view.size, max(now - event.decision, 0))
            else:
                given = event.payload["options"].get("ages")
                age = np.full(view.size, 0.0 if given is None else given) + max(now - event.payload["round"], 0)
            probes += [spare.oracle.labels.take(target[each]) for each, _ in seen.rows()]
            numbers += values[usable].tolist()
            ages += age[usable].tolist()
        spare.observe(probes, numbers, ages=ages)
    learner.belief = spare.belief

"""What a learner was given still holds after loading, and while it buys information."""

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.core.situation import Situation
from cpmkit.learners.stochastic.thompson.guide import Guide

OPTIONS = {
    "noise": np.linspace(0.05, 0.3, 6),
    "groups": [{"first": [0, 1, 5], "second": [2, 3, 4]}],
    "prior": (0.2, np.linspace(0.05, 0.3, 6)),
    "half_life": 3,
    "explore": 4,
    "horizon": 15,
    "feedback_budget": 0.5,
}


def rewards(problem, feedback=None):
    return ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())


@pytest.mark.parametrize("name", OPTIONS)
def test_a_loaded_learner_keeps_each_option(name, tmp_path):
    learner, world = (
        ck.Thompson(rewards(ck.TopK(6, 2)), seed=0, **{name: OPTIONS[name]}),
        ck.Bernoulli(np.arange(6) / 6),
    )
    ck.simulate(learner, world, 5, seed=0)
    ck.save(learner, tmp_path / "learner")
    loaded = ck.load(tmp_path / "learner")
    assert [loaded.ask().items for _ in range(8)] == [learner.ask().items for _ in range(8)]
    assert loaded.predict([0, 5]) == learner.predict([0, 5])


def test_an_untried_element_is_judged_by_its_own_group():
    groups, means = {"poor": range(5), "good": range(5, 10), "fair": range(10, 15)}, np.repeat([0.2, 0.8, 0.5], 5)
    learner, seen = ck.Thompson(rewards(ck.TopK(15, 2)), groups=[groups]), [each for each in range(15) if each % 5] * 4
    learner.observe([[each] for each in seen], np.random.default_rng(0).normal(means[seen], 0.03))
    assert [learner.predict([each]).mean for each in (0, 5, 10)] == pytest.approx([0.2, 0.8, 0.5], abs=0.12)


def test_a_rounds_features_need_the_usual_columns():
    learner = ck.Thompson(rewards(ck.TopK(3, 1)), features=np.eye(3))
    with pytest.raises(ck.InputError, match="features"):
        learner.ask(features=np.ones((3, 1)))


@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
def test_an_absent_element_does_not_stop_the_others_from_being_explored(kind):
    learner, seen = kind(rewards(ck.TopK(4, 1)), seed=0), set()
    for _ in range(4):
        decision = learner.ask(exclude=[0])
        learner.tell(decision, [0.5] * decision.view.size)
        seen.update(decision.view.elements.tolist())
    assert seen == {1, 2, 3}


def test_information_is_bought_from_the_observer_that_is_present():
    shown = {0: np.eye(5)[[0, 2]], 1: np.eye(5)[[1, 3, 4]]}
    oracle = rewards(ck.TopK(5, 1), ck.LinearFeedback(lambda action: shown.get(action[0])))
    learner, played = ck.Thompson(oracle, seed=0), []
    for outcomes in np.random.default_rng(0).random((60, 5)) < [0.1, 0.1, 0.1, 0.6, 0.6]:
        decision = learner.ask(exclude=[0])
        learner.tell(decision, decision.matrix @ outcomes)
        played.extend(decision.items)
    assert 0 not in played
    assert played.count(1) >= 5


@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
def test_the_only_informative_action_is_played_while_another_is_absent(kind):
    feedback = ck.LinearFeedback(lambda action: np.eye(4) if action[0] == 2 else None)
    oracle = rewards(ck.TopK(4, 1), feedback)
    assert [kind(oracle, seed=absent).ask(exclude=[absent]).items for absent in (0, 1, 3)] == [[2]] * 3


def test_an_action_that_holds_an_observers_probe_is_probed():
    learner = ck.Thompson(rewards(ck.TopK(7, 3), ck.Aggregate(1, observers_only=True)), seed=0)
    learner.observe([[each] for each in range(7)] * 20, [0.9, 0.1, 0.1, 0.9, 0.1, 0.1, 0.9] * 20)
    assert [learner.ask().view.size for _ in range(5)] == [1] * 5


def test_a_bought_probe_is_filled_up_with_the_best_elements():
    oracle, costs = rewards(ck.TopK(7, 3), ck.Aggregate(1, observers_only=True)), -np.array([3.0, 1, 7, 2, 6, 4, 5])
    for number, observer in enumerate(oracle.observer_set().observers):
        others = [each for each in costs.argsort() if each not in (4, *observer.probe)]
        if 4 not in observer.probe:
            choice = Guide(oracle, 1.0, None)._playable(number, costs, Situation(np.array([4])))
            assert set(choice.action) == {*observer.probe, *others[:2]}

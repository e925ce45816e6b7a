"""`auto_learner` gives a learner that learns, for every kind of oracle."""

from itertools import combinations

import numpy as np
import pytest
from games import APPLE_TASTING

import cpmkit as ck

MEANS = np.array([0.9, 0.1, 0.2, 0.8, 0.1])
FEEDBACKS = [
    ck.FullInformation(),
    ck.SemiBandit(),
    ck.FullBandit(),
    ck.Aggregate(1),
    ck.Aggregate(2),
    ck.Aggregate(2, observers_only=True),
    ck.LinearFeedback(lambda action: np.tri(2) @ np.eye(5)[action]),
]


class Product(ck.TopK):
    """A pair pays the product of its means."""

    linear = False
    lipschitz = 2.0

    def value(self, action, means):
        return float(np.prod(means[action]))

    def best(self, means, *, k, exclude):
        pairs = [np.array(pair) for pair in combinations(np.setdiff1d(range(self.dim), exclude), 2)]
        pairs.sort(key=lambda pair: -self.value(pair, means))
        return [ck.Solution(pair, self.value(pair, means)) for pair in pairs[:k]]


def oracle(feedback=None):
    return ck.make_oracle(ck.TopK(5, 2), feedback=feedback, outcomes=ck.Rewards())


@pytest.mark.parametrize(
    ("feedback", "adversarial"), [(each, False) for each in FEEDBACKS] + [(each, True) for each in FEEDBACKS[:3]]
)
def test_it_learns_under_every_feedback(feedback, adversarial):
    learner = ck.auto_learner(oracle(feedback), adversarial=adversarial, seed=0)
    assert isinstance(learner, ck.Thompson) != adversarial
    run = ck.simulate(learner, ck.Bernoulli(MEANS), 1000, seed=0)
    assert learner.recommend() == [0, 3]
    assert run.final_regret < (0.3 if adversarial else 0.1) * 1000 * (1.7 - 2 * MEANS.mean())


def test_it_learns_a_finite_game():
    learner = ck.auto_learner(ck.make_oracle(APPLE_TASTING), seed=0)
    assert ck.simulate(learner, ck.Categorical([0.2, 0.8]), 500, seed=0).final_regret < 20


def test_a_nonlinear_payoff_gets_gcb():
    nonlinear = ck.make_oracle(Product(5, 2), outcomes=ck.Rewards())
    learner = ck.auto_learner(nonlinear, seed=0)
    ck.simulate(learner, ck.Bernoulli(MEANS), 300, seed=0)
    assert (type(learner), learner.recommend()) == (ck.GCB, [0, 3])
    with pytest.raises(ck.IncompatibleError, match="GCB"):
        ck.Thompson(nonlinear)


@pytest.mark.parametrize("adversarial", [False, True])
def test_the_seed_is_passed_on(adversarial):
    def choices(seed):
        learner = ck.auto_learner(oracle(), adversarial=adversarial, seed=seed)
        return [learner.ask().items for _ in range(10)]

    assert choices(1) == choices(1) != choices(2)


@pytest.mark.parametrize("adversarial", [False, True])
def test_it_names_what_is_missing(adversarial):
    with pytest.raises(ck.InputError, match="make_oracle"):
        ck.auto_learner(ck.TopK(5, 2), adversarial=adversarial)
    with pytest.raises(ck.IncompatibleError, match="outcomes="):
        ck.auto_learner(ck.make_oracle(ck.TopK(5, 2)), adversarial=adversarial)


def test_adversarial_play_with_probes_is_refused():
    with pytest.raises(ck.IncompatibleError, match="feedback"):
        ck.auto_learner(oracle(ck.Aggregate(1)), adversarial=True)


def test_a_word_is_not_taken_for_true():
    with pytest.raises(ck.InputError, match="True or False"):
        ck.auto_learner(oracle(), adversarial="no")


def test_a_nonlinear_payoff_is_predicted_and_its_best_action_identified():
    products = ck.make_oracle(Product(5, 2), outcomes=ck.Rewards())
    learner = ck.auto_learner(products, seed=0)
    assert not learner.predict([0, 3]).measured
    learner.observe([[0], [3]] * 400, ck.Bernoulli(MEANS[[0, 3]]).draw(np.random.default_rng(0), 400).ravel())
    payoff = learner.predict([0, 3])
    assert payoff.measured
    assert 0.62 < payoff.low < 0.9 * 0.8 < payoff.high < 0.82
    found = ck.identify(products, ck.Bernoulli(MEANS), epsilon=0.5, seed=0)
    assert (found.items, found.confident) == ([0, 3], True)
    assert abs(found.gap - 0.9 * (0.8 - 0.2)) < found.radius


def test_a_nonlinear_payoff_is_learnt_without_an_absent_element():
    learner = ck.auto_learner(ck.make_oracle(Product(5, 2), outcomes=ck.Rewards()), seed=0)
    for _ in range(60):
        decision = learner.ask(exclude=[0])
        assert 0 not in decision.items
        learner.tell(decision, decision.view.apply(MEANS))
    assert learner.recommend(exclude=[0]) == [2, 3]


def test_the_bounds_of_a_nonlinear_payoff_ask_for_what_the_ranges_cannot_give():
    products = ck.make_oracle(Product(5, 2), outcomes=ck.Rewards())
    with pytest.raises(ck.InputError, match="max_regret="):
        ck.gcb_bound(products, 100)
    with pytest.raises(ck.InputError, match="gap="):
        ck.gcb_first_exploitation(products)
    assert ck.gcb_bound(products, 100, max_regret=1) < ck.gcb_bound(products, 100, max_regret=2)
    assert ck.gcb_first_exploitation(products, gap=1) < ck.gcb_first_exploitation(products, gap=0.1)


def test_totals_over_too_many_actions_to_list_go_to_fpl():
    small, large = (ck.make_oracle(ck.TopK(n, 4), feedback=ck.FullBandit(), outcomes=ck.Losses()) for n in (6, 60))
    assert [ck.auto_learner(each, adversarial=True, rules=[]).name for each in (small, large)] == ["Exp2", "FPL"]

import numpy as np
import pytest
from games import LABEL_EFFICIENT

import cpmkit as ck

PAIR = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards())


def test_the_error_rate_is_within_delta_where_a_guess_is_often_wrong():
    # A loose delta and close arms make errors possible at all; the guesses after ten rounds show that.
    coins, delta = ck.Bernoulli([0.38, 0.62]), 0.2
    answers = [ck.identify(PAIR, coins, delta=delta, epsilon=0.23, seed=seed) for seed in range(40)]
    guesses = [ck.identify(PAIR, coins, max_rounds=4, seed=seed) for seed in range(40)]
    assert all(each.confident for each in answers)
    assert np.mean([each.items != [1] for each in answers]) <= delta < np.mean([each.items != [1] for each in guesses])


def test_a_tie_is_rarely_declared_decided_and_epsilon_ends_it():
    coins = ck.Bernoulli([0.5, 0.5])
    ties = [ck.identify(PAIR, coins, delta=0.1, max_rounds=300, seed=seed) for seed in range(30)]
    assert np.mean([each.confident for each in ties]) <= 0.1
    assert {each.rounds for each in ties if not each.confident} == {300}
    assert ck.identify(PAIR, coins, epsilon=0.2, seed=0).confident


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit(), ck.Aggregate(1), ck.Aggregate(2)], ids=repr)
def test_the_radius_covers_the_true_gap(feedback):
    oracle = ck.make_oracle(ck.Matching(3, 3), feedback=feedback, outcomes=ck.Losses())
    found = ck.identify(oracle, ck.Bernoulli(0.9 - 0.8 * np.eye(3).ravel()), seed=0)
    assert found.confident
    assert found.items == [(0, 0), (1, 1), (2, 2)]
    assert abs(found.gap - 1.6) < found.radius < found.gap


def test_the_radius_for_two_arms_is_hoeffdings():
    found = ck.identify(PAIR, lambda decision: [0.5], delta=0.1, max_rounds=2)
    assert found.radius == pytest.approx(np.sqrt(2 * np.log(2 / 0.05) / 2))


@pytest.mark.parametrize("arms", [3, 8])
def test_the_chances_of_error_over_all_rivals_and_all_checks_add_up_to_at_most_delta(arms):
    oracle, delta = ck.make_oracle(ck.TopK(arms, 1), outcomes=ck.Rewards()), 0.1
    # A tie ends at the first check whose radius is within epsilon, so lowering epsilon visits the checks in turn.
    epsilon, chances = 10.0, []
    for _ in range(15):
        found = ck.identify(oracle, lambda decision: [0.5], delta=delta, epsilon=epsilon, seed=0)
        # Hoeffding: after n values of each, a rival gains r on the best arm by luck with chance at most exp(-n r²).
        chances.append((arms - 1) * np.exp(-found.rounds / arms * found.radius**2))
        epsilon = 0.999 * found.radius
    assert delta / 4 < sum(chances) <= delta


def test_a_finite_game():
    assert ck.identify(ck.make_oracle(LABEL_EFFICIENT), ck.Categorical([0.2, 0.8]), seed=0).items == [1]


def test_feedback_that_never_comes_gives_no_confidence():
    assert not ck.identify(PAIR, lambda decision: None, epsilon=0.9, max_rounds=50).confident


@pytest.mark.parametrize("options", [{"delta": 95}, {"delta": 0}, {"epsilon": -1}, {"max_rounds": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(ck.InputError, match=next(iter(options))):
        ck.identify(PAIR, ck.Bernoulli([0.1, 0.9]), **options)


def test_values_far_outside_an_accepted_range_give_no_false_confidence():
    oracle = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards(out_of_range="accept"))
    wild, mild = ck.Gaussian([0.4, 0.6], 30), ck.Gaussian([0.1, 0.9], 0.2)
    assert not any(ck.identify(oracle, wild, max_rounds=100, seed=seed).confident for seed in range(10))
    found = ck.identify(oracle, mild, max_rounds=2000, seed=0)
    assert (found.items, found.confident) == ([1], True)


@pytest.mark.parametrize(("high", "value", "factor"), [(1, 0.7, 1), (1, 2, 3), (1, -0.5, 2), ([1, 0], 0.5, np.inf)])
def test_the_radius_grows_with_the_range_that_would_hold_every_value(high, value, factor):
    oracle = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards(0, high, out_of_range="accept"))
    inside, given = (ck.identify(oracle, lambda _, each=each: [each], max_rounds=2) for each in (0, value))
    assert given.radius == pytest.approx(factor * inside.radius)


def test_a_tie_that_is_known_beforehand_takes_no_rounds():
    game = ck.FiniteGame([[0, 1], [0, 1]], [["a", "a"], ["a", "a"]])
    found = ck.identify(ck.make_oracle(game), ck.Categorical([0.5, 0.5]), max_rounds=100)
    assert (found.confident, found.rounds) == (True, 0)


def test_confident_is_a_plain_bool_whatever_epsilons_type():
    assert ck.identify(PAIR, ck.Bernoulli([0.1, 0.9]), epsilon=np.float64(0.5), seed=0).confident is True

"""Each environment draws from the distribution that it states."""

import numpy as np
import pytest

import cpmkit as ck

P = np.array([0.0, 0.2, 0.8])
DRAWS = 40_000


@pytest.mark.parametrize(
    ("environment", "means", "variances"),
    [
        (ck.Bernoulli(P), P, P * (1 - P)),
        (ck.Beta([0, 0.2, 1], concentration=7), [0, 0.2, 1], [0, 0.02, 0]),
        (ck.Gaussian([-3, 0, 40], [0, 1, 2]), [-3, 0, 40], [0, 1, 4]),
        (ck.Categorical(P), P, P * (1 - P)),
        (ck.Empirical([[7], [0, 0, 0, 4], [1, 3]]), [7, 1, 2], [0, 3, 1]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_draws_have_the_stated_moments(environment, means, variances):
    drawn = environment.draw(np.random.default_rng(0), DRAWS)
    assert environment.means == pytest.approx(means)
    assert (np.abs(drawn.mean(axis=0) - means) <= 4 * np.sqrt(np.array(variances) / DRAWS)).all()
    assert drawn.var(axis=0) == pytest.approx(variances, rel=0.04)


def test_categorical_picks_one_column_and_empirical_resamples_each_element_alone():
    rng = np.random.default_rng(0)
    assert (ck.Categorical(P).draw(rng, 500).sum(axis=1) == 1).all()
    assert set(map(tuple, ck.Empirical([[0, 1], [2, 3]]).draw(rng, 200))) == {(0, 2), (0, 3), (1, 2), (1, 3)}


def test_an_environment_keeps_its_own_copy():
    means, table = P.copy(), np.ones((2, 3))
    bernoulli, replay = ck.Bernoulli(means), ck.Replay(table)
    means[:], table[:] = 0.5, 0.5
    assert (bernoulli.means.tolist(), replay.table.min()) == (P.tolist(), 1)


def test_a_randomised_adversary_gets_the_same_dice_whatever_it_drew_before():
    def firsts(extra, seed):
        drawn = []

        def function(past, rng):
            drawn.append(rng.random(1 + extra)[0])
            return [0, 1]

        learner = ck.FPL(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Losses()), seed=0)
        ck.simulate(learner, ck.Adversary(function, randomised=True), 150, seed=seed)
        return drawn

    assert firsts(0, 1) == firsts(3, 1) != firsts(0, 2)
    assert len(set(firsts(0, 1))) == 150


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ck.Bernoulli([0.5, 1.5]), r"means\[1\] is 1.5"),
        (lambda: ck.Bernoulli([[0.5], [0.5]]), r"ravel\(\)"),
        (lambda: ck.Bernoulli([]), "at least one"),
        (lambda: ck.Beta([np.nan]), "means"),
        (lambda: ck.Beta([0.5], concentration=0), "concentration"),
        (lambda: ck.Gaussian([0, 0], -1), "sd must"),
        (lambda: ck.Gaussian([0, 0], [1, 1, 1]), "sd must"),
        (lambda: ck.Categorical([0.5, 0.6]), "sums to 1.1"),
        (lambda: ck.Empirical("ab"), "a list or a dict"),
        (lambda: ck.Empirical([[1], []]), r"samples\[1\]"),
        (lambda: ck.Replay([1, 2]), "table"),
        (lambda: ck.Replay([[1]]).draw(np.random.default_rng(0), 1), "Pass it to simulate"),
        (lambda: ck.Adversary(lambda past, rng: [0]), "randomised=True"),
        (lambda: ck.Adversary([0, 1]), r"function\(past\)"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises(ck.InputError, match=message):
        build()


def test_a_users_function_that_gives_the_wrong_outcomes_is_named():
    class Narrow(ck.Environment):
        def draw(self, rng, rounds):
            return np.zeros((rounds, 1))

    oracle = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Losses())
    with pytest.raises(ck.InputError, match=r"Narrow.draw\(\)"):
        ck.simulate(ck.FPL(oracle), Narrow([0, 0]), 5)
    with pytest.raises(ck.InputError, match="answer in round 4"):
        ck.simulate(ck.FPL(oracle), ck.Adversary(lambda past: [0, np.nan if len(past) == 3 else 1]), 5)

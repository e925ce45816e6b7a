"""What holds for all built-in learners, beyond the contract of `cpmkit.testing`.

The contract shows that exclusions, late tells and missing values are accepted. These show that learning survives them.
"""

from collections import Counter

import numpy as np
import pytest

import cpmkit as ck

ON_SUMS = ["GCB", "PEGE", "FPL", "Thompson", "CombUCB", "Exp2", "MirrorDescent", "Greedy", "ESCB", "IDS"]
EVERY = pytest.mark.parametrize("name", [*ON_SUMS, "CBP", "Balaton"])
TRIANGLE = ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2)
DIRECT, DETOUR = [(0, 2)], [(0, 1), (1, 2)]


def make(name, oracle, seed=0):
    # Plain greedy play promises nothing.
    return getattr(ck, name)(oracle, seed=seed, **({"optimism": 3, "epsilon": 0.15} if name == "Greedy" else {}))


def three_arms(name):
    """Return three arms of which one is played and seen. Some need a game, whose outcome is the arm that wins."""
    if name in ("CBP", "Balaton"):
        return ck.make_oracle(ck.FiniteGame(1 - np.eye(3), np.eye(3, dtype=int).tolist()))
    return ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())


def winners(chances, rounds):
    return np.eye(3)[np.random.default_rng(0).choice(3, rounds, p=chances)]


def play(learner, table, **options):
    decisions = []
    for outcome in np.asarray(table, dtype=float):
        decisions.append(decision := learner.ask(**options))
        learner.tell(decision, decision.view.apply(outcome))
    return decisions


def share(decisions, items):
    return np.mean([each.items == items for each in decisions])


@pytest.mark.parametrize("name", ON_SUMS)
@pytest.mark.parametrize(
    ("problem", "outcomes", "values", "best"),
    [
        (TRIANGLE, ck.Losses(10, 20), [10.2, 10.2, 15], DIRECT),
        (TRIANGLE, ck.Rewards(10, 20), [10.2, 10.2, 15], DETOUR),
        (TRIANGLE, ck.Rewards(-20, -10), [-10.2, -10.2, -15], DIRECT),
        (TRIANGLE, ck.Losses(-20, -10), [-10.2, -10.2, -15], DETOUR),
        (TRIANGLE, ck.Losses(5, 20), [5.2, 5.2, 18], DETOUR),
        (TRIANGLE, ck.Rewards(5, 20), [5.2, 5.2, 18], DIRECT),
        (TRIANGLE, ck.Losses([2, 0, 0], [2, 10, 10]), [2, 1, 9], DETOUR),
        (ck.Knapsack([1, 1, 1], 3), ck.Rewards(-1, 2), [0.9, -0.8, 1.5], [0, 2]),
        (ck.Explicit([[], [0], [1, 2]], 3), ck.Losses(-1, 3), [0.9, 0.5, 0.6], []),
    ],
    ids=["loss", "gain", "negative-gain", "negative-loss", "long-loss", "short-gain", "fixed", "subset", "nothing"],
)
def test_best_means_best_in_the_users_units(name, problem, outcomes, values, best):
    learner = make(name, ck.make_oracle(problem, outcomes=outcomes), seed=0)
    decisions = play(learner, [values] * 600)
    assert learner.recommend() == best
    assert share(decisions[-200:], best) >= 0.7


@EVERY
def test_it_settles_on_the_best_that_is_present_and_then_on_one_that_returns(name):
    learner, table = make(name, three_arms(name), seed=0), winners([0.02, 0.3, 0.68], 2000)
    without = play(learner, table[:400], exclude=[2])
    assert share(without, [2]) == 0
    assert share(without[-200:], [1]) > 0.7
    assert learner.recommend(exclude=[2]) == [1]
    assert share(play(learner, table[400:])[-300:], [2]) > 0.7


@EVERY
def test_it_learns_from_late_shuffled_tells_of_which_a_third_are_empty(name):
    learner, rng = make(name, three_arms(name), seed=0), np.random.default_rng(1)
    for table in np.split(winners([0.1, 0.8, 0.1], 800), 20):
        burst = [learner.ask() for _ in table]
        for turn in rng.permutation(len(burst)):
            learner.tell(burst[turn].id, None if rng.random() < 1 / 3 else burst[turn].view.apply(table[turn]))
    assert learner.recommend() == [1]
    assert share(burst, [1]) > 0.7


@pytest.mark.parametrize("name", ON_SUMS)
@pytest.mark.parametrize("outcomes", [ck.Rewards(), ck.Losses()], ids=str)
def test_a_missing_value_is_not_read_as_zero(name, outcomes):
    learner = make(name, ck.make_oracle(ck.TopK(3, 2), outcomes=outcomes), seed=0)
    rng, values = np.random.default_rng(0), np.array([0.9, 0.6, 0.3])
    for _ in range(800):
        decision = learner.ask()
        lost = rng.random() < 0.8
        learner.tell(decision, [None if lost and each == 0 else values[each] for each in decision.view.elements])
    assert learner.recommend() == ([0, 1] if outcomes.sign < 0 else [1, 2])


@EVERY
def test_a_first_burst_of_asks_tries_every_arm(name):
    learner = make(name, three_arms(name), seed=0)
    counts = Counter(learner.ask().items[0] for _ in range(90))
    assert min(counts[arm] for arm in range(3)) >= 5


@EVERY
def test_ties_are_broken_fairly_and_by_the_seed(name):
    oracle = three_arms(name)

    def advice(seed):
        return make(name, oracle, seed=seed).recommend()[0]

    advised = [advice(seed) for seed in range(90)]
    assert np.bincount(advised, minlength=3).min() >= 15
    assert advised[:20] == [advice(seed) for seed in range(20)]


@pytest.mark.parametrize("name", ON_SUMS)
def test_equal_arms_get_equal_work_over_seeds(name):
    oracle = three_arms(name)
    runs = [play(make(name, oracle, seed=seed), np.full((30, 3), 0.5)) for seed in range(40)]
    assert np.bincount([each.action[0] for run in runs for each in run], minlength=3).min() >= 0.2 * 30 * 40

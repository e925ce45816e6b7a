import math
from itertools import product

import numpy as np
import pytest
from cpmkit_coverage import Coverage

import cpmkit as ck
from cpmkit.testing import BackendContract, LearnerContract, ProblemContract

# "wide" reaches the most, so greedy starts with it, but "left" and "right" together are best.
EDGES = [("left", 1), ("left", 2), ("right", 3), ("right", 4), ("wide", 2), ("wide", 3), ("wide", 5), ("poor", 1)]
MEANS = np.array([0.9, 0.9, 0.9, 0.9, 0.9, 0.9, 0.2, 0.3])
TRAP = Coverage(EDGES, 2)
WEIGHTED = Coverage([*EDGES, ("far", 6), ("left", 6)], 3, worth={2: 3, 6: 0.5})
BACKENDS = ["coverage-exact", "coverage-greedy"]


def sites_of(solution):
    return TRAP.chosen_sites(TRAP.labels.take(solution.action))


class TestProblem(ProblemContract):
    @pytest.fixture(params=[TRAP, WEIGHTED], ids=repr)
    def problem(self, request):
        return request.param


class TestBackends(BackendContract):
    @pytest.fixture(params=BACKENDS)
    def oracle(self, request):
        return ck.make_oracle(WEIGHTED, backend=request.param)


class TestGCB(LearnerContract):
    @pytest.fixture(params=BACKENDS)
    def make_learner(self, request):
        oracle = ck.make_oracle(TRAP, backend=request.param)
        return lambda seed: ck.GCB(oracle, seed=seed)


def test_value_is_the_expected_worth_over_all_outcomes():
    means, action = np.linspace(0.1, 0.9, WEIGHTED.dim), np.array([0, 1, 4, 5, 6, 8, 9])
    expected = 0
    for fired in map(np.array, product([False, True], repeat=len(action))):
        reached = {target for _, target in WEIGHTED.labels.take(action[fired])}
        chance = np.where(fired, means[action], 1 - means[action]).prod()
        expected += chance * sum({2: 3, 6: 0.5}.get(target, 1) for target in reached)
    assert WEIGHTED.value(action, means) == pytest.approx(expected)


def test_greedy_declares_its_ratio_and_can_miss():
    exact, greedy = (ck.make_oracle(TRAP, backend=name) for name in BACKENDS)
    (best,), (found,) = exact.best(MEANS), greedy.best(MEANS)
    assert (sites_of(best), best.cost, best.optimal) == (["left", "right"], pytest.approx(3.6), True)
    assert ("wide" in sites_of(found), found.cost, found.optimal) == (True, pytest.approx(2.99), False)
    assert (greedy.guarantee.exact, greedy.guarantee.ratio) == (False, 1 - 1 / math.e)


def test_auto_is_exact_or_asks_before_it_approximates():
    assert ck.make_oracle(TRAP).backend == "coverage-exact"
    large = Coverage([(site, (site + step) % 500) for site in range(500) for step in range(5)], 100)
    with pytest.raises(ck.BackendError, match='backend="coverage-greedy"'):
        ck.make_oracle(large)
    assert ck.make_oracle(large, backend="coverage-greedy").best(np.ones(large.dim))[0].cost == 500


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(2)], ids=repr)
def test_gcb_learns_the_best_sites_which_a_sum_would_miss(feedback, tmp_path):
    learner = ck.GCB(ck.make_oracle(TRAP, feedback=feedback), seed=0)
    run = ck.simulate(learner, ck.Bernoulli(MEANS), 5_000, seed=0)
    ck.save(learner, tmp_path / "sites")
    assert TRAP.chosen_sites(ck.load(tmp_path / "sites").recommend()) == ["left", "right"]
    assert "wide" in sites_of(learner.oracle.argmin(-MEANS))
    # The second best action alone would lose 0.61 a round.
    assert run.final_regret < 0.1 * 0.61 * 5_000


def test_with_the_greedy_oracle_regret_is_linear_but_within_the_ratio():
    learner = ck.GCB(ck.make_oracle(TRAP, backend="coverage-greedy"), seed=0)
    with pytest.raises(ck.InputError, match="best="):
        ck.simulate(learner, ck.Bernoulli(MEANS), 10)
    run = ck.simulate(learner, ck.Bernoulli(MEANS), 5_000, seed=0, best=ck.make_oracle(TRAP))
    assert 0.5 < run.final_regret / 5_000 < 0.7 < 3.6 / math.e


def test_gcb_does_not_trust_the_gap_between_greedy_answers():
    # With one site to choose, both backends rank alike, and only the guarantee differs.
    problem, world = Coverage([("good", 1), ("poor", 1)], 1), ck.Bernoulli([1, 0])
    learners = [ck.GCB(ck.make_oracle(problem, backend=name), tuning="paper", alpha=0.5, seed=0) for name in BACKENDS]
    exact, greedy = (ck.simulate(learner, world, 2_000, seed=0, best=1.0).observations for learner in learners)
    assert greedy > 20 * exact > 0


def test_an_absent_site_is_not_chosen():
    learner = ck.GCB(ck.make_oracle(TRAP), seed=0)
    absent = TRAP.edges_of("left") + TRAP.edges_of("wide")
    assert TRAP.chosen_sites(learner.ask(exclude=absent).items) == ["right", "poor"]


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (EDGES, {"k": 5}, "only 4 sites"),
        ([*EDGES, EDGES[0]], {"k": 1}, "more than once"),
        (["ab"], {"k": 1}, r"Give \(site, target\) pairs"),
        (EDGES, {"k": 1, "worth": {9: 1}}, "no target 9"),
        (EDGES, {"k": 1, "worth": {1: -1}}, "above zero"),
        (EDGES, {"k": 1, "worth": [1, 2]}, "must be a dict"),
    ],
)
def test_wrong_arguments_are_named(edges, options, message):
    with pytest.raises(ck.InputError, match=message):
        Coverage(edges, **options)

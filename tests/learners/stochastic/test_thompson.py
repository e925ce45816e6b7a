"""Thompson and CombUCB, played as a user would."""

import pickle
import tracemalloc

import numpy as np
import pytest

import cpmkit as ck

BOTH = pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])


def rewards(problem, feedback=None):
    return ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())


def play(learner, table):
    decisions = []
    for outcome in table:
        decisions.append(decision := learner.ask())
        learner.tell(decision, decision.view.apply(np.asarray(outcome, dtype=float)))
    return decisions


def regret(learner, environment, rounds, seed=0):
    return ck.simulate(learner, environment, rounds, seed=seed).final_regret


LEARNERS = {
    "thompson": lambda p, o: ck.Thompson(ck.make_oracle(p, outcomes=o), seed=0),
    "plain": lambda p, o: ck.Thompson(ck.make_oracle(p, outcomes=o), tuning="paper", seed=0),
    "totals": lambda p, o: ck.Thompson(ck.make_oracle(p, outcomes=o, feedback=ck.FullBandit()), seed=0),
    "probes": lambda p, o: ck.Thompson(ck.make_oracle(p, outcomes=o, feedback=ck.Aggregate(1)), seed=0),
    "ucb": lambda p, o: ck.CombUCB(ck.make_oracle(p, outcomes=o), seed=0),
    "ucb-paper": lambda p, o: ck.CombUCB(ck.make_oracle(p, outcomes=o), tuning="paper", seed=0),
}


@pytest.mark.parametrize("name", ["plain", "totals", "probes", "ucb-paper"])
@pytest.mark.parametrize(
    ("outcomes", "values", "best"),
    [
        (ck.Losses(10, 20), [10.2, 10.2, 15], [(0, 2)]),
        (ck.Rewards(10, 20), [10.2, 10.2, 15], [(0, 1), (1, 2)]),
        (ck.Rewards(-20, -10), [-10.2, -10.2, -15], [(0, 2)]),
        (ck.Losses([2, 0, 0], [2, 10, 10]), [2, 1, 9], [(0, 1), (1, 2)]),
    ],
    ids=["losses", "rewards", "negative", "fixed-link"],
)
def test_best_means_best_in_the_users_units(name, outcomes, values, best):
    learner = LEARNERS[name](ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2), outcomes)
    last = play(learner, [values] * 400)[-100:]
    assert learner.recommend() == best
    assert sum(each.items == best for each in last) >= 85


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=str)
def test_two_large_disjoint_actions_do_not_trap_it(feedback):
    oracle = rewards(ck.Explicit([list(range(45)), list(range(45, 90))], 90), feedback)
    coins = ck.Bernoulli(np.repeat([0.7, 0.9], 45))
    assert np.mean([regret(ck.Thompson(oracle, seed=seed), coins, 300, seed) for seed in range(8)]) < 600


@BOTH
def test_low_noise_is_exploited_though_the_range_is_wide(kind):
    oracle = ck.make_oracle(ck.TopK(10, 2), outcomes=ck.Losses(0, 1000, out_of_range="accept"))
    times = ck.Gaussian(np.linspace(20, 40, 10), 1.0)
    assert regret(kind(oracle, seed=0), times, 2000) < 0.1 * regret(ck.CombUCB(oracle, tuning="paper"), times, 2000)


def test_rare_clicks_are_learnt():
    rates, oracle = np.r_[np.full(9, 0.005), 0.03], rewards(ck.TopK(10, 1))
    lost = [regret(ck.Thompson(oracle, seed=seed), ck.Bernoulli(rates), 10_000, seed) for seed in range(3)]
    assert np.mean(lost) < 0.4 * 10_000 * (rates.max() - rates.mean())


@pytest.mark.parametrize("name", ["thompson", "totals", "ucb"])
def test_routes_on_a_graph_with_cycles_never_need_negative_weights(name, monkeypatch):
    edges = [(v, v + 1) for v in range(16) if v % 4 < 3] + [(v, v + 4) for v in range(12)]
    learner = LEARNERS[name](ck.Paths(edges, 0, 15, directed=False), ck.Losses(0, 10, out_of_range="accept"))
    solve, least = learner.oracle.minimiser, []
    monkeypatch.setattr(learner.oracle, "minimiser", lambda w, exclude: least.append(w.min()) or solve(w, exclude))
    means = np.random.default_rng(0).uniform(0.1, 2, 24)
    run = ck.simulate(learner, ck.Gaussian(means, 0.1), 1200, seed=0)
    assert min(least) >= 0
    assert run.final_regret - np.interp(900, run.rounds, run.regret) < 0.2 * 300
    assert means[learner.oracle.index(learner.recommend())].sum() < learner.oracle.best(means)[0].cost + 0.1


@pytest.mark.parametrize("chances", [[0.35, 0.65], [0.65, 0.35], [0.5, 0.5]])
def test_it_pays_for_labels_though_asking_is_never_best(chances):
    game = ck.FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]])
    oracle = ck.make_oracle(game)
    assert np.mean([regret(ck.Thompson(oracle, seed=s), ck.Categorical(chances), 1500, s) for s in range(3)]) < 75


@pytest.mark.parametrize(
    ("problem", "feedback"),
    [
        (ck.TopK(4, 1), ck.LinearFeedback(lambda action: np.eye(4) if action[0] == 0 else None)),
        (ck.Explicit([[0], [1], [0, 1], [1, 2], [0, 2], [3], [0, 3]], 4), ck.Aggregate(2)),
        (ck.Matching(2, 2), ck.Aggregate(1, observers_only=True)),
        (ck.TopK(4, 3), ck.Aggregate(2, observers_only=True)),
    ],
    ids=["custom", "short-actions", "observers-1", "observers-2"],
)
def test_it_learns_where_good_actions_may_show_nothing(problem, feedback):
    oracle, means = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Losses()), [0.9, 0.8, 0.7, 0.2]
    learners = [ck.Thompson(oracle, seed=seed) for seed in range(30)]
    regrets = [regret(each, ck.Bernoulli(means), 800, seed) for seed, each in enumerate(learners)]
    assert np.median(regrets) < 120
    assert np.mean(regrets) < 150
    # A gap of 0.1 is within the luck of so few sums in about one run of ten.
    assert sum(each.recommend() == oracle.labels.take(oracle.best(means)[0].action) for each in learners) >= 21


def test_games_that_cannot_be_learnt_are_refused():
    blind = ck.make_oracle(ck.FiniteGame([[0, 1], [1, 0]], [[0, 0], [0, 0]]))
    for oracle in (blind, rewards(ck.TopK(3, 1), ck.LinearFeedback(lambda action: [[1, 0, 0]]))):
        with pytest.raises(ck.UnobservableError):
            ck.Thompson(oracle)


@BOTH
def test_a_burst_of_asks_spreads_and_ties_are_fair(kind):
    oracle = rewards(ck.TopK(5, 1))
    learner = kind(oracle, seed=0)
    learner.observe([[arm] for arm in range(5)] * 4, [0.0] * 10 + [1.0] * 10)
    assert np.bincount([learner.ask().action[0] for _ in range(200)], minlength=5).min() >= 20
    firsts = [kind(oracle, seed=seed).ask().action[0] for seed in range(200)]
    assert np.bincount(firsts, minlength=5).min() >= 20


@BOTH
def test_absent_elements_are_never_chosen(kind):
    learner = kind(rewards(ck.TopK(4, 2)), seed=0)
    assert all(set(learner.ask(exclude=[0, 2]).items) == {1, 3} for _ in range(10))


def test_the_feedback_budget_holds_in_every_prefix():
    learner = ck.Thompson(rewards(ck.TopK(6, 2)), feedback_budget=0.15, seed=0)
    decisions = play(learner, np.random.default_rng(0).random((1500, 6)) < [0.2, 0.3, 0.9, 0.4, 0.8, 0.1])
    asked = np.cumsum([each.matrix.shape[0] > 0 for each in decisions])
    assert (asked <= 0.15 * np.arange(1, 1501) + 1e-6).all()
    assert sum(each.items == [2, 4] for each in decisions[-500:]) > 450


def test_per_round_features_give_each_context_its_own_best_action():
    rng, weights = np.random.default_rng(0), np.array([0.5, -0.3, 0.2])
    oracle = ck.make_oracle(ck.TopK(8, 2), outcomes=ck.Rewards(-2, 2, out_of_range="accept"))
    learner = ck.Thompson(oracle, features=rng.normal(size=(8, 3)), seed=0)
    for _ in range(10):
        burst = [(learner.ask(features=context), context) for context in rng.normal(size=(5, 8, 3))]
        for decision, context in reversed(burst):
            learner.tell(decision.id, [None, context[decision.action[1]] @ weights + rng.normal(0, 0.02)])
    context = rng.normal(size=(8, 3))
    assert learner.estimate(features=context).mean == pytest.approx(context @ weights, abs=0.03)
    assert learner.recommend(features=context) == sorted(np.argsort(context @ weights)[-2:])


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(2), ck.Aggregate(2, observers_only=True)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"half_life": 20, "feedback_budget": 0.7}, {"features": np.tri(9, 4)}], ids=str
)
def test_a_restored_learner_goes_on_exactly(feedback, options, tmp_path):
    table = np.random.default_rng(0).random((60, 9))
    learner = ck.Thompson(rewards(ck.Matching(3, 3), feedback), seed=0, **options)
    learner.observe([[(0, 0), (1, 1)]], [1.0])
    play(learner, table[:30])
    ck.save(learner, tmp_path / "learner")
    copies = [ck.load(tmp_path / "learner"), pickle.loads(pickle.dumps(learner))]
    learner.estimate(), learner.recommend()
    expected = play(learner, table[30:])
    assert all(play(copy, table[30:]) == expected for copy in copies)


def test_sums_over_ten_thousand_elements_need_little_memory():
    oracle = rewards(ck.Matching(100, 100), ck.Aggregate(3))
    play(ck.Thompson(oracle), np.zeros((2, 10_000)))
    tracemalloc.start()
    play(ck.Thompson(oracle), np.zeros((20, 10_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 0.5}, "pair"),
        ({"prior": ([0, 0], 1)}, "one per element"),
        ({"prior": (0, -1)}, "negative"),
        ({"features": np.ones((2, 2))}, "shape"),
        ({"features": np.ones((3, 2)), "prior": ([0, 0, 0], 1)}, "one per feature"),
        ({"half_life": 0}, "above zero"),
        ({"noise": 0}, "above zero"),
        ({"feedback_budget": 20}, "share"),
        ({"tuning": "fast"}, "paper"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ck.InputError, match=message):
        ck.Thompson(rewards(ck.TopK(3, 1)), **options)


def test_the_one_untried_element_is_soon_tried():
    means = np.r_[np.linspace(0.45, 0.9, 29), 1.0]
    for seed in range(10):
        learner = ck.Thompson(rewards(ck.TopK(30, 1)), seed=seed)
        learner.observe([[arm] for arm in range(29)] * 20, np.r_[means[:29] - 0.05, means[:29] + 0.05].tolist() * 10)
        play(learner, [means] * 60)
        assert learner.recommend() == [29]


def test_wide_ranges_do_not_send_it_down_every_side_street():
    side = 20
    nodes = range(side * side)
    edges = [(v, v + 1) for v in nodes if (v + 1) % side] + [(v, v + side) for v in nodes[:-side]]
    free_flow = np.random.default_rng(0).uniform(1, 3, len(edges))
    problem = ck.Paths(edges, 0, nodes[-1], directed=False)
    oracle = ck.make_oracle(problem, outcomes=ck.Losses(free_flow, 10 * free_flow))
    traffic = ck.Gaussian(1.1 * free_flow, 0.01 * free_flow)
    plain = regret(ck.Thompson(oracle, tuning="paper", seed=0), traffic, 200)
    assert regret(ck.Thompson(oracle, seed=0), traffic, 200) < 0.2 * plain


@pytest.mark.parametrize("size", [1, 2])
def test_a_burst_of_asks_spreads_its_probes(size):
    learner = ck.Thompson(rewards(ck.TopK(6, 6), ck.Aggregate(size)), seed=0)
    learner.observe([[0], [1], [2], [3]] * 3, [0.5] * 12)
    assert np.bincount(np.concatenate([learner.ask().probe for _ in range(12)])).tolist() == [2 * size] * 6


def test_a_decision_that_is_never_told_does_not_block_its_probe():
    learner = ck.Thompson(rewards(ck.TopK(3, 3), ck.Aggregate(1)), seed=0)
    lost = learner.ask()
    assert lost.probe[0] in [each.probe[0] for each in play(learner, np.full((4, 3), 0.5))]


def test_a_few_misleading_labels_do_not_end_the_buying():
    game = ck.FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]])
    for seed in range(3):
        learner = ck.Thompson(ck.make_oracle(game), seed=seed)
        while learner.belief.evidence.size < 3:
            play(learner, [[0, 1]])
        assert regret(learner, ck.Categorical([0.8, 0.2]), 600, seed) < 0.5 * 600 * 0.6


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(1), ck.Aggregate(2), ck.FullBandit()], ids=str)
def test_the_element_that_is_left_out_is_chosen_fairly(feedback):
    oracle = rewards(ck.TopK(5, 4), feedback)
    left_out = [10 - ck.Thompson(oracle, seed=seed).ask().action.sum() for seed in range(200)]
    assert np.bincount(left_out, minlength=5).min() >= 25


def test_a_simulation_still_refuses_a_value_outside_its_range():
    class Wild(ck.Environment):
        def draw(self, rng, rounds):
            return np.full((rounds, 3), 0.5) + 2 * (np.arange(rounds) == 5)[:, None]

    learner = ck.Thompson(rewards(ck.TopK(3, 1), ck.SemiBandit()), seed=0)
    with pytest.raises(ck.FeedbackError, match=r"(?i)decision 6.*outside"):
        ck.simulate(learner, Wild([0.5] * 3), 100, seed=0)

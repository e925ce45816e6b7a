import math
from itertools import product

import numpy as np
import pytest
from games import APPLE_TASTING, LABEL_EFFICIENT

import cpmkit as ck


def algorithm_1(oracle, alpha, outcomes):
    """Lin et al.'s box, line by line, with the actions listed. Yields each round's action and whether it explores."""
    everything = [np.flatnonzero(row) for row in product((0, 1), repeat=oracle.dim)]
    actions = [action for action in everything if oracle.problem.contains(action)]
    sigma = oracle.observer_set().observers
    inverse = np.linalg.pinv(np.vstack([each.matrix.toarray() for each in sigma]))
    t, estimates = 0, []
    while True:
        exploit = False
        if t > 0:
            nu = np.mean(estimates, axis=0)
            nu = np.clip(nu, 0, 1) if oracle.observer_set().rank == oracle.dim else nu
            best, second = sorted(actions, key=lambda action: -nu[action].sum())[:2]
            f, n = math.log(t) + 2 * math.log(len(actions)), len(estimates)
            exploit = nu[best].sum() - nu[second].sum() > math.sqrt(alpha * f / n) or n > t ** (2 / 3) * f
        if exploit:
            yield best, False
            t += 1
            continue
        y = []
        for observer in sigma:
            yield observer.action, True
            y.append(observer.matrix @ outcomes[t])
            t += 1
        estimates.append(inverse @ np.concatenate(y))


@pytest.mark.parametrize(
    ("problem", "feedback", "alpha"),
    [
        (ck.Matching(3, 3), ck.Aggregate(1), 0.1),
        (ck.Matching(3, 3), ck.Aggregate(2, observers_only=True), 0.1),
        (ck.Matching(3, 3), ck.FullBandit(), 0.1),
        (ck.Matching(3, 3, partial=True), ck.SemiBandit(), 0.1),
        # Here the gap never suffices, so it is the cap t^(2/3) f(t) that ends exploration.
        (ck.TopK(2, 1), ck.FullInformation(), 1e9),
    ],
)
def test_the_paper_tuning_is_algorithm_1(problem, feedback, alpha):
    problem.log_count = math.log(sum(problem.contains(np.flatnonzero(x)) for x in product((0, 1), repeat=problem.dim)))
    oracle = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())
    rng = np.random.default_rng(1)
    outcomes = np.linspace(0.25, 0.75, problem.dim) ** 2 + rng.permutation(problem.dim) / (4 * problem.dim)
    outcomes = outcomes + rng.uniform(-0.05, 0.05, (800, problem.dim))
    learner, exploring = ck.GCB(oracle, tuning="paper", alpha=alpha, seed=0), []
    for outcome, (action, explores) in zip(outcomes[:-10], algorithm_1(oracle, alpha, outcomes), strict=False):
        decision = learner.ask()
        assert (decision.action.tolist(), decision.matrix.shape[0] > 0) == (action.tolist(), explores)
        learner.tell(decision, decision.matrix @ outcome)
        exploring.append(int(explores))
    assert {-1, 1} <= set(np.diff(exploring)), "both branches must fire, each after the other"


def crowd(feedback=None, side=4):
    return ck.make_oracle(ck.Matching(side, side), feedback=feedback or ck.Aggregate(1), outcomes=ck.Rewards())


def random_regret(oracle, means, rounds):
    return rounds * (oracle.best(means)[0].cost - oracle.max_size * means.mean())


MEANS = np.random.default_rng(0).uniform(0.1, 0.9, 16)


@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
@pytest.mark.parametrize(
    "feedback", [ck.Aggregate(2), ck.FullBandit(), ck.SemiBandit(), ck.FullInformation()], ids=repr
)
def test_the_default_learns(kind, feedback):
    oracle = crowd(feedback)
    run = ck.simulate(kind(oracle, seed=0), ck.Bernoulli(MEANS), 30_000, seed=0)
    assert run.final_regret < 0.2 * random_regret(oracle, MEANS, 30_000)


def test_the_papers_constants_only_explore():
    run = ck.simulate(ck.GCB(crowd(), tuning="paper"), ck.Bernoulli(MEANS), 1600, seed=0)
    assert run.final_regret == pytest.approx(random_regret(crowd(), MEANS, 1600))


@pytest.mark.parametrize("make", [ck.GCB, ck.PEGE, lambda it, seed: ck.GCB(it, seed=seed, tuning="paper", alpha=0.05)])
def test_skipping_stretches_changes_no_decision(make):
    skipping, stepping = make(crowd(), seed=3), make(crowd(), seed=3)
    stepping._stretch = lambda most: None
    runs = [ck.simulate(each, ck.Bernoulli(MEANS), 1500, seed=1) for each in (skipping, stepping)]
    assert runs[0].regret == pytest.approx(runs[1].regret)
    assert skipping.passes == stepping.passes < 1500 / 16


def test_peges_paper_schedule():
    learner = ck.PEGE(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), tuning="paper")
    expected = "".join("oo" + "." * math.ceil(math.sqrt(phase)) for phase in range(1, 12))
    played = ""
    for _ in expected:
        decision = learner.ask()
        learner.tell(decision, decision.matrix @ np.array([0.2, 0.7]))
        played += "o" if decision.probes else "."
    assert played == expected


@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
@pytest.mark.parametrize("tuning", ["default", "paper"])
@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit(), ck.Aggregate(1)], ids=repr)
@pytest.mark.parametrize(("outcomes", "best"), [(ck.Losses(10, 20), [(0, 2)]), (ck.Rewards(10, 20), [(0, 1), (1, 2)])])
def test_best_means_best_in_the_users_units(kind, tuning, feedback, outcomes, best):
    oracle = ck.make_oracle(ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2), feedback=feedback, outcomes=outcomes)
    learner = kind(oracle, tuning=tuning, seed=0)
    ck.simulate(learner, ck.Empirical([[10.2], [10.2], [15]]), 60, seed=0)
    assert learner.recommend() == best


@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_totals_on_a_graph_with_cycles_need_no_negative_weights(tuning):
    edges = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 4), (3, 4), (3, 5), (4, 5)]
    oracle = ck.make_oracle(ck.Paths(edges, 0, 5, directed=False), feedback=ck.FullBandit(), outcomes=ck.Losses())
    means = np.array([0, 0.9, 0, 0.9, 0, 0, 0, 0.9])
    learner = ck.PEGE(oracle, tuning=tuning, seed=0)
    ck.simulate(learner, ck.Bernoulli(means), 2000, seed=0)
    assert oracle.value(oracle.index(learner.recommend()), means) == 0


@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_a_single_action_is_simply_played(tuning):
    learner = ck.GCB(ck.make_oracle(ck.TopK(2, 2), outcomes=ck.Losses()), tuning=tuning)
    assert ck.simulate(learner, ck.Bernoulli([0.5, 0.5]), 10**7, seed=0).final_regret == 0
    assert learner.passes == 1


@pytest.mark.parametrize("feedback", [ck.Aggregate(2, observers_only=True), ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_a_worker_who_never_comes_does_not_keep_it_exploring(feedback):
    problem = ck.Matching(3, ["ana", "bo", "cy", "di"])
    oracle = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())
    learner, away = ck.GCB(oracle, seed=0), problem.pairs(right="di")
    means, rng, explored = 0.1 + 0.8 * np.eye(3, 4).ravel(), np.random.default_rng(0), 0
    for _ in range(1500):
        decision = learner.ask(exclude=away)
        assert not set(decision.items) & set(away)
        learner.tell(decision, decision.view.apply(1.0 * (rng.random(12) < means)))
        explored += bool(decision.probes)
    assert explored < 450


@pytest.mark.parametrize(
    "feedback", [ck.Aggregate(2), ck.Aggregate(3), ck.LinearFeedback(lambda action: np.eye(12)[action])], ids=repr
)
def test_it_learns_although_an_absence_rules_out_observers_from_the_start(feedback):
    problem, losses = ck.Matching(3, 4), []
    oracle, away = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards()), problem.pairs(right=0)
    for seed in range(4):
        rng, learner = np.random.default_rng(seed), ck.GCB(oracle, seed=seed)
        means = rng.permutation(np.linspace(0.1, 0.9, 12))
        for _ in range(1000):
            decision = learner.ask(exclude=away)
            learner.tell(decision, decision.view.apply(1.0 * (rng.random(12) < means)))
        best = oracle.best(means, exclude=problem.index(away))[0].cost
        losses.append(best - means[problem.index(learner.recommend(exclude=away))].sum())
    assert np.mean(losses) < 0.1


def test_a_burst_of_asks_walks_through_the_observers():
    learner = ck.GCB(crowd(), seed=0)
    assert len({learner.ask().probes[0][0] for _ in range(16)}) == 16


def test_ties_are_broken_fairly_by_the_seed():
    oracle = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())
    picks = [ck.GCB(oracle, seed=seed).recommend()[0] for seed in range(150)]
    assert np.bincount(picks).min() > 30


def test_a_timed_out_answer_proves_no_gap(monkeypatch):
    def passes(optimal):
        oracle = crowd(side=2)
        best = oracle.best
        monkeypatch.setattr(
            oracle, "best", lambda *a, **k: [ck.Solution(each.action, each.cost, optimal) for each in best(*a, **k)]
        )
        learner = ck.GCB(oracle, tuning="paper", alpha=0.1)
        for _ in range(200):
            decision = learner.ask()
            learner.tell(decision, decision.matrix @ np.array([1.0, 0, 0, 1]))
        return learner.passes

    assert (passes(True), passes(False)) == (1, 50)


@pytest.mark.parametrize("kind", ["GCB", "PEGE", "Thompson", "CBP"])
@pytest.mark.parametrize("game", [APPLE_TASTING, LABEL_EFFICIENT])
@pytest.mark.parametrize("p", [[0.3, 0.7], [0.7, 0.3]])
def test_finite_games_are_learnt(kind, game, p):
    learner = getattr(ck, kind)(ck.make_oracle(game), seed=0)
    run = ck.simulate(learner, ck.Categorical(p), 2000, seed=0)
    assert learner.recommend() == [(game.loss @ p).argmin()]
    assert run.final_regret < 0.4 * 2000 * ((game.loss @ p).mean() - (game.loss @ p).min())


def test_alpha_needs_the_paper_tuning():
    with pytest.raises(ck.InputError, match='tuning="paper"'):
        ck.GCB(crowd(), alpha=1)


@pytest.mark.parametrize("means", [[1.0, 0.0], [0.5, 0.5]], ids=["clear", "tied"])
def test_the_default_makes_between_a_logarithm_and_a_power_of_passes(means):
    learner = ck.GCB(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), seed=0)
    ck.simulate(learner, ck.Bernoulli(means), 3000, seed=0)
    assert np.log(3000) <= learner.passes <= 3000 ** (2 / 3) + 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [ck.GCB, ck.PEGE])
def test_where_means_drift_a_learner_saved_between_passes_goes_on_the_same(kind, seed, tmp_path):
    oracle = ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards(-1, 2, out_of_range="accept"))
    learner, rng = kind(oracle, seed=seed), np.random.default_rng(seed)
    for day in range(150):
        ck.save(learner, tmp_path / f"{day}")
        decision = learner.ask()
        assert ck.load(tmp_path / f"{day}").ask() == decision
        means = 0.5 + 0.3 * np.sin(day / 20 + np.arange(5))
        learner.tell(decision, decision.view.apply(means + rng.normal(0, 0.02, 5)))
    assert learner.belief.posterior.parameters.motion.drift

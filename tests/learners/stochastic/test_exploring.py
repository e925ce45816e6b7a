"""How the default explores: against greedy code, in any units, for the rounds to come, and only where it looks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import cpmkit as ck
from cpmkit.learners.stochastic.thompson.index import TripCounts
from cpmkit.learners.stochastic.thompson.kernels import _log, gittins


def play(learner, table, **situation):
    decisions = []
    for outcome in table:
        decisions.append(decision := learner.ask(**situation))
        learner.tell(decision, decision.view.apply(np.asarray(outcome, dtype=float)))
    return decisions


def rewards(problem, feedback=None):
    return ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())


def coins(means, rounds, seed):
    return 1.0 * (np.random.default_rng([seed, 1]).random((rounds, len(means))) < means)


def regret(learner, means, rounds, seed):
    played = sum(means[each.action].sum() for each in play(learner, coins(means, rounds, seed)))
    return rounds * learner.oracle.best(means)[0].cost - played


@pytest.mark.parametrize("rounds", [30, 300, 3000])
def test_the_index_is_near_the_exact_one_where_one_look_tells_all(rounds):
    def surplus(threshold):
        gain = integrate.quad(lambda z: (z - threshold) * stats.norm.pdf(z), threshold, 10)[0]
        return (rounds - 1) * gain - threshold

    assert gittins(rounds) ** 0.5 == pytest.approx(optimize.brentq(surplus, 0, 6), rel=0.25)


def test_on_a_crowd_with_good_workers_it_beats_optimistic_greedy_in_60_days():
    oracle, ours, theirs = rewards(ck.Matching(4, 15)), 0.0, 0.0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        means = 1 / (1 + np.exp(rng.normal(size=15) + rng.normal(0, 0.5, (4, 15)))).ravel()
        ours += regret(ck.auto_learner(oracle, seed=seed), means, 60, seed)
        totals, counts = 1.6 + 1e-6 * rng.random(60), np.full(60, 2.0)
        for outcome in coins(means, 60, seed):
            action = oracle.best(totals / counts)[0].action
            totals[action] += outcome[action]
            counts[action] += 1
            theirs += oracle.best(means)[0].cost - means[action].sum()
    assert ours < 0.95 * theirs


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Audit(2), ck.Aggregate(2), ck.FullBandit()], ids=str)
@pytest.mark.parametrize("kind", [ck.Thompson, ck.GCB])
def test_other_units_change_no_decision(kind, feedback):
    table = np.random.default_rng(0).normal(np.linspace(3, 7, 12), 1, (120, 12)).clip(0, 10)

    def decisions(sense, scale, origin):
        ends = sorted([origin, origin + 10 * scale])
        learner = kind(ck.make_oracle(ck.Matching(3, 4), feedback=feedback, outcomes=sense(*ends)), seed=0)
        return play(learner, origin + scale * table)

    assert decisions(ck.Losses, 1, 0) == decisions(ck.Losses, 3600, 0) == decisions(ck.Losses, 1e-6, 0)
    if kind is ck.Thompson:
        assert decisions(ck.Losses, 1, 0) == decisions(ck.Losses, 1.8, 32)


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=str)
def test_a_loose_range_costs_little(feedback):
    def lost(high):
        oracle = ck.make_oracle(ck.TopK(12, 3), feedback=feedback, outcomes=ck.Losses(0, high))
        return -sum(regret(ck.Thompson(oracle, seed=seed), np.linspace(0.1, 0.9, 12), 300, seed) for seed in range(6))

    assert lost(1e9) < 1.5 * lost(1)


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Audit(1), ck.FullBandit()], ids=str)
def test_without_exploring_it_plays_what_it_recommends(feedback):
    learner, means = ck.Thompson(rewards(ck.TopK(8, 2), feedback), explore=0, seed=0), np.linspace(0.2, 0.8, 8)
    learner.observe([[each] for each in range(8)] * 2, coins(means, 2, 0).ravel() / 2 + np.arange(16) / 100)
    assert {tuple(learner.ask().items) for _ in range(30)} == {tuple(learner.recommend())}


def test_more_exploring_and_a_later_end_try_more_elements():
    def tried(**options):
        learners = [ck.Thompson(rewards(ck.TopK(200, 1)), seed=seed, **options) for seed in range(10)]
        table = np.random.default_rng(0).normal(np.random.default_rng(1).normal(0.5, 0.08, 200), 0.05, (60, 200))
        return np.mean([len({each.items[0] for each in play(learner, table)}) for learner in learners])

    assert 1.3 * tried(explore=0.3) < tried() < tried(explore=2) / 1.3
    assert 1.3 * tried(horizon=60) < tried(horizon=100_000)


def test_the_last_round_of_a_known_horizon_does_not_explore_and_a_later_one_does():
    def last_and_next(seed):
        learner = ck.Thompson(rewards(ck.TopK(20, 1)), horizon=1, seed=seed)
        learner.observe([[0]] * 40 + [[1], [2]] * 2, [0.0, 1.0] * 19 + [1.0] * 2 + [0.0, 0.0, 1.0, 0.0])
        return learner.ask().items == learner.recommend(), learner.ask().items == learner.recommend()

    assert {last_and_next(seed) for seed in range(5)} == {(True, False)}


def test_an_unlucky_start_is_mostly_overcome_in_a_long_run():
    def overcome(seed, **options):
        learner = ck.Thompson(rewards(ck.TopK(4, 1)), seed=seed, **options)
        learner.observe([[0]] * 4 + [[1]] * 10, [0, 0, 0, 1] + [1] * 7 + [0] * 3)
        play(learner, coins(np.array([0.9, 0.7, 0.5, 0.3]), 1200, seed))
        return learner.recommend() == [0]

    assert sum(overcome(seed) for seed in range(10)) >= 8
    assert not overcome(0, explore=0)


def test_rare_jams_count_and_are_not_tried_for_ever():
    oracle, tries = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Losses(0, 9, out_of_range="accept")), []
    for seed in range(10):
        table = (rng := np.random.default_rng(seed)).normal([3, 4], 0.2, (1500, 2))
        table[:, 0] += 60 * (rng.random(1500) < 0.04)
        learner = ck.Thompson(oracle, seed=seed)
        tries.append(sum(each.items == [0] for each in play(learner, table)))
        assert learner.recommend() == [1]
    assert np.mean(tries) < 200


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(2)], ids=str)
def test_the_papers_tuning_draws_from_the_posterior_as_it_is(feedback):
    learner, rng = ck.Thompson(rewards(ck.TopK(3, 2), feedback), tuning="paper", seed=0), np.random.default_rng(0)
    learner.observe([[0], [1], [2]] * 100, np.column_stack([rng.normal(0.5, 0.05, 100), rng.random((100, 2))]).ravel())
    solve, drawn = learner.oracle.minimiser, []
    learner.oracle.minimiser = lambda weights, exclude: drawn.append(-weights) or solve(weights, exclude)
    for _ in range(1000):
        learner.ask()
    assert np.mean(drawn, axis=0) == pytest.approx(learner.estimate().mean, abs=0.005)
    assert np.std(drawn, axis=0) == pytest.approx(learner.expected().sd, rel=0.1)


@pytest.mark.parametrize("feedback", [ck.Aggregate(1), ck.Aggregate(2), ck.Audit(2)], ids=str)
@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_the_probe_goes_to_the_least_known_elements(feedback, tuning):
    for seed in range(10):
        learner = ck.Thompson(rewards(ck.TopK(8, 8), feedback), tuning=tuning, seed=seed)
        known = np.random.default_rng(seed).permutation(8)
        learner.observe(
            [[each] for each in known[feedback.size :]] * 30, coins([0.5], 30 * (8 - feedback.size), seed).ravel()
        )
        assert set(learner.ask().probe) == set(known[: feedback.size])


def test_a_probe_avoids_a_sum_that_is_already_known():
    learner = ck.Thompson(rewards(ck.TopK(4, 4), ck.Aggregate(2)), seed=0)
    learner.observe([[0, 1], [2, 3]] * 50, coins([0.5], 100, 0).ravel() + 0.5)
    assert all(set(each.probe) not in ({0, 1}, {2, 3}) for each in play(learner, np.full((4, 4), 0.5)))


def test_under_audits_it_explores_only_where_it_looks():
    learner, means = ck.Thompson(rewards(ck.TopK(30, 6), ck.Audit(2)), seed=0), np.linspace(0.1, 0.9, 30)
    learner.observe([[each] for each in range(30)] * 2, coins(means, 2, 0).ravel() * 0.9 + np.arange(60) / 1000)
    decision = learner.ask()
    assert len(decision.probes) == 2
    assert set(decision.items) - set(learner.recommend()) <= set(decision.probe)
    assert len(learner.ask(audits=4).probes) == 4
    assert len(learner.ask(audits=40).probes) == 6
    assert (quiet := learner.ask(audits=0)).probes == []
    assert quiet.items == learner.recommend()


@pytest.mark.parametrize("kind", [ck.Thompson, ck.GCB, ck.PEGE])
def test_audits_find_the_best_team(kind):
    learner = kind(rewards(ck.Matching(3, 4), ck.Audit(2)), seed=0)
    means = np.full(12, 0.3)
    means[[1, 6, 11]] = 0.8
    play(learner, coins(means, 600, 0))
    assert learner.recommend() == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.parametrize(
    ("kind", "feedback", "report", "message"),
    [
        (ck.Thompson, None, {}, "no observation"),
        (ck.Thompson, None, {"observation": [1, 1], "total": 2}, "both"),
        (ck.Thompson, None, {"total": 2.5}, "outside"),
        (ck.Thompson, None, {"total": "2"}, "not a number"),
        (ck.Thompson, None, {"observation": [1, 1], "counts": [3]}, "one per value"),
        (ck.Thompson, None, {"observation": [1, 1], "counts": [3, 0]}, "above zero"),
        (ck.Thompson, None, {"observation": [1, 1], "counts": np.nan}, "above zero"),
        (ck.Thompson, None, {"observation": [1, 1], "counts": 1e200}, "limit"),
        (ck.CombUCB, None, {"total": 1}, "Use Thompson"),
        (ck.FPL, None, {"total": 1}, "Use Thompson"),
        (ck.FPL, None, {"observation": [1, 1], "counts": 5}, "use Thompson"),
    ],
)
def test_a_bad_report_is_refused_and_changes_nothing(kind, feedback, report, message):
    learner = kind(rewards(ck.TopK(4, 2), feedback), seed=0)
    decision, before = learner.ask(), repr(learner.to_state())
    with pytest.raises(ck.InputError, match=message):
        learner.tell(decision, **report)
    assert repr(learner.to_state()) == before


def test_a_total_is_the_sum_of_the_chosen_and_a_missing_value_needs_no_count():
    told, logged = (ck.Thompson(rewards(ck.TopK(4, 2)), seed=0) for _ in range(2))
    first, second = told.ask(), told.ask()
    told.tell(first, total=1.5, counts=2)
    told.tell(second, [None, 0.25], counts=[0, 8])
    logged.observe([first.items, second.items[1:]], [1.5, 0.25], counts=[2, 8], ages=[1, 0])
    assert told.predict([0, 1]) == logged.predict([0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda oracle: ck.Thompson(oracle, explore=-1), "explore"),
        (lambda oracle: ck.Thompson(ck.make_oracle(oracle.problem, outcomes=ck.Rewards(0, 1e-158))), "smaller units"),
        (lambda oracle: ck.Thompson(oracle, groups=["top"]), "'left', or 'right'"),
        (lambda oracle: ck.Thompson(oracle, groups=[{"a": [(0, 9)]}]), r"groups\[0\]\['a'\].*no element"),
        (lambda oracle: ck.Thompson(oracle, groups=["left"], tuning="paper"), "default tuning"),
        (lambda oracle: ck.Thompson(oracle).ask(audits=1), "needs Audit"),
        (lambda oracle: ck.auto_learner(oracle, explor=1), "Did you mean 'explore'"),
        (lambda oracle: ck.auto_learner(oracle, adversarial=True, prior=(0, 1)), "no option 'prior'"),
    ],
)
def test_a_bad_option_is_named(call, message):
    with pytest.raises(ck.InputError, match=message):
        call(rewards(ck.Matching(2, 2)))


def test_a_subclass_keeps_its_hooks_under_a_rounds_own_features():
    class Without(ck.Thompson):
        def _guess(self, situation):
            return super()._guess(situation) - [9, 0, 0, 0]

        def _believed_means(self, situation):
            return super()._believed_means(situation) - [9, 0, 0, 0]

    learner = Without(rewards(ck.TopK(4, 1)), features=np.zeros((4, 1)), prior=(1, 0.01), tuning="paper", seed=0)
    for second in (1, 2, 3):
        features = np.array([[0.9], [0.1], [0.1], [0.1]])
        features[second] = 0.5
        assert learner.ask(features=features).items == learner.recommend(features=features) == [second]


def test_labels_are_not_bought_when_the_known_end_is_near():
    game = ck.make_oracle(ck.FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]]))

    def bought(horizon):
        return sum(ck.Thompson(game, horizon=horizon, seed=seed).ask().items == [0] for seed in range(20))

    assert bought(2) == 0 < 10 < bought(10_000)


def test_a_learner_with_a_fixed_number_of_audits_says_so():
    with pytest.raises(ck.IncompatibleError, match="use Thompson"):
        ck.GCB(rewards(ck.TopK(4, 2), ck.Audit(1))).ask(audits=2)


def test_one_jam_is_forgiven_when_choosing_and_two_are_not():
    def chosen_after(jams):
        learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 1), outcomes=ck.Losses(0, 30, out_of_range="accept")), seed=0)
        calm = np.random.default_rng(0).normal([8, 10, 10, 10], 0.5, (30, 4))
        learner.observe([[each] for each in range(4)] * 30, calm.ravel())
        learner.observe([[0]] * jams, [200] * jams)
        # The estimates count every jam.
        assert learner.recommend() != [0]
        return learner.ask().items

    assert chosen_after(1) == [0] != chosen_after(2)


def test_a_trip_that_seldom_comes_is_explored_less():
    roads, counts = ck.Paths([(0, 1), (1, 2), (0, 2), (2, 3)], 0, 3), TripCounts()
    usual, rare = roads.replace(target=2), roads.replace(source=1)
    for problem in [usual] * 96 + [rare] * 4:
        counts.count(problem)
    assert [counts.share(each, 100) for each in (usual, rare, ck.TopK(3, 1))] == pytest.approx([0.96, 0.04, 1])


def test_totals_are_told_apart_within_a_thousand_rounds():
    oracle, lost, at_random = ck.make_oracle(ck.Matching(6, 6), feedback=ck.FullBandit(), outcomes=ck.Rewards()), 0, 0
    for seed in range(12):
        means = np.random.default_rng(seed).uniform(0.1, 0.9, 36)
        lost += ck.simulate(ck.Thompson(oracle, seed=seed), ck.Bernoulli(means), 1000, seed=seed).regret[-1]
        at_random += 1000 * (means[oracle.argmin(-means).action].sum() - 6 * means.mean())
    # Steady hopes alone lose about a fourth.
    assert lost / at_random < 0.18


def test_a_wild_value_is_no_reason_to_try_a_bad_element():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 1), outcomes=ck.Losses(0, 1e4)), seed=0)
    learner.observe(
        [[each] for each in range(4)] * 3, np.random.default_rng(0).normal([3, 4, 5, 9], 0.5, (3, 4)).ravel()
    )
    learner.observe([[3]], [9999])
    for _ in range(100):
        learner.tell(decision := learner.ask(), [3.0 + decision.items[0]])
        assert decision.items != [3]


def test_a_good_item_whose_first_views_had_no_click_is_tried_again():
    """Beside many items that never vary, its own few zeros would look like proof."""

    def found(seed):
        learner, means = ck.Thompson(rewards(ck.TopK(20, 1)), seed=seed), np.r_[0.45, 0.25, np.full(18, 0.01)]
        learner.observe([[each] for each in range(20) if each != 1] * 4 + [[1]] * 40, [0] * 76 + [0, 0, 0, 1] * 10)
        ck.simulate(learner, ck.Bernoulli(means), 3000, seed=seed)
        return learner.recommend() == [0]

    assert sum(map(found, range(10))) >= 8


@given(st.floats(1, 1e300))
def test_the_quick_logarithm_is_near_the_exact_one(number):
    assert _log(number) == pytest.approx(np.log(number), abs=0.006)


def drifting(rng, rounds, count, time):
    keep, table = np.exp(-1 / time), rng.normal(size=(rounds, count))
    for now in range(1, rounds):
        table[now] = keep * table[now - 1] + (1 - keep**2) ** 0.5 * table[now]
    return table


def test_elements_that_lie_far_off_and_hardly_drift_are_left_alone():
    oracle, looks = ck.make_oracle(ck.TopK(12, 2), outcomes=ck.Losses(-100, 400)), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        table = 20.0 * np.arange(12) + drifting(rng, 400, 12, 20) + rng.normal(0, 0.2, (400, 12))
        looks.append(sum(max(each.items) > 1 for each in play(ck.Thompson(oracle, seed=seed), table)[50:]))
    assert np.mean(looks) < 3


def test_where_all_drifts_an_element_that_improved_unseen_is_found():
    def found(seed):
        rng = np.random.default_rng(seed)
        table = drifting(rng, 600, 1, 10) + rng.normal(np.linspace(0, -1, 6), 0.2, (600, 6))
        table[:, 0] += np.where(np.arange(600) < 150, 0.0, -2.0)
        learner = ck.Thompson(ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Losses(-20, 20)), seed=seed)
        return np.mean([0 in each.items for each in play(learner, table)[500:]]) > 0.8

    assert sum(map(found, range(10))) >= 8

import math

import numpy as np
import pytest

import cpmkit as ck


def crowd(side, outcomes=None, **options):
    return ck.make_oracle(
        ck.Matching(side, side, **options), feedback=ck.Aggregate(1), outcomes=outcomes or ck.Rewards()
    )


@pytest.mark.parametrize(("side", "published"), [(3, 1.1e5), (5, 2.2e6), (10, 1.4e8)])
def test_the_first_exploitation_in_the_crowdsourcing_model(side, published):
    assert ck.gcb_first_exploitation(crowd(side, partial=True)) == pytest.approx(published, rel=0.05)


def test_the_learner_first_exploits_in_that_very_round():
    oracle = crowd(2)
    learner = ck.GCB(oracle, tuning="paper")
    while (decision := learner.ask()).probes:
        learner.tell(decision, decision.view.apply(np.array([1.0, 0, 0, 1])))
    assert decision.id == ck.gcb_first_exploitation(oracle)


def test_theorem_4_1_with_the_papers_constants_for_crowdsourcing():
    size, worst, lipschitz, beta, count, rounds = 9, 3, math.sqrt(3), 3, 6, 1000
    expected = (
        worst * size * 100 * math.log(rounds * count**2)
        + 6 * lipschitz * beta * 100
        + worst * (size + 4 * math.e**2 / count**4)
    )
    assert ck.gcb_bound(crowd(3), rounds) == pytest.approx(expected)


def test_theorem_4_2_by_hand():
    # Two observers lie on the worse matching, each a gap of 1 behind; L² = 2, β² = 4 and |X| = 2.
    rare = math.e**2 / 16
    expected = 2 * (96 * 8 * math.log(4000) + 4 * rare * math.log(1000) + 1) + 3 * rare + 941 * 8**1.5
    assert ck.gcb_gap_bound(crowd(2), 1000, [0.75, 0.25, 0.25, 0.75]) == pytest.approx(expected)
    with pytest.raises(ck.InputError, match="Two actions are best"):
        ck.gcb_gap_bound(crowd(2), 1000, [0.5] * 4)


def test_fpls_bounds():
    semi, full = (
        ck.make_oracle(ck.TopK(10, 5), feedback=feedback, outcomes=ck.Losses())
        for feedback in (ck.SemiBandit(), ck.FullInformation())
    )
    assert ck.fpl_bound(semi, 10_000) == pytest.approx(8700, rel=0.01)
    assert ck.fpl_bound(full, 10_000) == pytest.approx(2 * 5**1.5 * 100 * math.sqrt(1 + math.log(2)))
    with pytest.raises(ck.IncompatibleError, match="SemiBandit"):
        ck.fpl_bound(crowd(2), 10)


@pytest.mark.parametrize("feedback", [ck.FullInformation(), ck.SemiBandit()], ids=repr)
def test_fpls_bound_holds_where_the_floor_dwarfs_the_range(feedback):
    # One round on the longer route loses 1,000, several times the bound.
    oracle = ck.make_oracle(ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2), feedback=feedback, outcomes=ck.Losses(1000, 1001))
    for seed in range(5):
        learner = ck.FPL(oracle, tuning="paper", horizon=100, seed=seed)
        assert ck.simulate(learner, ck.Replay(np.full((100, 3), 1000)), 100).final_regret < ck.fpl_bound(oracle, 100)


def test_fpls_regret_and_its_bound_change_units_together():
    table, shares = np.random.default_rng(0).random((200, 6)) < np.linspace(0.2, 0.8, 6), []
    for outcomes, values in ((ck.Losses(), 1.0 * table), (ck.Rewards(8, 72), 72 - 64.0 * table)):
        oracle = ck.make_oracle(ck.TopK(6, 2), outcomes=outcomes)
        run = ck.simulate(ck.FPL(oracle, tuning="paper", horizon=200, seed=0), ck.Replay(values), 200)
        shares.append(run.final_regret / ck.fpl_bound(oracle, 200))
    assert shares[0] == pytest.approx(shares[1])


def test_bounds_are_in_the_users_units():
    minutes, hours = crowd(3, ck.Losses(60, 120)), crowd(3, ck.Losses(1, 2))
    assert ck.gcb_bound(minutes, 500) == pytest.approx(60 * ck.gcb_bound(hours, 500))
    assert ck.gcb_first_exploitation(minutes) == ck.gcb_first_exploitation(hours)


def test_means_outside_the_ranges_get_no_bound():
    with pytest.raises(ck.InputError, match=r"means\[0\] is 75, outside Rewards\(0, 1\)"):
        ck.gcb_gap_bound(crowd(2), 1000, [75, 25, 25, 75])


def test_the_bounds_of_2013_are_the_slides_with_and_without_a_cap():
    semi, full = (
        ck.make_oracle(ck.TopK(10, 3), feedback=each, outcomes=ck.Losses()) for each in (None, ck.FullInformation())
    )
    term = 3 * math.sqrt(2 * 10 * 1000 * (math.log(10) + 1))
    assert ck.fpl_bound(semi, 1000, tuning="paper-2013") == pytest.approx(3 * term)
    assert ck.fpl_bound(semi, 1000, tuning="paper-2013", resamples=math.inf) == pytest.approx(2 * term)
    assert ck.fpl_bound(semi, 1000, tuning="paper-2013", resamples=5) == pytest.approx(2 * term + 2000 / math.e)
    assert ck.fpl_bound(full, 1000, tuning="paper-2013") == pytest.approx(2 * 3**1.5 * math.sqrt(1000 * 3.302585))


def test_the_first_exploitation_follows_a_chosen_observer_set():
    oracle = ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Rewards())
    observers = [[0, 1], [1, 2], [2, 3]]
    learner = ck.GCB(oracle, tuning="paper", observers=observers)
    while (decision := learner.ask()).probes:
        learner.tell(decision, decision.view.apply(np.array([1.0, 1, 0, 0])))
    assert decision.id == ck.gcb_first_exploitation(oracle, gap=1, observers=observers)
    assert decision.id != ck.gcb_first_exploitation(oracle, gap=1)

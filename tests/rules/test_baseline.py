"""The promise not to fall far behind the old plan."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest

import cpmkit as ck


def leads(means, feedback, seed, rounds=300, outcomes=None):
    """The expected lead over the first two elements after each round, as a share of their total so far."""
    oracle = ck.make_oracle(ck.TopK(len(means), 2), feedback=feedback, outcomes=outcomes or ck.Rewards())
    learner, rng = (
        ck.Thompson(oracle, rules=[ck.Baseline([0, 1], tolerance=0.05)], seed=seed),
        np.random.default_rng(seed),
    )
    gains = []
    for _ in range(rounds):
        decision = learner.ask()
        learner.tell(decision, decision.matrix @ (rng.binomial(8, means) / 8))
        gains.append(-oracle.outcomes.sign * (means[decision.action].sum() - means[:2].sum()))
    assert learner.standing()[0].figures["lead_at_least"] <= sum(gains) + 1e-9
    return np.cumsum(gains) / np.arange(1, rounds + 1) / means[:2].sum()


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit(), ck.Audit(1)], ids=repr)
def test_it_holds_where_the_old_plan_is_the_only_good_one(feedback):
    means = np.array([0.9, 0.85, *[0.05] * 40])
    assert min(leads(means, feedback, seed, 200).min() for seed in range(4)) >= -0.05


def is_kept(means, table, size, seed, feedback=None):
    oracle = ck.make_oracle(ck.TopK(len(means), size), feedback=feedback, outcomes=ck.Rewards())
    learner, shares = ck.Thompson(oracle, rules=[ck.Baseline(range(size))], seed=seed), []
    for row in table:
        learner.tell(decision := learner.ask(), decision.matrix @ row)
        shares.append(means[decision.action].sum() / means[:size].sum())
    return (np.cumsum(shares) >= 0.95 * np.arange(1, len(table) + 1) - 1e-9).all()


def test_it_holds_where_the_old_plan_has_never_failed():
    means = np.array([0.99, 0.8, 0.8, 0.8])
    tables = 1.0 * (np.random.default_rng(0).random((20, 100, 4)) < means)
    assert sum(is_kept(means, table, 1, seed) for seed, table in enumerate(tables)) >= 19


def test_it_holds_where_the_old_plans_totals_are_nearly_always_perfect():
    means = np.array([0.99, 0.99, 0.75, 0.75, 0.75, 0.75])
    tables = 1.0 * (np.random.default_rng(0).random((15, 200, 6)) < means)
    assert sum(is_kept(means, table, 2, seed, ck.FullBandit()) for seed, table in enumerate(tables)) >= 14


def test_it_holds_through_good_and_bad_spells():
    rng, means = np.random.default_rng(0), np.array([0.55, 0.45, 0.45, 0.45])
    spells = lfilter([0.15 * 0.19**0.5], [1, -0.9], rng.normal(size=(12, 200)))[:, 50:, None]
    tables = (means + spells + rng.normal(0, 0.04, (12, 150, 4))).clip(0, 1)
    assert sum(is_kept(means, table, 1, seed) for seed, table in enumerate(tables)) >= 11


@pytest.mark.parametrize(("wins", "plays"), [(20, 20), (7, 10), (0, 5), (150, 400)])
def test_bounds_on_yes_or_no_outcomes_are_at_least_wilsons(wins, plays):
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Losses()), rules=[ck.Baseline([0])], seed=0)
    learner.observe([[0]] * plays, np.arange(plays) < wins)
    wilson = binomtest(wins, plays).proportion_ci(0.9973, "wilson")
    (least, unseen_least), (most, unseen_most) = learner.rulebook.accounts[0].bounds().each(3.0)
    assert (unseen_least, unseen_most) == (0, 1)
    assert wilson.low - 0.1 < least <= wilson.low + 1e-4
    assert wilson.high - 1e-4 <= most < wilson.high + 0.1


def test_forgetting_an_element_keeps_the_lead_that_it_earned():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), rules=[ck.Baseline([0])], seed=0)
    for _ in range(150):
        learner.tell(decision := learner.ask(), [[0.5, 0.9][decision.action[0]]], counts=20)
    before = learner.standing()[0].figures["lead"]
    learner.forget([1])
    assert learner.standing()[0].figures["lead"] == pytest.approx(before)
    assert before > 20


def test_it_holds_for_losses():
    assert leads(np.array([0.2, 0.25, *[0.9] * 30]), None, 0, outcomes=ck.Losses()).min() >= -0.05


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_it_still_moves_to_a_better_plan(feedback):
    found = leads(np.array([0.5, 0.5, 0.3, 0.9, 0.9]), feedback, 0, 400)
    assert found.min() >= -0.05
    assert found[-1] > 0.4


def test_it_counts_what_contexts_and_costs_add():
    rng, means = np.random.default_rng(0), {"quiet": np.array([0.3, 0.6]), "busy": np.array([0.9, 0.1])}
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), rules=[ck.Baseline([0])], seed=0)
    ahead = planned = 0.0
    for day in range(500):
        kind = "quiet" if day < 150 or day % 2 else "busy"
        decision = learner.ask(context={"kind": kind}, costs=[0, 0.1])
        learner.tell(decision, rng.binomial(8, means[kind][decision.action]) / 8)
        ahead += (means[kind] - [0, 0.1])[decision.action[0]] - means[kind][0]
        planned += means[kind][0]
        assert ahead >= -0.05 * planned
    assert ahead > 25


def test_rounds_in_which_the_plan_cannot_be_played_are_counted_apart():
    rules = [ck.Baseline([0]), ck.Budget([3, 0, 0], 1, reserve=2)]
    learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards()), rules=rules, seed=0)
    plays = [learner.ask(**situation).items for situation in ({}, {}, {"exclude": [0]}, {"include": [1]}, {})]
    assert [each == [0] for each in plays] == [True, False, False, False, True]
    figures = learner.standing()[0].figures
    assert (figures["rounds"], figures["other_rounds"]) == (2, 3)


@pytest.mark.parametrize("seed", range(4))
def test_what_a_log_shows_in_one_context_vouches_for_no_other(seed):
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards()), rules=[ck.Baseline([0])], seed=seed)
    rng, means, ahead = np.random.default_rng(seed), np.array([0.9, 0.1]), 0.0
    learner.observe([[0], [1]] * 200, rng.binomial(8, [0.2, 0.8] * 200) / 8, context={"kind": "a"})
    for day in range(1, 60):
        decision = learner.ask(context={"kind": "b"})
        learner.tell(decision, rng.binomial(8, means[decision.action]) / 8)
        ahead += means[decision.action[0]] - 0.9
        assert ahead >= max(-0.05 * 0.9 * day, learner.standing()[0].figures["lead_at_least"]) - 1e-9


def test_a_cap_on_moves_is_no_way_out_of_the_promise():
    rules, means = [ck.Baseline(range(4)), ck.Switching(0, max_moves=1)], np.repeat([0.9, 0.2], [4, 40])
    learner = ck.Thompson(ck.make_oracle(ck.TopK(44, 4), outcomes=ck.Rewards()), rules=rules, seed=0)
    rng, total = np.random.default_rng(0), 0.0
    for day in range(1, 150):
        decision = learner.ask()
        learner.tell(decision, rng.binomial(4, means[decision.action]) / 4)
        total += means[decision.action].sum()
        assert total >= 0.95 * 3.6 * day

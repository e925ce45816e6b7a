"""The promise not to fall far behind the old plan."""

import numpy as np
import pytest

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

"""CombUCB against literal transcriptions of UCB1 and CombUCB1."""

from copy import deepcopy
from itertools import combinations, permutations

import numpy as np
import pytest

import cpmkit as ck


def rewards(problem, feedback=None):
    return ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())


def play(learner, table):
    actions = []
    for outcome in table:
        decision = learner.ask()
        learner.tell(decision, decision.view.apply(outcome))
        actions.append(decision.action.tolist())
    return actions


@pytest.mark.parametrize(
    ("problem", "actions"),
    [
        (ck.TopK(4, 1), [[0], [1], [2], [3]]),
        (ck.TopK(5, 2), [list(each) for each in combinations(range(5), 2)]),
        (ck.Matching(3, 3), [[a, 3 + b, 6 + c] for a, b, c in permutations(range(3))]),
        (ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2), [[0, 1], [2]]),
    ],
    ids=["classic-ucb", "top-k", "matching", "unequal-sizes"],
)
@pytest.mark.parametrize("outcomes", [ck.Rewards(), ck.Losses(), ck.Rewards(10, 30), ck.Losses(-5, 5)], ids=str)
def test_the_paper_tuning_is_the_published_rule(problem, actions, outcomes):
    rng, width = np.random.default_rng(0), outcomes.high - outcomes.low
    table = outcomes.low + width * rng.random((300, problem.dim)) ** rng.uniform(0.3, 3, problem.dim)
    learner = ck.CombUCB(ck.make_oracle(problem, outcomes=outcomes), tuning="paper", seed=0)
    counts, sums = np.zeros((2, problem.dim))
    for t, action in enumerate(play(learner, table), 1):
        if counts.all():
            upper = -outcomes.sign * sums / counts + width * np.sqrt(1.5 * np.log(t - 1) / counts)
            assert action == max(actions, key=lambda each: upper[each].sum())
        else:
            assert np.sum(counts[action] == 0) == max(np.sum(counts[each] == 0) for each in actions)
        counts[action] += 1
        sums[action] += table[t - 1, action]


@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_an_element_that_no_action_uses_does_no_harm(tuning):
    learner = ck.CombUCB(rewards(ck.Explicit([[0], [1]], 3)), tuning=tuning, seed=0)
    assert play(learner, np.tile([0.2, 0.9, 1.0], (300, 1)))[-100:].count([1]) > 90


@pytest.mark.parametrize("tuning", ["default", "paper"])
def test_decisions_that_are_never_told_do_not_hide_an_arm(tuning):
    learner = ck.CombUCB(rewards(ck.TopK(2, 1)), tuning=tuning, seed=0)
    for _ in range(500):
        learner.ask(exclude=[0])
    assert play(learner, np.tile([0.5, 0.9], (200, 1)))[-50:].count([1]) > 40


def test_the_default_beats_the_paper_tuning():
    oracle, coins = rewards(ck.TopK(20, 4)), ck.Bernoulli(np.linspace(0.1, 0.9, 20))
    default, paper = (
        sum(
            ck.simulate(ck.CombUCB(oracle, tuning=tuning, seed=seed), coins, 2000, seed=seed).final_regret
            for seed in range(6)
        )
        for tuning in ("default", "paper")
    )
    assert default < 0.5 * paper


def test_the_default_recovers_from_the_best_arms_unlucky_start():
    learner = ck.CombUCB(rewards(ck.TopK(2, 1)), seed=0)
    learner.observe([[0]] * 10, [1, 0] * 2 + [0] * 6)
    learner.observe([[1]] * 200, [1, 0] * 100)
    run = ck.simulate(learner, ck.Bernoulli([0.8, 0.5]), 3000, seed=0)
    # Never looking at the first arm again would lose 900.
    assert run.final_regret < 300


def test_the_defaults_benefit_of_the_doubt_grows_with_the_rounds():
    def leads_forgiven(rounds):
        """Count the leads of a well-known arm at which a little-known one is still tried."""
        aged = ck.CombUCB(rewards(ck.TopK(2, 1)), seed=0)
        for _ in range(rounds):
            aged.tell(aged.ask(), [None])
        tried = 0
        for lead in np.linspace(0, 0.4, 41):
            learner = deepcopy(aged)
            learner.observe([[0]] * 20 + [[1]] * 400, [0.1, 0.5] * 10 + [0.1 + lead, 0.5 + lead] * 200)
            tried += learner.ask().items == [0]
        return tried

    # The data are the same, and √(ln t) is 1.7 times as large.
    assert leads_forgiven(2000) > 1.4 * leads_forgiven(10) > 0


def test_a_log_counts_as_play():
    learner = ck.CombUCB(rewards(ck.TopK(3, 1)), tuning="paper", seed=0)
    learner.observe([[0], [1], [2]] * 100, [0.1, 0.9, 0.2] * 100)
    assert play(learner, np.tile([0.1, 0.9, 0.2], (30, 1))) == [[1]] * 30


def test_sums_are_refused():
    with pytest.raises(ck.IncompatibleError, match="Thompson"):
        ck.CombUCB(rewards(ck.TopK(3, 2), ck.FullBandit()))
    learner = ck.CombUCB(rewards(ck.TopK(3, 2)))
    with pytest.raises(ck.FeedbackError, match="single outcomes"):
        learner.observe([[2], [0, 1]], [0.5, 1.0])
    assert np.isnan(learner.estimate().mean).all()

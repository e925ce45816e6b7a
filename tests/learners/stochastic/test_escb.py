import math
from itertools import combinations

import numpy as np
import pytest
from adversaries import play

import cpmkit as ck


def oracle(problem, outcomes=None):
    return ck.make_oracle(problem, outcomes=outcomes or ck.Rewards())


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("pooled", [False, True])
def test_the_paper_tuning_plays_the_largest_published_index(size, pooled):
    """With one element an action, that is UCB's. A pool of half the actions misses by little."""
    actions = [list(each) for each in combinations(range(6), size)]
    options = {"max_actions": 1, "pool": len(actions) // 2} if pooled else {}
    learner = ck.ESCB(oracle(ck.TopK(6, size), ck.Rewards(0, 2)), tuning="paper", seed=0, **options)
    table = np.random.default_rng(0).random((200, 6)) * np.linspace(1, 2, 6)
    played = play(learner, table[: 6 // size])
    assert played.sum(axis=0).tolist() == [1] * 6
    for now in range(len(played), len(table)):
        counts, log = played.sum(axis=0), math.log(now + 1)
        means, frequency = (played * table[:now]).sum(axis=0) / counts, log + 4 * size * math.log(log)
        index = [means[each].sum() + 2 * math.sqrt(frequency / 2 * (1 / counts[each]).sum()) for each in actions]
        played = np.vstack([played, play(learner, table[now : now + 1])])
        chosen = actions.index(np.flatnonzero(played[-1]).tolist())
        assert index[chosen] == pytest.approx(max(index), rel=0.01 if pooled else 1e-8)


def test_it_explores_long_actions_less_than_combucb():
    pair, world = oracle(ck.Explicit([range(12), range(12, 24)], 24)), ck.Bernoulli(np.repeat([0.5, 0.6], 12))
    ours, theirs = (
        np.mean([ck.simulate(kind(pair, seed=seed), world, 500, seed=seed).final_regret for seed in range(3)])
        for kind in (ck.ESCB, ck.CombUCB)
    )
    assert ours < theirs / 2


@pytest.mark.parametrize("kind", [ck.ESCB, ck.IDS])
def test_a_pool_is_announced_once_and_learns(kind, tmp_path):
    with pytest.warns(UserWarning, match="scores a pool of about 20 each round, and its regret bound does not hold"):
        learner = kind(oracle(ck.TopK(24, 6)), seed=0)
    assert not learner.exact
    assert "from a pool of 20" in repr(learner)
    table = np.tile(np.repeat([0.8, 0.2], [6, 18]), (120, 1))
    assert play(learner, table, exclude=[23])[-20:, :6].mean() > 0.8
    ck.save(learner, tmp_path / "learner")
    assert np.array_equal(play(ck.load(tmp_path / "learner"), table[:10]), play(learner, table[:10]))


@pytest.mark.parametrize("kind", [ck.ESCB, ck.IDS])
def test_a_pool_on_a_graph_with_cycles_needs_no_negative_weights(kind, monkeypatch):
    routes = oracle(ck.Paths([(0, 1), (1, 3), (0, 2), (2, 3), (1, 2), (2, 1)], 0, 3), ck.Losses())
    learner, rank = kind(routes, max_actions=2, pool=4, seed=0), routes.k_best

    def checked(weights, *rest, **options):
        assert weights.min() >= 0
        return rank(weights, *rest, **options)

    monkeypatch.setattr(routes, "k_best", checked)
    assert play(learner, [[0.9, 0.1, 0.1, 0.9, 0.9, 0.1]] * 150)[-30:, [2, 5, 1]].mean() > 0.8


def test_totals_are_refused_with_a_cure():
    with pytest.raises(ck.IncompatibleError, match="Use IDS or Thompson"):
        ck.ESCB(ck.make_oracle(ck.TopK(4, 2), feedback=ck.FullBandit(), outcomes=ck.Rewards()))

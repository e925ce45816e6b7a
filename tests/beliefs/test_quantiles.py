"""What `predict` says of a single round, and of untidy noise."""

import math
import pickle
from dataclasses import asdict

import numpy as np
import pytest
from scipy import stats

import cpmkit as ck


def watching(table, feedback=None, contexts=None, high=100, **told):
    size = table.shape[1]
    learner = ck.Thompson(ck.make_oracle(ck.TopK(size, size), feedback=feedback, outcomes=ck.Losses(0, high)), seed=0)
    for now, row in enumerate(table):
        decision = learner.ask(context=contexts and contexts[now])
        learner.tell(decision, decision.matrix @ row, **told)
    return learner


def mean_quantile(learners, q, items=(0, 1, 2), **situation):
    return np.mean([each.predict(items, **situation).quantile(q) for each in learners])


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_quantiles_follow_a_skewed_total(feedback):
    learners = [watching(each, feedback) for each in np.random.default_rng(0).gamma(1, 3, (8, 200, 3))]
    for q in (0.05, 0.5, 0.95):
        assert mean_quantile(learners, q) == pytest.approx(stats.gamma(3, scale=3).ppf(q), rel=0.15)


def test_quantiles_allow_for_what_a_round_shares():
    rng = np.random.default_rng(0)
    learners = [watching(10 + rng.normal(0, 1, (200, 1)) + rng.normal(0, 0.3, (200, 3))) for _ in range(4)]
    assert mean_quantile(learners, 0.95) == pytest.approx(30 + 1.645 * 3.04, abs=0.8)
    assert mean_quantile(learners, 0.95, [1]) == pytest.approx(10 + 1.645 * 1.04, abs=0.3)


def test_quantiles_are_those_of_the_context():
    rng, wet = np.random.default_rng(0), np.arange(300) % 2
    contexts = [{"sky": ("dry", "wet")[each]} for each in wet]
    draws = (10 + 10 * wet)[:, None] + (1 + 2 * wet)[:, None] * rng.normal(size=(3, 300, 3))
    learners = [watching(each, contexts=contexts) for each in draws]
    assert mean_quantile(learners, 0.95, context={"sky": "dry"}) == pytest.approx(30 + 1.645 * 3**0.5, abs=1)
    assert mean_quantile(learners, 0.95, context={"sky": "wet"}) == pytest.approx(60 + 1.645 * 27**0.5, abs=2.5)


def test_quantiles_follow_a_change_and_the_usual_count():
    table = np.random.default_rng(0).normal(10, 1, (150, 3))
    table[120:, 0] += 30
    said = watching(table, counts=25).predict([0, 1, 2])
    assert 55 < said.quantile(0.05) < 58.5 < 61.5 < said.quantile(0.95) < 65
    assert said.noise == pytest.approx(3**0.5, rel=0.25)


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_jams_count_in_the_mean_and_in_the_far_tail(feedback):
    table = np.random.default_rng(0).normal(10, 1, (200, 3))
    table[[20, 55, 90, 125, 160, 180], [0, 1, 2, 0, 1, 2]] += 80
    said = watching(table, feedback).predict([0, 1, 2])
    assert said.mean == pytest.approx(table.sum(axis=1).mean(), abs=0.6)
    assert said.high - said.mean > said.mean - said.low > 1.5
    assert said.quantile(0.9) < 36
    assert said.quantile(0.99) > 100


@pytest.mark.parametrize("rounds", [1, 2, 3, 60])
def test_quantiles_rise_and_keep_to_the_range(rounds):
    said = watching(1.0 * (np.random.default_rng(0).random((rounds, 2)) < 0.3), high=1).predict([0, 1])
    found = [pickle.loads(pickle.dumps(said)).quantile(q) for q in (1e-9, *np.linspace(0.01, 0.99, 50), 1 - 1e-9)]
    assert found == sorted(found)
    assert (found[0], found[-1]) == (0, 2)
    assert set(found) <= {0, 1, 2}
    assert all(isinstance(each, float | bool) for each in asdict(said).values())


def test_there_is_no_quantile_without_data_or_for_a_percentage():
    said = watching(np.zeros((0, 2))).predict([0])
    assert math.isnan(said.quantile(0.5))
    for q in (95, 0, 1, math.nan, "0.5"):
        with pytest.raises(ck.InputError, match="above 0 and below 1"):
            said.quantile(q)


def test_one_absurd_value_leaves_the_other_forecasts_of_use():
    table = np.random.default_rng(0).normal(2, 0.2, (300, 3))
    table[100, 2] = 9999
    said = watching(table, high=1e4).predict([0, 1])
    assert 3.9 < said.low < 4 < said.high < 4.5
    assert said.quantile(0.9) < 4.6

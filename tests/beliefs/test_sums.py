"""Rows that are merged, compressed or carried to another problem say what they said, in little room."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cpmkit as ck
from cpmkit.beliefs.sums import Sums
from cpmkit.saving.packing import pack


@given(seed=st.integers(0, 10**6), weights=st.integers(0, 3), count=st.sampled_from([5, 100, 700]), plain=st.booleans())
def test_tidying_leaves_every_squared_error_as_it_was(seed, weights, count, plain):
    rng, sums = np.random.default_rng(seed), Sums(np.ones(5), weights)
    rows = (rng.random((count, 5)) < 0.4) * (1.0 if plain else rng.normal(size=(count, 5)))
    rows[:, 0] = 1
    rows = np.hstack([rows, rng.normal(size=(count, weights))])
    values, precision = rng.normal(1000, 1, count), rng.uniform(0.5, 2, count)
    for row, value, weight in zip(rows, values, precision, strict=True):
        sparse = csr_array([row])
        sums.add(sparse.data, sparse.indices, np.diff(sparse.indptr), np.array([value]), np.array([weight]))
    sums.tidy()
    point = rng.normal(size=5 + weights) + 1000 * np.eye(5 + weights)[0]
    after = sums.scatter + sums.precision @ (sums.matrix() @ point - sums.values) ** 2
    assert after == pytest.approx(precision @ (rows @ point - values) ** 2, rel=1e-7)
    assert len(sums) <= 5 * (5 + weights)


def totals(problem, **options):
    return ck.Thompson(ck.make_oracle(problem, feedback=ck.FullBandit(), outcomes=ck.Rewards()), seed=0, **options)


def test_the_state_grows_with_the_totals_seen_and_not_with_the_square_of_the_elements():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(900, 20), outcomes=ck.Rewards()), seed=0)
    ck.simulate(learner, ck.Bernoulli(np.linspace(0.1, 0.9, 900)), 20, seed=0)
    before = len(pack(learner.to_state()))
    learner.tell(learner.ask(), total=12)
    ck.simulate(learner, ck.Bernoulli(np.linspace(0.1, 0.9, 900)), 20, seed=1)
    assert len(pack(learner.to_state())) < before + 1000


@pytest.mark.parametrize("dim", [8, 1300])
def test_a_departed_element_does_not_take_the_totals_with_it(dim):
    rng, means = np.random.default_rng(0), np.array([0.5, 0.1, 0.3, 0.5, 0.9])
    old, others = totals(ck.TopK(dim, 2)), np.arange(200) % 4 + 1
    old.observe([[0, each] for each in others], 0.5 + means[others] + rng.normal(0, 0.02, 200))
    new = totals(ck.TopK(list(range(1, dim)), 1))
    new._inherit(old, np.arange(1, dim))
    assert new.recommend() == [4]
    assert new.predict([4]).mean - new.predict([1]).mean == pytest.approx(0.8, abs=0.02)
    assert not new.predict([4]).measured


def test_a_problem_that_grows_keeps_no_dense_matrix():
    old = totals(ck.TopK(50, 3))
    ck.simulate(old, ck.Bernoulli(np.linspace(0.1, 0.9, 50)), 100, seed=0)
    new = totals(ck.TopK(30_000, 3))
    new._inherit(old, np.where(np.arange(30_000) < 50, np.arange(30_000), -1))
    assert new.belief.mean()[:50] == pytest.approx(old.belief.mean(), abs=1e-6)
    new.ask()
    assert len(pack(new.to_state())) < 4e6


def test_rounds_with_features_of_their_own_take_bounded_room():
    rng, oracle = np.random.default_rng(0), ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards(out_of_range="accept"))
    learner = ck.Thompson(oracle, features=rng.normal(size=(6, 3)), seed=0)
    for features in rng.normal(size=(200, 6, 3)):
        decision = learner.ask(features=features)
        learner.tell(decision, features[decision.action, 0] + rng.normal(0, 0.1, 2))
    assert len(learner.belief.sums) < 100
    assert learner.predict([0], features=np.full((6, 3), 2.0)).mean == pytest.approx(2, abs=0.1)


def test_totals_that_have_faded_leave_no_false_certainty():
    learner = totals(ck.TopK(4, 2), half_life=1)
    learner.observe([[0, 1], [2, 3], [0, 2]], [0.4, 1.6, 1.0], ages=60)
    assert learner.predict([0, 1]).sd > 0.1


def test_a_prior_on_features_under_sums_is_saved_with_an_open_decision():
    learner = totals(ck.Matching(2, 3), features=np.tri(6, 2), prior=(0, 1))
    ck.simulate(learner, ck.Bernoulli(np.linspace(0.1, 0.9, 6)), 10, seed=0)
    learner.ask()
    assert ck.Thompson.from_state(learner.to_state(), learner.oracle).ask() == learner.ask()

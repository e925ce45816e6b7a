"""Rows that are merged, compressed or carried to another problem say what they said, in little room."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import cpmkit as ck
from cpmkit.beliefs.compression import as_matrix, compressed, of_matrix, summary_rows
from cpmkit.beliefs.evidence import History
from cpmkit.saving.packing import pack


@given(seed=st.integers(0, 10**6), width=st.integers(1, 3), count=st.sampled_from([5, 100, 700]), plain=st.booleans())
def test_compressing_leaves_the_normal_equations_as_they_were(seed, width, count, plain):
    rng = np.random.default_rng(seed)
    rows = (rng.random((count, 5)) < 0.4) * (1.0 if plain else rng.normal(size=(count, 5)))
    rows[:, 0] = 1
    contexts = np.column_stack([np.ones(count), rng.normal(size=(count, width - 1))])
    rows = (rows[:, :, None] * contexts[:, None]).reshape(count, -1)
    values, precision = rng.normal(1000, 1, count), rng.uniform(0.5, 2, count)
    log = compressed(of_matrix(csr_array(rows), summary_rows(values, precision, 0), width), None)
    matrix = as_matrix(log, 5).toarray()
    assert matrix.T * log.rows["precision"] @ matrix == pytest.approx(rows.T * precision @ rows, abs=1e-7)
    assert log.rows["precision"] * log.rows["value"] @ matrix == pytest.approx(precision * values @ rows, abs=1e-5)
    assert len(matrix) <= 48 * width


def totals(problem, **options):
    return ck.Thompson(ck.make_oracle(problem, feedback=ck.FullBandit(), outcomes=ck.Rewards()), seed=0, **options)


def test_the_state_grows_with_the_totals_seen_and_not_with_the_square_of_the_elements():
    def size(**report):
        learner = ck.Thompson(ck.make_oracle(ck.TopK(900, 20), outcomes=ck.Rewards()), seed=0)
        learner.observe([[each] for each in range(900)], np.linspace(0.1, 0.9, 900))
        learner.tell(learner.ask(), **report)
        ck.simulate(learner, ck.Bernoulli(np.linspace(0.1, 0.9, 900)), 20, seed=1)
        return len(pack(learner.to_state()))

    # The total ties its 20 elements together.
    assert size(total=12) < size(observation=[0.6] * 20) + 8 * 20**2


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
    assert new.belief.given(posterior=new.belief.afresh()).mean[:50] == pytest.approx(
        old.belief.given(posterior=old.belief.afresh()).mean, abs=1e-3
    )
    new.ask()
    assert len(pack(new.to_state())) < 4e6


def test_rounds_with_features_of_their_own_take_bounded_room():
    rng, oracle = np.random.default_rng(0), ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards(out_of_range="accept"))
    learner = ck.Thompson(oracle, features=rng.normal(size=(6, 3)), seed=0)
    for features in rng.normal(size=(2500, 6, 3)):
        decision = learner.ask(features=features)
        learner.tell(decision, features[decision.action, 0] + rng.normal(0, 0.1, 2))
    assert learner.belief.evidence.size < 2500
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


def sided_totals(seed):
    """Totals of perfect matchings, which hide how the tasks differ."""
    means = (np.array([0.1, 0.3, 0.5, 0.8])[:, None] + np.linspace(0, 0.1, 4)).ravel()
    ck.simulate(learner := totals(ck.Matching(4, 4)), ck.Gaussian(means, 0.02), 120, seed=seed)
    return learner, means


def test_what_totals_hide_stays_uncertain_after_a_single_value_and_in_every_report():
    learner, means = sided_totals(0)
    learner.observe([[(1, 1)]], [means[5]])
    for element in (0, 15):
        prediction = learner.predict([learner.oracle.labels[element]])
        assert prediction.low < means[element] < prediction.high
        assert learner.expected().sd[element] == pytest.approx(prediction.sd)


def test_a_retired_task_takes_its_unknown_share_of_the_totals_with_it():
    old, means = sided_totals(0)
    new = totals(ck.Matching(3, 4))
    new._inherit(old, np.arange(12))
    prediction = new.predict([(0, 0), (1, 1), (2, 2)])
    assert prediction.low < means[[0, 5, 10]].sum() < prediction.high


def test_unknowns_for_departed_elements_do_not_pile_up():
    rng, means, learner = np.random.default_rng(0), np.linspace(0.1, 0.9, 5), totals(ck.TopK(155, 2))
    for _ in range(4):
        pairs = np.column_stack([np.arange(600) % 5, np.arange(600) // 4 + 5])
        learner.observe(pairs.tolist(), means[pairs[:, 0]] + 0.5 + rng.normal(0, 0.02, 600))
        old, learner = learner, totals(ck.TopK(155, 2))
        learner._inherit(old, np.where(np.arange(155) < 5, np.arange(155), -1))
        assert learner.belief.evidence.departed <= 200
    assert np.diff(learner.belief.mean()[:5]) == pytest.approx(0.2, abs=0.01)
    assert learner.predict([0]).noise == pytest.approx(0.02 / 2**0.5, rel=0.15)


@pytest.mark.parametrize("tuning", ["default", "paper"])
@pytest.mark.parametrize("own", [False, True])
def test_values_keep_the_features_that_they_were_seen_under(tuning, own):
    rng, weights = np.random.default_rng(0), np.array([0.5, -0.3, 0.2])
    oracle = ck.make_oracle(ck.TopK(12, 2), outcomes=ck.Rewards(-2, 2, out_of_range="accept"))
    before, after = rng.normal(size=(2, 12, 3))
    old, new = ck.Thompson(oracle, features=before), ck.Thompson(oracle, features=after, tuning=tuning)
    for features in rng.normal(size=(20, 12, 3)) if own else [before] * 20:
        values = features @ weights + rng.normal(0, 0.02, 12)
        old.observe([[each] for each in range(12)], values, **({"features": features} if own else {}))
    new._inherit(old, np.arange(12))
    errors = np.abs((estimate := new.estimate()).mean - after @ weights)
    assert (errors < np.minimum(0.15, 4 * estimate.sd)).all()


def test_one_wild_total_leaves_the_noise_of_single_values_alone():
    rng = np.random.default_rng(0)
    learner = ck.Thompson(ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Losses(0, 10, out_of_range="accept")))
    learner.observe([[each] for each in range(6)] * 20, rng.normal(np.tile(np.arange(6), 20), 1))
    before = learner.estimate()
    learner.observe([[4, 5]], [2000])
    assert learner.estimate().sd[:4] == pytest.approx(before.sd[:4], rel=0.2)
    assert learner.estimate().mean[:4] == pytest.approx(before.mean[:4], abs=0.1)


def test_jams_in_long_sums_are_learnt_not_to_last():
    """Each of a jammed sum's terms is a suspect. The sums that recheck many of them at once must count only once."""
    rng, learner = (
        np.random.default_rng(0),
        ck.Thompson(
            ck.make_oracle(ck.TopK(16, 12), feedback=ck.FullBandit(), outcomes=ck.Losses(0, 5, out_of_range="accept")),
            seed=0,
        ),
    )
    for day in range(1000):
        learner.tell(learner.ask(), [rng.normal(24, 1) + 15 * (day % 40 == 39)])
    history = learner.belief.posterior.history(History())
    assert history.rechecked > 15
    assert abs(history.lasted) < 0.1 * history.rechecked

"""The beliefs against textbook linear regression, and the honesty of what they report."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.beliefs import belief


@pytest.fixture(params=["as they came", "summarised"])
def joint(request, monkeypatch):
    if request.param == "summarised":
        monkeypatch.setattr(belief, "_WINDOW", 2)
        monkeypatch.setattr(belief, "_WINDOW_ROUNDS", 0)


def oracle(problem=None, feedback=None, low=0, high=1):
    outcomes = ck.Rewards(low, high, out_of_range="accept")
    return ck.make_oracle(problem or ck.TopK(6, 3), feedback=feedback, outcomes=outcomes)


def regression(rows, values, mean, sd, noise):
    weights = 1 / (rows**2 @ noise**2)
    covariance = np.linalg.inv(np.diag(sd**-2.0) + rows.T * weights @ rows)
    return covariance @ (mean / sd**2 + rows.T * weights @ values), covariance


@given(seed=st.integers(0, 10**6), feedback=st.sampled_from([None, ck.FullBandit(), ck.Aggregate(1), ck.Aggregate(2)]))
def test_posterior_is_that_of_bayesian_regression(joint, seed, feedback):
    rng = np.random.default_rng(seed)
    mean, sd, noise = rng.uniform(0.2, 2, (3, 6))
    learner = ck.Thompson(oracle(feedback=feedback), tuning="paper", prior=(mean, sd), noise=noise, seed=seed)
    rows, values = [], []
    for turn in range(12):
        decision = learner.ask()
        rows.extend(decision.matrix.toarray())
        values.extend(told := rng.normal(size=decision.view.size))
        learner.tell(decision, told)
        if turn == 5 and seed % 2:
            learner.observe([[0, 4], [1], [2]], [1.5, 0.25, None])
            rows.extend([[1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0]])
            values.extend([1.5, 0.25])
    centre, covariance = regression(np.array(rows), np.array(values), mean, sd, noise)
    function = rng.normal(size=6)
    assert learner.belief.mean() == pytest.approx(centre, abs=1e-5)
    assert learner.belief.variance(function) == pytest.approx(function @ covariance @ function, rel=1e-4)
    learner.belief.prepare()
    assert learner.belief.running().covariance(function) == pytest.approx(covariance @ function, abs=1e-6)


def test_samples_have_the_posterior_covariance(joint):
    learner = ck.Thompson(oracle(ck.TopK(3, 2), ck.FullBandit()), tuning="paper", prior=(0, 1), noise=0.5)
    learner.observe([[0, 1], [1, 2]], [1.0, 2.0])
    centre, covariance = regression(np.array([[1, 1, 0], [0, 1, 1]]), [1, 2], 0, np.ones(3), np.full(3, 0.5))
    draws = learner.belief.sample(np.random.default_rng(0), 3000)
    assert draws.mean(axis=0) == pytest.approx(centre, abs=0.05)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.04)


def test_a_total_is_predicted_where_its_parts_are_unknown(joint):
    learner = ck.Thompson(oracle(ck.Matching(3, 3), ck.FullBandit()), seed=0)
    means = np.linspace(0.1, 0.9, 9) ** 2
    ck.simulate(learner, ck.Gaussian(means, 0.05), 100, seed=0)
    assert np.isnan(learner.estimate().mean).all()
    assert np.isinf(learner.estimate().sd).all()
    total, part = learner.predict(learner.recommend(), confidence=0.999), learner.predict([(0, 0)])
    assert total.measured
    assert total.low < means[learner.oracle.index(learner.recommend())].sum() < total.high < total.low + 0.2
    assert total.noise == pytest.approx(0.05 * 3**0.5, rel=0.3)
    assert not part.measured
    assert part.low < means[0] < part.high


def test_only_identified_elements_are_shown(joint):
    learner = ck.Thompson(oracle(feedback=ck.FullBandit()))
    learner.observe([[0, 1], [1, 2], [0, 2], [3, 4]] * 30, [0.3, 0.5, 0.4, 1.0] * 30)
    assert learner.estimate().mean == pytest.approx([0.1, 0.2, 0.3, np.nan, np.nan, np.nan], abs=0.01, nan_ok=True)


def test_a_prior_predicts_but_does_not_count_as_measured():
    learner = ck.Thompson(oracle(), prior=(0.3, 0.1))
    prediction = learner.predict([0, 1, 2, 3])
    assert (prediction.mean, prediction.sd, prediction.measured) == (pytest.approx(1.2), pytest.approx(0.2), False)
    assert np.isnan(learner.estimate().mean).all()


def test_a_repeated_row_is_not_counted_twice():
    def told(copies):
        feedback = ck.LinearFeedback(lambda action: np.vstack([np.eye(2)] * copies))
        learner = ck.Thompson(oracle(ck.TopK(2, 1), feedback), noise=1.0)
        learner.tell(learner.ask(), [0.2, 0.7] * copies)
        return learner.estimate().sd

    assert told(3) == pytest.approx(told(2))
    assert told(2) == pytest.approx(told(1), rel=0.1)


def test_a_games_standard_error_is_the_binomial_one():
    learner = ck.Thompson(ck.make_oracle(ck.FiniteGame([[1, 0], [0, 1]], [["a", "b"], ["a", "b"]])), seed=0)
    ck.simulate(learner, ck.Categorical([0.3, 0.7]), 400, seed=0)
    assert learner.estimate().sd == pytest.approx((0.21 / 400) ** 0.5, rel=0.1)
    assert learner.estimate().mean.sum() == pytest.approx(1)


@pytest.mark.parametrize("feedback", [None, ck.Aggregate(2)], ids=str)
def test_late_tells_in_any_order_leave_the_same_state(feedback):
    def told(order):
        learner = ck.Thompson(oracle(feedback=feedback), half_life=7, seed=1)
        decisions, outcomes = [learner.ask() for _ in range(40)], np.random.default_rng(0).random((40, 6))
        for turn in order:
            learner.tell(decisions[turn], decisions[turn].matrix @ outcomes[turn])
        return learner.estimate(), [learner.ask().items for _ in range(5)]

    (first, then), (second, later) = told(range(40)), told(np.random.default_rng(1).permutation(40))
    assert first.mean == pytest.approx(second.mean, rel=1e-5)
    assert first.sd == pytest.approx(second.sd, rel=0.15)
    assert then == later


def test_a_value_one_half_life_old_counts_half():
    learner = ck.Thompson(oracle(ck.TopK(1, 1)), half_life=1)
    old, new = learner.ask(), learner.ask()
    learner.tell(new, [0.0])
    learner.tell(old, [0.9])
    assert learner.estimate().mean[0] == pytest.approx(0.3)
    learner.observe([[0]] * 2, [1.0, 1.0], ages=2)
    assert learner.estimate().mean[0] == pytest.approx(0.95 / 2)


@pytest.mark.parametrize("feedback", [None, ck.Aggregate(2)], ids=str)
def test_evidence_is_inherited_by_label_and_a_better_newcomer_is_found(joint, feedback):
    old = ck.Thompson(oracle(ck.TopK(list("abcd"), 2), feedback), seed=0)
    truth = dict(zip("abcde", [0.1, 0.3, 0.5, 0.7, 0.9], strict=True))
    probes = [list(each) for each in ("ab", "ac", "ad", "bc", "bd", "cd")] if feedback else [[each] for each in "abcd"]
    old.observe(probes * 50, [sum(truth[each] for each in probe) for probe in probes] * 50)
    new = ck.Thompson(oracle(ck.TopK(list("edba"), 2), feedback, high=1.5), seed=0)
    new._inherit(old, np.array([-1, 3, 1, 0]))
    assert new.estimate().mean == pytest.approx([np.nan, 0.7, 0.3, 0.1], abs=0.01, nan_ok=True)
    ck.simulate(new, ck.Gaussian([0.9, 0.7, 0.3, 0.1], 0.1), 60, seed=0)
    assert new.recommend() == ["e", "d"]


@pytest.mark.parametrize(
    ("probes", "values", "message"),
    [
        ([[0], [1, 2]], [0.5, 2.5], "outside"),
        ([[0], [9]], [0.5, 0.5], r"probes\[1\].*no element 9"),
        ([[0], [1, 1]], [0.5, 0.5], "twice"),
        ([[0], []], [0.5, 0.5], "empty"),
        ([[0], [1]], [0.5], "expected 2"),
        ([0, 1], [0.5, 0.5], "list of labels"),
        ([[0], [1]], [0.5, np.nan], "not a usable number"),
    ],
)
def test_a_bad_log_is_refused_whole(probes, values, message):
    learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards()))
    with pytest.raises(ck.FeedbackError, match=message):
        learner.observe(probes, values)
    assert np.isnan(learner.estimate().mean).all()


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_a_prior_sd_of_zero_fixes_that_mean(feedback):
    oracle = ck.make_oracle(ck.TopK(3, 2), feedback=feedback, outcomes=ck.Rewards())
    learner = ck.Thompson(oracle, prior=(0.3, [0, 0.2, 0.2]))
    learner.observe([[0], [1]] * 100, np.ones(200))
    estimate = learner.estimate()
    assert (estimate.mean[0], estimate.sd[0]) == (pytest.approx(0.3), 0)
    assert estimate.mean[1] > 0.9


@pytest.mark.parametrize("options", [{"prior": (0, 1e200)}, {"noise": 1e200}, {"noise": 1e-200}], ids=str)
def test_assumptions_that_would_overflow_are_refused(options):
    with pytest.raises(ck.InputError, match=next(iter(options))):
        ck.Thompson(ck.make_oracle(ck.TopK(3, 2), outcomes=ck.Rewards()), **options)

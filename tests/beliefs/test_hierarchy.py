"""The hierarchical model against the textbook Gaussian that it stands for, and what it promises on rough data."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import cpmkit as ck


def loose(problem, feedback=None, kind=ck.Rewards):
    return ck.make_oracle(problem, feedback=feedback, outcomes=kind(0, 1, out_of_range="accept"))


def log(learner, elements, values, **options):
    learner.observe([learner.oracle.labels.take(np.atleast_1d(each)) for each in elements], values, **options)


def test_draws_have_the_posterior_covariance():
    learner, rng = ck.Thompson(loose(ck.Matching(2, 3))), np.random.default_rng(0)
    log(learner, [[0], [1], [0, 4], [1, 3]] * 3, rng.random(12))
    belief = learner.belief
    covariance = np.array([belief.given().covariance(each) for each in np.eye(6)])
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert np.cov(belief.sample(rng, 1500).T) / scale == pytest.approx(covariance / scale, abs=0.12)


@pytest.mark.parametrize("size", [1, 3])
def test_the_variances_are_learnt(size):
    rng, problem = np.random.default_rng(0), ck.Matching(20, 20)
    rows, residuals = rng.normal(0, 2, (20, 1)), rng.normal(0, 1, (20, 20))
    means = (100 + rows + residuals).ravel()
    elements = np.array([rng.choice(400, size, replace=False) for _ in range(3000)])
    learner = ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses(0, 1000)))
    log(learner, elements, rng.normal(means[elements], 1.5).sum(axis=1))
    posterior = learner.belief.posterior
    learnt = {
        name: each.expected * posterior.parameters.variances.get(name, 1) for name, each in posterior.components.items()
    }
    residual, left, right = (1000**2 * learnt[name] for name in ("own", "groups 0", "groups 1"))
    assert 1000**2 * posterior.parameters.noise == pytest.approx(1.5**2, rel=0.15)
    assert residual == pytest.approx(residuals.var(), rel=0.25)
    # A fit stops within a factor of 1.3, and its prior counts for two of these 20 effects.
    assert left == pytest.approx(rows.var(), rel=0.4)
    assert right < 0.2


def test_the_running_posterior_follows_values_between_fits():
    for feedback in (ck.SemiBandit(), ck.Aggregate(2)):
        learner = ck.Thompson(loose(ck.TopK(6, 2), feedback), prior=(0, 1), noise=1, tuning="paper", seed=0)
        ck.simulate(learner, ck.Gaussian(np.arange(6) / 6, 1), 100, seed=0)
        belief = learner.belief
        afresh = belief.given(posterior=belief.afresh())
        assert belief.running().posterior is belief.posterior is not afresh.posterior
        assert belief.running().mean == pytest.approx(afresh.mean)
        assert np.diag(belief.running().among(np.arange(6))) == pytest.approx(afresh.sd() ** 2)


def test_an_untried_pair_is_judged_by_its_two_sides():
    rng, problem = np.random.default_rng(0), ck.Matching(6, 6)
    means = (np.linspace(0, 0.5, 6)[:, None] + np.linspace(0, 0.4, 6)).ravel()
    learner, seen = ck.Thompson(loose(problem)), np.repeat(np.arange(1, 35), 40)
    log(learner, seen, rng.normal(means[seen], 0.05))
    for label, truth in (((0, 0), 0.0), ((5, 5), 0.9)):
        prediction = learner.predict([label])
        assert not prediction.measured
        assert prediction.low < truth < prediction.high < prediction.low + 0.2
    assert np.isnan(learner.estimate().mean[[0, 35]]).all()


def test_a_users_groups_count_as_far_as_the_data_agree():
    rng, halves = np.random.default_rng(0), {"low": range(20), "high": range(20, 40)}

    def gap(means):
        learner = ck.Thompson(loose(ck.TopK(40, 1)), groups=[halves])
        log(learner, seen := np.repeat(np.arange(2, 38), 20), rng.normal(means[seen], 0.1))
        return learner.predict([39]).mean - learner.predict([0]).mean

    assert gap(np.repeat([0.2, 0.7], 20)) == pytest.approx(0.5, abs=0.05)
    assert abs(gap(np.tile([0.2, 0.7], 20))) < 0.02


def test_what_the_features_leave_out_is_still_learnt():
    means, learner = np.array([0.2, 0.9, 0.3, 0.4]), ck.Thompson(loose(ck.TopK(4, 1)), features=np.arange(4.0)[:, None])
    log(learner, seen := np.repeat(range(4), 50), np.random.default_rng(0).normal(means[seen], 0.1))
    assert learner.estimate().mean == pytest.approx(means, abs=0.05)


def test_many_sparse_features_are_never_made_dense():
    dim, rng = 20_000, np.random.default_rng(0)
    kinds = np.arange(dim) % 500
    learner = ck.Thompson(loose(ck.TopK(dim, 5)), features=csr_array((np.ones(dim), (range(dim), kinds))), seed=0)
    log(learner, seen := np.arange(5000), rng.normal(kinds[seen] == 7, 0.1))
    assert kinds[learner.recommend()].tolist() == [7] * 5
    assert len(learner.belief.layout.design(0).loads) < 3 * dim


@pytest.mark.parametrize("wild", [30.0, 1e4, -1e9])
@pytest.mark.parametrize("earlier", [0, 1, 200])
def test_a_wild_value_affects_its_own_element_only(wild, earlier):
    rng = np.random.default_rng(0)
    means, seen = rng.normal(0.5, 0.1, 20), np.append(np.repeat(np.arange(1, 19), 6), np.zeros(earlier, int))
    learner = ck.Thompson(loose(ck.Matching(4, 5)))
    log(learner, seen, rng.normal(means[seen], 0.1))
    before = learner.expected()
    log(learner, [0], [wild])
    after = learner.expected()
    assert (np.abs(after.mean - before.mean) < 0.4 * before.sd)[1:].all()
    assert after.sd[1:] == pytest.approx(before.sd[1:], rel=0.2)
    assert after.mean[0] == pytest.approx((earlier * means[0] + wild) / (earlier + 1), rel=0.5)


@pytest.mark.parametrize("size", [1, 2])
def test_a_narrow_prior_that_is_wrong_gives_way_but_not_under_the_papers_tuning(size):
    rng, means = np.random.default_rng(0), np.array([0.9, 0.3, 0.3, 0.3, 0.3])
    elements = np.array([rng.choice(5, size, replace=False) for _ in range(800)])
    values = rng.normal(means[elements], 0.1).sum(axis=1)
    found = {}
    for tuning in ("default", "paper"):
        log(
            learner := ck.Thompson(loose(ck.TopK(5, 1)), prior=(0.3, 0.002), noise=0.1, tuning=tuning), elements, values
        )
        found[tuning] = learner.estimate().mean
    assert found["default"] == pytest.approx(means, abs=0.04)
    assert found["paper"][0] < 0.35


def test_a_prior_that_is_off_by_a_factor_is_corrected_for_untried_elements_too():
    rng, planned = np.random.default_rng(0), np.linspace(1, 10, 30)
    learner = ck.Thompson(
        ck.make_oracle(ck.TopK(30, 1), outcomes=ck.Losses(0, 10 * planned)), prior=(planned, planned / 10)
    )
    log(learner, seen := np.repeat(np.arange(20), 5), 2 * planned[seen] * rng.normal(1, 0.05, 100))
    assert learner.predict([29]).mean == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize("world", ["skewed", "ties", "sides", "unrelated"])
def test_the_interval_holds_for_the_action_that_looked_best(world):
    problem, held, errors = ck.Matching(4, 10, demand=2), [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        means = {
            "skewed": rng.beta(0.7, 3, 40),
            "ties": rng.normal(0.5, 0.02, 40),
            "sides": 1 / (1 + np.exp(rng.normal(size=(4, 1)) + rng.normal(size=10))).ravel(),
            "unrelated": rng.uniform(0.1, 0.9, 40),
        }[world]
        learner, seen = (
            ck.Thompson(ck.make_oracle(problem, outcomes=ck.Rewards()), seed=seed),
            rng.integers(40, size=300),
        )
        log(learner, seen, 1.0 * (rng.random(300) < means[seen]))
        prediction, truth = learner.predict(team := learner.recommend()), means[problem.index(team)].sum()
        held.append(prediction.low <= truth <= prediction.high)
        errors.append((prediction.mean - truth) / prediction.sd)
    assert np.mean(held) >= 0.85
    assert np.mean(np.square(errors)) > 0.5


def test_ten_answers_count_as_ten():
    rng = np.random.default_rng(0)
    one, other = (ck.Thompson(loose(ck.TopK(3, 3)), noise=0.5, prior=(0.5, 0.2), tuning="paper") for _ in range(2))
    answers = rng.random((10, 3))
    for each in answers:
        one.tell(one.ask(), each)
    other.tell(other.ask(), dict(enumerate(answers.mean(axis=0))), counts=10)
    assert other.estimate().mean == pytest.approx(one.estimate().mean)
    assert other.estimate().sd == pytest.approx(one.estimate().sd)


def test_the_noise_of_one_answer_is_learnt_from_averages_of_many():
    rng, learner = np.random.default_rng(0), ck.Thompson(loose(ck.TopK(4, 1)))
    counts = rng.integers(1, 30, 800)
    log(learner, np.arange(800) % 4, rng.normal(0.5, 0.2 / np.sqrt(counts)), counts=counts)
    assert learner.predict([0]).noise == pytest.approx(0.2, rel=0.15)
    assert learner.estimate().sd[0] == pytest.approx(0.2 / np.sqrt(counts[::4].sum()), rel=0.15)


@pytest.mark.parametrize("seen", [2, 5, 20])
def test_intervals_hold_while_each_element_has_been_seen_only_once(seen):
    held = []
    for seed in range(100):
        rng, learner = (
            np.random.default_rng(seed),
            ck.Thompson(ck.make_oracle(ck.TopK(30, 1), outcomes=ck.Losses(0, 100))),
        )
        means = rng.uniform(30, 70, 30)
        log(learner, np.arange(seen), rng.normal(means[:seen], 5))
        held.append([(found := learner.predict([each])).low < means[each] < found.high for each in (0, 29)])
    assert np.mean(held, axis=0).min() >= 0.9


def test_two_values_that_agree_by_chance_do_not_set_the_scale_for_good():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards(0, 100)))
    learner.observe([[0], [2], *[[1]] * 40], [28.7, 28.2, *np.random.default_rng(0).uniform(40, 50, 40)])
    assert learner.estimate().sd[0] == pytest.approx(10 / 12**0.5, rel=0.3)

"""The intervals of `estimate` and `predict` hold the truth about as often as they claim, after adaptive play."""

import numpy as np
import pytest
from scipy.signal import lfilter

import cpmkit as ck

SETTINGS = {
    "Thompson": (ck.Thompson, ck.SemiBandit()),
    "Thompson-probes": (ck.Thompson, ck.Aggregate(2)),
    "Thompson-totals": (ck.Thompson, ck.FullBandit()),
    "CombUCB": (ck.CombUCB, ck.SemiBandit()),
    "GCB": (ck.GCB, ck.Aggregate(2)),
    "PEGE": (ck.PEGE, ck.SemiBandit()),
}


def world(noise, means):
    return ck.Bernoulli(means) if noise == "coins" else ck.Gaussian(means, noise)


def oracle(feedback=None):
    return ck.make_oracle(ck.TopK(6, 3), feedback=feedback, outcomes=ck.Rewards(out_of_range="accept"))


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("noise", ["coins", 0.02, 0.3])
def test_intervals_cover_the_truth_without_being_idle(name, noise):
    kind, feedback = SETTINGS[name]
    errors, held = [], []
    for seed in range(50):
        means = np.random.default_rng([seed, 1]).uniform(0.05, 0.95, 6)
        learner = kind(oracle(feedback), seed=seed)
        ck.simulate(learner, world(noise, means), 120, seed=seed)
        estimate, best = learner.estimate(), learner.recommend()
        errors.extend(np.abs(estimate.mean - means) / estimate.sd)
        prediction = learner.predict(best)
        held.append(prediction.low <= means[best].sum() <= prediction.high)
    errors = np.array(errors)[~np.isnan(errors)]
    print(f"{name}, {noise}: {np.mean(errors < 1.96):.0%} of {len(errors)} means, {np.mean(held):.0%} of totals")
    assert len(errors) >= 100
    assert np.mean(errors < 1.96) >= 0.88
    assert np.mean(errors > 0.5) >= 0.2
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("confidence", [0.5, 0.9])
def test_the_confidence_is_the_share_of_logs_whose_interval_holds(size, confidence):
    rng, means, held = np.random.default_rng(0), np.linspace(0.2, 0.8, 6), []
    probes = [[(first + step) % 5 for step in range(size)] for first in range(5)] * 60
    for _ in range(200):
        learner = ck.Thompson(oracle())
        learner.observe(probes, (rng.random((300, size)) < means[probes]).sum(axis=1).astype(float))
        prediction = learner.predict([0, 2, 3], confidence=confidence)
        held.append(prediction.low <= means[[0, 2, 3]].sum() <= prediction.high)
    assert np.mean(held) == pytest.approx(confidence, abs=3 * (confidence * (1 - confidence) / 200) ** 0.5)


def test_a_click_that_has_not_come_yet_is_not_ruled_out():
    learner = ck.Thompson(oracle())
    learner.observe([[0]] * 100, [0.0] * 100)
    # At a rate of 1%, a hundred views bring no click more than a third of the time.
    assert learner.predict([0]).high > 0.01


def test_a_score_at_the_ceiling_is_believed_where_scores_vary_little():
    learner = ck.Thompson(oracle())
    learner.observe([[0]] * 40 + [[1]] * 3, [0.85, 0.95] * 20 + [1.0] * 3)
    assert learner.estimate().sd[1] < 0.06


@pytest.mark.parametrize(("items", "confidence"), [([0, 0], 0.9), ([7], 0.9), ([0], 1), ([0], 0), ([0], 95)])
def test_a_bad_question_is_refused(items, confidence):
    with pytest.raises(ck.InputError):
        ck.Thompson(oracle()).predict(items, confidence=confidence)


def test_many_items_without_a_click_do_not_prove_each_other_to_be_zero():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(20, 1), outcomes=ck.Rewards()), seed=0)
    learner.observe([[each] for each in range(1, 20)] * 8 + [[0]] * 400, [0] * 152 + [0, 0, 0, 1] * 100)
    # An item with a rate of 5% has no click in eight views two times in three.
    assert learner.predict([1]).high > 0.05


def test_an_interval_allows_for_a_drift_that_is_too_faint_to_be_sure_of():
    held, keep = [], np.exp(-1 / 60)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        means = np.arange(3) + lfilter([0.25 * (1 - keep**2) ** 0.5], [1, -keep], rng.normal(size=(421, 3)), 0)[300:]
        learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 3), outcomes=ck.Losses(-20, 20)), seed=seed)
        learner.observe([[0], [1], [2]] * 120, rng.normal(means[:-1]).ravel(), ages=np.arange(120)[::-1].repeat(3))
        held += [(said := learner.predict([each])).low <= means[-1, each] <= said.high for each in range(3)]
    # Those of the fitted model alone hold about 0.7.
    assert np.mean(held) > 0.82

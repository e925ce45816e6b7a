"""The default against a few lines of greedy code, over horizons that people have, and how honest its forecast is."""

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck


def logistic(rng, sides, own):
    return 1 / (1 + np.exp(rng.normal(0, sides, (5, 1)) + rng.normal(0, sides, 20) + rng.normal(0, own, (5, 20))))


CROWDS = {
    "strong sides": lambda rng: logistic(rng, 1, 0.2),
    "no sides": lambda rng: rng.uniform(0.1, 0.9, (5, 20)),
    "skewed": lambda rng: rng.beta(0.7, 3, (5, 20)),
    "near ties": lambda rng: logistic(rng, 0.1, 0.1),
}


@pytest.fixture(params=["real", *CROWDS])
def crowd(request):
    if request.param != "real":
        return request.param, CROWDS[request.param]
    answers = pd.read_csv(request.getfixturevalue("data") / "crowd" / "answers.csv")
    accuracy = answers.groupby(["category", "worker"])["correct"].mean().unstack().to_numpy()
    return request.param, lambda rng: accuracy


def greedy_choices(oracle, answers, rng):
    """Running means that start from two imagined answers of 0.8."""
    totals, counts = 1.6 + 1e-6 * rng.random(oracle.dim), np.full(oracle.dim, 2.0)
    for day in answers:
        yield (action := oracle.minimiser(-totals / counts))
        totals[action] += day[action]
        counts[action] += 1


def choices(learner, answers):
    for day in answers:
        yield (decision := learner.ask()).action
        learner.tell(decision, day[decision.action])


@pytest.mark.parametrize("days", [60, 250])
def test_the_default_against_greedy(crowd, days):
    oracle, regrets, held = ck.make_oracle(ck.Matching(5, 20), outcomes=ck.Rewards()), [], []
    for seed in range(200):
        rng = np.random.default_rng([seed, days])
        means = crowd[1](rng).ravel()
        answers, learner = 1.0 * (rng.random((days, 100)) < means), ck.auto_learner(oracle, seed=seed)
        plays = choices(learner, answers), greedy_choices(oracle, answers, rng)
        regrets.append([days * oracle.best(means)[0].cost - sum(means[one].sum() for one in each) for each in plays])
        forecast = learner.predict(team := learner.recommend())
        held.append(forecast.low <= means[oracle.index(team)].sum() <= forecast.high)
    (ours, theirs), (margin, other) = np.mean(regrets, axis=0), 1.96 * np.std(regrets, axis=0) / 200**0.5
    print(f"| {crowd[0]} | {days} | {ours:.1f} ± {margin:.1f} | {theirs:.1f} ± {other:.1f} | {np.mean(held):.0%} |")
    # Greedy's start of 0.8 happens to suit unrelated uniform means, of which the default must first learn the scale.
    assert ours < (1.15 if crowd[0] == "no sides" else 1.05) * theirs
    assert np.mean(held) >= 0.85

"""Known costs are weighed against clicks."""

from itertools import permutations

import numpy as np
import pytest

import cpmkit as ck

LOOKS = np.array([1, 0.5, 0.15])
MODELS = {
    "cascade": (ck.Cascade(), lambda means: 1 - np.prod(1 - means)),
    "positions": (ck.PositionBias(LOOKS), lambda means: means @ LOOKS),
}


def sure_of(means, feedback, **options):
    oracle = ck.make_oracle(ck.Slate(len(means), 3), feedback=feedback, outcomes=ck.Rewards())
    return ck.Thompson(oracle, seed=0, prior=(means, 1e-6), **options)


@pytest.mark.parametrize("model", MODELS)
def test_the_list_is_nearly_always_the_best_of_all(model):
    (feedback, payoff), rng, gaps = MODELS[model], np.random.default_rng(0), []
    for _ in range(40):
        means = 0.7 * rng.random(8)
        costs = means * rng.uniform(0.1, 0.6, 8)
        values = {each: payoff(means[list(each)]) - costs[list(each)].sum() for each in permutations(range(8), 3)}
        learner = sure_of(means, feedback)
        gaps.append(max(values.values()) - values[tuple(learner.recommend(costs=costs))])
        assert learner.ask_many(30, costs=costs)[-1].items == learner.recommend(costs=costs)
    assert np.mean(np.array(gaps) < 1e-9) >= 0.85
    assert np.mean(gaps) < 0.002


@pytest.mark.parametrize("model", MODELS)
def test_pins_exclusions_and_rules_still_hold(model):
    learner = sure_of(np.linspace(0.1, 0.7, 7), MODELS[model][0], rules=[ck.Budget({6: 1, 4: 1}, 0.5)])
    lists = [learner.ask(costs=np.linspace(0, 0.05, 7), include=[0], exclude=[5]).items for _ in range(30)]
    assert all(0 in each and 5 not in each for each in lists)
    assert 10 <= sum((6 in each) + (4 in each) for each in lists) <= 15

"""CombLinTS on a grid: section 6.1 of Wen, Kveton and Ashkan, ICML 2015."""

import numpy as np
import pytest

import cpmkit as ck

PUBLISHED, SIDE, RUNS = 15_600, 31, 20


@pytest.mark.quick
def test_bayes_regret_is_within_three_standard_errors():
    nodes = range(SIDE * SIDE)
    edges = [(v, v + 1) for v in nodes if (v + 1) % SIDE] + [(v, v + SIDE) for v in nodes[:-SIDE]]
    oracle = ck.make_oracle(ck.Paths(edges, 0, nodes[-1]), outcomes=ck.Rewards(-1000, 1000, out_of_range="accept"))
    regrets = []
    for seed in range(RUNS):
        rng = np.random.default_rng([seed, 1])
        features = rng.standard_normal((len(edges), 200))
        learner = ck.Thompson(oracle, tuning="paper", features=features, prior=(0, 10), noise=1, seed=seed)
        environment = ck.Gaussian(features @ rng.normal(0, 10, 200), 1)
        regrets.append(ck.simulate(learner, environment, 150, seed=seed).final_regret)
    ours, error = np.mean(regrets), np.std(regrets, ddof=1) / RUNS**0.5
    print(f"{ours:.0f} ± {error:.0f}, published {PUBLISHED}")
    assert abs(ours - PUBLISHED) < 3 * error

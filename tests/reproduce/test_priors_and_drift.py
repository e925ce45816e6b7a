"""What Thompson's `prior`, `half_life` and `feedback_budget` are worth."""

import numpy as np
import pytest

import cpmkit as ck


def test_a_free_flow_prior_cuts_regret_tenfold_on_anaheim(data):
    network = ck.read_tntp(data / "roads" / "Anaheim_net.tntp", 1, 38)
    free_flow = network.weights
    flows = np.loadtxt(data / "roads" / "Anaheim_flow.tntp", skiprows=1)
    costs = {(int(tail), int(head)): cost for tail, head, _, cost in flows}
    means = np.array([costs[label[:2]] for label in network.problem.labels])
    outcomes = ck.Losses(0, 3 * free_flow.max(), out_of_range="accept")
    oracle = ck.make_oracle(network.problem, feedback=ck.FullBandit(), outcomes=outcomes)

    def regret(**options):
        learners = [ck.Thompson(oracle, seed=seed, **options) for seed in range(10)]
        traffic = ck.Gaussian(means, 0.2 * means)
        return np.mean([ck.simulate(each, traffic, 300, seed=seed).final_regret for seed, each in enumerate(learners)])

    informed, blind = regret(prior=(free_flow, 0.3 * free_flow)), regret()
    print(f"minutes lost: {informed:.1f} with the prior, {blind:.0f} without")
    assert informed < blind / 10


@pytest.mark.parametrize("feedback", [pytest.param(ck.SemiBandit(), marks=pytest.mark.quick), ck.Aggregate(2)], ids=str)
def test_a_half_life_recovers_from_a_sudden_change(feedback):
    oracle = ck.make_oracle(ck.Matching(5, 5), feedback=feedback, outcomes=ck.Rewards())
    before = 0.3 + 0.5 * np.eye(5)
    after = 0.3 + 0.2 * np.eye(5) + 0.5 * np.roll(np.eye(5), 1, axis=1)

    def regret(seed, half_life):
        learner = ck.Thompson(oracle, half_life=half_life, seed=seed)
        phases = (before, 4000, seed), (after, 2000, seed + 100)
        return [ck.simulate(learner, ck.Bernoulli(p.ravel()), rounds, seed=s).final_regret for p, rounds, s in phases]

    plain, fading, still = (np.mean([regret(seed, each) for seed in range(4)], axis=0) for each in (None, 200, np.inf))
    print(f"{feedback}, before and after: {plain.round()}; half-life {fading.round()}; infinite {still.round()}")
    assert fading[1] < still[1] / 2
    assert plain[1] < still[1]


@pytest.mark.quick
def test_a_tenth_of_the_feedback_costs_far_less_than_ten_times_the_regret():
    oracle = ck.make_oracle(ck.Matching(5, 5), outcomes=ck.Rewards())

    def regret(seed, budget):
        coins = ck.Bernoulli(np.random.default_rng([seed, 1]).uniform(0.1, 0.9, 25))
        return ck.simulate(ck.Thompson(oracle, feedback_budget=budget, seed=seed), coins, 5000, seed=seed).final_regret

    full, tenth = (np.mean([regret(seed, budget) for seed in range(8)]) for budget in (1, 0.1))
    print(f"regret {full:.0f} with all feedback, {tenth:.0f} with a tenth")
    assert tenth < 7 * full

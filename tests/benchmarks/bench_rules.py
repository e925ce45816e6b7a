"""What a rule adds to the time of a round."""

import time

import numpy as np

import cpmkit as ck

ROUNDS = 500


def microseconds(oracle, rules, means):
    times = []
    for seed in range(5):
        scores = np.random.default_rng(seed).binomial(5, means, (ROUNDS, len(means))) / 5
        learner, start = ck.auto_learner(oracle, rules=rules, seed=seed), time.process_time()
        for day in scores:
            learner.tell(decision := learner.ask(), day[decision.action])
        times.append(time.process_time() - start)
    return np.median(times) / ROUNDS * 1e6


def main():
    rng, problem = np.random.default_rng(0), ck.Matching(5, 20, demand=2)
    oracle, means = ck.make_oracle(problem, outcomes=ck.Rewards()), rng.beta(4, 3, problem.dim)
    pay = np.tile(10 + 20 * means.reshape(5, 20).mean(axis=0) + rng.uniform(0, 4, 20), 5)
    rules = {
        "none": [],
        "`Budget`": [ck.Budget(pay, 10 * pay.mean(), reserve=10 * pay.mean())],
        "`Quota`": [ck.Quota("right", at_least=0.2)],
        "`Switching`": [ck.Switching(0.5)],
        "`Switching` with `max_moves=2`": [ck.Switching(0.5, max_moves=2)],
        "`Baseline`": [ck.Baseline(problem.labels.take(oracle.best(means + rng.normal(0, 0.2, 100))[0].action))],
    }
    for name, each in rules.items():
        print(f"| {name} | {microseconds(oracle, each, means):.0f} |")


if __name__ == "__main__":
    main()

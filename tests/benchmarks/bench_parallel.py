"""One worker against two on a long experiment: python tests/benchmarks/bench_parallel.py [SECONDS].

SECONDS is about how long one worker takes. On two idle cores, two workers should be 1.7 times as fast.
"""

import sys
import time

import numpy as np

import cpmkit as ck

SIDE, SEEDS, TRIAL_ROUNDS = 10, 24, 3000


def main(seconds=40):
    oracle = ck.make_oracle(ck.Matching(SIDE, SIDE), outcomes=ck.Rewards())
    learners = {"Thompson": lambda seed: ck.Thompson(oracle, seed=seed), "FPL": lambda seed: ck.FPL(oracle, seed=seed)}
    environment = ck.Bernoulli(np.random.default_rng(0).random(SIDE**2))

    def timed(horizon, seeds, workers):
        start = time.perf_counter()
        result = ck.compare(learners, environment, horizon, seeds=seeds, n_jobs=workers, progress=False)
        return time.perf_counter() - start, result.to_frame()["regret"]

    timed(10, 1, 1)  # Compiles the kernels.
    horizon = max(1, round(TRIAL_ROUNDS * seconds / (SEEDS * timed(TRIAL_ROUNDS, 1, 1)[0])))
    one, expected = timed(horizon, SEEDS, 1)
    starting, _ = timed(10, 4, 2)  # The workers stay for the next call.
    two, regrets = timed(horizon, SEEDS, 2)
    if not regrets.equals(expected):
        sys.exit("One worker and two gave different results.")
    print(
        f"{SEEDS * len(learners)} runs of {horizon:,} rounds on a {SIDE} x {SIDE} matching, with identical results.\n"
    )
    print("| workers | seconds | speed-up |")
    print("|---|--:|--:|")
    for name, taken in {"1": one, "2, start-up included": starting + two, "2, already started": two}.items():
        print(f"| {name} | {taken:.1f} | {one / taken:.2f} |")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))

"""Regret and time of the adversarial learners' default tunings under semi-bandit feedback."""

import time

import numpy as np

import cpmkit as ck

ROUNDS, SEEDS = 3000, 4
LEARNERS = {
    "FPL": ck.FPL,
    "FPL, frechet": lambda oracle, seed: ck.FPL(oracle, variant="frechet", seed=seed),
    "MirrorDescent": ck.MirrorDescent,
    "MirrorDescent, hybrid": lambda oracle, seed: ck.MirrorDescent(oracle, potential="hybrid", seed=seed),
    "Exp2": ck.Exp2,
}


def grid(side, *, directed):
    nodes = range(side * side)
    edges = [(v, v + 1) for v in nodes if (v + 1) % side] + [(v, v + side) for v in nodes[:-side]]
    return ck.Paths(edges, 0, nodes[-1], directed=directed)


def cell(make, oracle):
    regrets, seconds = [], []
    for seed in range(SEEDS):
        try:
            learner = make(oracle, seed=seed)
        except ck.IncompatibleError:
            return "too many actions"
        means = np.random.default_rng(seed).uniform(0.1, 0.9, oracle.dim)
        start = time.process_time()
        regrets.append(ck.simulate(learner, ck.Bernoulli(means), ROUNDS, seed=seed).final_regret)
        seconds.append(time.process_time() - start)
    return f"{np.mean(regrets):,.0f} ({min(seconds) / ROUNDS * 1e6:,.0f} µs)"


def main():
    problems = {
        "top 10 of 100": ck.TopK(100, 10),
        "5 x 5 matching": ck.Matching(5, 5),
        "15 x 15 matching": ck.Matching(15, 15),
        "4 x 4 grid, with cycles": grid(4, directed=False),
        "6 x 6 grid, one-way": grid(6, directed=True),
    }
    print("| problem | " + " | ".join(LEARNERS) + " |\n" + "|---" * (1 + len(LEARNERS)) + "|")
    for name, problem in problems.items():
        oracle = ck.make_oracle(problem, outcomes=ck.Losses())
        print(f"| {name} | " + " | ".join(cell(make, oracle) for make in LEARNERS.values()) + " |", flush=True)


if __name__ == "__main__":
    main()

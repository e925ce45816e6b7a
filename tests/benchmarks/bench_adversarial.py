"""Regret and time of the adversarial learners' default tunings, which `auto_learner`'s choice rests on."""

import time

import numpy as np

import cpmkit as ck

ROUNDS, SEEDS = 2000, 4
LEARNERS = {
    "FPL": ck.FPL,
    "FPL, frechet": lambda oracle, seed: ck.FPL(oracle, variant="frechet", seed=seed),
    "MirrorDescent": ck.MirrorDescent,
    "MirrorDescent, hybrid": lambda oracle, seed: ck.MirrorDescent(oracle, potential="hybrid", seed=seed),
    "Exp2": ck.Exp2,
}


class ScaledCoins(ck.Environment):
    def __init__(self, chances, heights):
        super().__init__(chances * heights)
        self.chances, self.heights = chances, heights

    def draw(self, rng, rounds):
        return self.heights * (rng.random((rounds, len(self.chances))) < self.chances)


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
        environment = ScaledCoins(np.random.default_rng(seed).uniform(0.1, 0.9, oracle.dim), oracle.outcomes.high)
        start = time.process_time()
        regrets.append(ck.simulate(learner, environment, ROUNDS, seed=seed).final_regret)
        seconds.append(time.process_time() - start)
    return f"{np.mean(regrets):,.0f} ({min(seconds) / ROUNDS * 1e6:,.0f} µs)"


def main():
    uneven = ck.Losses(0, np.random.default_rng(0).permutation(np.geomspace(0.1, 10, 60)))
    cases = {
        "top 10 of 100": (ck.TopK(100, 10), {}),
        "5 x 5 matching": (ck.Matching(5, 5), {}),
        "15 x 15 matching": (ck.Matching(15, 15), {}),
        "4 x 4 grid with cycles, 24 edges": (grid(4, directed=False), {}),
        "6 x 6 grid, 60 edges": (grid(6, directed=True), {}),
        "9 x 9 grid, 144 edges": (grid(9, directed=True), {}),
        "6 x 6 grid, ranges from 0.1 to 10": (grid(6, directed=True), {"outcomes": uneven}),
        "top 10 of 100, full information": (ck.TopK(100, 10), {"feedback": ck.FullInformation()}),
    }
    print("| problem | " + " | ".join(LEARNERS) + " |\n" + "|---" * (1 + len(LEARNERS)) + "|")
    for name, (problem, options) in cases.items():
        oracle = ck.make_oracle(problem, **{"outcomes": ck.Losses()} | options)
        print(f"| {name} | " + " | ".join(cell(make, oracle) for make in LEARNERS.values()) + " |", flush=True)


if __name__ == "__main__":
    main()

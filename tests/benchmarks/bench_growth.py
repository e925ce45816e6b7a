"""Each learner's CPU time and peak memory at ten times the elements, and at ten times the rounds.

Memory is what Python and NumPy allocate, traced in a second run, since tracing slows the first.
"""

import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import cpmkit as ck

NETWORKS = Path(__file__).resolve().parents[3] / "shared" / "data" / "roads"


def top_k(scale, feedback=None, items=300, k=10):
    means = np.random.default_rng(0).uniform(0.1, 0.9, items * scale)
    return ck.make_oracle(ck.TopK(len(means), k), feedback=feedback, outcomes=ck.Losses()), ck.Bernoulli(means)


def matching(scale, feedback=None):
    problem = ck.Matching(10, 10 * scale)
    means = np.random.default_rng(0).uniform(0.1, 0.9, problem.dim)
    return ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards()), ck.Bernoulli(means)


def roads(scale):
    """Chicago's 2,950 links, or a two-way grid with a tenth as many."""
    if scale == 10:
        network = ck.read_tntp(NETWORKS / "ChicagoSketch_net.tntp", 1, 387)
        problem, free_flow = network.problem, network.weights + 0.1
    else:
        import networkx as nx

        problem = ck.Paths.from_networkx(nx.grid_2d_graph(9, 9).to_directed(), (0, 0), (8, 8))
        free_flow = np.random.default_rng(1).uniform(1, 5, problem.dim)
    means = free_flow * np.random.default_rng(0).uniform(1.2, 2.5, problem.dim)
    outcomes = ck.Losses(0, 4 * free_flow, out_of_range="accept")
    return ck.make_oracle(problem, outcomes=outcomes), ck.Gaussian(means, 0.1 * means)


def pricing(scale):
    prices = np.arange(round(3 * scale**0.5))
    sold = prices[:, None] <= prices
    game = ck.FiniteGame(np.where(sold, prices - prices[:, None], 2), sold.astype(int))
    return ck.make_oracle(game), ck.Categorical(np.full(len(prices), 1 / len(prices)))


CASES = [
    ("top 10 of 300", top_k, 500, [ck.Thompson, ck.CombUCB, ck.GCB, ck.PEGE, ck.FPL, ck.MirrorDescent]),
    ("10 x 10, sums of 3", partial(matching, feedback=ck.Aggregate(3)), 500, [ck.Thompson, ck.GCB, ck.PEGE]),
    ("288 links", roads, 500, [ck.Thompson, ck.CombUCB, ck.GCB, ck.PEGE, ck.FPL]),
    ("288 links", roads, 30, [ck.MirrorDescent]),
    ("1 of 100", partial(top_k, items=100, k=1), 500, [ck.Exp2]),
    ("pricing, 9 cells", pricing, 500, [ck.CBP]),
]


def measure(kind, oracle, environment, rounds):
    def run():
        ck.simulate(kind(oracle, seed=0), environment, rounds, seed=0)

    start = time.process_time()
    run()
    seconds = time.process_time() - start
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds, peak])


def main(names):
    print("| learner | problem | µs a round | MB | 10 x elements: time | memory | 10 x rounds: time | memory |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for case, make, rounds, kinds in CASES:
        if make is roads and not NETWORKS.is_dir():
            print(f"| | {case}: skipped, since ../shared/data is missing | | | | | | |")
            continue
        small, large = make(1), make(10)
        for kind in (each for each in kinds if not names or each.name in names):
            for oracle, environment in (small, large):
                # Compiles the kernels, and finds the observer set that the oracle then keeps.
                ck.simulate(kind(oracle, seed=0), environment, 10, seed=0)
            base = measure(kind, *small, rounds)
            growth = [*measure(kind, *large, rounds) / base, *measure(kind, *small, 10 * rounds) / base]
            cells = [f"{base[0] / rounds * 1e6:,.0f}", f"{base[1] / 1e6:.1f}", *(f"{each:.1f}" for each in growth)]
            print(f"| `{kind.name}` | {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

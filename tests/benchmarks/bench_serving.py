"""Visits a second and regret on PostgreSQL: python tests/benchmarks/bench_serving.py [VISITS] [SEEDS]."""

import multiprocessing
import sys
import time
import uuid
from pathlib import Path
from unittest import mock

import numpy as np

import cpmkit as ck

sys.path.insert(0, str(Path(__file__).parents[1]))
from study_server import Server, lacking

ITEMS, SLOTS, BATCH = 200, 5, 200


def shop(seed):
    learner = ck.Thompson(ck.make_oracle(ck.TopK(ITEMS, SLOTS), outcomes=ck.Rewards()), seed=seed)
    return learner, np.random.default_rng(seed).random(ITEMS) / 10


def one_by_one(player, means, rng, visits):
    """Serve visits, and return the expected number of clicks."""
    expected = 0.0
    for _ in range(visits):
        chances = means[(decision := player.ask()).action]
        player.tell(decision, 1.0 * (rng.random(SLOTS) < chances))
        expected += chances.sum()
    return expected


def in_batches(study, means, rng, visits):
    expected = 0.0
    for _ in range(visits // BATCH):
        batch = study.ask_many(BATCH)
        chances = means[[each.action for each in batch]]
        study.tell_many(list(zip(batch, 1.0 * (rng.random(chances.shape) < chances), strict=True)))
        expected += chances.sum()
    return expected


def from_a_copy(study, means, rng, visits):
    expected = 0.0
    with study.local_copy(every=None, seed=rng.integers(2**32)) as worker:
        for _ in range(visits // BATCH):
            expected += one_by_one(worker, means, rng, BATCH)
            worker.sync()
    return expected


def work(serve, player, means, seed, visits):
    start = time.process_time()
    return serve(player, means, np.random.default_rng(seed), visits), time.process_time() - start


def measure(server, pool, serve, workers, visits, seed):
    """Return visits a second, the workers' CPU microseconds a visit, and the regret in clicks."""
    learner, means = shop(seed)
    player = ck.Study.create(server.url, learner, name=uuid.uuid4().hex) if server else learner
    start = time.perf_counter()
    done = pool.starmap(work, [(serve, player, means, [seed, each], visits // workers) for each in range(workers)], 1)
    elapsed, (expected, cpu) = time.perf_counter() - start, np.sum(done, axis=0)
    if server:
        assert player.rounds == visits
        player.close()
    return visits / elapsed, 1e6 * cpu / visits, visits * np.sort(means)[-SLOTS:].sum() - expected


def sync_milliseconds(server, visits):
    """Return how long a sync of so many visits holds the study, when another copy has written since the last."""
    (learner, means), rng, times = shop(0), np.random.default_rng(0), []
    # A young learner fits its model again every few visits.
    in_batches(learner, means, rng, 20_000)
    study = ck.Study.create(server.url, learner, name=uuid.uuid4().hex)
    with study, study.local_copy(every=None) as one, study.local_copy(every=None) as other:
        for worker in [one, other] * 15:
            one_by_one(worker, means, rng, visits)
            # The copy is refreshed after the turn has ended.
            with mock.patch.object(worker, "_refresh"):
                start = time.perf_counter()
                worker.sync()
                times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


def main(visits=40_000, seeds=3):
    if reason := lacking():
        sys.exit(reason)
    # Loads the kernels, which the forked workers then share.
    in_batches(*shop(0), np.random.default_rng(0), BATCH)
    one_by_one(*shop(0), np.random.default_rng(0), BATCH)
    with multiprocessing.get_context("fork").Pool(2) as pool, Server() as server:
        print("| served by | visits a second | CPU a visit (µs) | regret (clicks) |\n|---|--:|--:|--:|")
        for name, *case, count in [
            ("one learner in memory", None, pool, one_by_one, 1, visits),
            ("`Study.ask` and `tell`", server, pool, one_by_one, 1, 2 * BATCH),
            ("`Study.ask_many` and `tell_many`", server, pool, in_batches, 1, visits),
            ("one local copy", server, pool, from_a_copy, 1, visits),
            ("two local copies", server, pool, from_a_copy, 2, visits),
        ]:
            runs = np.array([measure(*case, count, seed) for seed in range(seeds)])
            (speed, cpu, regret), error = runs.mean(axis=0), runs[:, 2].std(ddof=1) / seeds**0.5
            shown = f"{regret:,.0f} ± {error:.0f}" if count == visits else ""
            print(f"| {name} | {speed:,.0f} | {cpu:,.0f} | {shown} |", flush=True)
        few, many = sync_milliseconds(server, 20), sync_milliseconds(server, 1020)
        print(f"\nA sync holds the study for {few - (many - few) / 50:.1f} ms, and {many - few:.0f} µs for each visit.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

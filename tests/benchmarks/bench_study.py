"""What a study costs at round 100 and at round 100,000: python tests/benchmarks/bench_study.py [ROUNDS]."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cpmkit as ck

SIDE = 10


def cpu_ms(job, repeats):
    """Return the median CPU time, which leaves out waiting for the disk."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def command_seconds(path):
    times = []
    for _ in range(4):
        start = os.times()
        sheet = path.with_name(f"{time.time_ns()}.csv")
        subprocess.run([sys.executable, "-m", "cpmkit", "study", "ask", path, sheet], check=True, capture_output=True)
        end = os.times()
        times.append(end.children_user + end.children_system - start.children_user - start.children_system)
    # The first run may have to compile.
    return statistics.median(times[1:])


def measure(path, rounds, told):
    rng = np.random.default_rng(0)
    means = rng.random(SIDE**2)
    study = ck.Study.create(path, ck.Thompson(ck.make_oracle(ck.Matching(SIDE, SIDE), outcomes=ck.Rewards()), seed=0))

    def one_round():
        decision = study.ask()
        if told:
            study.tell(decision, 1.0 * (rng.random(SIDE) < means[decision.action]))

    def correct():
        study.tell(study.rounds - 10, rng.random(SIDE), replace=True)

    for target in (100, rounds):
        with study.transaction():
            for _ in range(target - study.rounds):
                one_round()
        size = path.stat().st_size / 1e6
        one, opening = cpu_ms(one_round, 50), cpu_ms(lambda: ck.Study.open(path).close(), 20)
        correction = f"{cpu_ms(correct, 5):.1f}" if told else ""
        print(
            f"| {'told' if told else 'never told'} | {target:,} | {one:.1f} | {opening:.1f} | {correction} "
            f"| {command_seconds(path):.2f} | {size:.1f} |",
            flush=True,
        )


def main(rounds=100_000):
    print("| decisions | round | a round (ms) | opening (ms) | a correction (ms) | `study ask` (s) | file (MB) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for told in (True, False):
            measure(Path(folder) / f"{told}.study", rounds, told)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

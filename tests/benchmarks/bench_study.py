"""What a study costs at round 100 and at round 100,000: python tests/benchmarks/bench_study.py [ROUNDS]."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cpmkit as ck

SIDE = 10


def cpu_seconds():
    """Return the CPU time of this process and its children, which leaves out waiting for the disk."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def medians(job, studies, repeats):
    """Time the studies by turns, so that a change in the machine's load falls on both."""
    times = np.zeros((repeats, len(studies)))
    for repeat, place in np.ndindex(times.shape):
        start = cpu_seconds()
        job(studies[place])
        times[repeat, place] = cpu_seconds() - start
    return np.median(times, axis=0)


def run_command(study):
    sheet = study.path.with_name(f"{time.time_ns()}.csv")
    subprocess.run([sys.executable, "-m", "cpmkit", "study", "ask", study.path, sheet], check=True, capture_output=True)


def measure(folder, ages, told):
    rng = np.random.default_rng(0)
    means = rng.random(SIDE**2)
    learner = ck.Thompson(ck.make_oracle(ck.Matching(SIDE, SIDE), outcomes=ck.Rewards()), seed=0)

    def one_round(study):
        decision = study.ask()
        if told:
            study.tell(decision, 1.0 * (rng.random(SIDE) < means[decision.action]))

    def correct(study):
        study.tell(study.rounds - 10, rng.random(SIDE), replace=True)

    studies = [ck.Study.create(folder / f"{told}-{age}.study", learner) for age in ages]
    for study, age in zip(studies, ages, strict=True):
        with study.transaction():
            for _ in range(age):
                one_round(study)
    columns = [
        [f"{age:,}" for age in ages],
        [f"{each.path.stat().st_size / 1e6:.1f}" for each in studies],
        [f"{1000 * each:.1f}" for each in medians(one_round, studies, 51)],
        [f"{1000 * each:.1f}" for each in medians(lambda study: ck.Study.open(study.path).close(), studies, 21)],
        [f"{1000 * each:.1f}" for each in medians(correct, studies, 11)] if told else ["", ""],
        [f"{each:.2f}" for each in medians(run_command, studies, 5)],
    ]
    for cells in zip(*columns, strict=True):
        print(f"| {'told' if told else 'never told'} | {' | '.join(cells)} |", flush=True)


def main(rounds=100_000):
    print("| decisions | round | file (MB) | a round (ms) | opening (ms) | a correction (ms) | `study ask` (s) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for told in (True, False):
            measure(Path(folder), (100, rounds), told)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

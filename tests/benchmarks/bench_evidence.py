"""Time and memory to evaluate a long log: python tests/benchmarks/bench_evidence.py [ROUNDS [CASE]].

Each case runs in a process of its own, whose peak memory includes the log. The limits are a minute and 2 GB.
"""

import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd

import cpmkit as ck

DIM, SIZE, COLUMNS = 100, 5, 5
MEANS = np.linspace(0.1, 0.9, DIM)
ORACLE = ck.make_oracle(ck.TopK(DIM, SIZE), outcomes=ck.Rewards())
BEST, WORST = list(range(DIM - SIZE, DIM)), list(range(SIZE))


def draw(rng, rounds):
    """Return actions in which every element is equally likely, and their outcomes."""
    strides = rng.choice([1, 3, 7, 9, 11, 13, 17, 19], (rounds, 1))
    actions = (rng.integers(DIM, size=(rounds, 1)) + strides * np.arange(SIZE)) % DIM
    return actions, 1.0 * (rng.random(actions.shape) < MEANS[actions])


def from_frame(rng, rounds, **options):
    actions, values = draw(rng, rounds)
    frame = pd.DataFrame({"round": np.arange(rounds).repeat(SIZE), "probe": actions.ravel(), "value": values.ravel()})
    if "chances" in options:
        frame["chance"] = SIZE / DIM
    if options.get("totals"):
        frame["value"] = values.sum(axis=1).repeat(SIZE)
    return ck.Log.from_frame(ORACLE, frame, rounds="round", **options)


def from_calls(rng, rounds):
    """Every round has a context and a table of chances of its own."""
    log = ck.Log(ORACLE)
    for action, values in zip(*draw(rng, rounds), strict=True):
        chances = SIZE / DIM + 1e-6 * rng.random(DIM)
        log.add(action[:, None].tolist(), values, chances=chances, context=rng.normal(size=COLUMNS))
    return log


CASES = {
    "a team, with chances": (from_frame, {"chances": "chance"}, BEST),
    "a team, from totals": (from_frame, {"totals": True}, BEST),
    "a learner, without chances": (from_frame, {}, ck.Thompson(ORACLE, seed=0)),
    "a learner, with chances": (from_frame, {"chances": "chance"}, ck.Thompson(ORACLE, seed=0)),
    "a learner, from totals": (from_frame, {"totals": True}, ck.Thompson(ORACLE, seed=0)),
    "a function of contexts, logged by calls": (from_calls, {}, lambda context: BEST if context[0] > 0 else WORST),
}


def measure(rounds, case):
    build, options, policy = CASES[case]
    start = time.process_time()
    log = build(np.random.default_rng(0), rounds, **options)
    built = time.process_time()
    found = ck.evaluate(log, policy, against=WORST)
    seconds = time.process_time() - built
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    gain = f"{found.low:.2f} to {found.high:.2f}"
    print(f"| {case} | {found.method} | {gain} | {built - start:.0f} | {seconds:.1f} | {peak:.2f} |", flush=True)
    return seconds < 60 and peak < 2


def main(rounds="1000000", case=None):
    if case is not None:
        sys.exit(not measure(int(rounds), case))
    print("| policy | method | gain | logging (s) | evaluating (s) | peak memory (GB) |\n|---|---|---|--:|--:|--:|")
    sys.stdout.flush()
    over = [each for each in CASES if subprocess.run([sys.executable, __file__, rounds, each], check=False).returncode]
    sys.exit(f"Past a minute or 2 GB: {'; '.join(over)}" if over else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])

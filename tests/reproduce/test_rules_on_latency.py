"""What Switching and Baseline do for an overlay that relays between measured nodes."""

from itertools import pairwise

import numpy as np
import pandas as pd

import cpmkit as ck

PAIRS = 40


def latencies(data):
    """Seconds by time, source and target. A lost probe repeats the last value."""
    table = pd.read_csv(data / "latency" / "seattle.csv.gz").replace(0, np.nan)
    return table.ffill().bfill().fillna(0).to_numpy().reshape(-1, 30, 30)


def test_rules_on_an_overlay(data):
    times, rng, found = latencies(data), np.random.default_rng(5), {}
    for seed in range(PAIRS):
        ends = rng.choice(30, 2, replace=False).tolist()
        relays = sorted(set(range(30)) - set(ends))
        edges = [tuple(ends), *((ends[0], each) for each in relays), *((each, ends[1]) for each in relays)]
        oracle = ck.make_oracle(ck.Paths(edges, *ends), outcomes=ck.Losses(0, 2, out_of_range="accept"))
        table, sticky = times[:, *zip(*edges, strict=True)], ck.Switching(0.2)
        learners = {
            "the direct link": None,
            "a moving average that explores 5%": ck.Greedy(oracle, half_life=7, epsilon=0.05, seed=seed),
            "no rules": ck.auto_learner(oracle, seed=seed),
            "`Switching(0.2)`": ck.auto_learner(oracle, rules=[sticky], seed=seed),
            "that, and the direct link as `Baseline`": ck.auto_learner(
                oracle, rules=[sticky, ck.Baseline(edges[:1])], seed=seed
            ),
        }
        for name, learner in learners.items():
            routes = [np.array([0])] * len(table)
            for now, outcome in enumerate(table if learner else ()):
                decision = learner.ask()
                learner.tell(decision, outcome[decision.action])
                routes[now] = decision.action
            latency = np.mean([outcome[route].sum() for outcome, route in zip(table, routes, strict=True)])
            switches = np.mean([one[0] != other[0] for one, other in pairwise(routes)])
            found.setdefault(name, []).append((latency, switches))
    direct, average, free, steady, safe = results = [np.array(each) for each in found.values()]
    for name, each in zip(found, results, strict=True):
        behind = np.count_nonzero(each[:, 0] > 1.05 * direct[:, 0])
        print(f"| {name} | {1000 * each[:, 0].mean():.0f} | {each[:, 1].mean():.1%} | {behind} |")
    assert steady[:, 1].mean() < min(free[:, 1].mean(), average[:, 1].mean())
    assert safe[:, 0].mean() < direct[:, 0].mean()
    assert np.mean(safe[:, 0] > 1.05 * direct[:, 0]) <= 0.1

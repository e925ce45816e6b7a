"""How often each claim at 95% holds on untidy noise. `pytest -s` prints the rows of the manual's table."""

import numpy as np
import pytest
from scipy.signal import lfilter

import cpmkit as ck

RUNS, ROUNDS, DIM, SIZE = 100, 150, 8, 3
SHAPE, FIRST, SECOND = (ROUNDS + 1, DIM), [0, 1, 2], [3, 4, 5]


def wandering(rng, columns, keep):
    """Return what each round could expect of a series with variance 1, and the series."""
    series = lfilter([(1 - keep**2) ** 0.5], [1, -keep], rng.normal(size=(ROUNDS + 302, columns)), axis=0)[300:]
    return keep * series[:-1], series[1:]


def moving(columns, keep):
    def world(rng):
        means, (expected, swings) = rng.uniform(8, 12, DIM), wandering(rng, columns, keep)
        return means + expected, means + swings + rng.normal(size=SHAPE), 25

    return world


def trend(rng):
    means = rng.uniform(8, 12, DIM) + np.linspace(-1.5, 1.5, ROUNDS + 1)[:, None]
    return means, means + rng.normal(size=SHAPE), 25


def jams(rng):
    means = np.broadcast_to(rng.uniform(8, 12, DIM), SHAPE)
    return means + 0.8, means + rng.normal(size=SHAPE) + 80 * (rng.random(SHAPE) < 0.01), 100


def skewed(rng):
    means = np.broadcast_to(rng.uniform(3, 6, DIM), SHAPE)
    return means, np.minimum(means * rng.lognormal(-0.5, 1, SHAPE), 200), 200


def failures(rng):
    means = np.broadcast_to(rng.uniform(0.02, 0.3, DIM), SHAPE)
    return means, 1.0 * (rng.random(SHAPE) < means), 1


# Each gives every round's expected losses, the losses, and the end of their range.
WORLDS = {
    "Plain noise": moving(DIM, 0.0),
    "Days that are hard for all": moving(1, 0.0),
    "Good and bad spells": moving(1, 0.8),
    "A common trend": trend,
    "Each element drifts": moving(DIM, 0.98),
    "Jams in 1% of values": jams,
    "Lognormal outcomes": skewed,
    "Rare yes-or-no failures": failures,
}


def played(table, most, feedback, seed, rules=None):
    oracle = ck.make_oracle(ck.TopK(DIM, SIZE), feedback=feedback, outcomes=ck.Losses(0, most))
    learner, log, actions = ck.auto_learner(oracle, rules=rules, seed=seed), ck.Log(oracle), []
    for row in table[:ROUNDS]:
        decision = learner.ask()
        learner.tell(decision, values := decision.matrix @ row)
        log.add(decision.probes, values)
        actions.append(decision.action)
    return learner, log, np.array(actions)


def claims(world, seed):
    """Return whether each held in one run."""
    rng, held = np.random.default_rng([seed, 1]), {}
    means, table, most = world(rng)
    average = means[:ROUNDS].mean(axis=0)
    gain = average[SECOND].sum() - average[FIRST].sum()
    for name, feedback in (("", None), (" totals", ck.FullBandit())):
        learner, log, _ = played(table, most, feedback, seed)
        said = learner.predict(best := learner.recommend())
        held[f"predict{name}"] = said.low <= means[-1, best].sum() <= said.high
        held[f"quantile{name}"] = table[-1, best].sum() <= said.quantile(0.95)
        found = ck.evaluate(log, FIRST, against=SECOND)
        held[f"evaluate{name}"] = found.low <= gain <= found.high
        held[f"no change{name}"] = not learner.changes()
    log = ck.Log(learner.oracle)
    for row in table[:ROUNDS]:
        shown = rng.permutation(DIM)[:SIZE]
        log.add(shown[:, None], row[shown], chances=np.full(DIM, SIZE / DIM))
    found = ck.evaluate(log, FIRST, against=SECOND)
    held["evaluate chances"] = found.low <= gain <= found.high
    plan = average.argsort()[:SIZE]
    actions = played(table, most, None, seed, [ck.Baseline(plan.tolist())])[2]
    ours, theirs = np.take_along_axis(means[:ROUNDS], actions, 1).sum(axis=1), means[:ROUNDS, plan].sum(axis=1)
    held["Baseline"] = (ours.cumsum() <= 1.05 * theirs.cumsum() + 1e-9).all()
    return held


@pytest.mark.parametrize("name", WORLDS)
def test_claims_hold(name):
    runs = [claims(WORLDS[name], seed) for seed in range(RUNS)]
    shares = {claim: np.mean([run[claim] for run in runs]) for claim in runs[0]}
    print(f"\n{name}:", ", ".join(f"{claim} {share:.0%}" for claim, share in shares.items()))
    if name in ("A common trend", "Each element drifts"):
        # Here things do change.
        del shares["no change"], shares["no change totals"]
    # With 100 runs, a true 95% falls below this about once in 2,000.
    assert min(shares.values()) >= 0.87

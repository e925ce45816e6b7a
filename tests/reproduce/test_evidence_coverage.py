"""How often `evaluate`'s 95% intervals hold the truth, on the logs that break simpler intervals.

Each run draws a new problem, new means and a new kind of noise. `pytest -s` prints the figures.
"""

from functools import partial

import numpy as np
import pytest

import cpmkit as ck

RUNS = 100
SHAPES = [
    lambda rng, dim: rng.uniform(0.1, 0.9, dim),
    lambda rng, dim: rng.normal(0.6, 0.03, dim),
    lambda rng, dim: rng.beta(0.7, 6, dim),
    lambda rng, dim: rng.choice([0.25, 0.85], dim, p=[0.8, 0.2]),
    lambda rng, dim: 0.5 + 0.04 * rng.standard_t(2, dim),
]


class World:
    def __init__(self, seed, feedback=None):
        self.rng = rng = np.random.default_rng(seed)
        size = int(rng.integers(2, 5))
        self.problem = [ck.TopK(int(rng.integers(8, 30)), size), ck.Matching(size, size + 3)][seed % 2]
        outcomes = ck.Losses() if rng.random() < 0.3 else ck.Rewards()
        self.oracle = ck.make_oracle(self.problem, outcomes=outcomes, feedback=feedback)
        self.dim, self.better = self.problem.dim, -outcomes.sign
        self.means = np.clip(SHAPES[seed % 5](rng, self.dim), 0.01, 0.99)
        self.trials, self.weather = rng.choice([1, 1, 5]), rng.choice([0, 0, 0.8])
        self.log, self.rounds = ck.Log(self.oracle), int(rng.integers(100, 400))

    def best(self, guess):
        return self.oracle.best(guess)[0].action

    def play(self, action, total=False, **options):
        room = np.minimum(self.means, 1 - self.means)
        means = self.means + self.weather * room * self.rng.uniform(-1, 1)
        values = self.rng.binomial(self.trials, means[action]) / self.trials
        labels = self.problem.labels.take(action)
        probes, values = ([labels], [values.sum()]) if total else ([[each] for each in labels], values)
        self.log.add(probes, values, **options)
        return values

    def questions(self, old, method="auto"):
        """Return each question's (value, low, high, truth)."""
        learner, take = ck.Thompson(self.oracle, seed=0), self.problem.labels.take
        records = self.log._store.read(self.dim)
        taught = ck.Thompson(self.oracle, seed=0)
        taught.observe([take(each) for each in np.split(records.elements, records.matrix.indptr[1:-1])], records.values)
        chosen, best, other = self.problem.index(taught.recommend()), self.best(self.means), self.any()
        worth = lambda action: self.means[action].sum()  # noqa: E731
        evaluate = partial(ck.evaluate, self.log, method=method)
        asked = {
            "any team": (evaluate(take(other)), worth(other)),
            "best team's gain": (
                evaluate(take(best), against=take(old)),
                self.better * (worth(best) - worth(old)),
            ),
            "learner": (evaluate(learner), worth(chosen)),
            "learner's gain": (
                evaluate(learner, against=take(old)),
                self.better * (worth(chosen) - worth(old)),
            ),
        }
        return {name: (found.value, found.low, found.high, truth) for name, (found, truth) in asked.items()}

    def any(self):
        return self.best(self.rng.random(self.dim))


def adaptive(seed):
    world = World(seed)
    learner = (ck.CombUCB if seed % 3 == 0 else ck.Thompson)(world.oracle, seed=seed)
    for _ in range(world.rounds):
        decision = learner.ask()
        learner.tell(decision, world.play(decision.action))
    return world.questions(world.any())


def adaptive_with_chances(seed, method):
    """Greedy, but for a share of random rounds that shrinks."""
    world = World(seed)
    totals, counts = np.full(world.dim, 0.5), np.ones(world.dim)
    for now in range(world.rounds):
        greedy, share = world.best(totals / counts), (1 + now / 10) ** -[0.3, 0.5, 1][seed % 3]
        chances = np.full(world.dim, share * len(greedy) / world.dim)
        chances[greedy] += 1 - share
        action = world.any() if world.rng.random() < share else greedy
        totals[action] += world.play(action, chances=chances)
        counts[action] += 1
    return world.questions(world.any(), method)


def rotation(seed, rare=False):
    """A few values of every element, so that luck matters most and nothing is unseen."""
    world = World(seed)
    if rare:
        world.means, world.trials = world.means / 10, 1
    for element in np.tile(np.arange(world.dim), world.rng.integers(4, 30)):
        world.play(np.array([element]))
    return world.questions(world.any())


def mostly_fixed(seed, total=False, chances=False):
    """A team that was picked for being good, with a few days of other teams."""
    world = World(seed, ck.FullBandit() if total else None)
    old, share = world.best(world.means + world.rng.normal(0, 0.1, world.dim)), world.rng.choice([0.03, 0.1, 0.3])
    known = share * len(old) / world.dim + (1 - share) * np.isin(np.arange(world.dim), old)
    for _ in range(world.rounds):
        world.play(world.any() if world.rng.random() < share else old, total, chances=known if chances else None)
    return world.questions(old)


def report(name, results):
    value, low, high, truth = np.array(results).T
    held = np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9))
    error = np.sqrt(np.mean((value - truth) ** 2))
    print(
        f"{name}: {held:.0%} held, bias {np.mean(value - truth):.3f}, {np.median(high - low) / error:.1f} errors wide"
    )
    return held


@pytest.mark.parametrize(
    ("logged", "options"),
    [
        (adaptive, {}),
        (adaptive_with_chances, {"method": "auto"}),
        (adaptive_with_chances, {"method": "model"}),
        (rotation, {}),
        (rotation, {"rare": True}),
        pytest.param(mostly_fixed, {}, marks=pytest.mark.quick),
        (mostly_fixed, {"chances": True}),
        (mostly_fixed, {"total": True}),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_intervals_hold_the_truth(logged, options):
    runs = [logged(seed, **options) for seed in range(RUNS)]
    print(f"\n{logged.__name__} {options}")
    assert min([report(name, [run[name] for run in runs]) for name in runs[0]]) >= 0.9


@pytest.mark.parametrize("method", ["auto", "model"])
def test_a_learner_of_contexts_is_not_credited_with_its_luck(method):
    """Nothing differs between the elements, so every policy is worth 0.5 however well it fits the log."""
    oracle, results = ck.make_oracle(ck.TopK(6, 1), outcomes=ck.Rewards()), []
    for seed in range(RUNS):
        rng, log = np.random.default_rng(seed), ck.Log(oracle)
        for element, kind in rng.integers(6, size=(400, 2)).tolist():
            log.add([[element]], [rng.integers(2)], chances=np.full(6, 1 / 6), context={"kind": str(kind % 3)})
        found = ck.evaluate(log, ck.Thompson(oracle, seed=0), method=method)
        results.append((found.value, found.low, found.high, 0.5))
    assert report(method, results) >= 0.9
    assert np.mean(results, axis=0)[0] == pytest.approx(0.5, abs=0.03)

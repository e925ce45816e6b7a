"""The untuned default against tuned rules on recorded tables, and what each part of its model is worth there."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck
from cpmkit.beliefs import model
from cpmkit.learners.stochastic.thompson import index

RUNS = 96
# The file, whether more is better, the columns and rounds of a run, and how many are chosen.
TABLES = {
    "motorway speeds": ("la_speeds", True, 24, 500, 4),
    "power prices": ("power_hours", False, 32, 365, 4),
    "spot machines": ("spot_gpus", True, 9, 800, 2),
    "bus boardings": ("bus_boardings", True, 48, 400, 6),
    "fantasy football": ("fantasy_2023", True, 60, 38, 11),
    "SAT solvers": ("sat_solvers", False, 24, 300, 3),
    "language models": ("llm_judged", True, 24, 300, 3),
}
KEPT = np.array([1, 0.999, 0.99, 0.97, 0.9, 0.7, 0.0])
# Each rule has a share that its averages keep at each value, a bonus, and a chance of playing at random.
RULES = np.array([*product(KEPT, [0], [0, 0.02, 0.05, 0.1]), *product(KEPT[:5], [0.01, 0.03, 0.1, 0.3, 1], [0])])
WITHOUT = {
    "drift and shocks": {"STILLNESS": np.inf},
    "jumps": {"PERSISTENCE": 0.0, "ALARM": 0.0},
    "each element's own noise": {"MOST_NOISES": 1e-6},
    "slow drift": {"SLOW_DRIFT": 0.0},
    "maturing": {"LONG_RUN": np.inf},
    "any bonus": {"HOPE": 0.0},
}


def by_rules(losses, chosen, rules, rng, sees_all=False):
    """Return each rule's total. With a bonus, all counts fade in every round, as in discounted UCB."""
    kept, bonus, chance = rules.T[:, :, None]
    means, counts = np.zeros((2, len(rules), losses.shape[1]))
    each, totals, first = np.arange(len(rules))[:, None], 0.0, -1e30 * (1 + rng.random(losses.shape[1]))
    for loss in losses:
        scores = np.where(counts > 0, means - bonus * losses.std() / np.sqrt(counts + 1e-30), first)
        action = np.where(rng.random() < chance, rng.random(len(loss)), scores).argpartition(chosen)[:, :chosen]
        totals += loss[action].sum(axis=1)
        seen = np.full(counts.shape, sees_all)
        seen[each, action] = True
        counts = np.where(seen | (bonus > 0), kept, 1) * counts + seen
        means += seen * (loss - means) / np.maximum(counts, 1)
    return totals


@cache
def runs(data, name):
    """Return the stretches as losses, and the totals of a planner who sees everything and of the best rule."""
    file, rewards, columns, rounds, chosen = TABLES[name]
    table, rng = pd.read_csv(data / "replays" / f"{file}.csv.gz", index_col=0).to_numpy(float), np.random.default_rng(0)
    starts, table = rng.integers(len(table) - rounds + 1, size=RUNS), -table if rewards else table
    stretches = [table[start : start + rounds, rng.permutation(table.shape[1])[:columns]] for start in starts]
    planner = sum(by_rules(each, chosen, np.outer(KEPT, [1, 0, 0]), rng, sees_all=True) for each in stretches)
    return stretches, planner, sum(by_rules(each, chosen, RULES, rng) for each in stretches).min()


def shortfall(data, name):
    (stretches, planner, rule), total = runs(data, name), 0.0
    for seed, losses in enumerate(stretches):
        problem = ck.TopK(losses.shape[1], TABLES[name][-1])
        learner = ck.auto_learner(ck.make_oracle(problem, outcomes=ck.Losses(losses.min(), losses.max())), seed=seed)
        for loss in losses:
            learner.tell(decision := learner.ask(), loss[decision.action])
            total += loss[decision.action].sum()
    return (total - planner.min()) / (rule - planner.min())


def overall(data, title):
    found = {name: shortfall(data, name) for name in TABLES}
    mean = np.exp(np.log(list(found.values())).mean())
    print(f"{title}: {mean:.2f};", ", ".join(f"{name} {ratio:.2f}" for name, ratio in found.items()))
    return mean


@cache
def of_default(data):
    return overall(data, "the default")


def test_the_untuned_default_is_ahead_of_the_best_rule_in_hindsight(data):
    assert of_default(data) < 1


@pytest.mark.parametrize("part", WITHOUT)
def test_no_part_of_the_model_does_clear_harm(data, part, monkeypatch):
    whole = of_default(data)
    for name, value in WITHOUT[part].items():
        monkeypatch.setattr(index if hasattr(index, name) else model, name, value)
    assert overall(data, f"without {part}") > 0.95 * whole

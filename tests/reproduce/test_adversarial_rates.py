"""Regret of the adversarial learners: on an easy instance, at the worst gap, and against opponents."""

import numpy as np
import pytest
from adversaries import CELLS, build, leader_trap, punisher, sleeper
from slopes import TOLERANCE, worst_case_growth

import cpmkit as ck

QUICK = ("MirrorDescent", "semi", "paper")
SETTINGS = [(*cell, tuning) for cell in CELLS for tuning in ("paper", "default")] + [("FPL", "total", "default")]


def marked(setting):
    return pytest.param(*setting, marks=[pytest.mark.quick] if setting == QUICK else [])


@pytest.mark.parametrize(("kind", "feedback", "tuning"), list(map(marked, SETTINGS)))
def test_worst_case_regret_grows_at_its_rate(kind, feedback, tuning):
    # A run on many elements averages over them, as several seeds would. Exp2 must list its actions.
    size = 2 if feedback == "total" else 4 if kind == "Exp2" else 16

    def regret(horizon, gap, seed):
        learner = build(kind, feedback, ck.TopK(2 * size, size), tuning=tuning, horizon=horizon, seed=seed)
        means = 0.5 + gap / 2 * np.tile([1, -1], size)
        return ck.simulate(learner, ck.Bernoulli(means), horizon, seed=seed).final_regret

    growth = worst_case_growth(regret, rate=1 / 2, seeds=2 if tuning == "paper" else 6 if size == 16 else 8)
    print(f"\n{kind}, {feedback}, {tuning}: {growth}")
    # FPL has no theorem for totals, where it explores in T^(2/3) rounds.
    assert growth.slope == pytest.approx(2 / 3 if (kind, feedback) == ("FPL", "total") else 1 / 2, abs=TOLERANCE)


@pytest.mark.parametrize(("kind", "feedback", "tuning"), SETTINGS)
def test_three_of_eight(kind, feedback, tuning):
    rounds, means = 20_000, np.repeat([0.7, 0.3], [5, 3])
    learner = build(kind, feedback, ck.TopK(8, 3), tuning=tuning, horizon=rounds)
    share = ck.simulate(learner, ck.Bernoulli(means), rounds, seed=0).final_regret / (rounds * 3 * (means.mean() - 0.3))
    print(f"\n{kind}, {feedback}, {tuning}: {share:.2%} of random play's regret")
    assert share < (0.1 if tuning == "default" else 0.5)


@pytest.mark.parametrize("kind", ["FPL", "MirrorDescent"])
def test_defaults_on_a_graph_with_cycles_keep_root_regret_against_opponents(kind):
    problem = ck.Paths([(0, 1), (1, 4), (0, 2), (2, 3), (3, 4), (1, 2), (3, 1)], 0, 4)
    for rounds in (1000, 10_000):
        opponents = {
            "leader trap": ck.Replay(leader_trap([0, 1], 7, rounds)),
            "sleeper": ck.Replay(sleeper([0, 1], [2, 3, 4], 7, rounds)),
            "punisher": punisher(7),
        }
        for name, opponent in opponents.items():
            regret = ck.simulate(build(kind, "semi", problem), opponent, rounds).final_regret
            print(f"\n{kind}, {name}, {rounds:,} rounds: regret {regret:,.0f}")
            # About √(mdT) with m = 4 and d = 7, the rate that no learner can beat on every sequence.
            assert regret < 6 * np.sqrt(rounds)

"""Simulated visitors, with regret checked against every slate in every order."""

from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import linprog

import cpmkit as ck

APPEAL, PAY = np.array([0.1, 0.5, 0.3, 0.6, 0.2]), np.array([0.02, 0.1, 0.05, 0.4, 0.01])
LOOKS = np.array([0.4, 0.9])
SLATES = [list(each) for each in permutations(range(5), 2)]
MODELS = pytest.mark.parametrize(
    ("feedback", "value"),
    [
        (ck.Cascade(), lambda slate: 1 - np.prod(1 - APPEAL[slate])),
        (ck.PositionBias(LOOKS), lambda slate: APPEAL[slate] @ LOOKS),
        (ck.PositionBias(LOOKS, hidden=True), lambda slate: APPEAL[slate] @ LOOKS),
    ],
)


def learner(feedback, items=5, slots=2, **options):
    return ck.Thompson(
        ck.make_oracle(ck.Slate(items, slots), feedback=feedback, outcomes=ck.Rewards()), seed=0, **options
    )


@MODELS
def test_regret_is_in_expected_clicks_and_the_clicks_come_at_that_rate(feedback, value):
    run = ck.simulate(learner(feedback), ck.Delayed(ck.Bernoulli(APPEAL), 2), 1500, seed=0, keep=True)
    expected = np.array(list(map(value, run.actions)))
    assert run.final_regret == pytest.approx((max(map(value, SLATES)) - expected).sum())
    assert run.payoffs.mean() == pytest.approx(expected.mean(), abs=0.05)


@MODELS
def test_the_optimum_respects_pins_and_exclusions(feedback, value):
    given = [{"include": [0]}, {"exclude": [1]}, {"include": [4, 2]}, {}]
    visits = ck.Situated(lambda number, rng: (ck.Bernoulli(APPEAL), given[number % 4]))
    run = ck.simulate(learner(feedback), visits, 40, seed=0, keep=True)

    best = [
        max(value(s) for s in SLATES if {*each.get("include", ())} <= {*s} and {*s}.isdisjoint(each.get("exclude", ())))
        for each in given
    ]
    assert run.final_regret == pytest.approx(10 * sum(best) - sum(map(value, run.actions)))


@MODELS
def test_under_a_budget_the_benchmark_mixes_slates(feedback, value):
    run = ck.simulate(learner(feedback, rules=[ck.Budget(PAY, 0.25)]), ck.Bernoulli(APPEAL), 60, seed=0, keep=True)
    best = linprog([-value(each) for each in SLATES], [[PAY[each].sum() for each in SLATES]], [0.25], [[1] * 20], [1])
    assert run.final_regret == pytest.approx(-60 * best.fun - sum(map(value, run.actions)))


def test_a_cascade_shows_nothing_below_its_click():
    assert ck.simulate(learner(ck.Cascade()), ck.Bernoulli(np.ones(5)), 10).observations == 10


def test_a_route_fails_if_any_link_does():
    roads = ck.Paths([("a", "b"), ("b", "c"), ("a", "c")], "a", "c")
    oracle = ck.make_oracle(roads, feedback=ck.Cascade(), outcomes=ck.Losses())
    run = ck.simulate(ck.CombUCB(oracle, seed=0), ck.Bernoulli([0.4, 0.4, 0.7]), 200, seed=0, keep=True)
    direct = sum(len(each) == 1 for each in run.actions)
    assert 0 < run.final_regret == pytest.approx(direct * (0.7 - 0.64))


@pytest.mark.parametrize(
    ("made", "environment", "message"),
    [
        (lambda: learner(ck.PositionBias()), ck.Absences(ck.Bernoulli(APPEAL), 0.1), "hidden=True"),
        (lambda: learner(ck.Cascade()), ck.Replay(np.eye(5)), "in hindsight"),
        (lambda: learner(ck.Cascade(), 50, 5, rules=[ck.Budget(1, 5)]), ck.Bernoulli([0.1] * 50), "slates to try"),
    ],
)
def test_what_has_no_exact_optimum_is_refused_before_any_round(made, environment, message):
    refused = made()
    with pytest.raises(ck.CpmkitError, match=message):
        ck.simulate(refused, environment, 5)
    assert refused.rounds == 0

"""Models with huge penalties, or with helper variables that no solver settles in time."""

from itertools import combinations

import numpy as np
import pytest
from hard_problems import market_split

import cpmkit as ck

BACKENDS = "scipy", "ortools", "pulp"


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("penalty", "never"), [(1e7, 1), (1e12, 1), (1e15, 1e15), (1, 1e15)])
def test_a_huge_penalty_that_is_not_paid_does_not_blur_the_weights(backend, whole, penalty, never):
    """Two places are filled, or left open at a penalty. Each of the first three also costs 0.01 of a helper."""
    problem = ck.MixedProgram(
        [[1, 1, 1, 1, 1, 1, 1, 0], [1, 1, 1, 0, 0, 0, 0, -1]],
        [2, None],
        [2, 0],
        learnt=range(6),
        bounds=(0, [1] * 6 + [2, 3]),
        integer=[1] * 6 + [whole] * 2,
        objective=[0] * 6 + [penalty, 0.01],
    )
    oracle, rng = ck.make_oracle(problem, backend=backend), np.random.default_rng(0)
    for _ in range(4):
        weights = np.append(rng.uniform(0.5, 0.52, 5), never)
        costs = sorted(sum(weights[each] + 0.01 * (each < 3) for each in pair) for pair in combinations(range(6), 2))
        assert [each.cost for each in oracle.k_best(weights, 3)] == pytest.approx(costs[:3], abs=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_penalty_that_keeps_the_model_bounded_still_does(backend):
    """Each unit of the penalised variable would let a thousand more be sold."""
    problem = ck.MixedProgram(
        [[1, 1, 0, 0], [0, 0, -1000, 1]],
        [1, None],
        [1, 1],
        learnt=range(2),
        bounds=(0, [1, 1, None, None]),
        integer=[1, 1, 0, 0],
        objective=[0, 0, 1e8, -1],
    )
    found = ck.make_oracle(problem, backend=backend).argmin([0.6, 0.5])
    assert (found.action.tolist(), found.cost, found.optimal) == ([1], pytest.approx(-0.5), True)


def hard_to_complete(*, slack):
    program, weights = market_split(slack=slack)
    matrix = np.pad(ck.BinaryProgram.formulation(program).matrix.toarray(), ((0, 0), (1, 0)))
    return ck.MixedProgram(matrix, program.lower, program.upper, learnt=[0], objective=[0, *weights])


def test_a_completion_stops_at_its_time_limit_and_says_so():
    problem = hard_to_complete(slack=True)
    plan = problem.complete(["x0"], time_limit=0.3)
    values = np.array(list(plan.values.values()))
    assert not plan.optimal
    assert (problem.matrix @ values <= problem.upper).all()
    assert plan.objective == problem.objective @ values
    assert problem.contains([0])
    with pytest.raises(ck.BackendError, match=r"time_limit=0\.1"):
        hard_to_complete(slack=False).complete(["x0"], time_limit=0.1)


def test_the_oracles_time_limit_holds_for_an_actions_objective():
    oracle = ck.make_oracle(hard_to_complete(slack=True), outcomes=ck.Losses(), time_limit=0.3)
    assert oracle.value([0], [0.5]) == 0.5 + oracle.objective(np.array([0])) <= 0.5

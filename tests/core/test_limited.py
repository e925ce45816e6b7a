"""Solves under `subject_to` and rules have the safeguards of any other."""

import numpy as np
import pytest
from brute import all_actions, ranked_costs

import cpmkit as ck

BACKENDS = ["native", "scipy", "ortools", "pulp"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("huge", [1e15, -1e15, 1e300])
def test_a_huge_weight_does_not_blur_the_others(huge, backend):
    rng = np.random.default_rng(0)
    for _ in range(4):
        sizes, weights, plain = rng.integers(1, 10, 7), rng.random(7), ck.TopK(7, 3)
        sizes[0] = 1
        limit = np.sort(sizes)[:3].sum() + 6
        oracle = ck.make_oracle(plain.subject_to(sizes, at_most=limit), backend=backend)
        allowed = [each for each in all_actions(plain) if sizes[each].sum() <= limit and (0 in each) == (huge < 0)]
        expected = ranked_costs(allowed, weights)[:2]
        ranked = oracle.k_best([huge, *weights[1:]], len(expected))
        assert [weights[each.action].sum() for each in ranked] == pytest.approx(expected)
        assert all(each.optimal for each in ranked)


def test_nor_does_a_huge_cost_under_a_rule():
    oracle = ck.make_oracle(ck.TopK(list("abcde"), 2), outcomes=ck.Losses(0, 10))
    learner = ck.Thompson(oracle, rules=[ck.Budget([9, 9, 1, 1, 1], 10)], seed=0)
    learner.observe([[each] for each in "abcde"], [1, 2, 3, 9, 1], counts=10_000)
    assert learner.recommend(costs={"e": 1e15}) == ["a", "c"]


def split_in_four():
    rng, problem = np.random.default_rng(0), ck.Matching(12, 12)
    for _ in range(4):
        problem = problem.subject_to(rng.integers(0, 1000, 144), at_most=6000, at_least=6000)
    return problem


class Patient(ck.Backend):
    """A backend whose own solver knows nothing of limits."""

    name = "patient"

    def supports(self, problem):
        return True

    def build(self, problem, *, time_limit=None):
        return ck.make_oracle(ck.Matching(12, 12)).solver.__class__(problem)


@pytest.mark.parametrize("backend", ["ortools", "pulp", Patient()])
def test_the_time_limit_holds(backend):
    oracle = ck.make_oracle(split_in_four(), backend=backend, time_limit=0.1)
    with pytest.raises(ck.BackendError, match=r"time_limit=0\.1"):
        oracle.argmin(np.random.default_rng(1).random(144))


def test_the_time_limit_holds_for_the_limits_of_rules():
    oracle = ck.make_oracle(ck.Matching(12, 12), time_limit=0.1)
    with pytest.raises(ck.BackendError, match=r"time_limit=0\.1"):
        oracle.least_within(split_in_four().sum_limits, np.random.default_rng(1).random(144))


def test_a_rule_that_only_allows_states_holds_beside_a_limit():
    class Spaced(ck.TopK):
        def allows(self, elements):
            return bool((np.diff(elements) > 1).all())

    oracle = ck.make_oracle(Spaced(5, 2).subject_to([9, 0, 0, 0, 0], at_most=1))
    assert [each.action.tolist() for each in oracle.k_best([0, 1, 2, 4, 8], 5)] == [[1, 3], [1, 4], [2, 4]]

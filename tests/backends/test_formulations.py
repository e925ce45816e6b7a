"""Whatever a plugin may put in a `Formulation`, on both MILP backends."""

import numpy as np
import pytest
from brute import ranked_costs, subsets
from hard_problems import Stated

import cpmkit as ck
from cpmkit.core.milp import questions

pytestmark = pytest.mark.parametrize("backend", ["ortools", "pulp"])
SIZES = np.array([0.31, 0.47, 0.22, 0.58, 0.13])


def even_count(model):
    model.add([*range(5), *model.add_columns(1, upper=2.5, integer=True)], [1, 1, 1, 1, 1, -2], lower=0, upper=0)


def negative_integer(model):
    (balance,) = model.add_columns(1, lower=-1, upper=0, integer=True)
    model.add([*range(5), balance], [1, 1, -1, -1, -1, -1], lower=0, upper=0)


def continuous_load(model):
    model.add([*range(5), *model.add_columns(1, lower=0.5, upper=0.9)], [*SIZES, -1], lower=0, upper=0)


def tiny_continuous_load(model):
    load = model.add_columns(1, lower=0.5e-9, upper=0.9e-9)
    model.add([*range(5), *load], [*SIZES * 1e-9, -1], lower=0, upper=0)


def big_m(model):
    """One unit must flow, through element 0 or 1. A solver takes 1e-8 for a whole number, which would be enough."""
    flows = model.add_columns(2, upper=1e8)
    model.add(flows, lower=1)
    for element, flow in enumerate(flows):
        model.add([flow, element], [1, -1e8], upper=0)


def no_neighbours(model):
    model.cuts = lambda x: [ck.Cut([i, i + 1], upper=1) for i in range(4) if x[i] + x[i + 1] > 1]


def lazy_near_miss(model):
    sizes = np.array([1, 1, 1, 1 + 1e-9, 1 + 1e-9]) / 3
    model.cuts = lambda x: [ck.Cut(range(5), sizes, upper=1)] * bool(sizes @ x > 1 + 1e-12)


def thirds(model):
    model.add(range(5), np.array([1, 2, 1, 2, 3]) / 3, lower=1, upper=1)


def beyond_tolerance(model):
    model.add(range(5), [1e10, 1e10 + 1, 1e10 - 1, 1, 2], upper=2e10)


def repeated_column_and_empty_rows(model):
    model.add([0, 0, 1, 2, 2], [1, 1, 1, 1, -1], upper=2)
    model.add([], upper=0)
    model.add([3], 0, lower=0, upper=0)
    model.add_columns(2)


RULES = {
    even_count: lambda x: x.sum() % 2 == 0,
    negative_integer: lambda x: x[:2].sum() - x[2:].sum() in (-1, 0),
    continuous_load: lambda x: 0.5 <= SIZES @ x <= 0.9,
    tiny_continuous_load: lambda x: 0.5 <= SIZES @ x <= 0.9,
    big_m: lambda x: x[0] or x[1],
    no_neighbours: lambda x: not (x[1:] & x[:-1]).any(),
    lazy_near_miss: lambda x: x.sum() < 3 or x.tolist() == [1, 1, 1, 0, 0],
    thirds: lambda x: x @ [1, 2, 1, 2, 3] == 3,
    beyond_tolerance: lambda x: x @ [10**10, 10**10 + 1, 10**10 - 1, 1, 2] <= 2 * 10**10,
    repeated_column_and_empty_rows: lambda x: not (x[0] and x[1]),
    (lambda model: None): lambda x: True,
}


@pytest.mark.parametrize("fill", RULES, ids=lambda fill: fill.__name__)
def test_ranks_exactly_the_actions_that_the_rule_allows(fill, backend):
    everything = [np.array(each, dtype=int) for each in subsets(5)]
    actions = [each for each in everything if RULES[fill](np.isin(range(5), each).astype(int))]
    problem, weights = Stated(5, fill), np.array([0.5, 0.75, -1.0, -2.25, -3.125])
    ranked = ck.make_oracle(problem, backend=backend).k_best(weights, 40)
    assert {tuple(each.action) for each in ranked} == {tuple(each) for each in actions}
    assert [each.cost for each in ranked] == ranked_costs(actions, weights)
    assert all(each.optimal for each in ranked)
    assert weights[questions.solve(problem.formulation(), weights)].sum() == ranked[0].cost


@pytest.mark.parametrize(
    "fill",
    [
        lambda model: model.add([], lower=1),
        lambda model: model.add([0, 1], 2, lower=1, upper=1),
        lambda model: model.add([0, 1], [3, 5], lower=4, upper=4),
        lambda model: model.add([0], lower=np.inf),
        lambda model: model.add_columns(1, lower=0.2, upper=0.8, integer=True),
        lambda model: model.add([0, *model.add_columns(1, lower=0.2, upper=0.8)], lower=1, upper=1),
        lambda model: setattr(model, "cuts", lambda x: [ck.Cut([0, 1], lower=3)]),
    ],
)
def test_constraints_that_cannot_hold_are_infeasible(fill, backend):
    with pytest.raises(ck.InfeasibleError, match="no feasible action"):
        ck.make_oracle(Stated(2, fill), backend=backend).argmin([1, -1])


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        (lambda x: [ck.Cut([0], upper=1)], "already meets"),
        (lambda x: [([0], 1)], "list of Cut"),
        (lambda x: ck.Cut([1], upper=0), "list of Cut"),
    ],
)
def test_a_faulty_cuts_function_is_reported_and_does_not_hang(cuts, message, backend):
    oracle = ck.make_oracle(Stated(2, lambda model: setattr(model, "cuts", cuts)), backend=backend)
    with pytest.raises(ck.InputError, match=message):
        oracle.argmin([1, -1])


def test_none_is_no_bound(backend):
    def fill(model):
        model.add([0, 1], lower=None, upper=1)
        model.add_rows([[0, 0, 1], [1, 1, 1]], lower=[1, None], upper=None)

    assert ck.make_oracle(Stated(3, fill), backend=backend).argmin([-2, -1, 1]).action.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (lambda model: model.add_columns(1, upper=1e19, integer=True), "bounds must lie within"),
        (lambda model: ck.Formulation(2, cuts=[ck.Cut([0], upper=0)]), "must be a function"),
    ],
)
def test_what_no_solver_could_read_is_refused(fill, message, backend):
    with pytest.raises(ck.InputError, match=message):
        ck.make_oracle(Stated(2, fill), backend=backend)


def test_a_formulation_of_the_wrong_width_is_refused(backend):
    class Wide(ck.Problem):
        def formulation(self):
            return ck.Formulation(3)

    with pytest.raises(ck.BackendError, match=r"Formulation\(2\)"):
        ck.make_oracle(Wide(2), backend=backend)


def test_a_formulation_that_forgets_the_size_bound_is_reported(backend):
    class Forgetful(ck.Problem):
        def formulation(self):
            return ck.Formulation(4)

    with pytest.raises(ck.InputError, match="4 elements, but max_size is 2"):
        ck.make_oracle(Forgetful(4, max_size=2), backend=backend).argmin(-np.ones(4))


def test_a_subclass_is_solved_by_its_own_formulation(backend):
    class NoDiagonal(ck.Matching):
        def formulation(self):
            model = super().formulation()
            model.add([0, 3], upper=0)
            return model

    assert ck.make_oracle(NoDiagonal(2, 2), backend=backend).argmin([0, 1, 1, 0]).action.tolist() == [1, 2]


def test_small_sizes_count_beside_a_huge_one(backend):
    problem = ck.Knapsack([1e9, *[1] * 30], 1e9 + 5)
    answer = ck.make_oracle(problem, backend=backend).argmin([-1000, *-np.arange(1, 31)])
    assert answer.action.tolist() == [0, 26, 27, 28, 29, 30]


def test_huge_sizes_that_differ_in_their_last_digit_count(backend):
    extras = np.arange(30)
    answer = ck.make_oracle(ck.Knapsack(1e9 + extras, 1e10 + 77), backend=backend).argmin(-1000 - extras)
    assert answer.cost == -10_077

from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest

import cpmkit as ck
from cpmkit.testing import ProblemContract

HOURS = [5, 7, 4, 6]


def shop(sense=pyo.minimize):
    """Two or three of four jobs. Hours beyond 10 cost 0.5 each, and every two jobs need a van, which costs 2."""
    model = pyo.ConcreteModel("shop")
    model.takes = pyo.Var(range(4), domain=pyo.Binary)
    model.limit = pyo.Param(initialize=10, mutable=True)
    model.depot = pyo.Block()
    model.depot.vans = pyo.Var(domain=pyo.NonNegativeIntegers)
    model.late = pyo.Var(bounds=(0, None))
    model.count = pyo.Constraint(expr=(3, 1 + sum(model.takes.values()), 4))
    model.hours = pyo.Constraint(expr=pyo.sum_product(HOURS, model.takes, index=range(4)) <= model.limit + model.late)
    model.depot.fleet = pyo.Constraint(expr=2 * model.depot.vans >= sum(model.takes.values()))
    model.dropped = pyo.Constraint(expr=model.late <= 0)
    model.dropped.deactivate()
    cost = 0.5 * model.late + 2 * model.depot.vans + model.takes[0] + 1
    model.cost = pyo.Objective(expr=cost if sense == pyo.minimize else -cost, sense=sense)
    return model


class TestContract(ProblemContract):
    @pytest.fixture
    def problem(self):
        return ck.from_model(model := shop(), model.takes)


@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_the_ranking_agrees_with_brute_force(sense):
    model, weights = shop(sense), np.array([-3, -4.5, -1, -3.25])
    costs = [
        weights @ x + 0.5 * max(np.dot(HOURS, x) - 10, 0) + 2 * -(-sum(x) // 2) + x[0] + 1
        for x in product((0, 1), repeat=4)
        if 2 <= sum(x) <= 3
    ]
    problem = ck.from_model(model, model.takes)
    assert [each.cost for each in ck.make_oracle(problem).k_best(weights, 99)] == pytest.approx(sorted(costs))
    plan = problem.complete([1, 2, 3])
    assert (plan.values["depot.vans"], plan.values["late"], plan.objective) == pytest.approx((2, 7, 8.5 * sense))


def test_a_fixed_variable_keeps_its_value():
    model = shop()
    model.takes[0].fix(1)
    found = ck.make_oracle(ck.from_model(model, model.takes)).argmin([9, 1, 0, 1])
    assert (found.action.tolist(), found.cost) == ([0, 2], 13)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda model: pyo.Constraint(expr=model.late**2 <= 4), "'extra' is not linear"),
        (lambda model: pyo.SOSConstraint(var=model.takes, sos=1), "'extra' is a SOSConstraint"),
        (lambda model: pyo.Objective(expr=model.late), "2 active objectives"),
    ],
)
def test_what_would_be_lost_is_refused(extra, message):
    model = shop()
    model.extra = extra(model)
    with pytest.raises(ck.InputError, match=message):
        ck.from_model(model, model.takes)


def test_variables_must_be_the_models_own_binaries():
    with pytest.raises(ck.InputError, match=r"'takes\[0\]', given for 0, is not a variable of this model"):
        ck.from_model(shop(), shop().takes)
    with pytest.raises(ck.InputError, match="'late' is not binary"):
        ck.from_model(model := shop(), [model.late])

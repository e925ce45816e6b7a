"""Each check of ProblemContract passes a sound problem and catches one that is broken in its own way."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.testing import ProblemContract, all_actions


class UpToTwo(ck.Problem):
    """One or two elements."""

    def __init__(self, labels, most=2):
        self.most = most
        super().__init__(labels, min_size=1, max_size=most)

    def allows(self, elements):
        return True

    def formulation(self):
        model = ck.Formulation(self.dim)
        model.add(range(self.dim), lower=1, upper=self.most)
        return model


class Strongest(UpToTwo):
    """Pays the largest mean."""

    linear, lipschitz, outcomes = False, 1.0, ck.Rewards()

    def value(self, action, means):
        return float(means[action].max())

    def best(self, means, *, k, exclude):
        free = np.setdiff1d(range(self.dim), exclude)
        actions = [np.array(each) for size in (1, 2) for each in combinations(free, size)]
        return sorted((ck.Solution(each, self.value(each, means)) for each in actions), key=lambda s: -s.cost)[:k]


def broken(base=UpToTwo, **members):
    return type("Broken", (base,), members)(4)


def altered(**attributes):
    problem = UpToTwo(4)
    vars(problem).update(attributes)
    return problem


def formulated(lower, upper, cuts=None):
    def formulation(self):
        model = ck.Formulation(self.dim, cuts=cuts)
        model.add(range(self.dim), lower=lower, upper=upper)
        return model

    return broken(formulation=formulation)


def cut_off_the_first(values):
    return [ck.Cut([0], upper=0)] if values[0] else []


class ForgetsInPickle(UpToTwo):
    def __getstate__(self):
        return vars(self) | {"max_size": 1}


BROKEN = [
    ("has_several_actions", broken(allows=lambda self, elements: False), "has 0 action"),
    ("labels_lead_back_to_their_elements", broken(index=lambda self, labels: np.arange(4)[::-1]), "index"),
    ("contains_takes_any_order", broken(contains=lambda self, action: action == sorted(action)), "is False"),
    ("arrange_only_reorders", broken(arrange=lambda self, elements: elements), "gives both"),
    ("arrange_only_reorders", broken(arrange=lambda self, elements: elements[:1]), "changed the elements"),
    ("log_count_is_an_upper_bound", altered(log_count=np.log(9)), r"below ln\(10\)"),
    ("nested_is_declared", broken(nested=False), "contains the other"),
    ("formulation_is_new_each_time", broken(formulation=cache(UpToTwo.formulation)), "same object"),
    ("formulation_admits_every_action", formulated(2, 2), "rules out"),
    ("formulation_admits_every_action", formulated(1, 2, cut_off_the_first), "rules out"),
    ("formulation_admits_every_action", broken(formulation=lambda self: ck.Formulation(5)), "one column per"),
    ("formulation_admits_nothing_else", formulated(1, 3), "admits"),
    ("formulation_admits_nothing_else", formulated(0, 2), r"admits \[\]"),
    ("a_linear_payoff_is_a_sum", broken(value=Strongest.value), "Set linear = False"),
    ("lipschitz_bounds_the_payoff", broken(Strongest, lipschitz=0.9), "has slope 1"),
    ("every_backend_agrees_with_brute_force", formulated(1, 1), "least"),
    ("every_backend_agrees_with_brute_force", broken(Strongest, best=ck.Problem.best), "No backend"),
    (
        "a_nonlinear_best_agrees_with_value",
        broken(Strongest, best=lambda self, means, k, exclude: Strongest.best(self, means, k=1, exclude=exclude)),
        "gave 1 action",
    ),
    (
        "a_nonlinear_best_agrees_with_value",
        broken(Strongest, best=lambda self, means, k, exclude: Strongest.best(self, means, k=k, exclude=[])),
        "despite exclude",
    ),
    ("a_nonlinear_best_agrees_with_value", broken(Strongest, outcomes=ck.Losses()), "brute force finds"),
    ("is_registered", broken(), "no problem 'Broken'"),
    ("is_registered", broken(name="TopK"), "belongs to"),
    ("state_rebuilds_it", broken(to_state=lambda self: {"labels": 4, "most": 3}), "changed the actions"),
    ("state_rebuilds_it", broken(to_state=lambda self: {"labels": iter("abcd")}), "is not plain data"),
    ("replace_keeps_what_it_is_not_given", broken(to_state=lambda self: {"labels": 4, "most": 3}), "changed the act"),
    ("replace_keeps_what_it_is_not_given", broken(__init__=lambda self, n: UpToTwo.__init__(self, n, 2)), "self.n"),
    ("pickles", ForgetsInPickle(4), "changed the actions"),
]


class TestSoundProblems(ProblemContract):
    @pytest.fixture(params=[UpToTwo, Strongest])
    def problem(self, request):
        name = ck.register_plugin(request.param)
        yield request.param(4)
        ck.unregister_plugin(name)


@pytest.mark.parametrize(("check", "problem", "message"), BROKEN, ids=[each[0] for each in BROKEN])
def test_the_check_catches_its_fault(check, problem, message):
    with pytest.raises((AssertionError, ck.CpmkitError), match=message):
        getattr(ProblemContract(), f"test_{check}")(problem)


def test_every_check_has_a_broken_problem():
    assert {f"test_{each[0]}" for each in BROKEN} == {name for name in dir(ProblemContract) if name.startswith("test")}


@pytest.mark.parametrize(
    "problem", [ck.TopK(10_000, 5_000), type("Bare", (ck.Problem,), {})(3)], ids=["large", "undefined"]
)
def test_what_cannot_be_listed_is_refused_at_once(problem):
    with pytest.raises(ck.InputError, match="cannot be listed"):
        all_actions(problem)

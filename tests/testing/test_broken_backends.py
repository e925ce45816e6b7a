"""Each check of BackendContract passes a sound solver and catches one that is broken in its own way."""

import os
from dataclasses import replace

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.testing import BackendContract

NONE = np.empty(0, dtype=np.int64)


class Sorting(ck.Solver):
    def argmin(self, weights, include, exclude):
        keys = weights.copy()
        keys[include], keys[exclude] = -np.inf, np.inf
        if len(include) > self.problem.k or self.problem.dim - len(exclude) < self.problem.k:
            raise self.infeasible(include, exclude)
        return self.solution(np.argsort(keys, kind="stable")[: self.problem.k], weights)


class Given(ck.Backend):
    name = "given"

    def __init__(self, kind):
        self.kind = kind

    def supports(self, problem):
        return isinstance(problem, ck.TopK)

    def build(self, problem):
        return self.kind(problem)


class Product(ck.TopK):
    linear, lipschitz = False, 2.0

    def value(self, action, means):
        return float(means[action].prod())


def broken(problem=None, **members):
    backend = Given(type("Broken", (Sorting,), members))
    return ck.make_oracle(problem or ck.TopK(6, 2), outcomes=ck.Rewards(), backend=backend)


def seeing(change):
    """A solver that is exact for other weights than it was given."""

    def argmin(self, weights, include, exclude):
        return self.solution(Sorting.argmin(self, change(weights), include, exclude).action, weights)

    return argmin


def answering(change):
    return lambda self, *arguments: change(Sorting.argmin(self, *arguments))


def never_infeasible(self, weights, include, exclude):
    return self.solution([0, 1], weights)


def overwriting(self, weights, include, exclude):
    weights[exclude] = 1e9
    return Sorting.argmin(self, weights, include, exclude)


def reusing(self, weights, exclude):
    buffer = vars(self).setdefault("buffer", np.empty(2, dtype=np.int64))
    buffer[:] = self.argmin(weights, NONE, exclude).action
    return buffer


def warm_starting(self, weights, include, exclude):
    keys = weights - 1e-12 * np.isin(range(len(weights)), getattr(self, "last", NONE))
    self.last = Sorting.argmin(self, keys, include, exclude).action
    return self.solution(self.last, weights)


def chatty(self, *arguments):
    os.write(1, b"Welcome to the solver")
    return Sorting.argmin(self, *arguments)


def worst_product(optimal):
    def best(self, means, k, exclude):
        action = self.argmin(means, NONE, exclude).action
        return [ck.Solution(action, self.problem.value(action, means), optimal)]

    return best


class Skewed(Sorting):
    def argmin(self, weights, include, exclude):
        return self.solution(super().argmin(-weights, include, exclude).action, weights)


class ForgetsInPickle(Given):
    def __getstate__(self):
        return {"kind": Skewed}


def resampling_from_zero(self, *arguments):
    hits, used = ck.Solver.first_hits(self, *arguments)
    return hits - 1, used


LEAST, HALF = "argmin_finds_the_least_weight", ck.Guarantee(ratio=0.5)


def sharing_its_problem(self, problem):
    type(self).problem = problem


BROKEN = [
    (LEAST, broken(argmin=seeing(np.trunc)), "brute force finds"),
    (LEAST, broken(argmin=seeing(lambda weights: weights.round(8))), "e-10"),
    (LEAST, broken(argmin=seeing(lambda weights: weights.clip(0))), "brute force finds -"),
    (LEAST, broken(argmin=answering(lambda each: replace(each, cost=0.0))), "put its cost at 0"),
    (LEAST, broken(argmin=answering(lambda each: replace(each, action=each.action[::-1]))), "natural order"),
    (LEAST, broken(argmin=answering(lambda each: replace(each, action=each.action[:1]))), "not an action"),
    (LEAST, broken(argmin=answering(lambda each: replace(each, action=list(each.action)))), "int64 array"),
    (LEAST, broken(argmin=answering(lambda each: replace(each, optimal=False))), "optimal=False"),
    (LEAST, broken(argmin=answering(lambda each: each.action)), "Return self.solution"),
    ("exclude_is_honoured", broken(argmin=lambda s, w, i, e: Sorting.argmin(s, w, i, NONE)), "despite exclude"),
    ("include_is_honoured", broken(argmin=lambda s, w, i, e: Sorting.argmin(s, w, NONE, e)), "despite include"),
    ("no_action_left_is_an_infeasible_error", broken(argmin=never_infeasible), "Raise self.infeasible"),
    ("k_best_ranks_the_actions", broken(k_best=lambda s, w, k, e: [s.argmin(w, NONE, e)] * k), "twice"),
    ("k_best_ranks_the_actions", broken(k_best=lambda *each: ck.Solver.k_best(*each)[::-1]), "as better than"),
    ("k_best_ranks_the_actions", broken(k_best=lambda s, w, k, e: ck.Solver.k_best(s, w, k + 1, e)[1:]), "brute force"),
    ("quick_paths_agree_with_brute_force", broken(argmin_batch=lambda s, w, e: w < 0.5), "not an action"),
    ("quick_paths_agree_with_brute_force", broken(minimiser=lambda s, w, e: s.argmin(w, NONE, NONE).action), "despite"),
    ("first_hits_counts_from_one", broken(first_hits=resampling_from_zero), "first_hits gave"),
    ("a_nonlinear_best_agrees_with_value", broken(Product(6, 2), best=worst_product(False), guarantee=HALF), "ratio"),
    ("a_nonlinear_best_agrees_with_value", broken(Product(6, 2), best=worst_product(True), guarantee=HALF), "brute"),
    ("leaves_its_input_alone", broken(argmin=overwriting), "changed the weights"),
    ("answers_are_new_arrays", broken(minimiser=reusing), "share one array"),
    ("answers_do_not_depend_on_earlier_solves", broken(argmin=warm_starting), "Tied weights gave"),
    ("serves_a_replaced_problem", broken(__init__=sharing_its_problem), "not an action|changed the answers"),
    ("prints_nothing", broken(argmin=chatty), "Welcome"),
    ("is_registered", broken(), "no backend 'given'"),
    ("pickles", ck.make_oracle(ck.TopK(6, 2), backend=ForgetsInPickle(Sorting)), "changed the answer"),
]


class Limited(Sorting):
    guarantee = ck.Guarantee(negative_weights=False, include=False)


class TestSoundBackends(BackendContract):
    @pytest.fixture(params=[Sorting, Limited])
    def oracle(self, request):
        name = ck.register_plugin(Given(request.param))
        yield ck.make_oracle(ck.TopK(6, 2), backend=name)
        ck.unregister_plugin(name)


@pytest.mark.parametrize(("check", "oracle", "message"), BROKEN, ids=[each[0] for each in BROKEN])
def test_the_check_catches_its_fault(check, oracle, message, capfd):
    arguments = [oracle, capfd] if check == "prints_nothing" else [oracle]
    # The oracle itself refuses some of these answers.
    with pytest.raises((AssertionError, ck.CpmkitError), match=message):
        getattr(BackendContract(), f"test_{check}")(*arguments)


def test_every_check_has_a_broken_backend():
    assert {f"test_{each[0]}" for each in BROKEN} == {name for name in dir(BackendContract) if name.startswith("test")}

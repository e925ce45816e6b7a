import pickle
from itertools import combinations

import numpy as np
import pytest
from brute import SMALL_PROBLEMS

import cpmkit as ck
from cpmkit.registry.catalogue import problem_class
from cpmkit.testing import BackendContract

CYCLIC, ACYCLIC = SMALL_PROBLEMS["paths-cyclic"], SMALL_PROBLEMS["paths-acyclic"]
GRABBER = """
    class Lightest(ck.Solver):
        def argmin(self, weights, include, exclude):
            return self.solution([weights.argmin()], weights)

    class Grabber(ck.Backend):
        name = "grabber"
        def supports(self, problem): return {supports}
        def build(self, problem, *, effort=1): return Lightest(problem)

    class Single(ck.TopK): ...

    @ck.hookimpl
    def cpmkit_backends(): return [Grabber()]

    @ck.hookimpl
    def cpmkit_problems(): return [Single]
"""


class Single(ck.Problem):
    def __init__(self, labels):
        super().__init__(labels, min_size=1, max_size=1)

    def formulation(self):
        model = ck.Formulation(self.dim)
        model.add(range(self.dim), lower=1, upper=1)
        return model


class Lightest(ck.Solver):
    def argmin(self, weights, include, exclude):
        return self.solution([weights.argmin()], weights)


class Own(ck.Backend):
    name = "own"

    def __init__(self, **guarantee):
        self.guarantee = ck.Guarantee(**guarantee)

    def supports(self, problem):
        return True

    def build(self, problem, *, effort=1):
        solver = Lightest(problem)
        solver.guarantee, solver.effort = self.guarantee, effort
        return solver


class BestOfTwo(ck.Problem):
    """Nothing but a payoff: at least one of two tries must succeed."""

    linear, lipschitz = False, 2**0.5

    def __init__(self, labels):
        super().__init__(labels, max_size=2)

    def value(self, action, means):
        return float(1 - np.prod(1 - means[action]))

    def best(self, means, *, k, exclude):
        pairs = [np.array(pair) for pair in combinations(np.setdiff1d(range(self.dim), exclude), 2)]
        return sorted((ck.Solution(pair, self.value(pair, means)) for pair in pairs), key=lambda each: -each.cost)[:k]


class Spaced(ck.Problem):
    def allows(self, elements):
        return len(elements) > 0 and bool((np.diff(elements) > 1).all())


class SpacedTopK(ck.TopK):
    allows = Spaced.allows


def test_a_subclass_that_only_tightens_allows_is_not_solved_as_its_parent():
    assert ck.make_oracle(SpacedTopK(4, 2)).argmin([0, 1, 2, 3]).action.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("problem", "arguments", "expected"),
    [
        (ck.Matching(3, 3), {}, "native"),
        (ck.Matching(3, 3), {"time_limit": 5}, "ortools"),
        (ck.Matching(3, 3), {"time_limit": 5, "solver": "HiGHS"}, "pulp"),
        (SMALL_PROBLEMS["program-cover"], {}, "ortools"),
        (CYCLIC, {"outcomes": ck.Losses(0, 9)}, "native"),
        (CYCLIC, {"outcomes": ck.Rewards(-9, 0)}, "native"),
        (CYCLIC, {"outcomes": ck.Rewards(0, 1)}, "ortools"),
        (CYCLIC, {"outcomes": ck.Losses([-1] + [0] * (CYCLIC.dim - 1), 1)}, "ortools"),
        (ACYCLIC, {"outcomes": ck.Rewards(0, 1)}, "native"),
        (Single(3), {}, "ortools"),
        (Spaced(5), {}, "enumeration"),
    ],
)
def test_auto_takes_the_fastest_exact_route(problem, arguments, expected):
    oracle = ck.make_oracle(problem, **arguments)
    assert (oracle.backend, oracle.guarantee.exact) == (expected, True)


def test_no_plugin_changes_auto_for_a_built_in_problem(install):
    before = [ck.make_oracle(problem).backend for problem in SMALL_PROBLEMS.values()]
    install("grabber", GRABBER.format(supports=True))
    ck.register_plugin(Own())
    assert [ck.make_oracle(problem).backend for problem in SMALL_PROBLEMS.values()] == before
    with pytest.raises(ck.BackendError, match=r"auto.*'effort'.*grabber takes effort"):
        ck.make_oracle(ck.TopK(3, 1), effort=2)
    assert ck.make_oracle(ck.TopK(3, 1), backend="grabber", effort=2).backend == "grabber"


def test_auto_prefers_a_plugins_backend_for_its_own_problem_only(install):
    install("grabber", GRABBER.format(supports=True))
    assert ck.make_oracle(problem_class("Single")(3, 1)).backend == "grabber"
    assert ck.make_oracle(Single(3)).backend == "ortools"
    assert ck.make_oracle(type("Bare", (ck.Problem,), {})(3)).backend == "grabber"


def test_a_strangers_backend_that_fails_on_a_problem_is_only_ruled_out(install):
    install("grabber", GRABBER.format(supports="problem.k == 1"))
    with pytest.raises(ck.BackendError, match=r"These backends can take it: ortools, pulp\.$"):
        ck.make_oracle(Single(3), backend="native")


def test_auto_prefers_the_authors_exact_backend_unless_it_cannot_serve():
    ck.register_plugin(Own(negative_weights=False))
    assert ck.make_oracle(Single(3), outcomes=ck.Losses()).backend == "own"
    assert ck.make_oracle(Single(3), outcomes=ck.Rewards()).backend == "ortools"
    assert ck.make_oracle(Single(3), time_limit=1).backend == "ortools"


def test_auto_never_takes_an_approximate_backend():
    ck.register_plugin(Own(ratio=0.5))
    assert ck.make_oracle(Single(3)).backend == "ortools"
    with pytest.raises(ck.BackendError, match=r'approximate, with ratio 0\.5.*backend="own"'):
        ck.make_oracle(type("Bare", (ck.Problem,), {})(3))


def test_a_backend_instance_needs_no_registration_and_options_stay_with_their_oracle():
    hard, plain = ck.make_oracle(Single(3), backend=Own(), effort=9), ck.make_oracle(Single(3), backend=Own())
    assert (hard.backend, hard.solver.effort, hard.options, plain.solver.effort) == ("own", 9, {"effort": 9}, 1)


def test_a_build_that_names_no_option_gets_them_all_but_not_from_auto():
    class Open(Own):
        def build(self, problem, **options):
            return super().build(problem, effort=options)

    ck.register_plugin(Open())
    assert ck.make_oracle(Single(3), backend="own", depth=2).solver.effort == {"depth": 2}
    assert ck.make_oracle(Single(3), time_limit=1).backend == "ortools"


@pytest.mark.parametrize(
    ("problem", "arguments", "message"),
    [
        (ck.TopK(3, 1), {"backend": "ortool"}, "no backend 'ortool'. Did you mean 'ortools'"),
        (ck.TopK(3, 1), {"backend": None}, "must be a name"),
        (ck.TopK(3, 1), {"backend": Own}, r"Give an instance: Own\(\)"),
        (ck.TopK(3, 1), {"timelimit": 1}, "'timelimit'. Did you mean 'time_limit'"),
        (ck.TopK(3, 1), {"outcome": ck.Losses()}, "Did you mean 'outcomes'"),
        (ck.TopK(3, 1), {"backend": "native", "time_limit": 1}, "native backend takes no .*ortools takes time_limit"),
        (ck.TopK(3, 1), {"solver": "NOPE"}, "NOPE"),
        (SMALL_PROBLEMS["program-cover"], {"backend": "native"}, "cannot solve .* can take it: .*ortools, pulp"),
        (Spaced(4), {"backend": "enumeration", "time_limit": 1}, "enumeration backend takes no option 'time_limit'"),
        (Spaced(40), {}, r"No backend can solve .* formulation\(\)"),
        (type("Odd", (ck.TopK,), {"linear": False, "lipschitz": 1})(3, 1), {}, r"Give it a best\(\)"),
        (type("Odd", (ck.TopK,), {"linear": False, "lipschitz": 1})(3, 1), {"backend": Own()}, "nonlinear payoff"),
        (type("Odd", (ck.TopK,), {"value": BestOfTwo.value})(3, 2), {}, "Set linear = False"),
        (SpacedTopK(60, 9), {}, "states all its constraints"),
        (SpacedTopK(4, 2), {"backend": "pulp"}, r"can take it: enumeration\.$"),
        ([1, 2], {}, "Expected a Problem"),
    ],
)
def test_refusals_name_the_cause_and_the_cure(problem, arguments, message):
    with pytest.raises(ck.InputError, match=message):
        ck.make_oracle(problem, **arguments)


def test_an_unusable_backend_is_skipped_by_auto_and_explained_when_named():
    ck.register_plugin(type("Paid", (Own,), {"unusable": lambda self: "No licence."})())
    assert ck.make_oracle(Single(3)).backend == "ortools"
    with pytest.raises(ck.BackendError, match=r"cannot run here: No licence\. .*ortools, pulp"):
        ck.make_oracle(Single(3), backend="own")


def test_a_build_that_returns_no_solver_is_named():
    with pytest.raises(ck.BackendError, match="own backend's build returned a NoneType"):
        ck.make_oracle(Single(3), backend=type("Lazy", (Own,), {"build": lambda self, problem: None})())


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(1), ck.FullBandit()], ids=repr)
def test_a_payoff_alone_is_enough_to_learn(feedback):
    oracle = pickle.loads(pickle.dumps(ck.make_oracle(BestOfTwo(5), feedback=feedback, outcomes=ck.Rewards())))
    learner = ck.GCB(oracle, seed=0)
    ck.simulate(learner, ck.Bernoulli([0.1, 0.8, 0.2, 0.7, 0.1]), 2000, seed=0)
    assert learner.recommend() == [1, 3]


def test_a_payoff_with_too_many_actions_to_list_answers_best_and_says_what_else_needs():
    oracle = ck.make_oracle(BestOfTwo(2_000), outcomes=ck.Rewards())
    assert oracle.best(np.linspace(0, 0.5, 2_000), exclude=range(3, 2_000))[0].action.tolist() == [1, 2]
    with pytest.raises(ck.BackendError, match=r"cannot be listed.*formulation\(\)"):
        oracle.argmin(np.zeros(2_000))


class TestEnumeration(BackendContract):
    @pytest.fixture
    def oracle(self):
        return ck.make_oracle(Spaced(7))

"""cpmkit's own problems, backends and learners keep the contracts that plugins are held to."""

import numpy as np
import pytest
from brute import SMALL_PROBLEMS
from mixed_models import Mixed

import cpmkit as ck
from cpmkit.testing import BackendContract, LearnerContract, ProblemContract

GAME = ck.FiniteGame([[1, 0], [0, 1], [0.4, 0.4]], [["a", "a"], ["a", "a"], ["a", "b"]])
PROBLEMS = {name: each for name, each in SMALL_PROBLEMS.items() if name != "top-all"} | {"game": GAME}

BACKENDS = [
    ("native", "matching-partial-quotas"),
    ("native", "paths-cyclic"),
    ("native", "knapsack-fractional"),
    ("native", "trees-multigraph"),
    ("native", "explicit"),
    ("scipy", "matching-wide"),
    ("scipy", "paths-undirected"),
    ("ortools", "matching-allowed"),
    ("ortools", "program-mixed"),
    ("pulp", "paths-cyclic"),
]

# Problem, feedback and outcomes.
MATCHING = ck.Matching(3, 3), ck.SemiBandit(), ck.Rewards()
ROUTES = SMALL_PROBLEMS["paths-cyclic"], ck.SemiBandit(), ck.Losses(1, range(10, 23))
KNAPSACK = SMALL_PROBLEMS["knapsack"], ck.SemiBandit(), ck.Rewards(-1, 2)
SUMS = ck.Matching(3, 4), ck.Aggregate(2), ck.Rewards()
TOTALS = ck.TopK(5, 2), ck.FullBandit(), ck.Losses()
EVERYTHING = ck.TopK(6, 2), ck.FullInformation(), ck.Losses()
SIGNALS = GAME, None, None

LEARNERS = {
    "GCB-sums": ("GCB", SUMS, {}),
    "GCB-routes": ("GCB", ROUTES, {}),
    "GCB-game": ("GCB", SIGNALS, {}),
    "PEGE-totals": ("PEGE", (ck.Matching(3, 3), ck.FullBandit(), ck.Losses()), {}),
    "PEGE-sums": ("PEGE", SUMS, {}),
    "FPL-matching": ("FPL", MATCHING, {}),
    "FPL-routes": ("FPL", ROUTES, {}),
    "FPL-everything": ("FPL", EVERYTHING, {}),
    "Thompson-knapsack": ("Thompson", KNAPSACK, {}),
    "Thompson-sums": ("Thompson", SUMS, {}),
    "Thompson-drift": ("Thompson", ROUTES, {"half_life": 500}),
    "CombUCB-matching": ("CombUCB", MATCHING, {}),
    "CombUCB-routes": ("CombUCB", ROUTES, {}),
    "Exp2-knapsack": ("Exp2", KNAPSACK, {}),
    "Exp2-totals": ("Exp2", TOTALS, {}),
    "MirrorDescent-matching": ("MirrorDescent", MATCHING, {}),
    "MirrorDescent-top-k": ("MirrorDescent", (ck.TopK(6, 2), ck.SemiBandit(), ck.Losses()), {}),
    "CBP-game": ("CBP", SIGNALS, {}),
    "FPL-totals": ("FPL", TOTALS, {}),
    "Balaton-game": ("Balaton", (ck.FiniteGame([[1, 0], [0, 1]], [["a", "a"], ["a", "b"]]), None, None), {}),
    "ESCB-matching": ("ESCB", MATCHING, {}),
    "IDS-sums": ("IDS", SUMS, {}),
    "Greedy-routes": ("Greedy", ROUTES, {"optimism": 2, "epsilon": 0.02, "half_life": 500}),
}


def lightest_pair(costs):
    return np.argsort(costs, kind="stable")[:2]


MODELS = {
    "linear": ck.from_model(*Mixed.drawn(1).in_pulp()),
    "cp-sat": ck.from_model(*Mixed.drawn(1, whole=True).in_cp_sat(linear=False)),
}
BY_FUNCTION = ck.from_function(lightest_pair, 5, exact=True)


class TestModels(ProblemContract):
    @pytest.fixture(params=MODELS)
    def problem(self, request):
        return MODELS[request.param]


class TestSolversOfModels(BackendContract):
    @pytest.fixture(params=[*MODELS.values(), BY_FUNCTION], ids=[*MODELS, "function"])
    def oracle(self, request):
        return ck.make_oracle(request.param)


class TestProblems(ProblemContract):
    @pytest.fixture(params=PROBLEMS)
    def problem(self, request):
        return PROBLEMS[request.param]


class TestBackends(BackendContract):
    @pytest.fixture(params=BACKENDS, ids="-".join)
    def oracle(self, request):
        backend, problem = request.param
        return ck.make_oracle(PROBLEMS[problem], backend=backend)


class TestLearners(LearnerContract):
    @pytest.fixture(params=LEARNERS)
    def make_learner(self, request, tmp_path):
        name, (problem, feedback, outcomes), options = LEARNERS[request.param]
        oracle = ck.make_oracle(problem, feedback=feedback, outcomes=outcomes)
        self.file = tmp_path / "learner"
        return lambda seed: getattr(ck, name)(oracle, seed=seed, **options)

    def restored(self, learner):
        ck.save(super().restored(learner), self.file)
        return ck.load(self.file)


def test_no_built_in_is_left_out():
    tested = {
        "problem": {each.name for each in [*PROBLEMS.values(), *MODELS.values(), BY_FUNCTION]},
        "backend": {name for name, _ in BACKENDS} | {"enumeration", "function"},
        "learner": {name for name, *_ in LEARNERS.values()},
    }
    for kind, names in tested.items():
        assert names == {each.name for each in ck.list_plugins() if (each.kind, each.plugin) == (kind, "cpmkit")}

import math
import os
import signal
import threading

import numpy as np
import pytest
from cpmkit_tsp import Tours, backend
from cpmkit_tsp.circuit import Circuit

import cpmkit as ck
from cpmkit.testing import BackendContract, ProblemContract, all_actions

OPTIMA = {"burma14": 3323, "gr17": 2085, "bays29": 2020, "att48": 10628}
SMALL = {"undirected": Tours(list("abcdef")), "directed": Tours(4, directed=True)}


class TestProblem(ProblemContract):
    @pytest.fixture(params=SMALL)
    def problem(self, request):
        return SMALL[request.param]


class TestBackend(BackendContract):
    @pytest.fixture(params=[(size, kind) for size in (14, 0) for kind in SMALL], ids=str)
    def oracle(self, request, monkeypatch):
        monkeypatch.setattr(backend, "MOST_FOR_HELD_KARP", request.param[0])
        return ck.make_oracle(SMALL[request.param[1]], backend="tsp")


@pytest.mark.parametrize(("problem", "count"), [(Tours(3), 1), (SMALL["undirected"], 60), (SMALL["directed"], 6)])
def test_the_tours_are_counted_exactly(problem, count):
    assert len(all_actions(problem)) == count == round(math.exp(problem.log_count))


@pytest.mark.parametrize("name", OPTIMA)
@pytest.mark.parametrize(("asked", "used"), [("auto", "tsp"), ("pulp", "pulp")])
def test_published_optima(optima, name, asked, used):
    instance = Tours.from_file(optima / f"{name}.tsp")
    oracle = ck.make_oracle(instance.problem, backend=asked)
    found = oracle.argmin(instance.weights)
    assert (oracle.backend, found.cost, found.optimal) == (used, OPTIMA[name], True)
    assert sorted(instance.problem.route(found.action)) == list(instance.problem.cities)


def test_a_route_follows_the_legs():
    tours = Tours(list("abcd"), directed=True)
    assert tours.route(tours.index([("b", "a"), ("a", "c"), ("d", "b"), ("c", "d")])) == list("acdb")
    with pytest.raises(ck.InputError, match="no tour"):
        tours.route(tours.index([("a", "b"), ("b", "a"), ("c", "d"), ("d", "c")]))


def test_a_subclass_with_its_own_constraints_goes_to_a_milp_backend():
    class ViaTheFirstLeg(Tours):
        def formulation(self):
            model = super().formulation()
            model.add([0], lower=1)
            return model

    assert 0 in ck.make_oracle(ViaTheFirstLeg(5)).argmin([9] + [1] * 9).action


def test_a_time_out_without_a_tour_is_an_error():
    oracle = ck.make_oracle(Tours(40), time_limit=1e-6)
    with pytest.raises(ck.BackendError, match="Raise time_limit"):
        oracle.argmin(np.random.default_rng(0).random(oracle.dim))


def test_ctrl_c_stops_the_search():
    from cpmkit_tsp.circuit import _solve_interruptibly

    class Endless:
        stopped = threading.Event()
        stop_search = stopped.set

        def solve(self, model):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            self.stopped.wait(60)

    # A shell starts a background job with SIGINT ignored, and Python then installs no handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            _solve_interruptibly(Endless(), None)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert Endless.stopped.is_set()


def test_both_methods_agree_beyond_brute_force():
    tours, rng = Tours(11, directed=True), np.random.default_rng(0)
    weights, include, exclude = rng.normal(size=tours.dim), np.array([3, 57]), np.arange(20, 28)
    by_table = ck.make_oracle(tours).argmin(weights, include=include, exclude=exclude)
    assert by_table == Circuit(tours, None).argmin(weights, include, exclude)


def test_a_learner_finds_the_shortest_tour_and_is_saved(tmp_path):
    tours = Tours(list("abcdef"))
    ring = tours.index([("a", "b"), ("b", "c"), ("c", "d"), ("d", "e"), ("e", "f"), ("a", "f")])
    learner = ck.Thompson(ck.make_oracle(tours, outcomes=ck.Losses()), seed=0)
    ck.simulate(learner, ck.Bernoulli(np.where(np.isin(range(tours.dim), ring), 0.2, 0.6)), 300, seed=0)
    ck.save(learner, tmp_path / "tours")
    assert tours.route(tours.index(ck.load(tmp_path / "tours").recommend())) == list("abcdef")


@pytest.mark.parametrize(("cities", "message"), [(2, "at least 3"), (10**6, "limit of 2,000")])
def test_impossible_sizes_are_refused(cities, message):
    with pytest.raises(ck.InputError, match=message):
        Tours(cities)

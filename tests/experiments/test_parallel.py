"""Real worker processes and a real Dask cluster give the results of one process, even when a worker is killed.

Workers cannot import this file, so all that they run is defined inside a function, and travels by value.
"""

import os
import signal
import socket
import sys
import threading

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.experiments.running import engines

MEANS = [0.9, 0.2, 0.5, 0.5, 0.5, 0.1]
WORLD = ck.Lossy(ck.Delayed(ck.Bernoulli(MEANS), 1, randomised=True), 0.1)
ENGINES = ["joblib", "dask"]


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    # A run is moved to another worker once, not the usual three times, since each death costs a new process.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 1}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=scheduler
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture
def engine(request):
    return {"n_jobs": 2} if request.param == "joblib" else {"dask": request.getfixturevalue("client")}


def maker(kind, problem, backend, **options):
    oracle = ck.make_oracle(problem, outcomes=ck.Rewards(), backend=backend, **options)
    return lambda seed: kind(oracle, seed=seed)


def light():
    """A learner that costs a new worker few imports."""
    return maker(ck.FPL, ck.TopK(6, 2), "scipy")


def facts(result):
    return {
        name: [(run.seed, run.regret.tolist(), run.oracle_calls, run.recommended.tolist()) for run in runs]
        for name, runs in result.runs.items()
    }


def deadly(deaths, most):
    """Return a world in which seed 1 kills its worker in mid-run, up to `most` times. Each death leaves a file."""
    parent = os.getpid()

    def world(seed):
        def outcomes(past):
            if (seed, len(past)) == (1, 10) and os.getpid() != parent and len(list(deaths.iterdir())) < most:
                (deaths / str(os.getpid())).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return np.roll([1, 1, 0, 0, 0, 0], len(past) // 8)

        return ck.Adversary(outcomes)

    return world


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_worker_killed_in_mid_run_loses_nothing(engine, tmp_path):
    learners, world = {"a": light()}, deadly(tmp_path, 1)
    assert facts(ck.compare(learners, world, 20, seeds=4, **engine)) == facts(ck.compare(learners, world, 20, seeds=4))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_run_that_always_kills_its_worker_fails_alone(engine, tmp_path):
    learners, world = {"a": light()}, deadly(tmp_path, 99)
    with pytest.warns(UserWarning, match="1 of 4 runs failed.*seed 1: Its worker process died"):
        result = ck.compare(learners, world, 20, seeds=4, **engine)
    assert facts(result) == facts(ck.compare(learners, world, 20, seeds=[0, 2, 3]))


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_results_are_those_of_one_process(engine, tmp_path):
    knapsack = ck.Knapsack([2, 1, 1, 1, 1, 2], 3)
    makers = {
        "native": maker(ck.Thompson, ck.Matching(2, 3), "native", feedback=ck.Aggregate(1)),
        "observers": maker(ck.GCB, ck.Matching(2, 3), "ortools", feedback=ck.FullBandit()),
        "CP-SAT": maker(ck.CombUCB, ck.BinaryProgram([[1] * 6], [2], [2]), "ortools"),
        "HiGHS": maker(ck.CombUCB, knapsack, "pulp"),
    }

    def noting(make):
        return lambda seed: ((tmp_path / str(os.getpid())).touch(), make(seed))[1]

    # First, since HiGHS hangs in a forked child once the parent has solved.
    serial = ck.compare(makers, WORLD, 15, seeds=2)
    spread = ck.compare({name: noting(each) for name, each in makers.items()}, WORLD, 15, seeds=2, **engine)
    assert facts(spread) == facts(serial)
    np.testing.assert_equal(vars(spread.runs["native"][1].estimate), vars(serial.runs["native"][1].estimate))
    workers = {int(each.name) for each in tmp_path.iterdir()}
    assert workers
    assert os.getpid() not in workers


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_plugins_problem_gives_the_results_of_one_process(engine):
    tours = pytest.importorskip("cpmkit_tsp").Tours(4)
    assignment = pytest.importorskip("cpmkit_gap").GeneralizedAssignment([[1, 2, 1], [2, 1, 1]], [2, 2])
    makers = {"tours": maker(ck.CombUCB, tours, "pulp"), "assignment": maker(ck.CombUCB, assignment, "ortools")}
    assert facts(ck.compare(makers, WORLD, 10, seeds=2, **engine)) == facts(ck.compare(makers, WORLD, 10, seeds=2))


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_a_sweep_on_workers_keeps_each_point_with_its_own_world(engine):
    def setup(arms):
        return {"FPL": maker(ck.FPL, ck.TopK(arms, 2), "scipy")}, ck.Bernoulli(MEANS[:arms])

    here, there = (ck.sweep(setup, {"arms": [3, 6]}, 20, seeds=2, **where) for where in ({}, engine))
    assert list(map(facts, here.comparisons)) == list(map(facts, there.comparisons))


@pytest.mark.parametrize("engine", ENGINES, indirect=True)
def test_workers_share_a_store_with_one_process_and_report_their_errors(engine, tmp_path):
    make = light()
    adversary = ck.Adversary(lambda past: np.roll([1, 1, 0, 0, 0, 0], len(past)))
    ck.compare({"a": make}, adversary, 10, seeds=1, store=tmp_path)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        spread = ck.compare(
            {"a": lambda seed: make(seed + 0 // (seed - 2))}, adversary, 10, seeds=3, store=tmp_path, **engine
        )
    again = ck.compare({"a": make}, adversary, 10, seeds=3, store=tmp_path)
    assert [[run.reused for run in each.runs["a"]] for each in (spread, again)] == [[True, False], [True, True, False]]


def test_a_scheduler_address_serves_as_a_client_does(client):
    learners = {"a": light()}
    by_address = ck.compare(learners, WORLD, 30, seeds=3, dask=client.scheduler.address)
    assert facts(by_address) == facts(ck.compare(learners, WORLD, 30, seeds=3))
    assert client.submit(abs, -1).result() == 1


def test_a_wrong_cluster_is_refused(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(engines, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ck.InputError, match="No Dask scheduler answers"):
            ck.compare({"a": light()}, WORLD, 5, seeds=1, dask=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
    with pytest.raises(ck.InputError, match="or a scheduler's address"):
        ck.compare({"a": light()}, WORLD, 5, seeds=1, dask=True)


def test_a_missing_dask_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ck.InputError, match=r"cpmkit\[dask\]"):
        ck.compare({"a": light()}, WORLD, 5, seeds=1, dask=object())


def test_what_cannot_travel_is_refused_by_name():
    lock, make = threading.Lock(), light()
    with pytest.raises(ck.InputError, match="The function for 'a' cannot be sent"):
        ck.compare({"a": lambda seed: lock and make(seed)}, WORLD, 5, seeds=2, n_jobs=2)

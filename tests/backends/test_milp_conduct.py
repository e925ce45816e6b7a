"""How the MILP backends behave: time limits, Ctrl-C, silence, repeatability and options."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pulp
import pytest
from brute import SMALL_PROBLEMS, all_actions, ranked_costs
from hard_problems import Stated, market_split

import cpmkit as ck
from cpmkit.core.milp.interrupt import interruptibly

# PuLP 3 warns whenever the CBC that it ships is asked for.
pytestmark = pytest.mark.filterwarnings("ignore:PULP_CBC_CMD is deprecated")

# The solver that comes with this version of PuLP and of our dependencies, besides HiGHS.
OTHER = "PULP_CBC_CMD" if hasattr(pulp, "PULP_CBC_CMD") else "CPSAT"
ROUTES = {
    "ortools": {"backend": "ortools"},
    "pulp": {"backend": "pulp"},
    "pulp-other": {"backend": "pulp", "solver": OTHER},
}
SEARCHES = [("ortools", False), ("ortools", True), ("pulp", False), ("pulp-other", False)]
every_route = pytest.mark.parametrize("route", ROUTES)
both = pytest.mark.parametrize("backend", ["ortools", "pulp"])
needs_cbc = pytest.mark.skipif(OTHER == "CPSAT", reason="PuLP 4 ships no CBC")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")


def with_a_continuous_column(model):
    model.add([0, 1, 2, *model.add_columns(1, lower=0.5, upper=1.5)], [1, 1, 1, -1], lower=0, upper=0)


@pytest.mark.parametrize(("route", "continuous"), SEARCHES)
def test_a_time_out_with_an_answer_is_not_called_optimal(route, continuous):
    problem, weights = market_split(slack=True, continuous=continuous)
    answer = ck.make_oracle(problem, time_limit=1.5, **ROUTES[route]).argmin(weights)
    assert not answer.optimal
    assert problem.contains(answer.action)


@pytest.mark.parametrize(("route", "continuous"), SEARCHES)
@pytest.mark.parametrize("limit", [1e-4, 0.2])
def test_a_time_out_without_an_answer_is_an_error_and_not_infeasibility(route, continuous, limit):
    problem, weights = market_split(slack=False, continuous=continuous)
    with pytest.raises(ck.BackendError, match=f"time_limit={limit}"):
        ck.make_oracle(problem, time_limit=limit, **ROUTES[route]).argmin(weights)


@both
def test_a_ranking_after_a_time_out_is_in_order_and_unproven(backend):
    problem, weights = market_split(slack=True)
    ranked = ck.make_oracle(problem, backend=backend, time_limit=0.7).k_best(weights, 2)
    assert [each.optimal for each in ranked] == [False, False]
    assert ranked[0].cost <= ranked[1].cost


@both
def test_the_time_limit_covers_all_rounds_of_lazy_cuts(backend):
    def slow_cuts(x):
        time.sleep(0.1)
        return [ck.Cut([x.argmax()], upper=0)] * bool(x.any())

    problem = Stated(30, lambda model: setattr(model, "cuts", slow_cuts))
    with pytest.raises(ck.BackendError, match="time_limit"):
        ck.make_oracle(problem, backend=backend, time_limit=0.25).argmin(-np.ones(30))


@every_route
def test_a_limit_that_is_not_reached_changes_nothing(route):
    oracle = ck.make_oracle(SMALL_PROBLEMS["program-cover"], time_limit=600, **ROUTES[route])
    assert oracle.argmin([3, 1, 3, 1, 3]) == ck.Solution(np.array([1, 3]), 2, optimal=True)
    with pytest.raises(ck.InfeasibleError):
        oracle.argmin([3, 1, 3, 1, 3], exclude=[1, 2])


INTERRUPTED = """
import os, signal, sys, threading, time, traceback, warnings
import numpy as np, cpmkit as ck
from hard_problems import market_split

SIZES = 1 + np.random.default_rng(0).random(70)

def main_stack():
    return traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])

def announce():
    while not any(frame.f_code.co_name in ("interruptibly", "wait") for frame, _ in main_stack()):
        time.sleep(0.01)
    time.sleep(0.3)
    # A daemon that prints may still hold the lock of sys.stdout when the interpreter exits, which is fatal.
    os.write(1, b"solving\\n")

warnings.simplefilter("ignore", DeprecationWarning)
signal.signal(signal.SIGINT, signal.default_int_handler)
problem, weights = {problem}
oracle = ck.make_oracle(problem, **{options})
try:
    threading.Thread(target=announce, daemon=True).start()
    oracle.argmin(weights)
except KeyboardInterrupt:
    print("stopped, then", oracle.argmin(weights, exclude=range(2, 70)).action)
    for thread in threading.enumerate():
        if thread.name == "cpmkit-solver":
            thread.join()
"""


@posix
@pytest.mark.parametrize(("route", "continuous"), [*SEARCHES, ("scipy", False)])
def test_ctrl_c_stops_a_long_solve_and_leaves_the_oracle_usable(route, continuous):
    problem = (
        "ck.Knapsack(SIZES, SIZES.sum() / 2), -SIZES"
        if route == "scipy"
        else f"market_split(slack=True, continuous={continuous})"
    )
    options = ROUTES.get(route, {"backend": route})
    script = INTERRUPTED.format(problem=problem, options=options)
    command = [sys.executable, "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], text=True, start_new_session=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "solving\n"
            # A terminal signals the whole group, which holds only the child and any solver that it started.
            os.killpg(child.pid, signal.SIGINT)
            assert child.communicate(timeout=120) == ("stopped, then [0 1]\n", "")
        finally:
            child.kill()
    assert child.returncode == 0


def test_the_scipy_backend_is_silent_on_knapsacks_for_which_scipys_own_milp_prints():
    script = (
        "import numpy as np, cpmkit as ck\n"
        "rng = np.random.default_rng(0)\n"
        "sizes = rng.integers(1, 100, 550)[50:]\n"
        "oracle = ck.make_oracle(ck.Knapsack(sizes, sizes.sum() // 2), backend='scipy')\n"
        "oracle.argmin_batch(-np.random.default_rng(1).random((10, 500)))\n"
    )
    # In a process of its own, since C holds its output back until it exits.
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b""


def test_an_error_on_the_solver_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0, lambda: None)


@every_route
def test_no_solver_prints(route, capfd):
    problems = [SMALL_PROBLEMS[name] for name in ("matching-allowed", "paths-cyclic", "knapsack", "program-mixed")]
    for problem in [*problems, *[Stated(3, with_a_continuous_column)] * (route != "pulp-other")]:
        oracle = ck.make_oracle(problem, **ROUTES[route])
        oracle.k_best(np.linspace(-1, 1, problem.dim), 3)
        with pytest.raises(ck.InfeasibleError):
            oracle.argmin(np.ones(problem.dim), include=range(problem.dim))
    assert capfd.readouterr() == ("", "")


@every_route
@pytest.mark.parametrize("name", ["paths-undirected", "trees", "program-cover"])
def test_ties_break_the_same_way_whatever_came_before_and_after_pickling(name, route):
    problem = SMALL_PROBLEMS[name]
    used = ck.make_oracle(problem, **ROUTES[route])
    rng = np.random.default_rng(0)
    for weights in [np.zeros(problem.dim), -np.ones(problem.dim), *rng.integers(-1, 2, (2, problem.dim))]:
        used.k_best(-rng.random(problem.dim), 2, exclude=[1])
        fresh = pickle.loads(pickle.dumps(used))
        assert used.argmin(weights) == fresh.argmin(weights)
        assert used.second_best(weights) == fresh.second_best(weights)


@both
def test_the_model_is_built_once(backend):
    built = []
    oracle = ck.make_oracle(Stated(4, lambda model: built.append(model.add(range(4), upper=2))), backend=backend)
    assert oracle.argmin([-1, -2, -3, 1]).cost == -5
    assert oracle.second_best([-1, -2, -3, 1], exclude=[2]).cost == -2
    assert len(built) == 1


@both
def test_threads_may_share_an_oracle(backend):
    problem = SMALL_PROBLEMS["program-mixed"]
    oracle, rows = ck.make_oracle(problem, backend=backend), np.random.default_rng(0).normal(size=(16, problem.dim))
    with ThreadPoolExecutor(4) as pool:
        costs = [answer.cost for answer in pool.map(oracle.argmin, rows)]
    assert costs == pytest.approx([ranked_costs(all_actions(problem), row)[0] for row in rows])


@every_route
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_nearly_tied_knapsacks_are_told_apart(route, scale):
    rng = np.random.default_rng(3)
    sizes = rng.integers(10, 60, 11)
    problem = ck.BinaryProgram([sizes], 0, sizes.sum() // 2)
    weights = -(sizes + 1e-6 * rng.random(11)) * scale
    best = ranked_costs(all_actions(problem), weights)[0]
    assert ck.make_oracle(problem, **ROUTES[route]).argmin(weights).cost == pytest.approx(best, rel=1e-12, abs=0)


@every_route
def test_equations_with_arbitrary_coefficients_keep_their_solution(route):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        matrix, chosen = rng.normal(size=(2, 6)), rng.random(6) < 0.5
        oracle = ck.make_oracle(ck.BinaryProgram(matrix, matrix @ chosen, matrix @ chosen), **ROUTES[route])
        assert [each.action.tolist() for each in oracle.k_best(rng.normal(size=6), 2)] == [[*np.flatnonzero(chosen)]]


@every_route
def test_forced_elements_and_zero_weights_are_honoured_on_every_call(route):
    oracle = ck.make_oracle(Stated(12, lambda model: model.add([0, 1], lower=1, upper=1)), **ROUTES[route])
    assert oracle.argmin([-2, 0, *-np.ones(10)]).action.tolist() == [0, *range(2, 12)]
    assert oracle.argmin(np.zeros(12), include=[1, 10], exclude=[*range(2, 10), 11]).action.tolist() == [1, 10]
    assert oracle.argmin([0, 1, *np.ones(9), -1]).action.tolist() == [0, 11]


@both
@pytest.mark.parametrize("limit", [0, -1, np.nan, "5", True])
def test_a_bad_time_limit_is_refused_at_once(backend, limit):
    with pytest.raises(ck.InputError, match="time_limit must be a number above zero"):
        ck.make_oracle(ck.Matching(2, 2), backend=backend, time_limit=limit)


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("highs", "Did you mean 'HiGHS'"),
        (pulp.HiGHS, "name such as"),
        (pulp.HiGHS(gapRel=0.01), "gapRel above 0"),
        (pulp.HiGHS(mip=False), "ignores integrality"),
        (pulp.COIN_CMD(path="no-such-program"), "cannot find the solver COIN_CMD.*HiGHS"),
    ],
)
def test_pulp_refuses_a_solver_that_is_missing_or_inexact(solver, message):
    with pytest.raises(ck.InputError, match=message):
        ck.make_oracle(ck.TopK(3, 1), backend="pulp", solver=solver)


@pytest.mark.parametrize("name", ["HiGHS", OTHER])
def test_pulp_takes_a_solver_object_and_leaves_it_unchanged(name):
    solver = pulp.getSolver(name, msg=False, timeLimit=0.2)
    before = pickle.dumps(solver)
    problem, weights = market_split(slack=False)
    oracle = pickle.loads(pickle.dumps(ck.make_oracle(problem, backend="pulp", solver=solver)))
    with pytest.raises(ck.BackendError, match=r"time_limit=0\.2"):
        oracle.argmin(weights)
    assert ck.make_oracle(ck.TopK(3, 1), backend="pulp", solver=solver, time_limit=600).argmin([2, 1, 3]).cost == 1
    assert pickle.dumps(solver) == before


def test_pulp_prints_when_asked(capfd):
    ck.make_oracle(ck.TopK(3, 1), backend="pulp", solver=pulp.HiGHS(msg=True)).argmin([2, 1, 3])
    assert "HiGHS" in capfd.readouterr().out


@needs_cbc
@pytest.mark.parametrize("variable", ["TMPDIR", "TMP"])
def test_pulp_explains_a_temporary_folder_that_cbc_cannot_use(variable, tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.delenv("TMP", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "my files"))
    with pytest.raises(ck.BackendError, match=rf"has a space.*\b{variable}\b"):
        ck.make_oracle(ck.TopK(3, 1), backend="pulp", solver=OTHER)
    assert ck.make_oracle(ck.TopK(3, 1), backend="pulp").argmin([2, 1, 3]).cost == 1


def solve_a_cover():
    assert ck.make_oracle(SMALL_PROBLEMS["program-cover"], backend="pulp").argmin([3, 1, 3, 1, 3]).cost == 2


@posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_pulp_solves_beside_the_programs_own_highs_and_in_a_forked_child():
    def own_solve_then_ours():
        model = pulp.LpProblem()
        model += model.add_variable("x", 0, 1, pulp.LpInteger)
        model.solve(pulp.HiGHS(msg=False, threads=3))
        solve_a_cover()
        child = multiprocessing.get_context("fork").Process(target=solve_a_cover, daemon=True)
        child.start()
        child.join(120)
        child.kill()
        exit_codes.append(child.exitcode)

    # On a thread of its own, so that this pool of three does not outlast the test.
    exit_codes, thread = [], threading.Thread(target=own_solve_then_ours)
    thread.start()
    thread.join()
    assert exit_codes == [0]


def two_knapsacks():
    rng = np.random.default_rng(4)
    sizes = rng.integers(20, 100, (2, 30))
    return ck.BinaryProgram(sizes, None, sizes.sum(axis=1) // 2), -(sizes.sum(axis=0) + 10 + rng.random(30))


@pytest.mark.parametrize(
    "options", [{"mip_rel_gap": 0.2}, {"mip_abs_gap": 1e5}, {"objective_bound": 0}, {"objective_target": -1.0}]
)
def test_pulp_refuses_a_gap_or_cutoff_in_the_solvers_own_spelling(options):
    with pytest.raises(ck.InputError, match=f"With {next(iter(options))}"):
        ck.make_oracle(ck.TopK(3, 1), solver=pulp.HiGHS(msg=False, **options))


@pytest.mark.parametrize(
    "options", [["ratio 0.2"], ["allowableGap 1e3"], ["--mipgap", ".1"], [("MIPGap", 0.1)], ["limits/gap=0.1"]]
)
def test_pulp_refuses_a_gap_on_a_command_line(options):
    with pytest.raises(ck.InputError, match="above 0"):
        ck.make_oracle(ck.TopK(3, 1), solver=pulp.COIN_CMD(path=sys.executable, options=options))


@pytest.mark.parametrize("options", [{"mip_max_nodes": 1}, {"mip_max_improving_sols": 1}])
def test_pulp_does_not_call_an_answer_at_the_solvers_own_limit_optimal(options):
    problem, weights = market_split(slack=True)
    answer = ck.make_oracle(problem, solver=pulp.HiGHS(msg=False, **options)).argmin(weights)
    assert not answer.optimal
    assert problem.contains(answer.action)


def test_pulp_does_not_take_the_solvers_own_limit_for_infeasibility():
    problem, weights = market_split(slack=False)
    with pytest.raises(ck.BackendError, match="own limits"):
        ck.make_oracle(problem, solver=pulp.HiGHS(msg=False, mip_max_nodes=1)).argmin(weights)


def test_pulp_does_not_call_a_rounded_relaxation_optimal():
    relaxed = pulp.HiGHS(msg=False, solve_relaxation=True)
    answer = ck.make_oracle(ck.Knapsack([6, 5, 5], 8), solver=relaxed).argmin([-7, -5, -4])
    assert (answer.action.tolist(), answer.optimal) == ([0], False)


def test_pulp_keeps_harmless_options_and_stays_exact():
    problem, weights = two_knapsacks()
    answer = ck.make_oracle(problem, solver=pulp.HiGHS(msg=False, mip_rel_gap=0.0, random_seed=3)).argmin(weights)
    assert answer.optimal
    assert answer.cost == pytest.approx(ck.make_oracle(problem, backend="ortools").argmin(weights).cost)


def test_pulp_writes_the_log_that_was_asked_for(tmp_path):
    solver = pulp.getSolver(OTHER, msg=False, logPath=str(tmp_path / "log"))
    ck.make_oracle(ck.TopK(3, 1), solver=solver).argmin([2, 1, 3])
    assert "optimal" in (tmp_path / "log").read_text().lower()

"""The native and SciPy solvers: their shortcuts against the generic code, and larger cases against other libraries."""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import networkx as nx
import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, ranked_costs
from scipy.optimize import linear_sum_assignment, linprog

import cpmkit as ck
from cpmkit.backends.native import knapsack
from cpmkit.core.abilities import HasHull
from cpmkit.core.arrays import NO_INDICES

either_backend = pytest.mark.parametrize("backend", ["native", "scipy"])
PROBLEMS = {name: each for name, each in SMALL_PROBLEMS.items() if not isinstance(each, ck.BinaryProgram)} | {
    "top-many": ck.TopK(90, 40),
    "matching-partial-allowed": ck.Matching(3, 4, allowed=[(0, 0), (0, 1), (1, 1), (2, 1), (2, 3)], partial=True),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", PROBLEMS)
def test_batches_and_resampling_equal_one_solve_a_row_even_on_ties(name, rng):
    solver = ck.make_oracle(PROBLEMS[name], backend="native").solver
    dim, shift = solver.problem.dim, 2 * solver.guarantee.negative_weights
    for trial in range(20):
        exclude = rng.permutation(dim)[: trial % 2 * (name != "top-all")]
        if name.startswith("trees") or name == "paths-no-through":
            exclude = exclude[exclude < 2] + 3
        base, scale = rng.integers(3, size=dim) - float(shift), rng.integers(1, 3, size=dim).astype(float)
        noise = rng.integers(3, size=(trial, dim)).astype(float) if trial % 3 else rng.random((trial, dim))
        elements = rng.permutation(dim)[: rng.integers(dim + 1)]
        arguments = base, scale, noise, elements, exclude
        (hits, used), (expected, needed) = solver.first_hits(*arguments), ck.Solver.first_hits(solver, *arguments)
        assert (hits.tolist(), used) == (expected.tolist(), needed)
        rows = base + noise
        assert np.array_equal(solver.argmin_batch(rows, exclude), ck.Solver.argmin_batch(solver, rows, exclude))


@pytest.mark.parametrize("name", ["top-k", "matching-square", "matching-quotas", "paths-acyclic", "paths-cyclic"])
def test_batches_and_resampling_report_that_nothing_is_left(name):
    oracle = ck.make_oracle(PROBLEMS[name], backend="native")
    ones, most = np.ones((2, oracle.dim)), np.arange(1, oracle.dim)
    with pytest.raises(ck.InfeasibleError):
        oracle.argmin_batch(ones, exclude=most)
    with pytest.raises(ck.InfeasibleError):
        oracle.first_hits(ones[0], ones[0], ones, np.array([0]), most)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name.startswith(("matching", "top-k"))])
def test_runners_up_rank_every_action_once(name, rng):
    problem = PROBLEMS[name]
    oracle, actions = ck.make_oracle(problem, backend="native"), all_actions(problem)
    for weights in (rng.normal(size=problem.dim), rng.integers(-3, 4, problem.dim) / 10, np.zeros(problem.dim)):
        ranked = oracle.k_best(weights, len(actions) + 1)
        assert sorted(each.action.tolist() for each in ranked) == sorted(each.tolist() for each in actions)
        assert [each.cost for each in ranked] == pytest.approx(ranked_costs(actions, weights))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("shape", [(1, 1), (20, 20), (67, 67), (33, 150)])
def test_assignments_equal_scipys(shape, scale, rng):
    oracle = ck.make_oracle(ck.Matching(*shape), backend="native")
    for table in (rng.normal(size=shape), rng.integers(4, size=shape), np.outer(*map(np.arange, shape))):
        solution = oracle.argmin(scale * table.ravel())
        assert oracle.problem.contains(solution.action)
        assert solution.cost / scale == pytest.approx(table[linear_sum_assignment(table)].sum(), rel=1e-12)


def test_second_best_assignment_equals_the_best_of_one_solve_per_excluded_pair(rng):
    weights = rng.random(40 * 45)
    ours, theirs = (ck.make_oracle(ck.Matching(40, 45), backend=each) for each in ("native", "scipy"))
    assert ours.second_best(weights) == theirs.second_best(weights)


@pytest.mark.parametrize("partial", [False, True])
def test_flows_equal_the_linear_program(partial, rng):
    allowed = np.argwhere(rng.random((40, 25)) < 0.5)
    quotas = {"demand": rng.integers(4, size=40), "capacity": rng.integers(1, 7, size=25)}
    problem = ck.Matching(40, 25, allowed=allowed, partial=partial, **quotas)
    by_left, by_right = np.eye(40)[:, allowed[:, 0]], np.eye(25)[:, allowed[:, 1]]
    limits = np.vstack([by_left, by_right]), np.concatenate(list(quotas.values()))
    equalities = () if partial else (by_left, quotas["demand"])
    for weights in (rng.normal(size=problem.dim), rng.integers(-2, 3, problem.dim)):
        solution = ck.make_oracle(problem, backend="native").argmin(weights)
        assert problem.contains(solution.action)
        assert solution.cost == pytest.approx(linprog(weights, *limits, *equalities, bounds=(0, 1)).fun)


@either_backend
@pytest.mark.parametrize("directed", [False, True])
def test_k_shortest_routes_equal_networkxs(backend, directed, rng):
    graph = nx.gnm_random_graph(60, 300, seed=1, directed=directed)
    weights = rng.integers(5, size=300)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    problem = ck.Paths.from_networkx(graph, 0, 59)
    ranked = ck.make_oracle(problem, backend=backend).k_best(weights, 25)
    expected = islice(nx.shortest_simple_paths(graph, 0, 59, "weight"), 25)
    assert [each.cost for each in ranked] == [nx.path_weight(graph, path, "weight") for path in expected]
    assert all(problem.index(pairwise(problem.nodes(each.action))).tolist() == each.action.tolist() for each in ranked)


@either_backend
def test_negative_weights_without_cycles_equal_bellman_fords(backend, rng):
    graph = nx.DiGraph(sorted(edge) for edge in nx.gnm_random_graph(80, 600, seed=2).edges)
    weights = rng.normal(size=600)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    solution = ck.make_oracle(ck.Paths.from_networkx(graph, 0, 79), backend=backend).argmin(weights)
    assert solution.cost == pytest.approx(nx.bellman_ford_path_length(graph, 0, 79))


@either_backend
def test_spanning_trees_equal_networkxs_with_zero_and_parallel_edges(backend, rng):
    graph = nx.MultiGraph(rng.integers(30, size=(400, 2)).tolist())
    weights = rng.integers(-1, 30, size=400)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
    solution = ck.make_oracle(ck.SpanningTrees.from_networkx(graph), backend=backend).argmin(weights)
    assert (len(solution.action), solution.cost) == (29, nx.minimum_spanning_tree(graph).size("weight"))


@either_backend
@pytest.mark.parametrize("cheap", [0, 1e-9])
def test_routes_keep_tiny_weights_and_never_add_parallel_edges_up(backend, cheap):
    problem = ck.Paths([(0, 1), (0, 1), (1, 2), (2, 1), (2, 3), (0, 3)], 0, 3)
    assert ck.make_oracle(problem, backend=backend).argmin([5, cheap, cheap, 0, cheap, 1]).action.tolist() == [1, 2, 4]


@either_backend
def test_a_negative_cycle_is_refused_even_on_the_unchecked_path(backend):
    oracle = ck.make_oracle(PROBLEMS["paths-cyclic"], backend=backend)
    weights = -np.ones(oracle.dim)
    with pytest.raises(ck.BackendError, match=r"negative weights.*ortools"):
        oracle.minimiser(weights)
    with pytest.raises(ck.BackendError, match=r"negative weights.*ortools"):
        oracle.first_hits(-weights, weights, np.full((1, oracle.dim), 2.0), np.array([0]), NO_INDICES)


@either_backend
def test_a_total_that_overflows_is_not_called_infeasible(backend):
    with pytest.raises(ck.InputError, match="cannot be added up"):
        ck.make_oracle(ck.Paths([(0, 1), (1, 2)], 0, 2), backend=backend).argmin([1e308, 1e308])


@pytest.mark.parametrize("unit", [1, 100, np.pi])
def test_knapsacks_equal_a_table_over_the_capacities(unit, rng):
    sizes, capacity = 2 * rng.integers(1, 50, size=60), 1001
    oracle = ck.make_oracle(ck.Knapsack(sizes / unit, capacity / unit), backend="native")
    for gains in (rng.normal(size=60), sizes + 10.0, sizes + rng.random(60), np.ones(60)):
        table = np.zeros(capacity + 1)
        for size, gain in zip(sizes, gains, strict=True):
            table[size:] = np.maximum(table[size:], table[:-size] + gain)
        solution = oracle.argmin(-gains)
        assert oracle.problem.contains(solution.action)
        assert -solution.cost == pytest.approx(table[-1], rel=1e-12)


def test_decimal_sizes_keep_a_knapsack_small_and_others_meet_the_limit(monkeypatch, rng):
    monkeypatch.setattr(knapsack, "MAX_STATES", 5000)
    sizes = rng.random(200)
    rounded = np.round(sizes * 50) / 50
    assert ck.make_oracle(ck.Knapsack(rounded, 40.01), backend="native").argmin(-rounded).cost == pytest.approx(-40)
    with pytest.raises(ck.BackendError, match=r"5,000 at once.*ortools"):
        ck.make_oracle(ck.Knapsack(sizes, 40.01), backend="native").argmin(-sizes)


@pytest.mark.parametrize("name", ["top-k", "matching-square", "ranking"])
def test_the_hull_is_that_of_the_problem_itself(name, rng):
    problem = PROBLEMS[name]
    hull = ck.make_oracle(problem, backend="native").ability(HasHull).hull()
    point = hull.project(rng.random(problem.dim), "negentropy", NO_INDICES, [])
    assert all(problem.contains(hull.sample(point, rng)) for _ in range(10))


@either_backend
@pytest.mark.parametrize("kind", [ck.Paths, ck.SpanningTrees])
def test_threads_may_share_an_oracle(kind, backend, rng):
    ends = [(0, 0), (5, 5)] * (kind is ck.Paths)
    oracle = ck.make_oracle(kind.from_networkx(nx.grid_2d_graph(6, 6), *ends), backend=backend)
    rows, interval = rng.random((1000, oracle.dim)), sys.getswitchinterval()
    expected = [oracle.argmin(row) for row in rows]
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(oracle.argmin, rows)) == expected
    finally:
        sys.setswitchinterval(interval)

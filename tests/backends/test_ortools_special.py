"""The traps of OR-Tools' assignment, flow and knapsack solvers, and sizes beyond brute force."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import cpmkit as ck
from cpmkit.backends.ortools.special import _simple_route


def solve(problem, weights, backend="ortools", **limits):
    return ck.make_oracle(problem, backend=backend).argmin(weights, **limits)


@pytest.mark.parametrize("shape", [(40, 40), (25, 40)])
@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_costs_are_neither_truncated_nor_overflow(shape, scale):
    costs = np.random.default_rng(0).uniform(-1, 1, shape)
    rows, columns = linear_sum_assignment(costs)
    assert solve(ck.Matching(*shape), costs.ravel() * scale).action.tolist() == (rows * shape[1] + columns).tolist()


@pytest.mark.parametrize("exclude", [[2, 5, 6, 7, 8], [6, 7, 8], [2, 5, 8], [0, 1, 2], [1, 2, 4, 5], range(9)])
def test_an_assignment_that_lost_members_is_infeasible_and_not_a_smaller_one(exclude):
    with pytest.raises(ck.InfeasibleError):
        solve(ck.Matching(3, 3), np.ones(9), exclude=exclude)


def test_an_infeasible_flow_is_not_read():
    with pytest.raises(ck.InfeasibleError):
        solve(ck.Paths([(0, 1), (1, 2)], 0, 2), [1, 1], exclude=[1])
    with pytest.raises(ck.InfeasibleError):
        solve(ck.Matching(2, 3), np.ones(6), exclude=[1, 2, 4, 5])


def test_an_excluded_pair_stays_out_even_if_all_else_is_dear():
    assert solve(ck.Matching(2, 2), [-1e300, 1e300, 1e300, -1e300], exclude=[0]).action.tolist() == [1, 2]


@pytest.mark.parametrize("backend", ["ortools", "pulp"])
def test_a_route_comes_without_a_cycle_on_the_side(backend):
    problem = ck.Paths([("s", "t"), ("s", "a"), ("a", "b"), ("b", "c"), ("c", "a"), ("b", "t")], "s", "t")
    assert solve(problem, [1, 9, -1, -1, -1, 9], backend).action.tolist() == [0]
    assert solve(problem, [1, 9, 1, 1, 1, 9], backend, include=[2]).action.tolist() == [1, 2, 5]
    assert solve(problem, [1, 0, 0, 0, 0, 0], backend).action.tolist() == [1, 2, 5]
    with pytest.raises(ck.InfeasibleError):
        solve(problem, np.ones(6), backend, include=[3])


def test_a_free_cycle_that_touches_the_route_is_dropped():
    tails, heads = [0, 1, 2, 1, 3, 5, 6], [1, 4, 3, 2, 1, 6, 5]
    assert _simple_route(tails, heads, 0, 4) == [0, 1]


def test_routes_on_a_grid_of_mostly_free_streets():
    graph = nx.grid_2d_graph(12, 12)
    problem, rng = ck.Paths.from_networkx(graph, (0, 0), (11, 11)), np.random.default_rng(0)
    for weights in rng.random((5, problem.dim)) * (rng.random((5, problem.dim)) < 0.6):
        nx.set_edge_attributes(graph, dict(zip(graph.edges, weights, strict=True)), "weight")
        answer = solve(problem, weights)
        assert problem.contains(answer.action)
        assert answer.cost == pytest.approx(nx.dijkstra_path_length(graph, (0, 0), (11, 11)))


@pytest.mark.parametrize("backend", ["ortools", "pulp"])
def test_spanning_trees_match_kruskal(backend):
    graph = nx.random_geometric_graph(60, 0.25, seed=1)
    for u, v, edge in graph.edges(data=True):
        edge["weight"] = np.linalg.norm(np.subtract(graph.nodes[u]["pos"], graph.nodes[v]["pos"]))
    weights = [weight for *_, weight in graph.edges(data="weight")]
    answer = solve(ck.SpanningTrees.from_networkx(graph), weights, backend)
    assert answer.cost == pytest.approx(nx.minimum_spanning_tree(graph).size("weight"))


def test_knapsacks_match_a_plain_table():
    rng = np.random.default_rng(0)
    for _ in range(30):
        sizes, capacity = rng.integers(1, 50, 40), int(rng.integers(50, 900))
        values = sizes + rng.choice([1e-8, 30]) * rng.random(40)
        best = np.zeros(capacity + 1)
        for size, value in zip(sizes, values, strict=True):
            best[size:] = np.maximum(best[size:], best[:-size] + value)
        assert -solve(ck.Knapsack(sizes, capacity), -values).cost == pytest.approx(best[-1], rel=1e-13)

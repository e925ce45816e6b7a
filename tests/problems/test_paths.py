import math

import networkx as nx
import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, subsets
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cpmkit as ck

PATHS = {name: each for name, each in SMALL_PROBLEMS.items() if isinstance(each, ck.Paths)}
NODES = st.integers(0, 4)


@settings(max_examples=60)
@given(st.lists(st.tuples(NODES, NODES), max_size=6), st.booleans(), st.booleans())
def test_describes_its_actions_truly(edges, directed, closed):
    try:
        problem = ck.Paths([(0, 1), *edges, (2, 4)], 0, 4, directed=directed, no_through=[1] * closed)
    except ck.InfeasibleError:
        assume(False)
    actions = all_actions(problem)
    assert {each for each in subsets(problem.dim) if problem.contains(each)} == {tuple(sorted(a)) for a in actions}
    for action in actions:
        assert problem.arrange(np.sort(action)).tolist() == action.tolist()
    assert problem.min_size == min(map(len, actions))
    assert problem.max_size >= max(map(len, actions))
    assert problem.log_count >= math.log(len(actions)) - 1e-9
    if not problem.hard_when_negative:
        assert problem.max_size == max(map(len, actions))
        assert problem.log_count == pytest.approx(math.log(len(actions)), abs=1e-9)


def test_counts_more_routes_than_a_float_can_hold():
    problem = ck.Paths([(node, node + 1) for node in range(2000)] * 2, 0, 2000)
    assert problem.log_count == pytest.approx(2000 * math.log(2))


def test_a_cycle_that_no_route_can_use_leaves_it_easy():
    assert not ck.Paths([(0, 1), (1, 0), (1, 2), (2, 1), (1, 3), (3, 4), (4, 3), (1, 1)], 0, 2).hard_when_negative


def test_repeated_edges_get_keys_that_are_not_taken():
    problem = ck.Paths([("a", "b"), ("a", "b"), ("a", "b", 1), ("a", "b")], "a", "b")
    assert problem.labels == [("a", "b"), ("a", "b", 2), ("a", "b", 1), ("a", "b", 3)]


def test_only_an_undirected_label_is_found_either_way_round():
    edges = [("a", "b"), ("b", "c", "ferry"), ("b", "a")]
    both_ways = ck.Paths(edges, "c", "a", directed=False)
    assert both_ways.index([("c", "b", "ferry"), ("b", "a"), ("a", "b")]).tolist() == [1, 2, 0]
    assert both_ways.nodes([0, 1]) == ["c", "b", "a"]
    with pytest.raises(ck.InputError, match="no element"):
        ck.Paths(edges, "a", "c").index([("c", "b", "ferry")])


def test_nodes_refuses_what_is_no_route():
    with pytest.raises(ck.InputError, match="not a route from 0 to 4"):
        PATHS["paths-acyclic"].nodes([0, 4])


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_from_networkx_keeps_order_direction_and_keys(kind):
    graph = kind([((0, 0), "m"), ("m", "t"), ("m", "t"), ("t", (0, 0))])
    problem = ck.Paths.from_networkx(graph, (0, 0), "t")
    assert problem.labels == list(graph.edges)
    assert len(all_actions(problem)) == len(list(nx.all_simple_edge_paths(graph, (0, 0), "t")))


@pytest.mark.parametrize("name", PATHS)
def test_state_rebuilds_it(name):
    problem = PATHS[name]
    again = ck.Paths.from_state(problem.to_state())
    assert again.labels == problem.labels
    assert [each.tolist() for each in all_actions(again)] == [each.tolist() for each in all_actions(problem)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"source": "c", "target": "a"}, ck.InfeasibleError, "no route from 'c' to 'a'.*directed=False"),
        ({"no_through": ["b"]}, ck.InfeasibleError, "shorten no_through"),
        ({"no_through": "b"}, ck.InputError, r"write \['b'\]"),
        ({"target": "C"}, ck.InputError, "no node 'C'. Did you mean 'c'"),
        ({"target": "a"}, ck.InputError, "both 'a'"),
        ({"edges": []}, ck.InputError, "edges is empty"),
        ({"edges": ["ab", "bc"]}, ck.InputError, r"edges\[0\] is 'ab'"),
        ({"edges": [("a", "c", {"weight": 1})]}, ck.InputError, r"\(u, v\) or \(u, v, key\)"),
        ({"edges": [("a", "c"), ("a", math.nan)]}, ck.InputError, r"edges\[1\].*lacks a node"),
        ({"edges": [("a", "c", 1), ("a", "c", 1)]}, ck.InputError, "more than once"),
        ({"edges": {("a", "c")}}, ck.InputError, "fixed order"),
        ({"edges": nx.path_graph("abc")}, ck.InputError, "from_networkx"),
        ({"edges": range(10**12)}, ck.InputError, "limit"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        ck.Paths(**{"edges": [("a", "b"), ("b", "c")], "source": "a", "target": "c", **arguments})

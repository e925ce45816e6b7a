import networkx as nx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import cpmkit as ck


@given(st.integers(0, 10_000), st.integers(8, 22), st.booleans())
def test_an_edge_has_a_route_exactly_when_some_simple_path_uses_it(seed, edges, directed):
    graph = nx.gnm_random_graph(9, edges, seed=seed, directed=directed)
    assume(nx.has_path(graph, 0, 8))
    problem = ck.Paths(list(graph.edges), 0, 8, directed=directed)
    used = {element for path in nx.all_simple_edge_paths(graph, 0, 8) for element in problem.index(path)}
    for element in range(problem.dim):
        route = problem.action_through(element)
        assert (route is not None) == (element in used)
        assert route is None or (element in route and problem.contains(route))


def test_a_city_has_an_observer_set(data):
    problem = ck.read_tntp(data / "roads" / "Anaheim_net.tntp", 1, 38).problem
    observers = ck.make_oracle(problem).observer_set().observers
    seen = {element for each in observers for element in each.action.tolist()}
    assert all(problem.contains(each.action) for each in observers)
    assert seen == {element for element in range(problem.dim) if problem.action_through(element) is not None}


@pytest.mark.parametrize("overpass", [[], [((0, 1), (2, 1))], [((1, 0), (1, 2)), ((3, 1), (2, 3))]])
def test_the_backward_edges_on_a_grids_side_are_unusable_unless_a_bridge_helps(overpass):
    graph = nx.grid_2d_graph(4, 4).to_directed()
    graph.add_edges_from(overpass)
    problem = ck.Paths.from_networkx(graph, (0, 0), (3, 3))
    used = {edge for path in nx.all_simple_edge_paths(graph, (0, 0), (3, 3)) for edge in path}
    node = problem.node_labels.index
    for element, (tail, head) in enumerate(problem.labels):
        assert (problem.action_through(element) is not None) == ((tail, head) in used)
        if problem._detours._must_cross([(node((0, 0)), node(tail)), (node(head), node((3, 3)))]):
            assert (tail, head) not in used


def test_a_two_way_grid_has_observers_for_all_but_the_backward_edges_on_its_sides():
    side = 9
    problem = ck.Paths.from_networkx(nx.grid_2d_graph(side, side).to_directed(), (0, 0), (side - 1, side - 1))
    assert ck.make_oracle(problem).observer_set().rank == problem.dim - 4 * (side - 1)

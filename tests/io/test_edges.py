from collections import Counter
from contextlib import nullcontext

import networkx as nx
import pytest

import cpmkit as ck
from cpmkit.io.tables import write_table

GRAPHML = """<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
  <key id="n" for="node" attr.name="weight"/>
  <key id="w" for="edge" attr.name="Weight"><default>7</default></key>
  <key id="k" for="edge" attr.name="km"/>
  <graph edgedefault="undirected">
    <node id="Zoë"><data key="n">99</data></node><node id="b"/><node id="c"/>
    <edge source="c" target="b"><data key="w"> 2.5 </data><data key="k">1</data></edge>
    <edge source="Zoë" target="b"><data key="k">2</data></edge>
    <edge source="c" target="b"><data key="w">1</data><data key="k">3</data></edge>
  </graph>
</graphml>
"""
DIMACS = "c three arcs\np sp 3 3\na 2 3 7\na 1 2 5\na 1 2 4\n"


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def content(instance):
    return list(instance.problem.labels), instance.weights.tolist()


def test_an_edge_list_keeps_its_order_its_names_and_its_parallel_edges(tmp_path):
    path = saved(tmp_path, "a.csv", "Links\nFrom;To;Cost\n007;NA;2,5\n1;007;1\n007;na ;3\n")
    graph = ck.read_edges(path, 1, "NA")
    assert content(graph) == ([("007", "NA"), ("1", "007"), ("007", "NA", 1)], [2.5, 1, 3])
    assert graph.problem.directed
    assert ck.read_edges(path, 1, "NA", match_case=True).problem.labels[2] == ("007", "na")


def test_options_name_the_columns_and_shape_the_routes(tmp_path):
    path = saved(tmp_path, "a.csv", "p,q,key,km\nb,a,,1\nb,c,bus,2\nc,a,,9\n")
    graph = ck.read_edges(path, "a", "c", columns=["p", "q"], weight="KM", directed=False, no_through=["B"])
    assert content(graph) == ([("b", "a"), ("b", "c", "bus"), ("c", "a")], [1, 2, 9])
    assert ck.make_oracle(graph.problem).argmin(graph.weights).cost == 9


def test_costs_are_one_only_where_the_table_has_none_or_on_request(tmp_path):
    assert ck.read_edges(saved(tmp_path, "a.csv", "source,target,street\na,b,High\n")).weights.tolist() == [1]
    path = saved(tmp_path, "a.csv", "source,target,km\na,b,4\n")
    assert ck.read_edges(path, weight=False).weights.tolist() == [1]
    with pytest.raises(ck.InputError, match="Set weight to 'km'"):
        ck.read_edges(path)


def network(folder, kind, **columns):
    """The edges a-b and b-c, with two values under each name."""
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    path = folder / f"a.{kind}"
    if kind == "graphml":
        nx.write_graphml(nx.DiGraph([("a", "b", rows[0]), ("b", "c", rows[1])]), path)
    else:
        write_table(
            path, ["source", "target", *columns], [["a", "b", *rows[0].values()], ["b", "c", *rows[1].values()]]
        )
    return path


every_kind = pytest.mark.parametrize("kind", ["csv", "xlsx", "graphml"])


@every_kind
@pytest.mark.parametrize(
    "name",
    [
        *("travel_time", "Fare (€)", "edgeWeight", "Length [km]", "traveltime", "Minutes"),
        *("cost_per_trip", "End-to-end delay", "distancekm"),
    ],
)
def test_a_name_with_a_cost_word_holds_the_costs(tmp_path, kind, name):
    others = {"lanes": [7, 8], "start_time": [9, 9], "speed_km_h": [50, 30], "price": ["", ""]}
    assert ck.read_edges(network(tmp_path, kind, **others, **{name: [2, 0.5]})).weights.tolist() == [2, 0.5]


@every_kind
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"duration": [1, 2], "fare": [3, 4]}, r"\['(duration|fare)', '(duration|fare)'\]. Set weight"),
        ({"length_m": [1, 2], "free_flow_h": [3, 4]}, "Set weight"),
        ({"travel time": ["5 min", "1 h"]}, "'5 min'"),
        ({"duration": ["0:05:00", "1:00:00"]}, "'0:05:00'"),
        ({"cost per km": [1, 2]}, "Set weight to 'cost per km'"),
        ({"is_toll": [1, 0]}, "Set weight to 'is_toll'"),
        ({"toll": ["yes", "no"]}, "'toll' holds no numbers"),
    ],
)
def test_costs_that_are_in_doubt_or_no_numbers_are_refused(tmp_path, kind, columns, message):
    path = network(tmp_path, kind, **columns)
    with pytest.raises(ck.InputError, match=message):
        ck.read_edges(path)
    assert ck.read_edges(path, weight=False).weights.tolist() == [1, 1]


@every_kind
def test_unit_costs_come_with_a_warning_that_names_the_unused_numbers(tmp_path, kind):
    path = network(tmp_path, kind, Id=[1, 2], effort=["3 pts", "4 pts"], street=["High", "Low"])
    with pytest.warns(UserWarning, match=r"costs 1.*\['effort'\]") as caught:
        assert ck.read_edges(path).weights.tolist() == [1, 1]
    assert caught[0].filename == __file__


@every_kind
def test_names_that_differ_only_in_case_keep_their_own_costs(tmp_path, kind):
    path = network(tmp_path, kind, weight=[1, 2], Weight=[3, 4])
    assert [ck.read_edges(path, weight=each).weights.tolist() for each in (True, "Weight")] == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("heading", "word", "directed"),
    [
        ("Type", "Undirected", False),
        ("Type", "Directed", True),
        ("flow", "Two-way", False),
        ("Type", "Bi-directional", False),
        ("Direction", "both", False),
        ("direction", "<->", False),
        ("mode", "both", True),
        ("directed", "FALSE", False),
        ("is_directed", "1", True),
        ("oneway", "no", False),
        ("oneway", "0.0", False),
        ("oneway", "FALSCH", False),
        ("Two way", "x", False),
        ("Bidirectional?", "yes", False),
    ],
)
def test_a_column_says_whether_edges_are_directed(tmp_path, heading, word, directed):
    path = network(tmp_path, "csv", **{heading: [word, word]})
    assert ck.read_edges(path, "a", "c").problem.directed == directed
    assert ck.read_edges(path, "a", "c", directed=not directed).problem.directed != directed


def test_two_way_edges_among_one_way_ones_must_be_listed_both_ways(tmp_path):
    text = "source,target,oneway\na,b,True\nb,c,False\n"
    with pytest.raises(ck.InputError, match="row 3, column 'oneway': This edge is undirected"):
        ck.read_edges(saved(tmp_path, "a.csv", text), "a", "c")
    assert ck.read_edges(saved(tmp_path, "a.csv", text + "c,b,False\n"), "a", "c").problem.directed


@pytest.mark.parametrize(
    ("name", "text", "lone"),
    [
        ("a.col", "p edge 4 2\ne 1 3\ne 3 4\n", "2"),
        ("a.graphml", GRAPHML.replace("</graph>", '<node id="far"/></graph>'), "'far'"),
    ],
)
def test_a_lone_node_cannot_be_spanned(tmp_path, name, text, lone):
    with pytest.raises(ck.InfeasibleError, match=f"no edge touches the node {lone}"):
        ck.read_edges(saved(tmp_path, name, text))


def test_a_group_of_nodes_and_a_count_from_zero_leave_no_lone_node(tmp_path):
    grouped = GRAPHML.replace('<node id="b"/>', '<node id="group"><graph><node id="b"/></graph></node>')
    assert ck.read_edges(saved(tmp_path, "a.graphml", grouped)).problem.max_size == 2
    assert ck.read_edges(saved(tmp_path, "a.col", "p edge 3 2\ne 0 1\ne 1 2\n")).problem.max_size == 2


@pytest.mark.parametrize("attribute", ["name", "Label"])
def test_graphml_nodes_go_by_id_or_else_by_name(tmp_path, attribute):
    graph = nx.cycle_graph(6)
    nx.set_node_attributes(graph, dict(enumerate(["Mill", "Ford", "Dock", "2", "Inn", "Inn"])), attribute)
    nx.write_graphml(graph, path := tmp_path / "a.graphml")
    routes = ck.read_edges(path, "mill", 2, no_through=["Ford"]).problem
    assert (routes.source, routes.target, list(routes.no_through)) == ("0", "2", ["1"])
    for name, message in (("Inn", "could be any of"), ("Duck", "Did you mean 'Dock'")):
        with pytest.raises(ck.InputError, match=message):
            ck.read_edges(path, "Mill", name)


def test_graphml_keeps_its_order_and_uses_defaults(tmp_path):
    path = saved(tmp_path, "a.graphml", GRAPHML)
    graph = ck.read_edges(path, "zoë", "c")
    assert content(graph) == ([("c", "b"), ("Zoë", "b"), ("c", "b", 1)], [2.5, 7, 1])
    assert not graph.problem.directed
    assert ck.read_edges(path, weight="km").weights.tolist() == [1, 2, 3]
    with pytest.raises(ck.InputError, match="Did you mean 'km'"):
        ck.read_edges(path, weight="kms")


def test_graphml_from_yed_gives_the_names_and_costs_that_its_picture_shows(tmp_path):
    node = '<node id="{}"><data key="n"><y:ShapeNode><y:NodeLabel>{}</y:NodeLabel></y:ShapeNode></data></node>'
    text = f"""<graphml xmlns:y="urn:y"><key id="n" for="node"/><key id="e" for="edge"/><graph>
        {node.format("n0", "Mill")}{node.format("n1", "Ford")}
        <edge source="n0" target="n1"><data key="e"><y:Line><y:EdgeLabel>4</y:EdgeLabel></y:Line></data></edge>
        </graph></graphml>"""
    assert content(ck.read_edges(saved(tmp_path, "a.graphml", text), "ford", "mill", weight="label")) == (
        [("n0", "n1")],
        [4],
    )


def test_dimacs_has_arcs_or_undirected_edges(tmp_path):
    assert content(ck.read_edges(saved(tmp_path, "a.gr", DIMACS), "1", 3)) == ([(2, 3), (1, 2), (1, 2, 1)], [7, 5, 4])
    assert not ck.read_edges(saved(tmp_path, "a.col", "p edge 2 1\ne 1 2\n"), 2, 1).problem.directed


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "source,target\n", "lists no edges"),
        ("a.csv", "1,2,5\n2,3,7\n", "no column 'source'"),
        ("a.csv", "source,target,key\n1,3,x\n1,3,x\n", "row 3, column 'key': Row 2 has the same"),
        ("a.csv", "source,target\n3,1\n", "a.csv: There is no route"),
        ("a.gr", DIMACS[:-8], "has 3 edges, but lists 2"),
        ("a.gr", DIMACS.replace("2 3 7", "2 4 7"), "line 3: there is no node 4"),
        ("a.gr", DIMACS.replace("2 3 7", "2 3"), "line 3: expected a DIMACS line"),
        ("a.col", "p edge 3 2\ne 1 2\ne 2 3 7\n", "line 3: only some edges have a cost"),
        ("a.gr", "p sp 3 99000000000\n", "more than the limit"),
        ("a.graphml", GRAPHML[:-20], "not well-formed"),
        ("a.graphml", "<html/>", "not GraphML"),
        ("a.graphml", GRAPHML.replace("</graph>", "</graph><graph/>"), "several graphs"),
        ("a.graphml", GRAPHML.replace("</graph>", "<hyperedge/></graph>"), "hyperedge"),
        ("a.graphml", GRAPHML.replace('source="Zoë"', ""), "needs a source"),
        ("a.graphml", GRAPHML.replace("<default>7</default>", ""), "the edge .* has no [Ww]eight"),
        ("a.graphml", GRAPHML.replace('source="Zoë"', 'directed="true" source="Zoë"'), "are mixed"),
        ("a.graphml", '<!DOCTYPE graphml [<!ENTITY a "b">]><graphml/>', "no entity declarations"),
    ],
)
def test_a_faulty_graph_gets_its_cause(tmp_path, name, text, message):
    with pytest.raises(ck.InputError, match=message):
        ck.read_edges(saved(tmp_path, name, text), 1, 3)


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools"])
def test_rome_has_its_known_route(data, backend):
    rome = ck.read_edges(data / "roads" / "rome99.gr", 1, 3353)
    assert (rome.problem.dim, sum(len(each) == 3 for each in rome.problem.labels)) == (8870, 11)
    assert ck.make_oracle(rome.problem, backend=backend).argmin(rome.weights).cost == 30305


@pytest.mark.parametrize("name", ["Cogentco", "Geant2012"])
def test_real_topologies_agree_with_networkx(data, name):
    path = data / "topologies" / f"{name}.graphml"
    with pytest.warns(UserWarning, match="LinkSpeedRaw") if name == "Geant2012" else nullcontext():
        theirs, ours, trees = nx.read_graphml(path), ck.read_edges(path, 0, 30), ck.read_edges(path)
    assert Counter(frozenset(each[:2]) for each in ours.problem.labels) == Counter(map(frozenset, theirs.edges()))
    assert ck.make_oracle(ours.problem).argmin(ours.weights).cost == nx.shortest_path_length(theirs, "0", "30")
    assert ck.make_oracle(trees.problem).argmin(trees.weights).cost == len(theirs) - 1

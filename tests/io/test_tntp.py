import re

import pytest

import cpmkit as ck

NETWORK = """<NUMBER OF NODES> 4
<FIRST THRU NODE> 3
<NUMBER OF LINKS> 5
<END OF METADATA>

~ tail head capacity length time ;
\t1\t2\t900\t10\t1\t;
\t2\t4\t900\t20\t1\t;
\t1\t3\t900\t30\t2.5\t;
\t3\t4\t900\t40\t3;
\t3\t4\t900\t50\t0 ~ a new tunnel
"""


def saved(folder, text=NETWORK, encoding="utf-8", name="net.tntp"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_links_keep_their_order_and_zones_are_not_passed_through(tmp_path, encoding, end):
    roads = ck.read_tntp(saved(tmp_path, NETWORK.replace("\n", end), encoding), " 1", 4)
    assert list(roads.problem.labels) == [(1, 2), (2, 4), (1, 3), (3, 4), (3, 4, 1)]
    assert (roads.weights.tolist(), roads.maximise) == ([1, 1, 2.5, 3, 0], False)
    assert ck.make_oracle(roads.problem).argmin(roads.weights).action.tolist() == [2, 4]
    assert not roads.weights.flags.writeable


def test_weights_may_be_lengths_or_the_costs_of_a_flow_file(tmp_path):
    assert ck.read_tntp(saved(tmp_path), 1, 4, weight="length").weights.tolist() == [10, 20, 30, 40, 50]
    flows = "From To Volume Cost\n3 4 0 4\n3 4 0 5\n1 3 0 3\n2 4 0 2\n1 2 0 1\n"
    assert ck.read_tntp(saved(tmp_path), 1, 4, flow=saved(tmp_path, flows, name="f")).weights.tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
    with pytest.raises(ck.InputError, match=r"no cost for the link \(1, 2\)"):
        ck.read_tntp(saved(tmp_path), 1, 4, flow=saved(tmp_path, flows[:-8], name="f"))


@pytest.mark.parametrize(
    "header",
    [
        "~ init_node term_node free_flow_time toll length ;",
        "~\tTail node\tHead node\tfftt(min)\tToll (cents)\tLength (miles)\t;",
        "~ From To Free Flow Time Toll Length\n~ converted from feet to miles",
    ],
)
def test_the_header_says_where_the_fields_are(tmp_path, header):
    path = saved(tmp_path, f"<NUMBER OF LINKS> 1\n{header}\n1 2 30 40 50 ;\n")
    found = [ck.read_tntp(path, 1, 2, weight=each).weights.item() for each in ("free_flow_time", "toll", "length")]
    assert found == [30, 40, 50]


def test_a_field_that_the_header_lacks_is_not_taken_from_its_usual_place(tmp_path):
    text = "<NUMBER OF LINKS> 1\n~ tail head capacity length time b power speed lanes\n1 2 3 4 5 6 7 8 9\n"
    with pytest.raises(ck.InputError, match=r"has no toll\. Its header lists"):
        ck.read_tntp(saved(tmp_path, text), 1, 2, weight="toll")


@pytest.mark.parametrize(
    "flows", ["~ tail head cost volume\n1 2 7 99\n", "From To Volume Capacity Cost\n1 2 99 7\n", "1 2 : 99 7 ;\n"]
)
def test_a_flow_file_is_read_by_its_header_and_unknown_counts_are_no_error(tmp_path, flows):
    unknown = "<NUMBER OF LINKS> -1\n<FIRST THRU NODE> -1\n"
    network, flow = saved(tmp_path, unknown + "1 2 3 4 5\n"), saved(tmp_path, unknown + flows, name="f")
    assert ck.read_tntp(network, 1, 2, flow=flow).weights.tolist() == [7]


def test_a_link_of_infinite_time_is_closed_whatever_the_weights(tmp_path):
    path = saved(tmp_path, NETWORK.replace("20\t1", "20\tInf"))
    flow = saved(tmp_path, "1 2 0 1\n2 4 0 2\n1 3 0 3\n3 4 0 4\n3 4 0 5\n", name="f")
    for options, weights in [
        ({}, [1, 2.5, 3, 0]),
        ({"weight": "length"}, [10, 30, 40, 50]),
        ({"flow": flow}, [1, 3, 4, 5]),
    ]:
        roads = ck.read_tntp(path, 1, 4, **options)
        assert (list(roads.problem.labels), roads.weights.tolist()) == ([(1, 2), (1, 3), (3, 4), (3, 4, 1)], weights)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NETWORK[: NETWORK.rindex("\t3\t4")], "has 5 links, but lists 4"),
        (NETWORK.replace("2.5", "2,5"), "line 9: free_flow_time must be a number"),
        (NETWORK.replace("2.5", "nan"), "line 9: free_flow_time must be a number"),
        (NETWORK.replace("\t30\t2.5", ""), "line 9: a link needs 5 fields"),
        (NETWORK.replace("2.5", "-inf"), "line 9: free_flow_time must be a number"),
        (NETWORK.replace("time ;", "time b ;").replace("\t30\t2.5", "\t\t2.5\t0.15"), "line 9: a field is empty"),
        (NETWORK.replace("LINKS> 5", "LINKS> 99000000000"), "more than the limit"),
        (NETWORK.replace("\t4\t", "\t5\t"), "There is no node 4"),
        ("source,target\n1,4\n", "not a TNTP network"),
    ],
)
def test_a_faulty_network_gets_its_cause(tmp_path, text, message):
    with pytest.raises(ck.InputError, match=message):
        ck.read_tntp(saved(tmp_path, text), 1, 4)


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools"])
@pytest.mark.parametrize(
    ("city", "source", "target", "best", "second"),
    [
        ("SiouxFalls", 1, 20, 22, 24),
        ("SiouxFalls", 13, 2, 17, 22),
        ("Anaheim", 1, 38, 12.943780, 13.474759),
        ("Anaheim", 22, 13, 21.364470, 21.812600),
        ("ChicagoSketch", 1, 387, 54.72, 54.80),
        ("ChicagoSketch", 100, 300, 38.21, 38.43),
    ],
)
def test_real_networks_have_their_known_routes(data, backend, city, source, target, best, second):
    roads = ck.read_tntp(data / "roads" / f"{city}_net.tntp", source, target)
    oracle = ck.make_oracle(roads.problem, backend=backend)
    costs = oracle.argmin(roads.weights).cost, oracle.second_best(roads.weights).cost
    assert costs == pytest.approx((best, second), abs=1e-6)


@pytest.mark.parametrize(("city", "total"), [("SiouxFalls", 7480225.344921), ("Anaheim", 1419913.851059)])
def test_all_trips_on_their_cheapest_routes_sum_to_the_published_total(data, city, total):
    folder = data / "roads"
    roads = ck.read_tntp(folder / f"{city}_net.tntp", 1, 2, flow=folder / f"{city}_flow.tntp")
    links, found = list(roads.problem.labels), 0.0
    for block in (folder / f"{city}_trips.tntp").read_text().split("Origin")[1:]:
        origin = int(block.split()[0])
        for destination, trips in re.findall(r"(\d+) :\s*([\d.]+)", block):
            if float(trips):
                problem = ck.Paths(links, origin, int(destination), no_through=roads.problem.no_through)
                found += float(trips) * ck.make_oracle(problem, backend="native").argmin(roads.weights).cost
    assert found == pytest.approx(total, abs=1e-5)


def test_a_comment_with_words_for_ends_is_no_header(tmp_path):
    (tmp_path / "a.tntp").write_text("<NUMBER OF LINKS> 1\n~ start to end times of 2019\n1 2 9 1 4 ;\n")
    assert ck.read_tntp(tmp_path / "a.tntp", 1, 2).weights.tolist() == [4]

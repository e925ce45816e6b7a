"""`Problem.replace`, and the changes that a replaced problem is stored as."""

import pickle
from itertools import permutations

import networkx as nx
import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.saving.packing import pack, unpack

CHANGES = [
    ("top-k", {"k": 2}),
    ("top-k", {"n": list("abcd")}),
    ("matching-quotas", {"demand": {1: 2}, "capacity": 2}),
    ("matching-allowed", {"partial": True}),
    ("matching-allowed", {"allowed": None}),
    ("paths-cyclic", {"source": 2, "target": 1}),
    ("paths-cyclic", {"directed": False}),
    ("paths-no-through", {"no_through": ["hub"], "target": "b"}),
    ("trees", {"edges": [(0, 1), (1, 2), (0, 2)]}),
    ("ranking", {"slots": 3}),
    ("knapsack", {"capacity": 5}),
    ("knapsack", {"sizes": np.arange(7)}),
    ("program-cover", {"upper": 1}),
    ("program-cover", {"matrix": np.eye(3, 5)}),
    ("explicit", {"actions": [[4], [0, 3]]}),
]


def listed(problem):
    return sorted(sorted(each.tolist()) for each in all_actions(problem))


@pytest.mark.parametrize(("name", "keywords"), CHANGES, ids=str)
def test_the_result_is_the_constructors_and_can_be_stored(name, keywords):
    base = SMALL_PROBLEMS[name]
    before, arguments = pack(base.to_state()), base.to_state()
    if name == "program-cover":
        arguments = {"matrix": base.matrix, "lower": 1, "upper": None}
    fresh, replaced = type(base)(**(arguments | keywords)), base.replace(**keywords)
    changes = unpack(pack(replaced.changes_from(base)), "a test")
    assert changes.keys() == keywords.keys()
    for each in (replaced, base.replace(**changes), pickle.loads(pickle.dumps(replaced))):
        assert pack(each.to_state()) == pack(fresh.to_state())
        for bound in ("max_size", "min_size", "log_count", "nested", "max_gap", "lipschitz", "log_count_is_exact"):
            assert getattr(each, bound) == getattr(fresh, bound)
    assert pack(base.to_state()) == before
    if "directed" not in keywords:
        assert (replaced.labels is base.labels) == (replaced.labels == base.labels)


@given(
    edges=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=2, max_size=13),
    directed=st.booleans(),
    forward=st.booleans(),
    closed=st.sets(st.integers(0, 6), max_size=2),
)
def test_every_trip_is_as_if_built_anew(edges, directed, forward, closed):
    edges = [(0, 1), *(tuple(sorted(each)) if forward else each for each in edges)]
    nodes = {node for edge in edges for node in edge}
    options = {"directed": directed, "no_through": sorted(closed & nodes)}
    trip = ck.Paths(edges, 0, 1, **options)
    for source, target in permutations(nodes, 2):
        try:
            fresh = ck.Paths(edges, source, target, **options)
        except ck.InfeasibleError:
            with pytest.raises(ck.InfeasibleError, match="no route"):
                trip.replace(source=source, target=target)
            continue
        trip = trip.replace(source=source, target=target)
        for name in ("hard_when_negative", "log_count_is_exact", *vars(fresh).keys() - {"labels", "node_labels"}):
            assert np.array_equal(getattr(trip, name), getattr(fresh, name)), name


def test_trips_across_a_city_make_no_pass_over_its_edges(monkeypatch):
    city = ck.Paths.from_networkx(nx.grid_2d_graph(12, 12), (0, 0), (0, 1))
    oracle = ck.make_oracle(city, outcomes=ck.Losses())
    monkeypatch.delattr(ck.Paths, "_survey")
    for row in range(12):
        trip = city.replace(source=(row, 0), target=(11 - row, 11))
        under = oracle.under(trip)
        assert under.wants_nonnegative
        assert len(trip.nodes(under.minimiser(np.ones(city.dim)))) == 12 + abs(11 - 2 * row)
        assert trip.changes_from(city).keys() <= {"source", "target"}


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("paths-acyclic", {"sorce": 1}, "takes no 'sorce'. Did you mean 'source'.*edges, source, target"),
        ("paths-acyclic", {"source": 9}, "no node 9"),
        ("paths-acyclic", {"source": 4}, "both 4"),
        ("paths-acyclic", {"source": 3, "target": 1}, "no route from 3 to 1"),
        ("top-k", {"k": 7}, "cannot choose 7 of 6"),
        ("matching-square", {"demand": 2}, "need 8 partners"),
        ("knapsack", {"capacity": np.nan}, "finite"),
    ],
)
def test_a_bad_change_is_refused(name, keywords, message):
    with pytest.raises(ck.InputError, match=message):
        SMALL_PROBLEMS[name].replace(**keywords)


class Short(ck.Paths):
    def __init__(self, *arguments, most, **keywords):
        self.most = most
        super().__init__(*arguments, **keywords)

    def formulation(self):
        model = super().formulation()
        model.add(range(self.dim), upper=self.most)
        return model


def test_a_subclass_keeps_its_own_arguments_and_its_rule():
    base = Short([(0, 1), (1, 2), (2, 3), (3, 0)], 0, 2, most=2, directed=False)
    assert [base.replace(target=1).contains(each) for each in ([0], [1, 2, 3])] == [True, False]
    longer = base.replace(target=1, most=3)
    assert longer.contains([1, 2, 3])
    assert longer.changes_from(base) == {"target": 1, "most": 3}


class Picks(ck.Problem):
    def __init__(self, graph, most):
        self._graph, self.most = graph, most
        super().__init__(list(graph))

    def to_state(self):
        return {"links": list(self._graph.edges), "most": self.most}

    @classmethod
    def from_state(cls, state):
        return cls(nx.Graph(state["links"]), state["most"])


def test_a_problem_with_a_state_of_its_own_is_replaced_through_it():
    base = Picks(nx.path_graph(3), 1)
    assert base.replace(most=2).changes_from(base) == {"most": 2}
    assert base.replace(graph=nx.path_graph(4), most=1).dim == 4


class Ruled(ck.Problem):
    def __init__(self, labels, rule):
        self.rule = rule
        super().__init__(labels)


class Open(ck.Problem):
    def __init__(self, labels, **options):
        super().__init__(labels)


def test_what_cannot_be_told_or_stored_is_refused():
    base = Ruled(3, len)
    assert base.replace(labels=4).changes_from(base) == {"labels": 4}
    with pytest.raises(ck.InputError, match="Ruled's rule cannot be stored"):
        base.replace(rule=sum).changes_from(base)
    with pytest.raises(ck.InputError, match="another class"):
        ck.TopK(3, 1).changes_from(base)
    with pytest.raises(ck.InputError, match=r"\*\*options"):
        Open(3, most=2).replace(labels=4)


def test_excluding_a_nodes_edges_closes_it():
    roads = SMALL_PROBLEMS["paths-undirected"]
    closed = set(roads.index(roads.edges_at("hub")).tolist())
    assert [each for each in listed(roads) if closed.isdisjoint(each)] == listed(roads.replace(no_through=["hub"]))
    with pytest.raises(ck.InputError, match="no node 'hubb'"):
        roads.edges_at("hubb")

"""Ranking, Knapsack, BinaryProgram, Explicit and SpanningTrees."""

import math
import pickle

import networkx as nx
import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, subsets
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csr_matrix

import cpmkit as ck
from cpmkit.core.milp.questions import satisfies

KINDS = (ck.Ranking, ck.Knapsack, ck.BinaryProgram, ck.Explicit, ck.SpanningTrees)
every_problem = pytest.mark.parametrize("name", [name for name, each in SMALL_PROBLEMS.items() if type(each) in KINDS])


def check_description(problem):
    actions = {tuple(each.tolist()) for each in all_actions(problem)}
    assert {each for each in subsets(problem.dim) if problem.contains(each[::-1])} == actions
    if actions:
        assert problem.min_size <= min(map(len, actions))
        assert problem.max_size >= max(map(len, actions))
        assert problem.log_count >= math.log(len(actions)) - 1e-9
        assert problem.nested or not any(set(one) < set(other) for one in actions for other in actions)
    return actions


@every_problem
def test_contains_and_the_size_bounds_agree_with_enumeration(name):
    problem = SMALL_PROBLEMS[name]
    actions = check_description(problem)
    assert problem.max_size == max(map(len, actions))
    if getattr(problem, "log_count_is_exact", False):
        assert problem.log_count == pytest.approx(math.log(len(actions)))


@given(st.integers(0, 2**16))
def test_a_binary_programs_bounds_hold_for_any_rows(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(0, 4, (3, 6)) * (rng.random((3, 6)) < rng.choice([0.4, 1])) * rng.choice([-1, 1], (3, 1))
    matrix[0] += rng.integers(2)
    totals = matrix @ (rng.random(6) < 0.5)
    lower, upper = totals - rng.choice([0, 1, np.inf], 3), totals + rng.choice([0, 1, np.inf], 3)
    assert check_description(ck.BinaryProgram(matrix / 10, lower / 10, upper / 10))


def test_a_binary_program_sees_that_an_assignment_has_a_fixed_size():
    rows = ck.Ranking(5, 3).formulation()
    program = ck.BinaryProgram(rows.matrix, rows.lower, rows.upper)
    assert (program.min_size, program.max_size, program.nested) == (3, 3, False)


@pytest.mark.parametrize("name", ["ranking", "knapsack-fractional", "program-mixed", "explicit", "trees-multigraph"])
def test_the_formulation_allows_exactly_the_actions(name):
    problem = SMALL_PROBLEMS[name]
    candidates = [each for each in subsets(problem.dim) if problem.min_size <= len(each) <= problem.max_size]
    allowed = {each for each in candidates if satisfies(problem.formulation(), np.array(each, dtype=int))}
    assert allowed == {tuple(each.tolist()) for each in all_actions(problem)}


@every_problem
def test_a_saved_or_pickled_problem_is_the_same(name, tmp_path):
    problem = SMALL_PROBLEMS[name]
    ck.save(ck.CombUCB(ck.make_oracle(problem, outcomes=ck.Losses())), tmp_path / "saved")
    for copy in (ck.load(tmp_path / "saved").oracle.problem, pickle.loads(pickle.dumps(problem))):
        assert list(copy.labels) == list(problem.labels)
        assert check_description(copy) == {tuple(each.tolist()) for each in all_actions(problem)}


def test_rounding_error_is_forgiven_but_a_whole_unit_is_not():
    assert ck.Knapsack([0.1, 0.2], 0.3).contains([0, 1])
    assert ck.BinaryProgram([[0.1, 0.2]], 0.3, 0.3).contains([0, 1])
    assert not ck.Knapsack([0.1, 0.2 + 1e-10], 0.3).contains([0, 1])
    assert not ck.Knapsack([1e14, 1], 1e14).contains([0, 1])
    assert not ck.BinaryProgram([[1e14, 1]], None, 1e14).contains([0, 1])


def test_changing_the_input_afterwards_changes_nothing():
    sizes, matrix, action = np.array([1.0, 1.0]), csr_matrix([[1.0, 1.0]]), np.array([0, 1])
    problems = [ck.Knapsack(sizes, 2), ck.BinaryProgram(matrix, 0, 2), ck.Explicit([action], 2)]
    sizes[0], matrix.data[0], action[0] = 9, 9, 1
    assert all(each.contains([0, 1]) for each in problems)


def test_a_binary_program_takes_none_for_no_bound_and_no_rows_at_all():
    assert len(all_actions(ck.BinaryProgram([[1, 1, 0], [0, 1, 1]], [1, None], [None, 1]))) == 4
    assert ck.make_oracle(ck.BinaryProgram(np.empty((0, 3)), [], [])).argmin([-1, 1, -1]).action.tolist() == [0, 2]


def test_a_ranking_speaks_of_items_and_slots():
    page = ck.Ranking(["a", "b", "c"], 2)
    assert list(page.labels)[:3] == [("a", 0), ("a", 1), ("b", 0)]
    assert page.pairs(item="b") == [("b", 0), ("b", 1)]
    assert page.pairs(slot=0) == [("a", 0), ("b", 0), ("c", 0)]
    assert page.order(ck.make_oracle(page).argmin([5, 1, 4, 4, 1, 5]).action) == ["c", "a"]


def test_an_action_listed_twice_counts_once():
    assert [each.tolist() for each in ck.Explicit([[1, 0], (2,), {0, 1}], 3).actions] == [[0, 1], [2]]


@pytest.mark.parametrize("nodes", [9, 510])
def test_trees_are_counted_as_cayley_did(nodes):
    graph = nx.complete_graph(9)
    nx.add_path(graph, range(8, nodes))
    problem = ck.SpanningTrees.from_networkx(graph)
    assert problem.log_count_is_exact == (problem.log_count == pytest.approx(7 * math.log(9))) == (nodes == 9)
    assert problem.log_count > 7 * math.log(9) - 1e-9


def test_trees_from_a_multigraph_keep_its_keys():
    problem = ck.SpanningTrees.from_networkx(nx.MultiGraph([("a", "b"), ("a", "b"), ("b", "c")]))
    assert list(problem.labels) == [("a", "b", 0), ("a", "b", 1), ("b", "c", 0)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ck.Ranking(2, 3), "2 items cannot fill 3 slots"),
        (lambda: ck.Ranking(["a", "a"], 1), "'a' more than once"),
        (lambda: ck.Ranking(10**5, 10**5), "limit"),
        (lambda: ck.Ranking(2, 2).order([0, 1]), "no ranking"),
        (lambda: ck.Knapsack([], 1), "sizes is empty"),
        (lambda: ck.Knapsack(3, 1), "shape"),
        (lambda: ck.Knapsack([1, -2], 1, labels=["a", "b"]), "'b' has size -2"),
        (lambda: ck.Knapsack([1, np.nan], 1), r"sizes\[1\] is nan"),
        (lambda: ck.Knapsack([1], -1), "capacity must be at least 0"),
        (lambda: ck.Knapsack([1], "1"), "capacity"),
        (lambda: ck.Knapsack([1, 2], 1, labels=["a"]), "2 sizes but 1 labels"),
        (lambda: ck.Knapsack(range(10**12), 1), "limit"),
        (lambda: ck.BinaryProgram([1, 2], 0, 1), r"write \[\[1, 2, 3\]\]"),
        (lambda: ck.BinaryProgram([[1, 2], [1]], 0, 1), "rows of one length"),
        (lambda: ck.BinaryProgram([[1, np.inf]], 0, 1), "finite"),
        (lambda: ck.BinaryProgram([[1, 2]], [0, 0], 1), "one number, or 1 numbers"),
        (lambda: ck.BinaryProgram([[1, 2]], np.nan, 1), "NaN"),
        (lambda: ck.BinaryProgram([[1, 2]], 2, 1), "Row 0 has lower bound 2 above"),
        (lambda: ck.BinaryProgram([[1, 2]], 0, 1, labels=["a"]), "2 columns but there are 1 labels"),
        (lambda: ck.BinaryProgram(coo_array((1, 10**11)), 0, 1), "limit"),
        (lambda: ck.BinaryProgram(coo_array((10**11, 1)), 0, 1), "limit"),
        (lambda: ck.Explicit([], 3), "actions is empty"),
        (lambda: ck.Explicit([0, 1], 3), r"actions\[0\] must be a list"),
        (lambda: ck.Explicit([[0], [3]], 3), r"actions\[1\] holds index 3"),
        (lambda: ck.Explicit([[0, 1, 1]], 3), "not a 0/1 vector"),
        (lambda: ck.SpanningTrees([("a", "b"), ("c", "d")]), "from 'a' to 'c'"),
        (lambda: ck.SpanningTrees([("a", "a")]), "only node"),
        (lambda: ck.SpanningTrees.from_networkx(nx.Graph({"a": ["b"], "c": []})), "from 'a' to 'c'"),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(ck.InputError, match=message):
        build()

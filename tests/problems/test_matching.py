import math
import tracemalloc

import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, subsets
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cpmkit as ck

MATCHINGS = {name: each for name, each in SMALL_PROBLEMS.items() if isinstance(each, ck.Matching)}


def test_elements_go_row_by_row_whatever_the_order_of_allowed():
    problem = ck.Matching(["b", "a"], ["y", "x"], allowed=[("a", "y"), ["b", "x"], ("b", "y"), ("a", "y")])
    assert problem.labels == [("b", "y"), ("b", "x"), ("a", "y")]
    assert (problem.rows.tolist(), problem.columns.tolist(), problem.complete) == ([0, 0, 1], [0, 1, 0], False)
    assert problem.index([("a", "y"), ("b", "y")]).tolist() == [2, 0]
    assert ("a", "x") not in problem.labels


def test_pairs_lists_one_members_elements():
    problem = ck.Matching(["ana", "bo"], 2)
    assert problem.pairs(left="bo") == [("bo", 0), ("bo", 1)]
    assert problem.pairs(right=0) == [("ana", 0), ("bo", 0)]
    assert problem.pairs(left="bo", right=0) == [("bo", 0)]
    with pytest.raises(ck.InputError, match="Did you mean 'ana'"):
        problem.pairs(left="Ana")


def test_quotas_may_be_a_number_a_list_or_a_dict():
    problem = ck.Matching(["a", "b"], ["x", "y", "z"], demand={"b": 2}, capacity=np.array([2.0, 0, 1]))
    assert (problem.demands.tolist(), problem.capacities.tolist()) == ([1, 2], [2, 0, 1])
    assert ck.Matching(3, 1, capacity=10**30).max_size == 3


def test_a_million_pairs_take_no_memory_until_they_are_read():
    tracemalloc.start()
    problem = ck.Matching(1000, 1000)
    label, index = problem.labels[-2], problem.index([(7, 8)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (label, index.tolist()) == ((999, 998), [7008])
    assert peak < 2_000_000


@settings(max_examples=80)
@given(st.data())
def test_describes_its_actions_truly(data):
    left, right = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))
    pairs = st.lists(st.tuples(st.integers(0, left - 1), st.integers(0, right - 1)), min_size=1)
    options = {
        "allowed": data.draw(st.none() | pairs),
        "partial": data.draw(st.booleans()),
        "demand": data.draw(st.just(1) | st.lists(st.integers(0, 2), min_size=left, max_size=left)),
        "capacity": data.draw(st.just(1) | st.lists(st.integers(0, 3), min_size=right, max_size=right)),
    }
    try:
        problem = ck.Matching(left, right, **options)
    except ck.InputError:
        assume(False)
    actions = {tuple(each.tolist()) for each in all_actions(problem)}
    assume(actions)
    assert {each for each in subsets(problem.dim) if problem.contains(each)} == actions
    assert problem.min_size == min(map(len, actions))
    assert problem.max_size >= max(map(len, actions))
    assert problem.log_count >= math.log(len(actions)) - 1e-9
    if problem.log_count_is_exact:
        assert problem.log_count == pytest.approx(math.log(len(actions)), abs=1e-9)


@pytest.mark.parametrize("problem", [ck.Matching(2, 2), ck.Matching(2, 3), ck.Matching(2, 2, partial=True)], ids=repr)
def test_max_gap_is_the_largest_over_all_zero_one_outcomes(problem):
    actions = [set(each.tolist()) for each in all_actions(problem)]
    ranked = (sorted(len(action & set(ones)) for action in actions) for ones in subsets(problem.dim))
    assert problem.max_gap == max(each[-1] - each[-2] for each in ranked)


@pytest.mark.parametrize("name", MATCHINGS)
def test_state_rebuilds_it(name):
    problem = MATCHINGS[name]
    again = ck.Matching.from_state(problem.to_state())
    assert again.labels == problem.labels
    assert [each.tolist() for each in all_actions(again)] == [each.tolist() for each in all_actions(problem)]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"left": 10**6, "right": 10**6}, ck.InputError, "1,000,000,000,000 elements"),
        ({"left": 4}, ck.InfeasibleError, "need 4 partners in all.*only 3.*partial=True"),
        ({"allowed": [("a", 0)]}, ck.InfeasibleError, "'b' has a demand of 1, but 0 possible"),
        ({"allowed": []}, ck.InputError, "allowed is empty"),
        ({"allowed": [("a", 0), "b1"]}, ck.InputError, r"allowed\[1\] is 'b1'"),
        ({"allowed": [("a", 3)]}, ck.InputError, "no right member 3"),
        ({"demand": [1, 1, 1]}, ck.InputError, "must list 2 numbers"),
        ({"demand": {"c": 1}}, ck.InputError, "no left member 'c'"),
        ({"demand": 0}, ck.InputError, "No pair can be chosen"),
        ({"capacity": [1, -1, 1]}, ck.InputError, r"capacity\[1\] must be a whole number"),
        ({"capacity": 1.5}, ck.InputError, "capacity must be a whole number"),
        ({"partial": "false"}, ck.InputError, "True or False"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        ck.Matching(**{"left": ["a", "b"], "right": 3, **arguments})

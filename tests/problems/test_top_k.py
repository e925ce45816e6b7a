import math

import pytest

import cpmkit as ck


def test_counts_its_actions_exactly():
    problem = ck.TopK(30, 4)
    assert (problem.dim, problem.min_size, problem.max_size, problem.nested) == (30, 4, 4, False)
    assert problem.log_count == pytest.approx(math.log(math.comb(30, 4)))


@pytest.mark.parametrize("items", [5, ["a", ("b", 1), 3]])
def test_state_rebuilds_it(items):
    problem = ck.TopK(items, 2)
    again = ck.TopK.from_state(problem.to_state())
    assert (again.labels, again.k) == (problem.labels, 2)


@pytest.mark.parametrize(
    ("n", "k", "error", "message"),
    [
        (3, 4, ck.InfeasibleError, "cannot choose 4 of 3"),
        (3, 0, ck.InputError, "k must be a whole number"),
        (3, 1.5, ck.InputError, "k must be a whole number"),
        (["a", "a"], 1, ck.InputError, "more than once"),
        (10**12, 1, ck.InputError, "limit"),
    ],
)
def test_bad_arguments_are_refused(n, k, error, message):
    with pytest.raises(error, match=message):
        ck.TopK(n, k)

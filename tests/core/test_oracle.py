import numpy as np
import pytest

import cpmkit as ck

TRIANGLE = ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2)


@pytest.mark.parametrize(("outcomes", "ranked"), [(ck.Losses(10, 20), [15, 20.4]), (ck.Rewards(10, 20), [20.4, 15])])
def test_best_speaks_the_users_units_and_sense(outcomes, ranked):
    oracle = ck.make_oracle(TRIANGLE, outcomes=outcomes)
    best = oracle.best([10.2, 10.2, 15], k=5)
    assert [each.cost for each in best] == pytest.approx(ranked)
    assert [oracle.value(each.action, [10.2, 10.2, 15]) for each in best] == pytest.approx(ranked)
    assert oracle.argmin([10.2, 10.2, 15]).action.tolist() == [2]


@pytest.mark.parametrize(
    ("feedback", "probe", "expected"),
    [
        (ck.FullInformation(), None, [1, 10, 100, 1000]),
        (ck.SemiBandit(), None, [1000, 1, 100]),
        (ck.FullBandit(), None, [1101]),
        (ck.Aggregate(2), [0, 3], [1001]),
        (ck.Aggregate(2), None, []),
        (ck.LinearFeedback(lambda action: [[1, -1, 0, len(action)]]), None, [2991]),
        (ck.LinearFeedback(lambda action: np.empty((0, 4))), None, []),
    ],
)
def test_each_feedback_model_shows_what_it_says(feedback, probe, expected):
    oracle = ck.make_oracle(ck.TopK(4, 3), feedback=feedback)
    assert (oracle.feedback_matrix([3, 0, 2], probe) @ np.array([1, 10, 100, 1000])).tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.argmin([1, 2]), r"shape \(3,\), but has shape \(2,\)"),
        (lambda it: it.argmin([1, np.nan, 2]), r"weights\[1\] is nan"),
        (lambda it: it.argmin(["1", "2", "3"]), "real numbers"),
        (lambda it: it.argmin([1, 2, 3], exclude=[3]), "numbered 0 to 2"),
        (lambda it: it.argmin([1, 2, 3], exclude=[(0, 1)]), r"index\(labels\)"),
        (lambda it: it.argmin([1, 2, 3], include=[0], exclude=[0]), "no feasible action"),
        (lambda it: it.argmin_batch([1, 2, 3]), "shape"),
        (lambda it: it.k_best([1, 2, 3], 0), "at least 1"),
        (lambda it: it.k_best([1, 2, 3], 10**9), "limit"),
        (lambda it: it.best([1, 2, 3]), "whether more is better"),
        (lambda it: it.feedback_matrix([0, 1], [0, 2]), "2 different elements of the action"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(ck.InputError, match=message):
        call(ck.make_oracle(TRIANGLE, feedback=ck.Aggregate(2)))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ck.Rewards(1, 0), "low is above high"),
        (lambda: ck.Losses(0, np.inf), "finite"),
        (lambda: ck.Losses(out_of_range="clip"), "'raise' or 'accept'"),
        (lambda: ck.Aggregate(0), "at least 1"),
        (lambda: ck.make_oracle(TRIANGLE, outcomes=ck.Losses(0, [1, 2])), "2 elements, but the problem has 3"),
        (lambda: ck.make_oracle(TRIANGLE, outcomes=ck.Losses), r"Losses\(low, high\)"),
        (lambda: ck.make_oracle(TRIANGLE, feedback=ck.SemiBandit), r"SemiBandit\(\)"),
    ],
)
def test_a_bad_set_up_is_refused(build, message):
    with pytest.raises(ck.InputError, match=message):
        build()


def test_a_range_that_would_overflow_is_refused():
    with pytest.raises(ck.InputError, match='out_of_range="accept"'):
        ck.Losses(0, 1e200)

"""However a report is spelt, and whichever check it meets, the learner gets the same."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.core.report import Report

VALUES = st.one_of(
    st.floats(-1, 3).map(lambda each: round(each, 3)),
    st.integers(-1, 3),
    st.sampled_from([None, True, math.nan, math.inf]),
)


def learner_of(outcomes):
    return ck.Thompson(ck.make_oracle(ck.TopK(list("abc"), 3), outcomes=outcomes), seed=0)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(VALUES, min_size=3, max_size=3), st.sampled_from([2, [1, 2, 2]]))
def test_each_spelling_is_taken_exactly_if_its_values_are_in_range(values, high):
    learner = learner_of(ck.Rewards(0, high))
    decision, limits = learner.ask(), np.broadcast_to(high, 3)
    valid = all(value is None or 0 <= value <= limit for value, limit in zip(values, limits, strict=True))
    by_label = dict(reversed([*zip("abc", values, strict=True)]))
    spellings = [values, tuple(values), by_label, pd.Series(by_label, dtype=object)]
    for observation in spellings + [np.array(values, dtype=float)] * (None not in values):
        for check in (
            lambda told: learner.checker.report(decision, told),
            lambda told: next(iter(learner.checker.reports([(decision, told)]))),
        ):
            if not valid:
                with pytest.raises(ck.FeedbackError):
                    check(observation)
                continue
            report = check(observation)
            assert report.values.tolist() == [each for each in values if each is not None]
            assert report.seen.elements.tolist() == [place for place, each in enumerate(values) if each is not None]


def test_a_report_comes_back_from_its_stored_form_with_known_values_and_counts_in_place():
    learner = learner_of(ck.Rewards([0, 0.3, 0], [1, 0.3, 1]))
    decision = learner.ask()
    values, counts = learner.checker.report(decision, [None, None, 0.5], counts=[9, None, 4]).padded()
    np.testing.assert_array_equal([values, counts], [[np.nan, 0.3, 0.5], [1, 1, 4]])
    again = Report.from_padded(decision, values, counts)
    assert (again.seen.elements.tolist(), again.values.tolist(), again.counts.tolist()) == ([1, 2], [0.3, 0.5], [1, 4])


@pytest.mark.parametrize(("total", "valid"), [(4, True), (4.5, False), (-0.1, False), (math.nan, False)])
def test_a_total_is_checked_against_the_sum_of_its_ranges(total, valid):
    learner = ck.Thompson(ck.make_oracle(ck.TopK(2, 2), feedback=ck.FullBandit(), outcomes=ck.Losses(0, [1, 3])))
    decision = learner.ask()
    if valid:
        assert learner.checker.report(decision, total).values.tolist() == [total]
    else:
        with pytest.raises(ck.FeedbackError):
            learner.tell(decision, total)

import pickle
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck

MENU = ck.make_oracle(ck.TopK(["soup", "salad", "pie"], 2), outcomes=ck.Rewards())
CREW = ck.make_oracle(ck.Matching(["audio", "text"], ["ana", "bo"]), outcomes=ck.Rewards())


def contents(log):
    records = log.records()
    found = {each.name: getattr(records, each.name) for each in fields(records) if each.name != "store"}
    return found | {"situations": [each.to_state() for each in records.situations]}


def test_a_frame_gives_the_same_log_as_calls():
    frame = pd.DataFrame(
        {
            "day": ["tue", "mon", "tue", "wed", "mon"],
            "probe": ["soup", "pie", "pie", ["soup", "salad"], "salad"],
            "value": [0.1, 0.2, 0.3, 1.4, None],
            "n": [2, 1, 3, 1, 0],
            "p": [0.5, 0.25, 1, None, 0.5],
            "sky": ["wet", "dry", None, "wet", "dry"],
            "heat": [3, 20, 3, None, 20],
            "out": ["salad", None, None, ["pie"], ""],
        }
    )
    read = ck.Log.from_frame(MENU, frame, rounds="day", counts="n", chances="p", context=["sky", "heat"], exclude="out")
    log, wet = ck.Log(MENU), {"heat": 3, "sky": "wet"}
    log.add(
        [["soup"], ["pie"]], [0.1, 0.3], counts=[2, 3], chances={"soup": 0.5, "pie": 1}, context=wet, exclude=["salad"]
    )
    log.add([["pie"], ["salad"]], {"pie": 0.2}, chances={"pie": 0.25}, context={"sky": "dry", "heat": 20})
    log.add([["soup", "salad"]], 1.4, context={"sky": "wet"}, exclude=["pie"])
    np.testing.assert_equal(contents(read), contents(log))
    np.testing.assert_equal(contents(pickle.loads(pickle.dumps(log))), contents(log))
    assert len(log) == 3


@pytest.mark.parametrize("totals", [[1.5, 1.5, 0.5, 0.5], [None, 1.5, 0.5, None]])
def test_a_rounds_total_may_be_repeated_or_given_once(totals):
    frame = pd.DataFrame({"day": [1, 1, 2, 2], "job": ["audio", "text"] * 2, "who": ["ana", "bo", "bo", "ana"]})
    read = ck.Log.from_frame(CREW, frame.assign(value=totals), probes=["job", "who"], rounds="day", totals=True)
    records = read.records()
    assert records.matrix.toarray().tolist() == [[1, 0, 0, 1], [0, 1, 1, 0]]
    assert records.values.tolist() == [1.5, 0.5]


@pytest.mark.parametrize(
    ("probes", "values", "options", "message"),
    [
        ([["sop"]], [1], {}, "Did you mean 'soup'"),
        (["soup"], [1], {}, "Each probe is a list"),
        ([["soup", "soup"]], [1], {}, "each summed element once"),
        ([["soup"]], [7], {}, "7 is outside 0 to 1"),
        ([["soup"]], [1, 1], {}, "expected 1 value"),
        ([["soup"]], [1], {"counts": 0}, "above zero"),
        ([["soup"]], [1], {"chances": [0, 1, 1]}, "'soup' was seen, but its chance is 0"),
        ([["soup"]], [1], {"chances": {"pie": 1}}, "chance is not given"),
        ([["soup"]], [1], {"chances": [0.5, 1.2, 1]}, "'salad' is 1.2"),
        ([["soup"]], [1], {"chances": {"soup": -0.1}}, "'soup' is -0.1"),
        ([["soup"]], [1], {"chances": [0.5, np.nan, 1]}, "finite"),
        ([["soup"]], [1], {"chances": [0.5]}, "each of the 3 elements"),
        ([["soup"], ["soup"]], [1, 0], {"chances": [0.5, 1, 1]}, "once a round"),
        ([["soup"]], [1], {"context": [1, 2]}, "a vector of 2, but was a mapping"),
        ([["soup"]], [1], {"context": {"sky": 1}}, "a number, but was a category"),
        ([["soup"]], [1], {"exclude": ["tea"], "chances": [1, 1, 0], "context": {"new": 1}}, "no element 'tea'"),
    ],
)
def test_a_bad_round_is_named_and_changes_nothing(probes, values, options, message):
    log = ck.Log(MENU)
    log.add([["pie"]], [1], context={"sky": "wet"})
    before = contents(log)
    with pytest.raises(ck.FeedbackError, match=f"Round 2 of the log.*{message}"):
        log.add(probes, values, **options)
    np.testing.assert_equal(contents(log), before)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("probe", "tea", "no element 'tea'"),
        ("probe", None, "no element"),
        ("probe", "soup", "once a round"),
        ("value", 3, "3 is outside 0 to 1"),
        ("value", np.inf, "not a usable number"),
        ("value", "good", "not a number"),
        ("p", 0, "above 0 and at most 1"),
        ("p", 1.5, "above 0 and at most 1"),
        ("p", None, "'p' is empty"),
        ("n", None, "'n' is empty"),
        ("n", -1, "count above 0"),
        ("day", None, "is empty"),
        ("sky", "dry", "differs from an earlier row"),
    ],
)
def test_a_bad_row_is_named_by_its_index(column, cell, message):
    columns = {"day": [1, 2, 1, 3], "probe": ["soup", "pie", "pie", "pie"]}
    columns |= {"value": [1] * 4, "p": [0.5] * 4, "n": [1] * 4, "sky": ["wet"] * 4}
    columns[column][2] = cell
    frame = pd.DataFrame(columns, index=[10, 11, 12, 13])
    with pytest.raises(ck.FeedbackError, match=f"Row 12 of the frame.*{message}"):
        ck.Log.from_frame(MENU, frame, rounds="day", chances="p", counts="n", context="sky")


def test_a_frame_without_rows_or_columns_is_refused():
    with pytest.raises(ck.InputError, match="no rows"):
        ck.Log.from_frame(MENU, pd.DataFrame({"probe": [], "value": []}))
    with pytest.raises(ck.InputError, match=r"no column 'value'\. Did you mean 'Values'"):
        ck.Log.from_frame(MENU, pd.DataFrame({"probe": ["pie"], "Values": [1]}))


def test_a_log_grows_while_it_is_being_read():
    log = ck.Log(MENU)
    log.add([["pie"]], [1])
    earlier = log.records()
    log.add([["soup"]], [0])
    assert (earlier.values.tolist(), log.records().values.tolist()) == ([1], [1, 0])


def test_an_oracle_whose_payoff_is_no_plain_sum_is_refused():
    game = ck.FiniteGame([[0, 1], [1, 0]], [["a", "b"], ["a", "a"]])
    with pytest.raises(ck.IncompatibleError, match="sum of the chosen elements"):
        ck.Log(ck.make_oracle(game))
    with pytest.raises(ck.IncompatibleError, match="whether more is better"):
        ck.Log(ck.make_oracle(ck.TopK(3, 1)))


@pytest.mark.parametrize("feedback", [ck.Cascade(), ck.PositionBias()])
def test_clicks_are_refused(feedback):
    with pytest.raises(ck.IncompatibleError, match="depends on its place"):
        ck.Log(ck.make_oracle(ck.Slate(5, 2), feedback=feedback, outcomes=ck.Rewards()))


def test_a_learner_is_scored_without_its_rules_and_the_result_says_so():
    oracle = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards())
    log = ck.Log(oracle)
    for day in range(100):
        log.add([[0], [1]], [0.2 + day % 2 / 10, 0.8 - day % 2 / 10])
    found = ck.evaluate(log, ck.Thompson(oracle, rules=[ck.Baseline([0])], seed=0), against=[0])
    assert found.value == pytest.approx(0.5, abs=0.02)
    assert "rules are set aside" in str(found)


def test_a_balanced_log_supports_a_learner_in_every_category():
    oracle, rng = ck.make_oracle(ck.TopK(5, 1), outcomes=ck.Rewards()), np.random.default_rng(0)
    log = ck.Log(oracle)
    for day in range(200):
        log.add([[day % 5]], [0.1 + 0.15 * (day % 5) + 0.2 * rng.random()], context={"zone": str(day // 5 % 4)})
    found = ck.evaluate(log, ck.Thompson(oracle, seed=0), against=[0])
    assert found.unsupported == []
    assert 0.4 < found.low < 0.6 < found.high < 0.8

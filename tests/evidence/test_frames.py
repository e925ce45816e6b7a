"""A pandas value means the same wherever it is given, and a log's chances must be possible."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck

TWO = ck.make_oracle(ck.TopK(["tea", "ice"], 1), outcomes=ck.Rewards(out_of_range="accept"))


def by_frame(frame):
    records = ck.Log.from_frame(TWO, frame.assign(probe="tea", value=1), context="x").records()
    return [records.context(place) for place in records.context_of]


def by_batch(frame):
    return [each.situation.get("context") for each in ck.Thompson(TWO).ask_many(len(frame), contexts=frame)]


def by_row(frame):
    return [ck.Thompson(TWO).ask(context=frame.iloc[[at]]).situation.get("context") for at in range(len(frame))]


@pytest.mark.parametrize("read", [by_frame, by_batch, by_row])
@pytest.mark.parametrize(
    ("column", "meant"),
    [
        (pd.Categorical([10, None, 20]), ["10", None, "20"]),
        (pd.Categorical([10.0, np.nan]), ["10", None]),
        (pd.array([1, None], dtype="Int64"), [1.0, None]),
        (pd.array([True, None], dtype="boolean"), [1.0, None]),
        (pd.Series([1.5, Decimal("2.5"), np.nan], dtype=object), [1.5, 2.5, None]),
        (pd.array(["7", None], dtype="string"), ["7", None]),
        (pd.cut([1, 7], [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
    ],
)
def test_a_column_means_the_same_through_each_door(read, column, meant):
    assert read(pd.DataFrame({"x": column})) == [None if each is None else {"x": each} for each in meant]


@pytest.mark.parametrize("read", [by_frame, by_batch, by_row])
@pytest.mark.parametrize("column", [pd.to_timedelta([5], unit="min"), pd.to_datetime(["2027-03-01"]), [np.inf]])
def test_what_has_no_plain_meaning_is_refused_by_each(read, column):
    with pytest.raises(ck.InputError, match=r"context\['x'\]"):
        read(pd.DataFrame({"x": column}))


def test_a_row_s_gap_is_unknown_and_a_column_may_hold_whole_contexts():
    row = pd.DataFrame({"age": [np.nan], "city": ["Oslo"]}).iloc[0]
    assert ck.Thompson(TWO).ask(context=row).situation == {"context": {"city": "Oslo"}}
    np.testing.assert_equal(by_frame(pd.DataFrame({"x": [[1, 2], np.array([3, 4])]})), [[1, 2], [3, 4]])
    assert by_frame(pd.DataFrame({"x": [{"a": 1}, None, {"a": 2}]})) == [{"a": 1}, None, {"a": 2}]


@pytest.mark.parametrize("kind", [object, "category", "timedelta64[ns]"])
def test_a_duration_is_no_value(kind):
    frame = pd.DataFrame({"probe": ["tea"], "value": pd.Series(pd.to_timedelta([5], unit="min")).astype(kind)})
    with pytest.raises(ck.InputError, match="'value'"):
        ck.Log.from_frame(TWO, frame)


@pytest.mark.parametrize(
    "spell",
    [
        list,
        pd.Categorical,
        lambda days: [each[-2:].lstrip("0") for each in days],
        pd.to_datetime,
        lambda days: [int(each[-2:]) for each in days],
    ],
)
def test_dates_or_numbers_give_the_order_of_rounds(spell):
    frame = pd.DataFrame({"day": spell(["2027-03-10", "2027-03-02", "2027-03-09"]), "probe": "tea", "value": [3, 1, 2]})
    assert ck.Log.from_frame(TWO, frame, rounds="day").records().values.tolist() == [1, 2, 3]


def test_a_column_that_could_hold_counts_or_chances_is_refused_and_any_other_is_named():
    frame = pd.DataFrame({"probe": ["tea"], "value": [1], "n": [40], "p": [0.2], "heat": [21.5], "sky": ["wet"]})
    with pytest.raises(ck.InputError, match=r"'n' may .* 'p' may"):
        ck.Log.from_frame(TWO, frame)
    with pytest.raises(ck.InputError, match="'n' may"):
        ck.Log.from_frame(TWO, frame, chances="p")
    with pytest.warns(UserWarning, match=r"frame: 'heat', 'sky'\. "):
        ck.Log.from_frame(TWO, frame, chances="p", counts="n")


DAYS = pd.to_datetime(["2027-03-20", "2027-02-01", "2027-03-02"])


@pytest.mark.parametrize(
    "days", [DAYS, DAYS.date, DAYS.astype(str), DAYS.strftime("%d/%m/%Y"), [1804000000, 1801000000, 1803000000]]
)
@pytest.mark.parametrize("rounds", [None, "day", "visit", "id"])
def test_unsorted_dates_give_the_order(days, rounds):
    frame = pd.DataFrame({"day": days, "probe": "tea", "value": [3, 1, 2]})
    frame = frame.assign(**{"visit": {"visit": list("abc")}, "id": {"id": [12, 907, 455]}}.get(rounds, {}))
    assert ck.Log.from_frame(TWO, frame, rounds=rounds).records().values.tolist() == [1, 2, 3]


def test_an_index_of_dates_gives_the_order_and_birthdays_do_not():
    frame = pd.DataFrame({"probe": "tea", "value": [3, 1, 2]})
    assert ck.Log.from_frame(TWO, frame.set_index(DAYS)).records().values.tolist() == [1, 2, 3]
    with pytest.warns(UserWarning, match="frame: 'birth_date'"):
        assert ck.Log.from_frame(TWO, frame.assign(birth_date=DAYS)).records().values.tolist() == [3, 1, 2]


def test_dates_whose_order_is_in_doubt_are_refused():
    frame = pd.DataFrame({"day": ["10/03/2027", "02/04/2027", "01/03/2027"], "probe": "tea", "value": [2, 3, 1]})
    with pytest.raises(ck.InputError, match="to_datetime"):
        ck.Log.from_frame(TWO, frame)
    assert ck.Log.from_frame(TWO, frame.iloc[[2, 0, 1]], rounds="day").records().values.tolist() == [1, 2, 3]


def drawn(seed, true, logged, rounds=500):
    log = ck.Log(TWO)
    for tea in np.random.default_rng(seed).random(rounds) < true:
        log.add([["tea" if tea else "ice"]], [0.5], chances={"tea": logged} if tea else {"ice": 1 - logged})
    return log


@pytest.mark.parametrize("seed", range(3))
def test_chances_that_cannot_be_true_are_refused_and_rounded_ones_are_not(seed):
    assert ck.evaluate(drawn(seed, 0.114, 0.1), ["tea"]).value == pytest.approx(0.5)
    with pytest.raises(ck.InputError, match=r"'tea' was seen in \d+ of 500 rounds"):
        ck.evaluate(drawn(seed, 0.5, 0.1), ["tea"])


def test_one_round_without_chances_does_not_put_the_others_out_of_use():
    log = drawn(0, 0.5, 0.5)
    log.add([["tea"]], [0.5])
    with pytest.raises(ck.InputError, match="Round 501 of the log has no chances"):
        ck.evaluate(log, ["tea"])
    assert ck.evaluate(log, ["tea"], method="model").value == pytest.approx(0.5)


def test_a_chance_of_one_may_be_rounded_up_in_single_precision():
    log = ck.Log(TWO)
    log.add([["tea"]], [1], chances={"tea": np.float32(1.0000001)})
    assert log.records().chances == pytest.approx([1])

from datetime import date, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.io.days import column_of_day, date_columns, rows_of_day

SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%y",
    "%a %d %b %Y",
    "%B %d, %Y",
    "%d-%b-%y",
]


def table_of(folder, header, *rows):
    ck.write_table(folder / "t.csv", header, rows)
    return ck.read_table(folder / "t.csv", header[:1])


def rows(table, day):
    fresh = ck.read_table(table.path, table.columns[:1])
    return rows_of_day(fresh, date_columns(fresh), day)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.dates(date(2001, 1, 1), date(2060, 1, 1)), st.sampled_from([*SPELLINGS, "%Y-%m-%dT08:30:00"]))
def test_a_month_of_dates_reads_alike_in_any_spelling(tmp_path_factory, start, spelling):
    folder, days = tmp_path_factory.mktemp("days"), [start + timedelta(each) for each in range(30)]
    texts = [each.strftime(spelling) for each in days]
    assert rows(table_of(folder, ["who", "Date"], *(["a", each] for each in texts)), str(days[7])) == [7]
    assert column_of_day(table_of(folder, ["who", *texts], ["a"] * 31), str(days[7])) == texts[7]


def test_a_date_that_could_be_either_is_refused_only_where_it_matters(tmp_path):
    table = table_of(tmp_path, ["who", "date"], ["a", "01/03/2027"], ["b", "02/02/2027"])
    assert rows(table, "2027-02-02") == [1]
    with pytest.raises(ck.InputError, match=r"row 2.*the day or the month"):
        rows(table, "2027-03-01")
    with pytest.raises(ck.InputError, match="'monday' is none"):
        rows(table, "monday")


def test_spans_weekdays_and_names_of_rounds(tmp_path):
    leave = table_of(
        tmp_path, ["who", "From", "until"], ["a", "2027-03-01", "2027-03-05"], ["b", "5 Mar 2027", "9.3.27"]
    )
    assert [rows(leave, f"2027-03-0{day}") for day in (1, 5, 6)] == [[0], [0, 1], [1]]
    assert rows(table_of(tmp_path, ["who", "day"], ["a", "Tue"], ["b", "Monday"]), "2027-03-01") == [1]
    assert rows(table_of(tmp_path, ["who", "round"], ["a", "Day-1"], ["b", "day-11"]), "day-1") == [0]


@pytest.mark.parametrize(
    ("header", "cells", "fault"),
    [
        (["date"], ["2027-02-30"], "is not a date"),
        (["date"], [""], "The cell is empty"),
        (["from", "to"], ["2027-03-02", "2027-03-01"], "comes before the first"),
        (["from"], ["2027-03-02"], "not the other end"),
    ],
)
def test_a_faulty_date_is_not_taken_for_another_day(tmp_path, header, cells, fault):
    with pytest.raises(ck.InputError, match=fault):
        rows(table_of(tmp_path, ["who", *header], ["a", *cells]), "2027-03-01")

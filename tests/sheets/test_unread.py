"""Every column is used or named, and a cell that decides something is understood or refused."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from command_line import fill, new, refused, rows, run, save, write

import cpmkit as ck
from cpmkit.cli.main import main

CREW = '[problem]\ntype = "TopK"\nn = ["kim", "lee", "max"]\nk = 1\n[outcomes]\ntype = "Rewards"\n'
TUESDAY = "--key", "2027-03-09"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text, name="t.csv"):
    write(name, text.replace(" | ", "\n"))
    return name


def warned(command, *arguments):
    done = CliRunner().invoke(main, ["study", command, "s.study", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stderr


def oracle():
    return ck.make_oracle(ck.TopK(["kim", "lee", "max"], 1), outcomes=ck.Rewards())


@pytest.mark.parametrize(
    "roster",
    [
        "item,Mon 08/03,Tue 09/03 | kim,0,1 | lee,1,0 | max,1,1",
        "item,Mon 3/8,Tue 3/9 | kim,0,1 | lee,1,0 | max,1,1",
        "item,8 Mar,9-Mar | kim,,x | lee,x, | max,x,x",
        "item,08.03.,09.03. | kim,off,9-17 | lee,early,Day off | max,late,late",
        "w/c,item,Mon,Tue | 1.3.27,kim,1,0 | 1.3.27,lee,1,1 | 8.3.27,kim,1,1 | 8.3.27,lee,1,0 | 8.3.27,max,0,1",
        "Week ending,item,Tue | 7.3.27,lee,1 | 14.3.27,kim,1 | 14.3.27,max,1",
        "item,available,Mon,Tue | kim,yes,1,1 | lee,no,1,1 | max,yes,1,1",
        "item,reason,Tue | kim,,1 | lee,dentist,0 | max,,1",
        "day,item,shift | Tue,kim,early | Tue,lee,Annual leave | Tue,max,Night shift",
        "date,item,start,end | 9.3.27,kim,9:00,17:00 | 8.3.27,lee,9:00,17:00 | 9.3.27,max,1pm,9pm",
        "item,town,grade,Tue | kim,Ely,senior,1 | lee,Rye,junior,0 | max,Rye,junior,1",
        "item,Staff ID,site,notes,Tue | kim,A7,north,new,1 | lee,B2,south,,0 | max,C1,south,,1",
        "item,hours,notes | kim,8, | max,4, | lee,8,sick",
    ],
)
def test_a_roster_is_read_for_its_day(roster):
    new(body=CREW)
    assert run("ask", *TUESDAY, "--roster", table(roster))["situation"] == "absent: lee"


@pytest.mark.parametrize(
    ("roster", "fault"),
    [
        ("item,M,T | kim,1,1 | lee,1,0", "row 3, column 'T'"),
        ("item,Tue AM,Tue PM | kim,x,x | lee,,x", "row 3, column 'Tue AM'"),
        ("item,Montag,Dienstag | kim,off,early | lee,early,off", "may be different days"),
        ("item,09/03,10/03 | kim,1,1 | lee,0,1", "the day or the month"),
        ("item,Mon 09/03 | kim,1", "wrong weekday"),
        ("item,Tue,Tuesday | kim,1,0", "Keep one"),
        ("item,Tue | kim, | lee,off", "The empty cell"),
        ("week,item,Tue | 9,lee,1 | 10,lee,0", "goes by 'week'"),
        ("week,item,Tue | 10,kim,1 | 11,lee,1", "goes by 'week'"),
        ("cycle,item,Tue | 9,lee,1 | 10,lee,0", "says otherwise"),
        ("item,PTO | lee,yes", "'yes' does not say"),
        ("item,,Tue | kim,,1 | lee,sick,1", "column 2 lacks its own heading"),
        ("item,notes,notes | kim,, | lee,,sick", "column 3 lacks its own heading"),
        ("cycle,day,item | 9,Tue,lee | 9,Tue,kim | 10,Tue,kim", "column 'cycle'"),
        ("item,duty | kim,early | lee,PTO", "'PTO' does not say"),
        ("day,item,duty | Mon,kim,late | Tue,kim,late | Mon,lee,Urlaub | Tue,lee,Urlaub", "'Urlaub' does not say"),
        ("day,item,duty | Mon,kim,desk | Tue,kim,desk | Mon,lee,PTO | Tue,lee,PTO", "'desk' does not say"),
        ("item,code,Tue | kim,,1 | lee,PTO,1", "'PTO' does not say"),
        ("item,notes | kim, | lee,PTO", "'PTO' does not say"),
        ("item,available,notes | kim,yes, | lee,yes,sick since noon", "'sick since noon' does not say"),
        ("item,duty | kim,PTO | lee,PTO", "'PTO' does not say"),
        ("item,PTO hours | kim, | lee,8", "'8' does not say"),
        ("item,Tue | kim,09:00-17:00 | lee,00:00-00:00", "'00:00-00:00' does not say"),
        ("date,item,status | 9.3.27,lee,working | 9.3.27,lee,sick", "says otherwise"),
        ("date,item,shift | 9.3.27,lee,early | 9.3.27,lee,off", "says otherwise"),
        ("item,notes | kim, | lee,off until Friday", "'off until Friday' does not say"),
        ("item,employed,Tue | kim,yes,1 | lee,no,1", "column 'employed'"),
        ("item,away | kim, | lee,maybe", "'maybe' does not say"),
        ("item,Tag | kim,8.3.2027", "dates under 'Tag'"),
    ],
)
def test_a_roster_that_may_say_more_than_is_understood_is_refused(roster, fault):
    new(body=CREW)
    assert fault in refused("ask", *TUESDAY, "--roster", table(roster))


@pytest.mark.parametrize(
    ("flag", "text", "fault"),
    [
        ("--absent-file", "item,date | lee,10-15 March", "is not a date"),
        ("--absent-file", "item,date | lee,2027-03-08 09:00 - 2027-03-12 17:00", "is not a date"),
        ("--absent-file", "item,when | lee,Mon | kim,Tue", "dates under 'when'"),
        ("--absent-file", "item,when | lee,2027-04-01 | kim,soon", "dates under 'when'"),
        ("--absent-file", "item,date,days | lee,2027-03-08,5", "may say how long"),
        ("--absent-file", "item,date,back | lee,2027-03-08,2027-03-12", "may say how long"),
        ("--absent-file", "item,date,back | lee,2027-03-08,Friday", "may say how long"),
        ("--pin-file", "item,fixed | lee,yes | kim,no", "row 3, column 'fixed': This may mean not pinned"),
    ],
)
def test_a_row_that_may_not_hold_today_is_refused(flag, text, fault):
    new(body=CREW)
    assert fault in refused("ask", *TUESDAY, flag, table(text))


def test_a_column_without_bearing_is_ignored_on_request():
    new(body=CREW)
    flags = *TUESDAY, "--roster", table("item,Desk | kim,north | max,south")
    assert "--ignore 'Desk'" in refused("ask", *flags)
    assert warned("ask", *flags, "--ignore", "desk") == ""
    assert run("ask", *TUESDAY)["situation"] == "absent: lee"


def test_absences_go_by_the_key_and_need_a_day():
    new(body=CREW)
    flags = "--absent-file", table("date,item | 2027-03-09,lee | 2027-03-10,kim")
    assert run("ask", *TUESDAY, *flags)["situation"] == "absent: lee"
    assert "--date" in refused("ask", *flags)
    assert "The cell is empty" in refused("ask", *TUESDAY, "--absent-file", table("date,item | 2027-03-09,"))


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["ask", "--roster"], "item,odd | kim,3"),
        (["ask", "--absent-file"], "item,odd | kim,3"),
        (["ask", "--pin-file"], "item,odd | kim,3"),
        (["ask", "--costs"], "item,cost,odd | kim,0.1,3"),
        (["import"], "item,score,odd | kim,0.5,wet"),
        (["backtest"], "item,score,odd | kim,0.5,wet | lee,0.5,dry"),
    ],
)
def test_each_table_names_its_unused_column_once(words, text):
    new(body=CREW)
    assert warned(*words, table(text)).count("Not used in t.csv: 'odd'.") == 1


def test_a_sheet_s_own_columns_are_not_named_but_added_ones_are():
    new(body=CREW)
    run("ask", "a.csv", "--pin", "kim", "--cost", "kim=0.1", *TUESDAY)
    fill("a.csv", 0.5)
    assert warned("tell", "a.csv") == ""
    header, row = rows("a.csv")
    save("a.csv", [["marker", "", *header], ["Noa", "late", *row]])
    assert "'marker', cells without a heading." in warned("tell", "a.csv")


def test_a_column_is_named_only_if_no_key_of_the_toml_file_uses_it():
    table("name,Team,left | kim,red,2026 | lee,-, | max,n/a, | noa,blue,")
    quota = '[[rules]]\ntype = "Quota"\ngroups = { file = "t.csv", column = "team" }\nat_least = 0.2'
    write("s.toml", CREW.replace('["kim", "lee", "max"]', '{ file = "t.csv", column = "name" }') + quota)
    assert warned("new", "s.toml") == "Warning: Not used in t.csv: 'left'.\n"
    with ck.Study.open("s.study") as study:
        assert set(study.standing()[0].figures["uses"]) == {"red", "blue"}


def test_known_costs_in_percent_are_on_the_outcomes_scale():
    new(body=CREW + "high = 100")
    run("ask", "--costs", table("item,cost | kim,5%"), "--cost", "lee=7%")
    with ck.Study.open("s.study") as study:
        assert study.pending()[0].situation["costs"].tolist() == [5, 7, 0]


@pytest.mark.parametrize("text", ['item,count,score | kim,"1,200",0.25', "item;count;score | kim;1.200;0,25"])
def test_a_count_s_thousands_follow_the_values_decimal_mark(text):
    assert ck.read_log(table(text), oracle()).records().counts.tolist() == [1200]


def scores(days, gap=1):
    """Kim starts well and gets worse."""
    return [[date(2027, 1, 13) + timedelta(gap * day), "kim", round(1 - day / 20, 2)] for day in days]


def kim():
    return run("status")["estimates"][0]["mean"]


@pytest.mark.parametrize("gap", [1, 7])
def test_an_import_is_aged_by_its_dates_also_after_it_grows_and_is_corrected(gap):
    new(body=CREW, learner='type = "Thompson"\nhalf_life = 2')
    twin = ck.Thompson(oracle(), half_life=2)
    days = [9, 8, 7, 1, 0]
    save("log.csv", [["date", "item", "score"], *(logged := scores(days, gap))])
    run("import", "log.csv")
    twin.observe([["kim"]] * 5, [row[2] for row in logged], ages=[9 - day for day in days])
    assert kim() == pytest.approx(twin.estimate().mean[0])

    logged[0][2] = 0.1
    save("log.csv", [["date", "item", "score"], *scores([11, 10], gap), *logged])
    assert run("import", "log.csv", "--replace")["imported"] == 2
    twin = ck.Thompson(oracle(), half_life=2)
    twin.observe([["kim"]] * 7, [0.45, 0.5, *(row[2] for row in logged)], ages=[0, 1, *(9 - day for day in days)])
    assert kim() == pytest.approx(twin.estimate().mean[0])


def test_equal_values_of_another_day_are_new_and_a_log_that_gains_dates_is_not():
    new(body=CREW)
    logs = ["date,item,score | 2027-03-08,kim,1", "date,item,score | 2027-03-09,kim,1", "item,score | lee,0"]
    logs += ["date,item,score | 2027-03-09,lee,0", "date,item,score | 9 Mar 2027,kim,1", "item,score | kim,1"]
    assert [run("import", table(text, f"{at}.csv"))["imported"] for at, text in enumerate(logs)] == [1, 1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("dates", "fault"),
    [
        (["1/2/2027", "2/1/2027"], "the day or the month"),
        (["2027-03-01", "soon"], "'soon' is not a date"),
        (["2027-W03", "2027-W01"], "'2027-W03' is not a date"),
        (["2027-03-01", ""], "this one has none"),
    ],
)
def test_a_log_s_doubtful_date_is_refused(dates, fault):
    new(body=CREW)
    save("log.csv", [["item", "date", "score"], *(["kim", each, 1] for each in dates)])
    assert fault in refused("import", "log.csv")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("date", ["10/03/2027", "02/03/2027", "25/02/2027"]),
        ("timestamp", ["2027-03-01 1:05 PM", "2027-03-01 11:30 AM", "2027-03-01 12:10 AM"]),
        ("round", [10, 9, 1]),
    ],
)
def test_a_log_s_rounds_are_put_in_order(heading, cells):
    save("log.csv", [[heading, "item", "score"], *zip(cells, ["kim"] * 3, [1, 0.5, 0], strict=True)])
    assert ck.read_log("log.csv", oracle()).records().values.tolist() == [0, 0.5, 1]


def visits(heading):
    """Lee is worse by 0.1, but got most of the visits on the good days."""
    rng, logged = np.random.default_rng(0), []
    for visit in range(600):
        share, level = (0.1, 0.3) if visit < 300 else (0.9, 0.8)
        lee = rng.random() < share
        chance = share if lee else round(1 - share, 1)
        logged.append([date(2027, 3, 1 + visit // 30), "lee" if lee else "kim", round(level - 0.1 * lee, 1), chance])
    save("log.csv", [["date", "item", "score", heading], *logged])
    return "log.csv"


def test_a_day_s_visits_are_rounds_and_their_chances_are_used_or_refused():
    found = ck.evaluate(ck.read_log(visits("Propensity_Score"), oracle()), ["lee"], against=["kim"])
    assert found.rounds == 600
    assert found.low < -0.1 < found.high < 0.1
    with pytest.raises(ck.InputError, match="'traffic' may hold each row's chance"):
        ck.read_log(visits("traffic"), oracle())
    assert len(ck.read_log("log.csv", oracle(), ignore=["traffic"])) == 20


def test_a_day_s_averages_with_traffic_shares_are_refused():
    text = "date,item,score,count,chance | 2027-03-01,kim,0.3,90,0.9 | 2027-03-01,lee,0.2,10,0.1"
    with pytest.raises(ck.InputError, match="row 3: A chance holds for one decision"):
        ck.read_log(table(text), oracle())


def test_python_readers_name_unused_columns_too():
    with pytest.warns(UserWarning, match="Not used in t.csv: 'count'"):
        ck.read_samples(table("item,score,count | kim,0.5,9"), ck.TopK(["kim"], 1))
    with pytest.warns(UserWarning, match="Not used in t.csv: 'closed'"):
        ck.read_edges(table("from,to,weight,closed | a,b,1,today"))


DOUBTFUL = [
    ("valid", ["yes", "no", "yes"], "say which rows count"),
    ("isValid", ["yes", "?", "yes"], "say which rows count"),
    ("ok", [1, 0, 1], "say which rows count"),
    ("void", ["", "x", ""], "say which rows count"),
    ("n", [50, 1, 20], "hold how many outcomes"),
    ("num_items", [50, "lots", 20], "hold how many outcomes"),
    ("Datum", ["3.3.2027", "1.3.2027", "2.3.2027"], "hold the rows' dates"),
    ("ipw", [1.25, 5, 1.25], "hold each row's chance"),
    ("p (%)", [80, 20, 80], "hold each row's chance"),
    ("action_prob", ["80%", "20%", "80%"], "hold each row's chance"),
    ("logp", [-0.22, -1.61, -0.22], "hold each row's chance"),
]


def logged_with(heading, cells):
    save("log.csv", [["item", "score", heading], *zip(["kim", "lee", "kim"], [0.9, 0.1, 0.5], cells, strict=True)])
    return "log.csv"


@pytest.mark.parametrize(("heading", "cells", "fault"), DOUBTFUL)
def test_a_column_that_may_change_what_a_log_says_is_refused_at_every_door(heading, cells, fault):
    new(body=CREW)
    log = logged_with(heading, cells)
    assert f"{heading!r} may {fault}" in refused("backtest", log)
    assert warned("backtest", log, "--ignore", heading) == ""
    if "chance" in fault:
        assert f"Not used in log.csv: {heading!r}" in warned("import", log)
    else:
        assert f"--ignore {heading!r}" in refused("import", log)
    with pytest.raises(ck.InputError, match=fault):
        ck.read_log(log, oracle())
    if "dates" not in fault:
        with pytest.raises(ck.InputError, match=fault):
            ck.Log.from_frame(oracle(), pd.read_csv(log), probes="item", values="score")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        *[
            (each, [3, 1, 2])
            for each in ("position", "used", "weight", "order_total", "number of guests", "word count")
        ],
        ("chance of rain", [30, 10, 20]),
        ("hired", ["2020-01-06", "2023-05-01", "2020-01-06"]),
        ("mobile", ["yes", "no", "no"]),
        ("valid", ["yes"] * 3),
        ("void", "000"),
        ("sky", "abc"),
    ],
)
def test_a_column_that_is_none_of_those_is_only_named(heading, cells):
    with pytest.warns(UserWarning, match=f"Not used in log.csv: {heading!r}"):
        ck.read_log(logged_with(heading, cells), oracle())
    with pytest.warns(UserWarning, match=f"Not used in the frame: {heading!r}"):
        ck.Log.from_frame(oracle(), pd.read_csv("log.csv"), probes="item", values="score")


def test_a_log_that_has_its_counts_dates_and_chances_may_have_more_numbers():
    new(body=CREW)
    log = table("round,date,item,score,count,chance,age,hired | 7,2027-03-01,kim,0.5,4,0.5,31,2020-01-06")
    assert "'age', 'hired'" in warned("backtest", log)
    assert "'round', 'chance', 'age', 'hired'" in warned("import", log)


def test_all_doubtful_columns_are_named_at_once():
    with pytest.raises(ck.InputError, match=r"ignore=\['n', 'valid'\]"):
        ck.read_log(table("item,score,n,valid | kim,0.5,9,no"), oracle())


@pytest.mark.parametrize(("heading", "cell"), [("valid", "no"), ("n", 50)])
def test_so_is_such_a_column_on_a_sheet(heading, cell):
    new(body=CREW)
    run("ask", "a.csv")
    header, row = rows("a.csv")
    save("a.csv", [[heading, *header], [cell, *row[:-1], 0.5]])
    assert f"{heading!r} may" in refused("tell", "a.csv")
    assert warned("tell", "a.csv", "--ignore", heading) == ""


def test_a_study_s_own_history_is_a_log():
    new("chances = true", body=CREW + '[control]\nitems = ["kim"]\nshare = 0.5')
    for day in range(1, 7):
        run("ask", f"{day}.csv", "--key", f"2027-03-0{day}", "--cost", "lee=0.1")
        fill(f"{day}.csv", day / 10)
        run("tell", f"{day}.csv")
    run("history", "all.csv")
    assert ck.read_log("all.csv", oracle()).records().values.tolist() == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]


def test_a_no_beside_a_plan_a_cost_or_a_sample_is_refused():
    new(body=CREW)
    log = table("item,score | kim,1", "log.csv")
    assert "not in the plan" in refused("backtest", log, "--plan", table("item,chosen | kim,yes | lee,no"))
    assert "'applies' may say" in refused("ask", "--costs", table("item,cost,applies | kim,0.1,no"))
    with pytest.raises(ck.InputError, match="'valid' may say"):
        ck.read_samples(table("item,score,valid | kim,0.5,no"), ck.TopK(["kim"], 1))


QUEUES = '[problem]\ntype = "Matching"\nleft = ["chat", "mail"]\nright = ["kim", "lee"]\n[outcomes]\ntype = "Rewards"\n'


@pytest.mark.parametrize(
    "text",
    [
        "worker,volume | chat,900 | mail,60",
        "Chat,mail | 900,60",
        "worker,Mon,Tue | chat,1,900 | mail,2,60",
        "Work in March | date,mail,chat,total,notes | 2027-03-08,1,2,3, | 2027-03-09,60,900,960,busy",
    ],
)
def test_volumes_may_have_a_row_or_a_column_for_each_queue(text):
    new(body=QUEUES)
    run("ask", "a.csv", *TUESDAY, "--volumes", table(text))
    header, *body = rows("a.csv")
    assert {row[2]: float(row[header.index("volume")]) for row in body} == {"chat": 900, "mail": 60}


def test_a_misspelt_or_missing_queue_is_refused():
    new(body=QUEUES)
    assert "Did you mean 'mail'" in refused("ask", "--volumes", table("chat,mial | 900,60"))
    assert "no volume for mail" in refused("ask", "--volumes", table("chat,mail | 900,"))
    assert "no column for 2027-03-09" in refused("ask", *TUESDAY, "--volumes", table("worker,Mon | chat,9 | mail,6"))
    assert "An earlier cell" in refused("ask", "--volumes", table("chat,mail | 900,60 | 800,60"))


def test_cells_to_the_right_of_a_workbook_s_header_are_not_passed_over():
    new(body=CREW)
    ck.write_table("t.xlsx", ["item"], [["kim"], ["lee", None, "sick"]])
    assert "column 3 lacks its own heading" in refused("ask", "--roster", "t.xlsx")


@pytest.mark.parametrize("heading", ["loss", "Errors"])
def test_values_whose_heading_has_the_other_sense_are_taken_only_on_request(heading):
    new(body=CREW)
    assert f"headed {heading!r}, but" in refused("import", table(f"item,{heading} | kim,1"))
    assert run("import", "t.csv", "--value", heading)["imported"] == 1


def test_a_roster_s_no_for_one_pair_goes_before_its_yes_for_the_worker():
    new(body=QUEUES)
    roster = table("task,worker,Tue | kim,,1 | lee,,1 | lee,mail,0")
    assert run("ask", *TUESDAY, "--roster", roster)["situation"] == "absent: mail->lee"


@pytest.mark.parametrize("order", [1, -1])
def test_dates_that_the_rows_go_by_are_used_under_any_heading(order):
    new(body=CREW, learner='type = "Thompson"\nhalf_life = 2')
    save("log.csv", [["Datum", "item", "score"], *(logged := scores(range(9)))[::order]])
    assert warned("import", "log.csv") == ""
    twin = ck.Thompson(oracle(), half_life=2)
    twin.observe([["kim"]] * 9, [row[2] for row in logged], ages=list(range(9))[::-1])
    assert kim() == pytest.approx(twin.estimate().mean[0])


def test_a_row_of_names_is_not_taken_for_the_header_of_a_table_of_costs():
    new(body='[problem]\ntype = "Paths"\nedges = [[1, 2], [2, 3]]\nsource = 1\ntarget = 3\n[outcomes]\ntype = "Losses"')
    run("ask", "--costs", table("source,target,toll | 1,2,3"))
    with ck.Study.open("s.study") as study:
        assert study.pending()[0].situation["costs"].tolist() == [3, 0]


def test_dates_of_hiring_give_no_ages_to_a_log_that_is_sorted_by_name():
    new(body=CREW, learner='type = "Thompson"\nhalf_life = 2')
    log = table("item,score,hired | kim,1,2020-01-06 | kim,0,2020-01-06 | lee,1,2026-05-04")
    assert "'hired'" in warned("import", log)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("ts", [1804000000, 1803000000, 1805000000]),
        ("timestamp", [1804000000123, 1803000000123, 1805000000123]),
        ("date", ["2027-02", "2027-01", "2027-03"]),
        ("created_at", ["2027-03-02 10:00", "2027-03-01 09:00", "2027-03-04 09:00"]),
    ],
)
def test_months_and_seconds_since_1970_give_a_log_its_order(heading, cells):
    assert ck.read_log(logged_with(heading, cells), oracle()).records().values.tolist() == [0.1, 0.9, 0.5]


def test_an_id_or_a_time_of_day_does_not_say_how_long_an_absence_lasts():
    new(body=CREW)
    away = table("date,item,staff id,reason | 2027-03-09,kim,1043,dentist at 10")
    assert run("ask", *TUESDAY, "--absent-file", away)["situation"] == "absent: kim"

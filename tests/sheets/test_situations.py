import pytest
from command_line import CREW, fill, hire, new, refused, rows, run, write

import cpmkit as ck

ROADS = """
[problem]
type = "Paths"
edges = [[1, 2], [2, 4], [1, 3], [3, 4], [2, 3]]
source = 1
target = 4
[outcomes]
type = "Losses"
low = [0, 0, 0.5, 0, 0]
high = [1, 1, 0.5, 1, 1]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*"abcdefgh")


def pairs():
    new(body=CREW.replace("[outcomes]", "demand = 2\n[outcomes]"))


def staff(decision):
    return [sum(task == each for each, _ in decision["items"]) for task in ("audio", "images", "text")]


def workers(decision):
    return "".join(sorted(worker for _, worker in decision["items"]))


def situation(number):
    with ck.Study.open("s.study") as study:
        return study.record(number).decision.situation


def test_flags_and_tables_give_the_same_situation_and_it_stands_on_the_sheet():
    pairs()
    line = "--set demand.Audio=3 --pin text->a --cost b=9 --context hour=8.5 --context sky=rain --absent c"
    flags = line.split()
    decision = run("ask", "a.csv", "--key", "k", *flags)
    assert staff(decision) == [3, 2, 2]
    assert workers(decision) == "abdefgh"
    header, *body = rows("a.csv")
    assert header == ["decision", "round", "task", "worker", "situation", "known cost", "pinned", "score"]
    text = "hour=8.5; sky=rain; demand.audio=3; pinned: text->a; known costs for 3 elements; absent: c"
    assert {row[4] for row in body} == {text}
    assert [row[2:4] for row in body if row[6] == "yes"] == [["text", "a"]]
    assert [row[3] for row in body if float(row[5])] == ["b"]

    write("set.csv", "Date;Task;Demand\n1.3.2027;audio;3\n2.3.2027;audio;1")
    write("pin.csv", "task,worker,date\ntext,a,2027-03-01\ntext,gone,2027-02-01")
    write("costs.csv", "worker,cost\nb,9")
    write("sky.csv", "day;hour;sky;Notes\n2027-02-28;7;sun;\n2027-03-01;8,5;rain;checked")
    write("away.csv", "worker,from,to\nc,2027-02-20,2027-03-01\nd,2027-03-02,2027-03-09")
    tables = "--set-file set.csv --pin-file pin.csv --costs costs.csv --context-file sky.csv --absent-file away.csv"
    assert run("ask", "--date", "2027-03-01", *tables.split())["situation"] == text
    assert situation(1)["context"] == situation(2)["context"] == {"hour": 8.5, "sky": "rain"}

    fill("a.csv", *[0.5] * 7)
    assert run("tell", "a.csv")["decisions"][0]["recorded"] == 7
    assert not run("ask", "--key", "k", *flags)["new"]
    assert "made for another situation" in refused("ask", "--key", "k", *flags[2:])


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("--set demnd=2", "Did you mean 'demand'"),
        ("--set demand.adio=2", "Did you mean 'audio'"),
        ("--set demand.audio=1.5", "whole number"),
        ("--set demand.audio=1 --set demand.AUDIO=3", "also set to 1"),
        ("--set demand", "lacks a name or a value"),
        ("--set right=9", "migrate"),
        ("--set demand.audio=5", "1 of 9 missing for audio, images, text together"),
        ("--absent task=text", "2 of 2 missing for text."),
        ("--pin text->a --absent a", "both pinned and absent"),
        ("--pin text->a --pin audio->a", "'a' is in 2"),
        ("--context hour=nan", "no finite number"),
        ("--context hour=1,234", "could mean"),
        ("--cost a=much", "needs a number"),
    ],
)
def test_a_bad_situation_is_named_and_changes_nothing(flags, fault):
    pairs()
    assert fault in refused("ask", "a.csv", *flags.split())


def test_a_shortage_is_spread_in_proportion():
    pairs()
    assert staff(run("ask", "--spread", "--set", "demand=4", "--set", "demand.audio=8")) == [4, 2, 2]
    assert staff(run("ask", "--spread", *(f"--absent={each}" for each in "abcde"))) == [1, 1, 1]
    assert staff(run("ask", "--spread")) == [2, 2, 2]
    assert situation(3) == {}


@pytest.mark.parametrize(
    "roster",
    [
        "date,worker\n2027-03-01,a\n2027-03-01,C\n2027-03-02,b\n2027-02-01,gone\n2027-03-01,h",
        "Worker;Day;Shift\na;Mon;early\nb;Mon;off\nc;Mon;late\nh;Mon;late\nd;Tue;early",
        "Spring\n\nworker,28/02/2027,01/03/2027\na,x,x\nb,x,\nc,,yes\nd,x,sick\nh,no,1",
        "worker,available\na,yes\nb,no\nc,yes\nh,yes",
    ],
)
def test_a_roster_offers_only_who_is_there_that_day(roster):
    new()
    write("roster.csv", roster)
    assert workers(run("ask", "--key", "2027-03-01", "--roster", "roster.csv")) == "ach"
    assert len(situation(1)["exclude"]) == 15
    if "available" not in roster:
        assert "2027-03-03" in refused("ask", "--key", "2027-03-03", "--roster", "roster.csv")
        assert "--date" in refused("ask", "--roster", "roster.csv")


@pytest.mark.parametrize(
    ("roster", "fault"),
    [
        ("Datum,worker\n1.3.2027,a\n2.3.2027,b", "Head that column 'date'"),
        ("worker,46447\na,x\nb,", "row 3, column '46447': The empty cell does not say"),
        ("worker,2027-03-01\na,x\nb,AL", "'AL' does not say whether"),
    ],
)
def test_an_unclear_roster_does_not_put_everyone_to_work(roster, fault):
    new()
    write("roster.csv", roster)
    assert fault in refused("ask", "--key", "2027-03-01", "--roster", "roster.csv")


def test_a_wage_cap_holds_for_one_round():
    new()
    write("pay.csv", "worker,pay\n" + "\n".join(f"{each},{10 + at}" for at, each in enumerate("abcdefg")))
    assert "gives no pay for 'audio->h'" in refused("ask", "--at-most", "pay.csv", "pay", "33")
    capped = run("ask", "--absent", "h", "--at-most", "pay.csv", "pay", "33")
    assert (workers(capped), capped["situation"]) == ("abc", "a sum of at most 33; absent: h")
    assert workers(run("ask", "--absent", "h", "--at-least", "pay.csv", "pay", "45")) == "efg"
    refused("ask", "--absent", "h", "--at-most", "pay.csv", "pay", "32")


def test_a_trip_has_its_own_ends_a_closed_node_and_a_known_link():
    new(body=ROADS)
    assert run("ask", "--set", "source=2", "--set", "target=3")["items"] == [[2, 3]]
    assert "no node '9'" in refused("ask", "--set", "target=9")
    assert "without 2, 3. Name fewer" in refused("ask", "--absent", "2", "--absent", "3")
    assert run("ask", "a.csv", "--absent", "2")["situation"] == "absent: 2"
    assert [row[1:] for row in rows("a.csv")[1:]] == [["1", "3", "0.5"], ["3", "4", ""]]
    assert "There is no value" in refused("tell", "a.csv")
    fill("a.csv", 0.5, 0.25)
    assert run("tell", "a.csv")["decisions"][0]["values"] == [0.5, 0.25]


def test_a_log_s_contexts_steer_what_is_recommended_and_it_counts_once():
    new('categories = ["site"]', '[problem]\ntype = "TopK"\nn = ["tea", "ice"]\nk = 1\n[outcomes]\ntype = "Rewards"')
    lines = [
        f"{item},{sky},7,{0.8 * ((item == 'tea') == (sky == 'Rain')) + day / 100}"
        for day in range(12)
        for item in ("tea", "ice")
        for sky in ("Rain", "Sun")
    ]
    write("log.csv", "\n".join(["item,Sky,site,score", *lines]))
    flags = "log.csv", "--context", "sky", "--context", "site"
    assert run("import", *flags)["imported"] == 48
    assert run("import", *flags)["imported"] == 0
    assert "other counts or contexts" in refused("import", "log.csv")
    assert run("recommend", "plan.csv", "--context", "SKY=rain", "--context", "site=7")["best"] == ["tea"]
    assert rows("plan.csv") == [["item"], ["tea"]]
    sunny = run("status", "--context", "sky=sun")
    assert sunny["best"] == ["ice"]
    assert sunny["payoff"]["mean"] == pytest.approx(0.855, abs=0.03)
    assert sunny["estimates"][0]["expected"]["mean"] == pytest.approx(0.055, abs=0.03)
    write("odd.csv", "item,hour,score\ntea,10,1\ntea,1O,1")
    assert "row 3, column 'hour': '1O' is not a number" in refused("import", "odd.csv", "--context", "hour")

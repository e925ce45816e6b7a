from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from command_line import CREW, fill, hire, new, refused, rows, run, save, write

import cpmkit as ck
from cpmkit.sheets.evidence import read_log

HOSTILE = ["<script>x</script>", '"><img src=x>', "a&amp;b", "=1+1"]
TASKS = ["audio", "images", "text"]
OLD = list(zip(TASKS, "abc", strict=True))
CONTROL = '[control]\nitems = { file = "team.csv" }\nshare = 0.5\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*"abcd")
    save("team.csv", [["task", "worker"], *OLD])


def skill(task, worker):
    return 0.9 if (task, worker) == ("audio", "d") else 0.5 if (task, worker) in OLD[1:] else 0.1


def play(rounds):
    with ck.Study.open("s.study") as study, study.transaction():
        for _ in range(rounds):
            decision = study.ask()
            study.tell(decision, [skill(*each) for each in decision.items])


def random_log(days=150):
    rng = np.random.default_rng(0)
    return [
        [f"day {day}", task, worker, 0.25, int(rng.random() < skill(task, worker))]
        for day in range(days)
        for task, worker in zip(TASKS, rng.permutation(list("abcd")).tolist(), strict=False)
    ]


@pytest.mark.parametrize("rules", ["", '[[rules]]\ntype = "Baseline"\nitems = { file = "team.csv" }'])
def test_a_backtest_finds_the_true_gain_and_weighs_by_the_log_s_chances(rules):
    new(body=CREW + rules)
    save("log.csv", [["Round", "Task", "Worker", "Chance", "Score"], *(logged := random_log())], delimiter=";")
    before = Path("s.study").read_bytes()
    found = run("backtest", "log.csv", "--against", "team.csv")
    assert Path("s.study").read_bytes() == before
    assert 0 < found["low"] < 0.8 < found["high"]
    assert (found["method"], found["rounds"]) == ("doubly_robust", 150)
    plain = run("backtest", "log.csv", "--method", "inverse", *(f"--plan={task}->{worker}" for task, worker in OLD))
    assert plain["value"] == pytest.approx(sum(row[4] / 0.25 for row in logged if tuple(row[1:3]) in OLD) / 150)


def test_a_log_s_rounds_and_chances_may_have_any_heading():
    new()
    save("usual.csv", [["round", "task", "worker", "chance", "score"], *random_log(30)])
    save("own.csv", [["shift", "task", "worker", "odds", "score"], *random_log(30)])
    named = ["--against", "team.csv", "--round", "shift", "--chance", "odds"]
    assert run("backtest", "own.csv", *named) == run("backtest", "usual.csv", "--against", "team.csv")
    run("report", "page.html", "--log", "own.csv", *named)
    assert "30 logged rounds, by doubly robust" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ("1,audio,a,0,1", "row 2, column 'chance': This was seen"),
        ("1,audio,a,1.5,1", "row 2, column 'chance'"),
        ("1,audio,a,0.5,1\n1,text,b,,1", "row 3, column 'chance': Other rows have a chance"),
        ("1,audio,a,0.5,1\n1,audio,zed,0.5,1", "row 3, column 'worker': There is no worker 'zed'"),
        ("1,audio,a,0.5,7", "outside the range"),
        (",audio,a,0.5,1", "Add a column 'round'"),
        ("", "holds no value"),
    ],
)
def test_a_bad_log_is_refused_with_its_row(lines, fault):
    new()
    write("log.csv", "round,task,worker,chance,score\n" + lines)
    assert fault in refused("backtest", "log.csv", "--against", "team.csv")


def test_a_log_of_totals_with_contexts_is_read_from_python():
    oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 2), outcomes=ck.Rewards())
    write("log.csv", "trip,item,sky,score\n1,a,rain,1.5\n1,b,,\n2,b,sun,0.5\n2,c,sun,0.5\n3,gone,sun,1")
    assert repr(read_log("log.csv", oracle, group="trip", context="sky", skip_unknown=True)) == (
        "<Log of 2 rounds and 2 values>"
    )


def test_a_live_control_shows_its_gain_and_ends_with_its_table():
    new(body=CREW + CONTROL)
    assert run("status")["gain"]["rounds"] == 0
    play(200)
    gain = run("status")["gain"]
    assert 0 < gain["low"] < 0.78 < gain["high"]
    assert 80 < gain["controlled"] < 120
    assert not run("migrate", "s.toml")["changed"]
    own = run("backtest", "--against", "team.csv")
    assert own["value"] == pytest.approx(0.8, abs=0.05)
    run("history", "all.csv", "--all")
    header, *body = rows("all.csv")
    assert sum(row[header.index("old plan")] == "yes" for row in body) == 3 * gain["controlled"]
    assert run("backtest", "all.csv", "--against", "team.csv")["value"] == pytest.approx(own["value"], abs=0.02)
    write("s.toml", CREW)
    assert run("migrate", "s.toml")["notes"] == ["There is no live control."]
    assert run("status")["gain"]["share"] == 0


def test_the_report_names_a_lost_sheet_that_holds_up_the_verdict():
    new(body=CREW + CONTROL + "rounds = 20")
    play(10)
    run("ask")
    play(12)
    run("report", "held.html")
    assert "from decision 11 on" in Path("held.html").read_text(encoding="utf-8").partition("<h2>")[0]
    run("expire", "11")
    run("report", "freed.html")
    assert "from decision" not in Path("freed.html").read_text(encoding="utf-8")


def test_a_decision_is_explained_as_it_was_made_also_later():
    new()
    run("ask")
    assert run("explain", "1")["expected"] is None
    play(10)
    decision = run("ask", "--key", "monday", "--pin", "text->a")
    then = run("explain", "monday")
    assert then["items"] == decision["items"]
    assert [each["label"] for each in then["elements"] if each["reason"] == "pinned"] == [["text", "a"]]
    play(10)
    assert run("explain", "12") == then
    assert "has made 22 decisions" in refused("explain", "23")


def test_recorded_chances_let_a_backtest_weigh_and_can_be_turned_off():
    new("chances = true")
    play(6)
    assert run("backtest", "--method", "inverse")["rounds"] == 6
    with ck.Study.open("s.study") as study:
        assert study.record(6).chances.sum() == pytest.approx(3)
    write("s.toml", CREW)
    assert run("migrate", "s.toml")["notes"] == ["Chances are not recorded."]
    play(1)
    with ck.Study.open("s.study") as study:
        assert study.record(7).chances is None


def test_the_whole_history_has_the_unaudited_and_the_pending_too():
    new('feedback = { type = "Audit", size = 1 }')
    first, second = run("ask", "a.csv"), run("ask", "--absent", "d")
    fill("a.csv", *(0.5 if [item] in first["probes"] else "" for item in first["items"]))
    run("tell", "a.csv")
    assert run("history", "h.csv")["values"] == 1
    run("history", "all.csv", "--all")
    header, *body = rows("all.csv")
    table = [dict(zip(header, row, strict=True)) for row in body]
    assert [[row["task"], row["worker"]] for row in table] == first["items"] + second["items"]
    assert [[[row["task"], row["worker"]]] for row in table if row["value"]] == first["probes"]
    assert (table[-1]["status"], table[-1]["situation"]) == ("pending", "absent: d")


class Page(HTMLParser):
    def __init__(self, name):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(Path(name).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_in_a_report_that_needs_no_other_file():
    save("workers.csv", [["worker"], *([each] for each in HOSTILE)])
    save("team.csv", [["task", "worker"], *zip(TASKS, HOSTILE, strict=False)])
    rules = '[[rules]]\ntype = "Quota"\ngroups = "worker"\nat_least = 0.2\n[[rules]]\ntype = "Switching"\ncost = 0\n'
    rules += '[[rules]]\ntype = "Budget"\nspend = 1\nper_round = 3\n'
    new(body=CREW + CONTROL + rules + '[[rules]]\ntype = "Baseline"\nitems = { file = "team.csv" }\n')
    run("report", "empty.html")
    play(12)
    run("report", "r.html", "--against", "team.csv", "--title", "</title><b>")
    page = Page("r.html")
    assert not page.links
    assert not page.tags & {"script", "img", "b", "link"}
    assert {*HOSTILE, "</title><b>", "Quality over time", "Each worker", "Moves"} <= set(page.texts)
    assert {"36 spent", "Safety against the old plan"} <= set(page.texts)
    assert "must end in .html" in refused("report", "s.study")


@pytest.mark.parametrize(
    ("problem", "learner"),
    [
        ('type = "Paths"\nedges = [[1, 2], [2, 3], [1, 3]]\nsource = 1\ntarget = 3', "auto"),
        ('type = "TopK"\nn = 4\nk = 2', "FPL"),
        ('type = "FiniteGame"\nloss = [[0, 1], [1, 0]]\nsignals = [["a", "b"], ["a", "b"]]', "auto"),
    ],
)
def test_a_report_holds_its_drawing(problem, learner):
    new(body=f'[problem]\n{problem}\n[outcomes]\ntype = "Losses"', learner=f'type = "{learner}"')
    run("ask")
    run("report", "r.html")
    assert [each[:22] for each in Page("r.html").links] == ["data:image/png;base64,"]

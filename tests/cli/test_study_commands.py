import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from click.testing import CliRunner

import cpmkit as ck
from cpmkit.cli.main import main

CREW = """
[problem]
type = "Matching"
left = ["audio", "images", "text"]
right = { file = "workers.csv", column = "worker" }
[outcomes]
type = "Rewards"
"""
ODD_NAMES = ["007", "NA", "Zoë", "=1+1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


def hire(*workers):
    write("workers.csv", "\n".join(["worker", *workers]))


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")


def run(command, *arguments):
    result = CliRunner().invoke(main, ["study", command, "s.study", *arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refused(command, *arguments):
    """Return the message, having checked that no file changed."""
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = CliRunner().invoke(main, ["study", command, "s.study", *arguments], catch_exceptions=False)
    assert result.exit_code != 0
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    return result.stderr


def new(top="", body=CREW, learner='type = "auto"'):
    write("s.toml", f"{top}\n{body}\n[learner]\nseed = 1\n{learner}")
    return run("new", "s.toml")


def rows(name):
    return list(csv.reader(Path(name).read_text(encoding="utf-8-sig").splitlines()))


def save(name, table, encoding="utf-8", **dialect):
    with Path(name).open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(table)


def fill(name, *values, **options):
    header, *body = rows(name)
    save(name, [header] + [[*row[:-1], value] for row, value in zip(body, values, strict=True)], **options)


def means():
    return {tuple(each["label"]): each["mean"] for each in run("status")["estimates"] if each["mean"] is not None}


def scored(decision, *values):
    return pytest.approx({tuple(item): value for item, value in zip(decision["items"], values, strict=False)})


@pytest.mark.parametrize("absent", ODD_NAMES[:2])
def test_odd_names_come_back_from_a_workbook_and_from_a_continental_csv_file(absent):
    new()
    first = run("ask", "a.xlsx", "--absent", absent)
    assert {worker for _, worker in first["items"]} == set(ODD_NAMES) - {absent}
    book = openpyxl.load_workbook("a.xlsx")
    assert {cell.data_type for cell in book.active["C"]} == {"s"}
    for row, value in enumerate([0.25, 0.5, 0.75], 2):
        book.active.cell(row, 4, value)
    book.save("a.xlsx")
    run("tell", "a.xlsx")
    assert means() == scored(first, 0.25, 0.5, 0.75)

    run("ask", "b.csv", "--decision", "1")
    assert "'=1+1" in [row[2] for row in rows("b.csv")]
    fill("b.csv", "0,25", " 0,5", "75%")
    header, *body = rows("b.csv")
    save("b.csv", [["Monday"], [], [each.upper() for each in header], *body[::-1]], "cp1252", delimiter=";")
    assert not run("tell", "b.csv")["decisions"][0]["changed"]


def test_a_retried_ask_repeats_its_decision_and_never_overwrites_a_sheet():
    new()
    first = run("ask", "a.csv", "--key", "monday")
    fill("a.csv", 0.1, 0.2, 0.3)
    filled = Path("a.csv").read_bytes()
    assert run("ask", "a.csv", "--key", "monday") == first | {"new": False, "written": False}
    assert Path("a.csv").read_bytes() == filled
    assert "never overwritten" in refused("ask", "a.csv", "--key", "tuesday")
    assert "never overwritten" in refused("ask", "workers.csv")
    assert "no folder" in refused("ask", "nowhere/a.csv")
    assert "another key" in refused("ask", "--key", "monday", "--absent", first["items"][0][1])
    assert "exists already" in refused("new", "s.toml")
    assert "never overwritten" in refused("history", "a.csv")


def test_absences_come_from_options_and_tables_and_mistakes_are_named():
    new()
    write("away.csv", "Worker;Task\nzoë;\nna;audio\nna;text\n")
    assert ["images", "NA"] in run("ask", "--absent-file", "away.csv")["items"]
    assert "Did you mean 'Zoë'" in refused("ask", "--absent", "Zoe")
    assert "partial = true" in refused("ask", "--absent", "007", "--absent", "NA")


def test_a_sheet_may_be_fed_in_parts_and_corrected_only_on_purpose():
    new()
    decision = run("ask", "a.csv")
    assert "There is no value" in refused("tell", "a.csv")
    fill("a.csv", 0.1, "", "")
    assert run("tell", "a.csv")["decisions"][0]["missing"] == 2
    fill("a.csv", "", 0.2, 0.3)
    run("tell", "a.csv", "a.csv")
    assert means() == scored(decision, 0.1, 0.2, 0.3)
    fill("a.csv", 0.1, 0.9, "NA")
    assert "a.csv, row 3, column 'score': Decision 1 was told 0.2" in refused("tell", "a.csv")
    assert run("tell", "a.csv", "--replace")["decisions"][0]["corrected"] == 2
    assert means() == scored(decision, 0.1, 0.9)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (3, "7", "row 4, column 'score': 7 is outside the range 0 to 1"),
        (3, "good", "row 4, column 'score': 'good' is not a number"),
        (1, "txet", "row 4, column 'task': There is no task 'txet'. Did you mean 'text'?"),
        (1, "audio", "row 4: Decision 2 did not choose"),
        (2, "", "row 4, column 'worker': The cell is empty"),
        (0, "9", "row 4, column 'decision': Decision 9 is unknown"),
    ],
)
def test_one_bad_cell_refuses_all_sheets_and_is_located(column, cell, message):
    new()
    for name in ("a.csv", "b.csv"):
        run("ask", name)
        fill(name, 0.1, 0.2, 0.3)
    table = rows("b.csv")
    table[3][column] = cell
    save("b.csv", table)
    assert f"b.csv, {message}" in refused("tell", "a.csv", "b.csv")


@pytest.mark.parametrize(("feedback", "size"), [('"FullBandit"', 3), ('{ type = "Aggregate", size = 2 }', 2)])
def test_a_sum_has_a_row_of_its_own(feedback, size):
    new(f"feedback = {feedback}")
    (probe,) = run("ask", "a.csv")["probes"]
    marked = [[task, worker.lstrip("'")] for _, task, worker, report, _ in rows("a.csv") if report == "in total"]
    assert marked == probe
    assert len(marked) == size
    fill("a.csv", 0.5, "", "", 1.5)
    assert "row 2, column 'score': Decision 1 asks for no value" in refused("tell", "a.csv")
    fill("a.csv", "", "-", "", 1.5)
    assert run("tell", "a.csv")["decisions"][0]["values"] == [1.5]


def test_full_information_lists_every_element_and_marks_the_chosen():
    new('feedback = "FullInformation"', learner='type = "FPL"')
    run("ask", "a.csv")
    assert [row[3] for row in rows("a.csv")] == ["chosen"] + ["yes"] * 3 + ["no"] * 9
    fill("a.csv", *[float(row[1] + row[2] in ("audioNA", "images007", "textZoë")) for row in rows("a.csv")[1:]])
    run("tell", "a.csv")
    status = run("status", "--picture", "a.svg")
    assert (status["best"], status["estimates"]) == ([["audio", "NA"], ["images", "007"], ["text", "Zoë"]], None)


def test_a_decision_that_wants_no_feedback_does_not_wait_for_any():
    new(learner='type = "Thompson"\nfeedback_budget = 0')
    assert run("ask", "a.csv")["probes"] == []
    assert run("status")["pending"] == []
    assert not run("tell", "a.csv")["decisions"][0]["changed"]


def test_a_game_is_told_its_signal():
    new(body='[problem]\ntype = "FiniteGame"\nloss = [[1, 0], [0, 1]]\nsignals = [["ripe", "rot"], ["ripe", "rot"]]')
    run("ask", "a.csv")
    assert rows("a.csv")[1][2] == "one of: ripe, rot"
    fill("a.csv", "rott")
    assert "Did you mean 'rot'" in refused("tell", "a.csv")
    fill("a.csv", "Rot")
    assert run("tell", "a.csv")["decisions"][0]["values"] == [0, 1]
    assert run("status", "--picture", "a.svg")["best"] == [0]


def test_a_log_counts_once_when_repeated_sorted_or_grown_and_can_be_corrected():
    new()
    lines = ["audio,007,1", "audio,007,0", "audio,007,1", "text,NA,0.5"]

    def log(name, content, *options):
        write(name, "\n".join(["task,worker,score", *content]))
        return run("import", name, *options)["imported"]

    assert log("a.csv", lines) == 4
    assert log("a.csv", lines) == log("copy.csv", sorted(lines)) == 0
    assert log("a.csv", [*lines, "audio,007,0"]) == 1
    assert means() == {("audio", "007"): 0.5, ("text", "NA"): 0.5}
    write("a.csv", Path("a.csv").read_text().replace("007,0", "007,0.5"))
    assert "--replace" in refused("import", "a.csv")
    assert run("import", "a.csv", "--replace")["replaced"] == 5
    assert run("import", "a.csv")["repeated"] == 5
    assert means() == {("audio", "007"): 0.75, ("text", "NA"): 0.5}
    assert log("copy.csv", lines, "--again") == 4
    assert run("history", "all.csv")["values"] == len(rows("all.csv")) - 1 == 9


def test_a_log_with_a_stranger_a_wild_value_or_a_decision_is_refused():
    new()
    write("a.csv", "task,worker,right\naudio,007,1\ntext,Zoe,0\n")
    assert "row 3, column 'worker': There is no worker 'Zoe'. Did you mean 'Zoë'?" in refused("import", "a.csv")
    assert run("import", "a.csv", "--skip-unknown") == {"imported": 1, "repeated": 0, "replaced": 0, "unknown": 1}
    write("b.csv", "task,worker,score\naudio,007,\ntext,NA,50\n")
    assert "row 3, column 'score': 50 is outside" in refused("import", "b.csv")
    run("ask", "sheet.csv")
    fill("sheet.csv", 1, 1, 1)
    assert "count twice" in refused("import", "sheet.csv")


def test_routes_with_trip_totals_parallel_links_and_a_closed_road():
    write("links.csv", "from,to\nA,B\nB,C\nA,C\nA,C\n")
    roads = '[problem]\ntype = "Paths"\nfile = "links.csv"\nsource = "A"\ntarget = "C"'
    new('feedback = "FullBandit"\noutcomes = { type = "Losses", high = 60 }', roads)
    write("trips.csv", "trip,from,to,minutes\n1,A,B,12\n1,B,C,\n2,A,B,14\n2,B,C,14\n3,A,C,55\n4,A,C,50\n")
    assert run("import", "trips.csv", "--group", "trip")["imported"] == 4
    assert ck.Study.open("s.study").observations()["probe"].map(len).tolist() == [2, 2, 1, 1]
    run("status", "--picture", "a.svg")
    assert len(run("ask", "a.csv", "--absent", "B", "--absent", "A->C")["items"][0]) == 3
    write("links.csv", "from,to\nA,B\nB,C\n")
    assert len(run("migrate", "s.toml")["removed"]) == 2
    fill("a.csv", "", 40)
    assert run("tell", "a.csv")["decisions"][0]["values"] == [40]


def test_a_sheet_that_names_a_leaver_is_fed_back_and_counts_when_they_return():
    new()
    decision = run("ask", "a.csv", "--absent", "007")
    hire("007", "NA", "new", "=1+1")
    before = Path("s.study").read_bytes()
    assert run("migrate", "s.toml", "--dry-run")["removed"] == [[task, "Zoë"] for task in ("audio", "images", "text")]
    assert Path("s.study").read_bytes() == before
    assert run("migrate", "s.toml")["changed"]
    assert not run("migrate", "s.toml")["changed"]
    fill("a.csv", 0.1, 0.2, 0.3)
    run("tell", "a.csv")
    assert len(means()) == 2
    hire(*ODD_NAMES)
    assert len(run("migrate", "s.toml")["returned"]) == 3
    assert means() == scored(decision, 0.1, 0.2, 0.3)
    write("s.toml", Path("s.toml").read_text().replace("auto", "FPL"))
    assert "cannot become FPL" in refused("migrate", "s.toml")


def test_status_lists_what_is_pending_until_it_expires():
    new()
    run("ask", "a.csv", "--key", "monday")
    run("ask")
    assert [(each["id"], each["key"]) for each in run("status")["pending"]] == [(1, "monday"), (2, None)]
    assert run("expire", "--older-than", "1") == {"expired": []}
    assert run("expire", "1") == {"expired": [1]}
    fill("a.csv", 0.1, 0.2, 0.3)
    assert "has expired" in refused("tell", "a.csv")
    run("tell", "a.csv", "--replace")
    text = CliRunner().invoke(main, ["study", "status", "s.study"]).output
    assert "95% interval" in text
    assert "Pending: 1 decision" in text
    assert "must end in .png" in refused("status", "--picture", "s.study")


class Shelf(ck.Problem):
    """A plugin's problem, whose own feedback is a difference and a sum."""

    def __init__(self, books):
        self.books = books
        self.feedback = _Contrast()
        super().__init__(books, max_size=2, min_size=2)

    def formulation(self):
        model = ck.Formulation(self.dim)
        model.add_rows(np.ones((1, self.dim)), lower=2, upper=2)
        return model


class _Contrast(ck.Feedback):
    def view(self, action, probe, dim):
        return ck.LinearFeedback(lambda both: [[1, -1], [1, 1]] @ np.eye(dim)[both]).view(action, probe, dim)


def test_a_plugin_problem_works_by_name_with_its_own_feedback():
    name = ck.register_plugin(Shelf)
    try:
        new(body='[problem]\ntype = "Shelf"\nbooks = ["$a$", "$\\\\b$", "c"]\n[outcomes]\ntype = "Rewards"')
        run("ask", "a.csv")
        assert rows("a.csv")[2][2] == "in total 1 (x -1), in total 2"
        fill("a.csv", "", "", -0.5, 1.25)
        assert run("tell", "a.csv")["decisions"][0]["values"] == [-0.5, 1.25]
        run("status", "--picture", "a.png")
    finally:
        ck.unregister_plugin(name)
    assert "no problem 'Shelf'" in refused("status")


def test_the_real_command_exits_with_a_message_and_no_traceback():
    write("s.study", "not a study" * 100)
    done = subprocess.run(
        [sys.executable, "-m", "cpmkit", "study", "status", "s.study"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: s.study is not a cpmkit study")

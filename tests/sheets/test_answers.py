from pathlib import Path

import numpy as np
import openpyxl
import pytest
from command_line import CREW, ODD_NAMES, fill, hire, means, new, refused, rows, run, save, scored, write

import cpmkit as ck


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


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


@pytest.mark.parametrize("feedback", ['"FullBandit"', '{ type = "Aggregate", size = 2 }'])
def test_the_rows_above_a_sum_must_be_the_decisions_own(feedback):
    new(f"feedback = {feedback}")
    (idle,) = set(ODD_NAMES) - {worker for _, worker in run("ask", "a.csv")["items"]}
    fill("a.csv", "", "", "", 1.5)
    right = rows("a.csv")
    for row in (1, 2, 3):
        other_mark = "nothing" if right[row][3] == "in total" else "in total"
        for column, cell, message in ((2, idle, "did not choose"), (3, other_mark, "marks"))[
            "FullBandit" in feedback :
        ]:
            table = rows("a.csv")
            table[row][column] = cell
            save("b.csv", table)
            assert f"row {row + 1}: Decision 1 {message}" in refused("tell", "b.csv")
    save("b.csv", [right[0], right[-1]])
    assert run("tell", "b.csv")["decisions"][0]["values"] == [1.5]


def test_a_sheet_of_another_round_is_refused_but_not_a_date_that_was_respelt():
    new()
    run("ask", "a.csv", "--key", "2027-03-01")
    fill("a.csv", 0.1, 0.2, 0.3)
    text = Path("a.csv").read_text(encoding="utf-8")
    for other in ("2027-03-02", "monday"):
        write("b.csv", text.replace("2027-03-01", other))
        assert f"is of the round '2027-03-01', not '{other}'" in refused("tell", "b.csv")
    write("b.csv", text.replace("2027-03-01", "01/03/2027"))
    assert run("tell", "b.csv")["decisions"][0]["recorded"] == 3


def test_percentages_on_a_scale_to_100_are_points_in_sheets_logs_and_priors():
    write("prior.csv", "task,worker,mean,sd\naudio,NA,90%,1%")
    new(body=CREW + "high = 100", learner='type = "Thompson"\nprior = { file = "prior.csv", default = [50, 10] }')
    with ck.Study.open("s.study") as study:
        assert study.predict([("audio", "NA")]).mean == pytest.approx(90)
    run("ask", "a.csv")
    fill("a.csv", "85%", 60, "7%")
    run("tell", "a.csv")
    write("log.csv", "task,worker,score\naudio,NA,40%")
    run("import", "log.csv")
    with ck.Study.open("s.study") as study:
        assert study.observations()["value"].tolist() == [85, 60, 7, 40]


def test_a_decimal_comma_does_not_spill_into_an_added_column():
    new()
    run("ask", "a.csv")
    header, *body = Path("a.csv").read_text(encoding="utf-8").splitlines()
    write("a.csv", "\n".join([f"{header},note", *(f"{line}0,85" for line in body)]))
    assert "0,85 looks like one number" in refused("tell", "a.csv")

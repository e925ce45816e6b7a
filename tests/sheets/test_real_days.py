"""Volumes, stand-ins, drop-outs, leavers and tallies, through the commands."""

from pathlib import Path

import pytest
from command_line import CREW, fill, hire, new, refused, rows, run, save, write

import cpmkit as ck

PAY = {"ana": 10, "bo": 20, "cy": 40, "di": 80, "ed": 160}
BUDGET = '[[rules]]\ntype = "Budget"\nspend = { file = "pay.csv", column = "pay" }\nper_round = 300\n'
PINS = ("--pin", "audio->ana", "--pin", "images->bo", "--pin", "text->cy")
AUDIT = 'feedback = { type = "Audit", size = 1 }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*PAY)
    save("pay.csv", [["worker", "pay"], *PAY.items()])


def spent():
    return run("status")["rules"][0]["figures"]["spent"]


def history(*flags):
    Path("h.csv").unlink(missing_ok=True)
    run("history", "h.csv", *flags)
    header, *body = rows("h.csv")
    return [dict(zip(header, row, strict=True)) for row in body]


def test_the_days_volumes_lie_over_the_standing_ones_and_are_shared_by_a_queue():
    new("volumes = { audio = 900, images = 60, text = 30 }")
    write("work.csv", "date;task;items\n1 Mar 2027;images;70\n2 Mar 2027;images;80")
    run("ask", "a.csv", "--key", "2027-03-02", "--volumes", "work.csv", "--volume", "text=5", "--set", "demand.audio=2")
    assert [float(row[-2]) for row in rows("a.csv")[1:]] == [450, 450, 80, 5]
    assert "Volumes go by task" in refused("ask", "--volume", "ana=3")
    write("s.toml", Path("s.toml").read_text().partition("\n")[2])
    assert run("migrate", "s.toml")["notes"] == ["The standing volumes have changed."]
    assert "no volume for audio, text" in refused("ask", "--key", "2027-03-01", "--volumes", "work.csv")


@pytest.mark.parametrize("feedback", ["", AUDIT])
def test_a_name_written_over_another_gets_the_score_and_the_pay(feedback):
    new(feedback, CREW + BUDGET)
    run("ask", "a.csv", *PINS)
    unfilled = rows("a.csv")
    table = [[cell.replace("bo", "di") if cell == "bo" else cell for cell in row] for row in unfilled]
    table[2][-1] = "47/50"
    save("b.csv", table)
    (told,) = run("tell", "b.csv")["decisions"]
    assert (told["stood_in"], told["did_not_work"], spent()) == ([["images", "di"]], [["images", "bo"]], 130)
    assert not run("tell", "b.csv")["decisions"][0]["changed"]
    unfilled[1][-1] = "9 of 10"
    save("c.csv", unfilled)
    assert run("tell", "c.csv")["decisions"][0]["recorded"] == 1
    found = {row["worker"]: (row["chosen"], row["value"], row["count"]) for row in history("--all")}
    assert found == {
        "ana": ("yes", "0.9", "10.0"),
        "bo": ("did not work", "", ""),
        "cy": ("yes", "", ""),
        "di": ("stood in", "0.94", "50.0"),
    }
    unfilled[2][-1] = "1/2"
    save("c.csv", unfilled)
    assert "whose place" in refused("tell", "c.csv")
    run("tell", "c.csv", "--replace")
    assert spent() == 70


def test_a_misspelt_stand_in_is_refused_though_their_work_was_not_checked():
    new(AUDIT, CREW + BUDGET)
    run("ask", "a.csv", *PINS, "--audit", "ana")
    fill("a.csv", 1, "", "")
    save("b.csv", [[cell if cell != "bo" else "dii" for cell in row] for row in rows("a.csv")])
    refusal = refused("tell", "b.csv")
    assert "no worker 'dii'" in refusal
    assert "outsider" in refusal


@pytest.mark.parametrize(("worked", "pay"), [("yes", 70), ("no", 130)])
def test_a_correction_without_the_stand_in_must_say_who_worked(worked, pay):
    new(AUDIT, CREW + BUDGET)
    run("ask", "a.csv", *PINS, "--audit", "ana")
    fill("a.csv", 1, "", "")
    save("b.csv", [[cell if cell != "bo" else "di" for cell in row] for row in rows("a.csv")])
    run("tell", "b.csv")
    assert "stood in for this one" in refused("tell", "a.csv", "--replace")
    header, *body = rows("a.csv")
    save("c.csv", [[*header, "worked"], *([*row, worked * ("bo" in row)] for row in body)])
    run("tell", "c.csv", "--replace")
    assert spent() == pay


def test_a_day_of_the_old_team_is_explained():
    write("old.csv", "task,worker\naudio,ana\nimages,bo\ntext,cy")
    new(body=CREW + '[control]\nitems = { file = "old.csv" }\nshare = 0.999999\n')
    assert run("ask", "--absent", "ed")["controlled"]
    assert run("explain", "1")["controlled"]
    answers = run("explain", "1", "--why-not", "ana", "--why-not", "di", "--why-not", "ed")["why_not"]
    assert "was chosen" in answers["ana"]
    assert "old plan" in answers["di"]
    assert "absent" in answers["ed"]


def test_an_added_row_must_say_whether_it_replaces_anyone():
    new(body=CREW + BUDGET)
    run("ask", "a.csv", *PINS)
    header = ["decision", "task", "worker", "worked", "score"]

    def sheet(of_bo, of_di):
        save(
            "b.csv",
            [
                header,
                [1, "audio", "ana", "", 1],
                [1, "images", "bo", of_bo, ""],
                [1, "text", "cy", "", 1],
                [1, "images", "di", of_di, 0.5],
            ],
        )
        return "b.csv"

    assert "add a column 'worked'" in refused("tell", sheet("", ""))
    run("tell", sheet("", "yes"))
    assert spent() == 150
    run("tell", sheet("no", ""))
    assert spent() == 130
    run("ask", *PINS)
    save("c.csv", [header, [2, "audio", "bo", "", 1], [2, "images", "cy", "", 1], [2, "text", "ana", "", 1]])
    assert "this study's" in refused("tell", "c.csv")


def test_a_total_follows_a_stand_in():
    new('feedback = "FullBandit"')
    run("ask", "a.csv", *PINS)
    save("a.csv", [[cell if cell != "bo" else "di" for cell in row] for row in rows("a.csv")])
    fill("a.csv", "", "", "", 2.5)
    run("tell", "a.csv")
    assert [(row["probe"], row["value"]) for row in history()] == [("audio->ana + text->cy + images->di", "2.5")]


def test_a_drop_out_is_cancelled_and_asked_again_under_the_same_key_and_file():
    new(AUDIT, CREW + BUDGET)
    run("ask", "a.csv", "--key", "monday", *PINS)
    assert run("cancel", "monday") == {"cancelled": 1, "changed": True}
    again = ("a.csv", "--key", "monday", "--absent", "ana", "--absent", "bo", "--audit", "ed")
    decision = run("ask", *again)
    assert (decision["id"], decision["probes"][0][0][1], spent(), rows("a.csv")[1][0]) == (2, "ed", 280, "2")
    assert not run("ask", *again)["new"]
    assert "absent" in run("explain", "monday", "--why-not", "Ana")["why_not"]["Ana"]
    fill("a.csv", 1, 1, 1)
    assert len(run("tell", "a.csv")["decisions"][0]["further_audits"]) == 2
    assert "--replace" in refused("cancel", "2")


def test_a_busy_day_gets_a_rota_on_request_and_limits_are_named():
    new(body=CREW + BUDGET + '[[limits]]\nweights = { file = "pay.csv", column = "pay" }\nat_most = 310\n')
    assert "overspent by 10, which --extra-budget" in refused("ask", "--set", "demand.audio=3")
    assert "extra budget: 10" in run("ask", "--set", "demand.audio=3", "--extra-budget", "10")["situation"]
    message = refused(
        "ask", "--at-least", "pay.csv", "pay", "280", "--set", "demand.audio=1", "--at-most", "pay.csv", "pay", "270"
    )
    assert "--at-most pay.csv pay (a sum of at most 270) together with --at-least pay.csv pay" in message
    write("s.toml", Path("s.toml").read_text().replace("310", "100"))
    run("migrate", "s.toml")
    assert "meets [[limits]] number 1 on pay" in refused("ask", "--absent", "ana")


def test_a_leaver_may_stay_in_every_table_and_a_misspelt_name_may_not():
    save("team.csv", [["task", "worker"], ["audio", "ana"], ["images", "bo"], ["text", "cy"]])
    new(body=CREW + BUDGET + '[control]\nitems = { file = "team.csv" }\nshare = 0.999\nrounds = 9\n')
    hire("ana", "cy", "di", "ed")
    run("migrate", "s.toml")
    write("leave.csv", "worker\nbo\ned")
    assert run("ask", "a.csv", "--absent-file", "leave.csv")["items"] == [
        ["audio", "ana"],
        ["images", "di"],
        ["text", "cy"],
    ]
    fill("a.csv", 1, 1, 1)
    run("tell", "a.csv")
    assert run("backtest", "--against", "team.csv")["rounds"] == 1
    assert run("status")["gain"]["ends_after"] == 9
    assert "Did you mean 'ana'" in refused("ask", "--absent", "anna")
    assert "has left" in refused("ask", "--pin", "bo")


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("score", "45/50", "1 of 1"),
        ("Correct,Checked", "45,50", "1,1"),
        ("errors,out of", "5,50", "0,1"),
        ("score,items checked", "90%,50", "1,1"),
        ("correct,checked", "0.9,50", "1,1"),
        ("correct,count", "0.9,50", "1,1"),
    ],
)
def test_so_many_right_of_so_many_are_imported_with_their_dates(heading, first, second):
    new()
    write("log.csv", f"date,task,worker,{heading}\n2 Mar 2027,text,bo,{second}\n1 Mar 2027,audio,ana,{first}\n")
    run("import", "log.csv")
    found = [[row[each] for each in ("date", "status", "worker", "value", "count")] for row in history()]
    assert found == [["2027-03-01", "imported", "ana", "0.9", "50.0"], ["2027-03-02", "imported", "bo", "1.0", "1.0"]]


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("score", "51/50", "more than all"),
        ("score,count", "4/5,50", "differs from the count"),
        ("score", "2027-09-10", "Write 9 of 10"),
        ("score", "10-Sep", "Write 9 of 10"),
        ("score,date", "1/2,46459", "not a date"),
        ("score,count", "47,50", "write 47/50"),
        ("correct,checked", "51,50", "not within the number checked"),
    ],
)
def test_a_tally_that_cannot_be_right_is_refused(heading, cells, message):
    new()
    write("log.csv", f"task;worker;{heading}\naudio;ana;{cells}\n".replace(",", ";"))
    assert message in refused("import", "log.csv")
    with ck.Study.open("s.study") as study:
        assert study.observations().empty


def test_a_sheet_may_gain_two_columns_in_place_of_its_score():
    new()
    run("ask", "a.csv")
    header, first, *_ = rows("a.csv")
    save("b.csv", [[*header, "errors", "checked"], [*first[:-1], 0.5, 3, 50]])
    assert "disagrees with 'errors'" in refused("tell", "b.csv")
    save("b.csv", [[*header, "errors", "checked"], [*first, 3, 50]])
    assert run("tell", "b.csv")["decisions"][0]["values"] == [0.94, None, None]

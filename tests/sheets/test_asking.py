from pathlib import Path

import pytest
from click.testing import CliRunner
from command_line import ODD_NAMES, fill, hire, new, refused, run, save, write

from cpmkit.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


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


def test_a_retried_ask_refuses_a_misspelt_absence_but_not_a_later_hire():
    new()
    first = run("ask", "--key", "monday")
    hire(*ODD_NAMES, "new")
    run("migrate", "s.toml")
    assert run("ask", "--key", "monday", "--absent", "new")["id"] == first["id"]
    assert "Did you mean 'Zoë'" in refused("ask", "--key", "monday", "--absent", "Zoe")
    run("expire", "1")
    assert "has expired" in CliRunner().invoke(main, ["study", "ask", "s.study", "--key", "monday"]).output


def test_an_absence_table_is_read_like_any_other():
    hire("Łukasz", "a", "b", "c")
    new()
    save("away.csv", [["right"], ["Łukasz"]], "cp1250")
    for _ in range(3):
        chosen = run("ask", "--absent-file", "away.csv", "--encoding", "cp1250")["items"]
        assert {worker for _, worker in chosen} == {"a", "b", "c"}
    write("away.csv", "task,worker\naudio,d")
    assert "row 2, column 'worker': There is no worker 'd'" in refused("ask", "--absent-file", "away.csv")


@pytest.mark.parametrize(
    "table",
    [
        "worker,away\nZoë,Yes\nNA,no\n007,N",
        "worker,absent\nZoë,1\nNA,0\n007,0",
        "Available?,worker,paid\nFALSE,Zoë,no\nTRUE,NA,yes\nTRUE,007,no",
        "worker,away,reason,reason\nZoë,sick,in hospital,flu",
        "worker,absent\n,Zoë",
    ],
)
def test_an_absence_table_may_say_yes_or_no(table):
    new()
    write("away.csv", table)
    assert {worker for _, worker in run("ask", "--absent-file", "away.csv")["items"]} == set(ODD_NAMES) - {"Zoë"}


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("krank", "ja", "nein"),
        ("Montag", "x", ""),
        ("status", "sick", "declined"),
        ("status", "sick", "present"),
        ("away", "yes", ""),
        ("off", 1, 2),
        ("away", "yes", "not today"),
        ("status", "sick", "At work"),
    ],
)
def test_an_absence_table_that_may_list_the_present_is_refused(heading, first, second):
    new()
    write("away.csv", f"worker,{heading}\nZoë,{first}\nNA,{second}")
    assert f"row 3, column '{heading}'" in refused("ask", "--absent-file", "away.csv")


def test_columns_that_disagree_on_who_is_absent_are_refused():
    new()
    write("away.csv", "worker,away,present\nZoë,yes,yes")
    assert "disagree" in refused("ask", "--absent-file", "away.csv")


def test_an_absence_without_a_name_is_refused():
    new()
    write("away.csv", "worker,away\nZoë,no\n,yes")
    assert "row 3, column 'worker': The cell is empty" in refused("ask", "--absent-file", "away.csv")

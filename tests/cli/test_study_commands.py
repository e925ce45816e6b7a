import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from command_line import CREW, ODD_NAMES, fill, hire, means, new, refused, run, scored, write

import cpmkit as ck
from cpmkit.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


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


def test_a_name_that_the_output_cannot_spell_does_not_fail_a_finished_command():
    hire("田中", "a", "b")
    new()
    command = [sys.executable, "-m", "cpmkit", "study", "ask", "s.study"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert b"\\u7530\\u4e2d" in done.stdout


def test_the_real_command_exits_with_a_message_and_no_traceback():
    write("s.study", "not a study" * 100)
    done = subprocess.run(
        [sys.executable, "-m", "cpmkit", "study", "status", "s.study"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: s.study is not a cpmkit study")


def test_a_name_that_the_output_cannot_spell_does_not_stop_a_demo():
    write("a.csv", "category,worker,score\na,田中,1\na,b,0")
    command = ["demo", "crowdsourcing", "--data", "a.csv", "--rounds", "20"]
    result = CliRunner(charset="cp1252").invoke(main, command, catch_exceptions=False)
    assert "\\u7530\\u4e2d" in result.stdout


def test_a_confidence_just_short_of_one_gives_wider_intervals():
    new(body=CREW + 'out_of_range = "accept"')
    write("a.csv", "task,worker,score\naudio,NA,1\nimages,007,1\ntext,Zoë,1")
    run("import", "a.csv")
    usual, widest = (run("status", "--confidence", each)["payoff"] for each in ("0.95", "0.9999999999999999"))
    assert (widest["high"] - widest["mean"]) / (usual["high"] - usual["mean"]) == pytest.approx(8.292 / 1.96, 1e-3)


def test_status_promises_the_model_s_figures_and_marks_what_is_unmeasured():
    new()
    lucky = ["audio,NA", "images,007", "text,Zoë"]
    steady = [f"{pair},{score}" for pair in ("audio,007", "images,Zoë", "text,NA") for score in (0, 1, 0)]
    write("a.csv", "\n".join(["task,worker,score", *(f"{pair},1" for pair in lucky), *steady]))
    run("import", "a.csv")
    status = run("status", "--picture", "a.svg")
    best = [each for each in status["estimates"] if each["label"] in status["best"]]
    assert [each["mean"] for each in best] == [1, 1, 1]
    with ck.Study.open("s.study") as study:
        assert status["payoff"]["mean"] == study.predict(study.recommend()).mean < 2.7
    assert sum(each["expected"]["mean"] for each in best) < 2.7
    assert status["payoff"]["measured"]
    unmeasured = [each for each in status["estimates"] if not each["measured"]]
    assert [each["mean"] for each in unmeasured] == [None] * 6
    assert all(0 < each["expected"]["mean"] < each["expected"]["high"] for each in unmeasured)
    text = CliRunner().invoke(main, ["study", "status", "s.study"]).output
    assert len(re.findall(r"0\.\d+ +[\d.]+ to [\d.]+ +unmeasured", text)) == 6


def test_a_control_character_in_a_name_leaves_the_picture_readable():
    new(body='outcomes = "Rewards"\nproblem = { type = "TopK", n = ["a\\u0001b", "c"], k = 1 }')
    run("status", "--picture", "a.svg")
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")

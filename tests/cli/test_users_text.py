"""Users' text stays text in a terminal and in a spreadsheet."""

from pathlib import Path

import pytest
from click.testing import CliRunner
from command_line import write

import cpmkit as ck
from cpmkit.cli.main import main

CODES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        ["recommend"],
        ["status"],
        ["ask", "--key", CODES],
        ["explain", "1"],
        ["ask", "--absent", f"ana{CODES}x", "--absent", "bo"],
        ["ask", "--roster", f"lost{CODES}.csv"],
        ["ask", "a.csv", CODES],
        ["import", "log.csv", "--skip-unknown"],
    ],
)
def test_no_command_sends_a_control_code_to_the_terminal(words):
    oracle = ck.make_oracle(ck.TopK([f"ana{CODES}x", "bo"], 2), outcomes=ck.Rewards())
    with ck.Study.create("s.study", ck.Thompson(oracle)) as study:
        study.ask()
    write("log.csv", f'item,score\nbo,1\n"who{CODES}x",1')
    said = CliRunner().invoke(main, ["study", words[0], "s.study", *words[1:]], color=True, catch_exceptions=False)
    assert "\\x1b" in said.output
    assert not set(said.output) & set("\x1b\x07\x9b\r\u202e")


@pytest.mark.parametrize("url", ["postgersql://me:hunter2@db/shop", "postgresql://me%3Ahunter2@db/shop"])
def test_a_stray_argument_does_not_show_its_password(url):
    said = CliRunner().invoke(main, ["study", "check", "s.study", url]).output
    assert "extra argument" in said
    assert "hunter2" not in said


def test_an_error_spells_out_control_codes():
    assert str(ck.InputError(f"a{CODES}\nb")) == "a\\x1b]0;title\\x07\\x9b2J\\r\\u202e\nb"


@pytest.mark.parametrize(
    ("name", "guarded"), [("a;=1+1", "a;'=1+1"), ("a\t@b", "a\t'@b"), ('a;"=1', 'a;\'""=1'), ("'-1", "''-1")]
)
def test_results_and_tables_guard_formulas_alike(name, guarded):
    oracle = ck.make_oracle(ck.TopK(2, 1), outcomes=ck.Rewards())
    ck.compare({name: lambda seed: ck.Greedy(oracle, seed=seed)}, ck.Bernoulli([0, 1]), 1, seeds=1).to_csv("runs.csv")
    ck.write_table("table.csv", ["learner"], [[name]])
    for file in ("runs.csv", "table.csv"):
        assert guarded in Path(file).read_text(encoding="utf-8")
        assert ck.read_table(file, ["learner"]).text("learner") == [name]


def test_a_workbook_that_is_too_long_is_refused_before_a_cell_is_made(monkeypatch):
    monkeypatch.setattr("cpmkit.io.cells.workbook._SHEET_ROWS", 10)
    monkeypatch.delattr("openpyxl.Workbook")
    for rows in ([[1]] * 10, iter([[1]] * 10)):
        with pytest.raises(ck.InputError, match=r"rows in t\.xlsx"):
            ck.write_table("t.xlsx", ["a"], rows)
    assert not list(Path().iterdir())

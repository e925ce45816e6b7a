"""Runs the shell blocks of docs/daily-job.md, and checks the study against the files that they leave."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cpmkit as ck
from cpmkit.cli.main import main

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "daily-job.md").read_text(encoding="utf-8")
# The shell hands each cpmkit command line to this process, which saves starting NumPy and numba 190 times.
PRELUDE = f"""
set -eu
python() {{ {shlex.quote(sys.executable)} -S "$@"; }}
cpmkit() {{ printf '%q ' "$@"; echo; read -r code; return "$code"; }}
"""


@pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="the page is written for a POSIX shell")
def test_the_daily_job(tmp_path, monkeypatch):
    shutil.copytree(DOCS / "examples" / "daily-job", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    pay = pd.read_csv("workers.csv", index_col="worker")["pay"].to_dict() | {"Uma": 110, "Vic": 120}
    assert Path("crew.toml").read_text() in PAGE
    script = PRELUDE + "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    with subprocess.Popen(["bash", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        for line in shell.stdout:
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert (result.exit_code, result.stderr) == (0, ""), line
            print(0, file=shell.stdin, flush=True)
    assert shell.returncode == 0

    study, leave = ck.Study.open("crew.study"), pd.read_csv("leave.csv")
    assert study.history()["status"].value_counts().to_dict() == {"told": 90, "cancelled": 1}
    worked = pd.concat(map(pd.read_csv, sorted(Path("sheets").iterdir()))).rename(columns={"round": "date"})
    assert worked.merge(leave).empty
    assert worked.query("worker == 'Gia'")["date"].max() < "2027-04-15"
    assert (
        worked.query("date == '2027-04-15' and worker in ['Uma', 'Vic']").set_index("worker")["audit"]["Vic"] == "yes"
    )

    budget, quota = (each.figures for each in study.standing())
    assert budget["spent"] == worked["worker"].map(pay).sum()
    assert budget["spent"] + budget["left"] == 115 * len(worked) + 300 + 200
    assert quota["uses"] == worked["worker"].value_counts().drop("Gia").to_dict()
    assert all(quota["uses"][name] >= owed - 3 for name, owed in quota["owed"].items())

    # Nothing is lost, and nothing counts twice.
    scored = pd.concat([pd.read_csv("last-quarter.csv"), worked]).dropna(subset="score")
    right = (
        scored["score"]
        .str.partition("/")[0]
        .astype(int)
        .groupby([scored["date"].to_numpy(), scored["worker"].to_numpy()])
        .sum()
    )
    table = pd.read_excel("scores.xlsx")
    table["date"] = table["date"].dt.strftime("%Y-%m-%d")
    np.testing.assert_allclose((table["value"] * table["count"]).groupby([table["date"], table["worker"]]).sum(), right)

    skill, gain = runpy.run_path("office.py")["skill"], study.gain()
    worked["errors"] = worked["volume"] * [1 - skill(*each) for each in worked[["queue", "worker", "date"]].to_numpy()]
    old = table.query("`old plan` == 'yes'")["date"].unique()
    errors = worked.groupby("date")["errors"].sum()
    avoided = errors[old].mean() - errors.drop(old).mean()
    assert (gain.final, gain.unplayable, gain.missing) == (True, 0, 0)
    assert 0 < gain.low < avoided < gain.high
    page = Path("crew.html").read_text(encoding="utf-8")
    assert all(
        each in page
        for each in (
            "The new plan is better.",
            "fewer errors a day",
            "Quality by week",
            "21 Mar",
            "<strong>Pia</strong> fell",
        )
    )

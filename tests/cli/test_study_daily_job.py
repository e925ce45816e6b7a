"""Runs the shell blocks of docs/daily-job.md."""

import csv
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import cpmkit as ck
from cpmkit.cli.main import main

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "daily-job.md").read_text(encoding="utf-8")
# The shell hands each cpmkit command line to this process, which saves starting NumPy and numba 120 times.
PRELUDE = f"""
set -eu
python() {{ {shlex.quote(sys.executable)} -S "$@"; }}
cpmkit() {{ printf '%q ' "$@"; echo; read -r code; return "$code"; }}
"""


@pytest.mark.skipif(os.name != "posix" or not shutil.which("bash"), reason="the page is written for a POSIX shell")
def test_the_daily_job(tmp_path, monkeypatch):
    shutil.copytree(DOCS / "examples" / "daily-job", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    pay = {row["worker"]: int(row["pay"]) for row in csv.DictReader(Path("pay.csv").read_text().splitlines())}
    assert Path("crew.toml").read_text() in PAGE
    script = PRELUDE + "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    away = []
    with subprocess.Popen(["bash", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        for line in shell.stdout:
            if line.startswith("study ask"):
                away.append(Path(re.search(r"--absent-file (\S+)", line)[1]).read_text().split()[1:])
            result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert result.exit_code == 0, line + result.output
            if "--picture" in line:
                with ck.Study.open("crew.study") as study:
                    best = study.recommend()
            assert not line.startswith("study backtest") or "does not show which is better" in result.output
            print(0, file=shell.stdin, flush=True)
    assert shell.returncode == 0

    study = ck.Study.open("crew.study")
    history = study.history()
    assert history["status"].tolist() == ["told"] * 74 + ["pending"] * 3
    assert history["id"][history["replaced"].map(len) > 0].tolist() == [18]
    assert 0.07 < sum(map(len, away[:60])) / (60 * 14.5) < 0.13
    for items, absent in zip(history["items"][:76], away[:76], strict=True):
        assert sorted(category for category, _ in items) == sorted(["audio", "images", "text"] * 3)
        assert len({worker for _, worker in items} - set(absent)) == 9

    ruled = list(history["items"][60:])
    spent = np.cumsum([sum(pay[worker] for _, worker in items) for items in ruled])
    assert (spent <= 200 + 1000 * np.arange(1, 18)).all()
    for worker in pay:
        days = sum(worker not in absent for absent in away[60:])
        assert sum(worker == each for items in ruled for _, each in items) >= 0.3 * days - 2
    for before, after, absent in zip(ruled[:-2], ruled[1:-1], away[61:76], strict=True):
        assert len(set(after) - set(before)) <= max(3, sum(worker in absent for _, worker in before))
    assert ("audio", "w15") in ruled[-1]
    assert sorted(Counter(category for category, _ in ruled[-1]).values()) == [2, 2, 4]
    assert "Fair shares" in Path("crew.html").read_text(encoding="utf-8")

    # The estimates are the plain averages of what the files now hold: nothing lost, nothing twice, the slip gone.
    scores = {label: [] for label in study.oracle.labels}
    for path in [Path("last-quarter.csv"), *Path("sheets").iterdir()]:
        for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()):
            scores[row["category"], row["worker"]] += [float(row["score"])] if row["score"] else []
    np.testing.assert_allclose(study.estimate().mean, [np.mean(each or np.nan) for each in scores.values()])

    skill = runpy.run_path("office.py")["skill"]
    truth = [skill(*label) for label in study.oracle.labels]
    assert ("audio", "w15") in best
    assert sum(skill(*label) for label in best) > 0.97 * study.oracle.best(truth)[0].cost
    assert Path("crew.png").read_bytes().startswith(b"\x89PNG")

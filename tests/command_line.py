"""Runs `cpmkit study` on s.study in the current folder."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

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
